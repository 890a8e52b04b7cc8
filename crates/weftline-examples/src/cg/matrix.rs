//! The system A·x = b, with b = A·1: read from a Matrix Market file, or a Poisson problem.

use std::path::Path;

use sprs::CsMatI;

use super::market;

/// 10⁸ rows, whose system takes 8 GB.
const MOST_POISSON_SIZE: usize = 10_000;
/// An entry and its mirror image may differ by so much of their size, as they do if each was rounded to `f32` on its own.
const ASYMMETRY: f64 = 1e-6;

/// A symmetric matrix in compressed rows, with a positive diagonal, and what the solver derives from it.
pub struct System {
    pub row_starts: Vec<u32>,
    pub columns: Vec<u32>,
    pub values: Vec<f64>,
    /// The Jacobi preconditioner.
    pub inverse_diagonal: Vec<f64>,
    pub b: Vec<f64>,
}

impl System {
    /// The five-point Laplacian on a square of `size` × `size` points.
    pub fn poisson(size: usize) -> Result<Self, String> {
        if !(1..=MOST_POISSON_SIZE).contains(&size) {
            return Err(format!("the size is {size}, and must be from 1 to {MOST_POISSON_SIZE}"));
        }
        let rows = size * size;
        let mut row_starts = Vec::with_capacity(rows + 1);
        let (mut columns, mut values) = (Vec::with_capacity(5 * rows), Vec::with_capacity(5 * rows));
        row_starts.push(0);
        for (y, x) in (0..size).flat_map(|y| (0..size).map(move |x| (y, x))) {
            let point = y * size + x;
            let (above, left) = ((y > 0).then(|| point - size), (x > 0).then(|| point - 1));
            let (right, below) = ((x + 1 < size).then_some(point + 1), (y + 1 < size).then_some(point + size));
            for column in [above, left, Some(point), right, below].into_iter().flatten() {
                columns.push(column as u32);
                values.push(if column == point { 4.0 } else { -1.0 });
            }
            row_starts.push(columns.len() as u32);
        }
        let b = row_sums(&row_starts, &values);
        Ok(Self { row_starts, columns, values, inverse_diagonal: vec![0.25; rows], b })
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let mut file = market::open(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        market::read(&mut file).and_then(Self::new).map_err(|error| format!("{path:?}: {error}"))
    }

    fn new(matrix: CsMatI<f64, u32>) -> Result<Self, String> {
        let at = |row: usize, column: usize| matrix.get(row, column).copied().unwrap_or(0.0);
        for (&value, (row, column)) in &matrix {
            let (row, column) = (row as usize, column as usize);
            let mirrored = at(column, row);
            if (value - mirrored).abs() > ASYMMETRY * value.abs() {
                let (row, column) = (row + 1, column + 1);
                return Err(format!(
                    "the matrix is not symmetric: ({row}, {column}) is {value}, but ({column}, {row}) is {mirrored}"
                ));
            }
        }
        let inverse_diagonal = (0..matrix.rows()).map(|row| match at(row, row) {
            value if value > 0.0 => Ok(1.0 / value),
            value => Err(format!("the matrix is not positive definite: ({0}, {0}) is {value}", row + 1)),
        });
        let inverse_diagonal = inverse_diagonal.collect::<Result<_, _>>()?;
        let (row_starts, columns, values) = matrix.into_raw_storage();
        let b = row_sums(&row_starts, &values);
        if b.iter().all(|&sum| sum == 0.0) {
            return Err("the matrix is singular: every row sums to zero".into());
        }
        if !dot(&b, &b).is_normal() {
            return Err("the values are too large or too small to square in f64; scale the matrix".into());
        }
        Ok(Self { row_starts, columns, values, inverse_diagonal, b })
    }

    pub fn rows(&self) -> usize {
        self.b.len()
    }

    /// ‖b − A·x‖ / ‖b‖, computed afresh.
    pub fn residual(&self, x: &[f64]) -> f64 {
        let mut r = vec![0.0; self.rows()];
        multiply(&self.row_starts, &self.columns, &self.values, x, &mut r);
        r.iter_mut().zip(&self.b).for_each(|(r, b)| *r = b - *r);
        (dot(&r, &r) / dot(&self.b, &self.b)).sqrt()
    }
}

fn row_sums(row_starts: &[u32], values: &[f64]) -> Vec<f64> {
    row_starts.windows(2).map(|bounds| values[bounds[0] as usize..bounds[1] as usize].iter().sum()).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// y = A·x.
pub fn multiply(row_starts: &[u32], columns: &[u32], values: &[f64], x: &[f64], y: &mut [f64]) {
    for (y, bounds) in y.iter_mut().zip(row_starts.windows(2)) {
        let row = bounds[0] as usize..bounds[1] as usize;
        *y = values[row.clone()].iter().zip(&columns[row]).map(|(value, &column)| value * x[column as usize]).sum();
    }
}
