//! The kernel above Linux, in one VM: their calls, which the files in `module/` repeat.
//!
//! Linux lends the kernel its CPUs, memory, and a region's pages for a *shift*: one `run`, or one `serve`.
//! The calls are those of an SVSM protocol. The third word of a call names its shift.

use crate::layout::PAGE_SIZE;

pub const DEVICE: &str = "/dev/pageblind";
/// The device's one `ioctl`. It reads and writes a [`Turn`].
pub const TAKE_TURN: u64 = 0xc018_7001;

/// Among the numbers that the specification does not assign.
pub const PROTOCOL: u32 = 0x8000_7062;

/// The kernel gets this CPU, until it answers with its [wishes](wish), its pokes and a chunk's offset.
pub const RUN: u32 = 0;
/// With a chunk's offset, and the address of a list of its pages.
pub const LEND: u32 = 1;
/// With the address of a page, which gets a list of pages that are lent no more, by any shift. It gives
/// their number.
pub const TAKE_BACK: u32 = 2;
/// Ends the shift, with all its enclaves. No CPU may be running.
pub const END: u32 = 3;
/// Adds to Linux's log, in a shift or not. With a page's address, the length of its text, and the time.
pub const RECORD: u32 = 4;
/// With the address of a [`Block`], which becomes the shift's memory.
pub const GROW: u32 = 5;
/// The same for a new shift, whose number it gives.
pub const BEGIN: u32 = 6;

pub const MOST_SHIFTS: usize = 64;

/// The addresses of pages. Those of one large page, in order, are the cheapest.
pub type Block = [u64; 512];
/// In the list of [`TAKE_BACK`], this marks a page that came in a [`Block`].
pub const WAS_MEMORY: u64 = 1;

/// For code integrity, with Linux's virtual addresses. The first succeeds if the launch asks for a seal.
pub const WANTS_SEAL: u32 = 16;
/// With the address of the kernel's description.
pub const SEAL: u32 = 17;
/// With the address of a module's placement.
pub const ADMIT: u32 = 18;
/// With an address in code, the bytes for it, and their number.
pub const PATCH: u32 = 19;
/// With the start and the end of pages that are code no more.
pub const RELEASE: u32 = 20;
/// Comes before [`ADMIT`]. With a ticket, and the start and the end of the module's file.
pub const CHECK: u32 = 21;
/// With a ticket that no [`ADMIT`] will name.
pub const FORGET: u32 = 22;

/// The region is lent in parts of this size.
pub const CHUNK: u64 = 64 * PAGE_SIZE;

pub mod wish {
    /// Not to run again before a poke or the doorbell.
    pub const HALT: u64 = 1;
    pub const WAKE_RELAY: u64 = 1 << 1;
    /// The module sees to these three.
    pub const LEND: u64 = 1 << 2;
    pub const TAKE_BACK: u64 = 1 << 3;
    pub const GROW: u64 = 1 << 4;
    /// The CPU's own number lies from this bit on.
    pub const CPU_SHIFT: u32 = 8;
}

#[derive(Default)]
#[repr(C)]
pub struct Turn {
    /// Where the caller has mapped it.
    pub region: u64,
    pub wishes: u64,
    /// A bit for each CPU whose halt is to end.
    pub pokes: u64,
}
