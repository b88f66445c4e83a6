//! Picks the most recently used pages from the access map.
//!
//! Oblivious: it shows which pages are picked, as touching them will anyway, but nothing of their
//! order of use. Of their stamps it shows the greatest one's length, as the running time does.

use alloc::vec::Vec;

use abi::layout::{CODE, PAGE_SIZE};
use oblivious::{Choice, Simd};

use crate::tlb::{Tlb, Touch};

#[derive(Default)]
pub struct Recent {
    /// The stamps of one kind of page, with zeros for the other kind.
    stamps: Vec<u64>,
    picked: [Vec<Touch>; 2],
}

impl Recent {
    /// The `count` latest pages of code and the `count` latest of data, with `also` among them.
    ///
    /// The two are counted apart because a CPU has a TLB for each, and so that a stream of data
    /// cannot push out the code that works on it.
    pub fn pick(&mut self, m: &impl Tlb, count: u32, also: &[u64]) -> [&[Touch]; 2] {
        let (addresses, stamps) = m.access_map();
        let bits = stamps
            .iter()
            .fold(1, |all, stamp| all | stamp)
            .ilog2()
            .min(61)
            + 1;
        for (wants_code, picked) in [true, false].into_iter().zip(&mut self.picked) {
            let of_kind = |(&address, &stamp): (&u64, &u64)| {
                let is_code = Choice::less(address.wrapping_sub(CODE.start), CODE.end - CODE.start);
                if wants_code {
                    is_code.select(stamp, 0)
                } else {
                    is_code.select(0, stamp)
                }
            };
            self.stamps.clear();
            self.stamps
                .extend(addresses.iter().zip(stamps).map(of_kind));
            let latest = Simd::best().positions(
                &self.stamps,
                threshold(&self.stamps, bits, count)..1 << bits,
            );

            let also = also
                .iter()
                .copied()
                .filter(|address| CODE.contains(address) == wants_code);
            let pages = latest
                .into_iter()
                .map(|index| addresses[index])
                .chain(also)
                .map(|address| address / PAGE_SIZE);
            picked.clear();
            picked.extend(pages.filter_map(|page| {
                Some(Touch {
                    page,
                    how: m.use_of(page)?,
                })
            }));
            picked.sort_unstable_by_key(|touch| touch.page);
            picked.dedup();
        }
        [&self.picked[0], &self.picked[1]]
    }
}

/// The greatest stamp that `count` entries reach, or 1 if fewer are in use. Found bit by bit.
fn threshold(stamps: &[u64], bits: u32, count: u32) -> u64 {
    let found = (0..bits).rev().fold(0, |found, bit| {
        let trial = found | 1 << bit;
        let reached = Simd::best().count(stamps, trial..1 << bits);
        Choice::less(reached, count.into()).select(found, trial)
    });
    Choice::equal(found, 0).select(1, found)
}
