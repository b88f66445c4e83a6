//! A region's hot slots, kept as the list that a refill touches.

use alloc::vec::Vec;

use crate::tlb::{Tlb, Touch, Use};

/// In the order of frames, which tells the host nothing about the pages in them.
#[derive(Default)]
pub struct HotList {
    slots: Vec<usize>,
    touches: Vec<Touch>,
    /// Slots whose page the platform has not been asked about yet.
    new: Vec<usize>,
    /// Grows with each change.
    pub version: u64,
}

impl HotList {
    pub fn slots(&self) -> &[usize] {
        &self.slots
    }

    pub fn contains(&self, slot: usize) -> bool {
        self.slots.binary_search(&slot).is_ok()
    }

    pub fn insert(&mut self, slot: usize, page: u64) {
        if let Err(index) = self.slots.binary_search(&slot) {
            self.slots.insert(index, slot);
            self.touches.insert(index, Touch::new(page, Use::Read));
            self.new.push(slot);
            self.version += 1;
        }
    }

    /// Has the platform asked again how to touch the page in `slot`. False unless that is hot.
    pub fn renew(&mut self, slot: usize) -> bool {
        let is_hot = self.contains(slot);
        if is_hot {
            self.new.push(slot);
            self.version += 1;
        }
        is_hot
    }

    pub fn remove(&mut self, slot: usize) {
        if let Ok(index) = self.slots.binary_search(&slot) {
            self.slots.remove(index);
            self.touches.remove(index);
            self.version += 1;
        }
    }

    pub fn touches(&mut self, m: &impl Tlb) -> &[Touch] {
        while let Some(slot) = self.new.pop() {
            let Ok(index) = self.slots.binary_search(&slot) else {
                continue;
            };
            match m.touch_of(self.touches[index].page) {
                Some(touch) => self.touches[index] = touch,
                None => self.remove(slot),
            }
        }
        &self.touches
    }
}
