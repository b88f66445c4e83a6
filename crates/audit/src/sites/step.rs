//! One instruction of a run, as it is compared with another run's.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{atlas::Region, program::Context};
use crate::Result;

/// One instruction. All zeros stand between two stretches of the scope.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Step {
    pub address: u64,
    /// The address of its first access.
    pub touched: u64,
    /// Hashes of the data that it touched: at the audit's granularity, and by page.
    pub data: u32,
    pub pages: u32,
    pub depth: u32,
    pub context: Context,
}

/// Yields steps.
pub trait Source {
    /// Appends some, perhaps none. False at the end.
    fn read(&mut self, steps: &mut Vec<Step>) -> Result<bool>;

    /// What held `address` at a recent step, if that is known.
    fn region(&self, _step: u64, _address: u64) -> Option<Region> {
        None
    }

    /// How many instructions in scope ran before the one that it yields after `yielded` others.
    fn clock(&self, yielded: u64) -> u64 {
        yielded
    }

    /// Whether no step is known to have written to the cache line of `address`.
    fn is_unwritten(&self, _address: u64) -> bool {
        false
    }
}
