//! What a process has of its own, even as a `vfork` child in its parent's memory.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    string::String,
    vec::Vec,
};

use rangemap::RangeSet;

use crate::{descriptors::Descriptors, guard::Guard, threads::Threads};

pub type Counts = BTreeMap<String, u64>;

pub struct Process {
    pub threads: Threads,
    pub descriptors: Descriptors,
    pub guard: Guard,
    pub credentials: CredentialChange,
    pub locked: Locked,
    /// What had been counted when it was forked.
    pub inherited_counts: Counts,
    /// Whether it is the process that the user started.
    pub is_first: bool,
    pub borrows_memory: bool,
}

/// What the program has locked.
#[derive(Default)]
pub struct Locked {
    pub ranges: RangeSet<u64>,
    /// All memory is locked. Or else there is no swap, and Linux only counts the hidden ranges.
    pub is_whole: bool,
}

/// The last change of user, groups or capabilities that Linux has made.
#[derive(Default)]
pub struct CredentialChange {
    pub call: (u32, [u64; 3], Vec<u8>),
    pub reply: u64,
    /// The threads that have yet to make it.
    pub behind: BTreeSet<u32>,
}

impl Process {
    pub fn new(threads: Threads, descriptors: Descriptors, guard: Guard) -> Self {
        Self {
            threads,
            descriptors,
            guard,
            credentials: CredentialChange::default(),
            locked: Locked::default(),
            inherited_counts: Counts::new(),
            is_first: false,
            borrows_memory: false,
        }
    }
}
