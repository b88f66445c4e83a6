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
    /// Random slots, an ORAM pool, and rerandomization that follows the exit rate.
    #[default]
    Shuffle,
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

/// What follows the grace period of an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnAlarm {
    Report,
    Stop,
}

/// The defence and its parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    pub preset: Preset,
    pub rerandomize: Rerandomize,
    /// Instructions between rerandomizations while there is no alarm.
    pub rerandomize_every: u64,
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
    /// `None` reports with the time-stamp sensor and stops with an exact one.
    pub on_alarm: Option<OnAlarm>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            preset: Preset::default(),
            rerandomize: Rerandomize::default(),
            rerandomize_every: 2_000_000,
            resident: None,
            window: 100,
            alarm_rate: 0.003,
            alpha: 1.0,
            grace: 1000,
            on_alarm: None,
        }
    }
}
