//! A tree, and the journal through which the host stores it or other processes follow it.

use alloc::{format, string::String, vec::Vec};

use abi::{inherited::OpenJournal, link::Kind};
use platform::Platform;
use trust::{
    protocol,
    sealing::{Change, Disk, Journal, Key, Position, Window, mark},
};

use super::{
    disk::HostFile,
    pages::Pool,
    room::{Room, Shelf},
    tree::Tree,
};
use crate::{
    error::{Error, Result, describe, recover},
    memory::Space,
};

pub struct Book {
    pub tree: Tree,
    roots: u64,
    /// The path of a sealed folder, and its place among them. `None` for the run's own book.
    sealed: Option<(Vec<u8>, u8)>,
    stored: Option<Stored>,
    /// Whether it was ever followed to its end.
    is_read: bool,
    /// This process has changed a sealed folder since it last marked it.
    is_unmarked: bool,
}

struct Stored {
    fd: i32,
    key: Key,
    mark: Option<i32>,
    journal: Journal,
    room: Room,
}

impl Book {
    pub fn new(roots: u64, sealed: Option<(Vec<u8>, u8)>) -> Self {
        Self {
            tree: Tree::new(roots),
            roots,
            sealed,
            stored: None,
            is_read: false,
            is_unmarked: false,
        }
    }

    pub fn folder(&self) -> &[u8] {
        self.sealed.as_ref().map_or(&[], |(folder, _)| folder)
    }

    /// What its journal is bound to.
    pub fn name(&self) -> &[u8] {
        (abi::path::names(self.folder()).next_back()).unwrap_or_default()
    }

    pub fn fd(&self) -> Option<i32> {
        self.stored.as_ref().map(|stored| stored.fd)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = i32> {
        let stored = self.stored.iter();
        stored.flat_map(|own| [Some(own.fd), own.mark]).flatten()
    }

    pub fn is_unmarked(&self) -> bool {
        self.is_unmarked && self.stored.is_some()
    }

    pub fn attach(&mut self, open: OpenJournal) {
        self.hold(Journal::new(&open.key, self.name(), open.position), open);
    }

    /// Starts the run `run` on a sealed folder. The position is its mark.
    pub fn open<P: Platform>(
        &mut self,
        pool: &mut Pool,
        space: &mut Space<P>,
        open: OpenJournal,
        run: [u8; 16],
    ) -> Result<()> {
        self.hold(
            Journal::from_mark(&open.key, self.name(), open.position),
            open,
        );
        self.follow(pool, space, false)?;
        (self.stored.iter_mut()).for_each(|own| own.journal.begin(run));
        self.sync(&mut space.platform)?;
        // A name that a crash let a later run take again would not tell the two apart.
        let mark = self.stored.as_ref().and_then(|own| own.mark);
        mark.map_or(Ok(()), |fd| HostFile(&mut space.platform, fd).sync())
    }

    fn hold(&mut self, journal: Journal, OpenJournal { fd, key, mark, .. }: OpenJournal) {
        self.stored = Some(Stored {
            fd,
            key,
            mark,
            journal,
            room: Room::default(),
        });
        self.is_read = false;
    }

    /// Keeps the tree, and lets go of the journal.
    pub fn detach(&mut self) {
        self.stored = None;
    }

    pub fn handover(&self) -> Option<OpenJournal> {
        self.stored.as_ref().map(|stored| OpenJournal {
            fd: stored.fd,
            key: stored.key,
            mark: stored.mark,
            position: stored.journal.position(),
        })
    }

    /// Applies what the journal has gained, if it is `shared` or unread.
    pub fn follow<P: Platform>(
        &mut self,
        pool: &mut Pool,
        space: &mut Space<P>,
        shared: bool,
    ) -> Result<()> {
        let stale = shared || !self.is_read;
        let Some(own) = self.stored.as_mut().filter(|_| stale) else {
            return Ok(());
        };
        let mut follow = || {
            let journal = &mut own.journal;
            if journal.refresh(&mut HostFile(&mut space.platform, own.fd))? {
                core::mem::replace(&mut self.tree, Tree::new(self.roots)).release(pool);
                own.room = Room::default();
            }
            let mut window = Window::default();
            loop {
                let is_leftover = journal.is_at_leftover();
                let disk = &mut HostFile(&mut space.platform, own.fd);
                let Some(mut payload) = journal.next(disk, &mut window)? else {
                    return Ok(());
                };
                while let Some(change) = Change::decode(&mut payload)? {
                    match is_leftover {
                        true => self.tree.salvage(pool, space, change),
                        false => self.tree.apply(pool, space, change),
                    }?;
                }
            }
        };
        follow().map_err(|error| self.fatal(error))?;
        self.is_read = true;
        Ok(())
    }

    /// Makes `changes` happen together. An error number means that none did.
    pub fn commit<P: Platform>(
        &mut self,
        pool: &mut Pool,
        space: &mut Space<P>,
        changes: &[Change],
    ) -> Result<()> {
        if let Some(mut shelf) = self.shelf(space) {
            let mut payload = Vec::new();
            changes
                .iter()
                .for_each(|change| change.encode(&mut payload));
            let made = shelf.make_room(payload.len() as u64, changes.iter().any(deletes));
            let disk = &mut HostFile(&mut shelf.space.platform, shelf.fd);
            let appended = made.and_then(|()| shelf.journal.append(disk, &payload));
            recover(appended).map_err(|end| self.fatal(end))??;
        }
        let before = self.tree.lean_size();
        changes
            .iter()
            .try_for_each(|&change| self.tree.apply(pool, space, change))
            .map_err(|error| self.fatal(error))?;
        if let Some(own) = self.stored.as_mut().filter(|_| self.sealed.is_some()) {
            own.room.freed += before.saturating_sub(self.tree.lean_size());
            self.is_unmarked = true;
        }
        Ok(())
    }

    /// Makes a sealed folder durable, and only then moves its mark, so no crash leaves that ahead.
    pub fn sync(&mut self, platform: &mut impl Platform) -> Result<()> {
        let (Some(own), Some((_, place))) = (&mut self.stored, &self.sealed) else {
            return Ok(());
        };
        let synced = own.journal.sync(&mut HostFile(platform, own.fd));
        let marked = synced.and_then(|()| own.keep_mark(platform, *place));
        recover(marked).map_err(|end| self.fatal(end))??;
        self.is_unmarked = false;
        Ok(())
    }

    /// Whether the journal should be shortened now.
    pub fn is_due<P: Platform>(&mut self, space: &mut Space<P>) -> Result<bool> {
        (self.shelf(space)).map_or(Ok(false), |mut shelf| shelf.is_due())
    }

    pub fn shorten<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        let shortened = (self.shelf(space)).map_or(Ok(()), |mut shelf| shelf.shorten());
        shortened.map_err(|error| self.fatal(error))
    }

