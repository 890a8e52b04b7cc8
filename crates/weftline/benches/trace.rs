//! What the trace costs a task, on the device that `WEFTLINE_DEVICE` names.
//!
//! The same chain of tiny launches runs plainly, with the driver's timing events alone (`profile`), and traced. The
//! clock runs until the runtime is dropped, so that the trace is in its file. Processor time includes the writer's.

use std::time::{Duration, Instant};

use weftline::{Kernel, Result, Runtime, RuntimeBuilder, Writes};

const TASKS: u32 = 50_000;
const ROUNDS: usize = 7;

fn processor_time() -> Duration {
    cpu_time::ProcessTime::now().as_duration()
}

fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("known only on Linux").trim().into()
}

/// Microseconds a task: on the clock, and of processor time.
fn chain(builder: RuntimeBuilder, tasks: u32) -> Result<[f64; 2]> {
    let runtime = builder.build()?;
    let (queue, x) = (runtime.default_device().new_queue(), runtime.zeros::<u32>(1)?.named("x"));
    let add = Kernel::<Writes<u32>>::new("add")
        .opencl("kernel void add(global uint* x) { *x += 1; }")
        .cuda(r#"extern "C" __global__ void add(unsigned* x) { *x += 1; }"#)
        .host(|_, x| x[0] += 1);
    // SAFETY: the one work-item touches the one element.
    let launch = |count: u32| (0..count).try_for_each(|_| unsafe { queue.launch(&add, 1, x.read_write(..)) }.map(drop));
    launch(tasks / 10)?;
    runtime.wait()?;

    let (start, used, trace) = (Instant::now(), processor_time(), runtime.trace_path().map(ToOwned::to_owned));
    launch(tasks)?;
    drop((queue, runtime));
    let times = [start.elapsed(), processor_time() - used];
    assert_eq!(x.to_vec()?, [tasks + tasks / 10]);
    trace.into_iter().for_each(|trace| std::fs::remove_file(trace).expect("the trace was written"));
    Ok(times.map(|time| time.as_secs_f64() * 1e6 / f64::from(tasks)))
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let (plain, file) = (Runtime::builder(), folder.path().join("trace.json"));
    for tasks in [TASKS, 4 * TASKS, 16 * TASKS] {
        chain(plain.clone().default_device("host").max_unfinished_tasks(1024).trace(&file), tasks)?;
        println!("peak memory after tracing {tasks} tasks on the host: {}", peak_memory());
    }

    let ways = [
        ("plain", plain.clone()),
        ("traced", plain.clone().trace(&file)),
        ("unbatched", plain.clone().batching(false)),
        ("unbatched, timing events", plain.clone().profile(true)),
        ("unbatched, traced", plain.batching(false).trace(&file)),
    ];
    let mut samples = vec![Vec::new(); ways.len()];
    for _ in 0..ROUNDS {
        for ((_, builder), samples) in ways.iter().zip(&mut samples) {
            samples.push(chain(builder.clone(), TASKS)?);
        }
    }

    println!("{:?}: µs a task, least and median of {ROUNDS} rounds of {TASKS}", Runtime::new()?.default_device());
    println!("{:26}{:>16}{:>16}", "", "clock", "processor");
    for ((name, _), samples) in ways.iter().zip(&samples) {
        let [clock, processor] = [0, 1].map(|column| {
            let mut times: Vec<_> = samples.iter().map(|sample| sample[column]).collect();
            times.sort_by(f64::total_cmp);
            format!("{:.2} {:6.2}", times[0], times[ROUNDS / 2])
        });
        println!("{name:26}{clock:>16}{processor:>16}");
    }
    Ok(())
}
