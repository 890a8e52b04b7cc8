//! The example `mpi_heat`, against the model of `heat` on one buffer.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use weftline::Runtime;
use weftline_examples::heat as model;

use crate::{mpirun, output_of};

/// Cargo builds the examples beside the folder of the tests, unless it is asked for one test target only.
fn mpi_heat(ranks: usize, size: usize, steps: usize, folder: &Path) -> Command {
    let example = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/mpi_heat");
    let mut command = mpirun::command(ranks, example);
    command.args(["--size", &size.to_string(), "--steps", &steps.to_string()]).current_dir(folder);
    command
}

fn checksum_of_heat(size: usize, steps: usize) -> u64 {
    let (runtime, plate) =
        (Runtime::builder().default_device("host").build().unwrap(), model::Plate::new(size).unwrap());
    let (queue, states) = (runtime.default_device().new_queue(), plate.states(&runtime, 0..size).unwrap());
    for step in 0..steps {
        model::advance(&queue, &states[step % 2], &states[1 - step % 2], 0..size).unwrap();
    }
    plate.checksum(0, &states[steps % 2].host_read(..).unwrap())
}

fn check_values(options: &[&str]) {
    // The last plate leaves some ranks one row, and some two.
    for (ranks, size) in [(1, 67), (2, 67), (4, 67), (4, 6)] {
        let folder = tempfile::tempdir().unwrap();
        let output = output_of(mpi_heat(ranks, size, 41, folder.path()).args(options));
        assert!(output.contains(&format!("checksum {:016x}", checksum_of_heat(size, 41))), "{ranks} ranks: {output}");
        assert!(std::fs::read(folder.path().join("mpi_heat.png")).unwrap().starts_with(b"\x89PNG"));
    }
}

#[test]
fn the_host_gives_the_values_of_heat() {
    check_values(&["--devices", "host"]);
}

#[test]
fn opencl_gives_the_values_of_heat() {
    check_values(&["--devices", "opencl"]);
}

#[test]
fn opencl_with_memory_of_its_own_gives_the_values_of_heat() {
    check_values(&["--devices", "opencl", "--no-zero-copy"]);
}

#[test]
fn an_error_on_one_rank_ends_them_all() {
    let folder = tempfile::tempdir().unwrap();
    let output = mpi_heat(2, 16, 10, folder.path()).args(["--devices", "host,nowhere"]).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && errors.contains("there is no device \"nowhere\""), "{errors}");
}

/// How far they then overlap is a matter of timing; that nothing orders them is not.
#[test]
fn the_trace_shows_that_only_the_edges_wait_for_halos() {
    let (folder, size, steps) = (tempfile::tempdir().unwrap(), 16, 5);
    output_of(mpi_heat(3, size, steps, folder.path()).args(["--devices", "host"]).env("WEFTLINE_TRACE", "run.json"));
    let trace = std::fs::read(folder.path().join("run.rank1.json")).unwrap();
    let events: Vec<Value> = serde_json::from_slice(&trace).unwrap();
    let tasks = events.iter().filter(|event| event["cat"] != "wait");
    let named = |name: &'static str| tasks.clone().filter(move |task| task["name"] == name).map(|task| &task["args"]);
    let follows_a_receive = |kernel: &&Value| {
        let after = kernel["after"].as_array().map_or(&[][..], Vec::as_slice);
        named("receive").any(|receive| after.contains(&receive["id"]))
    };
    let rows_written = |kernel: &Value| {
        let [start, end] = [0, 1].map(|side| kernel["uses"][1]["bytes"][side].as_u64().unwrap() as usize);
        (end - start) / (4 * size)
    };
    let (edges, interiors): (Vec<_>, Vec<_>) = named("diffuse").partition(follows_a_receive);
    assert_eq!(edges.into_iter().map(rows_written).collect::<Vec<_>>(), vec![1; 2 * steps]);
    assert_eq!(interiors.into_iter().map(rows_written).collect::<Vec<_>>(), vec![3; steps]);
}
