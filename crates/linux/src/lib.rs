//! What a freestanding Linux program needs. The `process` platform and the proxy are built on it.

#![no_std]

extern crate alloc;

pub mod call;
pub mod copy;
pub mod descriptor;
pub mod first_stack;
pub mod futex;
mod heap;
pub mod highway;
pub mod holes;
mod long_string;
pub mod memory_file;
mod own_file;
pub mod signals;
pub mod spawn;
pub mod sys;
pub mod team;
pub mod thread;

pub use heap::Heap;
