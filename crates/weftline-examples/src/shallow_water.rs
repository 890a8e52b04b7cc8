//! The shallow water equations on a square sea whose opposite edges meet: their kernels, step and initial state.
//!
//! The scheme is Rusanov's, with cells one unit wide. How long a step may be depends on the fastest wave, which one kernel
//! finds and the next reads, so the host never learns it.

use weftline::prelude::*;

pub const CALM_DEPTH: f32 = 1.0;
const GRAVITY: f32 = 9.81;
/// The part of a cell that the fastest wave crosses in a step. In two dimensions, more than a half is unstable.
const COURANT: f32 = 0.4;

/// What crosses a line in unit time: water, momentum across the line, and momentum along it.
#[device]
fn flux(depth: f32, across: f32, along: f32) -> [f32; 3] {
    let speed = across / depth;
    [across, across * speed + 0.5 * GRAVITY * depth * depth, along * speed]
}

/// A cell's value, mixed with its neighbours' just enough to keep the scheme stable.
#[device]
fn damped(here: f32, neighbours: f32) -> f32 {
    here + 0.5 * COURANT * (neighbours - 4.0 * here)
}

#[kernel]
#[allow(clippy::too_many_arguments)]
fn flow(
    fastest: f32,
    h: Near<f32, 2>,
    u: Near<f32, 2>,
    v: Near<f32, 2>,
    depth: &mut f32,
    east: &mut f32,
    south: &mut f32,
) {
    let (left, right) = (flux(h[[0, -1]], u[[0, -1]], v[[0, -1]]), flux(h[[0, 1]], u[[0, 1]], v[[0, 1]]));
    let (above, below) = (flux(h[[-1, 0]], v[[-1, 0]], u[[-1, 0]]), flux(h[[1, 0]], v[[1, 0]], u[[1, 0]]));
    let half_step = 0.5 * COURANT / fastest;
    *depth = damped(h[[0, 0]], (h[[0, -1]] + h[[0, 1]]) + (h[[-1, 0]] + h[[1, 0]]))
        - half_step * ((right[0] - left[0]) + (below[0] - above[0]));
    *east = damped(u[[0, 0]], (u[[0, -1]] + u[[0, 1]]) + (u[[-1, 0]] + u[[1, 0]]))
        - half_step * ((right[1] - left[1]) + (below[2] - above[2]));
    *south = damped(v[[0, 0]], (v[[0, -1]] + v[[0, 1]]) + (v[[-1, 0]] + v[[1, 0]]))
        - half_step * ((right[2] - left[2]) + (below[1] - above[1]));
}

#[kernel]
fn find_fastest(depth: &f32, east: &f32, south: &f32, fastest: &mut Max<f32>) {
    fastest.offer(east.abs().max(south.abs()) / *depth + (GRAVITY * *depth).sqrt());
}

#[kernel]
fn tick(fastest: f32, time: &mut f32) {
    *time += COURANT / fastest;
}

/// The sea at one time.
pub struct State {
    pub depth: Array<f32, 2>,
    /// Momentum: the depth times the velocity.
    east: Array<f32, 2>,
    south: Array<f32, 2>,
    fastest: Buffer<f32>,
}

pub struct Sea {
    /// Step `n` reads `states[n % 2]` and writes the other.
    pub states: [State; 2],
    /// The time that has been simulated.
    pub time: Buffer<f32>,
}

impl Sea {
    /// Still water of `size` × `size` cells, with two humps that are about to fall.
    pub fn new(runtime: &Runtime, queue: &Queue, size: usize) -> Result<Self> {
        let depth = |cell: usize| {
            let [x, y] = [cell % size, cell / size].map(|index| (index as f32 + 0.5) / size as f32);
            let hump = |cx: f32, cy: f32, radius: f32| {
                let inside = (1.0 - ((x - cx) * (x - cx) + (y - cy) * (y - cy)) / (radius * radius)).max(0.0);
                inside * inside
            };
            CALM_DEPTH + hump(0.35, 0.4, 0.1) + 0.6 * hump(0.7, 0.65, 0.07)
        };
        let depths: Vec<_> = (0..size * size).map(depth).collect();
        let state = || {
            Ok::<_, Error>(State {
                depth: runtime.buffer_from(&depths)?.named("depth").shaped([size, size])?,
                east: runtime.zeros(size * size)?.named("momentum east").shaped([size, size])?,
                south: runtime.zeros(size * size)?.named("momentum south").shaped([size, size])?,
                fastest: runtime.zeros(1)?.named("fastest wave"),
            })
        };
        let sea = Self { states: [state()?, state()?], time: runtime.zeros(1)?.named("time") };
        let State { depth, east, south, fastest } = &sea.states[0];
        queue.run(find_fastest(depth, east, south, fastest))?;
        Ok(sea)
    }

    /// Submits or records step number `step`. In a recording, its first two calls become one pass over the sea.
    pub fn advance(&self, queue: &Queue, step: usize) -> Result<Event> {
        let (from, State { depth, east, south, fastest }) = (&self.states[step % 2], &self.states[1 - step % 2]);
        let (h, u, v) = (from.depth.wrapping(), from.east.wrapping(), from.south.wrapping());
        queue.run(flow(&from.fastest, h, u, v, depth, east, south))?;
        queue.run(find_fastest(depth, east, south, fastest))?;
        queue.run(tick(&from.fastest, &self.time))
    }
}
