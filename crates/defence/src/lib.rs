//! The pager and the exit policy, over any [`Machine`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod config;
mod cores;
mod machine;
mod pager;
mod policy;
mod recent;
mod refill;
mod report;
pub mod sensor;
mod tlb;

use core::{ops::Range, sync::atomic::AtomicU64};

use abi::{settings::Settings, tlb::TlbRoom};
pub use oblivious::{Choice, Frame, Mask, OutOfMemory, Page, PageMemory, PageOps};

pub use config::validate;
use config::{Mechanisms, Refill};
pub use cores::{Errand, Watch};
pub use machine::{Machine, Mapping, Reading, Region};
use pager::Pager;
use policy::{Judge, Policy, Work};
use recent::Recent;
pub use recent::Whereabouts;
pub use report::{Cause, Error, Event, Gauges, Stats};
pub use tlb::{Tlb, Touch, Use};

/// The defence of one address space.
///
/// Pages are virtual addresses shifted right by 12, and a page always comes with
/// the same [`Region`]. After an [`Error`], only [`Self::stats`] is meaningful.
pub struct Defence {
    mechanisms: Mechanisms,
    judge: Judge,
    policy: Policy,
    pager: Pager,
    recent: Recent,
    /// Whether the TLB may lack a page that a refill would give it.
    cold: bool,
    /// The count of flushes at which the hot tier's next rerandomization is due.
    flushes_when_due: Option<u64>,
    said_outgrown: bool,
}

impl Defence {
    /// `settings` must have passed [`validate`].
    pub fn new(settings: &Settings, seed: [u8; 32]) -> Self {
        Self::for_tlb(settings, TlbRoom::default(), seed)
    }

