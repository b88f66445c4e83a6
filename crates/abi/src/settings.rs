//! How a run is defended.

use serde::{Deserialize, Serialize};

/// A preset over the defence mechanisms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Preset {
    /// The shield and ticks alone.
    None,
    /// Memory is backed when it is allocated.
    Pin,
    /// After an exit, the TLB is reloaded with the pages used last.
    Blur,
    /// Random slots, an ORAM pool, and rerandomization that follows the exit rate.
    Shuffle,
    /// A hot tier that is reloaded after an exit, rerandomization, and a budget for exits.
    #[default]
    Full,
}

/// How a rerandomization moves pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Rerandomize {
    /// Permute the pages in use, obliviously.
    #[default]
    Permute,
    /// Evict the pages in use to the ORAM.
    Evict,
}

/// What follows the grace period of an alarm, or a spent exit budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnAlarm {
    /// Insecure: the program goes on, and the host may watch all that it does.
    Report,
    Stop,
}

/// How often the host may interrupt: a token bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitBudget {
    /// Instructions of the program that earn one exit (R).
    pub every: u64,
    /// Exits that can be saved up, and that a run starts with (B).
    pub burst: u64,
}

impl ExitBudget {
    pub const DEFAULT: Self = Self {
        every: 50_000,
        burst: 64,
    };
    pub const STRICT: Self = Self {
        every: 100_000,
        burst: 64,
    };
}

/// The defence and its parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    pub preset: Preset,
    pub rerandomize: Rerandomize,
    /// Instructions between rerandomizations while there is no alarm. `None` is
    /// [`Self::SHUFFLE_EVERY`] for `shuffle`, and leaves `full` to follow exits alone.
    pub rerandomize_every: Option<u64>,
    /// The most bytes of the program outside the ORAM; `None` for no limit.
    pub resident: Option<u64>,
    /// Samples in the sliding window (W).
    pub window: u32,
    /// Exits per instruction at which a window is alarmed.
    pub alarm_rate: f64,
    /// While alarmed, rerandomize `alpha` times the exit rate squared per instruction.
    pub alpha: f64,
    /// Alarmed windows in a row before `on_alarm` applies (G).
    pub grace: u64,
    /// Also what a spent budget does. `None` stops under `full` or with an exact sensor, and
    /// reports otherwise.
    pub on_alarm: Option<OnAlarm>,
    /// How many pages of code, and how many of data, `blur` reloads.
    pub recent: u32,
    /// The most pages in the hot tier of `full`. It never has more than the TLBs hold.
    pub hot: u32,
    /// For `full`. `None` is [`ExitBudget::DEFAULT`], or [`ExitBudget::STRICT`] when `strict`.
    pub exit_budget: Option<ExitBudget>,
    /// `full` with no resident tier, the sensor read at every tick, and no credit for waiting.
    pub strict: bool,
}

impl Settings {
    pub const SHUFFLE_EVERY: u64 = 2_000_000;
    /// Well above any TLB.
    pub const MOST_HOT: u32 = 1 << 14;

    /// The exit budget that applies, if the defence has one.
    pub fn budget(&self) -> Option<ExitBudget> {
        let default = if self.strict {
            ExitBudget::STRICT
        } else {
            ExitBudget::DEFAULT
        };
        (self.preset == Preset::Full).then(|| self.exit_budget.unwrap_or(default))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            preset: Preset::default(),
            rerandomize: Rerandomize::default(),
            rerandomize_every: None,
            resident: None,
            window: 100,
            alarm_rate: 0.003,
            alpha: 1.0,
            grace: 1000,
            on_alarm: None,
            recent: 64,
            hot: Self::MOST_HOT,
            exit_budget: None,
            strict: false,
        }
    }
}
