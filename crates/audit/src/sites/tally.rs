//! Figures for each instruction of a run, for programs whose runs differ by chance.
//!
//! They are averages, so an instruction that merely runs more often does not stand out.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    program::Context,
    site::Site,
    step::{Source, Step},
};
use crate::{Result, digest::Digest, report::Cause};

/// Random halves of all values, for each of which an instruction's share is taken.
const HALVES: usize = 4;

/// Those shares, the first value, and the order.
type Figures = [f32; HALVES + 2];

/// The values that one instruction gave: where it went next, or which data it touched.
#[derive(Default)]
struct Values {
    count: u64,
    in_half: [u64; HALVES],
    first: u64,
    /// Depends on their order, and is zero while all are the same.
    order: i64,
    context: Context,
}

impl Values {
    fn add(&mut self, value: u64, context: Context) {
        let hash = Digest::of([value]);
        if self.count == 0 {
            (self.first, self.context) = (value, context);
        }
        self.count += 1;
        for (half, count) in self.in_half.iter_mut().enumerate() {
            *count += hash >> (32 + half) & 1;
        }
        if value != self.first {
            self.order += Digest::of([self.count, value]) as i64 >> 56;
        }
    }

    fn figures(&self) -> Figures {
        let mut figures = [self.order as f32; HALVES + 2];
        for (figure, &count) in figures.iter_mut().zip(&self.in_half) {
            *figure = count as f32 / self.count as f32;
        }
        figures[HALVES] = (Digest::of([self.first]) >> 40) as f32;
        figures
    }
}

/// Covers the instructions that every run executed. Where runs part is always one of them.
#[derive(Default)]
pub struct Tally {
    runs: usize,
    sites: BTreeMap<(u64, Cause), (Context, Vec<Figures>)>,
    /// For each secret, the instructions that all of its runs executed.
    reached: BTreeMap<usize, FxHashSet<u64>>,
}

impl Tally {
    pub fn add_run(&mut self, secret: usize, source: &mut impl Source) -> Result<()> {
        let mut values: FxHashMap<(u64, Cause), Values> = FxHashMap::default();
        let (mut steps, mut last) = (Vec::new(), Step::default());
        while source.read(&mut steps)? {
            for step in steps.drain(..) {
                let mut add = |at: Step, cause, value| {
                    let values = values.entry((at.address, cause)).or_default();
                    values.add(value, at.context);
                };
                // Where a return goes follows from the call.
                if last.address != 0 && step.depth >= last.depth {
                    add(last, Cause::Code, step.address);
                }
                if step.data != 0 {
                    add(step, Cause::Data, step.data.into());
                }
                last = step;
            }
        }
        let executed = FxHashSet::from_iter(values.keys().map(|key| key.0));
        (self.reached.entry(secret))
            .and_modify(|always| always.retain(|address| executed.contains(address)))
            .or_insert(executed);
        if self.runs == 0 {
            let empty = |(&key, values): (_, &Values)| (key, (values.context, Vec::new()));
            self.sites = values.iter().map(empty).collect();
        }
        self.runs += 1;
        self.sites.retain(|key, (_, runs)| {
            runs.extend(values.get(key).map(Values::figures));
            runs.len() == self.runs
        });
        Ok(())
    }

    /// The instructions that several secrets reach, but not all.
    pub fn partly_reached(&self) -> FxHashSet<u64> {
        let mut secrets: FxHashMap<u64, usize> = FxHashMap::default();
        for &address in self.reached.values().flatten() {
            *secrets.entry(address).or_default() += 1;
        }
        secrets.retain(|_, count| (2..self.reached.len()).contains(count));
        secrets.into_keys().collect()
    }

    pub fn reaches(&self, secret: usize, addresses: &FxHashSet<u64>) -> bool {
        (self.reached.get(&secret)).is_some_and(|own| !own.is_disjoint(addresses))
    }

    /// Forgets all other instructions.
    pub fn keep(&mut self, addresses: &FxHashSet<u64>) {
        self.sites.retain(|key, _| addresses.contains(&key.0));
        self.reached.clear();
    }

    /// From a tally for each secret, with equally many runs. Each site gets the runs of the first
    /// secret that reaches it, and then as many of the others that do, in turn.
    pub fn contrast(tallies: &[Self]) -> Self {
        let mut contrast = Self::default();
        for key in BTreeSet::from_iter(tallies.iter().flat_map(|own| own.sites.keys())) {
            let holders = Vec::from_iter(tallies.iter().filter_map(|own| own.sites.get(key)));
            if let [(context, fixed), others @ ..] = &holders[..]
                && !others.is_empty()
            {
                let pair = |run: usize| [fixed[run], others[run % others.len()].1[run]];
                let runs = (0..fixed.len()).flat_map(pair).collect();
                contrast.sites.insert(*key, (*context, runs));
            }
        }
        contrast
    }

    /// Each figure of each site that is not the same in all runs, with a value for each run.
    pub fn columns(&self) -> (Vec<Site>, Vec<Vec<f64>>) {
        let mut columns = (Vec::new(), Vec::new());
        for (&(address, cause), &(context, ref runs)) in &self.sites {
            for figure in (0..HALVES + 2).filter(|&i| runs.iter().any(|run| run[i] != runs[0][i])) {
                columns.0.push(Site {
                    address,
                    cause,
                    context,
                });
                columns
                    .1
                    .push(runs.iter().map(|run| run[figure].into()).collect());
            }
        }
        columns
    }
}
