//! Taking signals from Linux, choosing a thread for each, and running handlers.

use abi::{
    calls::{Errno, Sysno},
    trace::Tag,
};
use linux_raw_sys::general::{
    SA_NODEFER, SA_RESETHAND, SA_RESTART, SI_TIMER, SI_USER, SIGPIPE, SIGSEGV, SIGXFSZ,
};
use platform::{Exit, Platform, SignalInfo, Trap};
use zerocopy::IntoBytes;

use super::{
    Cancel, Position, Scheduler, State, Threads, Wait,
    signal::{
        Action, Effect, UNBLOCKABLE, bit,
        frame::{self, Interrupted},
    },
};
use crate::{
    error::{Error, Result, recover},
    own::{self, NANOSECONDS, Own},
};

/// So many signals in a row may never end, and then no handler would run.
const FLOOD: u32 = 16;

impl<P: Platform> Scheduler<'_, P> {
    /// Takes what Linux has caught.
    #[inline(always)]
    pub fn receive_signals(&mut self) -> Result<()> {
        let mut count = 0;
        while let Some(info) = self.space.platform.take_signal() {
            count += 1;
            if count > FLOOD {
                self.threads.signals.flooding |= bit(info.signal as u8);
            }
            self.receive(info)?;
            self.receive_caught()?;
            self.masks_changed()?;
        }
        Ok(())
    }

    /// Takes what Linux has caught, and leaves it blocked there.
    fn receive_caught(&mut self) -> Result<()> {
        while let Some(info) = self.space.platform.take_signal() {
            self.receive(info)?;
        }
        Ok(())
    }

    #[cold]
    fn receive(&mut self, mut info: SignalInfo) -> Result<()> {
        if let Some(recorder) = &self.recording.0 {
            recorder.show_sender(&mut info);
        }
        self.threads.signals.linux_mask = None;
        match self.addressee(&info) {
            Some(index) => self.signal_thread(index, info)?,
            // It came before the first core had heard of the mask.
            None if self.threads.is_parallel && self.is_for_linux(info.signal as u8) => {
                self.masks_changed()?;
                self.queue_on_linux(&info)?;
            }
            None => self.threads.signals.pending.push(info),
        }
        Ok(())
    }

    /// Hands out the signals that a thread can take now, and has Linux block what none can.
    pub fn masks_changed(&mut self) -> Result<()> {
        // Linux prefers the first thread too, and programs rely on it.
        for index in 0..self.threads.list.len() {
            while let Some(info) = self
                .threads
                .signals
                .pending
                .take(!self.threads.list[index].blocked())
            {
                self.signal_thread(index, info)?;
            }
        }
        let Threads {
            list,
            signals,
            current,
            ..
        } = self.threads;
        if signals.flooding != 0 {
            let waiting = list.iter().map(|thread| thread.pending.set());
            signals.flooding &= waiting.fold(signals.pending.set(), |all, set| all | set);
        }
        let mut blocked = u64::MAX;
        for (index, thread) in list.iter_mut().enumerate() {
            let takes_signals = blocked & !thread.blocked() & !UNBLOCKABLE != 0;
            // Linux may hold one that it must have before it goes on.
            thread.needs_first_core |= takes_signals && !thread.takes_signals && index == *current;
            thread.takes_signals = takes_signals;
            blocked &= thread.blocked();
        }
        let mask = blocked | signals.flooding;
        if self.threads.signals.linux_mask != Some(mask) {
            // Linux signals the first core alone, which sees to it when it next comes.
            let is_first = self.threads.core == 0;
            self.threads.signals.linux_mask = is_first.then_some(mask);
            if is_first {
                self.space.platform.block_signals(mask);
            }
        }
        Ok(())
    }

    /// Queues a signal for one thread, and ends that thread's wait if the signal does anything.
    pub fn signal_thread(&mut self, index: usize, info: SignalInfo) -> Result<()> {
        let signal = info.signal as u8;
        let thread = &mut self.threads.list[index];
        if let State::Waiting(Wait::Signal { set, info: address }, _) = thread.state
            && set & bit(signal) != 0
        {
            thread.finish(
                recover(self.space.put_unless_null(address, info))?.map(|()| signal.into()),
            );
            return Ok(());
        }
        if thread.mask & bit(signal) != 0 {
            thread.pending.push(info);
            return Ok(());
        }
        if self.takes_handler(signal)?.is_some() {
            self.threads.list[index].pending.push(info);
            self.interrupt(index)?;
        }
        Ok(())
    }

    /// Runs the handlers that the current thread has waiting.
    #[inline(always)]
    pub fn deliver_signals(&mut self) -> Result<()> {
        let thread = self.threads.current();
        match thread.pending.set() == 0 && !thread.interrupted && thread.saved_mask.is_none() {
            true => Ok(()),
            false => self.run_handlers(),
        }
    }

    fn run_handlers(&mut self) -> Result<()> {
        loop {
            let thread = self.threads.current();
            let Some(info) = thread.pending.take(!thread.mask) else {
                break;
            };
            if let Some(action) = self.takes_handler(info.signal as u8)? {
                self.enter_handler(action, info, Trap::default())?;
            }
        }
        let thread = self.threads.current();
        if core::mem::take(&mut thread.interrupted) {
            thread.restart();
        }
        if let Some(mask) = thread.saved_mask.take() {
            thread.mask = mask;
            self.masks_changed()?;
            return self.deliver_signals();
        }
        Ok(())
    }

    /// Gives the current thread a fault of its own, which cannot be blocked or ignored.
    pub fn force(&mut self, trap: Trap) -> Result<()> {
        self.force_with(SignalInfo::new(trap.signal, trap.code, trap.address), trap)
    }

    pub fn force_with(&mut self, info: SignalInfo, trap: Trap) -> Result<()> {
        match self.threads.signals.effect(trap.signal) {
            Effect::Handle(action) if self.threads.current().mask & bit(trap.signal) == 0 => {
                self.enter_handler(action, info, trap)
            }
            _ => Err(Error::exit(Exit::Signal(trap.signal))),
        }
    }

    /// Sets the current thread's mask until its call ends and the handlers have started.
    pub fn wait_with_mask(&mut self, mask: u64) -> Result<()> {
        let thread = self.threads.current();
        thread.saved_mask = Some(core::mem::replace(&mut thread.mask, mask & !UNBLOCKABLE));
        self.masks_changed()
    }

    pub fn handler_waits(&self, index: usize) -> bool {
        let thread = &self.threads.list[index];
        let mut set = thread.pending.set() & !thread.mask;
        core::iter::from_fn(|| {
            let signal = (set != 0).then(|| set.trailing_zeros() as u8 + 1)?;
            set &= set - 1;
            Some(signal)
        })
        .any(|signal| matches!(self.threads.signals.effect(signal), Effect::Handle(_)))
    }

    /// Has Linux keep all signals, so that none is caught for one process and taken by another.
    pub fn hold_signals(&mut self) -> Result<()> {
        self.space.platform.block_signals(u64::MAX);
        self.receive_caught()?;
        self.threads.signals.linux_mask = None;
        Ok(())
    }

    /// A `signalfd` sees only what waits on Linux.
    pub fn is_for_linux(&self, signal: u8) -> bool {
        self.threads.signals.read_from_files & bit(signal) != 0
            && self
                .threads
                .list
                .iter()
                .all(|thread| thread.blocked() & bit(signal) != 0)
    }

    /// Has a signal wait for the whole process.
    pub fn queue_on_linux(&mut self, info: &SignalInfo) -> Result<()> {
        let args = &mut [
            Own::Int(self.real_pid()),
            Own::Int(info.signal as u64),
            Own::In(info.as_bytes()),
        ];
        own::call(&mut self.space.platform, Sysno::rt_sigqueueinfo, args, 0).map(drop)
    }

    /// This process's id on Linux.
    fn real_pid(&self) -> u64 {
        self.recording.real_pid(self.threads.identity.pid)
    }

    /// Linux knows one thread, so it cannot say for which of ours a signal is.
    fn addressee(&self, info: &SignalInfo) -> Option<usize> {
        let sender = info.fields[0] as u32;
        match (info.code, info.signal as u32) {
            (SI_TIMER, _) => self
                .threads
                .index_of(*self.threads.signals.timer_threads.get(&sender)?),
            (code, SIGPIPE | SIGXFSZ)
                if code == SI_USER as i32 && sender == self.threads.identity.pid =>
            {
                Some(self.threads.current)
            }
            _ => None,
        }
    }

    /// Does what a signal does, unless that is to run a handler.
    fn takes_handler(&mut self, signal: u8) -> Result<Option<Action>> {
        match self.threads.signals.effect(signal) {
            Effect::Handle(action) => return Ok(Some(action)),
            Effect::Kill => return Err(Error::exit(Exit::Signal(signal))),
            Effect::Stop => {
                let signals = &mut self.threads.signals;
                signals.set_action(&mut self.space.platform, signal, signals.action(signal));
                let pid = self.real_pid();
                _ = recover(own::simple(
                    &mut self.space.platform,
                    Sysno::kill,
                    [pid, signal.into()],
                ))?;
            }
            Effect::Nothing => {}
        }
        Ok(None)
    }

    pub(super) fn interrupt(&mut self, index: usize) -> Result<()> {
        let thread = &mut self.threads.list[index];
        match &mut thread.state {
            State::Calling {
                cancel: cancel @ Cancel::Possible,
                ..
            } => {
                *cancel = Cancel::Asked;
                self.space.platform.cancel(thread.id);
            }
            State::Runnable | State::Exited | State::Calling { .. } => {}
            State::Waiting(
                Wait::Lock {
                    was_moved: true, ..
                },
                _,
            ) => thread.finish(Err(Errno::EAGAIN)),
            State::Waiting(Wait::Lock { .. } | Wait::Move { .. }, _) => thread.restart(),
            &mut State::Waiting(Wait::Events(reader), _) if reader.taken > 0 => {
                thread.finish(Ok(reader.taken.into()))
            }
            State::Waiting(Wait::Futex { .. }, None) | State::Waiting(Wait::Futexes { .. }, _) => {
                (thread.state, thread.interrupted) = (State::Runnable, true)
            }
            &mut State::Waiting(Wait::Sleep { left }, Some(deadline)) if left != 0 => {
                let time = deadline.saturating_sub(self.now()?);
                let written = recover(
                    self.space
                        .put(left, [time / NANOSECONDS, time % NANOSECONDS]),
                )?;
                self.threads.list[index].finish(written.and(Err(Errno::EINTR)));
            }
            State::Waiting(..) => thread.finish(Err(Errno::EINTR)),
        }
        Ok(())
    }

    fn enter_handler(&mut self, action: Action, info: SignalInfo, trap: Trap) -> Result<()> {
        let signal = info.signal as u8;
        self.recording.resume(self.space, self.threads.current().id);
        self.space.record(Tag::Signal, &[signal.into()]);
        let thread = self.threads.current();
        if core::mem::take(&mut thread.interrupted) {
            if action.has(SA_RESTART) {
                thread.restart()
            } else {
                thread.finish(Err(Errno::EINTR))
            }
        }
        let rip = self.original_address(self.threads.current)?;
        let thread = self.threads.current();
        let interrupted = Interrupted {
            rip,
            mask: thread.saved_mask.take().unwrap_or(thread.mask),
        };
        let pushed = frame::push(
            self.space,
            &mut thread.cpu,
            &mut thread.alternate_stack,
            interrupted,
            action,
            (info, trap),
        );
        if recover(pushed)?.is_err() {
            let segv = SIGSEGV as u8;
            return if signal == segv {
                Err(Error::exit(Exit::Signal(segv)))
            } else {
                self.force(Trap::general())
            };
        }
        thread.position = Position::Original(action.handler);
        thread.mask |= action.mask
            | if action.has(SA_NODEFER) {
                0
            } else {
                bit(signal)
            };
        if action.has(SA_RESETHAND) {
            self.threads.signals.set_action(
                &mut self.space.platform,
                signal,
                Action {
                    handler: 0,
                    ..action
                },
            );
        }
        self.masks_changed()
    }
}
