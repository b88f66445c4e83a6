//! New threads and processes.

use alloc::vec::Vec;

use platform::{cpu::{RAX, RSP}, Platform};
use abi::{
    calls::{self, Errno, Sysno},
    layout::PROGRAM,
};
use linux_raw_sys::general::*;
use zerocopy::IntoBytes;

use crate::{error::{Result, ensure, recover}, host, identity::Identity, memory::OnFork, random::Random, signal::{COUNT, Queue, Signals}, state::{Shield, Task}, thread::Thread};

const MOST_THREADS: usize = 1 << 15;
/// What threads must share, since the host sees them as one.
const THREAD: u32 = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
const VFORK: u32 = CLONE_VM | CLONE_VFORK;
/// What any kind of child may ask for.
const EXTRAS: u32 = CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_SETTID
    | CLONE_CHILD_CLEARTID
    | CLONE_SYSVSEM
    | CLONE_DETACHED;

#[derive(Clone, Copy, Default)]
struct Child {
    flags: u32,
    exit_signal: u8,
    stack: u64,
    parent_id: u64,
    child_id: u64,
    /// Where the parent gets a descriptor for it.
    pidfd: u64,
    tls: u64,
    /// The token of its link, if it is a new enclave.
    enclave: Option<u64>,
}

impl Child {
    fn asks(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

impl<P: Platform> Shield<P> {
    pub(super) fn clone(
        &mut self,
        [flags, stack, parent_id, child_id, tls, _]: [u64; 6],
    ) -> Result<u64> {
        self.spawn(Child {
            flags: flags as u32 & !CSIGNAL,
            exit_signal: flags as u8,
            stack,
            parent_id,
            child_id,
            pidfd: parent_id,
            tls,
            enclave: None,
        })
    }

    pub(super) fn clone3(&mut self, [address, size, ..]: [u64; 6]) -> Result<u64> {
        let mut fields = [0_u64; 11];
        ensure(size >= CLONE_ARGS_SIZE_VER0.into(), Errno::EINVAL)?;
        self.space.read(
            address,
            fields
                .as_mut_bytes()
                .get_mut(..size as usize)
                .ok_or(Errno::E2BIG)?,
        )?;
        let [
            flags,
            pidfd,
            child_id,
            parent_id,
            exit_signal,
            stack,
            stack_size,
            tls,
            _,
            chosen_ids,
            _,
        ] = fields;
        // Callers take ENOSYS as the sign to fall back on plain `clone`.
        let flags = u32::try_from(flags)
            .ok()
            .filter(|_| chosen_ids == 0)
            .ok_or(Errno::ENOSYS)?;
        let exit_signal = u8::try_from(exit_signal).map_err(|_| Errno::EINVAL)?;
        self.spawn(Child {
            flags,
            exit_signal,
            stack: stack.wrapping_add(stack_size),
            pidfd,
            parent_id,
            child_id,
            tls,
            enclave: None,
        })
    }

    pub(super) fn fork_plain(&mut self, borrows_memory: bool) -> Result<u64> {
        self.spawn(Child {
            flags: if borrows_memory { VFORK } else { 0 },
            exit_signal: SIGCHLD as u8,
            ..Child::default()
        })
    }

    /// Gives 0 in the new enclave.
    pub fn fork_enclave(&mut self, token: u64) -> Result<u32> {
        self.fork(Child {
            enclave: Some(token),
            ..Child::default()
        })
    }

    fn spawn(&mut self, child: Child) -> Result<u64> {
        ensure(
            child.exit_signal <= COUNT && !(child.asks(CLONE_SETTLS) && child.tls >= PROGRAM.end),
            Errno::EINVAL,
        )?;
        if child.asks(CLONE_PIDFD) {
            return self.spawn_with_pidfd(child);
        }
        if !child.asks(CLONE_THREAD) {
            self.task.known.share(&mut self.space)?;
        }
        let id = match child.flags & !EXTRAS {
            THREAD => self.spawn_thread(child)?,
            VFORK => self.vfork(child).map(|id| self.record_fork(id))?,
            0 => self.fork(child).map(|id| self.record_fork(id))?,
            _ => return Err(Errno::EINVAL.into()),
        };
        if id != 0 && child.asks(CLONE_PARENT_SETTID) {
            _ = recover(self.space.put(child.parent_id, id))?;
        }
        Ok(id.into())
    }

    fn spawn_with_pidfd(&mut self, mut child: Child) -> Result<u64> {
        let clashes = child.asks(CLONE_PARENT_SETTID) && child.pidfd == child.parent_id;
        ensure(
            !clashes && !child.asks(CLONE_THREAD | CLONE_DETACHED),
            Errno::EINVAL,
        )?;
        let forward = |shield: &mut Self, number, first, second| {
            let args = [first, second, 0, 0, 0, 0];
            shield.forward_now(calls::find(number, &args).ok_or(Errno::ENOSYS)?, args)
        };
        // All that can fail is tried before there is a child.
        let trial = forward(self, Sysno::pidfd_open, self.task.identity.pid.into(), 0)?;
        forward(self, Sysno::close, trial, 0)?;
        self.space.put(child.pidfd, -1_i32)?;
        child.flags &= !CLONE_PIDFD;
        let id = self.spawn(child)?;
        if id != 0 {
            // Where children are not waited for it may be gone, and this polls as ready too.
            let fd = recover(forward(self, Sysno::pidfd_open, id, 0))?
                .or_else(|_| forward(self, Sysno::eventfd2, 1, O_CLOEXEC.into()))?;
            self.space.put(child.pidfd, fd as u32)?;
        }
        Ok(id)
    }

    fn spawn_thread(&mut self, child: Child) -> Result<u32> {
        ensure(
            self.task.threads.len() < MOST_THREADS && !self.task.borrows_memory,
            Errno::EAGAIN,
        )?;
        self.reserve_workers(1)?;
        let id = self.task.identity.add_thread();
        let thread = self.child_thread(child, id)?;
        self.task.threads.push(Thread {
            alternate_stack: Default::default(),
            ..thread
        });
        Ok(id)
    }

    fn fork(&mut self, child: Child) -> Result<u32> {
        // A new enclave gets a copy of the private files, which need only be up to date.
        if child.enclave.is_none() || self.files.is_shared() {
            self.files.share(&mut self.space)?;
        }
        self.share_budget();
        self.space.unmap_all_hidden()?;
        self.hold_signals()?;
        let insecure_seed = self.random.next_insecure_seed();
        let forked = match child.enclave {
            Some(token) => self.space.platform.fork_enclave(token),
            None => self.space.platform.fork(child.exit_signal),
        };
        if forked == Ok(0) {
            self.random = Random::new(insecure_seed);
            let seed = self.random.seed(&mut self.space.platform);
            self.space.defence.reseed(seed);
            self.task = Task {
                borrows_memory: false,
                ..self.child_task(child)?
            };
            self.plan_report()?;
            if child.enclave.is_none() {
                self.files.disown_mappings(&mut self.space, 0)?;
            }
            let marked = self
                .space
                .areas()
                .filter(|(_, area)| area.on_fork != OnFork::Keep);
            for (range, on_fork) in marked
                .map(|(range, area)| (range.clone(), area.on_fork))
                .collect::<Vec<_>>()
            {
                self.forget_code(&range)?;
                if on_fork == OnFork::Wipe {
                    self.space.reset(&range)?
                } else {
                    self.space.unmap(range)?
                }
            }
        }
        self.masks_changed()?;
        Ok(forked?)
    }

    /// The child runs in this very shield, with the parent's threads set aside.
    fn vfork(&mut self, child: Child) -> Result<u32> {
        self.files.share(&mut self.space)?;
        self.share_budget();
        self.leave_code()?;
        self.hold_signals()?;
        let mut parent = None;
        let recording = self.pause_tracing();
        let forked = P::vfork(child.exit_signal, &mut || {
            let started = self.child_task(child).and_then(|task| {
                parent = Some(core::mem::replace(
                    &mut self.task,
                    Task {
                        borrows_memory: true,
                        ..task
                    },
                ));
                self.masks_changed()
            });
            started.map_or_else(|error| error.into_end().exit, |()| self.run_to_end())
        });
        if let Some(parent) = parent {
            self.task = parent;
        }
        self.resume_tracing(recording)?;
        self.masks_changed()?;
        Ok(forked?)
    }

    /// Has the host keep all signals, so that none is caught for one process and taken by another.
    pub(super) fn hold_signals(&mut self) -> Result<()> {
        self.space.platform.block_signals(u64::MAX);
        self.receive_caught()?;
        self.task.signals.host_mask = None;
        Ok(())
    }

    /// In the new process.
    fn child_task(&mut self, child: Child) -> Result<Task> {
        let pid = host::simple(&mut self.space.platform, Sysno::getpid, [])?;
        let pid = self.stop_tracing(pid)?;
        let thread = self.child_thread(child, pid)?;
        let mut signals: Signals = self.task.signals.clone();
        (signals.pending, signals.timer_threads) = (Queue::default(), Default::default());
        let identity = Identity::new(pid, self.task.identity.executable.clone());
        let mut task = Task::new(identity, thread, signals, self.task.known.for_child());
        task.outputs = self.task.outputs.clone();
        task.guard = self.task.guard.clone();
        if self.launch.stats_every.is_some() {
            task.inherited_counts = self.counts_with_ancestors();
        }
        Ok(task)
    }

    fn child_thread(&mut self, child: Child, id: u32) -> Result<Thread> {
        let parent = self.task.thread();
        let mut thread = Thread::new(
            id,
            (*parent.cpu).clone(),
            parent.position,
            parent.mask,
            parent.name,
        );
        thread.alternate_stack = parent.alternate_stack;
        thread.cpu.gpr[RAX] = 0;
        if child.stack != 0 {
            thread.cpu.gpr[RSP] = child.stack;
        }
        if child.asks(CLONE_SETTLS) {
            thread.cpu.fs_base = child.tls;
        }
        if child.asks(CLONE_CHILD_CLEARTID) {
            thread.clear_id = child.child_id;
        }
        if child.asks(CLONE_CHILD_SETTID) {
            _ = recover(self.space.put(child.child_id, id))?;
        }
        Ok(thread)
    }
}
