//! `weftline::algorithms` on random data, against CUB on an NVIDIA GPU where there is `nvcc`, and against one thread of the
//! standard library elsewhere. The two results must have the same bits.

mod cub;

use anyhow::Result;
use weftline::{Backend, Buffer, Element, Event, Queue, algorithms};

use self::cub::Cub;
use super::{WEFTLINE, check};
use crate::bench::report::Row;
use crate::bench::timing::{Sample, Stopwatch};
use crate::bench::{Bench, Session};

/// The words of input that `--tasks` counts as one.
const CHUNK: usize = 1 << 16;

/// As in `cub.cu`.
#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    Scan,
    Sum,
    Sort,
    SortByKey,
    Histogram,
    Compact,
}

/// As words, whatever the algorithm takes them for.
struct Inputs {
    first: Vec<u32>,
    /// The values of a sort or the flags of a compaction; otherwise empty.
    second: Vec<u32>,
}

impl Algorithm {
    fn inputs(self, len: usize) -> Inputs {
        let mut random = fastrand::Rng::with_seed(1);
        let first = match self {
            // Sums of these stay small integers, which are exact in any order.
            Self::Scan | Self::Sum => (0..len).map(|_| f32::from(random.i8(-1..=1)).to_bits()).collect(),
            _ => (0..len).map(|_| random.u32(..)).collect(),
        };
        let second = match self {
            Self::SortByKey => (0..len as u32).collect(),
            Self::Compact => (0..len).map(|_| random.u32(..2)).collect(),
            _ => Vec::new(),
        };
        Inputs { first, second }
    }

    /// Calls in one timed run. A sort must have its keys shuffled again each time, which is not timed.
    fn calls(self) -> usize {
        if matches!(self, Self::Sort | Self::SortByKey) { 1 } else { 5 }
    }

    /// `result` keeps its memory from one call to the next.
    fn with_std(self, Inputs { first, second }: &Inputs, result: &mut Vec<u32>) {
        let floats = first.iter().copied().map(f32::from_bits);
        result.clear();
        match self {
            Self::Scan => result.extend(floats.scan(0.0f32, |sum, value| {
                *sum += value;
                Some(sum.to_bits())
            })),
            Self::Sum => result.push(floats.sum::<f32>().to_bits()),
            Self::Sort => {
                result.extend(first);
                result.sort_unstable();
            }
            Self::SortByKey => {
                let mut pairs: Vec<(u32, u32)> = first.iter().copied().zip(second.iter().copied()).collect();
                pairs.sort_by_key(|pair| pair.0);
                result.extend(pairs.iter().map(|pair| pair.1));
            }
            Self::Histogram => {
                result.resize(256, 0);
                bytemuck::cast_slice::<u32, u8>(first).iter().for_each(|byte| result[usize::from(*byte)] += 1);
            }
            Self::Compact => result.extend(first.iter().zip(second).filter(|pair| *pair.1 != 0).map(|pair| pair.0)),
        }
    }
}

enum Baseline<'a> {
    Cub(cub::Job),
    Std(&'a Inputs, Vec<u32>),
}

/// One algorithm's run: its baseline, and the runtime that is measured against it.
struct Contest<'a> {
    bench: &'a Bench<'a>,
    algorithm: Algorithm,
    queue: &'a Queue,
    baseline: Baseline<'a>,
}

impl Contest<'_> {
    /// Times both sides, with `prepare` untimed before each run of `call`.
    fn time(
        &mut self,
        prepare: impl Fn() -> weftline::Result<()>,
        call: impl Fn() -> weftline::Result<Event>,
    ) -> Result<[Sample; 2]> {
        let Self { bench, algorithm, queue, baseline } = self;
        let weftline = || {
            prepare()?;
            queue.wait()?;
            let stopwatch = Stopwatch::start();
            (0..algorithm.calls()).try_for_each(|_| call().map(drop))?;
            stopwatch.finish(|| queue.wait())
        };
        let other = || {
            let stopwatch = Stopwatch::start();
            match baseline {
                Baseline::Cub(job) => {
                    (0..algorithm.calls()).try_for_each(|_| job.enqueue())?;
                    stopwatch.finish(|| job.wait())
                }
                Baseline::Std(inputs, result) => {
                    (0..algorithm.calls()).for_each(|_| algorithm.with_std(inputs, std::hint::black_box(result)));
                    Ok([stopwatch.us(); 2])
                }
            }
        };
        bench.compare(weftline, other)
    }

    /// Fails unless weftline's result starts with the baseline's, which has `len` words.
    fn check<T: Element>(self, result: &Buffer<T>, len: usize) -> Result<()> {
        let expected = match self.baseline {
            Baseline::Cub(job) => job.result(len)?,
            Baseline::Std(_, result) => result,
        };
        check(WEFTLINE, bytemuck::cast_slice(&result.host_read(..len)?), expected.len(), |index| expected[index])
    }
}

