//! How much of a CPU's TLBs the hot tier may fill.

use serde::{Deserialize, Serialize};

/// Consecutive pages go to consecutive sets of a TLB, which has at least this many.
pub const SETS: u32 = 128;

/// In ways of [`SETS`] pages each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlbRoom {
    pub code: u8,
    pub data: u8,
    /// Less than their sum where code and data share a TLB.
    pub both: u8,
}

impl TlbRoom {
    /// In one TLB of so many ways. An eighth is left for all that is not hot, and code gets no
    /// more than a TLB of half the size would hold.
    pub fn shared(ways: u8) -> Self {
        let both = ways - ways.div_ceil(8);
        Self {
            code: both / 2,
            data: both,
            both,
        }
    }
}

impl Default for TlbRoom {
    /// What the smallest TLBs of a confidential VM hold.
    fn default() -> Self {
        Self::shared(8)
    }
}
