//! How a distrusted host stores a folder: as one encrypted journal of [`Change`]s.
//!
//! A head says where the records start and how far they were synced. Each record is bound to the
//! one before it, so the host can present a state that the folder once had, and no other. A mark,
//! which the key's holder keeps, rules out all but the latest of those.

mod change;
pub(crate) mod frame;
mod journal;
pub mod mark;
#[cfg(test)]
mod tests;

use core::fmt;

pub use abi::inherited::Position;
pub use change::{Change, Description, Times};
pub use journal::{Draft, Journal, Window};

pub type Key = [u8; 32];

/// The host's file, and the randomness that the host must not choose.
pub trait Disk {
    type Error: From<Damage>;

    /// Fills as much of `buffer` as the file has.
    fn read(&mut self, at: u64, buffer: &mut [u8]) -> Result<usize, Self::Error>;
    fn write(&mut self, at: u64, bytes: &[u8]) -> Result<(), Self::Error>;
    fn truncate(&mut self, length: u64) -> Result<(), Self::Error>;
    fn sync(&mut self) -> Result<(), Self::Error>;
    fn entropy(&mut self) -> [u8; 32];
}

/// Why a journal cannot be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    NotAJournal,
    Version(u32),
    Head,
    Records,
    RolledBack,
    /// It is not the state that its mark names, nor a later one.
    BeforeMark,
    Mark,
    /// Authentic, and yet not what this version writes.
    Content,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NotAJournal => "it is not a sealed store",
            Self::Version(found) => return write!(f, "it has the unknown format {found}"),
            Self::Head => "the key is wrong, or the folder was renamed or tampered with",
            Self::Records => "synced data in it was changed or cut off",
            Self::RolledBack => "the host has rolled it back, or put another in its place",
            Self::BeforeMark => {
                "it was rolled back, deleted or replaced since this key last used it; \
                 --accept-rollback takes it as it is"
            }
            Self::Mark => "its mark is damaged; --accept-rollback makes a new one",
            Self::Content => "its records make no sense",
        })
    }
}
