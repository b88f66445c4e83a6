//! What the settings allow, and what a preset switches on.

use abi::settings::{Preset, Settings};
use oblivious::Simd;

/// Leaves room for victims beside the pages that one instruction may need.
const MIN_RESIDENT: u64 = 256 << 10;
const MAX_WINDOW: u32 = 1 << 16;

/// Checks that a defence can run with `settings` on this CPU.
pub fn validate(settings: &Settings) -> Result<(), &'static str> {
    let require = |holds: bool, message| if holds { Ok(()) } else { Err(message) };
    require(
        settings.rerandomize_every > 0,
        "rerandomize-every must be at least 1",
    )?;
    require(
        settings.resident.is_none_or(|bytes| bytes >= MIN_RESIDENT),
        "resident must be at least 256KiB",
    )?;
    require(
        (1..=MAX_WINDOW).contains(&settings.window),
        "window must be from 1 to 65536",
    )?;
    require(
        settings.alarm_rate > 0.0 && settings.alarm_rate <= 1.0,
        "alarm-rate must be above 0 and at most 1",
    )?;
    require(
        settings.alpha.is_finite() && settings.alpha >= 0.0,
        "alpha must be finite and not negative",
    )?;
    require(
        !Mechanisms::of(settings.preset).hide_pages || Simd::avx2().is_some(),
        "this defence needs a CPU with AVX2",
    )
}

pub struct Mechanisms {
    pub hide_pages: bool,
    pub pin_memory: bool,
}

impl Mechanisms {
    pub fn of(preset: Preset) -> Self {
        // An unlisted preset hides pages: forgetting one must not drop the protection.
        Self {
            hide_pages: !matches!(preset, Preset::None | Preset::Pin),
            pin_memory: preset == Preset::Pin,
        }
    }
}
