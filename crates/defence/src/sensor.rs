//! What a platform without an exact sensor measures, and by which rules.
//!
//! Rewritten code reads the time stamp so often that an honest *span* between two readings is
//! shorter than the quickest exit. A longer one is a *gap*. Since a host may move the time stamp,
//! a *probe* also times a chain of loads through the *canary*, pages that nothing else uses.

/// A longer span had room for an exit. The quickest that was measured takes 2,300 cycles.
pub const GAP_CYCLES: u64 = 2_000;
/// A confidential VM's exit is longer: one of SEV-SNP's was measured at 7,135 cycles. A shorter gap
/// may be a *stall*, a few misses of the caches in a row.
pub const LONG_GAP_CYCLES: u64 = 5_000;
/// Where stalls pass freely, only those longer than this warn of long gaps to come.
pub const WARNING_CYCLES: u64 = 3_500;
/// So many long gaps in an idle loop, before it has run for so many cycles, are a *storm*.
pub const STORM_GAPS: u32 = 4;
pub const CALM_CYCLES: u64 = 2_000_000;
/// The instructions that a system call earns as.
pub const CALL_CREDIT: u64 = 25_000;
/// A canary that takes this many times as long as its control was not in the TLB.
pub const LOST_RATIO: u64 = 3;
/// No control is this quick, unless the time stamp was stopped.
pub const LEAST_CONTROL_CYCLES: u64 = 16;

/// Judges a probe. The control is the same chain again, which cannot miss, so the verdict does not
/// depend on how fast the time stamp runs.
pub fn is_lost(canary_cycles: u64, control_cycles: u64) -> bool {
    control_cycles < LEAST_CONTROL_CYCLES
        || canary_cycles > control_cycles.saturating_mul(LOST_RATIO)
}

/// How often to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// Between two readings. A reading waits for the next tick.
    pub instructions: u32,
    /// Between two probes.
    pub readings: u32,
    /// The cycles of the longest lap in the runtime, or step of a refill, that calls for no further
    /// refill if the canary is whole.
    pub stay: u64,
    /// The cycles of the longest gap that needs only a probe, and lets the run go on.
    pub passing: u64,
}

impl Pace {
    /// For a program's start, when all caches are cold.
    pub const FIRST: Self = Self {
        instructions: 256,
        readings: 32,
        stay: GAP_CYCLES,
        passing: GAP_CYCLES,
    };
}

/// What the program's spans showed. The first gap or lost canary ends a run and is reported at
/// once, so there is at most one of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    /// The spans that were no gaps, and their cycles without those of probes.
    pub spans: u64,
    pub cycles: u64,
    /// The system calls that went to Linux between them.
    pub calls: u64,
    /// Those of the spans that were gaps after all, and [passed](Pace::passing).
    pub passed: u64,
    pub gap: Option<Gap>,
    /// Whether the canary has left the TLB.
    pub lost: bool,
}

impl Timing {
    pub fn is_clean(&self) -> bool {
        self.gap.is_none() && !self.lost
    }

    pub fn may_be_stall(&self) -> bool {
        matches!(self.gap, Some(Gap::Unexplained(..LONG_GAP_CYCLES))) && !self.lost
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// The program's own doing explains it: a slow instruction, a signal, or a fault that Linux
    /// served. The host can cause none of these.
    Own,
    /// Of so many cycles.
    Unexplained(u64),
}
