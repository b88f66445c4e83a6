//! Audits a program that behaves the same whenever its secret is the same.

use std::{cmp::Reverse, collections::HashSet, hash::Hash};

use abi::calls::Sysno;

use super::Judge;
use crate::{
    Result,
    report::Verdict,
    sites::{Diff, Gaps, Granularity, Outline, Sites, Spool, Steps, findings},
};

/// Observers start this many instructions before runs first differ, as a host would that has
/// profiled the program. An alarm raised earlier would only hide what follows.
const LEAD: u64 = 64;
/// Gaps that all runs together may list, which bounds memory.
const MOST_GAPS: usize = 1 << 19;

impl Judge<'_> {
    pub(super) fn compare_runs(&mut self) -> Result<()> {
        let Some((mut spool, first)) = self.record_first()? else {
            return Ok(());
        };
        let mut diff = Diff::default();
        let mut outlines = vec![first];
        let mut first_call = None;
        let mut open = Vec::new();
        for secret in 1..self.secrets.len() {
            let mut gaps = self.whole_run();
            let mut outline = self.compare(&mut spool, secret, &mut gaps, &mut diff)?;
            open.push((secret, gaps));
            let found = first_difference(&outlines[0], &outline);
            first_call = first_call.into_iter().chain(found).min();
            outline.first_calls = Vec::new();
            outlines.push(outline);
        }
        outlines[0].first_calls.clear();
        self.check_coverage(&outlines);
        self.report.addresses = verdict(outlines.iter().map(|outline| outline.addresses));
        let finer = Granularity::ALL[1..].iter().enumerate();
        for (index, granularity) in finer.skip(self.audit.granularity as usize) {
            let differs = verdict(outlines.iter().map(|outline| outline.finer[index])).leaks;
            self.report.finer.insert(granularity.name(), differs);
        }
        drop(spool);
        let hidden = match self.report.addresses.leaks {
            true => self.compare_behind_branches(open)?,
            false => Sites::default(),
        };
        self.name_sites(&diff.sites, &hidden);

        self.report.length = verdict(outlines.iter().map(|outline| outline.instructions));
        self.report.calls = verdict(outlines.iter().map(|outline| outline.calls));
        self.describe(&outlines);
        self.report.first_differing_call = first_call.map(|(_, number)| {
            Sysno::new(number as usize).map_or_else(|| number.to_string(), |call| call.to_string())
        });

        // One secret stands for all that the model cannot tell from it.
        let mut known = HashSet::new();
        let lines = |outline: &Outline| self.audit.replays_lines().then_some(outline.addresses);
        let fresh =
            |&secret: &usize| known.insert((outlines[secret].replayed, lines(&outlines[secret])));
        let classes: Vec<usize> = (0..outlines.len()).filter(fresh).collect();
        let start = diff.agreed.unwrap_or(0).saturating_sub(LEAD);
        let end = self.report.instructions[1];
        self.observe(&classes, start..end)
    }

    pub(super) fn describe(&mut self, outlines: &[Outline]) {
        let range = |figure: fn(&Outline) -> u64| {
            let figures = || outlines.iter().map(figure);
            [figures().min(), figures().max()].map(Option::unwrap_or_default)
        };
        self.report.instructions = range(|outline| outline.instructions);
        self.report.call_counts = range(|outline| outline.call_count);
    }

    /// Records the first secret, and checks that a second run is the same. `None` if it is not.
    fn record_first(&mut self) -> Result<Option<(Spool, Outline)>> {
        let mut control = Diff::default();
        // The very first run may differ because it creates files that later runs find.
        for _ in 0..2 {
            let (mut spool, first) = self.record(0)?;
            control = Diff::default();
            let again = self.compare(&mut spool, 0, &mut self.whole_run(), &mut control)?;
            let trace = |run: &Outline| (run.addresses, run.replayed, run.calls);
            if trace(&first) == trace(&again) {
                return Ok(Some((spool, first)));
            }
        }
        let found = findings(&self.program, &control.sites, &Sites::default());
        let place = found.first().map(|found| format!(", at {}", found.place));
        self.doubt(format!(
            "the program is not deterministic: two runs on one secret differ{}; \
             --fresh-random compares distributions instead",
            place.unwrap_or_default()
        ));
        Ok(None)
    }

    /// Compares what the first run never did. Each run in turn is the reference for those that went
    /// one of its ways, until no two have a way in common that is still `open`. Runs that agree with
    /// one reference agree with each other, so this finds what comparing all pairs would.
    fn compare_behind_branches(&mut self, mut open: Vec<(usize, Gaps)>) -> Result<Sites> {
        let mut diff = Diff::default();
        loop {
            open.retain(|(_, gaps)| !gaps.is_empty());
            // The longest way through a loop serves for all shorter ones.
            open.sort_by_cached_key(|(secret, gaps)| (gaps.steps(), Reverse(*secret)));
            let Some((reference, own)) = open.pop() else {
                return Ok(diff.sites);
            };
            let ways = own.ways();
            let peers = Vec::from_iter(open.iter_mut().filter(|(_, gaps)| gaps.meet(&ways)));
            if !peers.is_empty() {
                let (mut spool, _) = self.record(reference)?;
                for (secret, gaps) in peers {
                    self.compare(&mut spool, *secret, gaps, &mut diff)?;
                }
            }
        }
    }

    fn whole_run(&self) -> Gaps {
        Gaps::whole((MOST_GAPS / self.secrets.len()).max(16))
    }

    fn record(&mut self, secret: usize) -> Result<(Spool, Outline)> {
        let target = self.prepare("recording", secret, 0)?.with_details();
        let recorded = Steps::start(&target, &mut self.program, self.audit.granularity)
            .and_then(|mut steps| Ok((Spool::of(&mut steps)?, steps.finish()?)));
        self.blame(secret, recorded)
    }

    fn compare(
        &mut self,
        reference: &mut Spool,
        secret: usize,
        gaps: &mut Gaps,
        diff: &mut Diff,
    ) -> Result<Outline> {
        let target = self.prepare("comparing", secret, 0)?.with_details();
        let granularity = self.audit.granularity;
        let outline =
            Steps::start(&target, &mut self.program, granularity).and_then(|mut steps| {
                diff.compare(
                    &mut reference.rewind()?,
                    (secret, &mut steps),
                    gaps,
                    granularity,
                )?;
                steps.finish()
            });
        self.blame(secret, outline)
    }
}

/// A host that sees `traces` sorts the secrets into as many classes as there are different ones.
pub fn verdict<T: Eq + Hash>(traces: impl Iterator<Item = T>) -> Verdict {
    let classes = traces.collect::<HashSet<T>>().len();
    Verdict {
        leaks: classes > 1,
        bits: (classes.max(1) as f64).log2(),
        p: None,
    }
}

/// The index and number of the first call that differs.
fn first_difference(a: &Outline, b: &Outline) -> Option<(usize, u32)> {
    let (a, b) = (&a.first_calls, &b.first_calls);
    let index = (0..a.len().max(b.len())).find(|&index| a.get(index) != b.get(index))?;
    Some((index, a.get(index).or(b.get(index))?.0))
}
