//! A run as a stream of instructions in scope.

use std::mem;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    atlas::{Atlas, Region},
    outline::Outline,
    program::Program,
    prologue::{Exposure, Mark, Prologue},
    sketch::Sketch,
    step::{Source, Step},
    tracker::Tracker,
    turns::Turns,
};
use crate::{
    Result, Run, Target,
    digest::Digest,
    granularity::{Granularity, PAGE_BITS, span},
    record::{Event, Rare, Sieve},
};

pub struct Steps<'a> {
    run: Run<'a>,
    /// Those that are yet to be read.
    events: Vec<Event>,
    tracker: Tracker<'a>,
    atlas: Atlas,
    /// For each page, a bit for each line that a step has written.
    written: FxHashMap<u64, u64>,
    bits: u32,
    /// Steps that it has yielded.
    given: u64,
    /// The last instruction, whose accesses may still follow.
    open: Option<Step>,
    /// Whether the running thread is in a stretch of the scope, and the others that are.
    is_in_stretch: bool,
    in_stretch: FxHashSet<u32>,
    turns: Turns,
    outline: Outline,
    ended: bool,
}

impl<'a> Steps<'a> {
    pub fn start(
        target: &'a Target,
        program: &'a mut Program,
        granularity: Granularity,
    ) -> Result<Self> {
        Ok(Self {
            run: target.start()?,
            events: Vec::new(),
            tracker: Tracker::new(program),
            atlas: Atlas::default(),
            written: FxHashMap::default(),
            bits: granularity.bits(),
            given: 0,
            open: None,
            is_in_stretch: false,
            in_stretch: FxHashSet::default(),
            turns: Turns::default(),
            outline: Outline::default(),
            ended: false,
        })
    }

    /// Reads a new run up to its first sight of the secret, and yields no step of that part.
    pub fn read_prologue(&mut self, exposure: &Exposure) -> Result<Option<Prologue>> {
        let (mut mark, mut sketch) = (Mark::default(), Sketch::default());
        *self.run.recording().sieve() = self.tracker.takes_everything().then(Sieve::of_first_uses);
        while self.run.next_batch(&mut self.events)? {
            if let Some(sieve) = self.run.recording().sieve() {
                sketch.instructions += sieve.dropped;
                self.outline.instructions += mem::take(&mut sieve.dropped);
            }
            for (index, event) in self.events.iter().enumerate() {
                let is_in_scope = self.tracker.follow(event);
                self.outline.instructions +=
                    u64::from(is_in_scope && matches!(event, Event::Instruction { .. }));
                sketch.add(event);
                let Event::Rare(rare) = event else { continue };
                mark.add(rare);
                self.atlas.follow(rare, 0, self.tracker.context());
                self.atlas.settle();
                if is_in_scope {
                    self.outline.add(rare, self.tracker.context());
                }
                if exposure.is_at(rare) {
                    self.events.drain(..=index);
                    *self.run.recording().sieve() = None;
                    return Ok(Some(Prologue {
                        mark,
                        standing: self.tracker.now.clone(),
                        atlas: self.atlas.clone(),
                        outline: self.outline.clone(),
                        sketch: sketch.finish(),
                    }));
                }
            }
        }
        Ok(None)
    }

    /// Takes a new run to the end of what an earlier one has read.
    pub fn skip(&mut self, prologue: &Prologue) -> Result<()> {
        prologue.skip(&mut self.run, &mut self.tracker)?;
        (self.atlas, self.outline) = (prologue.atlas.clone(), prologue.outline.clone());
        Ok(())
    }

    /// Reads what is left of the run.
    pub fn finish(mut self) -> Result<Outline> {
        let mut rest = Vec::new();
        while !self.ended && self.read(&mut rest)? {
            rest.clear();
        }
        self.outline.children = self.tracker.now.children;
        self.outline.is_cut = self.run.recording().has_left_child();
        self.outline.path.clear();
        self.outline.output = self.run.finish()?.stdout_hash;
        Ok(self.outline)
    }
}

