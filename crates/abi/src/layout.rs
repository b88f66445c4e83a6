//! Where things lie in a program's address space.

use core::ops::Range;

pub const PAGE_SIZE: u64 = 4096;

/// Every address that a program can map, with [`CODE`] and [`TABLE`] in between. It takes in the
/// heap of ThreadSanitizer, whose place is fixed.
pub const PROGRAM: Range<u64> = 0x1_0000..0x7c10_0000_0000;

/// The same without those two.
pub const PROGRAM_PARTS: [Range<u64>; 3] = [
    PROGRAM.start..CODE.start,
    CODE.end..TABLE.start,
    TABLE.end..PROGRAM.end,
];

/// Whether the program may name `range` in a memory call.
pub fn is_programs(range: &Range<u64>) -> bool {
    (PROGRAM_PARTS.iter()).any(|part| part.start <= range.start && range.end <= part.end)
}

/// The end of the addresses that Linux lets a process have.
pub const USER_END: u64 = (1 << 47) - PAGE_SIZE;

/// Where programs and libraries load, so that rewritten code names them with 32 bits, and no two
/// of them share an entry of the table.
pub const NEAR: Range<u64> = PROGRAM.start..TABLE.end - TABLE.start;

/// All rewritten code. It lies above SBCL's static space, and below AddressSanitizer's shadow.
pub const CODE: Range<u64> = 0x5100_0000..0x7ff0_0000;

/// The end of that room holds no code. It is memory that a process shares with its forks.
pub const FAMILY: Range<u64> = CODE.end - (1 << 20)..CODE.end;

/// The lookup table: for each four bytes of original code, the 32-bit address of the first
/// landing pad to try, or zero. Addresses 1 GiB apart share an entry. It lies in a gap that
/// AddressSanitizer leaves unused.
pub const TABLE: Range<u64> = 0xbfff_f000..0xffff_f000;

/// The address of the lookup table's entry for an original address.
pub const fn table_entry(original: u64) -> u64 {
    TABLE.start + (original & 0x3fff_fffc)
}

/// An entry with this bit names no pad but a *bare* return site, which checks nothing. It stands
/// for the original address in [`NEAR`] that has the same two lowest bits.
pub const BARE: u32 = 1 << 31;

/// Whether rewritten code has jumped to this address as to a pad, from an entry that names none.
pub const fn is_miss(address: u64) -> bool {
    address == 0 || address >> 31 == 1
}

/// Every page of rewritten code holds a `ret` here, so that a refill can execute the page.
pub const REFILL_RET_OFFSET: u64 = PAGE_SIZE - 1;

pub const fn page_floor(address: u64) -> u64 {
    address & !(PAGE_SIZE - 1)
}

/// Rounds up to a page boundary; `None` on overflow.
pub const fn page_ceil(address: u64) -> Option<u64> {
    address.checked_next_multiple_of(PAGE_SIZE)
}
