//! New threads and processes.

use alloc::vec::Vec;

use abi::{
    calls::{Errno, Sysno},
    launch::Launch,
    layout::{PAGE_SIZE, PROGRAM},
};
use linux_raw_sys::general::*;
use platform::{
    Platform, Request,
    cpu::{RAX, RSP},
};
use space::OnFork;
use zerocopy::IntoBytes;

use crate::{
    alarm,
    borrow::borrow,
    code::Code,
    error::{Result, ensure, recover},
    guard::Checker,
    identity::{Identity, NAMESPACES},
    memory::Space,
    own::{self, Console},
    private::Files,
    process::Process,
    random::Random,
    record::Recording,
    send::Sender,
    stats::{Reporter, Tally},
    step::{Child, Step},
    threads::{Cpus, Inspector, Scheduler, Thread, Threads, signal::COUNT},
};

const MOST_THREADS: usize = 1 << 15;
/// What threads must share, since Linux sees them as one.
const THREAD: u32 = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
const VFORK: u32 = CLONE_VM | CLONE_VFORK;
const INSPECTOR: u32 = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED;
/// What any kind of child may ask for.
const EXTRAS: u32 = CLONE_SETTLS
    | CLONE_PIDFD
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_SETTID
    | CLONE_CHILD_CLEARTID
    | CLONE_SYSVSEM
    | CLONE_IO
    | CLONE_PARENT
    | CLONE_PTRACE
    | CLONE_UNTRACED
    | CLONE_DETACHED;

/// A new process or program gets a part of everything.
pub struct Spawner<'a, P> {
    pub process: &'a mut Process,
    pub space: &'a mut Space<P>,
    pub code: &'a mut Code,
    pub files: &'a mut Files,
    pub request: &'a mut Request,
    pub tally: &'a Tally,
    pub launch: &'a mut Launch,
    pub console: &'a mut Console,
    pub random: &'a mut Random,
    pub recording: &'a mut Recording,
    /// What the last `execve` passed on, kept so that a `vfork` child leaks none of it.
    pub exec_strings: &'a mut [Vec<Vec<u8>>; 2],
}

