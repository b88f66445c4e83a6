//! Pages, frames, and the few operations that everything else is built from.

use alloc::collections::TryReserveError;
use core::ops::BitXor;

use rand_core::CryptoRng;

use crate::simd::{Choice, Simd};

/// The bytes of one page.
#[derive(Clone, PartialEq, Eq)]
#[repr(C, align(4096))]
pub struct Page(pub [u8; 4096]);

/// The number of a physical frame. The host sees which frames are touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame(pub u32);

/// No frame, mapping or table space is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

impl From<TryReserveError> for OutOfMemory {
    fn from(_: TryReserveError) -> Self {
        Self
    }
}

/// 128 bits that are XORed into every 16-byte block of a page.
///
/// SEV encrypts each block deterministically under its address, so the host can
/// tell a write that changed nothing. A fresh mask makes every write give fresh
/// ciphertext. It is no cipher itself: secrecy comes from the hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mask(pub [u64; 2]);

impl Mask {
    pub const NONE: Self = Self([0; 2]);

    pub fn random(rng: &mut impl CryptoRng) -> Self {
        Self([rng.next_u64(), rng.next_u64()])
    }

    /// Does to the masks of two pages what [`PageOps::swap_if`] does to the pages.
    pub(crate) fn follow_swap(a: &mut Self, b: &mut Self, swap: Choice, fresh: Self) {
        swap.swap(&mut a.0[0], &mut b.0[0]);
        swap.swap(&mut a.0[1], &mut b.0[1]);
        (*a, *b) = (*a ^ fresh, *b ^ fresh);
    }
}

impl BitXor for Mask {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        Self([self.0[0] ^ other.0[0], self.0[1] ^ other.0[1]])
    }
}

/// Access to the bytes of frames.
pub trait PageMemory {
    fn page(&mut self, frame: Frame) -> &mut Page;
    /// Two different frames at once.
    fn pair(&mut self, a: Frame, b: Frame) -> (&mut Page, &mut Page);
}

/// Whole-page operations. Frames are public and differ; `swap` and `mask` are secret.
pub trait PageOps {
    fn zero(&mut self, frame: Frame);
    /// Writes `from`, XORed with `mask`, over `to`.
    fn copy(&mut self, from: Frame, to: Frame, mask: Mask);
    /// Exchanges the pages if `swap`, and XORs both with `mask` either way.
    fn swap_if(&mut self, a: Frame, b: Frame, swap: Choice, mask: Mask);
}

impl<M: PageMemory + ?Sized> PageOps for M {
    fn zero(&mut self, frame: Frame) {
        Simd::best().zero(&mut self.page(frame).0);
    }

    fn copy(&mut self, from: Frame, to: Frame, mask: Mask) {
        let (from, to) = self.pair(from, to);
        Simd::best().copy(&from.0, &mut to.0, mask.0);
    }

    fn swap_if(&mut self, a: Frame, b: Frame, swap: Choice, mask: Mask) {
        let (a, b) = self.pair(a, b);
        Simd::best().swap_if(&mut a.0, &mut b.0, swap, mask.0);
    }
}
