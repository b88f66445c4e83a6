//! How often a host can interrupt without being stopped.

use abi::settings::{ExitBudget, OnAlarm, Settings};
use observe::Tactic;

use super::{Config, Sensor};

impl Config {
    pub fn tactic(&self) -> Tactic {
        let quiet = || self.observer.interrupts().then(|| quiet_period(self));
        Tactic {
            observer: self.observer,
            period: self.period.or_else(quiet),
            budget: budget_to_respect(self),
            watched: self.watched.clone(),
        }
    }
}

/// The fewest instructions between interrupts that keep the defence calm.
pub fn quiet_period(config: &Config) -> u64 {
    let settings = config.defence.clone().unwrap_or_default();
    // Ticks only estimate instructions, and a time stamp also counts the program's own cycles.
    let margin = match config.sensor {
        // In branchy code they charge about half, and a stop would end the watch.
        Sensor::Exact if stops(&settings, config.sensor) && config.defence.is_some() => 2.4,
        Sensor::Exact => 1.1,
        Sensor::Timestamp => 1.3,
    };
    on_clock(config, (margin / settings.alarm_rate).ceil() as u64)
}

fn stops(settings: &Settings, sensor: Sensor) -> bool {
    let by_default = settings.budget().is_some() || sensor == Sensor::Exact;
    settings
        .on_alarm
        .map_or(by_default, |action| action == OnAlarm::Stop)
}

/// A budget that only reports stops no host.
pub fn budget_to_respect(config: &Config) -> Option<ExitBudget> {
    let settings = config
        .defence
        .as_ref()
        .filter(|_| config.period.is_none())?;
    // An instruction of a slowed guest earns for its waiting too.
    let earnings = 1 + config.slowdown.saturating_sub(16) / 16 * u64::from(!settings.strict);
    // Ticks only estimate instructions, and starting to watch may have cost an exit.
    settings
        .budget()
        .filter(|_| stops(settings, config.sensor))
        .map(|budget| ExitBudget {
            every: on_clock(config, budget.every.saturating_add(budget.every / 3 * 2)) / earnings,
            burst: budget.burst.saturating_sub(1),
        })
}

/// The witness's clock counts rewritten instructions: about three for two of the program's.
fn on_clock(config: &Config, instructions: u64) -> u64 {
    instructions.saturating_add(config.vm.map_or(0, |_| instructions / 2))
}
