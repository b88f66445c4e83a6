//! Finding, making, moving and removing names.

use alloc::{vec, vec::Vec};
use core::ops::RangeInclusive;

use abi::{
    calls::{Errno, Sysno},
    path,
};
use linux_raw_sys::general::{RENAME_EXCHANGE, RENAME_NOREPLACE, W_OK, X_OK};
use platform::Platform;
use trust::sealing::{Change, Times};

use super::{Volume, locks, tree::cookie};
use crate::{
    error::{Result, ensure},
    own,
};

pub const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4095;

/// Where a path leads, whether or not anything is there.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    folder: u64,
    /// Empty for the root.
    name: &'a [u8],
    pub node: Option<u64>,
}

impl Entry<'_> {
    pub fn existing(&self) -> Result<u64> {
        Ok(self.node.ok_or(Errno::ENOENT)?)
    }

    fn naming(&self, node: Option<u64>) -> Change<'_> {
        let Self { folder, name, .. } = *self;
        Change::Name { folder, name, node }
    }
}

impl<P: Platform> Volume<'_, P> {
    /// `path` starts at the volume's root.
    pub fn find<'a>(&mut self, path: &'a [u8]) -> Result<Entry<'a>> {
        let root = self.files.root(self.number).node;
        let mut entry = Entry {
            folder: root,
            name: b"",
            node: Some(root),
        };
        for name in path::names(path) {
            let folder = entry.existing()?;
            ensure(self.is_folder(folder)?, Errno::ENOTDIR)?;
            self.permit(folder, X_OK)?;
            ensure(name.len() <= LONGEST_NAME, Errno::ENAMETOOLONG)?;
            let node = self.node(folder)?.find(name);
            entry = Entry { folder, name, node };
        }
        Ok(entry)
    }

    pub fn is_folder(&self, node: u64) -> Result<bool> {
        Ok(self.node(node)?.is_folder())
    }

    /// The whole path of a node, by the name that it was given last.
    pub fn path_of(&self, mut node: u64) -> Result<Vec<u8>> {
        let mut path = Vec::new();
        while node != self.files.root(self.number).node {
            let (folder, cookie) = self.node(node)?.parent;
            let entry = self.node(folder)?.entries.get(&cookie);
            let (name, _) = entry.filter(|(_, own)| *own == node).ok_or(Errno::ENOENT)?;
            path = [b"/", &name[..], &path].concat();
            ensure(path.len() <= LONGEST_PATH, Errno::ENAMETOOLONG)?;
            node = folder;
        }
        Ok([&self.files.folders[usize::from(self.number)][..], &path].concat())
    }

    /// Every file is the program's own, so the owner's bits count.
    pub fn permit(&mut self, node: u64, need: u32) -> Result<()> {
        let own = self.node(node)?;
        // No private file can be executed.
        ensure(need & X_OK == 0 || own.is_folder(), Errno::EACCES)?;
        let allowed = need & !(own.mode >> 6) == 0
            || own::simple(&mut self.space.platform, Sysno::geteuid, [])? == 0;
        ensure(allowed, Errno::EACCES)
    }

    /// A node without a name, if there is no `entry`.
    pub fn create(&mut self, entry: Option<&Entry>, mode: u32) -> Result<u64> {
        self.ensure_room(1)?;
        let node = loop {
            let node = self.random() >> 1;
            let is_free = |span: RangeInclusive<u64>| {
                let mut books = self.files.books.iter();
                books.all(|book| book.tree.nodes.range(span.clone()).next().is_none())
            };
            if locks::sharing_span_with(node).is_some_and(is_free) {
                break node;
            }
        };
        let now = self.now()?;
        let times = Times {
            accessed: now,
            modified: now,
            changed: now,
        };
        let mut changes = vec![Change::Node { node, mode, times }];
        if let Some(entry) = entry {
            ensure(entry.node.is_none(), Errno::EEXIST)?;
            changes.extend([self.prepare(entry)?, entry.naming(Some(node))]);
        }
        self.commit(&changes).map(|()| node)
    }

    pub fn link(&mut self, node: u64, entry: &Entry) -> Result<()> {
        ensure(entry.node.is_none(), Errno::EEXIST)?;
        ensure(!self.is_folder(node)?, Errno::EPERM)?;
        self.ensure_room(1)?;
        let changes = [self.prepare(entry)?, entry.naming(Some(node))];
        self.commit(&changes)
    }

    pub fn remove(&mut self, entry: &Entry, as_folder: bool) -> Result<()> {
        let node = entry.existing()?;
        self.ensure_removable(node, as_folder)?;
        let mut changes = vec![self.prepare(entry)?, entry.naming(None)];
        changes.extend(self.losing_name(node)?);
        self.commit(&changes)
    }

    pub fn rename(&mut self, from: &Entry, to: &Entry, flags: u32) -> Result<()> {
        let node = from.existing()?;
        match flags {
            0 => {}
            RENAME_NOREPLACE => ensure(to.node.is_none(), Errno::EEXIST)?,
            RENAME_EXCHANGE => ensure(!self.holds(to.existing()?, from.folder)?, Errno::EINVAL)?,
            _ => return Err(Errno::EINVAL.into()),
        }
        if to.node == Some(node) {
            return Ok(());
        }
        let mut changes = vec![self.prepare(from)?, self.prepare(to)?];
        ensure(!self.holds(node, to.folder)?, Errno::EINVAL)?;
        let (swapped, replaced) = match flags {
            RENAME_EXCHANGE => (to.node, None),
            _ => (None, to.node),
        };
        changes.extend([from.naming(swapped), to.naming(Some(node))]);
        if let Some(old) = replaced {
            self.ensure_removable(old, self.is_folder(node)?)?;
            changes.extend(self.losing_name(old)?);
        }
        self.commit(&changes)
    }

    /// Checks that an entry may change, and gives the change to its folder's times.
    fn prepare(&mut self, entry: &Entry) -> Result<Change<'static>> {
        // The root is as a mount point.
        ensure(!entry.name.is_empty(), Errno::EBUSY)?;
        self.permit(entry.folder, W_OK)?;
        let taken = (self.node(entry.folder)?.entries).contains_key(&cookie(entry.name));
        ensure(taken == entry.node.is_some(), Errno::ENOSPC)?;
        self.modified(entry.folder)
    }

    fn ensure_removable(&self, node: u64, as_folder: bool) -> Result<()> {
        let own = self.node(node)?;
        match (own.is_folder(), as_folder) {
            (true, false) => Err(Errno::EISDIR.into()),
            (false, true) => Err(Errno::ENOTDIR.into()),
            _ => ensure(own.entries.is_empty(), Errno::ENOTEMPTY),
        }
    }

    /// A node goes with its last name, unless it is open or mapped.
    fn losing_name(&mut self, node: u64) -> Result<Option<Change<'static>>> {
        let goes = self.node(node)?.links == 1 && !self.is_in_use(node)?;
        Ok(goes.then_some(Change::Drop { node }))
    }

    /// Whether `folder` is `outer` or lies in it.
    fn holds(&self, outer: u64, mut folder: u64) -> Result<bool> {
        for _ in 0..LONGEST_PATH {
            let (parent, _) = self.node(folder)?.parent;
            if folder == outer || folder == parent {
                return Ok(folder == outer);
            }
            folder = parent;
        }
        Err(Errno::ENAMETOOLONG.into())
    }
}
