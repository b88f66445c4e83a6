//! How finely an audit looks at addresses.

use serde::Serialize;

pub(crate) const PAGE_BITS: u32 = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Granularity {
    #[default]
    Page,
    /// A cache line of 64 bytes.
    Line,
    Byte,
}

impl Granularity {
    pub const ALL: [Self; 3] = [Self::Page, Self::Line, Self::Byte];

    pub fn name(self) -> &'static str {
        ["page", "line", "byte"][self as usize]
    }

    /// The low bits of an address that it ignores.
    #[inline(always)]
    pub(crate) fn bits(self) -> u32 {
        [PAGE_BITS, 6, 0][self as usize]
    }
}

/// The first unit of so many `bits` that an access touches, and how many more.
#[inline(always)]
pub(crate) fn span(address: u64, size: u32, bits: u32) -> u64 {
    let last = address.wrapping_add(size.saturating_sub(1).into());
    address >> bits ^ (last >> bits).wrapping_sub(address >> bits) << 48
}
