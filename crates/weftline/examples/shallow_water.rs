//! Waves on a shallow sea: three fields, a time step that stays on the device, and pictures that are saved meanwhile.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Instant;

use model::{CALM_DEPTH, Sea};
use weftline::{PendingSnapshot, Queue, Runtime};
use weftline_examples::{options, picture, shallow_water as model};

const USAGE: &str = "\
Lets two humps of water fall in a square sea, and draws the waves.

Usage: shallow_water [OPTIONS]

  --devices A,B          split the rows across these: host, opencl:1, cuda, ... [default: the fastest]
  --size N               cells along each side [default: 512]
  --steps N              time steps [default: 600]
  --picture-every N      steps from one picture to the next [default: 100]
  --record               record two steps once, and replay them
  --no-fusion            keep the recorded calls apart
  --output FOLDER        where shallow_water-STEP.png go [default: here]";

/// At this size the six fields take 24 GiB.
const MOST_SIZE: usize = 32_768;
/// How many pictures may wait to be saved, each with its own copy of the depths, before the simulation waits for them.
const PICTURES_AHEAD: usize = 8;

struct Options {
    devices: Option<String>,
    size: usize,
    steps: usize,
    picture_every: usize,
    record: bool,
    fusion: bool,
    output: PathBuf,
}

impl Options {
    fn parse(mut arguments: pico_args::Arguments) -> options::Result<Self> {
        let parsed = Self {
            devices: options::value(&mut arguments, "--devices", str::parse)?,
            size: options::value(&mut arguments, "--size", str::parse)?.unwrap_or(512),
            steps: options::value(&mut arguments, "--steps", str::parse)?.unwrap_or(600),
            picture_every: options::value(&mut arguments, "--picture-every", str::parse)?
                .map_or(100, NonZeroUsize::get),
            record: arguments.contains("--record"),
            fusion: !arguments.contains("--no-fusion"),
            output: options::value(&mut arguments, "--output", str::parse)?.unwrap_or_default(),
        };
        options::finish(arguments, 0)?;
        if !(1..=MOST_SIZE).contains(&parsed.size) {
            return Err(format!("the size is {}, and must be from 1 to {MOST_SIZE}", parsed.size).into());
        }
        Ok(parsed)
    }
}

/// The depths after so many steps.
type Picture = (usize, PendingSnapshot<f32>);

fn simulate(sea: &Sea, queue: &Queue, options: &Options, pictures: SyncSender<Picture>) -> weftline::Result<()> {
    let record = || queue.record(|queue| (0..2).try_for_each(|step| sea.advance(queue, step).map(drop)));
    let (pair, mut step) = (options.record.then(record).transpose()?, 0);
    while step < options.steps {
        let next_picture = step + options.picture_every.min(options.steps - step);
        while step < next_picture {
            step += match &pair {
                Some(pair) if step % 2 == 0 && step + 1 < next_picture => pair.replay().map(|_| 2)?,
                _ => sea.advance(queue, step).map(|_| 1)?,
            };
        }
        // The read keeps the values of this step, whatever later ones write. If nobody takes it, saving has failed.
        if pictures.send((step, sea.states[step % 2].depth.host_read_async(..))).is_err() {
            break;
        }
    }
    queue.wait()
}

fn save(pictures: Receiver<Picture>, folder: &Path, size: usize) -> options::Result<()> {
    for (step, depths) in pictures {
        let path = folder.join(format!("shallow_water-{step}.png"));
        picture::save(&path, size, depths.wait()?.iter().map(|depth| 0.4 + 4.0 * (depth - CALM_DEPTH)))?;
        println!("picture {}", path.display());
    }
    Ok(())
}

fn run(arguments: pico_args::Arguments) -> options::Result<()> {
    let options = Options::parse(arguments)?;
    let runtime = Runtime::builder().fusion(options.fusion).build()?;
    let devices = match &options.devices {
        Some(list) => list.split(',').map(|selector| runtime.device(selector.trim())).collect::<Result<_, _>>()?,
        None => vec![runtime.default_device()],
    };
    devices.iter().for_each(|device| println!("device {} ({})", device.selector(), device.name()));
    let queue = devices[0].new_queue().across(&devices)?;
    let sea = Sea::new(&runtime, &queue, options.size)?;

    let (sender, receiver) = sync_channel(PICTURES_AHEAD);
    let elapsed = std::thread::scope(|scope| -> options::Result<_> {
        let (saver, start) = (scope.spawn(|| save(receiver, &options.output, options.size)), Instant::now());
        let elapsed = simulate(&sea, &queue, &options, sender).map(|()| start.elapsed());
        saver.join().expect("saving does not panic")?;
        Ok(elapsed?)
    })?;

    let depths = sea.states[options.steps % 2].depth.host_read(..)?;
    let checksum = depths.iter().fold(0u64, |sum, depth| sum.wrapping_mul(31).wrapping_add(depth.to_bits().into()));
    println!("checksum {checksum:016x}");
    println!("mean depth {:.6}", depths.iter().map(|depth| f64::from(*depth)).sum::<f64>() / depths.len() as f64);
    println!("simulated time {}", sea.time.to_vec()?[0]);
    if options.steps > 0 {
        println!("time per step, with compiling: {:.1} µs", elapsed.as_secs_f64() * 1e6 / options.steps as f64);
    }
    Ok(())
}

fn main() -> ExitCode {
    options::main(USAGE, run)
}
