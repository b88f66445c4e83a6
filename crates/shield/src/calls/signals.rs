//! Signal calls.

use platform::{cpu::RSP, Platform, SignalInfo, Trap};
use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::{
    SI_TKILL, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, SIGEV_SIGNAL, SIGEV_THREAD_ID,
};
use zerocopy::IntoBytes;

use crate::{error::{Result, ensure, recover}, host::{self, Own}, relay::Step, signal::{Action, COUNT, Effect, UNBLOCKABLE, bit, frame}, state::Shield, thread::{Position, State, Wait}};

const SET_SIZE: u64 = 8;
/// The bytes of a `siginfo_t` that Linux keeps.
const KEPT_INFO: usize = 48;

impl<P: Platform> Shield<P> {
    pub(super) fn sigaction(&mut self, [signal, new, old, size, ..]: [u64; 6]) -> Result<()> {
        ensure(
            size == SET_SIZE && (1..=COUNT.into()).contains(&(signal as u32)),
            Errno::EINVAL,
        )?;
        let signal = signal as u8;
        let before = self.task.signals.action(signal);
        if let Some(action) = self.space.get_unless_null::<Action>(new)? {
            ensure(bit(signal) & UNBLOCKABLE == 0, Errno::EINVAL)?;
            self.task
                .signals
                .set_action(&mut self.space.platform, signal, action);
            if matches!(self.task.signals.effect(signal), Effect::Nothing) {
                self.task.signals.pending.discard(signal);
                self.task
                    .threads
                    .iter_mut()
                    .for_each(|thread| thread.pending.discard(signal));
            }
        }
        self.space.put_unless_null(old, before)
    }

    pub(super) fn sigprocmask(&mut self, [how, new, old, size, ..]: [u64; 6]) -> Result<()> {
        ensure(size == SET_SIZE, Errno::EINVAL)?;
        let before = self.task.thread().mask;
        if let Some(set) = self.space.get_unless_null::<u64>(new)? {
            let mask = match how as u32 {
                SIG_BLOCK => before | set,
                SIG_UNBLOCK => before & !set,
                SIG_SETMASK => set,
                _ => return Err(Errno::EINVAL.into()),
            };
            self.task.thread().mask = mask & !UNBLOCKABLE;
            self.masks_changed()?;
        }
        self.space.put_unless_null(old, before)
    }

    pub(super) fn sigpending(&mut self, [address, size, ..]: [u64; 6]) -> Result<()> {
        ensure(size == SET_SIZE, Errno::EINVAL)?;
        let mut on_host = 0_u64;
        host::call(
            &mut self.space.platform,
            Sysno::rt_sigpending,
            &mut [Own::Out(on_host.as_mut_bytes()), Own::Int(SET_SIZE)],
            0,
        )?;
        let shared = on_host | self.task.signals.pending.set();
        let thread = self.task.thread();
        self.space
            .put(address, (shared | thread.pending.set()) & thread.mask)
    }

    pub(super) fn sigsuspend(&mut self, [mask, size, ..]: [u64; 6]) -> Result<Step> {
        ensure(size == SET_SIZE, Errno::EINVAL)?;
        let mask = self.space.get(mask)?;
        self.pause()?;
        self.wait_with_mask(mask)?;
        self.offer_pending()
    }

    pub(super) fn pause(&mut self) -> Result<Step> {
        self.task.thread().state = State::Waiting(Wait::Pause, None);
        Ok(Step::Handled)
    }

    pub(super) fn sigtimedwait(
        &mut self,
        [set, info, timeout, size, ..]: [u64; 6],
    ) -> Result<Step> {
        ensure(size == SET_SIZE, Errno::EINVAL)?;
        let set = self.space.get::<u64>(set)? & !UNBLOCKABLE;
        let deadline = self.deadline(timeout, None)?;
        self.task
            .signals
            .catch_awaited(&mut self.space.platform, set);
        self.task.thread().state = State::Waiting(Wait::Signal { set, info }, deadline);
        self.offer_pending()?;
        self.masks_changed()?;
        Ok(Step::Handled)
    }

    /// The current thread has begun to wait for signals that may be there already.
    fn offer_pending(&mut self) -> Result<Step> {
        while let thread = self.task.thread()
            && !thread.is_runnable()
            && let Some(info) = thread.pending.take(!thread.blocked())
        {
            self.signal_thread(self.task.current, info)?;
        }
        Ok(Step::Handled)
    }

    pub(super) fn sigreturn(&mut self) -> Result<Step> {
        let thread = self.task.thread();
        match recover(frame::pop(
            &mut self.space,
            &mut thread.cpu,
            &mut thread.alternate_stack,
        ))? {
            Ok(interrupted) => {
                thread.position = Position::Original(interrupted.rip);
                thread.mask = interrupted.mask & !UNBLOCKABLE;
                self.masks_changed()?;
            }
            Err(_) => self.force(Trap::general())?,
        }
        Ok(Step::Handled)
    }

