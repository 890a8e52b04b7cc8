//! Native tasks with a real library: CLBlast on OpenCL, or cuBLAS where CUDA is the default device.

use std::collections::HashMap;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use weftline::{Backend, ErrorKind, Event, Kernel, NativeTask, Queue, Reads, Runtime, RuntimeBuilder, Writes};
use weftline_cholesky::opencl::{self, Object};
use weftline_cholesky::{Result, cuda};

fn start(builder: RuntimeBuilder) -> Result<(Runtime, Queue)> {
    let is_cuda = Runtime::new()?.default_device().backend() == Backend::Cuda;
    let runtime = if is_cuda { builder } else { builder.default_device("opencl") }.build()?;
    let queue = runtime.default_device().new_queue();
    Ok((runtime, queue))
}

fn with_and_without_zero_copy(test: impl Fn(&Runtime, &Queue) -> Result<()>) -> Result<()> {
    [true, false].into_iter().try_for_each(|on| {
        let (runtime, queue) = start(Runtime::builder().zero_copy(on))?;
        test(&runtime, &queue)
    })
}

/// Range 1 += a · range 0.
///
/// # Safety
/// Both have `len` elements.
unsafe fn enqueue_axpy(task: &mut NativeTask<'_>, len: usize, a: f64) -> Result<()> {
    type Axpy =
        unsafe extern "C" fn(usize, f64, Object, usize, usize, Object, usize, usize, *mut Object, *mut Object) -> i32;
    // SAFETY: the caller's promise, and each library gets the task's own stream or queue.
    unsafe {
        if let Ok(mut queue) = task.opencl_queue() {
            let ((x, x_at), (y, y_at)) = (task.opencl_buffer(0)?, task.opencl_buffer(1)?);
            let axpy = opencl::function::<Axpy>("CLBlastDaxpy")?;
            assert_eq!(axpy(len, a, x, x_at / 8, 1, y, y_at / 8, 1, &mut queue, null_mut()), 0);
            return Ok(());
        }
        let (x, y, blas) = (task.address(0)?, task.address(1)?, cuda::Handles::of(task)?.blas);
        Ok(cudarc::cublas::sys::cublasDaxpy_v2(blas, len as i32, &a, x as _, 1, y as _, 1).result()?)
    }
}

/// Both ranges must have `len` elements.
fn axpy(queue: &Queue, len: usize, a: f64, x: Reads<f64>, y: Writes<f64>) -> weftline::Result<Event> {
    // SAFETY: every test passes such ranges.
    unsafe { queue.native((x, y), move |task| enqueue_axpy(task, len, a)) }
}

