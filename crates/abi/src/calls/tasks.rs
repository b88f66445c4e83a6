//! Processes, identities, limits and time.

use core::mem::size_of;

use linux_raw_sys::general as linux;

use super::{Arg, Arg::*, Blocks::*, Call, Content::*, Len, Len::*, Reply::*, Sysno as S, call};

const INT: Len = Fixed(4);
const LIMIT: Len = Fixed(16);
const TIMER: Len = Fixed(32);
const TIMEX: Len = Fixed(208);
const SIGINFO: Len = Fixed(128);
const USAGE: Len = Fixed(size_of::<linux::rusage>());
const ID: Arg = Out(INT);

#[rustfmt::skip]
pub const CALLS: &[Call] = &[
    call(S::getpid, &[], Small),
    call(S::getppid, &[], Small),
    call(S::getpgrp, &[], Small),
    call(S::getpgid, &[Id], Small),
    call(S::setpgid, &[Int, Int], Zero),
    call(S::getsid, &[Id], Small),
    call(S::setsid, &[], Small),
    call(S::wait4, &[Int, Found(INT), Int, Found(USAGE)], Small).blocks(Maybe),
    call(S::waitid, &[Int, Int, ChildInfo, Int, Prefix(USAGE)], Zero).blocks(Maybe),
    call(S::kill, &[Id, Int], Zero),
    call(S::tkill, &[Int, Int], Zero),
    call(S::tgkill, &[Int, Int, Int], Zero),
    call(S::rt_sigqueueinfo, &[Id, Int, In(SIGINFO)], Zero),
    call(S::rt_tgsigqueueinfo, &[Int, Int, Int, In(SIGINFO)], Zero),
    call(S::pidfd_open, &[Int, Int], NewFd),
    call(S::pidfd_getfd, &[Fd, Int, Int], NewFd),
    call(S::pidfd_send_signal, &[Fd, Int, In(SIGINFO), Int], Zero),

    call(S::getuid, &[], Unsigned),
    call(S::geteuid, &[], Unsigned),
    call(S::getgid, &[], Unsigned),
    call(S::getegid, &[], Unsigned),
    call(S::getresuid, &[ID, ID, ID], Zero),
    call(S::getresgid, &[ID, ID, ID], Zero),
    call(S::getgroups, &[Int, Filled(Items(0, 4), Opaque)], CountOrSize),
    call(S::setuid, &[Int], Zero),
    call(S::setgid, &[Int], Zero),
    call(S::setreuid, &[Int, Int], Zero),
    call(S::setregid, &[Int, Int], Zero),
    call(S::setresuid, &[Int, Int, Int], Zero),
    call(S::setresgid, &[Int, Int, Int], Zero),
    call(S::setfsuid, &[Int], Unsigned),
    call(S::setfsgid, &[Int], Unsigned),
    call(S::setgroups, &[Int, In(Items(0, 4))], Zero),
    call(S::capget, &[CapabilityHeader, Out(Capabilities)], Zero),
    call(S::capset, &[CapabilityHeader, In(Capabilities)], Zero),

    call(S::getrlimit, &[Int, Out(LIMIT)], Zero),
    call(S::setrlimit, &[Int, In(LIMIT)], Zero),
    call(S::prlimit64, &[Id, Int, In(LIMIT), Out(LIMIT)], Zero),
    call(S::getrusage, &[Int, Out(USAGE)], Zero),
    call(S::times, &[Out(Fixed(32))], Any),
    call(S::getpriority, &[Int, Id], Small),
    call(S::setpriority, &[Int, Id, Int], Zero),
    call(S::ioprio_get, &[Int, Id], Small),
    call(S::ioprio_set, &[Int, Id, Int], Zero),
    call(S::sched_getaffinity, &[Id, Int, Filled(Items(1, 1), Opaque)], Count),
    call(S::sched_setaffinity, &[Id, Int, In(Items(1, 1))], Zero),
    call(S::sched_getparam, &[Id, Out(INT)], Zero),
    call(S::sched_setparam, &[Id, In(INT)], Zero),
    call(S::sched_getscheduler, &[Id], Small),
    call(S::sched_setscheduler, &[Id, Int, In(INT)], Zero),
    call(S::sched_getattr, &[Id, Prefix(Items(2, 1)), Int, Int], Zero),
    call(S::sched_setattr, &[Id, Extensible, Int], Zero),
    call(S::sched_get_priority_max, &[Int], Small),
    call(S::sched_get_priority_min, &[Int], Small),
    call(S::sched_rr_get_interval, &[Id, Time], Zero),
    call(S::sched_yield, &[], Zero),
    call(S::getcpu, &[Out(INT), Out(INT)], Zero),
    call(S::personality, &[Int], Unsigned),
    call(S::uname, &[Out(Fixed(390))], Zero),
    call(S::sysinfo, &[Out(Fixed(112))], Zero),
    call(S::sethostname, &[In(Items(1, 1)), Int], Zero),
    call(S::setdomainname, &[In(Items(1, 1)), Int], Zero),

    call(S::clock_gettime, &[Clock, Time], Zero),
    call(S::clock_getres, &[Clock, Time], Zero),
    call(S::clock_settime, &[Clock, In(Fixed(16))], Zero),
    call(S::adjtimex, &[InOut(TIMEX)], Small),
    call(S::clock_adjtime, &[Int, InOut(TIMEX)], Small),
    call(S::gettimeofday, &[Out(Fixed(16)), Out(Fixed(8))], Zero),
    call(S::settimeofday, &[In(Fixed(16)), In(Fixed(8))], Zero),
    call(S::time, &[Out(Fixed(8))], Any),
    call(S::alarm, &[Int], Unsigned),
    call(S::getitimer, &[Int, Out(TIMER)], Zero),
    call(S::setitimer, &[Int, In(TIMER), Out(TIMER)], Zero),
    call(S::timer_settime, &[Int, Int, In(TIMER), Out(TIMER)], Zero),
    call(S::timer_gettime, &[Int, Out(TIMER)], Zero),
    call(S::timer_getoverrun, &[Int], Small),
    call(S::timer_delete, &[Int], Zero),
];
