//! What `stat` and its kin tell, and setting it.

use abi::{
    calls::{Errno, Sysno},
    launch::FileId,
    layout::PAGE_SIZE,
};
use linux_raw_sys::general::{S_IFMT, STATX_BASIC_STATS, TMPFS_MAGIC};
use platform::Platform;
use trust::sealing::{Change, Times};

use super::{CAPACITY, Volume, names::LONGEST_NAME, tree::Node};
use crate::{
    error::{Result, ensure},
    own::{self, NANOSECONDS},
};

/// Linux keeps this major number for local use.
const MAJOR: u64 = 120;
/// Each write is a record, so programs should make large ones.
const BLOCK_SIZE: u64 = 16 << 10;
/// `ST_NOSUID`, `ST_NODEV`, `ST_NOEXEC`, `ST_VALID` and `ST_NOATIME`.
const MOUNT_FLAGS: u64 = 0x2 | 0x4 | 0x8 | 0x20 | 0x400;

#[derive(Clone, Copy)]
pub enum Time {
    Now,
    Keep,
    /// Nanoseconds from 1970.
    At(i64),
}

impl<P: Platform> Volume<'_, P> {
    pub fn id(&self, node: u64) -> FileId {
        FileId {
            device: MAJOR << 8 | u64::from(self.number),
            inode: node,
        }
    }

    /// Linux's `struct stat`.
    pub fn stat(&mut self, node: u64) -> Result<[u64; 18]> {
        let [user, group] = self.owner()?;
        let own = self.node(node)?;
        let times = [own.times.accessed, own.times.modified, own.times.changed].map(split);
        let mut stat = [0; 18];
        stat[..9].copy_from_slice(&[
            self.id(node).device,
            node,
            own.links.into(),
            user << 32 | u64::from(own.mode),
            group,
            0,
            own.content.size,
            BLOCK_SIZE,
            own.content.allocated() / 512,
        ]);
        stat[9..15].copy_from_slice(times.as_flattened());
        Ok(stat)
    }

    /// Linux's `struct statx`.
    pub fn statx(&mut self, node: u64) -> Result<[u64; 32]> {
        let [user, group] = self.owner()?;
        let own = self.node(node)?;
        // The second is the time of birth, which the mask leaves out.
        let times = [own.times.accessed, 0, own.times.changed, own.times.modified].map(split);
        let mut statx = [0; 32];
        statx[..7].copy_from_slice(&[
            BLOCK_SIZE << 32 | u64::from(STATX_BASIC_STATS),
            0,
            user << 32 | u64::from(own.links),
            u64::from(own.mode) << 32 | group,
            node,
            own.content.size,
            own.content.allocated() / 512,
        ]);
        statx[8..16].copy_from_slice(times.as_flattened());
        statx[17] = u64::from(self.number) << 32 | MAJOR;
        Ok(statx)
    }

    /// Linux's `struct statfs`.
    pub fn statfs(&self) -> [u64; 15] {
        let free = CAPACITY.saturating_sub(self.tree().weight()) / PAGE_SIZE;
        let mut statfs = [0; 15];
        statfs[..5].copy_from_slice(&[
            TMPFS_MAGIC.into(),
            PAGE_SIZE,
            CAPACITY / PAGE_SIZE,
            free,
            free,
        ]);
        statfs[8..11].copy_from_slice(&[LONGEST_NAME as u64, PAGE_SIZE, MOUNT_FLAGS]);
        statfs
    }

    pub fn set_mode(&mut self, node: u64, permissions: u32) -> Result<()> {
        let mode = self.node(node)?.mode & S_IFMT | permissions & !S_IFMT & 0xffff;
        self.set(node, mode, [Time::Keep; 2])
    }

    /// The times of the last access and the last modification.
    pub fn set_times(&mut self, node: u64, times: [Time; 2]) -> Result<()> {
        self.set(node, self.node(node)?.mode, times)
    }

    /// A private file cannot be given away.
    pub fn set_owner(&mut self, wanted: [u32; 2]) -> Result<()> {
        let mut pairs = wanted.into_iter().zip(self.owner()?);
        let same = pairs.all(|(wanted, own)| wanted == u32::MAX || u64::from(wanted) == own);
        ensure(same, Errno::EPERM)
    }

    fn set(&mut self, node: u64, mode: u32, [accessed, modified]: [Time; 2]) -> Result<()> {
        let now = self.now()?;
        let Node { times: old, .. } = self.node(node)?;
        let new = |time, old| match time {
            Time::Now => now,
            Time::Keep => old,
            Time::At(time) => time,
        };
        let times = Times {
            accessed: new(accessed, old.accessed),
            modified: new(modified, old.modified),
            changed: now,
        };
        self.commit(&[Change::Node { node, mode, times }])
    }

    fn owner(&mut self) -> Result<[u64; 2]> {
        let mut id = |call| own::simple(&mut self.space.platform, call, []).map(u64::from);
        Ok([id(Sysno::geteuid)?, id(Sysno::getegid)?])
    }
}

/// Seconds and nanoseconds.
fn split(time: i64) -> [u64; 2] {
    let second = NANOSECONDS as i64;
    [time.div_euclid(second), time.rem_euclid(second)].map(|part| part as u64)
}
