//! Workloads about moving data. Each adds one to every element of a large array that starts and ends on the host.
//! Filling and checking that array are never timed.

use anyhow::{Result, ensure};
use weftline::{Buffer, Queue, Runtime, RuntimeBuilder};

use super::{BY_HAND, WEFTLINE, check};
use crate::bench::kernels::{Functions, Kernels, grid};
use crate::bench::raw::{Argument, Driver, Event, Function, Launch, Memory, Pinned, Stream};
use crate::bench::report::Row;
use crate::bench::timing::{Sample, Stopwatch};
use crate::bench::{Bench, Session};

const MIB: usize = 1 << 20;
const WORD: usize = size_of::<u32>();
const CHUNK_BYTES: usize = 8 * MIB;
/// `--tasks` may shorten these workloads, but not make them take more than a few GiB.
const MOST_CHUNKS: usize = 256;
const GROUP: usize = 256;

pub fn transfer(bench: &Bench, name: &str) -> Result<Row> {
    let bytes = chunks(bench, 32, 8) * CHUNK_BYTES;
    let mut weftline = Declared::new(bench, Runtime::builder().zero_copy(false), bytes)?;
    let mut by_hand = ByHand::new(bench, bytes, 1, 1)?;
    let [ours, raw] =
        bench.compare(|| weftline.up_and_down(), || by_hand.up_and_down().map(|[up, _, down]| [up, down]))?;
    let row = Row { raw_us: Some(raw[0] + raw[1]), ..Row::alone(name, "pass", 1, ours[0] + ours[1]) };
    let rate = |us: f64| bytes as f64 / us / 1e3;
    let row = row.with("mib", (bytes / MIB) as f64).with("up_gb_s", rate(ours[0])).with("down_gb_s", rate(ours[1]));
    Ok(row.with("raw_up_gb_s", rate(raw[0])).with("raw_down_gb_s", rate(raw[1])))
}

pub fn pipeline(bench: &Bench, name: &str) -> Result<Row> {
    let chunks = chunks(bench, 32, 8);
    streamed(bench, name, Runtime::builder(), chunks, chunks)
}

pub fn out_of_core(bench: &Bench, name: &str) -> Result<Row> {
    let slots = chunks(bench, 64, 16).div_ceil(4).max(2);
    streamed(bench, name, Runtime::builder().device_memory_limit((slots * CHUNK_BYTES) as u64), 4 * slots, slots)
}

/// The baseline is the same kernel on memory that the device already holds.
pub fn zero_copy(bench: &Bench, name: &str) -> Result<Row> {
    let bytes = chunks(bench, 32, 32) * CHUNK_BYTES;
    let (mut weftline, mut by_hand) =
        (Declared::new(bench, Runtime::builder(), bytes)?, ByHand::new(bench, bytes, 1, 1)?);
    let samples =
        bench.compare(|| weftline.stream(1, true), || by_hand.up_and_down().map(|[_, kernel, _]| [kernel; 2]))?;
    let row = Row::compared(name, "pass", 1, samples).with("mib", (bytes / MIB) as f64);
    Ok(row.with("bytes_moved", weftline.bytes_moved_per_pass()))
}

fn chunks(bench: &Bench, on_gpu: usize, on_cpu: usize) -> usize {
    bench.tasks(on_gpu, on_cpu).min(MOST_CHUNKS)
}

/// The device has room for `slots` of the chunks.
fn streamed(bench: &Bench, name: &str, builder: RuntimeBuilder, chunks: usize, slots: usize) -> Result<Row> {
    let bytes = chunks * CHUNK_BYTES;
    let mut weftline = Declared::new(bench, builder.zero_copy(false), bytes)?;
    let mut by_hand = ByHand::new(bench, bytes, chunks, slots)?;
    // Out of core, it is left to eviction to bring chunks back.
    let samples = bench.compare(|| weftline.stream(chunks, slots == chunks), || by_hand.stream())?;
    let moved = weftline.bytes_moved_per_pass();
    ensure!(moved >= 2.0 * bytes as f64, "weftline moved only {moved} bytes for {bytes} each way");
    Ok(Row::compared(name, "chunk", chunks, samples)
        .with("mib", (bytes / MIB) as f64)
        .with("mib_moved", moved / MIB as f64))
}

/// The values differ from pass to pass, so that nothing left over from an earlier one can pass the check.
fn value(pass: u32, index: usize) -> u32 {
    (index as u32).wrapping_add(pass << 16)
}

fn fill(pass: u32, values: &mut [u32]) {
    values.iter_mut().enumerate().for_each(|(index, slot)| *slot = value(pass, index));
}

struct Declared {
    session: Session,
    host: Queue,
    kernels: Kernels,
    data: Buffer<u32>,
    passes: u32,
}

impl Declared {
    fn new(bench: &Bench, builder: RuntimeBuilder, bytes: usize) -> Result<Self> {
        let session = bench.session_from(builder)?;
        let (host, data) = (session.runtime.device("host")?.new_queue(), session.runtime.zeros(bytes / WORD)?);
        Ok(Self { session, host, kernels: Kernels::new(), data, passes: 0 })
    }

    /// Fills the array on the host, runs the work and checks the result.
    fn pass<T>(&mut self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.passes += 1;
        fill(self.passes, &mut self.data.host_read_write(..)?);
        let figures = work(self)?;
        check(WEFTLINE, &self.data.host_read(..)?, self.data.len(), |index| value(self.passes, index + 1))?;
        self.session.runtime.wait()?;
        Ok(figures)
    }

