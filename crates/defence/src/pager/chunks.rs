//! Paging with a hot tier: a fault brings in a whole chunk, and pages stay mapped.
//!
//! Not oblivious as to the chunk. Nothing here depends on which of its pages was wanted.

use alloc::vec::Vec;
use core::ops::Range;

use rangemap::RangeSet;

use super::{
    Pager, check, mapping_limit,
    tier::{self, Admission, CHUNK, Displaced},
};
use crate::{
    machine::{Machine, Region},
    report::Error,
};

/// Pages in a chunk of data that finds no place in the hot tier. Fewer faults show less, too.
const RESIDENT_CHUNK: u64 = 64;

impl Pager {
    /// Maps the chunk of `page`, as far as it lies in `area`. False if all of it was mapped.
    pub(super) fn chunk_in(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        region: Region,
        area: Range<u64>,
    ) -> Result<bool, Error> {
        check(page)?;
        self.note_need(page / CHUNK, &area);
        if region == Region::Data && self.sweep_on(m, page, &area)? {
            return Ok(true);
        }
        let hot = self.make_place(m, page / CHUNK)?;
        let around = |size: u64| {
            let start = page / size * size;
            start.max(area.start)..(start + size).min(area.end)
        };
        let is_roomy = self.resident_limit == usize::MAX && self.runs() < mapping_limit(m) / 2;
        let is_wide = !hot && is_roomy && region == Region::Data;
        let pages = around(if is_wide { RESIDENT_CHUNK } else { CHUNK });
        let is_sparse = self.is_large(region) && count(&self.made, &pages) < RESIDENT_CHUNK / 2;
        let new = if is_sparse {
            around(CHUNK)
        } else {
            pages.clone()
        };
        self.map_pages(m, region, pages, new, hot)
    }

    /// Maps those of `pages` that exist, and makes the missing data among `new`. False if there was
    /// nothing to do.
    pub(super) fn map_pages(
        &mut self,
        m: &mut impl Machine,
        region: Region,
        pages: Range<u64>,
        new: Range<u64>,
        hot: bool,
    ) -> Result<bool, Error> {
        let is_large = self.is_large(region);
        while self.runs() + (pages.end - pages.start) as usize > mapping_limit(m) {
            self.thin_mappings(m)?;
        }
        self.forget_blanks(m, &new)?;

        let own = &self.regions[region as usize];
        let mut slots = match self.may_hold(&pages) {
            true => own.find_chunk(pages.clone()),
            false => Vec::new(),
        };
        // Of a chunk. Only a pager that goes by what was made has batches.
        let present = (slots.iter()).fold(0_u64, |present, &slot| {
            present | 1 << (own.mapping(slot).page % RESIDENT_CHUNK)
        });
        slots.retain(|&slot| !own.mapped().contains(slot));
        (slots.iter()).for_each(|&slot| self.note_page_in(region, slot));
        let mut made = Vec::new();
        if region == Region::Data && self.shown_chunk().is_some() {
            for page in Vec::from_iter(self.made.gaps(&new)).into_iter().flatten() {
                let own = &mut self.regions[region as usize];
                let slot = match is_large {
                    true => own.admit_in_order(m, page)?,
                    false => own.admit(m, &mut self.rng, page)?,
                };
                if own.is_worn(slot) {
                    m.zero(own.mapping(slot).frame);
                    slots.push(slot);
                } else {
                    made.push(slot);
                }
                self.note_page_in(region, slot);
            }
            self.made.insert(new);
        } else {
            for page in new.filter(|page| present >> (page % RESIDENT_CHUNK) & 1 == 0) {
                // Code that was never written has no `ret` for a refill to execute.
                if let Some(slot) = self.bring(m, page, region, region == Region::Data)? {
                    self.note_page_in(region, slot);
                    slots.push(slot);
                }
            }
        }
        let exist = self.made.overlapping(&pages);
        (self.used).extend(exist.map(|own| own.start.max(pages.start)..own.end.min(pages.end)));
        let own = &mut self.regions[region as usize];
        own.map(m, &slots, hot)?;
        own.map_new(m, &made, hot)?;
        Ok(slots.len() + made.len() > 0)
    }

