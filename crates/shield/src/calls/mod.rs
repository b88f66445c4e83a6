//! The system calls that are served inside, wholly or in part.

mod advice;
mod credentials;
mod descriptors;
mod exec;
mod memory;
mod messages;
mod own_memory;
mod proc;
mod signals;
mod spawn;
mod threads;

use alloc::format;

use platform::{cpu::RAX, Platform};
use abi::calls::{self, Errno, Sysno};
pub use credentials::Change;
pub use memory::Mapped;

use crate::{coherence::CALL_ALLOWANCE, error::{Result, recover}, forward::Kind, relay::Step, state::Shield};

/// Lists each call once, for the dispatch and for the compatibility page.
macro_rules! served {
    (|$shield:ident, $args:ident| $($($call:ident)|+ => $handler:expr, $note:literal;)*) => {
        /// The calls that the shield serves itself, each with how it differs from Linux's.
        pub const SERVED: &[(Sysno, &str)] = &[$($((Sysno::$call, $note)),+),*];

        #[inline(always)]
        fn is_served(number: Sysno) -> bool {
            const TABLE: [bool; Sysno::last() as usize + 1] = {
                let mut table = [false; _];
                $($(table[Sysno::$call as usize] = true;)+)*
                table
            };
            TABLE[number as usize]
        }

        #[inline(never)]
        fn serve<P: Platform>($shield: &mut Shield<P>, number: Sysno, $args: [u64; 6]) -> Result<Step> {
            match number {
                $($(Sysno::$call)|+ => $handler.map(Step::from),)*
                _ => Err(Errno::ENOSYS.into()),
            }
        }
    };
}

served! { |s, a|
    brk => s.brk(a[0]), "";
    mmap => s.map(a, Mapped::AsAsked), "Shared mappings are not hidden. No huge pages.";
    munmap => s.munmap(a), "";
    mprotect => s.mprotect(a), "";
    mremap => s.mremap(a), "No `MREMAP_DONTUNMAP`, and no copy of a shared mapping.";
    madvise => s.madvise(a), "Huge pages, merging and paging out are refused. Hidden memory has no read-ahead to tune.";
    msync => s.msync(a), "";
    mlock => s.mlock(a[0], a[1], 0), "A hidden page may move to any frame, so it locks all memory, or fails.";
    mlock2 => s.mlock(a[0], a[1], a[2] as u32), "As `mlock`.";
    munlock => s.munlock(a), "Hidden memory is unlocked when the last lock goes.";
    mlockall => s.mlockall(a), "Later mappings are locked too, as they are first touched.";
    munlockall => s.munlockall(), "";
    membarrier => threads::membarrier(a), "Private barriers only.";

    rt_sigaction => s.sigaction(a), "";
    rt_sigprocmask => s.sigprocmask(a), "";
    rt_sigpending => s.sigpending(a), "";
    rt_sigsuspend => s.sigsuspend(a), "";
    rt_sigtimedwait => s.sigtimedwait(a), "";
    rt_sigreturn => s.sigreturn(), "";
    sigaltstack => s.sigaltstack(a), "";
    pause => s.pause(), "";
    tkill => s.signal_task(Sysno::tkill, a), "Only the first thread can be named from outside.";
    tgkill => s.signal_task(Sysno::tgkill, a), "Only the first thread can be named from outside.";
    rt_tgsigqueueinfo => s.signal_task(Sysno::rt_tgsigqueueinfo, a), "";
    signalfd => s.signalfd(Sysno::signalfd, a), "It sees a signal for one thread only if all threads block that.";
    signalfd4 => s.signalfd(Sysno::signalfd4, a), "As `signalfd`.";
    timer_create => s.timer_create(a), "";

    clone => s.clone(a), "Threads, `fork` and `vfork`. No namespaces.";
    clone3 => s.clone3(a), "As `clone`.";
    fork => s.fork_plain(false), "";
    vfork => s.fork_plain(true), "The parent's other threads wait too.";
    execve => s.execve(a), "Set-user-ID bits and file capabilities have no effect.";
    execveat => s.execveat(a), "As `execve`.";
    exit => s.exit_thread(a[0]), "";
    exit_group => threads::exit_group(a[0]), "";
    futex => s.futex(a), "No priority inheritance. Between processes, only wait and wake.";
    gettid => s.gettid(), "Threads after the first have ids that only this process knows.";
    set_tid_address => s.set_tid_address(a[0]), "";
    set_robust_list => s.set_robust_list(a), "A process that `SIGKILL` ends releases no mutex.";
    get_robust_list => s.get_robust_list(a), "Of this process only.";
    sched_yield => s.yield_now(), "";
    nanosleep => s.nanosleep(a), "";
    clock_nanosleep => s.clock_nanosleep(a), "No CPU clocks. Setting the clock does not move a sleep's end.";
    arch_prctl => s.arch_prctl(a), "The `%fs` base only: `%gs` is pageblind's.";
    prctl => s.prctl(a), "Thread names are kept inside.";
    personality => s.personality(a), "No flags that change the address space.";
    getrandom => s.getrandom(a), "From the CPU, not the host.";

    dup2 => s.duplicate(Sysno::dup2, a), "";
    dup3 => s.duplicate(Sysno::dup3, a), "";
    close_range => s.close_range(a), "";
    setsockopt => s.setsockopt(a), "No socket filters, netfilter tables, `SO_ZEROCOPY` or `PACKET_TX_RING`, and no memory for XDP or RDS.";
    getdents64 => s.getdents64(a), "`/proc/self/fd` leaves out pageblind's own descriptor.";
    sendmmsg => s.first_message(Sysno::sendmsg, a), "It waits for the first message only.";
    recvmmsg => s.first_message(Sysno::recvmsg, a), "It waits for the first message only, as with `MSG_WAITFORONE`.";
    open => s.open(Sysno::open, 0, a), "`/proc/self/{exe,maps,auxv,mem}` describe the program. `mem` takes no `iovec`.";
    openat => s.open(Sysno::openat, 1, a), "As `open`.";
    readlink => s.readlink(Sysno::readlink, 0, a), "`/proc/self/exe` names the program.";
    readlinkat => s.readlink(Sysno::readlinkat, 1, a), "`/proc/self/exe` names the program.";
}

