//! Factors a matrix through the device's own libraries, and checks the result. The algorithm is in `../src`.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

use pico_args::Arguments;
use weftline::{Backend, Queue, Runtime};
use weftline_cholesky::{Matrix, Probe, Result, factor, factor_on_one_stream};
use weftline_examples::options;

const USAGE: &str = "\
Factors a random symmetric matrix as L times its transpose, in f64, on the device that WEFTLINE_DEVICE names.

  --size N        rows of the matrix (default 32768 on CUDA, else 1024)
  --tile N        rows of a tile (default 1024 on CUDA, else 128)
  --diagonal X    the value on the diagonal (default 3 times the root of the size); too small is not positive definite
  --record        record the factorisation once, and replay it
  --repeat N      timed runs, after one to warm up (default 9)
  --compare       on CUDA, also time the same calls on one stream, and one call of cuSOLVER's potrf
  --no-zero-copy  give a CPU or integrated device memory of its own";

/// Rounding alone gives about 1e-15.
const TOLERANCE: f64 = 1e-12;

fn main() -> ExitCode {
    options::main(USAGE, run)
}

fn run(mut arguments: Arguments) -> Result<()> {
    let runtime = Runtime::builder().zero_copy(!arguments.contains("--no-zero-copy")).build()?;
    let (device, queue) = (runtime.default_device(), runtime.default_device().new_queue());
    let is_cuda = device.backend() == Backend::Cuda;
    let size = options::value(&mut arguments, "--size", str::parse)?.unwrap_or(if is_cuda { 32_768 } else { 1024 });
    let tile = options::value(&mut arguments, "--tile", str::parse)?.unwrap_or(if is_cuda { 1024 } else { 128 });
    let diagonal = options::value(&mut arguments, "--diagonal", str::parse)?.unwrap_or(3.0 * (size as f64).sqrt());
    let repeat = options::value(&mut arguments, "--repeat", str::parse)?.map_or(9, NonZeroUsize::get);
    let (record, compare) = (arguments.contains("--record"), arguments.contains("--compare"));
    options::finish(arguments, 0)?;
    if !diagonal.is_finite() {
        return Err(format!("--diagonal: {diagonal} is not a finite number").into());
    }
    if compare && !is_cuda {
        return Err(format!("--compare needs a CUDA device, not {}", device.selector()).into());
    }

    let (tiled, whole) = (Matrix::new(&runtime, size, tile)?, Matrix::new(&runtime, size, size)?);
    println!("device       {} ({})", device.selector(), device.name());
    println!("matrix       {size} rows, in tiles of {}", tile.min(size));
    tiled.generate(&queue, diagonal)?;
    let probe = Probe::new(&runtime, &queue, &tiled)?;

    let graph = record.then(|| queue.record(|queue| factor(queue, &tiled))).transpose()?;
    let as_tasks = |queue: &Queue, matrix: &Matrix| match &graph {
        Some(graph) => graph.replay().map(drop),
        None => factor(queue, matrix),
    };
    let mut methods = vec![Method::new("weftline", &tiled, &as_tasks)];
    if compare {
        methods.push(Method::new("one stream", &tiled, &factor_on_one_stream));
        methods.push(Method::new("one potrf", &whole, &factor_on_one_stream));
    }

    // A GPU at its power limit runs at a clock that depends on what ran just before, so the order is shuffled.
    let (mut order, mut random) = (Vec::from_iter(0..methods.len()), fastrand::Rng::with_seed(1));
    for _ in 0..=repeat {
        random.shuffle(&mut order);
        order.iter().try_for_each(|index| methods[*index].run(&queue, &probe, diagonal))?;
    }
    let ours = methods[0].median_seconds();
    for (index, method) in methods.iter().enumerate() {
        let (name, residual, seconds) = (method.name, method.worst_residual, method.median_seconds());
        let (ms, gflops) = (seconds * 1e3, (size as f64).powi(3) / 3e9 / seconds);
        let ratio = if index == 0 { String::new() } else { format!("; weftline takes {:.3} of that", ours / seconds) };
        println!("{name:<12} {ms:.1} ms, {gflops:.1} GFLOP/s, residual {residual:.1e}{ratio}");
    }
    Ok(())
}

type Factor<'a> = &'a dyn Fn(&Queue, &Matrix) -> weftline::Result<()>;

/// One way to factor the matrix, and how it has done.
struct Method<'a> {
    name: &'static str,
    matrix: &'a Matrix,
    factor: Factor<'a>,
    seconds: Vec<f64>,
    worst_residual: f64,
}

impl<'a> Method<'a> {
    fn new(name: &'static str, matrix: &'a Matrix, factor: Factor<'a>) -> Self {
        Self { name, matrix, factor, seconds: Vec::new(), worst_residual: 0.0 }
    }

    /// Times from the first submission to the end of the work, with the matrix already on the device.
    fn run(&mut self, queue: &Queue, probe: &Probe, diagonal: f64) -> Result<()> {
        self.matrix.generate(queue, diagonal)?;
        queue.wait()?;
        let start = Instant::now();
        (self.factor)(queue, self.matrix)?;
        queue.wait()?;
        self.seconds.push(start.elapsed().as_secs_f64());

        self.matrix.check_pivots()?;
        let residual = probe.residual(queue, self.matrix)?;
        if residual.is_nan() || residual > TOLERANCE {
            return Err(format!("{}: the residual is {residual:.1e}, and the limit {TOLERANCE:.0e}", self.name).into());
        }
        self.worst_residual = self.worst_residual.max(residual);
        Ok(())
    }

    /// Leaves out the first run, which makes the handles and loads the libraries' kernels.
    fn median_seconds(&self) -> f64 {
        let mut seconds = self.seconds[1..].to_vec();
        seconds.sort_by(f64::total_cmp);
        seconds[seconds.len() / 2]
    }
}
