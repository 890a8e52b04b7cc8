//! The examples of work-groups, against the same algorithms in `kernels.h`.

use anyhow::{Result, ensure};
use weftline::arrays::Array;
use weftline::kernels::KernelCall;
use weftline_examples::{matmul, transpose};

use super::{BY_HAND, WEFTLINE, check};
use crate::bench::raw::{Argument, Function, Launch, Memory, Pinned, Source};
use crate::bench::report::Row;
use crate::bench::timing::Stopwatch;
use crate::bench::{Bench, Session};

const SOURCE: Source = Source { opencl: include_str!("kernels.h"), cuda: include_str!("kernels.h") };
/// The side of a group's tile, which `--tasks` counts along each edge of the matrix.
const TILE: usize = 64;
const _: () = assert!(matmul::SIDE == TILE && transpose::SIDE == TILE);
const GROUP_ITEMS: usize = 256;
const CALLS: usize = 5;

/// Small integers, so that sums of their products are exact.
fn value(row: usize, column: usize) -> f32 {
    ((3 * row + column) % PERIOD) as f32 - 6.0
}

/// The values repeat after this many rows and columns.
const PERIOD: usize = 13;

/// Squares a matrix.
pub fn matmul(bench: &Bench, name: &str) -> Result<Row> {
    let side = TILE * bench.tasks(64, 8);
    let product = |row, column| (0..side).map(|k| value(row, k) * value(k, column)).sum::<f32>();
    let period: [[f32; PERIOD]; PERIOD] = std::array::from_fn(|row| std::array::from_fn(|column| product(row, column)));
    let by_hand = |function, items, [from, to]: [Memory; 2]| {
        let (from, side) = (Argument::Memory(from), Argument::Word(side as u32));
        Launch::new(function, items, GROUP_ITEMS, [from, from, Argument::Memory(to), side, side, side])
    };
    let expected = |row: usize, column: usize| period[row % PERIOD][column % PERIOD];
    compare(bench, name, side, |from, to| matmul::matmul(from, from, to), by_hand, expected)
}

pub fn transpose(bench: &Bench, name: &str) -> Result<Row> {
    let side = TILE * bench.tasks(256, 32);
    let by_hand = |function, items, [from, to]: [Memory; 2]| {
        let side = Argument::Word(side as u32);
        Launch::new(function, items, GROUP_ITEMS, [Argument::Memory(from), Argument::Memory(to), side, side])
    };
    compare(bench, name, side, |from, to| transpose::transpose(from, to), by_hand, |row, column| value(column, row))
}

/// Each side makes one square matrix from another. `name` is that of the hand-written kernel too.
fn compare(
    bench: &Bench,
    name: &str,
    side: usize,
    call: impl Fn(&Array<f32, 2>, &Array<f32, 2>) -> KernelCall,
    launch: impl Fn(Function, usize, [Memory; 2]) -> Launch,
    expected: impl Fn(usize, usize) -> f32,
) -> Result<Row> {
    ensure!(side < 1 << 16, "--tasks must be below {}, as the hand-written kernels count in 32 bits", (1 << 16) / TILE);
    let matrix = |value: &dyn Fn(usize, usize) -> f32| -> Vec<f32> {
        (0..side).flat_map(|row| (0..side).map(move |column| value(row, column))).collect()
    };
    let (mut values, expected) = (matrix(&value), matrix(&expected));

    let Session { runtime, queue, .. } = bench.session()?;
    let from = runtime.buffer_from(&values)?.shaped([side; 2])?;
    let to = runtime.zeros(values.len())?.shaped([side; 2])?;
    let weftline = || {
        let stopwatch = Stopwatch::start();
        (0..CALLS).try_for_each(|_| queue.run(call(&from, &to)).map(drop))?;
        stopwatch.finish(|| queue.wait())
    };

    let (mut driver, bytes) = (bench.driver()?, size_of_val(&values[..]));
    let (stream, memories) = (driver.stream()?, [driver.allocate(bytes)?, driver.allocate(bytes)?]);
    let [function] = driver.functions(SOURCE, [(name, |_| unreachable!("these workloads do not run on the host"))])?;
    let launch = launch(function, (side / TILE).pow(2) * GROUP_ITEMS, memories);
    let host = Pinned::pageable(&raw mut values[..]);
    // SAFETY: the sizes agree, and `values` is left alone until the stream is idle.
    unsafe { driver.upload(stream, host, memories[0]) }?;
    driver.wait(stream)?;
    let by_hand = || {
        let stopwatch = Stopwatch::start();
        // SAFETY: there is a group for each tile of matrices of this size, and one stream orders the work.
        (0..CALLS).try_for_each(|_| unsafe { driver.launch(stream, &launch) })?;
        stopwatch.finish(|| driver.wait(stream))
    };

    let samples = bench.compare(weftline, by_hand)?;
    // SAFETY: as for the upload.
    unsafe { driver.download(stream, memories[1], host) }?;
    driver.wait(stream)?;
    for (who, got) in [(WEFTLINE, &to.host_read(..)?[..]), (BY_HAND, &values[..])] {
        check(who, bytemuck::cast_slice(got), expected.len(), |index| expected[index].to_bits())?;
    }
    Ok(Row::compared(name, "call", CALLS, samples).with("side", side as f64))
}
