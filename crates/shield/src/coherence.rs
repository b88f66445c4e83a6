//! Noticing that a mapped file or shared code has changed without a store that faults.

use alloc::vec::Vec;
use core::ops::Range;

use platform::{Platform};
use abi::{
    calls::{Blocks, Sysno as S},
    layout::{PAGE_SIZE, PROGRAM, page_floor},
};
use linux_raw_sys::{general::*, ioctl::FICLONE};
use rewrite::FRAGMENT_WINDOW;

use crate::{code::Entry, error::Result, forward::Staged, host::{self, Own, file}, memory::WHOLE_FILE, state::Shield};

/// The instructions that pay for comparing one page.
const PAGE_COST: u64 = 100_000;
/// What any call pays, and one that may have waited.
pub const CALL_ALLOWANCE: u64 = 16 * PAGE_COST;
const WAIT_ALLOWANCE: u64 = 256 * PAGE_COST;

/// The argument that names the file which a call changes.
#[inline(always)]
fn target(number: S, args: &[u64; 6]) -> Option<usize> {
    match number {
        S::write | S::pwrite64 | S::writev | S::pwritev | S::pwritev2 => Some(0),
        S::ftruncate | S::fallocate | S::sendfile => Some(0),
        S::ioctl if args[1] as u32 == FICLONE => Some(0),
        S::copy_file_range | S::splice => Some(2),
        _ => None,
    }
}

/// The same for the file whose contents a call needs.
fn source(number: S) -> Option<usize> {
    match number {
        S::read | S::pread64 | S::readv | S::preadv | S::preadv2 => Some(0),
        S::fsync | S::fdatasync | S::copy_file_range | S::splice => Some(0),
        S::sendfile => Some(1),
        _ => None,
    }
}

impl<P: Platform> Shield<P> {
    /// Before a call, gives its files what was stored through shared mappings.
    #[inline(always)]
    pub fn flush_for(&mut self, staged: &Staged) -> Result<()> {
        if P::SHARES_FILES || !self.space.has_shared_files {
            return Ok(());
        }
        let (number, args) = (staged.call.number, &staged.args);
        for index in source(number).into_iter().chain(target(number, args)) {
            if let Some(id) =
                (self.task.known).file(&mut self.space.platform, args[index] as u32)?
            {
                self.space.flush(id)?;
            }
        }
        Ok(())
    }

    /// After a call that has succeeded with `value`.
    #[inline(always)]
    pub fn follow_call(&mut self, staged: &Staged, value: u64) -> Result<()> {
        let (number, args) = (staged.call.number, &staged.args);
        if staged.call.blocks != Blocks::Never {
            self.earn(WAIT_ALLOWANCE);
        }
        let truncates = |flags: u64| flags as u32 & O_TRUNC != 0;
        let fd = match (number, target(number, args)) {
            (_, Some(index)) => args[index],
            (S::creat | S::openat2, _) => value,
            (S::open, _) if truncates(args[1]) => value,
            (S::openat, _) if truncates(args[2]) => value,
            (S::wait4, _) if value != 0 => return self.follow_all(),
            (S::waitid | S::flock | S::truncate, _) => return self.follow_all(),
            (S::fcntl, _) if matches!(args[1] as u32, F_SETLKW | F_OFD_SETLKW) => {
                return self.follow_all();
            }
            _ => return Ok(()),
        };
        match self.task.known.file(&mut self.space.platform, fd as u32)? {
            Some(id) if self.space.shows(id) => {
                let bytes = self.changed_bytes(staged, fd, value)?;
                self.space.follow(id, bytes)
            }
            _ => Ok(()),
        }
    }

    /// Where another process may well have changed any file: it has ended, or left a lock.
    #[cold]
    fn follow_all(&mut self) -> Result<()> {
        self.allowance = u64::MAX;
        self.space.follow_by_name()
    }

    #[cold]
    fn changed_bytes(&mut self, staged: &Staged, fd: u64, count: u64) -> Result<Range<u64>> {
        let (platform, request) = (&mut self.space.platform, &self.request);
        let [_, second, third, fourth, _, flags] = staged.args;
        let mut end = None;
        match staged.call.number {
            S::ftruncate => return Ok(second..u64::MAX),
            S::fallocate if second as u32 & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE) != 0 => {
                return Ok(third..third.saturating_add(fourth));
            }
            S::fallocate if second as u32 & !FALLOC_FL_KEEP_SIZE != 0 => return Ok(third..u64::MAX),
            S::fallocate => return Ok(0..0),
            S::open | S::openat | S::openat2 | S::creat => {
                return Ok(file::status(platform, fd as i32)?.size..u64::MAX);
            }
            S::ioctl => return Ok(WHOLE_FILE),
            S::pwrite64 | S::pwritev | S::pwritev2 if fourth != u64::MAX => {
                let appends = host::simple(platform, S::fcntl, [fd, F_GETFL.into()])? & O_APPEND
                    != 0
                    || staged.call.number == S::pwritev2 && flags as u32 & RWF_APPEND != 0;
                end = Some(match appends {
                    true => file::status(platform, fd as i32)?.size,
                    false => request.get(3).saturating_add(count),
                });
            }
            S::copy_file_range | S::splice => end = request.pointer(3).map(|at| request.value(at)),
            _ => {}
        }
        let position = &mut [fd, 0, SEEK_CUR.into()].map(Own::Int);
        let end = end.map_or_else(|| host::call(platform, S::lseek, position, u64::MAX), Ok)?;
        Ok(end.saturating_sub(count)..end)
    }

    #[inline(always)]
    pub fn earn(&mut self, instructions: u64) {
        self.allowance = self.allowance.saturating_add(instructions);
    }

    /// At each stop, compares what others can change, as often as its size allows.
    #[inline(always)]
    pub fn keep_up(&mut self) -> Result<()> {
        let has_some = self.space.has_volatile || self.code.foreign.pages().len() != 0;
        if has_some && self.allowance >= PAGE_COST {
            self.compare_if_due()?;
        }
        Ok(())
    }

    #[cold]
    fn compare_if_due(&mut self) -> Result<()> {
        let volatile = self.space.volatile_pages();
        if self.allowance / PAGE_COST < (volatile + self.code.foreign.pages().len()) as u64 {
            return Ok(());
        }
        self.allowance = 0;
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
        if self.code.foreign.has_changed(&mut self.space, page)? && self.code.covers(&range) {
            self.code.foreign.renew_checks();
            self.forget_code(&range)?;
        }
        Ok(())
    }
}
