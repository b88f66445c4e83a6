//! Randomness: the CPU's, or a fixed stream for `--insecure-seed`.

use platform::Platform;
use rand_chacha::ChaCha20Rng;
use rand_core::{Rng, SeedableRng};

pub struct Random {
    fixed: Option<ChaCha20Rng>,
}

impl Random {
    pub fn new(insecure_seed: Option<u64>) -> Self {
        Self {
            fixed: insecure_seed.map(ChaCha20Rng::seed_from_u64),
        }
    }

    pub fn seed(&mut self, platform: &mut impl Platform) -> [u8; 32] {
        let Some(stream) = &mut self.fixed else {
            return platform.entropy();
        };
        let mut seed = [0; 32];
        stream.fill_bytes(&mut seed);
        seed
    }

    /// A stream with a key of its own, so that nothing is shared with a fork or a snapshot.
    pub fn stream(&mut self, platform: &mut impl Platform) -> ChaCha20Rng {
        ChaCha20Rng::from_seed(self.seed(platform))
    }

    /// The `--insecure-seed` for a child or the next program, if this run has one.
    pub fn next_insecure_seed(&mut self) -> Option<u64> {
        self.fixed.as_mut().map(Rng::next_u64)
    }
}
