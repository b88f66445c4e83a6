//! Audits a program that behaves the same whenever its secret is the same.

use std::{cmp::Reverse, collections::HashSet, hash::Hash};

use abi::calls::Sysno;

use super::Judge;
use crate::{
    Error, Granularity, Result,
    error::Kind,
    report::Verdict,
    sites::{Diff, Gaps, Listed, Names, Outline, Prologue, Sites, Spool, Steps, earliest},
};

/// Observers start this many instructions before runs first differ, as a host would that has
/// profiled the program. An alarm raised earlier would only hide what follows.
const LEAD: u64 = 64;
/// Gaps that all runs together may list, which bounds memory.
const MOST_GAPS: usize = 1 << 19;

impl Judge<'_> {
    pub(super) fn compare_runs(&mut self) -> Result<()> {
        // Randomness is there from the first instruction.
        let is_read = self.secrets.iter().all(|own| own.randomness.is_none());
        // The very first run may differ because it creates files that later runs find.
        for _ in 0..if is_read { 2 } else { 0 } {
            match self.compare_all(true) {
                Err(error) if error.kind == Kind::Strayed => self.start_report(),
                outcome => return outcome,
            }
        }
        self.compare_all(false)
    }

    fn compare_all(&mut self, shares_prologue: bool) -> Result<()> {
        let mut diff = Diff::default();
        diff.strays = self.drafting.is_some().then(Sites::default);
        let outcome = self.compare_with_first(shares_prologue, &mut diff);
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind == Kind::Timeout)
            && self.report.findings.is_empty()
        {
            self.name_sites(&diff.sites, &Sites::default());
        }
        outcome
    }

    fn compare_with_first(&mut self, shares_prologue: bool, diff: &mut Diff) -> Result<()> {
        let Some((mut spool, first)) = self.record_first(shares_prologue)? else {
            return Ok(());
        };
        let mut outlines = vec![first];
        let mut first_call = None;
        let mut open = Vec::new();
        for secret in 1..self.secrets.len() {
            let mut gaps = self.whole_run();
            let mut outline = self.compare(&mut spool, secret, &mut gaps, diff)?;
            open.push((secret, gaps));
            let found = first_difference(&outlines[0], &outline);
            let found = found.map(|(index, call)| (index, call.number));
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
        if let Some(strays) = &diff.strays {
            self.find_cures([&diff.sites, &hidden], strays)?;
        }

        self.report.length = verdict(outlines.iter().map(|outline| outline.instructions));
        self.report.calls = verdict(outlines.iter().map(|outline| outline.calls));
        self.describe(&outlines);
        self.report.first_differing_call = first_call.map(|(_, number)| call_name(number));

        // One secret stands for all that the model cannot tell from it.
        let mut known = HashSet::new();
        let lines = |outline: &Outline| self.audit.replays_lines().then_some(outline.addresses);
        let fresh =
            |&secret: &usize| known.insert((outlines[secret].replayed, lines(&outlines[secret])));
        let classes: Vec<usize> = (0..outlines.len()).filter(fresh).collect();
        let start = self.agreed(diff).unwrap_or(0).saturating_sub(LEAD);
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

    /// Instructions in scope before any two runs first differed.
    fn agreed(&self, diff: &Diff) -> Option<u64> {
        Some(diff.agreed? + self.prologue.as_ref().map_or(0, Prologue::instructions))
    }

    /// Records the first secret, and checks that a second run is the same. `None` if it is not.
    fn record_first(&mut self, shares_prologue: bool) -> Result<Option<(Spool, Outline)>> {
        let mut difference = String::new();
        for _ in 0..2 {
            self.prologue = None;
            let (mut spool, first) = self.record(0, shares_prologue)?;
            self.children = self.children.max(first.children);
            let mut control = Diff::default();
            let again = self.compare(&mut spool, 0, &mut self.whole_run(), &mut control)?;
            let trace = |run: &Outline| (run.addresses, run.replayed, run.calls);
            if trace(&first) == trace(&again) {
                return Ok(Some((spool, first)));
            }
            difference = self.explain(&control, [&first, &again]);
        }
        self.doubt(format!(
            "the program is not deterministic: two runs on one secret differ{difference}; \
             --fresh-random compares distributions instead"
        ));
        Ok(None)
    }

    /// Where two runs first differ, and the call that is the likeliest cause.
    fn explain(&self, control: &Diff, [first, again]: [&Outline; 2]) -> String {
        let mut text = String::new();
        if let Some(found) = earliest(&self.program, &control.sites) {
            text += &format!(", at {}", found.place);
            text.extend(
                found
                    .own_callers
                    .first()
                    .map(|own| format!(", called from {own}")),
            );
        }
        let agreed = self.agreed(control).unwrap_or(u64::MAX);
        let is_early = |call: &&Listed| call.instructions <= agreed;
        let is_read = |call: &&Listed| call_name(call.number).contains("read");
        let differing = first_difference(first, again).map(|found| found.1);
        let last_read = || first.first_calls.iter().filter(is_early).rfind(is_read);
        if let Some(call) = differing.filter(is_early).or_else(last_read) {
            text += &format!(", after the {}", call_name(call.number));
            if !call.path.as_os_str().is_empty() {
                text += &format!(" of {}", call.path.display());
            }
            let own = Names::new(&self.program).nearest_own(call.context);
            text.extend(own.map(|own| format!(" under {}", own.place)));
        }
        text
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
                let (mut spool, _) = self.record(reference, false)?;
                for (secret, gaps) in peers {
                    self.compare(&mut spool, *secret, gaps, &mut diff)?;
                }
            }
        }
    }

    fn whole_run(&self) -> Gaps {
        Gaps::whole((MOST_GAPS / self.secrets.len()).max(16))
    }

    fn record(&mut self, secret: usize, finds_prologue: bool) -> Result<(Spool, Outline)> {
        let target = self.prepare("recording", secret, 0)?.with_details();
        let mut record = || {
            let mut steps = Steps::start(&target, &mut self.program, self.audit.granularity)?;
            if finds_prologue {
                let found = steps.read_prologue(&self.stage.exposure()?)?;
                // It may have come by the secret in a way that is not known.
                let unseen = || Error::of(Kind::Strayed, "the run never met the secret");
                self.prologue = Some(found.ok_or_else(unseen)?);
            } else if let Some(prologue) = &self.prologue {
                steps.skip(prologue)?;
            }
            Ok((Spool::of(&mut steps)?, steps.finish()?))
        };
        let recorded = record();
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
        let mut compare = || {
            let mut steps = Steps::start(&target, &mut self.program, granularity)?;
            (self.prologue.iter()).try_for_each(|prologue| steps.skip(prologue))?;
            diff.compare(
                &mut reference.rewind()?,
                (secret, &mut steps),
                gaps,
                granularity,
            )?;
            steps.finish()
        };
        let outline = compare();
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

/// The first call that differs, with its index.
fn first_difference<'a>(a: &'a Outline, b: &'a Outline) -> Option<(usize, &'a Listed)> {
    let (a, b) = (&a.first_calls, &b.first_calls);
    let digest = |calls: &[Listed], index: usize| calls.get(index).map(|call| call.calls);
    let index = (0..a.len().max(b.len())).find(|&index| digest(a, index) != digest(b, index))?;
    Some((index, a.get(index).or(b.get(index))?))
}

fn call_name(number: u32) -> String {
    Sysno::new(number as usize).map_or_else(|| number.to_string(), |call| call.to_string())
}
