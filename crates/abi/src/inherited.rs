//! What one runtime tells the next of names, descriptors and private files. It holds keys.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inherited {
    /// The path under which the new program is pinned.
    pub program: Vec<u8>,
    pub directory: Location,
    pub descriptors: Vec<(i32, Open)>,
    pub private: Option<Shared>,
}

/// A working directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Location {
    Host(Vec<u8>),
    Private(Inode),
}

impl Default for Location {
    fn default() -> Self {
        Self::Host(b"/".into())
    }
}

/// A private file or folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inode {
    /// Which of the run's private folders it is in.
    pub volume: u8,
    pub node: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Open {
    Host(Vec<u8>),
    Pinned { path: Vec<u8>, offset: u64 },
    Private(Handle),
}

/// An open private file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handle {
    pub description: u64,
    pub inode: Inode,
}

/// How the processes of a run reach their private files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shared {
    /// The run's own journal, and then each sealed folder's if its key was given.
    pub journals: Vec<Option<OpenJournal>>,
    /// The empty file that private descriptors name on Linux.
    pub stand_ins: i32,
    /// Locks that the old program held, and that the new one does not.
    pub unlock: Vec<Range<u64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenJournal {
    pub fd: i32,
    pub key: [u8; 32],
    /// The file that holds a sealed folder's mark, unless a monitor does.
    pub mark: Option<i32>,
    pub position: Position,
}

/// How far a run has followed a journal. The default is for a run that has yet to open it.
///
/// One that is on the disk for good can be a *mark*: a later run refuses any state before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub generation: u64,
    /// Of the last record.
    pub end: u64,
    /// That record's tag.
    pub link: [u8; 16],
    /// The run's name. Of two runs on a sealed folder, the later has the greater one.
    pub run: [u8; 16],
    /// The journal's random name.
    pub store: [u8; 16],
}
