//! Keeping memory out of swap.

use core::ops::Range;

use abi::{
    calls::Errno,
    layout::{PAGE_SIZE, PROGRAM, page_floor},
};
use linux_raw_sys::general::*;
use platform::{Advice, Platform};
use rangemap::RangeSet;

use super::Mapper;
use crate::{
    error::{Result, ensure},
    own,
};

/// Stands for `mlockall` among the locked ranges. No call can name it.
const EVERYTHING: Range<u64> = 0..1;

impl<P: Platform> Mapper<'_, P> {
    pub fn mlock(&mut self, address: u64, length: u64, flags: u32) -> Result<()> {
        ensure(flags & !MLOCK_ONFAULT == 0, Errno::EINVAL)?;
        let Some(range) = self.pages_of(address, length)? else {
            return Ok(());
        };
        if !self.space.defence.hides_pages() {
            return Ok(self.space.platform.advise(range, Advice::Lock)?);
        }
        self.lock_all(range.clone())?;
        if flags == 0 {
            self.populate(&range)?;
        }
        Ok(())
    }

    pub fn munlock(&mut self, [address, length, ..]: [u64; 6]) -> Result<()> {
        match self.pages_of(address, length)? {
            Some(range) if self.space.defence.hides_pages() => self.forget_lock(range),
            Some(range) => Ok(self.space.platform.advise(range, Advice::Unlock)?),
            None => Ok(()),
        }
    }

    pub fn mlockall(&mut self, [flags, ..]: [u64; 6]) -> Result<()> {
        let (which, on_fault) = (flags as u32 & !MCL_ONFAULT, flags as u32 & MCL_ONFAULT != 0);
        ensure(
            which != 0 && which & !(MCL_CURRENT | MCL_FUTURE) == 0,
            Errno::EINVAL,
        )?;
        self.lock_all(EVERYTHING)?;
        if which & MCL_CURRENT != 0 && !on_fault {
            self.populate(&PROGRAM)?;
        }
        Ok(())
    }

    pub fn munlockall(&mut self) -> Result<()> {
        *self.locked = Default::default();
        Ok(self.space.platform.advise(PROGRAM, Advice::UnlockAll)?)
    }

    /// Unlocks all memory, if `range` was the last reason to lock it.
    pub fn forget_lock(&mut self, range: Range<u64>) -> Result<()> {
        if self.locked.ranges.overlaps(&range) {
            self.locked.ranges.remove(range);
            if self.locked.ranges.is_empty() {
                self.munlockall()?;
            } else if self.locked.is_only_charged {
                self.charge(&self.locked.ranges.clone())?;
            }
        }
        Ok(())
    }

    fn lock_all(&mut self, reason: Range<u64>) -> Result<()> {
        if self.locked.ranges.is_empty() || reason == EVERYTHING {
            let locked = self.space.platform.advise(PROGRAM, Advice::LockAll);
            // The limit is rarely enough for all. But without swap, no frame can leave memory.
            let mut lacks_swap =
                || own::memory_figure(&mut self.space.platform, "SwapTotal") == Some(0);
            if locked.is_err() && (reason == EVERYTHING || !lacks_swap()) {
                locked?;
            }
            self.locked.is_only_charged = locked.is_err();
        }
        let mut ranges = self.locked.ranges.clone();
        ranges.insert(reason);
        if self.locked.is_only_charged
            && let Err(refused) = self.charge(&ranges)
        {
            _ = self.charge(&self.locked.ranges.clone());
            return Err(refused);
        }
        self.locked.ranges = ranges;
        Ok(())
    }

    fn charge(&mut self, ranges: &RangeSet<u64>) -> Result<()> {
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        Ok(self.space.platform.advise(PROGRAM, Advice::Charge(bytes))?)
    }

    fn pages_of(&self, address: u64, length: u64) -> Result<Option<Range<u64>>> {
        self.mapped_range(
            page_floor(address),
            length.saturating_add(address % PAGE_SIZE),
        )
    }
}
