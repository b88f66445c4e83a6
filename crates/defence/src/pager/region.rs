//! An active region: the slots that the program's pages are mapped from.
//!
//! Slot numbers and all that is kept about a slot are public, except its owner.
//! Owners are only scanned and copied, never branched on or used as an index.

use alloc::vec::Vec;
use core::ops::Range;

use oblivious::{Frame, OutOfMemory, PageOps, Simd, Tag, VACANT, permute};
use rand_core::CryptoRng;
use rangemap::RangeSet;

use super::ageing::Ageing;
use super::hot::HotList;
use super::set::SlotSet;
use crate::machine::{Machine, Mapping};

#[derive(Clone, Copy)]
struct Slot {
    frame: Frame,
    /// The permutation that left the page here unmapped, until it is touched; or 0.
    aged_in: u64,
    /// The pager's count of faults when the page faulted in; or 0.
    faulted_at: u64,
    /// It was filled in order, with the page and the frame after those of the slot before.
    follows: bool,
    /// It has been released since its frame was allocated or given back.
    is_worn: bool,
}

#[derive(Default)]
pub struct ActiveRegion {
    first_size: usize,
    /// The page in each slot, or `VACANT`.
    owners: Vec<u64>,
    slots: Vec<Slot>,
    /// Vacant slots to draw from at random.
    free: SlotSet,
    /// Vacant slots whose frames hold nothing.
    spare: RangeSet<usize>,
    /// The slot and the page that would follow the last that was filled in order.
    next_in_order: Option<(usize, u64)>,
    /// The latest consecutive pages that were loaded in the host's sight, and their slots. It is
    /// emptied when any page leaves a slot.
    loaded: (Range<u64>, Vec<usize>),
    held: SlotSet,
    /// Held slots that the host may have seen in use since they were last moved.
    touched: SlotSet,
    /// Touched slots that are mapped.
    mapped: SlotSet,
    /// Mapped slots that follow a mapped one, and so need no mapping of their own.
    joints: usize,
    /// Mapped slots that a refill touches.
    pub hot: HotList,
    ageing: Ageing,
    permutations: u64,
}

impl ActiveRegion {
    pub fn new(first_size: usize) -> Self {
        Self {
            first_size,
            permutations: 1,
            ..Self::default()
        }
    }

    pub fn held(&self) -> &SlotSet {
        &self.held
    }

    pub fn touched(&self) -> &SlotSet {
        &self.touched
    }

    pub fn mapped(&self) -> &SlotSet {
        &self.mapped
    }

    pub fn runs(&self) -> usize {
        self.mapped.len() - self.joints
    }

    pub fn is_in_run(&self, slot: usize) -> bool {
        self.slots[slot].follows || self.slots.get(slot + 1).is_some_and(|next| next.follows)
    }

    pub fn is_worn(&self, slot: usize) -> bool {
        self.slots[slot].is_worn
    }

    pub fn faulted_at(&self, slot: usize) -> u64 {
        self.slots[slot].faulted_at
    }

    pub fn mapping(&self, slot: usize) -> Mapping {
        Mapping {
            page: self.owners[slot],
            frame: self.slots[slot].frame,
        }
    }

    /// The slot of `page`. Oblivious but for the result.
    pub fn find(&self, page: u64) -> Option<usize> {
        Simd::best().position(&self.owners, page)
    }

    /// The slots of `pages`. Shows those slots, but not which page is in which.
    pub fn find_all(&self, pages: Range<u64>) -> Vec<usize> {
        Simd::best().positions(&self.owners, pages)
    }

    /// Like [`Self::find_all`], with no search for what was just loaded. Not oblivious as to `pages`.
    pub fn find_chunk(&self, pages: Range<u64>) -> Vec<usize> {
        let (loaded, slots) = &self.loaded;
        match loaded.start <= pages.start && pages.end == loaded.end {
            true => slots[(pages.start - loaded.start) as usize..].to_vec(),
            false => self.find_all(pages),
        }
    }

    /// `page` is about to be loaded into `slot`, and then mapped. Not oblivious.
    pub fn note_load(&mut self, m: &mut impl Machine, slot: usize, page: u64) {
        if self.loaded.0.end != page {
            self.loaded = (page..page, Vec::new());
        }
        self.loaded.0.end += 1;
        self.loaded.1.push(slot);
        if !self.is_worn(slot) {
            m.expect(self.slots[slot].frame);
        }
    }

    /// Like [`Self::find_all`] within `slots`; shows nothing of the others.
    pub fn find_among(&self, slots: &[usize], pages: Range<u64>) -> Vec<usize> {
        let owners: Vec<_> = slots.iter().map(|&slot| self.owners[slot]).collect();
        let found = Simd::best().positions(&owners, pages);
        found.into_iter().map(|index| slots[index]).collect()
    }

