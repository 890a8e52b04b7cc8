//! The trace, events' times and a graph's drawing, on the device that `WEFTLINE_DEVICE` names (else the first of OpenCL).

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Command;
use std::sync::mpsc::channel;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::tempdir;
use weftline::{Buffer, ErrorKind, Event, Kernel, Queue, Runtime, RuntimeBuilder, Writes};

fn builder() -> RuntimeBuilder {
    let device = std::env::var("WEFTLINE_DEVICE").unwrap_or_else(|_| "opencl".into());
    Runtime::builder().default_device(&device).zero_copy(false)
}

#[track_caller]
fn add(queue: &Queue, x: Writes<u32>, items: usize) -> Event {
    static ADD: std::sync::LazyLock<Kernel<Writes<u32>>> = std::sync::LazyLock::new(|| {
        Kernel::<Writes<u32>>::new("add")
            .opencl("kernel void add(global uint* x) { x[get_global_id(0)] += 1; }")
            .cuda(r#"extern "C" __global__ void add(unsigned* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += 1; }"#)
            .host(|_, x| x.iter_mut().for_each(|x| *x += 1))
    });
    // SAFETY: no caller asks for more work-items than its range has elements.
    unsafe { queue.launch(&ADD, items, x) }.unwrap()
}

fn buffer(runtime: &Runtime, name: &str) -> Buffer<u32> {
    runtime.buffer_from(&[0; 1024]).unwrap().named(name)
}

struct Trace(Vec<Value>);

/// In nanoseconds.
fn times(event: &Value) -> std::ops::Range<u64> {
    let [start, duration] = ["ts", "dur"].map(|key| (event[key].as_f64().unwrap_or(0.0) * 1000.0).round() as u64);
    start..start + duration
}

impl Trace {
    fn of(builder: RuntimeBuilder, program: impl FnOnce(&Runtime, &Queue)) -> Self {
        let folder = tempdir().unwrap();
        let runtime = builder.trace(folder.path().join("t.json")).build().unwrap();
        program(&runtime, &runtime.default_device().new_queue());
        drop(runtime);
        let trace = Self::read(&folder.path().join("t.json"));
        trace.assert_well_formed();
        trace
    }

    fn read(path: &Path) -> Self {
        Self(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
    }

    /// In the order of submission.
    fn all(&self, category: &str) -> Vec<&Value> {
        let mut found: Vec<_> = self.0.iter().filter(|event| event["cat"] == category).collect();
        found.sort_by_key(|event| event["args"]["id"].as_u64());
        found
    }

    #[track_caller]
    fn only(&self, category: &str) -> &Value {
        let [only] = self.all(category)[..] else { panic!("{category}: {:#?}", self.all(category)) };
        only
    }

    fn track_of(&self, slice: &Value) -> &str {
        let name = self.0.iter().find(|event| event["name"] == "thread_name" && event["tid"] == slice["tid"]);
        name.unwrap()["args"]["name"].as_str().unwrap()
    }

    fn has_ended(&self) -> bool {
        self.0.iter().any(|event| event["name"] == "weftline_end")
    }

    /// What Perfetto needs: a track's slices do not overlap, and each arrow goes forwards from one slice to another.
    /// Gives the arrows' ends.
    fn assert_well_formed(&self) -> Vec<[&Value; 2]> {
        let mut tracks = HashMap::<_, Vec<_>>::new();
        self.0.iter().filter(|event| event["ph"] == "X").for_each(|x| tracks.entry(&x["tid"]).or_default().push(x));
        for slices in tracks.values_mut() {
            slices.sort_by_key(|slice| times(slice).start);
            // A thread that waits may call the driver meanwhile.
            let mut slices = slices.clone();
            let may_nest = |inner: &Value| inner["args"]["for"] == "driver" || inner["cat"] == "wake";
            slices.dedup_by(|inner, outer| may_nest(inner) && times(inner).end <= times(outer).end);
            slices.windows(2).for_each(|pair| assert!(times(pair[0]).end <= times(pair[1]).start, "{pair:#?}"));
            assert!(!self.track_of(slices[0]).is_empty());
        }
        let slice_at = |end: &Value| {
            let (slices, at) = (&tracks[&end["tid"]], times(end).start);
            let slice = slices[slices.partition_point(|slice| times(slice).start < at) - 1];
            assert!(at < times(slice).end, "{end}");
            slice
        };
        let ends = |phase| self.0.iter().filter(move |event| event["ph"] == phase).map(|end| (&end["id"], end));
        let tails: HashMap<_, _> = ends("s").collect();
        assert_eq!(tails.len(), ends("f").count());
        let arrows = ends("f").map(|(id, head)| [tails[id], head]);
        arrows
            .inspect(|[tail, head]| assert!(times(tail).start < times(head).start))
            .map(|ends| ends.map(slice_at))
            .inspect(|[from, to]| {
                assert!(times(from).start <= times(to).start, "Perfetto would turn {from} -> {to} round")
            })
            .collect()
    }
}

#[test]
fn a_round_trip_has_its_names_lanes_bytes_and_arrows() {
    let mut line = 0;
    let trace = Trace::of(builder(), |runtime, queue| {
        let x = runtime.buffer_from(&vec![0u32; 1 << 20]).unwrap().named("x");
        // The arrow from the upload must not depend on its being unfinished.
        queue.prefetch(&x, ..).unwrap().wait().unwrap();
        line = line!() + 1;
        add(queue, x.read_write(1024..), 1024).wait().unwrap();
        assert_eq!(x.to_vec().unwrap()[1024], 1);
    });
    assert_eq!(trace.0[0]["args"]["format"], 1);
    let [up, kernel, down] = ["upload", "kernel", "download"].map(|category| trace.only(category));
    assert_eq!([up, kernel, down].map(|slice| trace.track_of(slice)), ["uploads", "compute 0", "downloads"]);
    assert_eq!([&up["args"]["bytes"], &down["args"]["bytes"]], [4 << 20, (4 << 20) - 4096]);
    assert_eq!((&kernel["name"], &kernel["args"]["line"]), (&json!("add"), &json!(line)));
    let used = &kernel["args"]["uses"][0];
    assert_eq!(
        [&used["buffer"], &used["mode"], &used["bytes"]],
        [&json!("x"), &json!("read_write"), &json!([4096, 4 << 20])]
    );
    assert!([up, kernel, down].iter().all(|slice| slice["args"]["untimed"].is_null()));
    assert!(times(up).end <= times(kernel).start && times(kernel).end <= times(down).start);
    let arrows = trace.assert_well_formed();
    assert!(arrows.contains(&[up, kernel]) && arrows.contains(&[kernel, down]));
}

#[test]
fn compiling_is_a_wait() {
    let kernel = Kernel::<Writes<u32>>::new("fresh")
        .opencl("kernel void fresh(global uint* x) {}")
        .cuda(r#"extern "C" __global__ void fresh(unsigned* x) {}"#);
    let trace = Trace::of(builder().kernel_cache(None), |_, queue| kernel.build(queue.device()).unwrap());
    assert!(trace.all("wait").iter().any(|wait| wait["name"] == "fresh" && wait["args"]["for"] == "build"));
}

#[test]
fn every_launch_of_a_storm_from_four_threads_is_there_once() {
    let trace = Trace::of(builder().max_unfinished_tasks(500), |runtime, queue| {
        let shared = buffer(runtime, "shared");
        let storm = || {
            let own = buffer(runtime, "own");
            for round in 0..1500 {
                add(queue, own.read_write(..), 64);
                if round % 100 == 0 {
                    add(queue, shared.read_write(..), 64);
                    own.host_read(..1).unwrap();
                }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(storm))));
    });
    let mut ids: Vec<_> = trace.all("kernel").iter().map(|kernel| &kernel["args"]["id"]).collect();
    assert_eq!(ids.len(), 4 * 1515);
    ids.dedup();
    assert_eq!(ids.len(), 4 * 1515);
}

#[test]
fn replays_barriers_failures_and_overlapping_futures_are_there() {
    let trace = Trace::of(builder(), |runtime, queue| {
        let (x, y, (open, gate)) = (buffer(runtime, "x"), buffer(runtime, "y"), channel::<()>());
        let graph = queue.record(|queue| {
            (0..3).for_each(|_| drop(add(queue, x.read_write(..), 64)));
            Ok(())
        });
        graph.unwrap().replay().unwrap();
        let failing = queue.host_task(y.read_write(..), move |_| gate.recv()).unwrap();
        queue.barrier(&[]).unwrap();
        add(queue, y.read_write(..), 64);

        let (mut first, mut second) = (pin!(failing.into_future()), pin!(y.host_read_async(..)));
        let context = &mut Context::from_waker(Waker::noop());
        assert!(first.as_mut().poll(context).is_pending() && second.as_mut().poll(context).is_pending());
        drop(open);
        assert!(pollster::block_on(first).is_err() && pollster::block_on(second).is_err());
    });
    assert_eq!(trace.only("replay")["args"]["commands"], 3);
    assert!(trace.only("host_task")["args"]["failed"].as_str().unwrap().contains("closed channel"));
    assert_eq!(trace.only("kernel")["args"]["skipped"], trace.only("host_task")["args"]["failed"]);
    assert!(trace.assert_well_formed().contains(&[trace.only("barrier"), trace.only("kernel")]));
    let futures = trace.all("wait").into_iter().filter(|wait| wait["args"]["for"] == "operation");
    assert_eq!(Vec::from_iter(futures.map(|wait| trace.track_of(wait))), ["futures 0", "futures 1"]);
}

#[test]
fn the_file_is_complete_while_buffers_and_events_live_on() {
    let mut kept = None;
    let trace = Trace::of(builder(), |runtime, queue| {
        let x = buffer(runtime, "x");
        kept = Some((add(queue, x.read_write(..), 64), x));
    });
    assert!(trace.has_ended() && trace.only("kernel")["args"]["untimed"].is_null());
    assert_eq!(kept.unwrap().1.to_vec().unwrap()[0], 1);
}

#[test]
fn runtimes_never_share_a_file() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    std::fs::write(path("t.json"), [b'x'; 100_000]).unwrap();
    // As another process holds it.
    std::fs::write(path("t.2.json"), "theirs").unwrap();
    let theirs = std::fs::File::options().write(true).open(path("t.2.json")).unwrap();
    theirs.lock().unwrap();

    let start = || builder().trace(path("t.json")).build().unwrap();
    let got = |runtime: Runtime| runtime.trace_path().unwrap().to_owned();
    assert_eq!([start(), start()].map(got), [path("t.json"), path("t.1.json")]);
    assert_eq!(got(start()), path("t.3.json"));
    assert!(["t.json", "t.1.json", "t.3.json"].iter().all(|name| Trace::read(&path(name)).has_ended()));
    drop(theirs);
    assert_eq!(std::fs::read_to_string(path("t.2.json")).unwrap(), "theirs");
}

#[test]
fn a_path_that_cannot_be_written_is_refused_at_the_start() {
    let folder = tempdir().unwrap();
    for path in [folder.path().join("missing/t.json"), folder.path().into(), PathBuf::new()] {
        let error = builder().trace(&path).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().starts_with(&format!("cannot write the trace {path:?}: ")), "{error}");
    }
}

