//! Reloading the TLB, so that the host's faults and accessed bits show nothing new.

use crate::{
    machine::Reading,
    policy::Policy,
    report::{Event, Stats},
    tlb::{Tlb, Touch},
};

/// A disturbed pass shows the host nothing, since another follows, and cold caches disturb a few.
/// Later ones are paid for, so that a host that allows no progress ends the run.
const FREE_PASSES: u32 = 32;
/// Busy memory stalls pass after pass, so this many such passes count as one.
const STALLED_PASSES: u32 = 32;
pub const FREE: u32 = FREE_PASSES * STALLED_PASSES;

/// What a pass takes of [`FREE`]: nothing if it was clean.
pub fn weigh(reading: Reading) -> u32 {
    match reading {
        _ if reading.is_clean() => 0,
        Reading::Timed(timing) if timing.may_be_stall() => 1,
        _ => STALLED_PASSES,
    }
}

/// Touches the pages until a pass is clean, or the policy has something to say.
pub fn refill(
    m: &mut impl Tlb,
    lists: [&[Touch]; 2],
    policy: &mut Policy,
    stats: &mut Stats,
) -> Option<Event> {
    stats.refills += 1;
    let mut spoilt = 0_u32;
    loop {
        policy.shelter.wait(m);
        stats.refill_passes += 1;
        let weight = weigh(m.touch(lists));
        if weight == 0 {
            return None;
        }
        spoilt = spoilt.saturating_add(weight);
        if spoilt > FREE {
            let event = policy.pay_for_pass(stats);
            if event.is_some() || policy.has_given_up() {
                return event;
            }
        }
    }
}
