//! Keys, and what `fork` and `execve` keep.

use alloc::vec::Vec;

use abi::{
    inherited::{Inode, OpenJournal, Shared},
    link::Lease,
};
use linux_raw_sys::general::{CLOCK_REALTIME, F_SETLK, F_UNLCK};
use platform::Platform;
use trust::sealing::{Journal, Key, Position, mark};

use super::{Files, Lock, Scratch, book::Book, disk, locks};
use crate::{
    error::{Error, Result, recover},
    memory::Space,
    own::{self, file},
};

/// Who has the marks of a run's sealed folders.
pub enum Keeper {
    /// A file for each folder.
    Files {
        paths: Vec<Vec<u8>>,
        accepts_rollback: bool,
    },
    Monitor(Lease),
}

impl Keeper {
    /// Opens the store of the sealed folder at `place`, and names this run.
    fn open(
        &self,
        platform: &mut impl Platform,
        book: &Book,
        place: usize,
        key: Key,
    ) -> Result<(OpenJournal, [u8; 16])> {
        let open = |fd, mark, position| OpenJournal {
            fd,
            key,
            mark,
            position,
        };
        match self {
            Self::Monitor(lease) => {
                let position = lease.marks.get(place).copied().unwrap_or_default();
                let journal = Journal::new(&key, book.name(), position);
                let fd = disk::tenants_store(platform, book.folder(), &lease.owner, &journal)?;
                Ok((open(fd, None, position), lease.run))
            }
            Self::Files {
                paths,
                accepts_rollback,
            } => {
                // The store's lock covers its mark too.
                let fd = disk::store(platform, book.folder())?;
                let own = paths.get(place).map(|path| disk::mark(platform, path));
                let own = own.transpose()?;
                let bytes = own.map(|fd| file::read(platform, fd, 0, mark::FILE_SIZE));
                let last = mark::from_file(&key, &mut bytes.transpose()?.unwrap_or_default());
                let now = mark::run_at(own::clock(platform, CLOCK_REALTIME)?);
                let run = mark::run_after(now.max(last.unwrap_or_default().run));
                let position = match accepts_rollback {
                    true => Position::default(),
                    false => last?,
                };
                Ok((open(fd, own, position), run))
            }
        }
    }
}

impl Files {
    /// Opens each sealed folder and checks all of it.
    pub fn unseal<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        key: Key,
        keeper: &Keeper,
    ) -> Result<()> {
        for volume in self.in_memory as u8..self.folders.len() as u8 {
            let index = self.book_of(volume);
            let book = &mut self.books[index];
            if book.fd().is_some() {
                let why = "it has its key already";
                return Err(book.fatal(Error::failed(why)));
            }
            let opened = keeper.open(&mut space.platform, book, index - 1, key);
            let (open, run) = opened.map_err(|why| book.fatal(why))?;
            recover(book.open(&mut self.pool, space, open, run))?
                .map_err(|errno| book.fatal(errno.into()))?;
            // A crash leaves the files that were open and had no name.
            self.with(space, volume, |volume| volume.sweep())?;
        }
        Ok(())
    }

    /// Makes ready for a new process, or a new runtime.
    pub fn share<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        if self.is_shared() {
            return self.alone(space, |_, _| Ok(()));
        }
        let scratch = self.scratch(&mut space.platform)?;
        self.books[0].publish(space, scratch.journal)
    }

    /// For the next runtime, in which the descriptors of `closed` are gone.
    pub fn handover(&self, closed: impl Iterator<Item = Inode>) -> Option<Shared> {
        let claims = self.mappings.iter().map(|own| locks::claim(own.inode));
        let claims = claims.chain(self.mappings.first().map(|_| locks::ANY_CLAIM));
        Some(Shared {
            journals: self.books.iter().map(Book::handover).collect(),
            stand_ins: self.scratch?.stand_ins,
            unlock: closed.map(locks::records).chain(claims).collect(),
        })
    }

    pub fn inherit(&mut self, platform: &mut impl Platform, shared: Shared) -> Result<()> {
        for (book, journal) in self.books.iter_mut().zip(shared.journals) {
            journal.into_iter().for_each(|journal| book.attach(journal));
        }
        let Some(journal) = self.books[0].fd() else {
            return Ok(());
        };
        let stand_ins = shared.stand_ins;
        self.scratch = Some(Scratch { journal, stand_ins });
        shared.unlock.into_iter().try_for_each(|range| {
            let unlock = Lock::new(F_UNLCK, range);
            unlock.send(platform, journal, F_SETLK).map(drop)
        })
    }

    /// Keeps a copy of what is in memory, and leaves the rest to the other processes. Each
    /// description needs a new stand-in afterwards.
    pub fn detach<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        for fd in Vec::from_iter(self.own_descriptors()) {
            file::close(&mut space.platform, fd);
        }
        self.books.iter_mut().for_each(Book::detach);
        self.scratch = None;
        self.disown_mappings(space, self.in_memory as u8)?;
        self.renew_claims(space)
    }
}
