//! A uniformly random permutation of pages, through a Waksman network. Oblivious:
//! every branch and address depends only on the frames given.
//!
//! The network takes about `n log2 n - n` page swaps. Its switches are set by
//! vector scans, whose quadratic cost overtakes the swaps at some 20,000 pages.

use alloc::vec;

use rand_core::CryptoRng;

use crate::page::{Frame, Mask, PageOps};
use crate::random::below;
use crate::simd::{Choice, ROUTED, ROW, Simd};

/// What travels with a page.
#[derive(Clone, Copy)]
pub struct Tag {
    /// The caller's name for the page.
    pub name: u64,
    /// The page's bytes are XORed with this; [`PageOps::copy`] takes it off.
    pub mask: Mask,
    /// Low half: the page's destination in the current subnetwork. High half: a
    /// stack with a bit for each enclosing network, set if it leaves by the lower output.
    route: u64,
}

impl Tag {
    /// The tag of a page that is not masked.
    pub fn new(name: u64) -> Self {
        Self {
            name,
            mask: Mask::NONE,
            route: 0,
        }
    }
}

/// Permutes the pages in `frames`, and `tags` alike. The pages are left masked.
pub fn permute(
    memory: &mut impl PageOps,
    rng: &mut impl CryptoRng,
    frames: &[Frame],
    tags: &mut [Tag],
) {
    assert_eq!(frames.len(), tags.len());
    let simd = Simd::best();
    // Scans run faster over rows that do not straddle cache lines.
    let mut buffer = vec![0_u32; tags.len().next_multiple_of(2 * ROW) + ROW];
    let skip = buffer.as_ptr().addr().wrapping_neg() / size_of::<u32>() % ROW;
    let ranks = &mut buffer[skip..];
    // Giving each page a uniform rank among those before it gives a uniform order.
    for page in 0..tags.len() {
        let rank = below(rng, page as u32 + 1);
        simd.make_room(&mut ranks[..page.next_multiple_of(ROW)], rank);
        ranks[page] = rank;
    }
    for (tag, &rank) in tags.iter_mut().zip(&*ranks) {
        tag.route = u64::from(rank);
    }
    Network {
        memory,
        rng,
        simd,
        scratch: ranks,
    }
    .apply(frames, tags);
}

struct Network<'a, M, R> {
    memory: &'a mut M,
    rng: &'a mut R,
    simd: Simd,
    scratch: &'a mut [u32],
}

impl<M: PageOps, R: CryptoRng> Network<'_, M, R> {
    /// Sends each page to its destination. Switch `i` joins places `i` and `half + i`.
    fn apply(&mut self, frames: &[Frame], tags: &mut [Tag]) {
        let count = tags.len();
        if count < 2 {
            return;
        }
        if count == 2 {
            return self.switch(frames, tags, 0, 1, Choice::odd(tags[0].route));
        }
        let half = count.div_ceil(2);
        self.set_input_switches(tags, half);
        for i in 0..count - half {
            let crossed = Choice::odd(self.scratch[i].into());
            self.switch(frames, tags, i, half + i, crossed);
        }
        self.apply(&frames[..half], &mut tags[..half]);
        self.apply(&frames[half..], &mut tags[half..]);
        // Routing keeps the last output switch straight, so it is left out.
        for i in 0..half - 1 {
            self.switch(frames, tags, i, half + i, Choice::odd(tags[i].route >> 32));
        }
        for tag in tags {
            tag.route = tag.route >> 33 << 32;
        }
    }

    /// Leaves the settings in `scratch`, and each tag's route ready for its subnetwork.
    fn set_input_switches(&mut self, tags: &mut [Tag], half: usize) {
        // A word names an output switch and, in its low bit, the side.
        let word = |tag: &Tag| {
            let place = u64::from(tag.route as u32);
            let lower_side = (place.wrapping_sub(half as u64) << 1) | 1;
            Choice::less(place, half as u64).select(place << 1, lower_side) as u32
        };
        let width = half.next_multiple_of(ROW);
        let (upper, lower) = self.scratch[..2 * width].split_at_mut(width);
        upper.fill(ROUTED);
        lower.fill(ROUTED);
        // With an odd count, a phantom page takes the last place in and out.
        lower[half - 1] = 2 * half as u32 - 1;
        for (cell, tag) in upper[..half].iter_mut().chain(&mut *lower).zip(&*tags) {
            *cell = word(tag);
        }
        self.simd.route(upper, lower, half as u32);
        for (cell, tag) in upper[..half].iter_mut().zip(&*tags) {
            *cell = Choice::equal((*cell ^ ROUTED).into(), word(tag).into()).select(0, 1) as u32;
        }
        for tag in tags {
            let word = u64::from(word(tag));
            tag.route = (tag.route >> 32 << 33) | ((word & 1) << 32) | (word >> 1);
        }
    }

    fn switch(&mut self, frames: &[Frame], tags: &mut [Tag], i: usize, j: usize, crossed: Choice) {
        let fresh = Mask::random(self.rng);
        self.memory.swap_if(frames[i], frames[j], crossed, fresh);
        let (before, after) = tags.split_at_mut(j);
        let (a, b) = (&mut before[i], &mut after[0]);
        crossed.swap(&mut a.name, &mut b.name);
        crossed.swap(&mut a.route, &mut b.route);
        Mask::follow_swap(&mut a.mask, &mut b.mask, crossed, fresh);
    }
}
