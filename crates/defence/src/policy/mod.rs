//! When to rerandomize and when to give up, from the rate of exits to the host.

pub mod sensor;
mod window;

use abi::settings::{OnAlarm, Settings};

use crate::machine::Reading;
use crate::report::{Event, Stats};
use sensor::{Sensor, Span};
use window::Window;

pub struct Policy {
    settings: Settings,
    sensor: Sensor,
    window: Window,
    /// Alarmed windows in a row.
    alarmed: u64,
    reported: bool,
    /// How many times faster than normal to rerandomize.
    haste: f64,
    /// Instructions since the last rerandomization, each weighted by `haste`.
    elapsed: f64,
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            sensor: Sensor::new(settings),
            window: Window::new(settings.window),
            alarmed: 0,
            reported: false,
            haste: 1.0,
            elapsed: 0.0,
        }
    }

    /// Instructions until the next reading or rerandomization.
    pub fn interval(&self) -> u32 {
        let until_due = (self.period() - self.elapsed) / self.haste;
        (until_due as u32).clamp(1, self.sensor.interval())
    }

    pub fn observe(&mut self, reading: Reading, span: Span, stats: &mut Stats) -> Option<Event> {
        let samples = self.sensor.interpret(reading, span);
        stats.samples = stats.samples.saturating_add(samples.count);
        stats.exits += u64::from(samples.exited);

        // A window's worth of clean samples leaves nothing for more of them to change.
        let share = span.instructions / samples.count;
        let clean = (samples.count - 1).min(self.window.len());
        let mut event = None;
        for _ in 0..clean {
            event = event.or(self.sample(share, false, stats));
        }
        self.elapsed += (share * (samples.count - 1 - clean)) as f64;
        let rest = span.instructions - share * (samples.count - 1);
        event.or(self.sample(rest, samples.exited, stats))
    }

    /// Whether a rerandomization is due; if so, the next period starts.
    pub fn take_due(&mut self) -> bool {
        let due = self.elapsed >= self.period();
        if due {
            self.elapsed = 0.0;
        }
        due
    }

    fn period(&self) -> f64 {
        self.settings.rerandomize_every as f64
    }

    fn sample(&mut self, instructions: u64, exited: bool, stats: &mut Stats) -> Option<Event> {
        self.window.push(instructions, exited);
        let rate = self.window.rate();
        if rate >= self.settings.alarm_rate {
            stats.alarms += u64::from(self.alarmed == 0);
            self.alarmed += 1;
            self.haste = (self.settings.alpha * rate * rate * self.period()).clamp(1.0, f64::MAX);
        } else {
            self.alarmed = 0;
            self.haste = 1.0;
        }
        self.elapsed += instructions as f64 * self.haste;

        if self.settings.grace == 0 || self.alarmed < self.settings.grace {
            return None;
        }
        let stop = match self.settings.on_alarm {
            Some(action) => action == OnAlarm::Stop,
            None => self.sensor.is_exact(),
        };
        if stop {
            return Some(Event::Stop { rate });
        }
        (!core::mem::replace(&mut self.reported, true)).then_some(Event::Alarm { rate })
    }
}