    pub(super) fn sigaltstack(&mut self, [new, old, ..]: [u64; 6]) -> Result<()> {
        let thread = self.task.thread();
        let pointer = thread.cpu.gpr[RSP];
        let before = thread.alternate_stack.seen_from(pointer);
        if let Some(new) = self.space.get_unless_null(new)? {
            thread.alternate_stack.replace(new, pointer)?;
        }
        self.space.put_unless_null(old, before)
    }

    pub(super) fn signalfd(&mut self, number: Sysno, args: [u64; 6]) -> Result<Step> {
        self.task.signals.read_from_files |= recover(self.space.get::<u64>(args[1]))?.unwrap_or(0);
        while let Some(info) = self.take_for_the_host() {
            self.queue_on_host(&info)?;
        }
        self.forward_as(number, args)
    }

    pub(super) fn signal_task(&mut self, number: Sysno, args: [u64; 6]) -> Result<Step> {
        let pid = self.task.identity.pid;
        let (process, rest) = if number == Sysno::tkill {
            (pid, &args[..])
        } else {
            (args[0] as u32, &args[1..])
        };
        let (id, signal) = (rest[0] as u32, rest[1] as u32);
        let Some(index) = self.task.index_of(id).filter(|_| process == pid) else {
            return self.forward_as(number, args);
        };
        let mut given = SignalInfo::new(0, 0, 0);
        if number == Sysno::rt_tgsigqueueinfo {
            self.space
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
                let user = host::simple(&mut self.space.platform, Sysno::getuid, [])?;
                SignalInfo::new(
                    signal as u8,
                    SI_TKILL,
                    u64::from(user) << 32 | u64::from(pid),
                )
            };
            if self.is_for_the_host(signal as u8) {
                self.queue_on_host(&info)?;
            } else {
                self.signal_thread(index, info)?;
                self.masks_changed()?;
            }
        }
        Ok(Step::Return(0))
    }

    /// A `signalfd` sees only what waits on the host.
    fn is_for_the_host(&self, signal: u8) -> bool {
        self.task.signals.read_from_files & bit(signal) != 0
            && self
                .task
                .threads
                .iter()
                .all(|thread| thread.blocked() & bit(signal) != 0)
    }

    fn take_for_the_host(&mut self) -> Option<SignalInfo> {
        let signals = (1..=COUNT).filter(|&signal| self.is_for_the_host(signal));
        let set = signals.map(bit).sum();
        let shared = self.task.signals.pending.take(set);
        shared.or_else(|| self.task.thread().pending.take(set))
    }

    /// Has a signal wait for the whole process.
    pub(super) fn queue_on_host(&mut self, info: &SignalInfo) -> Result<()> {
        let args = &mut [
            Own::Int(self.real_pid()),
            Own::Int(info.signal as u64),
            Own::In(info.as_bytes()),
        ];
        host::call(&mut self.space.platform, Sysno::rt_sigqueueinfo, args, 0).map(drop)
    }

    /// A timer for one thread signals the process, and the shield passes it on.
    pub(super) fn timer_create(&mut self, [clock, event, id_address, ..]: [u64; 6]) -> Result<()> {
        const SIGNAL: usize = 2;
        const NOTIFY: usize = 3;
        const THREAD: usize = 4;
        let mut event = self
            .space
            .get_unless_null::<[u32; 5]>(event)?
            .map(|start| core::array::from_fn::<_, 16, _>(|i| *start.get(i).unwrap_or(&0)));
        let mut thread = None;
        if let Some(event) = event
            .as_mut()
            .filter(|event| event[NOTIFY] == SIGEV_THREAD_ID)
        {
            ensure(self.task.index_of(event[THREAD]).is_some(), Errno::EINVAL)?;
            self.task
                .signals
                .catch_awaited(&mut self.space.platform, bit(event[SIGNAL] as u8));
            (thread, event[NOTIFY]) = (Some(event[THREAD]), SIGEV_SIGNAL);
        }
        let mut id = 0_u32;
        let clock = Own::Int(self.task.identity.clock_on_host(clock as i32) as u64);
        let event = event
            .as_ref()
            .map_or(Own::Int(0), |event| Own::In(event.as_bytes()));
        host::call(
            &mut self.space.platform,
            Sysno::timer_create,
            &mut [clock, event, Own::Out(id.as_mut_bytes())],
            0,
        )?;
        match thread {
            Some(thread) => self.task.signals.timer_threads.insert(id, thread),
            None => self.task.signals.timer_threads.remove(&id),
        };
        self.space.put(id_address, id)
    }
}
