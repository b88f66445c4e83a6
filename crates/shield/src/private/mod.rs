//! Private files: a file system in defended memory.
//!
//! Each process holds all of it. A sealed folder's changes also go to an encrypted journal that the
//! host stores. From the first `fork` or `execve` on, all other changes go to a second journal,
//! under a key made for the run, and each process catches up on both before it acts.

mod book;
mod contents;
mod descriptions;
mod disk;
mod locks;
mod mappings;
mod names;
mod pages;
mod room;
mod sharing;
mod status;
mod tree;

use alloc::vec::Vec;

use abi::{
    calls::{Errno, Sysno},
    inherited::Inode,
    manifest::Private,
    path,
};
use book::Book;
pub use contents::MOST_AT_ONCE;
pub use disk::Lock;
use linux_raw_sys::general::{CLOCK_REALTIME, F_SETLK, F_SETLKW, F_UNLCK, F_WRLCK};
pub use locks::whole_file;
use mappings::Mapping;
pub use names::Entry;
use pages::Pool;
use platform::Platform;
pub use sharing::Keeper;
pub use status::Time;
use tree::{Node, Tree};
use trust::sealing::{Change, Times};

use crate::{
    error::{Result, ensure, recover},
    memory::Space,
    own,
};

/// The most that the folders in memory hold together, and that a sealed one holds.
const CAPACITY: u64 = 1 << 30;

pub struct Files {
    /// The private folders' paths, by their volumes: those in memory first.
    folders: Vec<Vec<u8>>,
    in_memory: usize,
    /// The first has the folders in memory and all descriptions. Each sealed folder has its own.
    books: Vec<Book>,
    pool: Pool,
    scratch: Option<Scratch>,
    mappings: Vec<Mapping>,
    /// The count of descriptions at which to look for dead ones.
    prune_at: usize,
}

/// The host's files that last as long as the run.
#[derive(Clone, Copy)]
struct Scratch {
    /// Holds the run's own journal, and the locks that belong to a process.
    journal: i32,
    /// Empty. Each description opens it anew, and holds locks on it that last as long as it does.
    stand_ins: i32,
}

/// One volume, up to date and kept from other processes.
pub struct Volume<'a, P> {
    files: &'a mut Files,
    pub space: &'a mut Space<P>,
    number: u8,
}

