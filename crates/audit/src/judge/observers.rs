//! What each observer can tell under each defence.

use std::ops::Range;

use super::{
    Judge,
    exact::verdict,
    features::{Features, TIMED},
    lanes::{self, Kept, Lane},
};
use crate::{
    Result,
    digest::Digest,
    model::{Config, Summary},
    report::{Cell, Plot},
};

/// Instructions that a statistical test watches. It goes on to the next only if it finds nothing.
pub const WINDOWS: [u64; 3] = [100_000, 2_000_000, u64::MAX];
/// Instructions that an exact comparison of long runs watches first.
const GLANCE: u64 = 2_000_000;

impl Judge<'_> {
    /// `secrets` are those that may look different, and `span` is where in the scope they may.
    pub(super) fn observe(&mut self, secrets: &[usize], span: Range<u64>) -> Result<()> {
        for (name, configs) in &self.audit.defences {
            let mut cells: Vec<_> = configs
                .iter()
                .map(|c| Cell::new(c.observer.name()))
                .collect();
            let by_chance = self.audit.fresh_random || configs.iter().any(Config::is_randomised);
            if configs.is_empty() {
                continue;
            }
            if configs[0].vm.is_some() {
                // The witness sees all processes at once.
                if self.lineage.is_empty() {
                    self.witness(name, configs, &mut cells)?;
                }
            } else if secrets.len() > 1 && by_chance {
                self.observe_samples(name, configs, secrets, span.clone(), &mut cells)?;
            } else if secrets.len() > 1 || self.audit.plots {
                self.observe_each(name, configs, secrets, span.clone(), &mut cells)?;
            }
            self.add_cells(name, cells);
        }
        Ok(())
    }

    /// Compares the traces themselves.
    fn observe_each(
        &mut self,
        defence: &str,
        configs: &[Config],
        secrets: &[usize],
        span: Range<u64>,
        cells: &mut [Cell],
    ) -> Result<()> {
        let mut open: Vec<usize> = (0..configs.len()).collect();
        // Where the start tells all secrets apart, the rest can add only a plot or an alarm.
        let is_bare = !configs[0].has_history() && !self.audit.plots;
        if is_bare && GLANCE < (span.end - span.start) / 16 {
            let window = span.start..span.start + GLANCE;
            let runs = self.replay_each(defence, &Vec::from_iter(configs), secrets, window)?;
            for (cell, runs) in cells.iter_mut().zip(runs) {
                let common = runs.iter().map(|run| run.0.starts.len()).min().unwrap_or(0);
                cell.pages = verdict(runs.iter().map(|run| &run.0.starts[..common]));
                cell.with_clock = cell.pages;
                runs.iter().for_each(|run| cell.describe(&run.1, None));
            }
            open.retain(|&cell| cells[cell].pages != verdict(secrets.iter()));
            if open.is_empty() {
                return Ok(());
            }
        }
        let left = Vec::from_iter(open.iter().map(|&cell| &configs[cell]));
        let runs = self.replay_each(defence, &left, secrets, span.start..u64::MAX)?;
        for (cell, runs) in open.into_iter().zip(runs) {
            let cell = &mut cells[cell];
            cell.pages = verdict(runs.iter().map(|run| run.0.order));
            cell.with_clock = verdict(runs.iter().map(|run| (run.0.order, run.0.clocks)));
            for (kept, summary) in runs {
                cell.describe(&summary, kept.plot);
            }
        }
        Ok(())
    }

    /// For each of `configs`, a run on each secret.
    fn replay_each(
        &mut self,
        defence: &str,
        configs: &[&Config],
        secrets: &[usize],
        window: Range<u64>,
    ) -> Result<Vec<Vec<(Kept, Summary)>>> {
        let mut runs = Vec::from_iter(configs.iter().map(|_| Vec::new()));
        for (index, &secret) in secrets.iter().enumerate() {
            let target = self.prepare(&format!("replaying {defence}"), secret, 0)?;
            let target = target.for_replay(configs[0]);
            let lane = |config: &&Config| Lane::new(config, self.kept(index < 2, secret, false));
            let mut lanes: Vec<_> = configs.iter().map(lane).collect();
            let prologue = self.prologue.as_ref().filter(|_| !configs[0].has_history());
            let outcome = lanes::replay(
                &target,
                (&mut self.program, prologue),
                window.clone(),
                &mut lanes,
            );
            self.blame(secret, outcome)?;
            for (lane, runs) in lanes.into_iter().zip(&mut runs) {
                runs.push((lane.kept, lane.replay.summary()));
            }
        }
        Ok(runs)
    }

    /// Tests runs of the first secret against runs of the others, each with its own randomness.
    fn observe_samples(
        &mut self,
        defence: &str,
        configs: &[Config],
        secrets: &[usize],
        span: Range<u64>,
        cells: &mut [Cell],
    ) -> Result<()> {
        let schedule = self.schedule(secrets);
        self.note_unused(defence, secrets.len());
        let mut open: Vec<usize> = (0..configs.len()).collect();
        let saves_time =
            |length: &u64| *length == u64::MAX || *length < (span.end - span.start) / 4;
        for length in WINDOWS.into_iter().filter(saves_time) {
            let window = span.start..span.start.saturating_add(length);
            let doing = match window.end <= span.end {
                true => format!("testing {defence} on {length} instructions"),
                false => format!("testing {defence} on the whole run"),
            };
            let mut samples = vec![vec![Vec::new(); schedule.len()]; configs.len()];
            open.iter()
                .for_each(|&cell| cells[cell] = Cell::new(cells[cell].observer));
            for runs in self.recordings(&schedule) {
                let secret = schedule[runs[0]];
                let draw = if self.audit.fresh_random { runs[0] } else { 0 };
                let target = self.prepare(&doing, secret, draw as u64)?;
                let target = target.for_replay(&configs[0]);
                let pairs = || {
                    runs.iter()
                        .flat_map(|&run| open.iter().map(move |&c| (run, c)))
                };
                let lane = |(run, cell): (usize, usize)| {
                    let mut config = configs[cell].clone();
                    config.seed = Digest::of([config.seed, run as u64]);
                    Lane::new(&config, self.kept(run % self.audit.runs == 0, secret, true))
                };
                let mut lanes: Vec<_> = pairs().map(lane).collect();
                let outcome = lanes::replay(
                    &target,
                    (&mut self.program, None),
                    window.clone(),
                    &mut lanes,
                );
                self.blame(secret, outcome)?;
                for ((run, cell), lane) in pairs().zip(lanes) {
                    samples[cell][run] = lane
                        .kept
                        .features
                        .iter()
                        .flat_map(Features::values)
                        .collect();
                    cells[cell].describe(&lane.replay.summary(), lane.kept.plot);
                }
            }
            for &cell in &open {
                self.test_features(&mut cells[cell], &samples[cell]);
            }
            open.retain(|&cell| !cells[cell].leaks());
            if open.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// `runs` has the features of each run of a schedule.
    pub(super) fn test_features(&mut self, cell: &mut Cell, runs: &[Vec<f64>]) {
        let column = |feature| runs.iter().map(|run| run[feature]).collect();
        let columns: Vec<Vec<f64>> = (0..runs[0].len())
            .map(|feature: usize| column(feature))
            .collect();
        cell.pages = self.test(&columns[..TIMED]).0;
        cell.with_clock = self.test(&columns).0;
    }

    pub(super) fn note_unused(&mut self, defence: &str, secrets: usize) {
        let used = self.audit.runs + 1;
        if secrets > used {
            self.note(format!(
                "Under {defence}, --runs had room for {used} of the {secrets} secrets that differ."
            ));
        }
    }

    /// The runs of `schedule` that can share a recording.
    fn recordings(&self, schedule: &[usize]) -> Vec<Vec<usize>> {
        if self.audit.fresh_random {
            return self.alternating().map(|run| vec![run]).collect();
        }
        let mut order: Vec<usize> = (0..schedule.len()).collect();
        order.sort_by_key(|&run| schedule[run]);
        let groups = order.chunk_by(|&a, &b| schedule[a] == schedule[b]);
        groups.map(<[usize]>::to_vec).collect()
    }

    pub(super) fn kept(&self, plotted: bool, secret: usize, by_chance: bool) -> Kept {
        Kept {
            features: by_chance.then(Features::default),
            plot: (plotted && self.audit.plots).then(|| Plot::new(&self.secrets[secret].name)),
            ..Kept::default()
        }
    }
}
