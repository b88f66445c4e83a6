//! Keeping memory out of swap.
//!
//! A hidden page may move to any frame. Frames of their own for the locked ones would show the host
//! when those are used, so hidden memory is locked as a whole or not at all.

use alloc::format;
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    layout::{PAGE_SIZE, PROGRAM, page_floor},
};
use linux_raw_sys::general::*;
use platform::{Advice, Platform};
use zerocopy::IntoBytes;

use super::Mapper;
use crate::{
    error::{Error, Result, ensure, recover},
    own::{self, Own},
};

/// Stands for `mlockall` among the locked ranges. No call can name it.
const EVERYTHING: Range<u64> = 0..1;
const NEEDS_NO_LIMIT: &str =
    "this machine has swap, and hidden memory can be locked only as a whole: `ulimit -l unlimited`";

impl<P: Platform> Mapper<'_, P> {
    pub fn mlock(&mut self, address: u64, length: u64, flags: u32) -> Result<()> {
        ensure(flags & !MLOCK_ONFAULT == 0, Errno::EINVAL)?;
        let Some(range) = self.pages_of(address, length)? else {
            return Ok(());
        };
        let before = self.locked.ranges.clone();
        self.locked.ranges.insert(range.clone());
        let mut locked = self.advise_plain(&range, Advice::Lock);
        if locked.is_ok() && self.hidden_bytes(&range) != 0 {
            locked = self.lock_hidden();
        }
        if locked.is_err() {
            before.gaps(&range).try_for_each(|new| self.unlock(new))?;
        } else if flags == 0 {
            self.populate(&range)?;
        }
        locked
    }

    pub fn munlock(&mut self, [address, length, ..]: [u64; 6]) -> Result<()> {
        (self.pages_of(address, length)?).map_or(Ok(()), |range| self.unlock(range))
    }

    pub fn mlockall(&mut self, [flags, ..]: [u64; 6]) -> Result<()> {
        let (which, on_fault) = (flags as u32 & !MCL_ONFAULT, flags as u32 & MCL_ONFAULT != 0);
        ensure(
            which != 0 && which & !(MCL_CURRENT | MCL_FUTURE) == 0,
            Errno::EINVAL,
        )?;
        self.space.platform.advise(PROGRAM, Advice::LockAll)?;
        self.locked.ranges.insert(EVERYTHING);
        self.locked.is_whole = true;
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
            } else if !self.locked.is_whole {
                _ = recover(self.charge())?;
            }
        }
        Ok(())
    }

    /// After a change of credentials. Linux would refuse all further memory to a process that has
    /// locked the whole and then lost the right to.
    #[cold]
    pub fn review_locks(&mut self) -> Result<()> {
        let was_asked = self.locked.ranges.overlaps(&EVERYTHING);
        if !self.locked.is_whole || was_asked || self.lock_whole()? {
            return Ok(());
        }
        if self.may_swap() {
            return Err(Error::failed(format!(
                "the program has given up the right to its locked memory; {NEEDS_NO_LIMIT}"
            )));
        }
        let ranges = core::mem::take(&mut self.locked.ranges);
        self.munlockall()?;
        for range in ranges.iter() {
            _ = recover(self.advise_plain(range, Advice::Lock))?;
        }
        self.locked.ranges = ranges;
        recover(self.charge()).map(drop)
    }

    fn unlock(&mut self, range: Range<u64>) -> Result<()> {
        self.advise_plain(&range, Advice::Unlock)?;
        self.forget_lock(range)
    }

    fn lock_hidden(&mut self) -> Result<()> {
        self.locked.is_whole = self.locked.is_whole || self.lock_whole()?;
        if self.locked.is_whole {
            return Ok(());
        }
        self.charge()?;
        if self.may_swap() {
            let why = format!("mlock fails: {NEEDS_NO_LIMIT}");
            return (self.console).refuse(&mut self.space.platform, Errno::ENOMEM, why);
        }
        Ok(())
    }

    /// Only where no limit binds, since all later memory would count against it.
    fn lock_whole(&mut self) -> Result<bool> {
        let platform = &mut self.space.platform;
        let (resource, mut limits) = (|| Own::Int(RLIMIT_MEMLOCK.into()), [0_u64; 2]);
        let args = &mut [resource(), Own::Out(limits.as_mut_bytes())];
        own::call(platform, Sysno::getrlimit, args, 0)?;
        let set = |platform: &mut P, soft: u64| {
            let limits = [soft, limits[1]];
            let args = &mut [resource(), Own::In(limits.as_bytes())];
            recover(own::call(platform, Sysno::setrlimit, args, 0))
        };
        // Only a privilege gets past a limit of zero.
        _ = set(platform, if limits[0] == u64::MAX { u64::MAX } else { 0 })?;
        let locked = platform.advise(PROGRAM, Advice::LockAll);
        _ = set(platform, limits[0])?;
        Ok(locked.is_ok())
    }

    fn may_swap(&mut self) -> bool {
        own::memory_figure(&mut self.space.platform, "SwapTotal") != Some(0)
    }

    /// Has Linux count the hidden pages that are locked.
    fn charge(&mut self) -> Result<()> {
        let ranges = self.locked.ranges.iter();
        let bytes = ranges.map(|range| self.hidden_bytes(range)).sum();
        Ok(self.space.platform.advise(PROGRAM, Advice::Charge(bytes))?)
    }

    fn hidden_bytes(&self, range: &Range<u64>) -> u64 {
        let pieces = self.space.pieces(range).into_iter();
        let hidden = pieces.filter(|(_, area)| area.is_hidden());
        hidden.map(|(piece, _)| piece.end - piece.start).sum()
    }

    fn advise_plain(&mut self, range: &Range<u64>, advice: Advice) -> Result<()> {
        let pieces = self.space.pieces(range).into_iter();
        let mut plain = pieces.filter(|(_, area)| !area.is_hidden());
        Ok(plain.try_for_each(|(piece, _)| self.space.platform.advise(piece, advice))?)
    }

    fn pages_of(&self, address: u64, length: u64) -> Result<Option<Range<u64>>> {
        let length = length.wrapping_add(address % PAGE_SIZE);
        self.mapped_range(page_floor(address), super::wrapping_ceil(length))
    }
}