    /// Renumbers `pages`, none of them mapped, to start at `to`. Oblivious.
    pub fn renumber(&mut self, pages: Range<u64>, to: u64) {
        self.loaded = Default::default();
        let offset = to.wrapping_sub(pages.start);
        Simd::best().update(&mut self.owners, pages, !0, offset);
    }

    /// Gives `page` a uniformly random free slot, whose bytes are stale.
    pub fn admit(
        &mut self,
        m: &mut impl Machine,
        rng: &mut impl CryptoRng,
        page: u64,
    ) -> Result<usize, OutOfMemory> {
        while self.free.len() <= (self.first_size / 2).max(self.held.len() / 16) {
            let slots = self.take_spare(m, self.growth())?;
            slots.for_each(|slot| self.free.insert(slot));
        }
        Ok(self.occupy(rng, page))
    }

    /// Gives `page` the first spare slot. Not oblivious.
    pub fn admit_in_order(
        &mut self,
        m: &mut impl Machine,
        page: u64,
    ) -> Result<usize, OutOfMemory> {
        let slot = self.take_spare(m, 1)?.start;
        let expected = self.next_in_order.replace((slot + 1, page + 1));
        self.slots[slot].follows = expected == Some((slot, page))
            && self.slots[slot - 1].frame.0 + 1 == self.slots[slot].frame.0;
        self.held.insert(slot);
        self.owners[slot] = page;
        Ok(slot)
    }

    /// Frees a slot that is not mapped.
    pub fn release(&mut self, slot: usize) {
        self.owners[slot] = VACANT;
        (self.slots[slot].aged_in, self.slots[slot].faulted_at) = (0, 0);
        self.touched.remove(slot);
        self.held.remove(slot);
        self.free.insert(slot);
        (self.slots[slot..].iter_mut().take(2)).for_each(|slot| slot.follows = false);
        self.slots[slot].is_worn = true;
        self.next_in_order = None;
        self.loaded = Default::default();
    }

    /// Frees `slots`, and gives back the memory of those that random draws can do without.
    pub fn discard(&mut self, m: &mut impl Machine, slots: &[usize]) {
        let wanted = self.first_size.saturating_sub(self.free.len());
        slots.iter().for_each(|&slot| self.release(slot));
        let surplus = slots.get(wanted..).unwrap_or_default();
        for &slot in surplus {
            self.free.remove(slot);
            self.slots[slot].is_worn = false;
        }
        for run in surplus.chunk_by(|a, b| a + 1 == *b) {
            self.spare.insert(run[0]..run[0] + run.len());
        }
        m.give_back(&Vec::from_iter(
            surplus.iter().map(|&slot| self.slots[slot].frame),
        ));
    }

    pub fn touch(&mut self, slot: usize) {
        self.touched.insert(slot);
    }

    /// Notes that the page in `slot` is the pager's `fault`th to be paged in.
    pub fn note_fault(&mut self, slot: usize, fault: u64) {
        self.slots[slot].faulted_at = fault;
        if let aged_in @ 1.. = core::mem::take(&mut self.slots[slot].aged_in) {
            self.ageing.note_return(self.permutations - aged_in);
        }
    }

    /// Maps `slots`, none of which is mapped.
    pub fn map(
        &mut self,
        m: &mut impl Machine,
        slots: &[usize],
        hot: bool,
    ) -> Result<(), OutOfMemory> {
        if !slots.is_empty() {
            m.map(&self.mappings(slots), hot)?;
        }
        self.note_mapped(slots, hot);
        Ok(())
    }

    /// The same with zeros, for slots that were just admitted and are not worn.
    pub fn map_new(
        &mut self,
        m: &mut impl Machine,
        slots: &[usize],
        hot: bool,
    ) -> Result<(), OutOfMemory> {
        if !slots.is_empty() {
            m.map_new(&self.mappings(slots), hot)?;
        }
        self.note_mapped(slots, hot);
        Ok(())
    }

    /// Unmaps those of `slots` that are mapped. They stay touched.
    pub fn unmap(&mut self, m: &mut impl Machine, slots: &[usize]) -> Result<(), OutOfMemory> {
        let mut slots = slots.to_vec();
        slots.retain(|&slot| self.mapped.contains(slot));
        if !slots.is_empty() {
            m.unmap(&self.mappings(&slots))?;
        }
        for slot in slots {
            self.joints -= self.joints_at(slot);
            self.mapped.remove(slot);
            self.hot.remove(slot);
        }
        Ok(())
    }

