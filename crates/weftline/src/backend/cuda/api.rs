//! The functions, structures and errors of `cuda.h` that this back end uses.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use super::constants::{NOT_SUPPORTED, SUCCESS};
use crate::backend::symbols::{self, symbols};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::libraries;

pub(super) type Status = i32;

/// Any object of the driver's. It may be used from any thread, and whoever holds it says when it is destroyed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[repr(transparent)]
pub(super) struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub(super) struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub parameters: *const usize,
    /// `extra`, `kern` and `ctx`.
    pub unused: [usize; 3],
}

/// `CUDA_MEMSET_NODE_PARAMS_v1`.
#[repr(C)]
pub(super) struct MemsetNode {
    pub to: usize,
    pub pitch: usize,
    pub value: u32,
    pub element_size: u32,
    pub width: usize,
    pub height: usize,
}

/// `CUDA_MEMCPY3D_v2`.
#[repr(C)]
pub(super) struct Memcpy3d {
    pub from: Memcpy3dSide,
    pub to: Memcpy3dSide,
    pub extent: [usize; 3],
}

/// The `src` or the `dst` fields of [`Memcpy3d`].
#[repr(C)]
#[derive(Default)]
pub(super) struct Memcpy3dSide {
    pub position_and_level: [usize; 4],
    pub memory_type: u32,
    pub host: usize,
    pub device: usize,
    pub array: usize,
    /// Only `CUDA_MEMCPY3D_PEER` has it, in place of a reserved field that must be null.
    pub context: usize,
    pub pitch: usize,
    pub height: usize,
}

/// `CUmemLocation`, for a device.
#[repr(C)]
pub(super) struct Location {
    kind: u32,
    device: i32,
}

impl Location {
    pub fn device(device: i32) -> Self {
        Self { kind: 1, device }
    }
}

/// `CUmemPoolProps_v1`.
#[repr(C)]
pub(super) struct PoolProperties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: Location,
    pub unused: [u64; 9],
}

/// `CUmemAccessDesc_v1`.
#[repr(C)]
pub(super) struct PoolAccess {
    pub location: Location,
    pub flags: u32,
}

