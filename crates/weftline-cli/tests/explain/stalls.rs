//! Programs with a planted stall, which `explain` must name.
//!
//! The culprit is held at a gate until the program is about to wait, and then computes. No time is judged: a run is
//! repeated with twice the computation until, by the test's own clock, the culprit has taken most of the wait.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use weftline::sim::{Model, Simulator};
use weftline::{Queue, Runtime, RuntimeBuilder};

use super::{Folder, assert_like, buffer, bump, section};

struct Culprit {
    gate: Receiver<()>,
    steps: u64,
    took: Sender<Duration>,
}

impl Culprit {
    fn stall(&self) {
        self.gate.recv().unwrap();
        let start = Instant::now();
        (0..self.steps).for_each(|step| _ = std::hint::black_box(step));
        self.took.send(start.elapsed()).unwrap();
    }

    /// Makes the launches of a simulated kernel the culprit.
    fn play(self, simulator: &Simulator, kernel: &str) {
        // The trace cuts this to the time for which it was really in flight.
        simulator.set_duration(kernel, Duration::from_secs(3600));
        let held = simulator.hold(kernel);
        std::thread::spawn(move || {
            self.stall();
            drop(held);
        });
    }
}

/// Is given the call that is to wait.
type Victim<'a> = &'a mut dyn FnMut(&mut dyn FnMut());

