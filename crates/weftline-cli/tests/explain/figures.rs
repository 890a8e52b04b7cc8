//! The report's figures and the pictures, for a trace whose times are known.

use serde_json::{Value, json};

use super::{Folder, assert_like, section};

/// Times are in milliseconds.
fn slice(category: &str, name: &str, tid: u32, [start, end]: [u32; 2], mut args: Value) -> Value {
    (args["file"], args["line"], args["thread"]) = (json!("src/main.rs"), json!(31), json!(1));
    let (pid, ts, dur) = (if tid == 1 { 1 } else { 3 }, start * 1000, (end - start) * 1000);
    json!({"ph": "X", "pid": pid, "tid": tid, "cat": category, "name": name, "ts": ts, "dur": dur, "args": args})
}

fn range(name: &str, mode: &str, memory: &str) -> Value {
    let id = name.as_bytes()[0];
    json!({"buffer": name, "id": id, "element": 4, "mode": mode, "memory": memory, "bytes": [0, 16384]})
}

fn transfer(id: u32, way: &str, buffer: &str, times: [u32; 2], after: &[u32]) -> Value {
    let (tid, from, to) = if way == "upload" { (301, "host", "cuda:0") } else { (399, "cuda:0", "host") };
    let uses = [range(buffer, "read", from), range(buffer, "discard_write", to)];
    slice(way, way, tid, times, json!({"id": id, "submitted": 0, "implicit": true, "after": after, "uses": uses}))
}

fn kernel(id: u32, name: &str, buffer: &str, times: [u32; 2], after: &[u32]) -> Value {
    let uses = [range(buffer, "read_write", "cuda:0")];
    slice("kernel", name, 302, times, json!({"id": id, "submitted": 0, "after": after, "uses": uses}))
}

/// Two buffers go up, and one kernel each runs in one lane. The second buffer comes down.
pub fn events() -> Vec<Value> {
    let named = |pid: u32, tid: u32, name: &str| json!({"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": {"name": name}});
    let read = json!({"id": 6, "submitted": 0, "after": [5], "uses": [range("y", "read", "host")]});
    vec![
        json!({"ph": "M", "pid": 1, "name": "weftline", "args": {"format": 1}}),
        json!({"ph": "M", "pid": 3, "name": "process_name", "args": {"name": "cuda:0, a GPU", "device": "cuda:0"}}),
        named(1, 1, "main"),
        named(3, 301, "uploads"),
        named(3, 302, "compute 0"),
        named(3, 399, "downloads"),
        transfer(1, "upload", "x", [0, 2], &[]),
        kernel(2, "sharpen", "x", [2, 5], &[1]),
        transfer(3, "upload", "y", [2, 4], &[]),
        kernel(4, "blur", "y", [6, 18], &[3]),
        transfer(5, "download", "y", [18, 19], &[4]),
        slice("host_read", "host_read", 1, [0, 0], read),
        slice("wait", "host_read", 1, [8, 20], json!({"for": "operation", "operation": 5, "access": 6})),
        json!({"ph": "M", "pid": 1, "name": "weftline_end", "args": {}}),
    ]
}

pub fn text(events: &[Value]) -> String {
    format!("[\n{}\n]\n", events.iter().map(Value::to_string).collect::<Vec<_>>().join(",\n"))
}

#[test]
fn the_whole_report() {
    let expected = "\
2 commands and 3 transfers in 20 ms, from 0.000 ms to 20.000 ms

Critical path
      first at      time
      0.000 ms      2 ms  10%  the upload of `x[0..4096]` (16 KiB) for main.rs:31 on cuda:0
      2.000 ms      3 ms  15%  `sharpen` at main.rs:31 on cuda:0
      5.000 ms      1 ms   5%  the delay in starting `blur` at main.rs:31
      6.000 ms     12 ms  60%  `blur` at main.rs:31 on cuda:0
     18.000 ms      1 ms   5%  the download of `y[0..4096]` (16 KiB) for main.rs:31 on cuda:0
     19.000 ms      1 ms   5%  the delay in waking `host_read` at main.rs:31

Devices
  cuda:0    busy 75%: 15 ms for 2 commands
            transfers: 32 KiB up, 16 KiB down in 5 ms, 40% hidden behind its work

Longest host waits
  `host_read` of `y[0..4096]` at main.rs:31 waited 12 ms for `blur` at main.rs:31, which writes it

Waste
  none
";
    assert_eq!(Folder::with(text(&events())).explain(""), expected);
}

