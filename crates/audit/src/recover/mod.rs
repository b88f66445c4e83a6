//! Recovers a secret from what an observer sees.
//!
//! A secret is a sequence of parts that the program works through once: the blocks of a picture,
//! or the bits of an exponent. The attacker trains on secrets of its own, under the same defence
//! with other seeds, and picks its method there. `docs/leakage.md` has the whole procedure.

mod attack;
mod chance;
pub mod exponent;
mod grid;
mod landmarks;
mod locate;
mod ridge;
mod spelling;
mod study;
mod tactics;
mod tape;
mod trained;
mod view;
mod weigh;

pub use attack::{Attack, Recovery, Watch, attack_each, watch_each};
pub use chance::Contrast;
pub use grid::{Grid, Score};
pub use spelling::Method;

use abi::settings::{Preset, Settings};

use crate::record::Subject;

/// Every defence by its name, with its defaults. `None` is the untouched program.
pub fn defences() -> [(&'static str, Option<Settings>); 7] {
    let settings = |preset, strict| {
        let mut settings = Settings::default();
        (settings.preset, settings.strict) = (preset, strict);
        Some(settings)
    };
    [
        ("native", None),
        ("none", settings(Preset::None, false)),
        ("pin", settings(Preset::Pin, false)),
        ("blur", settings(Preset::Blur, false)),
        ("shuffle", settings(Preset::Shuffle, false)),
        ("full", settings(Preset::Full, false)),
        ("full --strict", settings(Preset::Full, true)),
    ]
}

/// What an attacker may know of a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub parts: usize,
    /// The parts that one round of the program's main loop works on.
    pub parts_a_round: usize,
    /// The part that each cell of the result shows, row by row.
    pub cells: Vec<usize>,
    pub width: usize,
}

impl Layout {
    pub fn arrange(&self, parts: &[f64]) -> Grid {
        Grid {
            width: self.width,
            values: self.cells.iter().map(|&part| parts[part]).collect(),
        }
    }
}

/// A secret: the program's standard input, and the value of each part.
#[derive(Clone)]
pub struct Specimen {
    pub input: Vec<u8>,
    pub truth: Vec<f64>,
}

/// A program, and secrets of one layout.
#[derive(Clone)]
pub struct Case {
    pub subject: Subject,
    pub layout: Layout,
    /// The attacker's own secrets: at least one to learn from, and one to choose a method on.
    pub training: Vec<Specimen>,
    pub trials: Vec<Specimen>,
    pub victims: Vec<Specimen>,
}
