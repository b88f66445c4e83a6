//! Where things lie in a program's address space.

use core::ops::Range;

pub const PAGE_SIZE: u64 = 4096;

/// Every address that a program can map.
pub const PROGRAM: Range<u64> = 0x1_0000..0x7000_0000_0000;

/// Where programs and libraries load, so that rewritten code names them with 32 bits.
pub const NEAR: Range<u64> = PROGRAM.start..CODE.start;

/// All rewritten code.
pub const CODE: Range<u64> = 0x5000_0000..TABLE.start;

/// The end of that room holds no code. It is memory that a process shares with its forks.
pub const FAMILY: Range<u64> = CODE.end - (1 << 20)..CODE.end;

/// The lookup table: for each four bytes of original code, the 32-bit address of the first
/// landing pad to try, or zero. Addresses 4 GiB apart share an entry.
pub const TABLE: Range<u64> = 0x7fff_f000..0x1_7fff_f000;

/// The address of the lookup table's entry for an original address.
pub const fn table_entry(original: u64) -> u64 {
    TABLE.start + (original & 0xffff_fffc)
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
