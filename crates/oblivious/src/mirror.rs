//! A copy of some pages, which hides which of them are read.

use alloc::vec::Vec;

use rand_core::CryptoRng;

use crate::{Choice, Frame, Oram, Page, PageMemory, Simd};

/// Pages enter and leave the ORAM through this.
const DOOR: Frame = Frame(0);

/// It is of no more use once a method has failed, for want of memory or of room in the stash.
pub struct Mirror {
    oram: Oram,
    frames: Frames,
}

struct Frames(Vec<Page>);

impl PageMemory for Frames {
    fn page(&mut self, frame: Frame) -> &mut Page {
        &mut self.0[frame.0 as usize]
    }

    fn pair(&mut self, a: Frame, b: Frame) -> (&mut Page, &mut Page) {
        let pair = self.0.get_disjoint_mut([a.0 as usize, b.0 as usize]);
        pair.expect("two frames").into()
    }
}

impl Mirror {
    /// The most frames that it takes for each of many pages.
    pub const MOST_FRAMES: u64 = 4;

    /// `None` without AVX2.
    pub fn new() -> Option<Self> {
        Simd::avx2().map(|_| Self {
            oram: Oram::default(),
            frames: Frames(alloc::vec![Page([0; 4096])]),
        })
    }

    /// Adds the next page.
    pub fn push(&mut self, rng: &mut impl CryptoRng, page: &[u8; 4096]) -> Option<()> {
        let Self { oram, frames } = self;
        let allocate = |count| {
            let first = frames.0.len();
            frames.0.try_reserve_exact(count as usize)?;
            frames.0.resize(first + count as usize, Page([0; 4096]));
            Ok(Frame(first as u32))
        };
        oram.reserve(allocate).ok()?;
        frames.page(DOOR).0 = *page;
        oram.store(frames, rng, oram.len() as u64, DOOR).ok()
    }

    /// Reads the pages from number `first` on. The last stands in for those beyond it. Oblivious.
    pub fn read(
        &mut self,
        rng: &mut impl CryptoRng,
        first: u64,
        pages: &mut [[u8; 4096]],
    ) -> Option<()> {
        let Self { oram, frames } = self;
        let last = (oram.len() as u64).checked_sub(1)?;
        for (step, page) in (0..).zip(pages) {
            let number = first.wrapping_add(step);
            let number = Choice::less(number, last).select(number, last);
            oram.fetch(frames, rng, number, DOOR).then_some(())?;
            *page = frames.page(DOOR).0;
            oram.store(frames, rng, number, DOOR).ok()?;
        }
        Some(())
    }
}
