//! Memory that the processes of one owner share: anonymous, a file's, or a System V segment's.

use ring0::global::Global;

use super::{
    frames::{self, Partition},
    tables::Tree,
};
use crate::layout::{LOWER_HALF, MOST_TASKS};

/// The most in one VM.
const MOST: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name {
    pub owner: u64,
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy)]
struct Record {
    /// For each offset a frame, or zero. The root is zero too while the record is free.
    pages: Tree,
    name: Name,
    is_named: bool,
    /// The enclave for which it stays while no process has it.
    keeper: Option<u64>,
    /// A bit for each process that has it, since a process may end without dropping anything.
    holders: [u64; MOST_TASKS / 64],
}

const FREE: Record = Record {
    pages: Tree(0),
    name: Name {
        owner: 0,
        device: 0,
        inode: 0,
    },
    is_named: false,
    keeper: None,
    holders: [0; _],
};

static RECORDS: Global<[Record; MOST]> = Global::new([FREE; _]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object(usize);

impl Object {
    /// The one that has this name, or else a new one.
    pub fn open(name: Option<Name>, process: usize) -> Option<Self> {
        let mut records = RECORDS.get();
        let index = find_or_make(&mut records, name)?;
        records[index].holders[process / 64] |= 1 << (process % 64);
        Some(Self(index))
    }

    pub fn pages(self) -> Tree {
        RECORDS.get()[self.0].pages
    }

    /// The process must have none of its pages mapped.
    pub fn close(self, process: usize) {
        RECORDS.get()[self.0].let_go(process);
    }
}

impl Record {
    fn let_go(&mut self, process: usize) {
        self.holders[process / 64] &= !(1 << (process % 64));
        self.free_if_unused();
    }

    fn stop_keeping(&mut self) {
        self.keeper = None;
        self.free_if_unused();
    }

    fn is_called(&self, name: Name) -> bool {
        self.is_named && self.name == name
    }

    fn free_if_unused(&mut self) {
        if self.keeper.is_none() && self.holders.iter().all(|&word| word == 0) {
            self.pages
                .clear(LOWER_HALF, Partition::Enclaves, &mut frames::give_back);
            frames::give_back(self.pages.0);
            *self = FREE;
        }
    }
}

fn find_or_make(records: &mut [Record; MOST], name: Option<Name>) -> Option<usize> {
    let known = |record: &Record| name.is_some_and(|name| record.is_called(name));
    records.iter().position(known).or_else(|| {
        let index = records.iter().position(|record| record.pages.0 == 0)?;
        records[index] = Record {
            pages: Tree::new(Partition::Enclaves)?,
            name: name.unwrap_or(FREE.name),
            is_named: name.is_some(),
            ..FREE
        };
        Some(index)
    })
}

fn with_named(name: Name, work: impl FnOnce(&mut Record)) -> bool {
    let mut records = RECORDS.get();
    let found = records.iter_mut().find(|record| record.is_called(name));
    found.map(work).is_some()
}

pub fn exists(name: Name) -> bool {
    with_named(name, |_| ())
}

/// Has the object of this name stay for an enclave, if there is room for it.
pub fn keep(name: Name, enclave: u64) -> bool {
    let mut records = RECORDS.get();
    let index = find_or_make(&mut records, Some(name));
    (index.map(|index| records[index].keeper = Some(enclave))).is_some()
}

pub fn stop_keeping(name: Name) {
    with_named(name, Record::stop_keeping);
}

/// Whatever has had this name is left to those who have it open.
pub fn free_name(name: Name) {
    with_named(name, |record| {
        record.is_named = false;
        record.stop_keeping();
    });
}

pub fn stop_keeping_for(enclave: u64) {
    let is_kept = |record: &&mut Record| record.keeper == Some(enclave);
    (RECORDS.get().iter_mut().filter(is_kept)).for_each(Record::stop_keeping);
}

fn for_each_of(process: usize, work: impl FnMut(&mut Record)) {
    let is_held = |record: &&mut Record| record.holders[process / 64] >> (process % 64) & 1 != 0;
    RECORDS.get().iter_mut().filter(is_held).for_each(work);
}

pub fn inherit(parent: usize, child: usize) {
    for_each_of(parent, |record| {
        record.holders[child / 64] |= 1 << (child % 64);
    });
}

pub fn close_all(process: usize) {
    for_each_of(process, |record| record.let_go(process));
}
