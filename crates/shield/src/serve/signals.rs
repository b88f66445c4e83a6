//! Signal calls.

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::{
    SI_TKILL, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, SIGEV_SIGNAL, SIGEV_THREAD_ID,
};
use platform::{Platform, SignalInfo, Trap, cpu::RSP};
use zerocopy::IntoBytes;

use crate::{
    error::{Result, ensure, recover},
    own::{self, Own},
    step::Step,
    threads::{
        Position, Scheduler, State, Wait,
        signal::{Action, COUNT, Effect, UNBLOCKABLE, bit, frame},
    },
};

const SET_SIZE: u64 = 8;
/// The bytes of a `siginfo_t` that Linux keeps.
const KEPT_INFO: usize = 48;

pub fn sigaction<P: Platform>(
    s: &mut Scheduler<P>,
    [signal, new, old, size, ..]: [u64; 6],
) -> Result<()> {
    ensure(
        size == SET_SIZE && (1..=COUNT.into()).contains(&(signal as u32)),
        Errno::EINVAL,
    )?;
    let signal = signal as u8;
    let before = s.threads.signals.action(signal);
    if let Some(action) = s.space.get_unless_null::<Action>(new)? {
        ensure(bit(signal) & UNBLOCKABLE == 0, Errno::EINVAL)?;
        s.threads
            .signals
            .set_action(&mut s.space.platform, signal, action);
        if matches!(s.threads.signals.effect(signal), Effect::Nothing) {
            s.threads.signals.pending.discard(signal);
            s.threads
                .list
                .iter_mut()
                .for_each(|thread| thread.pending.discard(signal));
            s.masks_changed()?;
        }
    }
    s.space.put_unless_null(old, before)
}

pub fn sigprocmask<P: Platform>(
    s: &mut Scheduler<P>,
    [how, new, old, size, ..]: [u64; 6],
) -> Result<()> {
    ensure(size == SET_SIZE, Errno::EINVAL)?;
    let before = s.threads.current().mask;
    if let Some(set) = s.space.get_unless_null::<u64>(new)? {
        let mask = match how as u32 {
            SIG_BLOCK => before | set,
            SIG_UNBLOCK => before & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL.into()),
        };
        s.threads.current().mask = mask & !UNBLOCKABLE;
        s.masks_changed()?;
    }
    s.space.put_unless_null(old, before)
}

pub fn sigpending<P: Platform>(s: &mut Scheduler<P>, [address, size, ..]: [u64; 6]) -> Result<()> {
    ensure(size <= SET_SIZE, Errno::EINVAL)?;
    let mut on_linux = 0_u64;
    own::call(
        &mut s.space.platform,
        Sysno::rt_sigpending,
        &mut [Own::Out(on_linux.as_mut_bytes()), Own::Int(SET_SIZE)],
        0,
    )?;
    let shared = on_linux | s.threads.signals.pending.set();
    let thread = s.threads.current();
    let pending = (shared | thread.pending.set()) & thread.mask;
    s.space.write(address, &pending.as_bytes()[..size as usize])
}

pub fn sigsuspend<P: Platform>(s: &mut Scheduler<P>, [mask, size, ..]: [u64; 6]) -> Result<Step> {
    ensure(size == SET_SIZE, Errno::EINVAL)?;
    let mask = s.space.get(mask)?;
    pause(s)?;
    s.wait_with_mask(mask)?;
    offer_pending(s)
}

pub fn pause<P: Platform>(s: &mut Scheduler<P>) -> Result<Step> {
    s.threads.current().state = State::Waiting(Wait::Pause, None);
    Ok(Step::Handled)
}

pub fn sigtimedwait<P: Platform>(
    s: &mut Scheduler<P>,
    [set, info, timeout, size, ..]: [u64; 6],
) -> Result<Step> {
    ensure(size == SET_SIZE, Errno::EINVAL)?;
    let set = s.space.get::<u64>(set)? & !UNBLOCKABLE;
    let deadline = s.deadline(timeout, None)?;
    s.threads.signals.catch_awaited(&mut s.space.platform, set);
    s.threads.current().state = State::Waiting(Wait::Signal { set, info }, deadline);
    offer_pending(s)?;
    s.masks_changed()?;
    Ok(Step::Handled)
}

/// The current thread has begun to wait for signals that may be there already.
pub fn offer_pending<P: Platform>(s: &mut Scheduler<P>) -> Result<Step> {
    while let thread = s.threads.current()
        && !thread.is_runnable()
        && let Some(info) = thread.pending.take(!thread.blocked())
    {
        s.signal_thread(s.threads.current, info)?;
    }
    Ok(Step::Handled)
}

