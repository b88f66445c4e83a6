//! The host's files behind private folders. Only ciphertext and locks cross here.

use alloc::{format, string::ToString, vec::Vec};
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    manifest::{Digest, Private},
};
use linux_raw_sys::general::*;
use platform::Platform;
use trust::sealing::{Damage, Disk, Journal};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    error::{Error, Result, describe, ensure, recover},
    own::{self, Own, file},
};

/// Our descriptors start this far below the usual limit, where programs do not look.
const ROOM: u64 = 64;
/// How long a run waits for the last one's processes to die: 200 times 10 ms.
const PATIENCE: (u32, u64) = (200, 10_000_000);

pub struct HostFile<'a, P>(pub &'a mut P, pub i32);

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::failed(format!("{damage}"))
    }
}

impl<P: Platform> Disk for HostFile<'_, P> {
    type Error = Error;

    fn read(&mut self, at: u64, buffer: &mut [u8]) -> Result<usize> {
        file::read_at(self.0, self.1, at, buffer)
    }

    fn write(&mut self, mut at: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let part = &bytes[..file::CHUNK.min(bytes.len())];
            let (fd, length) = (self.1 as u64, part.len() as u64);
            let args = &mut [Own::Int(fd), Own::In(part), Own::Int(length), Own::Int(at)];
            let count = own::call(self.0, Sysno::pwrite64, args, length)?;
            ensure(count > 0, Errno::EIO)?;
            (at, bytes) = (at + count, &bytes[count as usize..]);
        }
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> Result<()> {
        own::simple(self.0, Sysno::ftruncate, [self.1 as u64, length]).map(drop)
    }

    /// After a failure Linux may drop the pages and report success the next time.
    fn sync(&mut self) -> Result<()> {
        let synced = recover(own::simple(self.0, Sysno::fdatasync, [self.1 as u64]))?;
        synced.map(drop).map_err(|errno| {
            let why = format!("the host cannot sync it: {}", describe(errno));
            Error::failed(why)
        })
    }

    fn entropy(&mut self) -> [u8; 32] {
        self.0.entropy()
    }
}

impl<P: Platform> HostFile<'_, P> {
    /// Has the disk set room aside. False if it has none; one that cannot do this says true.
    pub fn reserve(&mut self, range: Range<u64>) -> Result<bool> {
        let reserved = recover(self.allocate(0, range))?;
        Ok(!matches!(reserved, Err(Errno::ENOSPC | Errno::EDQUOT)))
    }

    /// Gives room back to the disk, if its file system can.
    pub fn release(&mut self, range: Range<u64>) -> Result<()> {
        self.allocate(FALLOC_FL_PUNCH_HOLE, range)
    }

    /// The bytes that the disk has free, if it says.
    pub fn room(&mut self) -> Result<u64> {
        let mut status = [0_u64; 15];
        let args = &mut [Own::Int(self.1 as u64), Own::Out(status.as_mut_bytes())];
        let asked = recover(own::call(self.0, Sysno::fstatfs, args, 0))?;
        Ok(match (asked, status) {
            (Ok(_), [_, block_size, blocks, _, free, ..]) if blocks > 0 => {
                free.saturating_mul(block_size)
            }
            _ => u64::MAX,
        })
    }

    fn allocate(&mut self, mode: u32, Range { start, end }: Range<u64>) -> Result<()> {
        let mode = (mode | FALLOC_FL_KEEP_SIZE).into();
        // A signal interrupts this on a tmpfs.
        while start < end
            && let Err(errno) = recover(own::simple(
                self.0,
                Sysno::fallocate,
                [self.1 as u64, mode, start, end - start],
            ))?
        {
            ensure(errno == Errno::EINTR, errno)?;
        }
        Ok(())
    }
}

/// Linux's `struct flock`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Lock {
    pub kind: u16,
    pub whence: u16,
    padding: u32,
    pub start: i64,
    pub length: i64,
    pub pid: i32,
    last_padding: u32,
}

impl Lock {
    pub fn new(kind: u32, range: Range<u64>) -> Self {
        Self {
            kind: kind as u16,
            start: range.start as i64,
            length: (range.end - range.start) as i64,
            ..Self::default()
        }
    }

    /// Gives what Linux makes of it.
    pub fn send(mut self, platform: &mut impl Platform, fd: i32, command: u32) -> Result<Self> {
        let lock = Own::InOut(self.as_mut_bytes());
        let args = &mut [Own::Int(fd as u64), Own::Int(command.into()), lock];
        own::call(platform, Sysno::fcntl, args, 0)?;
        Ok(self)
    }

    pub fn is_held(&self) -> bool {
        u32::from(self.kind) != F_UNLCK
    }
}

