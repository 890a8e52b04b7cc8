//! Tasks that call the driver themselves, and what only a GPU can show.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use weftline::ErrorKind::*;
use weftline::*;

use crate::compilers::with_driver;
use crate::process;
use crate::support::*;

const CUDA: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const OPENCL: &str = cfg_select! {
    windows => { "OpenCL.dll" }
    target_os = "macos" => { "/System/Library/Frameworks/OpenCL.framework/OpenCL" }
    _ => { "libOpenCL.so.1" }
};

/// A function of a library that the runtime has loaded already, and so keeps loaded.
unsafe fn driver_function<F: Copy>(library: &str, name: &str) -> F {
    unsafe { *libloading::Library::new(library).unwrap().get(name).unwrap() }
}

/// Copies the task's range 0 to its range 1 with the driver's own call.
fn copy(task: &mut NativeTask<'_>, bytes: usize) -> Result<()> {
    type Handle = *mut c_void;
    type Cuda = unsafe extern "C" fn(u64, u64, usize, Handle) -> i32;
    type OpenCl = unsafe extern "C" fn(Handle, Handle, Handle, usize, usize, usize, u32, Handle, Handle) -> i32;
    let status = if let Ok(stream) = task.cuda_stream() {
        let (from, to) = (task.address(0)?, task.address(1)?);
        unsafe { driver_function::<Cuda>(CUDA, "cuMemcpyDtoDAsync_v2")(to, from, bytes, stream) }
    } else {
        let (queue, from, to) = (task.opencl_queue()?, task.opencl_buffer(0)?, task.opencl_buffer(1)?);
        let (copy, none) = (unsafe { driver_function::<OpenCl>(OPENCL, "clEnqueueCopyBuffer") }, Handle::default());
        unsafe { copy(queue, from.0, to.0, from.1, to.1, bytes, 0, none, none) }
    };
    assert_eq!(status, 0);
    Ok(())
}

#[test]
fn a_native_task_is_ordered_like_any_other_and_records() -> Result<()> {
    let (rt, q) = with_driver();
    let (x, y, add) = (rt.buffer_from(&[1, 2, 3, 4])?, rt.zeros::<i32>(4)?, add());
    let step = |q: &Queue| {
        apply(q, &add, &x, 0..4, 10)?;
        unsafe { q.native((x.read(1..3), y.discard_write(2..)), |task| copy(task, 8))? };
        apply(q, &add, &y, 0..4, 100).map(drop)
    };
    step(&q)?;
    assert_eq!(y.to_vec()?, [100, 100, 112, 113]);
    let graph = q.record(step)?;
    graph.replay().and(graph.replay())?;
    assert_eq!(y.to_vec()?, [300, 300, 132, 133]);
    Ok(())
}

#[test]
fn a_native_task_fails_as_a_host_task_does() -> Result<()> {
    let rt = Simulated::new(0);
    let (q, host, x) = (rt.queue(0), rt.device("host")?.new_queue(), rt.zeros::<i32>(4)?);
    refused(unsafe { host.native(x.read(..), |_| ()) }, Unsupported, &["host"]);
    refused(unsafe { q.native((x.read(..), 1), |_| ()) }, InvalidArgument, &["argument 1"]);
    fails(unsafe { q.native(x.read(..), |task| task.address(1).map(drop))? }.wait(), TaskFailed, &["no range 1"]);
    fails(unsafe { q.native::<_, ()>(x.read_write(..), |_| panic!("library"))? }.wait(), TaskFailed, &["library"]);
    fails(x.to_vec(), TaskFailed, &["library"]);
    let inner = q.clone();
    fails(unsafe { q.native((), move |_| inner.wait())? }.wait(), TaskFailed, &["may not wait"]);
    fails(rt.wait(), TaskFailed, &["no range 1"]);
    Ok(())
}

#[test]
fn a_lane_keeps_its_handle_until_the_runtime_ends() -> Result<()> {
    let rt = Simulated::with(0, [sim::Model::default().lanes(1, 8)], |builder| builder);
    let made = Arc::new(AtomicUsize::new(0));
    for _ in 0..10 {
        let made = made.clone();
        let make = move || Ok::<_, Error>((made.fetch_add(1, SeqCst), made.clone()));
        unsafe { rt.queue(0).native((), move |task| task.per_lane(&make).map(drop))? };
    }
    drop(rt);
    assert_eq!((made.load(SeqCst), Arc::strong_count(&made)), (1, 1));
    Ok(())
}

fn on_cuda() -> (Runtime, Queue) {
    setup_from(Runtime::builder().default_device("cuda"))
}

#[test]
#[ignore = "needs CUDA"]
fn cuda_fault_loses_the_device_and_the_host_carries_on() {
    process::alone(|| {
        let ((rt, q), add) = (on_cuda(), add());
        let [sole, copied, target] = [1, 2, 3].map(|value| rt.buffer_from(&[value; 8]).unwrap());
        apply(&q, &add, &sole, 0..8, 10).and(apply(&q, &add, &copied, 0..8, 10))?;
        copied.host_read(..).and(rt.wait())?;
        let wild = device_code("wild", "G int* a, int n", "*(volatile int*)(size_t)n = a[i];");
        fails(apply(&q, &wild, &target, 0..8, 8)?.wait(), DeviceLost, &[]);
        fails(target.to_vec(), DeviceLost, &[]);
        fails(sole.to_vec(), DeviceLost, &[]);
        fails(apply(&q, &add, &copied, 0..8, 1), DeviceLost, &[]);
        apply(&rt.device("host")?.new_queue(), &add, &copied, 0..8, 1)?;
        assert_eq!(copied.to_vec()?, [13; 8]);
        fails(rt.wait(), DeviceLost, &[]);
        Ok(())
    });
}

#[test]
#[ignore = "needs CUDA"]
fn cuda_read_is_not_delayed_by_a_long_kernel() {
    process::alone(|| {
        let ((rt, q), add) = (on_cuda(), add());
        let body = "long long t = clock64(); while (clock64() - t < 1000000ll * n); b[i] = a[i];";
        let long: Map = device_code("linger", "G const int* a, G int* b, int n", body);
        long.build(q.device())?;
        let (x, y) = (rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?);
        let mut total = 0;
        // First a lone launch, then the last of a run that is batched.
        for launches in [1, 2000] {
            (0..launches).try_for_each(|_| apply(&q, &add, &x, 0..64, 1).map(drop))?;
            let running = unsafe { q.launch(&long, 64, (x.read(..), y.discard_write(..), 1500))? };
            total += launches;
            assert_eq!(x.to_vec()?, [total; 64]);
            assert!(!running.is_done(), "the read waited for the long kernel");
            assert_eq!(y.to_vec()?, [total; 64]);
        }
        Ok(())
    });
}
