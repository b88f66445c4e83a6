//! The system calls that are served inside, wholly or in part.

mod aio;
mod barriers;
mod confinement;
mod cpu_time;
mod credentials;
mod descriptors;
mod exec;
mod futex;
mod futex2;
pub mod inspector;
mod locks;
mod memory;
mod own_memory;
mod proc;
mod progress;
mod random;
pub mod seccomp;
mod settings;
mod signals;
mod spawn;
mod thread_files;
mod threads;
mod transfers;

use abi::calls::{Errno, Sysno};
pub use credentials::{change as change_credentials, is_change as changes_credentials};
pub use memory::{Layout, Mapper};
use platform::Platform;
pub use progress::Progress;
pub use spawn::Spawner;

use crate::{
    descriptors::Kind,
    error::Result,
    private::Files,
    send::{Sender, messages},
    step::Step,
    threads::Scheduler,
};

/// Lists each call once, for the dispatch and for the compatibility page.
macro_rules! served {
    (|$number:ident, $args:ident| $(
        $group:ident, $serve:ident($($name:ident: $part:ty),*) {
            $($($call:ident)|+ => $handler:expr, $note:literal;)*
        }
    )*) => {
        /// The calls that the shield serves itself, each with how it differs from Linux's.
        pub const SERVED: &[(Sysno, &str)] = &[$($($((Sysno::$call, $note)),+),*),*];

        /// Calls that need the same part of the shield. Each has a function here.
        #[derive(Clone, Copy)]
        pub enum Group {
            $($group),*
        }

        #[inline(always)]
        pub fn group(number: Sysno) -> Option<Group> {
            const TABLE: [Option<Group>; Sysno::last() as usize + 1] = {
                let mut table = [None; _];
                $($($(table[Sysno::$call as usize] = Some(Group::$group);)+)*)*
                table
            };
            TABLE[number as usize]
        }

        $(#[inline(never)]
        pub fn $serve<P: Platform>($($name: $part,)* $number: Sysno, $args: [u64; 6]) -> Result<Step> {
            match $number {
                $($(Sysno::$call)|+ => $handler.map(Step::from),)*
                _ => Err(Errno::ENOSYS.into()),
            }
        })*
    };
}

