//! What the shield needs from the machine under it.

use alloc::vec::Vec;
use core::{ops::Range, sync::atomic::AtomicU64};

use abi::{calls::Errno, tlb::TlbRoom};
use defence::{Machine, PageMemory, Tlb};
use linux_raw_sys::general::{SI_KERNEL, SIGSEGV};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{cpu::Cpu, enclave::Link, request::Request};

/// The most file data that Linux moves in one call.
pub const MOST_TRANSFER: u64 = 0x7fff_f000;

/// One virtual CPU, its address space, and the way to the host.
pub trait Platform: Machine + PageMemory + Tlb {
    /// The most file data that one request holds.
    const MOST_BYTES: u64 = MOST_TRANSFER;
    /// Whether plain memory is a file's own pages, and not a copy of them.
    const SHARES_FILES: bool = true;

    /// Runs rewritten code from `at` until about `budget` instructions pass or it needs the core.
    fn run(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran;
    /// Whether the sensor has seen something, of which the defence must hear before the next run.
    fn has_sensed(&self) -> bool {
        false
    }
    /// Has the sensor watch every run, and the TLB too if `probing`. False if it cannot.
    fn start_sensor(&mut self, _probing: bool) -> Result<bool, Errno> {
        Ok(true)
    }
    fn tlb_room(&self) -> TlbRoom {
        TlbRoom::default()
    }
    /// A word that this process shares with all that it forks from now on, and a name by which a
    /// new core finds it again. It is the one of that `name` if that is still there.
    fn account(&mut self, _name: Option<u64>) -> Option<(&'static AtomicU64, u64)> {
        None
    }
    /// A word of [`abi::context`], as the last run left it.
    fn slot(&self, offset: u32) -> u64;
    fn set_slot(&mut self, offset: u32, value: u64);
    /// Maps [`abi::trace::WORDS`] for good, aligned to a chunk: a file's, or else private ones.
    fn map_trace(&mut self, _fd: Option<i32>) -> Result<&'static [AtomicU64], Errno> {
        Err(Errno::ENOSYS)
    }
    /// Those of [`VECTOR_FEATURES`](crate::VECTOR_FEATURES) that this CPU has.
    fn vector_features(&self) -> u64;
    /// Fresh randomness from the CPU.
    fn entropy(&mut self) -> [u8; 32];

