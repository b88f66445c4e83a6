//! A token bucket that bounds how often the host may look.

use abi::settings::ExitBudget;

/// Counted in instructions: each earns one, and an exit costs `every`.
pub struct Budget {
    price: u64,
    capacity: u64,
    level: u64,
    lowest: u64,
}

impl Budget {
    pub fn new(budget: ExitBudget) -> Self {
        let capacity = budget.every.saturating_mul(budget.burst);
        Self {
            price: budget.every,
            capacity,
            level: capacity,
            lowest: capacity,
        }
    }

    pub fn earn(&mut self, instructions: u64) {
        self.level = self.level.saturating_add(instructions).min(self.capacity);
    }

    /// False if there was no token for this exit.
    pub fn spend(&mut self) -> bool {
        let left = self.level.checked_sub(self.price);
        self.level = left.unwrap_or(0);
        self.lowest = self.lowest.min(self.level);
        left.is_some()
    }

    /// The fewest tokens that it has held.
    pub fn headroom(&self) -> u64 {
        self.lowest / self.price
    }
}
