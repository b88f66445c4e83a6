//! Noticing that shared code or a mapped file has changed without a store that faults.

use alloc::vec::Vec;

use abi::layout::{PAGE_SIZE, PROGRAM, page_floor};
use platform::Platform;
use rewrite::{FRAGMENT_WINDOW, straight_length};

use super::Scheduler;
use crate::{
    code::{Arrival, Found},
    error::{Result, recover},
};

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
    pub fn check_arrival(&mut self, address: u64, arrival: Arrival) -> Result<Arrival> {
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
        if self.code.busy.has(page_floor(address))
            && let Some(length) = self.check_busy(address, !is_foreign)?
        {
            return Ok(Arrival::Straight(length));
        }
        // A look at a file costs far more than one at shared memory.
        let is_file = self
            .space
            .area(address)
            .is_some_and(|area| area.is_volatile());
        let checks = if is_file { 64 } else { 1 };
        let is_checked =
            is_foreign && arrival != Arrival::Unwatched && self.code.foreign.take_checks(checks);
        Ok(if is_checked {
            Arrival::Checked
        } else {
            arrival
        })
    }

    /// How much may run from `address`, if its page stays busy.
    #[cold]
    fn check_busy(&mut self, address: u64, may_stay: bool) -> Result<Option<u16>> {
        let (page, mut bytes) = (page_floor(address), [0; PAGE_SIZE as usize]);
        let range = page..page + PAGE_SIZE;
        if self.code.has_module(&range) {
            return Ok(None);
        }
        // Until it is translated, a store could part the code from its copy.
        self.space.platform.halt_others();
        let runs = (self.space.area(page)).is_some_and(|area| area.access.execute);
        let stays = may_stay && runs && recover(self.space.read(page, &mut bytes))?.is_ok();
        let length = stays.then(|| straight_length(&bytes[(address - page) as usize..]));
        let length = length.flatten().map(|length| length as u16);
        match length.map(|_| self.code.compare(page, &bytes)) {
            Some(Found::Same) => {}
            Some(Found::Changed) => {
                self.forget_code(&range)?;
                self.code.compare(page, &bytes);
            }
            Some(Found::Calm) | None => {
                self.forget_code(&range)?;
                self.code.busy.calm(page);
                return Ok(None);
            }
        }
        Ok(length)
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
            if self.code.covers(&range) {
                was_translated = true;
                self.code.busy.count_fault(range.start);
            }
            self.forget_code(&range)?;
        }
        Ok(was_translated)
    }
}
