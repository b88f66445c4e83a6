//! Getting a staged call to Linux and back: directly, or over the Highway if it could hold up
//! other threads.

mod files;
pub mod messages;
mod overtaken;
mod parts;
mod patience;

use alloc::boxed::Box;

use abi::calls::{self, Blocks, Errno, Reply, Sysno};
pub use patience::Route;
use platform::{Outcome, Platform, Request};

use crate::{
    borrow::borrow,
    code::Code,
    descriptors::Descriptors,
    error::{Result, recover},
    forward::Staged,
    memory::Space,
    random::Random,
    record::Recording,
    threads::{Cancel, Scheduler, State, Threads},
};

/// `EINTR`, as a reply.
pub const INTERRUPTED: i64 = -4;

pub struct Sender<'a, P> {
    pub request: &'a mut Request,
    pub descriptors: &'a mut Descriptors,
    pub threads: &'a mut Threads,
    pub space: &'a mut Space<P>,
    pub code: &'a mut Code,
    pub recording: &'a mut Recording,
    pub random: &'a mut Random,
}

impl<P: Platform> Sender<'_, P> {
    #[inline(always)]
    pub fn scheduler(&mut self) -> Scheduler<'_, P> {
        borrow!(self => Scheduler { threads, space, code, recording })
    }

    /// Copies the call's arguments into the request.
    #[inline(always)]
    pub fn stage(&mut self, staged: &mut Staged) -> Result<()> {
        self.flush_for(staged)?;
        staged.copy_arguments(
            self.space,
            &self.threads.identity,
            self.descriptors,
            self.request,
        )?;
        if staged.moved > 0 {
            self.move_offset(staged);
        }
        if let Some(recorder) = &self.recording.0 {
            recorder.name_real_ids(staged, self.request);
        }
        Ok(())
    }

    /// Hands the request to a worker, for which a thread then waits.
    pub fn submit(&mut self, index: usize, staged: Staged) -> Result<()> {
        let thread = &mut self.threads.list[index];
        (self.space.platform).submit(thread.id, core::mem::take(self.request))?;
        let cancel = match overtaken::head_start(thread, &staged) {
            Some(time) => Cancel::NotBefore(self.scheduler().now()?.saturating_add(time)),
            None => Cancel::Possible,
        };
        let staged = Box::new(staged);
        self.threads.list[index].state = State::Calling { staged, cancel };
        Ok(())
    }

    /// Sends a request that never waits, and gives the raw reply.
    pub fn send_now(&mut self) -> Result<i64> {
        match self.space.platform.call(self.request, false) {
            Outcome::Replied(reply) => Ok(reply),
            Outcome::NotStarted | Outcome::Interrupted => Err(Errno::EINTR.into()),
        }
    }

    /// Checks the reply to a thread's call, and copies its outputs to the program.
    #[inline(always)]
    pub fn collect(&mut self, index: usize, staged: &Staged, mut reply: i64) -> Result<u64> {
        if let Some(recorder) = &mut self.recording.0 {
            let number = staged.call.number as u32;
            recorder.describe(self.space, abi::trace::Tag::Reply, number, &staged.args);
            let call = (self.threads.list[index].id, staged);
            reply = recorder.reply(
                &mut self.space.platform,
                self.random,
                call,
                self.request,
                reply,
            );
        }
        let is_alone = self.threads.list.len() == 1;
        let value = staged.collect(self.space, self.descriptors, self.request, reply, is_alone)?;
        // The call is done, whatever becomes of the mappings of its file.
        _ = recover(self.follow_call(staged, value))?;
        Ok(value)
    }

    /// All of that, for a call that never waits and that the guard has no stake in.
    pub fn forward_now(&mut self, number: Sysno, args: [u64; 6]) -> Result<u64> {
        let mut staged = Staged::new(calls::find(number, &args).ok_or(Errno::ENOSYS)?, args);
        self.stage(&mut staged)?;
        let reply = self.send_now()?;
        self.collect(self.threads.current, &staged, reply)
    }

    /// Ends a thread's call, which has no `result` if a signal came first.
    #[inline(always)]
    pub fn finish(
        &mut self,
        index: usize,
        staged: &Staged,
        outcome: Outcome,
        result: Option<core::result::Result<u64, Errno>>,
    ) {
        let unhandled = result == Some(Err(Errno::EINTR)) && !self.scheduler().handler_waits(index);
        let can_wait = staged.call.blocks != Blocks::Never;
        let thread = &mut self.threads.list[index];
        if outcome == Outcome::NotStarted || thread.overtaken.is_some() {
            overtaken::count(thread, staged, outcome);
        }
        match result {
            // Only a signal that the program handles may show as an interruption.
            Some(_) if unhandled && can_wait => thread.restart(),
            None | Some(Ok(_) | Err(Errno::EAGAIN | Errno::EINTR))
                if staged.call.reply == Reply::Again =>
            {
                thread.restart()
            }
            Some(result) => thread.finish(result),
            // An error of any other call must come as a reply, and so be checked.
            None if outcome == Outcome::Interrupted && can_wait => thread.interrupted = true,
            None => thread.restart(),
        }
    }

    /// Linux keeps an identity and settings for each of its threads, and the first core's have
    /// changed. So all workers and other cores must be made anew.
    pub fn renew_helpers(&mut self) {
        self.threads.generation += 1;
        self.space.platform.identity_changed();
        if self.threads.list.len() > 1 {
            self.threads.lacks_workers = self.reserve_workers(0).is_err();
        }
    }
}
