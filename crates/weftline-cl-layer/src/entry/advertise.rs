//! Extension lists, capability queries and function addresses.
//!
//! Function addresses belong to a platform, so the layer serves a whole platform or none of it. Where it serves, it
//! hides every trace of the driver's own command buffers: their ABI differs, and they would misread the layer's handles.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use super::pointers::{Answer, unknown_query};
use super::{call, contained, hooks, lifecycle, mutable, record};
use crate::driver::{self, BELOW, DeviceFacts, Query};
use crate::refusal::Result;
use crate::settings::{MODE, Mode};
use crate::sys::*;

const BASE: (&str, u32) = ("cl_khr_command_buffer", version(0, 9, 8));
const EXTENSIONS: [(&str, u32); 2] = [BASE, ("cl_khr_command_buffer_mutable_dispatch", version(0, 9, 5))];

pub fn install(table: &Dispatch) {
    table.replace(slot::clGetPlatformInfo, platform_info);
    table.replace(slot::clGetDeviceIDs, driver::device_ids);
    table.replace(slot::clGetDeviceInfo, device_info);
    table.replace(slot::clGetExtensionFunctionAddress, address);
    table.replace(slot::clGetExtensionFunctionAddressForPlatform, address_for_platform);
}

fn can_serve(device: Device) -> bool {
    driver::device_version(device).is_ok_and(|version| version >= (1, 2))
}

fn has_current_revision(device: Device) -> bool {
    let extensions = device.list::<NameVersion>(CL_DEVICE_EXTENSIONS_WITH_VERSION).unwrap_or_default();
    extensions.iter().any(|extension| extension.name() == BASE.0.as_bytes() && extension.version >= BASE.1)
}

fn stands_aside(platform: Platform) -> bool {
    *MODE == Mode::Auto && driver::devices(platform).into_iter().any(has_current_revision)
}

fn serves(platform: Platform) -> bool {
    driver::devices(platform).into_iter().any(can_serve) && !stands_aside(platform)
}

fn contains(text: &[u8], part: &str) -> bool {
    text.windows(part.len()).any(|window| window == part.as_bytes())
}

/// Vendors' extensions of command buffers have these words in their names too.
fn is_hidden_extension(name: &[u8]) -> bool {
    contains(name, "_command_buffer")
}

fn is_hidden_function(name: &[u8]) -> bool {
    name.starts_with(b"clCommand") || contains(name, "CommandBuffer") || contains(name, "MutableCommand")
}

fn names(of: impl Query, query: u32, ours: &[(&str, u32)], answer: &Answer) -> Result {
    let theirs = of.text(query)?;
    let kept = theirs.split(u8::is_ascii_whitespace).filter(|name| !name.is_empty() && !is_hidden_extension(name));
    let mut text = kept.chain(ours.iter().map(|(name, _)| name.as_bytes())).collect::<Vec<_>>().join(&b' ');
    text.push(0);
    answer.list(&text)
}

fn names_with_versions(of: impl Query, query: u32, ours: &[(&str, u32)], answer: &Answer) -> Result {
    let mut extensions = of.list::<NameVersion>(query)?;
    extensions.retain(|extension| !is_hidden_extension(extension.name()));
    extensions.extend(ours.iter().map(|&(name, version)| NameVersion::new(name, version)));
    answer.list(&extensions)
}

unsafe extern "system" fn platform_info(
    platform: Platform,
    name: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    let concerned = matches!(
        name,
        CL_PLATFORM_EXTENSIONS | CL_PLATFORM_EXTENSIONS_WITH_VERSION | CL_PLATFORM_COMMAND_BUFFER_CAPABILITIES_KHR
    );
    if !concerned || contained(|| serves(platform)) != Some(true) {
        // SAFETY: the call is passed on as it came.
        return unsafe { BELOW.clGetPlatformInfo(platform, name, room, value, size) };
    }
    // SAFETY: these are the parameters of a query.
    let answer = unsafe { Answer::new(room, value, size) };
    call("clGetPlatformInfo", || {
        // A platform lists what all of its devices have.
        let ours: &[_] = if driver::devices(platform).into_iter().all(can_serve) { &EXTENSIONS } else { &[] };
        match name {
            CL_PLATFORM_EXTENSIONS => names(platform, name, ours, &answer),
            CL_PLATFORM_EXTENSIONS_WITH_VERSION => names_with_versions(platform, name, ours, &answer),
            _ => unknown_query(name),
        }
    })
}

