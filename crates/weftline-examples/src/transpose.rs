//! A transpose through group memory, so that both the reads and the writes are of neighbouring elements.

use weftline::prelude::*;

/// A group moves a square of this side.
pub const SIDE: usize = 64;

/// `to` has as many rows as `from` has columns, and the reverse.
#[kernel]
pub fn transpose(group: &mut Group<256>, at: At<2>, from: Table<f32, 2>, to: &mut Tile<f32, SIDE, SIDE>) {
    let ([rows, columns], top, left) = (from.shape(), at[1] * SIDE, at[0] * SIDE);
    // Each row of the square is rotated by its number, which spreads a column over all the banks of group memory.
    let mut square = group.shared::<f32, { SIDE * SIDE }>(0.0);
    group.each(&mut square, |i, own| {
        let (row, column) = (top + i / SIDE, left + (i + i / SIDE) % SIDE);
        *own = if row < rows && column < columns { from[[row, column]] } else { 0.0 };
    });
    group.each(to, |i, own| {
        let (row, column) = (i % SIDE, i / SIDE);
        *own = square[row * SIDE + (column + SIDE - row) % SIDE];
    });
}
