//! The functions that C calls. `runtime/runtime.h` and `runtime/ocl/ocl.h` say what each does.
//!
//! A pointer that is not null is taken to be what the headers say: text that ends in NUL, or an array of the stated
//! length, valid during the call.
#![allow(non_snake_case, reason = "the names are Shine's")]

use std::borrow::Cow;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::slice;
use std::sync::Arc;

use opencl_sys::{
    CL_INVALID_CONTEXT, CL_INVALID_GLOBAL_WORK_SIZE, CL_INVALID_KERNEL, CL_INVALID_KERNEL_ARGS, CL_INVALID_MEM_OBJECT,
    CL_INVALID_VALUE, CL_SUCCESS,
};
use smallvec::SmallVec;
use weftline::Grid;

use crate::buffer::{self, Access, BUFFERS, Buffer, DOWNLOAD, UPLOAD};
use crate::context::{CONTEXTS, Context};
use crate::exit::{self, guard};
use crate::fault::{Fault, Result, tell};
use crate::handles::{Handle, Table};
use crate::kernel::{Given, KERNELS, Kernel, LAUNCH};
use crate::settings::{self, Mode};
use crate::status;

/// More than any driver takes for all of a kernel's parameters together.
const MAX_VALUE_BYTES: usize = 1 << 20;

#[repr(C)]
struct KernelArg {
    size: usize,
    value: *const u8,
}

