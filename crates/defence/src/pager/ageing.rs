//! How much of the mapped set to leave unmapped after a permutation.
//!
//! The pages left out are a uniformly random share. Its size follows from how many
//! of the last share faulted back, which the host saw too, so no page is singled out.

/// What keeping a page mapped costs per period, over what a fault adds.
const KEEP_OVER_FAULT: f64 = 0.4;
/// Always leaving some out keeps the estimate alive.
const LEAST_SHARE: f64 = 1.0 / 64.0;
/// The weight that a period's counts keep in the next.
const MEMORY: f64 = 0.75;

#[derive(Default)]
pub struct Ageing {
    aged: f64,
    returned: f64,
}

impl Ageing {
    /// Notes a fault on a page that was left out, after this many whole periods away.
    ///
    /// It counts as in use for the part of the fault's cost that being away did not save.
    pub fn note_return(&mut self, periods: u64) {
        self.returned += (1.0 - periods as f64 * KEEP_OVER_FAULT).max(0.0);
    }

    /// How many of `pages` to leave out now.
    ///
    /// With a share `q` left out, pages in use cost `q` faults each and an idle page
    /// lingers `1 / q` periods. The sum is least where `q` is the ratio of idle pages
    /// to those in use, times the ratio of the costs.
    pub fn leave_out(&mut self, pages: usize) -> usize {
        let idle = (self.aged - self.returned).max(0.0) + 0.25;
        let share = (KEEP_OVER_FAULT * idle / (self.returned + 1.0)).clamp(LEAST_SHARE, 1.0);
        let count = ((share * pages as f64) as usize + 1).min(pages);
        self.aged = self.aged * MEMORY + count as f64;
        self.returned *= MEMORY;
        count
    }
}
