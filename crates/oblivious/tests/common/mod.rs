//! Memories and statistics for the tests and examples.
#![allow(dead_code)]

use pageblind_oblivious::*;
use rand_chacha::ChaCha12Rng;
use rand_core::SeedableRng;

pub fn rng(seed: u64) -> ChaCha12Rng {
    ChaCha12Rng::seed_from_u64(seed)
}

/// Real pages.
#[derive(Default)]
pub struct Memory(pub Vec<Page>);

impl Memory {
    pub fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        let first = self.0.len();
        self.0.resize(first + count as usize, Page([0; 4096]));
        Ok(Frame(first as u32))
    }
}

impl PageMemory for Memory {
    fn page(&mut self, frame: Frame) -> &mut Page {
        &mut self.0[frame.0 as usize]
    }

    fn pair(&mut self, a: Frame, b: Frame) -> (&mut Page, &mut Page) {
        let [a, b] = self
            .0
            .get_disjoint_mut([a.0 as usize, b.0 as usize])
            .unwrap();
        (a, b)
    }
}

/// A page that only `number` gives.
pub fn pattern(number: u64) -> Page {
    Page(std::array::from_fn(|i| {
        number.to_le_bytes()[i % 8] ^ (i / 16) as u8
    }))
}

/// What the host sees: frames, and no contents.
#[derive(Default)]
pub struct Trace {
    pub touched: Vec<Frame>,
    pub allocated: u32,
}

impl Trace {
    /// Frame 0 is left for the caller.
    pub fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        self.allocated += count;
        Ok(Frame(self.allocated - count + 1))
    }
}

impl PageOps for Trace {
    fn zero(&mut self, frame: Frame) {
        self.touched.push(frame);
    }

    fn copy(&mut self, from: Frame, to: Frame, _: Mask) {
        self.touched.extend([from, to]);
    }

    fn swap_if(&mut self, a: Frame, b: Frame, _: Choice, _: Mask) {
        self.touched.extend([a, b]);
    }
}

/// Pearson's chi-square against equal counts, in standard deviations above its mean.
pub fn unevenness(counts: &[u32]) -> f64 {
    let expected = f64::from(counts.iter().sum::<u32>()) / counts.len() as f64;
    let squares: f64 = counts
        .iter()
        .map(|&n| (f64::from(n) - expected).powi(2))
        .sum();
    let freedom = (counts.len() - 1) as f64;
    (squares / expected - freedom) / (2.0 * freedom).sqrt()
}
