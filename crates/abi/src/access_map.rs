//! The page access map: which pages a program touched last.
//!
//! Rewritten code *notes* an address before it uses it: it writes the address and a rising stamp
//! to the entry that the address's page selects. Two pages that select one entry push each other
//! out, so the older is forgotten early. A noted address need not be mapped, or even canonical.

use core::ops::Range;

use crate::layout::PAGE_SIZE;

pub const ENTRIES: usize = 2048;

/// The bits of an address that select its entry.
pub const INDEX_MASK: u64 = (ENTRIES as u64 - 1) * PAGE_SIZE;

/// From the `%gs` base: a `[u64; ENTRIES]` of noted addresses.
pub const ADDRESSES: u32 = PAGE_SIZE as u32;
/// From the `%gs` base: a `[u64; ENTRIES]` of their stamps. Zero marks an unused entry.
pub const STAMPS: u32 = ADDRESSES + 8 * ENTRIES as u32;
/// The whole map. Which of these pages a note writes depends on the page noted, so a refill
/// must write them all.
pub const EXTENT: Range<u32> = ADDRESSES..STAMPS + 8 * ENTRIES as u32;

pub const fn index(address: u64) -> usize {
    ((address & INDEX_MASK) / PAGE_SIZE) as usize
}
