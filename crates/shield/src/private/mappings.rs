//! Shared mappings. Each is a copy in the program's memory that is kept in step with its file,
//! which works within one process only. So the process claims the file, and others are refused.

use alloc::vec::Vec;
use core::ops::Range;

use abi::{
    calls::Errno,
    inherited::Inode,
    layout::{PAGE_SIZE, page_floor},
};
use linux_raw_sys::general::{F_RDLCK, F_UNLCK, F_WRLCK};
use platform::Platform;
use space::NewMapping;

use super::{Files, Lock, Volume, locks, pages::PAGE};
use crate::{
    error::{Result, ensure, recover},
    memory::Space,
};

const ALL: Range<u64> = 0..u64::MAX;

#[derive(Clone)]
pub struct Mapping {
    pub inode: Inode,
    addresses: Range<u64>,
    offset: u64,
    writable: bool,
}

impl Mapping {
    /// The part of `offsets` that it shows.
    fn part(&self, offsets: &Range<u64>) -> Range<u64> {
        let end = self.offset + (self.addresses.end - self.addresses.start);
        common(&(self.offset..end), offsets)
    }

    fn address(&self, offset: u64) -> u64 {
        self.addresses.start + (offset - self.offset)
    }

    fn cut(&self, addresses: &Range<u64>) -> Option<Self> {
        let addresses = common(&self.addresses, addresses);
        (!addresses.is_empty()).then(|| Self {
            offset: self.offset + (addresses.start - self.addresses.start),
            addresses,
            ..*self
        })
    }
}

fn common(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Files {
    fn mapped_in(&self, addresses: &Range<u64>) -> Vec<Mapping> {
        let parts = self.mappings.iter().filter_map(|own| own.cut(addresses));
        parts.collect()
    }

    pub fn is_mapped(&self, addresses: &Range<u64>) -> bool {
        !self.mapped_in(addresses).is_empty()
    }

    pub fn may_become_writable(&self, addresses: &Range<u64>) -> bool {
        self.mapped_in(addresses).iter().all(|own| own.writable)
    }

    /// Brings files up to date with what is mapped at `addresses`.
    pub fn write_back<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        addresses: &Range<u64>,
        sync: bool,
    ) -> Result<()> {
        self.mapped_in(addresses).into_iter().try_for_each(|own| {
            self.with(space, own.inode.volume, |volume| match sync {
                true => volume.sync(),
                false => volume.write_back(own.inode.node, own.part(&ALL)),
            })
        })
    }

    /// After `addresses` were unmapped.
    pub fn unmapped<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        addresses: &Range<u64>,
    ) -> Result<()> {
        let gone = self.mapped_in(addresses);
        let sides = [0..addresses.start, addresses.end..u64::MAX];
        self.mappings = sides.iter().flat_map(|side| self.mapped_in(side)).collect();
        gone.into_iter().try_for_each(|Mapping { inode, .. }| {
            self.with(space, inode.volume, |volume| {
                volume.renew_claim(inode.node)?;
                volume.drop_if_unused(inode.node)
            })
        })
    }

    /// In a forked child, whose copies of the volumes from `first` on would go stale: a touch must
    /// fault instead.
    pub fn disown_mappings<P: Platform>(&mut self, space: &mut Space<P>, first: u8) -> Result<()> {
        let mut lost = self
            .mappings
            .extract_if(.., |own| own.inode.volume >= first);
        lost.try_for_each(|own| space.map(own.addresses, NewMapping::default()))
    }

    pub(super) fn renew_claims<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        let mut mappings = self.mappings.clone().into_iter();
        mappings.try_for_each(|Mapping { inode, .. }| {
            self.with(space, inode.volume, |volume| volume.renew_claim(inode.node))
        })
    }
}

