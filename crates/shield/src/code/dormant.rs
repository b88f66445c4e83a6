//! Fragments that are out of use because their source could change, and may serve again if it has not.
//!
//! A compiler makes all its code writable to add a little. Most of it then runs on as it was.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    vec::Vec,
};
use core::ops::Range;

use super::unit::Unit;

/// How often a fragment is woken unasked, at first and at most. Nothing tells whether it still runs,
/// so it is then left until a lookup misses it, which doubles the count.
const FIRST_TERM: u8 = 4;
const LONGEST_TERM: u8 = 128;
const MOST_SLEEPERS: usize = 1 << 14;

/// All that a fragment was made from.
pub struct Source {
    /// From its entry on. They are fewer than `reach` if the executable bytes ended.
    pub bytes: Vec<u8>,
    pub reach: usize,
    term: u8,
    wakings_left: u8,
}

#[derive(Default)]
pub struct Dormant {
    /// By their entries.
    sleepers: BTreeMap<u64, (Unit, Source)>,
    /// Those with wakings left.
    light: BTreeSet<u64>,
}

impl Source {
    pub fn new(bytes: Vec<u8>, reach: usize) -> Self {
        Self {
            bytes,
            reach,
            term: FIRST_TERM,
            wakings_left: FIRST_TERM,
        }
    }
}

impl Dormant {
    pub fn add(&mut self, unit: Unit, source: Source) {
        if self.sleepers.len() >= MOST_SLEEPERS {
            *self = Self::default();
        }
        let entry = unit.source.start;
        self.light
            .extend((source.wakings_left > 0).then_some(entry));
        self.sleepers.insert(entry, (unit, source));
    }

    /// The one that the program wants to enter.
    pub fn take(&mut self, entry: u64) -> Option<(Unit, Source)> {
        let (unit, mut source) = self.sleepers.remove(&entry)?;
        source.term = source.term.saturating_mul(2).min(LONGEST_TERM);
        source.wakings_left = source.term;
        self.light.remove(&entry);
        Some((unit, source))
    }

    /// Those in `range` that it is likely to enter, oldest first.
    pub fn take_likely(&mut self, range: &Range<u64>) -> Vec<(Unit, Source)> {
        let entries = self.light.extract_if(range.clone(), |_| true);
        let mut likely = Vec::from_iter(entries.filter_map(|entry| self.sleepers.remove(&entry)));
        for (_, source) in &mut likely {
            source.wakings_left = source.wakings_left.saturating_sub(1);
        }
        likely.sort_unstable_by_key(|(unit, _)| unit.code.start);
        likely
    }
}
