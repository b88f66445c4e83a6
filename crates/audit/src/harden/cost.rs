//! How often each candidate runs in its objects, and so what its cure would cost.
//!
//! Costs are estimates, in instructions of ordinary code that take as long: a third of a nanosecond each.

use std::ops::Range;

use abi::{
    layout::PAGE_SIZE,
    plan::{Cure, Object},
};
use rustc_hash::FxHashMap;

use super::candidates::Candidate;
use crate::record::{Event, Flow, Sieve};

/// To enter and leave a detour, and for a question to the runtime.
const DETOUR: u64 = 100;
const QUESTION: u64 = 20_000;
/// For one word of one page. Beyond so many pages, each misses the TLB once.
const LOAD: u64 = 6;
const STORE: u64 = 50;
const MISS: u64 = 15;
const TLB_PAGES: u64 = 1024;
/// For a page of a row, and for each 128 bytes of it. Those instructions overlap well.
const ROW: u64 = 10;
const ROW_STEP: u64 = 3;
/// To copy a page into the ORAM, and to read a piece from it, which also scans a word for each page.
const ORAM_PAGE: u64 = 120_000;
const ORAM_PIECE: u64 = 300_000;
const ORAM_SCAN: u64 = 2;
const PIECE: u64 = 1920;

const FILTER: usize = 1 << 16;

/// What one candidate did in one run.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub runs: u64,
    pub outside: u64,
    /// By sweeps, and through the ORAM.
    pub cost: u64,
    oram_cost: u64,
    /// The least and the most bytes of a call that were in an object.
    pub lengths: Option<[u64; 2]>,
    /// The start of the object that it used last.
    bound: u64,
}

/// A candidate that is running.
struct Running {
    index: usize,
    /// The calls that must return before it is done.
    depth: u32,
    /// The bytes that it has touched in one of its objects.
    touched: Option<(Range<u64>, Range<u64>)>,
}

pub struct Survey<'a> {
    candidates: &'a [Candidate],
    /// Spares most instructions a look at `indices`.
    filter: Box<[bool]>,
    indices: FxHashMap<u64, usize>,
    running: Option<Running>,
    pub usages: Vec<Usage>,
}

impl<'a> Survey<'a> {
    pub fn new(candidates: &'a [Candidate]) -> Self {
        let all = candidates.iter().enumerate();
        let detours = all.filter(|(_, own)| own.cure != Cure::OnePage);
        let indices = FxHashMap::from_iter(detours.map(|(index, own)| (own.address, index)));
        let mut filter: Box<[bool]> = vec![false; FILTER].into();
        (indices.keys()).for_each(|&address| filter[address as usize % FILTER] = true);
        Self {
            candidates,
            filter,
            indices,
            running: None,
            usages: vec![Usage::default(); candidates.len()],
        }
    }

    /// It passes all that matters until a candidate runs.
    pub fn sieve(&self) -> Sieve {
        Sieve::of_instructions(self.indices.keys().copied())
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    #[inline(always)]
    pub fn add(&mut self, event: &Event) {
        match *event {
            Event::Instruction { address, flow, .. }
                if self.running.is_some() || self.filter[address as usize % FILTER] =>
            {
                self.instruction(address, flow);
            }
            Event::Access {
                address,
                size,
                write,
            } if self.running.is_some() => {
                self.access(address..address.saturating_add(size.into()), write);
            }
            _ => {}
        }
    }

    fn instruction(&mut self, address: u64, flow: Flow) {
        if let Some(running) = self.running.as_mut().filter(|own| own.depth > 0) {
            running.depth += u32::from(flow == Flow::Call);
            running.depth -= u32::from(flow == Flow::Return);
            return;
        }
        if let Some(done) = self.running.take() {
            self.count(done);
        }
        self.running = self.indices.get(&address).map(|&index| Running {
            index,
            depth: matches!(self.candidates[index].cure, Cure::Call { .. }).into(),
            touched: None,
        });
    }

    fn access(&mut self, bytes: Range<u64>, write: bool) {
        let Some(running) = &mut self.running else {
            return;
        };
        let candidate = &self.candidates[running.index];
        let holds = |own: &&Range<u64>| own.contains(&bytes.start);
        let is_other = matches!(candidate.cure, Cure::Call { .. }) && write != candidate.stores;
        let Some(object) = candidate.objects.values().find(holds).filter(|_| !is_other) else {
            return;
        };
        let (_, touched) = running
            .touched
            .get_or_insert((object.clone(), bytes.clone()));
        // What does not join up is another operand, or the callee's own data.
        if bytes.start <= touched.end + PAGE_SIZE && touched.start <= bytes.end + PAGE_SIZE {
            *touched = touched.start.min(bytes.start)..touched.end.max(bytes.end);
        }
    }

    fn count(&mut self, Running { index, touched, .. }: Running) {
        let (candidate, usage) = (&self.candidates[index], &mut self.usages[index]);
        usage.runs += 1;
        usage.spend(DETOUR);
        let Some((object, bytes)) = touched else {
            let is_outside = !candidate.objects.is_empty();
            usage.outside += u64::from(is_outside);
            usage.spend(u64::from(is_outside) * QUESTION);
            return;
        };
        let pages = object.end.div_ceil(PAGE_SIZE) - object.start / PAGE_SIZE;
        let length = bytes.end - bytes.start;
        let (words, miss) = ((length + 14) / 8, u64::from(pages > TLB_PAGES) * MISS);
        let page = match (&candidate.cure, candidate.stores) {
            (Cure::Call { .. }, false) => ROW + length.div_ceil(128) * ROW_STEP + miss,
            (_, false) => words * LOAD + miss,
            (_, true) => words * (LOAD + STORE + miss),
        };
        let is_new = std::mem::replace(&mut usage.bound, object.start) != object.start;
        usage.spend(u64::from(is_new) * QUESTION);
        usage.cost += pages * page;
        usage.oram_cost += u64::from(is_new) * pages * ORAM_PAGE
            + length.div_ceil(PIECE) * (ORAM_PIECE + pages * ORAM_SCAN);
        usage.join_lengths(Some([length; 2]));
    }
}

impl Usage {
    /// What the ORAM would cost, if it can serve `candidate` and costs less than sweeps.
    pub fn by_oram(&self, candidate: &Candidate) -> Option<u64> {
        let reads = matches!(candidate.cure, Cure::Call { function, pointer, .. } if function.only_reads(pointer));
        // A heap is always written.
        let stays = !candidate.objects.contains_key(&Object::Heap);
        (reads && stays && self.oram_cost < self.cost).then_some(self.oram_cost)
    }

    fn spend(&mut self, cost: u64) {
        self.cost += cost;
        self.oram_cost += cost;
    }

    /// The more of two runs.
    pub fn join(&mut self, other: &Self) {
        self.runs = self.runs.max(other.runs);
        self.outside = self.outside.max(other.outside);
        self.cost = self.cost.max(other.cost);
        self.oram_cost = self.oram_cost.max(other.oram_cost);
        self.join_lengths(other.lengths);
    }

    fn join_lengths(&mut self, other: Option<[u64; 2]>) {
        let both = self.lengths.into_iter().chain(other);
        self.lengths = both.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
    }
}
