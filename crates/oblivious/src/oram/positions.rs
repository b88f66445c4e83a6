//! The position map: the labels of all stored pages, in no order. Oblivious: which
//! entry a page has would tell when it was stored, so every search rewrites them all.
//!
//! By the example `costs`, a map in a second ORAM would gain only beyond about 120,000 pages. A
//! position in each page's own entry would be quicker, but would show that entry's table at a miss.

use alloc::vec::Vec;
use core::ops::Range;

use crate::simd::{Choice, Simd, VACANT};

#[derive(Default)]
pub struct Positions {
    labels: Vec<u64>,
    vacant: usize,
}

impl Positions {
    pub fn len(&self) -> usize {
        self.labels.len() - self.vacant
    }

    pub fn insert(&mut self, label: u64) {
        self.labels.push(label);
    }

    /// Removes the one label in `range`, if there is one. The last entry fills the hole.
    pub fn take(&mut self, range: Range<u64>) -> Option<u64> {
        let last = *self.labels.last()?;
        let found = Simd::best().update(&mut self.labels, range, 0, last);
        (found.count != 0).then(|| {
            self.labels.pop();
            found.sum
        })
    }

    /// Adds `offset` to the labels in `range`. Shows whether there were any.
    pub fn shift(&mut self, range: Range<u64>, offset: u64) -> bool {
        Simd::best()
            .update(&mut self.labels, range, !0, offset)
            .count
            != 0
    }

    /// Removes the labels in `range`. Shows how many, and returns whether there were any.
    pub fn remove(&mut self, range: Range<u64>) -> bool {
        let removed = Simd::best()
            .update(&mut self.labels, range, 0, VACANT)
            .count;
        self.vacant += removed as usize;
        if self.vacant > self.len() {
            self.compact();
        }
        removed != 0
    }

    /// Moves each label down past the holes before it, one bit of the distance a pass.
    fn compact(&mut self) {
        let mut holes = 0;
        let distance = |&label| {
            let vacant = Choice::equal(label, VACANT);
            holes += vacant.select(1, 0);
            vacant.select(0, holes)
        };
        let mut distances: Vec<u64> = self.labels.iter().map(distance).collect();
        for bit in 0..=self.vacant.ilog2() {
            let step = 1 << bit;
            for from in step..self.labels.len() {
                let moves = Choice::odd(distances[from] >> bit);
                for table in [&mut self.labels, &mut distances] {
                    let (before, after) = table.split_at_mut(from);
                    moves.swap(&mut before[from - step], &mut after[0]);
                }
            }
        }
        self.labels.truncate(self.len());
        self.vacant = 0;
    }
}
