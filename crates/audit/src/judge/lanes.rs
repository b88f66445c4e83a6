//! Many replays of one recording at once.

use std::ops::Range;

use rayon::prelude::*;

use super::features::Features;
use crate::{
    Result, Target,
    digest::Digest,
    model::{Config, Replay, Seen, Sight},
    record::Event,
    report::Plot,
    sites::{Program, Prologue, Tracker},
};

/// One replay, and what is kept of its trace.
pub struct Lane {
    pub replay: Replay,
    pub kept: Kept,
}

#[derive(Default)]
pub struct Kept {
    /// The accesses in order, and the clocks of all events.
    pub order: Digest,
    pub clocks: Digest,
    pub accesses: u64,
    /// `order` after 1, 2, 4 and so on of them. Traces that differ in one differ as a whole.
    pub starts: Vec<Digest>,
    pub features: Option<Features>,
    pub plot: Option<Plot>,
}

impl Lane {
    pub fn new(config: &Config, kept: Kept) -> Self {
        let replay = Replay::new(config);
        Self { replay, kept }
    }

    fn feed(&mut self, Batch { events, parts }: &Batch) -> Result<()> {
        for (part, watched) in parts {
            self.replay.watch(*watched);
            self.replay
                .feed(&events[part.clone()], |seen| self.kept.add(seen))?;
        }
        Ok(())
    }
}

impl Kept {
    pub fn add(&mut self, seen: &[Seen]) {
        if let Some(plot) = &mut self.plot {
            plot.add(seen);
        }
        if let Some(features) = &mut self.features {
            return features.add(seen);
        }
        for seen in seen {
            if seen.kind.is_access() || seen.kind == Sight::Refill {
                self.order.add(seen.frame << 4 | seen.kind as u64);
                self.accesses += 1;
                if self.accesses.is_power_of_two() {
                    self.starts.push(self.order);
                }
            }
            // What a call says is judged apart.
            if !matches!(seen.kind, Sight::Argument | Sight::Reply) {
                self.clocks.add(seen.clock);
            }
        }
    }
}

/// Records `target` for `lanes`, whose observers watch the `window` of the instructions in scope.
/// They get the sketch of a `prologue` in its place, if it has one.
pub fn replay(
    target: &Target,
    (program, prologue): (&mut Program, Option<&Prologue>),
    window: Range<u64>,
    lanes: &mut [Lane],
) -> Result<()> {
    let sketched = prologue.and_then(|own| Some((own, own.sketch.as_ref()?)));
    let mut target = target.clone();
    target.subject.details = sketched.is_some();
    let mut run = target.start()?;
    let mut tracker = Tracker::new(program);
    let (mut batch, mut next, mut in_scope) = (Batch::default(), Batch::default(), 0);
    if let Some((prologue, sketch)) = sketched {
        prologue.skip(&mut run, &mut tracker)?;
        (batch.events, in_scope) = (sketch.clone(), prologue.instructions());
        batch.parts.push((0..sketch.len(), false));
    }
    loop {
        // The next batch is decoded while the lanes take this one.
        let (mut fed, is_last) = (Ok(()), in_scope >= window.end);
        let has_next = rayon::in_place_scope(|scope| -> Result<bool> {
            let feed = |lane: &mut Lane| lane.feed(&batch);
            let (fed, lanes) = (&mut fed, &mut *lanes);
            scope.spawn(move |_| *fed = lanes.par_iter_mut().with_max_len(1).try_for_each(feed));
            let has_next = !is_last && run.next_batch(&mut next.events)?;
            if has_next {
                next.divide(&mut tracker, &window, &mut in_scope);
            }
            Ok(has_next)
        });
        fed?;
        if is_last || lanes.iter().all(|lane| lane.replay.is_stopped()) {
            return Ok(());
        }
        if !has_next? {
            return run.finish().map(drop);
        }
        std::mem::swap(&mut batch, &mut next);
    }
}

#[derive(Default)]
struct Batch {
    events: Vec<Event>,
    /// Each comes with whether to watch it.
    parts: Vec<(Range<usize>, bool)>,
}

impl Batch {
    fn divide(&mut self, tracker: &mut Tracker, window: &Range<u64>, in_scope: &mut u64) {
        self.parts.clear();
        let (mut start, mut watched) = (0, false);
        for (index, event) in self.events.iter().enumerate() {
            let counts = tracker.follow(event);
            *in_scope += u64::from(counts && matches!(event, Event::Instruction { .. }));
            if watched != (counts && window.contains(in_scope)) {
                self.parts.push((start..index, watched));
                (start, watched) = (index, !watched);
            }
        }
        self.parts.push((start..self.events.len(), watched));
        self.parts.retain(|(part, _)| !part.is_empty());
    }
}