impl<P: Platform> Volume<'_, P> {
    /// Makes the fresh memory at `addresses` show a file from `offset`.
    pub fn map(
        &mut self,
        node: u64,
        addresses: Range<u64>,
        offset: u64,
        writable: bool,
    ) -> Result<()> {
        let new = Mapping {
            inode: self.inode(node),
            addresses,
            offset,
            writable,
        };
        let offsets = new.part(&ALL);
        let others = self.showing(node, &offsets);
        let coherent = others.iter().all(|(own, _)| !own.writable && !writable);
        ensure(coherent, Errno::EBUSY)?;
        self.ensure_unclaimed(node, writable)?;

        let mut page = [0; PAGE];
        for at in (offset..offsets.end.min(self.size(node)?)).step_by(PAGE) {
            let length = self.fetch(node, at, &mut page)?;
            self.space.force(new.address(at), &page[..length])?;
        }
        self.files.mappings.push(new);
        let claimed = self.renew_claim(node);
        claimed.inspect_err(|_| _ = self.files.mappings.pop())
    }

    pub(super) fn is_mapped(&mut self, node: u64) -> Result<bool> {
        Ok(!self.showing(node, &ALL).is_empty() || self.is_claimed(node, true)?)
    }

    /// Stores the pages at `offsets` that the program has changed in a mapping.
    pub(super) fn write_back(&mut self, node: u64, offsets: Range<u64>) -> Result<()> {
        let offsets = page_floor(offsets.start)..offsets.end.min(self.size(node)?);
        let mappings = self.showing(node, &offsets).into_iter();
        for (mapping, part) in mappings.filter(|(own, _)| own.writable) {
            let (mut stored, mut mapped) = ([0; PAGE], [0; PAGE]);
            for at in part.step_by(PAGE) {
                let length = self.fetch(node, at, &mut stored)?;
                let mapped = &mut mapped[..length];
                // A page that cannot be read was written back when it became so.
                let readable = recover(self.space.read(mapping.address(at), mapped))?.is_ok();
                if readable && *mapped != stored[..length] {
                    self.store(node, at, mapped)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn write_back_all(&mut self) -> Result<()> {
        let mut mappings = self.files.mappings.clone();
        mappings.retain(|own| own.inode.volume == self.number);
        (mappings.iter()).try_for_each(|own| self.write_back(own.inode.node, own.part(&ALL)))
    }

    /// Has the mappings show what was written at `offset`.
    pub(super) fn show(&mut self, node: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        let mappings = self.showing(node, &(offset..offset + bytes.len() as u64));
        mappings.into_iter().try_for_each(|(mapping, part)| {
            let bytes = &bytes[(part.start - offset) as usize..(part.end - offset) as usize];
            self.space.force(mapping.address(part.start), bytes)
        })
    }

    pub(super) fn show_zeros(&mut self, node: u64, offsets: Range<u64>) -> Result<()> {
        for (mapping, part) in self.showing(node, &offsets) {
            for at in part.clone().step_by(PAGE) {
                let length = PAGE_SIZE.min(part.end - at) as usize;
                self.space
                    .force(mapping.address(at), &[0; PAGE][..length])?;
            }
        }
        Ok(())
    }

    fn showing(&self, node: u64, offsets: &Range<u64>) -> Vec<(Mapping, Range<u64>)> {
        let mappings = self.files.mappings.iter();
        mappings
            .filter(|own| own.inode.node == node)
            .map(|own| (own.clone(), own.part(offsets)))
            .filter(|(_, part)| !part.is_empty())
            .collect()
    }

    fn renew_claim(&mut self, node: u64) -> Result<()> {
        let mappings = self.showing(node, &ALL);
        let kind = match mappings.iter().map(|(own, _)| own.writable).max() {
            Some(true) => F_WRLCK,
            Some(false) => F_RDLCK,
            None => F_UNLCK,
        };
        let any = if self.files.mappings.is_empty() {
            F_UNLCK
        } else {
            F_RDLCK
        };
        self.set_lock(Lock::new(any, locks::ANY_CLAIM))?;
        self.set_lock(Lock::new(kind, locks::claim(self.inode(node))))
    }
}
