//! A pool of pages that hides which one is taken out.
//!
//! The host learns when a page is stored or fetched and how many are held. A store
//! touches frames in a fixed order; a fetch touches one uniformly random path.

mod label;
mod positions;
mod tree;

use core::ops::Range;

use rand_core::CryptoRng;

use crate::page::{Frame, OutOfMemory, PageOps};
use crate::simd::VACANT;
pub use label::PAGE_LIMIT;
use positions::Positions;
pub use tree::STASH_PAGES;
use tree::Tree;

/// The stash has no room for another page. The pool is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StashOverflow;

/// An oblivious map from page numbers, below [`PAGE_LIMIT`], to pages.
#[derive(Default)]
pub struct Oram {
    tree: Tree,
    positions: Positions,
}

impl Oram {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many pages are in the stash. A secret, for simulations.
    pub fn stashed(&self) -> usize {
        self.tree.stashed() as usize
    }

    /// Makes room for one more page; `allocate` gives that many consecutive frames.
    pub fn reserve(
        &mut self,
        allocate: impl FnOnce(u32) -> Result<Frame, OutOfMemory>,
    ) -> Result<(), OutOfMemory> {
        if self.len() < self.tree.capacity() {
            return Ok(());
        }
        self.tree.grow(allocate)
    }

    /// Stores a copy of `from` as `page`, which must be absent. Call [`Self::reserve`] first.
    pub fn store(
        &mut self,
        memory: &mut impl PageOps,
        rng: &mut impl CryptoRng,
        page: u64,
        from: Frame,
    ) -> Result<(), StashOverflow> {
        assert!(self.len() < self.tree.capacity(), "no room was reserved");
        if self.stashed() == STASH_PAGES {
            return Err(StashOverflow);
        }
        let label = label::new(page, rng.next_u64());
        self.positions.insert(label);
        self.tree.insert(memory, rng, label, from);
        self.tree.evict(memory, rng);
        self.tree.evict(memory, rng);
        Ok(())
    }

    /// Moves `page` out of the pool into `to`. Returns, and shows, whether it was there.
    pub fn fetch(
        &mut self,
        memory: &mut impl PageOps,
        rng: &mut impl CryptoRng,
        page: u64,
        to: Frame,
    ) -> bool {
        let Some(label) = self.positions.take(label::range(page..page + 1)) else {
            return false;
        };
        self.tree.remove(memory, rng, label, to);
        true
    }

    /// Forgets `pages`. Shows how many of them were held.
    pub fn discard(&mut self, pages: Range<u64>) {
        let labels = label::range(pages);
        if self.positions.remove(labels.clone()) {
            self.tree.relabel(labels, 0, VACANT);
        }
    }

    /// Renumbers `pages` to start at `to`, where none is held. Shows whether any moved.
    pub fn relocate(&mut self, pages: Range<u64>, to: u64) {
        let offset = to.wrapping_sub(pages.start) << label::LEAF_BITS;
        let labels = label::range(pages);
        if self.positions.shift(labels.clone(), offset) {
            self.tree.relabel(labels, !0, offset);
        }
    }
}
