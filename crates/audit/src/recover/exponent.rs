//! The exponent of `examples/square-and-multiply` as a secret.

use std::path::Path;

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use super::{Case, Layout, Recovery, Specimen, grid::mean};
use crate::record::Subject;

const BITS: usize = 256;

/// Random exponents for a build of the example at `program`.
pub fn case(program: &Path) -> Case {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut specimens = |count| (0..count).map(|_| specimen(&mut random)).collect();
    Case {
        subject: Subject::new([program]),
        layout: Layout {
            parts: BITS,
            parts_a_round: 1,
            cells: (0..BITS).collect(),
            width: BITS,
        },
        training: specimens(8),
        trials: specimens(4),
        victims: specimens(4),
    }
}

/// The share of bits that are right. Guessing gets half.
pub fn accuracy(recoveries: &[Recovery]) -> f64 {
    let bits = recoveries
        .iter()
        .flat_map(|r| r.grid.values.iter().zip(&r.truth.values));
    let right = bits.map(|(&guess, &bit)| f64::from((guess > 0.5) == (bit > 0.5)));
    mean(&right.collect::<Vec<_>>())
}

fn specimen(random: &mut impl Rng) -> Specimen {
    let mut input = vec![0; BITS / 8];
    random.fill_bytes(&mut input);
    let truth = (0..BITS)
        .map(|bit| f64::from(input[bit / 8] >> (7 - bit % 8) & 1))
        .collect();
    Specimen { input, truth }
}
