//! Recorded runs of a case, and attacks on them.

use rayon::prelude::*;

use super::{
    Case, Layout, Specimen,
    grid::{Grid, Score},
    locate::Placement,
    model::{Key, Model},
    spelling::Method,
    tactics,
    tape::Tape,
    view::View,
};
use crate::{
    Result,
    model::{Config, Summary, Vm},
    record::Subject,
};

/// Both correlations together. No other method could add to this.
const PERFECT: f64 = 1.98;
/// What a method must gain over the system calls alone. Less is chance.
const SIGNIFICANT: f64 = 0.05;
/// No more runs are replayed to train or to choose on once they have so many steps.
const ENOUGH_STEPS: usize = 250_000;
/// A few windows score much by chance, so a host that shifts them tries each run so often.
const SHIFTED_TRIALS: usize = 4;
/// The control is the mean of so many scrambles.
const SCRAMBLES: u64 = 3;

/// Every run of a [`Case`], recorded once for any number of replays.
struct Study {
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
    pub control: Option<Score>,
    /// The parts that the trace seemed to cover: all, unless the program was stopped.
    pub reached: usize,
    pub summary: Summary,
}

impl Recovery {
    /// How far the score within rows is above its control.
    pub fn excess(&self) -> f64 {
        self.score.within_rows - self.control.unwrap_or_default().within_rows
    }
}

/// Records `case`, and gives `attack` the index of each of `configs` and what it shows.
/// The results keep that order.
pub fn watch_each<T: Send>(
    case: &Case,
    configs: &[Config],
    attack: impl Fn(usize, &Watch) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut results = Vec::new();
    let mut kinds = Vec::new();
    let kind = |config: &Config| (config.needs_access_map(), config.vm);
    for (blur, vm) in configs.iter().map(kind) {
        if !kinds.contains(&(blur, vm)) {
            kinds.push((blur, vm));
            let chosen = configs.iter().enumerate();
            let chosen: Vec<_> = chosen
                .filter(|(_, config)| kind(config) == (blur, vm))
                .collect();
            let study = Study::record(case, blur, vm)?;
            let each = chosen
                .into_par_iter()
                .with_max_len(1)
                .map(|(index, config)| Ok((index, attack(index, &study.watch(config)?)?)));
            results.extend(each.collect::<Result<Vec<_>>>()?);
        }
    }
    results.sort_by_key(|&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

impl Study {
    /// With `blur` the runs keep the access map, and serve that defence alone.
    fn record(case: &Case, blur: bool, vm: Option<Vm>) -> Result<Self> {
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
        let victim = |specimen: &Specimen| {
            Ok((
                Tape::record(&subject, specimen, layout, vm)?,
                layout.arrange(&specimen.truth),
            ))
        };
        Ok(Self {
            layout: layout.clone(),
            training: case.training.iter().map(keyed).collect::<Result<_>>()?,
            trials: case.trials.iter().map(keyed).collect::<Result<_>>()?,
            victims: case.victims.iter().map(victim).collect::<Result<_>>()?,
        })
    }

    /// Replays the attacker's own runs, each with a seed of its own.
    fn watch(&self, config: &Config) -> Result<Watch<'_>> {
        let (tape, key) = &self.training[0];
        let tactics = tactics::all(config, tape, key, &self.layout)?;
        let tactics = tactics.into_iter().map(|config| self.rehearse(config));
        Ok(Watch {
            study: self,
            tactics: tactics.collect::<Result<_>>()?,
        })
    }

    fn rehearse(&self, config: Config) -> Result<Tactic<'_>> {
        // The victims have the first seeds.
        let mut seeds = (self.victims.len() as u64..).map(|run| config.seed.wrapping_add(run));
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
        Ok(Tactic {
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

impl Watch<'_> {
    /// Trains `methods` in turn, of which there must be one, and picks the best on the trials.
    pub fn choose(&self, methods: &[Method]) -> Attack<'_> {
        let attacks = methods.iter().flat_map(|&method| {
            self.tactics
                .iter()
                .flat_map(move |tactic| self.try_out(tactic, method))
        });
        let mut best: Option<Attack> = None;
        for attack in attacks {
            let attack = match best {
                Some(best) => best.or_better(attack),
                None => attack,
            };
            if attack.is_perfect() {
                return attack;
            }
            best = Some(attack);
        }
        best.expect("there is a method")
    }

    fn try_out<'a>(&'a self, tactic: &'a Tactic, method: Method) -> Vec<Attack<'a>> {
        let (study, placements) = (self.study, [Placement::Windows, Placement::Markers]);
        let lessons: Vec<_> = tactic
            .training
            .iter()
            .map(|(view, key)| (view, *key))
            .collect();
        let model = Model::train(method, &placements, &lessons, &study.layout);
        let attack = |placement| Attack {
            method,
            merit: 0.0,
            placement,
            study,
            tactic,
        };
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
    pub fn is_perfect(&self) -> bool {
        self.merit >= PERFECT
    }

    pub fn or_better(self, other: Self) -> Self {
        let rating = |attack: &Self| {
            attack.merit
                + if attack.method == Method::Calls {
                    SIGNIFICANT
                } else {
                    0.0
                }
        };
        if rating(&other) > rating(&self) {
            other
        } else {
            self
        }
    }

    /// Trains again on all of the attacker's own runs, and attacks each victim.
    pub fn run(&self, with_control: bool) -> Result<Vec<Recovery>> {
        self.run_often(1, with_control)
    }

    /// The same with so many seeds for each victim, one victim after another.
    pub fn run_often(&self, seeds: usize, with_control: bool) -> Result<Vec<Recovery>> {
        let (study, tactic) = (self.study, self.tactic);
        let lessons = tactic.training.iter().chain(&tactic.trials);
        let lessons: Vec<_> = lessons.map(|(view, key)| (view, *key)).collect();
        let model = Model::train(self.method, &[self.placement], &lessons, &study.layout);
        let attack = |run: usize| {
            let (victim, again) = (run / seeds, (run % seeds) as u64);
            let (tape, truth) = &study.victims[victim];
            let seed = (tactic.config.seed).wrapping_add(again << 32 | victim as u64);
            let view = tape.watch(&Config {
                seed,
                ..tactic.config.clone()
            })?;
            let guess = model.recover(&view).remove(0);
            let control = with_control.then(|| {
                let score = |seed| model.recover(&view.scrambled(seed))[0].grid.score(truth);
                Score::mean(
                    &(0..SCRAMBLES)
                        .into_par_iter()
                        .map(score)
                        .collect::<Vec<_>>(),
                )
            });
            Ok(Recovery {
                method: self.method,
                score: guess.grid.score(truth),
                control,
                grid: guess.grid,
                truth: truth.clone(),
                reached: guess.reached,
                summary: view.summary,
            })
        };
        let runs = 0..seeds * study.victims.len();
        runs.into_par_iter().map(attack).collect()
    }
}