impl Files {
    pub fn new(private: &Private) -> Self {
        let own = Book::new(private.memory.len() as u64, None);
        let sealed = private.sealed.iter().zip(0..);
        let sealed =
            sealed.map(|(folder, place)| Book::new(1, Some((folder.clone().into(), place))));
        Self {
            folders: private.folders().map(|path| path.clone().into()).collect(),
            in_memory: private.memory.len(),
            books: [own].into_iter().chain(sealed).collect(),
            pool: Pool::default(),
            scratch: None,
            mappings: Vec::new(),
            prune_at: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    /// The volume that a resolved path lies in, and the rest of the path.
    pub fn locate<'a>(&self, path: &'a [u8]) -> Option<(u8, &'a [u8])> {
        let mut volumes = (0..).zip(&self.folders);
        volumes.find_map(|(volume, folder)| Some((volume, path::within(folder, path)?)))
    }

    pub fn root(&self, volume: u8) -> Inode {
        let node = match usize::from(volume) < self.in_memory {
            true => u64::from(volume) + 1,
            false => 1,
        };
        Inode { volume, node }
    }

    /// Linux's descriptors that the program must leave alone.
    pub fn own_descriptors(&self) -> impl Iterator<Item = i32> {
        let scratch = self
            .scratch
            .iter()
            .flat_map(|own| [own.journal, own.stand_ins]);
        scratch.chain(self.books[1..].iter().flat_map(Book::descriptors))
    }

    pub fn owns(&self, fd: i32) -> bool {
        self.own_descriptors().any(|own| own == fd)
    }

    pub fn with<P: Platform, T>(
        &mut self,
        space: &mut Space<P>,
        volume: u8,
        work: impl FnOnce(&mut Volume<P>) -> Result<T>,
    ) -> Result<T> {
        let index = self.book_of(volume);
        let book = self.books.get(index).ok_or(Errno::ESTALE)?;
        ensure(index == 0 || book.fd().is_some(), Errno::ENOKEY)?;
        self.alone(space, |files, space| {
            let shared = files.is_shared();
            if index != 0 {
                files.books[index].follow(&mut files.pool, space, shared)?;
            }
            let mut volume = Volume {
                files,
                space,
                number: volume,
            };
            let result = recover(work(&mut volume))?;
            volume.tidy()?;
            Ok(result?)
        })
    }

    /// Does `work` while no other process can, with the run's own book up to date.
    fn alone<P: Platform, T>(
        &mut self,
        space: &mut Space<P>,
        work: impl FnOnce(&mut Self, &mut Space<P>) -> Result<T>,
    ) -> Result<T> {
        let Some(fd) = self.books[0].fd() else {
            return work(self, space);
        };
        let turn = |kind| Lock::new(kind, locks::TURN);
        while let Err(errno) = recover(turn(F_WRLCK).send(&mut space.platform, fd, F_SETLKW))? {
            // Linux sees a deadlock if another thread of the holder waits for a lock of ours.
            ensure(matches!(errno, Errno::EDEADLK | Errno::EINTR), errno)?;
            own::simple(&mut space.platform, Sysno::sched_yield, [])?;
        }
        let followed = self.books[0].follow(&mut self.pool, space, true);
        let result = followed.and_then(|()| work(self, space));
        turn(F_UNLCK).send(&mut space.platform, fd, F_SETLK)?;
        result
    }

    pub fn is_shared(&self) -> bool {
        self.books[0].fd().is_some()
    }

    fn book_of(&self, volume: u8) -> usize {
        (usize::from(volume) + 1).saturating_sub(self.in_memory)
    }

    fn scratch(&mut self, platform: &mut impl Platform) -> Result<Scratch> {
        if let Some(scratch) = self.scratch {
            return Ok(scratch);
        }
        let stand_ins = disk::scratch(platform, true)?;
        let journal = disk::scratch(platform, false)
            .inspect_err(|_| own::file::close(platform, stand_ins))?;
        Ok(*self.scratch.insert(Scratch { journal, stand_ins }))
    }
}

impl<P: Platform> Volume<'_, P> {
    fn tree(&self) -> &Tree {
        &self.files.books[self.files.book_of(self.number)].tree
    }

    fn node(&self, node: u64) -> Result<&Node> {
        Ok(self.tree().nodes.get(&node).ok_or(Errno::ENOENT)?)
    }

    pub fn inode(&self, node: u64) -> Inode {
        Inode {
            volume: self.number,
            node,
        }
    }

    fn commit(&mut self, changes: &[Change]) -> Result<()> {
        let index = self.files.book_of(self.number);
        self.files.books[index].commit(&mut self.files.pool, self.space, changes)
    }

    fn ensure_room(&self, bytes: u64) -> Result<()> {
        let fits = bytes == 0 || self.tree().weight().saturating_add(bytes) <= CAPACITY;
        ensure(fits, Errno::ENOSPC)
    }

    fn now(&mut self) -> Result<i64> {
        let now = own::clock(&mut self.space.platform, CLOCK_REALTIME)?;
        Ok(now.min(i64::MAX as u64) as i64)
    }

    /// The change that marks a node's contents as new.
    fn modified(&mut self, node: u64) -> Result<Change<'static>> {
        let now = self.now()?;
        let &Node { mode, times, .. } = self.node(node)?;
        let times = Times {
            modified: now,
            changed: now,
            ..times
        };
        Ok(Change::Node { node, mode, times })
    }

    fn random(&mut self) -> u64 {
        u64::from_le_bytes(self.space.platform.entropy().as_chunks().0[0])
    }

    fn tidy(&mut self) -> Result<()> {
        for index in [self.files.book_of(self.number), 0] {
            if self.files.books[index].is_due(self.space)? {
                _ = recover(self.sweep())?;
                self.files.books[index].shorten(self.space)?;
            }
        }
        Ok(())
    }
}
