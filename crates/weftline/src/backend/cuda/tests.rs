//! The shared suite, and what only CUDA has.

use std::sync::{Arc, LazyLock};

use super::api::{Api, Handle, Memcpy3d, get};
use super::lane::Recorded;
use crate::backend::cache::DiskCache;
use crate::backend::suite::{self, Rig, command, launch, part, suite};
use crate::backend::{Code, Command, Driver, GraphView, Mark, Pattern, Pitched, Route, Source, Work};
use crate::error::ErrorKind;

pub(super) fn devices() -> Vec<Arc<dyn Driver>> {
    static DEVICES: LazyLock<Vec<Arc<dyn Driver>>> = LazyLock::new(|| super::discover().unwrap());
    DEVICES.clone()
}

fn rig() -> Rig {
    Rig::new(devices().remove(0))
}

suite!(
    #[ignore = "needs a CUDA device"]
    on devices()
);

#[test]
fn structures_have_the_headers_sizes() {
    use super::api::{KernelNode, MemsetNode, PoolAccess, PoolProperties};
    let sizes = [size_of::<KernelNode>(), size_of::<MemsetNode>(), size_of::<Memcpy3d>(), size_of::<PoolProperties>()];
    assert_eq!((sizes, size_of::<PoolAccess>()), ([72, 40, 200, 88], 12));
}

