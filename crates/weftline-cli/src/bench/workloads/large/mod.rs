//! Rust kernels on large arrays, beside kernels that are written by hand for each kind of device.

mod by_hand;
mod kernels;
mod stencils;

use anyhow::{Result, ensure};
use weftline::kernels::KernelCall;
use weftline::{Buffer, Event};

use self::by_hand::{ByHand, GROUP};
pub use self::stencils::{split, stencils, streamed};
use super::{BY_HAND, WEFTLINE};
use crate::bench::raw::Argument::{Memory as In, Word};
use crate::bench::raw::Launch;
use crate::bench::report::Row;
use crate::bench::timing::{Sample, Stopwatch};
use crate::bench::{Bench, Session};

/// The calls in one timed run.
const CALLS: usize = 5;
/// What `--tasks` counts here.
const UNIT: usize = 4 * GROUP;

fn elements(bench: &Bench) -> usize {
    UNIT * bench.tasks(1 << 18, 1 << 16).min(1 << 20)
}

impl Session {
    fn scattered(&self, len: usize, seed: u32) -> Result<Buffer<f32>> {
        let buffer = self.runtime.zeros(len)?;
        self.queue.run(kernels::scatter(seed, &buffer))?.wait()?;
        Ok(buffer)
    }

    fn checksum(&self, values: &Buffer<f32>) -> Result<u32> {
        let total = self.runtime.zeros(1)?;
        self.queue.run(kernels::checksum(values, &total))?;
        Ok(total.to_vec()?[0])
    }

    fn time(&self, mut work: impl FnMut() -> weftline::Result<Event>) -> Result<Sample> {
        let stopwatch = Stopwatch::start();
        (0..CALLS).try_for_each(|_| work().map(drop))?;
        stopwatch.finish(|| self.queue.wait())
    }
}

fn checksum(words: &[u32]) -> u32 {
    words.iter().zip(0u32..).fold(0, |sum, (word, index)| word.wrapping_mul(index | 1).wrapping_add(sum))
}

fn check_same(ours: u32, theirs: u32) -> Result<()> {
    ensure!(ours == theirs && ours != 0, "{WEFTLINE} gave the checksum {ours:#x}, and {BY_HAND} {theirs:#x}");
    Ok(())
}

/// # Safety
/// The launches suit their kernels.
unsafe fn compare(
    bench: &Bench,
    name: &str,
    ours: (&Session, &dyn Fn() -> KernelCall),
    theirs: (&mut ByHand, &[Launch]),
) -> Result<Row> {
    let ((session, call), (by_hand, launches)) = (ours, theirs);
    // SAFETY: the caller's promise.
    let samples = bench.compare(|| session.time(|| session.queue.run(call())), || unsafe { by_hand.time(launches) })?;
    Ok(Row::compared(name, "call", CALLS, samples))
}

pub fn triad(bench: &Bench, name: &str) -> Result<Row> {
    let (len, session, mut by_hand) = (elements(bench), bench.session()?, ByHand::new(bench, "triad")?);
    let [a, b, c] = [session.scattered(len, 0)?, session.scattered(len, 1)?, session.scattered(len, 2)?];
    let raw = [by_hand.scattered(len, 0)?, by_hand.scattered(len, 1)?, by_hand.scattered(len, 2)?];
    let launch =
        Launch::new(by_hand.function, len / 4, GROUP, [In(raw[0]), In(raw[1]), In(raw[2]), Word(2f32.to_bits())]);
    // SAFETY: there is an item for every four elements.
    let row =
        unsafe { compare(bench, name, (&session, &|| kernels::triad(2.0, &a, &b, &c)), (&mut by_hand, &[launch])) }?;
    check_same(session.checksum(&a)?, by_hand.checksum(raw[0], len)?).map(|()| row)
}

pub fn fused_steps(bench: &Bench, name: &str) -> Result<Row> {
    let (len, session, mut by_hand) = (elements(bench), bench.session()?, ByHand::new(bench, "eight_steps")?);
    let (a, raw) = (session.scattered(len, 0)?, by_hand.scattered(len, 0)?);
    // With this factor the product is exact, fused with the sum or not, and the values never settle.
    let graph = session.queue.record(|queue| (0..8).try_for_each(|_| queue.run(kernels::step(1.0, &a)).map(drop)))?;
    let launch = Launch::new(by_hand.function, len / 4, GROUP, [In(raw), Word(1f32.to_bits())]);
    // SAFETY: there is an item for every four elements.
    let samples = bench.compare(|| session.time(|| graph.replay()), || unsafe { by_hand.time(&[launch]) })?;
    check_same(session.checksum(&a)?, by_hand.checksum(raw, len)?)?;
    Ok(Row::compared(name, "replay", CALLS, samples).with("launches", graph.launches() as f64))
}