    fn increment(&self, range: std::ops::Range<usize>) -> weftline::Result<weftline::Event> {
        let grid = grid(range.len(), GROUP);
        // SAFETY: there is one work-item for each element.
        unsafe { self.session.queue.launch(&self.kernels.increment, grid, self.data.read_write(range)) }
    }

    fn up_and_down(&mut self) -> Result<[f64; 2]> {
        self.pass(|this| {
            let bring = |queue: &Queue| {
                let stopwatch = Stopwatch::start();
                queue.prefetch(&this.data, ..)?.wait().map(|()| stopwatch.us())
            };
            let up = bring(&this.session.queue)?;
            this.increment(0..this.data.len())?.wait()?;
            Ok([up, bring(&this.host)?])
        })
    }

    fn stream(&mut self, chunks: usize, fetch_each: bool) -> Result<Sample> {
        self.pass(|this| {
            let (len, stopwatch) = (this.data.len() / chunks, Stopwatch::start());
            for chunk in (0..chunks).map(|chunk| chunk * len..(chunk + 1) * len) {
                this.increment(chunk.clone())?;
                if fetch_each {
                    this.host.prefetch(&this.data, chunk)?;
                }
            }
            this.host.prefetch(&this.data, ..)?;
            stopwatch.finish(|| this.session.runtime.wait())
        })
    }

    fn bytes_moved_per_pass(&self) -> f64 {
        let stats = self.session.runtime.stats();
        (stats.bytes_to_device + stats.bytes_to_host + stats.bytes_between_devices) as f64 / f64::from(self.passes)
    }
}

/// Room for one chunk on the device, and how far that chunk has come.
struct Slot {
    memory: Memory,
    uploaded: Event,
    computed: Event,
    downloaded: Event,
}

struct ByHand {
    driver: Box<dyn Driver>,
    increment: Function,
    /// For uploads, kernels and downloads.
    streams: [Stream; 3],
    data: Pinned,
    len: usize,
    chunks: usize,
    slots: Vec<Slot>,
    passes: u32,
}

impl ByHand {
    fn new(bench: &Bench, bytes: usize, chunks: usize, slots: usize) -> Result<Self> {
        let mut driver = bench.driver()?;
        let slot = |_| {
            let memory = driver.allocate(bytes / chunks)?;
            Ok(Slot { memory, uploaded: driver.event()?, computed: driver.event()?, downloaded: driver.event()? })
        };
        Ok(Self {
            slots: (0..slots).map(slot).collect::<Result<_>>()?,
            increment: Functions::build(&mut *driver)?.increment,
            streams: [driver.stream()?, driver.stream()?, driver.stream()?],
            data: driver.allocate_pinned(bytes)?,
            len: bytes / WORD,
            chunks,
            passes: 0,
            driver,
        })
    }

    /// Fills the array on the host, runs the work, which must leave the streams idle, and checks the result.
    fn pass<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.passes += 1;
        // SAFETY: the streams are idle.
        fill(self.passes, unsafe { self.data.slice() });
        let figures = work(self)?;
        // SAFETY: the streams are idle.
        check(BY_HAND, unsafe { self.data.slice() }, self.len, |index| value(self.passes, index + 1))?;
        Ok(figures)
    }

    /// With one chunk: the times of its upload, its kernel and its download.
    fn up_and_down(&mut self) -> Result<[f64; 3]> {
        self.pass(|Self { driver, increment, streams: [stream, ..], data, len, slots, .. }| {
            let (stream, memory) = (*stream, slots[0].memory);
            let launch = Launch::new(*increment, *len, GROUP, [Argument::Memory(memory)]);
            let mut time = |step: &dyn Fn(&mut dyn Driver) -> Result<()>| {
                let stopwatch = Stopwatch::start();
                step(&mut **driver)?;
                driver.wait(stream).map(|()| stopwatch.us())
            };
            // SAFETY: the sizes agree, and each step ends before the next begins.
            unsafe {
                Ok([
                    time(&|driver| driver.upload(stream, *data, memory))?,
                    time(&|driver| driver.launch(stream, &launch))?,
                    time(&|driver| driver.download(stream, memory, *data))?,
                ])
            }
        })
    }

    fn stream(&mut self) -> Result<Sample> {
        self.pass(|Self { driver, increment, streams, data, len, chunks, slots, .. }| {
            let ([up, compute, down], stopwatch) = (*streams, Stopwatch::start());
            for (chunk, slot) in (0..*chunks).zip(slots.iter().cycle()) {
                let part = data.part(chunk, *chunks);
                let launch = Launch::new(*increment, *len / *chunks, GROUP, [Argument::Memory(slot.memory)]);
                if chunk >= slots.len() {
                    driver.follow(up, slot.downloaded)?;
                }
                // SAFETY: the sizes agree, and events order every use of a slot after the one before.
                unsafe {
                    driver.upload(up, part, slot.memory)?;
                    driver.record(up, slot.uploaded)?;
                    driver.follow(compute, slot.uploaded)?;
                    driver.launch(compute, &launch)?;
                    driver.record(compute, slot.computed)?;
                    driver.follow(down, slot.computed)?;
                    driver.download(down, slot.memory, part)?;
                    driver.record(down, slot.downloaded)?;
                }
            }
            stopwatch.finish(|| driver.wait(down))
        })
    }
}
