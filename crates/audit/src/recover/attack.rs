//! Attacks on the runs of a case.

use rayon::prelude::*;

use super::{
    Case,
    grid::{Grid, Score},
    locate::Placement,
    spelling::Method,
    study::{Rehearsal, Study},
    tape::Tape,
    trained::Trained,
};
use crate::{
    Result,
    model::{Config, Summary},
};

/// Both correlations together. No other method could add to this.
const PERFECT: f64 = 1.98;
/// What a method must gain over the system calls alone. Less is chance.
const SIGNIFICANT: f64 = 0.05;
/// The control is the mean of so many scrambles.
const SCRAMBLES: u64 = 3;

/// A recorded run, and the truth about its secret.
type Victim = (Tape, Grid);

/// What one observer saw of a study's runs under one defence.
pub struct Watch<'a> {
    study: &'a Study,
    victims: &'a [Victim],
    rehearsals: Vec<Rehearsal<'a>>,
}

/// The best of some methods on the attacker's own secrets.
pub struct Attack<'a> {
    pub method: Method,
    /// How well it did there.
    merit: f64,
    placement: Placement,
    watch: &'a Watch<'a>,
    rehearsal: &'a Rehearsal<'a>,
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
    by_recording(case, configs, |study, chosen| {
        let victims = case
            .victims
            .iter()
            .map(|victim| study.record_victim(victim));
        let victims = victims.collect::<Result<Vec<_>>>()?;
        let watch = |&index: &usize| attack(index, &Watch::new(study, &victims, &configs[index])?);
        chosen.par_iter().with_max_len(1).map(watch).collect()
    })
}

/// For each of `attacks`, what the best of its methods makes of each victim. No victim's run is
/// kept, so there may be many.
pub fn attack_each(
    case: &Case,
    attacks: &[(Config, &[Method])],
    with_control: bool,
) -> Result<Vec<Vec<Recovery>>> {
    let configs = Vec::from_iter(attacks.iter().map(|(config, _)| config.clone()));
    by_recording(case, &configs, |study, chosen| {
        let watch = |&index: &usize| Watch::new(study, &[], &configs[index]);
        let watches: Vec<_> = chosen.par_iter().map(watch).collect::<Result<_>>()?;
        let trained = watches.par_iter().zip(chosen).map(|(watch, &index)| {
            let attack = watch.choose(attacks[index].1);
            (attack.train(), attack)
        });
        let trained: Vec<_> = trained.collect();
        let mut found = Vec::from_iter(chosen.iter().map(|_| Vec::new()));
        for (run, victim) in (0..).zip(&case.victims) {
            let victim = study.record_victim(victim)?;
            let each = trained.par_iter().zip(&mut found).with_max_len(1);
            each.try_for_each(|((trained, attack), found)| {
                let recovery = attack.recover(trained, &victim, run, with_control);
                recovery.map(|recovery| found.push(recovery))
            })?;
        }
        Ok(found)
    })
}

/// Gives `work` a study for each kind of recording that `configs` need, and the indices of those
/// that it serves. The results, one for each index, are put in that order.
fn by_recording<T>(
    case: &Case,
    configs: &[Config],
    work: impl Fn(&Study, &[usize]) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let kind = |index: usize| (configs[index].needs_access_map(), configs[index].vm);
    let (mut left, mut results) = (Vec::from_iter(0..configs.len()), Vec::new());
    while let Some((blur, vm)) = left.first().copied().map(kind) {
        let chosen = Vec::from_iter(left.extract_if(.., |index| kind(*index) == (blur, vm)));
        let found = work(&Study::record(case, blur, vm)?, &chosen)?;
        results.extend(chosen.into_iter().zip(found));
    }
    results.sort_by_key(|&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

impl<'a> Watch<'a> {
    fn new(study: &'a Study, victims: &'a [Victim], config: &Config) -> Result<Self> {
        Ok(Self {
            study,
            victims,
            rehearsals: study.rehearse(config)?,
        })
    }

    /// Trains `methods` in turn, of which there must be one, and picks the best on the trials.
    pub fn choose(&self, methods: &[Method]) -> Attack<'_> {
        let attacks = methods.iter().flat_map(|&method| {
            self.rehearsals
                .iter()
                .flat_map(move |rehearsal| self.try_out(rehearsal, method))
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

    fn try_out<'b>(&'b self, rehearsal: &'b Rehearsal, method: Method) -> Vec<Attack<'b>> {
        let (study, placements) = (self.study, [Placement::Windows, Placement::Markers]);
        let lessons: Vec<_> = rehearsal
            .training
            .iter()
            .map(|(view, key)| (view, *key))
            .collect();
        let trained = Trained::new(method, &placements, &lessons, &study.layout);
        let attack = |placement| Attack {
            method,
            merit: 0.0,
            placement,
            watch: self,
            rehearsal,
        };
        let mut attacks = Vec::from(placements.map(attack));
        for (view, key) in &rehearsal.trials {
            let truth = study.layout.arrange(&key.truth);
            for (attack, guess) in attacks.iter_mut().zip(trained.recover(view)) {
                let score = guess.grid.score(&truth);
                attack.merit += (score.whole + score.within_rows) / rehearsal.trials.len() as f64;
            }
        }
        attacks
    }
}

impl<'a> Attack<'a> {
    fn is_perfect(&self) -> bool {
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
        let (trained, victims) = (self.train(), self.watch.victims);
        let attack = |run: usize| {
            let (victim, again) = (run / seeds, (run % seeds) as u64);
            self.recover(
                &trained,
                &victims[victim],
                again << 32 | victim as u64,
                with_control,
            )
        };
        (0..seeds * victims.len())
            .into_par_iter()
            .map(attack)
            .collect()
    }

    fn train(&self) -> Trained<'a> {
        let lessons = self.rehearsal.training.iter().chain(&self.rehearsal.trials);
        let lessons = Vec::from_iter(lessons.map(|(view, key)| (view, *key)));
        Trained::new(
            self.method,
            &[self.placement],
            &lessons,
            &self.watch.study.layout,
        )
    }

    /// Each `run` has a seed of its own.
    fn recover(
        &self,
        trained: &Trained,
        (tape, truth): &Victim,
        run: u64,
        with_control: bool,
    ) -> Result<Recovery> {
        let mut config = self.rehearsal.config.clone();
        config.seed = config.seed.wrapping_add(run);
        let view = tape.watch(&config)?;
        let guess = trained.recover(&view).remove(0);
        let control = with_control.then(|| {
            let score = |seed| trained.recover(&view.scrambled(seed))[0].grid.score(truth);
            let scores: Vec<_> = (0..SCRAMBLES).into_par_iter().map(score).collect();
            Score::mean(&scores)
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
    }
}
