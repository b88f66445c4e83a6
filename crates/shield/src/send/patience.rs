//! Whether a forwarded call can be made directly, or could hold up something else.

use abi::calls::{Blocks, Errno, Sysno};
use linux_raw_sys::{
    general::{AT_FDCWD, LOCK_NB, O_NONBLOCK, POLLIN, POLLOUT},
    net::MSG_DONTWAIT,
};
use platform::{Outcome, Platform};

use super::Sender;
use crate::{
    error::{Result, recover},
    forward::Staged,
    own::file,
    threads::State,
};

pub const MILLISECOND: u64 = 1_000_000;
const FOR_EVER: u64 = u64::MAX;

pub enum Route {
    Made(Outcome),
    Highway,
    /// It cannot wait, so this core makes it, but leaves the shield to the others meanwhile.
    Apart,
}

/// Another core could be given the number again before the table knows that it is free.
fn frees_descriptor(staged: &Staged) -> bool {
    matches!(staged.call.number, Sysno::close | Sysno::dup2 | Sysno::dup3)
}

impl<P: Platform> Sender<'_, P> {
    /// Makes the staged call, unless it must take another route. Asking Linux whether a call can
    /// wait is far cheaper than waking a worker.
    #[inline(always)]
    pub fn send(&mut self, staged: &Staged, may_hire: bool) -> Result<Route> {
        if let Some(mask) = staged.mask {
            self.scheduler().wait_with_mask(mask)?;
            let thread = self.threads.current();
            if thread.pending.set() & !thread.mask != 0 {
                return Ok(Route::Made(Outcome::NotStarted));
            }
        }
        if self.threads.current().overtaken.is_some()
            && let Some(route) = self.insist(staged, may_hire)?
        {
            return Ok(route);
        }
        let takes_time =
            staged.call.blocks != Blocks::Never || staged.call.number == Sysno::sched_yield;
        if takes_time && !self.threads.is_alone() {
            let outcome = match (self.free_until(), staged.call.blocks) {
                (Some(FOR_EVER), _) => Some(self.space.platform.call(self.request, true)),
                (until, Blocks::Millis(index)) => match self.wait_a_while(staged, index, until)? {
                    None => self.without_worker(staged)?,
                    made => made,
                },
                _ if staged.call.number == Sysno::flock => match self.try_lock(staged) {
                    None => self.without_worker(staged)?,
                    made => made,
                },
                _ if self.may_wait(staged)? => self.without_worker(staged)?,
                _ if self.threads.is_parallel && !frees_descriptor(staged) => {
                    return Ok(Route::Apart);
                }
                _ => Some(self.space.platform.call(self.request, true)),
            };
            return Ok(outcome.map_or(Route::Highway, Route::Made));
        }
        Ok(Route::Made(self.space.platform.call(self.request, true)))
    }

    /// Has Linux keep a worker for each thread and for `more`. A limit on tasks then refuses a
    /// new thread, as in Linux, and never a call.
    pub fn reserve_workers(&mut self, more: usize) -> Result<()> {
        let count = self.threads.list.len() + more;
        Ok(self.space.platform.reserve_workers(count as u32)?)
    }

    /// `None` if there are workers. They are lost where a change of user meets the new user's limit.
    #[inline(never)]
    fn without_worker(&mut self, staged: &Staged) -> Result<Option<Outcome>> {
        self.threads.lacks_workers = self.threads.lacks_workers && self.reserve_workers(0).is_err();
        if !self.threads.lacks_workers {
            return Ok(None);
        }
        let others = self.threads.list.iter().enumerate();
        let mut others = others.filter(|&(index, _)| index != self.threads.current);
        let is_alone = others
            .all(|(_, thread)| matches!(thread.state, State::Waiting(_, None) | State::Exited));
        if is_alone || self.is_ready(staged)? {
            return Ok(Some(self.space.platform.call(self.request, true)));
        }
        // The others have their turn, and then the call starts again.
        self.space.platform.wait(Some(MILLISECOND));
        self.threads.slice = 0;
        Ok(Some(Outcome::NotStarted))
    }

    /// Whether a call need not wait for its descriptor. Any other has to take its chance.
    fn is_ready(&mut self, staged: &Staged) -> Result<bool> {
        let events = match (staged.call.number, staged.call.blocks) {
            (Sysno::write | Sysno::writev | Sysno::sendto | Sysno::sendmsg, _) => POLLOUT,
            (Sysno::connect | Sysno::sendfile | Sysno::pwritev2, _) => POLLOUT,
            (_, Blocks::OnFd) => POLLIN,
            _ => return Ok(true),
        };
        let found = file::is_ready(&mut self.space.platform, staged.args[0] as i32, events);
        Ok(recover(found)? != Ok(false))
    }

    /// The time until which nothing but the current thread can need the CPU.
    fn free_until(&self) -> Option<u64> {
        let threads = &*self.threads;
        // A signal for another thread must not cut this one's call short.
        if threads.core != 0 || threads.current != 0 || !threads.signals.timer_threads.is_empty() {
            return None;
        }
        let (own, others) = threads.list.split_first()?;
        let first = threads.due.unwrap_or(FOR_EVER);
        others.iter().try_fold(first, |until, thread| {
            let State::Waiting(_, deadline) = thread.state else {
                return None;
            };
            (own.mask & !thread.blocked() == 0).then(|| until.min(deadline.unwrap_or(FOR_EVER)))
        })
    }

    /// Waits directly for as long as it may, and leaves the rest of the timeout in the request.
    fn wait_a_while(
        &mut self,
        staged: &Staged,
        index: usize,
        until: Option<u64>,
    ) -> Result<Option<Outcome>> {
        let timeout = u64::try_from(staged.args[index] as i32).ok();
        // A recording's clock does not move during a direct call.
        let free = match until.filter(|_| !self.recording.is_on() && timeout != Some(0)) {
            Some(until) => until.saturating_sub(self.scheduler().now()?) / MILLISECOND,
            None => 0,
        };
        let first = free.min(timeout.unwrap_or(i32::MAX as u64));
        self.request.set(index, first);
        let outcome = self.space.platform.call(self.request, true);
        let rest = timeout.map_or(u64::MAX, |timeout| timeout - first);
        self.request.set(index, rest);
        Ok((outcome != Outcome::Replied(0) || rest == 0).then_some(outcome))
    }

    /// `None` if the lock must be waited for.
    #[inline(never)]
    fn try_lock(&mut self, staged: &Staged) -> Option<Outcome> {
        let (asked, taken) = (staged.args[1], -i64::from(Errno::EAGAIN.into_raw()));
        self.request.set(1, asked | u64::from(LOCK_NB));
        let outcome = self.space.platform.call(self.request, true);
        self.request.set(1, asked);
        (outcome != Outcome::Replied(taken) || asked as u32 & LOCK_NB != 0).then_some(outcome)
    }

    pub(super) fn may_wait(&mut self, staged: &Staged) -> Result<bool> {
        let (platform, args) = (&mut self.space.platform, &staged.args);
        Ok(match staged.call.blocks {
            Blocks::Never => false,
            Blocks::Maybe | Blocks::Millis(_) => true,
            Blocks::OnFd => {
                let flags = match staged.call.number {
                    Sysno::sendto | Sysno::recvfrom => args[3],
                    Sysno::sendmsg | Sysno::recvmsg => args[2],
                    _ => 0,
                };
                flags as u32 & MSG_DONTWAIT == 0
                    && recover(file::flags(platform, args[0] as i32))?
                        .is_ok_and(|flags| flags & O_NONBLOCK == 0)
                    && !file::status(platform, args[0] as i32)?.is_regular()
            }
            Blocks::OnPath(index) => {
                let folder = if index == 0 { AT_FDCWD } else { args[0] as i32 };
                let path = self
                    .request
                    .pointer(index)
                    .map(|at| self.request.string(at));
                recover(file::status_at(
                    platform,
                    folder,
                    path.unwrap_or_default(),
                    0,
                ))?
                .is_ok_and(|status| status.is_special())
            }
            Blocks::Until(index) => self
                .request
                .pointer(index)
                .is_none_or(|at| self.request.value::<[u64; 2]>(at) != [0, 0]),
        })
    }
}
