//! The Rust kernels, written as a user would first write them.

use weftline::prelude::*;

/// A whole number below 256.
#[device]
pub fn scattered(index: usize, seed: u32) -> f32 {
    (((index as u32 + seed) * 0x9e37_79b1) >> 24) as f32
}

#[kernel]
pub fn scatter(at: At<1>, seed: u32, value: &mut f32) {
    *value = scattered(at[0], seed);
}

#[kernel]
pub fn checksum(at: At<1>, value: &f32, total: &mut Sum<u32>) {
    total.add(value.to_bits() * (at[0] as u32 | 1));
}

#[kernel]
pub fn triad(s: f32, a: &mut f32, b: &f32, c: &f32) {
    *a = *b + s * *c;
}

#[kernel]
pub fn step(s: f32, a: &mut f32) {
    *a = *a * s + 1.0;
}

#[kernel]
pub fn sum(a: &f32, total: &mut Sum<f32>) {
    total.add(*a);
}

#[kernel]
pub fn sparse(at: At<1>, starts: &[u32], columns: &[u32], values: &[f64], x: &[f64], y: &mut f64) {
    let (from, to) = (starts[at[0]] as usize, starts[at[0] + 1] as usize);
    let mut sum = 0.0;
    for (column, value) in columns[from..to].iter().zip(&values[from..to]) {
        sum = value.mul_add(x[*column as usize], sum);
    }
    *y = sum;
}

/// A body is its position and its mass.
#[kernel]
pub fn nbody(own: &[f32; 4], bodies: &[[f32; 4]], total: &mut [f32; 4]) {
    let mut force = [0.0; 4];
    for k in 0..bodies.len() {
        let other = bodies[k];
        let (x, y, z) = (other[0] - own[0], other[1] - own[1], other[2] - own[2]);
        let square = x.mul_add(x, y.mul_add(y, z.mul_add(z, 0.5)));
        let pull = other[3] / (square * square.sqrt());
        force = [x.mul_add(pull, force[0]), y.mul_add(pull, force[1]), z.mul_add(pull, force[2]), 0.0];
    }
    *total = force;
}

#[kernel]
pub fn five_point(a: Near<f32, 2>, b: &mut f32) {
    *b = 0.2 * (a[[0, 0]] + a[[-1, 0]] + a[[1, 0]] + a[[0, -1]] + a[[0, 1]]);
}

#[kernel]
pub fn seven_point(a: Near<f32, 3>, b: &mut f32) {
    *b = 0.125
        * (a[[0, 0, 0]] + a[[-1, 0, 0]] + a[[1, 0, 0]] + a[[0, -1, 0]] + a[[0, 1, 0]] + a[[0, 0, -1]] + a[[0, 0, 1]]);
}
