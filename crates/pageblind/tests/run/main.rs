//! `pageblind run`, as its users see it.

mod alarm;
mod cache;
mod crashes;
mod memory;
mod programs;
mod refusals;
mod starting;
mod support;
