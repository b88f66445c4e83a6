//! Turns readings into samples, and decides how often to read the time stamp.

use abi::settings::Settings;

use crate::machine::Reading;

/// The least that an exit to the host costs.
const EXIT_CYCLES: u64 = 1_500;
/// What an honest instruction may take on average over one tick, missing every cache.
const INSTRUCTION_CYCLES: u64 = 300;
/// What one of the pager's own faults may take to be delivered. Without this, the
/// faults after a rerandomization would keep up the alarm that caused it.
const FAULT_CYCLES: u64 = 40_000;
/// What touching one page may take, with a nested walk of the page tables that misses the cache.
const TOUCH_CYCLES: u64 = 150;
/// Instructions between readings of the time stamp while all is quiet.
const COARSE_INTERVAL: u32 = 32_768;
/// Instructions between readings of an exact sensor, which flags exits by itself.
const EXACT_INTERVAL: u32 = 500_000;

/// What the program did between two readings.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub instructions: u64,
    pub ticks: u64,
    /// Faults that the pager served.
    pub faults: u64,
}

/// What a reading adds to the window: clean samples, but for the last if `exited`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Samples {
    pub count: u64,
    pub exited: bool,
}

/// Interprets an exact sensor or a time stamp, whichever the platform has.
#[derive(Clone, Debug)]
pub struct Sensor {
    window: u32,
    /// Cycles per instruction that exits at the alarm rate would add.
    alarming_cycles: f64,
    exact: bool,
    every_tick: bool,
    /// Clean samples still to take, one a tick, before sampling coarsely again.
    wary: u32,
}

impl Sensor {
    pub fn new(settings: &Settings) -> Self {
        Self {
            window: settings.window,
            alarming_cycles: EXIT_CYCLES as f64 * settings.alarm_rate,
            exact: false,
            every_tick: settings.strict,
            wary: 0,
        }
    }

    /// Whether the last reading was exact.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// The most instructions until the next reading.
    pub fn interval(&self) -> u32 {
        match (self.exact, self.is_fine()) {
            (true, _) => EXACT_INTERVAL,
            (false, false) => COARSE_INTERVAL,
            (false, true) => 1,
        }
    }

    pub fn interpret(&mut self, reading: Reading, span: Span) -> Samples {
        self.exact = matches!(reading, Reading::Exact { .. });
        match reading {
            Reading::Exact { exited } => Samples {
                count: span.ticks.max(1),
                exited,
            },
            Reading::Cycles(cycles) => {
                let exited = cycles > self.allowance(span);
                self.wary = if exited {
                    self.window
                } else {
                    self.wary.saturating_sub(1)
                };
                Samples { count: 1, exited }
            }
        }
    }

    fn is_fine(&self) -> bool {
        self.every_tick || self.wary > 0
    }

    /// The most cycles that `span` can take without counting as a gap.
    fn allowance(&self, span: Span) -> u64 {
        let running = if self.is_fine() {
            span.instructions
                .saturating_mul(INSTRUCTION_CYCLES)
                .saturating_add(EXIT_CYCLES)
        } else {
            EXIT_CYCLES.max((self.alarming_cycles * span.instructions as f64) as u64)
        };
        running.saturating_add(span.faults.saturating_mul(FAULT_CYCLES))
    }
}

/// Whether a stay in the core of this many cycles had room for an exit.
pub fn could_hold_exit(cycles: u64) -> bool {
    cycles > EXIT_CYCLES
}

/// Whether a refill's pass over this many pages shows a gap.
pub fn is_slow_pass(cycles: u64, pages: usize) -> bool {
    cycles > EXIT_CYCLES + TOUCH_CYCLES * pages as u64
}
