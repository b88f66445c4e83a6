//! Which bytes of memory depend on the secret.

use std::ops::Range;

use abi::layout::{PAGE_SIZE, page_floor};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::registers::first;

/// A bit for each byte of a page.
type Bits = [u64; PAGE_SIZE as usize / 64];

/// It takes memory only for pages on which an instruction or a call has left taint.
#[derive(Default)]
pub struct Shadow {
    pages: FxHashMap<u64, Box<Bits>>,
    /// Pages that are tainted throughout, unless they have bits of their own.
    filled: RangeSet<u64>,
}

impl Shadow {
    /// A bit for each of `size` bytes, which are at most 64.
    #[inline]
    pub fn get(&self, address: u64, size: usize) -> u64 {
        let skip = address as usize % 64;
        let mut bits = self.word(address) >> skip;
        if skip + size > 64 {
            bits |= self.word(address.wrapping_add(64)) << (64 - skip);
        }
        bits & first(size)
    }

    #[inline]
    pub fn set(&mut self, address: u64, size: usize, bits: u64) {
        let (skip, all) = (address as usize % 64, first(size));
        self.change(address, all << skip, bits << skip);
        if skip + size > 64 {
            let rest = 64 - skip;
            self.change(address.wrapping_add(64), all >> rest, bits >> rest);
        }
    }

    pub fn any(&self, range: Range<u64>) -> bool {
        words(range).any(|(at, size)| self.get(at, size) != 0)
    }

    pub fn fill(&mut self, range: Range<u64>, tainted: bool) {
        let bits = if tainted { u64::MAX } else { 0 };
        words(range).for_each(|(at, size)| self.set(at, size, bits));
    }

    /// The same for whole pages, however many.
    pub fn fill_pages(&mut self, range: Range<u64>, tainted: bool) {
        self.take(&range);
        match tainted {
            _ if range.is_empty() => {}
            true => self.filled.insert(range),
            false => self.filled.remove(range),
        }
    }

    /// Moves whole pages. Those that `to` has beyond them are clear.
    pub fn relocate(&mut self, from: Range<u64>, to: Range<u64>) {
        let moved = |address: u64| address.clamp(from.start, from.end) - from.start + to.start;
        let filled = self.filled.overlapping(&from);
        let filled = Vec::from_iter(filled.map(|own| moved(own.start)..moved(own.end)));
        let pages = self.take(&from);
        self.fill_pages(from.clone(), false);
        self.fill_pages(to.clone(), false);
        self.filled.extend(filled);
        (self.pages).extend(pages.into_iter().map(|(page, bits)| (moved(page), bits)));
    }

    fn take(&mut self, range: &Range<u64>) -> Vec<(u64, Box<Bits>)> {
        if (range.end - range.start) / PAGE_SIZE > self.pages.len() as u64 {
            return Vec::from_iter(self.pages.extract_if(|page, _| range.contains(page)));
        }
        let pages = range.clone().step_by(PAGE_SIZE as usize);
        Vec::from_iter(pages.filter_map(|page| self.pages.remove_entry(&page)))
    }

    #[inline]
    fn word(&self, address: u64) -> u64 {
        match self.pages.get(&page_floor(address)) {
            Some(bits) => bits[index(address)],
            None => self.background(address),
        }
    }

    #[inline]
    fn background(&self, address: u64) -> u64 {
        match !self.filled.is_empty() && self.filled.contains(&address) {
            true => u64::MAX,
            false => 0,
        }
    }

    #[inline]
    fn change(&mut self, address: u64, chosen: u64, bits: u64) {
        let changed = |old: u64| old & !chosen | bits & chosen;
        if let Some(page) = self.pages.get_mut(&page_floor(address)) {
            return page[index(address)] = changed(page[index(address)]);
        }
        let old = self.background(address);
        if changed(old) != old {
            let mut page: Box<Bits> = Box::new([old; _]);
            page[index(address)] = changed(old);
            self.pages.insert(page_floor(address), page);
        }
    }
}

#[inline]
fn index(address: u64) -> usize {
    (address % PAGE_SIZE / 64) as usize
}

fn words(range: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let end = range.end;
    (range.step_by(64)).map(move |at| (at, (end - at).min(64) as usize))
}
