//! The one table of the program's descriptors.

mod events;
mod follow;
mod ipc;

use alloc::{collections::BTreeMap, sync::Arc, vec::Vec};
use core::{ops::RangeInclusive, sync::atomic::AtomicU64};

use abi::{
    calls::{Errno, Sysno},
    inherited::Handle,
    launch::FileId,
};
use events::EventData;
use ipc::Ipc;
use linux_raw_sys::general::{POLLNVAL, RLIMIT_NOFILE};
use platform::Platform;
use zerocopy::IntoBytes;

use crate::{
    error::{Error, Result, recover},
    memory::Space,
    own::{self, Own, file},
    rules::Pinned,
};

/// Linux's table of descriptors starts with this many places, and doubles.
const SMALLEST_TABLE: u32 = 64;
/// No inherited descriptor is looked for above Linux's usual ceiling.
const HIGHEST_INHERITED: u32 = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Unknown,
    /// No regular file, so no mapping shows it.
    Stream,
    File(FileId),
    /// A memfd that no other process has.
    OwnFile(FileId),
    /// An `epoll` instance that only this process and its forks have.
    OwnEvents,
    /// An `eventfd`.
    Counter,
    /// `/proc/self/mem`
    OwnMemory,
    /// `/proc/self/task`, and the `comm` of a thread in it.
    ThreadList,
    ThreadName(u32),
}

impl Kind {
    /// Whether it is a file in `/proc` that the shield makes up.
    fn is_made_up(self) -> bool {
        matches!(
            self,
            Self::OwnMemory | Self::ThreadList | Self::ThreadName(_)
        )
    }
}

/// What the guard saw a descriptor opened on.
#[derive(Clone)]
pub enum Origin {
    Host(Vec<u8>),
    Pinned(Arc<OpenPinned>),
    Private(Handle),
}

pub struct OpenPinned {
    pub file: Pinned,
    pub offset: AtomicU64,
}

/// An enclave's streams, which go to its owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Standard,
    Errors,
}

#[derive(Clone, Default)]
pub struct Descriptor {
    kind: Kind,
    pub origin: Option<Origin>,
    pub output: Option<Output>,
    /// Known only with an origin or an output.
    pub closes_on_exec: bool,
}

#[derive(Clone)]
pub struct Descriptors {
    /// Descriptors that Linux gave and the program has not closed.
    open: BTreeMap<u32, Descriptor>,
    /// The places that Linux's table would have, without the platform's own descriptor.
    table: u32,
    /// Each inherited descriptor below this is counted in `table`.
    surveyed: u32,
    /// Whether one has stood for a file in `/proc` that the shield makes up.
    pub has_made_up: bool,
    /// Private files that have lost a descriptor, and whether their last.
    pub released: Vec<(Handle, bool)>,
    pub event_data: EventData,
    pub ipc: Ipc,
}

impl Descriptors {
    /// Of what a program inherits, only the standard streams are looked for.
    pub fn inherited(platform: &mut impl Platform) -> Self {
        Self {
            open: (0..3)
                .filter(|&fd| file::status(platform, fd as i32).is_ok())
                .map(|fd| (fd, Descriptor::default()))
                .collect(),
            table: SMALLEST_TABLE,
            surveyed: 0,
            has_made_up: false,
            released: Vec::new(),
            event_data: EventData::default(),
            ipc: Ipc::default(),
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
        self.entry(fd).kind = kind;
        self.has_made_up |= kind.is_made_up();
    }

    /// From now on the host must not give this number to another file.
    pub fn entry(&mut self, fd: u32) -> &mut Descriptor {
        self.make_place(fd);
        self.open.entry(fd).or_default()
    }

    #[inline]
    pub fn origin(&self, fd: i32) -> Option<&Origin> {
        self.open.get(&(fd as u32))?.origin.as_ref()
    }

    #[inline]
    pub fn output(&self, fd: u32) -> Option<Output> {
        self.open.get(&fd)?.output
    }

    pub fn iter(&self) -> impl Iterator<Item = (i32, &Descriptor)> {
        self.open.iter().map(|(&fd, own)| (fd as i32, own))
    }

    /// Those of the host's files that were opened by name.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut Vec<u8>> {
        self.open
            .values_mut()
            .filter_map(|own| match &mut own.origin {
                Some(Origin::Host(path)) => Some(path),
                _ => None,
            })
    }

    fn closed(&mut self, fds: RangeInclusive<u32>) {
        while let Some((&fd, _)) = self.open.range(fds.clone()).next() {
            if let Some(Origin::Private(handle)) = self.open.remove(&fd).and_then(|own| own.origin)
            {
                let is_same = |own: &Descriptor| matches!(own.origin, Some(Origin::Private(other)) if other == handle);
                self.released
                    .push((handle, !self.open.values().any(is_same)));
            }
        }
    }

    #[inline]
    pub fn kind(&self, fd: u32) -> Kind {
        self.open.get(&fd).map_or(Kind::Unknown, |own| own.kind)
    }

    /// The regular file behind a descriptor. Linux is asked once.
    #[inline]
    pub fn file(&mut self, platform: &mut impl Platform, fd: u32) -> Result<Option<FileId>> {
        match self.kind(fd) {
            Kind::File(id) | Kind::OwnFile(id) => Ok(Some(id)),
            Kind::Unknown => self.ask_for_file(platform, fd),
            _ => Ok(None),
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
        for Descriptor { kind, .. } in self.open.values_mut() {
            match *kind {
                Kind::OwnFile(id) => *kind = Kind::File(id),
                Kind::OwnEvents => self.event_data.share(space)?,
                _ => {}
            }
        }
        space.expose(None);
        Ok(())
    }

    /// What a new process knows. To it, the files in `/proc/self` are the parent's.
    pub fn for_child(&self) -> Self {
        let mut table = self.clone();
        for Descriptor { kind, .. } in table.open.values_mut() {
            if kind.is_made_up() {
                *kind = Kind::Stream;
            }
        }
        table
    }

    /// A descriptor is about to go to any process at all. Others here may be copies of it.
    pub fn send<P: Platform>(&mut self, space: &mut Space<P>, fd: u32) {
        let sent = self.kind(fd);
        let after = match sent {
            Kind::OwnEvents => Kind::Stream,
            Kind::OwnFile(id) => Kind::File(id),
            _ => return,
        };
        let copies = self.open.values_mut().filter(|own| own.kind == sent);
        copies.for_each(|own| own.kind = after);
        if let Kind::File(id) = after {
            space.expose(Some(id));
        }
    }

    /// How many of the first `count` descriptors have a place in the table.
    pub fn within_table(&mut self, platform: &mut impl Platform, count: u32) -> Result<u32> {
        let mut next = self.table;
        while next < count.min(HIGHEST_INHERITED) {
            // Linux polls no more descriptors at once than a process may open.
            let most = match self.surveyed < count {
                true => own::limit(platform, RLIMIT_NOFILE)?.clamp(1, 4096) as u32,
                // Socket options give descriptors unnoticed, but always the lowest that is free.
                false if next == self.table => 1,
                false => break,
            };
            let fds = next..count.min(next + most);
            let mut polls = Vec::from_iter(fds.clone().map(|fd| [fd, 0]));
            let length = polls.len() as u64;
            let list = Own::InOut(polls.as_mut_bytes());
            let args = &mut [list, Own::Int(length), Own::Int(0)];
            match recover(own::call(platform, Sysno::poll, args, length))? {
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
