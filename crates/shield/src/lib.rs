//! Linux as the program sees it.
//!
//! Memory, threads, futexes and signals are served here. Other calls are copied to the host,
//! whose replies are checked. All that the shield knows of the machine is [`Platform`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod alarm;
mod boot;
mod calls;
mod code;
mod coherence;
mod deliver;
mod enclave;
mod error;
mod forward;
mod futex;
mod guard;
mod host;
mod identity;
mod loader;
mod memory;
mod patience;
mod private;
mod random;
mod record;
mod relay;
mod remainder;
mod rules;
mod run;
mod schedule;
mod signal;
mod start;
mod state;
mod stats;
mod thread;

pub use boot::Boot;
pub use calls::{DECLINED_QUIETLY, SERVED};
pub use start::run;
