//! Dense sets of byte offsets.

use alloc::{vec, vec::Vec};

pub struct Bits(Vec<u64>);

impl Bits {
    /// An empty set that can hold offsets below `len`.
    pub fn new(len: usize) -> Self {
        Self(vec![0; len.div_ceil(64)])
    }

    pub fn insert(&mut self, offset: usize) {
        self.0[offset / 64] |= 1 << (offset % 64);
    }

    pub fn contains(&self, offset: usize) -> bool {
        let word = self.0.get(offset / 64);
        word.is_some_and(|word| word >> (offset % 64) & 1 != 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(index, &word)| {
            let mut rest = word;
            core::iter::from_fn(move || {
                let bit = (rest != 0).then(|| rest.trailing_zeros())?;
                rest &= rest - 1;
                Some(index * 64 + bit as usize)
            })
        })
    }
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

    pub fn rank(&self, offset: usize) -> Option<usize> {
        self.bits.contains(offset).then(|| {
            let lower = self.bits.0[offset / 64] & ((1 << (offset % 64)) - 1);
            (self.before_word[offset / 64] + lower.count_ones()) as usize
        })
    }
}
