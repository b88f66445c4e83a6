//! Keeping mapped files in step with the calls that read and change them.

use core::ops::Range;

use abi::calls::{Blocks, Sysno as S};
use linux_raw_sys::{general::*, ioctl::FICLONE};
use platform::Platform;
use space::WHOLE_FILE;

use super::Sender;
use crate::{error::Result, forward::Staged, own::file, threads::WAIT_ALLOWANCE};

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

impl<P: Platform> Sender<'_, P> {
    /// Before a call, gives its files what was stored through shared mappings.
    #[inline(always)]
    pub(super) fn flush_for(&mut self, staged: &Staged) -> Result<()> {
        if P::SHARES_FILES || !self.space.has_shared_files {
            return Ok(());
        }
        let (number, args) = (staged.call.number, &staged.args);
        for index in source(number).into_iter().chain(target(number, args)) {
            if let Some(id) =
                (self.descriptors).file(&mut self.space.platform, args[index] as u32)?
            {
                self.space.flush(id)?;
            }
        }
        Ok(())
    }

    /// After a call that has succeeded with `value`.
    #[inline(always)]
    pub(super) fn follow_call(&mut self, staged: &Staged, value: u64) -> Result<()> {
        let (number, args) = (staged.call.number, &staged.args);
        if staged.call.blocks != Blocks::Never {
            self.space.earn(WAIT_ALLOWANCE);
        }
        let truncates = |flags: u64| flags as u32 & O_TRUNC != 0;
        let fd = match (number, target(number, args)) {
            (_, Some(index)) => args[index],
            (S::creat | S::openat2, _) => value,
            (S::open, _) if truncates(args[1]) => value,
            (S::openat, _) if truncates(args[2]) => value,
            (S::wait4, _) if value != 0 => return self.follow_all(),
            (S::flock, _) if args[1] as u32 & LOCK_UN != 0 => return Ok(()),
            (S::waitid | S::flock | S::truncate, _) => return self.follow_all(),
            (S::fcntl, _) if matches!(args[1] as u32, F_SETLKW | F_OFD_SETLKW) => {
                return self.follow_all();
            }
            _ => return Ok(()),
        };
        match self.descriptors.file(&mut self.space.platform, fd as u32)? {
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
        self.space.allowance = u64::MAX;
        self.space.follow_by_name()
    }

    #[cold]
    fn changed_bytes(&mut self, staged: &Staged, fd: u64, count: u64) -> Result<Range<u64>> {
        let (platform, request) = (&mut self.space.platform, &*self.request);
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
                let appends = file::flags(platform, fd as i32)? & O_APPEND != 0
                    || staged.call.number == S::pwritev2 && flags as u32 & RWF_APPEND != 0;
                end = Some(match appends {
                    true => file::status(platform, fd as i32)?.size,
                    false => request.get(3).saturating_add(count),
                });
            }
            S::copy_file_range | S::splice => end = request.pointer(3).map(|at| request.value(at)),
            _ => {}
        }
        let end = end.map_or_else(|| file::seek(platform, fd as i32, 0, SEEK_CUR), Ok)?;
        Ok(end.saturating_sub(count)..end)
    }
}
