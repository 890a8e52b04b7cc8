//! The planner on whole buffers, with no driver behind it.

use anyhow::{Result, ensure};
use weftline::sim::DryPlanner;

use super::pattern::{PERIOD, Pattern, Task};
use crate::bench::report::Row;
use crate::bench::timing::Stopwatch;
use crate::bench::{Bench, heap};

/// Tasks planned before the clock starts, in which the planner's lists reach their working size.
const WARM_UP: usize = 2048;

/// The main figure is for `stencil`, which has the most arguments.
pub fn run(bench: &Bench, name: &str) -> Result<Row> {
    let most = bench.tasks(1_000_000, 1_000_000);
    let runs = [
        (Pattern::Stencil, most),
        (Pattern::Stencil, most.div_ceil(10)),
        (Pattern::Stencil, most.div_ceil(100)),
        (Pattern::Chain, most),
        (Pattern::Independent, most),
    ];
    let [all, tenth, hundredth, chain, independent] = bench.in_turns(|side| plan(runs[side].0, runs[side].1))?;
    let details = vec![
        ("allocations_per_task", all[1].max(chain[1]).max(independent[1])),
        ("chain_us", chain[0]),
        ("independent_us", independent[0]),
        ("hundredth_us", hundredth[0]),
        ("tenth_us", tenth[0]),
        ("hundredth_heap_bytes", hundredth[2]),
        ("tenth_heap_bytes", tenth[2]),
        ("heap_bytes", all[2]),
    ];
    Ok(Row { details, ..Row::alone(name, "task", most, all[0] * most as f64) })
}

/// The time and the allocations for each task, and the bytes that the planner holds at the end.
fn plan(pattern: Pattern, tasks: usize) -> Result<[f64; 3]> {
    let accesses = |index| match pattern.task(index) {
        Task::Stencil { from, to } => (from.to_vec(), [to]),
        _ => (Vec::new(), [index % pattern.buffers()]),
    };
    let period: Vec<_> = (0..PERIOD).map(accesses).collect();
    let mut all = period.iter().cycle();

    let empty = heap::usage();
    let mut planner = DryPlanner::new(pattern.buffers());
    all.by_ref().take(WARM_UP).for_each(|(reads, writes)| planner.task(reads, writes));
    let (edges_before, before, stopwatch) = (planner.edges(), heap::usage(), Stopwatch::start());
    all.take(tasks).for_each(|(reads, writes)| planner.task(reads, writes));
    let (us, after) = (stopwatch.us(), heap::usage());

    // A task needs an edge from each predecessor. In `stencil` it may also name three readers and a writer they imply.
    let (edges, needed) = ((planner.edges() - edges_before) as usize, pattern.predecessors(WARM_UP).len() * tasks);
    let allowed = needed + if matches!(pattern, Pattern::Stencil) { 4 * tasks } else { 0 };
    ensure!((needed..=allowed).contains(&edges), "the planner made {edges} edges, not {needed} to {allowed}");
    let each = |total: f64| total / tasks as f64;
    Ok([each(us), each((after.allocations - before.allocations) as f64), (after.bytes - empty.bytes) as f64])
}