fn planted(
    (model, settings): (Model, RuntimeBuilder),
    program: impl Fn(&Simulator, &Runtime, &Queue, Culprit, Victim<'_>),
) -> String {
    for steps in (21..40).map(|power| 1 << power) {
        let ((open, gate), (took, stalled), mut waited) = (channel(), channel(), Duration::ZERO);
        let simulator = Simulator::with_devices(1, [model.clone()]);
        let folder = Folder::on(&simulator, settings.clone(), |runtime, queue| {
            program(&simulator, runtime, queue, Culprit { gate, steps, took }, &mut |wait| {
                let start = Instant::now();
                open.send(()).unwrap();
                wait();
                waited = start.elapsed();
            });
        });

        let events = folder.events();
        let waits =
            events.iter().filter(|event| event["cat"] == "wait").map(|wait| wait["dur"].as_f64().unwrap() / 1e6);
        let whole_run = events.iter().filter_map(|event| event["ts"].as_f64()).fold(0.0, f64::max) / 1e6;
        let most = 0.85 * whole_run.max(waited.as_secs_f64());
        if stalled.recv().unwrap().as_secs_f64() > most && waits.fold(0.0, f64::max) > most {
            return folder.explain("");
        }
    }
    panic!("the stall never took most of the run");
}

fn plain() -> (Model, RuntimeBuilder) {
    (Model::default(), Runtime::builder())
}

#[track_caller]
fn assert_cause(report: &str, wait: &[&str], culprit: &str) {
    assert_like(&section(report, "Longest host waits")[..wait.len()], wait);
    let path = section(report, "Critical path");
    let share = |line: &&&str| line.split_whitespace().find_map(|word| word.strip_suffix('%')?.parse::<u32>().ok());
    assert_like(&[path.iter().max_by_key(share).unwrap()], &[&format!("*%  {culprit}")]);
}

#[test]
fn a_slow_writer_is_named_and_a_slower_bystander_is_not() {
    let report = planted(plain(), |simulator, runtime, queue, culprit, victim| {
        let (y, other, (release, held)) = (buffer(runtime, "y"), buffer(runtime, "other"), channel::<()>());
        queue.host_task(other.read_write(..), move |_| _ = held.recv()).unwrap();
        culprit.play(simulator, "blur");
        bump(queue, "blur", &y);
        victim(&mut || assert_eq!(y.host_read(..).unwrap()[0], 2));
        drop(release);
    });
    let wait = "`host_read` of `y[0..4096]` at stalls.rs:* waited * for `blur` at stalls.rs:*, which writes it";
    let waits = section(&report, "Longest host waits");
    assert_like(&waits[..1], &[wait]);
    assert!(!waits[1].contains("of that went to"), "{report}");
}

#[test]
fn a_barrier_behind_an_unrelated_host_task_is_named() {
    let line = std::cell::Cell::new(0);
    let report = planted(plain(), |_, runtime, queue, culprit, victim| {
        let (y, log) = (buffer(runtime, "y"), buffer(runtime, "log"));
        line.set(line!() + 1);
        queue.host_task(log.read(..), move |_| culprit.stall()).unwrap();
        queue.barrier(&[]).unwrap();
        bump(queue, "blur", &y);
        victim(&mut || assert_eq!(y.host_read(8..16).unwrap()[0], 2));
    });
    let [task, barrier, blur] = [0, 1, 2].map(|offset| format!("at stalls.rs:{}", line.get() + offset));
    let wait = format!("`host_read` of `y[8..16]` at * waited * for `blur` {blur}, which writes it");
    let culprit = format!("`host_task` {task} on host");
    let cause = format!("* of that went to {culprit}, which `blur` {blur} follows because of the barrier {barrier}");
    assert_cause(&report, &[&wait, &cause], &culprit);
}

#[test]
fn a_slow_reader_that_holds_up_a_writer_is_named() {
    let report = planted(plain(), |simulator, runtime, queue, culprit, victim| {
        let (x, y) = (buffer(runtime, "x"), buffer(runtime, "y"));
        culprit.play(simulator, "measure");
        let measure = weftline::Kernel::<(weftline::Reads<u32>, weftline::Writes<u32>)>::new("measure").host(|_, _| ());
        // SAFETY: it has no device code.
        unsafe { queue.launch(&measure, 1, (x.read(100..200), y.read_write(..))) }.unwrap();
        let step = bump(queue, "step", &x);
        victim(&mut || step.wait().unwrap());
    });
    let cause = "* of that went to `measure` at * on sim:0, which reads `x[100..200]` before `step` at * may write it";
    assert_cause(&report, &["`Event::wait` at * waited * for `step` at *", cause], "`measure` at * on sim:0");
}

#[test]
fn an_unrelated_kernel_ahead_in_the_only_lane_is_named() {
    let one_lane = (Model::default().lanes(1, 16), Runtime::builder());
    let report = planted(one_lane, |simulator, runtime, queue, culprit, victim| {
        let (x, y, other_queue) = (buffer(runtime, "x"), buffer(runtime, "y"), queue.device().new_queue());
        [&x, &y].into_iter().for_each(|buffer| queue.prefetch(buffer, ..).unwrap().wait().unwrap());
        culprit.play(simulator, "hog");
        bump(&other_queue, "hog", &x);
        bump(queue, "quick", &y);
        victim(&mut || queue.wait().unwrap());
    });
    let wait = "`Queue::wait` at * waited * for `quick` at *, the last of its queue's work to end";
    let cause = "* of that went to `hog` at * on sim:0, which was ahead of `quick` at * on `compute 0`";
    assert_cause(&report, &[wait, cause], "`hog` at * on sim:0");
}

#[test]
fn back_pressure_is_named_with_the_task_behind_it() {
    let tight = (Model::default(), Runtime::builder().max_unfinished_tasks(1));
    let report = planted(tight, |_, runtime, queue, culprit, victim| {
        let x = buffer(runtime, "x");
        queue.host_task(x.read_write(..), move |_| culprit.stall()).unwrap();
        victim(&mut || drop(bump(queue, "next", &x)));
    });
    let wait = "`next` at * waited * for unfinished work to fall below the runtime's limits";
    assert_cause(&report, &[wait, "* of that went to `host_task` at * on host*"], "`host_task` at * on host");
}

#[test]
fn a_wait_behind_several_runs_of_one_task_still_says_why() {
    let report = planted(plain(), |_, runtime, queue, culprit, victim| {
        let (mut y, steps) = (buffer(runtime, "y"), culprit.steps);
        let (mut culprit, order) = (Some(culprit), buffer(runtime, "order"));
        for _ in 0..3 {
            let culprit = culprit.take();
            let save = move |_: (&[u32], &mut [u32])| match culprit {
                Some(culprit) => culprit.stall(),
                None => (0..steps / 64).for_each(|step| _ = std::hint::black_box(step)),
            };
            queue.host_task_once("save", (y.read(..), order.read_write(..)), save).unwrap();
        }
        queue.named_host_task("clear", y.discard_write(..), |y| y.fill(0)).unwrap();
        victim(&mut || drop(y.host_read_write(..).unwrap()));
    });
    let why = "* of that went to 3 runs of `save` at * on host, the last of which reads `y[0..4096]` before `clear` at * may write it";
    assert_like(&section(&report, "Longest host waits"), &[why]);
}

#[test]
fn a_thread_that_is_parked_while_an_async_task_waits_is_not_blamed() {
    let report = planted(plain(), |simulator, runtime, queue, culprit, victim| {
        let y = buffer(runtime, "y");
        culprit.play(simulator, "blur");
        let blurred = bump(queue, "blur", &y);
        // As under `block_on`: the task runs elsewhere, and this thread waits for it where the trace cannot see.
        victim(&mut || std::thread::scope(|scope| drop(scope.spawn(|| pollster::block_on(blurred.clone()).unwrap()))));
        bump(queue, "tidy", &y).wait().unwrap();
    });
    assert_cause(&report, &["`await` at * waited * for `blur` at *"], "`blur` at * on sim:0");
}
