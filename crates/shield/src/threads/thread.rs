//! A thread of the program.

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use abi::{
    calls::{Errno, Sysno},
    context::slot,
};
use platform::{
    Processor, Ran, Stop,
    cpu::{Cpu, RAX, RCX},
};
use rewrite::Entrance;
use spin::Mutex;

use super::{
    Reader, Settings,
    signal::{Queue, frame::AlternateStack},
};
use crate::{filter::Seccomp, forward::Staged};

const SYSCALL_LENGTH: u64 = 2;

pub struct Thread {
    pub id: u32,
    pub cpu: Box<Cpu>,
    pub position: Position,
    pub state: State,
    /// The inspector has stopped it.
    pub is_held: bool,
    /// A signal cut its call short: the call fails, or starts again if the handler asks for that.
    pub interrupted: bool,
    pub overtaken: Option<Overtaken>,

    pub mask: u64,
    /// The mask to go back to after a call that waits with another.
    pub saved_mask: Option<u64>,
    pub pending: Queue,
    pub alternate_stack: AlternateStack,

    pub name: [u8; 16],
    /// A futex to clear and wake when the thread ends.
    pub clear_id: u64,
    pub robust_list: u64,
    /// The addresses of a [`Wait::Futexes`].
    pub futexes: Vec<u64>,
    pub seccomp: Option<Seccomp>,

    /// The core whose turn it has.
    pub core: Option<usize>,
    /// Only the first core may begin its next turn.
    pub needs_first_core: bool,
    /// Some signal for the process would go to it.
    pub takes_signals: bool,
    /// Has its registers while it runs beside the shield.
    pub away: Option<Arc<Mutex<Away>>>,
    /// Instructions until it no longer counts as one that spins.
    pub spinning: u64,
    /// `None` while all threads have Linux's.
    pub settings: Option<Box<Settings>>,
    /// Its nanoseconds of CPU time, and its instructions since those were last reckoned.
    pub cpu_time: u64,
    pub work: u64,
}

/// The words of [`abi::context`].
pub type Slots = [u64; slot::END as usize / 8];

pub fn slots_of(core: &impl Processor) -> Slots {
    core::array::from_fn(|index| core.slot(8 * index as u32))
}

/// A thread's state while its core has left the shield.
pub struct Away {
    pub cpu: Box<Cpu>,
    pub position: Position,
    /// The core's, which have a part of that state within an instruction.
    pub slots: Slots,
}

/// The instruction pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Rewritten(Entrance),
    Original(u64),
}

pub enum State {
    Runnable,
    /// In a call that is served inside, at most until a time of the monotonic clock.
    Waiting(Wait, Option<u64>),
    /// In a call that went over the Highway.
    Calling {
        staged: Box<Staged>,
        cancel: Cancel,
    },
    Exited,
}

/// Whether a signal may end a call that went over the Highway.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cancel {
    /// A time of the monotonic clock.
    NotBefore(u64),
    Possible,
    Asked,
}

/// The last call that a signal kept from starting, and how often in a row.
pub struct Overtaken {
    pub call: (Sysno, [u64; 6]),
    pub times: u32,
}

#[derive(Clone, Copy)]
pub enum Wait {
    /// `turn` orders the waiters of one futex.
    Futex { address: u64, bits: u32, turn: u64 },
    /// For any of the thread's `futexes`.
    Futexes { turn: u64 },
    /// To be handed a futex with priority inheritance.
    Lock {
        address: u64,
        turn: u64,
        was_moved: bool,
    },
    /// To be moved from a futex to such a `lock`.
    Move { address: u64, turn: u64, lock: u64 },
    /// For asynchronous transfers.
    Events(Reader),
    /// With the address for the time that is left.
    Sleep { left: u64 },
    /// For any signal that runs a handler.
    Pause,
    /// For the time to ask the monitor for an order again.
    Order,
    /// For one of `set`, with the address for its information.
    Signal { set: u64, info: u64 },
}

impl Position {
    #[inline(always)]
    pub fn after(ran: &Ran, next: Entrance) -> Self {
        match ran.stop {
            Stop::Miss(target) => Self::Original(target),
            _ => Self::Rewritten(next),
        }
    }
}

impl Thread {
    pub fn new(id: u32, cpu: Cpu, position: Position, mask: u64, name: [u8; 16]) -> Self {
        Self {
            id,
            cpu: Box::new(cpu),
            position,
            state: State::Runnable,
            is_held: false,
            interrupted: false,
            overtaken: None,
            mask,
            saved_mask: None,
            pending: Queue::default(),
            alternate_stack: AlternateStack::default(),
            name,
            clear_id: 0,
            robust_list: 0,
            futexes: Vec::new(),
            seccomp: None,
            core: None,
            needs_first_core: false,
            takes_signals: false,
            away: None,
            spinning: 0,
            settings: None,
            cpu_time: 0,
            work: 0,
        }
    }

    pub fn is_runnable(&self) -> bool {
        matches!(self.state, State::Runnable) && !self.is_held
    }

    /// Takes its state back from a core that has stopped. Gives that core's slots.
    pub fn come_back(&mut self) -> Option<Slots> {
        let away = self.away.take()?;
        let mut away = away.lock();
        core::mem::swap(&mut self.cpu, &mut away.cpu);
        self.position = away.position;
        Some(away.slots)
    }

    /// The signals that it neither takes nor waits for.
    pub fn blocked(&self) -> u64 {
        match self.state {
            State::Waiting(Wait::Signal { set, .. }, _) => self.mask & !set,
            State::Exited => u64::MAX,
            _ => self.mask,
        }
    }

    /// When it must be looked at again.
    pub fn deadline(&self) -> Option<u64> {
        match self.state {
            State::Waiting(_, deadline) => deadline,
            State::Calling {
                cancel: Cancel::NotBefore(time),
                ..
            } => Some(time),
            _ => None,
        }
    }

    /// Ends its system call.
    #[inline]
    pub fn finish(&mut self, result: Result<u64, Errno>) {
        self.cpu.gpr[RAX] = result.unwrap_or_else(|errno| -i64::from(errno.into_raw()) as u64);
        self.state = State::Runnable;
    }

    /// Has it make its system call again.
    pub fn restart(&mut self) {
        self.position = Position::Original(self.cpu.gpr[RCX].wrapping_sub(SYSCALL_LENGTH));
        self.state = State::Runnable;
    }
}

/// A name as Linux keeps it: at most fifteen bytes.
pub fn name(text: &[u8]) -> [u8; 16] {
    let mut name = [0; 16];
    name.iter_mut()
        .zip(text.iter().take(15))
        .for_each(|(to, from)| *to = *from);
    name
}
