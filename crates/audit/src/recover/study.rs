//! Recorded runs of a case, and attacks on them.

use abi::settings::{OnAlarm, Preset, Settings};
use rayon::prelude::*;

use super::{
    Case, Layout, Specimen,
    grid::{Grid, Score, mean},
    locate::Placement,
    model::{Key, Model},
    profile,
    spelling::Method,
    tape::Tape,
    view::View,
};
use crate::{
    Result,
    model::{Config, Observer, Summary},
    record::Subject,
};

/// The control is the mean of so many scrambles.
const SCRAMBLES: u64 = 3;

/// Every run of a [`Case`], recorded once for any number of replays.
pub struct Study {
    layout: Layout,
    training: Vec<(Tape, Key)>,
    trials: Vec<(Tape, Key)>,
    victims: Vec<(Tape, Grid)>,
}

/// What one observer saw of a study's runs under one defence.
pub struct Watch<'a> {
    study: &'a Study,
    tactics: Vec<Tactic<'a>>,
}

/// One way for the observer to behave, and its views of the attacker's own runs.
struct Tactic<'a> {
    config: Config,
    training: Vec<(View, &'a Key)>,
    trials: Vec<(View, &'a Key)>,
}

/// The best of some methods on the attacker's own secrets.
pub struct Attack<'a> {
    pub method: Method,
    /// How well it did there, to compare with another attack's.
    pub merit: f64,
    placement: Placement,
    study: &'a Study,
    tactic: &'a Tactic<'a>,
}

/// What an attack made of one victim.
pub struct Recovery {
    pub method: Method,
    pub grid: Grid,
    pub truth: Grid,
    pub score: Score,
    /// The same attack's score on the same trace, scrambled between system calls.
    pub control: Score,
    /// The parts that the trace seemed to cover: all, unless the program was stopped.
    pub reached: usize,
    pub summary: Summary,
}

impl Study {
    /// With `blur` the runs keep the access map, and serve that defence alone.
    pub fn record(case: &Case, blur: bool) -> Result<Self> {
        let (subject, layout) = (Subject { blur, ..case.subject.clone() }, &case.layout);
        let keyed = |specimen: &Specimen| {
            let tape = Tape::record(&subject, specimen, layout)?;
            let boundaries = tape.boundaries(&specimen.truth, layout);
            let started = |&write: &u64| boundaries.partition_point(|&clock| clock <= write);
            let anchors = tape.writes.iter().map(started).collect();
            Ok((tape, Key { truth: specimen.truth.clone(), boundaries, anchors }))
        };
        let victim = |specimen: &Specimen| Ok((Tape::record(&subject, specimen, layout)?, layout.arrange(&specimen.truth)));
        Ok(Self {
            layout: layout.clone(),
            training: case.training.iter().map(keyed).collect::<Result<_>>()?,
            trials: case.trials.iter().map(keyed).collect::<Result<_>>()?,
            victims: case.victims.iter().map(victim).collect::<Result<_>>()?,
        })
    }

    /// Replays the attacker's own runs, each with a seed of its own.
    pub fn watch(&self, config: &Config) -> Result<Watch<'_>> {
        let tactics = self.frames_to_watch(config)?.into_iter();
        let tactics = tactics.map(|watched| self.rehearse(Config { watched, ..config.clone() }));
        Ok(Watch { study: self, tactics: tactics.collect::<Result<_>>()? })
    }

    /// A profile is of no use where frames differ from run to run: there `low-exit` surveys.
    fn frames_to_watch(&self, config: &Config) -> Result<Vec<Vec<u64>>> {
        if config.observer != Observer::LowExit || config.is_randomised() {
            return Ok(vec![Vec::new()]);
        }
        let mut bare = Settings::default();
        (bare.preset, bare.on_alarm) = (Preset::None, Some(OnAlarm::Report));
        let (tape, key) = &self.training[0];
        let view = tape.watch(&Config::new(config.defence.as_ref().map(|_| bare), Observer::PageFault))?;
        Ok(profile::choices(&view, key, self.layout.parts_a_round))
    }

    fn rehearse(&self, config: Config) -> Result<Tactic<'_>> {
        let seed = |run: usize| config.seed.wrapping_add((self.victims.len() + run) as u64);
        let (trials, training) = rayon::join(
            || views(&self.trials, &config, seed(0)),
            || views(&self.training, &config, seed(self.trials.len())),
        );
        let (trials, mut training) = (trials?, training?);
        // On its own machine the attacker can switch stopping off, and see more to learn from.
        let mut unstopped = config.clone();
        if let Some(settings) = &mut unstopped.defence {
            settings.on_alarm = Some(OnAlarm::Report);
        }
        if training.iter().any(|(view, _)| view.summary.stopped_at.is_some()) {
            training = views(&self.training, &unstopped, seed(self.trials.len()))?;
        }
        Ok(Tactic { config, training, trials })
    }
}

