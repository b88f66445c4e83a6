//! Advice on memory, questions about it, and seals.

use alloc::vec;
use core::ops::Range;

use abi::{calls::Errno, layout::PAGE_SIZE};
use linux_raw_sys::general::*;
use platform::{Advice, Platform};
use space::{Area, OnFork, Owner, Placement};

use super::{Mapper, page_range};
use crate::error::{Result, ensure, recover};

/// The advice that some memory takes.
#[rustfmt::skip]
const TAKEN: &[u32] = &[
    MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_NOHUGEPAGE,
    MADV_DONTNEED, MADV_DONTNEED_LOCKED, MADV_FREE, MADV_REMOVE,
    MADV_WIPEONFORK, MADV_KEEPONFORK, MADV_DONTFORK, MADV_DOFORK, MADV_DONTDUMP, MADV_DODUMP,
    MADV_GUARD_INSTALL, MADV_GUARD_REMOVE,
];
/// The advice that loses contents.
#[rustfmt::skip]
const DISCARDS: &[u32] = &[
    MADV_DONTNEED, MADV_DONTNEED_LOCKED, MADV_FREE, MADV_REMOVE,
    MADV_WIPEONFORK, MADV_DONTFORK, MADV_GUARD_INSTALL,
];

impl<P: Platform> Mapper<'_, P> {
    pub fn madvise(&mut self, [address, length, advice, ..]: [u64; 6]) -> Result<()> {
        let (range, advice) = (page_range(address, length)?, advice as u32);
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
        let is_fixed = area.is_sealed && !area.access.write && !shared && area.file.is_none();
        ensure(!is_fixed || !DISCARDS.contains(&advice), Errno::EPERM)?;
        match (advice, area.on_fork) {
            (MADV_GUARD_INSTALL | MADV_DONTNEED | MADV_FREE | MADV_REMOVE, _)
                if self.locked.ranges.overlaps(&range) =>
            {
                Err(Errno::EINVAL.into())
            }
            (MADV_GUARD_INSTALL, _) => {
                self.scheduler().forget_code(&range)?;
                self.space.reset(&range)?;
                self.space.set_guard(&range, true)
            }
            (MADV_GUARD_REMOVE, _) => self.space.set_guard(&range, false),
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
        ensure(address.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        let length = super::wrapping_ceil(length);
        let range = page_range(address, length).map_err(|_| Errno::ENOMEM)?;
        if !range.is_empty() {
            let is_locked = self.locked.ranges.overlaps(&range);
            ensure(flags & MS_INVALIDATE == 0 || !is_locked, Errno::EBUSY)?;
            self.space.advise_shared(&range, Advice::Sync(flags))?;
        }
        self.mapped_range(address, length).map(drop)
    }

    pub fn mincore(&mut self, [address, length, to, ..]: [u64; 6]) -> Result<()> {
        const AT_ONCE: u64 = 1 << 20;
        ensure(address.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        let asked = page_range(address, length).map_err(|_| Errno::ENOMEM)?;
        // Linux reports a hole once what comes before it is done.
        let range = self.space.mapped_start(&asked);
        for start in range.clone().step_by((AT_ONCE * PAGE_SIZE) as usize) {
            let mut found = vec![0; AT_ONCE.min((range.end - start) / PAGE_SIZE) as usize];
            self.space.residence(start, &mut found)?;
            (self.space).write(to.saturating_add((start - address) / PAGE_SIZE), &found)?;
        }
        ensure(range == asked, Errno::ENOMEM)
    }

    pub fn mseal(&mut self, [address, length, flags, ..]: [u64; 6]) -> Result<()> {
        ensure(flags == 0, Errno::EINVAL)?;
        (self.mapped_range(address, length)?).map_or(Ok(()), |range| self.space.seal(&range))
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
}
