//! Code translated on demand: targets that the rewriter missed, and code made at run time.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, BTreeSet},
    vec,
    vec::Vec,
};
use core::ops::{Range, RangeInclusive};

use abi::{
    layout::{PAGE_SIZE, REFILL_RET_OFFSET, page_floor, table_entry},
    trace::Tag,
};
use platform::{Access, Platform, cpu::LONGEST_INSTRUCTION};
use rewrite::{Change, Entrance, FRAGMENT_WINDOW, Origin, Surroundings};
use space::Owner;

use super::{
    Arrival,
    dormant::{Dormant, Source},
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
const RET: u8 = 0xc3;

pub struct Fragments {
    room: Range<u64>,
    /// Room is used once: a dropped fragment's landing pads stay in their chains, as jumps.
    next: u64,
    /// The same if the code were not traced.
    production_next: u32,
    units: BTreeMap<u32, Unit>,
    /// What those with pads were made from.
    sources: BTreeMap<u32, Source>,
    dormant: Dormant,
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
            sources: BTreeMap::new(),
            dormant: Dormant::default(),
            by_page: BTreeSet::new(),
            replaced_entries: BTreeMap::new(),
            unwatched: None,
        }
    }

    /// Translates from `original`. An unwatched fragment is as short as can be, and runs once.
    pub fn add<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        (modules, changes): (&Modules, &[Change]),
        original: u64,
        how: Arrival,
    ) -> Result<Option<Entrance>> {
        // Until its pages are watched, a store could change what is being translated.
        space.platform.halt_others();
        let at = self.next as u32;
        let window = match how {
            Arrival::Unwatched => LONGEST_INSTRUCTION as usize,
            Arrival::Straight(length) => length.into(),
            _ => FRAGMENT_WINDOW,
        };
        let mut around = Around {
            space,
            modules,
            changes,
            window,
            production_at: self.production_next,
            seen: Vec::new(),
            failure: None,
        };
        let bytes = rewrite::rewrite_fragment(original, at, modules.options, &mut around);
        let mut seen = around.failure.map_or(Ok(around.seen), Err)?;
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
        if how == Arrival::Unwatched {
            self.unwatched = Some(unit);
            return Ok(entry);
        }

        let mut pads = Entries::new();
        if how.has_pads() {
            pads.extend((unit.entries()?).map(|(original, pad)| (table_entry(original), pad)));
        }
        self.publish(space, &pads)?;
        if !matches!(how, Arrival::Straight(_)) {
            space.watch(&source_pages(&unit))?;
        }
        // Bytes beyond an invalid instruction have a say in its being so. A bridge has read none.
        if how.has_pads() && !seen.is_empty() {
            let reach = (unit.source.end - original + LONGEST_INSTRUCTION) as usize;
            let reach = reach.min(FRAGMENT_WINDOW);
            seen.truncate(reach);
            self.sources.insert(at, Source::new(seen.clone(), reach));
        }
        self.insert(unit);
        Ok(entry)
    }

    /// Puts the dormant fragment that starts at `original` back in use, if it is still right.
    pub fn wake<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        original: u64,
    ) -> Result<Option<Entrance>> {
        let Some(sleeper) = self.dormant.take(original) else {
            return Ok(None);
        };
        let at = sleeper.0.code.start;
        space.record(Tag::Translation, &[original]);
        self.revive(space, [sleeper])?;
        Ok((self.units.get(&at)).and_then(|unit| unit.translated(original)))
    }

    /// The same for those in `range` that are likely to run, and whose pages all `may_have_pads`.
    pub fn wake_likely<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        range: &Range<u64>,
        may_have_pads: impl Fn(&Space<P>, u64) -> bool,
    ) -> Result<()> {
        let mut likely = self.dormant.take_likely(range);
        likely.retain(|(unit, _)| {
            (source_pages(unit).step_by(PAGE_SIZE as usize)).all(|page| may_have_pads(space, page))
        });
        self.revive(space, likely)
    }

    fn revive<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        sleepers: impl IntoIterator<Item = (Unit, Source)>,
    ) -> Result<()> {
        let mut pads = Entries::new();
        for (unit, source) in sleepers {
            // As for a translation.
            space.platform.halt_others();
            let mut now = vec![0; source.reach];
            let count = read_code(space, unit.source.start, &mut now)?;
            let mut is_right = now[..count] == source.bytes;
            // Each of its chains must still lead on to all other pads.
            for pad in unit.image()?.retire(unit.code.start) {
                let first = entries::read(space, &pads, table_entry(pad.original))?;
                is_right &= unit.code.contains(&pad.next) || pad.next == first;
            }
            if is_right {
                pads.extend((unit.entries()?).map(|(original, pad)| (table_entry(original), pad)));
                space.watch(&source_pages(&unit))?;
                self.sources.insert(unit.code.start, source);
                self.insert(unit);
            }
        }
        self.publish(space, &pads)
    }

    fn publish<P: Platform>(&mut self, space: &mut Space<P>, pads: &Entries) -> Result<()> {
        entries::write(space, pads, |slot, before| {
            self.replaced_entries.entry(slot).or_insert(before);
        })
    }

    fn insert(&mut self, unit: Unit) {
        let (pages, at) = (source_pages(&unit), unit.code.start);
        (self.by_page).extend(pages.step_by(PAGE_SIZE as usize).map(|page| (page, at)));
        self.units.insert(at, unit);
    }

    pub fn remove<P: Platform>(&mut self, space: &mut Space<P>, range: &Range<u64>) -> Result<()> {
        let doomed: Vec<u32> = self.made_from(range).collect();
        let mut changes = Entries::new();
        // Newest first, since newer pads stand before older ones in a chain.
        for unit in doomed.iter().rev().filter_map(|at| self.units.remove(at)) {
            for page in source_pages(&unit).step_by(PAGE_SIZE as usize) {
                self.by_page.remove(&(page, unit.code.start));
            }
            let mut source = self.sources.remove(&unit.code.start);
            for retired in unit.image()?.retire(unit.code.start) {
                let slot = table_entry(retired.original);
                if entries::read(space, &changes, slot)? == retired.pad {
                    changes.insert(slot, retired.next);
                } else {
                    space.patch(retired.pad.into(), &retired.patch)?;
                    source = None;
                }
            }
            if let Some(source) = source {
                self.dormant.add(unit, source);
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

    /// Gives these entries of the table back. What had a pad there is translated again if it is missed.
    pub fn vacate<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        entries: RangeInclusive<u64>,
    ) -> Result<()> {
        let replaced = self.replaced_entries.extract_if(entries, |_, _| true);
        entries::write(space, &replaced.collect(), |_, _| {})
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

/// Copies executable original bytes, and says how many there were.
fn read_code<P: Platform>(space: &mut Space<P>, address: u64, buffer: &mut [u8]) -> Result<usize> {
    let mut done = 0;
    while done < buffer.len() {
        let at = address.saturating_add(done as u64);
        let executable = (space.area(at)).is_some_and(|area| {
            area.owner == Owner::Program && area.access.allows(Access::EXECUTE)
        });
        let length = ((PAGE_SIZE - at % PAGE_SIZE) as usize).min(buffer.len() - done);
        if !executable || recover(space.read(at, &mut buffer[done..done + length]))?.is_err() {
            break;
        }
        done += length;
    }
    space.record_with(&buffer[..done], Tag::Code, &[address]);
    Ok(done)
}

/// What the rewriter may see of the running program.
struct Around<'a, P> {
    space: &'a mut Space<P>,
    modules: &'a Modules,
    changes: &'a [Change],
    /// The most bytes of code that it is shown, and those that it was shown.
    window: usize,
    seen: Vec<u8>,
    production_at: u32,
    failure: Option<Error>,
}

impl<P: Platform> Surroundings for Around<'_, P> {
    fn code(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let length = buffer.len().min(self.window);
        match read_code(self.space, address, &mut buffer[..length]) {
            Ok(count) => self.seen = buffer[..count].to_vec(),
            Err(end) => self.failure = Some(end),
        }
        self.seen.len()
    }

    fn table_entry(&mut self, address: u64) -> u32 {
        let entry = recover(self.space.get(table_entry(address)));
        let entry = entry.map_err(|end| self.failure = Some(end));
        entry.ok().and_then(|entry| entry.ok()).unwrap_or(0)
    }

    fn translated(&mut self, address: u64) -> Option<Entrance> {
        self.modules.translated(address)
    }

    fn production_at(&self) -> Option<u32> {
        Some(self.production_at)
    }

    fn changes(&self) -> &[Change] {
        self.changes
    }
}
