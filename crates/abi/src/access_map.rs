//! The page access map: which pages a program has touched since the runtime last looked.
//!
//! Rewritten code *notes* an address before it uses it: it writes the address to the entry that
//! its page selects. Two pages that select one entry push each other out. A noted address need not
//! be mapped, or even canonical. A note of data stands for the next page too, so that one serves for
//! all the fields of a structure.

use core::ops::Range;

use crate::layout::PAGE_SIZE;

pub const ENTRIES: usize = 2048;

/// The bits of an address that select its entry.
pub const INDEX_MASK: u64 = (ENTRIES as u64 - 1) * PAGE_SIZE;

/// From the `%gs` base: a `[u64; ENTRIES]` of noted addresses, with zeros where there is none.
/// Which of its pages a note writes depends on the page noted, so a refill must write them all.
pub const EXTENT: Range<u32> = PAGE_SIZE as u32..PAGE_SIZE as u32 + 8 * ENTRIES as u32;

/// Accesses this close to the stack pointer are noted only where the stack grows, so a refill must
/// add the pages at both ends.
pub const NEAR_STACK: Range<i64> = -128..2048;

pub const fn index(address: u64) -> usize {
    ((address & INDEX_MASK) / PAGE_SIZE) as usize
}
