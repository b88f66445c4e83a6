//! When to rerandomize and when to give up, from the rate of exits to the host.

mod budget;
mod pacer;
mod storm;
mod verdict;
mod window;

use abi::settings::{OnAlarm, Settings};

use crate::config::Mechanisms;
use crate::machine::Reading;
use crate::report::{Cause, Event, Stats};
use crate::sensor::{Gap, Pace};
use budget::Budget;
pub use pacer::Pacer;
use storm::Shelter;
pub use verdict::{Judge, Verdict};
use window::Window;

/// Instructions between readings of an exact sensor, which flags exits by itself.
const EXACT_INTERVAL: u32 = 500_000;

/// What the program did since the sensor was last asked.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub instructions: u64,
    pub ticks: u64,
}

pub struct Policy {
    settings: Settings,
    /// Whether the last reading was exact.
    exact: bool,
    pacer: Pacer,
    window: Window,
    pub budget: Option<Budget>,
    pub shelter: Shelter,
    /// Instructions between rerandomizations at the normal rate; infinite if there is none.
    period: f64,
    /// Alarmed windows in a row.
    alarmed: u64,
    reported: bool,
    /// How many times faster than normal to rerandomize.
    haste: f64,
    /// Instructions since the last rerandomization, each weighted by `haste`.
    elapsed: f64,
    interval: u32,
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        let mechanisms = Mechanisms::of(settings);
        let mut policy = Self {
            budget: mechanisms.budget.map(Budget::new),
            shelter: Shelter::default(),
            period: mechanisms
                .period
                .map_or(f64::INFINITY, |period| period as f64),
            settings: settings.clone(),
            exact: false,
            pacer: Pacer::new(settings.strict),
            window: Window::new(settings.window),
            alarmed: 0,
            reported: false,
            haste: 1.0,
            elapsed: 0.0,
            interval: 0,
        };
        policy.plan_interval();
        policy
    }

    /// Instructions until the next reading or rerandomization.
    #[inline]
    pub fn interval(&self) -> u32 {
        self.interval
    }

    fn plan_interval(&mut self) {
        let until_due = (self.period - self.elapsed) / self.haste;
        let most = match self.exact {
            true => EXACT_INTERVAL,
            false => self.pacer.interval(),
        };
        self.interval = (until_due as u32).clamp(1, most);
    }

    /// For another core.
    pub fn exchange(&mut self, pacer: &mut Pacer) {
        core::mem::swap(&mut self.pacer, pacer);
        self.plan_interval();
    }

    /// Only a budget stops a program for its stalls, and only refills leave a canary to judge by.
    pub fn reads_closely(&self) -> bool {
        self.budget.is_some() && self.pacer.is_close()
    }

    pub fn pace(&self) -> Pace {
        self.pacer.pace()
    }

    pub fn observe(
        &mut self,
        reading: Reading,
        verdict: Verdict,
        work: Work,
        stats: &mut Stats,
    ) -> Option<Event> {
        let credit = verdict.credit * u64::from(!self.settings.strict);
        let spent = self.charge(work.instructions.saturating_add(credit), verdict.exited);
        self.exact = matches!(reading, Reading::Exact { .. });
        let samples = match reading {
            Reading::Exact { .. } => work.ticks.max(1),
            Reading::Timed(timing) => {
                self.pacer.follow(work.instructions, &timing, verdict);
                stats.gaps += timing.passed + u64::from(timing.gap.is_some());
                stats.own_gaps += u64::from(timing.gap == Some(Gap::Own));
                1
            }
        };
        stats.samples = stats.samples.saturating_add(samples);
        stats.exits += u64::from(verdict.exited);
        stats.flushes += u64::from(verdict.emptied);

        // A window's worth of clean samples leaves nothing for more of them to change.
        let share = work.instructions / samples;
        let clean = (samples - 1).min(self.window.len());
        let mut event = None;
        for _ in 0..clean {
            event = event.or(self.sample(share, false, stats));
        }
        self.elapsed += (share * (samples - 1 - clean)) as f64;
        let rest = work.instructions - share * (samples - 1);
        let event = event.or(self.sample(rest, verdict.exited, stats));
        self.plan_interval();
        event.or(spent)
    }

    /// Whether a rerandomization is due; if so, the next period starts.
    pub fn take_due(&mut self) -> bool {
        let due = self.elapsed >= self.period;
        if due {
            self.elapsed = 0.0;
            self.plan_interval();
        }
        due
    }

    /// Pays for a disturbed pass of a refill, which earns nothing.
    pub fn pay_for_pass(&mut self, stats: &mut Stats) -> Option<Event> {
        stats.samples += 1;
        stats.exits += 1;
        let event = self.sample(0, true, stats);
        event.or(self.charge(0, true))
    }

    /// Whether the user has been told of an alarm, and has chosen to carry on.
    pub fn has_given_up(&self) -> bool {
        self.reported
    }

    fn charge(&mut self, instructions: u64, exited: bool) -> Option<Event> {
        let budget = self.budget.as_mut()?;
        budget.earn(instructions);
        if !exited {
            return None;
        }
        if budget.spend() {
            if !self.reported {
                self.shelter.note_exit(budget);
            }
            return None;
        }
        self.raise(Cause::Budget)
    }

    fn sample(&mut self, instructions: u64, exited: bool, stats: &mut Stats) -> Option<Event> {
        self.window.push(instructions, exited);
        let rate = self.window.rate();
        if rate >= self.settings.alarm_rate {
            stats.alarms += u64::from(self.alarmed == 0);
            self.alarmed += 1;
            let haste = self.settings.alpha * rate * rate * self.period;
            self.haste = if self.period.is_finite() {
                haste.clamp(1.0, f64::MAX)
            } else {
                1.0
            };
        } else {
            self.alarmed = 0;
            self.haste = 1.0;
        }
        self.elapsed += instructions as f64 * self.haste;

        if self.settings.grace == 0 || self.alarmed < self.settings.grace {
            return None;
        }
        self.raise(Cause::Rate(rate))
    }

    fn raise(&mut self, cause: Cause) -> Option<Event> {
        let stop = match self.settings.on_alarm {
            Some(action) => action == OnAlarm::Stop,
            None => self.exact || self.budget.is_some(),
        };
        if stop {
            return Some(Event::Stop(cause));
        }
        (!core::mem::replace(&mut self.reported, true)).then_some(Event::Alarm(cause))
    }
}
