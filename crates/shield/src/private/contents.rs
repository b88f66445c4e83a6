//! Reading, writing and resizing files, and listing folders.

use alloc::vec::Vec;

use abi::{calls::Errno, layout::PAGE_SIZE};
use linux_raw_sys::general::{DT_DIR, DT_REG};
use platform::Platform;
use trust::sealing::Change;
use zerocopy::IntoBytes;

use super::{Files, Volume};
use crate::{
    error::{Result, ensure},
    memory::Space,
};

/// What one read or write takes. A crash keeps or loses a write of this size whole.
pub const MOST_AT_ONCE: usize = 256 << 10;
/// With its holes.
const LARGEST_FILE: u64 = 1 << 40;
/// Of a `linux_dirent64`, before its name.
const ENTRY_HEAD: usize = 19;

impl Files {
    /// Syncs each sealed folder that is open.
    pub fn sync<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        for volume in self.in_memory as u8..self.folders.len() as u8 {
            if self.books[self.book_of(volume)].fd().is_some() {
                self.with(space, volume, |volume| volume.sync())?;
            }
        }
        Ok(())
    }

    /// Before this runtime goes: syncs the sealed folders that it has changed, which marks them.
    pub fn mark<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        for volume in self.in_memory as u8..self.folders.len() as u8 {
            let index = self.book_of(volume);
            if self.books[index].is_unmarked() {
                self.with(space, volume, |volume| {
                    volume.files.books[index].sync(&mut volume.space.platform)
                })?;
            }
        }
        Ok(())
    }
}

impl<P: Platform> Volume<'_, P> {
    pub fn size(&self, node: u64) -> Result<u64> {
        Ok(self.node(node)?.content.size)
    }

    pub fn read(&mut self, node: u64, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        ensure(!self.is_folder(node)?, Errno::EISDIR)?;
        self.ensure_unclaimed(node, false)?;
        self.write_back(node, offset..offset.saturating_add(buffer.len() as u64))?;
        self.fetch(node, offset, buffer)
    }

    pub fn write(&mut self, node: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        self.ensure_unclaimed(node, true)?;
        self.store(node, offset, bytes)?;
        self.show(node, offset, bytes)
    }

    pub fn resize(&mut self, node: u64, size: u64) -> Result<()> {
        ensure(!self.is_folder(node)?, Errno::EISDIR)?;
        ensure(size <= LARGEST_FILE, Errno::EFBIG)?;
        self.ensure_unclaimed(node, true)?;
        let old = self.size(node)?;
        let changes = [Change::Resize { node, size }, self.modified(node)?];
        self.commit(&changes)?;
        // A program cannot have written to a mapping's pages past the end.
        self.show_zeros(
            node,
            size.min(old)..size.max(old).min(old.next_multiple_of(PAGE_SIZE)),
        )
    }

    /// Makes every change to this volume durable, those through mappings too.
    pub fn sync(&mut self) -> Result<()> {
        self.write_back_all()?;
        let index = self.files.book_of(self.number);
        self.files.books[index].sync(&mut self.space.platform)
    }

    /// What `getdents64` gives from `offset` on, and the offset after that.
    pub fn list(&self, folder: u64, mut offset: u64, room: usize) -> Result<(Vec<u8>, u64)> {
        let own = self.node(folder)?;
        ensure(own.is_folder(), Errno::ENOTDIR)?;
        ensure(own.links > 0, Errno::ENOENT)?;
        let dots: [(u64, &[u8], u64); 2] = [(0, b".", folder), (1, b"..", own.parent.0)];
        let named = own.entries.range(offset..);
        let named = named.map(|(&cookie, (name, node))| (cookie, &name[..], *node));
        let mut listing = Vec::new();
        for (cookie, name, node) in dots.into_iter().skip(offset.min(2) as usize).chain(named) {
            let length = (ENTRY_HEAD + name.len() + 1).next_multiple_of(8);
            let end = listing.len() + length;
            if end > room {
                ensure(!listing.is_empty(), Errno::EINVAL)?;
                break;
            }
            offset = cookie + 1;
            let kind = if self.is_folder(node)? {
                DT_DIR
            } else {
                DT_REG
            };
            listing.extend([node, offset].as_bytes());
            listing.extend((length as u16).to_le_bytes());
            listing.push(kind as u8);
            listing.extend(name);
            listing.resize(end, 0);
        }
        Ok((listing, offset))
    }

    /// Reads without a look at mappings.
    pub(super) fn fetch(&mut self, node: u64, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let tree = &self.files.books[self.files.book_of(self.number)].tree;
        let own = tree.nodes.get(&node).ok_or(Errno::ESTALE)?;
        own.content.read(self.space, offset, buffer)
    }

    /// Writes without a look at mappings.
    pub(super) fn store(&mut self, node: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        let fits = offset.saturating_add(bytes.len() as u64) <= LARGEST_FILE;
        ensure(fits, Errno::EFBIG)?;
        self.ensure_room(self.node(node)?.content.growth(offset, bytes.len()))?;
        let write = Change::Write {
            node,
            offset,
            bytes,
        };
        let changes = [write, self.modified(node)?];
        self.commit(&changes)
    }
}
