//! What the shield needs from the machine under it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod calls;
mod cores;
pub mod cpu;
mod memory;
mod processes;
mod processor;
mod request;
mod signals;
pub mod turns;

pub use calls::*;
pub use cores::*;
pub use cpu::{Cpu, VECTOR_FEATURES};
use defence::{Machine, PageMemory, Tlb};
pub use memory::*;
pub use processes::*;
pub use processor::*;
pub use request::Request;
pub use signals::*;

/// All of it. The first three are what the defence needs.
pub trait Platform:
    Machine + PageMemory + Tlb + Processor + Hardware + Memory + Views + Calls + Signals + Processes
{
}
