//! What the program gave `epoll` to hand back, as far as it could be a pointer.

use alloc::collections::BTreeSet;

use abi::layout::{FAMILY, PROGRAM};
use platform::Platform;
use zerocopy::IntoBytes;

use crate::{
    error::{Result, recover},
    memory::Space,
};

/// Past this many different values, the data goes unchecked so that memory stays bounded.
const MOST: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct EventData {
    own: BTreeSet<u64>,
    /// Forked processes share an instance, so each marks what it gives in memory that they all
    /// see: a Bloom filter with this key.
    family: Option<[u8; 32]>,
    is_incomplete: bool,
}

impl EventData {
    pub fn add(&mut self, platform: &mut impl Platform, data: u64) {
        if !PROGRAM.contains(&data) {
            return;
        }
        self.is_incomplete |= self.own.len() == MOST;
        if self.is_incomplete || self.own.insert(data) {
            for mark in self.marks(data) {
                _ = platform.copy_out(mark, &[1]);
            }
        }
    }

    pub fn may_hold(&self, platform: &mut impl Platform, data: u64) -> bool {
        let is_set = |mark| {
            let mut byte = [0];
            platform.copy_in(mark, &mut byte).is_ok() && byte != [0]
        };
        self.is_incomplete
            || self.own.contains(&data)
            || self.family.is_some() && self.marks(data).all(is_set)
    }

    /// Makes ready for a new process that shares an instance.
    pub fn share<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        if self.family.is_none() {
            self.is_incomplete |= recover(space.map_family())?.is_err();
            self.family = Some(space.platform.entropy());
        }
        Ok(())
    }

    fn marks(&self, data: u64) -> impl Iterator<Item = u64> + use<> {
        let hash = |key| <[u8; 32]>::from(blake3::keyed_hash(&key, data.as_bytes()));
        let words = |hash: [u8; 32]| -> [u64; 4] { zerocopy::transmute!(hash) };
        let place = |word: u64| FAMILY.start + word % (FAMILY.end - FAMILY.start);
        let words = self.family.map(hash).map(words);
        words.into_iter().flatten().map(place)
    }
}
