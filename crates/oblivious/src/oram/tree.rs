//! The stash and buckets of a Circuit ORAM (Wang, Chan and Shi, 2015). Oblivious:
//! every branch and address depends only on the path, which is public.
//!
//! Pages move only by conditional swaps with one frame, the hand.

use alloc::vec::Vec;
use core::ops::Range;

use rand_core::CryptoRng;

use super::label::LEAF_BITS;
use crate::page::{Frame, Mask, OutOfMemory, PageOps};
use crate::simd::{Choice, Simd, VACANT};

/// Pages in a bucket.
const BUCKET: usize = 3;
/// Pages in the stash. In three runs of the example `stash`, each of a million stores into a full
/// tree, it held one page after at most 14 stores, and never two. With a `BUCKET` of 2 the tail is
/// long enough to measure, and more than halves with each page. At that decay a store overflows with
/// a probability below 2^-46. This is an extrapolation, not a proof.
pub const STASH_PAGES: usize = 32;

// Cells are numbered: the hand, the stash, then the buckets level by level.
const HAND: usize = 0;
const STASH: Range<usize> = 1..1 + STASH_PAGES;

/// The stages of a path are the stash and then a bucket of each level.
const MAX_STAGES: usize = LEAF_BITS as usize + 2;
/// No stage, or no cell.
const NOWHERE: u64 = u64::MAX;

#[derive(Default)]
pub struct Tree {
    levels: usize,
    frames: Vec<Frame>,
    labels: Vec<u64>,
    masks: Vec<Mask>,
    evictions: u64,
}

impl Tree {
    /// The most pages to store: half of what the buckets hold.
    pub fn capacity(&self) -> usize {
        BUCKET * ((1 << self.levels) / 2)
    }

    /// Adds a level of empty buckets.
    pub fn grow(
        &mut self,
        allocate: impl FnOnce(u32) -> Result<Frame, OutOfMemory>,
    ) -> Result<(), OutOfMemory> {
        if self.levels > LEAF_BITS as usize {
            return Err(OutOfMemory);
        }
        let cells = STASH.end + BUCKET * ((2 << self.levels) - 1);
        let added = cells - self.frames.len();
        self.frames.try_reserve_exact(added)?;
        self.labels.try_reserve_exact(added)?;
        self.masks.try_reserve_exact(added)?;
        let first = allocate(added as u32)?;
        self.frames
            .extend((0..added as u32).map(|i| Frame(first.0 + i)));
        self.labels.resize(cells, VACANT);
        self.masks.resize(cells, Mask::NONE);
        self.levels += 1;
        Ok(())
    }

    /// How many pages are in the stash. A secret.
    pub fn stashed(&self) -> u64 {
        let held = |&label| Choice::equal(label, VACANT).select(0, 1);
        self.labels.get(STASH).unwrap_or(&[]).iter().map(held).sum()
    }

    /// Turns each label in `range` into `(label & keep) + add`.
    pub fn relabel(&mut self, range: Range<u64>, keep: u64, add: u64) {
        Simd::best().update(&mut self.labels, range, keep, add);
    }

    /// Copies a page into the stash, which must have room.
    pub fn insert(
        &mut self,
        m: &mut impl PageOps,
        rng: &mut impl CryptoRng,
        label: u64,
        from: Frame,
    ) {
        (self.labels[HAND], self.masks[HAND]) = (label, Mask::random(rng));
        m.copy(from, self.frames[HAND], self.masks[HAND]);
        for cell in STASH {
            self.exchange(m, rng, cell, Choice::equal(self.labels[cell], VACANT));
        }
    }

    /// Moves a stored page out. Shows the path to its leaf.
    pub fn remove(
        &mut self,
        m: &mut impl PageOps,
        rng: &mut impl CryptoRng,
        label: u64,
        to: Frame,
    ) {
        for stage in 0..=self.levels {
            for cell in cells(label, stage) {
                self.exchange(m, rng, cell, Choice::equal(self.labels[cell], label));
            }
        }
        m.copy(self.frames[HAND], to, self.masks[HAND]);
        self.labels[HAND] = VACANT;
    }

