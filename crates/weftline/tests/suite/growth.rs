//! Each common pattern at one size and at ten times it. Nothing finishes while it is submitted, so nothing can be
//! forgotten, and the counts are the worst that the pattern can give.

use weftline::sim::Operation;
use weftline::*;

use crate::process::{self, alone};
use crate::support::*;

const SMALL: usize = 150;

/// Allocations, bytes allocated and bytes held by the submission, and commands sent to the device.
fn cost<T>(size: usize, pattern: &impl Fn(&Runtime, &Queue, usize) -> Result<T>) -> Result<[usize; 4]> {
    let rt = Simulated::new(0);
    let q = rt.queue(0);
    let release = hold(&q);
    let counts = || [process::allocations(), process::allocated_bytes(), process::heap_bytes()];
    let (before, kept, after) = (counts(), pattern(&rt, &q, size)?, counts());
    drop((release, kept));
    let [allocations, allocated, held] = std::array::from_fn(|count| after[count].saturating_sub(before[count]));
    Ok([allocations, allocated, held, rt.sent().len()])
}

/// Quadratic growth is 100 times. Collections that double, and trees, make linear growth somewhat more than 10.
fn grows_linearly<T>(pattern: impl Fn(&Runtime, &Queue, usize) -> Result<T>) {
    alone(|| {
        let (small, large) = (cost(SMALL, &pattern)?, cost(10 * SMALL, &pattern)?);
        println!("allocations, bytes allocated, bytes held and commands: {small:?}, then {large:?}");
        assert!(small.iter().zip(large).all(|(small, large)| large <= 25 * small));
        Ok(())
    });
}

/// Reads all of `from`, and writes one element of `to`.
fn reduce(q: &Queue, kernel: &Map, from: Reads<i32>, to: &Buffer<i32>, at: usize) -> Result<()> {
    unsafe { q.launch(kernel, 1, (from, to.discard_write(at..=at), 1)) }.map(drop)
}

fn all_pairs_step(q: &Queue, kernel: &Map, from: &Buffer<i32>, to: &Buffer<i32>) -> Result<()> {
    (0..to.len()).try_for_each(|at| reduce(q, kernel, from.read(..), to, at))
}

#[test]
fn fan_out() {
    grows_linearly(|rt, q, size| {
        let (x, y, shift) = (rt.zeros::<i32>(size)?, rt.zeros::<i32>(size)?, shift());
        q.fill(x.discard_write(..), 1)?;
        all_pairs_step(q, &shift, &x, &y)?;
        (0..size).try_for_each(|at| q.fill(x.discard_write(at..=at), 2).map(drop))
    });
}

#[test]
fn fan_in() {
    grows_linearly(|rt, q, size| {
        let (x, sums, shift) = (rt.zeros::<i32>(size)?, rt.zeros::<i32>(size)?, shift());
        (0..size).try_for_each(|at| {
            q.fill(x.discard_write(at..=at), 1)?;
            reduce(q, &shift, x.read(..=at), &sums, at)
        })
    });
}

#[test]
fn all_pairs() {
    grows_linearly(|rt, q, size| {
        let (a, b, shift) = (rt.zeros::<i32>(size)?, rt.zeros::<i32>(size)?, shift());
        [(&a, &b), (&b, &a), (&a, &b)].into_iter().try_for_each(|(from, to)| all_pairs_step(q, &shift, from, to))
    });
}

#[test]
fn stripes() {
    grows_linearly(|rt, q, size| {
        let (matrix, column) = (rt.buffer_from(&vec![1; 4 * size])?, rt.buffer_from(&vec![2; size])?);
        let (out, shift) = (rt.zeros::<i32>(size)?, shift());
        (0..size).try_for_each(|at| {
            q.copy_pitched(column.read(..), matrix.discard_write(at % 3..), Pitched::rows(1, size, 1, 4))?;
            reduce(q, &shift, matrix.read(..), &out, at)
        })
    });
}

#[test]
fn snapshots() {
    grows_linearly(|rt, q, size| {
        let x = rt.zeros::<i32>(size)?;
        (0..size).try_for_each(|at| q.fill(x.discard_write(at..=at), 1).map(drop))?;
        Ok((0..size).flat_map(|at| [x.host_read_async(at..=at), x.host_read_async(..)]).collect::<Vec<_>>())
    });
}

#[test]
fn a_graph_of_all_pairs() {
    grows_linearly(|rt, q, size| {
        let (a, b, shift) = (rt.zeros::<i32>(size)?, rt.zeros::<i32>(size)?, shift());
        let graph = q.record(|q| all_pairs_step(q, &shift, &a, &b).and(all_pairs_step(q, &shift, &b, &a)))?;
        graph.replay().and(graph.replay()).map(|_| graph)
    });
}

