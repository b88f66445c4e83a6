//! A child that shares its parent's memory, to stop its threads and read their registers.
//!
//! LeakSanitizer makes one. Linux would show it the runtime, so it is one of the shield's threads,
//! and its `ptrace` is served here.

use abi::calls::{Errno, Sysno};
use linux_raw_sys::{general::*, prctl::PR_SET_PDEATHSIG};
use platform::{
    Platform,
    cpu::{CODE_SEGMENT, RSP, STACK_SEGMENT},
};
use zerocopy::IntoBytes;

use super::threads::exit_thread;
use crate::{
    error::{Result, ensure},
    step::Step,
    threads::{Inspector, Scheduler, State},
};

const GETREGS: u64 = 12;
const ATTACH: u64 = 16;
const DETACH: u64 = 17;
const GETREGSET: u64 = 0x4204;
const GENERAL_SET: u64 = 1;
const VECTOR_SET: u64 = 0x202;
/// As `wait4` tells it.
const STOPPED: u32 = SIGSTOP << 8 | 0x7f;
/// The registers at the start of Linux's `user_regs_struct`.
const ORDER: [usize; 15] = [15, 14, 13, 12, 5, 3, 11, 10, 9, 8, 0, 1, 2, 6, 7];

/// Serves the calls in which the inspector differs from a thread.
#[cold]
pub fn call<P: Platform>(
    s: &mut Scheduler<P>,
    inspector: Inspector,
    number: Sysno,
    args: [u64; 6],
) -> Result<Option<Step>> {
    let named = args[0] as u32;
    if s.threads.current().id != inspector.id {
        let is_awaited = number == Sysno::wait4 && named == inspector.id;
        return is_awaited.then(|| reap(s, inspector, args)).transpose();
    }
    Ok(Some(match number {
        Sysno::getpid => Step::Return(inspector.id.into()),
        Sysno::getppid => Step::Return(s.threads.identity.pid.into()),
        // It never outlives its parent.
        Sysno::prctl if named == PR_SET_PDEATHSIG => Step::Return(0),
        Sysno::ptrace => trace(s, args)?.into(),
        Sysno::wait4 => await_stop(s, args)?,
        Sysno::exit | Sysno::exit_group => {
            (s.threads.list.iter_mut()).for_each(|thread| thread.is_held = false);
            s.threads.inspector = Some(Inspector {
                status: Some(named as u8),
                ..inspector
            });
            exit_thread(s, args[0])?
        }
        // These would act on its parent.
        Sysno::rt_sigaction | Sysno::execve | Sysno::execveat => return Err(Errno::EPERM.into()),
        _ => return Ok(None),
    }))
}

fn reap<P: Platform>(s: &mut Scheduler<P>, inspector: Inspector, args: [u64; 6]) -> Result<Step> {
    let ended = inspector.status.map(|status| u32::from(status) << 8);
    if ended.is_some() {
        s.threads.inspector = None;
    }
    report(s, ended, args)
}

/// A held thread has stopped once its turn is over.
fn await_stop<P: Platform>(s: &mut Scheduler<P>, args: [u64; 6]) -> Result<Step> {
    let index = s.threads.index_of(args[0] as u32).ok_or(Errno::ECHILD)?;
    let thread = &s.threads.list[index];
    ensure(thread.is_held, Errno::ECHILD)?;
    let status = match thread.state {
        State::Exited => Some(0),
        _ => thread.core.is_none().then_some(STOPPED),
    };
    report(s, status, args)
}

/// Ends a `wait4`, or has it made again after the others have had a turn.
fn report<P: Platform>(
    s: &mut Scheduler<P>,
    status: Option<u32>,
    [id, to, options, usage, ..]: [u64; 6],
) -> Result<Step> {
    match status {
        Some(status) => {
            s.space.put_unless_null(to, status)?;
            s.space
                .put_unless_null(usage, [0_u8; size_of::<rusage>()])?;
            Ok(Step::Return((id as u32).into()))
        }
        None if options as u32 & WNOHANG != 0 => Ok(Step::Return(0)),
        None => {
            s.threads.current().restart();
            s.threads.slice = 0;
            Ok(Step::Handled)
        }
    }
}

fn trace<P: Platform>(s: &mut Scheduler<P>, [request, id, set, to, ..]: [u64; 6]) -> Result<()> {
    let index = s.threads.index_of(id as u32).ok_or(Errno::ESRCH)?;
    let thread = &mut s.threads.list[index];
    if request == ATTACH {
        let is_free = !thread.is_held && !matches!(thread.state, State::Exited);
        ensure(is_free && index != s.threads.current, Errno::EPERM)?;
        thread.is_held = true;
        return Ok(());
    }
    ensure(thread.is_held && thread.core.is_none(), Errno::ESRCH)?;
    if request == DETACH {
        thread.is_held = false;
        return Ok(());
    }
    let (address, cpu) = (s.original_address(index)?, &s.threads.list[index].cpu);
    let mut general = [0; 27];
    general[..15].copy_from_slice(&ORDER.map(|register| cpu.gpr[register]));
    general[15..23].copy_from_slice(&[
        u64::MAX,
        address,
        CODE_SEGMENT.into(),
        cpu.flags,
        cpu.gpr[RSP],
        STACK_SEGMENT.into(),
        cpu.fs_base,
        cpu.gs_base,
    ]);
    let bytes = match (request, set) {
        (GETREGS, _) => return s.space.put(to, general),
        (GETREGSET, GENERAL_SET) => general.as_bytes(),
        (GETREGSET, VECTOR_SET) => &cpu.explicit_vector(),
        _ => return Err(Errno::EIO.into()),
    };
    let [buffer, room]: [u64; 2] = s.space.get(to)?;
    let length = room.min(bytes.len() as u64);
    s.space.write(buffer, &bytes[..length as usize])?;
    s.space.put(to, [buffer, length])
}
