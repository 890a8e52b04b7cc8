//! Patterns whose cost must not grow faster than their work, each beside the size or the case that it should match.
//!
//! `cargo bench -p weftline --bench growth` runs them on the default device.

use std::sync::mpsc;
use std::time::Instant;

use weftline::*;

type Sum = Kernel<(Reads<f32>, Writes<f32>)>;

fn first() -> Sum {
    Sum::new("first")
        .opencl("kernel void first(global const float* a, global float* b) { b[0] = a[0]; }")
        .cuda(r#"extern "C" __global__ void first(const float* a, float* b) { b[0] = a[0]; }"#)
        .host(|_, (a, b)| b[0] = a[0])
}

fn launch(queue: &Queue, kernel: &Sum, from: &Buffer<f32>, to: &Buffer<f32>, at: usize) -> Result<()> {
    // SAFETY: the kernel reads and writes the first element of each range.
    unsafe { queue.launch(kernel, 1, (from.read(..), to.discard_write(at..=at))) }.map(drop)
}

/// Holds the queue's later tasks until the result is dropped.
fn hold(queue: &Queue) -> Result<mpsc::Sender<()>> {
    let (release, held) = mpsc::channel();
    queue.host_task((), move |()| _ = held.recv()).and(queue.barrier(&[])).map(|_| release)
}

/// In microseconds.
fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e6)
}

fn median(count: usize, measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut times = std::iter::repeat_with(measure).take(count).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[count / 2])
}

fn report(what: &str, [(case, time), (reference, usual)]: [(&str, f64); 2]) {
    println!("{what}: {time:.2} µs {case}, {usual:.2} µs {reference}; ratio {:.2}", time / usual);
}

fn read_past_a_reader(runtime: &Runtime, queue: &Queue) -> Result<()> {
    let read = |stalls: bool| {
        let (mut x, (release, held)) = (runtime.buffer_from(&vec![1f32; 1 << 20])?, mpsc::channel::<()>());
        if stalls {
            queue.host_task(x.read(..), move |_| _ = held.recv_timeout(std::time::Duration::from_millis(100)))?;
        }
        x.host_discard_write(..1)?[0] = 2.0;
        let took = time(|| x.host_read(..).map(drop));
        drop(release);
        queue.wait().and(took)
    };
    let times =
        [("behind a reader that stalls for 100 ms", median(5, || read(true))?), ("alone", median(5, || read(false))?)];
    report("a host read of 4 MiB", times);
    Ok(())
}

fn launches_after_a_column(runtime: &Runtime, queue: &Queue, kernel: &Sum) -> Result<()> {
    const ROWS: usize = 100_000;
    let (matrix, column) = (runtime.buffer_from(&vec![1.0; 4 * ROWS])?, runtime.zeros::<f32>(ROWS)?);
    let each = || {
        let took = time(|| (0..20).try_for_each(|_| launch(queue, kernel, &matrix, &column, 0)))?;
        queue.wait().map(|()| took / 20.0)
    };
    let before = median(21, each)?;
    queue.copy_pitched(column.read(..), matrix.discard_write(1..), Pitched::rows(1, ROWS, 1, 4))?.wait()?;
    report(
        "submitting a launch",
        [("after a column of 100,000 rows was written", median(21, each)?), ("before", before)],
    );
    Ok(())
}

fn planning_a_tile(runtime: &Runtime, queue: &Queue) -> Result<()> {
    let each = |rows: usize| {
        let (matrix, column) = (runtime.zeros::<f32>(4 * rows)?, runtime.zeros::<f32>(rows)?);
        let copy = |at: usize| {
            queue.copy_pitched(column.read(..), matrix.discard_write(at % 3..), Pitched::rows(1, rows, 1, 4))
        };
        median(5, || {
            // Held, so that no driver is called. The first few warm the caches, which the last round's copies emptied.
            let release = hold(queue)?;
            (0..10).try_for_each(|at| copy(at).map(drop))?;
            let took = time(|| (0..30).try_for_each(|at| copy(at).map(drop)))?;
            drop(release);
            queue.wait().map(|()| took / 30.0)
        })
    };
    report("submitting a column", [("of 100,000 rows", each(100_000)?), ("of 10", each(10)?)]);
    Ok(())
}

