//! Conjugate gradient with the Jacobi preconditioner.
//!
//! The scalars stay on the device. Once the status is no longer `RUNNING`, α and β are zero, so the host can look at the
//! status only now and then: further iterations change neither the solution nor the count.

mod market;
pub mod matrix;

use bytemuck::{Pod, Zeroable};
use weftline::prelude::*;

pub use self::matrix::System;

/// The iterations between two looks at the status.
pub const ROUND: usize = 20;
/// The relative residual at which the iteration stops.
pub const TOLERANCE: f64 = 1e-8;

pub const RUNNING: u32 = 0;
pub const CONVERGED: u32 = 1;
pub const NOT_POSITIVE_DEFINITE: u32 = 2;
pub const OUT_OF_ITERATIONS: u32 = 3;

#[derive(Clone, Copy, Pod, Zeroable, Data)]
#[repr(C)]
pub struct State {
    /// r·z, where z is the preconditioned residual.
    pub rz: f64,
    pub alpha: f64,
    pub beta: f64,
    /// The r·r at which the iteration has converged.
    pub target: f64,
    pub iterations: u64,
    pub most_iterations: u32,
    pub status: u32,
}

/// q = A·p, and p·q.
#[kernel]
fn multiply(at: At<1>, starts: &[u32], columns: &[u32], values: &[f64], p: &[f64], q: &mut f64, pq: &mut Sum<f64>) {
    let (from, to) = (starts[at[0]] as usize, starts[at[0] + 1] as usize);
    *q = 0.0;
    for (column, value) in columns[from..to].iter().zip(&values[from..to]) {
        *q = value.mul_add(p[*column as usize], *q);
    }
    pq.add(p[at[0]] * *q);
}

/// x += α·p and r −= α·q, and the new r·z and r·r.
#[kernel]
fn advance(
    state: State,
    pq: f64,
    inverse: &f64,
    p: &f64,
    q: &f64,
    x: &mut f64,
    r: &mut f64,
    rz: &mut Sum<f64>,
    rr: &mut Sum<f64>,
) {
    let alpha = if state.status == RUNNING && pq > 0.0 { state.rz / pq } else { 0.0 };
    *x += alpha * *p;
    *r -= alpha * *q;
    rz.add(*r * (*inverse * *r));
    rr.add(*r * *r);
}

/// Counts the iteration, decides whether it was the last, and sets β.
#[kernel]
fn conclude(pq: f64, rz: f64, rr: f64, state: &mut State) {
    if state.status == RUNNING && pq > 0.0 {
        state.iterations += 1;
        if rr <= state.target {
            state.status = CONVERGED;
        } else if state.iterations >= state.most_iterations as u64 {
            state.status = OUT_OF_ITERATIONS;
        }
    } else if state.status == RUNNING {
        state.status = NOT_POSITIVE_DEFINITE;
    }
    state.beta = if state.status == RUNNING { rz / state.rz } else { 0.0 };
    state.rz = rz;
}

/// p = z + β·p.
#[kernel]
fn turn(state: State, inverse: &f64, r: &f64, p: &mut f64) {
    *p = *inverse * *r + state.beta * *p;
}

/// The scalars and the search direction for x = 0, where the residual is b.
pub fn start(system: &System, most_iterations: u32) -> (State, Vec<f64>) {
    let p: Vec<f64> = system.b.iter().zip(&system.inverse_diagonal).map(|(b, inverse)| b * inverse).collect();
    let (rz, target) = (matrix::dot(&system.b, &p), TOLERANCE * TOLERANCE * matrix::dot(&system.b, &system.b));
    (State { rz, alpha: 0.0, beta: 0.0, target, iterations: 0, most_iterations, status: RUNNING }, p)
}

pub struct Solver<'a> {
    system: &'a System,
    queue: Queue,
    /// Where each row starts, and each entry's column.
    pattern: [Buffer<u32>; 2],
    values: Buffer<f64>,
    inverse: Buffer<f64>,
    /// x, r, p and q.
    vectors: [Buffer<f64>; 4],
    /// p·q, r·z and r·r.
    products: [Buffer<f64>; 3],
    state: Buffer<State>,
}

impl<'a> Solver<'a> {
    pub fn new(runtime: &Runtime, device: &Device, system: &'a System) -> Result<Self> {
        let zeros = |name, len| runtime.zeros(len).map(|buffer| buffer.named(name));
        let rows = system.rows();
        Ok(Self {
            system,
            queue: device.new_queue(),
            pattern: [runtime.buffer_from(&system.row_starts)?, runtime.buffer_from(&system.columns)?],
            values: runtime.buffer_from(&system.values)?.named("values"),
            inverse: runtime.buffer_from(&system.inverse_diagonal)?.named("inverse diagonal"),
            vectors: [zeros("x", rows)?, zeros("r", rows)?, zeros("p", rows)?, zeros("q", rows)?],
            products: [zeros("p·q", 1)?, zeros("r·z", 1)?, zeros("r·r", 1)?],
            state: runtime.zeros(1)?.named("state"),
        })
    }

    /// Starts again from x = 0.
    pub fn reset(&self, most_iterations: u32) -> Result<()> {
        let ((state, direction), [x, r, p, _]) = (start(self.system, most_iterations), &self.vectors);
        self.queue.fill(x.discard_write(..), 0.0)?;
        self.queue.upload(&self.system.b, r.discard_write(..))?;
        self.queue.upload(&direction, p.discard_write(..))?;
        self.queue.upload(&[state], self.state.discard_write(..))?;
        self.queue.wait()
    }

    fn round(&self, queue: &Queue) -> Result<()> {
        let Self {
            pattern: [starts, columns],
            values,
            inverse,
            vectors: [x, r, p, q],
            products: [pq, rz, rr],
            state,
            ..
        } = self;
        for _ in 0..ROUND {
            queue.run(multiply(starts, columns, values, p, q, pq))?;
            queue.run(advance(state, pq, inverse, p, q, x, r, rz, rr))?;
            queue.run(conclude(pq, rz, rr, state))?;
            queue.run(turn(state, inverse, r, p))?;
        }
        Ok(())
    }

    /// Records a round, for `solve` to replay. For a small matrix it becomes one launch.
    pub fn record(&self) -> Result<Graph> {
        self.queue.record(|queue| self.round(queue))
    }

    /// Iterates until the device says that it has stopped, and returns its scalars and x.
    pub fn solve(&self, recorded: Option<&Graph>) -> Result<(State, Vec<f64>)> {
        let mut earlier_look = None;
        loop {
            recorded.map_or_else(|| self.round(&self.queue), |round| round.replay().map(drop))?;
            // The host waits for the status of the round before, so the device always has a round to work on.
            if let Some(look) = earlier_look.replace(self.state.host_read_async(..)) {
                let state = look.wait()?[0];
                if state.status != RUNNING {
                    let x = self.vectors[0].to_vec()?;
                    return self.queue.wait().map(|()| (state, x));
                }
            }
        }
    }
}
