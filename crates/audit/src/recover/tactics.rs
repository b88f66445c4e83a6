//! The choices that an observer has, and how it trains for them.

use std::collections::BTreeMap;

use abi::settings::{OnAlarm, Preset, Settings};
use defence::sensor::CALL_CREDIT;

use super::{
    Layout,
    grid::pearson,
    tape::Tape,
    trained::Key,
    view::{Sign, View},
};
use crate::{
    Result,
    model::{Config, Observer, Sensor, Sight, budget_to_respect, quiet_period},
};

/// A marker is used in at least this share of the rounds.
const REGULAR: f64 = 0.9;
/// Windows show little of a run, so a host that interrupts trains on each up to so many times.
const INTERRUPTED_LESSONS: u64 = 8;
/// With an exit for so few instructions, a burst covers a fair part of a run, so a host may watch
/// every span until it is stopped. It starts early by one of the leads.
const SHORT_SPAN: u64 = 512;
const LEADS: [u64; 3] = [0, 1_000, 2_000];

/// The ways in which the observer of `config` may behave, as one training run suggests.
pub fn all(config: &Config, tape: &Tape, key: &Key, layout: &Layout) -> Result<Vec<Config>> {
    match (config.observer, budget_to_respect(config)) {
        // A profile is of no use where frames differ from run to run: there it surveys.
        (Observer::LowExit, _) if !config.is_randomised() => {
            let mut bare = Settings::default();
            (bare.preset, bare.on_alarm) = (Preset::None, Some(OnAlarm::Report));
            let view = tape.watch(&Config::new(
                config.defence.as_ref().map(|_| bare),
                Observer::PageFault,
            ))?;
            let choices = profile(&view, key, layout.parts_a_round).into_iter();
            Ok(choices
                .map(|watched| Config {
                    watched,
                    ..config.clone()
                })
                .collect())
        }
        // The burst can go all at once, or be spread over the whole run. Against a time stamp the
        // host can also come more seldom, for longer spans, or hope that its exits go unseen.
        (observer, Some(budget)) if observer.interrupts() => {
            // The victim's run may be longer than this one.
            let length = key.boundaries.last().copied().unwrap_or(0) * 5 / 4;
            let exits = budget.burst + length / budget.every + earned_by_calls(config, tape);
            let period = length / exits.max(1) + 1;
            let timed = [quiet_period(config), 4 * period].into_iter();
            let timed = timed.filter(|_| config.sensor == Sensor::Timestamp);
            let periods = timed.chain([period]).map(Some).chain([None]);
            let spaced = periods.map(|period| Config {
                period,
                shifted: period.is_some(),
                ..config.clone()
            });
            let leads = LEADS.into_iter().filter(|_| period <= SHORT_SPAN);
            let unbroken = leads.map(|lead| Config {
                period: Some(1),
                lead,
                ..config.clone()
            });
            Ok(spaced.chain(unbroken).collect())
        }
        _ => Ok(vec![config.clone()]),
    }
}

fn earned_by_calls(config: &Config, tape: &Tape) -> u64 {
    let credited = |settings: &&Settings| !settings.strict && config.sensor == Sensor::Timestamp;
    let budget = (config.defence.as_ref().filter(credited)).and_then(Settings::budget);
    budget.map_or(0, |budget| {
        tape.writes.len() as u64 * CALL_CREDIT / budget.every
    })
}

/// How to replay the training runs, given a `trial` under `config`. On its own machine the
/// attacker can switch stopping off, and shift its interrupts, to have more to learn from.
pub fn lessons(config: &Config, trial: &View) -> Vec<Config> {
    let mut unstopped = config.clone();
    if let Some(settings) = &mut unstopped.defence {
        settings.on_alarm = Some(OnAlarm::Report);
    }
    match trial
        .steps
        .iter()
        .find(|step| step.sign == Sign::Saw(Sight::Interrupt))
    {
        Some(first) => {
            let period = config.period.unwrap_or(first.clock);
            let shifted = |shift| Config {
                period: Some(period + (3 + period / 128) * shift),
                ..unstopped.clone()
            };
            (0..INTERRUPTED_LESSONS).map(shifted).collect()
        }
        None => vec![unstopped],
    }
}

/// Two choices of frames for `low-exit`, from every page fault of a run: the rarest two frames of
/// code that every round uses; and those with the two whose faults follow the secret best.
fn profile(view: &View, key: &Key, parts_a_round: usize) -> Vec<Vec<u64>> {
    let mut faults = BTreeMap::new();
    for step in view.steps.iter().filter(|step| step.is_access()) {
        let part = key
            .boundaries
            .partition_point(|&clock| clock <= step.clock)
            .saturating_sub(1);
        let is_code = step.sign == Sign::Saw(Sight::Execute);
        faults
            .entry((is_code, step.frame))
            .or_insert_with(|| vec![0.0; key.truth.len()])[part] += 1.0;
    }
    let best_two = |merit: &dyn Fn(bool, &[f64]) -> Option<f64>| {
        let rated = faults
            .iter()
            .filter_map(|(&(is_code, frame), counts)| Some((merit(is_code, counts)?, frame)));
        let mut rated: Vec<_> = rated.collect();
        rated.sort_by(|a, b| b.0.total_cmp(&a.0));
        rated
            .iter()
            .take(2)
            .map(|&(_, frame)| frame)
            .collect::<Vec<_>>()
    };
    let markers = best_two(&|is_code, counts| {
        let rounds = counts.chunks(parts_a_round);
        let used = rounds
            .clone()
            .filter(|round| round.iter().any(|&count| count > 0.0))
            .count();
        (is_code && used as f64 >= REGULAR * rounds.len() as f64)
            .then(|| -counts.iter().sum::<f64>())
    });
    let telling = best_two(&|_, counts| Some(pearson(counts, &key.truth)));
    vec![markers.clone(), [markers, telling].concat()]
}