served! { |number, a|
    Memory, memory(s: &mut Mapper<P>) {
        brk => s.brk(a[0]), "";
        mmap => s.mmap(a), "Shared mappings are not hidden. No huge pages.";
        munmap => s.change(number, a, Mapper::munmap), "";
        mprotect => s.change(number, a, Mapper::mprotect), "";
        mremap => s.change(number, a, Mapper::mremap), "No `MREMAP_DONTUNMAP`, no copy of a shared mapping, and no range with a guard region.";
        madvise => s.change(number, a, Mapper::madvise), "Huge pages, merging, populating and paging out are refused. Hidden memory has no read-ahead to tune.";
        msync => s.change(number, a, Mapper::msync), "";
        mincore => s.mincore(a), "A first touch may bring in a whole chunk. A file's page counts once the program has read it in.";
        mseal => s.mseal(a), "";
        shmat => s.shmat(a), "As a shared mapping: not hidden from the host. On `kernel`, [only among enclaves](kernel.md#what-differs-from-linux). No `SHM_REMAP` or `SHM_EXEC` under a manifest or with private folders.";
        shmget => memory::shmget(a), "No huge pages.";
        shmdt => s.shmdt(a[0]), "";
        io_setup => aio::setup(s, a), "The id points to no ring.";
        io_destroy => aio::destroy(s, a[0]), "";
        mlock => s.mlock(a[0], a[1], 0), "A hidden page may move to any frame, so it locks all memory, which takes `CAP_IPC_LOCK` or no limit. Without those it fails for hidden pages if the machine has swap then, and else only counts them. A program that gives the right up on a machine with swap ends with 125.";
        mlock2 => s.mlock(a[0], a[1], a[2] as u32), "As `mlock`.";
        munlock => s.munlock(a), "Hidden memory is unlocked when the last lock goes.";
        mlockall => s.mlockall(a), "Later mappings are locked too, as they are first touched.";
        munlockall => s.munlockall(), "";
    }
    Threads, threads(s: &mut Scheduler<P>) {
        rt_sigaction => signals::sigaction(s, a), "";
        rt_sigprocmask => signals::sigprocmask(s, a), "";
        rt_sigpending => signals::sigpending(s, a), "";
        rt_sigsuspend => signals::sigsuspend(s, a), "";
        rt_sigtimedwait => signals::sigtimedwait(s, a), "";
        sigaltstack => signals::sigaltstack(s, a), "";
        timer_create => signals::timer_create(s, a), "";
        rt_sigreturn => signals::sigreturn(s), "";
        pause => signals::pause(s), "";
        tkill | tgkill => signals::signal_thread(s, number, a), "Only the first thread can be named from outside.";
        rt_tgsigqueueinfo => signals::signal_thread(s, number, a), "";
        signalfd | signalfd4 => signals::signalfd(s, number, a), "It sees a signal for one thread only if all threads block that.";
        exit => threads::exit_thread(s, a[0]), "";
        exit_group => threads::exit_group(a[0]), "";
        futex => futex::futex(s, a), "Between processes, no requeueing or `FUTEX_WAKE_OP`, and a lock's waiters get it in any order. A lock's owner needs no boost, since all threads take turns.";
        futex_wait => futex2::wait(s, a), "As `futex`. No flags for NUMA.";
        futex_wake => futex2::wake(s, a), "As `futex_wait`.";
        futex_requeue => futex2::requeue(s, a), "As `futex_wait`.";
        futex_waitv => futex2::wait_for_any(s, a), "A futex that processes share must be alone in the list, or on `process` among its like.";
        io_getevents | io_pgetevents => aio::get_events(s, number, a), "";
        io_cancel => aio::cancel(s, a), "It finds every request done.";
        process_vm_readv | process_vm_writev => transfers::between(s, number, a), "Within this process only.";
        seccomp => seccomp::seccomp(s, a), "See [below](#a-program-that-confines-itself).";
        gettid => threads::gettid(s), "Threads after the first have ids that only this process knows.";
        set_tid_address => threads::set_tid_address(s, a[0]), "";
        sched_yield => threads::yield_now(s), "";
        personality => threads::personality(a), "No flags that change the address space.";
        membarrier => barriers::membarrier(s, a), "No commands for `rseq`.";
        set_robust_list => threads::set_robust_list(s, a), "A process that `SIGKILL` ends releases no mutex.";
        get_robust_list => threads::get_robust_list(s, a), "Of this process only.";
        nanosleep => threads::nanosleep(s, a), "";
        clock_nanosleep => threads::clock_nanosleep(s, a), "No CPU clocks. Setting the clock does not move a sleep's end.";
        arch_prctl => threads::arch_prctl(s, a), "The bases of `%fs` and `%gs`.";
        prctl => threads::prctl(s, a), "Thread names and `seccomp` filters are kept inside.";
        sendmmsg => messages::first(s, Sysno::sendmsg, a), "It waits for the first message only.";
        recvmmsg => messages::first(s, Sysno::recvmsg, a), "It waits for the first message only, as with `MSG_WAITFORONE`, and leaves the timeout as it was.";
    }
    Processes, processes(s: &mut Spawner<P>) {
        clone => s.clone_plain(a), "Only a thread shares descriptors or handlers, and only a thread or a `vfork` child shares memory. On `kernel`, `CLONE_VFORK` needs `CLONE_VM`. The child that LeakSanitizer makes runs as a thread, and may stop the others and read their registers by `ptrace`.";
        clone3 => s.clone3(a), "As `clone`. No chosen ids, control group or time namespace.";
        execve => s.execve(a), "Set-user-ID bits and file capabilities have no effect.";
        execveat => s.execveat(a), "As `execve`.";
        fork => s.fork_plain(false), "";
        vfork => s.fork_plain(true), "The parent's other threads wait too.";
    }
    Compound, compound(s: &mut Sender<P>, progress: &mut Progress) {
        io_submit => aio::submit(s, progress, a), "Each request is done before the call returns. None waits for a pipe or a socket. No `IOCB_CMD_POLL`.";
        vmsplice => transfers::vmsplice(s, progress, a), "It copies.";
    }
    Partly, partly(s: &mut Sender<P>, layout: &Layout, files: &Files, cores: Option<usize>) {
        getrandom => random::getrandom(s, a), "From the CPU, not the host.";
        dup2 | dup3 => descriptors::duplicate(s, number, a), "";
        close_range => descriptors::close_range(s, files, a), "With threads, no `CLOSE_RANGE_UNSHARE`.";
        setsockopt => descriptors::setsockopt(a), "No netfilter tables, `PACKET_FANOUT_DATA`, `SO_ZEROCOPY` or `PACKET_TX_RING`, and no memory for XDP or RDS.";
        getdents64 => proc::getdents64(s, files, a), "`/proc/self/fd` leaves out pageblind's own descriptors, and `task` lists the program's threads.";
        open => proc::open(s, layout, cores, number, 0, a), "`/proc/self/{exe,maps,auxv,mem,task}` describe the program. `mem` takes no `iovec`.";
        openat => proc::open(s, layout, cores, number, 1, a), "As `open`.";
        readlink => proc::readlink(s, number, 0, a), "`/proc/self/exe` names the program.";
        readlinkat => proc::readlink(s, number, 1, a), "As `readlink`.";
        sched_setaffinity | setpriority | sched_setscheduler | sched_setparam => settings::set(s, number, a), "Each thread has its own. Linux gets what the most favoured needs.";
        sched_setattr => settings::set_attributes(s, a), "As `sched_setscheduler`. With threads, no deadlines and no flag but `SCHED_FLAG_RESET_ON_FORK`.";
        unshare | setns => confinement::enter(s, number, a), "Only in a process with one thread. A user namespace needs one that never had another.";
        landlock_restrict_self => confinement::restrict(s, a), "It restricts all threads.";
        sched_getaffinity | getpriority | sched_getscheduler | sched_getparam | sched_getattr => settings::get(s, cores, number, a), "";
        getcpu => settings::getcpu(s, cores, a), "One of the thread's own CPUs.";
        clock_gettime => cpu_time::clock_gettime(s, a), "Threads share the process's CPU time by their instructions.";
        getrusage => cpu_time::getrusage(s, a), "As `clock_gettime`. A thread's other counts are the process's.";
    }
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

/// Serves a call on a file in `/proc` that the shield makes up, unless it is Linux's after all.
#[cold]
pub fn made_up<P: Platform>(
    s: &mut Sender<P>,
    is_guarded: bool,
    number: Sysno,
    args: [u64; 6],
) -> Result<Option<u64>> {
    match (s.descriptors.kind(args[0] as u32), number) {
        (Kind::OwnMemory, _) => own_memory::call(s, is_guarded, number, args),
        (Kind::ThreadName(id), Sysno::write) => thread_files::rename(s, id, args).map(Some),
        (Kind::ThreadList, Sysno::getdents) => thread_files::list(s, number, args).map(Some),
        _ => Ok(None),
    }
}

/// Linux ties these to the calling thread, or to the one that it sends signals to.
pub fn needs_first_core(number: Sysno, args: &[u64; 6], has_signalfd: bool) -> bool {
    use Sysno as S;
    match number {
        S::tkill | S::tgkill | S::rt_tgsigqueueinfo => has_signalfd,
        S::clone => args[0] as u32 & linux_raw_sys::general::CLONE_THREAD == 0,
        S::clone3 | S::fork | S::vfork | S::execve | S::execveat => true,
        S::setuid | S::setreuid | S::setresuid | S::setfsuid | S::capset | S::prctl => true,
        S::setgid | S::setregid | S::setresgid | S::setfsgid | S::setgroups | S::personality => {
            true
        }
        S::sched_setaffinity | S::setpriority | S::sched_setscheduler | S::sched_setparam => true,
        S::seccomp | S::unshare | S::setns | S::landlock_restrict_self | S::sched_setattr => true,
        S::ioprio_set | S::ioprio_get | S::timer_create | S::pause => true,
        S::kill | S::rt_sigqueueinfo | S::rt_sigpending | S::signalfd | S::signalfd4 => true,
        _ => false,
    }
}
