//! Page tables, and the bits of their entries that are the kernel's own.

pub use ring0::tables::*;

/// The entry keeps its frame alive. Without this it only shows a frame that another entry keeps.
pub const OWNED: u64 = 1 << 9;
/// Not present: the host holds the page, in the slot that stands for the frame's number.
pub const SEALED: u64 = 1 << 10;
/// Not present: the page's home is sealed, and its number stands for the frame's.
pub const DORMANT: u64 = 1 << 11;
/// Other address spaces may own the frame too, so a write must copy it.
pub const FORKED: u64 = 1 << 52;

/// A page of the kernel's own data.
pub const DATA: u64 = PRESENT | WRITABLE | NO_EXECUTE | OWNED;
