//! Ridge regression on sparse rows.

const ROUNDS: usize = 30;
/// Below this, the equations are written out and solved to the end.
const FEW_COLUMNS: usize = 32;

/// Columns and their values. A column may recur.
pub type Row = Vec<(u32, f32)>;

pub struct Ridge {
    weights: Vec<f64>,
}

impl Ridge {
    /// Solves the normal equations by conjugate gradients, scaled by their diagonal.
    pub fn fit(samples: &[(&Row, f64)], columns: usize, penalty: f64) -> Self {
        let gram = (columns < FEW_COLUMNS).then(|| gram(samples, columns));
        let rounds = if gram.is_some() { 3 * columns } else { ROUNDS };
        let (mut residual, mut diagonal) = (vec![0.0; columns], vec![penalty; columns]);
        for (row, target) in samples {
            add(&mut residual, row, *target);
            for &(column, value) in *row {
                diagonal[column as usize] += f64::from(value * value);
            }
        }
        let (mut weights, mut direction) = (vec![0.0; columns], vec![0.0; columns]);
        let mut last = f64::INFINITY;
        for _ in 0..rounds {
            let scaled: Vec<f64> = residual.iter().zip(&diagonal).map(|(r, d)| r / d).collect();
            let error = dot(&residual, &scaled);
            if error < 1e-12 {
                break;
            }
            for (direction, scaled) in direction.iter_mut().zip(scaled) {
                *direction = scaled + error / last * *direction;
            }
            let mut image: Vec<f64> = direction.iter().map(|d| penalty * d).collect();
            match &gram {
                Some(gram) => image
                    .iter_mut()
                    .zip(gram)
                    .for_each(|(sum, line)| *sum += dot(line, &direction)),
                None => samples
                    .iter()
                    .for_each(|(row, _)| add(&mut image, row, apply(&direction, row))),
            }
            let step = error / dot(&direction, &image);
            for column in 0..columns {
                weights[column] += step * direction[column];
                residual[column] -= step * image[column];
            }
            last = error;
        }
        Self { weights }
    }

    pub fn predict(&self, row: &[(u32, f32)]) -> f64 {
        apply(&self.weights, row)
    }
}

/// The product of each two columns.
fn gram(samples: &[(&Row, f64)], columns: usize) -> Vec<Vec<f64>> {
    let (mut gram, mut dense) = (vec![vec![0.0; columns]; columns], vec![0.0; columns]);
    for (row, _) in samples {
        dense.fill(0.0);
        add(&mut dense, row, 1.0);
        for (line, factor) in gram.iter_mut().zip(&dense) {
            line.iter_mut()
                .zip(&dense)
                .for_each(|(sum, value)| *sum += factor * value);
        }
    }
    gram
}

fn apply(weights: &[f64], row: &[(u32, f32)]) -> f64 {
    row.iter()
        .map(|&(column, value)| weights[column as usize] * f64::from(value))
        .sum()
}

fn add(sums: &mut [f64], row: &Row, factor: f64) {
    for &(column, value) in row {
        sums[column as usize] += factor * f64::from(value);
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn finds_a_linear_law() {
    let row = |a: u16, b: u16| -> Row { vec![(0, a.into()), (2, b.into())] };
    let rows: Vec<_> = (0..1000).map(|n| row(n % 17, n % 29)).collect();
    let samples = rows
        .iter()
        .map(|row| (row, f64::from(3.0 * row[0].1 - row[1].1)));
    let ridge = Ridge::fit(&samples.collect::<Vec<_>>(), 3, 1.0);
    assert!((ridge.predict(&row(40, 20)) - 100.0).abs() < 0.1);
}
