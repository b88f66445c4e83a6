//! What the shield knows of the host's descriptors.

use alloc::{collections::BTreeMap, vec::Vec};
use core::ops::RangeInclusive;

use platform::{Platform};
use abi::{
    calls::{Errno, Sysno},
    launch::FileId,
};
use linux_raw_sys::general::{POLLNVAL, RLIMIT_NOFILE};
use zerocopy::IntoBytes;

use super::events::EventData;
use crate::{error::{Error, Result, recover}, host::{self, Own, file}, memory::Space};

/// Linux's table of descriptors starts with this many places, and doubles.
const SMALLEST_TABLE: u32 = 64;
/// No inherited descriptor is looked for above Linux's usual ceiling.
const HIGHEST_INHERITED: u32 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Unknown,
    /// No regular file, so no mapping shows it.
    Stream,
    File(FileId),
    /// A memfd that no other process has.
    OwnFile(FileId),
    /// An `epoll` instance that only this process and its forks have.
    OwnEvents,
    /// `/proc/self/mem`
    OwnMemory,
}

#[derive(Clone)]
pub struct Known {
    /// Descriptors that the host gave and the program has not closed.
    open: BTreeMap<u32, Kind>,
    /// The places that Linux's table would have, without the platform's own descriptor.
    table: u32,
    /// Each inherited descriptor below this is counted in `table`.
    surveyed: u32,
    pub has_own_memory: bool,
    pub(super) event_data: EventData,
}

impl Known {
    /// Of what a program inherits, only the standard streams are looked for.
    pub fn inherited(platform: &mut impl Platform) -> Self {
        Self {
            open: (0..3)
                .filter(|&fd| file::status(platform, fd as i32).is_ok())
                .map(|fd| (fd, Kind::Unknown))
                .collect(),
            table: SMALLEST_TABLE,
            surveyed: 0,
            has_own_memory: false,
            event_data: EventData::default(),
        }
    }

    /// A host that gives out a descriptor twice would have one part of the program write to
    /// another's file.
    pub fn opened(&mut self, call: Sysno, fd: u64) -> Result<()> {
        if fd > i32::MAX as u64 {
            return Err(Error::malformed(call, "an impossible descriptor"));
        }
        if self.is_open(fd as u32) {
            return Err(Error::malformed(call, "a descriptor that is open already"));
        }
        self.set(fd as u32, Kind::Unknown);
        Ok(())
    }

    pub fn is_open(&self, fd: u32) -> bool {
        self.open.contains_key(&fd)
    }

    pub fn set(&mut self, fd: u32, kind: Kind) {
        self.open.insert(fd, kind);
        self.has_own_memory |= kind == Kind::OwnMemory;
        self.make_place(fd);
    }

    pub fn replaced(&mut self, fd: u32) {
        self.set(fd, Kind::Unknown);
    }

    pub fn closed(&mut self, fds: RangeInclusive<u32>) {
        while let Some((&fd, _)) = self.open.range(fds.clone()).next() {
            self.open.remove(&fd);
        }
    }

    #[inline]
    pub fn kind(&self, fd: u32) -> Kind {
        self.open.get(&fd).copied().unwrap_or(Kind::Unknown)
    }

    /// The regular file behind a descriptor. The host is asked once.
    #[inline]
    pub fn file(&mut self, platform: &mut impl Platform, fd: u32) -> Result<Option<FileId>> {
        match self.kind(fd) {
            Kind::File(id) | Kind::OwnFile(id) => Ok(Some(id)),
            Kind::Stream | Kind::OwnEvents | Kind::OwnMemory => Ok(None),
            Kind::Unknown => self.ask_for_file(platform, fd),
        }
    }

    #[cold]
    fn ask_for_file(&mut self, platform: &mut impl Platform, fd: u32) -> Result<Option<FileId>> {
        if fd > i32::MAX as u32 || platform.own_descriptor() == Some(fd as i32) {
            return Ok(None);
        }
        let Ok(status) = recover(file::status(platform, fd as i32))? else {
            return Ok(None);
        };
        let id = status.is_regular().then_some(status.id);
        self.set(fd, id.map_or(Kind::Stream, Kind::File));
        Ok(id)
    }

    /// A new process is about to get all descriptors.
    pub fn share<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        for kind in self.open.values_mut() {
            match *kind {
                Kind::OwnFile(id) => *kind = Kind::File(id),
                Kind::OwnEvents => self.event_data.share(space)?,
                _ => {}
            }
        }
        space.expose(None);
        Ok(())
    }

    /// What a new process knows. To it, `/proc/self/mem` is the parent's.
    pub fn for_child(&self) -> Self {
        let mut known = self.clone();
        let kinds = known.open.values_mut();
        (kinds.filter(|kind| **kind == Kind::OwnMemory)).for_each(|kind| *kind = Kind::Stream);
        known
    }

    /// A descriptor is about to go to any process at all. Others here may be copies of it.
    pub(super) fn send<P: Platform>(&mut self, space: &mut Space<P>, fd: u32) {
        let sent = self.kind(fd);
        let after = match sent {
            Kind::OwnEvents => Kind::Stream,
            Kind::OwnFile(id) => Kind::File(id),
            _ => return,
        };
        let copies = self.open.values_mut().filter(|kind| **kind == sent);
        copies.for_each(|kind| *kind = after);
        if let Kind::File(id) = after {
            space.expose(Some(id));
        }
    }

    /// How many of the first `count` descriptors have a place in the table.
    pub(super) fn within_table(&mut self, platform: &mut impl Platform, count: u32) -> Result<u32> {
        let mut next = self.table;
        while next < count.min(HIGHEST_INHERITED) {
            // Linux polls no more descriptors at once than a process may open.
            let most = match self.surveyed < count {
                true => host::limit(platform, RLIMIT_NOFILE)?.clamp(1, 4096) as u32,
                // Socket options give descriptors unnoticed, but always the lowest that is free.
                false if next == self.table => 1,
                false => break,
            };
            let fds = next..count.min(next + most);
            let mut polls = Vec::from_iter(fds.clone().map(|fd| [fd, 0]));
            let length = polls.len() as u64;
            let list = Own::InOut(polls.as_mut_bytes());
            let args = &mut [list, Own::Int(length), Own::Int(0)];
            match recover(host::call(platform, Sysno::poll, args, length))? {
                Ok(_) => {}
                Err(Errno::EINTR) => continue,
                Err(_) => return Ok(count.min(HIGHEST_INHERITED)),
            }
            for (fd, [_, events]) in fds.clone().zip(polls) {
                if events >> 16 & POLLNVAL == 0 && platform.own_descriptor() != Some(fd as i32) {
                    self.make_place(fd);
                }
            }
            next = fds.end.max(self.table);
        }
        self.surveyed = self.surveyed.max(count);
        Ok(count.min(self.table))
    }

    fn make_place(&mut self, fd: u32) {
        let places = fd.saturating_add(1).checked_next_power_of_two();
        self.table = self.table.max(places.unwrap_or(u32::MAX));
    }
}
