//! Memory that the processes of one owner share: anonymous, or a file's.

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
    holders: [0; _],
};

static RECORDS: Global<[Record; MOST]> = Global::new([FREE; _]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object(usize);

impl Object {
    /// The one that has this name, or else a new one.
    pub fn open(name: Option<Name>, process: usize) -> Option<Self> {
        let mut records = RECORDS.get();
        let known = |record: &Record| record.is_named && Some(record.name) == name;
        let index = match records.iter().position(known) {
            Some(index) => index,
            None => {
                let index = records.iter().position(|record| record.pages.0 == 0)?;
                records[index] = Record {
                    pages: Tree::new(Partition::Enclaves)?,
                    name: name.unwrap_or(FREE.name),
                    is_named: name.is_some(),
                    ..FREE
                };
                index
            }
        };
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
        if self.holders.iter().all(|&word| word == 0) {
            self.pages
                .clear(LOWER_HALF, Partition::Enclaves, &mut frames::give_back);
            frames::give_back(self.pages.0);
            *self = FREE;
        }
    }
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
