//! The guest's page tables, and the protections that Linux has on record.

use std::ops::Range;

use platform::{Access, Backing};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

/// Pages of the program are below this, and plain frames are not.
pub const PAGES: u64 = 1 << 36;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rights {
    pub access: Access,
    pub is_hidden: bool,
    pub is_shared: bool,
}

impl Rights {
    pub fn new(access: Access, backing: Backing) -> Self {
        Self {
            access,
            is_hidden: matches!(backing, Backing::Hidden),
            is_shared: matches!(backing, Backing::Plain { shared: true, .. }),
        }
    }

    pub fn is_plain(self) -> bool {
        !self.is_hidden
    }
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub frame: u64,
    pub is_writable: bool,
}

/// By page.
#[derive(Default)]
pub struct Tables {
    entries: FxHashMap<u64, Entry>,
    rights: RangeMap<u64, Rights>,
}

impl Tables {
    #[inline]
    pub fn entry(&self, page: u64) -> Option<Entry> {
        self.entries.get(&page).copied()
    }

    pub fn rights(&self, page: u64) -> Option<Rights> {
        self.rights.get(&page).copied()
    }

    /// For entries that are made from now on.
    pub fn set_rights(&mut self, pages: Range<u64>, rights: Option<Rights>) {
        match rights {
            _ if pages.is_empty() => {}
            Some(rights) => self.rights.insert(pages, rights),
            None => self.rights.remove(pages),
        }
    }

    pub fn map(&mut self, page: u64, frame: u64) {
        let is_writable = self.rights(page).is_some_and(|rights| rights.access.write);
        self.entries.insert(page, Entry { frame, is_writable });
    }

    pub fn unmap(&mut self, page: u64) {
        self.entries.remove(&page);
    }

    /// Maps a page that has no frame to its plain one, and gives that.
    ///
    /// The frame is the same in every run, which stands for a host that has learnt the layout.
    pub fn back(&mut self, page: u64) -> Option<u64> {
        const ODD: u64 = 0x9_e377_9b97;
        let mixed = page.wrapping_mul(ODD) % PAGES;
        let frame = PAGES | (mixed ^ mixed >> 18);
        self.entry(page).is_none().then(|| {
            self.map(page, frame);
            frame
        })
    }

    pub fn allow_writes(&mut self, page: u64) {
        (self.entries.entry(page)).and_modify(|entry| entry.is_writable = true);
    }

    /// Those of `pages` that [`Self::back`] has mapped.
    pub fn backed(&self, pages: Range<u64>) -> Vec<u64> {
        let is_backed = |page: &u64| self.entry(*page).is_some_and(|entry| entry.frame >= PAGES);
        if pages.end - pages.start < self.entries.len() as u64 {
            return pages.filter(is_backed).collect();
        }
        let known = self.entries.keys().copied();
        known
            .filter(|page| pages.contains(page) && is_backed(page))
            .collect()
    }
}
