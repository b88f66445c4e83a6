//! What the runtime is told when it starts.
//!
//! The runtime gets the program's own arguments and environment, so that `ps` shows them, and one
//! more environment string at the very end: [`PREFIX`] and a [`Launch`] as JSON. If that is too
//! long for Linux, it lies in an open file, and the last string names the file after [`IN_FILE`].

use alloc::{boxed::Box, collections::BTreeMap, string::String, vec::Vec};
use core::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::{
    inherited::Inherited,
    manifest::{Manifest, Private},
    plan::Plan,
    settings::Settings,
    tlb::TlbRoom,
};

pub const PREFIX: &[u8] = b"PAGEBLIND_LAUNCH=";
/// A file in the cache, which says that this run has been told of a full disk.
pub const FULL_MARK: &str = "full";
/// Comes before a descriptor, a comma and the file's length.
pub const IN_FILE: &str = "PAGEBLIND_LAUNCH_FILE=";
/// Linux takes no string of this length.
pub const TOO_LONG: usize = 128 << 10;
/// The largest manifest, and room for all else.
pub const MOST_IN_FILE: usize = Manifest::MOST_BYTES + (2 << 20);

/// One start of the runtime. Paths are bytes, and absolute unless said otherwise. It is never stored,
/// so its reader is of the same build as its writer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: Program,
    pub settings: Settings,
    pub cache_dir: Option<Vec<u8>>,
    pub stats_file: Option<Vec<u8>>,
    /// In seconds.
    pub stats_every: Option<NonZeroU32>,
    pub quiet: bool,
    pub insecure_seed: Option<u64>,
    /// Runs without the time-stamp sensor, so that no exit of the host is seen.
    pub insecure_no_sensor: bool,
    /// The most cores that a process runs on, and the most CPUs that it sees.
    pub cores: Option<NonZeroU32>,
    /// What the launcher has measured. Only a platform that trusts it takes this.
    pub tlb: TlbRoom,
    /// Names the account that the run's processes share, once there are several.
    pub account: Option<u64>,
    /// Keeps the [page access map](crate::access_map) even if the defence does not read it.
    pub access_map: bool,
    /// Only for the auditor. It voids the defence.
    pub record: Option<Record>,
    /// It overrules the program, its arguments and environment, `settings`, `plan` and `private`.
    pub manifest: Option<Manifest>,
    pub plan: Option<Plan>,
    /// Names each path that the manifest keeps the program from reading.
    pub show_refusals: bool,
    /// The file to which a trial run appends each [`Use`](crate::manifest::Use).
    pub trial: Option<Vec<u8>>,
    pub private: Private,
    /// Only where whoever starts the runtime may know it. A monitor delivers its own.
    pub sealing_key: Option<[u8; 32]>,
    /// With that key: for each sealed folder, the file that holds its mark.
    pub marks: Vec<Vec<u8>>,
    /// Takes the sealed folders as they are, whatever their marks say.
    pub accepts_rollback: bool,
    /// Only from a monitor: the token of the enclave's [link](crate::link).
    pub link: Option<u64>,
}

impl Launch {
    /// With no cache, and nothing else asked for.
    pub fn new(program: Program, settings: Settings) -> Self {
        Self {
            program,
            settings,
            cache_dir: None,
            stats_file: None,
            stats_every: None,
            quiet: false,
            insecure_seed: None,
            insecure_no_sensor: false,
            cores: None,
            tlb: TlbRoom::default(),
            account: None,
            access_map: false,
            record: None,
            manifest: None,
            plan: None,
            show_refusals: false,
            trial: None,
            private: Private::default(),
            sealing_key: None,
            marks: Vec::new(),
            accepts_rollback: false,
            link: None,
        }
    }

    /// The runtime takes the arguments and the environment from `manifest` too.
    pub fn of_manifest(manifest: Manifest) -> Self {
        let program = Program::Named(manifest.program.clone().into());
        let plain = Self::new(program, manifest.settings.clone());
        Self {
            private: manifest.private.clone(),
            manifest: Some(manifest),
            ..plain
        }
    }

    pub fn most_cores(&self) -> Option<usize> {
        self.cores.map(|cores| cores.get() as usize)
    }

    pub fn inherited(&self) -> Option<&Inherited> {
        match &self.program {
            Program::Named(_) => None,
            Program::Executed(handover) => handover.inherited.as_deref(),
        }
    }
}

/// How a program is recorded, and what its recording has made up so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// The process that reads the [trace](crate::trace).
    pub reader: u32,
    /// The reader's descriptor for it. `None` in a process whose trace goes nowhere.
    pub ring: Option<i32>,
    pub fixed_time: bool,
    /// Whether calls are described in the trace.
    pub details: bool,
    /// The trace goes on in the child of the first number, and so on in its children.
    pub lineage: Vec<u32>,
    /// How many children this process has had.
    pub children: u32,
    /// Nanoseconds of the made-up clock.
    pub worked: u64,
    pub rested: u64,
    /// The real ids of the processes that have made-up ones.
    pub ids: Vec<u32>,
    /// The files that have made-up times and inodes.
    pub files: Vec<FileId>,
    /// So do files changed since this time, in nanoseconds from 1970.
    pub new_since: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// A name to find as `execvp` does.
    Named(Vec<u8>),
    Executed(Handover),
}

/// What one runtime tells the next at an `execve`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The ELF file, open and checked.
    pub fd: i32,
    /// As the program gave it.
    pub path: Vec<u8>,
    /// The program's own. Linux has every signal blocked meanwhile.
    pub signal_mask: u64,
    /// What this process has counted so far.
    pub counts: BTreeMap<String, u64>,
    /// What it has spent of the exit budget and not earned back.
    pub debt: u64,
    /// Whether this is the process that the user started.
    pub is_first: bool,
    /// The file that was stderr at the start. Messages go there and nowhere else.
    pub console: Option<FileId>,
    /// In an enclave, the descriptors that lead to its owner, and whether each is for errors.
    pub outputs: Vec<(i32, bool)>,
    /// The thread's `seccomp` filters, the oldest first.
    pub filters: Vec<Vec<u64>>,
    pub has_landlock: bool,
    /// Only with a manifest or private folders.
    pub inherited: Option<Box<Inherited>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}
