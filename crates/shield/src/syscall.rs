//! A system call's way: the log, the guard, then the shield's own service or Linux, and back.
//!
//! Each stage gives a verdict, and none calls the next.

use alloc::{boxed::Box, format};

use abi::{
    calls::{self, Call, Errno, Sysno},
    trace::Tag,
};
use platform::{Outcome, Platform, cpu::RAX};

use crate::{
    error::{Result, recover},
    forward::Staged,
    guard::Checker,
    send::{INTERRUPTED, Route, Sender, messages::Batch},
    serve::{self, DECLINED_QUIETLY, Group, Progress, seccomp},
    state::{Shield, part},
    step::{Child, Step},
    threads::{CALL_ALLOWANCE, State},
};

/// What only the run loop can do for a call.
pub enum Unfinished {
    Lend(Box<Child>),
    /// Make the request outside the shield, and then [`Shield::conclude`].
    Apart(Box<Staged>),
}

// Linux leaves the CPU unable to predict returns, so each frame around a call is dear.
impl<P: Platform> Shield<P> {
    /// Sees to the call that the current thread made.
    #[inline(always)]
    pub fn system_call(&mut self) -> Result<Option<Unfinished>> {
        let thread = self.process.threads.current();
        let (number, args) = (thread.cpu.gpr[RAX] as u32, thread.cpu.syscall_arguments());
        self.tally.system_calls += 1;
        self.space.earn(CALL_ALLOWANCE);
        if let Some(recorder) = &mut self.recording.0 {
            recorder.begin_call(thread.id, number);
            recorder.describe(&mut self.space, Tag::Request, number, &args);
        }
        let denial = (thread.seccomp.as_ref()).and_then(|_| seccomp::judge(thread));
        let step = match (Sysno::new(number as usize), denial) {
            (call, Some(denial)) => self.deny(call, &args, denial),
            (Some(number), None) => self.decide(number, args),
            (None, None) => self.decline(&format!("system call {number}"), Errno::ENOSYS),
        };
        let unfinished = match step {
            Ok(step) => self.take(step),
            Err(error) => Err(error),
        };
        self.space.checked_paths.clear();
        if !self.process.descriptors.released.is_empty() {
            self.checker().release_files()?;
        }
        Ok(recover(unfinished)?.unwrap_or_else(|errno| self.finish(Err(errno))))
    }

    #[inline(always)]
    fn decide(&mut self, number: Sysno, mut args: [u64; 6]) -> Result<Step> {
        if let Some(mut agent) = self.agent()
            && let Some(step) = agent.intercept(number, &args)?
        {
            return Ok(step);
        }
        let is_guarded = self.process.guard.is_active();
        if is_guarded && let Some(step) = self.checker().judge(number, &mut args)? {
            return Ok(step);
        }
        if let Some(own) = self.process.threads.inspector
            && let Some(step) = serve::inspector::call(&mut self.scheduler(), own, number, args)?
        {
            return Ok(step);
        }
        match serve::group(number) {
            Some(Group::Memory) => serve::memory(&mut self.mapper(), number, args),
            Some(Group::Threads) => serve::threads(&mut self.scheduler(), number, args),
            Some(Group::Processes) => serve::processes(&mut self.spawner(), number, args),
            Some(Group::Compound) => self.compose(number, args),
            Some(Group::Partly) => {
                let mut sender = part!(self => Sender { request, space, code, recording, random } { threads, descriptors });
                serve::partly(
                    &mut sender,
                    &self.layout,
                    &self.files,
                    self.launch.most_cores(),
                    number,
                    args,
                )
            }
            None if self.process.descriptors.has_made_up => {
                let served = serve::made_up(&mut self.sender(), is_guarded, number, args)?;
                Ok(served.map_or(Step::Forward(number, args), Step::Return))
            }
            None => Ok(Step::Forward(number, args)),
        }
    }

