//! Workloads that only launch: a pattern of tasks, sent one by one or replayed.

use anyhow::Result;
use clap::ValueEnum;
use weftline::{Backend, Buffer, Graph, Local, Queue};

use super::pattern::{LEN, PERIOD, Pattern, Task};
use super::{BY_HAND, WEFTLINE, check};
use crate::bench::kernels::{Functions, Kernels, grid};
use crate::bench::raw::{self, Argument, Driver, Launch, Memory, Node, Pinned, Stream};
use crate::bench::report::Row;
use crate::bench::timing::{Sample, Stopwatch};
use crate::bench::{Bench, Session};

/// The tasks in a recorded graph.
const GRAPH_TASKS: usize = 1024;
const CONCURRENT_STREAMS: usize = 8;
const CONCURRENT_KERNEL_US: f64 = 50.0;
const SWEPT_KERNEL_US: [u32; 10] = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000];

pub fn direct(bench: &Bench, name: &str, pattern: Pattern) -> Result<Row> {
    let (weftline, mut by_hand) = (Declared::new(bench, pattern)?, ByHand::new(bench, pattern, 1)?);
    compare(bench, name, &weftline, &mut by_hand, Run::new(pattern, bench.tasks(16_384, 8192)))
}

pub fn replayed(bench: &Bench, name: &str, pattern: Pattern) -> Result<Row> {
    let tasks = bench.tasks(32_768, 8192);
    let recorded = tasks.next_multiple_of(PERIOD).min(GRAPH_TASKS);
    let (mut weftline, mut by_hand) = (Declared::new(bench, pattern)?, ByHand::new(bench, pattern, 1)?);
    weftline.record(pattern, recorded)?;
    by_hand.record(pattern, recorded)?;
    compare(bench, name, &weftline, &mut by_hand, Run::new(pattern, tasks.next_multiple_of(recorded)))
}

pub fn concurrent(bench: &Bench, name: &str) -> Result<Row> {
    let idle = Pattern::Spin { buffers: PERIOD, rounds: 0 };
    let (weftline, mut by_hand) = (Declared::new(bench, idle)?, ByHand::new(bench, idle, CONCURRENT_STREAMS)?);
    let rounds = (CONCURRENT_KERNEL_US * by_hand.rounds_per_us()?) as u32;
    let run = Run::new(Pattern::Spin { buffers: PERIOD, rounds }, bench.tasks(4096, 1024));
    compare(bench, name, &weftline, &mut by_hand, run)
}

/// Efficiency is the share of the time that the device spends inside kernels.
pub fn efficiency(bench: &Bench, name: &str) -> Result<Vec<Row>> {
    let idle = Pattern::Spin { buffers: 1, rounds: 0 };
    let (weftline, mut by_hand) = (Declared::new(bench, idle)?, ByHand::new(bench, idle, 1)?);
    let rounds_per_us = by_hand.rounds_per_us()?;
    let measure = |length: u32| {
        let kernel_us = f64::from(length);
        let pattern = Pattern::Spin { buffers: 1, rounds: (kernel_us * rounds_per_us).round() as u32 };
        let tasks = bench.tasks(4096, 2048).min(40_000 / length as usize);
        let row = compare(bench, &format!("{name}-{length}us"), &weftline, &mut by_hand, Run::new(pattern, tasks))?;
        let (ours, raw) = (kernel_us / row.weftline_us, row.raw_us.map_or(f64::NAN, |raw| kernel_us / raw));
        Ok(row.with("kernel_us", kernel_us).with("weftline_efficiency", ours).with("raw_efficiency", raw))
    };
    SWEPT_KERNEL_US.into_iter().map(measure).collect()
}

fn compare(bench: &Bench, name: &str, weftline: &Declared, by_hand: &mut ByHand, run: Run) -> Result<Row> {
    let row = |samples| Row::compared(name, "task", run.tasks, samples);
    let is_opencl_cpu = bench.device.backend() == Backend::OpenCl && bench.device.is_cpu();
    let Some(pattern) = run.pattern.to_possible_value().filter(|_| is_opencl_cpu) else {
        return bench.compare(|| weftline.run(&run), || by_hand.run(&run)).map(row);
    };
    // A launch on PoCL is mostly `malloc` and waking threads, so its time depends on what else its process has done.
    // The baseline therefore also runs in a process of its own, and the faster counts.
    let arguments = ["--by-hand-alone", pattern.get_name(), "--tasks", &run.tasks.to_string()];
    let [ours, beside, alone] = bench.in_turns(|side| match side {
        0 => weftline.run(&run),
        1 => by_hand.run(&run),
        _ => bench.in_new_process(&arguments),
    })?;
    let each = |[_, total]: Sample| total / run.tasks as f64;
    let faster = if each(alone) < each(beside) { alone } else { beside };
    Ok(row([ours, faster]).with("raw_beside_us", each(beside)).with("raw_alone_us", each(alone)))
}

