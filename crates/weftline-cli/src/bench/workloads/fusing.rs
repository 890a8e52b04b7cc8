//! The examples' recordings at many sizes, fused and not.

use anyhow::{Error, Result, ensure};
use weftline::{Graph, Runtime};
use weftline_examples::shallow_water::Sea;
use weftline_examples::{cg, heat};

use crate::bench::report::Row;
use crate::bench::timing::Stopwatch;
use crate::bench::{Bench, Session};

/// The sides of squares of about 10^2 to 10^8 cells, with more of them around the limit of one work-group.
const SIDES: [usize; 10] = [10, 32, 45, 64, 100, 316, 1000, 2000, 3162, 10_000];
/// What a row of the Poisson problem takes on a device, for both sides and with room to spare. Sizes that would be
/// streamed are left out, since streamed calls are not fused.
const CG_BYTES_PER_ROW: u64 = 300;
const STEPS: usize = 20;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let (mut rows, largest) = (Vec::new(), 16 * bench.tasks(1000, 64));
    for side in SIDES.into_iter().filter(|side| *side <= largest) {
        let session = |fusion| bench.session_from(Runtime::builder().fusion(fusion));
        let sessions = [session(true)?, session(false)?];
        let [on, off] = &sessions;
        let mut add = |name: &str, graphs: [&Graph; 2], reset: &dyn Fn(usize) -> weftline::Result<()>| {
            compare(bench, &format!("fusion-{name}-{}", side * side), side, &sessions, graphs, reset)
                .map(|row| rows.push(row))
        };

        if (side * side) as u64 * CG_BYTES_PER_ROW <= bench.device.memory_bytes() {
            let system = cg::System::poisson(side).map_err(Error::msg)?;
            let solvers = [
                cg::Solver::new(&on.runtime, &on.device, &system)?,
                cg::Solver::new(&off.runtime, &off.device, &system)?,
            ];
            let graphs = [solvers[0].record()?, solvers[1].record()?];
            add("cg", graphs.each_ref(), &|which| solvers[which].reset(u32::MAX))?;
            let solve =
                |which: usize| solvers[which].reset(1).and_then(|()| solvers[which].solve(Some(&graphs[which])));
            ensure!(solve(0)?.1 == solve(1)?.1, "fusion changed the solution of {side}² rows");
        }

        let plate = heat::Plate::new(side).map_err(Error::msg)?;
        let states = [plate.states(&on.runtime, 0..side)?, plate.states(&off.runtime, 0..side)?];
        let record = |which: usize| {
            let step = |queue: &_, step: usize| {
                heat::advance(queue, &states[which][step % 2], &states[which][1 - step % 2], 0..side)
            };
            sessions[which].queue.record(|queue| (0..STEPS).try_for_each(|number| step(queue, number).map(drop)))
        };
        add("heat", [&record(0)?, &record(1)?], &|_| Ok(()))?;
        ensure!(
            states[0][0].host_read(..)?[..] == states[1][0].host_read(..)?[..],
            "fusion changed a plate of {side}²"
        );
        drop(states);

        let seas = [Sea::new(&on.runtime, &on.queue, side)?, Sea::new(&off.runtime, &off.queue, side)?];
        let record = |which: usize| {
            sessions[which]
                .queue
                .record(|queue| (0..STEPS).try_for_each(|step| seas[which].advance(queue, step).map(drop)))
        };
        add("water", [&record(0)?, &record(1)?], &|_| Ok(()))?;
        let depths = |which: usize| seas[which].states[0].depth.host_read(..);
        ensure!(depths(0)?[..] == depths(1)?[..], "fusion changed a sea of {side}²");
    }
    Ok(rows)
}

/// `reset` readies the fused side, 0, or the other for a run.
fn compare(
    bench: &Bench,
    name: &str,
    side: usize,
    sessions: &[Session; 2],
    graphs: [&Graph; 2],
    reset: &dyn Fn(usize) -> weftline::Result<()>,
) -> Result<Row> {
    let replays = (1_000_000 / (side * side)).clamp(1, bench.tasks(25, 4));
    let samples = bench.in_turns(|which| {
        reset(which)?;
        let stopwatch = Stopwatch::start();
        (0..replays).try_for_each(|_| graphs[which].replay().map(drop))?;
        stopwatch.finish(|| sessions[which].runtime.wait())
    })?;
    let [fused, plain] = graphs.map(|graph| graph.launches() as f64);
    Ok(Row::compared(name, "step", replays * STEPS, samples).with("launches", fused).with("unfused_launches", plain))
}
