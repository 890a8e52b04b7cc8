//! The OpenCL functions that this back end calls, their errors, and ownership of their objects.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Pod;
use opencl_sys::*;
use parking_lot::{Mutex, MutexGuard};

use crate::backend::symbols::{self, from_c, symbols};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::libraries;

/// Any OpenCL object.
pub(super) type Handle = *mut c_void;
pub(super) type Status = i32;
pub(super) type CreateWithIl = unsafe extern "C" fn(Handle, *const u8, usize, *mut Status) -> Handle;

/// Stands for a callback or a list of properties, which are always null here.
type Unused = *mut c_void;
type Events = *const Handle;
type Out = *mut c_void;

/// NVIDIA's code for a kernel that touched memory that is not its own.
pub(super) const NVIDIA_FAULT: Status = -9999;

static ONE_CALL_AT_A_TIME: AtomicBool = AtomicBool::new(false);

/// For a driver that is not thread-safe, though the specification says that it must be.
pub(super) fn make_one_call_at_a_time() {
    ONE_CALL_AT_A_TIME.store(true, Ordering::Relaxed);
}

#[inline]
fn take_turn() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    ONE_CALL_AT_A_TIME.load(Ordering::Relaxed).then(|| TURN.lock())
}

symbols! {
    /// The ICD loader. OpenCL 1.2 is required.
    struct Api;
    around take_turn();
    required {
        fn clGetPlatformIDs(room: u32, platforms: *mut Handle, count: *mut u32) -> Status;
        fn clGetPlatformInfo(platform: Handle, name: u32, room: usize, value: Out, size: *mut usize) -> Status;
        fn clGetExtensionFunctionAddressForPlatform(platform: Handle, name: *const c_char) -> Option<CreateWithIl>;
        fn clGetDeviceIDs(platform: Handle, kind: u64, room: u32, devices: *mut Handle, count: *mut u32) -> Status;
        fn clGetDeviceInfo(device: Handle, name: u32, room: usize, value: Out, size: *mut usize) -> Status;
        fn clCreateContext(
            properties: *const isize, count: u32, devices: *const Handle, notify: Unused, data: Unused,
            status: *mut Status,
        ) -> Handle;
        fn clReleaseContext(context: Handle) -> Status;
        fn clCreateCommandQueue(context: Handle, device: Handle, properties: u64, status: *mut Status) -> Handle;
        fn clReleaseCommandQueue(queue: Handle) -> Status;
        fn clFlush(queue: Handle) -> Status;
        fn clFinish(queue: Handle) -> Status;

        fn clCreateBuffer(context: Handle, flags: u64, size: usize, host: *mut c_void, status: *mut Status) -> Handle;
        fn clCreateSubBuffer(
            buffer: Handle, flags: u64, kind: u32, region: *const [usize; 2], status: *mut Status,
        ) -> Handle;
        fn clReleaseMemObject(buffer: Handle) -> Status;

        fn clCreateProgramWithSource(
            context: Handle, count: u32, texts: *const *const c_char, lengths: *const usize, status: *mut Status,
        ) -> Handle;
        fn clCreateProgramWithBinary(
            context: Handle, count: u32, devices: *const Handle, lengths: *const usize, binaries: *const *const u8,
            each: *mut Status, status: *mut Status,
        ) -> Handle;
        fn clBuildProgram(
            program: Handle, count: u32, devices: *const Handle, options: *const c_char, notify: Unused, data: Unused,
        ) -> Status;
        fn clGetProgramInfo(program: Handle, name: u32, room: usize, value: Out, size: *mut usize) -> Status;
        fn clGetProgramBuildInfo(
            program: Handle, device: Handle, name: u32, room: usize, value: Out, size: *mut usize,
        ) -> Status;
        fn clReleaseProgram(program: Handle) -> Status;
        fn clCreateKernel(program: Handle, name: *const c_char, status: *mut Status) -> Handle;
        fn clGetKernelInfo(kernel: Handle, name: u32, room: usize, value: Out, size: *mut usize) -> Status;
        fn clGetKernelArgInfo(kernel: Handle, index: u32, name: u32, room: usize, value: Out, size: *mut usize) -> Status;
        fn clGetKernelWorkGroupInfo(
            kernel: Handle, device: Handle, name: u32, room: usize, value: Out, size: *mut usize,
        ) -> Status;
        fn clSetKernelArg(kernel: Handle, index: u32, size: usize, value: *const c_void) -> Status;
        fn clReleaseKernel(kernel: Handle) -> Status;

        fn clEnqueueNDRangeKernel(
            queue: Handle, kernel: Handle, dimensions: u32, offset: *const usize, items: *const usize,
            group: *const usize, waits: u32, list: Events, event: *mut Handle,
        ) -> Status;
        fn clEnqueueReadBuffer(
            queue: Handle, buffer: Handle, block: u32, offset: usize, size: usize, to: usize,
            waits: u32, list: Events, event: *mut Handle,
        ) -> Status;
        fn clEnqueueReadBufferRect(
            queue: Handle, buffer: Handle, block: u32, origin: *const [usize; 3], host_origin: *const [usize; 3],
            extent: *const [usize; 3], row: usize, slice: usize, host_row: usize, host_slice: usize, host: usize,
            waits: u32, list: Events, event: *mut Handle,
        ) -> Status;
        fn clEnqueueWriteBufferRect(
            queue: Handle, buffer: Handle, block: u32, origin: *const [usize; 3], host_origin: *const [usize; 3],
            extent: *const [usize; 3], row: usize, slice: usize, host_row: usize, host_slice: usize, host: usize,
            waits: u32, list: Events, event: *mut Handle,
        ) -> Status;
        fn clEnqueueWriteBuffer(
            queue: Handle, buffer: Handle, block: u32, offset: usize, size: usize, from: usize,
            waits: u32, list: Events, event: *mut Handle,
        ) -> Status;
        fn clEnqueueCopyBuffer(
            queue: Handle, from: Handle, to: Handle, from_offset: usize, to_offset: usize, size: usize,
            waits: u32, list: Events, event: *mut Handle,
        ) -> Status;
        fn clEnqueueFillBuffer(
            queue: Handle, buffer: Handle, pattern: *const u8, width: usize, offset: usize, size: usize,
            waits: u32, list: Events, event: *mut Handle,
        ) -> Status;
        fn clEnqueueMapBuffer(
            queue: Handle, buffer: Handle, block: u32, flags: u64, offset: usize, size: usize,
            waits: u32, list: Events, event: *mut Handle, status: *mut Status,
        ) -> *mut u8;
        fn clEnqueueUnmapMemObject(
            queue: Handle, buffer: Handle, mapped: usize, waits: u32, list: Events, event: *mut Handle,
        ) -> Status;
        fn clEnqueueMarkerWithWaitList(queue: Handle, waits: u32, list: Events, event: *mut Handle) -> Status;
        fn clEnqueueBarrierWithWaitList(queue: Handle, waits: u32, list: Events, event: *mut Handle) -> Status;

        fn clCreateUserEvent(context: Handle, status: *mut Status) -> Handle;
        fn clSetUserEventStatus(event: Handle, status: Status) -> Status;
        fn clWaitForEvents(count: u32, events: Events) -> Status;
        fn clGetEventInfo(event: Handle, name: u32, room: usize, value: Out, size: *mut usize) -> Status;
        fn clGetEventProfilingInfo(event: Handle, name: u32, room: usize, value: Out, size: *mut usize) -> Status;
        fn clRetainEvent(event: Handle) -> Status;
        fn clReleaseEvent(event: Handle) -> Status;
    }
    optional {
        fn clSVMAlloc(context: Handle, flags: u64, size: usize, alignment: u32) -> *mut u8 = null_mut();
        fn clSVMFree(context: Handle, pointer: usize) -> () = ();
        fn clSetKernelArgSVMPointer(kernel: Handle, index: u32, pointer: usize) -> Status = CL_INVALID_OPERATION;
        fn clEnqueueSVMMemcpy(
            queue: Handle, block: u32, to: usize, from: usize, size: usize, waits: u32, list: Events, event: *mut Handle,
        ) -> Status = CL_INVALID_OPERATION;
        fn clEnqueueSVMMemFill(
            queue: Handle, to: usize, pattern: *const u8, width: usize, size: usize,
            waits: u32, list: Events, event: *mut Handle,
        ) -> Status = CL_INVALID_OPERATION;
        fn clCreateProgramWithIL(context: Handle, il: *const u8, size: usize, status: *mut Status) -> Handle = null_mut();
    }
}

