//! Choosing addresses.

use core::{cell::Cell, ops::Range};

use abi::{
    calls::Errno,
    layout::{NEAR, PAGE_SIZE, TABLE},
};
use rand_core::Rng;

use crate::{Backend, Services, Space, ensure, grow::GUARD_GAP};

/// Linux is not asked for its limit on mappings before a program has this many.
const FEW_AREAS: usize = 16_000;
const USUAL_AREAS: usize = 65_530;
/// Of that limit, what is kept for the runtime.
const OWN_AREAS: usize = 512;
/// Stacks, the heap and mappings lie below this, where all sanitizers accept a program's memory.
const TOP: u64 = 0x5680_0000_0000;
const HEAP_SPREAD: u64 = 1 << 36;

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
    /// No gap of this length or more lies above this address in the far zone.
    far_filled: Cell<Option<(u64, u64)>>,
    most_areas: Option<usize>,
}

impl Zones {
    pub fn new(random: &mut impl Rng) -> Self {
        let mut below =
            |top: u64, spread: u64| top - random.next_u64() % (spread / PAGE_SIZE) * PAGE_SIZE;
        let near_top = below(NEAR.end, 3 << 28);
        let stack_top = below(TOP - PAGE_SIZE, 1 << 34);
        let far_top = below(TOP - (1 << 38), 1 << 40);
        let heap_top = far_top.next_multiple_of(HEAP_SPREAD) + HEAP_SPREAD;
        Self {
            near_top,
            stack_top,
            far_top,
            heap_start: below(heap_top, HEAP_SPREAD),
            far_filled: Cell::new(None),
            most_areas: None,
        }
    }

    /// Some memory has become free.
    pub fn reopen(&mut self) {
        self.far_filled.set(None);
    }
}

impl<P: Backend, R: Services<P>> Space<P, R> {
    pub fn heap_start(&self) -> u64 {
        self.zones.heap_start
    }

    /// Refuses the program shortly before Linux would refuse the runtime.
    pub fn ensure_few_areas(&mut self) -> Result<(), R::Error> {
        if self.areas.len() < FEW_AREAS {
            return Ok(());
        }
        let ask = || R::most_mappings(&mut self.platform).unwrap_or(USUAL_AREAS);
        let most = *self.zones.most_areas.get_or_insert_with(ask);
        Ok(ensure(self.areas.len() + OWN_AREAS < most, Errno::ENOMEM)?)
    }

    /// A free place for `length` bytes, at a multiple of `alignment`.
    pub fn find(&self, zone: Zone, length: u64, alignment: u64) -> Option<u64> {
        let highest = |within| self.highest(within, length, alignment);
        let zones = &self.zones;
        match zone {
            Zone::Near => highest(NEAR.start..zones.near_top).or_else(|| highest(NEAR)),
            Zone::Far => {
                let filled = zones.far_filled.get().filter(|&(least, _)| length >= least);
                let start = highest(TABLE.end..filled.map_or(zones.far_top, |(_, top)| top))?;
                if alignment == PAGE_SIZE {
                    zones.far_filled.set(Some((length, start + length)));
                }
                Some(start)
            }
            Zone::Stack => highest(zones.far_top..zones.stack_top),
        }
    }

    fn highest(&self, within: Range<u64>, length: u64, alignment: u64) -> Option<u64> {
        let fit = |gap: Range<u64>| {
            let start = gap.end.checked_sub(length)? / alignment * alignment;
            (start >= gap.start).then_some(start)
        };
        let mut end = within.end;
        for (range, area) in self.areas.overlapping(&within).rev() {
            if let Some(start) = fit(range.end..end) {
                return Some(start);
            }
            let guard = if area.grows_down { GUARD_GAP } else { 0 };
            end = end.min(range.start.saturating_sub(guard));
        }
        fit(within.start..end)
    }
}
