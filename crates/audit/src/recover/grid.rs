//! Values laid out in rows, and how well two such grids agree.

/// Differences below this are rounding, and must not be ranked.
const RESOLUTION: f64 = 1e-4;

#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    pub width: usize,
    /// Row by row.
    pub values: Vec<f64>,
}

/// Spearman's r between a recovered grid and the true one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    pub whole: f64,
    /// With the mean of each row subtracted from both: system calls alone give the means away.
    pub within_rows: f64,
}

impl Score {
    pub(super) fn mean(scores: &[Self]) -> Self {
        let of = |part: fn(&Self) -> f64| mean(&scores.iter().map(part).collect::<Vec<_>>());
        Self {
            whole: of(|score| score.whole),
            within_rows: of(|score| score.within_rows),
        }
    }
}

impl Grid {
    pub fn height(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn score(&self, truth: &Self) -> Score {
        Score {
            whole: spearman(&self.values, &truth.values),
            within_rows: spearman(&self.without_row_means(), &truth.without_row_means()),
        }
    }

    /// For each cell, the mean of those within `across` columns and `down` rows.
    pub(super) fn blurred(&self, (across, down): (usize, usize)) -> Vec<f64> {
        // Each sum is of all cells above and to the left.
        let (stride, height) = (self.width + 1, self.height());
        let mut sums = vec![0.0; stride * (height + 1)];
        let places = || (0..self.values.len()).map(|cell| (cell % self.width, cell / self.width));
        for ((x, y), value) in places().zip(&self.values) {
            let at = y * stride + x;
            sums[at + stride + 1] = value + sums[at + 1] + sums[at + stride] - sums[at];
        }
        let around = |(x, y): (usize, usize)| {
            let (left, right) = (x.saturating_sub(across), self.width.min(x + across + 1));
            let (top, bottom) = (y.saturating_sub(down), height.min(y + down + 1));
            let above = |y: usize| sums[y * stride + right] - sums[y * stride + left];
            (above(bottom) - above(top)) / ((right - left) * (bottom - top)) as f64
        };
        places().map(around).collect()
    }

    fn without_row_means(&self) -> Vec<f64> {
        let rows = self.values.chunks(self.width).flat_map(|row| {
            let mean = mean(row);
            row.iter().map(move |value| value - mean)
        });
        rows.collect()
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// Zero if either side is constant.
pub(super) fn pearson(a: &[f64], b: &[f64]) -> f64 {
    let (mean_a, mean_b) = (mean(a), mean(b));
    let (mut ab, mut aa, mut bb) = (0.0, 0.0, 0.0);
    for (a, b) in a.iter().zip(b).map(|(a, b)| (a - mean_a, b - mean_b)) {
        (ab, aa, bb) = (ab + a * b, aa + a * a, bb + b * b);
    }
    if aa * bb > 0.0 {
        ab / (aa * bb).sqrt()
    } else {
        0.0
    }
}

fn spearman(a: &[f64], b: &[f64]) -> f64 {
    pearson(&ranks(a), &ranks(b))
}

/// From 0 up. Ties share the mean of their ranks.
fn ranks(values: &[f64]) -> Vec<f64> {
    let rounded = values.iter().map(|v| (v / RESOLUTION).round() as i64);
    let mut sorted: Vec<_> = rounded.zip(0..).collect();
    sorted.sort_unstable();
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0);
    for ties in sorted.chunk_by(|a, b| a.0 == b.0) {
        for &(_, index) in ties {
            ranks[index] = below as f64 + (ties.len() - 1) as f64 / 2.0;
        }
        below += ties.len();
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_share_a_rank() {
        assert_eq!(ranks(&[5.0, 1.0, 5.0, 9.0]), [1.5, 0.0, 1.5, 3.0]);
    }

    #[test]
    fn spearman_follows_its_formula() {
        // 1 - 6 * 4 / (5 * 24)
        let r = spearman(&[1.0, 2.0, 3.0, 4.0, 50.0], &[2.0, 1.0, 4.0, 3.0, 5.0]);
        assert!((r - 0.8).abs() < 1e-12);
    }

    #[test]
    fn row_means_score_nothing_within_rows() {
        let grid = |values: [f64; 6]| Grid {
            width: 3,
            values: values.into(),
        };
        let score =
            grid([0.1, 0.1, 0.1, 0.7, 0.7, 0.7]).score(&grid([1.0, 2.0, 3.0, 7.0, 9.0, 8.0]));
        assert!(score.whole > 0.85);
        assert_eq!(score.within_rows, 0.0);
    }
}
