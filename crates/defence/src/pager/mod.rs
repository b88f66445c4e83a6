//! Keeps each page in a random slot of an active region, or in the ORAM.
//!
//! Oblivious: no branch or address depends on a page's number. The host learns the
//! slot that serves a request, and whether the page was resident, in the ORAM or new.
//! With a hot tier it may also learn the page's chunk.

mod ageing;
mod chunks;
mod coverage;
mod hot;
mod region;
mod serving;
mod set;
mod sweeps;
mod thrashing;
mod tier;

use alloc::vec::Vec;
use core::ops::Range;

use abi::{
    settings::{Rerandomize, Settings},
    tlb::TlbRoom,
};
use oblivious::{Frame, Oram, PAGE_LIMIT, below};
use rand_chacha::ChaCha12Rng;
use rand_core::SeedableRng;
use rangemap::RangeSet;

use crate::config::{Mechanisms, Refill};
use crate::machine::{Machine, Region};
use crate::report::{Error, Stats};
use crate::tlb::{Tlb, Touch};
use region::ActiveRegion;
use serving::Serving;
use sweeps::Sweeps;
use thrashing::Thrashing;
use tier::Tier;

/// Slots that a region starts with.
const FIRST_SLOTS: usize = 8_192;
/// A region that holds more is twice as large as any hot tier.
const LARGE: usize = 6_144;
/// Mapped slots are thinned in at most so many groups, so that few runs are cut.
const THINNED_GROUPS: usize = 4_096;
/// The latest faults, whose pages stay mapped: one instruction can need this many.
const PROTECTED_FAULTS: u64 = 40;
/// Random draws in search of an unmapped victim, before a mapped one will do.
const VICTIM_DRAWS: usize = 8;
/// The least mean number of flushes between rerandomizations that they drive.
const LEAST_PATIENCE: usize = 64;

pub struct Pager {
    /// Indexed by [`Region`].
    regions: [ActiveRegion; 2],
    pool: Oram,
    rng: ChaCha12Rng,
    method: Rerandomize,
    resident_limit: usize,
    tier: Option<Tier>,
    /// Whether what is not hot must be in the ORAM.
    strict: bool,
    /// Whether the program has used more than the hot tier holds.
    pub outgrown: bool,
    /// With a hot tier, the pages that faults have mapped and that the program still has.
    used: RangeSet<u64>,
    /// With a hot tier, the pages that exist. A search among all slots is spared for the others.
    made: RangeSet<u64>,
    /// Whether pages were loaded since the last [`Self::settle`].
    unsettled: bool,
    sweeps: Sweeps,
    thrashing: Thrashing,
    serving: Serving,
    pub stats: Stats,
}

impl Pager {
    pub fn new(settings: &Settings, room: TlbRoom, seed: [u8; 32]) -> Self {
        let resident_limit = settings
            .resident
            .map_or(usize::MAX, |bytes| (bytes >> 12) as usize);
        let slots = resident_limit.saturating_mul(2).min(FIRST_SLOTS);
        Self {
            regions: [ActiveRegion::new(slots), ActiveRegion::new(slots)],
            pool: Oram::default(),
            rng: ChaCha12Rng::from_seed(seed),
            method: settings.rerandomize,
            resident_limit,
            tier: (Mechanisms::of(settings).refill == Refill::HotTier)
                .then(|| Tier::new(settings.hot, room)),
            strict: settings.strict,
            outgrown: false,
            used: RangeSet::new(),
            made: RangeSet::new(),
            unsettled: false,
            sweeps: Sweeps::default(),
            thrashing: Thrashing::default(),
            serving: Serving::default(),
            stats: Stats::default(),
        }
    }

    pub fn reseed(&mut self, seed: [u8; 32]) {
        self.rng = ChaCha12Rng::from_seed(seed);
    }

    pub fn resident(&self, pages: Range<u64>) -> impl Iterator<Item = u64> {
        let region = &self.regions[Region::Data as usize];
        (region.find_all(pages).into_iter()).map(|slot| region.mapping(slot).page)
    }

    pub fn begins_thrashing(&mut self) -> bool {
        self.thrashing.begins(self.stats.instructions)
    }

    pub fn page_in(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
        area: Range<u64>,
    ) -> Result<bool, Error> {
        if self.tier.is_some() {
            return self.chunk_in(m, page, region, area);
        }
        let slot = self.locate(m, page, region)?;
        if self.regions[region as usize].mapped().contains(slot) {
            return Ok(false);
        }
        while self.runs() >= mapping_limit(m) {
            self.thin_mappings(m)?;
        }
        self.note_page_in(region, slot);
        self.regions[region as usize].map(m, &[slot], false)?;
        Ok(true)
    }

    pub fn open(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
    ) -> Result<Frame, Error> {
        let slot = self.locate(m, page, region)?;
        let region = &mut self.regions[region as usize];
        region.unmap(m, &[slot])?;
        region.touch(slot);
        Ok(region.mapping(slot).frame)
    }

