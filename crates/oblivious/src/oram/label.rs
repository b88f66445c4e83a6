//! A label is one word: a page's number above its leaf.
//!
//! The low `d` bits of the leaf pick its bucket at depth `d`. Leaves are drawn at
//! full length, so a tree can gain a level without relabelling anything.

use core::ops::Range;

pub const LEAF_BITS: u32 = 26;

/// Page numbers are below this, which covers 48-bit addresses.
pub const PAGE_LIMIT: u64 = 1 << 36;

pub fn new(page: u64, randomness: u64) -> u64 {
    (page << LEAF_BITS) | (randomness >> (64 - LEAF_BITS))
}

/// All the labels that `pages` can have.
pub fn range(pages: Range<u64>) -> Range<u64> {
    pages.start << LEAF_BITS..pages.end << LEAF_BITS
}
