//! The model's time stamp, and the sensor that reads it. `docs/model.md` has each cost's source.

use defence::sensor::{self, GAP_CYCLES, Gap, Pace, Timing};

/// Four instructions take a cycle.
const PARTS: u64 = 4;
/// The quickest exit that was measured, which is the host's best case.
pub const EXIT_CYCLES: u64 = 2_300;
/// An honest interrupt, and the time from one to the next.
pub const TIMER_CYCLES: u64 = 50_000;
const TIMER_PERIOD: u64 = 4_300_000;
const READING_CYCLES: u64 = 60;
/// A probe's chain: whole, lost, and its control.
const WHOLE_CYCLES: u64 = 208;
const LOST_CYCLES: u64 = 988;
const CONTROL_CYCLES: u64 = 104;
/// A host that hides time has the time stamp count one cycle in so many.
const HIDDEN_SCALE: u64 = 4;

pub struct Clock {
    /// Parts of a cycle that an instruction takes.
    cost: u64,
    pub hides_time: bool,
    probing: bool,
    pub pace: Pace,
    /// The program's instructions at the last reading, and the cycles since that were none of theirs.
    read_at: u64,
    delay: u64,
    is_own: bool,
    canary_is_lost: bool,
    /// What ticks have charged since the last reading, and the readings since the last probe.
    charged: u64,
    unprobed: u32,
    pub timing: Timing,
}

impl Clock {
    pub fn new(slowdown: u64, probing: bool) -> Self {
        Self {
            cost: slowdown.max(1),
            hides_time: false,
            probing,
            pace: Pace::FIRST,
            read_at: 0,
            delay: 0,
            is_own: false,
            canary_is_lost: false,
            charged: 0,
            unprobed: 0,
            timing: Timing::default(),
        }
    }

    /// Instructions from one honest interrupt to the next.
    pub fn timer_period(&self) -> u64 {
        (TIMER_PERIOD * PARTS / self.cost).max(1)
    }

    /// The guest was away. Gives the cycles that the time stamp shows of that.
    pub fn exit(&mut self, cycles: u64, spares_canary: bool) -> u64 {
        self.canary_is_lost |= !spares_canary;
        cycles * u64::from(!self.hides_time)
    }

    /// What a refill's step makes of one of the observer's exits.
    pub fn gap_in_pass(&self) -> Option<Gap> {
        (!self.hides_time && EXIT_CYCLES > self.pace.stay).then_some(Gap::Unexplained(EXIT_CYCLES))
    }

    pub fn delay(&mut self, cycles: u64) {
        self.delay += cycles;
    }

    /// The program's own doing has taken as long as a gap.
    pub fn excuse(&mut self) {
        (self.is_own, self.delay) = (true, self.delay + HIDDEN_SCALE * (GAP_CYCLES + 1));
    }

    /// A tick. Whether a reading is due.
    #[inline]
    pub fn charge(&mut self, instructions: u64) -> bool {
        self.charged += instructions;
        self.charged >= self.pace.instructions.into()
    }

    /// Ends a span at the program's instruction `now`. Gives whether it probed.
    pub fn read(&mut self, now: u64, stops: bool) -> bool {
        let running = (now - self.read_at) * self.cost / PARTS;
        let cycles = self.shown(running + self.delay + READING_CYCLES);
        self.timing.spans += 1;
        match cycles > GAP_CYCLES {
            false => self.timing.cycles += cycles,
            true if self.is_own => self.timing.gap = Some(Gap::Own),
            true if self.probing && cycles <= self.pace.passing => {
                self.timing.passed += 1;
                self.timing.cycles += cycles;
            }
            true => self.timing.gap = Some(Gap::Unexplained(cycles)),
        }
        self.unprobed += 1;
        let is_due = stops || cycles > GAP_CYCLES || self.unprobed >= self.pace.readings;
        let probes = self.probing && is_due;
        if probes {
            self.timing.lost |= self.probe();
        }
        self.begin_span(now);
        probes
    }

    pub fn begin_span(&mut self, now: u64) {
        (self.read_at, self.delay, self.is_own, self.charged) = (now, 0, false, 0);
    }

    /// Whether the canary looks lost. It is whole afterwards.
    pub fn probe(&mut self) -> bool {
        self.unprobed = 0;
        let cycles = match std::mem::take(&mut self.canary_is_lost) {
            true => LOST_CYCLES,
            false => WHOLE_CYCLES,
        };
        sensor::is_lost(self.shown(cycles), self.shown(CONTROL_CYCLES))
    }

    fn shown(&self, cycles: u64) -> u64 {
        cycles / if self.hides_time { HIDDEN_SCALE } else { 1 }
    }
}
