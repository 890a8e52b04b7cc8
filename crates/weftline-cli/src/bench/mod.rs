//! `weftline bench`: each workload runs through weftline and through hand-written driver code, in turns, and both
//! results are checked.

mod heap;
mod kernels;
mod raw;
mod report;
mod timing;
mod workloads;

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use weftline::{Backend, Device, Queue, Runtime, RuntimeBuilder};

use workloads::Workload;

#[derive(clap::Args)]
pub struct Options {
    /// host, opencl, opencl:1, cuda, ... [default: the fastest]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    /// Tasks in each run, or chunks where data moves [default: suits the workload and the device]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000_000))]
    tasks: Option<u32>,
    /// Timed runs of each side, of which the median is reported
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    repetitions: u32,
    /// Print an array of {"workload", "weftline_us", "raw_us", "ratio", ...}
    #[arg(long)]
    json: bool,
    /// Send every launch to the driver on its own
    #[arg(long)]
    no_batching: bool,
    /// A Matrix Market file for `cg` [default: a Poisson problem]
    #[arg(long, value_name = "FILE")]
    matrix: Option<PathBuf>,
    /// Makes this process one sample of `first-launches`
    #[arg(long, hide = true, value_name = "SIDE")]
    first_launches_of: Option<workloads::Side>,
    /// Makes this process one sample of the hand-written side of a pattern of launches
    #[arg(long, hide = true, value_name = "PATTERN")]
    by_hand_alone: Option<workloads::Pattern>,
    /// What to measure [default: all that apply to the device]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
}

/// What the workloads share: the options, and the device that they name.
struct Bench<'a> {
    options: &'a Options,
    device: Device,
    /// The device's place among those of its back end.
    ordinal: usize,
}

/// A fresh runtime, so that no workload inherits another's pools or history.
struct Session {
    runtime: Runtime,
    device: Device,
    queue: Queue,
}

impl Bench<'_> {
    fn session(&self) -> Result<Session> {
        self.session_from(Runtime::builder())
    }

    fn session_from(&self, builder: RuntimeBuilder) -> Result<Session> {
        let runtime = builder.batching(!self.options.no_batching).build()?;
        let device = runtime.device(self.device.selector())?;
        Ok(Session { queue: device.new_queue(), device, runtime })
    }

    fn driver(&self) -> Result<Box<dyn raw::Driver>> {
        if self.device.backend() == Backend::Cuda {
            // weftline knows where to find NVRTC. Once it has loaded that, which a cached kernel would spare it, the
            // hand-written side finds it by name.
            let uncached = self.session_from(Runtime::builder().kernel_cache(None))?;
            kernels::Kernels::new().increment.build(&uncached.device)?;
        }
        raw::open(self.device.backend(), self.ordinal).context("cannot open the driver for the hand-written side")
    }

    /// Runs `weftline bench` on this device in a new process, and gives the figures that it prints.
    fn in_new_process<const FIGURES: usize>(&self, arguments: &[&str]) -> Result<[f64; FIGURES]> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["bench", "--device", self.device.selector()]).args(arguments);
        let output = command.args(self.options.no_batching.then_some("--no-batching")).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
        Ok(serde_json::from_slice::<Vec<f64>>(&output.stdout)?[..].try_into()?)
    }

    fn is_host(&self) -> bool {
        self.device.backend() == Backend::Host
    }

    fn sized<T>(&self, on_gpu: T, on_cpu: T) -> T {
        if self.device.is_cpu() { on_cpu } else { on_gpu }
    }

    fn tasks(&self, on_gpu: usize, on_cpu: usize) -> usize {
        self.options.tasks.map_or(self.sized(on_gpu, on_cpu), |tasks| tasks as usize)
    }
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let runtime = Runtime::new()?;
    let device = options.device.as_ref().map_or_else(|| Ok(runtime.default_device()), |name| runtime.device(name))?;
    let siblings = runtime.devices().iter().filter(|other| other.backend() == device.backend());
    let ordinal = siblings.take_while(|other| other.selector() != device.selector()).count();
    let bench = Bench { options, device, ordinal };

    if let Some(side) = options.first_launches_of {
        return Ok(writeln!(out, "{}", serde_json::json!(workloads::first_launches_here(&bench, side)?))?);
    }
    if let Some(pattern) = options.by_hand_alone {
        return Ok(writeln!(out, "{}", serde_json::json!(workloads::by_hand_alone(&bench, pattern)?))?);
    }

    let mut chosen = options.workloads.clone();
    for workload in &chosen {
        if let Some(need) = workload.unmet_need(&bench) {
            bail!("{} needs {need}, which {} is not", workload.name(), bench.device.selector());
        }
    }
    if chosen.is_empty() {
        chosen.extend(Workload::value_variants().iter().filter(|workload| workload.unmet_need(&bench).is_none()));
    }

    if !options.json {
        report::write_heading(out, &bench.device, options.repetitions)?;
    }
    let mut all = Vec::new();
    for workload in chosen {
        let rows = workload.run(&bench).with_context(|| format!("in the workload {}", workload.name()))?;
        if !options.json {
            rows.iter().try_for_each(|row| writeln!(out, "{row}"))?;
        }
        all.extend(rows.iter().map(report::Row::to_json));
    }
    if options.json {
        writeln!(out, "{:#}", serde_json::Value::Array(all))?;
    }
    Ok(())
}
