//! The pager's frames and mappings, and the kernel's part in a rerandomization.

use alloc::vec::Vec;

use abi::layout::PAGE_SIZE;
use defence::{Frame, Machine, Mapping, OutOfMemory, Page, PageMemory, Reading};
use platform::Access;
use ring0::{sensor, tlb};

use super::{
    Ring3,
    fault::{restore, take_frame},
    lower::rights,
    pages::{self, Pages},
};
use crate::{
    heap::{self, out_of_memory},
    layout::{STACKS, image},
    memory::{
        frames::{self, Partition},
        homes, space,
        tables::{ACCESSED, DIRTY, FRAME, OWNED, SEALED, Slot},
    },
    task::reclaim,
    turn,
};

fn upper_slot(address: u64) -> Slot {
    let slot = space::current().make(address, Partition::Enclaves);
    slot.unwrap_or_else(|| out_of_memory())
}

impl Pages {
    /// The physical frame behind one of the pager's. It gets one when it is first used.
    pub(super) fn frame(&self, number: u64) -> u64 {
        assert!(number < self.frames.into(), "the pager names only its own");
        let home = homes::home(number);
        let slot = upper_slot(home);
        match slot.get() {
            0 => slot.set(take_frame() | OWNED),
            entry if entry & SEALED != 0 => slot.set(restore(entry, home) | OWNED),
            _ => {}
        }
        slot.get() & FRAME
    }

    /// Moves the pages of code and of constants that were used, and this process's stacks and heap.
    fn move_kernel(&mut self) {
        loop {
            let waits = turn::waits();
            for range in [image::text(), image::constants(), STACKS.start..heap::end()] {
                self.mover
                    .permute_used(&mut self.rng, space::current(), range);
            }
            if turn::waits() == waits {
                break;
            }
            // While Linux lent memory for the plans, another shift may have moved the image.
            self.mover.forget_plans();
        }
        // SAFETY: each of these frames has one entry, which follows it.
        unsafe { self.mover.play() };
    }

    fn map(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory> {
        if let Some(held_back) = &mut self.held_back {
            held_back.extend_from_slice(mappings);
            return Ok(());
        }
        for mapping in mappings {
            reclaim::make_room();
            let (page, number) = (mapping.page * PAGE_SIZE, mapping.frame.0.into());
            let area = self.areas.get(&page).ok_or(OutOfMemory)?;
            // An entry that is not present must be zero, or say where its page is.
            if area.access != Access::NONE {
                let entry = self.frame(number) | rights(area.access) | ACCESSED | DIRTY;
                self.lower.slot(page).set(entry);
                upper_slot(homes::mapped_at(homes::home(number))).set(page);
            }
        }
        Ok(())
    }

    fn unmap(&mut self, mappings: &[Mapping]) {
        tlb::withdraw();
        for mapping in mappings {
            let mapped_at = homes::mapped_at(homes::home(mapping.frame.0.into()));
            for address in [mapping.page * PAGE_SIZE, mapped_at] {
                space::current().find(address).inspect(|slot| slot.set(0));
            }
        }
    }

    fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        let end = self.frames.checked_add(count);
        let end = end.filter(|&end| u64::from(end) <= homes::COUNT);
        Ok(Frame(core::mem::replace(
            &mut self.frames,
            end.ok_or(OutOfMemory)?,
        )))
    }
}

impl PageMemory for Ring3 {
    fn page(&mut self, frame: Frame) -> &mut Page {
        let frame = pages::with(|pages| {
            reclaim::make_room();
            pages.frame(frame.0.into())
        });
        // SAFETY: the frame is this process's, and is not sealed before `self` is used again.
        unsafe { &mut *frames::pointer(frame) }
    }

    fn pair(&mut self, a: Frame, b: Frame) -> (&mut Page, &mut Page) {
        assert_ne!(a, b, "a pair is two frames");
        let [a, b] = pages::with(|pages| {
            reclaim::make_room();
            [a, b].map(|frame| frames::pointer(pages.frame(frame.0.into())))
        });
        // SAFETY: as above, and they differ.
        unsafe { (&mut *a, &mut *b) }
    }
}

impl Machine for Ring3 {
    fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        pages::with(|pages| pages.allocate(count))
    }

    /// Other cores halt, since they must refill before they use a new hot page.
    fn map(&mut self, mappings: &[Mapping], _: bool) -> Result<(), OutOfMemory> {
        self.change(|pages| pages.map(mappings))
    }

    fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory> {
        self.change(|pages| pages.unmap(mappings));
        Ok(())
    }

    fn mapping_limit(&self) -> usize {
        homes::COUNT as usize
    }

    fn sense(&mut self) -> Reading {
        Reading::Exact {
            exited: sensor::take()
                | core::mem::take(&mut self.core.exited)
                | core::mem::take(&mut self.core.exited_before_refill),
        }
    }

    fn begin_moving(&mut self) {
        self.change(|pages| pages.held_back = Some(Vec::new()));
    }

    /// The tables move while they map nothing, or their pages would tell them apart.
    fn end_moving(&mut self) -> Result<(), OutOfMemory> {
        self.change(|pages| {
            pages.lower.permute(&mut pages.mover, &mut pages.rng);
            pages.move_kernel();
            let held_back = pages.held_back.take().unwrap_or_default();
            pages.map(&held_back)
        })
    }
}
