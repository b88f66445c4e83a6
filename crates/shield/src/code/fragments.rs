//! Code translated on demand: targets that the rewriter missed, and code made at run time.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, BTreeSet},
    vec::Vec,
};
use core::ops::{Range, RangeInclusive};

use abi::{
    layout::{PAGE_SIZE, REFILL_RET_OFFSET, page_floor, table_entry},
    trace::Tag,
};
use platform::{Access, Platform};
use rewrite::{Entrance, Origin, Surroundings};
use space::Owner;

use super::{
    Entry,
    entries::{self, Entries},
    modules::Modules,
    unit::Unit,
};
use crate::{
    error::{Error, Result, recover},
    memory::Space,
};

/// More than any one fragment takes.
const MARGIN: u64 = 4 << 20;
const LONGEST_INSTRUCTION: u64 = 15;
const RET: u8 = 0xc3;

pub struct Fragments {
    room: Range<u64>,
    /// Room is used once: a dropped fragment's landing pads stay in their chains, as jumps.
    next: u64,
    /// The same if the code were not traced.
    production_next: u32,
    units: BTreeMap<u32, Unit>,
    /// Each page of original code, with each fragment made from it.
    by_page: BTreeSet<(u64, u32)>,
    /// What table entries held before a fragment first took them.
    replaced_entries: Entries,
    /// The last fragment that nothing jumps to.
    unwatched: Option<Unit>,
}

impl Fragments {
    pub fn new(room: Range<u64>) -> Self {
        Self {
            next: room.start,
            production_next: room.start as u32,
            room,
            units: BTreeMap::new(),
            by_page: BTreeSet::new(),
            replaced_entries: BTreeMap::new(),
            unwatched: None,
        }
    }

    /// Translates from `original`. An unwatched fragment is as short as can be, and runs once.
    pub fn add<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        modules: &Modules,
        original: u64,
        how: Entry,
    ) -> Result<Option<Entrance>> {
        // Until its pages are watched, a store could change what is being translated.
        space.platform.halt_others();
        let at = self.next as u32;
        let window = match how {
            Entry::Unwatched => original..original.saturating_add(LONGEST_INSTRUCTION),
            Entry::Straight(length) => original..original.saturating_add(length.into()),
            _ => 0..u64::MAX,
        };
        let mut around = Around {
            space,
            modules,
            window,
            production_at: self.production_next,
            failure: None,
        };
        let bytes = rewrite::rewrite_fragment(original, at, modules.options, &mut around);
        around.failure.map_or(Ok(()), Err)?;
        let Ok(bytes) = bytes else { return Ok(None) };

        let unit = Unit::new(Box::new(bytes), 0, at, self.production_next)?;
        space.record(Tag::Translation, &[original]);
        unit.record(space)?;
        let production = u64::from(unit.production.start)..unit.production.end.into();
        space.record(Tag::Patch, &[production.start, production.end]);
        if let Some(ret) = new_ret(&production) {
            space.record(Tag::Patch, &[ret, ret + 1]);
        }
        self.production_next = unit.production.end.next_multiple_of(16);
        let entry = unit.translated(original);
        let end = u64::from(unit.code.end);
        space.patch(at.into(), &unit.linked()?)?;
        if let Some(ret) = new_ret(&(self.next..end)) {
            space.patch(ret, &[RET])?;
        }
        self.next = end.next_multiple_of(16);
        if how == Entry::Unwatched {
            self.unwatched = Some(unit);
            return Ok(entry);
        }

        let pads = unit
            .entries()?
            .filter(|_| !matches!(how, Entry::Checked | Entry::Straight(_)))
            .map(|(original, pad)| (table_entry(original), pad));
        entries::write(space, &pads.collect(), |slot, before| {
            self.replaced_entries.entry(slot).or_insert(before);
        })?;
        let pages = source_pages(&unit);
        if !matches!(how, Entry::Straight(_)) {
            space.watch(&pages)?;
        }
        self.by_page
            .extend(pages.step_by(PAGE_SIZE as usize).map(|page| (page, at)));
        self.units.insert(at, unit);
        Ok(entry)
    }

    pub fn remove<P: Platform>(&mut self, space: &mut Space<P>, range: &Range<u64>) -> Result<()> {
        let doomed: Vec<u32> = self.made_from(range).collect();
        let mut changes = Entries::new();
        // Newest first, since newer pads stand before older ones in a chain.
        for unit in doomed.iter().rev().filter_map(|at| self.units.remove(at)) {
            for page in source_pages(&unit).step_by(PAGE_SIZE as usize) {
                self.by_page.remove(&(page, unit.code.start));
            }
            for retired in unit.image()?.retire(unit.code.start) {
                let slot = table_entry(retired.original);
                let first = changes
                    .get(&slot)
                    .map_or_else(|| space.get(slot), |&pad| Ok(pad))?;
                if first == retired.pad {
                    changes.insert(slot, retired.next);
                } else {
                    space.patch(retired.pad.into(), &retired.patch)?;
                }
            }
        }
        entries::write(space, &changes, |_, _| {})
    }

    pub fn drop_all<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        if self.next == self.room.start {
            return Ok(());
        }
        entries::write(space, &self.replaced_entries, |_, _| {})?;
        space.clear(self.room.start..self.next.next_multiple_of(PAGE_SIZE))?;
        let end = u64::from(self.production_next).next_multiple_of(PAGE_SIZE);
        space.record(Tag::Clear, &[self.room.start, end]);
        *self = Self::new(self.room.clone());
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.room.end - self.next < MARGIN
    }

    pub fn covers(&self, range: &Range<u64>) -> bool {
        self.made_from(range).next().is_some()
    }

    /// Whether any has taken one of these entries of the table.
    pub fn has_used(&self, entries: RangeInclusive<u64>) -> bool {
        self.replaced_entries.range(entries).next().is_some()
    }

    /// The original bytes of each that was made from these pages.
    pub fn sources(&self, pages: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        (self.made_from(pages)).filter_map(|at| Some(self.units.get(&at)?.source.clone()))
    }

    pub fn translated(&self, original: u64) -> Option<Entrance> {
        let page = page_floor(original)..page_floor(original).saturating_add(PAGE_SIZE);
        self.made_from(&page)
            .find_map(|at| self.units.get(&at)?.translated(original))
    }

    pub fn origin(&self, at: u32) -> Option<Origin> {
        let below = self.units.range(..=at).next_back().map(|(_, unit)| unit);
        below
            .into_iter()
            .chain(&self.unwatched)
            .find_map(|unit| unit.origin(at))
    }

    fn made_from(&self, pages: &Range<u64>) -> impl Iterator<Item = u32> {
        self.by_page
            .range((pages.start, 0)..(pages.end, 0))
            .map(|&(_, at)| at)
    }
}