    pub fn amend<M: Machine>(
        &mut self,
        m: &mut M,
        page: u64,
        region: Region,
        write: impl FnOnce(&mut M, Frame),
    ) -> Result<bool, Error> {
        let slot = self.locate(m, page, region)?;
        let region = &mut self.regions[region as usize];
        let is_hot = region.hot.contains(slot);
        region.unmap(m, &[slot])?;
        region.touch(slot);
        write(m, region.mapping(slot).frame);
        if is_hot {
            region.map(m, &[slot], true)?;
        }
        Ok(is_hot)
    }

    pub fn load(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
    ) -> Result<Frame, Error> {
        check(page)?;
        self.forget_blanks(m, &(page..page + 1))?;
        let slot = match self.is_large(region) {
            true => self.regions[region as usize].admit_in_order(m, page)?,
            false => self.admit(m, page, region)?,
        };
        self.note_made(page);
        self.unsettled = true;
        let is_shown = self.shown_chunk().is_some();
        let region = &mut self.regions[region as usize];
        region.touch(slot);
        if is_shown {
            region.note_load(m, slot, page);
        }
        Ok(region.mapping(slot).frame)
    }

    pub fn settle(&mut self, m: &mut impl Machine) -> Result<(), Error> {
        if !core::mem::take(&mut self.unsettled) {
            return Ok(());
        }
        if self.method == Rerandomize::Evict || self.strict {
            return self.evict_touched(m);
        }
        // With a hot tier a fault shows its chunk anyway, so there is no order to hide.
        for region in self.regions.iter_mut().filter(|_| self.tier.is_none()) {
            let touched = region.touched().to_vec();
            self.stats.pages_permuted += region.shuffle(m, &mut self.rng, &touched)?.len() as u64;
        }
        Ok(())
    }

    pub fn rerandomize(&mut self, m: &mut impl Machine) -> Result<(), Error> {
        self.stats.rerandomizations += 1;
        if self.method == Rerandomize::Evict {
            return self.evict_touched(m);
        }
        if self.tier.is_some() {
            return self.permute_tiers(m);
        }
        for index in 0..self.regions.len() {
            let touched = self.regions[index].touched().to_vec();
            let slots = self.regions[index].shuffle(m, &mut self.rng, &touched)?;
            let room = mapping_limit(m).saturating_sub(self.runs());
            self.stats.pages_permuted += slots.len() as u64;
            self.stats.page_outs += self.regions[index].remap(m, &slots, room)? as u64;
        }
        Ok(())
    }

    pub fn unmap(
        &mut self,
        m: &mut impl Machine,
        pages: Range<u64>,
        spares_hot: bool,
    ) -> Result<(), Error> {
        self.forget_blanks(m, &pages)?;
        if !self.may_hold(&pages) {
            return Ok(());
        }
        for region in &mut self.regions {
            let mut slots = match self.tier {
                Some(_) => region.find_all(clip(&pages)),
                None => region.find_among(&region.mapped().to_vec(), clip(&pages)),
            };
            slots.retain(|&slot| !(spares_hot && region.hot.renew(slot)));
            region.unmap(m, &slots)?;
        }
        Ok(())
    }

    pub fn discard(&mut self, m: &mut impl Machine, pages: Range<u64>) -> Result<(), Error> {
        self.forget_blanks(m, &pages)?;
        let may_hold = self.may_hold(&pages);
        for region in self.regions.iter_mut().filter(|_| may_hold) {
            let slots = region.find_all(clip(&pages));
            region.unmap(m, &slots)?;
            region.discard(m, &slots);
        }
        self.forget_use(&pages, None);
        self.pool.discard(clip(&pages));
        Ok(())
    }

    pub fn relocate(
        &mut self,
        m: &mut impl Machine,
        pages: Range<u64>,
        to: u64,
    ) -> Result<(), Error> {
        if pages.is_empty() {
            return Ok(());
        }
        check(pages.end - 1)?;
        check(to.saturating_add(pages.end - 1 - pages.start))?;
        self.unmap(m, pages.clone(), false)?;
        for region in &mut self.regions {
            region.renumber(pages.clone(), to);
        }
        self.forget_use(&pages, Some(to));
        self.pool.relocate(pages, to);
        Ok(())
    }

    /// What a refill touches: code, then data.
    pub fn hot_pages(&mut self, m: &impl Tlb) -> [&[Touch]; 2] {
        self.regions.each_mut().map(|region| region.hot.touches(m))
    }

    pub fn hot_version(&self) -> u64 {
        self.regions.iter().map(|region| region.hot.version).sum()
    }

    /// A random number of flushes until the next rerandomization.
    ///
    /// Its mean grows with the pages to move, so that each flush costs about the same.
    pub fn draw_patience(&mut self) -> u64 {
        let mean = (self.mapped() / 4).max(LEAST_PATIENCE);
        1 + u64::from(below(&mut self.rng, 2 * mean.min(1 << 30) as u32))
    }

    /// False only if none of `pages` exists.
    fn may_hold(&self, pages: &Range<u64>) -> bool {
        self.tier.is_none() || self.made.overlaps(pages)
    }

    fn held(&self) -> usize {
        self.regions.iter().map(|region| region.held().len()).sum()
    }

