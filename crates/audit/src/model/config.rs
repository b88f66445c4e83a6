//! What a replay is made of.

use abi::settings::{Preset, Settings};
use defence::Defence;
use observe::{Observer, TlbShape};

/// The real kernel under QEMU, which takes the model machine's place: see [`crate::witness`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vm {
    pub memory: u64,
    pub balloon: Option<u64>,
    pub insecure_no_colours: bool,
}

impl Default for Vm {
    fn default() -> Self {
        Self {
            memory: launcher::vm::Vm::default().memory,
            balloon: None,
            insecure_no_colours: false,
        }
    }
}

/// How the defence learns of exits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sensor {
    /// The save area's exit code, read at every tick.
    Exact,
    /// Gaps in the time stamp, and a canary: all that a Linux process has.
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
    /// Instructions between the moves of a host that has a period, in place of its own choice.
    pub period: Option<u64>,
    /// Frames that an earlier profile gave `low-exit`. Without any, it surveys as it goes.
    pub watched: Vec<u64>,
    /// Whether the seed also chooses where in its period the observer first moves.
    pub shifted: bool,
    /// In a recovery, how many instructions before the secret's use the observer starts.
    pub lead: u64,
    /// How many times slower the host makes the guest run.
    pub slowdown: u64,
    /// Whether the observer also moves the time stamp, as `hide-time` always does.
    pub hides_time: bool,
    /// It needs a defence, and the exact sensor.
    pub vm: Option<Vm>,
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
            shifted: false,
            lead: 0,
            slowdown: 1,
            hides_time: false,
            vm: None,
        }
    }

    /// The same on the `kernel` platform.
    pub fn in_vm(self, vm: Vm) -> Self {
        Self {
            sensor: Sensor::Exact,
            vm: Some(vm),
            ..self
        }
    }

    /// Whether what the observer sees depends on [`Self::seed`], or on a VM's races.
    pub fn is_randomised(&self) -> bool {
        self.vm.is_some() || self.defends(Defence::hides_pages)
    }

    pub fn refills(&self) -> bool {
        self.defends(Defence::refills)
    }

    /// Whether the defence's state follows from all that the program did, and not just its memory.
    pub fn has_history(&self) -> bool {
        let acts = |own: &Settings| !matches!(own.preset, Preset::None | Preset::Pin);
        self.defence.as_ref().is_some_and(acts)
    }

    /// Whether the recording must be of an image with the access map's probes.
    pub fn needs_access_map(&self) -> bool {
        self.defends(Defence::reads_access_map)
    }

    fn defends(&self, by: fn(&Defence) -> bool) -> bool {
        (self.defence.as_ref()).is_some_and(|settings| by(&Defence::new(settings, [0; 32])))
    }
}
