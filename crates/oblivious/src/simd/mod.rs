//! The constant-time primitives, and all of the crate's `unsafe`.

#[macro_use]
mod kernels;
mod avx2;
mod avx512;
mod choice;

use alloc::vec::Vec;
use core::ops::Range;

pub use choice::Choice;

cpufeatures::new!(has_avx2, "avx2");
cpufeatures::new!(has_avx512, "avx2", "avx512f");

/// An unused word of a table. Other words, and the ends of ranges, are below 2^63.
pub const VACANT: u64 = u64::MAX;

/// Tables of 32-bit words are padded to a multiple of this many.
pub(crate) const ROW: usize = 16;
/// Marks the words of a switch that is set, and padding.
pub(crate) const ROUTED: u32 = 1 << 31;

/// What a scan found in its range.
pub struct Matches {
    pub count: u64,
    /// The wrapping sum of the words: the word itself if there is just one.
    pub sum: u64,
}

/// A vector instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Simd {
    avx512: bool,
}

impl Simd {
    pub fn avx2() -> Option<Self> {
        has_avx2::get().then_some(Self { avx512: false })
    }

    pub fn avx512() -> Option<Self> {
        has_avx512::get().then_some(Self { avx512: true })
    }

    /// The widest set. Panics without AVX2, so check [`Simd::avx2`] at start-up.
    #[inline]
    pub fn best() -> Self {
        Self::avx512()
            .or_else(Self::avx2)
            .expect("this CPU lacks AVX2")
    }
}

macro_rules! dispatch {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        impl Simd {$(
            $(#[$doc])*
            #[inline]
            $vis fn $name(self, $($arg: $type),*) $(-> $result)? {
                // SAFETY: a `Simd` exists only for an instruction set that the CPU has.
                unsafe {
                    if self.avx512 { avx512::$name($($arg),*) } else { avx2::$name($($arg),*) }
                }
            }
        )*}
    };
}

dispatch! {
    pub(crate) fn zero(page: &mut [u8; 4096]);
    pub(crate) fn copy(from: &[u8; 4096], to: &mut [u8; 4096], mask: [u64; 2]);
    pub(crate) fn swap_if(a: &mut [u8; 4096], b: &mut [u8; 4096], swap: Choice, mask: [u64; 2]);

    /// The index of `word`, which occurs at most once. Oblivious but for the result.
    pub fn position(table: &[u64], word: u64) -> Option<usize>;
    /// The indices of the words in `range`. Shows those indices and nothing else.
    pub fn positions(table: &[u64], range: Range<u64>) -> Vec<usize>;
    /// How many `ranks` are at least `least`. All are below 2^15, and their number is a multiple
    /// of 32 below 2^16. Oblivious.
    pub fn count(ranks: &[u16], least: u16) -> u64;
    /// Moves each of `news` that is in `range` to its place in `table`, plus `bonus`. The table's
    /// other words fall by `step`, or to zero. Lengths are multiples of eight. Oblivious.
    pub fn absorb(table: &mut [u64], news: &mut [u64], range: Range<u64>, step: u64, bonus: u64);
    /// Turns each word in `range` into `(word & keep) + add`, wrapping. Oblivious.
    pub fn update(table: &mut [u64], range: Range<u64>, keep: u64, add: u64) -> Matches;

    /// Adds one to each word that is at least `rank`. Oblivious.
    pub(crate) fn make_room(ranks: &mut [u32], rank: u32);
    /// Swaps `upper[i]` with `lower[i]` where needed to part every word `w` from `w ^ 1`,
    /// leaving the greatest word below. The first `switches` pairs hold each word
    /// below `2 * switches` once; all come back marked [`ROUTED`]. Oblivious.
    pub(crate) fn route(upper: &mut [u32], lower: &mut [u32], switches: u32);
}

#[cfg(test)]
mod tests;
