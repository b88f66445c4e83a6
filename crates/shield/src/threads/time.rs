//! The program's clocks.

use abi::calls::Errno;
use linux_raw_sys::general::{CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID};
use platform::Platform;

use super::Scheduler;
use crate::{
    error::{Result, ensure},
    own::NANOSECONDS,
};

impl<P: Platform> Scheduler<'_, P> {
    /// In nanoseconds.
    pub fn clock(&mut self, id: u32) -> Result<u64> {
        self.recording.clock(&mut self.space.platform, id)
    }

    pub fn now(&mut self) -> Result<u64> {
        self.clock(CLOCK_MONOTONIC)
    }

    /// The monotonic time at which a `timespec` ends: a time of `clock`, or else a duration.
    pub fn deadline(&mut self, address: u64, clock: Option<u32>) -> Result<Option<u64>> {
        let Some([seconds, nanoseconds]) = self.space.get_unless_null::<[u64; 2]>(address)? else {
            return Ok(None);
        };
        ensure(
            seconds as i64 >= 0 && nanoseconds < NANOSECONDS,
            Errno::EINVAL,
        )?;
        let time = seconds
            .saturating_mul(NANOSECONDS)
            .saturating_add(nanoseconds);
        let duration = match clock {
            Some(CLOCK_MONOTONIC) => return Ok(Some(time)),
            Some(clock) => time.saturating_sub(self.clock(clock)?),
            None => time,
        };
        Ok(Some(self.now()?.saturating_add(duration)))
    }

    /// Linux does not know the threads, so the process's time is shared out by their instructions.
    pub fn cpu_time(&mut self, index: usize) -> Result<u64> {
        let total = self.clock(CLOCK_PROCESS_CPUTIME_ID)?;
        let threads = &mut *self.threads;
        let passed = total.saturating_sub(core::mem::replace(&mut threads.reckoned, total));
        let works = threads.list.iter().map(|thread| u128::from(thread.work));
        let all = works.sum::<u128>() + u128::from(core::mem::take(&mut threads.ended_work));
        for thread in &mut threads.list {
            let share = u128::from(passed) * u128::from(core::mem::take(&mut thread.work));
            thread.cpu_time = thread.cpu_time.saturating_add((share / all.max(1)) as u64);
        }
        Ok(threads.list[index].cpu_time)
    }
}
