//! The factorisation on the host and on OpenCL, through the crate and as its users run it.

use std::process::{Command, Output};

use weftline::Runtime;
use weftline_cholesky::{Matrix, Probe, Result, factor};

const DEVICES: [&str; 2] = ["host", "opencl"];

/// The residual of the factor of a matrix with `diagonal`, against the matrix with 50 there.
fn residual(runtime: &Runtime, size: usize, tile: usize, diagonal: f64) -> Result<f64> {
    let (queue, matrix) = (runtime.default_device().new_queue(), Matrix::new(runtime, size, tile)?);
    // The probe is made on the host from one tile, so a fault of the device's generator or of the tiling shows too.
    let (host, whole) = (runtime.device("host")?.new_queue(), Matrix::new(runtime, size, size)?);
    whole.generate(&host, 50.0)?;
    let probe = Probe::new(runtime, &host, &whole)?;
    matrix.generate(&queue, diagonal)?;
    factor(&queue, &matrix)?;
    matrix.check_pivots()?;
    probe.residual(&queue, &matrix)
}

#[test]
fn any_size_and_tile_gives_a_factor() -> Result<()> {
    for (device, zero_copy) in [("host", true), ("opencl", true), ("opencl", false)] {
        let runtime = Runtime::builder().default_device(device).zero_copy(zero_copy).build()?;
        for (size, tile) in [(1, 1), (7, 1), (20, 64), (33, 32), (128, 32), (201, 37)] {
            let residual = residual(&runtime, size, tile, 50.0)?;
            assert!(residual < 1e-14, "{residual:e} for {size} in tiles of {tile} on {device}");
        }
    }
    Ok(())
}

#[test]
fn the_residual_measures_a_small_error() -> Result<()> {
    for device in DEVICES {
        let residual = residual(&Runtime::builder().default_device(device).build()?, 100, 32, 50.0 * (1.0 + 1e-9))?;
        assert!((0.9e-9..1.1e-9).contains(&residual), "{residual:e} on {device}");
    }
    Ok(())
}

#[test]
fn a_matrix_larger_than_the_device_is_factored() -> Result<()> {
    let runtime = Runtime::builder().default_device("opencl").zero_copy(false).device_memory_limit(100_000).build()?;
    assert!(residual(&runtime, 256, 16, 50.0)? < 1e-14);
    assert!(runtime.stats().bytes_to_device > 256 * 256 * 4);
    Ok(())
}

/// Goes through Cargo, which does not otherwise promise a test that the example is up to date.
fn example(device: &str, svm: &str, arguments: &str) -> Output {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--example", "cholesky"]).args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.arg("--").args(arguments.split(' ')).env("WEFTLINE_DEVICE", device).env("WEFTLINE_OPENCL_SVM", svm);
    cargo.output().unwrap()
}

#[track_caller]
fn assert_refused(device: &str, arguments: &str, reason: &str) {
    let output = example(device, "1", arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(reason), "expected {reason:?} in {message:?}");
}

#[test]
fn the_example_prints_a_small_residual_however_it_runs() {
    for (device, svm, options) in [
        ("host", "1", " --record"),
        ("opencl", "1", ""),
        ("opencl", "1", " --record --no-zero-copy"),
        ("opencl", "0", ""),
        ("opencl", "0", " --record"),
    ] {
        let output = example(device, svm, &format!("--size 150 --tile 40{options}"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout).unwrap();
        let residual: f64 = printed.split_once("residual").unwrap().1.trim().parse().unwrap();
        assert!(residual > 0.0 && residual < 1e-14, "{printed}");
    }
}

/// The first leading minor that is not positive does not depend on the tiles or the device.
#[test]
fn the_example_names_the_first_bad_pivot() {
    for (device, tile) in [("host", 200), ("host", 1), ("opencl", 40)] {
        let reason = format!("not positive definite: diagonal tile {} has a bad pivot in column 110", 110 / tile);
        assert_refused(device, &format!("--size 130 --tile {tile} --diagonal 12"), &reason);
    }
}

#[test]
fn the_example_refuses_bad_options_by_name() {
    for (arguments, reason) in [
        ("--size 0", "the size is 0, but must be from 1 to 1048576"),
        ("--size many", "--size: "),
        ("--size 5000 --tile 4", "the tile is 4, but must be at least 5"),
        ("--size 1048576 --tile 1048576", "needs 8 TiB"),
        ("--repeat 0", "--repeat: "),
        ("--diagonal nan", "not a finite number"),
        ("--compare", "--compare needs a CUDA device, not host"),
        ("--recrod", "unexpected argument \"--recrod\""),
    ] {
        assert_refused("host", arguments, reason);
    }
}
