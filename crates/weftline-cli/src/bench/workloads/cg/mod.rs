//! The `cg` example, beside hand-written kernels: launched through weftline, and by hand with the same convergence check.

mod kernels;
mod native;

use anyhow::{Error, Result, ensure};
use bytemuck::Pod;
use weftline::Runtime;
use weftline_examples::cg::{self, CONVERGED, ROUND, RUNNING, Solver, State, System, TOLERANCE};

use crate::bench::Bench;
use crate::bench::raw::{Argument, Driver, Event, Graph, HostCode, Launch, Memory, Node, Pinned, Source, Stream};
use crate::bench::report::Row;
use crate::bench::timing::Stopwatch;
use kernels::{GROUP, SCALAR_GROUP};

const MOST_ITERATIONS: u32 = 100_000;
/// About as many rows as the small matrices on which launches are the whole cost.
const POISSON_SIZE: usize = 32;
const SIDES: [&str; 6] =
    ["cg", "cg-recorded", "cg-rust", "cg-rust-recorded", "the hand-written stream", "the hand-built graph"];

/// Every row is compared with launches on one stream. Where the driver has graphs, a hand-built one is timed too.
pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let system = bench.options.matrix.as_deref().map_or_else(|| System::poisson(POISSON_SIZE), System::read);
    let system = system.map_err(Error::msg)?;
    // First, while the process has none of the code.
    let session = bench.session_from(Runtime::builder().kernel_cache(None))?;
    let rust = Solver::new(&session.runtime, &session.device, &system)?;
    let record = || {
        let stopwatch = Stopwatch::start();
        rust.record().map(|graph| (graph, stopwatch.us()))
    };
    let ((_, first_us), (fused, again_us)) = (record()?, record()?);
    let native = native::Solver::new(&session.runtime, &session.device, &system)?;
    let (recorded, mut by_hand) = (native.record()?, ByHand::new(bench, &system)?);

    let times: [_; 6] = bench.in_turns(|side| {
        match side {
            0 | 1 => native.reset(MOST_ITERATIONS)?,
            2 | 3 => rust.reset(MOST_ITERATIONS)?,
            _ if side == 4 || by_hand.graph.is_some() => by_hand.reset(&system)?,
            _ => return Ok([f64::NAN; 2]),
        }
        let stopwatch = Stopwatch::start();
        let (state, x) = match side {
            0 | 1 => native.solve((side == 1).then_some(&recorded))?,
            2 | 3 => rust.solve((side == 3).then_some(&fused))?,
            _ => by_hand.solve(by_hand.graph.filter(|_| side == 5))?,
        };
        let (us, residual, iterations) = (stopwatch.us(), system.residual(&x), state.iterations);
        // The true residual drifts a little from the one that the iteration carries.
        let has_converged = state.status == CONVERGED && residual < 10.0 * TOLERANCE;
        ensure!(has_converged, "{} stopped after {iterations} iterations at a residual of {residual:e}", SIDES[side]);
        Ok([us, iterations as f64])
    })?;

    let [.., [raw_us, raw_iterations], [graph_us, _]] = times;
    let mut rows = Vec::new();
    for (side, [us, iterations]) in times.into_iter().enumerate().take(4) {
        // The Rust kernels add in another order, and so may take a few iterations more or less.
        let expected = if side < 2 { raw_iterations } else { times[2][1] };
        ensure!(iterations == expected, "{} took {iterations} iterations instead of {expected}", SIDES[side]);
        let mut row = Row { raw_us: Some(raw_us), ..Row::alone(SIDES[side], "solve", 1, us) };
        row = row.with("iterations", iterations).with("speedup", raw_us / us);
        if side >= 2 {
            row = row.with("of_native", us / times[side - 2][0]);
        }
        if side % 2 == 1 && by_hand.graph.is_some() {
            row = row
                .with("raw_graph_us", graph_us)
                .with("raw_graph_speedup", raw_us / graph_us)
                .with("of_raw_graph", us / graph_us);
        }
        if side == 3 {
            row = row
                .with("launches", fused.launches() as f64)
                .with("first_record_us", first_us)
                .with("record_us", again_us);
        }
        rows.push(row);
    }
    Ok(rows)
}

struct ByHand {
    driver: Box<dyn Driver>,
    stream: Stream,
    iteration: [Launch; 5],
    graph: Option<Graph>,
    /// Room for any one array on its way to or from the device.
    staging: Pinned,
    /// Two places for the scalars to arrive in, used in turn.
    looks: [(Pinned, Event); 2],
    solution: Pinned,
    x: Memory,
    r: Memory,
    p: Memory,
    state: Memory,
}

