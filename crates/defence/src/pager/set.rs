//! A set of slot numbers with constant-time updates and random choice.

use alloc::vec::Vec;

use oblivious::{OutOfMemory, below};
use rand_core::CryptoRng;

const ABSENT: u32 = u32::MAX;

#[derive(Default)]
pub struct SlotSet {
    members: Vec<u32>,
    /// Where each slot is in `members`.
    places: Vec<u32>,
}

impl SlotSet {
    /// Makes room for the slots below `slots`.
    pub fn grow(&mut self, slots: usize) -> Result<(), OutOfMemory> {
        self.members.try_reserve_exact(slots - self.members.len())?;
        self.places.try_reserve_exact(slots - self.places.len())?;
        self.places.resize(slots, ABSENT);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn contains(&self, slot: usize) -> bool {
        self.places[slot] != ABSENT
    }

    pub fn to_vec(&self) -> Vec<usize> {
        self.members.iter().map(|&slot| slot as usize).collect()
    }

    /// A uniformly random member. There must be one.
    pub fn choose(&self, rng: &mut impl CryptoRng) -> usize {
        self.members[below(rng, self.len() as u32) as usize] as usize
    }

    pub fn insert(&mut self, slot: usize) {
        if !self.contains(slot) {
            self.places[slot] = self.len() as u32;
            self.members.push(slot as u32);
        }
    }

    pub fn remove(&mut self, slot: usize) {
        let place = core::mem::replace(&mut self.places[slot], ABSENT);
        if place != ABSENT {
            self.members.swap_remove(place as usize);
            if let Some(&moved) = self.members.get(place as usize) {
                self.places[moved as usize] = place;
            }
        }
    }
}