/// What `however_the_process_ends` runs in a process of its own.
fn end_badly(how: &str) {
    let runtime = builder().default_device("host").build().unwrap();
    let (queue, x) = (runtime.default_device().new_queue(), buffer(&runtime, "x"));
    add(&queue, x.read_write(..), 64).wait().unwrap();
    match how {
        "panic" => panic!("on purpose"),
        "panic with a leaked runtime" => {
            std::mem::forget(runtime);
            panic!("on purpose");
        }
        "exit" => {
            let (_never, gate) = channel::<()>();
            queue.host_task(x.read(..), move |_| gate.recv()).unwrap();
            std::process::exit(3);
        }
        _ => {
            let (path, start) = (runtime.trace_path().unwrap(), Instant::now());
            let is_written = || std::fs::read_to_string(path).unwrap().contains(r#""cat":"kernel""#);
            while !is_written() && start.elapsed() < Duration::from_secs(60) {
                std::thread::yield_now();
            }
            #[cfg(unix)]
            // SAFETY: it takes only numbers.
            unsafe {
                libc::raise(libc::SIGKILL)
            };
            std::process::abort();
        }
    }
}

#[test]
fn however_the_process_ends() {
    if let Ok(how) = std::env::var("TRACE_TEST_ENDS_BY") {
        return end_badly(&how);
    }
    // On Windows, `process::exit` and the harness's own exit after a panic end every other thread at once, as a kill does.
    let ways: &[&str] =
        if cfg!(windows) { &["panic", "kill"] } else { &["panic", "panic with a leaked runtime", "exit", "kill"] };
    for &how in ways {
        let (folder, mut child) = (tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
        child.args(["--exact", "however_the_process_ends"]).env("TRACE_TEST_ENDS_BY", how);
        child.env("WEFTLINE_TRACE", folder.path().join("t.json")).env("OMPI_COMM_WORLD_RANK", "3");
        let output = child.output().unwrap();
        assert!(!output.status.success() && folder.path().join("t.rank3.json").exists(), "{output:?}");

        let trace = Trace::read(&folder.path().join("t.rank3.json"));
        assert_eq!((&trace.only("kernel")["name"], trace.has_ended()), (&json!("add"), how != "kill"), "{how}");
        assert!(
            trace
                .all("host_task")
                .iter()
                .map(|task| task["args"]["unfinished"] == true)
                .eq((how == "exit").then_some(true))
        );
    }
}

#[test]
#[cfg(unix)]
fn a_full_disk_ends_the_trace_and_not_the_program() {
    const ROOM: u64 = 300_000;
    if std::env::var_os("TRACE_TEST_FILLS_THE_DISK").is_some() {
        // SAFETY: the limit is a valid structure, and ignoring the signal only makes such a write fail.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: ROOM, rlim_max: ROOM }), 0);
        }
        let runtime = builder().default_device("host").build().unwrap();
        let (queue, x) = (runtime.default_device().new_queue(), buffer(&runtime, "x"));
        // More than the trace holds in memory.
        (0..30_000).for_each(|_| drop(add(&queue, x.read_write(..1), 1)));
        return assert_eq!(x.to_vec().unwrap()[0], 30_000);
    }
    let (folder, mut child) = (tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
    child.args(["--exact", "a_full_disk_ends_the_trace_and_not_the_program"]).env("TRACE_TEST_FILLS_THE_DISK", "1");
    let output = child.env("WEFTLINE_TRACE", folder.path().join("t.json")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let trace = Trace::read(&folder.path().join("t.json"));
    assert!(!trace.all("kernel").is_empty() && !trace.has_ended());
}

#[test]
fn profiled_events_know_when_they_ran() {
    let runtime = builder().profile(true).build().unwrap();
    let x = runtime.zeros::<u32>(1 << 20).unwrap();
    for device in [runtime.default_device(), runtime.device("host").unwrap()] {
        let (queue, before) = (device.new_queue(), Instant::now());
        let events: Vec<_> = (0..50).map(|_| add(&queue, x.read_write(..64), 64)).collect();
        let times: Vec<_> = events.iter().rev().map(|event| event.times().unwrap().unwrap()).collect();
        // Only gross errors: a device's clock is matched to the host's, not the same.
        let possible = before - Duration::from_secs(1)..Instant::now() + Duration::from_secs(1);
        assert!(times.iter().all(|times| times.start <= times.end && possible.contains(&times.start)));
        assert!(times.windows(2).all(|pair| pair[0] != pair[1]));
        assert_eq!(events[49].times().unwrap().as_ref(), Some(&times[0]));
        assert_eq!(queue.barrier(&[]).unwrap().times().unwrap(), None);
    }

    let (queue, (tell, inside)) = (runtime.default_device().new_queue(), channel());
    let task = queue.host_task(x.read(..), move |_| tell.send(Instant::now())).unwrap();
    let (times, inside) = (task.times().unwrap().unwrap(), inside.recv().unwrap());
    assert!(times.start <= inside && inside <= times.end);
    let failed = queue.host_task(x.read(..), |_| Err("no")).unwrap();
    assert_eq!(failed.times().unwrap_err().kind(), ErrorKind::TaskFailed);
    let unprofiled = builder().build().unwrap().default_device().new_queue().barrier(&[]).unwrap();
    assert_eq!(unprofiled.times().unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_graph_draws_its_true_edges_and_its_present_bindings() {
    let runtime = builder().build().unwrap();
    let [x, y, z] = ["x", "y", "z"].map(|name| buffer(&runtime, name));
    let record = |queue: &Queue| {
        queue.fill(x.discard_write(..), 1)?;
        add(queue, x.read_write(..512), 64);
        add(queue, x.read_write(512..), 64);
        queue.host_task(x.read(..), |_| ())?;
        queue.prefetch(&x, ..8)?;
        queue.barrier(&[])?;
        queue.fill(y.discard_write(..), 2).map(drop)
    };
    let mut graph = runtime.default_device().new_queue().record(record).unwrap();
    graph.rebind(&y, &z).unwrap();
    let dot = graph.to_dot();
    let edges: Vec<_> =
        dot.lines().filter(|line| line.contains("->")).map(|line| line.replace([' ', 'n', ';'], "")).collect();
    assert_eq!(edges, ["0->1", "0->2", "1->3", "2->3", "1->4", "3->5", "4->5", "5->6"]);
    assert!(
        dot.contains("updates 512..1024 of buffer `x`") && dot.contains("overwrites 0..1024 of buffer `z`"),
        "{dot}"
    );
}
