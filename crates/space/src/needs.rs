//! What an address space needs from the machine under it, and from the runtime around it.

use alloc::vec::Vec;
use core::ops::Range;

use abi::{calls::Errno, launch::FileId, trace::Tag};
use defence::{Frame, Machine, PageMemory};
use platform::{Memory, Views};

/// The part of a platform that holds memory.
pub trait Backend: Machine + Fill + Memory + Views {}

impl<P: Machine + Fill + Memory + Views> Backend for P {}

pub trait Fill {
    /// Has `write` change one of the pager's frames. Frames without contents need not call it.
    fn fill(&mut self, frame: Frame, write: impl FnOnce(&mut [u8]));
    /// The stored form of these pages of code or of a file is about to be read, which a host can see.
    fn consult(&mut self, _range: Range<u64>) {}
}

impl<P: PageMemory> Fill for P {
    #[inline]
    fn fill(&mut self, frame: Frame, write: impl FnOnce(&mut [u8])) {
        write(&mut self.page(frame).0);
    }
}

/// The types of whoever owns the address space.
pub trait Runtime {
    type Error: From<Errno> + From<defence::Error>;
    type Trace;

    /// Whether `error` only fails a call, and does not end the run.
    fn is_errno(error: &Self::Error) -> bool;
}

/// What the runtime asks Linux, and writes to the trace, for an address space on `P`.
pub trait Services<P>: Runtime {
    fn identify(platform: &mut P, fd: i32) -> Result<OpenFile, Self::Error>;
    fn is_open_to_write(platform: &mut P, fd: i32) -> Result<bool, Self::Error>;
    /// `None` unless `path` still names the file `id`.
    fn stamp(platform: &mut P, path: &[u8], id: FileId) -> Result<Option<Stamp>, Self::Error>;
    fn stack_limit(platform: &mut P) -> Result<u64, Self::Error>;
    /// In bytes, if Linux tells it.
    fn free_memory(platform: &mut P) -> Option<u64>;
    /// The limit on a process's mappings, if Linux tells it.
    fn most_mappings(platform: &mut P) -> Option<usize>;
    /// Writes a record of [`abi::trace`], after the `bytes` that it takes.
    fn record(trace: &mut Self::Trace, platform: &mut P, bytes: &[u8], tag: Tag, words: &[u64]);
}

/// Changes with a file's contents.
pub type Stamp = [u64; 3];

pub struct OpenFile {
    pub id: FileId,
    /// Empty if Linux does not tell it.
    pub name: Vec<u8>,
    pub stamp: Stamp,
    pub is_regular: bool,
}
