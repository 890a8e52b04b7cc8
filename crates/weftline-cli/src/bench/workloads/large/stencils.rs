//! Stencils: whole, cut in two, and streamed.

use anyhow::Result;
use weftline::Runtime;
use weftline::arrays::Array;

use super::by_hand::ByHand;
use super::{CALLS, check_same, checksum, compare, elements, kernels};
use crate::bench::raw::Argument::{Memory as In, Word};
use crate::bench::raw::{Launch, Memory};
use crate::bench::report::Row;
use crate::bench::timing::Stopwatch;
use crate::bench::{Bench, Session};

/// The hand-written kernels' group.
const COLUMNS: usize = 64;
const ROWS: usize = 4;

fn side(elements: usize, dimensions: i32) -> usize {
    ((elements as f64).powf(f64::from(dimensions).recip()).round() as usize).next_multiple_of(COLUMNS)
}

fn pair<const N: usize>(session: &Session, side: usize) -> Result<[Array<f32, N>; 2]> {
    let array = |seed| anyhow::Ok(session.scattered(side.pow(N as u32), seed)?.shaped([side; N])?);
    Ok([array(0)?, array(1)?])
}

/// Computes `rows` of the `held` rows of `from`, starting at `first`.
fn five_point(by_hand: &ByHand, [from, to]: [Memory; 2], side: usize, [held, first, rows]: [usize; 3]) -> Launch {
    let arguments = [In(from), In(to), Word(side as u32), Word(held as u32), Word(first as u32)];
    Launch::new(by_hand.function, side, COLUMNS, arguments).rows(rows, ROWS)
}

pub fn stencils(bench: &Bench) -> Result<Vec<Row>> {
    let square = {
        let (side, session, mut by_hand) =
            (side(elements(bench), 2), bench.session()?, ByHand::new(bench, "five_point")?);
        let ([a, b], raw) =
            (pair::<2>(&session, side)?, [by_hand.scattered(side * side, 0)?, by_hand.scattered(side * side, 1)?]);
        let launch = five_point(&by_hand, raw, side, [side, 0, side]);
        // SAFETY: there is an item for each element.
        let row = unsafe {
            compare(bench, "five-point", (&session, &|| kernels::five_point(&a, &b)), (&mut by_hand, &[launch]))
        }?;
        check_same(session.checksum(&b)?, by_hand.checksum(raw[1], b.len())?).map(|()| row.with("side", side as f64))?
    };
    let (side, session, mut by_hand) =
        (side(elements(bench) / 2, 3), bench.session()?, ByHand::new(bench, "seven_point")?);
    let ([a, b], raw) =
        (pair::<3>(&session, side)?, [by_hand.scattered(side.pow(3), 0)?, by_hand.scattered(side.pow(3), 1)?]);
    // CUDA takes at most 65,535 groups in the second dimension.
    let rows = if side * side / ROWS > 65_535 { 2 * ROWS } else { ROWS };
    let launch = Launch::new(by_hand.function, side, COLUMNS, [In(raw[0]), In(raw[1]), Word(side as u32)])
        .rows(side * side, rows);
    // SAFETY: there is an item for each element.
    let cube = unsafe {
        compare(bench, "seven-point", (&session, &|| kernels::seven_point(&a, &b)), (&mut by_hand, &[launch]))
    }?;
    check_same(session.checksum(&b)?, by_hand.checksum(raw[1], b.len())?)?;
    Ok(vec![square, cube.with("side", side as f64)])
}

pub fn split(bench: &Bench, name: &str) -> Result<Row> {
    let (side, session) = (side(elements(bench), 2), bench.session()?);
    let (twice, arrays) = (
        session.queue.across(&[session.device.clone(), session.device.clone()])?,
        [pair::<2>(&session, side)?, pair(&session, side)?],
    );
    let samples = bench.in_turns(|side| {
        let ([a, b], queue) = (&arrays[side], [&twice, &session.queue][side]);
        let mut steps = [[a, b], [b, a]].into_iter().cycle();
        session.time(|| steps.next().map(|[from, to]| queue.run(kernels::five_point(from, to))).expect("it cycles"))
    })?;
    check_same(session.checksum(&arrays[0][1])?, session.checksum(&arrays[1][1])?)?;
    Ok(Row::compared(name, "call", CALLS, samples))
}

/// Each run is a step from host memory to host memory, and the next goes back.
pub fn streamed(bench: &Bench, name: &str) -> Result<Row> {
    const PIECES: usize = 16;
    let side = side(elements(bench) / 4, 2).max(4 * COLUMNS);
    let (row_bytes, rows, budget) = (4 * side, side / PIECES, 2 * 4 * side * side / 4);
    let session = bench.session_from(Runtime::builder().zero_copy(false).device_memory_limit(budget as u64))?;
    let (mut arrays, host) = (pair::<2>(&session, side)?, session.runtime.device("host")?.new_queue());

    let mut by_hand = ByHand::new(bench, "five_point")?;
    let driver = &mut by_hand.driver;
    let mut pinned = [driver.allocate_pinned(side * row_bytes)?, driver.allocate_pinned(side * row_bytes)?];
    // SAFETY: nothing uses it yet.
    unsafe { pinned[0].slice() }.copy_from_slice(&arrays[0].host_read(..)?);
    let mut slot = || {
        anyhow::Ok((
            [driver.allocate((rows + 2) * row_bytes)?, driver.allocate(rows * row_bytes)?],
            [driver.event()?, driver.event()?, driver.event()?],
        ))
    };
    let slots = [slot()?, slot()?, slot()?];
    let [up, compute, down] = [driver.stream()?, driver.stream()?, driver.stream()?];

    let ours = || {
        let stopwatch = Stopwatch::start();
        session.queue.run(kernels::five_point(&arrays[0], &arrays[1]))?;
        host.prefetch(&arrays[1], ..)?;
        arrays.reverse();
        stopwatch.finish(|| session.runtime.wait())
    };
    let theirs = || {
        let stopwatch = Stopwatch::start();
        for (piece, (memory, [arrived, computed, left])) in (0..PIECES).zip(slots.into_iter().cycle()) {
            let (start, is_reused) = (piece * rows, piece >= slots.len());
            let held = start.saturating_sub(1)..side.min(start + rows + 1);
            let (launch, driver) =
                (five_point(&by_hand, memory, side, [held.len(), start - held.start, rows]), &mut by_hand.driver);
            // SAFETY: the slot has room for the piece, and events order its three uses and the next piece's.
            unsafe {
                is_reused.then(|| driver.follow(up, computed)).transpose()?;
                driver.upload(up, pinned[0].range(held.start * row_bytes..held.end * row_bytes), memory[0])?;
                driver.record(up, arrived)?;
                driver.follow(compute, arrived)?;
                is_reused.then(|| driver.follow(compute, left)).transpose()?;
                driver.launch(compute, &launch)?;
                driver.record(compute, computed)?;
                driver.follow(down, computed)?;
                driver.download(down, memory[1], pinned[1].part(piece, PIECES))?;
                driver.record(down, left)?;
            }
        }
        pinned.reverse();
        stopwatch.finish(|| by_hand.driver.wait(down))
    };
    let samples = bench.compare(ours, theirs)?;
    // SAFETY: the streams are idle.
    check_same(checksum(bytemuck::cast_slice(&arrays[0].host_read(..)?)), checksum(unsafe { pinned[0].slice() }))?;
    Ok(Row::compared(name, "step", 1, samples).with("budget_mib", (budget >> 20) as f64))
}
