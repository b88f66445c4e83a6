//! Sets the sensor's pace, and so how much a host sees for one exit.

use super::verdict::Verdict;
use crate::sensor::{GAP_CYCLES, Gap, LONG_GAP_CYCLES, Pace, Timing, WARNING_CYCLES};

/// What a span should take: far enough below a gap that few honest ones reach it.
const SPAN_CYCLES: u64 = 1_200;
/// Instructions between readings, once exits have left a span of a tick or two.
const CLOSE: u64 = 32;
/// The pace is set again after so many readings, within these bounds in instructions.
const READINGS: u32 = 128;
const INTERVAL: (u32, u32) = (1 << 11, 1 << 18);

/// The instructions that a host may see for one exit.
///
/// Each exit halves them and only instructions win them back. So however a host spends its exits,
/// they show it twice the length that it met, and two instructions in `REGROWTH`.
struct Length<const MOST: u64> {
    /// Times `REGROWTH`.
    scaled: u64,
}

const REGROWTH: u64 = 512;

impl<const MOST: u64> Length<MOST> {
    fn new(instructions: u64) -> Self {
        Self {
            scaled: instructions * REGROWTH,
        }
    }

    fn get(&self) -> u64 {
        self.scaled / REGROWTH
    }

    fn grow(&mut self, instructions: u64) {
        self.scaled = (self.scaled.saturating_add(instructions)).min(MOST * REGROWTH);
    }

    /// To so many eighths of what was `in_use`.
    fn cut(&mut self, in_use: u64, eighths: u64) {
        self.scaled = self.scaled.min((in_use + 1) * REGROWTH) / 8 * eighths;
    }
}

pub struct Pacer {
    pace: Pace,
    every_tick: bool,
    /// Between two readings, and between two probes. A host that slows the time stamp gets no more
    /// than these bounds.
    span: Length<8_192>,
    unprobed: Length<65_536>,
    /// Fading sums of the instructions and of their cycles.
    speed: (u64, u64),
}

impl Pacer {
    pub fn new(every_tick: bool) -> Self {
        let Pace {
            instructions,
            readings,
            ..
        } = Pace::FIRST;
        Self {
            pace: Pace::FIRST,
            every_tick,
            span: Length::new(instructions.into()),
            unprobed: Length::new((instructions * readings).into()),
            speed: (0, 0),
        }
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    pub fn is_close(&self) -> bool {
        !self.every_tick && self.span.get() <= CLOSE
    }

    /// Instructions until the pace should be set again.
    pub fn interval(&self) -> u32 {
        (self.pace.instructions * READINGS).clamp(INTERVAL.0, INTERVAL.1)
    }

    pub fn follow(&mut self, instructions: u64, timing: &Timing, verdict: Verdict) {
        let fade = |sum: u64, new| (sum - sum / 4).saturating_add(new);
        self.speed = (
            fade(self.speed.0, instructions),
            fade(self.speed.1, timing.cycles),
        );
        self.span.grow(instructions);
        self.unprobed.grow(instructions);
        let span = u64::from(self.pace.instructions);
        // A host gains nothing there by an exit that it could as well pass off as a stall.
        let (stay, passing) = match verdict.stalls_freely {
            true => (LONG_GAP_CYCLES, WARNING_CYCLES),
            false => (GAP_CYCLES, GAP_CYCLES),
        };
        match timing.gap {
            // The time stamp has missed a flush, so probes must do its work.
            None if verdict.exited => (self.unprobed).cut(span * u64::from(self.pace.readings), 4),
            Some(_) if verdict.exited => self.span.cut(span, 4),
            // A stall costs a refill, and shorter spans have fewer.
            Some(Gap::Unexplained(cycles)) if cycles > passing => self.span.cut(span, 7),
            _ => {}
        }
        let fitting = self.speed.0.saturating_mul(SPAN_CYCLES) / self.speed.1.max(1);
        let unprobed = self.unprobed.get();
        let span = match self.every_tick {
            true => 1,
            false => fitting.min(self.span.get()).min(unprobed).max(1),
        };
        self.pace = Pace {
            instructions: span as u32,
            readings: (unprobed / span).clamp(1, Pace::FIRST.readings.into()) as u32,
            stay,
            passing,
        };
    }
}
