//! Watching for a storm of exits, while the program stands.

use core::sync::atomic::Ordering::Relaxed;

use abi::calls::Sysno;
use defence::sensor::{CALM_CYCLES, LONG_GAP_CYCLES, STORM_GAPS};
use linux::{signals::CAUGHT, sys};

use super::lap;

#[cold]
pub fn sleeps_in_storm(milliseconds: u32) -> bool {
    let (mut calm, mut gaps) = (0, 0);
    lap();
    while gaps < STORM_GAPS {
        // A signal must not wait for the weather.
        if calm >= CALM_CYCLES || CAUGHT.load(Relaxed) != 0 {
            return false;
        }
        match lap() {
            // Even a time stamp that stands still ends the watch.
            span @ ..LONG_GAP_CYCLES => calm += span.max(1),
            _ => gaps += 1,
        }
    }
    let nap = [0, u64::from(milliseconds) * 1_000_000];
    // SAFETY: it reads one `struct timespec`.
    _ = unsafe { sys::raw(Sysno::nanosleep, [sys::address(&nap), 0]) };
    true
}
