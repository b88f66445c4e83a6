//! Waiting for the workers' answers on several cores.

use core::sync::atomic::{
    AtomicBool, AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

use abi::calls::Sysno;
use linux_raw_sys::general::{FUTEX_WAIT_BITSET_PRIVATE, FUTEX_WAKE_BITSET_PRIVATE};

use super::worker::ROAD;
use crate::{
    call,
    futex::{self, Scope},
    sys::{self, address, time_stamp},
};

/// In time-stamp cycles.
const SPIN: u64 = 20_000;

/// One of those cores, which can wake each other.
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
        let started = time_stamp();
        let is_needed = || self.is_woken.load(SeqCst) || stop.load(Relaxed) != 0;
        let sleep = |word: &AtomicU32, seen: u32| {
            // A wait with a mark takes no duration, so any wake-up ends one that has a time.
            match nanoseconds {
                _ if is_needed() => {}
                Some(_) => _ = futex::wait(word, Scope::Private, seen, nanoseconds, stop),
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
            || time_stamp().wrapping_sub(started) < SPIN && !is_needed(),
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
