//! Stands for a long prologue in a replay: its changes to memory, and each page's first use after one.

use std::{collections::BTreeSet, ops::Range};

use abi::layout::PAGE_SIZE;

use crate::record::{Event, Flow, Kind, Rare};

/// A prologue with fewer instructions is replayed whole, and so is one whose sketch has more events.
const FEWEST_INSTRUCTIONS: u64 = 10_000_000;
const MOST_EVENTS: usize = 1 << 22;
const RECENT: usize = 1 << 12;

pub struct Sketch {
    events: Vec<Event>,
    pub instructions: u64,
    /// The last one, unless it is among `events`.
    running: Option<(u64, u8, u32, Flow)>,
    /// Twice the page, and one more for a write.
    used: BTreeSet<u64>,
    /// Some of those, each at its remainder.
    recent: Box<[u64; RECENT]>,
}

impl Default for Sketch {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            instructions: 0,
            running: None,
            used: BTreeSet::new(),
            recent: Box::new([u64::MAX; RECENT]),
        }
    }
}

impl Sketch {
    #[inline(always)]
    pub fn add(&mut self, event: &Event) {
        let is_new = match *event {
            Event::Instruction {
                address,
                length,
                rewritten,
                flow,
            } => {
                self.instructions += 1;
                self.running = Some((address, length, rewritten, flow));
                self.uses(address, length.into(), false) | self.uses(rewritten.into(), 1, false)
            }
            Event::Access {
                address,
                size,
                write,
            }
            | Event::Copy {
                address,
                size,
                write,
            } => self.uses(address, size, write),
            Event::Overhead { address, kind } => self.uses(address, 1, kind == Kind::Write),
            Event::Tick { .. } | Event::Note { .. } => false,
            Event::Rare(ref rare) => self.changes(rare),
        };
        if is_new {
            self.keep(event);
        }
    }

    pub fn finish(self) -> Option<Vec<Event>> {
        let pays = self.instructions >= FEWEST_INSTRUCTIONS && self.events.len() < MOST_EVENTS;
        pays.then_some(self.events)
    }

    #[cold]
    fn keep(&mut self, event: &Event) {
        if self.events.len() >= MOST_EVENTS {
            return;
        }
        if let Some((address, length, rewritten, flow)) = self.running.take() {
            self.events.push(Event::Instruction {
                address,
                length,
                rewritten,
                flow,
            });
        }
        if !matches!(event, Event::Instruction { .. }) {
            self.events.push(event.clone());
        }
    }

    /// Whether that is the first use of some page.
    #[inline(always)]
    fn uses(&mut self, address: u64, size: u32, write: bool) -> bool {
        let key = |address: u64| address / PAGE_SIZE * 2 + u64::from(write);
        let (first, last) = (
            key(address),
            key(address.saturating_add(size.max(1).into()) - 1),
        );
        (first != last || self.recent[first as usize % RECENT] != first) && self.note(first, last)
    }

    #[cold]
    fn note(&mut self, first: u64, last: u64) -> bool {
        self.recent[first as usize % RECENT] = first;
        let keys = (first..=last).step_by(2);
        keys.filter(|&key| self.used.insert(key)).count() > 0
    }

    /// Whether it is a change to memory.
    #[cold]
    fn changes(&mut self, rare: &Rare) -> bool {
        match rare {
            Rare::Map { range, .. }
            | Rare::Protect { range, .. }
            | Rare::Unmap(range)
            | Rare::Reset(range)
            | Rare::Install(range)
            | Rare::Clear(range)
            | Rare::Watch(range) => self.forget(range),
            Rare::Move { from, to } => [from, to].into_iter().for_each(|own| self.forget(own)),
            Rare::Exec => self.forget(&(0..u64::MAX)),
            Rare::Patch(_) => {}
            _ => return false,
        }
        true
    }

    fn forget(&mut self, range: &Range<u64>) {
        let keys = range.start / PAGE_SIZE * 2..range.end.max(range.start).div_ceil(PAGE_SIZE) * 2;
        for key in Vec::from_iter(self.used.range(keys).copied()) {
            self.used.remove(&key);
            self.recent[key as usize % RECENT] = u64::MAX;
        }
    }
}
