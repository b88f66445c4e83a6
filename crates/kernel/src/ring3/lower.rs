//! The page tables of ring 3, which move so that a walk does not show which addresses it is for.

use alloc::vec::Vec;

use defence::Choice;
use platform::Access;
use rand_core::CryptoRng;

use crate::{
    heap::out_of_memory,
    memory::{
        frames::{self, Partition},
        mover::Mover,
        space,
        tables::{self, NO_EXECUTE, PRESENT, Slot, USER, WRITABLE, span},
    },
};

/// The tables of one level. Frames are public and keep their order. Names are secret.
#[derive(Default)]
struct Level {
    frames: Vec<u64>,
    /// The first address of each, over what it spans.
    names: Vec<u64>,
}

/// Tables stay until the process ends.
#[derive(Default)]
pub struct LowerHalf([Level; 3]);

impl LowerHalf {
    pub fn slot(&mut self, page: u64) -> Slot {
        self.try_slot(page).unwrap_or_else(|| out_of_memory())
    }

    pub fn try_slot(&mut self, page: u64) -> Option<Slot> {
        space::current().make_with(page, 1, |level| {
            let frame = frames::take(Partition::Enclaves)?;
            let own = &mut self.0[level as usize - 1];
            own.frames.push(frame);
            own.names.push(page / span(level + 1));
            Some(frame)
        })
    }

    /// In a forked child, which has no tables yet. The lists keep their room.
    pub fn forget(&mut self) {
        for level in &mut self.0 {
            level.frames.clear();
            level.names.clear();
        }
    }

    /// Permutes the tables of the two lowest levels, each among their own frames. Oblivious.
    pub fn permute(&mut self, mover: &mut Mover, rng: &mut impl CryptoRng) {
        for level in 0..2 {
            let [own, parents, ..] = &mut self.0[level..] else {
                return;
            };
            mover.permute(rng, &own.frames, &mut own.names);
            // SAFETY: only the parents point to these frames, and no walk comes before they change.
            unsafe { mover.play() };
            for (&parent, &parent_name) in parents.frames.iter().zip(&parents.names) {
                for (&frame, &name) in own.frames.iter().zip(&own.names) {
                    let slot = &tables::table(parent)[(name % 512) as usize];
                    let is_child = Choice::equal(name / 512, parent_name);
                    slot.set(is_child.select(tables::pointing_to(frame), slot.get()));
                }
            }
        }
    }
}

/// The bits of an entry that give ring 3 this access.
pub fn rights(access: Access) -> u64 {
    let bit = |is_set: bool, bit: u64| u64::from(is_set) * bit;
    USER | bit(access != Access::NONE, PRESENT)
        | bit(access.write, WRITABLE)
        | bit(!access.execute, NO_EXECUTE)
}
