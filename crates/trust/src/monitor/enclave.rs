//! What the monitor knows of one enclave.

use alloc::{collections::VecDeque, rc::Rc, string::String, vec::Vec};

use abi::link::{Amount, Entry};

use super::{Program, unread::Unread};
use crate::{
    archive::Archive,
    log::Log,
    protocol::{End, Lane, Mark, Offsets, Output, Refusal, Status},
};

/// An enclave waits once its owner has left this much output unread.
const MOST_OUTPUT: u64 = 1 << 20;
/// How much of the end of its standard error goes into a refusal.
const LAST_WORDS: u64 = 1000;

pub(super) struct Enclave {
    pub program: Rc<Program>,
    pub log: Log,
    /// It stays at its entry point to be forked, and tenants do not see it.
    pub is_template: bool,
    /// The connection that waits for it to start.
    pub creator: Option<u64>,
    /// The enclave that waits for that too, if it is a fork.
    pub parent: Option<u64>,
    /// It takes orders.
    pub listens: bool,
    pub queue: VecDeque<(u64, Job)>,
    pub busy: Option<Busy>,
    /// Connections that wait for output or the end, and for the end alone.
    pub watchers: Vec<(u64, Offsets)>,
    pub destroyers: Vec<u64>,
    pub lane: Option<Lane>,
    pub lane_user: Option<u64>,
    pub output: [Unread; 2],
    /// Its name as a run, if it has the sealed folders of its program.
    pub run: Option<[u8; 16]>,
    /// The latest that it has made.
    pub marks: Vec<Mark>,
    /// A template has none.
    pub archive: Option<Archive>,
    /// Its archive is behind, and whether that is because the disk has failed.
    pub has_news: bool,
    pub is_held: bool,
    pub spent: Amount,
    /// What its log began with, which its allowance does not count.
    pub inherited: u64,
    /// Why the monitor is ending it.
    pub doom: Option<End>,
    pub end: Option<End>,
}

pub(super) enum Job {
    Enter(Entry),
    Fork,
}

/// The order that it has not answered yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Busy {
    Entered { caller: u64 },
    Forking { child: u64 },
}

impl Enclave {
    pub fn new(number: u64, program: Rc<Program>, creator: Option<u64>) -> Self {
        Self {
            log: Log::new(program.owner, number, program.manifest.log.size),
            program,
            is_template: false,
            creator,
            parent: None,
            listens: false,
            queue: VecDeque::new(),
            busy: None,
            watchers: Vec::new(),
            destroyers: Vec::new(),
            lane: None,
            lane_user: None,
            output: Default::default(),
            run: None,
            marks: Vec::new(),
            archive: None,
            has_news: true,
            is_held: false,
            spent: Amount::default(),
            inherited: 0,
            doom: None,
            end: None,
        }
    }

    pub fn allowance(&self) -> Amount {
        Amount {
            log: self.log.allowance().saturating_sub(self.inherited),
            output: (self.output.iter().map(Unread::start)).fold(MOST_OUTPUT, u64::saturating_add),
        }
    }

    pub fn status(&self, enclave: u64) -> Status {
        Status {
            enclave,
            measurement: self.program.measurement,
            end: self.end,
            records: self.log.range(),
            log_room: self.allowance().log.saturating_sub(self.spent.log),
        }
    }

    /// With where it starts. `None` if there is no news.
    pub fn output_from(&self, offsets: Offsets) -> Option<(Offsets, Output)> {
        let [(out, stdout), (err, stderr)] = [0, 1].map(|own| self.output[own].from(offsets[own]));
        let (is_news, end) = (stdout.len() + stderr.len() > 0, self.end);
        let output = Output {
            stdout,
            stderr,
            end,
        };
        (is_news || end.is_some()).then_some(([out, err], output))
    }

    /// Whether its owner has taken all that it will ever have.
    pub fn is_spent(&self) -> bool {
        let is_read = self.output.iter().all(Unread::is_empty);
        self.end.is_some() && is_read && self.log.range().is_empty()
    }

    pub fn is_alive(&self) -> Result<(), Refusal> {
        let [_, stderr] = &self.output;
        let (_, words) = stderr.from(stderr.end().saturating_sub(LAST_WORDS));
        let words = String::from_utf8_lossy(&words);
        match self.end.or(self.doom) {
            Some(end) => Err(Refusal::Ended(end, words.trim().into())),
            None => Ok(()),
        }
    }

    /// Drops what a closed connection was waiting for.
    pub fn forget(&mut self, connection: u64) {
        self.queue.retain(|(asker, _)| *asker != connection);
        self.watchers.retain(|&(watcher, _)| watcher != connection);
        self.destroyers.retain(|&destroyer| destroyer != connection);
        self.lane_user.take_if(|user| *user == connection);
    }
}
