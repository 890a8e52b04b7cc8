//! Kernels whose results depend on every bit that they read. All write numbers from 1 to 2, so a sum shows its order.

use weftline::prelude::*;

#[device]
pub fn mix(a: f32, b: f32) -> f32 {
    let bits = (a.to_bits().rotate_left(13) ^ b.to_bits()).wrapping_mul(0x9e37_79b1);
    f32::from_bits(0x3f80_0000 | bits >> 9)
}

/// An index below `len` that depends on `value`.
#[device]
pub fn pick(value: f32, len: usize) -> usize {
    (value.to_bits() >> 3) as usize % len
}

#[kernel]
pub fn stir(salt: f32, from: &f32, to: &mut f32) {
    *to = mix(mix(*to, *from), salt);
}

#[kernel]
pub fn relay(from: &f32, to: &mut f32) {
    *to = mix(*from, 1.0);
}

#[kernel]
pub fn number<const N: usize>(at: At<N>, salt: f32, to: &mut f32) {
    let mut value = salt;
    for axis in 0..N {
        value = mix(value, at[axis] as f32);
    }
    *to = value;
}

/// The neighbours that the stencils read, in order. One of fewer dimensions takes the last of each.
pub fn offsets(r: isize) -> [[isize; 3]; 6] {
    [[-r, -r, -r], [r, r, r], [r, -r, 1], [-1, r, -1], [1, -1, 0], [0, 0, r - 1]]
}

#[kernel]
pub fn stencil1<const R: usize>(from: Near<f32, 1, R>, to: &mut f32) {
    let r = R as isize;
    *to = mix(mix(mix(mix(mix(from[[-r]], from[[r]]), from[[1]]), from[[-1]]), from[[0]]), from[[r - 1]]);
}

#[kernel]
pub fn stencil2<const R: usize>(from: Near<f32, 2, R>, to: &mut f32) {
    let r = R as isize;
    let first = mix(mix(from[[-r, -r]], from[[r, r]]), from[[-r, 1]]);
    *to = mix(mix(mix(first, from[[r, -1]]), from[[-1, 0]]), from[[0, r - 1]]);
}

#[kernel]
pub fn stencil3<const R: usize>(from: Near<f32, 3, R>, to: &mut f32) {
    let r = R as isize;
    let first = mix(mix(from[[-r, -r, -r]], from[[r, r, r]]), from[[r, -r, 1]]);
    *to = mix(mix(mix(first, from[[-1, r, -1]]), from[[1, -1, 0]]), from[[0, 0, r - 1]]);
}

#[kernel]
pub fn gather1(table: &[f32], to: &mut f32) {
    *to = mix(*to, table[pick(*to, table.len())]);
}

#[kernel]
pub fn gather2(table: Table<f32, 2>, to: &mut f32) {
    let [rows, columns] = table.shape();
    *to = mix(*to, table.row(pick(*to, rows))[pick(*to, columns)]);
}

#[kernel]
pub fn gather3(table: Table<f32, 3>, to: &mut f32) {
    let [planes, rows, columns] = table.shape();
    *to = mix(*to, table[[pick(*to, planes), pick(*to, rows), pick(*to, columns)]]);
}

#[kernel]
pub fn add_up(from: &f32, total: &mut Sum<f32>) {
    total.add(mix(*from, 2.0));
}

#[kernel]
pub fn measure(to: &mut f32, least: &mut Min<f32>, greatest: &mut Max<f32>, total: &mut Sum<f32>) {
    *to = mix(*to, 3.0);
    least.offer(*to);
    greatest.offer(*to);
    total.add(*to);
}
