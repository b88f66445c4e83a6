//! Pages of detours. Their code is the same wherever its module lies, so it is rewritten only once.
//!
//! A page ends with its *exits*: the addresses in the module that its code leads to.

use alloc::vec::Vec;

use abi::layout::PAGE_SIZE;

pub type Page = [u8; PAGE_SIZE as usize];

/// No instruction starts with this.
pub const FILLER: u8 = 0x06;
pub const BLANK: Page = [FILLER; PAGE_SIZE as usize];
pub const EXITS: usize = BLANK.len() - 16;
/// Where [`as_elf`] has the code.
pub const OFFSET: u64 = PAGE_SIZE;

pub fn of(code: &[u8], exits: [u64; 2]) -> Option<Page> {
    let mut page = BLANK;
    page[..EXITS].get_mut(..code.len())?.copy_from_slice(code);
    page[EXITS..].copy_from_slice(exits.map(u64::to_le_bytes).as_flattened());
    Some(page)
}

/// For a module that is moved up by `bias`.
pub fn link(pages: &mut [Page], bias: u64) {
    for exit in (pages.iter_mut()).flat_map(|page| page[EXITS..].as_chunks_mut().0) {
        *exit = u64::from_le_bytes(*exit).wrapping_add(bias).to_le_bytes();
    }
}

/// A library that has only the code of `pages`, at `start`.
pub fn as_elf(start: u64, pages: &[Page]) -> Vec<u8> {
    let size = size_of_val(pages) as u64;
    // A shared object for x86-64, whose one program header follows.
    let file = [
        0x01_0102_464c_457f,
        0,
        0x1_003e_0003,
        0,
        64,
        0,
        56 << 48 | 64 << 32,
        1,
    ];
    // It is loaded, read and executed.
    let segment = [5 << 32 | 1, OFFSET, start, start, size, size, PAGE_SIZE];
    let mut elf = Vec::from_iter(file.into_iter().chain(segment).flat_map(u64::to_le_bytes));
    elf.resize(OFFSET as usize, 0);
    for page in pages {
        elf.extend(page[..EXITS].iter().chain(&BLANK[EXITS..]));
    }
    elf
}
