//! Finds where in a trace each part of the secret starts.
//!
//! A classifier reads the n-grams around each step, and says how many parts start in the gap
//! before it. The program's writes anchor the count: they follow the same parts in every run.

use std::ops::Range;

use super::{spelling::Text, view::WRITE};

/// The n-grams around a step: how far before it each starts, and its length.
const CONTEXT: [(usize, usize); 10] = [
    (0, 1),
    (1, 1),
    (1, 2),
    (0, 3),
    (3, 3),
    (2, 4),
    (0, 6),
    (6, 6),
    (0, 12),
    (12, 12),
];
const TABLE_BITS: u32 = 18;
/// With fewer steps a part than this, a gram says less, and its weight is held nearer to zero.
const DENSE: f32 = 100.0;
/// Errors below this are not worth an update.
const SETTLED: f32 = 2e-4;

/// How expectations become starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// At the likeliest steps: for a trace that shows every part.
    Markers,
    /// Wherever they add up to one more: for a trace that shows windows.
    Windows,
}

/// A part starts in the gap before `step`, when `fraction` of the gap has passed.
#[derive(Clone, Copy)]
pub struct Start {
    pub step: usize,
    pub fraction: f64,
}

/// Binomial regression in one pass, by a Kalman filter that takes the weights as independent.
pub struct Locator {
    /// Each weight and its variance. The first is the constant's.
    table: Vec<[f32; 2]>,
    /// The fewest instructions that a part takes.
    shortest: f32,
}

impl Locator {
    pub fn new(shortest: u64, steps_a_part: f32) -> Self {
        let mut table =
            vec![[0.0, (steps_a_part / DENSE).clamp(0.002, 1.0).powf(1.5)]; 1 << TABLE_BITS];
        table[0][1] = 4.0;
        Self {
            table,
            shortest: shortest.max(1) as f32,
        }
    }

    /// Gives what it expected at each step before it learnt from it, which is as wrong as it
    /// will be on a new trace.
    pub fn learn(&mut self, text: &Text, mut boundaries: &[u64]) -> Vec<f32> {
        let mut slots = Vec::new();
        let learn = |index: usize| {
            // Labels come from the attacker's own copy of the program, so they may use the clock.
            let starts = boundaries
                .iter()
                .take_while(|&&clock| clock <= text.steps[index].clock)
                .count();
            boundaries = &boundaries[starts..];
            let (trials, chance) = self.judge(text, index, &mut slots);
            let error = chance - (starts as f32 / trials).min(1.0);
            if error.abs() > SETTLED {
                let curvature = trials * (chance * (1.0 - chance)).max(error.abs() / 8.0);
                let doubt: f32 = slots.iter().map(|&slot| self.table[slot][1]).sum();
                let gain = 1.0 / (1.0 + curvature * doubt);
                for &slot in &slots {
                    let [weight, variance] = &mut self.table[slot];
                    *weight -= *variance * gain * error * trials;
                    *variance *= 1.0 - *variance * gain * curvature;
                }
            }
            trials * chance
        };
        (0..text.steps.len()).map(learn).collect()
    }

    /// The parts that should start before each step.
    pub fn expect(&self, text: &Text) -> Vec<f32> {
        let mut slots = Vec::new();
        let judged = (0..text.steps.len()).map(|index| self.judge(text, index, &mut slots));
        judged.map(|(trials, chance)| trials * chance).collect()
    }

    /// How many parts have room in the gap before a step, and the chance of each.
    #[inline]
    fn judge(&self, text: &Text, index: usize, slots: &mut Vec<usize>) -> (f32, f32) {
        slots.clear();
        slots.push(0);
        for (number, line) in text.lines.iter().enumerate() {
            let grams = CONTEXT.iter().zip(number * CONTEXT.len()..);
            slots.extend(
                grams.map(|(&span, salt)| {
                    (line.gram(index, span, salt) >> (64 - TABLE_BITS)) as usize
                }),
            );
        }
        let odds: f32 = slots.iter().map(|&slot| self.table[slot][0]).sum();
        let room = if text.has_clock {
            text.gap(index) as f32 / self.shortest
        } else {
            0.0
        };
        (
            room.max(1.0),
            1.0 / (1.0 + (-odds.clamp(-20.0, 20.0)).exp()),
        )
    }
}

/// The starts of as many parts as the trace reaches. `anchors` count the parts that have
/// started by each write.
pub fn place(text: &Text, expected: &[f32], anchors: &[usize], placement: Placement) -> Vec<Start> {
    let writes = (0..text.steps.len()).filter(|&index| text.steps[index].calls(WRITE));
    let (mut starts, mut from) = (Vec::new(), 0);
    for (write, &anchor) in writes.zip(anchors) {
        starts.extend(spread(
            expected,
            from..write + 1,
            anchor - starts.len(),
            placement,
        ));
        from = write + 1;
    }
    // The defence stopped the program, so the last stretch has no anchor.
    if let Some(anchor) = anchors.iter().find(|&&anchor| anchor > starts.len()) {
        let count = expected[from..].iter().sum::<f32>().round() as usize;
        starts.extend(spread(
            expected,
            from..expected.len(),
            count.min(anchor - starts.len()),
            placement,
        ));
    }
    starts
}

fn spread(expected: &[f32], steps: Range<usize>, count: usize, placement: Placement) -> Vec<Start> {
    if placement == Placement::Markers && steps.len() > count {
        let mut likeliest: Vec<usize> = steps.collect();
        likeliest.select_nth_unstable_by(count, |&a, &b| expected[b].total_cmp(&expected[a]));
        likeliest[..count].sort_unstable();
        return likeliest[..count]
            .iter()
            .map(|&step| Start {
                step,
                fraction: 0.5,
            })
            .collect();
    }
    let total: f64 = expected[steps.clone()]
        .iter()
        .map(|&parts| f64::from(parts))
        .sum();
    let (mut starts, mut passed) = (Vec::new(), 0.0);
    for step in steps {
        let share = f64::from(expected[step]) / total * count as f64;
        while starts.len() as f64 + 0.5 < passed + share {
            starts.push(Start {
                step,
                fraction: (starts.len() as f64 + 0.5 - passed) / share,
            });
        }
        passed += share;
    }
    starts
}