pub fn sigreturn<P: Platform>(s: &mut Scheduler<P>) -> Result<Step> {
    let thread = s.threads.current();
    match recover(frame::pop(
        s.space,
        &mut thread.cpu,
        &mut thread.alternate_stack,
    ))? {
        Ok(interrupted) => {
            thread.position = Position::Original(interrupted.rip);
            thread.mask = interrupted.mask & !UNBLOCKABLE;
            s.masks_changed()?;
        }
        Err(_) => s.force(Trap::general())?,
    }
    Ok(Step::Handled)
}

pub fn sigaltstack<P: Platform>(s: &mut Scheduler<P>, [new, old, ..]: [u64; 6]) -> Result<()> {
    let thread = s.threads.current();
    let pointer = thread.cpu.gpr[RSP];
    let before = thread.alternate_stack.seen_from(pointer);
    if let Some(new) = s.space.get_unless_null(new)? {
        thread.alternate_stack.replace(new, pointer)?;
    }
    s.space.put_unless_null(old, before)
}

pub fn signalfd<P: Platform>(s: &mut Scheduler<P>, number: Sysno, args: [u64; 6]) -> Result<Step> {
    s.threads.signals.read_from_files |= recover(s.space.get::<u64>(args[1]))?.unwrap_or(0);
    while let Some(info) = take_for_linux(s) {
        s.queue_on_linux(&info)?;
    }
    Ok(Step::Forward(number, args))
}

pub fn signal_thread<P: Platform>(
    s: &mut Scheduler<P>,
    number: Sysno,
    args: [u64; 6],
) -> Result<Step> {
    let pid = s.threads.identity.pid;
    let (process, rest) = if number == Sysno::tkill {
        (pid, &args[..])
    } else {
        (args[0] as u32, &args[1..])
    };
    let (id, signal) = (rest[0] as u32, rest[1] as u32);
    let Some(index) = s.threads.index_of(id).filter(|_| process == pid) else {
        return Ok(Step::Forward(number, args));
    };
    let mut given = SignalInfo::new(0, 0, 0);
    if number == Sysno::rt_tgsigqueueinfo {
        s.space
            .read(rest[2], &mut given.as_mut_bytes()[..KEPT_INFO])?;
    }
    ensure(signal <= COUNT.into(), Errno::EINVAL)?;
    if signal != 0 {
        let info = if number == Sysno::rt_tgsigqueueinfo {
            SignalInfo {
                signal: signal as i32,
                ..given
            }
        } else {
            let user = own::simple(&mut s.space.platform, Sysno::getuid, [])?;
            SignalInfo::new(
                signal as u8,
                SI_TKILL,
                u64::from(user) << 32 | u64::from(pid),
            )
        };
        if s.is_for_linux(signal as u8) {
            s.queue_on_linux(&info)?;
        } else {
            s.signal_thread(index, info)?;
            s.masks_changed()?;
        }
    }
    Ok(Step::Return(0))
}

fn take_for_linux<P: Platform>(s: &mut Scheduler<P>) -> Option<SignalInfo> {
    let signals = (1..=COUNT).filter(|&signal| s.is_for_linux(signal));
    let set = signals.map(bit).sum();
    let shared = s.threads.signals.pending.take(set);
    shared.or_else(|| s.threads.current().pending.take(set))
}

/// A timer for one thread signals the process, and the shield passes it on.
pub fn timer_create<P: Platform>(
    s: &mut Scheduler<P>,
    [clock, event, id_address, ..]: [u64; 6],
) -> Result<()> {
    const SIGNAL: usize = 2;
    const NOTIFY: usize = 3;
    const THREAD: usize = 4;
    let mut event = s
        .space
        .get_unless_null::<[u32; 5]>(event)?
        .map(|start| core::array::from_fn::<_, 16, _>(|i| *start.get(i).unwrap_or(&0)));
    let mut thread = None;
    if let Some(event) = event
        .as_mut()
        .filter(|event| event[NOTIFY] == SIGEV_THREAD_ID)
    {
        ensure(s.threads.index_of(event[THREAD]).is_some(), Errno::EINVAL)?;
        s.threads
            .signals
            .catch_awaited(&mut s.space.platform, bit(event[SIGNAL] as u8));
        (thread, event[NOTIFY]) = (Some(event[THREAD]), SIGEV_SIGNAL);
    }
    let mut id = 0_u32;
    let clock = Own::Int(s.threads.identity.clock_on_linux(clock as i32) as u64);
    let event = event
        .as_ref()
        .map_or(Own::Int(0), |event| Own::In(event.as_bytes()));
    own::call(
        &mut s.space.platform,
        Sysno::timer_create,
        &mut [clock, event, Own::Out(id.as_mut_bytes())],
        0,
    )?;
    match thread {
        Some(thread) => s.threads.signals.timer_threads.insert(id, thread),
        None => s.threads.signals.timer_threads.remove(&id),
    };
    s.space.put(id_address, id)
}
