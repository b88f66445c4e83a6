//! A whole run in memory, and where in it each part of the secret is worked on.

use std::io::Write;

use rustc_hash::FxHashMap;

use super::{
    Layout, Specimen,
    grid::pearson,
    view::{READ, View, Viewer, WRITE},
};
use crate::{
    Error, Result, Target,
    model::{Config, Replay},
    record::{Event, Rare, Subject},
};

/// 1.5 GiB.
const MAX_EVENTS: usize = 64 << 20;

/// An instruction's address, or one that is read.
type Landmark = (bool, u64);

pub struct Tape {
    events: Vec<Event>,
    /// The event that starts the program's main loop. A host that began earlier would only waste
    /// its exits.
    start: usize,
    /// For each landmark that every round of that loop passes once, the clock when it does.
    /// In the order of passing.
    passes: Vec<Vec<u64>>,
    /// The clock at each write.
    pub writes: Vec<u64>,
}

impl Tape {
    pub fn record(subject: &Subject, specimen: &Specimen, layout: &Layout) -> Result<Self> {
        let mut input = tempfile::NamedTempFile::new()?;
        input.write_all(&specimen.input)?;
        let target = Target::new(Subject {
            stdin: Some(input.path().into()),
            ..subject.clone()
        });
        let mut run = target.start()?;
        let (mut events, mut batch) = (Vec::new(), Vec::new());
        while run.next_batch(&mut batch)? {
            events.append(&mut batch);
            if events.len() > MAX_EVENTS {
                return Err(Error::new("the run is too long to keep in memory"));
            }
        }
        run.finish()?;

        let firsts = landmarks(&events, layout.parts / layout.parts_a_round);
        let start = firsts.first().map(|&(first, _)| first);
        let start = start
            .ok_or_else(|| Error::new("the program does not work through its input in one pass"))?;
        let start = events[..=start]
            .iter()
            .rposition(is_instruction)
            .unwrap_or(0);
        let order: FxHashMap<_, _> = firsts.iter().map(|first| first.1).zip(0..).collect();
        let (mut passes, mut writes, mut clock) = (vec![Vec::new(); order.len()], Vec::new(), 0);
        for event in &events[start..] {
            clock += u64::from(is_instruction(event));
            if let Some(&index) = landmark(event).and_then(|landmark| order.get(&landmark)) {
                passes[index].push(clock);
            } else if is_call(event, WRITE) {
                writes.push(clock);
            }
        }
        Ok(Self {
            events,
            start,
            passes,
            writes,
        })
    }

    /// The clock at which each part starts: the landmark after which the time to the next one
    /// follows the part's value best. This uses the truth, so it is for training alone.
    pub fn boundaries(&self, truth: &[f64], layout: &Layout) -> Vec<u64> {
        let places = layout.parts_a_round;
        let mut boundaries = vec![0; layout.parts];
        for place in 0..places {
            let values: Vec<f64> = truth.iter().copied().skip(place).step_by(places).collect();
            let fit = |index: &usize| {
                let next = self
                    .passes
                    .get(index + 1)
                    .map_or(&self.passes[0][1..], Vec::as_slice);
                let spans = next
                    .iter()
                    .zip(&self.passes[*index])
                    .map(|(&end, &start)| end as f64 - start as f64);
                pearson(&spans.collect::<Vec<_>>(), &values[..next.len()])
            };
            let best = (0..self.passes.len()).max_by(|a, b| fit(a).total_cmp(&fit(b)));
            for (round, &clock) in self.passes[best.unwrap_or(0)].iter().enumerate() {
                boundaries[round * places + place] = clock;
            }
        }
        boundaries.sort_unstable();
        boundaries
    }

    pub fn watch(&self, config: &Config) -> Result<View> {
        self.watch_for(config, usize::MAX)
    }

    /// Gives up soon after so many steps.
    pub fn watch_for(&self, config: &Config, steps: usize) -> Result<View> {
        let (mut replay, mut viewer) = (Replay::new(config), Viewer::new(config.observer));
        replay.watch(false);
        replay.feed(&self.events[..self.start], |_| {})?;
        replay.watch(true);
        for events in self.events[self.start..].chunks(1 << 16) {
            if viewer.steps() < steps {
                replay.feed(events, |seen| viewer.add(seen))?;
            }
        }
        Ok(viewer.finish(replay.summary()))
    }
}

/// What is passed exactly `rounds` times after the first read of the input, and goes on into the
/// second half of the run. Each comes with its first event, and they are in that order.
fn landmarks(events: &[Event], rounds: usize) -> Vec<(usize, Landmark)> {
    let reads_input = |event: &Event| match event {
        Event::Rare(rare) => {
            matches!(&**rare, Rare::SystemCall { number, on_host: Some(call) } if u64::from(*number) == READ && call.args[0] == 0)
        }
        _ => false,
    };
    let from = events.iter().position(reads_input).unwrap_or(0);
    let mut tallies = FxHashMap::<Landmark, (usize, usize, usize)>::default();
    for (index, event) in events.iter().enumerate().skip(from) {
        if let Some(landmark) = landmark(event) {
            let (count, _, last) = tallies.entry(landmark).or_insert((0, index, index));
            (*count, *last) = (*count + 1, index);
        }
    }
    let middle = from.midpoint(events.len());
    let regular = tallies
        .into_iter()
        .filter(|&(_, (count, _, last))| count == rounds && last > middle);
    let mut firsts: Vec<_> = regular
        .map(|(landmark, (_, first, _))| (first, landmark))
        .collect();
    firsts.sort_unstable();
    firsts
}

fn landmark(event: &Event) -> Option<Landmark> {
    match *event {
        Event::Instruction { address, .. } => Some((true, address)),
        Event::Access {
            address,
            write: false,
            ..
        } => Some((false, address)),
        _ => None,
    }
}

fn is_instruction(event: &Event) -> bool {
    matches!(event, Event::Instruction { .. })
}

fn is_call(event: &Event, call: u64) -> bool {
    matches!(event, Event::Rare(rare) if matches!(**rare, Rare::SystemCall { number, .. } if u64::from(number) == call))
}
