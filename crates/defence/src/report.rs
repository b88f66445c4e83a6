//! What the defence tells its caller.

use core::fmt;

use oblivious::{OutOfMemory, StashOverflow};
use serde::{Deserialize, Serialize};

/// A failure after which the program cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    OutOfMemory,
    StashOverflow,
    PageOutOfRange,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfMemory => "out of memory for the program's pages",
            Self::StashOverflow => "the ORAM's stash overflowed",
            Self::PageOutOfRange => "the pager takes only addresses below 2^48",
        })
    }
}

impl core::error::Error for Error {}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl From<StashOverflow> for Error {
    fn from(_: StashOverflow) -> Self {
        Self::StashOverflow
    }
}

/// Why the host looks hostile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// An alarm outlasted the grace period, at so many exits an instruction.
    Rate(f64),
    /// An exit found the budget spent.
    Budget,
}

/// Something to act on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// Report it. Once a run.
    Alarm(Cause),
    /// Stop the program.
    Stop(Cause),
    /// The program uses more than the hot tier holds. Once a run.
    Outgrown,
    /// The resident limit sends most of the time to the ORAM. Once a run.
    Thrashing,
}

/// Counts for the run so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    pub instructions: u64,
    pub ticks: u64,
    /// Samples that entered the sliding window.
    pub samples: u64,
    /// Samples that showed an exit. The budget pays for each.
    pub exits: u64,
    /// Exits after which the TLB was found empty.
    pub flushes: u64,
    /// Gaps in the time stamp while the program ran, and those that its own doing explains.
    pub gaps: u64,
    pub own_gaps: u64,
    /// Entries into the alarmed state.
    pub alarms: u64,
    pub rerandomizations: u64,
    /// Pages that faults mapped.
    pub page_ins: u64,
    /// Pages aged out of the mapped set or sent to the ORAM.
    pub page_outs: u64,
    pub oram_reads: u64,
    pub oram_writes: u64,
    /// Pages that went through a permutation.
    pub pages_permuted: u64,
    pub refills: u64,
    /// More than `refills` by the passes that an exit disturbed.
    pub refill_passes: u64,
}

/// How `full` stands at one moment.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gauges {
    pub hot_pages: u64,
    /// Their share of all pages that the program has and can use, touched yet or not.
    pub hot_coverage: f64,
    /// And of those that it has used and still has, mapped just now or not.
    pub used_coverage: f64,
    /// The fewest exits that the budget has had left.
    pub budget_headroom: u64,
}
