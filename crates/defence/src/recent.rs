//! Keeps the age of each page in the access map, and picks the youngest.
//!
//! Oblivious: it shows which pages are picked, as touching them will anyway, but not their ages.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use abi::{
    access_map::{ENTRIES, NEAR_STACK},
    layout::{CODE, PAGE_SIZE},
};
use oblivious::{Choice, Simd};

use crate::tlb::{Tlb, Touch};

/// An entry is an address below this, plus this times its rank. The rank falls with every look at
/// the map, and the entry is forgotten at zero.
const RANK: u64 = 1 << 47;
const RANK_BITS: u32 = 15;
const END: u64 = RANK << RANK_BITS;
/// Instructions between looks at the map while no refill needs one.
const QUIET_PERIOD: u64 = 250_000;

/// Where the program goes on. Its access map may lack both.
#[derive(Clone, Copy, Default)]
pub struct Whereabouts {
    pub code: u64,
    pub stack: u64,
}

/// Code and data are kept apart, so that a stream of data cannot push out the code that works on it.
#[derive(Default)]
pub struct Recent {
    entries: [Vec<u64>; 2],
    picked: [Vec<Touch>; 2],
    looked_at: u64,
}

impl Recent {
    pub fn is_stale(&self, now: u64) -> bool {
        now - self.looked_at >= QUIET_PERIOD
    }

    /// Ages all entries, and takes in the map's notes as the youngest.
    pub fn absorb(&mut self, notes: &mut [u64], now: u64) {
        self.looked_at = now;
        let [code, data] = &mut self.entries;
        if code.is_empty() {
            (*code, *data) = (vec![0; ENTRIES], vec![0; ENTRIES]);
        }
        // Each takes its notes out of the map, so the second finds no code.
        Simd::best().absorb(code, notes, CODE, RANK, END - RANK);
        Simd::best().absorb(data, notes, 1..RANK, RANK, END - RANK);
    }

    /// The `count` youngest notes of each kind, and all that are as young as the last of them.
    pub fn pick(&mut self, m: &impl Tlb, count: u32, at: Whereabouts) -> [&[Touch]; 2] {
        let stack = [NEAR_STACK.start, NEAR_STACK.end]
            .map(|distance| at.stack.wrapping_add_signed(distance));
        let in_use: [&[u64]; 2] = [&[at.code], &stack];
        // The pages that a note stands for.
        let widths = [1, 2];
        let kinds = self.entries.iter().zip(&mut self.picked);
        for ((entries, picked), (in_use, width)) in kinds.zip(in_use.into_iter().zip(widths)) {
            let youngest = Simd::best().positions(entries, youngest(entries, count));
            let noted = (youngest.into_iter()).map(|index| entries[index] % RANK / PAGE_SIZE);
            let mut pages = Vec::from_iter(noted.flat_map(|page| page..page + width));
            pages.extend(in_use.iter().map(|address| address / PAGE_SIZE));
            pages.sort_unstable();
            pages.dedup();
            picked.clear();
            picked.extend(pages.into_iter().filter_map(|page| m.touch_of(page)));
        }
        [&self.picked[0], &self.picked[1]]
    }
}

/// The entries from the greatest rank that `count` of them reach, which is found bit by bit.
fn youngest(entries: &[u64], count: u32) -> Range<u64> {
    // Four times as many of these fit a vector.
    let ranks = Vec::from_iter(entries.iter().map(|entry| (entry / RANK) as u16));
    let found = (0..RANK_BITS).rev().fold(0, |found, bit| {
        let trial = found | 1 << bit;
        Choice::less(Simd::best().count(&ranks, trial as u16), count.into()).select(found, trial)
    });
    Choice::equal(found, 0).select(1, found) * RANK..END
}
