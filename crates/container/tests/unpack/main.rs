//! Layouts that are written byte by byte, hostile ones among them.

mod layers;
mod layout;
mod sources;