    #[inline(always)]
    fn take(&mut self, step: Step) -> Result<Option<Unfinished>> {
        let (call, args) = match step {
            Step::Return(value) => return Ok(self.finish(Ok(value))),
            Step::Handled => return Ok(None),
            Step::Lend(child) => return Ok(Some(Unfinished::Lend(child))),
            Step::ForwardAs(call, args) => (call, args),
            Step::Forward(number, args) => match calls::find(number, &args) {
                Some(call) => (call, args),
                None => return self.decline_unlisted(number, args[1] as u32),
            },
        };
        self.forward(call, args)
    }

    #[inline(always)]
    fn forward(&mut self, call: &'static Call, args: [u64; 6]) -> Result<Option<Unfinished>> {
        let (mut staged, index) = (Staged::new(call, args), self.process.threads.current);
        if serve::changes_credentials(call) {
            let mut sender = part!(self => Sender { request, space, code, recording, random } { threads, descriptors });
            let value =
                serve::change_credentials(&mut sender, &mut self.process.credentials, staged)?;
            self.mapper().review_locks()?;
            return Ok(self.finish(Ok(value)));
        }
        self.stage(&mut staged)?;
        let may_hire = !self.process.borrows_memory;
        match self.sender().send(&staged, may_hire)? {
            Route::Made(outcome) => self.conclude(index, &staged, outcome)?,
            Route::Highway => self.sender().submit(index, staged)?,
            Route::Apart => return Ok(Some(Unfinished::Apart(staged.into()))),
        }
        Ok(None)
    }

    /// Copies the arguments, and has the guard check the very bytes that Linux will get.
    #[inline(always)]
    fn stage(&mut self, staged: &mut Staged) -> Result<()> {
        let copied = self.sender().stage(staged);
        if !self.process.guard.is_active() {
            return copied;
        }
        let mut checker = part!(self => Checker { space, files, launch, console, random } { guard, descriptors, threads });
        // A later call's room for its reply shows the host what was left there.
        (copied.and_then(|()| checker.check_request(staged, &mut self.request)))
            .inspect_err(|_| self.request.data_mut().fill(0))
    }

    /// Concludes the calls that have come back over the Highway.
    pub fn collect_completions(&mut self) -> Result<()> {
        while let Some(completion) = self.space.platform.complete() {
            let Some(index) = self.process.threads.index_of(completion.ticket) else {
                continue;
            };
            let state = &mut self.process.threads.list[index].state;
            if let State::Calling { staged, .. } = core::mem::replace(state, State::Runnable) {
                self.request = completion.request;
                self.conclude(index, &staged, completion.outcome)?;
                self.checker().release_files()?;
            }
            if let Some(info) = completion.raised {
                self.scheduler().signal_thread(index, info)?;
            }
        }
        Ok(())
    }

    /// Gives the thread at `index` what has come of its request.
    #[inline(always)]
    pub fn conclude(&mut self, index: usize, staged: &Staged, outcome: Outcome) -> Result<()> {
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
        self.scheduler().receive_signals()?;
        let count = result.and_then(core::result::Result::ok);
        if staged.moved > 0 || staged.has_more && count == Some(staged.capacity) {
            return self.further_parts(index, staged, count.unwrap_or(0));
        }
        self.sender().finish(index, staged, outcome, result);
        Ok(())
    }

    /// Records the reply, checks it, copies its outputs, and tells the guard.
    #[inline(always)]
    fn collect(&mut self, index: usize, staged: &Staged, reply: i64) -> Result<u64> {
        let result = self.sender().collect(index, staged, reply);
        if !self.process.guard.is_active() {
            return result;
        }
        let thread = self.process.threads.list[index].id;
        self.checker().follow_reply(thread, staged, result)
    }

    /// The same way, for a later piece of a call that need not wait.
    #[inline(never)]
    fn forward_now(&mut self, index: usize, staged: &mut Staged) -> Result<u64> {
        self.stage(staged)?;
        let reply = self.sender().send_now()?;
        self.collect(index, staged, reply)
    }

    /// What a thread's call returns, given the `length` of its first message.
    #[inline]
    fn further_messages(&mut self, index: usize, first: &Staged, length: u64) -> Result<u64> {
        let Some(mut batch) = Batch::of(&self.process.threads.list[index].cpu) else {
            return Ok(length);
        };
        let mut next = batch.after(&mut self.space, first, length)?;
        while let Some(mut staged) = next
            && let Ok(length) = recover(self.forward_now(index, &mut staged))?
        {
            next = batch.after(&mut self.space, &staged, length)?;
        }
        Ok(batch.count)
    }

