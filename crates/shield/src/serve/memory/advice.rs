//! Advice on memory, and locks on it.

use core::ops::Range;

use abi::{
    calls::Errno,
    layout::{PAGE_SIZE, PROGRAM, page_floor},
};
use linux_raw_sys::general::*;
use platform::{Advice, Platform};
use space::{Area, OnFork, Owner, Placement};

use super::Mapper;
use crate::error::{Result, ensure, recover};

/// Stands for `mlockall` among the locked ranges. No call can name it.
const EVERYTHING: Range<u64> = 0..1;
/// The advice that some memory takes.
#[rustfmt::skip]
const TAKEN: &[u32] = &[
    MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_NOHUGEPAGE,
    MADV_DONTNEED, MADV_DONTNEED_LOCKED, MADV_FREE, MADV_REMOVE,
    MADV_WIPEONFORK, MADV_KEEPONFORK, MADV_DONTFORK, MADV_DOFORK, MADV_DONTDUMP, MADV_DODUMP,
];

impl<P: Platform> Mapper<'_, P> {
    pub fn madvise(&mut self, [address, length, advice, ..]: [u64; 6]) -> Result<()> {
        let (range, advice) = (Self::range(address, length)?, advice as u32);
        let mut pieces = self.space.pieces(&range);
        pieces.retain(|(piece, area)| area.owner == Owner::Program && !piece.is_empty());
        // Programs probe for advice by giving it for no memory.
        ensure(!pieces.is_empty() || TAKEN.contains(&advice), Errno::EINVAL)?;
        for (piece, area) in pieces {
            self.advise_piece(piece, &area, advice)?;
        }
        // Linux reports a hole once the rest is done.
        self.mapped_range(address, length).map(drop)
    }

    fn advise_piece(&mut self, range: Range<u64>, area: &Area, advice: u32) -> Result<()> {
        let shared = area.placement == Placement::Shared;
        match (advice, area.on_fork) {
            (MADV_FREE, _) if shared || area.file.is_some() => Err(Errno::EINVAL.into()),
            (MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_FREE, _) => {
                self.scheduler().forget_code(&range)?;
                self.space.reset(&range)
            }
            (MADV_REMOVE, _) if shared => {
                self.space.outdate_views(&range);
                self.scheduler().forget_code(&range)?;
                self.space.advise_shared(&range, Advice::Remove)
            }
            // One mark stands for both, so the second could not be taken back apart.
            (MADV_WIPEONFORK, OnFork::Drop) | (MADV_DONTFORK, OnFork::Wipe) => {
                Err(Errno::EINVAL.into())
            }
            (MADV_WIPEONFORK, _) => self.space.set_on_fork(&range, OnFork::Wipe),
            (MADV_DONTFORK, _) => self.space.set_on_fork(&range, OnFork::Drop),
            (MADV_KEEPONFORK, OnFork::Wipe) | (MADV_DOFORK, OnFork::Drop) => {
                self.space.set_on_fork(&range, OnFork::Keep)
            }
            // The mark is not there to take back, and no core file is ever written.
            (MADV_KEEPONFORK | MADV_DOFORK | MADV_DONTDUMP | MADV_DODUMP, _) => Ok(()),
            (MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_NOHUGEPAGE, _) => {
                if !area.is_hidden() {
                    self.space.platform.advise(range, Advice::Hint(advice))?;
                }
                Ok(())
            }
            // As a kernel without huge pages, merging or paging out answers.
            _ => Err(Errno::EINVAL.into()),
        }
    }

    pub fn msync(&mut self, [address, length, flags, ..]: [u64; 6]) -> Result<()> {
        let flags = flags as u32;
        ensure(
            flags & !(MS_ASYNC | MS_SYNC | MS_INVALIDATE) == 0
                && flags & (MS_ASYNC | MS_SYNC) != MS_ASYNC | MS_SYNC,
            Errno::EINVAL,
        )?;
        let range = Self::range(address, length)?;
        if !range.is_empty() {
            self.space.advise_shared(&range, Advice::Sync(flags))?;
        }
        self.mapped_range(address, length).map(drop)
    }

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
        self.locked.clear();
        Ok(self.space.platform.advise(PROGRAM, Advice::UnlockAll)?)
    }

    /// Unlocks all memory, if `range` was the last reason to lock it.
    pub fn forget_lock(&mut self, range: Range<u64>) -> Result<()> {
        if self.locked.overlaps(&range) {
            self.locked.remove(range);
            if self.locked.is_empty() {
                self.munlockall()?;
            }
        }
        Ok(())
    }

    /// Backs the pages of `range`, as far as they can be read.
    pub fn populate(&mut self, range: &Range<u64>) -> Result<()> {
        for (piece, area) in self.space.pieces(range) {
            if area.owner != Owner::Program || !area.access.read {
                continue;
            }
            if !area.is_hidden() {
                let write = area.real_access().write && area.placement != Placement::Shared;
                _ = self
                    .space
                    .platform
                    .advise(piece, Advice::Populate { write });
                continue;
            }
            for page in piece.step_by(PAGE_SIZE as usize) {
                if recover(self.space.get::<u8>(page))?.is_err() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn lock_all(&mut self, reason: Range<u64>) -> Result<()> {
        if self.locked.is_empty() || reason == EVERYTHING {
            self.space.platform.advise(PROGRAM, Advice::LockAll)?;
        }
        self.locked.insert(reason);
        Ok(())
    }

    fn pages_of(&self, address: u64, length: u64) -> Result<Option<Range<u64>>> {
        self.mapped_range(
            page_floor(address),
            length.saturating_add(address % PAGE_SIZE),
        )
    }
}