symbols! {
    /// The driver. A name's suffix is the one that `cuda.h` of CUDA 12.0 gives it.
    struct Api;
    around ();
    required {
        fn cuInit(flags: u32) -> Status;
        fn cuDriverGetVersion(version: *mut i32) -> Status;
        fn cuGetErrorName(status: Status, name: *mut *const c_char) -> Status;
        fn cuGetErrorString(status: Status, text: *mut *const c_char) -> Status;
        fn cuDeviceGetCount(count: *mut i32) -> Status;
        fn cuDeviceGet(device: *mut i32, ordinal: i32) -> Status;
        fn cuDeviceGetName(name: *mut u8, room: i32, device: i32) -> Status;
        fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32) -> Status;
        fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32) -> Status;
        fn cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32) -> Status;

        fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) -> Status;
        fn cuCtxGetCurrent(context: *mut Handle) -> Status;
        fn cuCtxSetCurrent(context: Handle) -> Status;
        fn cuCtxPushCurrent_v2(context: Handle) -> Status;
        fn cuCtxPopCurrent_v2(context: *mut Handle) -> Status;
        fn cuCtxSynchronize() -> Status;
        fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) -> Status;

        fn cuStreamCreateWithPriority(stream: *mut Handle, flags: u32, priority: i32) -> Status;
        fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status;
        fn cuStreamQuery(stream: Handle) -> Status;
        fn cuStreamSynchronize(stream: Handle) -> Status;
        fn cuStreamDestroy_v2(stream: Handle) -> Status;

        fn cuEventCreate(event: *mut Handle, flags: u32) -> Status;
        fn cuEventRecord(event: Handle, stream: Handle) -> Status;
        fn cuEventQuery(event: Handle) -> Status;
        fn cuEventSynchronize(event: Handle) -> Status;
        fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) -> Status;

        fn cuMemAlloc_v2(address: *mut usize, bytes: usize) -> Status;
        fn cuMemFree_v2(address: usize) -> Status;
        fn cuMemPoolCreate(pool: *mut Handle, properties: *const PoolProperties) -> Status;
        fn cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: *const u64) -> Status;
        fn cuMemPoolSetAccess(pool: Handle, list: *const PoolAccess, count: usize) -> Status;
        fn cuMemPoolTrimTo(pool: Handle, keep: usize) -> Status;
        fn cuMemAllocFromPoolAsync(address: *mut usize, bytes: usize, pool: Handle, stream: Handle) -> Status;
        fn cuMemFreeAsync(address: usize, stream: Handle) -> Status;
        fn cuMemHostAlloc(address: *mut usize, bytes: usize, flags: u32) -> Status;
        fn cuMemHostRegister_v2(memory: *mut u8, bytes: usize, flags: u32) -> Status;
        fn cuMemHostUnregister(memory: *mut u8) -> Status;
        fn cuPointerGetAttribute(value: *mut c_void, attribute: u32, address: usize) -> Status;

        fn cuMemcpyPeerAsync(
            to: usize, to_context: Handle, from: usize, from_context: Handle, bytes: usize, stream: Handle,
        ) -> Status;
        fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: Handle) -> Status;
        fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: Handle) -> Status;
        fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: Handle) -> Status;
        fn cuMemcpy3DAsync_v2(copy: *const Memcpy3d, stream: Handle) -> Status;
        fn cuMemcpy3DPeerAsync(copy: *const Memcpy3d, stream: Handle) -> Status;
        fn cuMemsetD2D8Async(to: usize, pitch: usize, value: u8, width: usize, rows: usize, stream: Handle) -> Status;
        fn cuMemsetD2D16Async(to: usize, pitch: usize, value: u16, width: usize, rows: usize, stream: Handle) -> Status;
        fn cuMemsetD2D32Async(to: usize, pitch: usize, value: u32, width: usize, rows: usize, stream: Handle) -> Status;
        fn cuMemsetD8Async(to: usize, value: u8, count: usize, stream: Handle) -> Status;
        fn cuMemsetD16Async(to: usize, value: u16, count: usize, stream: Handle) -> Status;
        fn cuMemsetD32Async(to: usize, value: u32, count: usize, stream: Handle) -> Status;

        fn cuModuleLoadDataEx(
            module: *mut Handle, image: *const u8, count: u32, options: *const u32, values: *mut usize,
        ) -> Status;
        fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
        fn cuModuleGetGlobal_v2(address: *mut usize, bytes: *mut usize, module: Handle, name: *const c_char) -> Status;
        fn cuModuleUnload(module: Handle) -> Status;
        fn cuFuncGetAttribute(value: *mut i32, attribute: u32, function: Handle) -> Status;
        fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) -> Status;
        fn cuLaunchKernel(
            function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
            shared_bytes: u32, stream: Handle, parameters: *const usize, extra: *const usize,
        ) -> Status;
        fn cuLaunchCooperativeKernel(
            function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
            shared_bytes: u32, stream: Handle, parameters: *const usize,
        ) -> Status;
        fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
            blocks: *mut i32, function: Handle, threads: i32, shared_bytes: usize,
        ) -> Status;

        fn cuGraphCreate(graph: *mut Handle, flags: u32) -> Status;
        fn cuGraphDestroy(graph: Handle) -> Status;
        fn cuGraphAddKernelNode_v2(
            node: *mut Handle, graph: Handle, after: *const Handle, count: usize, launch: *const KernelNode,
        ) -> Status;
        fn cuGraphKernelNodeSetAttribute(node: Handle, attribute: u32, value: *const [u64; 8]) -> Status;
        fn cuGraphAddMemsetNode(
            node: *mut Handle, graph: Handle, after: *const Handle, count: usize, fill: *const MemsetNode,
            context: Handle,
        ) -> Status;
        fn cuGraphAddMemcpyNode(
            node: *mut Handle, graph: Handle, after: *const Handle, count: usize, copy: *const Memcpy3d,
            context: Handle,
        ) -> Status;
        fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) -> Status;
        fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, launch: *const KernelNode) -> Status;
        fn cuGraphExecMemsetNodeSetParams(
            executable: Handle, node: Handle, fill: *const MemsetNode, context: Handle,
        ) -> Status;
        fn cuGraphExecMemcpyNodeSetParams(
            executable: Handle, node: Handle, copy: *const Memcpy3d, context: Handle,
        ) -> Status;
        fn cuGraphUpload(executable: Handle, stream: Handle) -> Status;
        fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status;
        fn cuGraphExecDestroy(executable: Handle) -> Status;
    }
    optional {
        // All are new in CUDA 12.4. Before it, `cuModuleGetFunction` leaves a function loaded.
        fn cuFuncLoad(function: Handle) -> Status = SUCCESS;
        fn cuFuncGetName(name: *mut *const c_char, function: Handle) -> Status = NOT_SUPPORTED;
        fn cuModuleGetFunctionCount(count: *mut u32, module: Handle) -> Status = NOT_SUPPORTED;
        fn cuModuleEnumerateFunctions(functions: *mut Handle, room: u32, module: Handle) -> Status = NOT_SUPPORTED;
        fn cuFuncGetParamInfo(
            function: Handle, index: usize, offset: *mut usize, size: *mut usize,
        ) -> Status = NOT_SUPPORTED;
    }
}

