//! Dense sets of byte offsets.

use alloc::{vec, vec::Vec};
use core::ops::Range;

pub struct Bits(Vec<u64>);

impl Bits {
    /// An empty set that can hold offsets below `len`.
    pub fn new(len: usize) -> Self {
        Self(vec![0; len / 64 + 2])
    }

    pub fn insert(&mut self, offset: usize) {
        self.0[offset / 64] |= 1 << (offset % 64);
    }

    /// Inserts fewer than 64 at once.
    pub fn insert_all(&mut self, offsets: Range<usize>) {
        let [own, beyond] = masks(&offsets);
        self.0[offsets.start / 64] |= own;
        self.0[offsets.start / 64 + 1] |= beyond;
    }

    /// Whether it has any of fewer than 64.
    pub fn meets(&self, offsets: Range<usize>) -> bool {
        let [own, beyond] = masks(&offsets);
        self.0[offsets.start / 64] & own | self.0[offsets.start / 64 + 1] & beyond != 0
    }

    pub fn contains(&self, offset: usize) -> bool {
        let word = self.0.get(offset / 64);
        word.is_some_and(|word| word >> (offset % 64) & 1 != 0)
    }

    /// Adds the members of `other`, counted from `start`, which is a multiple of 64.
    pub fn include(&mut self, start: usize, other: &Self) {
        (self.0[start / 64..].iter_mut().zip(&other.0)).for_each(|(own, word)| *own |= word);
    }

    fn members(&self, first_word: usize) -> impl Iterator<Item = usize> {
        (first_word..)
            .zip(&self.0[first_word..])
            .flat_map(|(index, &word)| {
                let mut rest = word;
                core::iter::from_fn(move || {
                    let bit = (rest != 0).then(|| rest.trailing_zeros())?;
                    rest &= rest - 1;
                    Some(index * 64 + bit as usize)
                })
            })
    }
}

/// Of the word that `offsets` start in, and of the next.
fn masks(offsets: &Range<usize>) -> [u64; 2] {
    let mask = u128::from((1_u64 << offsets.len()) - 1) << (offsets.start % 64);
    [mask as u64, (mask >> 64) as u64]
}

/// A finished set that numbers its members in ascending order.
pub struct Ranked {
    pub bits: Bits,
    pub len: usize,
    before_word: Vec<u32>,
}

impl Ranked {
    pub fn new(bits: Bits) -> Self {
        let mut len = 0;
        let mut before_word = Vec::with_capacity(bits.0.len());
        for word in &bits.0 {
            before_word.push(len as u32);
            len += word.count_ones() as usize;
        }
        Self {
            bits,
            len,
            before_word,
        }
    }

    /// The members from the one of this rank on, which must exist.
    pub fn since(&self, rank: usize) -> impl Iterator<Item = usize> {
        let word = (self.before_word).partition_point(|&before| before as usize <= rank) - 1;
        (self.bits.members(word)).skip(rank - self.before_word[word] as usize)
    }

    pub fn rank(&self, offset: usize) -> Option<usize> {
        self.bits.contains(offset).then(|| {
            let lower = self.bits.0[offset / 64] & ((1 << (offset % 64)) - 1);
            (self.before_word[offset / 64] + lower.count_ones()) as usize
        })
    }
}
