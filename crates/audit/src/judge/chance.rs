//! Audits a program whose runs differ by chance, as blinded or oblivious code does.

use std::collections::BTreeMap;

use super::{
    Judge,
    statistics::{self, SIGNIFICANCE, Test},
};
use crate::{
    Result,
    report::{Cause, Verdict},
    sites::{Outline, Sites, Steps, Tally},
};

impl Judge<'_> {
    pub(super) fn compare_distributions(&mut self) -> Result<()> {
        let runs = self.audit.runs;
        if self.secrets.len() > runs + 1 {
            self.note(format!(
                "Only the first {} secrets fit into --runs {runs}.",
                runs + 1
            ));
            self.secrets.truncate(runs + 1);
            self.report.setup.secrets.truncate(runs + 1);
        }
        let all: Vec<usize> = (0..self.secrets.len()).collect();
        let schedule = self.schedule(&all);
        let mut tally = Tally::default();
        let mut outlines = BTreeMap::new();
        for run in self.alternating() {
            outlines.insert(run, self.sample(schedule[run], run, &mut tally)?);
        }
        let outlines: Vec<Outline> = outlines.into_values().collect();
        self.check_coverage(&outlines);
        self.describe(&outlines);

        let column = |figure: fn(&Outline) -> u64| -> Vec<f64> {
            outlines.iter().map(|run| figure(run) as f64).collect()
        };
        self.report.length = self.test(&[column(|run| run.instructions)]).0;
        let calls = [
            column(|run| run.call_count),
            column(|run| run.calls.0 >> 16),
        ];
        self.report.calls = self.test(&calls).0;

        let plain;
        (self.report.addresses, plain) = self.test_sites(&tally);
        let hidden = match plain.has(Cause::Code) {
            true => self.test_behind_branches(&tally)?,
            false => Sites::default(),
        };
        self.name_sites(&plain, &hidden);
        self.observe(&all, 0..self.report.instructions[1])
    }

    fn sample(&mut self, secret: usize, draw: usize, tally: &mut Tally) -> Result<Outline> {
        let target = self.prepare("sampling", secret, draw as u64)?;
        let outline = Steps::start(&target, &mut self.program, self.audit.granularity).and_then(
            |mut steps| {
                tally
                    .add_run(secret, &mut steps)
                    .and_then(|()| steps.finish())
            },
        );
        self.blame(secret, outline)
    }

    /// The tally's runs take the two classes in turn.
    fn test_sites(&mut self, tally: &Tally) -> (Verdict, Sites) {
        let (sites, mut columns) = tally.columns();
        for column in &mut columns {
            let class = |first| column.iter().skip(first).step_by(2);
            *column = class(0).chain(class(1)).copied().collect();
        }
        let (verdict, p) = self.test(&columns);
        let significant = sites.into_iter().zip(p).filter(|(_, p)| *p <= SIGNIFICANCE);
        (verdict, significant.map(|(site, _)| site).collect())
    }

    /// Tests the code that only some secrets reach, among those secrets.
    fn test_behind_branches(&mut self, first: &Tally) -> Result<Sites> {
        let (addresses, runs) = (first.partly_reached(), self.audit.runs);
        let reaches = |secret: &usize| first.reaches(*secret, &addresses);
        let secrets = Vec::from_iter((0..self.secrets.len()).filter(reaches));
        let mut tallies = Vec::from_iter(secrets.iter().map(|_| Tally::default()));
        for run in 0..runs {
            for (&secret, tally) in secrets.iter().zip(&mut tallies) {
                self.sample(secret, (2 + secret) * runs + run, tally)?;
                tally.keep(&addresses);
            }
        }
        Ok(self.test_sites(&Tally::contrast(&tallies)).1)
    }

    /// The secret of each run of a test: the first one throughout, then the others in turn.
    pub(super) fn schedule(&self, secrets: &[usize]) -> Vec<usize> {
        let runs = self.audit.runs;
        let others = secrets[1..].iter().copied().cycle().take(runs);
        std::iter::repeat_n(secrets[0], runs)
            .chain(others)
            .collect()
    }

    /// The order in which to make those runs. Taking the classes in turn keeps any drift of the
    /// machine out of the comparison.
    pub(super) fn alternating(&self) -> impl Iterator<Item = usize> + use<> {
        let runs = self.audit.runs;
        (0..runs).flat_map(move |run| [run, runs + run])
    }

    /// The verdict on a set of features, and the p-value of each.
    pub(super) fn test(&mut self, columns: &[Vec<f64>]) -> (Verdict, Vec<f64>) {
        let test = Test::run(columns, self.family());
        let p = test.p.iter().copied().fold(1.0, f64::min);
        let leaks = p <= SIGNIFICANCE;
        if !test.has_power {
            let runs = self.audit.runs;
            self.doubt(format!(
                "--runs {runs} gives the test too little power to find any leak"
            ));
        }
        let verdict = Verdict {
            leaks,
            bits: if leaks {
                statistics::bits(columns)
            } else {
                0.0
            },
            p: Some(p),
        };
        (verdict, test.p)
    }

    /// The most tests that this audit can make.
    fn family(&self) -> usize {
        let configs = self.audit.configs();
        let by_chance = configs.filter(|config| self.audit.fresh_random || config.is_randomised());
        // Two for each observer and window; then length, calls and addresses.
        by_chance.count() * 2 * super::observers::WINDOWS.len() + 3
    }
}
