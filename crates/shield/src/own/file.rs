//! Files that the shield reads and writes for itself.

use alloc::{format, vec, vec::Vec};
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    launch::FileId,
};
use linux_raw_sys::general::{
    AT_FDCWD, F_GETFL, O_CLOEXEC, O_NOCTTY, O_RDONLY, S_IFDIR, S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK,
};
use platform::Platform;
use zerocopy::IntoBytes;

use super::{Own, call, simple};
use crate::error::{Result, ensure};

/// Small enough to stay in the cache while it is copied and hashed.
pub const CHUNK: usize = 128 << 10;

pub struct Status {
    pub id: FileId,
    pub mode: u32,
    pub owner: u32,
    pub size: u64,
    modified: [u64; 2],
    changed: [u64; 2],
}

impl Status {
    fn new(stat: [u64; 18]) -> Self {
        Self {
            id: FileId {
                device: stat[0],
                inode: stat[1],
            },
            mode: stat[3] as u32,
            owner: (stat[3] >> 32) as u32,
            size: stat[6],
            modified: [stat[11], stat[12]],
            changed: [stat[13], stat[14]],
        }
    }

    /// Neither a regular file nor a folder.
    pub fn is_special(&self) -> bool {
        !matches!(self.mode & S_IFMT, S_IFREG | S_IFDIR)
    }

    /// A pipe or a socket.
    pub fn is_stream(&self) -> bool {
        matches!(self.mode & S_IFMT, S_IFIFO | S_IFSOCK)
    }

    /// Changes with the file's contents.
    pub fn stamp(&self) -> [u64; 3] {
        [self.size, self.modified[0], self.modified[1]]
    }

    /// Names one state of one file, as far as its times can.
    pub fn version(&self) -> [u64; 7] {
        let ([size, a, b], [c, d]) = (self.stamp(), self.changed);
        [self.id.device, self.id.inode, size, a, b, c, d]
    }

    /// In seconds from 1970.
    pub fn changed_at(&self) -> u64 {
        self.changed[0]
    }

    pub fn is_regular(&self) -> bool {
        self.mode & S_IFMT == S_IFREG
    }
}

pub fn status(platform: &mut impl Platform, fd: i32) -> Result<Status> {
    let mut stat = [0_u64; 18];
    let args = &mut [Own::Int(fd as u64), Own::Out(stat.as_mut_bytes())];
    call(platform, Sysno::fstat, args, 0)?;
    Ok(Status::new(stat))
}

pub fn status_at(
    platform: &mut impl Platform,
    folder: i32,
    path: &[u8],
    flags: u32,
) -> Result<Status> {
    let mut stat = [0_u64; 18];
    let args = &mut [
        Own::Int(folder as u64),
        Own::Path(path),
        Own::Out(stat.as_mut_bytes()),
        Own::Int(flags.into()),
    ];
    call(platform, Sysno::newfstatat, args, 0)?;
    Ok(Status::new(stat))
}

pub fn open(platform: &mut impl Platform, path: &[u8], flags: u32, mode: u32) -> Result<i32> {
    let flags = Own::Int((flags | O_CLOEXEC | O_NOCTTY).into());
    let args = &mut [
        Own::Int(AT_FDCWD as u64),
        Own::Path(path),
        flags,
        Own::Int(mode.into()),
    ];
    Ok(call(platform, Sysno::openat, args, i32::MAX as u64)? as i32)
}

pub fn close(platform: &mut impl Platform, fd: i32) {
    // The descriptor is gone whatever the reply.
    _ = simple(platform, Sysno::close, [fd as u64]);
}

pub fn remove(platform: &mut impl Platform, path: &[u8]) -> Result<()> {
    call(platform, Sysno::unlink, &mut [Own::Path(path)], 0).map(drop)
}

pub fn rename(platform: &mut impl Platform, from: &[u8], to: &[u8]) -> Result<()> {
    call(platform, Sysno::rename, &mut [from, to].map(Own::Path), 0).map(drop)
}

