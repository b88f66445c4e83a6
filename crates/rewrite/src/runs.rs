//! A program's direct transfers as a graph of runs, in depth-first order.

use alloc::{vec, vec::Vec};

use iced_x86::ConditionCode;

use crate::decode::Kind;
use crate::program::{Edge, Program};

/// Instructions that control enters only at the first, and leaves only at the last. It has all that
/// matters of that one, since to look at it again would miss the caches.
#[derive(Clone, Copy)]
pub struct Run {
    pub first: u32,
    pub last: u32,
    pub kind: Kind,
    condition: ConditionCode,
    successors: [Edge; 2],
}

pub struct Runs {
    /// Successors come before their predecessors, but for back edges.
    pub postorder: Vec<Run>,
    /// For each instruction, whether a back edge leads there. Every cycle has one.
    pub heads: Vec<bool>,
}

impl Run {
    pub fn successors(&self) -> [Option<usize>; 2] {
        self.successors.map(Edge::get)
    }
}

impl Runs {
    /// It ignores edges into `cut`.
    pub fn new(program: &Program, cut: Option<usize>) -> Self {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            New,
            Open,
            Done,
        }
        let (count, starts) = (program.nodes.len(), starts(program));
        let mut runs = Self {
            postorder: Vec::with_capacity(count / 3),
            heads: vec![false; count],
        };
        let mut visits = vec![Visit::New; count];
        let mut stack = Vec::new();
        for root in (0..count).filter(|&index| starts[index]) {
            let mut entered = Some(root).filter(|&root| visits[root] == Visit::New);
            loop {
                // The first edge is looked at on the way down, and the second on the way up.
                let (run, edge) = match (entered, stack.last()) {
                    (Some(first), _) => {
                        let run = run_from(program, &starts, first);
                        visits[first] = Visit::Open;
                        stack.push(run);
                        (run, 0)
                    }
                    (None, Some(&top)) => (top, 1),
                    (None, None) => break,
                };
                let to = run.successors[edge].get().filter(|&to| cut != Some(to));
                if let Some(to) = to.filter(|&to| visits[to] == Visit::Open) {
                    runs.heads[to] = true;
                }
                entered = to.filter(|&to| visits[to] == Visit::New);
                if entered.is_none() && edge == 1 {
                    visits[run.first as usize] = Visit::Done;
                    runs.postorder.push(run);
                    stack.pop();
                }
            }
        }
        runs
    }

    /// Guesses how often the branch that ends `run` is taken. Loops tend to go on, values tend to
    /// differ, and compilers let the likely side fall through.
    pub fn odds(&self, run: &Run) -> f32 {
        let is_back = |target: usize| target <= run.last as usize;
        match run.successors[1].get() {
            Some(target) if is_back(target) && self.heads[target] => 0.9,
            Some(target) if is_back(target) || self.heads[target] => 0.6,
            _ if run.condition == ConditionCode::e => 0.3,
            _ => 0.4,
        }
    }
}

fn starts(program: &Program) -> Vec<bool> {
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

fn run_from(program: &Program, starts: &[bool], first: usize) -> Run {
    let last = first + starts[first + 1..].iter().take_while(|&&is| !is).count();
    let node = &program.nodes[last];
    Run {
        first: first as u32,
        last: last as u32,
        kind: node.kind,
        condition: node.condition,
        successors: node.successors().map(Edge::new),
    }
}
