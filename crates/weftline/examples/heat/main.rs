//! Heat spreading through a plate, in tiles of whole rows. The same step runs directly or recorded, on one device or
//! several, and in less memory than the plate needs. Nothing here copies a halo: the declared ranges imply them.

mod model;
#[path = "../support/options.rs"]
mod options;
#[path = "../support/picture.rs"]
mod picture;

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressStyle};
use model::{AMBIENT, HOTTEST, Plate};
use weftline::{Buffer, Device, Event, Queue, Runtime, Stats};

const USAGE: &str = "\
Lets heat spread through a square plate, and draws the result.

Usage: heat [OPTIONS]

  --devices A,B          split the rows across these: host, opencl:1, cuda, ... [default: the fastest]
  --size N               cells along each side [default: 512]
  --steps N              time steps [default: 1000]
  --tiles N              tiles on each device [default: 4, or as many as the memory limit needs]
  --record               record two steps once, and replay them
  --memory-limit SIZE    what each device but the host may hold, as in 512KiB or 2GB; implies --no-zero-copy
  --no-zero-copy         give devices memory of their own even if they can work in the host's
  --output FILE          the picture [default: heat.png]";

/// How many pairs of steps may be submitted ahead of the progress bar.
const PAIRS_AHEAD: usize = 64;

struct Options {
    devices: Option<String>,
    size: usize,
    steps: u64,
    tiles: Option<NonZeroUsize>,
    record: bool,
    memory_limit: Option<u64>,
    zero_copy: bool,
    output: PathBuf,
}

impl Options {
    fn parse(mut arguments: pico_args::Arguments) -> options::Result<Self> {
        let memory_limit = options::value(&mut arguments, "--memory-limit", |size| parse_size::parse_size(size))?;
        let devices = options::value(&mut arguments, "--devices", str::parse)?;
        let parsed = Self {
            devices: devices.or(options::value(&mut arguments, "--device", str::parse)?),
            size: options::value(&mut arguments, "--size", str::parse)?.unwrap_or(512),
            steps: options::value(&mut arguments, "--steps", str::parse)?.unwrap_or(1000),
            tiles: options::value(&mut arguments, "--tiles", str::parse)?,
            record: arguments.contains("--record"),
            memory_limit,
            zero_copy: !arguments.contains("--no-zero-copy") && memory_limit.is_none(),
            output: options::value(&mut arguments, "--output", str::parse)?.unwrap_or("heat.png".into()),
        };
        options::finish(arguments, 0)?;
        Ok(parsed)
    }

    /// Under a memory limit, tiles are small enough that four fit with their results, so that copies overlap kernels.
    fn tiles_for(&self, rows: usize) -> usize {
        let row_bytes = (self.size * size_of::<f32>()) as u64;
        let tallest = self.memory_limit.map_or(rows, |limit| (limit / row_bytes / 8) as usize).max(1);
        self.tiles.map_or(rows.div_ceil(tallest).max(4), NonZeroUsize::get).min(rows)
    }
}

struct Simulation {
    plate: Plate,
    tiles: Vec<(Device, Range<usize>)>,
    /// Step `n` reads `states[n % 2]` and writes the other.
    states: [Buffer<f32>; 2],
}

impl Simulation {
    /// Submits or records these steps, and returns the event of the last tile.
    fn steps(&self, queue: &Queue, steps: Range<u64>) -> weftline::Result<Option<Event>> {
        let mut last = None;
        for step in steps {
            let (from, to) = (&self.states[step as usize % 2], &self.states[1 - step as usize % 2]);
            for (device, rows) in &self.tiles {
                last = Some(self.plate.advance(&queue.on(device), from, to, rows.clone())?);
            }
        }
        Ok(last)
    }

    /// Runs these steps, of which the first is even, to their end.
    fn run(&self, queue: &Queue, steps: Range<u64>, record: bool, progress: &ProgressBar) -> weftline::Result<()> {
        let pair = record.then(|| queue.record(|queue| self.steps(queue, 0..2).map(drop))).transpose()?;
        let mut unfinished = VecDeque::new();
        for step in steps.clone().step_by(2) {
            match &pair {
                Some(pair) if step + 1 < steps.end => unfinished.push_back(pair.replay()?),
                _ => unfinished.extend(self.steps(queue, step..steps.end.min(step + 2))?),
            }
            if unfinished.len() > PAIRS_AHEAD
                && let Some(oldest) = unfinished.pop_front()
            {
                oldest.wait()?;
                progress.inc(2);
            }
        }
        queue.wait()?;
        progress.set_position(steps.end);
        Ok(())
    }
}

fn run(arguments: pico_args::Arguments) -> options::Result<()> {
    let options = Options::parse(arguments)?;
    let (size, steps) = (options.size, options.steps);
    let plate = Plate::new(size)?;
    let mut builder = Runtime::builder().zero_copy(options.zero_copy);
    if let Some(limit) = options.memory_limit {
        builder = builder.device_memory_limit(limit);
    }
    let runtime = builder.build()?;
    let devices = match &options.devices {
        Some(list) => list.split(',').map(|selector| runtime.device(selector.trim())).collect::<Result<_, _>>()?,
        None => vec![runtime.default_device()],
    };

    let mut tiles = Vec::new();
    for (device, rows) in devices.iter().zip(model::split(1..size + 1, devices.len())) {
        let count = options.tiles_for(rows.len());
        println!("device {} ({}): {} rows in {count} tiles", device.selector(), device.name(), rows.len());
        tiles.extend(model::split(rows, count).map(|rows| (device.clone(), rows)));
    }
    let initial = plate.initial(0..size + 2);
    let states =
        [runtime.buffer_from(&initial)?.named("even steps"), runtime.buffer_from(&initial)?.named("odd steps")];
    drop(initial);
    let simulation = Simulation { plate, tiles, states };

    // The first two steps build the kernel and bring both states to the devices, so they are counted apart.
    let (queue, first) = (devices[0].new_queue(), steps.min(2));
    let progress = ProgressBar::new(steps).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {eta}")?);
    simulation.run(&queue, 0..first, false, &progress)?;
    runtime.wait()?;
    let (before, start) = (runtime.stats(), Instant::now());
    simulation.run(&queue, first..steps, options.record, &progress)?;
    runtime.wait()?;
    let (after, elapsed) = (runtime.stats(), start.elapsed());
    progress.finish_and_clear();

    let result = simulation.states[steps as usize % 2].host_read(simulation.plate.cells(1..size + 1))?;
    runtime.wait()?;
    println!("checksum {:016x}", simulation.plate.checksum(1, &result));
    println!("bytes moved in all: {}", traffic(&Stats::default(), &runtime.stats(), 1));
    if steps > first {
        println!("bytes moved per step: {}", traffic(&before, &after, steps - first));
        println!("time per step: {:.1} µs", elapsed.as_secs_f64() * 1e6 / (steps - first) as f64);
    }
    picture::save(&options.output, size, result.iter().map(|cell| (cell - AMBIENT) / (HOTTEST - AMBIENT)))?;
    println!("picture {}", options.output.display());
    Ok(())
}

fn traffic(before: &Stats, after: &Stats, steps: u64) -> String {
    format!(
        "{} to devices, {} to the host, {} between devices",
        (after.bytes_to_device - before.bytes_to_device) / steps,
        (after.bytes_to_host - before.bytes_to_host) / steps,
        (after.bytes_between_devices - before.bytes_between_devices) / steps,
    )
}

fn main() -> ExitCode {
    options::main(USAGE, run)
}
