//! Stands between the layer and the driver, and changes the answers that the present thread's test asks it to.
//!
//! The names of OpenCL's queries differ from one kind of object to the next, so one table serves them all.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;
use std::{mem, ptr, slice};

use crate::support::*;

pub static DRIVER: LazyLock<Table> = LazyLock::new(|| loader(open(LOADER), None));

thread_local! {
    static ANSWERS: RefCell<HashMap<(Handle, u32), Vec<u8>>> = RefCell::default();
    /// The kernels and addresses that the vendor's setter was called with.
    pub static VENDOR_CALLS: RefCell<Vec<(Handle, Handle)>> = RefCell::default();
}

/// Changes an answer for every object.
pub fn pretend<T: Copy>(name: u32, values: &[T]) {
    pretend_of(null_mut(), name, values);
}

pub fn pretend_of<T: Copy>(object: Handle, name: u32, values: &[T]) {
    // SAFETY: the tests pass only integers and handles.
    let bytes = unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
    ANSWERS.with_borrow_mut(|answers| answers.insert((object, name), bytes.to_vec()));
}

pub fn pretend_text(name: u32, text: &str) {
    pretend(name, format!("{text}\0").as_bytes());
}

/// Whether the query was answered here.
fn answered(object: Handle, name: u32, room: usize, value: Handle, size: *mut usize) -> bool {
    let find =
        |answers: &HashMap<_, Vec<u8>>| answers.get(&(object, name)).or(answers.get(&(null_mut(), name))).cloned();
    let Some(bytes) = ANSWERS.with_borrow(find) else { return false };
    // SAFETY: these are the parameters of a query, and the room is checked.
    unsafe {
        if !value.is_null() {
            assert!(bytes.len() <= room);
            ptr::copy_nonoverlapping(bytes.as_ptr(), value.cast(), bytes.len());
        }
        if !size.is_null() {
            *size = bytes.len();
        }
    }
    true
}

/// Sub-groups of eight.
extern "C" fn sub_groups(
    kernel: Handle,
    _: Handle,
    name: u32,
    length: usize,
    local: *const c_void,
    room: usize,
    value: Handle,
    size: *mut usize,
) -> i32 {
    if name == CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE {
        // SAFETY: this query's input is a local size.
        let local = unsafe { slice::from_raw_parts(local.cast::<usize>(), length / size_of::<usize>()) };
        pretend(name, &[local.iter().product::<usize>().div_ceil(8)]);
    }
    if answered(kernel, name, room, value, size) { 0 } else { CL_INVALID_OPERATION }
}

/// A context of one device lacks the formats of signed bytes.
extern "C" fn formats(
    context: Handle,
    flags: u64,
    kind: u32,
    room: u32,
    formats: *mut cl_image_format,
    count: *mut u32,
) -> i32 {
    let mut size = 0;
    ok(on!(DRIVER, clGetContextInfo(context, CL_CONTEXT_DEVICES, 0, null_mut(), &mut size)));
    let status = on!(DRIVER, clGetSupportedImageFormats(context, flags, kind, room, formats, count));
    if size == size_of::<Handle>() && !formats.is_null() {
        // SAFETY: the caller has room for this many.
        let formats = unsafe { slice::from_raw_parts_mut(formats, room as usize) };
        formats
            .iter_mut()
            .filter(|f| f.image_channel_data_type == CL_SIGNED_INT8)
            .for_each(|f| f.image_channel_data_type = CL_FLOAT);
    }
    status
}

pub extern "C" fn vendor_setter(kernel: Handle, index: u32, pointer: Handle) -> i32 {
    VENDOR_CALLS.with_borrow_mut(|calls| calls.push((kernel, pointer)));
    on!(DRIVER, clSetKernelArgSVMPointer(kernel, index, pointer))
}

/// The address that the driver gives for every extension function but the setters.
pub const DRIVERS_FUNCTION: Handle = ptr::without_provenance_mut(0x1000);

extern "C" fn function(name: *const c_char) -> Handle {
    // SAFETY: the name is a C string.
    let is_setter = unsafe { CStr::from_ptr(name) }.to_bytes().starts_with(b"clSetKernelArg");
    if is_setter { vendor_setter as Handle } else { DRIVERS_FUNCTION }
}

extern "C" fn function_for_platform(_: Handle, name: *const c_char) -> Handle {
    function(name)
}

/// Starts the layer as a loader of OpenCL 3.0 would, and returns its table.
pub fn start() -> Table {
    let mut below = *DRIVER;
    macro_rules! disguise {
        ($($function:ident($($device:ident)?))*) => {$({
            extern "C" fn answer(object: Handle, $($device: Handle,)? name: u32, room: usize, value: Handle, size: *mut usize) -> i32 {
                match answered(object, name, room, value, size) {
                    true => 0,
                    false => on!(DRIVER, $function(object, $($device,)? name, room, value, size)),
                }
            }
            below.$function = Some(answer);
        })*};
    }
    disguise! {
        clGetPlatformInfo() clGetDeviceInfo() clGetCommandQueueInfo() clGetMemObjectInfo() clGetImageInfo()
        clGetProgramInfo() clGetProgramBuildInfo(device) clGetKernelWorkGroupInfo(device)
    }
    below.clGetKernelSubGroupInfo = Some(sub_groups);
    below.clGetSupportedImageFormats = Some(formats);
    below.clGetExtensionFunctionAddress = Some(function);
    below.clGetExtensionFunctionAddressForPlatform = Some(function_for_platform);

    let (mut count, mut layer) = (0, null());
    let init = symbol::<cl_layer::clInitLayer_t>(open(layer_path()), "clInitLayer").unwrap();
    // SAFETY: both tables are arrays of function pointers, and the layer's has `count` of them.
    unsafe {
        ok(init(149, &below, &mut count, &mut layer));
        let mut table: Table = mem::zeroed();
        ptr::copy_nonoverlapping(layer.cast::<usize>(), (&raw mut table).cast(), count as usize);
        table
    }
}