impl Api {
    pub fn get() -> Result<&'static Self, String> {
        static API: OnceLock<Result<Api, String>> = OnceLock::new();
        let api = API.get_or_init(|| {
            let library =
                symbols::open(libraries::OPENCL).map_err(|why| format!("no OpenCL loader is installed ({why})"))?;
            Self::load(library).map_err(|why| format!("the OpenCL loader is older than 1.2: {why}"))
        });
        api.as_ref().map_err(String::clone)
    }

    pub fn has_svm(&self) -> bool {
        self.clSVMAlloc.is_some()
            && self.clSVMFree.is_some()
            && self.clSetKernelArgSVMPointer.is_some()
            && self.clEnqueueSVMMemcpy.is_some()
            && self.clEnqueueSVMMemFill.is_some()
    }
}

/// A call that failed. It becomes an [`Error`] once the device has been asked what its code means.
#[derive(Debug, Clone, Copy)]
pub(super) struct Failure {
    pub call: &'static str,
    pub status: Status,
}

pub(super) type ClResult<T = ()> = Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn into_error(self, kind: ErrorKind) -> Error {
        Error::new(kind, self.to_string())
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        macro_rules! name_of {
            ($($code:ident)*) => {
                match self.status {
                    $($code => concat!(", ", stringify!($code)),)*
                    NVIDIA_FAULT => ", a kernel's illegal access to memory",
                    _ => "",
                }
            };
        }
        let name = name_of!(
            CL_DEVICE_NOT_AVAILABLE CL_COMPILER_NOT_AVAILABLE CL_MEM_OBJECT_ALLOCATION_FAILURE CL_OUT_OF_RESOURCES
            CL_OUT_OF_HOST_MEMORY CL_BUILD_PROGRAM_FAILURE CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST CL_INVALID_VALUE
            CL_INVALID_COMMAND_QUEUE CL_INVALID_MEM_OBJECT CL_INVALID_BINARY CL_INVALID_BUILD_OPTIONS
            CL_INVALID_KERNEL_NAME CL_INVALID_ARG_INDEX CL_INVALID_ARG_VALUE CL_INVALID_ARG_SIZE CL_INVALID_KERNEL_ARGS
            CL_INVALID_WORK_GROUP_SIZE CL_INVALID_WORK_ITEM_SIZE CL_INVALID_OPERATION CL_INVALID_BUFFER_SIZE
            CL_INVALID_GLOBAL_WORK_SIZE
        );
        write!(f, "{} failed with OpenCL error {}{name}", self.call, self.status)
    }
}

