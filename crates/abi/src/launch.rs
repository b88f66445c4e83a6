//! What the core is told when it starts.
//!
//! The core gets the program's own arguments and environment, so that `ps` shows them, and one
//! more environment string at the very end: [`PREFIX`] and a [`Launch`] as JSON.

use alloc::{collections::BTreeMap, string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::settings::Settings;

pub const PREFIX: &[u8] = b"PAGEBLIND_LAUNCH=";

/// One start of the core. Paths are bytes, and absolute unless said otherwise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: Program,
    pub settings: Settings,
    pub cache_dir: Option<Vec<u8>>,
    pub stats_file: Option<Vec<u8>>,
    pub quiet: bool,
    pub insecure_seed: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// A name to find as `execvp` does.
    Named(Vec<u8>),
    Executed(Handover),
}

/// What one core tells the next at an `execve`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The ELF file, open and checked.
    pub fd: i32,
    /// As the program gave it.
    pub path: Vec<u8>,
    /// The program's own. The host has every signal blocked meanwhile.
    pub signal_mask: u64,
    /// What this process has counted so far.
    pub counts: BTreeMap<String, u64>,
    /// The file that was stderr at the start. Messages go there and nowhere else.
    pub console: Option<FileId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}
