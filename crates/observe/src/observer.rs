//! Hosts that watch a guest. They get frames, kinds of access and a clock, never virtual pages.

use abi::settings::ExitBudget;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Kind;

/// Instructions between two evictions of the whole TLB by a sibling.
const SIBLING_PERIOD: u64 = 32;
/// And between two probes of the cache.
const PROBE_PERIOD: u64 = 256;
/// Faults that `low-exit` spends on choosing frames.
const SURVEY_FAULTS: u32 = 256;
/// It keeps this many frames of code, and as many of data.
const WATCHED: usize = 4;
/// It surveys again once its frames have been silent for this many instructions.
const PATIENCE: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Observer {
    /// Revokes every frame that the running instruction does not need.
    PageFault,
    /// Interrupts after each instruction and reads the accessed bits.
    SingleStep,
    /// Takes page faults on a few frames only.
    LowExit,
    /// Interrupts just too rarely for an alarm or to spend the budget, and polls the accessed
    /// bits between.
    Interrupt,
    /// Polls the accessed bits, so it sees every TLB miss. Causes no exit.
    AccessedBits,
    /// The same, and evicts the TLB from the other hyperthread.
    Sibling,
    /// Primes and probes sets of the cache. Causes no exit.
    Cache,
    /// Exits as briefly as hardware allows, just after the sensor is read, and polls the accessed
    /// bits until the refill.
    QuickFlush,
    /// The same, but spares the canary and evicts all else.
    Selective,
    /// Interrupts, and exits again at the end of every pass of a refill.
    SpoilRefill,
    /// As `QuickFlush`, but slows the time stamp and takes each exit's time off it.
    HideTime,
}

impl Observer {
    /// Those that see frames, and nothing within them.
    pub const OF_PAGES: [Self; 6] = [
        Self::PageFault,
        Self::SingleStep,
        Self::LowExit,
        Self::Interrupt,
        Self::AccessedBits,
        Self::Sibling,
    ];
    /// Those that aim at the time-stamp sensor.
    pub const OF_THE_SENSOR: [Self; 4] = [
        Self::QuickFlush,
        Self::Selective,
        Self::SpoilRefill,
        Self::HideTime,
    ];
    /// Those that the witness can play.
    pub const WITNESSED: [Self; 7] = [
        Self::PageFault,
        Self::SingleStep,
        Self::LowExit,
        Self::Interrupt,
        Self::AccessedBits,
        Self::Sibling,
        Self::Cache,
    ];
    pub const ALL: [Self; 11] = [
        Self::PageFault,
        Self::SingleStep,
        Self::LowExit,
        Self::Interrupt,
        Self::AccessedBits,
        Self::Sibling,
        Self::Cache,
        Self::QuickFlush,
        Self::Selective,
        Self::SpoilRefill,
        Self::HideTime,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PageFault => "page-fault",
            Self::SingleStep => "single-step",
            Self::LowExit => "low-exit",
            Self::Interrupt => "interrupt",
            Self::AccessedBits => "accessed-bits",
            Self::Sibling => "sibling",
            Self::Cache => "cache",
            Self::QuickFlush => "quick-flush",
            Self::Selective => "selective",
            Self::SpoilRefill => "spoil-refill",
            Self::HideTime => "hide-time",
        }
    }

    /// Whether it chooses when to exit, and so can keep to a budget.
    pub fn interrupts(self) -> bool {
        self == Self::Interrupt || Self::OF_THE_SENSOR.contains(&self)
    }

    /// What it does as it starts to watch.
    pub fn first_move(self) -> Move {
        match self {
            Self::AccessedBits | Self::Cache => Move::Wait,
            Self::Sibling => Move::Evict,
            _ => Move::Exit,
        }
    }
}

/// An observer, and its choices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tactic {
    pub observer: Observer,
    /// Instructions between the moves of a host that interrupts, of `sibling` and of `cache`. The
    /// last two have a choice of their own.
    pub period: Option<u64>,
    /// What a host that interrupts stays within.
    pub budget: Option<ExitBudget>,
    /// Frames that an earlier profile gave `low-exit`. Without any, it surveys as it goes.
    pub watched: Vec<u64>,
}

/// What a host does between two instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Move {
    Wait,
    Exit,
    /// An exit that shows in the trace.
    Interrupt,
    /// It empties the TLB without an exit.
    Evict,
    Probe,
}

/// What a page-table walk comes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    Unseen,
    Seen,
    /// Seen through a fault: an exit, after which the instruction starts again.
    Fault,
}

/// An observer at work.
pub struct Host {
    pub observer: Observer,
    /// Instructions between the calls of [`Self::wake`].
    pub period: u64,
    /// The interrupts left in the budget's burst, and the period that the budget allows after.
    budget: Option<ExitBudget>,
    grants: Grants,
    focus: Focus,
}

