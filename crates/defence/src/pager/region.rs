//! An active region: the slots that the program's pages are mapped from.
//!
//! Slot numbers and all that is kept about a slot are public, except its owner.
//! Owners are only scanned and copied, never branched on or used as an index.

use alloc::vec::Vec;
use core::ops::Range;

use oblivious::{Frame, OutOfMemory, PageOps, Simd, Tag, VACANT, permute};
use rand_core::CryptoRng;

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
}

#[derive(Default)]
pub struct ActiveRegion {
    first_size: usize,
    /// The page in each slot, or `VACANT`.
    owners: Vec<u64>,
    slots: Vec<Slot>,
    free: SlotSet,
    held: SlotSet,
    /// Held slots that the host may have seen in use since they were last moved.
    touched: SlotSet,
    /// Touched slots that are mapped.
    mapped: SlotSet,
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

    /// Like [`Self::find_all`] within `slots`; shows nothing of the others.
    pub fn find_among(&self, slots: &[usize], pages: Range<u64>) -> Vec<usize> {
        let owners: Vec<_> = slots.iter().map(|&slot| self.owners[slot]).collect();
        let found = Simd::best().positions(&owners, pages);
        found.into_iter().map(|index| slots[index]).collect()
    }

    /// Renumbers `pages`, none of them mapped, to start at `to`. Oblivious.
    pub fn renumber(&mut self, pages: Range<u64>, to: u64) {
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
        if self.free.len() <= (self.first_size / 2).max(self.held.len() / 16) {
            self.grow(m)?;
        }
        Ok(self.occupy(rng, page))
    }

    /// Frees a slot that is not mapped.
    pub fn release(&mut self, slot: usize) {
        self.owners[slot] = VACANT;
        (self.slots[slot].aged_in, self.slots[slot].faulted_at) = (0, 0);
        self.touched.remove(slot);
        self.held.remove(slot);
        self.free.insert(slot);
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
            m.map(
                &slots
                    .iter()
                    .map(|&slot| self.mapping(slot))
                    .collect::<Vec<_>>(),
            )?;
        }
        for &slot in slots {
            self.touched.insert(slot);
            self.mapped.insert(slot);
            if hot {
                self.hot.insert(slot, self.owners[slot]);
            }
        }
        Ok(())
    }

    /// Unmaps those of `slots` that are mapped. They stay touched.
    pub fn unmap(&mut self, m: &mut impl Machine, slots: &[usize]) -> Result<(), OutOfMemory> {
        let mapped = slots.iter().filter(|&&slot| self.mapped.contains(slot));
        let mappings: Vec<_> = mapped.map(|&slot| self.mapping(slot)).collect();
        if !mappings.is_empty() {
            m.unmap(&mappings)?;
            for &slot in slots {
                self.mapped.remove(slot);
                self.hot.remove(slot);
            }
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

    fn grow(&mut self, m: &mut impl Machine) -> Result<(), OutOfMemory> {
        let before = self.slots.len();
        let added = match before {
            0 => self.first_size,
            _ => before.div_ceil(128) * 8,
        };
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
        for index in 0..added {
            let frame = Frame(first.0 + index as u32);
            self.slots.push(Slot {
                frame,
                aged_in: 0,
                faulted_at: 0,
            });
            self.owners.push(VACANT);
            self.free.insert(before + index);
        }
        Ok(())
    }
}
