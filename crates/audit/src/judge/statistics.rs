//! A two-sample test over many features that assumes nothing of their distributions.

use rustc_hash::FxHashMap;

/// The chance that an audit of a program with no leak reports one.
pub const SIGNIFICANCE: f64 = 0.001;
/// The confidence in a lower bound on bits.
const CONFIDENCE: f64 = 0.95;

/// A column holds a feature's value in each run: those of the fixed secret, then as many others.
pub struct Test {
    /// For each column, corrected for all comparisons.
    pub p: Vec<f64>,
    /// Whether even classes that never overlap would have been significant.
    pub has_power: bool,
}

impl Test {
    /// Exact rank-sum tests of each column's location and spread, with Bonferroni's correction
    /// for them and for `family` such tests.
    pub fn run(columns: &[Vec<f64>], family: usize) -> Self {
        let varies = |column: &&Vec<f64>| column.iter().any(|&value| value != column[0]);
        let comparisons = (2 * columns.iter().filter(varies).count().max(1) * family) as f64;
        let mut tables = FxHashMap::default();
        let p = |column: &Vec<f64>| {
            let views = [column.clone(), spread(column)];
            let [a, b] = views.map(|view| rank_sum(&view, &mut tables));
            (a.min(b) * comparisons).min(1.0)
        };
        let runs = columns.first().map_or(0, Vec::len);
        Self {
            p: columns.iter().map(p).collect(),
            has_power: runs == 0 || 2.0 / choose(runs, runs / 2) * comparisons <= SIGNIFICANCE,
        }
    }
}

/// Distances from the median of all runs: a fixed secret may lie amid the others.
fn spread(column: &[f64]) -> Vec<f64> {
    let mut sorted = column.to_vec();
    sorted.sort_by(f64::total_cmp);
    let median = sorted[sorted.len() / 2];
    column.iter().map(|value| (value - median).abs()).collect()
}

/// The two-sided p-value, over all ways to split the runs in two, ties included.
fn rank_sum(column: &[f64], tables: &mut FxHashMap<Vec<usize>, Vec<f64>>) -> f64 {
    let (runs, half) = (column.len(), column.len() / 2);
    // Twice the rank from zero, which is whole even among ties.
    let rank = |value: &f64| {
        let below = column.iter().filter(|other| *other < value).count();
        below + column.iter().filter(|other| *other <= value).count() - 1
    };
    let mut ranks: Vec<usize> = column.iter().map(rank).collect();
    let mean = half * (runs - 1);
    let distance = ranks[..half].iter().sum::<usize>().abs_diff(mean);
    let squares = ranks.iter().map(|rank| rank.abs_diff(runs - 1).pow(2));
    // Within two standard deviations nothing is significant, and 1 is a safe answer.
    if distance.pow(2) <= squares.sum() {
        return 1.0;
    }
    ranks.sort_unstable();
    let ways = tables
        .entry(ranks)
        .or_insert_with_key(|ranks| splits(ranks));
    let extreme = (0..ways.len()).filter(|sum| sum.abs_diff(mean) >= distance);
    extreme.map(|sum| ways[sum]).sum::<f64>() / choose(runs, half)
}

/// For each sum, the number of ways in which half of `ranks` have it.
fn splits(ranks: &[usize]) -> Vec<f64> {
    let half = ranks.len() / 2;
    let sums = ranks[half..].iter().sum::<usize>() + 1;
    let mut ways = vec![vec![0.0; sums]; half + 1];
    ways[0][0] = 1.0;
    for &rank in ranks {
        for taken in (0..half).rev() {
            let (fewer, more) = ways.split_at_mut(taken + 1);
            for (to, from) in more[0][rank..].iter_mut().zip(&fewer[taken]) {
                *to += from;
            }
        }
    }
    ways.swap_remove(half)
}

fn choose(n: usize, k: usize) -> f64 {
    (0..k).map(|i| (n - i) as f64 / (i + 1) as f64).product()
}

/// A lower bound on the min-entropy leakage about the class of a run.
///
/// The even runs choose a feature and a threshold, and the odd ones are guessed by them.
pub fn bits(columns: &[Vec<f64>]) -> f64 {
    let views = columns.iter().flat_map(|column| {
        let centre = column[0];
        [
            column.clone(),
            column.iter().map(|value| (value - centre).abs()).collect(),
        ]
    });
    let rules = views.map(|view| (Rule::fit(&view), view));
    let Some((rule, view)) = rules.max_by(|a, b| a.0.merit.total_cmp(&b.0.merit)) else {
        return 0.0;
    };
    // As many of each class, so that guessing one class scores a half.
    let half = view.len() / 2;
    let held_out = (1..half).step_by(2).flat_map(|run| [run, half + run]);
    let right = held_out.filter(|&run| rule.says_fixed(view[run]) == (run < half));
    (2.0 * least_rate(right.count(), half / 2 * 2))
        .log2()
        .max(0.0)
}

