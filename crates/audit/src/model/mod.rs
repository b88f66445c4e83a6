//! A model machine that replays a recording through the real defence, under an observer.
//!
//! `docs/model.md` says what is modelled and what is not.

mod hardware;
mod observer;
mod refill;
mod replay;
mod seen;
mod space;
mod tlb;

use abi::settings::Settings;
pub use observer::Observer;
pub(crate) use observer::{budget_to_respect, quiet_period};
pub use replay::{Replay, Summary};
pub use seen::{SYSTEM_FRAME, Seen, Sight};
pub use tlb::TlbShape;

/// How the defence learns of exits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sensor {
    /// The save area's exit code, read at every tick.
    Exact,
    /// Gaps in the time stamp: all that a Linux process has.
    #[default]
    Timestamp,
}

impl Sensor {
    pub const ALL: [Self; 2] = [Self::Exact, Self::Timestamp];

    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Timestamp => "timestamp",
        }
    }
}

/// One replay's machine, defence and observer.
#[derive(Clone, Debug)]
pub struct Config {
    /// `None` is the untouched program at its own addresses.
    pub defence: Option<Settings>,
    pub sensor: Sensor,
    pub observer: Observer,
    /// The defence's randomness.
    pub seed: u64,
    pub tlb: TlbShape,
    /// Instructions between the moves of `interrupt` and `sibling`, in place of their own choice.
    pub period: Option<u64>,
    /// Frames that an earlier profile gave `low-exit`. Without any, it surveys as it goes.
    pub watched: Vec<u64>,
}

impl Config {
    pub fn new(defence: Option<Settings>, observer: Observer) -> Self {
        Self {
            defence,
            sensor: Sensor::default(),
            observer,
            seed: 0,
            tlb: TlbShape::default(),
            period: None,
            watched: Vec::new(),
        }
    }

    /// Whether what the observer sees depends on [`Self::seed`].
    pub fn is_randomised(&self) -> bool {
        let hides = |settings| defence::Defence::new(settings, [0; 32]).hides_pages();
        self.defence.as_ref().is_some_and(hides)
    }

    /// Whether the recording must be of an image with the access map's probes.
    pub fn needs_access_map(&self) -> bool {
        let reads = |settings| defence::Defence::new(settings, [0; 32]).reads_access_map();
        self.defence.as_ref().is_some_and(reads)
    }
}