/// What `F_GETFL` says.
pub fn flags(platform: &mut impl Platform, fd: i32) -> Result<u32> {
    simple(platform, Sysno::fcntl, [fd as u64, F_GETFL.into()])
}

pub fn seek(platform: &mut impl Platform, fd: i32, distance: u64, whence: u32) -> Result<u64> {
    let args = &mut [fd as u64, distance, whence.into()].map(Own::Int);
    call(platform, Sysno::lseek, args, u64::MAX)
}

/// Whether `poll` finds one of `events` just now.
pub fn is_ready(platform: &mut impl Platform, fd: i32, events: u32) -> Result<bool> {
    let mut poll = [fd as u32, events];
    let args = &mut [Own::InOut(poll.as_mut_bytes()), Own::Int(1), Own::Int(0)];
    Ok(call(platform, Sysno::poll, args, 1)? == 1)
}

/// Opens a file for the time of `work`.
pub fn with<P: Platform, T>(
    platform: &mut P,
    path: &[u8],
    flags: u32,
    mode: u32,
    work: impl FnOnce(&mut P, i32) -> Result<T>,
) -> Result<T> {
    let fd = open(platform, path, flags, mode)?;
    let result = work(platform, fd);
    close(platform, fd);
    result
}

/// Fills as much of `buffer` as the file has from `offset`.
pub fn read_at(
    platform: &mut impl Platform,
    fd: i32,
    offset: u64,
    buffer: &mut [u8],
) -> Result<usize> {
    let mut done = 0;
    while done < buffer.len() {
        let length = CHUNK.min(buffer.len() - done);
        let part = Own::Out(&mut buffer[done..done + length]);
        let at = Own::Int(offset.saturating_add(done as u64));
        let args = &mut [Own::Int(fd as u64), part, Own::Int(length as u64), at];
        match call(platform, Sysno::pread64, args, length as u64)? {
            0 => break,
            count => done += count as usize,
        }
    }
    Ok(done)
}

/// Up to `length` bytes from `offset`.
pub fn read(platform: &mut impl Platform, fd: i32, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let count = read_at(platform, fd, offset, &mut bytes)?;
    bytes.truncate(count);
    Ok(bytes)
}

/// Without holding it all in memory.
pub fn read_in_chunks(
    platform: &mut impl Platform,
    fd: i32,
    range: Range<u64>,
    mut take: impl FnMut(&[u8]),
) -> Result<()> {
    let mut buffer = vec![0; CHUNK.min((range.end - range.start) as usize)];
    for offset in range.clone().step_by(CHUNK) {
        let chunk = &mut buffer[..CHUNK.min((range.end - offset) as usize)];
        let count = read_at(platform, fd, offset, chunk)?;
        take(&chunk[..count]);
    }
    Ok(())
}

pub fn read_small(platform: &mut impl Platform, path: &[u8]) -> Result<Vec<u8>> {
    with(platform, path, O_RDONLY, 0, |platform, fd| {
        read(platform, fd, 0, 4096)
    })
}

pub fn write_all(platform: &mut impl Platform, fd: i32, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        let part = &bytes[..CHUNK.min(bytes.len())];
        let args = &mut [
            Own::Int(fd as u64),
            Own::In(part),
            Own::Int(part.len() as u64),
        ];
        let count = call(platform, Sysno::write, args, part.len() as u64)?;
        ensure(count > 0, Errno::EIO)?;
        bytes = &bytes[count as usize..];
    }
    Ok(())
}

/// The path of an open file, if `/proc` tells it.
pub fn name(platform: &mut impl Platform, fd: i32) -> Option<Vec<u8>> {
    let link = format!("/proc/self/fd/{fd}");
    let mut path = [0; 4000];
    let length = path.len() as u64;
    let args = &mut [
        Own::Path(link.as_bytes()),
        Own::Out(&mut path),
        Own::Int(length),
    ];
    let count = call(platform, Sysno::readlink, args, length).ok()?;
    Some(path[..count as usize].to_vec())
}
