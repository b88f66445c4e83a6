//! All that the defence knows of the platform under it.

use oblivious::{Frame, OutOfMemory, PageOps};

use crate::sensor::{Pace, Timing};

/// A virtual page and the frame behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The virtual address, shifted right by 12.
    pub page: u64,
    pub frame: Frame,
}

/// What the exit sensor saw since it was last read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Exact { exited: bool },
    Timed(Timing),
}

impl Reading {
    pub fn is_clean(&self) -> bool {
        match self {
            Self::Exact { exited } => !exited,
            Self::Timed(timing) => timing.is_clean(),
        }
    }
}

/// Frames, mappings and an exit sensor.
///
/// The defence uses [`PageOps`] only on frames that are not mapped, and maps only
/// frames that were written.
pub trait Machine: PageOps {
    /// The first of `count` consecutive zero frames. They are never freed.
    fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory>;
    /// Maps pages, each with the protection that the platform has on record.
    fn map(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory>;
    fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory>;
    /// The most pages that can be mapped at once; at least 64.
    fn mapping_limit(&self) -> usize;
    fn sense(&mut self) -> Reading;
    /// An exact sensor needs none. Any other starts at [`Pace::FIRST`].
    fn set_pace(&mut self, _pace: Pace) {}
    /// A rerandomization begins. Until it ends, mappings need not take effect.
    fn begin_moving(&mut self) {}
    /// The machine moves its own pages and tables, if it can, and then maps what it held back.
    fn end_moving(&mut self) -> Result<(), OutOfMemory> {
        Ok(())
    }
}

/// The active region that a page lives in. The host can tell a fetch from a load,
/// so mixing code with data would hide nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    Code,
    Data,
}
