//! Reaches OpenCL through the declarations of `opencl-sys`, which are independent of the layer's own.

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, mem, process, ptr};

use libloading::Library;
pub use opencl_sys::cl_icd::cl_icd_dispatch as Table;
use opencl_sys::*;

/// Calls a core function through the layer.
macro_rules! cl {
    ($name:ident($($argument:expr),* $(,)?)) => { $crate::support::on!($crate::CORE, $name($($argument),*)) };
}

/// Calls a function of the extensions.
macro_rules! khr {
    ($name:ident($($argument:expr),* $(,)?)) => { $crate::support::on!($crate::support::KHR, $name($($argument),*)) };
}

/// Calls a function of a table.
macro_rules! on {
    ($table:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let function = $table.$name.expect(stringify!($name));
        #[allow(clippy::macro_metavars_in_unsafe, unused_unsafe)]
        // SAFETY: the tests pass live memory, and only such bad values as OpenCL answers with an error.
        let result = unsafe { function($($argument),*) };
        result
    }};
}

/// Calls a function whose last parameter takes the status, and expects success.
macro_rules! make {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let mut status = 1;
        let object = $crate::support::cl!($name($($argument,)* &mut status));
        assert_eq!(status, 0, stringify!($name));
        object
    }};
}

/// Runs a query, and gives the answer's elements or the error code.
macro_rules! query {
    ($api:ident, $name:ident($($argument:expr),*) as $type:ty) => {{
        let mut size = 0;
        match $crate::support::$api!($name($($argument,)* 0, ::std::ptr::null_mut(), &mut size)) {
            0 => {
                assert_eq!(size % size_of::<$type>(), 0);
                let mut values = vec![<$type>::default(); size / size_of::<$type>()];
                let into = values.as_mut_ptr().cast();
                match $crate::support::$api!($name($($argument,)* size, into, ::std::ptr::null_mut())) {
                    0 => Ok(values),
                    error => Err(error),
                }
            }
            error => Err(error),
        }
    }};
}

pub(crate) use {cl, khr, make, on, query};

/// Cargo puts the shared library beside the test programs.
pub fn layer_path() -> PathBuf {
    let path = env::current_exe().unwrap().with_file_name(libloading::library_filename("weftline_cl_layer"));
    assert!(path.exists(), "{} is missing", path.display());
    path
}

pub fn open(path: impl Into<PathBuf>) -> &'static Library {
    // SAFETY: the loader and the layer run nothing harmful when they are loaded, and are never unloaded.
    Box::leak(Box::new(unsafe { Library::new(path.into()) }.expect("an OpenCL loader and the layer")))
}

/// The function of this name, whose type is `F`.
pub fn symbol<F: Copy>(library: &Library, name: &str) -> F {
    // SAFETY: callers name the type that `opencl-sys` declares for the function.
    *unsafe { library.get::<F>(name) }.expect(name)
}

pub const LOADER: &str = "libOpenCL.so.1";

/// A copy of a library, with a state of its own.
pub fn open_copy(original: &Path) -> &'static Library {
    let path = env::temp_dir().join(format!("weftline-{}-{}", process::id(), original.file_name().unwrap().display()));
    fs::copy(original, &path).unwrap();
    let library = open(&path);
    fs::remove_file(path).unwrap();
    library
}

