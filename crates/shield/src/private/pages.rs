//! The contents of private files, in memory that is defended like the program's own.

use alloc::{collections::BTreeMap, vec::Vec};
use core::ops::Range;

use abi::{calls::Errno, layout::PAGE_SIZE};
use platform::{Access, Platform};
use space::{NewMapping, Zone};

use crate::{error::Result, memory::Space};

pub const PAGE: usize = PAGE_SIZE as usize;
const ZEROS: &[u8] = &[0; PAGE];
const GROWTH: Range<u64> = 64 << 10..16 << 20;

#[derive(Default)]
pub struct Pool {
    /// Mapped, and never used.
    fresh: Range<u64>,
    mapped: u64,
    free: Vec<u64>,
}

/// A sparse file. What its pages hold past its end is zeros.
#[derive(Default)]
pub struct Content {
    pub size: u64,
    /// Addresses, by their page's offset in the file.
    pages: BTreeMap<u64, u64>,
}

impl Pool {
    /// A page of zeros.
    fn take<P: Platform>(&mut self, space: &mut Space<P>) -> Result<u64> {
        if let Some(page) = self.free.pop() {
            space.write(page, ZEROS)?;
            return Ok(page);
        }
        if self.fresh.is_empty() {
            let length = self.mapped.clamp(GROWTH.start, GROWTH.end);
            let start = space.find(Zone::Far, length, PAGE_SIZE);
            let range = start.map(|start| start..start + length);
            let range = range.ok_or(Errno::ENOMEM)?;
            space.map(range.clone(), NewMapping::zeros(Access::WRITE))?;
            (self.fresh, self.mapped) = (range, self.mapped + length);
        }
        self.fresh.start += PAGE_SIZE;
        Ok(self.fresh.start - PAGE_SIZE)
    }
}

impl Content {
    pub fn allocated(&self) -> u64 {
        self.pages.len() as u64 * PAGE_SIZE
    }

    /// What a write would add to [`Self::allocated`].
    pub fn growth(&self, offset: u64, length: usize) -> u64 {
        let missing = parts(offset, length).filter(|(page, ..)| !self.pages.contains_key(page));
        missing.count() as u64 * PAGE_SIZE
    }

    /// The offsets of the pages that are no holes.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.pages.keys().copied()
    }

    /// Gives how much of `buffer` the file fills.
    pub fn read<P: Platform>(
        &self,
        space: &mut Space<P>,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<usize> {
        let length = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (page, within, part) in parts(offset, length) {
            match self.pages.get(&page) {
                Some(address) => space.read(address + within, &mut buffer[part])?,
                None => buffer[part].fill(0),
            }
        }
        Ok(length)
    }

    pub fn write<P: Platform>(
        &mut self,
        pool: &mut Pool,
        space: &mut Space<P>,
        offset: u64,
        bytes: &[u8],
    ) -> Result<()> {
        for (page, within, part) in parts(offset, bytes.len()) {
            let address = match self.pages.get(&page) {
                Some(&address) => address,
                None => *self.pages.entry(page).or_insert(pool.take(space)?),
            };
            space.write(address + within, &bytes[part])?;
        }
        self.size = self.size.max(offset.saturating_add(bytes.len() as u64));
        Ok(())
    }

    pub fn resize<P: Platform>(
        &mut self,
        pool: &mut Pool,
        space: &mut Space<P>,
        size: u64,
    ) -> Result<()> {
        pool.free.extend(self.pages.split_off(&size).into_values());
        let within = size % PAGE_SIZE;
        if let Some(address) = self.pages.get(&(size - within)) {
            space.write(address + within, &ZEROS[within as usize..])?;
        }
        self.size = size;
        Ok(())
    }

    pub fn release(self, pool: &mut Pool) {
        pool.free.extend(self.pages.into_values());
    }
}

/// For each page that a transfer touches: its offset, the offset within it, and its part of the
/// transfer.
fn parts(offset: u64, length: usize) -> impl Iterator<Item = (u64, u64, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let at = offset.checked_add(done as u64).filter(|_| done < length)?;
        let within = at % PAGE_SIZE;
        let part = done..length.min(done + PAGE - within as usize);
        done = part.end;
        Some((at - within, within, part))
    })
}