fn reading_a_column_back(runtime: &Runtime, queue: &Queue) -> Result<()> {
    const ROWS: usize = 8192;
    let (matrix, column) = (runtime.buffer_from(&vec![1f32; 64 * ROWS])?, runtime.zeros::<f32>(ROWS)?);
    let read_after =
        |write: &dyn Fn() -> Result<Event>| median(21, || write()?.wait().and(time(|| matrix.host_read(..).map(drop))));
    let all = read_after(&|| queue.fill(matrix.discard_write(..), 2.0))?;
    let one =
        read_after(&|| queue.copy_pitched(column.read(..), matrix.discard_write(5..), Pitched::rows(1, ROWS, 1, 64)))?;
    report("a host read of 8,192 x 64", [("with one column stale", one), ("with all stale", all)]);
    Ok(())
}

fn all_pairs(runtime: &Runtime, queue: &Queue, kernel: &Sum) -> Result<()> {
    let each = |tiles: usize| -> Result<f64> {
        let buffers = [runtime.zeros::<f32>(tiles)?, runtime.zeros::<f32>(tiles)?];
        let step = |step: usize| {
            (0..tiles).try_for_each(|at| launch(queue, kernel, &buffers[step % 2], &buffers[1 - step % 2], at))
        };
        // Held, as if the kernels were long enough for the submission to run ahead.
        let release = hold(queue)?;
        let submitted = time(|| (0..10).try_for_each(step))?;
        drop(release);
        Ok((submitted + time(|| queue.wait())?) / (10 * tiles) as f64)
    };
    report("a task of 10 all-pairs steps", [("in 2,048 tiles", each(2048)?), ("in 128", median(5, || each(128))?)]);
    Ok(())
}

fn snapshots_and_rebinding(runtime: &Runtime, queue: &Queue) -> Result<()> {
    let snapshot = |count: usize| -> Result<f64> {
        let (mut x, mut live) = (runtime.buffer_from(&vec![1u8; 2 * count])?, Vec::new());
        let step = |at: usize| {
            live.push(x.host_read(at..=at)?);
            x.host_read_write(count + at..=count + at).map(drop)
        };
        Ok(time(|| (0..count).try_for_each(step))? / count as f64)
    };
    report(
        "a snapshot and a write",
        [
            ("among 16,384 live snapshots", median(3, || snapshot(16_384))?),
            ("among 1,024", median(3, || snapshot(1024))?),
        ],
    );
    let rebind = |count: usize| -> Result<f64> {
        let buffers = (0..2 * count).map(|_| runtime.zeros::<f32>(1)).collect::<Result<Vec<_>>>()?;
        let (recorded, new) = buffers.split_at(count);
        let mut graph =
            queue.record(|queue| recorded.iter().try_for_each(|x| queue.fill(x.discard_write(..), 1.0).map(drop)))?;
        Ok(time(|| recorded.iter().zip(new).try_for_each(|(recorded, new)| graph.rebind(recorded, new)))?
            / count as f64)
    };
    report(
        "a rebind",
        [("among 16,000 buffers", median(3, || rebind(16_000))?), ("among 1,000", median(3, || rebind(1000))?)],
    );
    Ok(())
}

fn main() -> Result<()> {
    let runtime = Runtime::builder().zero_copy(false).build()?;
    let (queue, kernel) = (runtime.default_device().new_queue(), first());
    println!("{:?}", runtime.default_device());
    read_past_a_reader(&runtime, &queue)?;
    launches_after_a_column(&runtime, &queue, &kernel)?;
    reading_a_column_back(&runtime, &queue)?;
    all_pairs(&runtime, &queue, &kernel)?;
    planning_a_tile(&runtime, &queue)?;
    snapshots_and_rebinding(&runtime, &queue)
}
