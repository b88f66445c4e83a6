//! Tells each part's value from what was seen between its start and the next.

use super::{
    Layout,
    grid::{Grid, mean, pearson},
    locate::Start,
    ridge::{Ridge, Row},
    spelling::Text,
    view::READ,
};

const GRAMS: [(usize, usize); 3] = [(0, 1), (1, 2), (2, 3)];
const GRAM_BITS: u32 = 12;
/// The grams' columns come first, then the times, then one for each place in a round.
const TIMES: usize = 1 << GRAM_BITS;
const PLACES: usize = TIMES + 4;
/// Instructions that weigh as much as one gram.
const TIME_UNIT: f64 = 20.0;
/// Makes the penalty on a constant's weight negligible.
const CONSTANT: f32 = 100.0;
/// How far across and down the cells reach that a faint guess borrows from.
const NEIGHBOURS: [(usize, usize); 12] = [
    (0, 0),
    (1, 0),
    (3, 0),
    (8, 0),
    (64, 0),
    (0, 1),
    (2, 1),
    (4, 3),
    (8, 5),
    (14, 9),
    (64, 3),
    (64, 9),
];
/// The next is tried while the held-out correlation stays below [`GOOD_FIT`].
const PENALTIES: [f64; 3] = [20.0, 300.0, 4000.0];
const GOOD_FIT: f64 = 0.8;
const BLEND_PENALTY: f64 = 200.0;

/// A run's [`describe`]d parts, and their true values.
pub type Lesson<'a> = (Vec<Row>, &'a [f64]);

/// Regressions for each part alone, and one that blends neighbours.
pub struct Weigher {
    /// In training each judges the cells that it has not seen, so the blend learns from true mistakes.
    halves: [Ridge; 2],
    blend: Ridge,
}

impl Weigher {
    pub fn fit(lessons: &[Lesson], layout: &Layout) -> Self {
        let samples = lessons.iter().flat_map(|(rows, truth)| {
            reached(layout, rows).map(|(cell, part)| (half(cell), (&rows[part], truth[part])))
        });
        let samples: Vec<_> = samples.collect();
        let truth: Vec<f64> = samples.iter().map(|(_, (_, value))| *value).collect();
        let attempt = |penalty| {
            let halves = [0, 1].map(|judged| {
                let others = samples
                    .iter()
                    .filter(|(half, _)| *half != judged)
                    .map(|(_, sample)| *sample);
                Ridge::fit(
                    &others.collect::<Vec<_>>(),
                    PLACES + layout.parts_a_round,
                    penalty,
                )
            });
            let guesses = samples
                .iter()
                .map(|(half, (row, _))| halves[*half].predict(row));
            (pearson(&guesses.collect::<Vec<_>>(), &truth), halves)
        };
        let mut best = attempt(PENALTIES[0]);
        for &penalty in &PENALTIES[1..] {
            match (best.0 < GOOD_FIT).then(|| attempt(penalty)) {
                Some(next) if next.0 > best.0 => best = next,
                _ => break,
            }
        }
        let halves = best.1;
        let around: Vec<Row> = lessons
            .iter()
            .flat_map(|(rows, _)| {
                neighbourhoods(|cell, row| halves[half(cell)].predict(row), rows, layout)
            })
            .collect();
        let samples: Vec<_> = around.iter().zip(truth).collect();
        Self {
            halves,
            blend: Ridge::fit(&samples, 2 * NEIGHBOURS.len() + 1, BLEND_PENALTY),
        }
    }

    pub fn weigh(&self, rows: &[Row], layout: &Layout) -> Grid {
        let around = neighbourhoods(
            |_, row| {
                self.halves[0]
                    .predict(row)
                    .midpoint(self.halves[1].predict(row))
            },
            rows,
            layout,
        );
        fill(
            layout,
            rows,
            around.iter().map(|row| self.blend.predict(row)).collect(),
        )
    }
}