    /// Reads the program's memory. An error is the address that faulted.
    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64>;
    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64>;
    /// Replaces whatever is in `range`.
    fn create(&mut self, range: Range<u64>, access: Access, backing: Backing) -> Result<(), Errno>;
    /// `range` is all hidden or all plain, and the pager has none of it mapped.
    fn protect(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno>;
    fn release(&mut self, range: Range<u64>) -> Result<(), Errno>;
    /// Moves or resizes plain memory.
    fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno>;
    fn advise(&mut self, range: Range<u64>, advice: Advice) -> Result<(), Errno>;

    /// Part of a file that stays readable after its descriptor is closed.
    fn open_view(&mut self, fd: i32, offset: u64, length: u64) -> Result<View, Errno>;
    /// Gives a longer view in the place of `view`.
    fn grow_view(&mut self, _view: View, _length: u64) -> Result<View, Errno> {
        Err(Errno::ENOMEM)
    }
    /// False past the end of the file or the view.
    fn read_view(&mut self, view: View, offset: u64, bytes: &mut [u8]) -> bool;
    fn close_view(&mut self, view: View);

    /// Makes a call and waits for it. If `interruptible`, a caught signal ends the wait.
    fn call(&mut self, request: &mut Request, interruptible: bool) -> Outcome;
    /// Starts a call that [`Platform::complete`] hands back under the same `ticket`.
    fn submit(&mut self, ticket: u32, request: Request) -> Result<(), Errno>;
    fn complete(&mut self) -> Option<Completion>;
    /// Makes sure that the host can have this many submitted calls under way.
    fn reserve_workers(&mut self, _count: u32) -> Result<(), Errno> {
        Ok(())
    }
    /// Asks for a submitted call to end early. It still completes.
    fn cancel(&mut self, ticket: u32);
    /// Sleeps until a completion, a signal, or the time is up.
    fn wait(&mut self, nanoseconds: Option<u64>);
    /// The user, groups or capabilities changed: later calls must all run with the new ones.
    fn identity_changed(&mut self);
    /// A host descriptor that the program must not reach.
    fn own_descriptor(&self) -> Option<i32>;
    fn move_own_descriptor(&mut self) -> Result<(), Errno>;

    /// The signals that were blocked, and those that were ignored, at the start.
    fn inherited_signals(&mut self) -> (u64, u64);
    /// `flags` are the `SA_NOCLD*` ones.
    fn dispose(&mut self, signal: u8, disposition: Disposition, flags: u64);
    fn block_signals(&mut self, mask: u64);
    /// A caught signal. It stays blocked until the next [`Platform::block_signals`].
    fn take_signal(&mut self) -> Option<SignalInfo>;

    /// Copies the process, with no page mapped by the pager. Gives the child's id, or 0 in it.
    fn fork(&mut self, exit_signal: u8) -> Result<u32, Errno>;
    /// Runs `child` as a new process in this same memory, until it ends or calls `exec`.
    fn vfork(exit_signal: u8, child: &mut dyn FnMut() -> Exit) -> Result<u32, Errno>;
    /// Starts a new core in this process. Returns only if that fails.
    fn exec(&mut self, arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Errno;

    /// The way to the monitor, if this process belongs to one of its enclaves.
    fn link(&mut self) -> Option<&mut dyn Link> {
        None
    }
    /// As [`Platform::fork`], but the child is the first process of a new enclave, whose link has
    /// this token. Only the monitor learns of its end.
    fn fork_enclave(&mut self, _token: u64) -> Result<u32, Errno> {
        Err(Errno::ENOSYS)
    }
}

/// What one [`Platform::run`] did.
pub struct Ran {
    pub stop: Stop,
    /// Where rewritten code goes on. Meaningless after a miss.
    pub resume: u32,
    pub instructions: u64,
    pub ticks: u64,
}

pub enum Stop {
    Tick,
    Syscall,
    /// An indirect branch found no translation of this original address.
    Miss(u64),
    Trap(Trap),
}

/// A CPU exception, in Linux's terms.
#[derive(Clone, Copy, Default)]
pub struct Trap {
    pub signal: u8,
    pub code: i32,
    pub address: u64,
    pub vector: u64,
    pub error: u64,
}

impl Trap {
    pub const PAGE_FAULT: u64 = 14;
    pub const WRITE: u64 = 1 << 1;
    pub const FETCH: u64 = 1 << 4;

    /// A `SIGSEGV` with no address to blame.
    pub(crate) fn general() -> Self {
        Self {
            signal: SIGSEGV as u8,
            code: SI_KERNEL as i32,
            ..Self::default()
        }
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
    /// Only without [`Platform::SHARES_FILES`].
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub handle: u64,
    pub length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The host's raw reply, not yet checked.
    Replied(i64),
    /// A signal came first.
    NotStarted,
    /// A signal ended the wait, in a call that `SA_RESTART` starts again.
    Interrupted,
}

pub struct Completion {
    pub ticket: u32,
    pub request: Request,
    pub outcome: Outcome,
    /// The `SIGPIPE` or `SIGXFSZ` that came with the reply.
    pub raised: Option<SignalInfo>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignore,
    Catch,
}

/// Linux's `siginfo_t`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SignalInfo {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    pub padding: i32,
    /// The first is an address, a sender's pid and uid, or a timer's id and overruns.
    pub fields: [u64; 14],
}

impl SignalInfo {
    pub fn new(signal: u8, code: i32, first_field: u64) -> Self {
        let mut fields = [0; 14];
        fields[0] = first_field;
        Self {
            signal: signal.into(),
            errno: 0,
            code,
            padding: 0,
            fields,
        }
    }
}

/// How the process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Status(u8),
    /// By this signal, and with no core file.
    Signal(u8),
}