/// An empty file without a name. Nothing can be written to one that is `closed`.
pub fn scratch(platform: &mut impl Platform, closed: bool) -> Result<i32> {
    let args = &mut [Own::Path(b"private"), Own::Int(MFD_ALLOW_SEALING.into())];
    let fd = own::call(platform, Sysno::memfd_create, args, i32::MAX as u64)?;
    let fd = set_aside(platform, fd as i32)?;
    if closed {
        let seals = [fd as u64, F_ADD_SEALS.into(), F_SEAL_GROW.into()];
        own::simple(platform, Sysno::fcntl, seals)?;
    }
    Ok(fd)
}

/// Opens or makes the store of a sealed folder, for this run alone.
pub fn store(platform: &mut impl Platform, folder: &[u8]) -> Result<i32> {
    open_store(platform, folder, Private::STORE.as_bytes(), O_CREAT)
}

/// The same for one of a monitor's tenants. If that has none yet, it takes over a plain run's store
/// that fits its `journal`.
pub fn tenants_store(
    platform: &mut impl Platform,
    folder: &[u8],
    owner: &[u8; 32],
    journal: &Journal,
) -> Result<i32> {
    let (tenants, name) = (within(folder, Private::TENANTS), Digest(*owner).to_string());
    make_folder(platform, folder)?;
    match recover(open_store(platform, &tenants, name.as_bytes(), 0))? {
        Err(Errno::ENOENT) => {}
        opened => return Ok(opened?),
    }
    let (plain, own) = (within(folder, Private::STORE), within(&tenants, &name));
    let fits = recover(file::with(platform, &plain, O_RDONLY, 0, |platform, fd| {
        journal.fits(&mut HostFile(platform, fd))
    }))?;
    if !fits.or_else(|errno| ensure(errno == Errno::ENOENT, errno).map(|()| false))? {
        return open_store(platform, &tenants, name.as_bytes(), O_CREAT);
    }
    let fd = store(platform, folder)?;
    file::rename(platform, &plain, &own)?;
    sync_folder(platform, &tenants).map(|()| fd)
}

/// Opens the file that holds a mark.
pub fn mark(platform: &mut impl Platform, path: &[u8]) -> Result<i32> {
    let fd = file::open(platform, path, O_RDWR, 0)?;
    set_aside(platform, fd)
}

fn within(folder: &[u8], name: impl AsRef<[u8]>) -> Vec<u8> {
    [folder, name.as_ref()].join(&b'/')
}

fn make_folder(platform: &mut impl Platform, folder: &[u8]) -> Result<()> {
    let args = &mut [Own::Path(folder), Own::Int(0o700)];
    if recover(own::call(platform, Sysno::mkdir, args, 0))?.is_ok() {
        sync_folder(platform, folder)?;
    }
    Ok(())
}

/// Makes its names durable, and its own.
fn sync_folder(platform: &mut impl Platform, folder: &[u8]) -> Result<()> {
    for name in [folder, &within(folder, "..")] {
        _ = recover(file::with(platform, name, O_RDONLY, 0, |platform, fd| {
            own::simple(platform, Sysno::fsync, [fd as u64])
        }))?;
    }
    Ok(())
}

fn open_store(platform: &mut impl Platform, folder: &[u8], name: &[u8], flags: u32) -> Result<i32> {
    make_folder(platform, folder)?;
    let fd = file::open(platform, &within(folder, name), O_RDWR | flags, 0o600)?;
    let fd = set_aside(platform, fd)?;
    let mut tries = 0;
    let exclusive = [fd as u64, (LOCK_EX | LOCK_NB).into()];
    while let Err(errno) = recover(own::simple(platform, Sysno::flock, exclusive))? {
        ensure(errno == Errno::EAGAIN, errno)?;
        tries += 1;
        if tries > PATIENCE.0 {
            let why = "another run is using it";
            return Err(Error::failed(why));
        }
        platform.wait(Some(PATIENCE.1));
    }
    if file::status(platform, fd)?.size == 0 {
        sync_folder(platform, folder)?;
    }
    Ok(fd)
}

/// Moves a descriptor out of the program's way. It stays open at an `execve`.
fn set_aside(platform: &mut impl Platform, fd: i32) -> Result<i32> {
    let limit = own::limit(platform, RLIMIT_NOFILE)?.min(1024);
    let lowest = limit.saturating_sub(ROOM).max(limit / 2);
    let args = &mut [fd as u64, F_DUPFD.into(), lowest].map(Own::Int);
    let moved = own::call(platform, Sysno::fcntl, args, i32::MAX as u64);
    file::close(platform, fd);
    Ok(moved? as i32)
}