struct Rule {
    threshold: f64,
    fixed_is_above: bool,
    merit: f64,
}

impl Rule {
    fn fit(column: &[f64]) -> Self {
        let moments = |class: &[f64]| {
            let values = || class.iter().step_by(2);
            let count = values().count() as f64;
            let mean = values().sum::<f64>() / count;
            let variance = values().map(|v| (v - mean).powi(2)).sum::<f64>() / count;
            (mean, variance.sqrt() + 1e-6)
        };
        let (fixed, others) = column.split_at(column.len() / 2);
        let ((a, a_spread), (b, b_spread)) = (moments(fixed), moments(others));
        let share = (a_spread / (a_spread + b_spread)).clamp(0.1, 0.9);
        Self {
            threshold: a + (b - a) * share,
            fixed_is_above: a > b,
            merit: (a - b).abs() / (a_spread + b_spread),
        }
    }

    fn says_fixed(&self, value: f64) -> bool {
        (value > self.threshold) == self.fixed_is_above
    }
}

/// The Clopper-Pearson lower bound on a rate of success.
fn least_rate(successes: usize, trials: usize) -> f64 {
    let chance = |rate: f64| -> f64 {
        let exactly =
            |k| choose(trials, k) * rate.powi(k as i32) * (1.0 - rate).powi((trials - k) as i32);
        (successes..=trials).map(exactly).sum()
    };
    let rates = (1..1000).map(|step| f64::from(step) / 1000.0);
    let excluded = rates.take_while(|&rate| chance(rate) < 1.0 - CONFIDENCE);
    excluded.last().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use rand_chacha::ChaCha12Rng;
    use rand_core::{Rng, SeedableRng};

    use super::*;

    fn noise(rng: &mut ChaCha12Rng, levels: u32) -> Vec<f64> {
        (0..40).map(|_| (rng.next_u32() % levels).into()).collect()
    }

    #[test]
    fn p_values_are_those_of_counting_all_splits() {
        let column = [0.0, 0.0, 1.0, 1.0, 1.0, 3.0, 2.0, 3.0, 4.0, 4.0, 5.0, 7.0];
        let ranks = [1, 1, 6, 6, 6, 13, 10, 13, 17, 17, 20, 22];
        let distance = |set: u32| {
            let chosen = (0..12).filter(|run| set >> run & 1 == 1);
            chosen.map(|run| ranks[run]).sum::<i32>().abs_diff(66)
        };
        let splits = (0..1 << 12).filter(|set: &u32| set.count_ones() == 6);
        let extreme = splits
            .filter(|&set| distance(set) >= distance(0x3f))
            .count();
        let p = rank_sum(&column, &mut FxHashMap::default());
        assert!((p - extreme as f64 / 924.0).abs() < 1e-12, "{p}");
    }

    #[test]
    fn noise_is_significant_no_more_often_than_its_p_value_says() {
        let mut rng = ChaCha12Rng::seed_from_u64(1);
        let significant = (0..8000).filter(|trial| {
            let columns: Vec<_> = (0..10).map(|_| noise(&mut rng, 2 + trial % 50)).collect();
            Test::run(&columns, 1).p.iter().any(|&p| p <= 0.05)
        });
        // At exactly 5% there would be 400, with a standard deviation of 19.5.
        let count = significant.count();
        println!("{count} of 8000");
        assert!(count <= 440, "{count}");
    }

    #[test]
    fn one_telling_feature_is_found_among_hundreds() {
        let mut rng = ChaCha12Rng::seed_from_u64(2);
        let mut columns: Vec<_> = (0..300).map(|_| noise(&mut rng, 100)).collect();
        assert_eq!(bits(&columns), 0.0);
        columns[7][20..]
            .iter_mut()
            .for_each(|value| *value += 200.0);
        let test = Test::run(&columns, 18);
        assert!(test.has_power);
        assert!((0..300).all(|index| (test.p[index] <= SIGNIFICANCE) == (index == 7)));
        assert!((0.75..1.0).contains(&bits(&columns)));
    }

    #[test]
    fn a_fixed_secret_amid_the_others_is_found() {
        let others = (1..=20).map(|run| f64::from(if run % 2 == 0 { run } else { -run }));
        let column: Vec<f64> = [0.0; 20].into_iter().chain(others).collect();
        assert!(Test::run(&[column], 18).p[0] <= SIGNIFICANCE);
    }

    #[test]
    fn few_runs_have_no_power() {
        assert!(!Test::run(&[(0..8).map(f64::from).collect()], 1).has_power);
    }
}
