//! The time-stamp sensor: see [`defence::sensor`].
//!
//! Every cycle from a refill's last pass to the next belongs to a span or to a lap of the runtime,
//! so no exit falls between them.

mod canary;
mod reading;
mod storm;

use core::{
    mem::take,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use abi::{
    calls::{Errno, Sysno},
    context::{TICK_BITS, slot},
};
use canary::Canary;
use defence::sensor::{GAP_CYCLES, Gap, Pace, Timing};
use linux::{signals::CAUGHT, sys};
use linux_raw_sys::general::RUSAGE_THREAD;
use reading::*;
pub use storm::sleeps_in_storm;

use crate::context::{get, set};

/// The instructions between two looks for a halt, where nothing else needs readings.
const UNSENSED_SPAN: u32 = 8_192;
/// The steps of a refill between two probes.
const PROBED_STEPS: usize = 4;

pub struct Sensor {
    is_on: bool,
    heeds_halts: bool,
    /// The canary and its spare, if it is probing.
    canaries: Option<[Canary; 2]>,
    pace: Pace,
    timing: Timing,
    /// When the current run's first span began.
    started: u64,
    /// When the last run ended.
    stopped: u64,
    /// Whether the first span begins at the last lap, and not at the run's start.
    follows_lap: bool,
    /// Whether a refill is due, though the program lost nothing by it.
    stirred: bool,
    /// Whether a refill has come since the last run.
    is_cold: bool,
    /// Whether Linux has served a call since the last probe.
    called: bool,
    /// The passes of this refill that were not clean.
    pub spoilt_passes: u32,
    linux_faults: u64,
}

impl Default for Sensor {
    fn default() -> Self {
        Self {
            is_on: false,
            heeds_halts: false,
            canaries: None,
            pace: Pace::FIRST,
            timing: Timing::default(),
            started: 0,
            stopped: 0,
            follows_lap: false,
            stirred: false,
            is_cold: false,
            called: false,
            spoilt_passes: 0,
            linux_faults: 0,
        }
    }
}

impl Sensor {
    /// False if `probing` would tell nothing on this machine.
    pub fn start(&mut self, probing: bool) -> Result<bool, Errno> {
        self.is_on = true;
        if probing {
            self.canaries = Some([Canary::new()?, Canary::new()?]);
        }
        self.adopt();
        Ok(self.canaries.is_none_or(|[_, spare]| spare.works()))
    }

    /// One for another core, which must [adopt](Self::adopt) it.
    pub fn another(&self) -> Result<Self, Errno> {
        let canaries = self
            .canaries
            .map(|_| Ok::<_, Errno>([Canary::new()?, Canary::new()?]));
        Ok(Self {
            is_on: self.is_on,
            heeds_halts: true,
            canaries: canaries.transpose()?,
            ..Self::default()
        })
    }

    /// Has this core take readings, if only to notice a [`halt`].
    pub fn heed_halts(&mut self) {
        if !core::mem::replace(&mut self.heeds_halts, true) && !self.is_on {
            self.adopt();
        }
    }

    /// Puts readings between the calling core's ticks and the runtime.
    pub fn adopt(&mut self) {
        set(LEAVE, get(slot::ON_TICK));
        set(slot::ON_TICK, sys::address(&pageblind_on_reading));
        set(LONGEST, if self.is_on { GAP_CYCLES } else { u64::MAX });
        set(UNTIL_PROBE, u64::MAX);
        if let Some([canary, spare]) = self.canaries {
            set(CANARY, canary.start);
            set(SPARE, spare.start);
        }
        self.set_pace(Pace::FIRST);
    }

    pub fn set_pace(&mut self, pace: Pace) {
        self.pace = pace;
        if self.canaries.is_some() {
            end_lap();
            set(PASSING, pace.passing);
            set(PROBE_EVERY, pace.readings.into());
            set(UNTIL_PROBE, get(UNTIL_PROBE).min(pace.readings.into()));
        }
    }

    /// A run of about `budget` instructions begins. Gives the counter's first value.
    #[inline(always)]
    pub fn begin_run(&mut self, budget: u32) -> u64 {
        // Equal spans, so that the last one ends with the budget.
        let span = match (self.is_on, self.heeds_halts) {
            (true, _) => budget.div_ceil(budget.div_ceil(self.pace.instructions).max(1)),
            (false, true) => budget.min(UNSENSED_SPAN),
            (false, false) => budget,
        };
        let counter = (u64::from(span) << TICK_BITS).wrapping_neg();
        set(PACE, counter);
        set(BUDGET, u64::from(budget) << TICK_BITS);
        // A long stay in the runtime has left the caches cold.
        let head_start = match take(&mut self.is_cold) {
            true => u64::from(span - span.div_ceil(4)) << TICK_BITS,
            false => 0,
        };
        set(CHARGED, head_start.wrapping_neg());
        set(SPANS, 0);
        set(PASSED, 0);
        set(PROBING, 0);
        if !take(&mut self.follows_lap) {
            set(LAST, sys::time_stamp());
        }
        self.started = get(LAST);
        counter.wrapping_add(head_start)
    }

    /// Judges the run's last span. Gives what the counter has gained in the whole run.
    #[inline(always)]
    pub fn end_run(&mut self, counter: u64, trapped: bool) -> u64 {
        let before = get(LAST).wrapping_sub(self.started);
        let span = lap();
        self.stopped = get(LAST);
        let gap = (span > GAP_CYCLES).then_some(span);
        let cycles = before.wrapping_add(gap.map_or(span, |_| 0));
        let cycles = cycles.saturating_sub(get(PROBING));
        self.timing.cycles = self.timing.cycles.saturating_add(cycles);
        self.timing.spans += get(SPANS) + 1;
        self.timing.passed += get(PASSED);
        if trapped {
            // Linux took its time, and a string instruction goes on where it was.
            self.stirred = true;
        } else {
            if let Some(canaries) = self.canaries {
                self.timing.lost |= self.confirms_loss(canaries);
            }
            self.timing.gap = gap
                .filter(|_| self.is_on)
                .map(|cycles| self.explain(cycles));
            set(slot::SLOW, 0);
        }
        get(CHARGED).wrapping_add(counter.wrapping_sub(get(PACE)))
    }

    #[inline(always)]
    pub fn has_sensed(&self) -> bool {
        !self.timing.is_clean()
    }

    #[inline(always)]
    pub fn note_call(&mut self) {
        self.called = true;
        self.timing.calls += 1;
    }

    pub fn take_timing(&mut self) -> Timing {
        end_lap();
        take(&mut self.timing)
    }

    /// Whether the TLB may have lost a page since the program stopped.
    #[inline]
    pub fn is_stirred(&mut self) -> bool {
        self.follows_lap = true;
        let (longest, called) = (lap().max(get(LONGEST_LAP)), take(&mut self.called));
        let stirred = take(&mut self.stirred) || longest > self.pace.stay;
        let stay = get(LAST).wrapping_sub(self.stopped);
        set(LONGEST_LAP, 0);
        // Linux can flush in less than a gap, and a host can make any call look that short.
        let is_in_doubt = !stirred && (called || stay > GAP_CYCLES);
        match self.canaries.filter(|_| is_in_doubt) {
            Some([_, spare]) => spare.is_lost() | (lap() > self.pace.stay),
            None => stirred,
        }
    }

    /// Judges one pass of a refill. Each of its `steps` is far shorter than a gap on a warm machine.
    #[inline(always)]
    pub fn watch_pass(&mut self, steps: impl Iterator<Item = ()>) -> Timing {
        let Some(canaries) = self.canaries else {
            steps.count();
            return Timing::default();
        };
        self.is_cold = true;
        canaries.iter().for_each(|canary| canary.load());
        lap();
        pageblind_reading_page();
        let (mut longest, mut was_lost, mut lost) = (0, false, false);
        // A flush loses both, whichever comes next. One may be chance.
        let mut probe = || {
            for is_lost in canaries.map(|canary| canary.is_lost()) {
                lost |= core::mem::replace(&mut was_lost, is_lost) && is_lost;
            }
            lap()
        };
        for (step, ()) in steps.enumerate() {
            longest = longest.max(lap());
            // A whole pass would push the canaries out by itself.
            if step % PROBED_STEPS == PROBED_STEPS - 1 {
                longest = longest.max(probe());
            }
        }
        longest = longest.max(probe());
        let timing = Timing {
            gap: (longest > self.pace.stay).then_some(Gap::Unexplained(longest)),
            lost,
            ..Timing::default()
        };
        self.spoilt_passes = match timing.is_clean() {
            true => 0,
            false => self.spoilt_passes.saturating_add(1),
        };
        timing
    }

    /// One slow chain may be chance, and costs only a refill.
    #[inline]
    fn confirms_loss(&mut self, [canary, spare]: [Canary; 2]) -> bool {
        let (was_lost, spare_is_lost) = (get(LOST) != 0, spare.is_lost());
        set(LOST, 0);
        self.stirred |= was_lost || spare_is_lost;
        spare_is_lost && (was_lost || canary.is_lost())
    }

    #[cold]
    fn explain(&mut self, cycles: u64) -> Gap {
        let is_own = get(slot::SLOW) >= SLOW_COUNT || CAUGHT.load(Relaxed) != 0 || {
            let faults = linux_faults();
            core::mem::replace(&mut self.linux_faults, faults) != faults
        };
        match is_own {
            true => Gap::Own,
            false => Gap::Unexplained(cycles),
        }
    }
}

/// Has another core stop at its next reading.
///
/// # Safety
/// `context` must be that core's.
pub unsafe fn halt(context: u64) {
    // SAFETY: the caller's promise. That core reads the word with single loads.
    unsafe { AtomicU64::from_ptr((context + u64::from(HALT)) as *mut u64) }.store(1, Relaxed);
}

/// Takes that back, for the calling core.
pub fn go_on() {
    set(HALT, 0);
}

/// Ends a lap of a stay in the runtime. No exit fits in a stay whose laps are all short, however long
/// it waits for other cores.
#[inline(always)]
pub fn end_lap() {
    set(LONGEST_LAP, lap().max(get(LONGEST_LAP)));
}

/// The cycles since the last reading, which this becomes.
#[inline(always)]
fn lap() -> u64 {
    let (before, now) = (get(LAST), sys::time_stamp());
    set(LAST, now);
    now.wrapping_sub(before)
}

/// The page faults that Linux has served for this thread.
fn linux_faults() -> u64 {
    let mut usage = [0_u64; 18];
    // SAFETY: it writes one `struct rusage`.
    _ = unsafe {
        sys::raw(
            Sysno::getrusage,
            [RUSAGE_THREAD.into(), sys::address_mut(&mut usage)],
        )
    };
    usage[8].wrapping_add(usage[9])
}