impl<P: Platform> Spawner<'_, P> {
    pub fn scheduler(&mut self) -> Scheduler<'_, P> {
        borrow!(self => Scheduler { space, code, recording } { threads: &mut self.process.threads })
    }

    pub fn checker(&mut self) -> Checker<'_, P> {
        let Process {
            threads,
            descriptors,
            guard,
            ..
        } = self.process;
        borrow!(self => Checker { space, files, launch, console, random } { threads: threads, descriptors: descriptors, guard: guard })
    }

    pub(super) fn reporter(&mut self) -> Reporter<'_, P> {
        borrow!(self => Reporter { tally, process, space, code, recording, launch, console })
    }

    fn sender(&mut self) -> Sender<'_, P> {
        let Process {
            threads,
            descriptors,
            ..
        } = self.process;
        borrow!(self => Sender { request, space, code, recording, random } { threads: threads, descriptors: descriptors })
    }

    pub fn clone_plain(
        &mut self,
        [flags, stack, parent_id, child_id, tls, _]: [u64; 6],
    ) -> Result<Step> {
        self.spawn(Child {
            flags: flags as u32 & !CSIGNAL,
            exit_signal: flags as u8,
            stack,
            parent_id,
            child_id,
            pidfd: parent_id,
            tls,
            ..Child::default()
        })
    }

    pub fn clone3(&mut self, [address, size, ..]: [u64; 6]) -> Result<Step> {
        ensure(size <= PAGE_SIZE, Errno::E2BIG)?;
        ensure(size >= CLONE_ARGS_SIZE_VER0.into(), Errno::EINVAL)?;
        let mut given = [0_u64; PAGE_SIZE as usize / 8];
        (self.space).read(address, &mut given.as_mut_bytes()[..size as usize])?;
        ensure(given[11..].iter().all(|&word| word == 0), Errno::E2BIG)?;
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
            ..,
        ] = given;
        let clears_handlers = flags & CLONE_CLEAR_SIGHAND != 0;
        let is_sibling = flags as u32 & (CLONE_THREAD | CLONE_PARENT) != 0;
        ensure(
            !clears_handlers || flags as u32 & CLONE_SIGHAND == 0,
            Errno::EINVAL,
        )?;
        ensure(!is_sibling || exit_signal == 0, Errno::EINVAL)?;
        let known = u64::from(!(CLONE_DETACHED | CSIGNAL) | CLONE_NEWTIME);
        ensure(
            flags & !(known | CLONE_CLEAR_SIGHAND | CLONE_INTO_CGROUP) == 0
                && (stack == 0) == (stack_size == 0),
            Errno::EINVAL,
        )?;
        // Callers take ENOSYS as the sign to fall back on plain `clone`.
        let flags = u32::try_from(flags & !CLONE_CLEAR_SIGHAND)
            .ok()
            .filter(|_| chosen_ids == 0)
            .ok_or(Errno::ENOSYS)?;
        let exit_signal = u8::try_from(exit_signal).map_err(|_| Errno::EINVAL)?;
        self.spawn(Child {
            flags,
            exit_signal,
            clears_handlers,
            stack: stack.wrapping_add(stack_size),
            pidfd,
            parent_id,
            child_id,
            tls,
            enclave: None,
        })
    }

    pub fn fork_plain(&mut self, borrows_memory: bool) -> Result<Step> {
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

    fn spawn(&mut self, child: Child) -> Result<Step> {
        ensure(
            child.exit_signal <= COUNT && !(child.asks(CLONE_SETTLS) && child.tls >= PROGRAM.end),
            Errno::EINVAL,
        )?;
        if child.flags == INSPECTOR && child.exit_signal == 0 {
            ensure(self.process.threads.inspector.is_none(), Errno::EAGAIN)?;
            let id = self.spawn_thread(child)?;
            self.process.threads.inspector = Some(Inspector { id, status: None });
            return Ok(Step::Return(id.into()));
        }
        if child.asks(CLONE_PIDFD) {
            self.try_pidfd(&child)?;
        }
        if !child.asks(CLONE_THREAD) {
            // The guard would lose track of what names mean, and a monitor would get a child.
            let escapes = child.asks(NAMESPACES | CLONE_FS | CLONE_PARENT);
            ensure(!escapes || !self.process.guard.is_active(), Errno::EPERM)?;
            ensure(
                P::HAS_PID_NAMESPACES || !child.asks(CLONE_NEWPID),
                Errno::EINVAL,
            )?;
            self.process.descriptors.share(self.space)?;
            self.recording.expect_child(self.space)?;
        }
        let id = match child.flags & !EXTRAS {
            THREAD => self.spawn_thread(child)?,
            own if own & !Child::FOR_LINUX == VFORK => return Ok(Step::Lend(child.into())),
            own if own & !(Child::FOR_LINUX | CLONE_VFORK) == 0 => self.fork(child)?,
            _ => return Err(Errno::EINVAL.into()),
        };
        self.announce(&child, id).map(Step::Return)
    }

    /// Tells the program of its child, which has this `id` on Linux.
    pub fn announce(&mut self, child: &Child, mut id: u32) -> Result<u64> {
        if !child.asks(CLONE_THREAD) {
            id = self.recording.fork(self.space, id);
        }
        if id != 0 && child.asks(CLONE_PARENT_SETTID) {
            _ = recover(self.space.put(child.parent_id, id))?;
        }
        if id != 0 && child.asks(CLONE_PIDFD) {
            // Where children are not waited for it may be gone, and this polls as ready too.
            let fd = recover(self.forward(Sysno::pidfd_open, id.into(), 0))?
                .or_else(|_| self.forward(Sysno::eventfd2, 1, O_CLOEXEC.into()))?;
            self.space.put(child.pidfd, fd as u32)?;
        }
        Ok(id.into())
    }

    /// All that can fail is tried before there is a child.
    fn try_pidfd(&mut self, child: &Child) -> Result<()> {
        let clashes = child.asks(CLONE_PARENT_SETTID) && child.pidfd == child.parent_id;
        ensure(
            !clashes && !child.asks(CLONE_THREAD | CLONE_DETACHED),
            Errno::EINVAL,
        )?;
        let trial = self.forward(
            Sysno::pidfd_open,
            self.process.threads.identity.pid.into(),
            0,
        )?;
        self.forward(Sysno::close, trial, 0)?;
        self.space.put(child.pidfd, -1_i32)
    }

    fn forward(&mut self, number: Sysno, first: u64, second: u64) -> Result<u64> {
        self.sender()
            .forward_now(number, [first, second, 0, 0, 0, 0])
    }

    fn spawn_thread(&mut self, child: Child) -> Result<u32> {
        ensure(
            self.process.threads.list.len() < MOST_THREADS && !self.process.borrows_memory,
            Errno::EAGAIN,
        )?;
        self.sender().reserve_workers(1)?;
        self.process.threads.most_cores = self.most_cores()?;
        let id = self.process.threads.identity.add_thread();
        let thread = self.child_thread(child, id)?;
        self.process.threads.list.push(Thread {
            alternate_stack: Default::default(),
            ..thread
        });
        Ok(id)
    }

    /// As many as the program could use natively, unless it needs the order that one core gives.
    fn most_cores(&mut self) -> Result<usize> {
        if self.recording.is_on() || self.launch.settings.strict {
            return Ok(1);
        }
        let cpus = recover(Cpus::on_linux(&mut self.space.platform))?;
        let most = self.launch.most_cores().unwrap_or(usize::MAX);
        Ok(cpus.map_or(1, |cpus| cpus.iter().take(most).count()))
    }

    fn fork(&mut self, child: Child) -> Result<u32> {
        // A new enclave gets a copy of the private files, which need only be up to date.
        if child.enclave.is_none() || self.files.is_shared() {
            self.files.share(self.space)?;
        }
        alarm::share_budget(self.space, self.launch);
        self.code.hardening.has_children = true;
        self.space.platform.halt_others();
        match child.enclave {
            // It is one of many, and should copy only what it uses.
            Some(_) => self.space.unmap_all_hidden()?,
            None => self.space.unmap_most_hidden(&PROGRAM)?,
        }
        self.scheduler().hold_signals()?;
        let insecure_seed = self.random.next_insecure_seed();
        let forked = match child.enclave {
            Some(token) => self.space.platform.fork_enclave(token),
            None => (self.space.platform).fork(child.linux_flags() | child.flags & CLONE_VFORK),
        };
        if forked == Ok(0) {
            *self.random = Random::new(insecure_seed);
            let seed = self.random.seed(&mut self.space.platform);
            self.space.defence.reseed(seed);
            self.code.hardening.mirrors.forget_all();
            *self.process = self.child_process(child)?;
            self.reporter().schedule_report()?;
            if child.enclave.is_none() {
                self.files.disown_mappings(self.space, 0)?;
            }
            let marked = self
                .space
                .areas()
                .filter(|(_, area)| area.on_fork != OnFork::Keep);
            for (range, on_fork) in marked
                .map(|(range, area)| (range.clone(), area.on_fork))
                .collect::<Vec<_>>()
            {
                self.scheduler().forget_code(&range)?;
                if on_fork == OnFork::Wipe {
                    self.space.reset(&range)?
                } else {
                    self.space.unmap(range)?
                }
            }
        }
        self.scheduler().masks_changed()?;
        Ok(forked?)
    }

    /// Makes ready for a child that runs in this very shield, with the parent's threads set aside.
    pub fn prepare_loan(&mut self) -> Result<()> {
        self.files.share(self.space)?;
        alarm::share_budget(self.space, self.launch);
        self.code.hardening.has_children = true;
        self.scheduler().leave_code()?;
        self.scheduler().hold_signals()
    }

    /// In the new process.
    pub fn child_process(&mut self, child: Child) -> Result<Process> {
        let pid = own::simple(&mut self.space.platform, Sysno::getpid, [])?;
        let pid = self.recording.start_child(self.space, pid)?;
        let thread = Thread {
            settings: None,
            ..self.child_thread(child, pid)?
        };
        let Process {
            threads,
            descriptors,
            guard,
            ..
        } = &*self.process;
        _ = recover(threads.bequeath_settings(&mut self.space.platform))?;
        let mut signals = threads.signals.clone();
        (signals.pending, signals.timer_threads) = Default::default();
        if child.clears_handlers {
            signals.clear_handlers(&mut self.space.platform);
        }
        let identity = Identity::new(pid, threads.identity.executable.clone());
        let mut process = Process::new(
            Threads::new(identity, thread, signals),
            descriptors.for_child(),
            guard.clone(),
        );
        process.threads.barriers = threads.barriers;
        process.threads.has_landlock = threads.has_landlock;
        if self.launch.stats_every.is_some() {
            process.inherited_counts = self.reporter().counts_with_ancestors();
        }
        Ok(process)
    }

    fn child_thread(&mut self, child: Child, id: u32) -> Result<Thread> {
        let parent = self.process.threads.current();
        let mut thread = Thread::new(
            id,
            (*parent.cpu).clone(),
            parent.position,
            parent.mask,
            parent.name,
        );
        thread.alternate_stack = parent.alternate_stack;
        thread.settings = parent.settings.clone();
        thread.seccomp = parent.seccomp.clone();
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
