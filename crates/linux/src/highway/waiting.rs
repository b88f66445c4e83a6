//! Spinning and sleeping, for both ends.

use core::{
    arch::x86_64::_rdtsc,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use abi::{calls::Sysno, highway::Ring};
use linux_raw_sys::general::{FUTEX_WAIT_PRIVATE, FUTEX_WAKE_PRIVATE};

use crate::{
    call,
    signals::CAUGHT,
    sys::{self, address},
};

/// In time-stamp cycles: enough for a reply from a thread that runs, and from one that slept.
const SHORT_SPIN: u64 = 6_000;
const LONG_SPIN: u64 = 150_000;
const WAITS_BETWEEN_TRIALS: u32 = 256;

pub static NEVER: AtomicU64 = AtomicU64::new(0);

/// Spins long while that pays, and now and then to find out if it would.
#[derive(Default)]
pub struct Patience {
    sleeps: u32,
}

impl Patience {
    /// Waits for an entry, for `stop`, or until the time is up. It may return early.
    pub fn wait(&mut self, ring: &Ring, nanoseconds: Option<u64>, stop: &AtomicU64) {
        // SAFETY: every x86-64 CPU has a time stamp.
        let now = || unsafe { _rdtsc() };
        let cycles = match self.sleeps % WAITS_BETWEEN_TRIALS {
            0 => LONG_SPIN,
            _ => SHORT_SPIN,
        };
        let started = now();
        let spun = ring.wait(
            || now().wrapping_sub(started) < cycles && stop.load(Relaxed) == 0,
            |word, seen| futex_wait(word, seen, nanoseconds, stop),
        );
        // A reply that only a long spin catches costs more CPU than a sleep, if it goes on.
        let quick = spun && now().wrapping_sub(started) < SHORT_SPIN;
        self.sleeps = if quick {
            0
        } else {
            self.sleeps.wrapping_add(1)
        };
    }
}

/// Sleeps until a signal, or the time is up.
pub fn sleep(nanoseconds: Option<u64>) {
    futex_wait(&AtomicU32::new(0), 0, nanoseconds, &CAUGHT);
}

/// Lets the other end run.
pub fn give_way() {
    futex_wait(&AtomicU32::new(0), 0, Some(20_000), &NEVER);
}

pub fn wake_one(word: &AtomicU32) {
    wake(word, 1);
}

pub fn wake_all(word: &AtomicU32) {
    wake(word, i32::MAX as u64);
}

fn wake(word: &AtomicU32, most: u64) {
    // SAFETY: waking touches no memory.
    _ = unsafe {
        sys::raw(
            Sysno::futex,
            [address(word), FUTEX_WAKE_PRIVATE.into(), most],
        )
    };
}

fn futex_wait(word: &AtomicU32, seen: u32, nanoseconds: Option<u64>, stop: &AtomicU64) {
    let time = nanoseconds.map(|time| [time / 1_000_000_000, time % 1_000_000_000]);
    let call = [
        Sysno::futex as u64,
        address(word),
        FUTEX_WAIT_PRIVATE.into(),
        seen.into(),
        time.as_ref().map_or(0, address),
        0,
        0,
    ];
    // SAFETY: it reads the word and the time.
    unsafe { call::unless(stop, &call) };
}
