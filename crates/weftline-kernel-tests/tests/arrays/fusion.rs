//! What fusion joins and leaves, and how it shows. The random programs check its values.

use std::sync::mpsc::channel;

use weftline::prelude::*;
use weftline::sim::{Model, Simulator};

use crate::support::*;

/// For one work-group, and for one pass of many.
const SIZES: [usize; 2] = [100, 5000];

/// The device code in a log.
fn generated(log: &[String]) -> Vec<&String> {
    log.iter().filter(|line| line.contains("generated a kernel")).collect()
}

fn is_compiled(queue: &Queue) -> bool {
    matches!(queue.device().backend(), Backend::Cuda | Backend::OpenCl)
}

fn record(queue: &Queue, calls: impl IntoIterator<Item = KernelCall>) -> Result<Graph> {
    queue.record(|queue| calls.into_iter().try_for_each(|call| queue.run(call).map(drop)))
}

#[test]
fn fusion_goes_on_around_native_kernels_copies_and_host_tasks() -> Result<()> {
    let native = Kernel::<Writes<u32>>::new("negate")
        .opencl("kernel void negate(global uint* x) { x[get_global_id(0)] = ~x[get_global_id(0)]; }")
        .cuda(r#"extern "C" __global__ void negate(unsigned* x) { x += blockIdx.x * blockDim.x + threadIdx.x; *x = ~*x; }"#)
        .host(|_, x| x.iter_mut().for_each(|x| *x = !*x));
    let (runtime, queue) = start()?;
    for len in SIZES {
        let (x, y) = (runtime.buffer_from(&counting(len))?, runtime.zeros(len)?);
        let graph = queue.record(|queue| {
            let pair = |x| [2, 3].into_iter().try_for_each(|scale| queue.run(step(scale, x)).map(drop));
            pair(&x)?;
            // SAFETY: each work-item touches its own element.
            unsafe { queue.launch(&native, len, x.read_write(..)) }?;
            pair(&x)?;
            queue.copy(x.read(..), y.discard_write(..))?;
            pair(&y)?;
            queue.host_task(y.read_write(..), |y| y.reverse())?;
            pair(&y)
        })?;
        assert_eq!(graph.launches(), 5);
        graph.replay()?;
        let pair = |x: u32| x.wrapping_mul(6).wrapping_add(4);
        assert!(y.to_vec()?.into_iter().eq(counting(len).into_iter().rev().map(|x| pair(pair(pair(!pair(x)))))));
    }
    Ok(())
}

#[test]
fn params_rebinding_and_recording_again_compile_nothing() -> Result<()> {
    #[kernel]
    fn raise(by: u32, from: &u32, to: &mut u32) {
        *to = *from + by;
    }
    let (runtime, queue) = start()?;
    let len = SIZES[1];
    let ([x, y, other], by) = ([(); 3].map(|()| runtime.zeros(len).unwrap()), Param::new(1));
    let there_and_back = |x, y| record(&queue, [raise(&by, x, y), raise(10, y, x)]);
    let (mut graph, log) = logged(|| there_and_back(&x, &y))?;
    assert_eq!((graph.launches(), generated(&log).is_empty()), (1, !is_compiled(&queue)));
    let ((), log) = logged(|| {
        graph.replay()?;
        by.set(100);
        graph.replay()?;
        graph.rebind(&x, &other)?;
        graph.replay()?;
        there_and_back(&other, &y)?.replay()?.wait()
    })?;
    assert_eq!(generated(&log), [""; 0]);
    assert_eq!([x.to_vec()?, y.to_vec()?, other.to_vec()?], [121, 210, 220].map(|value| vec![value; len]));
    graph.rebind(&x, &y)?;
    assert_refused(graph.replay(), ErrorKind::Aliased, &[]);
    Ok(())
}

#[kernel]
fn divide(by: u32, x: &mut u32) {
    *x /= by;
}
const DIVISION_LINE: u32 = line!() - 2;

#[kernel]
fn look_up(table: &[u32], x: &mut u32) {
    *x = table[*x as usize];
}
const LOOKUP_LINE: u32 = line!() - 2;

#[test]
fn a_fault_in_a_fused_launch_names_its_own_kernel_and_line() -> Result<()> {
    let (runtime, queue) = start()?;
    for len in SIZES {
        let (x, spared) = (runtime.zeros(len)?, runtime.buffer_from(&[7, 8, 9])?);
        let (scale, by) = (Param::new(0), Param::new(1));
        let mut calls = vec![step(0, &x), step(&scale, &x), divide(&by, &x), look_up(&spared, &x), step(2, &x)];
        calls.extend((len == SIZES[0]).then(|| step(1, x.slice(1..))));
        let graph = record(&queue, calls)?;
        assert_eq!(graph.launches(), 1);
        for (values, kernel, line) in [([0, 0], "divide", DIVISION_LINE), ([41, 1], "look_up", LOOKUP_LINE)] {
            scale.set(values[0]);
            by.set(values[1]);
            queue.fill(x.discard_write(..), 0)?;
            graph.replay()?;
            let parts = [&format!("`{kernel}` faulted")[..], &format!("fusion.rs:{line}")];
            assert_refused(x.to_vec(), ErrorKind::TaskFailed, &parts);
        }
        scale.set(1);
        queue.fill(x.discard_write(..), 0)?;
        graph.replay()?;
        assert_eq!((x.to_vec()?[0], spared.to_vec()?), (19, vec![7, 8, 9]));
    }
    Ok(())
}

#[test]
fn a_fused_launch_moves_and_poisons_only_what_its_calls_use() -> Result<()> {
    let (runtime, queue) = start()?;
    let (array, by) = (runtime.buffer_from(&counting(4000))?.shaped([40, 100])?, Param::new(1));
    let (left, wider) = (array.region([0..40, 0..2]), array.region([1..40, 1..4]));
    let graph = record(&queue, [step(0, &left), divide(&by, &wider), look_up(array.slice(50..55), &left)])?;
    assert_eq!(graph.launches(), 1);
    graph.replay()?.wait()?;
    let moves = u64::from(queue.device().backend() != Backend::Host);
    assert_eq!(runtime.stats().bytes_to_device, moves * 4 * (40 * 2 + 39 * 2 + 5));
    assert_eq!(array.region([1..2, 0..4]).to_vec()?, [51, 51, 102, 103]);
    by.set(0);
    assert_refused(graph.replay()?.wait(), ErrorKind::TaskFailed, &["divide"]);
    assert_refused(wider.to_vec(), ErrorKind::TaskFailed, &["divide"]);
    assert_eq!(array.region([0..2, 50..52]).to_vec()?, [50, 51, 150, 151]);
    Ok(())
}

#[test]
fn the_code_does_not_grow_with_the_rounds() -> Result<()> {
    let (runtime, queue) = start()?;
    let (x, y, large) = (runtime.zeros(77)?, runtime.zeros(77)?, runtime.zeros(SIZES[1])?);
    let small_round = [shift(x.wrapping(), &y), step(1, &y), shift(y.wrapping(), &x)];
    for (round, result) in [(&small_round, &x), (&[step(1, &large), divide(1, &large), step(1, &large)], &large)] {
        let mut lines = Vec::new();
        for rounds in [3, 400] {
            let (graph, log) = logged(|| record(&queue, round.iter().cycle().take(3 * rounds).cloned()))?;
            assert_eq!(graph.launches(), 1);
            graph.replay()?;
            lines.push(generated(&log).last().map(|code| code.matches("\\n").count()));
        }
        assert_eq!((lines[0].is_some(), lines[0]), (is_compiled(&queue), lines[1]));
        assert_eq!(result.to_vec()?[5], 403 * if result.len() == 77 { 3 } else { 2 });
    }
    Ok(())
}

#[test]
fn small_pieces_of_a_streamed_call_share_their_code() -> Result<()> {
    let (runtime, queue) = start_with(Runtime::builder().device_memory_limit(16 << 10))?;
    let (x, y) = (runtime.buffer_from(&counting(40_000))?, runtime.zeros(40_000)?);
    let (graph, log) = logged(|| record(&queue, [shift(&x, &y)]))?;
    assert!(generated(&log).len() <= 4, "{} kernels for {} launches", generated(&log).len(), graph.launches());
    graph.replay()?;
    assert!(y.to_vec()?[1..] == counting(40_000)[1..]);
    Ok(())
}

#[test]
fn a_launch_keeps_within_the_limit_on_parameters() -> Result<()> {
    #[kernel]
    fn add_row(row: [u32; 32], x: &mut u32) {
        *x += row[31];
    }
    let (runtime, queue) = start()?;
    let x = runtime.zeros(SIZES[0])?;
    let (graph, log) = logged(|| record(&queue, (1..=42).map(|value| add_row([value; 32], &x))))?;
    assert_eq!(graph.launches(), if queue.device().backend() == Backend::OpenCl { 6 } else { 2 });
    assert!(
        log.iter().any(|line| line.contains("share a work-group: together they need too many parameters")),
        "{log:?}"
    );
    graph.replay()?;
    assert_eq!(x.to_vec()?, [21 * 43; SIZES[0]]);
    Ok(())
}

#[test]
fn reductions_keep_within_a_work_groups_memory() -> Result<()> {
    let (runtime, queue) = start()?;
    let (x, totals) = (runtime.buffer_from(&counting(2000))?, runtime.zeros(12)?);
    let graph = record(&queue, (0..12).map(|index| add_up(&x, totals.slice(index..=index))))?;
    assert_eq!(graph.launches(), 1);
    graph.replay()?;
    assert_eq!(totals.to_vec()?, [1999 * 1000; 12]);
    Ok(())
}

#[test]
fn the_drawing_the_trace_and_the_log_show_what_was_fused() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (runtime, queue) = start_with(Runtime::builder().trace(folder.path().join("run.json")))?;
    let (x, y) = (runtime.zeros(SIZES[1])?, runtime.zeros(SIZES[1])?);
    let (graph, log) = logged(|| record(&queue, [step(2, &x), divide(1, &x), step(2, &x), shift(&x, &y)]))?;
    let drawing = graph.to_dot();
    assert!(
        ["fused(step, divide) on", "3 launches in one", "shift on", "n0 -> n1"]
            .iter()
            .all(|part| drawing.contains(part)),
        "{drawing}"
    );
    for reason in ["share a pass: one writes what the other uses", "share a work-group: one is too large"] {
        assert!(
            log.iter().any(|line| line.contains(reason) && line.contains("first=\"step\" second=\"shift\"")),
            "{log:?}"
        );
    }
    graph.replay()?.wait()?;
    drop((graph, x, y, queue, runtime));
    assert!(std::fs::read_to_string(folder.path().join("run.json")).unwrap().contains("fused(step, divide)"));
    Ok(())
}