    /// Writes the tree to a journal that is new.
    pub fn publish<P: Platform>(&mut self, space: &mut Space<P>, fd: i32) -> Result<()> {
        self.attach(OpenJournal {
            fd,
            key: space.platform.entropy(),
            mark: None,
            position: Position::default(),
        });
        self.is_read = true;
        let published = self.shelf(space).map_or(Ok(()), |mut shelf| {
            (shelf.journal).refresh(&mut HostFile(&mut shelf.space.platform, fd))?;
            shelf.rewrite()
        });
        published.inspect_err(|_| self.detach())
    }

    /// The end of the run, for an error that leaves the tree in doubt.
    pub fn fatal(&self, error: Error) -> Error {
        let why = match error {
            Error::Errno(errno) => describe(errno).into(),
            Error::End(end) => end.message.unwrap_or_default(),
        };
        let what = match String::from_utf8_lossy(self.folder()) {
            folder if folder.is_empty() => "the private files that processes share".into(),
            folder => format!("the sealed folder {folder:?}"),
        };
        Error::failed(format!("cannot use {what}: {why}"))
    }

    fn shelf<'a, P>(&'a mut self, space: &'a mut Space<P>) -> Option<Shelf<'a, P>> {
        self.stored.as_mut().map(|own| Shelf {
            tree: &self.tree,
            journal: &mut own.journal,
            room: &mut own.room,
            space,
            fd: own.fd,
            is_sealed: self.sealed.is_some(),
        })
    }
}

impl Stored {
    fn keep_mark(&self, platform: &mut impl Platform, place: u8) -> Result<()> {
        let position = self.journal.position();
        if let Some(fd) = self.mark {
            let bytes = mark::to_file(&self.key, &position, platform.entropy())?;
            HostFile(platform, fd).write(0, &bytes)?;
        } else if let Some(link) = platform.link() {
            let sent = link.send(Kind::Mark, &protocol::encode(&(place, position)), true);
            sent.map_err(|_| Error::failed("the monitor is out of reach"))?;
        }
        Ok(())
    }
}

fn deletes(change: &Change) -> bool {
    matches!(
        change,
        Change::Name { node: None, .. } | Change::Drop { .. } | Change::Resize { .. }
    )
}
