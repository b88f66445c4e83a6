//! How much a trace holds, whether or not it depends on a secret.

use rustc_hash::FxHashMap;

use crate::model::{Seen, Sight};

/// The dictionary starts afresh at this many phrases, which bounds its memory.
const MOST_PHRASES: usize = 3 << 20;

/// Measures the accesses of a trace, without their clock.
#[derive(Default)]
pub struct Measure {
    pub accesses: u64,
    counts: FxHashMap<u64, u64>,
    /// A phrase is an earlier one, or zero, and one more access.
    dictionary: FxHashMap<(u32, Sight, u64), u32>,
    phrase: u32,
    phrases: u64,
}

impl Measure {
    pub fn add(&mut self, seen: &[Seen]) {
        for seen in seen.iter().filter(|seen| seen.kind.is_access()) {
            self.accesses += 1;
            *self.counts.entry(seen.frame).or_default() += 1;
            let fresh = self.dictionary.len() as u32 + 1;
            let key = (self.phrase, seen.kind, seen.frame);
            self.phrase = *self.dictionary.entry(key).or_insert(fresh);
            if self.phrase == fresh {
                self.phrase = 0;
                self.phrases += 1;
                if self.dictionary.len() == MOST_PHRASES {
                    self.dictionary.clear();
                }
            }
        }
    }

    pub fn frames(&self) -> usize {
        self.counts.len()
    }

    /// The Shannon entropy of the frame of an access, in bits.
    pub fn entropy(&self) -> f64 {
        let share = |&count: &u64| count as f64 / self.accesses as f64;
        let terms = self
            .counts
            .values()
            .map(share)
            .map(|p| p * p.recip().log2());
        terms.fold(0.0, |sum, term| sum + term)
    }

    /// The number of phrases in an LZ78 parse.
    pub fn lempel_ziv(&self) -> u64 {
        self.phrases + u64::from(self.phrase != 0)
    }
}
