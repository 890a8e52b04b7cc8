//! The workloads, and the check that they share.

mod algorithms;
mod bursts;
mod cg;
mod chains;
mod fusing;
mod groups;
mod large;
mod launches;
mod moving;
mod pattern;
mod planner;
mod roundtrip;
mod scaling;
mod vectors;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use super::Bench;
use super::report::Row;
use algorithms::Algorithm;
pub(super) use bursts::{Side, first_launches_here};
pub(super) use launches::by_hand_alone;
pub(super) use pattern::Pattern;

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    /// Tiny kernels, each needing the one before, against one stream
    Chain,
    /// Tiny kernels on 64 buffers in turn, against one stream
    Independent,
    /// Tiny kernels on a ring of 16 tiles, each reading three, against one stream
    Stencil,
    /// The host writes, a kernel runs and the host reads, against pinned memory
    Roundtrip,
    /// A chain of random kernels, grids and scalars, against one stream
    Mixed,
    /// Independent 50 µs kernels, against eight streams
    Concurrent,
    /// 256 MiB up and then down (64 MiB on a CPU), against pinned memory
    Transfer,
    /// Upload, kernel and download in chunks of 8 MiB, against three overlapping streams
    Pipeline,
    /// `chain` recorded, against a hand-built graph on CUDA and a loop elsewhere
    ReplayChain,
    /// `independent` recorded, likewise
    ReplayIndependent,
    /// `stencil` recorded, likewise
    ReplayStencil,
    /// Four times the device's budget, against a pipeline that reuses that much memory
    OutOfCore,
    /// The planner with no driver: time, allocations and memory for each task
    Planner,
    /// A chain of kernels of each length from 1 µs to 1 ms, against one stream
    Efficiency,
    /// Sixteen threads that submit at once, against one
    Threads,
    /// Time and memory late and early in one long run, and in a buffer of 100,000 ranges
    Growth,
    /// A kernel on 256 MiB of host memory, and the bytes that it moves
    ZeroCopy,
    /// The `cg` example and hand-written kernels, each plain and recorded, against the latter on one stream
    Cg,
    /// 1 GiB (32 MiB on a CPU) between a `Vec` and the device, warm and the first time, against the driver's own copy
    Vec,
    /// The same copies, warm, at each size from 4 KiB to 64 MiB
    VecSizes,
    /// From 1 to 64 launches and then a read, against one stream and pinned memory
    Bursts,
    /// Bursts of lengths that the runtime has not met before, against one stream
    NewBursts,
    /// The first 10 and the next 100 launches of a new process, against one stream
    FirstLaunches,
    /// `chain` with a Rust kernel, and with one that can fault, against `launch`
    RunChain,
    /// A Rust kernel for a = b + s·c on 2^28 floats (2^26 on a CPU), against one written by hand
    Triad,
    /// Their sum, likewise
    Sum,
    /// A product of a sparse matrix and a vector, with bounds checks, against one with none
    Sparse,
    /// The forces between all pairs of bodies, likewise
    Nbody,
    /// A five-point stencil on a square and a seven-point one on a cube, against plain kernels
    Stencils,
    /// The five-point stencil cut in two on one device, against the whole
    Split,
    /// The five-point stencil on four times the device's budget, against a pipeline through pinned memory
    Streamed,
    /// A call on a tile of 100,000 rows, up to its submission, against one on 10 rows
    Tile,
    /// A recording of 1,024 small steps that each read a neighbour, against a hand-built graph on CUDA and a loop elsewhere
    FusedShift,
    /// A recording of eight steps over a large array, against one pass written by hand
    FusedSteps,
    /// The recordings of `cg`, `heat` and `shallow_water` at sizes up to 10^8 (10^6 on a CPU), against the same unfused
    Fusion,
    /// A scan of `f32`. This and the next five are against CUB where there is nvcc, and the standard library elsewhere
    Scan,
    /// A sum of `f32`
    Reduce,
    /// A sort of `u32`
    Sort,
    /// A sort of `u32` with values of `u32`
    SortByKey,
    /// A histogram of bytes
    Histogram,
    /// A compaction of `u32` that keeps half
    Compact,
    /// The `matmul` example's work-groups, against the same algorithm in C
    Matmul,
    /// The `transpose` example's, likewise
    Transpose,
}

