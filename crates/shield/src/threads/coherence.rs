//! Noticing that shared code or a mapped file has changed without a store that faults.

use alloc::vec::Vec;

use abi::layout::{PAGE_SIZE, PROGRAM, page_floor};
use platform::Platform;
use rewrite::FRAGMENT_WINDOW;

use super::Scheduler;
use crate::{code::Entry, error::Result};

/// The instructions that pay for comparing one page.
const PAGE_COST: u64 = 100_000;
/// What any call pays, and one that may have waited.
pub const CALL_ALLOWANCE: u64 = 16 * PAGE_COST;
pub const WAIT_ALLOWANCE: u64 = 256 * PAGE_COST;

impl<P: Platform> Scheduler<'_, P> {
    /// At each stop, compares what others can change, as often as its size allows.
    #[inline(always)]
    pub fn keep_up(&mut self) -> Result<()> {
        let has_some = self.space.has_volatile || self.code.foreign.pages().len() != 0;
        if has_some && self.space.allowance >= PAGE_COST {
            self.compare_if_due()?;
        }
        Ok(())
    }

    #[cold]
    fn compare_if_due(&mut self) -> Result<()> {
        let volatile = self.space.volatile_pages();
        if self.space.allowance / PAGE_COST < (volatile + self.code.foreign.pages().len()) as u64 {
            return Ok(());
        }
        self.space.allowance = 0;
        if volatile > 0 {
            self.space.follow_volatile(&PROGRAM)?;
        }
        let pages = Vec::from_iter(self.code.foreign.pages());
        pages.into_iter().try_for_each(|page| self.compare(page))
    }

    /// Drops what has gone stale around `address`, and says how to enter there.
    pub fn check_entry(&mut self, address: u64, entry: Entry) -> Result<Entry> {
        let reach = FRAGMENT_WINDOW as u64;
        let around = page_floor(address.saturating_sub(reach))..address.saturating_add(reach);
        let mut is_foreign = false;
        for page in around.step_by(PAGE_SIZE as usize) {
            if (self.space.area(page)).is_some_and(|area| area.is_foreign_code()) {
                self.space.follow_volatile(&(page..page + PAGE_SIZE))?;
                self.compare(page)?;
                is_foreign = true;
            }
        }
        // Or the fragment that is about to be made would be dropped before its second entry.
        while is_foreign && let Some(range) = self.space.take_written_code() {
            self.forget_code(&range)?;
        }
        // A look at a file costs far more than one at shared memory.
        let is_file = self
            .space
            .area(address)
            .is_some_and(|area| area.is_volatile());
        let checks = if is_file { 64 } else { 1 };
        let is_checked =
            is_foreign && entry != Entry::Unwatched && self.code.foreign.take_checks(checks);
        Ok(if is_checked { Entry::Checked } else { entry })
    }

    fn compare(&mut self, page: u64) -> Result<()> {
        let range = page..page + PAGE_SIZE;
        if self.code.foreign.has_changed(self.space, page)? && self.code.covers(&range) {
            self.code.foreign.renew_checks();
            self.forget_code(&range)?;
        }
        Ok(())
    }

    /// Drops the translations of what was written. Says whether there were any.
    #[inline(always)]
    pub fn forget_written_code(&mut self) -> Result<bool> {
        let mut was_translated = false;
        while let Some(range) = self.space.take_written_code() {
            was_translated |= self.code.covers(&range);
            self.forget_code(&range)?;
        }
        Ok(was_translated)
    }
}
