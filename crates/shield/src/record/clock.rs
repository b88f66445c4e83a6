//! Time that depends on the program alone: a nanosecond for each instruction, and all of a wait
//! that ran out.

use abi::calls::Sysno;
use linux_raw_sys::general::*;
use platform::{Platform, Request};

use super::{Recorder, Recording, replies};
use crate::{
    error::Result,
    own::{self, NANOSECONDS},
};

/// When the program starts: in seconds after the boot, and at 2025-01-01 00:00 UTC.
const UPTIME: u64 = 1000;
const DATE: u64 = 1_735_689_600;
/// A wait that something ends early shows in steps of this, so that a short one shows not at all.
const IDLE_STEP: u64 = 50_000_000;
/// So that no two readings are the same.
const CALL_TIME: u64 = 1000;

impl Recorder {
    pub(super) fn work(&mut self, nanoseconds: u64) {
        self.state.worked += nanoseconds;
    }

    pub(super) fn rest(&mut self, nanoseconds: u64) {
        self.state.rested = self.state.rested.saturating_add(nanoseconds);
    }

    pub(super) fn time(&self, clock: u32) -> u64 {
        let passed = self.state.worked.saturating_add(self.state.rested);
        passed.saturating_add(match clock {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => {
                DATE * NANOSECONDS
            }
            CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID | 0x8000_0000.. => {
                return self.state.worked;
            }
            _ => UPTIME * NANOSECONDS,
        })
    }

    /// Puts this clock's readings in the reply to a call, whose first argument is `first`.
    pub(super) fn fix_time(
        &self,
        call: Sysno,
        first: u64,
        reply: i64,
        request: &mut Request,
    ) -> i64 {
        let mut write = |index, words: &[u64]| replies::write(request, index, 0, words);
        let split = |time: u64, unit: u64| [time / NANOSECONDS, time % NANOSECONDS / unit];
        let clock_ticks = |time: u64| time / (NANOSECONDS / 100);
        let (date, uptime, worked) = (
            self.time(CLOCK_REALTIME),
            self.time(CLOCK_MONOTONIC),
            self.state.worked,
        );
        match call {
            Sysno::clock_gettime => write(1, &split(self.time(first as u32), 1)),
            Sysno::gettimeofday => write(0, &split(date, 1000)),
            Sysno::time => {
                write(0, &[date / NANOSECONDS]);
                return (date / NANOSECONDS) as i64;
            }
            Sysno::times => {
                write(0, &[clock_ticks(worked), 0, 0, 0]);
                return clock_ticks(uptime) as i64;
            }
            Sysno::getrusage => {
                write(1, &[0; 18]);
                write(1, &split(worked, 1000));
            }
            Sysno::sysinfo => write(0, &[uptime / NANOSECONDS]),
            _ => {}
        }
        reply
    }

    pub(super) fn count_call(&mut self) {
        self.work(CALL_TIME);
    }
}

impl Recording {
    /// One of the program's clocks, in nanoseconds.
    pub fn clock(&self, platform: &mut impl Platform, id: u32) -> Result<u64> {
        match &self.0 {
            Some(recorder) if recorder.state.fixed_time => Ok(recorder.time(id)),
            _ => own::clock(platform, id),
        }
    }

    /// [`platform::Calls::wait`], by the program's clock.
    pub fn wait(&mut self, platform: &mut impl Platform, nanoseconds: Option<u64>) -> Result<()> {
        let (Some(recorder), Some(longest)) = (&mut self.0, nanoseconds) else {
            platform.wait(nanoseconds);
            return Ok(());
        };
        let start = own::now(platform)?;
        platform.wait(nanoseconds);
        let waited = own::now(platform)?.saturating_sub(start);
        if waited >= longest {
            recorder.rest(longest);
        } else {
            recorder.idle += waited;
            recorder.rest(recorder.idle - recorder.idle % IDLE_STEP);
            recorder.idle %= IDLE_STEP;
        }
        Ok(())
    }
}
