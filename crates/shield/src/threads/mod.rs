//! A process's threads: whose turn it is, what each waits for, and their signals.

mod coherence;
mod deliver;
mod events;
mod forbidden;
mod futex;
mod locks;
mod position;
mod schedule;
mod settings;
pub mod signal;
pub mod thread;
mod time;

use alloc::{collections::BTreeMap, vec, vec::Vec};

pub use coherence::{CALL_ALLOWANCE, WAIT_ALLOWANCE};
pub use events::{Context, Reader};
pub use settings::{Cpus, Settings};
use signal::Signals;
pub use thread::{Away, Cancel, Overtaken, Position, State, Thread, Wait};

use crate::{code::Code, identity::Identity, memory::Space, record::Recording};

pub struct Threads {
    pub identity: Identity,
    /// Never empty.
    pub list: Vec<Thread>,
    pub signals: Signals,
    pub futex_turns: u64,
    /// Those of `io_setup`, by their ids.
    pub contexts: BTreeMap<u64, Context>,
    /// The commands of `membarrier` that have registered it.
    pub barriers: u32,
    pub has_landlock: bool,
    pub inspector: Option<Inspector>,
    /// When the runtime has a report to write, whatever the threads do.
    pub due: Option<u64>,
    /// Linux has refused some of the workers that the threads could need.
    pub lacks_workers: bool,
    /// How many cores may run them, once there are several.
    pub most_cores: usize,
    /// Whether cores leave the shield to each other.
    pub is_parallel: bool,
    /// Grows when Linux's view of the first core changes, so that the others must be made anew.
    pub generation: u64,
    /// What Linux was last told, once threads have settings of their own.
    pub on_linux: Option<Settings>,
    /// The process's CPU time when it was last shared out, and the work of ended threads since.
    reckoned: u64,
    pub ended_work: u64,

    /// The core that is in the shield, and its thread.
    pub core: usize,
    pub current: usize,
    /// Whether that core was made before the present `generation`.
    pub core_is_outdated: bool,
    /// Instructions which that thread may run before the others get a look.
    pub slice: u64,
}

/// A thread that the program takes for a child, and that may hold the others.
#[derive(Clone, Copy)]
pub struct Inspector {
    pub id: u32,
    /// Once it has ended.
    pub status: Option<u8>,
}

/// The threads, and what it takes to move them and to give them signals.
pub struct Scheduler<'a, P> {
    pub threads: &'a mut Threads,
    pub space: &'a mut Space<P>,
    pub code: &'a mut Code,
    pub recording: &'a mut Recording,
}

impl Threads {
    pub fn new(identity: Identity, thread: Thread, signals: Signals) -> Self {
        Self {
            identity,
            list: vec![thread],
            signals,
            futex_turns: 0,
            contexts: BTreeMap::new(),
            barriers: 0,
            has_landlock: false,
            inspector: None,
            due: None,
            lacks_workers: false,
            most_cores: 1,
            is_parallel: false,
            generation: 0,
            on_linux: None,
            reckoned: 0,
            ended_work: 0,
            core: 0,
            current: 0,
            core_is_outdated: false,
            slice: 0,
        }
    }

    #[inline(always)]
    pub fn current(&mut self) -> &mut Thread {
        &mut self.list[self.current]
    }

    pub fn index_of(&self, id: u32) -> Option<usize> {
        self.list.iter().position(|thread| thread.id == id)
    }

    /// The same, where 0 means the caller.
    pub fn index_or_own(&self, id: u32) -> Option<usize> {
        (id == 0)
            .then_some(self.current)
            .or_else(|| self.index_of(id))
    }

    pub fn living(&self) -> impl Iterator<Item = &Thread> {
        (self.list.iter()).filter(|thread| !matches!(thread.state, State::Exited))
    }

    /// Whether nothing but the current thread can need this core, which Linux sends signals to.
    #[inline(always)]
    pub fn is_alone(&self) -> bool {
        self.list.len() == 1 && self.due.is_none() && self.core == 0
    }
}
