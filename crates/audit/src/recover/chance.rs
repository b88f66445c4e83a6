//! Tells what a host has learnt from what its guesses fit by luck.
//!
//! An attack has habits, such as expecting detail in the middle of a row, and a secret may happen to
//! suit them. So each guess is also scored on secrets that it was not made of.

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use super::{Recovery, grid::mean};

const PAIRINGS: usize = 9_999;

/// Mean scores within rows.
#[derive(Clone, Copy, Debug)]
pub struct Contrast {
    /// Of each guess on its own secret, and on the others of its family.
    pub own: f64,
    pub others: f64,
    /// The share of random pairings of guesses and secrets that score as well as the true one.
    pub p: f64,
}

impl Contrast {
    /// A family is the next `size` recoveries, at least two. Its secrets should differ only in what
    /// the defence claims to hide.
    pub fn of(recoveries: &[Recovery], size: usize) -> Self {
        let table = |family: &[Recovery]| {
            let row = |guess: &Recovery| {
                let scores = family.iter().map(|own| guess.grid.score(&own.truth));
                scores.map(|score| score.within_rows).collect()
            };
            family.iter().map(row).collect()
        };
        Self::of_tables(&Vec::from_iter(recoveries.chunks(size).map(table)))
    }

    pub fn gain(&self) -> f64 {
        self.own - self.others
    }

    /// A family's table has a row for each guess, and a column for each secret.
    fn of_tables(tables: &[Vec<Vec<f64>>]) -> Self {
        let cells = |is_own: bool| {
            let rows = tables.iter().flat_map(|table| table.iter().enumerate());
            let cells = rows.flat_map(|(guess, row)| {
                let chosen = (0..row.len()).filter(move |&secret| (secret == guess) == is_own);
                chosen.map(|secret| row[secret])
            });
            mean(&Vec::from_iter(cells))
        };
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut paired_at_random = || {
            let mut scores = Vec::new();
            for table in tables {
                let mut left = Vec::from_iter(0..table.len());
                let mut draw = || left.swap_remove(random.next_u32() as usize % left.len());
                scores.extend(table.iter().map(|row| row[draw()]));
            }
            mean(&scores)
        };
        let own = cells(true);
        let as_good = (0..PAIRINGS).filter(|_| paired_at_random() >= own - 1e-12);
        Self {
            own,
            others: cells(false),
            p: (1 + as_good.count()) as f64 / (1 + PAIRINGS) as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contrast(score: impl Fn(u32, u32) -> f64) -> Contrast {
        let row = |guess| (0..8).map(|secret| score(guess, secret)).collect();
        Contrast::of_tables(&[(0..8).map(row).collect()])
    }

    #[test]
    fn a_habit_that_suits_the_secrets_gains_nothing() {
        let found = contrast(|_, secret| 0.1 * f64::from(secret));
        assert!(found.own > 0.3 && found.gain().abs() < 1e-9 && found.p == 1.0);
    }

    #[test]
    fn a_faint_leak_shows_beneath_it() {
        let found =
            contrast(|guess, secret| 0.1 * f64::from(secret) + 0.01 * f64::from(guess == secret));
        assert!((found.gain() - 0.01).abs() < 1e-9 && found.p < 0.001);
    }
}
