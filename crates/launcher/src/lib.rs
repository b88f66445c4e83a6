//! The launcher: checks the machine, prepares the rewrite cache, and starts the runtime or a VM.

pub mod cache;
mod emulator;
pub mod flush;
pub mod guest;
mod images;
mod kept;
pub mod machine;
pub mod outlet;
pub mod places;
mod ring;
pub mod serve;
pub mod simulation;
mod start;
pub mod tlb;
pub mod usage;
pub mod vm;

pub use images::{KERNEL, RUNTIME, WITNESS, memory_file};
pub use machine::state_component;
pub use ring::Ring;
pub use start::{Launcher, ignore_interrupts};
