//! Chooses the frames that `low-exit` watches, from every page fault of a training run.

use std::collections::BTreeMap;

use super::{
    grid::pearson,
    model::Key,
    view::{Sign, View},
};
use crate::model::Sight;

/// A marker is used in at least this share of the rounds.
const REGULAR: f64 = 0.9;

/// Two choices: the rarest two frames of code that every round uses, whose turns fault too
/// seldom for an alarm; and those with the two frames whose faults follow the secret best.
pub fn choices(view: &View, key: &Key, parts_a_round: usize) -> Vec<Vec<u64>> {
    let mut faults = BTreeMap::new();
    for step in view.steps.iter().filter(|step| step.is_access()) {
        let part = key.boundaries.partition_point(|&clock| clock <= step.clock).saturating_sub(1);
        let is_code = step.sign == Sign::Saw(Sight::Execute);
        faults.entry((is_code, step.frame)).or_insert_with(|| vec![0.0; key.truth.len()])[part] += 1.0;
    }
    let best_two = |merit: &dyn Fn(bool, &[f64]) -> Option<f64>| {
        let rated = faults.iter().filter_map(|(&(is_code, frame), counts)| Some((merit(is_code, counts)?, frame)));
        let mut rated: Vec<_> = rated.collect();
        rated.sort_by(|a, b| b.0.total_cmp(&a.0));
        rated.iter().take(2).map(|&(_, frame)| frame).collect::<Vec<_>>()
    };
    let markers = best_two(&|is_code, counts| {
        let rounds = counts.chunks(parts_a_round);
        let used = rounds.clone().filter(|round| round.iter().any(|&count| count > 0.0)).count();
        (is_code && used as f64 >= REGULAR * rounds.len() as f64).then(|| -counts.iter().sum::<f64>())
    });
    let telling = best_two(&|_, counts| Some(pearson(counts, &key.truth)));
    vec![markers.clone(), [markers, telling].concat()]
}
