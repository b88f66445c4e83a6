//! Code that another process can change. No fault reports that, so its pages are compared.

use alloc::{collections::BTreeMap, vec::Vec};

use abi::layout::PAGE_SIZE;
use platform::Platform;

use crate::{
    error::{Result, recover},
    memory::Space,
};

/// Entries that are each checked before such code gets a pad, and again after each change.
const CHECKED_ENTRIES: u32 = 1 << 14;

pub struct Foreign {
    /// What each page held when it was translated.
    copies: BTreeMap<u64, Vec<u8>>,
    checks_left: u32,
}

impl Foreign {
    pub fn new() -> Self {
        Self {
            copies: BTreeMap::new(),
            checks_left: CHECKED_ENTRIES,
        }
    }

    pub fn pages(&self) -> impl ExactSizeIterator<Item = u64> {
        self.copies.keys().copied()
    }

    /// Whether `page` differs from its copy, which it then replaces.
    pub fn has_changed<P: Platform>(&mut self, space: &mut Space<P>, page: u64) -> Result<bool> {
        let mut bytes = [0; PAGE_SIZE as usize];
        if !space.area(page).is_some_and(|area| area.is_foreign_code())
            || recover(space.read(page, &mut bytes))?.is_err()
        {
            return Ok(self.copies.remove(&page).is_some());
        }
        let copy = self.copies.entry(page).or_insert_with(|| bytes.into());
        let has_changed = *copy != bytes;
        if has_changed {
            copy.copy_from_slice(&bytes);
        }
        Ok(has_changed)
    }

    /// Whether this entry should get no pad, so that the next is checked too.
    pub fn take_checks(&mut self, count: u32) -> bool {
        let had_some = self.checks_left > 0;
        self.checks_left = self.checks_left.saturating_sub(count);
        had_some
    }

    pub fn renew_checks(&mut self) {
        self.checks_left = CHECKED_ENTRIES;
    }
}