#[inline]
pub(super) fn check(call: &'static str, status: Status) -> ClResult {
    if status == CL_SUCCESS { Ok(()) } else { Err(Failure { call, status }) }
}

/// Calls a function that returns a status, and names it if it fails.
macro_rules! call {
    ($api:ident.$name:ident($($argument:expr),* $(,)?)) => {
        $crate::backend::opencl::api::check(stringify!($name), $api.$name($($argument),*))
    };
}

/// Calls a function that makes an object and takes a status last, and gives the object an owner.
macro_rules! create {
    ($api:ident.$name:ident($($argument:expr),* $(,)?), $release:ident) => {{
        let mut status = 0;
        let handle = $api.$name($($argument,)* &mut status);
        $crate::backend::opencl::api::check(stringify!($name), status)
            .map(|()| $crate::backend::opencl::api::Object::new(handle, $api.$release))
    }};
}

/// Gives one of the `clGet…Info` functions, with its leading arguments, to [`value`], [`values`] or [`text`].
macro_rules! info {
    ($read:ident, $api:ident.$name:ident($($argument:expr),*)) => {
        $crate::backend::opencl::api::$read(|room, value, size| {
            $crate::backend::opencl::api::check(stringify!($name), $api.$name($($argument,)* room, value, size))
        })
    };
}
pub(super) use {call, create, info};

pub(super) fn value<T: Pod>(query: impl Fn(usize, Out, *mut usize) -> ClResult) -> ClResult<T> {
    let mut value = T::zeroed();
    query(size_of::<T>(), (&raw mut value).cast(), null_mut()).map(|()| value)
}

pub(super) fn values<T: Pod>(query: impl Fn(usize, Out, *mut usize) -> ClResult) -> ClResult<Vec<T>> {
    let mut size = 0;
    query(0, null_mut(), &mut size)?;
    let mut values = vec![T::zeroed(); size.div_ceil(size_of::<T>())];
    if size > 0 {
        query(size, values.as_mut_ptr().cast(), null_mut())?;
    }
    Ok(values)
}

pub(super) fn text(query: impl Fn(usize, Out, *mut usize) -> ClResult) -> ClResult<String> {
    values(query).map(|bytes| from_c(&bytes))
}

/// One reference to an OpenCL object. The driver keeps the object for as long as unfinished commands need it.
pub(super) struct Object {
    handle: Handle,
    release: unsafe extern "C" fn(Handle) -> Status,
}

// SAFETY: every OpenCL call is thread-safe but those that set a kernel's arguments, and `Kernel` makes them under a lock.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// # Safety
    /// The caller hands over a reference, and `release` is the function for its type.
    pub unsafe fn new(handle: Handle, release: unsafe extern "C" fn(Handle) -> Status) -> Self {
        Self { handle, release }
    }

    pub fn raw(&self) -> Handle {
        self.handle
    }

    pub fn into_raw(self) -> Handle {
        std::mem::ManuallyDrop::new(self).handle
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let _turn = take_turn();
        // SAFETY: this owns one reference.
        unsafe { (self.release)(self.handle) };
    }
}

/// A handle that owns nothing: a platform or a root device, which last as long as the process, or an object that its
/// owner keeps for longer.
#[derive(Clone, Copy)]
pub(super) struct Id(pub Handle);

// SAFETY: the handle never changes, and calls on it are thread-safe.
unsafe impl Send for Id {}
// SAFETY: as above.
unsafe impl Sync for Id {}
