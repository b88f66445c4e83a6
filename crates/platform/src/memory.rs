//! The program's address space, and views of files.

use alloc::boxed::Box;
use core::{fmt, ops::Range, sync::atomic::AtomicU64};

use abi::calls::Errno;

/// Whatever takes a page or a right away halts the other cores first.
pub trait Memory {
    /// Whether plain memory is a file's own pages, and not a copy of them.
    const SHARES_FILES: bool = true;

    /// Returns once no other core runs the program. None does again until this one has left.
    fn halt_others(&mut self) {}
    /// Reads the program's memory. An error is the address that faulted.
    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64>;
    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64>;
    /// Gives a word of shared memory the `new` value in one step, if it has the `old` one. Says
    /// whether it had. An error is as for a copy.
    fn exchange_word(&mut self, address: u64, _old: u32, _new: u32) -> Result<bool, u64> {
        Err(address)
    }
    /// For each page from `start` on, which are all plain, whether it is in memory.
    fn residence(&mut self, _start: u64, _pages: &mut [u8]) -> Result<(), Errno> {
        Err(Errno::ENOSYS)
    }
    /// Replaces whatever is in `range`.
    fn create(&mut self, range: Range<u64>, access: Access, backing: Backing) -> Result<(), Errno>;
    /// Whether hot pages may stay mapped through a `fork`, and through a [`Self::protect`] that
    /// leaves them readable.
    fn keeps_hot_pages(&self) -> bool {
        false
    }
    /// `range` is all hidden or all plain, and the pager has none of it mapped but for those.
    fn protect(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno>;
    fn release(&mut self, range: Range<u64>) -> Result<(), Errno>;
    /// Moves or resizes plain memory.
    fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno>;
    fn advise(&mut self, range: Range<u64>, advice: Advice) -> Result<(), Errno>;
    /// Whether the limit on address space is why memory was last refused. It tells once.
    fn take_shortage(&mut self) -> Option<Shortage> {
        None
    }
}

/// Bytes of address space.
#[derive(Clone, Copy)]
pub struct Shortage {
    pub limit: u64,
    pub need: u64,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (limit, need) = (self.limit >> 10, self.need >> 10);
        write!(
            f,
            "the limit on address space (ulimit -v) is {limit} KiB, and the program and pageblind need at least {need} KiB"
        )
    }
}

pub type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

/// Files as the runtime reads them.
pub trait Views {
    /// Part of a file that stays readable after its descriptor is closed.
    fn open_view(&mut self, fd: i32, offset: u64, length: u64) -> Result<View, Errno>;
    /// Gives a longer view in the place of `view`.
    fn grow_view(&mut self, _view: View, _length: u64) -> Result<View, Errno> {
        Err(Errno::ENOMEM)
    }
    /// False past the end of the file or the view.
    fn read_view(&mut self, view: View, offset: u64, bytes: &mut [u8]) -> bool;
    fn close_view(&mut self, view: View);
    /// The start of a trusted file that nothing writes or cuts, where that needs no copy.
    fn lend(&mut self, _fd: i32, _length: u64) -> Option<Bytes> {
        None
    }
    /// Maps [`abi::trace::WORDS`] for good, aligned to a chunk: a file's, or else private ones.
    fn map_trace(&mut self, _fd: Option<i32>) -> Result<&'static [AtomicU64], Errno> {
        Err(Errno::ENOSYS)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub read: bool,
    pub write: bool,
    pub execute: bool,
}

impl Access {
    pub const NONE: Self = Self {
        read: false,
        write: false,
        execute: false,
    };
    pub const READ: Self = Self {
        read: true,
        ..Self::NONE
    };
    pub const WRITE: Self = Self {
        write: true,
        ..Self::READ
    };
    pub const EXECUTE: Self = Self {
        execute: true,
        ..Self::READ
    };

    pub fn allows(self, need: Self) -> bool {
        (self.read || !need.read) && (self.write || !need.write) && (self.execute || !need.execute)
    }
}

#[derive(Clone, Copy)]
pub enum Backing {
    /// Empty until the pager maps frames there.
    Hidden,
    /// Stays in the frames that the platform gives it. Zeros, or a descriptor and an offset.
    Plain {
        shared: bool,
        file: Option<(i32, u64)>,
    },
    /// All of a System V segment. Another namespace may have the same id, with another creator.
    Segment { id: u32, creator: u32 },
}

#[derive(Clone, Copy)]
pub enum Advice {
    /// Back plain memory now.
    Populate {
        write: bool,
    },
    /// Give plain memory its first contents again.
    Reset,
    /// Copy these very bytes from the file again, but not into a private page that was written.
    /// Only without [`Memory::SHARES_FILES`].
    Reread,
    /// Punch a hole in what a shared mapping shows.
    Remove,
    /// Write a shared mapping back, with these `msync` flags.
    Sync(u32),
    /// A hint for `madvise` that leaves the contents of plain memory alone.
    Hint(u32),
    /// Keep plain memory out of swap.
    Lock,
    Unlock,
    /// The same for all memory, whatever the range: a hidden page may move to any frame.
    LockAll,
    UnlockAll,
    /// Have this many bytes count against the limit on locked memory, in place of the last.
    Charge(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub handle: u64,
    pub length: u64,
}
