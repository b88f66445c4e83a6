//! Linux as the program sees it.
//!
//! Memory, threads, futexes and signals are served here. Other calls are copied to Linux, whose
//! replies are checked. All that the shield knows of the machine is [`platform::Platform`].
//!
//! A module imports only those that are declared before it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod borrow;

mod error;

mod filter;

mod identity;

mod random;

mod own;

mod trace;

mod memory;

mod rules;

mod descriptors;

mod code;

mod private;

mod loader;

mod forward;

mod record;

mod threads;

mod step;

mod guard;

mod send;

mod process;

mod stats;

mod alarm;

mod serve;

mod enclave;

mod state;

mod syscall;

mod run;

mod boot;

mod start;

pub use boot::Boot;
pub use serve::{DECLINED_QUIETLY, SERVED};
pub use start::{run, run_on_cores};
