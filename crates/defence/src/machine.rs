//! All that the defence knows of the platform under it.

use core::ops::Range;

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
    /// Nothing needs what these unmapped frames hold, so their memory may serve others for now.
    fn give_back(&mut self, _frames: &[Frame]) {}
    /// This frame, unused since it was allocated or given back, is about to be filled and mapped.
    fn expect(&mut self, _frame: Frame) {}
    /// Maps pages, each with the protection that the platform has on record. Other cores must
    /// refill before they use one that `is_hot`.
    fn map(&mut self, mappings: &[Mapping], is_hot: bool) -> Result<(), OutOfMemory>;
    /// The same with zeros, for frames unused since they were allocated or given back.
    fn map_new(&mut self, mappings: &[Mapping], is_hot: bool) -> Result<(), OutOfMemory> {
        mappings.iter().for_each(|mapping| self.zero(mapping.frame));
        self.map(mappings, is_hot)
    }
    fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory>;
    /// Has unmapped `pages` read as zeros with no frames, or no longer. False if it cannot.
    fn set_blank(&mut self, _pages: Range<u64>, _is_blank: bool) -> Result<bool, OutOfMemory> {
        Ok(false)
    }
    /// The most runs of consecutive pages in consecutive frames that can be mapped; at least 64.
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