    pub fn for_tlb(settings: &Settings, room: TlbRoom, seed: [u8; 32]) -> Self {
        Self {
            mechanisms: Mechanisms::of(settings),
            judge: Judge::NEW,
            policy: Policy::new(settings),
            pager: Pager::new(settings, room, seed),
            recent: Recent::default(),
            cold: true,
            flushes_when_due: None,
            said_outgrown: false,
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

    /// Whether exits matter enough to pay for a sensor that is not free.
    pub fn senses(&self) -> bool {
        self.mechanisms.sense
    }

    /// Whether pages are hidden in the TLB, so that every exit must be sensed.
    pub fn refills(&self) -> bool {
        self.mechanisms.refill != Refill::Never
    }

    /// Whether rewritten code must keep the access map.
    pub fn reads_access_map(&self) -> bool {
        matches!(self.mechanisms.refill, Refill::Recent(_))
    }

    /// Instructions until [`Self::tick`] is due, from 1 to 500,000.
    #[inline]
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
        let reading = m.sense();
        let overflows = self.pager.overflows_tlb();
        let verdict = self.judge.judge(reading, instructions, overflows);
        let stats = &mut self.pager.stats;
        stats.instructions = stats.instructions.saturating_add(instructions);
        stats.ticks = stats.ticks.saturating_add(ticks);
        let work = Work {
            instructions,
            ticks,
        };
        let event = self.policy.observe(reading, verdict, work, stats);
        m.set_pace(self.policy.pace());
        self.judge.is_close = self.policy.reads_closely();
        self.cold |= verdict.stirred;
        if let Reading::Timed(timing) = reading {
            self.cold |= self.pager.follow_calls(m, timing.calls)?;
        }
        self.cold |= self.pager.end_sweeps(m)?;
        if self.policy.take_due() | self.flushes_call_for_move() {
            m.begin_moving();
            self.pager.rerandomize(m)?;
            m.end_moving()?;
            self.cold = true;
        }
        let mut outgrown =
            || self.pager.outgrown && !core::mem::replace(&mut self.said_outgrown, true);
        let event = event.or_else(|| outgrown().then_some(Event::Outgrown));
        Ok(event.or_else(|| self.pager.begins_thrashing().then_some(Event::Thrashing)))
    }

    /// Refills the TLB if need be. It comes last before the program runs, and again after each
    /// event that it gives.
    #[inline]
    pub fn resume(&mut self, m: &mut impl Tlb, at: Whereabouts) -> Option<Event> {
        if !self.refills() {
            return None;
        }
        let now = self.pager.stats.instructions;
        // Before the question, after which all time counts as the program's.
        let absorbs = self.reads_access_map() && self.recent.is_stale(now);
        if absorbs {
            self.recent.absorb(m.access_map(), now);
        }
        if !(m.disturbed() | self.cold) {
            return None;
        }
        if self.reads_access_map() && !absorbs {
            self.recent.absorb(m.access_map(), now);
        }
        let mut stats = core::mem::take(&mut self.pager.stats);
        let lists = match self.mechanisms.refill {
            Refill::Recent(count) => self.recent.pick(m, count, at),
            _ => self.pager.hot_pages(m),
        };
        let event = refill::refill(m, lists, &mut self.policy, &mut stats);
        self.pager.stats = stats;
        self.cold = event.is_some();
        event
    }

    /// Serves a fault by mapping `page`, and perhaps its neighbours within `area`. A new page is
    /// zeros. False if there was nothing to map.
    pub fn page_in(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
        area: Range<u64>,
    ) -> Result<bool, Error> {
        self.cold = true;
        self.judge.faults += 1;
        self.pager.page_in(m, page, region, area)
    }

    /// Serves a read of untouched data without frames, if it continues a long sweep of `area`.
    pub fn leave_blank(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        area: Range<u64>,
    ) -> Result<bool, Error> {
        let is_served = self.pager.leave_blank(m, page, area)?;
        self.cold |= is_served;
        self.judge.faults += u64::from(is_served);
        Ok(is_served)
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

    /// Has `write` change the frame of `page`, as after [`Self::open`]. A hot page is mapped again,
    /// as by a fault. Says whether it was.
    pub fn amend<M: Machine>(
        &mut self,
        m: &mut M,
        page: u64,
        region: Region,
        write: impl FnOnce(&mut M, Frame),
    ) -> Result<bool, Error> {
        let is_hot = self.pager.amend(m, page, region, write)?;
        self.cold |= is_hot;
        self.judge.faults += u64::from(is_hot);
        Ok(is_hot)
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

    /// Ends a load: moves the loaded pages where their order of loading must be hidden.
    #[cold]
    pub fn settle(&mut self, m: &mut impl Machine) -> Result<(), Error> {
        self.pager.settle(m)
    }

    /// Unmaps `pages`, which keep their contents.
    pub fn unmap_range(&mut self, m: &mut impl Machine, pages: Range<u64>) -> Result<(), Error> {
        self.pager.unmap(m, pages, false)
    }

    /// The same but for the hot ones, whose protection may then change while they stay readable.
    pub fn unmap_resident(&mut self, m: &mut impl Machine, pages: Range<u64>) -> Result<(), Error> {
        self.cold = true;
        self.pager.unmap(m, pages, true)
    }

    /// Those of the program's `pages` that have a frame, in no order.
    pub fn resident(&self, pages: Range<u64>) -> impl Iterator<Item = u64> {
        self.pager.resident(pages)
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
        self.flushes_when_due = None;
    }

    /// If a first touch shows the host its chunk in any case, the pages of one.
    pub fn shown_chunk(&self) -> Option<u64> {
        self.pager.shown_chunk()
    }

    /// Whether there is so much data that faults on it are served in batches.
    pub fn is_large(&self) -> bool {
        self.pager.is_large(Region::Data)
    }

    pub fn stats(&self) -> Stats {
        self.pager.stats.clone()
    }

    pub fn has_budget(&self) -> bool {
        self.policy.budget.is_some()
    }

    /// What was spent of the exit budget and not earned back, for [`Self::inherit_debt`].
    pub fn debt(&self) -> u64 {
        self.policy.budget.as_ref().map_or(0, |own| own.debt())
    }

    pub fn inherit_debt(&mut self, debt: u64) {
        (self.policy.budget.iter_mut()).for_each(|own| own.inherit(debt));
    }

    /// Has the budget also draw on a word that all processes of the run share. It starts as zero.
    pub fn join_account(&mut self, account: &'static AtomicU64) {
        (self.policy.budget.iter_mut()).for_each(|own| own.join(account));
    }

    /// `None` without a hot tier and a budget. The program can use so many `pages` of its own.
    pub fn gauges(&self, pages: u64) -> Option<Gauges> {
        let budget_headroom = self.policy.budget.as_ref()?.headroom();
        let hot_pages = self.pager.hot() as u64;
        let share = |of: u64| hot_pages as f64 / of.max(hot_pages).max(1) as f64;
        Some(Gauges {
            hot_pages,
            hot_coverage: share(pages.saturating_add(self.pager.rewritten())),
            used_coverage: share(self.pager.used()),
            budget_headroom,
        })
    }

    /// With a hot tier, a random number of flushes ends a period: a fixed one would be a clock.
    fn flushes_call_for_move(&mut self) -> bool {
        let flushes = self.pager.stats.flushes;
        if self.mechanisms.refill != Refill::HotTier || flushes == 0 {
            return false;
        }
        let due = *self
            .flushes_when_due
            .get_or_insert_with(|| flushes - 1 + self.pager.draw_patience());
        self.flushes_when_due.take_if(|_| flushes >= due).is_some()
    }
}
