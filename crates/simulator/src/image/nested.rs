//! The nested tables. The C-bit is an address bit to them, so each page has two aliases.
//! Each level has its own tables for the private one, and each lower level has them twice.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use pageblind_simulator::{
    board::{Alias, Mapping, Ram, Size},
    layout::{LARGE_PAGE, LEVELS, MEMORY, PAGE, PRIVATE, Page, REGION},
    rings::View,
};
use snp::rights;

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

/// The level and the view of each private tree. VMPL0 has all rights.
const VIEWS: [(usize, View); 2 * LEVELS - 1] = [
    (0, View::Supervisor),
    (1, View::Supervisor),
    (1, View::User),
    (2, View::Supervisor),
    (2, View::User),
    (3, View::Supervisor),
    (3, View::User),
];

static TREES: [Tree; VIEWS.len() + 1] = [const {
    Tree {
        top: Table::new(),
        directories: [const { Table::new() }; _],
        tables: [const { Table::new() }; _],
    }
}; _];
static SHARED: &Tree = &TREES[VIEWS.len()];
static PAGED: [Table; VIEWS.len()] = [const { Table::new() }; _];
static UNPAGED: [Table; VIEWS.len()] = [const { Table::new() }; _];
static GIGABYTES_OF_REGION: Table = Table::new();
static COPIES: [Table; SHOWN] = [const { Table::new() }; _];
static IS_SPLIT: [AtomicBool; LEVELS] = [const { AtomicBool::new(false) }; _];

/// Whether this level's views have ever differed.
pub fn is_split(vmpl: u8) -> bool {
    IS_SPLIT[usize::from(vmpl)].load(SeqCst)
}

/// A CPU that does not page has no C-bit to give, and all its accesses are private.
pub fn root(vmpl: u8, view: View, is_paging: bool) -> u64 {
    let roots = if is_paging { &PAGED } else { &UNPAGED };
    roots[(2 * usize::from(vmpl) + view as usize).saturating_sub(1)].address()
}

fn private_entry(frame: u64, granted: u8, view: View) -> u64 {
    let has = |right: u8| granted & right != 0;
    let access = if has(rights::WRITE) {
        WRITABLE
    } else {
        READABLE
    };
    let entry = frame | access | if has(view.right()) { 0 } else { NO_EXECUTE };
    if has(rights::READ) { entry } else { 0 }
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
        if old & !LARGE == 0 && entry == 0 {
            return;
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
        for (index, address) in REGION.step_by(1 << 30).enumerate() {
            GIGABYTES_OF_REGION.set(
                index,
                (address + REGION.start) | WRITABLE | NO_EXECUTE | LARGE,
            );
        }
        let link = |table: &Table| table.address() | WRITABLE;
        for ((paged, unpaged), private) in PAGED.iter().zip(&UNPAGED).zip(&TREES) {
            paged.set(0, link(&SHARED.top));
            paged.set((PRIVATE >> 39) as usize, link(&private.top));
            paged.set((REGION.start >> 39) as usize, link(&GIGABYTES_OF_REGION));
            unpaged.set(0, link(&private.top));
        }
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
            SHARED.set(address, Size::Small, 0);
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

    fn touch(&mut self, address: u64) {
        // SAFETY: as for `read`.
        unsafe { core::arch::asm!("lock or byte ptr [{}], 0", in(reg) place(address, 1)) }
    }

    fn map(&mut self, address: u64, size: Size, to: Option<Mapping>) {
        self.hide();
        let at = |alias| to.filter(|to| to.alias == alias);
        let shared = at(Alias::Shared).map_or(0, |to| to.frame | WRITABLE | NO_EXECUTE);
        SHARED.set(address, size, shared);
        let private = at(Alias::Private);
        for ((vmpl, view), tree) in VIEWS.into_iter().zip(&TREES) {
            let entry =
                |view| private.map_or(0, |to| private_entry(to.frame, to.rights[vmpl], view));
            if entry(View::Supervisor) != entry(View::User) {
                IS_SPLIT[vmpl].store(true, SeqCst);
            }
            tree.set(address, size, entry(view));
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
        SHARED.set(address, Size::Small, copy.address() | READABLE | NO_EXECUTE);
    }
}

/// The guest's memory is mapped again at 4 GiB, so that its first page is not at null.
fn place(address: u64, length: usize) -> *mut u8 {
    assert!(address + length as u64 <= MEMORY);
    (address + (4 << 30)) as *mut u8
}