#[test]
fn a_window_limits_every_figure() {
    let folder = Folder::with(text(&events()));
    let report = folder.explain("--from 3 --to 13 --top 1");
    assert_like(&section(&report, "Critical path"), &["6.000 ms * 7 ms  70%  `blur` *", "3 ms  30%  smaller steps"]);
    assert_like(&section(&report, "Devices"), &["cuda:0 * busy 90%: 9 ms *", "* in 1 ms, 100% hidden *"]);
    assert_like(&section(&report, "Longest host waits"), &["* waited 5 ms for `blur` *"]);
    assert!(folder.refusal("--from 21").contains("leave nothing of the trace, which runs from 0 ns to 20 ms"));
    assert_eq!(folder.run("--from=-1").status.code(), Some(2));
}

#[test]
fn the_timeline_has_each_slice_in_its_place() {
    let folder = Folder::with(text(&events()));
    folder.explain("--svg t.svg");
    let svg = folder.read("t.svg");
    let svg = roxmltree::Document::parse(&svg).unwrap();
    let bar = |title: &str| {
        let tip = svg.descendants().find(|node| node.has_tag_name("title") && node.text().unwrap().starts_with(title));
        ["x", "width", "y"].map(|name| tip.unwrap().parent().unwrap().attribute(name).unwrap().parse::<f64>().unwrap())
    };
    let ([left, two_ms, up], [x, width, compute]) = (bar("the upload of `x"), bar("`blur`"));
    assert!((x - left - 3.0 * two_ms).abs() < 0.5 && (width - 6.0 * two_ms).abs() < 0.5);
    assert!(bar("`host_read`")[2] < up && up < compute && compute < bar("the download")[2]);
    assert_eq!(compute, bar("`sharpen`")[2]);
}

#[test]
fn the_task_graph_has_the_true_edges_only() {
    let folder = Folder::with(text(&events()));
    folder.explain("--dot t.dot");
    let dot = folder.read("t.dot");
    let edges: Vec<_> =
        dot.lines().filter(|line| line.contains("->")).filter_map(|line| line.split(" [").next()).collect();
    assert_eq!(edges, ["  n0 -> n1", "  n2 -> n3", "  n3 -> n4", "  n4 -> n5"]);
}

#[test]
fn a_long_trace_gives_a_small_timeline_and_refuses_a_graph() {
    let mut events = events();
    events.extend((7..20_000).map(|id| kernel(id, "step", "y", [id + 20, id + 21], &[id - 1])));
    let folder = Folder::with(text(&events));
    assert!(folder.refusal("--svg t.svg --dot t.dot").contains("at most 5000 operations, not 19999"));
    assert!(!folder.path("t.svg").exists());
    assert_like(&section(&folder.explain("--svg t.svg"), "Critical path"), &["* 19993 runs of `step` *"]);
    assert!(folder.read("t.svg").len() < 20_000);
}

#[test]
fn a_picture_never_replaces_the_trace() {
    let folder = Folder::with(text(&events()));
    assert!(folder.refusal("--svg ./trace.json").contains("is the trace itself"));
    assert!(folder.refusal("--dot nowhere/t.dot").contains("cannot write"));
    assert_eq!(folder.read("trace.json"), text(&events()));
}

#[test]
fn one_picture_never_replaces_the_other() {
    let folder = Folder::with(text(&events()));
    // On Windows, making a link takes a privilege.
    #[cfg(unix)]
    std::os::unix::fs::symlink(".", folder.path("here")).unwrap();
    for other in ["t", "./t"].into_iter().chain(cfg!(unix).then_some("here/t")) {
        assert!(folder.refusal(&format!("--svg t --dot {other}")).contains("name the same file"));
    }
    assert!(!folder.path("t").exists());
}

#[test]
fn launches_that_went_as_a_batch_share_its_time_and_are_said_to() {
    let folder = Folder::of(weftline::Runtime::builder(), |runtime, queue| {
        let (x, (open, gate)) = (super::buffer(runtime, "x"), std::sync::mpsc::channel::<()>());
        let kernel = weftline::Kernel::<weftline::Writes<u32>>::new("tiny").host(|_, _| ());
        // SAFETY: it has no device code.
        let launch = || unsafe { queue.launch(&kernel, 1, x.read_write(..)) }.unwrap();
        // The runtime learns that the kernel is short, and then finds a backlog.
        (0..10).for_each(|_| launch().wait().unwrap());
        queue.host_task(x.read_write(..), move |_| _ = gate.recv()).unwrap();
        (0..200).for_each(|_| drop(launch()));
        drop(open);
    });
    let events = folder.events();
    assert_eq!(events.iter().filter(|event| event["cat"] == "kernel").count(), 210);
    let batched = events.iter().filter(|event| event["args"]["batch"].is_u64()).count();
    assert!(batched > 0 && folder.explain("").contains(&format!("such as a share of a batch's: {batched}\n")));
}
