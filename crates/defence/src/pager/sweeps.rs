//! A large program's sweeps through memory that it has not used before, served in batches.
//!
//! Not oblivious as to chunks. A batch is resident, and shows the host no more than its start.

use alloc::collections::VecDeque;
use core::ops::Range;

use rangemap::RangeSet;

use super::{
    Pager, check, mapping_limit,
    tier::{self, CHUNK},
};
use crate::{
    machine::{Machine, Region},
    report::Error,
};

/// The used pages before a fault that make it part of a sweep.
const LEAST_SWEEP: u64 = 32;
/// A batch is as long as its sweep so far, up to this.
const MOST_CHUNKS: u64 = 127;
/// A sweep has ended if a batch lasts so many instructions for each of its pages.
const PATIENCE: u64 = 1 << 17;
/// Each stretch of blank pages may take two of the machine's mappings.
const MOST_BLANKS: usize = 2_048;

#[derive(Default)]
pub struct Sweeps {
    /// Pages that do not exist, and read as zeros without a fault.
    blank: RangeSet<u64>,
    /// Oldest first.
    batches: VecDeque<Batch>,
}

struct Batch {
    pages: Range<u64>,
    /// The page that the sweep would come to next.
    next: u64,
    /// The count of instructions by which it should.
    due: u64,
}

impl Pager {
    /// Maps a batch, if the fault on `page` continues a sweep.
    pub(super) fn sweep_on(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        area: &Range<u64>,
    ) -> Result<bool, Error> {
        let Some((pages, next)) = self.batch(m, page, area, &self.used) else {
            return Ok(false);
        };
        let due = (self.stats.instructions).saturating_add((pages.end - pages.start) * PATIENCE);
        self.map_pages(m, Region::Data, pages.clone(), pages.clone(), false)?;
        self.sweeps.batches.push_back(Batch { pages, next, due });
        self.outgrown = true;
        Ok(true)
    }

    /// Unmaps the last batch of each sweep that has ended, so that what the program keeps there may
    /// yet become hot. Whether there was one.
    pub fn end_sweeps(&mut self, m: &mut impl Machine) -> Result<bool, Error> {
        let (now, mut has_ended) = (self.stats.instructions, false);
        while self
            .sweeps
            .batches
            .front()
            .is_some_and(|own| own.due <= now)
            && let Some(Batch { pages, next, .. }) = self.sweeps.batches.pop_front()
        {
            if !self.used.contains(&next) && self.made.overlaps(&pages) {
                let region = &mut self.regions[Region::Data as usize];
                let mut slots = region.find_all(pages);
                slots.retain(|&slot| !region.hot.contains(slot));
                region.unmap(m, &slots)?;
                has_ended = true;
            }
        }
        Ok(has_ended)
    }

    /// Makes a batch blank, if a read of `page` continues a sweep through untouched memory.
    pub fn leave_blank(
        &mut self,
        m: &mut impl Machine,
        page: u64,
        area: Range<u64>,
    ) -> Result<bool, Error> {
        check(page)?;
        let blank = &self.sweeps.blank;
        let batch = [blank, &self.used].map(|swept| self.batch(m, page, &area, swept));
        let is_vacant = |(pages, _): &(Range<u64>, u64)| !self.made.overlaps(pages);
        let Some((pages, _)) = batch.into_iter().flatten().find(is_vacant) else {
            return Ok(false);
        };
        let has_room = blank.len() < MOST_BLANKS && !blank.contains(&page);
        let is_blank = has_room && m.set_blank(pages.clone(), true)?;
        if is_blank {
            self.sweeps.blank.insert(pages);
            self.outgrown = true;
        }
        Ok(is_blank)
    }

    /// Has the blank ones among `pages` fault again.
    pub(super) fn forget_blanks(
        &mut self,
        m: &mut impl Machine,
        pages: &Range<u64>,
    ) -> Result<(), Error> {
        let blank = &mut self.sweeps.blank;
        while !pages.is_empty()
            && let Some(found) = blank.overlapping(pages).next().cloned()
        {
            let part = match blank.len() < MOST_BLANKS {
                true => found.start.max(pages.start)..found.end.min(pages.end),
                false => found,
            };
            m.set_blank(part.clone(), false)?;
            blank.remove(part);
        }
        Ok(())
    }

    /// The pages of `area` from the chunk of `page` on, away from those `swept` beside it, and the
    /// page beyond them.
    fn batch(
        &self,
        m: &impl Machine,
        page: u64,
        area: &Range<u64>,
        swept: &RangeSet<u64>,
    ) -> Option<(Range<u64>, u64)> {
        let is_roomy = self.runs() + (MOST_CHUNKS * CHUNK) as usize <= mapping_limit(m);
        if !self.is_large(Region::Data) || !is_roomy || tier::is_code(page / CHUNK) {
            return None;
        }
        let reach = (MOST_CHUNKS + 1) * CHUNK;
        let near = page.saturating_sub(reach).max(area.start)..(page + reach).min(area.end);
        let ahead = swept.gaps(&near).find(|gap| gap.contains(&page))?;
        // An odd number of chunks, so that strides of a power of two do not seem to go on.
        let length = |beside: u64| {
            let sweep = swept.get(&beside).map(|own| own.end - own.start)?;
            (sweep >= LEAST_SWEEP).then_some(((sweep / CHUNK) | 1).min(MOST_CHUNKS) * CHUNK)
        };
        let chunk = tier::pages(page / CHUNK);
        if ahead.start >= chunk.start
            && let Some(length) = length(ahead.start.wrapping_sub(1))
        {
            let end = ahead.end.min(chunk.start + length);
            return Some((ahead.start..end, end));
        }
        let length = length(ahead.end).filter(|_| ahead.end <= chunk.end)?;
        let start = ahead.start.max(chunk.end.saturating_sub(length));
        Some((start..ahead.end, start.wrapping_sub(1)))
    }
}
