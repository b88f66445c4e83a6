//! Pages of code that keep being written, mostly for the data beside the code.
//!
//! A fault for each write would cost a translation each. Such a page stays writable instead. Its
//! code runs in straight pieces without pads, and the page is compared before each.

use alloc::{collections::BTreeMap, vec::Vec};
use core::ops::Range;

/// Faults that make a page busy.
const FAULTS: u32 = 32;
/// Entries without a write that end it. So many cost about as much as one fault.
const CALM_ENTRIES: u32 = 16;
/// Pages whose faults are counted.
const MOST_COUNTED: usize = 256;

#[derive(Default)]
pub struct Busy {
    faults: BTreeMap<u64, u32>,
    /// What each busy page last held, and the entries since that changed.
    copies: BTreeMap<u64, (Vec<u8>, u32)>,
}

pub enum Found {
    /// No code that is translated has changed.
    Same,
    Changed,
    /// The page is no longer busy.
    Calm,
}

impl Busy {
    pub fn count_fault(&mut self, page: u64) {
        if self.faults.len() >= MOST_COUNTED {
            self.faults.clear();
        }
        let count = self.faults.entry(page).or_default();
        *count = count.saturating_add(1);
    }

    pub fn has(&self, page: u64) -> bool {
        self.copies.contains_key(&page) || self.faults.get(&page) >= Some(&FAULTS)
    }

    /// `page` holds `bytes`, and `sources` are what was translated from it and its neighbours.
    pub fn compare(
        &mut self,
        page: u64,
        bytes: &[u8],
        mut sources: impl Iterator<Item = Range<u64>>,
    ) -> Found {
        let (copy, calm) = self.copies.entry(page).or_insert_with(|| (bytes.into(), 0));
        if copy == bytes {
            *calm += 1;
            return if *calm > CALM_ENTRIES {
                Found::Calm
            } else {
                Found::Same
            };
        }
        let offset = |address: u64| bytes.len().min(address.saturating_sub(page) as usize);
        let has_changed = sources.any(|source| {
            let part = offset(source.start)..offset(source.end);
            copy[part.clone()] != bytes[part]
        });
        copy.copy_from_slice(bytes);
        *calm = 0;
        if has_changed {
            Found::Changed
        } else {
            Found::Same
        }
    }

    /// Nothing that was translated from `range` is left.
    pub fn forget(&mut self, range: &Range<u64>) {
        (self.copies.extract_if(range.clone(), |_, _| true)).for_each(drop);
    }

    /// Has the faults on `page` counted anew.
    pub fn calm(&mut self, page: u64) {
        self.faults.remove(&page);
        self.copies.remove(&page);
    }
}
