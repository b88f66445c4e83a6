//! The launcher: checks the machine, prepares the rewrite cache, and starts the runtime or a VM.

pub mod cache;
pub mod flush;
pub mod guest;
mod images;
mod start;
pub mod machine;
pub mod outlet;
pub mod places;
mod ring;
pub mod serve;
pub mod tlb;
pub mod usage;
pub mod vm;

pub use images::{CORE, KERNEL, WITNESS, memory_file};
pub use start::{Launcher, ignore_interrupts};
pub use machine::state_component;
pub use ring::Ring;
