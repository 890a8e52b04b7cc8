//! The API's contract: programs that must compile as written and pass on every device.

use std::sync::mpsc;
use std::time::Duration;
use weftline::*;

type TestResult = Result<()>;

/// Without zero-copy the device has separate memory, so that a missing transfer shows as a wrong value.
fn setup() -> (Runtime, Queue) {
    let rt = crate::support::builder().zero_copy(super::ZERO_COPY).build().unwrap();
    let q = rt.default_device().new_queue();
    (rt, q)
}

fn has_own_memory(rt: &Runtime) -> bool {
    let device = rt.default_device();
    device.backend() != Backend::Host && !(super::ZERO_COPY && device.shares_host_memory())
}

fn add() -> Kernel<(Writes<i32>, i32)> {
    Kernel::<(Writes<i32>, i32)>::new("add")
        .opencl("kernel void add(global int* a, int n) { a[get_global_id(0)] += n; }")
        .cuda(r#"extern "C" __global__ void add(int* a, int n) { a[blockIdx.x * blockDim.x + threadIdx.x] += n; }"#)
        .host(|_, (a, n)| a.iter_mut().for_each(|x| *x += n))
}

fn shift() -> Kernel<(Reads<i32>, Writes<i32>, i32)> {
    Kernel::<(Reads<i32>, Writes<i32>, i32)>::new("shift")
        .opencl("kernel void shift(global const int* a, global int* b, int n) { size_t i = get_global_id(0); b[i] = a[i] + n; }")
        .cuda(r#"extern "C" __global__ void shift(const int* a, int* b, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; b[i] = a[i] + n; }"#)
        .host(|_, (a, b, n)| b.iter_mut().zip(a).for_each(|(b, a)| *b = a + n))
}

/// A task that stays unfinished until the sender is dropped. It fails after 20 s, so a stall fails the test.
fn stall<A: Args>(q: &Queue, args: A) -> (Event, mpsc::Sender<()>) {
    let (release, held) = mpsc::channel::<()>();
    let body =
        move || assert_eq!(held.recv_timeout(Duration::from_secs(20)), Err(mpsc::RecvTimeoutError::Disconnected));
    (q.host_task(args, move |_| body()).unwrap(), release)
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|e| e.kind())
}

#[test]
fn a_temporary_may_be_dropped_right_after_its_launch() -> TestResult {
    let (rt, q) = setup();
    let out = rt.zeros::<i32>(64)?;
    let mut temporary = rt.zeros::<i32>(64)?;
    temporary.host_discard_write(..)?.fill(2);
    unsafe { q.launch(&shift(), 64, (temporary.read(..), out.discard_write(..), 1))? };
    drop(temporary);
    assert_eq!(out.to_vec()?, [3; 64]);
    rt.wait()?;
    let bytes = if has_own_memory(&rt) { 256 } else { 0 };
    let stats = rt.stats();
    assert_eq!((stats.launches, stats.bytes_to_device, stats.bytes_to_host), (1, bytes, bytes));
    Ok(())
}

#[test]
fn a_live_host_read_neither_blocks_a_writer_nor_changes() -> TestResult {
    let (rt, q) = setup();
    let (x, add) = (rt.buffer_from(&[0])?, add());
    unsafe { q.launch(&add, 1, (x.read_write(..), 1))? };
    let first = x.host_read(..)?;
    unsafe { q.launch(&add, 1, (x.read_write(..), 1))? };
    q.wait()?;
    let second = x.host_read(..)?;
    assert_eq!((first[0], second[0]), (1, 2));
    Ok(())
}

#[test]
fn readers_and_disjoint_ranges_do_not_wait_for_each_other() -> TestResult {
    let (rt, q) = setup();
    let (x, y) = (rt.buffer_from(&[5; 100])?, rt.zeros::<i32>(50)?);
    let (slow, release) = stall(&q, x.read(..50));
    unsafe { q.launch(&shift(), 50, (x.read(..50), y.discard_write(..), 1))? };
    unsafe { q.launch(&add(), 50, (x.read_write(50..), 2))? };
    assert_eq!((y.host_read(..)?[0], x.host_read(50..)?[0]), (6, 7));
    assert!(!slow.is_done());
    drop(release);
    rt.wait()
}

#[test]
fn a_barrier_holds_its_queue_and_nothing_else() -> TestResult {
    let (rt, a) = setup();
    let b = rt.default_device().new_queue();
    let (x, mut y, z) = (rt.zeros::<i32>(8)?, rt.zeros::<i32>(1 << 21)?, rt.zeros::<i32>(8)?);
    b.fill(y.discard_write(..), 1)?;
    b.wait()?;
    let (slow, release) = stall(&a, x.read_write(..));
    b.barrier(&[&slow])?;
    let held = b.fill(z.discard_write(..), 4)?;
    assert_eq!(y.host_read(..)?[7], 1);
    y.host_discard_write(..)?.fill(9);
    unsafe { a.launch(&add(), y.len(), (y.read_write(..), 1))? };
    assert_eq!(y.host_read(..)?[7], 10);
    assert!(!slow.is_done() && !held.is_done());
    drop(release);
    assert_eq!(z.to_vec()?, [4; 8]);
    rt.wait()
}

#[test]
fn a_discarding_host_write_does_not_wait_for_earlier_readers() -> TestResult {
    let (rt, q) = setup();
    let (mut x, gate, y) = (rt.buffer_from(&[1; 64])?, rt.zeros::<i32>(1)?, rt.zeros::<i32>(64)?);
    let (slow, release) = stall(&q, gate.read_write(..));
    q.host_task((gate.read(..), x.read(..), y.discard_write(..)), |(_, x, y)| y.copy_from_slice(x))?;
    x.host_discard_write(..)?.fill(2);
    assert!(!slow.is_done());
    drop(release);
    assert_eq!((y.to_vec()?, x.to_vec()?), (vec![1; 64], vec![2; 64]));
    rt.wait()
}

#[test]
fn a_kernel_sees_a_range_as_its_own_array_at_any_offset() -> TestResult {
    let (rt, q) = setup();
    let x = rt.buffer_from(&(0..1000).collect::<Vec<i32>>())?;
    unsafe { q.launch(&shift(), 3, (x.read(901..904), x.discard_write(7..10), 0))? };
    assert_eq!(*x.host_read(6..11)?, [6, 901, 902, 903, 10]);
    Ok(())
}

#[test]
fn only_stale_bytes_move_and_asking_twice_costs_nothing() -> TestResult {
    let (rt, q) = setup();
    let moved = |bytes| if has_own_memory(&rt) { bytes } else { 0 };
    let mut x = rt.buffer_from(&[1; 4096])?;
    q.allocate(&x, ..)?.wait()?;
    rt.wait()?;
    let allocated = rt.stats();
    assert_eq!((allocated.bytes_to_device, allocated.device_allocations), (0, moved(1)));
    rt.default_device().new_queue().allocate(&x, ..)?;
    q.prefetch(&x, ..)?;
    q.prefetch(&x, ..)?;
    x.host_read_write(1024..2048)?.fill(2);
    unsafe { q.launch(&add(), 4096, (x.read_write(..), 1))? };
    rt.device("host")?.new_queue().prefetch(&x, ..2048)?;
    assert_eq!(*x.host_read(1023..1025)?, [2, 3]);
    rt.wait()?;
    let end = rt.stats();
    assert_eq!((end.bytes_to_device, end.bytes_to_host), (moved(5 * 4096), moved(2 * 4096)));
    assert_eq!(end.device_allocations, allocated.device_allocations);
    Ok(())
}

#[test]
fn a_group_runs_whole_or_not_at_all() -> TestResult {
    let (rt, q) = setup();
    let (x, y) = (rt.buffer_from(&[1, 2, 3, 4])?, rt.zeros::<i32>(4)?);
    let swap_halves = |end: usize| {
        q.group(|q| {
            q.prefetch(&x, ..)?;
            q.copy(x.read(..2), y.discard_write(2..))?;
            q.copy(x.read(2..end), y.discard_write(..2))?;
            Ok(())
        })
    };
    assert_eq!(kind(swap_halves(3)), Some(ErrorKind::LengthMismatch));
    assert_eq!(y.to_vec()?, [0; 4]);
    swap_halves(4)?.wait()?;
    assert_eq!(y.to_vec()?, [3, 4, 1, 2]);
    Ok(())
}

#[test]
fn a_bad_launch_is_refused_when_submitted_and_when_recorded() -> TestResult {
    let (rt, q) = setup();
    let (x, add) = (rt.zeros::<i32>(64)?.named("pixels"), add());
    let bad = |q: &Queue| unsafe { q.launch(&add, Grid::new([8, 8]).group([16, 16]), (x.read_write(..), 1)) };
    assert_eq!(kind(bad(&q)), Some(ErrorKind::InvalidGroupSize));
    let recorded = q.record(|q| {
        assert_eq!(kind(bad(q)), Some(ErrorKind::InvalidGroupSize));
        Ok(())
    })?;
    recorded.replay()?;
    let error = q.fill(x.discard_write(60..65), 1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfBounds);
    assert!(["pixels", "65", "64", file!()].iter().all(|part| error.to_string().contains(part)), "{error}");
    assert_eq!(kind(q.host_task((x.read(..8), x.read_write(7..)), |_| ())), Some(ErrorKind::Aliased));
    assert_eq!(x.to_vec()?, [0; 64]);
    Ok(())
}

#[test]
fn a_replay_sees_current_data_parameters_and_bindings() -> TestResult {
    let (rt, q) = setup();
    let (mut x, y, other) = (rt.buffer_from(&[1; 16])?, rt.zeros::<i32>(16)?, rt.buffer_from(&[50; 16])?);
    let by = Param::new(10);
    let mut graph =
        q.record(|q| unsafe { q.launch(&shift(), 16, (x.read(..), y.discard_write(..), &by)).map(drop) })?;
    assert_eq!(y.host_read(..)?[0], 0);
    graph.replay()?;
    by.set(20);
    assert_eq!(y.host_read(..)?[0], 11);
    let mut writing = x.host_read_write(..)?;
    writing.fill(2);
    assert_eq!(kind(graph.replay()), Some(ErrorKind::HostWriteAlive));
    drop(writing);
    graph.replay()?;
    assert_eq!(y.host_read(..)?[0], 22);
    graph.rebind(&x, &other)?;
    graph.replay()?;
    assert_eq!(y.host_read(..)?[0], 70);
    Ok(())
}

#[test]
fn one_recording_spans_devices() -> TestResult {
    let (rt, q) = setup();
    let (x, add, host) = (rt.zeros::<i32>(16)?, add(), rt.device("host")?);
    let graph = q.record(|q| unsafe {
        q.launch(&add, 12, (x.read_write(..12), 1))?;
        q.on(&host).launch(&add, 8, (x.read_write(8..), 10))?;
        Ok(())
    })?;
    (0..3).try_for_each(|_| graph.replay().map(drop))?;
    assert_eq!(*x.host_read(7..13)?, [3, 33, 33, 33, 33, 30]);
    Ok(())
}

#[test]
fn a_failure_reaches_what_depends_on_it_and_nothing_else() -> TestResult {
    let (rt, q) = setup();
    let (x, y, z) = (rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?);
    q.host_task(x.read_write(..), |_| Err("sensor offline"))?;
    unsafe { q.launch(&shift(), 4, (x.read(..), y.discard_write(..), 1))? };
    unsafe { q.launch(&add(), 4, (z.read_write(..), 1))? };
    let error = y.to_vec().unwrap_err();
    assert!(error.kind() == ErrorKind::TaskFailed && error.to_string().contains("sensor offline"), "{error}");
    assert_eq!(z.to_vec()?, [1; 4]);
    assert_eq!(kind(q.wait()), Some(ErrorKind::TaskFailed));
    q.fill(y.discard_write(..), 8)?;
    assert_eq!(y.to_vec()?, [8; 4]);
    q.wait()
}

#[test]
fn data_larger_than_the_device_streams_through_it() -> TestResult {
    let rt = crate::support::builder().zero_copy(super::ZERO_COPY).device_memory_limit(1 << 20).build()?;
    let (q, add, chunk) = (rt.default_device().new_queue(), add(), 1 << 16);
    let x = rt.buffer_from(&vec![1; 16 * chunk])?;
    for start in (0..2).flat_map(|_| (0..x.len()).step_by(chunk)) {
        unsafe { q.launch(&add, chunk, (x.read_write(start..start + chunk), 1))? };
    }
    if has_own_memory(&rt) {
        assert_eq!(kind(unsafe { q.launch(&add, x.len(), (x.read_write(..), 1)) }), Some(ErrorKind::OutOfMemory));
    }
    assert!(x.host_read(..)?.iter().all(|&v| v == 3));
    Ok(())
}

#[test]
fn events_and_reads_can_be_awaited() -> TestResult {
    let (rt, q) = setup();
    let x = rt.zeros::<i32>(4)?;
    pollster::block_on(async {
        q.upload(&[1, 2, 3, 4], x.discard_write(..))?.await?;
        let before = x.host_read_async(..);
        q.fill(x.discard_write(..), 0)?;
        assert_eq!(*before.await?, [1, 2, 3, 4]);
        Ok(())
    })
}

#[test]
fn threads_may_share_a_buffer() -> TestResult {
    let (rt, _) = setup();
    let (x, add) = (rt.zeros::<i32>(32)?, add());
    std::thread::scope(|scope| {
        for device in rt.devices().iter().cycle().take(4) {
            let (q, x, add) = (device.new_queue(), &x, &add);
            scope.spawn(move || {
                (0..250).for_each(|_| drop(unsafe { q.launch(add, 32, (x.read_write(..), 1)) }.unwrap()))
            });
        }
    });
    assert_eq!(x.to_vec()?, [1000; 32]);
    Ok(())
}
