//! Heat spreading through a plate. The same call runs directly or recorded, on one device or several, and in less memory
//! than the plate needs. Nothing here copies a halo: the kernel's parameters imply them.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressStyle};
use model::{AMBIENT, HOTTEST, Plate};
use weftline::arrays::Array;
use weftline::{Device, Event, Queue, Runtime, Stats};
use weftline_examples::{heat as model, options, picture};

const USAGE: &str = "\
Lets heat spread through a square plate, and draws the result.

Usage: heat [OPTIONS]

  --devices A,B          split the rows across these: host, opencl:1, cuda, ... [default: the fastest]
  --size N               cells along each side [default: 512]
  --steps N              time steps [default: 1000]
  --tiles N              cut each device's rows into so many calls [default: one call, which the runtime cuts]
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
}

struct Simulation {
    /// The rows of each call, with its device if the runtime is not to share it out.
    calls: Vec<(Option<Device>, Range<usize>)>,
    states: [Array<f32, 2>; 2],
}

impl Simulation {
    /// Submits or records these steps, and returns the event of the last call.
    fn steps(&self, queue: &Queue, steps: Range<u64>) -> weftline::Result<Option<Event>> {
        let mut last = None;
        for step in steps {
            let (from, to) = (&self.states[step as usize % 2], &self.states[1 - step as usize % 2]);
            for (device, rows) in &self.calls {
                let on_device = device.as_ref().map(|device| queue.on(device));
                last = Some(model::advance(on_device.as_ref().unwrap_or(queue), from, to, rows.clone())?);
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

    let mut calls = if options.tiles.is_none() { vec![(None, 0..size)] } else { Vec::new() };
    for (device, rows) in devices.iter().zip(model::split(0..size, devices.len())) {
        print!("device {} ({})", device.selector(), device.name());
        if let Some(count) = options.tiles.map(|tiles| tiles.get().min(rows.len())) {
            print!(": {} rows in {count} tiles", rows.len());
            calls.extend(model::split(rows, count).map(|rows| (Some(device.clone()), rows)));
        }
        println!();
    }
    let simulation = Simulation { calls, states: plate.states(&runtime, 0..size)? };

    // The first two steps build the kernel and bring both states to the devices, so they are counted apart.
    let (queue, first) = (devices[0].new_queue().across(&devices)?, steps.min(2));
    let progress = ProgressBar::new(steps).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {eta}")?);
    simulation.run(&queue, 0..first, false, &progress)?;
    runtime.wait()?;
    let (before, start) = (runtime.stats(), Instant::now());
    simulation.run(&queue, first..steps, options.record, &progress)?;
    runtime.wait()?;
    let (after, elapsed) = (runtime.stats(), start.elapsed());
    progress.finish_and_clear();

    let result = simulation.states[steps as usize % 2].host_read(..)?;
    runtime.wait()?;
    println!("checksum {:016x}", plate.checksum(0, &result));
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
