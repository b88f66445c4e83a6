//! Open files. Linux gives each a stand-in, so that descriptors are numbered, copied and
//! inherited as ever, and the stand-in holds a lock that tells others whether it still exists.

use alloc::{collections::BTreeMap, format, vec::Vec};

use abi::{
    calls::{Errno, Sysno},
    inherited::Handle,
};
use linux_raw_sys::general::*;
use platform::Platform;
use trust::sealing::{Change, Description};

use super::{Files, Lock, Volume, locks};
use crate::{
    error::{Result, recover},
    own::{self, Own, file},
};

/// Flags that matter only while a file is being opened.
const PASSING: u32 = O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC;

impl Files {
    /// A new descriptor for the description `id`. `flags` may have `O_CLOEXEC`.
    pub fn stand_in(&mut self, platform: &mut impl Platform, id: u64, flags: u32) -> Result<i32> {
        let path = format!("/proc/self/fd/{}", self.scratch(platform)?.stand_ins);
        let flags = Own::Int((O_RDWR | flags & O_CLOEXEC).into());
        let args = &mut [Own::Path(path.as_bytes()), flags];
        let fd = own::call(platform, Sysno::open, args, i32::MAX as u64)? as i32;
        let locked = Lock::new(F_RDLCK, locks::sign_of_life(id)).send(platform, fd, F_OFD_SETLK);
        locked.inspect_err(|_| file::close(platform, fd))?;
        Ok(fd)
    }
}

impl<P: Platform> Volume<'_, P> {
    /// Opens the node that `prepare` gives, once it is sure that there is a descriptor for it.
    pub fn open(
        &mut self,
        flags: u32,
        prepare: impl FnOnce(&mut Self) -> Result<u64>,
    ) -> Result<(i32, Handle)> {
        if self.descriptions().len() > self.files.prune_at {
            self.sweep()?;
            self.files.prune_at = 2 * self.descriptions().len() + 32;
        }
        let id = self.random();
        let fd = self.files.stand_in(&mut self.space.platform, id, flags)?;
        let opened = prepare(self).and_then(|node| {
            let description = Description {
                volume: self.number,
                node,
                flags: flags & !PASSING | O_LARGEFILE,
                offset: 0,
            };
            self.note(Change::Open { id, description })?;
            Ok(Handle {
                description: id,
                inode: self.inode(node),
            })
        });
        let handle = opened.inspect_err(|_| file::close(&mut self.space.platform, fd))?;
        Ok((fd, handle))
    }

    pub fn description(&self, handle: Handle) -> Result<Description> {
        let found = self.descriptions().get(&handle.description);
        let found = found.filter(|own| self.tree().nodes.contains_key(&own.node));
        Ok(*found.ok_or(Errno::ESTALE)?)
    }

    pub fn update(&mut self, handle: Handle, description: Description) -> Result<()> {
        if self.description(handle)? == description {
            return Ok(());
        }
        let id = handle.description;
        self.note(Change::Open { id, description })
    }

    /// After Linux has closed a descriptor, which was this process's last if `is_last`.
    pub fn closed(&mut self, handle: Handle, is_last: bool) -> Result<()> {
        let (id, node) = (handle.description, handle.inode.node);
        self.set_lock(Lock::new(F_UNLCK, locks::records(handle.inode)))?;
        if is_last && !(self.files.is_shared() && self.exists(id)?) {
            self.note(Change::Close { id })?;
        }
        self.drop_if_unused(node)
    }

    pub(super) fn is_in_use(&mut self, node: u64) -> Result<bool> {
        let descriptions = self.descriptions().iter();
        let own = descriptions.filter(|(_, own)| own.node == node);
        let ids = Vec::from_iter(own.map(|(&id, _)| id));
        Ok(self.prune(ids)? > 0 || self.is_mapped(node)?)
    }

    pub(super) fn drop_if_unused(&mut self, node: u64) -> Result<()> {
        let nameless = self.node(node).is_ok_and(|own| own.links == 0);
        if nameless && !self.is_in_use(node)? {
            // A full disk leaves it to the next sweep.
            _ = recover(self.commit(&[Change::Drop { node }]))?;
        }
        Ok(())
    }

    /// Forgets what processes had open when they ended.
    pub(super) fn sweep(&mut self) -> Result<()> {
        self.prune(self.descriptions().keys().copied().collect())?;
        let nameless = self.tree().nodes.iter().filter(|(_, own)| own.links == 0);
        let nameless = Vec::from_iter(nameless.map(|(&node, _)| node));
        nameless
            .into_iter()
            .try_for_each(|node| self.drop_if_unused(node))
    }

    fn descriptions(&self) -> &BTreeMap<u64, Description> {
        &self.files.books[0].tree.descriptions
    }

    fn note(&mut self, change: Change) -> Result<()> {
        self.files.books[0].commit(&mut self.files.pool, self.space, &[change])
    }

    /// Closes those of `ids` that no process holds, and counts the others.
    fn prune(&mut self, ids: Vec<u64>) -> Result<usize> {
        let mut left = ids.len();
        for id in ids {
            if !self.exists(id)? {
                self.note(Change::Close { id })?;
                left -= 1;
            }
        }
        Ok(left)
    }

    fn exists(&mut self, id: u64) -> Result<bool> {
        let platform = &mut self.space.platform;
        let stand_ins = self.files.scratch(platform)?.stand_ins;
        let probe =
            Lock::new(F_WRLCK, locks::sign_of_life(id)).send(platform, stand_ins, F_OFD_GETLK)?;
        Ok(probe.is_held())
    }
}
