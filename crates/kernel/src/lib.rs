//! The `kernel` platform: the runtime is ring 0 of a virtual machine, and programs are enclaves.
//!
//! The host, with all of its Linux, is distrusted, and enclaves distrust one another. Each process
//! has an address space, in whose upper half lie its heap, with a whole shield in it, and a stack
//! for each of its tasks. One CPU at a time is in ring 0, so a task is alone there until it sleeps,
//! gives way or enters ring 3.
//!
//! Modules import only those listed before them: `layout`, `turn`, `shared`, `memory`, `vmpl`, `task`,
//! `heap`, `proxy`, `post`, `ring3`, `monitor`, `boot`.

#![no_std]

extern crate alloc;

mod boot;
mod heap;
mod layout;
mod memory;
mod monitor;
mod post;
mod proxy;
mod ring3;
mod shared;
mod task;
mod turn;
mod vmpl;

pub use boot::{BOOT_STACK, Stack, start};
pub use heap::Heap;
pub use task::fail;
