//! Choosing which thread runs, on one virtual CPU.

use platform::{Platform};
use abi::calls::Errno;

use crate::{error::Result, state::Shield, thread::{State, Thread, Wait}};

/// Instructions before a thread gives way: some tens of microseconds.
const SLICE: u64 = 200_000;

impl<P: Platform> Shield<P> {
    /// Returns once the current thread can run.
    pub fn schedule(&mut self) -> Result<()> {
        self.receive_signals()?;
        let alone = self.task.threads.len() == 1 && self.task.report_due.is_none();
        if self.task.thread().is_runnable() && (alone || self.task.slice > 0) {
            return Ok(());
        }
        loop {
            self.collect_completions()?;
            let next_deadline = self.end_due_waits()?;
            self.receive_signals()?;
            let threads = &mut self.task.threads;
            let order = (1..=threads.len()).map(|step| (self.task.current + step) % threads.len());
            if let Some(id) = order
                .map(|index| &threads[index])
                .find(|thread| thread.is_runnable())
                .map(|thread| thread.id)
            {
                threads.retain(|thread| !matches!(thread.state, State::Exited));
                self.task.current = self.task.index_of(id).unwrap_or(0);
                self.task.slice = SLICE;
                return Ok(());
            }
            self.wait(next_deadline)?;
        }
    }

    /// Wakes the threads whose time is up, and reports if that is due. Gives the nanoseconds
    /// until there is more to do.
    fn end_due_waits(&mut self) -> Result<Option<u64>> {
        let has_deadline = |thread: &Thread| matches!(thread.state, State::Waiting(_, Some(_)));
        if self.task.report_due.is_none() && !self.task.threads.iter().any(has_deadline) {
            return Ok(None);
        }
        let now = self.now()?;
        if self.task.report_due.is_some_and(|due| due <= now) {
            self.report()?;
        }
        let mut soonest = self.task.report_due.map(|due| due.saturating_sub(now));
        let mut masks_changed = false;
        for thread in &mut self.task.threads {
            let State::Waiting(wait, Some(deadline)) = thread.state else {
                continue;
            };
            if deadline > now {
                soonest = Some(soonest.unwrap_or(u64::MAX).min(deadline - now));
                continue;
            }
            masks_changed |= matches!(wait, Wait::Signal { .. });
            let result = match wait {
                Wait::Futex { .. } => Err(Errno::ETIMEDOUT),
                Wait::Signal { .. } => Err(Errno::EAGAIN),
                Wait::Sleep { .. } | Wait::Pause => Ok(0),
                Wait::Order => {
                    thread.restart();
                    continue;
                }
            };
            thread.finish(result);
        }
        if masks_changed {
            self.masks_changed()?;
        }
        Ok(soonest)
    }
}
