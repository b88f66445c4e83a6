//! Running a program with probes, and reading back all that it did.

mod block;
mod decoder;
mod endings;
mod event;
mod library;
pub(crate) mod process;
mod recording;
mod sieve;
mod subject;
mod template;

pub use decoder::Decoder;
pub use event::*;
pub use recording::Recording;
pub use sieve::Sieve;
pub use subject::{Ending, Error, Subject};

/// The id of the program's first thread, which no event announces until another has run.
pub const FIRST_THREAD: u32 = 4_190_001;

/// Where events place the `%gs` base, and so the access map: above all of the program's memory.
pub const CONTEXT_BASE: u64 = abi::layout::PROGRAM.end;