#[test]
fn a_call_does_not_wait_or_fail_for_those_that_it_was_fused_with() -> Result<()> {
    let (runtime, queue) = start()?;
    let (x, y, (open, gate)) = (runtime.zeros::<u32>(SIZES[0])?, runtime.zeros(SIZES[0])?, channel());
    let graph = record(&queue, [step(1, &x), step(1, &y)])?;
    assert_eq!(graph.launches(), 1);
    queue.host_task(x.discard_write(..), move |_| -> Result<(), String> { Err(gate.recv().unwrap()) })?;
    graph.replay()?;
    assert_eq!(y.to_vec()?, [1; SIZES[0]]);
    open.send("no input".into()).unwrap();
    assert_refused(x.to_vec(), ErrorKind::TaskFailed, &["no input"]);
    graph.replay()?;
    assert_eq!(y.to_vec()?, [2; SIZES[0]]);

    queue.fill(x.discard_write(..), 0)?.wait()?;
    let before = runtime.stats().launches;
    graph.replay()?.wait()?;
    assert_eq!((runtime.stats().launches - before, x.to_vec()?[0], y.to_vec()?[0]), (1, 1, 3));
    Ok(())
}

#[test]
fn a_recording_that_fits_only_unfused_still_runs() -> Result<()> {
    // The first device is known to be too small for one pass, and the second turns out to be.
    for (claimed, launches) in [(3 << 20, 3), (64 << 20, 1)] {
        let simulator = Simulator::with_devices(0, [Model::default().memory(3 << 20).claimed_memory(claimed)]);
        let (runtime, queue) = start_with(Runtime::builder().simulate(&simulator))?;
        let buffers = [(); 3].map(|()| runtime.buffer_from(&vec![1; 300_000]).unwrap());
        let graph = record(&queue, buffers.iter().map(|x| step(2, x)))?;
        assert_eq!(graph.launches(), launches);
        graph.replay()?;
        graph.replay()?;
        assert!(buffers.iter().all(|x| x.to_vec().unwrap() == vec![7; 300_000]));
    }
    Ok(())
}

#[test]
fn calls_stay_apart_if_their_fused_kernel_cannot_be_built() -> Result<()> {
    let simulator = Simulator::new(0);
    let (runtime, queue) = start_with(Runtime::builder().simulate(&simulator))?;
    let x = runtime.zeros(4)?;
    queue.run(step(2, &x))?;
    simulator.fail(weftline::sim::Call::Build, 0, ErrorKind::Build);
    let (graph, log) = logged(|| record(&queue, [step(2, &x), step(3, &x)]))?;
    assert!(graph.launches() == 2 && log.iter().any(|line| line.contains("2 calls stay apart")), "{log:?}");
    graph.replay()?;
    assert_eq!(x.to_vec()?, [10; 4]);
    Ok(())
}