pub fn run(bench: &Bench, name: &str, algorithm: Algorithm) -> Result<Row> {
    let Session { runtime, device, queue } = bench.session()?;
    // NVIDIA's OpenCL gives a card the name that CUDA does.
    let mut cuda = runtime.devices().iter().filter(|other| other.backend() == Backend::Cuda);
    let ordinal = match device.backend() {
        Backend::Cuda => Some(bench.ordinal),
        _ => cuda.position(|other| other.name() == device.name()),
    };
    let cub = if ordinal.is_some() { Cub::get()?.zip(ordinal) } else { None };
    let len = CHUNK * bench.tasks(if cub.is_some() { 4096 } else { 256 }, 64);
    anyhow::ensure!(len < 1 << 29, "--tasks must be below {}", (1 << 29) / CHUNK);
    let inputs = algorithm.inputs(len);
    let (baseline, suffix) = match cub {
        Some((cub, ordinal)) => (Baseline::Cub(cub.job(ordinal, algorithm, &inputs)?), "cub"),
        None => (Baseline::Std(&inputs, Vec::new()), "std"),
    };
    let mut contest = Contest { bench, algorithm, queue: &queue, baseline };

    let (queue, nothing, first) = (&queue, || Ok(()), &inputs.first[..]);
    let samples;
    match algorithm {
        Algorithm::Scan => {
            let (from, to) = (runtime.buffer_from::<f32>(bytemuck::cast_slice(first))?, runtime.zeros(len)?);
            samples = contest.time(nothing, || algorithms::inclusive_scan(queue, &from, &to))?;
            contest.check(&to, len)?;
        }
        Algorithm::Sum => {
            let (from, to) = (runtime.buffer_from::<f32>(bytemuck::cast_slice(first))?, runtime.zeros(1)?);
            samples = contest.time(nothing, || algorithms::sum(queue, &from, &to))?;
            contest.check(&to, 1)?;
        }
        Algorithm::Sort => {
            let (shuffled, keys) = (runtime.buffer_from(first)?, runtime.zeros(len)?);
            let shuffle = || queue.copy(shuffled.read(..), keys.discard_write(..)).map(drop);
            samples = contest.time(shuffle, || algorithms::sort(queue, &keys))?;
            contest.check(&keys, len)?;
        }
        Algorithm::SortByKey => {
            let shuffled = [runtime.buffer_from(first)?, runtime.buffer_from(&inputs.second)?];
            let (keys, values) = (runtime.zeros(len)?, runtime.zeros(len)?);
            let shuffle = || {
                queue.copy(shuffled[0].read(..), keys.discard_write(..))?;
                queue.copy(shuffled[1].read(..), values.discard_write(..)).map(drop)
            };
            samples = contest.time(shuffle, || algorithms::sort_by_key(queue, &keys, &values))?;
            contest.check(&values, len)?;
        }
        Algorithm::Histogram => {
            let (from, bins) = (runtime.buffer_from::<u8>(bytemuck::cast_slice(first))?, runtime.zeros::<u32>(256)?);
            samples = contest.time(nothing, || algorithms::histogram(queue, &from, .., &bins))?;
            contest.check(&bins, 256)?;
        }
        Algorithm::Compact => {
            let (from, flags) = (runtime.buffer_from(first)?, runtime.buffer_from(&inputs.second)?);
            let (to, count) = (runtime.zeros(len)?, runtime.zeros::<u32>(1)?);
            samples = contest.time(nothing, || algorithms::compact(queue, &from, &flags, &to, &count))?;
            let chosen: u32 = inputs.second.iter().sum();
            check(WEFTLINE, &count.to_vec()?, 1, |_| chosen)?;
            contest.check(&to, chosen as usize)?;
        }
    }
    let row = Row::compared(&format!("{name}-{suffix}"), "call", algorithm.calls(), samples);
    Ok(row.with("mib", (size_of_val(first) >> 20) as f64))
}
