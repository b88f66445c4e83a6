//! What a reading of the sensor says of the host.

use crate::{
    machine::Reading,
    sensor::{CALL_CREDIT, Gap, Timing},
};

/// What a reading may take.
const READING_CYCLES: u64 = 150;
/// Cycles of waiting for memory that make one stall likely, and how many are remembered.
const STALL_PRICE: u64 = 500;
const MOST_WAITED: u64 = 64 * STALL_PRICE;
/// A call leaves the caches cold, and each refill keeps them so. It excuses so many gaps with a whole
/// canary: short ones right after a refill, and any while readings are close. They lapse after so many
/// instructions, and no exit brings any, so a host cannot save them up.
const ECHOES: u64 = 8;
const ECHOING: u64 = 8_192;
/// Waiting earns from so many cycles an instruction on, and so many then earn as one instruction.
const SLOW_CYCLES: u64 = 4;
const WAITING_PRICE: u64 = 4;
/// What a chunk earns as it is mapped. Its lines are in no cache, and enough misses in a row take
/// as long as any exit.
const FAULT_CREDIT: u64 = 50_000;
/// What a stall earns that size or waiting explains. Where memory is busy, one in a dozen is a long
/// gap.
const STALL_CREDIT: u64 = 12_500;
/// The most that an instruction's waiting earns, however a host slows it.
const MOST_CREDIT: u64 = 64;

#[derive(Clone, Copy)]
pub struct Verdict {
    /// The host may have run. Only a refill makes sure of the TLB again.
    pub stirred: bool,
    /// And neither the program's own doing nor a stall explains it, so the budget must pay.
    pub exited: bool,
    /// And the TLB was found empty.
    pub emptied: bool,
    /// What waiting for memory, faults and calls have earned, in instructions. Honest interrupts come
    /// by the clock and with input, so such programs meet many in few instructions.
    pub credit: u64,
    /// Whether stalls pass unpaid and with no refill.
    pub stalls_freely: bool,
}

pub struct Judge {
    /// The cycles beyond one an instruction that the latest clean spans took, less the stalls that
    /// they have explained.
    waited: u64,
    /// What is left of the last call's [`ECHOES`], and the instructions since.
    echoes: u64,
    since_call: u64,
    /// The pager's faults since the last reading.
    pub faults: u64,
    /// Whether exits have brought the readings so close that a span shows next to nothing.
    pub is_close: bool,
}

impl Judge {
    /// A program starts with cold caches.
    pub const NEW: Self = Self {
        waited: MOST_WAITED,
        echoes: 0,
        since_call: 0,
        faults: 0,
        is_close: false,
    };

    /// A program that `overflows` the TLB may stall on its own page walks all the time, so its
    /// stalls have no bound. A host that could pose as one would gain nothing from a skipped refill,
    /// and a refill would push out what the program needs.
    pub fn judge(&mut self, reading: Reading, instructions: u64, overflows: bool) -> Verdict {
        match reading {
            Reading::Exact { exited } => Verdict {
                stirred: exited,
                exited,
                emptied: exited,
                credit: 0,
                stalls_freely: false,
            },
            Reading::Timed(timing) => self.judge_timing(timing, instructions, overflows),
        }
    }

    fn judge_timing(&mut self, timing: Timing, instructions: u64, overflows: bool) -> Verdict {
        let readings = timing.spans.saturating_mul(READING_CYCLES);
        let waited = self.waited.saturating_add(timing.cycles);
        self.waited =
            (waited.saturating_sub(readings.saturating_add(instructions))).min(MOST_WAITED);

        self.follow_calls(timing.calls, instructions);

        let may_be_stall = timing.may_be_stall();
        let is_walk = may_be_stall && overflows;
        let stirred = !timing.is_clean() && !is_walk;
        let suspect = stirred && timing.gap != Some(Gap::Own);
        let is_likely = may_be_stall && (overflows || self.waited >= STALL_PRICE);
        let is_whole_gap = timing.gap.is_some() && !timing.lost;
        let is_echo = timing.spans <= 1 && may_be_stall || self.is_close && is_whole_gap;
        // A whole canary alone excuses nothing: a host can evict other pages and spare it.
        let exited = suspect
            && !(may_be_stall && take(&mut self.waited, STALL_PRICE))
            && !(is_echo && take(&mut self.echoes, 1));
        let working = readings.saturating_add(instructions.saturating_mul(SLOW_CYCLES));
        let waiting = timing.cycles.saturating_sub(working) / WAITING_PRICE;
        let credits = [
            waiting.min(instructions.saturating_mul(MOST_CREDIT)),
            timing.calls.saturating_mul(CALL_CREDIT),
            core::mem::take(&mut self.faults).saturating_mul(FAULT_CREDIT),
            (timing.passed.saturating_add(is_likely.into())).saturating_mul(STALL_CREDIT),
        ];
        Verdict {
            stirred,
            exited,
            emptied: suspect && timing.lost,
            credit: credits.into_iter().fold(0, u64::saturating_add),
            stalls_freely: overflows,
        }
    }

    /// A reading does not say when its calls came, so they count as evenly spaced.
    fn follow_calls(&mut self, calls: u64, instructions: u64) {
        (self.echoes, self.since_call) = match instructions.checked_div(calls) {
            Some(spacing) => (ECHOES, spacing),
            None => (self.echoes, self.since_call.saturating_add(instructions)),
        };
        self.echoes *= u64::from(self.since_call <= ECHOING);
    }
}

fn take(from: &mut u64, amount: u64) -> bool {
    (from.checked_sub(amount))
        .map(|left| *from = left)
        .is_some()
}