    fn mapped(&self) -> usize {
        self.regions
            .iter()
            .map(|region| region.mapped().len())
            .sum()
    }

    fn runs(&self) -> usize {
        self.regions.iter().map(ActiveRegion::runs).sum()
    }

    /// Whether new pages take slots in order. The host has seen where each page was put, so chance
    /// would cost a large program much and hide little.
    pub fn is_large(&self, region: Region) -> bool {
        self.shown_chunk().is_some() && self.regions[region as usize].held().len() > LARGE
    }

    /// The slot of `page`, after making it resident.
    fn locate(&mut self, m: &mut impl Machine, page: u64, region: Region) -> Result<usize, Error> {
        check(page)?;
        if let Some(slot) = self.regions[region as usize].find(page) {
            return Ok(slot);
        }
        self.forget_blanks(m, &(page..page + 1))?;
        self.bring(m, page, region, true)?
            .ok_or(Error::PageOutOfRange)
    }

    /// Gives a page that is not resident a slot: from the ORAM, or else as zeros if `create`.
    fn bring(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
        create: bool,
    ) -> Result<Option<usize>, Error> {
        let crowded = self.held() >= self.resident_limit;
        let slot = self.admit(m, page, region)?;
        let frame = self.regions[region as usize].mapping(slot).frame;
        if self.pool.fetch(m, &mut self.rng, page, frame) {
            self.stats.oram_reads += 1;
            if crowded {
                self.thrashing.note_miss();
            }
        } else if create {
            m.zero(frame);
            self.note_made(page);
        } else {
            self.regions[region as usize].release(slot);
            return Ok(None);
        }
        Ok(Some(slot))
    }

    fn note_made(&mut self, page: u64) {
        if self.tier.is_some() {
            self.made.insert(page..page + 1);
        }
    }

    fn note_page_in(&mut self, region: Region, slot: usize) {
        self.stats.page_ins += 1;
        self.regions[region as usize].note_fault(slot, self.stats.page_ins);
    }

    fn admit(&mut self, m: &mut impl Machine, page: u64, region: Region) -> Result<usize, Error> {
        if self.held() >= self.resident_limit {
            let (region, slot) = self.choose_victim();
            self.page_out(m, region, slot)?;
        }
        Ok(self.regions[region as usize].admit(m, &mut self.rng, page)?)
    }

    /// A random resident page, unmapped if one turns up soon.
    fn choose_victim(&mut self) -> (usize, usize) {
        let mut draws = 0;
        loop {
            let held = self.held() as u32;
            let index =
                usize::from(below(&mut self.rng, held) as usize >= self.regions[0].held().len());
            let region = &self.regions[index];
            let slot = region.held().choose(&mut self.rng);
            draws += 1;
            let acceptable = draws > VICTIM_DRAWS || !region.mapped().contains(slot);
            if acceptable && !is_protected(region, slot, &self.stats) {
                return (index, slot);
            }
        }
    }

    fn page_out(&mut self, m: &mut impl Machine, region: usize, slot: usize) -> Result<(), Error> {
        let region = &mut self.regions[region];
        region.unmap(m, &[slot])?;
        let leaving = region.mapping(slot);
        self.pool.reserve(|count| m.allocate(count))?;
        self.pool
            .store(m, &mut self.rng, leaving.page, leaving.frame)?;
        region.release(slot);
        self.stats.oram_writes += 1;
        self.stats.page_outs += 1;
        Ok(())
    }

    fn evict_touched(&mut self, m: &mut impl Machine) -> Result<(), Error> {
        for region in 0..self.regions.len() {
            let slots = self.regions[region].touched().to_vec();
            self.regions[region].unmap(m, &slots)?;
            for slot in slots {
                self.page_out(m, region, slot)?;
            }
        }
        Ok(())
    }

    /// Unmaps a random quarter of the mapped pages.
    fn thin_mappings(&mut self, m: &mut impl Machine) -> Result<(), Error> {
        for region in &mut self.regions {
            let mut slots = region.mapped().to_vec();
            slots.sort_unstable();
            let groups = slots.chunks(slots.len().div_ceil(THINNED_GROUPS).max(1));
            let chosen = groups.filter(|_| below(&mut self.rng, 4) == 0).flatten();
            let is_free = |&slot: &usize| !is_protected(region, slot, &self.stats);
            let slots = Vec::from_iter(chosen.copied().filter(is_free));
            region.unmap(m, &slots)?;
        }
        Ok(())
    }
}

fn is_protected(region: &ActiveRegion, slot: usize, stats: &Stats) -> bool {
    region.faulted_at(slot) > stats.page_ins.saturating_sub(PROTECTED_FAULTS)
}

fn mapping_limit(m: &impl Machine) -> usize {
    m.mapping_limit().max(PROTECTED_FAULTS as usize + 1)
}

fn check(page: u64) -> Result<(), Error> {
    if page < PAGE_LIMIT {
        Ok(())
    } else {
        Err(Error::PageOutOfRange)
    }
}

/// The part of `pages` that can be held.
fn clip(pages: &Range<u64>) -> Range<u64> {
    pages.start.min(PAGE_LIMIT)..pages.end.min(PAGE_LIMIT)
}