fn rebind_all(rt: &Runtime, q: &Queue, size: usize) -> Result<Graph> {
    let buffers = (0..2 * size).map(|_| rt.zeros::<i32>(1)).collect::<Result<Vec<_>>>()?;
    let (recorded, new) = buffers.split_at(size);
    let mut graph = q.record(|q| recorded.iter().try_for_each(|x| q.fill(x.discard_write(..), 1).map(drop)))?;
    recorded.iter().zip(new).try_for_each(|(recorded, new)| graph.rebind(recorded, new)).map(|()| graph)
}

#[test]
fn a_graph_whose_buffers_are_all_rebound() {
    grows_linearly(|rt, q, size| rebind_all(rt, q, size).and_then(|graph| graph.replay().map(|_| graph)));
}

/// A search through the recording allocates nothing, so only a count of instructions would show one.
#[test]
#[ignore = "needs valgrind; scripts/test runs it"]
fn a_rebind_takes_the_same_instructions_in_a_graph_of_any_size() -> Result<()> {
    const SIZE: &str = "WEFTLINE_TEST_SIZE";
    if process::is_child() {
        let rt = Simulated::new(0);
        return rebind_all(&rt, &rt.queue(0), std::env::var(SIZE).unwrap().parse().unwrap()).map(drop);
    }
    let [small, large] = [SMALL, 10 * SMALL]
        .map(|size| process::instructions_in("*Graph::rebind", process::child().env(SIZE, size.to_string())) / size);
    assert!(small > 0 && large <= 2 * small, "a rebind took {small} instructions, and then {large}");
    Ok(())
}

#[test]
fn all_pairs_give_sequential_results() -> Result<()> {
    const TILES: usize = 100;
    let (rt, q) = setup();
    let sum: Map = device_code(
        "sum_all",
        "G const int* a, G int* b, int n",
        // With `b[0]`, the compiler of Intel's CPU driver crashes.
        "int s = n; for (int j = 0; j < 100; j++) s += a[j] % 7; b[i] = s;",
    );
    let sum = sum.host(|_, (a, b, n)| b[0] = n + a.iter().map(|a| a % 7).sum::<i32>());
    let (mut a, mut b, mut model) = (rt.zeros::<i32>(TILES)?, rt.zeros::<i32>(TILES)?, vec![0; TILES]);
    let release = hold(&q);
    for _ in 0..5 {
        for at in 0..TILES {
            unsafe { q.launch(&sum, 1, (a.read(..), b.discard_write(at..=at), at as i32))? };
        }
        let total: i32 = model.iter().map(|a| a % 7).sum();
        (model, a, b) = ((total..).take(TILES).collect(), b, a);
    }
    drop(release);
    assert_eq!(a.to_vec()?, model);
    Ok(())
}

#[test]
fn a_column_leaves_no_cost_behind_that_depends_on_its_rows() {
    alone(|| {
        let cost = |rows: usize| -> Result<usize> {
            let rt = Simulated::new(0);
            let (q, shift) = (rt.queue(0), shift());
            let (matrix, column, out) =
                (rt.buffer_from(&vec![1; 4 * rows])?, rt.zeros::<i32>(rows)?, rt.zeros::<i32>(1)?);
            q.prefetch(&matrix, ..).and(q.prefetch(&column, ..))?.wait()?;
            let (release, before) = (hold(&q), process::allocated_bytes());
            q.copy_pitched(column.read(..), matrix.discard_write(1..), Pitched::rows(1, rows, 1, 4))?;
            (0..10).try_for_each(|_| reduce(&q, &shift, matrix.read(..), &out, 0))?;
            let allocated = process::allocated_bytes() - before;
            drop(release);
            Ok(allocated)
        };
        let (few, many) = (cost(10)?, cost(100_000)?);
        assert!(many <= 2 * few, "{few} bytes were allocated for 10 rows, and {many} for 100,000");
        Ok(())
    });
}

#[test]
fn a_stale_column_moves_in_one_transfer_each_way() -> Result<()> {
    let (rt, rows) = (Simulated::new(0), 8192);
    let (q, on_host, column) = (rt.queue(0), rt.device("host")?.new_queue(), rt.buffer_from(&vec![7; rows])?);
    let (matrix, shape) = (rt.buffer_from(&vec![1; 64 * rows])?, Pitched::rows(1, rows, 1, 64));
    let moves = || rt.sent().iter().map(|sent| (sent.operation, sent.bytes)).collect::<Vec<_>>();
    q.prefetch(&matrix, ..).and(q.copy_pitched(column.read(..), matrix.discard_write(5..), shape))?;
    moves();
    assert!(matrix.host_read(..)?.iter().enumerate().all(|(at, value)| *value == if at % 64 == 5 { 7 } else { 1 }));
    assert_eq!(moves(), [(Operation::Download, 4 * rows)]);
    on_host.copy_pitched(column.read(..), matrix.discard_write(9..), shape).and(q.prefetch(&matrix, ..))?;
    assert_eq!(moves(), [(Operation::Upload, 4 * rows)]);
    Ok(())
}
