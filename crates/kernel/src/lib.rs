//! The `kernel` platform: the runtime is ring 0 of a virtual machine, and programs are enclaves.
//!
//! The host, with all of its Linux, is distrusted, and enclaves distrust one another. There is one
//! CPU, and ring 0 runs with interrupts off. Each enclave is a task with its own address space,
//! in whose upper half lie its stack and its heap, with a whole shield in them.
//!
//! Modules import only those listed before them: `global`, `layout`, `cpu`, `shared`, `memory`,
//! `task`, `heap`, `link`, `post`, `enclave`, `monitor`, `boot`.

#![no_std]

extern crate alloc;

mod boot;
mod cpu;
mod enclave;
mod global;
mod heap;
mod layout;
mod link;
mod memory;
mod monitor;
mod post;
mod shared;
mod task;

pub use boot::start;
pub use cpu::{SPARE_STACK, Stack};
pub use heap::Heap;
pub use task::fail;
