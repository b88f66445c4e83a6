//! A run that can be watched again and again.

use std::io::Write;

use abi::settings::{Preset, Settings};
use tempfile::NamedTempFile;

use super::{
    Layout, Specimen,
    landmarks::{Landmark, Rounds},
    view::{READ, View, Viewer, WRITE},
};
use crate::{
    Error, Result, Target,
    model::{Config, Observer, Replay, Seen, Sight, Vm},
    record::{Event, Rare, Subject},
    witness::{Cue, Witness},
};

/// 1.5 GiB.
const MAX_EVENTS: usize = 64 << 20;

pub struct Tape {
    source: Source,
    pub rounds: Rounds,
    /// The clock at each write.
    pub writes: Vec<u64>,
}

/// Each says where the program's main loop starts.
enum Source {
    Recorded {
        events: Vec<Event>,
        start: usize,
    },
    /// The program runs again for each watch, in a VM, and keeps the same clock.
    Witnessed {
        target: Box<Target>,
        start: u64,
        _input: NamedTempFile,
    },
}

impl Tape {
    pub fn record(
        subject: &Subject,
        specimen: &Specimen,
        layout: &Layout,
        vm: Option<Vm>,
    ) -> Result<Self> {
        let mut input = NamedTempFile::new()?;
        input.write_all(&specimen.input)?;
        let target = Target::new(Subject {
            stdin: Some(input.path().into()),
            ..subject.clone()
        });
        match vm {
            Some(vm) => Self::witnessed(target, input, layout, vm),
            None => Self::recorded(&target, layout),
        }
    }

    fn recorded(target: &Target, layout: &Layout) -> Result<Self> {
        let mut run = target.start()?;
        let (mut events, mut batch) = (Vec::new(), Vec::new());
        while run.next_batch(&mut batch)? {
            events.append(&mut batch);
            if events.len() > MAX_EVENTS {
                return Err(Error::new("the run is too long to keep in memory"));
            }
        }
        run.finish()?;

        let from = events.iter().position(reads_input).unwrap_or(0);
        let timed = events[from..].iter().scan(0, |clock, event| {
            *clock += u64::from(matches!(event, Event::Instruction { .. }));
            Some((*clock, event))
        });
        let marks = timed
            .clone()
            .filter_map(|(clock, event)| Some((clock, landmark(event)?)));
        let (rounds, start) = Rounds::find(marks, layout)?;
        let writes = timed
            .clone()
            .filter(|&(clock, event)| clock > start && is_call(event, WRITE));
        let writes = writes.map(|(clock, _)| clock - start).collect();
        let start = from + timed.take_while(|&(clock, _)| clock <= start).count();
        Ok(Self {
            source: Source::Recorded { events, start },
            rounds,
            writes,
        })
    }

    fn witnessed(target: Target, input: NamedTempFile, layout: &Layout, vm: Vm) -> Result<Self> {
        let mut bare = Settings::default();
        bare.preset = Preset::None;
        let calm = Config::new(Some(bare), Observer::AccessedBits).in_vm(vm);
        let witness = Witness {
            tells_truth: true,
            ..Witness::new(&calm, Cue::Input)?
        };
        let mut writes = Vec::new();
        let testimony = witness.run(&target, |seen| {
            let is_write = |seen: &&Seen| (seen.kind, seen.frame) == (Sight::Call, WRITE);
            writes.extend(seen.iter().filter(is_write).map(|seen| seen.clock));
            Ok(())
        })?;
        let marks = testimony
            .truth
            .iter()
            .map(|truth| (truth.clock, (truth.is_fetch, truth.address)));
        let (rounds, start) = Rounds::find(marks, layout)?;
        let end = testimony.totals.instructions;
        writes.retain(|clock| (start + 1..end).contains(clock));
        Ok(Self {
            source: Source::Witnessed {
                target: target.into(),
                start,
                _input: input,
            },
            rounds,
            writes: writes.iter().map(|clock| clock - start).collect(),
        })
    }

    pub fn watch(&self, config: &Config) -> Result<View> {
        self.watch_for(config, usize::MAX)
    }

    /// Keeps little more than so many steps.
    pub fn watch_for(&self, config: &Config, steps: usize) -> Result<View> {
        match &self.source {
            Source::Recorded { events, start } => replay(events.split_at(*start), config, steps),
            Source::Witnessed { target, start, .. } => witness(target, *start, config, steps),
        }
    }
}

fn replay((before, after): (&[Event], &[Event]), config: &Config, steps: usize) -> Result<View> {
    let (mut replay, mut viewer) = (Replay::new(config), Viewer::new(config.observer));
    let is_instruction = |&index: &usize| matches!(before[index], Event::Instruction { .. });
    let led = (0..before.len()).rev().filter(is_instruction);
    let (lead, start) = (1..=config.lead)
        .zip(led)
        .last()
        .unwrap_or((0, before.len()));
    replay.watch(false);
    replay.feed(&before[..start], |_| {})?;
    replay.watch(true);
    replay.feed(&before[start..], |_| {})?;
    for events in after.chunks(1 << 16) {
        if viewer.steps() < steps {
            replay.feed(events, |seen| viewer.add(seen))?;
        }
    }
    let mut view = viewer.finish(replay.summary());
    view.steps.iter_mut().for_each(|step| step.clock -= lead);
    Ok(view)
}

fn witness(target: &Target, start: u64, config: &Config, steps: usize) -> Result<View> {
    let (mut witness, mut viewer) = (
        Witness::new(config, Cue::Input)?,
        Viewer::new(config.observer),
    );
    witness.phases[0].0 = start;
    let testimony = witness.run(target, |seen| {
        if viewer.steps() < steps {
            viewer.add(seen);
        }
        Ok(())
    })?;
    let mut view = viewer.finish(testimony.summary());
    // What the kernel writes after the program's last instruction is none of the program's output.
    let end = testimony.totals.instructions;
    view.steps
        .retain(|step| step.clock < end || !step.is_call());
    view.steps.iter_mut().for_each(|step| step.clock -= start);
    Ok(view)
}

fn reads_input(event: &Event) -> bool {
    match event {
        Event::Rare(rare) => {
            matches!(&**rare, Rare::SystemCall { number, forwarded: Some(call) } if u64::from(*number) == READ && call.args[0] == 0)
        }
        _ => false,
    }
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

fn is_call(event: &Event, call: u64) -> bool {
    matches!(event, Event::Rare(rare) if matches!(**rare, Rare::SystemCall { number, .. } if u64::from(number) == call))
}
