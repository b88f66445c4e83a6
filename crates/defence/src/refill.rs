//! Reloading the TLB, so that the host's faults and accessed bits show nothing new.

use crate::{
    machine::Reading,
    policy::Policy,
    report::{Event, Stats},
    tlb::{Tlb, Touch},
};

/// With a noisy sensor, honest work must not wait for a quiet moment that never comes.
const NOISY_PASSES: u32 = 3;

/// Touches the pages until a pass sees no exit, or the policy stops the program.
pub fn refill(
    m: &mut impl Tlb,
    lists: [&[Touch]; 2],
    policy: &mut Policy,
    stats: &mut Stats,
) -> Option<Event> {
    stats.refills += 1;
    let pages = lists[0].len() + lists[1].len();
    let mut event = None;
    for pass in 1.. {
        stats.refill_passes += 1;
        match m.touch(lists) {
            Reading::Exact { exited: false } => break,
            Reading::Exact { exited: true } => event = policy.note_disturbed_pass(stats).or(event),
            Reading::Cycles(cycles)
                if pass < NOISY_PASSES && crate::sensor::is_slow_pass(cycles, pages) => {}
            Reading::Cycles(_) => break,
        }
        // The caller must get to say so, even while the host allows no progress.
        if event.is_some() {
            break;
        }
    }
    event
}
