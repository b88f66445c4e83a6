//! `seccomp`. Linux would judge the runtime's calls, so the shield judges the program's itself.

use alloc::vec;

use abi::calls::{Errno, Sysno as S};
use linux_raw_sys::{general::*, prctl::PR_GET_NO_NEW_PRIVS};
use platform::{
    Exit, Platform, SignalInfo, Trap,
    cpu::{RAX, RCX},
};
use zerocopy::IntoBytes;

use super::threads::exit_thread;
use crate::{
    error::{Error, Result, ensure},
    filter::{self, Filter, Filters, Seccomp},
    own::{self, Own},
    step::Step,
    threads::{Scheduler, Thread},
};

// From `<linux/seccomp.h>`.
const SET_MODE_STRICT: u32 = 0;
const SET_MODE_FILTER: u32 = 1;
const GET_ACTION_AVAIL: u32 = 2;
const TSYNC: u32 = 1;
const LOGS: u32 = 2;
const SPEC_ALLOW: u32 = 4;
const TSYNC_ESRCH: u32 = 16;
const KILL_PROCESS: u32 = 0x8000_0000;
const KILL_THREAD: u32 = 0;
const TRAP: u32 = 0x3_0000;
const ERRNO: u32 = 0x5_0000;
const USER_NOTIF: u32 = 0x7fc0_0000;
const TRACE: u32 = 0x7ff0_0000;
const LOG: u32 = 0x7ffc_0000;
const ALLOW: u32 = 0x7fff_0000;
const ACTION: u32 = 0xffff_0000;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const LARGEST_ERRNO: u32 = 4095;

/// Why a call is not made.
#[derive(Clone, Copy)]
pub enum Denial {
    Strict,
    /// With the filter's answer.
    Filtered(u32),
}

pub fn seccomp<P: Platform>(
    s: &mut Scheduler<P>,
    [command, flags, address, ..]: [u64; 6],
) -> Result<u64> {
    match (command as u32, flags as u32) {
        (SET_MODE_STRICT, 0) if address == 0 => {
            let own = &mut s.threads.current().seccomp;
            ensure(own.is_none(), Errno::EINVAL)?;
            *own = Some(Seccomp::Strict);
            s.space.platform.answer_clocks(false);
            Ok(0)
        }
        (SET_MODE_FILTER, flags) if flags & !(TSYNC | LOGS | SPEC_ALLOW | TSYNC_ESRCH) == 0 => {
            add_filter(s, flags, address)
        }
        (GET_ACTION_AVAIL, 0) => match s.space.get(address)? {
            KILL_PROCESS | KILL_THREAD | TRAP | ERRNO | TRACE | LOG | ALLOW => Ok(0),
            _ => Err(Errno::EOPNOTSUPP.into()),
        },
        _ => Err(Errno::EINVAL.into()),
    }
}

/// `PR_SET_SECCOMP`
pub fn set_mode<P: Platform>(
    s: &mut Scheduler<P>,
    [_, mode, address, ..]: [u64; 6],
) -> Result<u64> {
    match mode {
        1 => seccomp(s, [SET_MODE_STRICT.into(), 0, 0, 0, 0, 0]),
        2 => add_filter(s, 0, address),
        _ => Err(Errno::EINVAL.into()),
    }
}

fn add_filter<P: Platform>(s: &mut Scheduler<P>, flags: u32, address: u64) -> Result<u64> {
    let [length, code] = s.space.get::<[u64; 2]>(address)?;
    let length = usize::from(length as u16);
    ensure((1..=filter::LONGEST).contains(&length), Errno::EINVAL)?;
    ensure(may_filter(&mut s.space.platform)?, Errno::EACCES)?;
    ensure(code != 0, Errno::EINVAL)?;
    let mut source = vec![0; length];
    s.space.read(code, source.as_mut_bytes())?;
    let mut filters = match &s.threads.current().seccomp {
        Some(Seccomp::Filtered(own)) => own.clone(),
        _ => Filters::default(),
    };
    filters.add(Filter::new(source)?)?;
    if flags & TSYNC == 0 {
        s.threads.current().seccomp = Some(Seccomp::Filtered(filters));
        return Ok(0);
    }
    let has_gone_apart = |thread: &&Thread| match &thread.seccomp {
        Some(Seccomp::Filtered(own)) => !filters.extends(own),
        other => other.is_some(),
    };
    if let Some(thread) = s.threads.living().find(has_gone_apart) {
        return ensure(flags & TSYNC_ESRCH == 0, Errno::ESRCH).map(|()| thread.id.into());
    }
    for thread in &mut s.threads.list {
        thread.seccomp = Some(Seccomp::Filtered(filters.clone()));
    }
    Ok(0)
}