#[test]
fn discovery_finds_a_device_or_says_why_not() {
    match super::discover() {
        Ok(drivers) => assert!(drivers[0].description().memory_bytes > 0),
        Err(reason) => assert!(reason.contains("CUDA"), "{reason}"),
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn ptx_runs_and_bad_ptx_gives_its_log() {
    const PTX: &str = ".version 7.0\n.target sm_52\n.address_size 64
        .visible .entry put(.param .u64 x) { .reg .b64 %a; ld.param.u64 %a, [x]; st.u32 [%a], 7; ret; }";
    let rig = &mut rig();
    let x = rig.upload(&[0u32]);
    let driver = rig.driver.clone();
    let build = |text: &str| driver.build(&Source::new("put", Code::Ptx(text.into()), []), &DiskCache::default());
    rig.send(&launch(&Arc::new(build(PTX).unwrap()), &[x], &[]));
    assert_eq!(rig.download::<u32>(x), [7]);
    let error = build(&PTX.replace("ret;", "nonsense;")).err().unwrap();
    assert!(error.kind() == ErrorKind::Build && error.to_string().contains("nonsense"), "{error:?}");
}

#[test]
#[ignore = "needs a CUDA device"]
fn kernels_are_found_by_their_cpp_names_and_may_use_the_toolkits_headers() {
    let text = "#include <cuda_fp16.h>
        template <int N> __global__ void put(uint* x) { *x = __half2uint_rn(__float2half(N)); }
        __global__ void mangled(uint* x) { *x = 2; }
        namespace inner { KERNEL void plain(uint* x) { *x = 3; } }";
    let rig = &mut rig();
    let x = rig.upload(&[0u32]);
    for (name, value) in [("put<1>", 1), ("mangled", 2), ("plain", 3)] {
        rig.send(&launch(&rig.build(name, text), &[x], &[]));
        assert_eq!(rig.download::<u32>(x), [value]);
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_recording_becomes_a_native_graph() {
    let rig = &mut rig();
    let (bump, x) = (rig.build("bump", "KERNEL void bump(uint* x) { x[INDEX] += 1; }"), rig.upload(&[0u32; 2]));
    let commands = [
        command(Work::Fill(Pattern { bytes: [1; 4], width: 1 }), &[part(x, 0, 1)]),
        command(Work::Copy(Route::Within), &[part(x, 0, 1), part(x, 5, 1)]),
        launch(&bump, &[x], &[]),
    ];
    let (graph, mut native) =
        (GraphView { commands: &commands, edges: &[vec![], vec![0], vec![1]], changed: &[] }, None);
    // SAFETY: the region outlives the wait.
    let marker = unsafe { rig.lane.enqueue_graph(graph, &mut native, Mark::Done) }.unwrap();
    rig.finish(marker);
    assert!(native.unwrap().is::<Recorded>());
    assert_eq!(rig.download::<u32>(x), [2, 257]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_pitch_may_exceed_the_drivers() {
    let (rig, pitch) = (&mut rig(), (1 << 31) + 8);
    let (len, packed) = (pitch + 2, rig.upload(&[1u8, 2, 3, 4]));
    let wide = crate::backend::Region {
        allocation: rig.driver.allocate(len).unwrap(),
        offset: 0,
        len,
        written: true,
        has_gaps: false,
    };
    let shape = Pitched { extent: [2, 2, 1], from: [2, 4], to: [pitch, 2 * pitch] };
    rig.send(&command(Work::CopyPitched(Route::Within, shape), &[packed, wide]));
    assert_eq!([0, pitch].map(|at| rig.download::<u8>(part(wide, at, 2))), [[1, 2], [3, 4]]);
    // SAFETY: the downloads have ended.
    unsafe { rig.driver.free(wide.allocation) };
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_users_own_context_stays_current() {
    let (mut rig, api) = (rig(), Api::get().unwrap());
    let library = crate::backend::symbols::open(crate::sys::libraries::cuda::DRIVER).unwrap();
    // SAFETY: the types are those of `cuda.h`, and the context is destroyed once.
    unsafe {
        let create = library.get::<unsafe extern "C" fn(*mut Handle, u32, i32) -> i32>("cuCtxCreate_v2").unwrap();
        let destroy = library.get::<unsafe extern "C" fn(Handle) -> i32>("cuCtxDestroy_v2").unwrap();
        let mut own = Handle::NULL;
        assert_eq!(create(&mut own, 0, 0), 0);
        let x = rig.upload(&[5u8]);
        assert_eq!(rig.download::<u8>(x), [5]);
        let current: Handle = get!(api.cuCtxGetCurrent()).unwrap();
        assert_eq!((current, destroy(own)), (own, 0));
    }
}

/// Runs the calling test again in a process of its own, unless this is that process.
fn has_passed_in_another_process() -> bool {
    const CHILD: &str = "WEFTLINE_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return false;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let child = child.args([std::thread::current().name().unwrap(), "--exact", "--ignored"]).env(CHILD, "1");
    let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(report.contains("1 passed"), "{report}");
    true
}

#[test]
#[ignore = "needs a CUDA device"]
fn work_goes_on_while_the_user_captures_a_stream() {
    const GLOBAL: u32 = 0;
    // Other tests wait for the whole context, which no capture survives.
    if has_passed_in_another_process() {
        return;
    }
    let (mut rig, api) = (rig(), Api::get().unwrap());
    let x = rig.upload(&[5u8]);
    let library = crate::backend::symbols::open(crate::sys::libraries::cuda::DRIVER).unwrap();
    // SAFETY: the types are those of `cuda.h`, and the stream is this test's own.
    unsafe {
        let begin = library.get::<unsafe extern "C" fn(Handle, u32) -> i32>("cuStreamBeginCapture_v2").unwrap();
        let end = library.get::<unsafe extern "C" fn(Handle, *mut Handle) -> i32>("cuStreamEndCapture").unwrap();
        let (stream, mut graph) = (get!(api.cuStreamCreateWithPriority(1, 0)).unwrap(), Handle::NULL);
        assert_eq!(begin(stream, GLOBAL), 0);
        rig.run(&command(Work::Fill(Pattern { bytes: [6; 4], width: 1 }), &[x]));
        assert_eq!(end(stream, &mut graph), 0, "the capture is unspoilt");
        let mut mode = GLOBAL;
        assert_eq!((api.cuThreadExchangeStreamCaptureMode(&mut mode), mode), (0, GLOBAL));
    }
    assert_eq!(rig.download::<u8>(x), [6]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_faulting_kernel_loses_the_device() {
    // A fault spoils the context for its whole process.
    if has_passed_in_another_process() {
        return;
    }
    let rig = &mut rig();
    let (fault, x) = (rig.build("fault", "KERNEL void fault(uint* x) { x[1ull << 44] = 1; }"), rig.upload(&[0u32]));
    // SAFETY: the kernel's one access is to an address that no device has.
    unsafe {
        let faulted = rig.lane.enqueue(&launch(&fault, &[x], &[]), Some(Mark::Done));
        let errors = [
            faulted.and_then(|marker| rig.driver.wait(marker.unwrap())).unwrap_err(),
            rig.lane.enqueue(&Command::default(), Some(Mark::Done)).unwrap_err(),
            rig.driver.allocate(1).unwrap_err(),
        ];
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::DeviceLost), "{errors:?}");
    }
}
