//! The attacker's runs of a case on secrets of its own.

use super::{Case, Layout, Specimen, grid::Grid, tactics, tape::Tape, trained::Key, view::View};
use crate::{
    Result,
    model::{Config, Vm},
    record::Subject,
};

/// No more runs are replayed to train or to choose on once they have so many steps.
const ENOUGH_STEPS: usize = 250_000;
/// A few windows score much by chance, so a host that shifts them tries each run so often.
const SHIFTED_TRIALS: usize = 4;

/// They are recorded once, for any number of replays.
pub struct Study {
    subject: Subject,
    vm: Option<Vm>,
    pub layout: Layout,
    training: Vec<(Tape, Key)>,
    trials: Vec<(Tape, Key)>,
    /// The victims have the first seeds.
    first_seed: u64,
}

/// One way for the observer to behave, and its views of the attacker's own runs.
pub struct Rehearsal<'a> {
    pub config: Config,
    pub training: Vec<(View, &'a Key)>,
    pub trials: Vec<(View, &'a Key)>,
}

impl Study {
    /// With `blur` the runs keep the access map, and serve that defence alone.
    pub fn record(case: &Case, blur: bool, vm: Option<Vm>) -> Result<Self> {
        let (subject, layout) = (
            Subject {
                blur,
                ..case.subject.clone()
            },
            &case.layout,
        );
        let keyed = |specimen: &Specimen| {
            let tape = Tape::record(&subject, specimen, layout, vm)?;
            let boundaries = tape.rounds.boundaries(&specimen.truth, layout);
            let started = |&write: &u64| boundaries.partition_point(|&clock| clock <= write);
            let anchors = tape.writes.iter().map(started).collect();
            Ok((
                tape,
                Key {
                    truth: specimen.truth.clone(),
                    boundaries,
                    anchors,
                },
            ))
        };
        Ok(Self {
            layout: layout.clone(),
            training: case.training.iter().map(keyed).collect::<Result<_>>()?,
            trials: case.trials.iter().map(keyed).collect::<Result<_>>()?,
            first_seed: case.victims.len() as u64,
            subject,
            vm,
        })
    }

    /// With the truth about its secret.
    pub fn record_victim(&self, specimen: &Specimen) -> Result<(Tape, Grid)> {
        let tape = Tape::record(&self.subject, specimen, &self.layout, self.vm)?;
        Ok((tape, self.layout.arrange(&specimen.truth)))
    }

    /// Replays the runs, each with a seed of its own, for each tactic of the observer's.
    pub fn rehearse(&self, config: &Config) -> Result<Vec<Rehearsal<'_>>> {
        let (tape, key) = &self.training[0];
        let tactics = tactics::all(config, tape, key, &self.layout)?.into_iter();
        tactics.map(|config| self.rehearse_one(config)).collect()
    }

    fn rehearse_one(&self, config: Config) -> Result<Rehearsal<'_>> {
        let mut seeds = (self.first_seed..).map(|run| config.seed.wrapping_add(run));
        let rounds = if config.shifted { SHIFTED_TRIALS } else { 1 };
        let trials = (0..rounds).flat_map(|_| self.trials.iter().map(|run| (run, &config)));
        let trials = views(trials.zip(&mut seeds), usize::MAX)?;
        let first = &trials[0].0;
        let lessons = tactics::lessons(&config, first);
        let training = lessons
            .iter()
            .flat_map(|lesson| self.training.iter().map(move |run| (run, lesson)));
        let longest = first
            .summary
            .stopped_at
            .map_or(usize::MAX, |_| ENOUGH_STEPS.max(first.steps.len()));
        let training = views(training.zip(seeds), longest)?;
        Ok(Rehearsal {
            config,
            training,
            trials,
        })
    }
}

/// Replays runs, each with its seed and for at most `longest` steps, until it has seen enough.
fn views<'a, 'b>(
    runs: impl Iterator<Item = ((&'a (Tape, Key), &'b Config), u64)>,
    longest: usize,
) -> Result<Vec<(View, &'a Key)>> {
    let (mut views, mut steps) = (Vec::new(), 0);
    for (((tape, key), config), seed) in runs {
        let view = tape.watch_for(
            &Config {
                seed,
                ..config.clone()
            },
            longest,
        )?;
        steps += view.steps.len();
        views.push((view, key));
        if steps >= ENOUGH_STEPS {
            break;
        }
    }
    Ok(views)
}
