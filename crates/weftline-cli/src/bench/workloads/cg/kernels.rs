//! The five kernels of one iteration in Rust, and what they share with `kernels.cl` and `kernels.cu`.
//!
//! A dot product takes two kernels: each work-group leaves a partial sum, and one small group adds them up and derives
//! the next scalar. Once the status is no longer `RUNNING`, α and β are zero, so that further iterations change
//! neither the solution nor the count.

use weftline_examples::cg::matrix::{self, dot};
use weftline_examples::cg::{CONVERGED, NOT_POSITIVE_DEFINITE, OUT_OF_ITERATIONS, RUNNING, State};

pub const OPENCL: &str = include_str!("kernels.cl");
pub const CUDA: &str = include_str!("kernels.cu");

/// The group size of the kernels that work on vectors.
pub const GROUP: usize = 128;
/// The one group of the kernels that work on scalars.
pub const SCALAR_GROUP: usize = 32;

/// How many groups work on vectors of this length. Past the cap, a work-item takes several rows.
pub fn groups(rows: usize) -> usize {
    rows.div_ceil(GROUP).min(1024)
}

/// q = A·p, and the partial sums of p·q.
pub fn multiply(row_starts: &[u32], columns: &[u32], values: &[f64], p: &[f64], q: &mut [f64], pq: &mut [f64]) {
    matrix::multiply(row_starts, columns, values, p, q);
    pq.fill(0.0);
    pq[0] = dot(p, q);
}

/// α = r·z / p·q.
pub fn step_length(pq: &[f64], state: &mut State) {
    let pq: f64 = pq.iter().sum();
    if state.status == RUNNING && (pq <= 0.0 || pq.is_nan()) {
        state.status = NOT_POSITIVE_DEFINITE;
    }
    state.alpha = if state.status == RUNNING { state.rz / pq } else { 0.0 };
}

/// x += α·p and r −= α·q, and the partial sums of r·z and r·r, in pairs.
pub fn advance(state: &State, inverse: &[f64], p: &[f64], q: &[f64], x: &mut [f64], r: &mut [f64], sums: &mut [f64]) {
    let (mut rz, mut rr) = (0.0, 0.0);
    for i in 0..x.len() {
        x[i] += state.alpha * p[i];
        r[i] -= state.alpha * q[i];
        rz += r[i] * (inverse[i] * r[i]);
        rr += r[i] * r[i];
    }
    sums.fill(0.0);
    sums[..2].copy_from_slice(&[rz, rr]);
}

/// Counts the iteration, decides whether it was the last, and sets β.
pub fn conclude(sums: &[f64], state: &mut State) {
    let [rz, rr]: [f64; 2] = [0, 1].map(|first| sums[first..].iter().step_by(2).sum());
    if state.status == RUNNING {
        state.iterations += 1;
        if rr <= state.target {
            state.status = CONVERGED;
        } else if state.iterations >= state.most_iterations.into() {
            state.status = OUT_OF_ITERATIONS;
        }
    }
    state.beta = if state.status == RUNNING { rz / state.rz } else { 0.0 };
    state.rz = rz;
}

/// p = z + β·p.
pub fn turn(state: &State, inverse: &[f64], r: &[f64], p: &mut [f64]) {
    for ((p, r), inverse) in p.iter_mut().zip(r).zip(inverse) {
        *p = inverse * r + state.beta * *p;
    }
}
