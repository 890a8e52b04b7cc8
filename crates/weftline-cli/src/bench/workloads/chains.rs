//! Rust kernels on small grids, where the cost of a call is all that there is.

use anyhow::{Result, ensure};
use weftline::prelude::{At, Runtime, kernel};
use weftline::{Buffer, Queue};

use super::pattern::LEN;
use super::{BY_HAND, WEFTLINE, check};
use crate::bench::Bench;
use crate::bench::kernels::{Kernels, grid};
use crate::bench::raw::{Argument, HostCode, Launch, Node, Source};
use crate::bench::report::Row;
use crate::bench::timing::Stopwatch;

#[kernel]
fn increment(value: &mut u32) {
    *value += 1;
}

#[kernel]
fn increment_checked(value: &mut u32) {
    assert!(*value < u32::MAX);
    *value += 1;
}

#[kernel]
fn shift(at: At<1>, from: &[u32], to: &mut u32) {
    *to = from[(at[0] + 1) % from.len()] + 1;
}

/// The baseline is a native kernel through `launch`.
pub fn run_chain(bench: &Bench, name: &str) -> Result<Vec<Row>> {
    let (session, kernels, tasks) = (bench.session()?, Kernels::new(), bench.tasks(16_384, 8192));
    let (queue, values) = (&session.queue, session.runtime.zeros::<u32>(LEN)?);
    let [plain, checked, launched] = bench.in_turns(|side| {
        queue.fill(values.discard_write(..), 0)?.wait()?;
        let stopwatch = Stopwatch::start();
        for _ in 0..tasks {
            match side {
                0 => queue.run(increment(&values)),
                1 => queue.run(increment_checked(&values)),
                // SAFETY: there is an item for each element.
                _ => unsafe { queue.launch(&kernels.increment, grid(LEN, LEN), values.read_write(..)) },
            }?;
        }
        let sample = stopwatch.finish(|| queue.wait())?;
        check(WEFTLINE, &values.host_read(..)?, LEN, |_| tasks as u32).map(|()| sample)
    })?;
    let row = |name: &str, sample| Row::compared(name, "task", tasks, [sample, launched]);
    Ok(vec![row(name, plain), row(&format!("{name}-checked"), checked)])
}

/// Only submissions are timed, of calls that alternate between two tiles side by side. They wait behind a gate.
pub fn tile(bench: &Bench, name: &str) -> Result<Row> {
    #[kernel]
    fn add(amount: u32, value: &mut u32) {
        *value += amount;
    }
    let (session, calls) = (bench.session_from(Runtime::builder().zero_copy(false))?, bench.tasks(256, 256));
    let (queue, amount) = (&session.queue, session.runtime.zeros::<u32>(1)?);
    let samples = bench.in_turns(|side| {
        let rows = [100_000, 10][side];
        let array = session.runtime.zeros::<u32>(rows * 4)?.shaped([rows, 4])?;
        let run =
            |call: usize| queue.run(add(&amount, array.region([0..rows, call % 2 * 2..call % 2 * 2 + 1]))).map(drop);
        queue.fill(amount.discard_write(..), 0)?;
        (0..2).try_for_each(run)?;
        queue.wait()?;
        let (open, gate) = std::sync::mpsc::channel::<()>();
        queue.host_task(amount.discard_write(..), move |amount| amount[0] = u32::from(gate.recv().is_err()))?;
        let stopwatch = Stopwatch::start();
        (0..2 * calls).try_for_each(run)?;
        let us = stopwatch.us();
        drop(open);
        check(WEFTLINE, &array.host_read(..)?, rows * 4, |index| if index % 2 == 0 { calls as u32 } else { 0 })?;
        Ok([us; 2])
    })?;
    Ok(Row::compared(name, "call", 2 * calls, samples))
}

pub fn fused_shift(bench: &Bench, name: &str) -> Result<Row> {
    const REPLAYS: usize = 10;
    const SOURCE: Source = Source {
        opencl: "kernel void shift(global const uint* a, global uint* b) { uint i = get_global_id(0); b[i] = a[(i + 1) % 64] + 1; }",
        cuda: r#"extern "C" __global__ void shift(const unsigned* a, unsigned* b) { b[threadIdx.x] = a[(threadIdx.x + 1) % 64] + 1; }"#,
    };
    let (session, steps, mut driver) = (bench.session()?, bench.tasks(1024, 1024).next_multiple_of(2), bench.driver()?);
    let buffers: [Buffer<u32>; 2] = [session.runtime.zeros(64)?, session.runtime.zeros(64)?];
    let record = |queue: &Queue| {
        (0..steps).try_for_each(|step| queue.run(shift(&buffers[step % 2], &buffers[1 - step % 2])).map(drop))
    };
    let graph = session.queue.record(record)?;

    // SAFETY: it is launched only on the two allocations below.
    let on_host: HostCode = |call| unsafe {
        let (from, to) = (call.slice::<u32>(0), call.slice_mut::<u32>(1));
        (0..64).for_each(|index| to[index] = from[(index + 1) % 64] + 1);
    };
    let ([function], stream, staging) =
        (driver.functions(SOURCE, [("shift", on_host)])?, driver.stream()?, driver.allocate_pinned(256)?);
    let memory = [driver.allocate(256)?, driver.allocate(256)?];
    let launch =
        |step: usize| Launch::new(function, 64, 64, [memory[step % 2], memory[1 - step % 2]].map(Argument::Memory));
    let nodes: Vec<_> = (0..steps)
        .map(|step| Node { launch: launch(step), after: step.checked_sub(1).into_iter().collect() })
        .collect();
    let raw_graph = driver.graph(&nodes)?;
    // SAFETY: the staging memory is zeroed, and as large.
    unsafe { driver.upload(stream, staging, memory[0]) }?;
    driver.wait(stream)?;

    let ours = || {
        let stopwatch = Stopwatch::start();
        (0..REPLAYS).try_for_each(|_| graph.replay().map(drop))?;
        stopwatch.finish(|| session.queue.wait())
    };
    let samples = bench.compare(ours, || {
        let stopwatch = Stopwatch::start();
        // SAFETY: each launch has an item for each element, and one stream orders them.
        (0..REPLAYS).try_for_each(|_| unsafe {
            match raw_graph {
                Some(graph) => driver.replay(stream, graph),
                None => nodes.iter().try_for_each(|node| driver.launch(stream, &node.launch)),
            }
        })?;
        stopwatch.finish(|| driver.wait(stream))
    })?;
    let expected = (steps * REPLAYS) as u32 * (1 + bench.options.repetitions);
    // SAFETY: the stream is idle, and the copy is read once it has ended.
    let theirs = unsafe {
        driver.download(stream, memory[0], staging).and_then(|()| driver.wait(stream)).map(|()| staging.slice::<u32>())
    }?;
    ensure!(theirs == [expected; 64], "{BY_HAND} gave {theirs:?} instead of {expected}");
    check(WEFTLINE, &buffers[0].host_read(..)?, 64, |_| expected)?;
    Ok(Row::compared(name, "step", steps * REPLAYS, samples).with("launches", graph.launches() as f64))
}
