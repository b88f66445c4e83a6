//! How an enclave ended, which both its log and its monitor tell.

use core::fmt;

use serde::{Deserialize, Serialize};

/// How an enclave ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum End {
    /// Its first process gave this status.
    Exit(u8),
    /// This signal ended its first process.
    Signal(u8),
    /// Its owner destroyed it.
    Owner,
    /// Its log had no room for a call, which was not made.
    FullLog,
    /// Its monitor was asked to stop. Its log and output are whole.
    Monitor,
    /// Its monitor was killed, or what that had stored is not all there. Its log and output stop
    /// before its end.
    Cut,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exit(status) => write!(f, "ended with status {status}"),
            Self::Signal(signal) => write!(f, "was ended by signal {signal}"),
            Self::Owner => f.write_str("was destroyed"),
            Self::Monitor => f.write_str("was stopped with its monitor"),
            Self::Cut => f.write_str("was cut off: its log and output stop before its end"),
            Self::FullLog => f.write_str("was stopped because its log is full"),
        }
    }
}
