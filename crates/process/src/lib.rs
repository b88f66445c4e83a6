//! The `process` platform: the runtime shares a Linux process with the program.
//!
//! The hypervisor is distrusted. The guest's kernel and the program are trusted.

#![no_std]

extern crate alloc;

mod account;
mod boot;
mod clocks;
mod context;
mod cores;
mod entropy;
mod frames;
mod futex;
mod gate;
mod link;
mod process;
mod sensor;
mod switch;
mod touch;

pub use boot::start;
