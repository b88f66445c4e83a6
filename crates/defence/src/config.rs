//! What the settings allow, and what a preset switches on.

use abi::settings::{ExitBudget, Preset, Settings};
use oblivious::Simd;

/// Leaves room for victims beside the pages that one instruction may need.
const MIN_RESIDENT: u64 = 256 << 10;
const MAX_WINDOW: u32 = 1 << 16;
const MAX_RECENT: u32 = 1024;

/// Checks that a defence can run with `settings` on this CPU.
pub fn validate(settings: &Settings) -> Result<(), &'static str> {
    let rules = [
        (
            settings.rerandomize_every != Some(0),
            "rerandomize-every must be at least 1",
        ),
        (
            settings.resident.is_none_or(|bytes| bytes >= MIN_RESIDENT),
            "resident must be at least 256KiB",
        ),
        (
            (1..=MAX_WINDOW).contains(&settings.window),
            "window must be from 1 to 65536",
        ),
        (
            settings.alarm_rate > 0.0 && settings.alarm_rate <= 1.0,
            "alarm-rate must be above 0 and at most 1",
        ),
        (
            settings.alpha.is_finite() && settings.alpha >= 0.0,
            "alpha must be finite and not negative",
        ),
        (
            (1..=MAX_RECENT).contains(&settings.recent),
            "recent must be from 1 to 1024",
        ),
        (
            settings.hot <= Settings::MOST_HOT,
            "hot must be at most 16384 pages",
        ),
        (
            settings.exit_budget.is_none_or(|budget| budget.every > 0),
            "exit-budget's rate must be at least 1",
        ),
        (
            !settings.strict || settings.preset == Preset::Full,
            "strict needs the full defence",
        ),
        (Simd::avx2().is_some(), "this CPU lacks AVX2"),
    ];
    rules
        .into_iter()
        .find(|(holds, _)| !holds)
        .map_or(Ok(()), |(_, message)| Err(message))
}

#[derive(Clone, Copy)]
pub struct Mechanisms {
    pub hide_pages: bool,
    pub pin_memory: bool,
    pub sense: bool,
    pub refill: Refill,
    /// Instructions between rerandomizations, if the clock of instructions drives any.
    pub period: Option<u64>,
    pub budget: Option<ExitBudget>,
}

/// What a refill touches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refill {
    Never,
    /// This many of the latest pages of the access map.
    Recent(u32),
    HotTier,
}

impl Mechanisms {
    pub fn of(settings: &Settings) -> Self {
        let plain = Self {
            hide_pages: false,
            pin_memory: false,
            sense: settings.on_alarm.is_some()
                || !matches!(settings.preset, Preset::None | Preset::Pin),
            refill: Refill::Never,
            period: None,
            budget: None,
        };
        let every = settings.rerandomize_every;
        match settings.preset {
            Preset::None => plain,
            Preset::Pin => Self {
                pin_memory: true,
                ..plain
            },
            Preset::Blur => Self {
                refill: Refill::Recent(settings.recent),
                ..plain
            },
            Preset::Shuffle => Self {
                hide_pages: true,
                period: every.or(Some(Settings::SHUFFLE_EVERY)),
                ..plain
            },
            // An unlisted preset gets everything: forgetting one must not drop the protection.
            _ => Self {
                hide_pages: true,
                refill: Refill::HotTier,
                period: every,
                budget: settings.budget(),
                ..plain
            },
        }
    }
}