/// One warm sample of the hand-written side.
pub fn by_hand_alone(bench: &Bench, pattern: Pattern) -> Result<Sample> {
    let (mut by_hand, run) = (ByHand::new(bench, pattern, 1)?, Run::new(pattern, bench.tasks(16_384, 8192)));
    by_hand.run(&run).and_then(|_| by_hand.run(&run))
}

/// The first tasks of a pattern, with the buffers' contents before and after.
struct Run {
    pattern: Pattern,
    tasks: usize,
    initial: Vec<Vec<u32>>,
    expected: Vec<Vec<u32>>,
}

impl Run {
    fn new(pattern: Pattern, tasks: usize) -> Self {
        Self { pattern, tasks, initial: pattern.initial(), expected: pattern.expected(tasks) }
    }
}

/// A pattern through weftline.
struct Declared {
    session: Session,
    kernels: Kernels,
    buffers: Vec<Buffer<u32>>,
    /// A recording, and the tasks in it.
    graph: Option<(Graph, usize)>,
}

impl Declared {
    fn new(bench: &Bench, pattern: Pattern) -> Result<Self> {
        let session = bench.session()?;
        let buffers = (0..pattern.buffers()).map(|_| session.runtime.zeros(pattern.buffer_len()));
        Ok(Self { buffers: buffers.collect::<Result<_, _>>()?, session, kernels: Kernels::new(), graph: None })
    }

    fn record(&mut self, pattern: Pattern, tasks: usize) -> Result<()> {
        self.graph = Some((self.session.queue.record(|queue| self.submit(queue, pattern, tasks))?, tasks));
        Ok(())
    }

    fn submit(&self, queue: &Queue, pattern: Pattern, tasks: usize) -> weftline::Result<()> {
        let (Self { kernels, buffers, .. }, tile) = (self, grid(LEN, LEN));
        let update = |buffer: usize| buffers[buffer].read_write(..);
        for index in 0..tasks {
            // SAFETY: no grid is larger than its buffers, and a work-item writes only its own element.
            unsafe {
                match pattern.task(index) {
                    Task::Increment { buffer } => queue.launch(&kernels.increment, tile, update(buffer)),
                    Task::Stencil { from, to } => {
                        let [left, centre, right] = from.map(|buffer| buffers[buffer].read(..));
                        queue.launch(&kernels.stencil, tile, (left, centre, right, buffers[to].discard_write(..)))
                    }
                    Task::Spin { buffer, rounds } => queue.launch(&kernels.spin, tile, (update(buffer), rounds)),
                    Task::Add { items, group, n } => queue.launch(&kernels.add, grid(items, group), (update(0), n)),
                    Task::Scale { items, group, factor, n } => {
                        queue.launch(&kernels.scale, grid(items, group), (update(0), factor, n))
                    }
                    Task::Exchange { items, group, n } => {
                        queue.launch(&kernels.exchange, grid(items, group), (update(0), n, Local::new(group)))
                    }
                }
            }?;
        }
        Ok(())
    }

    fn run(&self, run: &Run) -> Result<Sample> {
        let queue = &self.session.queue;
        for (buffer, initial) in self.buffers.iter().zip(&run.initial) {
            queue.upload(initial, buffer.discard_write(..))?;
            queue.prefetch(buffer, ..)?;
        }
        queue.wait()?;

        let stopwatch = Stopwatch::start();
        match &self.graph {
            Some((graph, recorded)) => (0..run.tasks / recorded).try_for_each(|_| graph.replay().map(drop))?,
            None => self.submit(queue, run.pattern, run.tasks)?,
        }
        let sample = stopwatch.finish(|| queue.wait())?;

        for (buffer, expected) in self.buffers.iter().zip(&run.expected) {
            check(WEFTLINE, &buffer.host_read(..)?, expected.len(), |index| expected[index])?;
        }
        Ok(sample)
    }
}

/// A pattern by hand. Several streams take tasks in turn, which is right only where that keeps a buffer on one stream.
struct ByHand {
    driver: Box<dyn Driver>,
    functions: Functions,
    streams: Vec<Stream>,
    /// The host has no streams, so there a thread stands for each.
    on_threads: bool,
    buffers: Vec<Memory>,
    staging: Pinned,
    graph: Option<(raw::Graph, usize)>,
}

