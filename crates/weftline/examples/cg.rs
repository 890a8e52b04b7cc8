//! Conjugate gradient with the Jacobi preconditioner, in f64. The solver is in `weftline-examples/src/cg`, and `weftline bench cg` times
//! it beside hand-written kernels.

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Instant;

use weftline::Runtime;
use weftline_examples::cg::{self, Solver, System};
use weftline_examples::options;

const USAGE: &str = "\
Solves A x = A 1 by conjugate gradient, to a relative residual of 1e-8.

Usage: cg [OPTIONS] [FILE]

  FILE                   a symmetric positive definite matrix in Matrix Market format, which may be compressed
                         with gzip or bzip2 [default: a Poisson problem]
  --size N               points along each side of the Poisson problem [default: 128]
  --device D             host, opencl, opencl:1, cuda, ... [default: the fastest]
  --record               record the iterations once, and replay them
  --repeat N             solve N times, and give the median time [default: 1]
  --max-iterations N     give up after so many [default: 100000]";

fn run(mut arguments: pico_args::Arguments) -> options::Result<()> {
    let selector = options::value(&mut arguments, "--device", str::parse::<String>)?;
    let size = options::value(&mut arguments, "--size", str::parse)?;
    let repeat = options::value(&mut arguments, "--repeat", str::parse)?.map_or(1, NonZeroU32::get);
    let most = options::value(&mut arguments, "--max-iterations", str::parse)?.map_or(100_000, NonZeroU32::get);
    let record = arguments.contains("--record");
    let system = match (options::finish(arguments, 1)?.first(), size) {
        (Some(_), Some(_)) => return Err("--size is for the Poisson problem, not for a file".into()),
        (Some(path), None) => System::read(path)?,
        (None, size) => System::poisson(size.unwrap_or(128))?,
    };

    let runtime = Runtime::new()?;
    let device = selector.map_or_else(|| Ok(runtime.default_device()), |selector| runtime.device(&selector))?;
    println!("device {} ({})", device.selector(), device.name());
    println!("matrix {} rows, {} entries", system.rows(), system.values.len());
    let solver = Solver::new(&runtime, &device, &system)?;
    let recorded = record.then(|| solver.record()).transpose()?;

    // A solve that stops at once builds the kernels and moves the matrix, so that neither is timed.
    solver.reset(1)?;
    let mut outcome = solver.solve(recorded.as_ref())?;
    let mut times = Vec::new();
    for _ in 0..repeat {
        solver.reset(most)?;
        let start = Instant::now();
        outcome = solver.solve(recorded.as_ref())?;
        times.push(start.elapsed());
    }
    times.sort();

    let (state, x) = outcome;
    println!("iterations {}", state.iterations);
    println!("residual {:.3e}", system.residual(&x));
    println!("time {:.3} ms", times[times.len() / 2].as_secs_f64() * 1e3);
    match state.status {
        cg::CONVERGED => Ok(()),
        cg::NOT_POSITIVE_DEFINITE => Err("the matrix is not positive definite".into()),
        _ => Err(format!("no convergence in {most} iterations; see --max-iterations").into()),
    }
}

fn main() -> ExitCode {
    options::main(USAGE, run)
}
