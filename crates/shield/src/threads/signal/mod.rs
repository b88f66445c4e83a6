//! Signals: what each does, which are waiting, and the frames of their handlers.

pub mod frame;

use alloc::{collections::BTreeMap, vec::Vec};

use linux_raw_sys::general::*;
use platform::{Disposition, Platform, SignalInfo};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const COUNT: u8 = 64;
const FIRST_REAL_TIME: i32 = 32;
const MOST_QUEUED: usize = 1 << 16;

pub const UNBLOCKABLE: u64 = bit(SIGKILL as u8) | bit(SIGSTOP as u8);
const IGNORED_BY_DEFAULT: u64 =
    bit(SIGCHLD as u8) | bit(SIGURG as u8) | bit(SIGWINCH as u8) | bit(SIGCONT as u8);
const STOPS: u64 =
    bit(SIGSTOP as u8) | bit(SIGTSTP as u8) | bit(SIGTTIN as u8) | bit(SIGTTOU as u8);

/// The place of a signal, from 1 to [`COUNT`], in a mask.
pub const fn bit(signal: u8) -> u64 {
    1 << (signal.wrapping_sub(1) % COUNT)
}

/// Linux's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

impl Action {
    const DEFAULT: u64 = 0;
    const IGNORE: u64 = 1;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

#[derive(Clone, Copy)]
pub enum Effect {
    Nothing,
    Stop,
    Kill,
    Handle(Action),
}

/// What a process's threads share.
#[derive(Clone)]
pub struct Signals {
    actions: [Action; COUNT as usize],
    /// For no thread in particular, and blocked by all.
    pub pending: Queue,
    /// What Linux was last told to block.
    pub linux_mask: Option<u64>,
    /// The timers that signal one thread, and that thread.
    pub timer_threads: BTreeMap<u32, u32>,
    /// The signals that a `signalfd` was ever made for.
    pub read_from_files: u64,
    /// Those that came faster than they were taken. Linux blocks them until none waits here.
    pub flooding: u64,
}

impl Signals {
    pub fn new(platform: &mut impl Platform, ignored: u64) -> Self {
        let actions = [Action::default(); COUNT as usize];
        let mut signals = Self {
            actions,
            pending: Queue::default(),
            linux_mask: None,
            timer_threads: BTreeMap::new(),
            read_from_files: 0,
            flooding: 0,
        };
        for signal in (1..=COUNT).filter(|&signal| bit(signal) & UNBLOCKABLE == 0) {
            let handler = if ignored & bit(signal) != 0 {
                Action::IGNORE
            } else {
                Action::DEFAULT
            };
            signals.set_action(
                platform,
                signal,
                Action {
                    handler,
                    ..Action::default()
                },
            );
        }
        signals
    }

    pub fn action(&self, signal: u8) -> Action {
        self.actions[bit(signal).trailing_zeros() as usize]
    }

    /// Linux mirrors each action, so that it ignores and stops as it would natively. Fatal
    /// signals are caught, to end the run in order and without a core file.
    pub fn set_action(&mut self, platform: &mut impl Platform, signal: u8, action: Action) {
        self.actions[bit(signal).trailing_zeros() as usize] = Action {
            mask: action.mask & !UNBLOCKABLE,
            ..action
        };
        let disposition = match self.effect(signal) {
            Effect::Kill | Effect::Handle(_) => Disposition::Catch,
            _ if action.handler == Action::IGNORE => Disposition::Ignore,
            _ => Disposition::Default,
        };
        platform.dispose(
            signal,
            disposition,
            action.flags & u64::from(SA_NOCLDSTOP | SA_NOCLDWAIT),
        );
    }

    /// A thread waits for these, so Linux must not deal with them by itself.
    pub fn catch_awaited(&self, platform: &mut impl Platform, set: u64) {
        for signal in (1..=COUNT).filter(|&signal| bit(signal) & set != 0) {
            let action = self.action(signal);
            // To ignore this one means that none is sent, and that children need no wait.
            let reaps = signal == SIGCHLD as u8 && action.handler == Action::IGNORE;
            if matches!(self.effect(signal), Effect::Nothing | Effect::Stop) && !reaps {
                let flags = action.flags & u64::from(SA_NOCLDSTOP | SA_NOCLDWAIT);
                platform.dispose(signal, Disposition::Catch, flags);
            }
        }
    }

    /// Undoes that for the ignored ones, which the next program inherits from Linux.
    pub fn restore_ignored(&mut self, platform: &mut impl Platform) {
        for signal in 1..=COUNT {
            if self.action(signal).handler == Action::IGNORE {
                self.set_action(platform, signal, self.action(signal));
            }
        }
    }

    /// Gives each signal that has a handler its default action again.
    pub fn clear_handlers(&mut self, platform: &mut impl Platform) {
        for signal in 1..=COUNT {
            if matches!(self.effect(signal), Effect::Handle(_)) {
                self.set_action(platform, signal, Action::default());
            }
        }
    }

    pub fn effect(&self, signal: u8) -> Effect {
        let action = self.action(signal);
        match action.handler {
            Action::IGNORE => Effect::Nothing,
            Action::DEFAULT if bit(signal) & IGNORED_BY_DEFAULT != 0 => Effect::Nothing,
            Action::DEFAULT if bit(signal) & STOPS != 0 => Effect::Stop,
            Action::DEFAULT => Effect::Kill,
            _ => Effect::Handle(action),
        }
    }
}

#[derive(Clone, Default)]
pub struct Queue(Vec<SignalInfo>);

impl Queue {
    pub fn set(&self) -> u64 {
        self.0
            .iter()
            .fold(0, |set, info| set | bit(info.signal as u8))
    }

    /// Only real-time signals wait more than once.
    pub fn push(&mut self, info: SignalInfo) {
        let queues = info.signal >= FIRST_REAL_TIME && self.0.len() < MOST_QUEUED;
        if queues || self.set() & bit(info.signal as u8) == 0 {
            self.0.push(info);
        }
    }

    /// The oldest of the lowest-numbered signal in `set`.
    pub fn take(&mut self, set: u64) -> Option<SignalInfo> {
        let wanted = self
            .0
            .iter()
            .enumerate()
            .filter(|(_, info)| set & bit(info.signal as u8) != 0);
        let (index, _) = wanted.min_by_key(|(_, info)| info.signal)?;
        Some(self.0.remove(index))
    }

    pub fn discard(&mut self, signal: u8) {
        self.0.retain(|info| info.signal != i32::from(signal));
    }
}
