//! Making a forwarded call: directly, or over the Highway if it could hold up other threads.

use alloc::boxed::Box;

use abi::calls::{self, Blocks, Call, Errno, Sysno};
use linux_raw_sys::{
    general::{F_GETFL, O_NONBLOCK},
    net::MSG_DONTWAIT,
};

use crate::{
    cpu::RAX,
    error::{Result, recover},
    forward::{MESSAGE_SIZE, Staged},
    host::{self, file},
    platform::{Outcome, Platform},
    request::Request,
    signal::{Effect, UNBLOCKABLE},
    state::Shield,
    thread::State,
};

/// What becomes of the thread that made a call.
pub enum Step {
    Return(u64),
    /// It waits, has ended, or has its registers set already.
    Handled,
}

impl<P: Platform> Shield<P> {
    /// Forwards a call that is served in part inside.
    pub fn forward_as(&mut self, number: Sysno, args: [u64; 6]) -> Result<Step> {
        self.forward(calls::find(number, &args).ok_or(Errno::EINVAL)?, args)
    }

    fn stage(&mut self, call: &'static Call, args: [u64; 6]) -> Result<Staged> {
        let staged = Staged::new(
            &mut self.space,
            &self.task.identity,
            &mut self.request,
            call,
            args,
        )?;
        if let Some(recorder) = &self.recorder {
            recorder.name_real_ids(&staged, &mut self.request);
        }
        Ok(staged)
    }

    /// Makes a call that never waits, and gives its result.
    pub fn forward_now(&mut self, call: &'static Call, args: [u64; 6]) -> Result<u64> {
        let staged = self.stage(call, args)?;
        match self.space.platform.call(&mut self.request, false) {
            Outcome::Replied(reply) => {
                let mut request = core::mem::take(&mut self.request);
                let reply = self.record_reply(self.task.current, &staged, &mut request, reply);
                self.request = request;
                staged.collect(&mut self.space, &mut self.task.known, &self.request, reply)
            }
            Outcome::NotStarted | Outcome::Interrupted => Err(Errno::EINTR.into()),
        }
    }

    pub fn forward(&mut self, call: &'static Call, args: [u64; 6]) -> Result<Step> {
        let staged = self.stage(call, args)?;
        if let Some(mask) = staged.mask {
            self.wait_with_mask(mask)?;
            let thread = self.task.thread();
            if thread.pending.set() & !thread.mask != 0 {
                return Err(Errno::EINTR.into());
            }
        }
        let outcome = if self.task.threads.len() == 1 {
            None
        } else {
            self.try_without_waiting(&staged)?
        };
        let outcome = match outcome {
            Some(Attempt::WouldWait) => {
                let thread = self.task.thread();
                self.space
                    .platform
                    .submit(thread.id, core::mem::take(&mut self.request))?;
                thread.state = State::Calling {
                    staged: Box::new(staged),
                    cancelled: false,
                };
                return Ok(Step::Handled);
            }
            Some(Attempt::Done(outcome)) => outcome,
            None => self.space.platform.call(&mut self.request, true),
        };
        let request = core::mem::take(&mut self.request);
        self.conclude(self.task.current, &staged, request, outcome)?;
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
                self.conclude(index, &staged, completion.request, completion.outcome)?;
            }
            if let Some(info) = completion.raised {
                self.signal_thread(index, info)?;
            }
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        index: usize,
        staged: &Staged,
        mut request: Request,
        outcome: Outcome,
    ) -> Result<()> {
        let result = match outcome {
            Outcome::Replied(reply) => {
                let reply = self.record_reply(index, staged, &mut request, reply);
                let known = &mut self.task.known;
                Some(recover(staged.collect(
                    &mut self.space,
                    known,
                    &request,
                    reply,
                ))?)
            }
            // The signal that came first is the one that the call's own mask waits for.
            Outcome::NotStarted if staged.mask.is_some() => Some(Err(Errno::EINTR)),
            Outcome::NotStarted | Outcome::Interrupted => None,
        };
        let result = result
            .map(|result| self.count_messages(index, staged, result))
            .transpose()?;
        self.request = request;
        self.receive_signals()?;
        let handler_waits = self.handler_waits(index);
        let thread = &mut self.task.threads[index];
        match result {
            // Only a signal that the program handles may show as an interruption.
            Some(Err(Errno::EINTR)) if !handler_waits && staged.call.blocks != Blocks::Never => {
                thread.restart()
            }
            Some(result) => thread.finish(result),
            None if outcome == Outcome::Interrupted => thread.interrupted = true,
            None => thread.restart(),
        }
        Ok(())
    }

    /// `sendmmsg` and `recvmmsg` go out as one message, whose length belongs after its header.
    fn count_messages(
        &mut self,
        index: usize,
        staged: &Staged,
        result: Returned,
    ) -> Result<Returned> {
        let made = Sysno::new(self.task.threads[index].cpu.gpr[RAX] as u32 as usize);
        match (made, result) {
            (Some(Sysno::sendmmsg | Sysno::recvmmsg), Ok(length)) => recover(
                self.space
                    .put(
                        staged.args[1].wrapping_add(MESSAGE_SIZE as u64),
                        length as u32,
                    )
                    .map(|()| 1),
            ),
            _ => Ok(result),
        }
    }

    fn handler_waits(&self, index: usize) -> bool {
        let thread = &self.task.threads[index];
        let mut set = thread.pending.set() & !thread.mask;
        core::iter::from_fn(|| {
            let signal = (set != 0).then(|| set.trailing_zeros() as u8 + 1)?;
            set &= set - 1;
            Some(signal)
        })
        .any(|signal| matches!(self.task.signals.effect(signal), Effect::Handle(_)))
    }

    /// `None` if the call cannot wait. Asking the host that is far cheaper than waking a worker.
    fn try_without_waiting(&mut self, staged: &Staged) -> Result<Option<Attempt>> {
        let platform = &mut self.space.platform;
        let args = &staged.args;
        let waits = match staged.call.blocks {
            Blocks::Never => false,
            Blocks::Maybe => true,
            Blocks::OnFd => {
                let flags = match staged.call.number {
                    Sysno::sendto | Sysno::recvfrom => args[3],
                    Sysno::sendmsg | Sysno::recvmsg => args[2],
                    _ => 0,
                };
                flags as u32 & MSG_DONTWAIT == 0
                    && recover(host::simple(
                        platform,
                        Sysno::fcntl,
                        [args[0], F_GETFL.into()],
                    ))?
                    .is_ok_and(|flags| flags & O_NONBLOCK == 0)
                    && !file::status(platform, args[0] as i32)?.is_regular()
            }
            Blocks::Millis(index) if args[index] as i32 == 0 => false,
            Blocks::Millis(index) => {
                self.request.set(index, 0);
                let outcome = platform.call(&mut self.request, true);
                self.request.set(index, args[index]);
                return Ok(Some(if outcome == Outcome::Replied(0) {
                    Attempt::WouldWait
                } else {
                    Attempt::Done(outcome)
                }));
            }
            Blocks::Until(index) => self
                .request
                .pointer(index)
                .is_none_or(|at| self.request.value::<[u64; 2]>(at) != [0, 0]),
        };
        Ok(waits.then_some(Attempt::WouldWait))
    }
}

type Returned = core::result::Result<u64, Errno>;

enum Attempt {
    Done(Outcome),
    WouldWait,
}