#[unsafe(no_mangle)]
extern "C" fn createDefaultContext() -> Handle {
    guard(|| Context::on_default_device(settings::mode()?).map(register))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn createContext(platform_subname: *const c_char, device_type: *const c_char) -> Handle {
    let mode = guard(settings::mode);
    // SAFETY: see the module's comment.
    unsafe { weftlineShineCreateContext(platform_subname, device_type, mode == Mode::ZeroCopy) }
}

/// For `runtime/ocl/ocl.c`, whose program has chosen a buffer file.
#[unsafe(no_mangle)]
extern "C" fn weftlineShineCreateDefaultContext(zero_copy: bool) -> Handle {
    guard(|| Context::on_default_device(mode_of(zero_copy)).map(register))
}

/// Likewise.
#[unsafe(no_mangle)]
unsafe extern "C" fn weftlineShineCreateContext(
    platform_subname: *const c_char,
    device_type: *const c_char,
    zero_copy: bool,
) -> Handle {
    guard(|| {
        const ACTION: &str = "could not create context";
        // SAFETY: see the module's comment.
        let (subname, device_type) = unsafe {
            (text(platform_subname, ACTION, "the platform's name")?, text(device_type, ACTION, "the device type")?)
        };
        Context::on_first(&subname, &device_type, mode_of(zero_copy)).map(register)
    })
}

#[unsafe(no_mangle)]
extern "C" fn destroyContext(context: Handle) {
    guard(|| release(&CONTEXTS, context, "context release", CL_INVALID_CONTEXT).map_or(Ok(()), |last| last.finish()));
}

#[unsafe(no_mangle)]
extern "C" fn waitFinished(context: Handle) {
    guard(|| {
        let context = find_context(context, "could not wait for the device")?;
        buffer::start_deferred_uploads(&context)?;
        context.wait()
    });
}

#[unsafe(no_mangle)]
extern "C" fn createBuffer(context: Handle, bytes: usize, access: Access) -> Handle {
    guard(|| Ok(BUFFERS.add(Buffer::new(&*find_context(context, "could not create buffer")?, bytes, access)?.into())))
}

/// Buffers and kernels may outlive their context, so destroying one does not look at it.
#[unsafe(no_mangle)]
extern "C" fn destroyBuffer(_context: Handle, buffer: Handle) {
    guard(|| Ok(release(&BUFFERS, buffer, "buffer release", CL_INVALID_MEM_OBJECT).is_some()));
}

#[unsafe(no_mangle)]
extern "C" fn hostBufferSync(context: Handle, buffer: Handle, bytes: usize, access: Access) -> *mut c_void {
    guard(|| {
        let (context, buffer) =
            (find_context(context, DOWNLOAD)?, find(&BUFFERS, buffer, DOWNLOAD, CL_INVALID_MEM_OBJECT)?);
        buffer.lock().sync_host(&context, bytes, access).map(|address| address.cast())
    })
}

/// A buffer's handle serves as its `DeviceBuffer`.
#[unsafe(no_mangle)]
extern "C" fn deviceBufferSync(context: Handle, handle: Handle, bytes: usize, access: Access) -> Handle {
    guard(|| {
        let (context, buffer) =
            (find_context(context, UPLOAD)?, find(&BUFFERS, handle, UPLOAD, CL_INVALID_MEM_OBJECT)?);
        buffer.lock().sync_device(&context, handle, bytes, access).map(|()| handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn loadKernelFromSource(
    context: Handle,
    name: *const c_char,
    source: *const c_char,
    length: usize,
) -> Handle {
    guard(|| {
        check_not_null(source, "could not create program", "the source")?;
        // SAFETY: see the module's comment. As in OpenCL, a length of 0 means that the source ends in NUL.
        unsafe {
            let length = if length == 0 { libc::strlen(source) } else { libc::strnlen(source, length) };
            load(context, name, slice::from_raw_parts(source.cast(), length))
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn loadKernelFromFile(context: Handle, name: *const c_char, path: *const c_char) -> Handle {
    guard(|| {
        const ACTION: &str = "could not open kernel source";
        check_not_null(path, ACTION, "the path")?;
        // SAFETY: see the module's comment.
        let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
        let source =
            std::fs::read(path).map_err(|error| Fault::new(ACTION).because(format_args!("{path:?}: {error}")))?;
        // SAFETY: see the module's comment.
        unsafe { load(context, name, &source) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn launchKernel(
    context: Handle,
    kernel: Handle,
    global_size: *const [usize; 3],
    local_size: *const [usize; 3],
    count: usize,
    arguments: *const KernelArg,
) {
    guard(|| {
        let (context, kernel) = (find_context(context, LAUNCH)?, find(&KERNELS, kernel, LAUNCH, CL_INVALID_KERNEL)?);
        // SAFETY: see the module's comment.
        let (items, group) = unsafe { (global_size.as_ref(), local_size.as_ref()) };
        let no_grid = || Fault::with_status(LAUNCH, CL_INVALID_GLOBAL_WORK_SIZE).because("the global size is null");
        let grid = Grid::new(*items.ok_or_else(no_grid)?);
        let grid = group.map_or(grid, |group| grid.group(*group));
        let mut given = SmallVec::<[_; 16]>::new();
        for index in 0..count {
            check_not_null(arguments, LAUNCH, "the list of arguments")?;
            // SAFETY: see the module's comment.
            given.push(unsafe { (*arguments.add(index)).read(index) }?);
        }
        // SAFETY: the C program answers for its kernels, as it would under OpenCL.
        unsafe { kernel.launch(&context, grid, &given) }
    });
}

#[unsafe(no_mangle)]
extern "C" fn destroyKernel(_context: Handle, kernel: Handle) {
    guard(|| Ok(release(&KERNELS, kernel, "kernel release", CL_INVALID_KERNEL).is_some()));
}

#[unsafe(no_mangle)]
extern "C" fn oclErrorToString(error: i32) -> *const c_char {
    status::name(error).as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oclReportError(error: i32, message: *const c_char) -> bool {
    // SAFETY: see the module's comment.
    guard(|| Ok(unsafe { fault_of(error, message) }.map(tell).is_some()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oclFatalError(error: i32, message: *const c_char) {
    // SAFETY: see the module's comment.
    guard(|| unsafe { fault_of(error, message) }.map_or(Ok(()), Err));
}

impl KernelArg {
    /// # Safety
    /// `value` is null or points to `size` bytes.
    unsafe fn read(&self, index: usize) -> Result<Given<'_>> {
        match self.size {
            size if self.value.is_null() => Ok(Given::Local(size)),
            // SAFETY: the caller's promise.
            size @ ..=MAX_VALUE_BYTES => Ok(Given::Bytes(unsafe { slice::from_raw_parts(self.value, size) })),
            size => Err(Fault::with_status(LAUNCH, CL_INVALID_KERNEL_ARGS)
                .because(format_args!("argument {index} is a value of {size} bytes"))),
        }
    }
}

fn mode_of(zero_copy: bool) -> Mode {
    if zero_copy { Mode::ZeroCopy } else { Mode::OneCopy }
}

fn register(context: Context) -> Handle {
    exit::finish_at_exit();
    CONTEXTS.add(context)
}

fn find<T>(table: &Table<T>, handle: Handle, action: &str, status: i32) -> Result<Arc<T>> {
    table.get(handle).ok_or_else(|| Fault::with_status(action, status).because("it was destroyed, or never created"))
}

fn find_context(handle: Handle, action: &str) -> Result<Arc<Context>> {
    find(&CONTEXTS, handle, action, CL_INVALID_CONTEXT)
}

/// A failed release is only reported.
fn release<T>(table: &Table<T>, handle: Handle, action: &str, status: i32) -> Option<Arc<T>> {
    let object = table.remove(handle);
    if object.is_none() {
        tell(Fault::with_status(action, status));
    }
    object
}

fn check_not_null<T>(pointer: *const T, action: &str, what: &str) -> Result {
    match pointer.is_null() {
        true => Err(Fault::with_status(action, CL_INVALID_VALUE).because(format_args!("{what} is null"))),
        false => Ok(()),
    }
}

/// # Safety
/// `pointer` is null or text that ends in NUL, and outlives the result.
unsafe fn text<'a>(pointer: *const c_char, action: &str, what: &str) -> Result<Cow<'a, str>> {
    check_not_null(pointer, action, what)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_string_lossy())
}

/// # Safety
/// `name` is null or text that ends in NUL.
unsafe fn load(context: Handle, name: *const c_char, source: &[u8]) -> Result<Handle> {
    const ACTION: &str = "could not create kernel";
    // SAFETY: the caller's promise.
    let name = unsafe { text(name, ACTION, "the kernel's name") }?;
    Ok(KERNELS.add(Kernel::build(&*find_context(context, ACTION)?, &name, &String::from_utf8_lossy(source))?))
}

/// # Safety
/// `message` is null or text that ends in NUL.
unsafe fn fault_of(error: i32, message: *const c_char) -> Option<Fault> {
    // SAFETY: the caller's promise.
    (error != CL_SUCCESS).then(|| Fault::with_status(&unsafe { text(message, "", "") }.unwrap_or_default(), error))
}
