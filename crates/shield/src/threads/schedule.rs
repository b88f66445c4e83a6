//! Choosing which thread a core runs.

use abi::calls::Errno;
use platform::Platform;

use super::{Cancel, Scheduler, State, Thread, Threads, Wait};
use crate::error::Result;

/// Instructions before a thread gives way: some tens of microseconds.
const SLICE: u64 = 200_000;
/// For so many instructions after a `pause`, a thread is looked at so often while others wait.
const SPINNING: u64 = 1_000_000;
const SPINNERS_RUN: u64 = 2_000;

impl Threads {
    /// Whether the current thread keeps its turn.
    #[inline(always)]
    pub fn goes_on(&self) -> bool {
        let thread = &self.list[self.current];
        thread.is_runnable()
            && thread.core == Some(self.core)
            && (self.slice > 0 || self.is_alone())
            && (self.core == 0 || !thread.needs_first_core)
    }

    /// A thread that has had its turn on the first core may take the next on any.
    pub fn unbind(&mut self) {
        let is_first = self.core == 0;
        let thread = self.current();
        thread.needs_first_core &= !(is_first && thread.core == Some(0) && thread.is_runnable());
    }

    /// Gives the next thread its turn on this core, if one can run.
    pub fn choose(&mut self) -> bool {
        self.leave_core();
        let order =
            (1..=self.list.len()).map(|step| &self.list[(self.current + step) % self.list.len()]);
        let mut waiting = order.filter(|thread| thread.is_runnable() && thread.core.is_none());
        let bound = waiting
            .clone()
            .find(|thread| self.is_bound_to_first(thread));
        let next = match self.core {
            // With no other core, a bound thread that only naps would starve the rest.
            0 if self.most_cores == 1 => waiting.next(),
            0 => bound.or_else(|| waiting.next()),
            _ => waiting.find(|thread| !self.is_bound_to_first(thread)),
        };
        let Some(id) = next.map(|thread| thread.id) else {
            return false;
        };
        self.list
            .retain(|thread| !matches!(thread.state, State::Exited));
        (self.current, self.slice) = (self.index_of(id).unwrap_or(0), SLICE);
        self.current().core = Some(self.core);
        true
    }

    /// Ends the turn of this core's thread, if it has one.
    pub fn leave_core(&mut self) {
        let core = self.core;
        self.current().core.take_if(|own| *own == core);
    }

    /// The threads that could run and have no core.
    pub fn without_core(&self) -> impl Iterator<Item = &Thread> {
        (self.list.iter()).filter(|thread| thread.is_runnable() && thread.core.is_none())
    }

    pub fn is_bound_to_first(&self, thread: &Thread) -> bool {
        thread.needs_first_core || self.list.len() == 1
    }

    /// Takes the current thread's `instructions` from its slice.
    #[inline(always)]
    pub fn charge(&mut self, instructions: u64) {
        self.slice = self.slice.saturating_sub(instructions);
        let thread = self.current();
        thread.work = thread.work.saturating_add(instructions);
        thread.spinning = thread.spinning.saturating_sub(instructions);
    }

    /// The current thread has run a `pause`, so it may be waiting for one that has no core.
    #[cold]
    pub fn note_spin(&mut self) {
        self.current().spinning = SPINNING;
        if self.without_core().next().is_some() {
            self.slice = 0;
        }
    }

    /// The most instructions of the current thread's next run.
    #[inline(always)]
    pub fn longest_run(&self) -> u64 {
        match self.list[self.current].spinning > 0 && self.without_core().next().is_some() {
            true => SPINNERS_RUN,
            false => u64::MAX,
        }
    }
}

impl<P: Platform> Scheduler<'_, P> {
    /// Wakes the threads whose time is up. Gives the nanoseconds until there is more to do.
    pub fn end_due_waits(&mut self) -> Result<Option<u64>> {
        let has_deadline = |thread: &Thread| thread.deadline().is_some();
        if self.threads.due.is_none() && !self.threads.list.iter().any(has_deadline) {
            return Ok(None);
        }
        let now = self.now()?;
        let mut soonest = self.threads.due.map(|due| due.saturating_sub(now));
        let mut masks_changed = false;
        for index in 0..self.threads.list.len() {
            let thread = &mut self.threads.list[index];
            let Some(deadline) = thread.deadline() else {
                continue;
            };
            if deadline > now {
                soonest = Some(soonest.unwrap_or(u64::MAX).min(deadline - now));
                continue;
            }
            let State::Waiting(wait, _) = thread.state else {
                self.end_head_start(index)?;
                continue;
            };
            masks_changed |= matches!(wait, Wait::Signal { .. });
            let result = match wait {
                Wait::Futex { .. }
                | Wait::Futexes { .. }
                | Wait::Lock { .. }
                | Wait::Move { .. } => Err(Errno::ETIMEDOUT),
                Wait::Events(reader) => Ok(reader.taken.into()),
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

    fn end_head_start(&mut self, index: usize) -> Result<()> {
        if let State::Calling { cancel, .. } = &mut self.threads.list[index].state {
            *cancel = Cancel::Possible;
        }
        match self.handler_waits(index) {
            true => self.interrupt(index),
            false => Ok(()),
        }
    }
}