pub fn sum(bench: &Bench, name: &str) -> Result<Row> {
    let (len, session, mut by_hand) = (elements(bench), bench.session()?, ByHand::new(bench, "partial_sums")?);
    let (a, total, raw) = (session.scattered(len, 0)?, session.runtime.zeros(1)?, by_hand.scattered(len, 0)?);
    let groups = 32 * bench.device.compute_units() as usize;
    let (sums, result) = (by_hand.holding(&vec![0f32; groups])?, by_hand.holding(&[0f32])?);
    let launches = [
        Launch::new(by_hand.function, groups * GROUP, GROUP, [In(raw), Word(len as u32 / 4), In(sums)]),
        Launch::new(by_hand.function, GROUP, GROUP, [In(sums), Word(groups as u32 / 4), In(result)]),
    ];
    // SAFETY: each reads as many vectors as its input has, and writes one sum for each group.
    let row = unsafe { compare(bench, name, (&session, &|| kernels::sum(&a, &total)), (&mut by_hand, &launches)) }?;
    let (ours, theirs): (f32, f32) = (total.to_vec()?[0], by_hand.first(result)?);
    ensure!((ours / theirs - 1.0).abs() < 1e-3, "{WEFTLINE} gave the sum {ours}, and {BY_HAND} {theirs}");
    Ok(row)
}

/// Rows of 4 to 11 entries, in a band.
pub fn sparse(bench: &Bench, name: &str) -> Result<Row> {
    let (rows, session) = ((elements(bench) / 64).next_multiple_of(GROUP), bench.session()?);
    let (mut starts, mut columns) = (vec![0], Vec::new());
    for row in 0..rows {
        let entries = 4 + kernels::scattered(row, 0) as usize % 8;
        columns.extend((0..entries).map(|entry| ((row + entry * entry * 37) % rows) as u32));
        starts.push(columns.len() as u32);
    }
    let numbers = |len: usize| (0..len).map(|index| f64::from(kernels::scattered(index, 1)) / 7.0).collect::<Vec<_>>();
    let (values, x, mut by_hand, runtime) =
        (numbers(columns.len()), numbers(rows), ByHand::new(bench, "sparse")?, &session.runtime);
    let raw = [
        by_hand.holding(&starts)?,
        by_hand.holding(&columns)?,
        by_hand.holding(&values)?,
        by_hand.holding(&x)?,
        by_hand.holding(&x)?,
    ];
    let (starts, columns) = (runtime.buffer_from(&starts)?, runtime.buffer_from(&columns)?);
    let (values, x, y) = (runtime.buffer_from(&values)?, runtime.buffer_from(&x)?, runtime.zeros(rows)?);
    let (call, launch) = (
        || kernels::sparse(&starts, &columns, &values, &x, &y),
        Launch::new(by_hand.function, rows, GROUP, raw.map(In)),
    );
    // SAFETY: there is an item for each row, and the matrix is well formed.
    let row = unsafe { compare(bench, name, (&session, &call), (&mut by_hand, &[launch])) }?;
    check_same(checksum(bytemuck::cast_slice(&y.to_vec()?)), by_hand.checksum(raw[4], 2 * rows)?).map(|()| row)
}

pub fn nbody(bench: &Bench, name: &str) -> Result<Row> {
    let count = (elements(bench) / bench.sized(4096, 16_384)).next_multiple_of(GROUP).max(GROUP);
    let bodies: Vec<[f32; 4]> =
        (0..count).map(|body| [0, 1, 2, 3].map(|seed| kernels::scattered(body * body, seed))).collect();
    let (session, mut by_hand) = (bench.session()?, ByHand::new(bench, "nbody")?);
    let raw = [by_hand.holding(&bodies)?, by_hand.holding(&bodies)?];
    let (bodies, forces) = (session.runtime.buffer_from(&bodies)?, session.runtime.zeros(count)?);
    let launch = Launch::new(by_hand.function, count, GROUP, [In(raw[0]), Word(count as u32), In(raw[1])]);
    // SAFETY: there is an item for each body.
    let row = unsafe {
        compare(bench, name, (&session, &|| kernels::nbody(&bodies, &bodies, &forces)), (&mut by_hand, &[launch]))
    }?;
    check_same(checksum(bytemuck::cast_slice(&forces.to_vec()?)), by_hand.checksum(raw[1], 4 * count)?).map(|()| row)
}
