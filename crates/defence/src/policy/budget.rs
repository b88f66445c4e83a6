//! A token bucket that bounds how often the host may look.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::settings::ExitBudget;

/// Counted in instructions: each earns one, and an exit costs `every`.
///
/// An exit must fit both the process's own debt and that of its whole run. So a new process brings
/// the host no new burst, and a busy one earns it none to spend on another.
pub struct Budget {
    price: u64,
    capacity: u64,
    debt: AtomicU64,
    account: Option<&'static AtomicU64>,
    deepest: u64,
}

impl Budget {
    pub fn new(budget: ExitBudget) -> Self {
        Self {
            price: budget.every,
            capacity: budget.every.saturating_mul(budget.burst),
            debt: AtomicU64::new(0),
            account: None,
            deepest: 0,
        }
    }

    pub fn debt(&self) -> u64 {
        let debts = self.debts().map(|debt| debt.load(Relaxed));
        debts.max().unwrap_or(0).min(self.capacity)
    }

    pub fn inherit(&mut self, debt: u64) {
        *self.debt.get_mut() = debt.min(self.capacity);
        self.deepest = self.debt();
    }

    pub fn join(&mut self, account: &'static AtomicU64) {
        if self.account.replace(account).is_none() {
            account.fetch_max(*self.debt.get_mut(), Relaxed);
        }
    }

    pub fn earn(&mut self, instructions: u64) {
        let repay = |debt: u64| (debt > 0).then(|| debt.saturating_sub(instructions));
        for debt in self.debts() {
            _ = debt.fetch_update(Relaxed, Relaxed, repay);
        }
    }

    /// False if there was no token for this exit.
    pub fn spend(&mut self) -> bool {
        let borrow = |debt: u64| Some(debt.saturating_add(self.price).min(self.capacity));
        let before = self.debts().map(|debt| {
            let (Ok(before) | Err(before)) = debt.fetch_update(Relaxed, Relaxed, borrow);
            before
        });
        let owed = before.max().unwrap_or(0).saturating_add(self.price);
        self.deepest = self.deepest.max(owed.min(self.capacity));
        owed <= self.capacity
    }

    /// Whether a quarter is spent.
    pub fn is_strained(&self) -> bool {
        self.debt() > self.capacity / 4
    }

    /// The fewest tokens that it has held.
    pub fn headroom(&self) -> u64 {
        (self.capacity - self.deepest) / self.price
    }

    fn debts(&self) -> impl Iterator<Item = &AtomicU64> {
        [Some(&self.debt), self.account].into_iter().flatten()
    }
}
