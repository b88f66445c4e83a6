//! Waiting for an entry of a ring, at either end.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::highway::Ring;

use crate::{
    futex::{self, Scope},
    sys::time_stamp,
};

/// In time-stamp cycles: enough for a reply from a thread that runs, and from one that slept.
const SHORT_SPIN: u64 = 6_000;
const LONG_SPIN: u64 = 150_000;
const WAITS_BETWEEN_TRIALS: u32 = 256;

/// Spins long while that pays, and now and then to find out if it would.
#[derive(Default)]
pub struct Patience {
    sleeps: u32,
}

impl Patience {
    /// Waits for an entry, for `stop`, or until the time is up. It may return early.
    pub fn wait(&mut self, ring: &Ring, nanoseconds: Option<u64>, stop: &AtomicU64) {
        let cycles = match self.sleeps % WAITS_BETWEEN_TRIALS {
            0 => LONG_SPIN,
            _ => SHORT_SPIN,
        };
        let started = time_stamp();
        let spun = ring.wait(
            || time_stamp().wrapping_sub(started) < cycles && stop.load(Relaxed) == 0,
            |word, seen| _ = futex::wait(word, Scope::Private, seen, nanoseconds, stop),
        );
        // A reply that only a long spin catches costs more CPU than a sleep, if it goes on.
        let quick = spun && time_stamp().wrapping_sub(started) < SHORT_SPIN;
        self.sleeps = if quick {
            0
        } else {
            self.sleeps.wrapping_add(1)
        };
    }
}