fn may_filter(platform: &mut impl Platform) -> Result<bool> {
    if own::simple(platform, S::prctl, [PR_GET_NO_NEW_PRIVS.into()])? == 1 {
        return Ok(true);
    }
    let (header, mut sets) = ([_LINUX_CAPABILITY_VERSION_3, 0], [0_u32; 6]);
    let args = &mut [Own::In(header.as_bytes()), Own::Out(sets.as_mut_bytes())];
    own::call(platform, S::capget, args, 0)?;
    Ok(sets[0] >> CAP_SYS_ADMIN & 1 != 0)
}

/// Natively these stay in the vDSO, so filters do not expect them. The program has none.
fn needs_no_call(number: Option<S>, clock: u32) -> bool {
    match number {
        Some(S::gettimeofday | S::time | S::getcpu) => true,
        Some(S::clock_gettime | S::clock_getres) => {
            matches!(
                clock,
                CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW..=CLOCK_BOOTTIME | CLOCK_TAI
            )
        }
        _ => false,
    }
}

/// Judges the call that a thread has made.
#[cold]
pub fn judge(thread: &Thread) -> Option<Denial> {
    let (number, args) = (thread.cpu.gpr[RAX] as u32, thread.cpu.syscall_arguments());
    let call = S::new(number as usize);
    let Seccomp::Filtered(filters) = thread.seccomp.as_ref()? else {
        let is_allowed = matches!(call, Some(S::read | S::write | S::exit | S::rt_sigreturn));
        return (!is_allowed).then_some(Denial::Strict);
    };
    if needs_no_call(call, args[0] as u32) {
        return None;
    }
    let mut data = [u64::from(AUDIT_ARCH_X86_64) << 32 | u64::from(number); 8];
    data[1] = thread.cpu.gpr[RCX];
    data[2..].copy_from_slice(&args);
    let answer = filters.run(&zerocopy::transmute!(data))?;
    (!matches!(answer & ACTION, ALLOW | LOG)).then_some(Denial::Filtered(answer))
}

/// Does to the current thread what takes the place of its call.
#[cold]
pub fn deny<P: Platform>(s: &mut Scheduler<P>, denial: Denial) -> Result<Step> {
    let Denial::Filtered(answer) = denial else {
        return kill_thread(s, SIGKILL);
    };
    let data = answer & !ACTION;
    match answer & ACTION {
        ERRNO => Ok(Step::Return(
            u64::from(data.min(LARGEST_ERRNO)).wrapping_neg(),
        )),
        // There is never a listener or a tracer.
        USER_NOTIF | TRACE => Err(Errno::ENOSYS.into()),
        TRAP => {
            let (cpu, signal) = (&s.threads.current().cpu, SIGSYS as u8);
            let mut info = SignalInfo::new(signal, SYS_SECCOMP as i32, cpu.gpr[RCX]);
            info.errno = data as i32;
            info.fields[1] = u64::from(AUDIT_ARCH_X86_64) << 32 | cpu.gpr[RAX] & 0xffff_ffff;
            s.force_with(
                info,
                Trap {
                    signal,
                    ..Trap::default()
                },
            )?;
            Ok(Step::Handled)
        }
        KILL_THREAD => kill_thread(s, SIGSYS),
        _ => Err(Error::exit(Exit::Signal(SIGSYS as u8))),
    }
}

fn kill_thread<P: Platform>(s: &mut Scheduler<P>, signal: u32) -> Result<Step> {
    match s.threads.living().count() {
        1 => Err(Error::exit(Exit::Signal(signal as u8))),
        _ => exit_thread(s, 0),
    }
}
