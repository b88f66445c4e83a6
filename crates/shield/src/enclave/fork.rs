//! Copying an enclave for its owner.
//!
//! The thread calls the C library's own `fork`, so that `pthread_atfork` handlers run: by those,
//! many a random generator learns that it has been copied. The system call in the midst of that
//! makes the new enclave.

use alloc::format;

use abi::{
    calls::{Errno, Sysno},
    link::{Answer, Kind, Lease},
};
use linux_raw_sys::{auxvec::AT_RANDOM, general::CLONE_VM};
use platform::{Platform, cpu::RAX};

use super::{Agent, orders::Purpose};
use crate::{
    error::{Result, describe, recover},
    private::Keeper,
};

pub struct ForkOrder {
    pub token: u64,
    pub lease: Lease,
}

impl<P: Platform> Agent<'_, P> {
    /// Says whether the thread has code to run now.
    pub(super) fn begin_fork(&mut self, order: ForkOrder) -> Result<bool> {
        if self.is_alone()
            && let Some(target) = self.entry_point("fork")?
            && let Ok(stack) = recover(self.push_return_gate())?
        {
            self.call_function(target, stack, [0; 3], Purpose::Fork(Some(order)))?;
            return Ok(true);
        }
        // A static program exports no such function.
        let was_template = self.enclave.is_template;
        Ok(self.fork_for_owner(order)? == Some(0) && was_template)
    }

    /// The order that this call is to carry out, if it is the one that `fork` makes.
    #[inline]
    pub(super) fn take_fork_order(&mut self, call: Sysno, args: &[u64; 6]) -> Option<ForkOrder> {
        let forks = call == Sysno::fork || call == Sysno::clone && args[0] as u32 & CLONE_VM == 0;
        let entered = self.enclave.entered.as_mut().filter(|_| forks)?;
        match &mut entered.purpose {
            Purpose::Fork(order) if entered.thread == self.spawner.process.threads.current().id => {
                order.take()
            }
            _ => None,
        }
    }

    #[cold]
    pub(super) fn fork_within_libc(&mut self, order: ForkOrder) -> Result<()> {
        let forked = self.fork_for_owner(order)?;
        let thread = self.spawner.process.threads.current();
        thread.finish(forked.map(u64::from).ok_or(Errno::EAGAIN));
        let id = thread.id;
        (self.enclave.entered.iter_mut()).for_each(|entered| entered.thread = id);
        Ok(())
    }

    pub(super) fn refuse_fork(&mut self, why: &str) -> Result<()> {
        let why = format!("the enclave cannot be forked: {why}");
        self.send_answer(&Answer::Refused(why))
    }

    /// Gives 0 in the new enclave, and `None` if there is none.
    fn fork_for_owner(&mut self, ForkOrder { token, lease }: ForkOrder) -> Result<Option<u32>> {
        let thread = self.spawner.process.threads.current();
        let (id, rax, clear_id, robust_list) = (
            thread.id,
            thread.cpu.gpr[RAX],
            thread.clear_id,
            thread.robust_list,
        );
        let forked = match self.is_alone() {
            true => recover(self.spawner.fork_enclave(token))?.map_err(describe),
            false => Err("it has more than one thread"),
        };
        match forked {
            Ok(0) => {}
            Ok(child) => return Ok(Some(child)),
            Err(why) => return self.refuse_fork(why).map(|()| None),
        }
        // The program did not ask for this fork, so it finds all as it was.
        (self.spawner.process.is_first, self.spawner.launch.link) = (true, Some(token));
        self.enclave.is_template = false;
        let thread = self.spawner.process.threads.current();
        (thread.cpu.gpr[RAX], thread.clear_id, thread.robust_list) = (rax, clear_id, robust_list);
        // glibc keeps the thread's id in that word.
        let own_id = thread.id;
        if recover(self.spawner.space.get::<u32>(clear_id))? == Ok(id) {
            _ = recover(self.spawner.space.put(clear_id, own_id))?;
        }
        // Go and others seed their generators from these, which a template's forks have yet to do.
        let seed = self.spawner.random.seed(&mut self.spawner.space.platform);
        _ = recover(
            self.spawner
                .space
                .write(self.layout.auxiliary(AT_RANDOM), &seed[..16]),
        )?;
        self.spawner.checker().detach_private_files()?;
        if let Some(key) = self.enclave.forks_key.take() {
            self.spawner
                .checker()
                .give_sealing_key(key, &Keeper::Monitor(lease))?;
        }
        self.tell(Kind::Started, &[]).map(|()| Some(0))
    }
}
