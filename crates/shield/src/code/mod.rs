//! The rewritten code of a running program.
//!
//! Whoever calls a method that drops code must first move every thread out of it.

mod busy;
mod cache;
mod detours;
mod dormant;
mod entering;
mod entries;
mod foreign;
mod fragments;
mod hardening;
mod modules;
mod pinned;
mod settled;
mod turn;
mod unit;

use core::ops::Range;

use abi::{
    layout::{CODE, FAMILY, NEAR, PAGE_SIZE, table_entry},
    trace::Tag,
};
use busy::Busy;
pub use busy::Found;
pub use cache::Cache;
use detours::Detours;
pub use entering::run_from;
use foreign::Foreign;
use fragments::Fragments;
pub use hardening::Hardening;
use modules::Modules;
use platform::Platform;
use rewrite::{Entrance, Options, Origin};

use crate::{
    error::Result,
    memory::Space,
    own::{Console, file},
    rules::Pinned,
};

/// The top of the room for rewritten code is for fragments, the rest for modules.
const FRAGMENTS_START: u64 = CODE.end - (128 << 20);

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub modules_rewritten: u64,
    pub modules_cached: u64,
    /// The host can tell when one of these happens, and roughly for which code.
    pub translated_on_demand: u64,
}

/// Why an original address must be found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// A thread starts or goes on there.
    Direct,
    /// A thread goes on there after a fault.
    Faulted,
    /// A lookup missed it, so it needs a landing pad.
    Missed,
    /// The instruction there writes to its own page, which must stay unwatched this once.
    Unwatched,
    /// Another process can change it, so it gets no landing pad, and each entry comes here first.
    Checked,
    /// The same for a busy page, which stays unwatched. At most so many bytes are translated.
    Straight(u16),
}

impl Arrival {
    fn has_pads(self) -> bool {
        matches!(self, Self::Direct | Self::Faulted | Self::Missed)
    }
}

pub struct Code {
    modules: Modules,
    fragments: Fragments,
    pub foreign: Foreign,
    pub busy: Busy,
    pub counts: Counts,
    pub hardening: Hardening,
}

impl Code {
    /// At most `most_cores` rewrite a module together.
    pub fn new(
        cache: Option<Cache>,
        options: Options,
        hardening: Hardening,
        random: u64,
        most_cores: usize,
    ) -> Self {
        Self {
            modules: Modules::new(
                cache,
                options,
                CODE.start..FRAGMENTS_START,
                random,
                most_cores,
            ),
            fragments: Fragments::new(FRAGMENTS_START..FAMILY.start),
            foreign: Foreign::new(),
            busy: Busy::default(),
            counts: Counts::default(),
            hardening,
        }
    }

    pub fn has_probes(&self) -> bool {
        self.modules.options.has_probes()
    }

    /// Rewrites a file's executable segment, just mapped at `range`.
    pub fn add_module<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        console: &Console,
        range: Range<u64>,
        (fd, offset): (i32, u64),
        pinned: Option<&Pinned>,
    ) -> Result<()> {
        let cache = self.modules.cache.as_ref();
        let planned =
            (self.hardening).recognise(&mut space.platform, (cache, console), fd, pinned)?;
        let changes = planned.map_or(&[][..], |(_, changes)| changes);
        if range.end <= NEAR.end {
            let entries = table_entry(range.start)..=table_entry(range.end - 1);
            self.fragments.vacate(space, entries)?;
            self.modules.add(
                space,
                console,
                &mut self.counts,
                (range.clone(), changes),
                (fd, offset),
                pinned,
            )?;
        }
        if let Some((module, _)) = planned {
            let mut detours = Detours {
                space,
                modules: &mut self.modules,
                console,
                trusts_cache: pinned.is_none(),
            };
            self.hardening.install(&mut detours, module, &range)?;
        }
        if self.modules.options.trace && !self.modules.covers(&range) {
            let path = file::name(&mut space.platform, fd).unwrap_or_default();
            space.record_with(&path, Tag::Segment, &[range.start, range.end, offset]);
        }
        Ok(())
    }

    /// Loads the dynamic loader, whose entry is at `original`: every start runs most of it.
    pub fn load_ahead<P: Platform>(&self, space: &mut Space<P>, original: u64) -> Result<()> {
        self.modules.load_ahead(space, original)
    }

    /// Where to run the instruction at `original`; `None` if the program may not execute it.
    pub fn enter<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        original: u64,
        arrival: Arrival,
    ) -> Result<Option<Entrance>> {
        if !matches!(arrival, Arrival::Missed | Arrival::Unwatched)
            && let Some(at) = self
                .modules
                .translated(original)
                .or_else(|| self.fragments.translated(original))
        {
            return Ok(Some(at));
        }
        let changes = (self.hardening).changes_near(original, |code| self.modules.covers(code))?;
        if arrival.has_pads()
            && let Some(at) = self.fragments.wake(space, original)?
        {
            return Ok(Some(at));
        }
        let at = (self.fragments).add(space, (&self.modules, &changes), original, arrival)?;
        self.counts.translated_on_demand += u64::from(at.is_some());
        Ok(at)
    }

    /// `range` has become executable again. Spares the misses of what ran there lately.
    pub fn expect<P: Platform>(&mut self, space: &mut Space<P>, range: &Range<u64>) -> Result<()> {
        self.fragments.wake_likely(space, range, |space, page| {
            !self.busy.has(page) && space.area(page).is_some_and(|area| !area.is_foreign_code())
        })
    }

    pub fn origin(&self, at: u32) -> Option<Origin> {
        if u64::from(at) >= FRAGMENTS_START {
            self.fragments.origin(at)
        } else {
            self.modules.origin(at)
        }
    }

    pub fn has_module(&self, range: &Range<u64>) -> bool {
        self.modules.covers(range)
    }

    pub fn covers(&self, range: &Range<u64>) -> bool {
        self.modules.covers(range) || self.fragments.covers(range)
    }

    /// For a busy `page`, which now holds `bytes`.
    pub fn compare(&mut self, page: u64, bytes: &[u8]) -> Found {
        let range = page..page + PAGE_SIZE;
        (self.busy).compare(page, bytes, self.fragments.sources(&range))
    }

    /// Drops all that was translated from `range`.
    pub fn forget<P: Platform>(&mut self, space: &mut Space<P>, range: &Range<u64>) -> Result<()> {
        self.busy.forget(range);
        if self.modules.covers(range) {
            // Fragments jump into modules, and chain to their landing pads.
            self.fragments.drop_all(space)?;
            self.modules.remove(space, range)
        } else {
            self.fragments.remove(space, range)
        }
    }

    pub fn needs_room(&self) -> bool {
        self.fragments.is_full()
    }

    pub fn make_room<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        self.fragments.drop_all(space)
    }
}