/// Programs probe for these and do without, as they must on many a Linux.
pub const DECLINED_QUIETLY: &[Sysno] = &[
    Sysno::get_mempolicy,
    Sysno::io_uring_setup,
    Sysno::mbind,
    Sysno::pkey_alloc,
    Sysno::rseq,
    Sysno::set_mempolicy,
];

impl From<u64> for Step {
    fn from(value: u64) -> Self {
        Self::Return(value)
    }
}

impl From<()> for Step {
    fn from((): ()) -> Self {
        Self::Return(0)
    }
}

impl<P: Platform> Shield<P> {
    /// Serves the call that the current thread made.
    #[inline(always)]
    pub fn system_call(&mut self) -> Result<()> {
        if self.enclave.is_some() {
            return self.enclave_call();
        }
        self.ordinary_call()
    }

    #[inline(always)]
    pub fn ordinary_call(&mut self) -> Result<()> {
        self.system_calls += 1;
        self.earn(CALL_ALLOWANCE);
        let number = self.task.thread().cpu.gpr[RAX] as u32;
        let args = |shield: &Self| {
            shield.task.threads[shield.task.current]
                .cpu
                .syscall_arguments()
        };
        self.record_call(number);
        let step = match Sysno::new(number as usize) {
            Some(number) if self.task.guard.is_active() => self.guarded_call(number, args(self)),
            Some(number) => self.dispatch(number, args),
            None => self.decline(&format!("system call {number}"), Errno::ENOSYS),
        };
        match recover(step)? {
            Ok(Step::Return(value)) => self.task.thread().finish(Ok(value)),
            Ok(Step::Handled) => {}
            Err(errno) => self.task.thread().finish(Err(errno)),
        }
        Ok(())
    }

    /// For a call that the guard has passed.
    #[inline(never)]
    pub fn dispatch_slowly(&mut self, number: Sysno, args: [u64; 6]) -> Result<Step> {
        self.dispatch(number, |_| args)
    }

    /// Each use reads `args` anew: a copy would wait for the stores that have just made them.
    #[inline(always)]
    fn dispatch(&mut self, number: Sysno, args: impl Fn(&Self) -> [u64; 6]) -> Result<Step> {
        match is_served(number) {
            true => serve(self, number, args(self)),
            false => self.forward_or_decline(number, args),
        }
    }

    #[inline(always)]
    fn forward_or_decline(
        &mut self,
        number: Sysno,
        args: impl Fn(&Self) -> [u64; 6],
    ) -> Result<Step> {
        use Sysno as S;
        if let Some(call) = calls::find(number, &args(self)) {
            if credentials::is_change(call) {
                return self.change_credentials(call, args(self)).map(Step::Return);
            }
            if self.task.known.has_own_memory
                && self.task.known.kind(args(self)[0] as u32) == Kind::OwnMemory
                && let Some(count) = self.own_memory_call(number, args(self))?
            {
                return Ok(Step::Return(count));
            }
            return self.forward(call, args(self));
        }
        match calls::entries(number).first().and_then(|call| call.command) {
            Some(_) if number == S::ioctl => {
                self.decline(&format!("ioctl {:#x}", args(self)[1] as u32), Errno::ENOTTY)
            }
            // Programs probe for commands, and Linux refuses them in the same way.
            Some(_) => Err(Errno::EINVAL.into()),
            None if DECLINED_QUIETLY.contains(&number) => Err(Errno::ENOSYS.into()),
            None => self.decline(&format!("system call {number}"), Errno::ENOSYS),
        }
    }

    #[cold]
    fn decline(&mut self, what: &str, errno: Errno) -> Result<Step> {
        let note = format!(
            "{what} is not supported; the program gets {}",
            errno.name().unwrap_or("an error")
        );
        self.console.note(&mut self.space.platform, note);
        Err(errno.into())
    }
}