    /// Unmaps the pages in `old` and moves them to random slots, which it returns.
    /// The host knows these slots, but any order of the pages in them is equally likely.
    pub fn shuffle(
        &mut self,
        m: &mut impl Machine,
        rng: &mut impl CryptoRng,
        old: &[usize],
    ) -> Result<Vec<usize>, OutOfMemory> {
        self.unmap(m, old)?;
        let frames: Vec<_> = old.iter().map(|&slot| self.slots[slot].frame).collect();
        let mut tags: Vec<_> = old
            .iter()
            .map(|&slot| Tag::new(self.owners[slot]))
            .collect();
        permute(m, rng, &frames, &mut tags);

        // Old slots are reused only once half of the free ones are taken.
        let batch = self.free.len().div_ceil(2).max(1);
        let mut new = Vec::with_capacity(old.len());
        for (old, tags) in old.chunks(batch).zip(tags.chunks(batch)) {
            for (&from, tag) in old.iter().zip(tags) {
                new.push(self.land(m, rng, from, tag));
            }
            old.iter().for_each(|&slot| self.release(slot));
        }
        Ok(new)
    }

    /// Maps at most `room` of the slots that [`Self::shuffle`] returned, and ages the
    /// rest. Any choice among them is a uniformly random choice of pages.
    /// Returns how many were aged.
    pub fn remap(
        &mut self,
        m: &mut impl Machine,
        slots: &[usize],
        room: usize,
    ) -> Result<usize, OutOfMemory> {
        let keep = (slots.len() - self.ageing.leave_out(slots.len())).min(room);
        let (kept, aged) = slots.split_at(keep);
        self.permutations += 1;
        for &slot in aged {
            self.slots[slot].aged_in = self.permutations;
        }
        self.map(m, kept, false)?;
        Ok(aged.len())
    }

    /// Copies a permuted page to a new slot, taking its mask off.
    fn land(
        &mut self,
        m: &mut impl PageOps,
        rng: &mut impl CryptoRng,
        from: usize,
        tag: &Tag,
    ) -> usize {
        let to = self.occupy(rng, tag.name);
        m.copy(self.slots[from].frame, self.slots[to].frame, tag.mask);
        to
    }

    fn occupy(&mut self, rng: &mut impl CryptoRng, page: u64) -> usize {
        let slot = self.free.choose(rng);
        self.free.remove(slot);
        self.held.insert(slot);
        self.owners[slot] = page;
        slot
    }

    fn mappings(&self, slots: &[usize]) -> Vec<Mapping> {
        slots.iter().map(|&slot| self.mapping(slot)).collect()
    }

    fn note_mapped(&mut self, slots: &[usize], hot: bool) {
        for &slot in slots {
            self.touched.insert(slot);
            self.mapped.insert(slot);
            self.joints += self.joints_at(slot);
            if hot {
                self.hot.insert(slot, self.owners[slot]);
            }
        }
    }

    /// How many mapped neighbours are in one run with `slot`.
    fn joints_at(&self, slot: usize) -> usize {
        let follows = |slot: usize| self.slots.get(slot).is_some_and(|slot| slot.follows);
        usize::from(follows(slot) && self.mapped.contains(slot - 1))
            + usize::from(follows(slot + 1) && self.mapped.contains(slot + 1))
    }

    fn growth(&self) -> usize {
        match self.slots.len() {
            0 => self.first_size,
            slots => slots.div_ceil(128) * 8,
        }
    }

    /// The first spare slots: at least one, and at most `most`.
    fn take_spare(
        &mut self,
        m: &mut impl Machine,
        most: usize,
    ) -> Result<Range<usize>, OutOfMemory> {
        let first = match self.spare.first() {
            Some(slots) => slots.clone(),
            None => self.grow(m)?,
        };
        let taken = first.start..first.end.min(first.start + most);
        self.spare.remove(taken.clone());
        Ok(taken)
    }

    /// Gives the new slots.
    fn grow(&mut self, m: &mut impl Machine) -> Result<Range<usize>, OutOfMemory> {
        let (before, added) = (self.slots.len(), self.growth());
        self.owners.try_reserve_exact(added)?;
        self.slots.try_reserve_exact(added)?;
        for set in [
            &mut self.free,
            &mut self.held,
            &mut self.touched,
            &mut self.mapped,
        ] {
            set.grow(before + added)?;
        }
        let first = m.allocate(added as u32)?;
        self.slots.extend((0..added as u32).map(|index| Slot {
            frame: Frame(first.0 + index),
            aged_in: 0,
            faulted_at: 0,
            follows: false,
            is_worn: false,
        }));
        self.owners.resize(before + added, VACANT);
        self.spare.insert(before..before + added);
        Ok(before..before + added)
    }
}