impl Host {
    pub fn new(tactic: Tactic) -> Self {
        let period = match tactic.observer {
            Observer::SingleStep => 1,
            observer if observer.interrupts() => tactic.period.unwrap_or(u64::MAX),
            Observer::Sibling => tactic.period.unwrap_or(SIBLING_PERIOD),
            Observer::Cache => tactic.period.unwrap_or(PROBE_PERIOD),
            Observer::LowExit if tactic.watched.is_empty() => PATIENCE,
            _ => u64::MAX,
        };
        Self {
            observer: tactic.observer,
            period: period.max(1),
            budget: tactic.budget,
            grants: Grants::default(),
            focus: Focus {
                frames: tactic.watched,
                ..Focus::default()
            },
        }
    }

    /// Takes back every frame. The caller flushes the TLB.
    pub fn revoke(&mut self) {
        self.grants = Grants::default();
    }

    /// The period is over.
    #[inline]
    pub fn wake(&mut self) -> Move {
        match self.observer {
            Observer::SingleStep => Move::Exit,
            observer if observer.interrupts() => {
                if let Some(budget) = &mut self.budget {
                    budget.burst = budget.burst.saturating_sub(1);
                    self.period = self
                        .period
                        .max(if budget.burst == 0 { budget.every } else { 0 });
                }
                Move::Interrupt
            }
            Observer::LowExit if !std::mem::take(&mut self.focus.heard) => {
                self.focus = Focus::default();
                self.revoke();
                Move::Exit
            }
            Observer::Sibling => Move::Evict,
            Observer::Cache => Move::Probe,
            _ => Move::Wait,
        }
    }

    /// `step` changes whenever the guest has made progress, which a host can count.
    #[inline]
    pub fn walk(&mut self, frame: u64, kind: Kind, step: u64) -> Walk {
        let faults = match self.observer {
            Observer::PageFault => self.grants.faults(frame, kind, step),
            Observer::LowExit => {
                let faults = self.focus.covers(frame) && self.grants.faults(frame, kind, step);
                if faults {
                    self.focus.note(frame, kind);
                }
                faults
            }
            Observer::Cache => false,
            _ => return Walk::Seen,
        };
        if faults { Walk::Fault } else { Walk::Unseen }
    }
}

/// The frames that a faulting host has left present.
#[derive(Default)]
struct Grants {
    /// A bit for each [`Kind`] that is allowed.
    allowed: FxHashMap<u64, u8>,
    code: Option<u64>,
    step: u64,
}

impl Grants {
    #[inline]
    fn faults(&mut self, frame: u64, kind: Kind, step: u64) -> bool {
        let bit = |kind| 1 << kind as u8;
        if self.allowed.get(&frame).unwrap_or(&0) & bit(kind) != 0 {
            return false;
        }
        // Without progress the guest needs all that it has faulted on. A fault on data shows
        // that the code's frame is still the same.
        if std::mem::replace(&mut self.step, step) != step {
            self.allowed.clear();
            if let Some(code) = self.code.filter(|_| kind != Kind::Execute) {
                self.allowed.insert(code, bit(Kind::Execute));
            }
        }
        let allowed = self.allowed.entry(frame).or_default();
        *allowed |= bit(kind);
        match kind {
            Kind::Execute => self.code = Some(frame),
            Kind::Write => *allowed |= bit(Kind::Read),
            Kind::Read => {}
        }
        true
    }
}

/// The frames that `low-exit` watches: all during a survey, then the rarest that recurred.
#[derive(Default)]
struct Focus {
    frames: Vec<u64>,
    /// Faults of the survey, by whether they were fetches and by frame.
    counts: FxHashMap<(bool, u64), u32>,
    surveyed: u32,
    heard: bool,
}

impl Focus {
    fn covers(&self, frame: u64) -> bool {
        self.frames.is_empty() || self.frames.contains(&frame)
    }

    fn note(&mut self, frame: u64, kind: Kind) {
        self.heard = true;
        if !self.frames.is_empty() {
            return;
        }
        *self
            .counts
            .entry((kind == Kind::Execute, frame))
            .or_default() += 1;
        self.surveyed += 1;
        if self.surveyed == SURVEY_FAULTS {
            let mut ranked: Vec<_> = self.counts.drain().collect();
            ranked.sort_by_key(|&(key, count)| (count == 1, count, key));
            for code in [true, false] {
                let class = ranked.iter().filter(|((fetch, _), _)| *fetch == code);
                self.frames
                    .extend(class.take(WATCHED).map(|((_, frame), _)| frame));
            }
        }
    }
}