/// Starts a loader with these layers. Call it while no other thread touches OpenCL.
pub fn loader(library: &Library, layers: Option<PathBuf>) -> Table {
    // A test of the layer must not end up testing a driver's own command buffers.
    let defaults = [
        ("POCL_DEVICES", "pthread pthread"),
        ("WEFTLINE_CL_LAYER_MODE", if layers.is_some() { "always" } else { "auto" }),
    ];
    // SAFETY: no C code that reads the environment is running yet.
    unsafe {
        match layers {
            Some(layers) => env::set_var("OPENCL_LAYERS", layers),
            None => env::remove_var("OPENCL_LAYERS"),
        }
        for (name, default) in defaults {
            env::set_var(name, env::var_os(name).unwrap_or(default.into()));
        }
    }

    // SAFETY: the table holds only optional function pointers.
    let mut table: Table = unsafe { mem::zeroed() };
    macro_rules! load {
        ($($name:ident)*) => { $(table.$name = symbol(library, stringify!($name));)* };
    }
    load! {
        clGetPlatformIDs clGetPlatformInfo clGetDeviceIDs clGetDeviceInfo clCreateContext clReleaseContext
        clGetContextInfo clCreateCommandQueue clRetainCommandQueue clReleaseCommandQueue clGetCommandQueueInfo
        clCreateBuffer clCreateSubBuffer clCreateImage clRetainMemObject clReleaseMemObject clGetSupportedImageFormats
        clGetMemObjectInfo clGetImageInfo clSetMemObjectDestructorCallback clCreateSampler clGetSamplerInfo
        clCreateProgramWithSource clCreateProgramWithBinary clRetainProgram clReleaseProgram clBuildProgram
        clCompileProgram clLinkProgram clGetProgramInfo clGetProgramBuildInfo clCreateKernel clCreateKernelsInProgram
        clCloneKernel clRetainKernel clReleaseKernel clSetKernelArg clSetKernelArgSVMPointer clSetKernelExecInfo
        clGetKernelInfo clGetKernelArgInfo clGetKernelWorkGroupInfo clGetKernelSubGroupInfo clWaitForEvents
        clGetEventInfo clRetainEvent clReleaseEvent clGetEventProfilingInfo clSetEventCallback clCreateUserEvent
        clSetUserEventStatus clFlush clFinish clEnqueueReadBuffer clEnqueueReadImage clEnqueueCopyBuffer
        clEnqueueCopyBufferRect clEnqueueCopyImage clEnqueueCopyImageToBuffer clEnqueueCopyBufferToImage
        clEnqueueFillBuffer clEnqueueFillImage clEnqueueNDRangeKernel clEnqueueMarkerWithWaitList
        clEnqueueBarrierWithWaitList clSVMAlloc clSVMFree clEnqueueSVMMemcpy clEnqueueSVMMemFill
        clGetExtensionFunctionAddress clGetExtensionFunctionAddressForPlatform
    }
    // The loader and the driver start on the first call, which must not race with another.
    assert_eq!(on!(table, clGetPlatformIDs(0, ptr::null_mut(), &mut 0)), 0, "no OpenCL driver is installed");
    table
}

pub fn platform() -> cl_platform_id {
    let mut platform = ptr::null_mut();
    assert_eq!(cl!(clGetPlatformIDs(1, &mut platform, ptr::null_mut())), 0);
    platform
}

pub fn address(name: &str) -> *mut std::ffi::c_void {
    let name = CString::new(name).unwrap();
    cl!(clGetExtensionFunctionAddressForPlatform(platform(), name.as_ptr()))
}

macro_rules! extension {
    ($($name:ident: $type:ty,)*) => {
        #[allow(non_snake_case)]
        pub struct Khr { $(pub $name: $type,)* }

        pub const KHR_NAMES: &[&str] = &[$(stringify!($name)),*];

        pub static KHR: LazyLock<Khr> = LazyLock::new(|| Khr {
            // SAFETY: each address is null or a function of its declared type.
            $($name: unsafe { mem::transmute::<*mut std::ffi::c_void, $type>(address(stringify!($name))) },)*
        });
    };
}

extension! {
    clCreateCommandBufferKHR: clCreateCommandBufferKHR_t,
    clRetainCommandBufferKHR: clRetainCommandBufferKHR_t,
    clReleaseCommandBufferKHR: clReleaseCommandBufferKHR_t,
    clFinalizeCommandBufferKHR: clFinalizeCommandBufferKHR_t,
    clEnqueueCommandBufferKHR: clEnqueueCommandBufferKHR_t,
    clGetCommandBufferInfoKHR: clGetCommandBufferInfoKHR_t,
    clCommandBarrierWithWaitListKHR: clCommandBarrierWithWaitListKHR_t,
    clCommandCopyBufferKHR: clCommandCopyBufferKHR_t,
    clCommandCopyBufferRectKHR: clCommandCopyBufferRectKHR_t,
    clCommandCopyBufferToImageKHR: clCommandCopyBufferToImageKHR_t,
    clCommandCopyImageKHR: clCommandCopyImageKHR_t,
    clCommandCopyImageToBufferKHR: clCommandCopyImageToBufferKHR_t,
    clCommandFillBufferKHR: clCommandFillBufferKHR_t,
    clCommandFillImageKHR: clCommandFillImageKHR_t,
    clCommandNDRangeKernelKHR: clCommandNDRangeKernelKHR_t,
    clCommandSVMMemcpyKHR: clCommandSVMMemcpyKHR_t,
    clCommandSVMMemFillKHR: clCommandSVMMemFillKHR_t,
    clUpdateMutableCommandsKHR: clUpdateMutableCommandsKHR_t,
    clGetMutableCommandInfoKHR: clGetMutableCommandInfoKHR_t,
}
