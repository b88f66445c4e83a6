//! Notices when a program makes so many system calls that refills are most of its work.

/// Calls that are judged together, and the instructions that they take at most in a server.
const BATCH: u64 = 4_096;
const MOST_INSTRUCTIONS: u64 = BATCH * 10_000;

#[derive(Default)]
pub struct Serving {
    calls: u64,
    /// The instruction count when this batch began.
    since: u64,
}

impl Serving {
    /// Whether the program is such a one, at the end of each batch.
    pub fn judge(&mut self, calls: u64, now: u64) -> Option<bool> {
        self.calls = self.calls.saturating_add(calls);
        let is_quick = now - self.since < MOST_INSTRUCTIONS;
        if self.calls < BATCH && is_quick {
            return None;
        }
        (self.calls, self.since) = (0, now);
        Some(is_quick)
    }
}
