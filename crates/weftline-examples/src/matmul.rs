//! A matrix product in tiles.

use weftline::prelude::*;

/// A group computes a square of this side.
pub const SIDE: usize = 64;
/// It takes this many columns of `a` and rows of `b` at a time, and so reads each from the device's memory once.
const DEPTH: usize = 16;

/// The element, or zero beyond the edge.
#[device]
fn padded(matrix: Table<f32, 2>, row: usize, column: usize) -> f32 {
    let [rows, columns] = matrix.shape();
    if row < rows && column < columns { matrix[[row, column]] } else { 0.0 }
}

/// `c = a × b`
#[kernel]
pub fn matmul(group: &mut Group<256>, at: At<2>, a: Table<f32, 2>, b: Table<f32, 2>, c: &mut Tile<f32, SIDE, SIDE>) {
    let (top, left) = (at[0] * SIDE, at[1] * SIDE);
    let mut a_part = group.shared::<f32, { SIDE * DEPTH }>(0.0);
    let mut b_part = group.shared::<f32, { DEPTH * SIDE }>(0.0);
    let mut sums = group.private::<f32, { SIDE * SIDE }>(0.0);
    for start in (0..a.shape()[1]).step_by(DEPTH) {
        group.each((&mut a_part, &mut b_part), |i, (from_a, from_b)| {
            *from_a = padded(a, top + i / DEPTH, start + i % DEPTH);
            *from_b = padded(b, start + i / SIDE, left + i % SIDE);
        });
        group.each(&mut sums, |i, sum| {
            for k in 0..DEPTH {
                *sum = a_part[i / SIDE * DEPTH + k].mul_add(b_part[k * SIDE + i % SIDE], *sum);
            }
        });
    }
    group.each((c, &mut sums), |_, (c, sum)| *c = *sum);
}
