//! `heat`, split by rows across ranks. Each step submits its messages and its kernels and waits for neither: the rows
//! that need no halo are computed while the halos travel, because their neighbours do not include them.

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use model::{AMBIENT, HOTTEST, Plate};
use weftline::arrays::Array;
use weftline::{Device, Queue, Runtime};
use weftline_examples::{heat as model, options, picture};
use weftline_mpi::mpi::traits::Communicator as _;
use weftline_mpi::{Communicator, Reduction, mpi};

const USAGE: &str = "\
Lets heat spread through a square plate whose rows are split across MPI ranks, and draws the result.

Usage: mpirun -n RANKS --bind-to none mpi_heat [OPTIONS]

  --devices A,B          the ranks of a machine take these in turn [default: all of the fastest kind]
  --size N               cells along each side [default: 512]
  --steps N              time steps [default: 1000]
  --no-zero-copy         give devices memory of their own even if they can work in the host's
  --output FILE          the picture [default: mpi_heat.png]";

const HALO: u16 = 0;
const RESULT: u16 = 1;

struct Options {
    devices: Option<String>,
    size: usize,
    steps: usize,
    zero_copy: bool,
    output: PathBuf,
}

impl Options {
    fn parse(mut arguments: pico_args::Arguments) -> options::Result<Self> {
        let parsed = Self {
            devices: options::value(&mut arguments, "--devices", str::parse)?,
            size: options::value(&mut arguments, "--size", str::parse)?.unwrap_or(512),
            steps: options::value(&mut arguments, "--steps", str::parse)?.unwrap_or(1000),
            zero_copy: !arguments.contains("--no-zero-copy"),
            output: options::value(&mut arguments, "--output", str::parse)?.unwrap_or("mpi_heat.png".into()),
        };
        options::finish(arguments, 0)?;
        Ok(parsed)
    }

    /// The device of the rank that is the `local`th on its machine.
    fn device(&self, runtime: &Runtime, local: usize) -> weftline::Result<Device> {
        // Asking for the default would claim the first CUDA device in exclusive mode, which may be another rank's.
        let is_chosen = std::env::var_os("WEFTLINE_DEVICE").is_some_and(|selector| !selector.is_empty());
        let best = runtime.device("cuda").ok().filter(|_| !is_chosen).unwrap_or_else(|| runtime.default_device());
        let alike =
            runtime.devices().iter().filter(|other| (other.backend(), other.name()) == (best.backend(), best.name()));
        let selectors: Vec<_> = match &self.devices {
            Some(list) => list.split(',').map(str::trim).collect(),
            None => alike.map(Device::selector).collect(),
        };
        runtime.device(selectors[local % selectors.len()])
    }
}

/// One rank's rows, with a halo row on each side that has another rank.
struct Band {
    plate: Plate,
    /// Which rows of the states are the rank's own.
    own: Range<usize>,
    states: [Array<f32, 2>; 2],
}

impl Band {
    fn step(&self, world: &mut Communicator, queue: &Queue, step: usize) -> weftline::Result<()> {
        let (from, to, Range { start, end }) = (&self.states[step % 2], &self.states[1 - step % 2], self.own.clone());
        let above = world.rank().checked_sub(1).map(|rank| (rank, start, start - 1));
        let below = (world.rank() + 1 < world.size()).then(|| (world.rank() + 1, end - 1, end));
        for (neighbour, edge, halo) in above.into_iter().chain(below) {
            world.send(queue, from.read(self.plate.cells(edge..edge + 1)), neighbour, HALO)?;
            world.receive(queue, from.discard_write(self.plate.cells(halo..halo + 1)), neighbour, HALO)?;
        }
        let (interior, top, bottom) = (start + 1..end - 1, start..start + 1, (end - 1).max(start + 1)..end);
        for rows in [interior, top, bottom].into_iter().filter(|rows| !rows.is_empty()) {
            model::advance(queue, from, to, rows)?;
        }
        Ok(())
    }
}

fn run(arguments: pico_args::Arguments) -> options::Result<()> {
    let options = Options::parse(arguments)?;
    let (size, steps, plate) = (options.size, options.steps, Plate::new(options.size)?);
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).ok_or("MPI is in use")?;
    let local = universe.world().split_shared(0).rank() as usize;
    let mut world = Communicator::new(&universe.world())?;
    let (rank, ranks) = (world.rank(), world.size());
    if ranks > size {
        return Err(format!("{size} rows are too few for {ranks} ranks").into());
    }

    let builder = Runtime::builder().zero_copy(options.zero_copy);
    let runtime = builder.build()?;
    let device = options.device(&runtime, local)?;
    let queue = device.new_queue();
    let bands: Vec<Range<usize>> = model::split(0..size, ranks).collect();
    let (first_row, height) = (bands[rank].start, bands[rank].len());
    println!("rank {rank} on {} ({}): {height} rows", device.selector(), device.name());
    let stored = first_row.saturating_sub(1)..size.min(first_row + height + 1);
    let own = first_row - stored.start..first_row - stored.start + height;
    let band = Band { states: plate.states(&runtime, stored)?, plate, own };

    // The first two steps build the kernel and bring both states to the device, so they are not timed.
    let first = steps.min(2);
    (0..first).try_for_each(|step| band.step(&mut world, &queue, step))?;
    queue.wait()?;
    let start = Instant::now();
    (first..steps).try_for_each(|step| band.step(&mut world, &queue, step))?;
    queue.wait()?;
    let elapsed = start.elapsed();

    let (plate, state, own) = (&band.plate, &band.states[steps % 2], band.plate.cells(band.own.clone()));
    let checksum = runtime.buffer_from(&[plate.checksum(first_row, &state.host_read(own.clone())?)])?;
    world.all_reduce_in_place(&queue, checksum.read_write(..), Reduction::Sum)?;
    world.send(&queue, state.read(own), 0, RESULT)?;
    if rank == 0 {
        let whole = runtime.zeros::<f32>(size * size)?.named("whole plate");
        for (rank, rows) in bands.iter().enumerate() {
            world.receive(&queue, whole.discard_write(plate.cells(rows.clone())), rank, RESULT)?;
        }
        println!("checksum {:016x}", checksum.to_vec()?[0]);
        if steps > first {
            println!("time per step: {:.1} µs", elapsed.as_secs_f64() * 1e6 / (steps - first) as f64);
        }
        let whole = whole.host_read(..)?;
        picture::save(&options.output, size, whole.iter().map(|cell| (cell - AMBIENT) / (HOTTEST - AMBIENT)))?;
        println!("picture {}", options.output.display());
    }
    world.close();
    Ok(queue.wait()?)
}

fn main() -> ExitCode {
    options::main(USAGE, run)
}
