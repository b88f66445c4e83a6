//! What the monitor knows of one tenant: the key to its archives, and its sealed folders' marks.

use alloc::{collections::BTreeMap, vec::Vec};

use abi::{inherited::Position, link::Lease};

use super::Program;
use crate::{
    protocol::Mark,
    sealing::{Key, mark},
};

pub struct Account {
    pub archive_key: Key,
    marks: BTreeMap<[u8; 32], Position>,
    /// No mark has a later run, and nor has any enclave been given one.
    last_run: [u8; 16],
}

impl Account {
    pub fn new(archive_key: Key) -> Self {
        Self {
            archive_key,
            marks: BTreeMap::new(),
            last_run: [0; 16],
        }
    }

    /// By the tenant's clock, so that runs come after those of a monitor that was killed.
    pub fn set_time(&mut self, time: u64) {
        self.last_run = self.last_run.max(mark::run_at(time));
    }

    pub fn marks(&self) -> Vec<Mark> {
        Vec::from_iter(self.marks.iter().map(|(&name, &mark)| (name, mark)))
    }

    pub fn note(&mut self, (name, new): Mark) {
        let own = self.marks.entry(name).or_default();
        *own = mark::later(*own, new);
        self.last_run = self.last_run.max(new.run);
    }

    /// Puts marks that rule nothing out in the place of a program's.
    pub fn accept_rollback(&mut self, program: &Program) {
        let blank = Position {
            run: self.next_run(),
            ..Position::default()
        };
        (program.marks.iter()).for_each(|&name| self.note((name, blank)));
    }

    pub fn lease(&mut self, program: &Program) -> Lease {
        let mark = |name| self.marks.get(name).copied().unwrap_or_default();
        Lease {
            owner: program.owner,
            marks: program.marks.iter().map(mark).collect(),
            run: self.next_run(),
        }
    }

    fn next_run(&mut self) -> [u8; 16] {
        self.last_run = mark::run_after(self.last_run);
        self.last_run
    }
}