    /// Goes on after the part `first` of a large transfer has moved `count` bytes.
    #[cold]
    fn further_parts(&mut self, index: usize, first: &Staged, count: u64) -> Result<()> {
        let mut moved = first.moved + count;
        let mut next = self.sender().next_part(index, first, count)?;
        while let Some((mut part, may_wait)) = next {
            if may_wait {
                let sent = (self.stage(&mut part)).and_then(|()| self.sender().submit(index, part));
                if recover(sent)?.is_ok() {
                    return Ok(());
                }
                break;
            }
            let Ok(count) = recover(self.forward_now(index, &mut part))? else {
                break;
            };
            moved += count;
            next = self.sender().next_part(index, &part, count)?;
        }
        self.process.threads.list[index].finish(Ok(moved));
        Ok(())
    }

    #[inline(always)]
    fn finish(&mut self, result: core::result::Result<u64, Errno>) -> Option<Unfinished> {
        self.process.threads.current().finish(result);
        None
    }

    /// The log has the calls that the program's own filter denies, too.
    #[cold]
    fn deny(
        &mut self,
        call: Option<Sysno>,
        args: &[u64; 6],
        denial: seccomp::Denial,
    ) -> Result<Step> {
        if let Some((mut agent, call)) = self.agent().zip(call) {
            agent.log_call(call, args)?;
        }
        seccomp::deny(&mut self.scheduler(), denial)
    }

    #[cold]
    fn decline_unlisted<T>(&mut self, number: Sysno, command: u32) -> Result<T> {
        match calls::entries(number).first().and_then(|call| call.command) {
            Some(_) if number == Sysno::ioctl => {
                self.decline(&format!("ioctl {command:#x}"), Errno::ENOTTY)
            }
            // Programs probe for commands, and Linux refuses them in the same way.
            Some(_) => Err(Errno::EINVAL.into()),
            None if DECLINED_QUIETLY.contains(&number) => Err(Errno::ENOSYS.into()),
            None => self.decline(&format!("system call {number}"), Errno::ENOSYS),
        }
    }

    #[cold]
    fn decline<T>(&mut self, what: &str, errno: Errno) -> Result<T> {
        let name = errno.name().unwrap_or("an error");
        let note = format!("{what} is not supported; the program gets {name}");
        self.console.refuse(&mut self.space.platform, errno, note)
    }

    /// Makes the parts of a compound call, as its service asks for them.
    #[cold]
    fn compose(&mut self, number: Sysno, args: [u64; 6]) -> Result<Step> {
        let mut progress = Progress::default();
        loop {
            match serve::compound(&mut self.sender(), &mut progress, number, args)? {
                Step::Forward(part, args) if progress.is_last => {
                    return self.decide_part(part, args);
                }
                Step::Forward(part, args) => {
                    progress.made = Some((part, args, recover(self.make(part, args))?))
                }
                step => return Ok(step),
            }
        }
    }

    #[inline(never)]
    fn decide_part(&mut self, number: Sysno, args: [u64; 6]) -> Result<Step> {
        self.decide(number, args)
    }

    fn make(&mut self, number: Sysno, args: [u64; 6]) -> Result<u64> {
        let (call, args) = match self.decide_part(number, args)? {
            Step::Return(value) => return Ok(value),
            Step::Forward(number, args) => (calls::find(number, &args).ok_or(Errno::EINVAL)?, args),
            _ => return Err(Errno::EINVAL.into()),
        };
        let mut moved = 0;
        loop {
            let mut part = Staged::new(call, args);
            part.moved = moved;
            let count = match recover(self.forward_now(self.process.threads.current, &mut part))? {
                Err(errno) if moved == 0 => return Err(errno.into()),
                count => count.unwrap_or(0),
            };
            moved += count;
            if !part.has_more || count == 0 || count < part.capacity {
                return Ok(moved);
            }
        }
    }
}
