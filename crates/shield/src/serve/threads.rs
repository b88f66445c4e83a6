//! Calls about the calling thread.

use abi::{
    calls::{Errno, Sysno},
    layout::USER_END,
};
use linux_raw_sys::{general::*, prctl};
use platform::{Exit, Platform};

use super::seccomp;
use crate::{
    error::{Error, Result, ensure, recover},
    own::{self, Own},
    step::Step,
    threads::{Scheduler, State, Wait, thread},
};

const ARCH_GET_FS: u32 = 0x1003;
const ARCH_SET_GS: u32 = 0x1001;
const ARCH_GET_GS: u32 = 0x1004;
const ROBUST_HEAD_SIZE: u64 = 24;

pub fn exit_group(status: u64) -> Result<()> {
    Err(Error::exit(Exit::Status(status as u8)))
}

pub fn exit_thread<P: Platform>(s: &mut Scheduler<P>, status: u64) -> Result<Step> {
    if s.threads.living().count() == 1 {
        exit_group(status)?;
    }
    _ = recover(s.release_robust_futexes(s.threads.current))?;
    let thread = s.threads.current();
    thread.state = State::Exited;
    let (id, address) = (thread.id, thread.clear_id);
    _ = recover(s.bequeath_locks(id))?;
    s.threads.ended_work += core::mem::take(&mut s.threads.current().work);
    s.threads.identity.remove_thread(id);
    if address != 0 && recover(s.space.put(address, 0_u32))?.is_ok() {
        s.wake_one(address)?;
    }
    s.masks_changed()?;
    Ok(Step::Handled)
}

pub fn gettid<P: Platform>(s: &mut Scheduler<P>) -> Result<u64> {
    Ok(s.threads.current().id.into())
}

pub fn set_tid_address<P: Platform>(s: &mut Scheduler<P>, address: u64) -> Result<u64> {
    s.threads.current().clear_id = address;
    gettid(s)
}

pub fn set_robust_list<P: Platform>(
    s: &mut Scheduler<P>,
    [head, size, ..]: [u64; 6],
) -> Result<()> {
    ensure(size == ROBUST_HEAD_SIZE, Errno::EINVAL)?;
    s.threads.current().robust_list = head;
    Ok(())
}

pub fn get_robust_list<P: Platform>(
    s: &mut Scheduler<P>,
    [id, head, size, ..]: [u64; 6],
) -> Result<()> {
    let index = s.threads.index_or_own(id as u32).ok_or(Errno::ESRCH)?;
    s.space.put(size, ROBUST_HEAD_SIZE)?;
    s.space.put(head, s.threads.list[index].robust_list)
}

pub fn yield_now<P: Platform>(s: &mut Scheduler<P>) -> Result<Step> {
    s.threads.slice = 0;
    Ok(Step::Forward(Sysno::sched_yield, [0; 6]))
}

pub fn nanosleep<P: Platform>(s: &mut Scheduler<P>, [time, left, ..]: [u64; 6]) -> Result<Step> {
    clock_nanosleep(s, [CLOCK_MONOTONIC.into(), 0, time, left, 0, 0])
}

pub fn clock_nanosleep<P: Platform>(
    s: &mut Scheduler<P>,
    [clock, flags, time, left, ..]: [u64; 6],
) -> Result<Step> {
    let clock = clock as u32;
    match clock {
        CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_TAI => {}
        CLOCK_THREAD_CPUTIME_ID..=CLOCK_MONOTONIC_COARSE => return Err(Errno::EOPNOTSUPP.into()),
        _ => return Err(Errno::EINVAL.into()),
    }
    let absolute = flags as u32 & TIMER_ABSTIME != 0;
    let deadline = s
        .deadline(time, absolute.then_some(clock))?
        .ok_or(Errno::EFAULT)?;
    s.threads.current().state = State::Waiting(
        Wait::Sleep {
            left: if absolute { 0 } else { left },
        },
        Some(deadline),
    );
    Ok(Step::Handled)
}

pub fn arch_prctl<P: Platform>(s: &mut Scheduler<P>, [command, value, ..]: [u64; 6]) -> Result<()> {
    let cpu = &mut s.threads.current().cpu;
    match command as u32 {
        ARCH_SET_FS | ARCH_SET_GS if value >= USER_END => Err(Errno::EPERM.into()),
        command @ (ARCH_SET_FS | ARCH_SET_GS) => {
            *(if command == ARCH_SET_FS {
                &mut cpu.fs_base
            } else {
                &mut cpu.gs_base
            }) = value;
            Ok(())
        }
        ARCH_GET_FS => s.space.put(value, cpu.fs_base),
        ARCH_GET_GS => s.space.put(value, cpu.gs_base),
        _ => Err(Errno::EINVAL.into()),
    }
}

pub fn prctl<P: Platform>(s: &mut Scheduler<P>, args: [u64; 6]) -> Result<Step> {
    let pid = s.threads.identity.pid;
    let thread = s.threads.current();
    match args[0] as u32 {
        prctl::PR_GET_NAME => s.space.put(args[1], thread.name)?,
        prctl::PR_GET_SECCOMP if thread.seccomp.is_some() => return Ok(Step::Return(2)),
        prctl::PR_SET_SECCOMP => return seccomp::set_mode(s, args).map(Step::Return),
        prctl::PR_SET_NAME => {
            thread.name = thread::name(&s.space.string(args[1], 15)?);
            if thread.id == pid {
                own::call(
                    &mut s.space.platform,
                    Sysno::prctl,
                    &mut [Own::Int(args[0]), Own::In(&thread.name)],
                    0,
                )?;
            }
        }
        _ => return Ok(Step::Forward(Sysno::prctl, args)),
    }
    Ok(Step::Return(0))
}

/// Linux would apply the other flags to the runtime, where they could make data executable.
pub fn personality(args: [u64; 6]) -> Result<Step> {
    const QUERY: u32 = u32::MAX;
    const NAMES_ONLY: u32 = 0x2_0008;
    let persona = args[0] as u32;
    ensure(
        persona == QUERY || persona & !NAMES_ONLY == 0,
        Errno::EINVAL,
    )?;
    Ok(Step::Forward(Sysno::personality, args))
}
