//! Locks, which Linux keeps: each node has a span of offsets in the run's scratch files.

use core::ops::{Range, RangeInclusive};

use abi::{
    calls::Errno,
    inherited::{Handle, Inode},
};
use linux_raw_sys::general::*;
use platform::Platform;

use super::{Lock, Volume};
use crate::error::{Result, ensure};

const SPAN: u64 = 1 << 32;
/// The offsets of a file that can be locked. The rest of its span is ours.
const RECORDS: u64 = SPAN - 2;

/// Held by the process whose turn it is to use the files.
pub const TURN: Range<u64> = SPAN - 1..SPAN;
/// Held by each process that has a [`claim`]. Asking about it names no file to the host.
pub const ANY_CLAIM: Range<u64> = RECORDS..RECORDS + 1;

/// The nodes that would have the span of `node`, unless that is a root's.
pub fn sharing_span_with(node: u64) -> Option<RangeInclusive<u64>> {
    (node / SPAN > u8::MAX.into()).then_some(node / SPAN * SPAN..=node | (SPAN - 1))
}

fn span(inode: Inode) -> u64 {
    let is_root = inode.node < SPAN;
    let number = if is_root {
        inode.volume.into()
    } else {
        inode.node / SPAN
    };
    number % (1 << 31) * SPAN
}

/// Where the program's record locks go.
pub fn records(inode: Inode) -> Range<u64> {
    span(inode)..span(inode) + RECORDS
}

/// Held by a process that has a shared mapping of the file.
pub fn claim(inode: Inode) -> Range<u64> {
    span(inode) + RECORDS..span(inode) + RECORDS + 1
}

/// Held by a description's stand-in. It is odd, and the offsets for `flock` are even.
pub fn sign_of_life(description: u64) -> Range<u64> {
    let at = description >> 2 | 1;
    at..at + 1
}

/// What `flock` asks of a stand-in.
pub fn whole_file(inode: Inode, kind: u32) -> Lock {
    Lock::new(kind, span(inode)..span(inode) + 1)
}

impl<P: Platform> Volume<'_, P> {
    /// The descriptor and the lock that Linux is given for one of the program's record locks.
    pub fn translate(&mut self, handle: Handle, lock: Lock, setting: bool) -> Result<(i32, Lock)> {
        let own = self.description(handle)?;
        let forbidden = match u32::from(lock.kind) {
            F_RDLCK => O_WRONLY,
            F_WRLCK => O_RDONLY,
            F_UNLCK if setting => u32::MAX,
            _ => return Err(Errno::EINVAL.into()),
        };
        ensure(!setting || own.flags & O_ACCMODE != forbidden, Errno::EBADF)?;
        let base = match u32::from(lock.whence) {
            SEEK_SET => 0,
            SEEK_CUR => own.offset,
            SEEK_END => self.size(own.node)?,
            _ => return Err(Errno::EINVAL.into()),
        };
        let from = i128::from(base) + i128::from(lock.start);
        let to = match lock.length {
            0 => i128::MAX,
            length => from + i128::from(length),
        };
        let (start, end) = (from.min(to), from.max(to).min(RECORDS.into()));
        ensure(start >= 0, Errno::EINVAL)?;
        ensure(start < end, Errno::ENOLCK)?;
        let span = span(handle.inode);
        let range = span + start as u64..span + end as u64;
        let fd = self.files.scratch(&mut self.space.platform)?.journal;
        Ok((fd, Lock::new(lock.kind.into(), range)))
    }

    /// What `F_GETLK` answers.
    pub fn test_lock(&mut self, handle: Handle, mut lock: Lock) -> Result<Lock> {
        let (fd, asked) = self.translate(handle, lock, false)?;
        let mut found = asked.send(&mut self.space.platform, fd, F_GETLK)?;
        if !found.is_held() {
            lock.kind = found.kind;
            return Ok(lock);
        }
        found.start = found.start.wrapping_sub(span(handle.inode) as i64);
        if found.start.saturating_add(found.length) >= RECORDS as i64 {
            found.length = 0;
        }
        Ok(found)
    }

    pub(super) fn set_lock(&mut self, lock: Lock) -> Result<()> {
        let fd = self.files.scratch(&mut self.space.platform)?.journal;
        lock.send(&mut self.space.platform, fd, F_SETLK).map(drop)
    }

    /// Whether another process's shared mapping would miss a write, or be missed by a read.
    pub(super) fn is_claimed(&mut self, node: u64, writing: bool) -> Result<bool> {
        let Some(fd) = self.files.books[0].fd() else {
            return Ok(false);
        };
        let kind = if writing { F_WRLCK } else { F_RDLCK };
        let own = claim(self.inode(node));
        let mut is_held = |kind, range| -> Result<bool> {
            let found = Lock::new(kind, range).send(&mut self.space.platform, fd, F_GETLK)?;
            Ok(found.is_held())
        };
        Ok(is_held(F_WRLCK, ANY_CLAIM)? && is_held(kind, own)?)
    }

    pub(super) fn ensure_unclaimed(&mut self, node: u64, writing: bool) -> Result<()> {
        ensure(!self.is_claimed(node, writing)?, Errno::EBUSY)
    }
}
