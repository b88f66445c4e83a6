//! Spinning and sleeping, for both ends.

use core::{
    arch::x86_64::_rdtsc,
    sync::atomic::{
        AtomicBool, AtomicU32, AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use abi::{calls::Sysno, highway::Ring};
use linux_raw_sys::general::*;

use super::worker::ROAD;
use crate::{
    call,
    signals::CAUGHT,
    sys::{self, address},
};

/// In time-stamp cycles: enough for a reply from a thread that runs, and from one that slept.
const SHORT_SPIN: u64 = 6_000;
const LONG_SPIN: u64 = 150_000;
const CORE_SPIN: u64 = 20_000;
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

/// One of several cores that wait for the workers' answers, and that can wake each other.
pub struct Sleeper {
    /// Its bit among the sleepers.
    mark: u64,
    is_woken: AtomicBool,
}

impl Sleeper {
    pub fn new(index: usize) -> Self {
        Self {
            mark: 1 << (index % 32),
            is_woken: AtomicBool::new(false),
        }
    }

    /// Until an answer, [`Self::wake`], `stop`, or the time is up. It may return early.
    pub fn sleep(&self, nanoseconds: Option<u64>, stop: &AtomicU64) {
        // SAFETY: every x86-64 CPU has a time stamp.
        let now = || unsafe { _rdtsc() };
        let (started, is_needed) = (now(), || {
            self.is_woken.load(SeqCst) || stop.load(Relaxed) != 0
        });
        let sleep = |word: &AtomicU32, seen: u32| {
            // A wait with a mark takes no duration, so any wake-up ends one that has a time.
            match nanoseconds {
                _ if is_needed() => {}
                Some(_) => futex_wait(word, seen, nanoseconds, stop),
                None => {
                    let command = FUTEX_WAIT_BITSET_PRIVATE.into();
                    let call = [
                        Sysno::futex as u64,
                        address(word),
                        command,
                        seen.into(),
                        0,
                        0,
                        self.mark,
                    ];
                    // SAFETY: it reads the word.
                    unsafe { call::unless(stop, &call) };
                }
            }
        };
        (ROAD.answers).wait(
            || now().wrapping_sub(started) < CORE_SPIN && !is_needed(),
            sleep,
        );
        self.is_woken.store(false, SeqCst);
    }

    pub fn wake(&self) {
        self.is_woken.store(true, SeqCst);
        ROAD.answers.rouse_sleepers(|word| {
            let (command, all) = (FUTEX_WAKE_BITSET_PRIVATE.into(), i32::MAX as u64);
            // SAFETY: waking touches no memory.
            _ = unsafe { sys::raw(Sysno::futex, [address(word), command, all, 0, 0, self.mark]) };
        });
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
