//! The `process` platform: the core shares a Linux process with the program.
//!
//! The hypervisor is distrusted. The guest's kernel and the program are trusted. The public
//! modules are the plain Linux parts, from which the other platform's proxy is built too.

#![no_std]

extern crate alloc;

mod account;
pub mod boot;
pub mod call;
mod clocks;
mod context;
pub mod copy;
mod entropy;
mod frames;
mod heap;
pub mod highway;
mod holes;
mod link;
mod long_string;
mod platform;
mod sensor;
pub mod signals;
pub mod spawn;
mod switch;
pub mod sys;
mod touch;

pub use boot::start;
pub use frames::descriptor;
pub use heap::Heap;