/// A task whose body enqueues nothing.
fn inspect<A: weftline::Args, R: weftline::Outcome>(
    queue: &Queue,
    args: A,
    body: impl FnMut(&mut NativeTask<'_>) -> R + Send + 'static,
) -> weftline::Result<Event> {
    // SAFETY: it only looks at the task.
    unsafe { queue.native(args, body) }
}

fn twice(queue: &Queue, len: usize, x: Writes<f64>) -> weftline::Result<Event> {
    let kernel = Kernel::<Writes<f64>>::new("twice")
        .opencl("kernel void twice(global double* x) { x[get_global_id(0)] *= 2; }")
        .cuda(r#"extern "C" __global__ void twice(double* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }"#);
    // SAFETY: every test passes a range of `len` elements, one for each item.
    unsafe { queue.launch(&kernel, len, x) }
}

fn kind<T>(result: weftline::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[test]
fn it_is_ordered_with_kernels_copies_and_host_tasks() -> Result<()> {
    with_and_without_zero_copy(|runtime, queue| {
        let len = 100_003;
        let (x, y, sum) = (runtime.buffer_from(&vec![1.0; len])?, runtime.zeros(len)?, runtime.zeros(len)?);
        let (mut expected_x, mut expected_sum) = (1.0, 0.0);
        for _ in 0..4 {
            queue.copy(x.read(..), y.discard_write(..))?;
            axpy(queue, len, 3.0, x.read(..), y.read_write(..))?;
            twice(queue, len, x.read_write(..))?;
            axpy(queue, len, 1.0, y.read(..), sum.read_write(..))?;
            queue.host_task(x.read_write(..), |x| x.iter_mut().for_each(|x| *x += 1.0))?;
            (expected_sum, expected_x) = (expected_sum + 4.0 * expected_x, 2.0 * expected_x + 1.0);
        }
        assert!(sum.to_vec()? == vec![expected_sum; len] && x.to_vec()? == vec![expected_x; len]);
        Ok(())
    })
}

#[test]
fn it_waits_for_its_own_ranges_and_no_others() -> Result<()> {
    with_and_without_zero_copy(|runtime, queue| {
        let (x, y) = (runtime.buffer_from(&[1.0; 6])?, runtime.zeros(6)?);
        let (release, held) = mpsc::channel();
        queue.host_task(x.discard_write(..3), move |x| held.recv().map(|value| x.fill(value)))?;
        let behind = axpy(queue, 3, 1.0, x.read(..3), y.read_write(..3))?;
        axpy(queue, 3, 1.0, x.read(3..), y.read_write(3..))?;
        assert_eq!(*y.host_read(3..)?, [1.0; 3]);
        assert!(!behind.is_done());
        release.send(7.0)?;
        assert_eq!(y.to_vec()?, [7.0, 7.0, 7.0, 1.0, 1.0, 1.0]);
        Ok(())
    })
}

#[test]
fn ranges_lie_at_any_offset_even_in_one_buffer() -> Result<()> {
    with_and_without_zero_copy(|runtime, queue| {
        let mut expected = Vec::from_iter((0..1000).map(f64::from));
        let data = runtime.buffer_from(&expected)?;
        for (from, to, len) in [(0, 1, 1), (3, 501, 77), (999, 0, 1), (500, 17, 300), (64, 872, 128)] {
            axpy(queue, len, 2.0, data.read(from..from + len), data.read_write(to..to + len))?;
            (0..len).for_each(|index| expected[to + index] += 2.0 * expected[from + index]);
        }
        assert_eq!(data.to_vec()?, expected);
        Ok(())
    })
}

#[test]
fn it_finds_its_ranges_after_they_were_evicted() -> Result<()> {
    let len = 1 << 14;
    let (runtime, queue) = start(Runtime::builder().zero_copy(false).device_memory_limit(3 * 8 * len as u64))?;
    let data = runtime.buffer_from(&vec![1.0; 8 * len])?;
    let part = |index: usize| index * len..(index + 1) * len;
    for index in (1..8).chain(1..8) {
        axpy(&queue, len, 1.0, data.read(part(index - 1)), data.read_write(part(index)))?;
    }
    assert!(data.to_vec()? == [1.0, 3.0, 6.0, 10.0, 15.0, 21.0, 28.0, 36.0].map(|sum| vec![sum; len]).concat());
    Ok(())
}

#[test]
fn a_recorded_body_runs_at_each_replay_on_the_buffers_then_bound() -> Result<()> {
    with_and_without_zero_copy(|runtime, queue| {
        let (x, y, other) = (runtime.buffer_from(&[1.0; 5])?, runtime.zeros(5)?, runtime.zeros(5)?);
        let mut graph = queue.record(|queue| {
            twice(queue, 5, x.read_write(..))?;
            axpy(queue, 5, 1.0, x.read(..), y.read_write(..))?;
            twice(queue, 5, y.read_write(..)).map(drop)
        })?;
        assert_eq!(y.to_vec()?, [0.0; 5]);
        graph.replay()?;
        graph.replay()?;
        graph.rebind(&y, &other)?;
        graph.replay()?;
        assert_eq!((y.to_vec()?, other.to_vec()?), (vec![16.0; 5], vec![16.0; 5]));
        assert_eq!(x.to_vec()?, [8.0; 5]);
        Ok(())
    })
}

#[test]
fn each_lane_keeps_one_value_of_a_type_until_the_runtime_ends() -> Result<()> {
    struct Counter {
        queue: usize,
        calls: usize,
        _alive: Arc<()>,
    }
    let (runtime, queue) = start(Runtime::builder())?;
    let (alive, calls) = (Arc::new(()), Arc::new(Mutex::new(HashMap::<usize, usize>::new())));
    for _ in 0..40 {
        let (alive, calls) = (alive.clone(), calls.clone());
        inspect(&queue, runtime.zeros::<f64>(1)?.read_write(..), move |task| -> Result<()> {
            let queue = task.cuda_stream().or(task.opencl_queue())? as usize;
            assert_eq!(task.per_lane(|| Err::<u8, _>("refused")), Err("refused"), "a failure is not kept");
            assert_eq!(task.per_lane(|| Ok::<_, ()>(queue)).copied(), Ok(queue));
            let counter = task.per_lane(|| Result::Ok(Counter { queue, calls: 0, _alive: alive.clone() }))?;
            counter.calls += 1;
            let seen = *calls.lock().unwrap().entry(queue).and_modify(|seen| *seen += 1).or_insert(1);
            assert_eq!((counter.queue, counter.calls), (queue, seen));
            Ok(())
        })?;
    }
    runtime.wait()?;
    let calls = calls.lock().unwrap();
    assert_eq!(calls.values().sum::<usize>(), 40);
    assert!(Arc::strong_count(&alive) > calls.len());
    drop((runtime, queue));
    assert_eq!(Arc::strong_count(&alive), 1);
    Ok(())
}

#[test]
fn an_error_or_a_panic_poisons_what_the_task_writes_and_nothing_else() -> Result<()> {
    let failures: [fn() -> Result<()>; 2] = [|| Err("no licence".into()), || panic!("no licence")];
    with_and_without_zero_copy(|runtime, queue| {
        for fail in failures {
            let (x, y, z) = (runtime.buffer_from(&[1.0; 4])?, runtime.zeros(8)?, runtime.zeros::<f64>(4)?);
            // SAFETY: both ranges have four elements.
            unsafe {
                queue.native((x.read(..), y.read_write(..4)), move |task| enqueue_axpy(task, 4, 1.0).and(fail()))?
            };
            let ran = Arc::new(AtomicUsize::new(0));
            let counted = ran.clone();
            inspect(queue, (y.read(..4), z.discard_write(..)), move |_| _ = counted.fetch_add(1, SeqCst))?;
            axpy(queue, 4, 5.0, x.read(..), y.read_write(4..))?;

            for error in [queue.wait().unwrap_err(), z.to_vec().unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::TaskFailed);
                assert!(error.to_string().contains("no licence") && error.to_string().contains(file!()), "{error}");
            }
            assert_eq!(ran.load(SeqCst), 0);
            queue.fill(y.discard_write(..4), 2.0)?;
            assert_eq!(y.to_vec()?, [2.0, 2.0, 2.0, 2.0, 5.0, 5.0, 5.0, 5.0]);
        }
        Ok(())
    })
}

#[test]
fn a_task_answers_only_for_its_own_ranges_and_back_end() -> Result<()> {
    let (runtime, queue) = start(Runtime::builder().zero_copy(false))?;
    let (x, is_cuda) = (runtime.zeros::<f64>(100)?, queue.device().backend() == Backend::Cuda);
    let has_addresses = is_cuda || std::env::var("WEFTLINE_OPENCL_SVM").as_deref() != Ok("0");
    let waiter = queue.clone();
    inspect(&queue, (x.read(1..2), vec![x.read(4..9), x.read(7..7)]), move |task| {
        let foreign = if is_cuda { task.opencl_queue() } else { task.cuda_stream() };
        assert_eq!(kind(foreign), Some(ErrorKind::Unsupported));
        assert_eq!([kind(task.address(3)), kind(task.opencl_buffer(3))], [Some(ErrorKind::OutOfBounds); 2]);
        assert_eq!(kind(task.opencl_buffer(0)), is_cuda.then_some(ErrorKind::Unsupported));
        if has_addresses {
            assert_eq!(task.address(1).unwrap() - task.address(0).unwrap(), 24);
            assert_eq!(task.address(2).unwrap(), 0);
        } else {
            assert_eq!(kind(task.address(0)), Some(ErrorKind::Unsupported));
        }
        assert_eq!(kind(waiter.wait()), Some(ErrorKind::WaitInsideTask));
    })?;
    Ok(queue.wait()?)
}

#[test]
fn a_bad_task_is_refused_when_it_is_submitted() -> Result<()> {
    let (runtime, queue) = start(Runtime::builder())?;
    let (x, host) = (runtime.zeros::<f64>(4)?, queue.on(&runtime.device("host")?));
    let never = |_: &mut NativeTask<'_>| Err("a refused task ran");
    assert_eq!(kind(inspect(&host, x.read(..), never)), Some(ErrorKind::Unsupported));
    assert_eq!(kind(inspect(&queue, (x.read(..), 1.0), never)), Some(ErrorKind::InvalidArgument));
    assert_eq!(kind(inspect(&queue, x.read(..5), never)), Some(ErrorKind::OutOfBounds));
    assert_eq!(kind(inspect(&queue, (x.read(..3), x.read_write(2..)), never)), Some(ErrorKind::Aliased));
    Ok(runtime.wait()?)
}

/// The setting is read once, so this takes a process of its own.
#[test]
fn all_of_this_holds_without_shared_virtual_memory() -> Result<()> {
    let mut tests = Command::new(std::env::current_exe()?);
    tests.args(["--skip", "without_shared_virtual_memory"]);
    let output = tests.env("WEFTLINE_DEVICE", "opencl").env("WEFTLINE_OPENCL_SVM", "0").output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    Ok(())
}