impl Source for Steps<'_> {
    fn read(&mut self, steps: &mut Vec<Step>) -> Result<bool> {
        if self.ended {
            return self.turns.release(steps);
        }
        let (before, mut sorted) = (steps.len(), steps.len());
        if self.events.is_empty() && !self.run.next_batch(&mut self.events)? {
            self.ended = true;
            steps.extend(self.open.take());
            self.turns.sort(self.tracker.thread(), steps, sorted)?;
            return Ok(true);
        }
        let outline = &mut self.outline;
        for event in &self.events {
            let thread = self.tracker.thread();
            let is_in_scope = self.tracker.follow(event);
            if let Event::Rare(rare) = event {
                if let Rare::Thread(next) = **rare {
                    steps.extend(self.open.take());
                    self.in_stretch.extend(self.is_in_stretch.then_some(thread));
                    self.is_in_stretch = self.in_stretch.remove(&next);
                }
                self.turns.sort(thread, steps, sorted)?;
                sorted = steps.len();
                let now = self.given + (steps.len() - before) as u64;
                self.atlas.follow(rare, now, self.tracker.context());
            }
            if !is_in_scope {
                if mem::take(&mut self.is_in_stretch) {
                    steps.extend(self.open.take().into_iter().chain([Step::default()]));
                }
                continue;
            }
            match *event {
                Event::Instruction {
                    address,
                    length,
                    rewritten,
                    ..
                } => {
                    let step = Step {
                        address,
                        depth: self.tracker.depth(),
                        context: self.tracker.context(),
                        ..Step::default()
                    };
                    if let Some(last) = self.open.replace(step) {
                        steps.push(last);
                    }
                    self.is_in_stretch = true;
                    outline.instructions += 1;
                    outline.add_finer(address, length.into());
                    outline
                        .addresses
                        .add(span(address, length.into(), self.bits));
                    let moved = u64::from(rewritten >> PAGE_BITS) << 36;
                    outline
                        .replayed
                        .add(span(address, length.into(), PAGE_BITS) ^ moved);
                }
                Event::Access {
                    address,
                    size,
                    write,
                } => {
                    if write {
                        *self.written.entry(address >> PAGE_BITS).or_default() |= line_bit(address);
                    }
                    let kind = u64::from(write) << 63;
                    let fine = span(address, size, self.bits) ^ kind;
                    let coarse = span(address, size, PAGE_BITS) ^ kind;
                    outline.addresses.add(!fine);
                    outline.replayed.add(!coarse);
                    outline.add_finer(address, size);
                    if let Some(step) = &mut self.open {
                        if step.touched == 0 {
                            step.touched = address;
                        }
                        step.data = fold(step.data, fine);
                        step.pages = fold(step.pages, coarse);
                    }
                }
                Event::Overhead { address, .. } => outline.replayed.add(address >> PAGE_BITS),
                Event::Tick { instructions } => outline.replayed.add(instructions.into()),
                Event::Copy { address, size, .. } => {
                    outline.replayed.add(span(address, size, PAGE_BITS));
                }
                Event::Note { page } => outline.replayed.add(page),
                Event::Rare(ref rare) => outline.add(rare, self.tracker.context()),
            }
        }
        self.events.clear();
        self.turns.sort(self.tracker.thread(), steps, sorted)?;
        self.given += (steps.len() - before) as u64;
        Ok(true)
    }

    fn region(&self, step: u64, address: u64) -> Option<Region> {
        self.atlas.region(step, address)
    }

    fn clock(&self, yielded: u64) -> u64 {
        self.turns.clock(yielded)
    }

    fn is_unwritten(&self, address: u64) -> bool {
        (self.written.get(&(address >> PAGE_BITS)))
            .is_none_or(|lines| lines & line_bit(address) == 0)
    }
}

#[inline(always)]
fn line_bit(address: u64) -> u64 {
    1 << (address / 64 % 64)
}

#[inline(always)]
fn fold(hash: u32, word: u64) -> u32 {
    (Digest::of([hash.into(), word]) >> 32) as u32
}
