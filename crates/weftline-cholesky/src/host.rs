//! The same routines in plain Rust, on column-major matrices.

use crate::steps::{Call, Routine};

/// Returns LAPACK's `info`.
pub(crate) fn potrf(width: usize, tile: &mut [f64]) -> i32 {
    for j in 0..width {
        let (done, rest) = tile.split_at_mut(j * width);
        let column = &mut rest[j..width];
        done.chunks(width).for_each(|earlier| subtract(column, earlier[j], &earlier[j..]));
        let pivot = column[0];
        if pivot.is_nan() || pivot <= 0.0 {
            return j as i32 + 1;
        }
        column.iter_mut().for_each(|value| *value /= pivot.sqrt());
    }
    0
}

pub(crate) fn update(Call { routine, rows, columns, pitch, top, .. }: Call, source: &[f64], target: &mut [f64]) {
    for j in 0..columns {
        let (done, rest) = target.split_at_mut(j * rows);
        let (column, sources) = (&mut rest[..rows], source.chunks(pitch).map(|source| &source[top..]));
        match routine {
            Routine::Trsm => {
                sources.zip(done.chunks(rows)).for_each(|(source, earlier)| subtract(column, source[j], earlier));
                column.iter_mut().for_each(|value| *value /= source[j * pitch + top + j]);
            }
            Routine::Syrk => sources.for_each(|source| subtract(&mut column[j..], source[j], &source[j..])),
            Routine::Gemm => sources.for_each(|source| subtract(column, source[j], &source[columns..])),
        }
    }
}

/// y −= a · x
fn subtract(y: &mut [f64], a: f64, x: &[f64]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y -= a * x);
}
