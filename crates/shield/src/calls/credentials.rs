//! Changes of user, groups and capabilities.
//!
//! Linux keeps these for each thread, so C libraries have every thread make the same call. The
//! host knows the threads as one, and must hear it once: a second `setuid` would do more.

use alloc::{collections::BTreeSet, vec::Vec};

use platform::{Platform};
use abi::calls::{Call, Sysno as S};
use linux_raw_sys::prctl::PR_CAPBSET_DROP;

use crate::{error::Result, state::Shield};

/// The last change that the host has made.
#[derive(Default)]
pub struct Change {
    call: (u32, [u64; 3], Vec<u8>),
    reply: u64,
    /// The threads that have yet to make it.
    behind: BTreeSet<u32>,
}

#[inline(always)]
pub fn is_change(call: &Call) -> bool {
    match call.number {
        S::setuid | S::setreuid | S::setresuid | S::setfsuid | S::capset => true,
        S::setgid | S::setregid | S::setresgid | S::setfsgid | S::setgroups => true,
        S::prctl => call.command.is_some_and(|own| own.value == PR_CAPBSET_DROP),
        _ => false,
    }
}

impl<P: Platform> Shield<P> {
    #[cold]
    pub(super) fn change_credentials(
        &mut self,
        call: &'static Call,
        args: [u64; 6],
    ) -> Result<u64> {
        let staged = self.stage(call, args)?;
        let request = &self.request;
        let data = Vec::from(request.data());
        let numbers = [0, 1, 2].map(|index| request.get(index));
        let (call, id) = ((request.number(), numbers, data), self.task.thread().id);
        let last = &mut self.task.last_change;
        if last.call == call && last.behind.remove(&id) {
            return Ok(last.reply);
        }
        let reply = self.make_now(&staged)?;
        let others = self.task.threads.iter().map(|thread| thread.id);
        self.task.last_change = Change {
            call,
            reply,
            behind: others.filter(|&other| other != id).collect(),
        };
        self.space.platform.identity_changed();
        if self.task.threads.len() > 1 {
            self.task.lacks_workers = self.reserve_workers(0).is_err();
        }
        Ok(reply)
    }
}
