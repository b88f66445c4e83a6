//! Copying an enclave for its owner.
//!
//! The thread calls the C library's own `fork`, so that `pthread_atfork` handlers run: by those,
//! many a random generator learns that it has been copied. The system call in the midst of that
//! makes the new enclave.

use alloc::format;

use platform::{cpu::RAX, Platform};
use abi::{
    calls::{Errno, Sysno},
    link::{Answer, Kind, Lease},
};
use linux_raw_sys::{auxvec::AT_RANDOM, general::CLONE_VM};

use super::orders::Errand;
use crate::{error::{Result, describe, recover}, private::Keeper, state::Shield};

pub struct ForkOrder {
    pub token: u64,
    pub lease: Lease,
}

impl<P: Platform> Shield<P> {
    /// Says whether the thread has code to run now.
    pub(super) fn begin_fork(&mut self, order: ForkOrder) -> Result<bool> {
        if self.task.threads.len() == 1
            && let Some(target) = self.entry_point("fork")?
            && let Ok(stack) = recover(self.push_return_gate())?
        {
            self.call_function(target, stack, [0; 3], Errand::Fork(Some(order)))?;
            return Ok(true);
        }
        // A static program exports no such function.
        let was_template = self.enclave()?.is_template;
        Ok(self.fork_for_owner(order)? == Some(0) && was_template)
    }

    /// The order that this call is to carry out, if it is the one that `fork` makes.
    #[inline]
    pub(super) fn take_fork_order(&mut self, call: Sysno, args: &[u64; 6]) -> Option<ForkOrder> {
        let forks = call == Sysno::fork || call == Sysno::clone && args[0] as u32 & CLONE_VM == 0;
        let entered = (self.enclave.as_mut().filter(|_| forks)?.entered).as_mut()?;
        match &mut entered.errand {
            Errand::Fork(order) if entered.thread == self.task.thread().id => order.take(),
            _ => None,
        }
    }

    #[cold]
    pub(super) fn fork_within_libc(&mut self, order: ForkOrder) -> Result<()> {
        let forked = self.fork_for_owner(order)?;
        let thread = self.task.thread();
        thread.finish(forked.map(u64::from).ok_or(Errno::EAGAIN));
        let id = thread.id;
        (self.enclave()?.entered.iter_mut()).for_each(|entered| entered.thread = id);
        Ok(())
    }

    pub(super) fn refuse_fork(&mut self, why: &str) -> Result<()> {
        let why = format!("the enclave cannot be forked: {why}");
        self.send_answer(&Answer::Refused(why))
    }

    /// Gives 0 in the new enclave, and `None` if there is none.
    fn fork_for_owner(&mut self, ForkOrder { token, lease }: ForkOrder) -> Result<Option<u32>> {
        let thread = self.task.thread();
        let (id, rax, clear_id, robust_list) = (
            thread.id,
            thread.cpu.gpr[RAX],
            thread.clear_id,
            thread.robust_list,
        );
        let forked = match self.task.threads.len() {
            1 => recover(self.fork_enclave(token))?.map_err(describe),
            _ => Err("it has more than one thread"),
        };
        match forked {
            Ok(0) => {}
            Ok(child) => return Ok(Some(child)),
            Err(why) => return self.refuse_fork(why).map(|()| None),
        }
        // The program did not ask for this fork, so it finds all as it was.
        (self.task.is_first, self.launch.link) = (true, Some(token));
        self.enclave()?.is_template = false;
        let thread = self.task.thread();
        (thread.cpu.gpr[RAX], thread.clear_id, thread.robust_list) = (rax, clear_id, robust_list);
        // glibc keeps the thread's id in that word.
        let own_id = thread.id;
        if recover(self.space.get::<u32>(clear_id))? == Ok(id) {
            _ = recover(self.space.put(clear_id, own_id))?;
        }
        // Go and others seed their generators from these, which a template's forks have yet to do.
        let seed = self.random.seed(&mut self.space.platform);
        _ = recover(self.space.write(self.auxiliary(AT_RANDOM), &seed[..16]))?;
        self.detach_private_files()?;
        if let Some(key) = self.enclave()?.forks_key.take() {
            self.give_sealing_key(key, &Keeper::Monitor(lease))?;
        }
        self.tell(Kind::Started, &[]).map(|()| Some(0))
    }
}
