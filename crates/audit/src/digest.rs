//! A running hash for telling traces apart. Nobody chooses traces so that they collide.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub u64);

impl Digest {
    /// One-to-one in both the state and `word`, so a single difference always shows.
    #[inline(always)]
    pub fn add(&mut self, word: u64) {
        let mixed = (self.0 ^ word)
            .wrapping_add(1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0 = mixed ^ mixed >> 29;
    }

    #[inline(always)]
    pub fn of(words: impl IntoIterator<Item = u64>) -> u64 {
        let mut digest = Self::default();
        words.into_iter().for_each(|word| digest.add(word));
        digest.add(0);
        digest.0
    }
}

impl std::hash::Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.add(byte.into()));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
