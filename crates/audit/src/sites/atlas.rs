//! Where each mapping of a run came from.

use std::{collections::VecDeque, ops::Range, path::PathBuf};

use abi::{calls::Sysno, layout::PROGRAM};
use rangemap::RangeMap;

use super::program::Context;
use crate::record::{Detail, Rare};

/// How far back a question may go. It is more than a comparison reads ahead.
const HISTORY: u64 = 1 << 21;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// No call made it: it is the first stack, or a part of the program's own file.
    Start,
    Heap,
    /// With the offset of the mapping's start.
    File(PathBuf, u64),
    /// Anonymous memory, which was mapped under these calls.
    Mapped(Context),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: Range<u64>,
    pub origin: Origin,
}

#[derive(Clone, Default)]
pub struct Atlas {
    settled: RangeMap<u64, Region>,
    /// Newer pages, each with the time since which they belong to their region.
    recent: VecDeque<(u64, Range<u64>, Region)>,
    /// What the call that is being served would make.
    asked: Option<Origin>,
    heap_start: Option<u64>,
}

impl Atlas {
    /// `context` is that of the last instruction, and `now` counts instructions.
    pub fn follow(&mut self, rare: &Rare, now: u64, context: Context) {
        match rare {
            Rare::Detail(Detail::Request(call)) => {
                self.asked = match call.name() {
                    Some(Sysno::brk) => Some(Origin::Heap),
                    Some(Sysno::mmap) if !call.files.is_empty() => {
                        Some(Origin::File(call.path.clone(), call.args[5]))
                    }
                    Some(Sysno::mmap | Sysno::mremap | Sysno::shmat) => {
                        Some(Origin::Mapped(context))
                    }
                    _ => None,
                };
            }
            Rare::SystemCall { .. } => self.asked = None,
            Rare::Exec => (self.asked, self.heap_start) = (None, None),
            Rare::Map { range, .. } | Rare::Move { to: range, .. } if !range.is_empty() => {
                let mut region = Region {
                    range: range.clone(),
                    origin: self.asked.clone().unwrap_or(Origin::Start),
                };
                match region.origin {
                    Origin::Heap => {
                        region.range.start = *self.heap_start.get_or_insert(range.start)
                    }
                    Origin::Start => region.range = PROGRAM,
                    _ => {}
                }
                let is_heap = region.origin == Origin::Heap && !region.range.is_empty();
                let pages = if is_heap { &region.range } else { range };
                self.recent.push_back((now, pages.clone(), region));
                while self.recent.front().is_some_and(|old| old.0 + HISTORY < now) {
                    (self.settled).extend(self.recent.pop_front().map(|old| (old.1, old.2)));
                }
            }
            _ => {}
        }
    }

    /// No question will be about the time so far, which may start over.
    pub fn settle(&mut self) {
        (self.settled).extend(self.recent.drain(..).map(|old| (old.1, old.2)));
    }

    /// The region that held `address` at a recent time.
    pub fn region(&self, time: u64, address: u64) -> Option<Region> {
        let mut recent = self.recent.iter().rev();
        let found = recent.find(|(since, pages, _)| *since <= time && pages.contains(&address));
        (found
            .map(|found| &found.2)
            .or_else(|| self.settled.get(&address)))
        .cloned()
    }
}