impl Workload {
    pub(super) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    /// What the device would have to be for this workload to mean anything.
    pub(super) fn unmet_need(self, bench: &Bench) -> Option<&'static str> {
        match self {
            Self::Transfer | Self::Pipeline | Self::OutOfCore | Self::Vec | Self::VecSizes | Self::Streamed
                if bench.is_host() =>
            {
                Some("a device that can have memory of its own")
            }
            Self::Matmul | Self::Transpose if bench.is_host() => Some("a device that runs C"),
            Self::ZeroCopy if !bench.device.shares_host_memory() => Some("a device that can work in host memory"),
            _ => None,
        }
    }

    pub(super) fn run(self, bench: &Bench) -> Result<Vec<Row>> {
        let name = &self.name();
        let row = match self {
            Self::Chain => launches::direct(bench, name, Pattern::Chain),
            Self::Independent => launches::direct(bench, name, Pattern::Independent),
            Self::Stencil => launches::direct(bench, name, Pattern::Stencil),
            Self::Mixed => launches::direct(bench, name, Pattern::Mixed),
            Self::ReplayChain => launches::replayed(bench, name, Pattern::Chain),
            Self::ReplayIndependent => launches::replayed(bench, name, Pattern::Independent),
            Self::ReplayStencil => launches::replayed(bench, name, Pattern::Stencil),
            Self::Concurrent => launches::concurrent(bench, name),
            Self::Roundtrip => roundtrip::run(bench, name),
            Self::Transfer => moving::transfer(bench, name),
            Self::Pipeline => moving::pipeline(bench, name),
            Self::OutOfCore => moving::out_of_core(bench, name),
            Self::ZeroCopy => moving::zero_copy(bench, name),
            Self::Triad => large::triad(bench, name),
            Self::Sum => large::sum(bench, name),
            Self::Sparse => large::sparse(bench, name),
            Self::Nbody => large::nbody(bench, name),
            Self::Split => large::split(bench, name),
            Self::Streamed => large::streamed(bench, name),
            Self::FusedSteps => large::fused_steps(bench, name),
            Self::Tile => chains::tile(bench, name),
            Self::FusedShift => chains::fused_shift(bench, name),
            Self::RunChain => return chains::run_chain(bench, name),
            Self::Fusion => return fusing::run(bench),
            Self::Stencils => return large::stencils(bench),
            Self::Planner => planner::run(bench, name),
            Self::Threads => scaling::threads(bench, name),
            Self::Matmul => groups::matmul(bench, name),
            Self::Transpose => groups::transpose(bench, name),
            Self::Scan => algorithms::run(bench, name, Algorithm::Scan),
            Self::Reduce => algorithms::run(bench, name, Algorithm::Sum),
            Self::Sort => algorithms::run(bench, name, Algorithm::Sort),
            Self::SortByKey => algorithms::run(bench, name, Algorithm::SortByKey),
            Self::Histogram => algorithms::run(bench, name, Algorithm::Histogram),
            Self::Compact => algorithms::run(bench, name, Algorithm::Compact),
            Self::Efficiency => return launches::efficiency(bench, name),
            Self::Growth => return scaling::growth(bench, name),
            Self::Cg => return cg::run(bench),
            Self::Vec => return vectors::large(bench),
            Self::VecSizes => return vectors::sizes(bench),
            Self::Bursts => return bursts::then_read(bench),
            Self::NewBursts => return bursts::unfamiliar(bench),
            Self::FirstLaunches => return bursts::first_launches(bench),
        };
        Ok(vec![row?])
    }
}

const WEFTLINE: &str = "weftline";
const BY_HAND: &str = "the hand-written code";

/// Fails unless a side computed these `len` values.
fn check(side: &str, got: &[u32], len: usize, expected: impl Fn(usize) -> u32) -> Result<()> {
    ensure!(got.len() == len, "{side} gave {} values instead of {len}", got.len());
    match got.iter().enumerate().find(|&(index, &value)| value != expected(index)) {
        Some((index, value)) => bail!("{side} gave {value} instead of {} at element {index}", expected(index)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::{WEFTLINE, check};

    #[test]
    fn a_wrong_or_missing_value_fails_the_check() {
        let message = |got: &[u32]| check(WEFTLINE, got, 3, |index| index as u32).map_err(|error| error.to_string());
        assert_eq!(message(&[0, 1, 2]), Ok(()));
        assert_eq!(message(&[0, 1, 7]).unwrap_err(), "weftline gave 7 instead of 2 at element 2");
        assert_eq!(message(&[0, 1]).unwrap_err(), "weftline gave 2 values instead of 3");
    }
}
