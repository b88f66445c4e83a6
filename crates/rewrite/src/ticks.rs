//! Decides where ticks go and what each one charges.
//!
//! Every landing pad ticks, so only paths of direct transfers need care here.

use alloc::{vec, vec::Vec};

use abi::context::MAX_TICK_DISTANCE;

use crate::decode::Kind;
use crate::program::Program;
use crate::runs::{Run, Runs};

/// From this distance on, a place with dead flags is taken rather than risk a dearer tick.
const EARLY_DISTANCE: u32 = MAX_TICK_DISTANCE - 16;

/// How far a loop's tick may move from its head to find dead flags.
const MAX_SLIDE: usize = 16;

/// The most by which the two sides of a branch may differ in instructions to the next tick.
const MAX_IMBALANCE: f32 = 24.0;

/// The charge for entering another image, whose next tick is at an unknown distance.
const BRIDGE_CHARGE: f32 = 8.0;

pub struct Ticks {
    /// Whether a tick precedes the instruction, however it is reached.
    pub before: Vec<bool>,
    expected: Vec<f32>,
}

impl Ticks {
    /// `entry` is an instruction that starts a run, and must have a tick.
    pub fn new(program: &Program, live: &[bool], entry: Option<usize>) -> Self {
        let count = program.nodes.len();
        let mut before = vec![false; count];
        if let Some(entry) = entry {
            before[entry] = true;
        }
        let runs = Runs::new(program, entry);
        let mut ticks = Self {
            before,
            expected: vec![0.0; count],
        };
        let mut longest = vec![0u8; count];
        for head in (0..count).filter(|&index| runs.heads[index]) {
            let place = slide(program, live, head);
            ticks.before[place] = true;
            // A back edge asks for these before its head's turn.
            let way = straight(program, head).take_while(|&index| index != place);
            longest[head] = way.count() as u8;
            ticks.expected[head] = longest[head].into();
        }

        for run in &runs.postorder {
            ticks.even_out(program, live, run);
            ticks.estimate(&runs, run);
            (run.first..run.last)
                .rev()
                .for_each(|index| ticks.go_on(index as usize));
        }
        for run in &runs.postorder {
            let (first, last) = (run.first as usize, run.last as usize);
            let onward = ticks.onward(run).map(|to| to.map_or(0, |to| longest[to]));
            let mut distance = onward[0].max(onward[1]);
            ticks.estimate(&runs, run);
            for index in (first..=last).rev() {
                distance += 1;
                longest[index] = distance;
                let limit = match live[index] {
                    true => MAX_TICK_DISTANCE,
                    false => EARLY_DISTANCE,
                };
                ticks.before[index] |= u32::from(distance) >= limit;
                distance *= u8::from(!ticks.before[index]);
                if index < last {
                    ticks.go_on(index);
                }
            }
        }
        ticks
    }

    /// The successors that are reached with no tick.
    fn onward(&self, run: &Run) -> [Option<usize>; 2] {
        run.successors().map(|to| to.filter(|&to| !self.before[to]))
    }

    fn expected_onward(&self, run: &Run) -> [f32; 2] {
        self.onward(run)
            .map(|to| to.map_or(0.0, |to| self.expected[to]))
    }

    /// Where a wrong guess at a branch would cost much, lets the longer side pay for itself.
    fn even_out(&mut self, program: &Program, live: &[bool], run: &Run) {
        let [Some(next), Some(target)] = run.successors() else {
            return;
        };
        let [after_next, after_target] = self.expected_onward(run);
        if (after_next - after_target).abs() > MAX_IMBALANCE {
            let place = slide(
                program,
                live,
                if after_next > after_target {
                    next
                } else {
                    target
                },
            );
            self.before[place] |= !live[place];
        }
    }

    /// The estimate for an instruction within a run.
    fn go_on(&mut self, index: usize) {
        let next = self.expected[index + 1];
        self.expected[index] = if self.before[index + 1] {
            1.0
        } else {
            1.0 + next
        };
    }

    fn estimate(&mut self, runs: &Runs, run: &Run) {
        let [next, target] = self.expected_onward(run);
        self.expected[run.last as usize] = match run.kind {
            Kind::Branch | Kind::CountBranch => 1.0 + next + (target - next) * runs.odds(run),
            Kind::Bridge => BRIDGE_CHARGE,
            _ => 1.0 + next + target,
        };
    }

    /// The expected number of instructions from this one to the next tick.
    pub fn instructions(&self, index: usize) -> u32 {
        (self.expected[index] + 0.5) as u32
    }
}

/// The first place with dead flags that every path from `head` passes, or else `head`.
fn slide(program: &Program, live: &[bool], head: usize) -> usize {
    let mut places = straight(program, head).take(MAX_SLIDE);
    places.find(|&index| !live[index]).unwrap_or(head)
}

/// The instructions that every path from `start` begins with.
fn straight(program: &Program, start: usize) -> impl Iterator<Item = usize> {
    core::iter::successors(Some(start), |&index| {
        let node = &program.nodes[index];
        node.successors()[0].filter(|_| !node.kind.has_target())
    })
}
