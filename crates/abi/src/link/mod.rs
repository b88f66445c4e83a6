//! What passes between an enclave's shield and the monitor. Both sides are trusted, and so is the
//! way between them.

pub mod record;
pub mod shared;

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::inherited::Position;

/// The most that an entry point takes or gives.
pub const MOST_BUFFER: usize = 1 << 20;
/// The most that a [`Welcome`] may come to, encoded.
pub const MOST_WELCOME: usize = 2 << 20;
/// The most in one message of any [`Kind`].
pub const MOST_MESSAGE: usize = 32 << 10;

/// What an enclave is told before its program starts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Welcome {
    pub secrets: Vec<Secret>,
    pub sealing_key: Option<[u8; 32]>,
    /// The program stays at its entry point, and only its forks go on.
    pub is_template: bool,
    pub lease: Lease,
}

/// An enclave's turn at its owner's sealed folders.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lease {
    /// Names the stores that are the owner's.
    pub owner: [u8; 32],
    /// The enclave's [`Position::run`].
    pub run: [u8; 16],
    /// One for each sealed folder, in the manifest's order.
    pub marks: Vec<Position>,
}

/// The contents of a private file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub path: String,
    pub contents: Vec<u8>,
}

/// What a message from an enclave holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A [`record`] for the log.
    Record,
    Stdout,
    Stderr,
    /// The program's libraries are loaded, and it is at its entry point. So is a new fork.
    Started,
    /// The program takes [`Order`]s from now on.
    Listening,
    /// It stops because a record found no room.
    LogFull,
    /// A sealed folder's place in the [`Lease`] and its new mark, encoded.
    Mark,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Record,
        Self::Stdout,
        Self::Stderr,
        Self::Started,
        Self::Listening,
        Self::LogFull,
        Self::Mark,
    ];

    /// What a message of this length takes from the enclave's allowance.
    pub const fn cost(self, length: usize) -> Amount {
        let (log, output) = match self {
            Self::Record => (length + record::OVERHEAD, 0),
            Self::Stdout | Self::Stderr => (0, length),
            _ => (0, 0),
        };
        Amount {
            log: log as u64,
            output: output as u64,
        }
    }
}

/// Bytes of the monitor's memory, counted from the enclave's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub log: u64,
    pub output: u64,
}

impl Amount {
    pub const fn plus(self, more: Self) -> Self {
        Self {
            log: self.log.saturating_add(more.log),
            output: self.output.saturating_add(more.output),
        }
    }

    /// Whether this allowance has a message of that cost wait, even if its sender is not patient.
    /// One with no log at all does so while the monitor's disk is full.
    pub const fn holds_back(self, cost: Self) -> bool {
        self.log == 0 && (cost.log > 0 || cost.output > 0)
    }

    pub const fn is_within(self, allowance: Self) -> bool {
        self.log <= allowance.log && self.output <= allowance.output
    }
}

/// Why a message was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsent {
    /// The allowance is spent.
    Full,
    /// The enclave was destroyed, or the monitor is gone.
    Closed,
}

/// What an enclave is asked to do. Each gets one [`Answer`], but for a fork that succeeds: the
/// child says that it has [started](Kind::Started).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Enter(Entry),
    /// The platform knows the new enclave by this token.
    Fork(u64, Lease),
}

/// A call of an entry point.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub input: Vec<u8>,
    /// The size of the buffer, which is at least the input's.
    pub capacity: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Returned(Vec<u8>),
    /// The entry point gave this negative number.
    Failed(i64),
    Refused(String),
}
