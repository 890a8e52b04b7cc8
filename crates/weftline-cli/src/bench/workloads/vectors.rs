//! Data in ordinary memory: from a `Vec` to the device and back, against the driver's own copy of pageable memory.

use anyhow::{Result, ensure};
use weftline::{Buffer, Runtime};

use super::{BY_HAND, WEFTLINE};
use crate::bench::raw::{Driver, Memory, Pinned, Stream};
use crate::bench::report::Row;
use crate::bench::timing::{Stopwatch, median};
use crate::bench::{Bench, Session};

const MIB: usize = 1 << 20;
const SIZES: [(&str, usize); 5] = [("4k", 4 << 10), ("64k", 64 << 10), ("1m", MIB), ("8m", 8 * MIB), ("64m", 64 * MIB)];

/// The copies that a round makes, in order. By hand the first two are the same call.
const COPIES: [&str; 4] = ["from-vec", "upload-vec", "to-vec", "read-into"];
type Round = [f64; COPIES.len()];

pub fn large(bench: &Bench) -> Result<Vec<Row>> {
    let bytes = bench.tasks(1024, 32).min(4096) * MIB;
    let (data, mut by_hand) = (values(bytes), ByHand::new(bench, bytes)?);
    let (warm, mut into) = (session(bench)?, vec![1; data.len()]);
    let [ours, first, raw] = bench.in_turns(|side| match side {
        0 => round(&warm, &data, &mut into),
        1 => first_round(&session(bench)?, &data),
        _ => by_hand.round(&data, &mut into),
    })?;
    let mut rows: Vec<_> = (0..COPIES.len()).map(|copy| row(COPIES[copy], bytes, ours[copy], raw[copy])).collect();
    rows.extend([0, 2].map(|copy| row(&format!("{}-first", COPIES[copy]), bytes, first[copy], raw[copy])));
    Ok(rows)
}

pub fn sizes(bench: &Bench) -> Result<Vec<Row>> {
    let (mut rows, session) = (Vec::new(), session(bench)?);
    for (name, bytes) in SIZES.into_iter().filter(|(_, bytes)| *bytes <= bench.sized(64, 8) * MIB) {
        let (data, mut by_hand) = (values(bytes), ByHand::new(bench, bytes)?);
        let (rounds, mut into) = (bench.tasks(64, 16).min(32 * MIB / bytes).max(1), vec![1; data.len()]);
        let [ours, raw]: [Round; 2] = bench.in_turns(|side| {
            let run = |_| if side == 0 { round(&session, &data, &mut into) } else { by_hand.round(&data, &mut into) };
            let rounds: Vec<Round> = (0..rounds).map(run).collect::<Result<_>>()?;
            Ok(std::array::from_fn(|copy| median(rounds.iter().map(|round| round[copy]).collect())))
        })?;
        rows.extend([0, 2].map(|copy| row(&format!("{}-{name}", COPIES[copy]), bytes, ours[copy], raw[copy])));
    }
    Ok(rows)
}

fn session(bench: &Bench) -> Result<Session> {
    let session = bench.session_from(Runtime::builder().zero_copy(false))?;
    // A device's queues are made on its first use, and those of the other side are not timed either.
    session.queue.fill(session.runtime.zeros(1)?.discard_write(..), 1u32)?.wait()?;
    Ok(session)
}

fn values(bytes: usize) -> Vec<u32> {
    (0..bytes / size_of::<u32>()).map(|index| index as u32 ^ 0x5a5a_5a5a).collect()
}

fn row(name: &str, bytes: usize, weftline: f64, raw: f64) -> Row {
    Row { raw_us: Some(raw), ..Row::alone(name, "copy", 1, weftline) }.with("mib", bytes as f64 / MIB as f64)
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let stopwatch = Stopwatch::start();
    work().map(|result| (result, stopwatch.us()))
}

/// Compares as memory, which at these sizes is much quicker than `check`.
fn check_equal(side: &str, got: &[u32], data: &[u32]) -> Result<()> {
    ensure!(got == data, "{side} gave back other values than it was given");
    Ok(())
}

fn to_device(Session { runtime, queue, .. }: &Session, data: &[u32]) -> Result<Buffer<u32>> {
    let buffer = runtime.buffer_from(data)?;
    queue.prefetch(&buffer, ..)?.wait()?;
    Ok(buffer)
}

/// Each read is of values that only the device holds, and that the one before it has not seen there.
fn round(session: &Session, data: &[u32], into: &mut [u32]) -> Result<Round> {
    let (queue, other) = (&session.queue, session.runtime.zeros(data.len())?);
    let (buffer, from_vec) = timed(|| to_device(session, data))?;
    queue.copy(buffer.read(..), other.discard_write(..))?.wait()?;
    queue.fill(buffer.discard_write(..), 0)?.wait()?;
    let ((), upload) = timed(|| Ok(queue.upload(data, buffer.discard_write(..))?.wait()?))?;
    let (vec, to_vec) = timed(|| Ok(other.to_vec()?))?;
    check_equal(WEFTLINE, &vec, data)?;
    into[data.len() / 2] = 0;
    let ((), read_into) = timed(|| Ok(buffer.read_into(.., into)?))?;
    check_equal(WEFTLINE, into, data).map(|()| [from_vec, upload, to_vec, read_into])
}

/// The runtime is new, so neither copy finds memory in a pool.
fn first_round(session: &Session, data: &[u32]) -> Result<Round> {
    let (buffer, from_vec) = timed(|| to_device(session, data))?;
    let other = session.runtime.zeros(data.len())?;
    session.queue.copy(buffer.read(..), other.discard_write(..))?.wait()?;
    let (vec, to_vec) = timed(|| Ok(other.to_vec()?))?;
    check_equal(WEFTLINE, &vec, data).map(|()| [from_vec, 0.0, to_vec, 0.0])
}

struct ByHand {
    driver: Box<dyn Driver>,
    stream: Stream,
    memory: Memory,
}

impl ByHand {
    fn new(bench: &Bench, bytes: usize) -> Result<Self> {
        let mut driver = bench.driver()?;
        Ok(Self { stream: driver.stream()?, memory: driver.allocate(bytes)?, driver })
    }

    fn round(&mut self, data: &[u32], into: &mut [u32]) -> Result<Round> {
        let ((), up) = timed(|| {
            // SAFETY: the sizes agree, and the copy ends before the borrow does.
            unsafe { self.driver.upload(self.stream, Pinned::pageable(data), self.memory) }?;
            self.driver.wait(self.stream)
        })?;
        let (vec, to_vec) = timed(|| {
            let mut vec = vec![0; data.len()];
            self.download(&mut vec).map(|()| vec)
        })?;
        check_equal(BY_HAND, &vec, data)?;
        into[data.len() / 2] = 0;
        let ((), read_into) = timed(|| self.download(into))?;
        check_equal(BY_HAND, into, data).map(|()| [up, up, to_vec, read_into])
    }

    fn download(&mut self, into: &mut [u32]) -> Result<()> {
        // SAFETY: the sizes agree, and the copy ends before the borrow does.
        unsafe { self.driver.download(self.stream, self.memory, Pinned::pageable(std::ptr::from_mut(into))) }?;
        self.driver.wait(self.stream)
    }
}
