//! What travels on a channel's Highway.

use crate::{
    highway::Entry,
    process::{Disposition, Exit},
};

/// A system call's number, and then its arguments.
pub type Words = [u64; 7];

/// From the kernel. The proxy obeys them in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Make a call, whatever signals come, and [reply](Answer::Reply).
    Call(Words),
    /// The same, unless there are more signals than the kernel has `seen`.
    Interruptible {
        call: Words,
        seen: u32,
    },
    /// Have a worker make a call, and say when it is [done](Answer::Done).
    Submit {
        call: Words,
        ticket: u32,
    },
    Cancel {
        ticket: u32,
    },
    /// Workers must not outlive a change of user.
    DismissWorkers,
    /// Have this many workers, and reply.
    ReserveWorkers {
        count: u32,
    },
    /// Copy between the proxy's addresses, and reply with the bytes before the first fault.
    Copy {
        to: u64,
        from: u64,
        length: u64,
    },
    /// Send one [`Answer::TimeIsUp`] after this long, unless one is due sooner.
    Alarm {
        nanoseconds: u64,
    },
    Dispose {
        signal: u8,
        how: Disposition,
        flags: u64,
    },
    /// Set the signal mask, and reply.
    Block {
        mask: u64,
    },
    /// Make a proxy for another channel, and reply with its id.
    Fork {
        channel: u32,
        flags: u32,
    },
    /// Start anew, and say so in the channel's `starts`.
    Exec,
    /// Give the doorbell's descriptor another number, and reply.
    MoveDoorbell,
}

/// How a call ended: 0 with a reply, 1 before it began, 2 interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Result {
    pub cut: u64,
    pub reply: i64,
}

/// The part of a `siginfo_t` that Linux fills.
pub type Signal = [u64; 6];

/// From the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Reply(Result),
    Done {
        ticket: u32,
        result: Result,
    },
    /// Comes just before the `Done` of the call that raised it.
    Raised {
        ticket: u32,
        signal: Signal,
    },
    Caught(Signal),
    TimeIsUp,
}

fn entry<const N: usize>(kind: u16, ticket: u64, words: [u64; N]) -> Entry {
    Entry {
        ticket,
        kind,
        words: core::array::from_fn(|index| words.get(index).copied().unwrap_or(0)),
    }
}

impl Order {
    pub fn encode(self) -> Entry {
        let call = |kind, [number, arguments @ ..]: Words, tag: u32| {
            entry(kind, (number & 0xffff) << 32 | u64::from(tag), arguments)
        };
        match self {
            Self::Call(words) => call(1, words, 0),
            Self::Interruptible { call: words, seen } => call(2, words, seen),
            Self::Submit {
                call: words,
                ticket,
            } => call(3, words, ticket),
            Self::Cancel { ticket } => entry(4, ticket.into(), []),
            Self::DismissWorkers => entry(5, 0, []),
            Self::Copy { to, from, length } => entry(6, 0, [to, from, length]),
            Self::Alarm { nanoseconds } => entry(7, 0, [nanoseconds]),
            Self::Dispose { signal, how, flags } => entry(8, 0, [signal.into(), how as u64, flags]),
            Self::Block { mask } => entry(9, 0, [mask]),
            Self::Fork { channel, flags } => entry(10, 0, [channel.into(), flags.into()]),
            Self::Exec => entry(11, 0, []),
            Self::MoveDoorbell => entry(12, 0, []),
            Self::ReserveWorkers { count } => entry(13, 0, [count.into()]),
        }
    }

    pub fn decode(entry: &Entry) -> Option<Self> {
        let [a, b, c, d, e, f] = entry.words;
        let (call, ticket) = ([entry.ticket >> 32, a, b, c, d, e, f], entry.ticket as u32);
        Some(match entry.kind {
            1 => Self::Call(call),
            2 => Self::Interruptible { call, seen: ticket },
            3 => Self::Submit { call, ticket },
            4 => Self::Cancel { ticket },
            5 => Self::DismissWorkers,
            6 => Self::Copy {
                to: a,
                from: b,
                length: c,
            },
            7 => Self::Alarm { nanoseconds: a },
            8 => Self::Dispose {
                signal: a as u8,
                how: Disposition::ALL.into_iter().find(|&how| how as u64 == b)?,
                flags: c,
            },
            9 => Self::Block { mask: a },
            10 => Self::Fork {
                channel: a as u32,
                flags: b as u32,
            },
            11 => Self::Exec,
            12 => Self::MoveDoorbell,
            13 => Self::ReserveWorkers { count: a as u32 },
            _ => return None,
        })
    }
}

impl Answer {
    pub fn encode(self) -> Entry {
        let words = |result: Result| [result.cut, result.reply as u64];
        match self {
            Self::Reply(result) => entry(1, 0, words(result)),
            Self::Done { ticket, result } => entry(2, ticket.into(), words(result)),
            Self::Raised { ticket, signal } => entry(3, ticket.into(), signal),
            Self::Caught(signal) => entry(4, 0, signal),
            Self::TimeIsUp => entry(5, 0, []),
        }
    }

    pub fn decode(entry: &Entry) -> Option<Self> {
        let (ticket, signal) = (u32::try_from(entry.ticket).ok()?, entry.words);
        let [cut, reply, ..] = entry.words;
        let reply = reply as i64;
        let result = (cut <= 2).then_some(Result { cut, reply });
        Some(match entry.kind {
            1 => Self::Reply(result?),
            2 => Self::Done {
                ticket,
                result: result?,
            },
            3 => Self::Raised { ticket, signal },
            4 => Self::Caught(signal),
            5 => Self::TimeIsUp,
            _ => return None,
        })
    }
}

impl Exit {
    /// Never zero.
    pub fn encode(self) -> u32 {
        match self {
            Self::Status(status) => 0x100 | u32::from(status),
            Self::Signal(signal) => 0x200 | u32::from(signal),
        }
    }

    pub fn decode(word: u32) -> Option<Self> {
        match word >> 8 {
            1 => Some(Self::Status(word as u8)),
            2 => Some(Self::Signal(word as u8)),
            _ => None,
        }
    }
}
