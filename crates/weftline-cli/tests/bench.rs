//! Runs `weftline devices` and `weftline bench` on the host and on OpenCL. No time is judged here.

use std::process::{Command, Output};

use serde_json::Value;

fn weftline(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weftline"));
    command.args(arguments.split(' ')).env_remove("WEFTLINE_DEVICE").env("POCL_DEVICES", "pthread pthread");
    command
}

fn printed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

fn bench(arguments: &str) -> Vec<Value> {
    serde_json::from_str(&printed(&mut weftline(&format!("bench --json --repetitions 1 {arguments}")))).unwrap()
}

fn names(rows: &[Value]) -> Vec<&str> {
    rows.iter().map(|row| row["workload"].as_str().unwrap()).collect()
}

fn row<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["workload"] == name).unwrap_or_else(|| panic!("no {name} in {:?}", names(rows)))
}

#[test]
fn devices_lists_the_host_and_both_opencl_devices() {
    let printed = printed(&mut weftline("devices"));
    for selector in ["host ", "opencl:0 ", "opencl:1 "] {
        assert!(printed.lines().any(|line| line.starts_with(selector)), "{printed}");
    }
    assert_eq!(printed.matches("(default)").count(), 1);
}

#[test]
fn devices_says_why_a_back_end_is_missing() {
    let without_drivers = [("OCL_ICD_VENDORS", "/nonexistent"), ("CUDA_VISIBLE_DEVICES", "")];
    let printed = printed(weftline("devices").envs(without_drivers).env_remove("OCL_ICD_FILENAMES"));
    assert!(printed.lines().any(|line| line.starts_with("host ") && line.ends_with("(default)")), "{printed}");
    for start in ["opencl    missing: ", "cuda      missing: "] {
        assert!(printed.lines().any(|line| line.starts_with(start) && line.len() > start.len()), "{printed}");
    }
}

#[test]
fn the_default_set_runs_and_reports_ratios() {
    for (device, count) in [("host", 63), ("opencl:1", 83)] {
        let rows = bench(&format!("--device {device} --tasks 2"));
        assert_eq!(rows.len(), count, "{:?}", names(&rows));
        for row in &rows {
            let ours = row["weftline_us"].as_f64().unwrap();
            if ["planner", "threads", "growth", "growth-ranges"].contains(&row["workload"].as_str().unwrap()) {
                assert_eq!((row.get("raw_us"), row.get("ratio")), (Some(&Value::Null), Some(&Value::Null)));
            } else {
                let (raw, ratio) = (row["raw_us"].as_f64().unwrap(), row["ratio"].as_f64().unwrap());
                assert!((ratio * raw / ours - 1.0).abs() < 1e-9, "{row}");
            }
        }
        assert_eq!(row(&rows, "zero-copy")["bytes_moved"], 0.0);
        assert_eq!(row(&rows, "cg-recorded")["iterations"], 62.0);
        if device != "host" {
            let chain = |figure: &str| row(&rows, "chain")[figure].as_f64().unwrap();
            assert_eq!(chain("raw_us"), chain("raw_beside_us").min(chain("raw_alone_us")));
            assert_eq!(row(&rows, "pipeline")["mib_moved"], 32.0);
            assert_eq!(row(&rows, "out-of-core")["mib_moved"], 128.0);
        }
    }
}

#[test]
fn patterns_give_right_results_past_their_period_and_past_one_graph() {
    let workloads = "chain independent stencil mixed replay-chain replay-independent replay-stencil threads planner";
    for device in ["host", "opencl --no-batching"] {
        let rows = bench(&format!("--device {device} --tasks 1100 {workloads}"));
        assert_eq!(names(&rows).join(" "), workloads);
        assert_eq!(
            (&row(&rows, "stencil")["count"], &row(&rows, "replay-stencil")["count"]),
            (&1100.into(), &2048.into())
        );
        assert_eq!(row(&rows, "planner")["allocations_per_task"], 0.0);
    }
}

#[test]
fn the_table_has_a_line_for_each_workload() {
    let printed = printed(&mut weftline("bench --device host --tasks 100 chain roundtrip"));
    let lines: Vec<Vec<&str>> = printed.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines[1], ["workload", "per", "weftline", "raw", "ratio", "submit"]);
    assert_eq!((&lines[2][..3], &lines[3][..3]), (&["chain", "100", "task"][..], &["roundtrip", "100", "trip"][..]));
    assert!(lines[2][3..].iter().all(|figure| figure.parse::<f64>().is_ok()), "{printed}");
}

#[test]
fn bad_arguments_are_refused_before_anything_runs() {
    for (arguments, reason) in [
        ("bench chian", "possible values: chain"),
        ("bench --tasks 0", "--tasks"),
        ("bench --device abacus", "abacus"),
        ("bench --device host chain transfer", "transfer needs a device that can have memory of its own"),
        ("bench --device host --json --matrix absent.mtx cg", "cannot read \"absent.mtx\""),
    ] {
        let Output { status, stdout, stderr } = weftline(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&stderr);
        assert!(!status.success() && stdout.is_empty() && message.contains(reason), "{arguments}: {message}");
    }
}
