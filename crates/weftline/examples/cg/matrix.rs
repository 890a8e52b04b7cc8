//! The system A·x = b, with b = A·1: read from a Matrix Market file, or a Poisson problem.

use std::io::Cursor;
use std::path::Path;

use sprs::{CsMatI, TriMatI};

/// The kernels count rows and entries in 32 bits, with room to spare.
const MOST_ENTRIES: usize = 1 << 30;
const MOST_POISSON_SIZE: usize = 4096;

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
        let mut entries = TriMatI::new((size * size, size * size));
        for point in 0..size * size {
            entries.add_triplet(point, point, 4.0);
            let left = (point % size > 0).then(|| point - 1);
            for neighbour in left.into_iter().chain(point.checked_sub(size)) {
                entries.add_triplet(point, neighbour, -1.0);
                entries.add_triplet(neighbour, point, -1.0);
            }
        }
        Self::new(entries.to_csr())
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let text = std::fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        parse(&String::from_utf8_lossy(&text)).and_then(Self::new).map_err(|error| format!("{path:?}: {error}"))
    }

    fn new(matrix: CsMatI<f64, u32>) -> Result<Self, String> {
        let at = |row: usize, column: usize| matrix.get(row, column).copied().unwrap_or(0.0);
        for (&value, (row, column)) in &matrix {
            let (row, column) = (row as usize, column as usize);
            let mirrored = at(column, row);
            if (value - mirrored).abs() > 1e-12 * value.abs() {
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
        let b: Vec<f64> = matrix.outer_iterator().map(|row| row.data().iter().sum()).collect();
        if b.iter().all(|&sum| sum == 0.0) {
            return Err("the matrix is singular: every row sums to zero".into());
        }
        if !dot(&b, &b).is_normal() {
            return Err("the values are too large or too small to square in f64; scale the matrix".into());
        }
        let (row_starts, columns, values) = matrix.into_raw_storage();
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

/// `sprs` reads the entries. It trusts a header, to the point of hanging or panicking on a wrong one, so the header is
/// checked here, and `sprs` gets one that no entry can contradict.
fn parse(text: &str) -> Result<CsMatI<f64, u32>, String> {
    let banner = text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
    let lowercase = banner.to_lowercase();
    let symmetry = match lowercase.split_whitespace().collect::<Vec<_>>()[..] {
        ["%%matrixmarket", "matrix", "coordinate", "real" | "integer", kind @ ("general" | "symmetric")] => kind,
        ["%%matrixmarket", ..] => {
            return Err(at_line((1, banner), "expected a coordinate matrix, real or integer, general or symmetric"));
        }
        _ => return Err(at_line((1, banner), "expected a Matrix Market file, which starts with %%MatrixMarket")),
    };
    let mut lines = (1..).zip(text.lines().map(str::trim)).skip(1);
    let is_data = |(_, line): &(usize, &str)| !line.is_empty() && !line.starts_with('%');
    let sizes = lines.find(is_data).ok_or("the file ends before its sizes")?;
    let entries: Vec<_> = lines.filter(is_data).collect();
    let numbers: Result<Vec<usize>, _> = sizes.1.split_whitespace().map(str::parse).collect();
    let Ok(&[rows, columns, count]) = numbers.as_deref() else {
        return Err(at_line(sizes, "expected the numbers of rows, columns and entries"));
    };
    if rows != columns || rows == 0 {
        return Err(at_line(sizes, "expected a square matrix with at least one row"));
    } else if count != entries.len() {
        return Err(at_line(sizes, &format!("this announces {count} entries, but {} follow", entries.len())));
    } else if count < rows {
        return Err(at_line(sizes, "a positive definite matrix has an entry in every row"));
    } else if count > MOST_ENTRIES {
        return Err(at_line(sizes, &format!("the limit is {MOST_ENTRIES} entries")));
    }

    let mut plain = format!("%%MatrixMarket matrix coordinate real general\n{0} {0} {count}\n", usize::MAX);
    plain.extend(entries.iter().flat_map(|&(_, line)| [line, "\n"]));
    let mut reader = Cursor::new(&plain);
    let read: TriMatI<f64, usize> = sprs::io::read_matrix_market_from_bufread(&mut reader).map_err(|_| {
        let entries_read = plain[..reader.position() as usize].lines().count() - 2;
        at_line(entries[entries_read - 1], "expected a row and a column, counted from 1, and a value")
    })?;

    let mut matrix = TriMatI::new((rows, rows));
    for ((&value, (row, column)), &line) in read.triplet_iter().zip(&entries) {
        if row.max(column) >= rows {
            return Err(at_line(line, &format!("the matrix has only {rows} rows and columns")));
        } else if !value.is_finite() {
            return Err(at_line(line, "the value is not finite"));
        } else if symmetry == "symmetric" && column > row {
            return Err(at_line(line, "a symmetric file holds only the lower triangle"));
        }
        matrix.add_triplet(row, column, value);
        if symmetry == "symmetric" && row != column {
            matrix.add_triplet(column, row, value);
        }
    }
    Ok(matrix.to_csr())
}

fn at_line((number, line): (usize, &str), problem: &str) -> String {
    format!("line {number}, {:?}: {problem}", line.chars().take(60).collect::<String>())
}
