//! Page tables. A tree of them that is never the CPU's serves as a sparse array of words.

use core::{
    cell::Cell,
    ops::{ControlFlow, Range},
};

use abi::{layout::PAGE_SIZE, vm::machine::DIRECT};

use crate::guest;

pub const PRESENT: u64 = 1;
pub const WRITABLE: u64 = 1 << 1;
pub const USER: u64 = 1 << 2;
pub const ACCESSED: u64 = 1 << 5;
pub const DIRTY: u64 = 1 << 6;
pub const HUGE: u64 = 1 << 7;
pub const NO_EXECUTE: u64 = 1 << 63;
pub const FRAME: u64 = (1 << 52) - PAGE_SIZE;

/// Where tables get their frames.
pub trait Frames: Copy {
    /// A frame of zeros.
    fn take(self) -> Option<u64>;
    fn give_back(self, frame: u64);
}

/// A word of a table. What is present is private: it adds the C-bit, and never shows it.
#[repr(transparent)]
pub struct Entry(Cell<u64>);

impl Entry {
    /// The word that the CPU is to read. Oblivious.
    #[inline]
    pub fn encode(entry: u64) -> u64 {
        entry | guest::c_bit() & (entry & PRESENT).wrapping_neg()
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.get() & !guest::c_bit()
    }

    #[inline]
    pub fn set(&self, entry: u64) {
        self.0.set(Self::encode(entry));
    }

    /// The one way to map what the host can read.
    pub fn set_shared(&self, entry: u64) {
        self.0.set(entry);
    }

    #[inline]
    pub fn take(&self) -> u64 {
        self.0.take() & !guest::c_bit()
    }

    pub fn as_ptr(&self) -> *mut u64 {
        self.0.as_ptr()
    }
}

pub type Slot = &'static Entry;

/// Level 1 holds the entries of pages, and level 4 is the root.
pub const fn span(level: u32) -> u64 {
    PAGE_SIZE << (9 * (level - 1))
}

pub const fn index(address: u64, level: u32) -> usize {
    (address / span(level) % 512) as usize
}

#[inline]
pub fn table(frame: u64) -> &'static [Entry; 512] {
    // SAFETY: callers name only frames that are tables, and any bits are a valid word.
    unsafe { &*((DIRECT + frame) as *const _) }
}

/// The entry that points to a table.
pub fn pointing_to(frame: u64) -> u64 {
    frame | PRESENT | WRITABLE | USER | ACCESSED
}

/// By the frame of its root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tree(pub u64);

impl Tree {
    pub fn new(frames: impl Frames) -> Option<Self> {
        frames.take().map(Self)
    }

    /// The entry for `address` at `level`, if the tables above it exist.
    #[inline]
    pub fn find_at(self, address: u64, level: u32) -> Option<Slot> {
        self.make_with(address, level, |_| None)
    }

    #[inline]
    pub fn find(self, address: u64) -> Option<Slot> {
        self.find_at(address, 1)
    }

    /// Zero where there is none.
    #[inline]
    pub fn entry(self, address: u64) -> u64 {
        self.find(address).map_or(0, Entry::get)
    }

    /// `None` only for lack of memory.
    pub fn make(self, address: u64, frames: impl Frames) -> Option<Slot> {
        self.make_with(address, 1, |_| frames.take())
    }

    /// `new_table` gives a frame of zeros for a missing table of some level.
    #[inline]
    pub fn make_with(
        self,
        address: u64,
        level: u32,
        mut new_table: impl FnMut(u32) -> Option<u64>,
    ) -> Option<Slot> {
        let mut slot = &table(self.0)[index(address, 4)];
        for below in (level..4).rev() {
            if slot.get() == 0 {
                slot.set(pointing_to(new_table(below)?));
            }
            slot = &table(slot.get() & FRAME)[index(address, below)];
        }
        Some(slot)
    }

    /// Visits the pages' entries in `range` that are not zero, in order. Breaks where `visit` does.
    pub fn walk<B>(
        self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, Slot) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        walk(self.0, 4, range, &mut visit)
    }

    pub fn for_each(self, range: Range<u64>, mut visit: impl FnMut(u64, Slot)) {
        _ = self.walk(range, |address, slot| {
            visit(address, slot);
            ControlFlow::<()>::Continue(())
        });
    }

    /// Frees the tables under the root's entries for `range`, after `release` has seen each page's.
    pub fn clear(self, range: Range<u64>, frames: impl Frames, release: &mut impl FnMut(u64)) {
        for address in range.step_by(span(4) as usize) {
            clear(&table(self.0)[index(address, 4)], 4, frames, release);
        }
    }
}

fn walk<B>(
    frame: u64,
    level: u32,
    range: Range<u64>,
    visit: &mut impl FnMut(u64, Slot) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let mut address = range.start;
    while address < range.end {
        let next = (address | (span(level) - 1)).saturating_add(1);
        let slot = &table(frame)[index(address, level)];
        match slot.get() {
            0 => {}
            _ if level == 1 => visit(address, slot)?,
            entry => walk(
                entry & FRAME,
                level - 1,
                address..next.min(range.end),
                visit,
            )?,
        }
        address = next;
    }
    ControlFlow::Continue(())
}

/// Empties an entry of this level, and frees the tables under it.
pub fn clear(slot: Slot, level: u32, frames: impl Frames, release: &mut impl FnMut(u64)) {
    match slot.take() {
        0 => {}
        entry if level == 1 => release(entry),
        entry => {
            let below = table(entry & FRAME).iter().filter(|slot| slot.get() != 0);
            below.for_each(|slot| clear(slot, level - 1, frames, release));
            frames.give_back(entry & FRAME);
        }
    }
}
