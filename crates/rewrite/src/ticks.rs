//! Decides where ticks go and what each one charges.
//!
//! Every landing pad ticks, so only paths of direct transfers need care here.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use abi::context::MAX_TICK_DISTANCE;

use crate::decode::Kind;
use crate::odds;
use crate::program::Program;

/// From this distance on, a place with dead flags is taken rather than risk a dearer tick.
const EARLY_DISTANCE: u32 = MAX_TICK_DISTANCE - 16;

/// How far a loop's tick may move from its head to find dead flags.
const MAX_SLIDE: usize = 16;

/// The most by which the two sides of a branch may differ in instructions to the next tick.
const MAX_IMBALANCE: f32 = 24.0;

/// The charge for entering another image, whose next tick is at an unknown distance.
const BRIDGE_CHARGE: f32 = 8.0;

pub struct Plan {
    /// Whether a tick precedes the instruction, however it is reached.
    pub ticks: Vec<bool>,
    expected: Vec<f32>,
}

impl Plan {
    /// `entry` is an instruction that must have a tick.
    pub fn new(program: &Program, live: &[bool], entry: Option<usize>) -> Self {
        let count = program.nodes.len();
        let mut ticks = vec![false; count];
        if let Some(entry) = entry {
            ticks[entry] = true;
        }
        let Walk { postorder, heads } = walk(program, &ticks);
        let postorder = (postorder.iter()).map(|run| (run.start as usize, run.end as usize - 1));
        let mut plan = Self {
            ticks,
            expected: vec![0.0; count],
        };
        let mut longest = vec![0u8; count];
        for head in (0..count).filter(|&index| heads[index]) {
            let place = slide(program, live, head);
            plan.ticks[place] = true;
            // A back edge asks for these before its head's turn.
            let way = straight(program, head).take_while(|&index| index != place);
            longest[head] = way.count() as u8;
            plan.expected[head] = longest[head].into();
        }

        for (first, last) in postorder.clone() {
            plan.even_out(program, live, last);
            plan.estimate(program, &heads, last);
            (first..last).rev().for_each(|index| plan.go_on(index));
        }
        for (first, last) in postorder {
            let onward = (plan.onward(program, last)).map(|to| to.map_or(0, |to| longest[to]));
            let mut distance = onward[0].max(onward[1]);
            plan.estimate(program, &heads, last);
            for index in (first..=last).rev() {
                distance += 1;
                longest[index] = distance;
                let limit = match live[index] {
                    true => MAX_TICK_DISTANCE,
                    false => EARLY_DISTANCE,
                };
                plan.ticks[index] |= u32::from(distance) >= limit;
                distance *= u8::from(!plan.ticks[index]);
                if index < last {
                    plan.go_on(index);
                }
            }
        }
        plan
    }

    /// The successors that are reached with no tick.
    fn onward(&self, program: &Program, index: usize) -> [Option<usize>; 2] {
        program.nodes[index]
            .successors()
            .map(|to| to.filter(|&to| !self.ticks[to]))
    }

    fn expected_onward(&self, program: &Program, index: usize) -> [f32; 2] {
        self.onward(program, index)
            .map(|to| to.map_or(0.0, |to| self.expected[to]))
    }

    /// Where a wrong guess at a branch would cost much, lets the longer side pay for itself.
    fn even_out(&mut self, program: &Program, live: &[bool], index: usize) {
        let [Some(next), Some(target)] = program.nodes[index].successors() else {
            return;
        };
        let [after_next, after_target] = self.expected_onward(program, index);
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
            self.ticks[place] |= !live[place];
        }
    }

    /// The estimate for an instruction within a run.
    fn go_on(&mut self, index: usize) {
        let next = self.expected[index + 1];
        self.expected[index] = if self.ticks[index + 1] {
            1.0
        } else {
            1.0 + next
        };
    }

    fn estimate(&mut self, program: &Program, heads: &[bool], index: usize) {
        let [next, target] = self.expected_onward(program, index);
        self.expected[index] = match program.nodes[index].kind {
            Kind::Branch | Kind::CountBranch => {
                1.0 + next + (target - next) * odds::taken(program, index, heads)
            }
            Kind::Bridge(_) => BRIDGE_CHARGE,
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

struct Walk {
    /// Runs, which control enters only at the first instruction and leaves only at the last.
    /// Successors come before their predecessors, but for back edges.
    postorder: Vec<Range<u32>>,
    /// The targets of back edges. Every cycle has one.
    heads: Vec<bool>,
}

/// A depth-first search that ignores edges into `cut`.
fn walk(program: &Program, cut: &[bool]) -> Walk {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        New,
        Open,
        Done,
    }
    let count = program.nodes.len();
    let mut walk = Walk {
        postorder: Vec::with_capacity(count / 3),
        heads: vec![false; count],
    };
    let starts = starts_of_runs(program);
    let mut visits = vec![Visit::New; count];
    let mut stack = Vec::new();
    for root in (0..count).filter(|&index| starts[index]) {
        let mut entered = Some(root).filter(|&root| visits[root] == Visit::New);
        loop {
            // The first edge is looked at on the way down, and the second on the way up.
            let ((at, end), edge) = match (entered, stack.last()) {
                (Some(at), _) => {
                    visits[at] = Visit::Open;
                    let more = starts[at + 1..].iter().take_while(|&&starts| !starts);
                    let run = (at, at + 1 + more.count());
                    stack.push(run);
                    (run, 0)
                }
                (None, Some(&top)) => (top, 1),
                (None, None) => break,
            };
            let to = program.nodes[end - 1].successors()[edge].filter(|&to| !cut[to]);
            if let Some(to) = to.filter(|&to| visits[to] == Visit::Open) {
                walk.heads[to] = true;
            }
            entered = to.filter(|&to| visits[to] == Visit::New);
            if entered.is_none() && edge == 1 {
                visits[at] = Visit::Done;
                walk.postorder.push(at as u32..end as u32);
                stack.pop();
            }
        }
    }
    walk
}

fn starts_of_runs(program: &Program) -> Vec<bool> {
    let mut starts = vec![false; program.nodes.len() + 1];
    starts[0] = true;
    for (index, node) in program.nodes.iter().enumerate() {
        let successors = node.successors();
        if successors[0] != Some(index + 1) || node.kind.has_target() {
            starts[index + 1] = true;
            (successors.into_iter().flatten()).for_each(|to| starts[to] = true);
        }
    }
    starts
}
