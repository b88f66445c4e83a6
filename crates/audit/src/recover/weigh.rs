//! Tells each part's value from what was seen between its start and the next.

use super::{
    Layout,
    grid::{Grid, mean},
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
const NEIGHBOURS: [(usize, usize); 9] = [(0, 0), (1, 0), (2, 0), (5, 0), (16, 0), (0, 1), (2, 1), (4, 3), (12, 6)];

/// Two regressions: one for each part alone, and one that blends neighbours.
pub struct Weigher {
    alone: Ridge,
    blend: Ridge,
}

impl Weigher {
    /// Each run comes as its [`describe`]d parts, and their true values.
    pub fn fit(runs: &[(Vec<Row>, &[f64])], layout: &Layout) -> Self {
        let fit = |left_out: Option<usize>| {
            let samples = runs.iter().flat_map(|(rows, truth)| {
                let kept = move |&(cell, &part): &(usize, &usize)| part < rows.len() && Some(fold(cell)) != left_out;
                layout.cells.iter().enumerate().filter(kept).map(|(_, &part)| (rows[part].clone(), truth[part]))
            });
            Ridge::fit(&samples.collect::<Vec<_>>(), PLACES + layout.parts_a_round)
        };
        // The blend must learn from guesses that are as wrong as those on a new trace.
        let halves = [fit(Some(0)), fit(Some(1))];
        let mut samples = Vec::new();
        for (rows, truth) in runs {
            let guess = guess(rows, layout, |cell| &halves[fold(cell)]);
            let reached = layout.cells.iter().enumerate().filter(|&(_, &part)| part < rows.len());
            samples.extend(reached.map(|(cell, &part)| (neighbourhood(&guess, cell), truth[part])));
        }
        Self { alone: fit(None), blend: Ridge::fit(&samples, NEIGHBOURS.len() + 1) }
    }

    pub fn weigh(&self, rows: &[Row], layout: &Layout) -> Grid {
        let guess = guess(rows, layout, |_| &self.alone);
        fill(layout, rows.len(), |cell| self.blend.predict(&neighbourhood(&guess, cell)))
    }
}

/// One row for each part that starts.
pub fn describe(text: &Text, starts: &[Start], layout: &Layout) -> Vec<Row> {
    let reads: Vec<u64> = text.steps.iter().filter(|step| step.calls(READ)).map(|step| step.clock).collect();
    let mut counts = vec![0.0; TIMES];
    let describe = |(part, start): (usize, &Start)| {
        // The last part has no end, so it gets the length of the one before.
        let pair = starts.get(part..part + 2).or_else(|| starts.get(part.saturating_sub(1)..)).unwrap_or(starts);
        let (first, second) = (pair[0], pair[pair.len() - 1]);
        let mut row = Row::new();
        for index in start.step..text.steps.len().min(start.step + second.step - first.step) {
            for (number, line) in text.lines.iter().enumerate() {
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
                text.steps[start.step].clock as f64 - text.gap(start.step) as f64 * (1.0 - fraction.unwrap_or(start.fraction))
            };
            let spans = [None, Some(0.0), Some(1.0)].map(|fraction| (time(second, fraction) - time(first, fraction)) / TIME_UNIT);
            let times = spans.into_iter().chain([appetite(&reads, time(*start, None) as u64)]);
            row.extend((TIMES as u32..).zip(times.map(|time| time as f32)));
        }
        row.push(((PLACES + part % layout.parts_a_round) as u32, CONSTANT));
        row
    };
    starts.iter().enumerate().map(describe).collect()
}

/// Reads of input in a million instructions, from the two around `clock` or the last two.
fn appetite(reads: &[u64], clock: u64) -> f64 {
    let next = reads.partition_point(|&read| read < clock).min(reads.len().saturating_sub(1));
    let before = next.checked_sub(1).map_or(0, |before| reads[before]);
    reads.get(next).map_or(0.0, |&read| 1e6 / (read - before).max(1000) as f64)
}

fn fold(cell: usize) -> usize {
    cell / 16 % 2
}

fn guess<'a>(rows: &[Row], layout: &Layout, ridge: impl Fn(usize) -> &'a Ridge) -> Grid {
    fill(layout, rows.len(), |cell| ridge(cell).predict(&rows[layout.cells[cell]]))
}

/// Cells of parts that were not `reached` get the mean of the others.
fn fill(layout: &Layout, reached: usize, value: impl Fn(usize) -> f64) -> Grid {
    let cells = layout.cells.iter().enumerate();
    let known: Vec<Option<f64>> = cells.map(|(cell, &part)| (part < reached).then(|| value(cell))).collect();
    let rest = mean(&known.iter().flatten().copied().collect::<Vec<_>>());
    Grid { width: layout.width, values: known.iter().map(|value| value.unwrap_or(rest)).collect() }
}

fn neighbourhood(guess: &Grid, cell: usize) -> Row {
    let means = NEIGHBOURS.map(|(across, down)| guess.around(cell, across, down) as f32);
    (0..).zip(means.into_iter().chain([CONSTANT])).collect()
}