unsafe extern "system" fn device_info(
    device: Device,
    name: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    let concerned = matches!(
        name,
        CL_DEVICE_EXTENSIONS
            | CL_DEVICE_EXTENSIONS_WITH_VERSION
            | CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR
            | CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR
            | CL_DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR
            | CL_DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR
            | CL_DEVICE_COMMAND_BUFFER_NUM_SYNC_DEVICES_KHR
            | CL_DEVICE_COMMAND_BUFFER_SYNC_DEVICES_KHR
    );
    let served = || can_serve(device) && device.info(CL_DEVICE_PLATFORM).is_ok_and(|platform| !stands_aside(platform));
    if !concerned || contained(served) != Some(true) {
        // SAFETY: the call is passed on as it came.
        return unsafe { BELOW.clGetDeviceInfo(device, name, room, value, size) };
    }
    // SAFETY: these are the parameters of a query.
    let answer = unsafe { Answer::new(room, value, size) };
    call("clGetDeviceInfo", || match name {
        CL_DEVICE_EXTENSIONS => names(device, name, &EXTENSIONS, &answer),
        CL_DEVICE_EXTENSIONS_WITH_VERSION => names_with_versions(device, name, &EXTENSIONS, &answer),
        CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR => {
            let mut bits =
                CL_COMMAND_BUFFER_CAPABILITY_KERNEL_PRINTF_KHR | CL_COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR;
            if DeviceFacts::of(device)?.enqueues_kernels() {
                bits |= CL_COMMAND_BUFFER_CAPABILITY_DEVICE_SIDE_ENQUEUE_KHR;
            }
            answer.one(bits)
        }
        CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR => answer.one(0u64),
        CL_DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR => {
            answer.one(DeviceFacts::of(device)?.queue_properties)
        }
        CL_DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR => answer.one(DeviceFacts::of(device)?.updatable_fields()),
        _ => unknown_query(name),
    })
}

unsafe extern "system" fn address_for_platform(platform: Platform, name: *const c_char) -> *mut c_void {
    if name.is_null() {
        return ptr::null_mut();
    }
    // SAFETY: the name is a C string, and the call is passed on as it came.
    let (name, theirs) =
        unsafe { (CStr::from_ptr(name), || BELOW.clGetExtensionFunctionAddressForPlatform(platform, name)) };
    let choose = || match is_hidden_function(name.to_bytes()) && serves(platform) {
        true => own_function(name),
        false => hooks::wrap_setter(name, theirs()),
    };
    contained(choose).unwrap_or(ptr::null_mut())
}

/// With no platform named, there is no right answer if the layer serves one platform and stands aside on another.
unsafe extern "system" fn address(name: *const c_char) -> *mut c_void {
    if name.is_null() {
        return ptr::null_mut();
    }
    // SAFETY: the name is a C string, and the call is passed on as it came.
    let (name, theirs) = unsafe { (CStr::from_ptr(name), || BELOW.clGetExtensionFunctionAddress(name)) };
    let any = |test: fn(Platform) -> bool| driver::platforms().into_iter().any(test);
    let choose = || match is_hidden_function(name.to_bytes()) && any(serves) {
        true if any(stands_aside) => ptr::null_mut(),
        true => own_function(name),
        false => hooks::wrap_setter(name, theirs()),
    };
    contained(choose).unwrap_or(ptr::null_mut())
}

fn own_function(name: &CStr) -> *mut c_void {
    match name.to_bytes() {
        b"clCreateCommandBufferKHR" => lifecycle::create as _,
        b"clRetainCommandBufferKHR" => lifecycle::retain as _,
        b"clReleaseCommandBufferKHR" => lifecycle::release as _,
        b"clFinalizeCommandBufferKHR" => lifecycle::finalize as _,
        b"clEnqueueCommandBufferKHR" => lifecycle::enqueue as _,
        b"clGetCommandBufferInfoKHR" => lifecycle::info as _,
        b"clCommandBarrierWithWaitListKHR" => record::barrier as _,
        b"clCommandCopyBufferKHR" => record::copy as _,
        b"clCommandCopyBufferRectKHR" => record::copy_rectangle as _,
        b"clCommandCopyBufferToImageKHR" => record::copy_buffer_to_image as _,
        b"clCommandCopyImageKHR" => record::copy_image as _,
        b"clCommandCopyImageToBufferKHR" => record::copy_image_to_buffer as _,
        b"clCommandFillBufferKHR" => record::fill as _,
        b"clCommandFillImageKHR" => record::fill_image as _,
        b"clCommandNDRangeKernelKHR" => record::kernel as _,
        b"clCommandSVMMemcpyKHR" => record::svm_copy as _,
        b"clCommandSVMMemFillKHR" => record::svm_fill as _,
        b"clUpdateMutableCommandsKHR" => mutable::update as _,
        b"clGetMutableCommandInfoKHR" => mutable::info as _,
        _ => ptr::null_mut(),
    }
}
