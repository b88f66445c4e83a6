//! How much of the program the hot tier covers.
//!
//! Not oblivious as to chunks, which the host has seen fault.

use alloc::vec::Vec;
use core::ops::Range;

use abi::{
    layout::{PAGE_SIZE, TABLE},
    settings::Rerandomize,
    tlb::{SETS, TlbRoom},
};

use super::{Pager, clip, tier};
use crate::machine::Region;

/// No TLB holds an area of more pages, and no usual stack has as many.
const VAST_AREA: u64 = 4_096;

impl Pager {
    pub fn hot(&self) -> usize {
        let hot = self.regions.iter().map(|region| region.hot.slots().len());
        hot.sum()
    }

    /// The pages of a chunk, unless the ORAM may hide which chunk a first touch is in.
    pub fn shown_chunk(&self) -> Option<u64> {
        let keeps_all = self.resident_limit == usize::MAX && self.method != Rerandomize::Evict;
        (self.tier.is_some() && keeps_all && !self.strict).then_some(tier::CHUNK)
    }

    pub fn used(&self) -> u64 {
        self.used.iter().map(|pages| pages.end - pages.start).sum()
    }

    /// At least the pages of rewritten code and of its table: all in the ORAM count as such.
    pub fn rewritten(&self) -> u64 {
        let [code, data] = &self.regions;
        let table = data.find_all(TABLE.start / PAGE_SIZE..TABLE.end / PAGE_SIZE);
        let stored = (self.stats.oram_writes).saturating_sub(self.stats.oram_reads);
        (code.held().len() + table.len()) as u64 + stored
    }

    /// Whether the program stalls by its size alone: it has more data mapped than the hot tier holds,
    /// or more hot pages than the smallest TLBs, whose refill empties the caches.
    pub fn overflows_tlb(&self) -> bool {
        let data = self.regions[Region::Data as usize].mapped().len() as u64;
        let least = usize::from(TlbRoom::default().both) * SETS as usize;
        (self.tier.as_ref()).is_some_and(|tier| data > tier.data_pages() || self.hot() > least)
    }

    /// Notices a fault that the tier was too small to spare the program, though it may now find a
    /// place: on a chunk that was pushed out, or in a table that could never be hot as a whole.
    pub(super) fn note_need(&mut self, chunk: u64, area: &Range<u64>) {
        let Some(tier) = self.tier.as_ref().filter(|_| !self.outgrown) else {
            return;
        };
        let (length, room) = (area.end - area.start, tier.data_pages());
        let held = || self.regions[Region::Data as usize].find_all(clip(area));
        let too_large = !tier::is_code(chunk)
            && length > room
            && (length > VAST_AREA || held().len() as u64 > room);
        self.outgrown = !self.strict && (too_large || tier.was_crowded_out(chunk));
    }

    /// `pages` are gone, or have moved to start at `to`.
    pub(super) fn forget_use(&mut self, pages: &Range<u64>, to: Option<u64>) {
        let Some(tier) = self.tier.as_mut().filter(|_| !pages.is_empty()) else {
            return;
        };
        tier.forget(pages);
        for set in [&mut self.used, &mut self.made] {
            let moved = Vec::from_iter(set.overlapping(pages).filter_map(|part| {
                let place =
                    |page: u64| Some(page.clamp(pages.start, pages.end) - pages.start + to?);
                Some(place(part.start)?..place(part.end)?)
            }));
            set.remove(pages.clone());
            set.extend(moved);
        }
    }
}
