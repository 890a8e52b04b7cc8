//! A few launches and then a wait, as in a first program: warm, of a new length, and in a new process.

use anyhow::Result;
use clap::ValueEnum;
use weftline::Buffer;

use super::pattern::LEN;
use super::{BY_HAND, WEFTLINE, check};
use crate::bench::kernels::{Functions, Kernels, grid};
use crate::bench::raw::{Argument, Driver, Launch, Memory, Pinned, Stream};
use crate::bench::report::Row;
use crate::bench::timing::{Stopwatch, median};
use crate::bench::{Bench, Session};

const LENGTHS: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];
/// What a new process launches after its very first launch, which loads the kernel, with a wait after each.
const FIRST_BURSTS: [(&str, usize); 2] = [("first-10", 10), ("next-100", 100)];

#[derive(Clone, Copy, ValueEnum)]
pub enum Side {
    Weftline,
    Raw,
}

const SIDES: [Side; 2] = [Side::Weftline, Side::Raw];

/// One buffer that each launch adds one to.
struct Counter {
    code: Code,
    launched: u32,
}

enum Code {
    Declared { session: Session, kernels: Kernels, buffer: Buffer<u32> },
    ByHand { driver: Box<dyn Driver>, stream: Stream, launch: Box<Launch>, memory: Memory, seen: Pinned },
}

impl Counter {
    /// It has made one launch, and waited for it.
    fn new(bench: &Bench, side: Side) -> Result<Self> {
        let code = match side {
            Side::Weftline => {
                let session = bench.session()?;
                Code::Declared { buffer: session.runtime.zeros(LEN)?, session, kernels: Kernels::new() }
            }
            Side::Raw => {
                let (mut driver, bytes) = (bench.driver()?, LEN * size_of::<u32>());
                let (stream, memory, zeros) =
                    (driver.stream()?, driver.allocate(bytes)?, driver.allocate_pinned(bytes)?);
                // SAFETY: the two are equally large, and one stream orders all that uses them.
                unsafe { driver.upload(stream, zeros, memory) }?;
                let launch =
                    Launch::new(Functions::build(&mut *driver)?.increment, LEN, LEN, [Argument::Memory(memory)]);
                Code::ByHand { driver, stream, launch: Box::new(launch), memory, seen: zeros.first(size_of::<u32>()) }
            }
        };
        let mut counter = Self { code, launched: 0 };
        counter.burst(1).map(|_| counter)
    }

    fn launch(&mut self, count: usize) -> Result<()> {
        self.launched = self.launched.wrapping_add(count as u32);
        // SAFETY: there is one work-item for each element.
        (0..count).try_for_each(|_| unsafe {
            match &mut self.code {
                Code::Declared { session, kernels, buffer } => {
                    Ok(session.queue.launch(&kernels.increment, grid(LEN, LEN), buffer.read_write(..)).map(drop)?)
                }
                Code::ByHand { driver, stream, launch, .. } => driver.launch(*stream, launch),
            }
        })
    }

    /// The microseconds that so many launches and a wait take.
    fn burst(&mut self, count: usize) -> Result<f64> {
        let stopwatch = Stopwatch::start();
        self.launch(count)?;
        match &mut self.code {
            Code::Declared { session, .. } => session.queue.wait()?,
            Code::ByHand { driver, stream, .. } => driver.wait(*stream)?,
        }
        Ok(stopwatch.us())
    }

    /// Reads the first element, and checks it.
    fn read(&mut self) -> Result<()> {
        match &mut self.code {
            Code::Declared { buffer, .. } => check(WEFTLINE, &buffer.host_read(..1)?, 1, |_| self.launched),
            // SAFETY: the copy is smaller than its source, and the host looks only once the stream is idle.
            Code::ByHand { driver, stream, memory, seen, .. } => unsafe {
                driver.download(*stream, *memory, *seen)?;
                driver.wait(*stream)?;
                check(BY_HAND, seen.slice(), 1, |_| self.launched)
            },
        }
    }
}

fn row(name: &str, unit: &'static str, count: usize, [weftline, raw]: [f64; 2]) -> Row {
    Row { raw_us: Some(raw / count as f64), ..Row::alone(name, unit, count, weftline) }
}

/// Each figure is the median of many rounds, each of which launches and then reads.
pub fn then_read(bench: &Bench) -> Result<Vec<Row>> {
    let rounds = bench.tasks(200, 50);
    let mut counters = [Counter::new(bench, Side::Weftline)?, Counter::new(bench, Side::Raw)?];
    let measure = |length: usize| {
        let [[weftline], [raw]] = bench.in_turns(|side| {
            let round = |_| {
                let stopwatch = Stopwatch::start();
                counters[side].launch(length)?;
                counters[side].read().map(|()| stopwatch.us())
            };
            Ok([median((0..rounds).map(round).collect::<Result<_>>()?)])
        })?;
        Ok(row(&format!("burst-{length}"), "round", 1, [weftline, raw]))
    };
    LENGTHS.into_iter().map(measure).collect()
}

/// After one long run in a new runtime: a burst of ten, and then one of each length from 11 to 40.
pub fn unfamiliar(bench: &Bench) -> Result<Vec<Row>> {
    let (mut by_hand, lengths) = (Counter::new(bench, Side::Raw)?, 11..=40);
    let run = |counter: &mut Counter| {
        counter.burst(bench.tasks(2048, 128))?;
        let times = [counter.burst(10)?, lengths.clone().map(|length| counter.burst(length)).sum::<Result<f64>>()?];
        counter.read().map(|()| times)
    };
    let [ours, raw] = bench.compare(|| run(&mut Counter::new(bench, Side::Weftline)?), || run(&mut by_hand))?;
    Ok(vec![
        row("new-burst-10", "task", 10, [ours[0], raw[0]]),
        row("new-bursts-11-40", "task", lengths.sum(), [ours[1], raw[1]]),
    ])
}

/// Each sample of each side is a process of its own.
pub fn first_launches(bench: &Bench) -> Result<Vec<Row>> {
    let [ours, raw]: [[f64; FIRST_BURSTS.len()]; 2] = bench.in_turns(|side| {
        let side = SIDES[side].to_possible_value().expect("no side is skipped");
        bench.in_new_process(&["--first-launches-of", side.get_name()])
    })?;
    Ok((0..)
        .zip(FIRST_BURSTS)
        .map(|(index, (name, count))| row(name, "task", count, [ours[index], raw[index]]))
        .collect())
}

/// One such sample, in microseconds.
pub fn first_launches_here(bench: &Bench, side: Side) -> Result<Vec<f64>> {
    let mut counter = Counter::new(bench, side)?;
    let times = FIRST_BURSTS.iter().map(|(_, count)| counter.burst(*count)).collect::<Result<_>>()?;
    counter.read().map(|()| times)
}