impl ByHand {
    fn new(bench: &Bench, pattern: Pattern, streams: usize) -> Result<Self> {
        let (mut driver, bytes) = (bench.driver()?, pattern.buffer_len() * size_of::<u32>());
        Ok(Self {
            functions: Functions::build(&mut *driver)?,
            streams: (0..streams).map(|_| driver.stream()).collect::<Result<_>>()?,
            on_threads: bench.is_host() && streams > 1,
            buffers: (0..pattern.buffers()).map(|_| driver.allocate(bytes)).collect::<Result<_>>()?,
            staging: driver.allocate_pinned(bytes)?,
            graph: None,
            driver,
        })
    }

    fn record(&mut self, pattern: Pattern, tasks: usize) -> Result<()> {
        let node = |index| Node {
            launch: launch_of(&self.functions, &self.buffers, pattern.task(index)),
            after: pattern.predecessors(index),
        };
        let nodes: Vec<Node> = (0..tasks).map(node).collect();
        self.graph = self.driver.graph(&nodes)?.map(|graph| (graph, tasks));
        Ok(())
    }

    /// How many rounds of `spin` take a microsecond, from kernels so long that launching them does not count.
    fn rounds_per_us(&mut self) -> Result<f64> {
        let mut time = |rounds: u32| -> Result<f64> {
            let run = Run::new(Pattern::Spin { buffers: self.buffers.len(), rounds }, 1);
            (0..5).try_fold(f64::INFINITY, |least, _| Ok(least.min(self.run(&run)?[1])))
        };
        let mut rounds = 1 << 10;
        loop {
            let us = time(rounds)?;
            if us > 8000.0 || rounds >= 1 << 30 {
                return Ok(f64::from(rounds) / us);
            }
            rounds *= 2;
        }
    }

    fn submit(&mut self, Run { pattern, tasks, .. }: &Run) -> Result<()> {
        let Self { driver, functions, streams, buffers, .. } = self;
        let launch = |index| launch_of(functions, buffers, pattern.task(index));
        // SAFETY: no grid is larger than its buffers, and a stream, a thread or edges order the tasks of each buffer.
        unsafe {
            if let Some((graph, recorded)) = self.graph {
                (0..tasks / recorded).try_for_each(|_| driver.replay(streams[0], graph))
            } else if self.on_threads {
                let threads = streams.len();
                let work = |first| (first..*tasks).step_by(threads).for_each(|index| launch(index).run_on_host());
                std::thread::scope(|scope| (0..threads).for_each(|first| drop(scope.spawn(move || work(first)))));
                Ok(())
            } else {
                (0..*tasks).zip(streams.iter().cycle()).try_for_each(|(index, &on)| driver.launch(on, &launch(index)))
            }
        }
    }

    fn run(&mut self, run: &Run) -> Result<Sample> {
        let (stream, staging) = (self.streams[0], self.staging);
        for (&buffer, initial) in self.buffers.iter().zip(&run.initial) {
            // SAFETY: all streams are idle, and the two are equally large.
            unsafe {
                staging.slice().copy_from_slice(initial);
                self.driver.upload(stream, staging, buffer)?;
            }
            self.driver.wait(stream)?;
        }

        let stopwatch = Stopwatch::start();
        self.submit(run)?;
        let sample = stopwatch.finish(|| self.streams.iter().try_for_each(|&stream| self.driver.wait(stream)))?;

        for (&buffer, expected) in self.buffers.iter().zip(&run.expected) {
            // SAFETY: all streams are idle before the copy and after the wait, and the two are equally large.
            let got = unsafe {
                self.driver.download(stream, buffer, staging)?;
                self.driver.wait(stream)?;
                staging.slice()
            };
            check(BY_HAND, got, expected.len(), |index| expected[index])?;
        }
        Ok(sample)
    }
}

fn launch_of(functions: &Functions, buffers: &[Memory], task: Task) -> Launch {
    use Argument::{Local, Word};
    let memory = |buffer: usize| Argument::Memory(buffers[buffer]);
    match task {
        Task::Increment { buffer } => Launch::new(functions.increment, LEN, LEN, [memory(buffer)]),
        Task::Stencil { from: [left, centre, right], to } => {
            Launch::new(functions.stencil, LEN, LEN, [left, centre, right, to].map(memory))
        }
        Task::Spin { buffer, rounds } => Launch::new(functions.spin, LEN, LEN, [memory(buffer), Word(rounds)]),
        Task::Add { items, group, n } => Launch::new(functions.add, items, group, [memory(0), Word(n)]),
        Task::Scale { items, group, factor, n } => {
            Launch::new(functions.scale, items, group, [memory(0), Word(factor), Word(n)])
        }
        Task::Exchange { items, group, n } => {
            Launch::new(functions.exchange, items, group, [memory(0), Word(n), Local(group * size_of::<u32>())])
        }
    }
}
