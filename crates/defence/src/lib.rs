//! The pager and the exit policy, over any [`Machine`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod config;
mod machine;
mod pager;
mod policy;
mod report;

use core::ops::Range;

use abi::settings::Settings;
pub use oblivious::{Choice, Frame, Mask, OutOfMemory, Page, PageMemory, PageOps};

use config::Mechanisms;
pub use config::validate;
pub use machine::{Machine, Mapping, Reading, Region};
use pager::Pager;
use policy::Policy;
pub use policy::sensor;
pub use report::{Error, Event, Stats};

/// The defence of one address space.
///
/// Pages are virtual addresses shifted right by 12, and a page always comes with
/// the same [`Region`]. After an [`Error`], only [`Self::stats`] is meaningful.
pub struct Defence {
    mechanisms: Mechanisms,
    policy: Policy,
    pager: Pager,
    page_ins_at_last_tick: u64,
}

impl Defence {
    /// `settings` must have passed [`validate`].
    pub fn new(settings: &Settings, seed: [u8; 32]) -> Self {
        Self {
            mechanisms: Mechanisms::of(settings.preset),
            policy: Policy::new(settings),
            pager: Pager::new(settings, seed),
            page_ins_at_last_tick: 0,
        }
    }

    /// Whether private memory must go through the pager.
    pub fn hides_pages(&self) -> bool {
        self.mechanisms.hide_pages
    }

    /// Whether memory must be backed when it is allocated.
    pub fn pins_memory(&self) -> bool {
        self.mechanisms.pin_memory
    }

    /// Instructions until [`Self::tick`] is due, from 1 to 500,000.
    pub fn interval(&self) -> u32 {
        self.policy.interval()
    }

    /// Reads the sensor, and rerandomizes if it is time. Counts are since the last call.
    pub fn tick(
        &mut self,
        m: &mut impl Machine,
        instructions: u64,
        ticks: u64,
    ) -> Result<Option<Event>, Error> {
        let stats = &mut self.pager.stats;
        stats.instructions = stats.instructions.saturating_add(instructions);
        stats.ticks = stats.ticks.saturating_add(ticks);
        let faults = stats.page_ins - self.page_ins_at_last_tick;
        self.page_ins_at_last_tick = stats.page_ins;
        let span = sensor::Span {
            instructions,
            ticks,
            faults,
        };
        let event = self.policy.observe(m.sense(), span, stats);
        if self.policy.take_due() && self.hides_pages() {
            self.pager.rerandomize(m)?;
        }
        Ok(event.or_else(|| self.pager.begins_thrashing().then_some(Event::Thrashing)))
    }

    /// Serves a fault by mapping `page`; a new page is zeros. False if it was mapped already.
    pub fn page_in(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
    ) -> Result<bool, Error> {
        self.pager.page_in(m, page, region)
    }

    /// The frame of `page`, unmapped, to read and write until the next call.
    pub fn open(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
    ) -> Result<Frame, Error> {
        self.pager.open(m, page, region)
    }

    /// Like [`Self::open`] for a page known to be absent. The caller overwrites all of the frame.
    pub fn load(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
    ) -> Result<Frame, Error> {
        self.pager.load(m, page, region)
    }

    /// Moves freshly loaded pages, along with all other touched ones, and leaves them unmapped.
    pub fn settle(&mut self, m: &mut impl Machine) -> Result<(), Error> {
        self.pager.settle(m)
    }

    /// Unmaps `pages`, which keep their contents.
    pub fn unmap_range(&mut self, m: &mut impl Machine, pages: Range<u64>) -> Result<(), Error> {
        self.pager.unmap_range(m, pages)
    }

    /// Forgets `pages`, which then read as zeros.
    pub fn discard(&mut self, m: &mut impl Machine, pages: Range<u64>) -> Result<(), Error> {
        self.pager.discard(m, pages)
    }

    /// Unmaps `pages` and renumbers them to start at `to`, where there must be none.
    pub fn relocate(
        &mut self,
        m: &mut impl Machine,
        pages: Range<u64>,
        to: u64,
    ) -> Result<(), Error> {
        self.pager.relocate(m, pages, to)
    }

    /// Gives a forked child its own slots, permutations, leaves and masks from here on.
    pub fn reseed(&mut self, seed: [u8; 32]) {
        self.pager.reseed(seed);
    }

    pub fn stats(&self) -> Stats {
        self.pager.stats.clone()
    }
}