/// Where a refill's `ret` belongs, if `code` ends in a page that held none yet.
fn new_ret(code: &Range<u64>) -> Option<u64> {
    let is_new = code.end.next_multiple_of(PAGE_SIZE) != code.start.next_multiple_of(PAGE_SIZE);
    is_new.then(|| page_floor(code.end - 1) + REFILL_RET_OFFSET)
}

fn source_pages(unit: &Unit) -> Range<u64> {
    page_floor(unit.source.start)..unit.source.end.next_multiple_of(PAGE_SIZE)
}

/// What the rewriter may see of the running program.
struct Around<'a, P> {
    space: &'a mut Space<P>,
    modules: &'a Modules,
    window: Range<u64>,
    production_at: u32,
    failure: Option<Error>,
}

impl<P: Platform> Around<'_, P> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> bool {
        match recover(self.space.read(address, buffer)) {
            Ok(read) => read.is_ok(),
            Err(end) => {
                self.failure = Some(end);
                false
            }
        }
    }
}

impl<P: Platform> Surroundings for Around<'_, P> {
    fn code(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let at = address.saturating_add(done as u64);
            let executable = self.space.area(at).is_some_and(|area| {
                area.owner == Owner::Program && area.access.allows(Access::EXECUTE)
            });
            if !executable || !self.window.contains(&at) {
                break;
            }
            let length = (PAGE_SIZE - at % PAGE_SIZE)
                .min(self.window.end - at)
                .min((buffer.len() - done) as u64) as usize;
            if !self.read(at, &mut buffer[done..done + length]) {
                break;
            }
            done += length;
        }
        self.space
            .record_with(&buffer[..done], Tag::Code, &[address]);
        done
    }

    fn table_entry(&mut self, address: u64) -> u32 {
        let mut entry = [0; 4];
        self.read(table_entry(address), &mut entry);
        u32::from_le_bytes(entry)
    }

    fn translated(&mut self, address: u64) -> Option<Entrance> {
        self.modules.translated(address)
    }

    fn production_at(&self) -> Option<u32> {
        Some(self.production_at)
    }
}
