//! weftline against itself: many threads against one, and the end of a long run against its start.

use std::ops::Range;
use std::sync::Barrier;

use anyhow::{Context, Result, anyhow};
use weftline::{Buffer, Queue};

use super::pattern::LEN;
use super::{WEFTLINE, check};
use crate::bench::kernels::{Kernels, grid};
use crate::bench::report::Row;
use crate::bench::timing::Stopwatch;
use crate::bench::{Bench, Session};

const THREADS: usize = 16;
const MOST_RANGES: usize = 100_000;
const RANGE_LEN: usize = 32;

/// Sixteen chains, each with a queue and a buffer, submitted by a thread each or by one thread in turn.
pub fn threads(bench: &Bench, name: &str) -> Result<Row> {
    let each = bench.tasks(32_768, 8192).div_ceil(THREADS);
    let (Session { runtime, device, .. }, kernels) = (bench.session()?, Kernels::new());
    let chains = (0..THREADS).map(|_| Ok((device.new_queue(), runtime.zeros::<u32>(LEN)?)));
    let chains = chains.collect::<Result<Vec<_>>>()?;
    let submit = |chains: &[(Queue, Buffer<u32>)]| {
        (0..each).flat_map(|_| chains).try_for_each(|(queue, buffer)| {
            // SAFETY: there is one work-item for each element.
            unsafe { queue.launch(&kernels.increment, grid(LEN, LEN), buffer.read_write(..)) }.map(drop)
        })
    };
    let run = |threads: usize| {
        chains.iter().try_for_each(|(queue, buffer)| queue.fill(buffer.discard_write(..), 0).map(drop))?;
        runtime.wait()?;
        // The earliest start of any thread counts, as the main thread may be the last to wake.
        let (ready, start) = (Barrier::new(threads), std::sync::OnceLock::new());
        let work = |chains| {
            ready.wait();
            start.get_or_init(Stopwatch::start);
            submit(chains)
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = chains.chunks(THREADS / threads).map(|own| scope.spawn(move || work(own))).collect();
            workers
                .into_iter()
                .try_for_each(|worker| anyhow::Ok(worker.join().map_err(|_| anyhow!("a thread panicked"))??))
        })?;
        let sample = start.into_inner().context("no thread started")?.finish(|| runtime.wait())?;
        chains.iter().try_for_each(|(_, buffer)| check(WEFTLINE, &buffer.host_read(..)?, LEN, |_| each as u32))?;
        Ok(sample.map(|us| us / (each * THREADS) as f64))
    };
    let [many, one] = bench.compare(|| run(THREADS), || run(1))?;
    let tasks = each * THREADS;
    let row = Row { submit_us: Some(many[0]), ..Row::alone(name, "task", tasks, many[1] * tasks as f64) };
    Ok(row
        .with("one_thread_us", one[1])
        .with("one_thread_submit_us", one[0])
        .with("rate_over_one_thread", one[1] / many[1]))
}

/// Each of these runs once, since it is about what the process has gathered by its end.
pub fn growth(bench: &Bench, name: &str) -> Result<Vec<Row>> {
    Ok(vec![long_run(bench, name)?, many_ranges(bench, &format!("{name}-ranges"))?])
}

/// Every task reads one buffer, which so gathers readers, and adds it to another.
fn long_run(bench: &Bench, name: &str) -> Result<Row> {
    let tasks = bench.tasks(1_000_000, 200_000).next_multiple_of(10);
    let (Session { runtime, queue, .. }, kernels) = (bench.session()?, Kernels::new());
    let addend = runtime.buffer_from(&(0..LEN as u32).collect::<Vec<_>>())?;
    let sum = runtime.zeros::<u32>(LEN)?;
    // SAFETY: there is one work-item for each element of both buffers.
    let add = || unsafe { queue.launch(&kernels.accumulate, grid(LEN, LEN), (addend.read(..), sum.read_write(..))) };
    add()?.wait()?;
    let row = in_tenths(name, &queue, tasks, |_| add())?;
    check(WEFTLINE, &sum.host_read(..)?, LEN, |index| (index as u32).wrapping_mul(tasks as u32 + 1))?;
    Ok(row)
}

/// Every task writes a range of its own, with a gap before the next so that no two can merge.
fn many_ranges(bench: &Bench, name: &str) -> Result<Row> {
    let ranges = bench.tasks(MOST_RANGES, MOST_RANGES).min(MOST_RANGES).next_multiple_of(10);
    let (Session { runtime, queue, .. }, kernels) = (bench.session()?, Kernels::new());
    let buffer = runtime.zeros::<u32>(2 * RANGE_LEN * (ranges + 1))?;
    queue.fill(buffer.discard_write(..), 7)?;
    let increment = |index: usize| {
        let range: Range<usize> = 2 * index * RANGE_LEN..(2 * index + 1) * RANGE_LEN;
        // SAFETY: there is one work-item for each element of the range.
        unsafe { queue.launch(&kernels.increment, grid(RANGE_LEN, RANGE_LEN), buffer.read_write(range)) }
    };
    increment(ranges)?.wait()?;
    let row = in_tenths(name, &queue, ranges, increment)?;
    check(WEFTLINE, &buffer.host_read(..)?, buffer.len(), |index| [8, 7][index / RANGE_LEN % 2])?;
    Ok(row)
}

/// Submits the tasks with no wait between them, and notes the time and the resident memory of each tenth.
fn in_tenths(
    name: &str,
    queue: &Queue,
    tasks: usize,
    submit: impl Fn(usize) -> weftline::Result<weftline::Event>,
) -> Result<Row> {
    let (tenth, whole) = (tasks / 10, Stopwatch::start());
    let (mut us, mut resident_mib) = ([0.0; 10], [0.0; 10]);
    for part in 0..10 {
        let stopwatch = Stopwatch::start();
        (part * tenth..(part + 1) * tenth).try_for_each(|index| submit(index).map(drop))?;
        us[part] = stopwatch.us() / tenth as f64;
        let memory = memory_stats::memory_stats().context("cannot read the size of resident memory")?;
        resident_mib[part] = memory.physical_mem as f64 / f64::from(1 << 20);
    }
    let [submitted, total] = whole.finish(|| queue.wait())?;
    let details = vec![
        ("second_tenth_us", us[1]),
        ("last_tenth_us", us[9]),
        ("last_over_second", us[9] / us[1]),
        ("second_tenth_resident_mib", resident_mib[1]),
        ("last_tenth_resident_mib", resident_mib[9]),
    ];
    Ok(Row { submit_us: Some(submitted / tasks as f64), details, ..Row::alone(name, "task", tasks, total) })
}
