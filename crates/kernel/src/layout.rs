//! The upper half of an address space. [`abi::vm::machine`] has the image and the direct map.

use core::ops::Range;

pub use abi::vm::machine::REGION;

use abi::vm::{
    machine::{IMAGE, MOST_CPUS},
    region::CHANNELS,
};

const GIB: u64 = 1 << 30;

/// Half of them are kept for the first tasks of processes.
pub const MOST_TASKS: usize = 2 * CHANNELS;

/// What each process has of its own. All pages there are its own too.
pub const PROCESS: Range<u64> = 0xffff_8100_0000_0000..0xffff_8200_0000_0000;
const STACK_BYTES: u64 = 256 << 10;
pub const STACKS: Range<u64> =
    PROCESS.start..PROCESS.start + (MOST_CPUS as u64 + 1) * 2 * STACK_BYTES;

/// That of a process's task for one core, with nothing mapped below it.
pub const fn stack(core: usize) -> Range<u64> {
    let end = STACKS.end - core as u64 * 2 * STACK_BYTES;
    end - STACK_BYTES..end
}

/// A page each: the allocator's state, the way to the proxy, and what describes ring 3's pages.
pub const ALLOCATOR: u64 = STACKS.end;
pub const PROXY: u64 = ALLOCATOR + 4096;
pub const PAGES: u64 = PROXY + 4096;
pub const SMALL_BLOCKS: Range<u64> = PAGES + 4096..PROCESS.start + 32 * GIB;
/// The pages that ring 3 sees too, at [`abi::vm::machine::WINDOW`].
pub const WINDOW: u64 = SMALL_BLOCKS.end;
/// What the process was started with.
pub const MESSAGE: u64 = WINDOW + GIB;
pub const LARGE_BLOCKS: Range<u64> = PROCESS.start + 64 * GIB..PROCESS.start + 512 * GIB;
/// Never present. Two entries for each of the pager's frames: see [`crate::memory::homes`].
pub const HOMES: Range<u64> = LARGE_BLOCKS.end..PROCESS.end;

/// Each process's copy of the statics of other crates. It lies within reach of the image's code.
pub const STATICS: Range<u64> = IMAGE + GIB..IMAGE + GIB + 0x1000;

/// Everything that ring 3 can name.
pub const LOWER_HALF: Range<u64> = 0..1 << 47;

/// The parts of the kernel's image, in order.
pub mod image {
    use core::ops::Range;

    unsafe extern "C" {
        safe static pageblind_fixed: u8;
        safe static pageblind_text: u8;
        safe static pageblind_rodata: u8;
        safe static pageblind_first_statics: [u8; 0x1000];
        safe static pageblind_data: u8;
        safe static pageblind_shifts_data: u8;
        safe static pageblind_end: u8;
    }

    fn between(start: *const u8, end: *const u8) -> Range<u64> {
        start as u64..end as u64
    }

    /// The code that never moves.
    pub fn fixed() -> Range<u64> {
        between(&raw const pageblind_fixed, &raw const pageblind_text)
    }

    pub fn text() -> Range<u64> {
        between(&raw const pageblind_text, &raw const pageblind_rodata)
    }

    pub fn constants() -> Range<u64> {
        between(&raw const pageblind_rodata, &raw const pageblind_data)
    }

    /// What [`STATICS`](super::STATICS) start as. They are among the constants.
    pub fn first_statics() -> &'static [u8] {
        &pageblind_first_statics
    }

    pub fn data() -> Range<u64> {
        between(&raw const pageblind_data, &raw const pageblind_end)
    }

    /// The end of the [`data`], of which each shift has a copy. No page that moves shares a table with it.
    pub fn shifts_data() -> Range<u64> {
        between(&raw const pageblind_shifts_data, &raw const pageblind_end)
    }
}
