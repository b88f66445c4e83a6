//! Sitting out a storm of exits, which honest hosts have too.
//!
//! An exit costs nothing while no instruction of the program runs. A host that is quiet just then
//! gains nothing: the budget counts as before.

use super::budget::Budget;
use crate::tlb::Tlb;

/// Milliseconds of sleep before a storm is taken for the weather, and in one go.
const PATIENCE: u32 = 10_000;
const LONGEST_NAP: u32 = 64;

#[derive(Default)]
pub struct Shelter {
    is_sought: bool,
    /// Since the budget was last at ease.
    slept: u32,
}

impl Shelter {
    pub fn note_exit(&mut self, budget: &Budget) {
        self.is_sought = budget.is_strained();
        self.slept *= u32::from(self.is_sought);
    }

    pub fn wait(&mut self, m: &mut impl Tlb) {
        if !core::mem::take(&mut self.is_sought) {
            return;
        }
        let mut nap = 1;
        while self.slept < PATIENCE && m.sleeps_in_storm(nap) {
            self.slept += nap;
            nap = LONGEST_NAP.min(2 * nap);
        }
    }
}
