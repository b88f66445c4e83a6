//! Notices when the resident limit is what makes a run slow.

/// Misses that are judged together.
const BATCH: u64 = 4_096;
/// A miss costs as much as some 200,000 instructions, so this is a tenfold slowdown.
const INSTRUCTIONS_PER_MISS: u64 = 20_000;

#[derive(Default)]
pub struct Thrashing {
    misses: u64,
    /// The instruction count when this batch began.
    since: u64,
    reported: bool,
}

impl Thrashing {
    /// Notes a page that came from the ORAM and pushed another one out.
    pub fn note_miss(&mut self) {
        self.misses += 1;
    }

    /// True the first time that a batch of misses came too fast.
    pub fn begins(&mut self, instructions: u64) -> bool {
        if self.misses < BATCH || self.reported {
            return false;
        }
        self.reported = (instructions - self.since) / self.misses < INSTRUCTIONS_PER_MISS;
        (self.misses, self.since) = (0, instructions);
        self.reported
    }
}