    /// Whether `chunk` is hot now.
    fn make_place(&mut self, m: &mut impl Machine, chunk: u64) -> Result<bool, Error> {
        let Some(tier) = &mut self.tier else {
            return Ok(false);
        };
        if self.strict {
            for chunk in tier.force(chunk, self.stats.instructions) {
                for (region, slots) in self.hot_slots(chunk).into_iter().enumerate() {
                    slots
                        .into_iter()
                        .try_for_each(|slot| self.page_out(m, region, slot))?;
                }
            }
            return Ok(true);
        }
        let admission = tier.admit(chunk, self.stats.instructions);
        match admission {
            Admission::Hot(Some(Displaced::OnTrial(chunk))) => self.put_on_trial(m, chunk)?,
            Admission::Hot(Some(Displaced::Demoted(chunk))) => {
                for (region, slots) in self.hot_slots(chunk).into_iter().enumerate() {
                    slots
                        .into_iter()
                        .for_each(|slot| self.regions[region].hot.remove(slot));
                }
                self.outgrown = true;
            }
            Admission::Hot(None) => {}
            Admission::Resident => self.outgrown = true,
        }
        Ok(matches!(admission, Admission::Hot(_)))
    }

    /// A large tier costs a server much, since Linux and each refill push the other out of the TLB,
    /// and cannot cover one that has outgrown it. Whether pages were unmapped.
    pub fn follow_calls(&mut self, m: &mut impl Machine, calls: u64) -> Result<bool, Error> {
        let serves = self.serving.judge(calls, self.stats.instructions);
        let Some((tier, serves)) = self.tier.as_mut().filter(|_| self.outgrown).zip(serves) else {
            return Ok(false);
        };
        let gone = tier.resize(serves);
        (gone.iter()).try_for_each(|&chunk| self.put_on_trial(m, chunk))?;
        Ok(!gone.is_empty())
    }

    fn put_on_trial(&mut self, m: &mut impl Machine, chunk: u64) -> Result<(), Error> {
        for (region, slots) in self.hot_slots(chunk).into_iter().enumerate() {
            self.regions[region].unmap(m, &slots)?;
            self.stats.page_outs += slots.len() as u64;
        }
        Ok(())
    }

    fn hot_slots(&self, chunk: u64) -> [Vec<usize>; 2] {
        self.regions
            .each_ref()
            .map(|region| region.find_among(region.hot.slots(), tier::pages(chunk)))
    }

    /// Moves hot, resident and unmapped pages each among themselves, and maps them as they were.
    ///
    /// A page that has moved needs a mapping of its own. Where those are few, runs stay in place.
    pub(super) fn permute_tiers(&mut self, m: &mut impl Machine) -> Result<(), Error> {
        for index in 0..self.regions.len() {
            let room = (mapping_limit(m) / 2).saturating_sub(self.runs());
            let region = &mut self.regions[index];
            let may_stay = |&slot: &usize| region.is_in_run(slot) && !region.hot.contains(slot);
            let (mut in_runs, mut moving): (Vec<_>, Vec<_>) =
                region.touched().to_vec().into_iter().partition(may_stay);
            in_runs.sort_unstable();
            moving.extend(in_runs.into_iter().take(room));
            self.stats.pages_permuted += moving.len() as u64;
            let (mapped, unmapped): (Vec<_>, Vec<_>) =
                (moving.into_iter()).partition(|&slot| region.mapped().contains(slot));
            let (hot, resident): (Vec<_>, Vec<_>) = mapped
                .into_iter()
                .partition(|&slot| region.hot.contains(slot));
            region.shuffle(m, &mut self.rng, &unmapped)?;
            for (slots, is_hot) in [(hot, true), (resident, false)] {
                let moved = region.shuffle(m, &mut self.rng, &slots)?;
                region.map(m, &moved, is_hot)?;
            }
        }
        Ok(())
    }
}

/// How many of `pages` are in `set`.
fn count(set: &RangeSet<u64>, pages: &Range<u64>) -> u64 {
    let missing = set.gaps(pages).map(|gap| gap.end - gap.start);
    pages.end - pages.start - missing.sum::<u64>()
}