impl Api {
    pub fn get() -> Result<&'static Self, String> {
        static API: OnceLock<Result<Api, String>> = OnceLock::new();
        let api = API.get_or_init(|| {
            let library =
                symbols::open(libraries::cuda::DRIVER).map_err(|why| format!("no CUDA driver is installed ({why})"))?;
            Self::load(library).map_err(|why| format!("the driver is older than CUDA 12: {why}"))
        });
        api.as_ref().map_err(String::clone)
    }

    #[inline]
    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(self.error(call, status)) }
    }

    #[cold]
    pub fn error(&self, call: &str, status: Status) -> Error {
        let [name, meaning] = [self.cuGetErrorName, self.cuGetErrorString].map(|describe| {
            let mut text = null();
            // SAFETY: the driver gives a static string, or null for a code that it does not know.
            unsafe {
                describe(status, &mut text);
                if text.is_null() { "unknown".into() } else { CStr::from_ptr(text).to_string_lossy() }
            }
        });
        Error::new(kind_of(status), format!("{call} failed with CUDA error {status}, {name}: {meaning}"))
    }
}

fn kind_of(status: Status) -> ErrorKind {
    match status {
        2 => ErrorKind::OutOfMemory,
        // The driver is shutting down, the context was destroyed, or the hardware has an error that it cannot correct.
        4 | 709 | 214 | 220 => ErrorKind::DeviceLost,
        // Those after which `cuda.h` says that all further work fails: a kernel's faults, assertions and time-outs.
        226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911 => ErrorKind::DeviceLost,
        _ => ErrorKind::Driver,
    }
}

/// Calls a function of the driver, and names it if it fails.
macro_rules! call {
    ($api:ident.$name:ident($($argument:expr),* $(,)?)) => {
        $api.check(stringify!($name), $api.$name($($argument),*))
    };
}

/// The same, for a function whose first argument is the place for its result.
macro_rules! get {
    ($api:ident.$name:ident($($argument:expr),* $(,)?)) => {{
        let mut value = Default::default();
        $api.check(stringify!($name), $api.$name(&raw mut value, $($argument),*)).map(|()| value)
    }};
}
pub(super) use {call, get};
