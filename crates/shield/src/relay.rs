//! Making a forwarded call: directly, or over the Highway if it could hold up other threads.

use alloc::boxed::Box;

use platform::{Outcome, Platform};
use abi::calls::{self, Blocks, Call, Errno, Sysno};

use crate::{error::{Result, recover}, forward::Staged, signal::{Effect, UNBLOCKABLE}, state::{Shield, Task}, thread::State};

/// `EINTR`, as a reply.
const INTERRUPTED: i64 = -4;

/// What becomes of the thread that made a call.
pub enum Step {
    Return(u64),
    /// It waits, has ended, or has its registers set already.
    Handled,
}

impl<P: Platform> Shield<P> {
    /// Forwards a call that is served in part inside.
    #[inline(never)]
    pub fn forward_as(&mut self, number: Sysno, args: [u64; 6]) -> Result<Step> {
        self.forward(calls::find(number, &args).ok_or(Errno::EINVAL)?, args)
    }

    pub fn stage(&mut self, call: &'static Call, args: [u64; 6]) -> Result<Staged> {
        let mut staged = Staged::new(call, args);
        self.stage_in_place(&mut staged)?;
        Ok(staged)
    }

    #[inline(always)]
    pub fn stage_in_place(&mut self, staged: &mut Staged) -> Result<()> {
        self.flush_for(staged)?;
        let Task {
            identity, known, ..
        } = &mut self.task;
        let copied = staged.copy_arguments(&mut self.space, identity, known, &mut self.request);
        if let (Ok(()), Some(recorder)) = (&copied, &self.recorder) {
            recorder.name_real_ids(staged, &mut self.request);
        }
        if !self.task.guard.is_active() {
            return copied;
        }
        // A later call's room for its reply shows the host what was left there.
        (copied.and_then(|()| self.guard_request(staged)))
            .inspect_err(|_| self.request.data_mut().fill(0))
    }

    /// Makes a call that never waits, and gives its result.
    pub fn forward_now(&mut self, call: &'static Call, args: [u64; 6]) -> Result<u64> {
        let staged = self.stage(call, args)?;
        self.make_now(&staged)
    }

    pub fn make_now(&mut self, staged: &Staged) -> Result<u64> {
        match self.space.platform.call(&mut self.request, false) {
            Outcome::Replied(reply) => self.collect(self.task.current, staged, reply),
            Outcome::NotStarted | Outcome::Interrupted => Err(Errno::EINTR.into()),
        }
    }

    #[inline(always)]
    fn collect(&mut self, index: usize, staged: &Staged, mut reply: i64) -> Result<u64> {
        if self.recorder.is_some() {
            let mut request = core::mem::take(&mut self.request);
            reply = self.record_reply(index, staged, &mut request, reply);
            self.request = request;
        }
        let reply = staged.collect(&mut self.space, &mut self.task.known, &self.request, reply);
        // The call is done, whatever becomes of the mappings of its file.
        if let Ok(value) = reply {
            _ = recover(self.follow_call(staged, value))?;
        }
        if self.task.guard.is_active() {
            return self.guarded_reply(index, staged, reply);
        }
        reply
    }

    // Linux leaves the CPU unable to predict returns, so each frame around a call is dear.
    #[inline(always)]
    pub fn forward(&mut self, call: &'static Call, args: [u64; 6]) -> Result<Step> {
        let mut staged = Staged::new(call, args);
        self.stage_in_place(&mut staged)?;
        if let Some(mask) = staged.mask {
            self.wait_with_mask(mask)?;
            let thread = self.task.thread();
            if thread.pending.set() & !thread.mask != 0 {
                return self
                    .collect(self.task.current, &staged, INTERRUPTED)
                    .map(Step::Return);
            }
        }
        let Some(outcome) = self.call_directly(&staged)? else {
            let thread = self.task.thread();
            self.space
                .platform
                .submit(thread.id, core::mem::take(&mut self.request))?;
            thread.state = State::Calling {
                staged: Box::new(staged),
                cancelled: false,
            };
            return Ok(Step::Handled);
        };
        self.conclude(self.task.current, &staged, outcome)?;
        Ok(Step::Handled)
    }

    /// Sets the current thread's mask until its call ends and the handlers have started.
    pub fn wait_with_mask(&mut self, mask: u64) -> Result<()> {
        let thread = self.task.thread();
        thread.saved_mask = Some(core::mem::replace(&mut thread.mask, mask & !UNBLOCKABLE));
        self.masks_changed()
    }

    /// Finishes the calls that have come back over the Highway.
    pub fn collect_completions(&mut self) -> Result<()> {
        while let Some(completion) = self.space.platform.complete() {
            let Some(index) = self.task.index_of(completion.ticket) else {
                continue;
            };
            if let State::Calling { staged, .. } =
                core::mem::replace(&mut self.task.threads[index].state, State::Runnable)
            {
                self.request = completion.request;
                self.conclude(index, &staged, completion.outcome)?;
            }
            if let Some(info) = completion.raised {
                self.signal_thread(index, info)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn conclude(&mut self, index: usize, staged: &Staged, outcome: Outcome) -> Result<()> {
        let result = match outcome {
            Outcome::Replied(reply) => {
                let mut result = self.collect(index, staged, reply);
                if matches!(staged.call.number, Sysno::sendmsg | Sysno::recvmsg) {
                    result = result.and_then(|first| self.further_messages(index, staged, first));
                }
                Some(recover(result)?)
            }
            // The signal that came first is the one that the call's own mask waits for.
            Outcome::NotStarted if staged.mask.is_some() => {
                Some(recover(self.collect(index, staged, INTERRUPTED))?)
            }
            Outcome::NotStarted | Outcome::Interrupted => None,
        };
        self.receive_signals()?;
        let count = result.and_then(core::result::Result::ok);
        if staged.moved > 0 || staged.has_more && count == Some(staged.capacity) {
            return self.transfer_remainder(index, staged, count.unwrap_or(0));
        }
        let unhandled = result == Some(Err(Errno::EINTR)) && !self.handler_waits(index);
        let can_wait = staged.call.blocks != Blocks::Never;
        let thread = &mut self.task.threads[index];
        match result {
            // Only a signal that the program handles may show as an interruption.
            Some(_) if unhandled && can_wait => thread.restart(),
            Some(result) => thread.finish(result),
            // An error of any other call must come as a reply, and so be checked.
            None if outcome == Outcome::Interrupted && can_wait => thread.interrupted = true,
            None => thread.restart(),
        }
        Ok(())
    }

    pub fn handler_waits(&self, index: usize) -> bool {
        let thread = &self.task.threads[index];
        let mut set = thread.pending.set() & !thread.mask;
        core::iter::from_fn(|| {
            let signal = (set != 0).then(|| set.trailing_zeros() as u8 + 1)?;
            set &= set - 1;
            Some(signal)
        })
        .any(|signal| matches!(self.task.signals.effect(signal), Effect::Handle(_)))
    }
}
