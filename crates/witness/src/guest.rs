//! The guest's memory, and walks of its page tables, which most QEMUs do not show to a plugin.

use std::{ops::Range, ptr};

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{BOOT, EXIT_CODE, HOLE, MEMORY, ROOT},
};

use crate::fail;

const PRESENT: u64 = 1;
const HUGE: u64 = 1 << 7;
const FRAME: u64 = (1 << 52) - PAGE_SIZE;
/// Walks that are remembered until `CR3` is next written. That saves time, and changes no result.
const REMEMBERED: usize = 1 << 12;
/// Above this lies only the shared region.
const OWN_MEMORY: Range<u64> = 0..MEMORY.end + HOLE.end;

#[derive(Clone, Copy, Default)]
pub struct Translation {
    pub frame: u64,
    /// The physical address of the entry at each level, from the root down. Zero below a huge page.
    pub entries: [u64; 4],
}

pub struct Guest {
    /// Where QEMU's process has guest-physical zero.
    memory: *mut u8,
    root: u64,
    /// Each with its page, and the epoch in which it holds.
    remembered: Box<[(u64, u64, Translation); REMEMBERED]>,
    epoch: u64,
    /// QEMU numbers the guest's memory and the region each from a start of its own.
    starts: [Option<u64>; 2],
    pub walks_checked: u64,
}

impl Guest {
    pub fn new() -> Self {
        Self {
            memory: ptr::null_mut(),
            root: 0,
            remembered: Box::new([Default::default(); _]),
            epoch: 0,
            starts: [None; 2],
            walks_checked: 0,
        }
    }

    /// Finds the guest's memory by the kernel's first instruction, which runs without paging.
    ///
    /// # Safety
    /// `host_address` must be where QEMU has the instruction at `address`.
    pub unsafe fn find(&mut self, address: u64, host_address: *mut u8) {
        if self.memory.is_null() && BOOT.contains(&address) {
            self.memory = host_address.wrapping_sub(address as usize);
        }
    }

    fn word(&self, physical: u64) -> *mut u64 {
        if self.memory.is_null() || !OWN_MEMORY.contains(&physical) {
            fail(format_args!("cannot reach guest memory at {physical:#x}"));
        }
        self.memory.wrapping_add(offset(physical) as usize).cast()
    }

    fn read(&self, physical: u64) -> u64 {
        // SAFETY: the kernel keeps its tables in its memory, and stands still during a callback.
        unsafe { self.word(physical).read_volatile() }
    }

    /// Does what SEV-SNP's hardware does at an exit.
    pub fn mark_exit(&self) {
        // SAFETY: the word lies in the least memory that a VM has, and is set aside for this.
        unsafe { self.word(EXIT_CODE).write_volatile(1) }
    }

    pub fn load_root(&mut self) {
        self.root = self.read(ROOT) & FRAME;
        self.epoch += 1;
    }

    #[inline(always)]
    pub fn knows(&self, address: u64) -> bool {
        let page = address / PAGE_SIZE;
        let (own, epoch, _) = self.remembered[place(page)];
        (own, epoch) == (page, self.epoch)
    }

    /// `None` if the page is not present, which only the end of an instruction can be.
    #[inline(always)]
    pub fn translate(&mut self, address: u64) -> Option<&Translation> {
        let page = address / PAGE_SIZE;
        if !self.knows(address) {
            self.remembered[place(page)] = (page, self.epoch, self.walk(address)?);
        }
        Some(&self.remembered[place(page)].2)
    }

    /// Compares a walk with the frame that QEMU took a block of code from.
    pub fn check_fetch(&mut self, address: u64, host_address: *mut u8) {
        // QEMU has no address for code that it cannot keep.
        if !host_address.is_null() {
            let reported = host_address.addr().wrapping_sub(self.memory.addr()) as u64;
            let own = offset(self.physical(address));
            self.compare(address, own, reported);
        }
    }

    /// The same for an access. The first to each kind of memory shows where QEMU starts to count.
    pub fn check_access(&mut self, address: u64, reported: u64) {
        let physical = self.physical(address);
        let own = offset(physical);
        let start = &mut self.starts[usize::from(!OWN_MEMORY.contains(&physical))];
        let start = *start.get_or_insert(reported.wrapping_sub(own));
        let reported = reported.wrapping_sub(start);
        // Newer QEMUs count the hole too.
        let own = if reported == physical { physical } else { own };
        self.compare(address, own, reported);
    }

    fn compare(&mut self, address: u64, own: u64, reported: u64) {
        if own != reported {
            fail(format_args!(
                "walked from {address:#x} to {own:#x}, and QEMU to {reported:#x}"
            ));
        }
        self.walks_checked += 1;
    }

    fn physical(&mut self, address: u64) -> u64 {
        match self.translate(address) {
            Some(found) => found.frame * PAGE_SIZE + address % PAGE_SIZE,
            None => fail(format_args!("finds no page at {address:#x}, and QEMU does")),
        }
    }

    fn walk(&self, address: u64) -> Option<Translation> {
        let (mut next, mut entries) = (self.root, [0; 4]);
        for (place, shift) in entries.iter_mut().zip([39, 30, 21, 12]) {
            *place = next + (address >> shift & 511) * 8;
            let entry = self.read(*place);
            if entry & PRESENT == 0 {
                return None;
            }
            next = entry & FRAME;
            if entry & HUGE != 0 && shift != 12 {
                next = next >> shift << shift | address & ((1 << shift) - 1);
                break;
            }
        }
        Some(Translation {
            frame: next / PAGE_SIZE,
            entries,
        })
    }
}

/// Mixes in high bits, since the kernel's areas all start at round addresses.
#[inline(always)]
fn place(page: u64) -> usize {
    (page ^ page >> 12 ^ page >> 24) as usize % REMEMBERED
}

/// QEMU's mapping has no hole.
fn offset(physical: u64) -> u64 {
    physical - u64::from(physical >= HOLE.end) * (HOLE.end - HOLE.start)
}