fn views<'a>(runs: &'a [(Tape, Key)], config: &Config, seed: u64) -> Result<Vec<(View, &'a Key)>> {
    let view = |(run, (tape, key)): (usize, &'a (Tape, Key))| {
        Ok((tape.watch(&Config { seed: seed.wrapping_add(run as u64), ..config.clone() })?, key))
    };
    runs.par_iter().enumerate().map(view).collect()
}

impl Watch<'_> {
    /// Trains each of `methods`, of which there must be one, and picks the best on the trials.
    /// The first wins a tie.
    pub fn choose(&self, methods: &[Method]) -> Attack<'_> {
        let pairs = self.tactics.iter().flat_map(|tactic| methods.iter().map(move |&method| (tactic, method)));
        let attacks: Vec<_> = pairs.collect::<Vec<_>>().into_par_iter().flat_map_iter(|(tactic, method)| self.try_out(tactic, method)).collect();
        attacks.into_iter().reduce(Attack::or_better).expect("there is a method")
    }

    fn try_out<'a>(&'a self, tactic: &'a Tactic, method: Method) -> Vec<Attack<'a>> {
        let (study, placements) = (self.study, [Placement::Windows, Placement::Markers]);
        let lessons: Vec<_> = tactic.training.iter().map(|(view, key)| (view, *key)).collect();
        let model = Model::train(method, &placements, &lessons, &study.layout);
        let attack = |placement| Attack { method, merit: 0.0, placement, study, tactic };
        let mut attacks = Vec::from(placements.map(attack));
        for (view, key) in &tactic.trials {
            let truth = study.layout.arrange(&key.truth);
            for (attack, guess) in attacks.iter_mut().zip(model.recover(view)) {
                let score = guess.grid.score(&truth);
                attack.merit += (score.whole + score.within_rows) / tactic.trials.len() as f64;
            }
        }
        attacks
    }
}

impl Attack<'_> {
    pub fn or_better(self, other: Self) -> Self {
        if other.merit > self.merit { other } else { self }
    }

    /// Trains again on all of the attacker's own runs, and attacks each victim.
    pub fn run(&self) -> Result<Vec<Recovery>> {
        let (study, tactic) = (self.study, self.tactic);
        let lessons = tactic.training.iter().chain(&tactic.trials);
        let lessons: Vec<_> = lessons.map(|(view, key)| (view, *key)).collect();
        let model = Model::train(self.method, &[self.placement], &lessons, &study.layout);
        let attack = |(run, (tape, truth)): (usize, &(Tape, Grid))| {
            let seed = tactic.config.seed.wrapping_add(run as u64);
            let view = tape.watch(&Config { seed, ..tactic.config.clone() })?;
            let guess = model.recover(&view).remove(0);
            let control = |seed| model.recover(&view.scrambled(seed))[0].grid.score(truth);
            let controls: Vec<_> = (0..SCRAMBLES).into_par_iter().map(control).collect();
            let mean_of = |part: fn(&Score) -> f64| mean(&controls.iter().map(part).collect::<Vec<_>>());
            Ok(Recovery {
                method: self.method,
                score: guess.grid.score(truth),
                control: Score { whole: mean_of(|s| s.whole), within_rows: mean_of(|s| s.within_rows) },
                grid: guess.grid,
                truth: truth.clone(),
                reached: guess.reached,
                summary: view.summary,
            })
        };
        study.victims.par_iter().enumerate().map(attack).collect()
    }
}
