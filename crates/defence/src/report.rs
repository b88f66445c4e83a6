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

/// Something to act on. Rates are exits per instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// An alarm outlasted the grace period: report it. Once a run.
    Alarm { rate: f64 },
    /// An alarm outlasted the grace period: stop the program.
    Stop { rate: f64 },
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
    /// Samples that showed an exit.
    pub exits: u64,
    /// Entries into the alarmed state.
    pub alarms: u64,
    pub rerandomizations: u64,
    /// Faults that mapped a page.
    pub page_ins: u64,
    /// Pages aged out of the mapped set or sent to the ORAM.
    pub page_outs: u64,
    pub oram_reads: u64,
    pub oram_writes: u64,
    /// Pages that went through a permutation.
    pub pages_permuted: u64,
}