/// One row for each part that starts.
pub fn describe(text: &Text, starts: &[Start], layout: &Layout) -> Vec<Row> {
    let reads: Vec<u64> = text
        .steps
        .iter()
        .filter(|step| step.calls(READ))
        .map(|step| step.clock)
        .collect();
    let mut counts = vec![0.0; TIMES];
    let describe = |(part, start): (usize, &Start)| {
        // The last part has no end, so it gets the length of the one before.
        let pair = starts
            .get(part..part + 2)
            .or_else(|| starts.get(part.saturating_sub(1)..))
            .unwrap_or(starts);
        let (first, second) = (pair[0], pair[pair.len() - 1]);
        let mut row = Row::new();
        for index in start.step..text.steps.len().min(start.step + second.step - first.step) {
            // A call's place in its row is the same in every picture.
            let lines = text.lines.iter().filter(|_| !text.steps[index].is_call());
            for (number, line) in lines.enumerate() {
                for span in GRAMS {
                    let column = (line.gram(index, span, number) >> (64 - GRAM_BITS)) as usize;
                    if counts[column] == 0.0 {
                        row.push((column as u32, 0.0));
                    }
                    counts[column] += 1.0;
                }
            }
        }
        for (column, count) in &mut row {
            *count = std::mem::take(&mut counts[*column as usize]);
        }
        if text.has_clock {
            let time = |start: Start, fraction: Option<f64>| {
                text.steps[start.step].clock as f64
                    - text.gap(start.step) as f64 * (1.0 - fraction.unwrap_or(start.fraction))
            };
            let spans = [None, Some(0.0), Some(1.0)]
                .map(|fraction| (time(second, fraction) - time(first, fraction)) / TIME_UNIT);
            let times = spans
                .into_iter()
                .chain([appetite(&reads, time(*start, None) as u64)]);
            row.extend((TIMES as u32..).zip(times.map(|time| time as f32)));
        }
        row.push(((PLACES + part % layout.parts_a_round) as u32, CONSTANT));
        row
    };
    starts.iter().enumerate().map(describe).collect()
}

/// Reads of input in a million instructions, from the two around `clock` or the last two.
fn appetite(reads: &[u64], clock: u64) -> f64 {
    let next = reads
        .partition_point(|&read| read < clock)
        .min(reads.len().saturating_sub(1));
    let before = next.checked_sub(1).map_or(0, |before| reads[before]);
    reads
        .get(next)
        .map_or(0.0, |&read| 1e6 / (read - before).max(1000) as f64)
}

/// Splits the cells finely and without a pattern, so that the halves' differences blur away.
fn half(cell: usize) -> usize {
    cell.count_ones() as usize % 2
}

/// The cells whose parts have a row, and those parts.
fn reached<'a>(layout: &'a Layout, rows: &'a [Row]) -> impl Iterator<Item = (usize, usize)> + 'a {
    layout
        .cells
        .iter()
        .copied()
        .enumerate()
        .filter(|&(_, part)| part < rows.len())
}

/// Gives `values` to the cells that were [`reached`], and their mean to the others.
fn fill(layout: &Layout, rows: &[Row], values: Vec<f64>) -> Grid {
    let mut grid = Grid {
        width: layout.width,
        values: vec![mean(&values); layout.cells.len()],
    };
    reached(layout, rows)
        .zip(values)
        .for_each(|((cell, _), value)| grid.values[cell] = value);
    grid
}

/// For each cell that was [`reached`], what the grams and the times say of it and its neighbours.
/// The two stay apart, since windows give grams to a few cells only.
fn neighbourhoods(
    judge: impl Fn(usize, &[(u32, f32)]) -> f64,
    rows: &[Row],
    layout: &Layout,
) -> Vec<Row> {
    let blurred = [true, false].map(|of_grams| {
        let guess = |(cell, part): (usize, usize)| {
            let row = &rows[part];
            let (grams, times) =
                row.split_at(row.partition_point(|&(column, _)| (column as usize) < TIMES));
            judge(cell, if of_grams { grams } else { times })
        };
        let grid = fill(layout, rows, reached(layout, rows).map(guess).collect());
        NEIGHBOURS.map(|reach| grid.blurred(reach))
    });
    let row = |(cell, _): (usize, usize)| {
        let means = blurred.as_flattened().iter().map(|grid| grid[cell] as f32);
        (0..).zip(means.chain([CONSTANT])).collect()
    };
    reached(layout, rows).map(row).collect()
}
