//! The options that tune a defence.

use attest::manifest::units::{MOVES, PRESETS, RESPONSES, budget, count, size};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use pageblind::{ExitBudget, OnAlarm, Preset, Rerandomize, Settings};

#[derive(Args)]
pub struct DefenceOptions {
    /// How shuffle and full move the pages in use: among themselves, or through the ORAM
    #[arg(long, help_heading = PAGING, value_name = "HOW", default_value = "permute")]
    #[arg(value_parser = choice(MOVES))]
    rerandomize: Rerandomize,
    /// Instructions between rerandomizations [default: 2M for shuffle; full follows exits alone]
    #[arg(long, help_heading = PAGING, value_name = "N", value_parser = count)]
    rerandomize_every: Option<u64>,
    /// Have shuffle and full keep all but SIZE of the program in the ORAM, such as 64MiB [default: no limit]
    #[arg(long, help_heading = PAGING, value_name = "SIZE", value_parser = size)]
    resident: Option<u64>,

    /// How many pages of code, and how many of data, blur reloads after an exit
    #[arg(long, help_heading = REFILL, value_name = "N", default_value_t = Settings::default().recent)]
    recent: u32,
    /// The most pages that full reloads after an exit; 0 for no refill [default: what the TLBs hold]
    #[arg(long, help_heading = REFILL, value_name = "PAGES")]
    hot: Option<u32>,
    /// Have full allow one exit in R instructions, and B at once [default: 50k,64; 100k,64 with --strict]
    #[arg(long, help_heading = REFILL, value_name = "R,B", value_parser = budget)]
    exit_budget: Option<ExitBudget>,
    /// Have full keep all that is not hot in the ORAM, and read the sensor at every tick
    #[arg(long, help_heading = REFILL)]
    strict: bool,

    /// Samples in the sliding window over which the exit rate is taken
    #[arg(long, help_heading = ALARM, value_name = "W", default_value_t = Settings::default().window)]
    window: u32,
    /// Exits an instruction at which a window is alarmed
    #[arg(long, help_heading = ALARM, value_name = "RATE", default_value_t = Settings::default().alarm_rate)]
    alarm_rate: f64,
    /// While alarmed, rerandomize ALPHA times the exit rate squared an instruction
    #[arg(long, help_heading = ALARM, default_value_t = Settings::default().alpha)]
    alpha: f64,
    /// Alarmed windows in a row before --on-alarm applies; 0 for never
    #[arg(long, help_heading = ALARM, value_name = "G", default_value_t = Settings::default().grace)]
    grace: u64,
    /// What follows the grace or a spent budget: status 123, or a line on stderr, which is insecure
    /// [default: stop under full or with an exact sensor, else report]
    #[arg(long, help_heading = ALARM, value_name = "WHAT")]
    #[arg(value_parser = choice(RESPONSES))]
    on_alarm: Option<OnAlarm>,
}

const PAGING: &str = "Paging";
const REFILL: &str = "Refill";
const ALARM: &str = "Alarm";

impl DefenceOptions {
    pub fn settings(&self, preset: Preset) -> Settings {
        let mut settings = Settings::default();
        settings.preset = preset;
        settings.rerandomize = self.rerandomize;
        settings.rerandomize_every = self.rerandomize_every;
        settings.resident = self.resident;
        settings.window = self.window;
        settings.alarm_rate = self.alarm_rate;
        settings.alpha = self.alpha;
        settings.grace = self.grace;
        settings.on_alarm = self.on_alarm;
        settings.recent = self.recent;
        settings.hot = self.hot.unwrap_or(settings.hot);
        settings.exit_budget = self.exit_budget;
        settings.strict = self.strict;
        settings
    }
}

pub fn preset() -> impl TypedValueParser<Value = Preset> {
    choice(PRESETS)
}

pub fn choice<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    let value = move |name: String| {
        choices
            .iter()
            .find(|(own, _)| *own == name)
            .map(|&(_, value)| value)
            .ok_or("unknown")
    };
    PossibleValuesParser::new(choices.map(|(name, _)| name)).try_map(value)
}
