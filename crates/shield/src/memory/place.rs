//! Choosing addresses.

use core::ops::Range;

use abi::layout::{CODE, NEAR, PAGE_SIZE, PROGRAM, TABLE};
use rand_core::Rng;

use super::Space;
use crate::platform::Platform;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    /// For programs and libraries, which rewritten code names with 32 bits.
    Near,
    Far,
    Stack,
}

/// Each zone fills downwards from a random top.
pub struct Zones {
    near_top: u64,
    far_top: u64,
    stack_top: u64,
    heap_start: u64,
}

impl Zones {
    pub fn new(random: &mut impl Rng) -> Self {
        let mut below =
            |top: u64, spread: u64| top - random.next_u64() % (spread / PAGE_SIZE) * PAGE_SIZE;
        Self {
            near_top: below(NEAR.end, 1 << 30),
            stack_top: below(PROGRAM.end - PAGE_SIZE, 1 << 34),
            far_top: below(PROGRAM.end - (1 << 36), 1 << 40),
            heap_start: below(0x5600_0000_0000, 1 << 40),
        }
    }
}

impl<P: Platform> Space<P> {
    /// Whether the program may name `range` in a memory call.
    pub fn is_programs(range: &Range<u64>) -> bool {
        let clear_of_ours = range.end <= CODE.start || range.start >= TABLE.end;
        range.start >= PROGRAM.start && range.end <= PROGRAM.end && clear_of_ours
    }

    pub fn heap_start(&self) -> u64 {
        self.zones.heap_start
    }

    /// A free place for `length` bytes, at a multiple of `alignment`.
    pub fn find(&self, zone: Zone, length: u64, alignment: u64) -> Option<u64> {
        let highest = |within: Range<u64>| {
            let fit = |gap: Range<u64>| {
                let start = gap.end.checked_sub(length)? / alignment * alignment;
                (start >= gap.start).then_some(start)
            };
            self.areas.gaps(&within).filter_map(fit).last()
        };
        match zone {
            Zone::Near => highest(NEAR.start..self.zones.near_top).or_else(|| highest(NEAR)),
            Zone::Far => highest(TABLE.end..self.zones.far_top),
            Zone::Stack => highest(self.zones.far_top..self.zones.stack_top),
        }
    }
}
