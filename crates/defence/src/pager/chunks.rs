//! Paging with a hot tier: a fault brings in a whole chunk, and pages stay mapped.
//!
//! Not oblivious as to the chunk. Nothing here depends on which of its pages was wanted.

use alloc::vec::Vec;
use core::ops::Range;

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
        let hot = self.make_place(m, page / CHUNK)?;
        let roomy = self.resident_limit == usize::MAX && self.mapped() < mapping_limit(m) / 2;
        let size = if !hot && roomy && region == Region::Data {
            RESIDENT_CHUNK
        } else {
            CHUNK
        };
        let start = page / size * size;
        let pages = start.max(area.start)..(start + size).min(area.end);
        while self.mapped() + size as usize > mapping_limit(m) {
            self.thin_mappings(m)?;
        }

        let own = &self.regions[region as usize];
        let mut slots = match self.may_hold(&pages) {
            true => own.find_all(pages.clone()),
            false => Vec::new(),
        };
        let present = slots.iter().fold(0_u64, |present, &slot| {
            present | 1 << (own.mapping(slot).page - start)
        });
        slots.retain(|&slot| !own.mapped().contains(slot));
        slots
            .iter()
            .for_each(|&slot| self.note_page_in(region, slot));
        let mut end = start + u64::from(u64::BITS - present.leading_zeros());
        for page in pages
            .clone()
            .filter(|page| present >> (page - start) & 1 == 0)
        {
            // Code that was never written has no `ret` for a refill to execute.
            if let Some(slot) = self.bring(m, page, region, region == Region::Data)? {
                self.note_page_in(region, slot);
                slots.push(slot);
                end = end.max(page + 1);
            }
        }
        if pages.start < end {
            self.used.insert(pages.start..end);
        }
        self.regions[region as usize].map(m, &slots, hot)?;
        Ok(!slots.is_empty())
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
    pub(super) fn permute_tiers(&mut self, m: &mut impl Machine) -> Result<(), Error> {
        for region in &mut self.regions {
            let (mapped, unmapped): (Vec<_>, Vec<_>) = region
                .touched()
                .to_vec()
                .into_iter()
                .partition(|&slot| region.mapped().contains(slot));
            let (hot, resident): (Vec<_>, Vec<_>) = mapped
                .into_iter()
                .partition(|&slot| region.hot.contains(slot));
            self.stats.pages_permuted += region.touched().len() as u64;
            region.shuffle(m, &mut self.rng, &unmapped)?;
            for (slots, is_hot) in [(hot, true), (resident, false)] {
                let moved = region.shuffle(m, &mut self.rng, &slots)?;
                region.map(m, &moved, is_hot)?;
            }
        }
        Ok(())
    }
}
