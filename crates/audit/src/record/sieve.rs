//! Spares a reader the events that it has no use for. Whole blocks are dropped before they are expanded.

use std::sync::atomic::AtomicU64;

use abi::layout::PAGE_SIZE;
use rustc_hash::FxHashSet;

use super::{Event, block::Block};

const RECENT: usize = 1 << 12;

/// All that is rare passes, and ends its batch. More than is asked for may pass.
pub struct Sieve {
    /// `None` asks for calls, returns and first uses.
    instructions: Option<FxHashSet<u64>>,
    /// Counts rare events, from 1.
    era: u64,
    /// Twice a page that was used in this era, and one more for a write, each at its remainder.
    recent: Box<[u64; RECENT]>,
    /// Instructions that have not passed.
    pub dropped: u64,
}

impl Sieve {
    /// Passes calls and returns, and the first fetch, read and write of each page after a rare event.
    pub fn of_first_uses() -> Self {
        Self {
            instructions: None,
            era: 1,
            recent: Box::new([u64::MAX; RECENT]),
            dropped: 0,
        }
    }

    /// Passes the instructions at these addresses. A batch ends with the block of each.
    pub fn of_instructions(addresses: impl IntoIterator<Item = u64>) -> Self {
        Self {
            instructions: Some(addresses.into_iter().collect()),
            ..Self::of_first_uses()
        }
    }

    pub(super) fn ends_batches(&self) -> bool {
        self.instructions.is_some()
    }

    pub(super) fn wants(&self, event: &Event) -> bool {
        matches!((event, &self.instructions), (Event::Instruction { address, .. }, Some(all)) if all.contains(address))
    }

    pub(super) fn start_era(&mut self) {
        if self.instructions.is_none() {
            self.era += 1;
            self.recent.fill(u64::MAX);
        }
    }

    #[inline(always)]
    pub(super) fn drops(&mut self, block: &Block, words: &[AtomicU64]) -> bool {
        let is_dull = block.dull_in.get() == self.era || self.examine(block);
        let mut drops = is_dull;
        if is_dull && self.instructions.is_none() {
            for (address, size, write) in block.touches(words) {
                let key = address / PAGE_SIZE * 2 + u64::from(write);
                let was_used =
                    std::mem::replace(&mut self.recent[key as usize % RECENT], key) == key;
                drops &= was_used && address % PAGE_SIZE + u64::from(size) <= PAGE_SIZE;
            }
        }
        self.dropped += u64::from(drops) * block.instructions;
        drops
    }

    /// Marks a block whose fixed part need not pass again in this era. True if not even this time.
    fn examine(&self, block: &Block) -> bool {
        let is_dull = match &self.instructions {
            None => block.is_plain,
            Some(_) => !block.events().any(|event| self.wants(event)),
        };
        if is_dull && block.ending.is_none() {
            block.dull_in.set(self.era);
            return self.instructions.is_some();
        }
        false
    }
}