    /// Carries pages down the next path, in reverse lexicographic order.
    pub fn evict(&mut self, m: &mut impl PageOps, rng: &mut impl CryptoRng) {
        let leaf = self.evictions;
        self.evictions += 1;
        let plan = self.plan(leaf);
        for (stage, &chosen) in plan[..=self.levels].iter().enumerate() {
            for cell in cells(leaf, stage) {
                self.exchange(m, rng, cell, Choice::equal(cell as u64, chosen));
            }
        }
    }

    /// For each stage, the cell that trades places with the hand, if any.
    fn plan(&self, leaf: u64) -> [u64; MAX_STAGES] {
        // Going down: which stage above holds the page that can sink furthest?
        let mut surveys = [Survey::EMPTY; MAX_STAGES];
        let mut donors = [NOWHERE; MAX_STAGES];
        let (mut donor, mut reach) = (NOWHERE, 0);
        for stage in 0..=self.levels {
            donors[stage] = Choice::less(reach, stage as u64).select(NOWHERE, donor);
            surveys[stage] = self.survey(leaf, stage);
            let further = Choice::less(reach, surveys[stage].reach);
            donor = further.select(stage as u64, donor);
            reach = further.select(surveys[stage].reach, reach);
        }
        // Going up: a stage takes a page if it has room or gives one away, and no
        // other page is carried past it.
        let mut plan = [NOWHERE; MAX_STAGES];
        let mut awaited = NOWHERE;
        for stage in (0..=self.levels).rev() {
            let survey = surveys[stage];
            let gives = Choice::equal(awaited, stage as u64);
            let has_room =
                Choice::equal(awaited, NOWHERE) & !Choice::equal(survey.vacancy, NOWHERE);
            let takes = (gives | has_room) & !Choice::equal(donors[stage], NOWHERE);
            awaited = takes.select(donors[stage], gives.select(NOWHERE, awaited));
            plan[stage] = gives.select(survey.deepest, takes.select(survey.vacancy, NOWHERE));
        }
        plan
    }

    fn survey(&self, leaf: u64, stage: usize) -> Survey {
        let mut survey = Survey::EMPTY;
        for cell in cells(leaf, stage) {
            let label = self.labels[cell];
            let vacant = Choice::equal(label, VACANT);
            let shared_depth = ((label ^ leaf) | (1 << (self.levels - 1))).trailing_zeros();
            let reach = vacant.select(0, u64::from(shared_depth) + 1);
            let further = Choice::less(survey.reach, reach);
            survey = Survey {
                reach: further.select(reach, survey.reach),
                deepest: further.select(cell as u64, survey.deepest),
                vacancy: vacant.select(cell as u64, survey.vacancy),
            };
        }
        survey
    }

    /// Rewrites the hand and `cell` under a fresh mask, exchanging them if `swap`.
    fn exchange(
        &mut self,
        m: &mut impl PageOps,
        rng: &mut impl CryptoRng,
        cell: usize,
        swap: Choice,
    ) {
        let fresh = Mask::random(rng);
        m.swap_if(self.frames[HAND], self.frames[cell], swap, fresh);
        let (before, after) = self.labels.split_at_mut(cell);
        swap.swap(&mut before[HAND], &mut after[0]);
        let (before, after) = self.masks.split_at_mut(cell);
        Mask::follow_swap(&mut before[HAND], &mut after[0], swap, fresh);
    }
}

/// What one stage of a path offers.
#[derive(Clone, Copy)]
struct Survey {
    /// The last stage that any of its pages may move to.
    reach: u64,
    /// The cell of that page.
    deepest: u64,
    /// A vacant cell.
    vacancy: u64,
}

impl Survey {
    const EMPTY: Self = Self {
        reach: 0,
        deepest: NOWHERE,
        vacancy: NOWHERE,
    };
}

/// The cells of one stage of the path to `leaf`.
fn cells(leaf: u64, stage: usize) -> Range<usize> {
    let Some(depth) = stage.checked_sub(1) else {
        return STASH;
    };
    let above = (1 << depth) - 1;
    let first = STASH.end + BUCKET * (above + (leaf as usize & above));
    first..first + BUCKET
}
