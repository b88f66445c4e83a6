//! Reloading the TLB, so that the host's faults and accessed bits show nothing new.

use crate::{
    policy::Policy,
    report::{Event, Stats},
    tlb::{Tlb, Touch},
};

/// A disturbed pass shows the host nothing, since another follows, and cold caches disturb a few.
/// Later ones are paid for, so that a host that allows no progress ends the run.
const FREE_PASSES: u32 = 8;

/// Touches the pages until a pass is clean, or the policy has something to say.
pub fn refill(
    m: &mut impl Tlb,
    lists: [&[Touch]; 2],
    policy: &mut Policy,
    stats: &mut Stats,
) -> Option<Event> {
    stats.refills += 1;
    for pass in 0.. {
        stats.refill_passes += 1;
        if m.touch(lists).is_clean() {
            break;
        }
        if pass >= FREE_PASSES {
            let event = policy.pay_for_pass(stats);
            if event.is_some() || policy.has_given_up() {
                return event;
            }
        }
    }
    None
}
