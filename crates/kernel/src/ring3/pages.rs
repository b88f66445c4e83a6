//! What describes a process's pages in ring 3. Any of its cores may need that, to mend a fault.

use alloc::{rc::Rc, vec::Vec};

use abi::layout::PROGRAM;
use defence::Mapping;
use rand_chacha::ChaCha12Rng;
use rand_core::SeedableRng;
use rangemap::RangeMap;
use ring0::features::entropy;

use super::{areas::Area, lower::LowerHalf, source::Source};
use crate::{layout::PAGES, memory::mover::Mover, task::Resident};

pub struct Pages {
    pub(super) areas: RangeMap<u64, Area>,
    /// Those that areas have. One is closed when the last of them goes.
    pub(super) sources: Vec<Rc<Source>>,
    pub(super) lower: LowerHalf,
    /// How many frames the pager has.
    pub(super) frames: u32,
    /// During a rerandomization, what is to be mapped once the tables have moved.
    pub(super) held_back: Option<Vec<Mapping>>,
    pub(super) mover: Mover,
    pub(super) rng: ChaCha12Rng,
}

// SAFETY: each process has that page, and a `Ring3` begins with `start`.
pub const RESIDENT: Resident<Pages> = unsafe { Resident::at(PAGES) };

pub fn start() {
    RESIDENT.start(Pages {
        areas: RangeMap::new(),
        sources: Vec::new(),
        lower: LowerHalf::default(),
        frames: 0,
        held_back: None,
        mover: Mover::default(),
        rng: ChaCha12Rng::from_seed(entropy()),
    });
}

/// `work` may use the proxy, but must neither call this again nor wait for another core.
#[inline]
pub fn with<T>(work: impl FnOnce(&mut Pages) -> T) -> T {
    RESIDENT.with(work)
}

impl Pages {
    /// Comes before the end of this address space.
    pub(super) fn wind_up(&mut self) {
        self.write_back(PROGRAM);
        // Freeing the tables walks them in order, which must not name those of the last period.
        if self.frames != 0 {
            self.lower.permute(&mut self.mover, &mut self.rng);
        }
    }
}