impl ByHand {
    fn new(bench: &Bench, system: &System) -> Result<Self> {
        let mut driver = bench.driver()?;
        // SAFETY: these run only as the launches below, whose arguments are separate allocations of the right types.
        let host: [(&str, HostCode); 5] = unsafe {
            [
                ("multiply", |c| {
                    kernels::multiply(c.slice(1), c.slice(2), c.slice(3), c.slice(4), c.slice_mut(5), c.slice_mut(6))
                }),
                ("step_length", |c| kernels::step_length(c.slice(1), &mut c.slice_mut(2)[0])),
                ("advance", |c| {
                    let (state, [x, r, sums]) = (&c.slice(1)[0], [5, 6, 7].map(|index| c.slice_mut(index)));
                    kernels::advance(state, c.slice(2), c.slice(3), c.slice(4), x, r, sums)
                }),
                ("conclude", |c| kernels::conclude(c.slice(1), &mut c.slice_mut(2)[0])),
                ("turn", |c| kernels::turn(&c.slice(1)[0], c.slice(2), c.slice(3), c.slice_mut(4))),
            ]
        };
        let [multiply, step_length, advance, conclude, turn] =
            driver.functions(Source { opencl: kernels::OPENCL, cuda: kernels::CUDA }, host)?;

        let (stream, groups) = (driver.stream()?, kernels::groups(system.rows()));
        let staging = driver.allocate_pinned(size_of_val(&system.values[..]).max(size_of::<State>()))?;
        let mut array = |bytes: &[u8]| {
            let memory = driver.allocate(bytes.len())?;
            put(&mut *driver, stream, staging, bytes, memory).map(|()| memory)
        };
        let (row_starts, columns) = (array(bytes(&system.row_starts))?, array(bytes(&system.columns))?);
        let (values, inverse) = (array(bytes(&system.values))?, array(bytes(&system.inverse_diagonal))?);
        let mut doubles = |len: usize| driver.allocate(len * size_of::<f64>());
        let (x, r, p) = (doubles(system.rows())?, doubles(system.rows())?, doubles(system.rows())?);
        let (q, pq, sums) = (doubles(system.rows())?, doubles(groups)?, doubles(2 * groups)?);
        let state = driver.allocate(size_of::<State>())?;

        let (m, rows, parts) = (Argument::Memory, Argument::Word(system.rows() as u32), Argument::Word(groups as u32));
        let items = groups * GROUP;
        let iteration = [
            Launch::new(multiply, items, GROUP, [rows, m(row_starts), m(columns), m(values), m(p), m(q), m(pq)]),
            Launch::new(step_length, SCALAR_GROUP, SCALAR_GROUP, [parts, m(pq), m(state)]),
            Launch::new(advance, items, GROUP, [rows, m(state), m(inverse), m(p), m(q), m(x), m(r), m(sums)]),
            Launch::new(conclude, SCALAR_GROUP, SCALAR_GROUP, [parts, m(sums), m(state)]),
            Launch::new(turn, items, GROUP, [rows, m(state), m(inverse), m(r), m(p)]),
        ];
        let node = |index: usize| Node {
            launch: iteration[index % iteration.len()],
            after: index.checked_sub(1).into_iter().collect(),
        };
        let graph = driver.graph(&(0..ROUND * iteration.len()).map(node).collect::<Vec<_>>())?;

        let mut look = || anyhow::Ok((driver.allocate_pinned(size_of::<State>())?, driver.event()?));
        let looks = [look()?, look()?];
        let solution = driver.allocate_pinned(size_of_val(&system.b[..]))?;
        Ok(Self { driver, stream, iteration, graph, staging, looks, solution, x, r, p, state })
    }

    fn reset(&mut self, system: &System) -> Result<()> {
        let ((state, p), x) = (cg::start(system, MOST_ITERATIONS), vec![0.0f64; system.rows()]);
        [(bytes(&x), self.x), (bytes(&system.b), self.r), (bytes(&p), self.p), (bytemuck::bytes_of(&state), self.state)]
            .into_iter()
            .try_for_each(|(bytes, memory)| put(&mut *self.driver, self.stream, self.staging, bytes, memory))
    }

    fn solve(&mut self, graph: Option<Graph>) -> Result<(State, Vec<f64>)> {
        let Self { ref mut driver, stream, ref iteration, looks, .. } = *self;
        let mut round = 0;
        loop {
            let [(arriving, arrived), (earlier, earlier_arrived)] = [looks[round % 2], looks[1 - round % 2]];
            // SAFETY: the launches suit the kernels, one stream orders all work, and the host reads a copy only after
            // waiting for it and before starting the next to the same place.
            unsafe {
                match graph {
                    Some(graph) => driver.replay(stream, graph)?,
                    None => (0..ROUND).flat_map(|_| iteration).try_for_each(|launch| driver.launch(stream, launch))?,
                }
                driver.download(stream, self.state, arriving)?;
                driver.record(stream, arrived)?;
                if round > 0 {
                    driver.wait_for_event(earlier_arrived)?;
                    let state = earlier.slice::<State>()[0];
                    if state.status != RUNNING {
                        driver.download(stream, self.x, self.solution)?;
                        driver.wait(stream)?;
                        return Ok((state, self.solution.slice().to_vec()));
                    }
                }
            }
            round += 1;
        }
    }
}

fn bytes<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

/// Fills `to` while the stream is idle, and waits.
fn put(driver: &mut dyn Driver, stream: Stream, staging: Pinned, bytes: &[u8], to: Memory) -> Result<()> {
    let staging = staging.first(bytes.len());
    // SAFETY: the stream is idle, and `to` was allocated for these bytes.
    unsafe {
        staging.slice().copy_from_slice(bytes);
        driver.upload(stream, staging, to)?;
    }
    driver.wait(stream)
}
