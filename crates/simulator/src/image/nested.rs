//! The nested tables. The C-bit is an address bit to them, so each page has two aliases.

use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use pageblind_simulator::{
    board::{Alias, Ram, Size},
    layout::{LARGE_PAGE, MEMORY, PAGE, PRIVATE, Page, REGION},
};

/// Present, for any ring, accessed and dirty: the CPU never has to write an entry.
const READABLE: u64 = 0x65;
const WRITABLE: u64 = READABLE | 2;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;

const LARGE_PAGES: usize = (MEMORY / LARGE_PAGE) as usize;
const SHOWN: usize = 8;

#[repr(align(4096))]
struct Table([AtomicU64; 512]);

impl Table {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    fn address(&self) -> u64 {
        (&raw const *self).addr() as u64
    }

    fn set(&self, index: usize, entry: u64) {
        self.0[index].store(entry, SeqCst);
    }
}

/// The three lower levels, for one alias.
struct Tree {
    top: Table,
    directories: [Table; LARGE_PAGES.div_ceil(512)],
    tables: [Table; LARGE_PAGES],
}

static TREES: [Tree; 2] = [const {
    Tree {
        top: Table::new(),
        directories: [const { Table::new() }; _],
        tables: [const { Table::new() }; _],
    }
}; _];
static PAGED: Table = Table::new();
static UNPAGED: Table = Table::new();
static GIGABYTES_OF_REGION: Table = Table::new();
static COPIES: [Table; SHOWN] = [const { Table::new() }; _];

/// A CPU that does not page has no C-bit to give, and all its accesses are private.
pub fn root(is_paging: bool) -> u64 {
    if is_paging { &PAGED } else { &UNPAGED }.address()
}

fn tree(alias: Alias) -> &'static Tree {
    &TREES[alias as usize]
}

impl Tree {
    /// Other CPUs walk it meanwhile, so a table is filled before it takes a large page's place.
    fn set(&self, address: u64, size: Size, entry: u64) {
        let index = (address / LARGE_PAGE) as usize;
        let (slot, table) = (
            &self.directories[index / 512].0[index % 512],
            &self.tables[index],
        );
        let (old, link) = (slot.load(SeqCst), table.address() | WRITABLE);
        if size == Size::Large {
            return slot.store(entry | LARGE, SeqCst);
        }
        if old != link {
            (0..512).for_each(|index| table.set(index, (old & !LARGE) + index as u64 * PAGE));
        }
        table.set((address / PAGE % 512) as usize, entry);
        slot.store(link, SeqCst);
    }
}

pub struct Nested {
    /// The pages that each of the [`COPIES`] stands in for.
    shown: [Option<u64>; SHOWN],
    oldest: usize,
}

impl Nested {
    pub fn new() -> Self {
        for tree in &TREES {
            for (index, directory) in tree.directories.iter().enumerate() {
                tree.top.set(index, directory.address() | WRITABLE);
            }
        }
        let link = |alias| tree(alias).top.address() | WRITABLE;
        PAGED.set(0, link(Alias::Shared));
        PAGED.set((PRIVATE >> 39) as usize, link(Alias::Private));
        for (index, address) in REGION.step_by(1 << 30).enumerate() {
            GIGABYTES_OF_REGION.set(
                index,
                (address + REGION.start) | WRITABLE | NO_EXECUTE | LARGE,
            );
        }
        PAGED.set(
            (REGION.start >> 39) as usize,
            GIGABYTES_OF_REGION.address() | WRITABLE,
        );
        UNPAGED.set(0, link(Alias::Private));
        Self {
            shown: [None; _],
            oldest: 0,
        }
    }

    /// Ends what `show` began.
    pub fn hide(&mut self) {
        (0..SHOWN).for_each(|index| self.hide_one(index));
    }

    fn hide_one(&mut self, index: usize) {
        if let Some(address) = self.shown[index].take() {
            tree(Alias::Shared).set(address, Size::Small, 0);
        }
    }
}

impl Ram for Nested {
    fn read(&self, address: u64, bytes: &mut [u8]) {
        // SAFETY: it is the guest's memory, to which nothing here has a reference.
        unsafe {
            (place(address, bytes.len())).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len())
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        // SAFETY: as for `read`.
        unsafe { place(address, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    fn map(&mut self, address: u64, size: Size, to: Option<(Alias, u64)>) {
        self.hide();
        for (each, rights) in [
            (Alias::Shared, WRITABLE | NO_EXECUTE),
            (Alias::Private, WRITABLE),
        ] {
            let to = to.filter(|&(alias, _)| alias == each);
            let entry = to.map_or(0, |(_, frame)| frame | rights);
            tree(each).set(address, size, entry);
        }
    }

    fn show(&mut self, address: u64, bytes: &Page) {
        let index = self.oldest;
        self.hide_one(index);
        (self.shown[index], self.oldest) = (Some(address), (index + 1) % SHOWN);
        let copy = &COPIES[index];
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            copy.set(index, u64::from_le_bytes(*word));
        }
        tree(Alias::Shared).set(address, Size::Small, copy.address() | READABLE | NO_EXECUTE);
    }
}

/// The guest's memory is mapped again at 4 GiB, so that its first page is not at null.
fn place(address: u64, length: usize) -> *mut u8 {
    assert!(address + length as u64 <= MEMORY);
    (address + (4 << 30)) as *mut u8
}
