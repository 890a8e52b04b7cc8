//! Follows the builds and links of programs.

use std::ffi::{c_char, c_void};
use std::slice;

use super::noted;
use crate::driver::BELOW;
use crate::entry::contained;
use crate::sys::*;
use crate::track::program::{self, BUILDS};

pub fn install(table: &Dispatch) {
    table.replace(slot::clBuildProgram, build);
    table.replace(slot::clLinkProgram, link);
    table.replace(slot::clRetainProgram, retain_program);
    table.replace(slot::clReleaseProgram, release_program);
}

/// # Safety
/// The driver has accepted this list.
unsafe fn accepted<'a, T>(count: u32, items: *const T) -> &'a [T] {
    // SAFETY: an accepted list is null or has its count.
    if items.is_null() { &[] } else { unsafe { slice::from_raw_parts(items, count as usize) } }
}

unsafe extern "system" fn build(
    program: Program,
    count: u32,
    devices: *const Device,
    options: *const c_char,
    notify: *const c_void,
    data: *mut c_void,
) -> i32 {
    // SAFETY: the call is passed on as it came, and noted only if it is accepted.
    unsafe {
        noted(BELOW.clBuildProgram(program, count, devices, options, notify, data), || {
            program::built(program, accepted(count, devices))
        })
    }
}

unsafe extern "system" fn link(
    context: Context,
    device_count: u32,
    devices: *const Device,
    options: *const c_char,
    count: u32,
    inputs: *const Program,
    notify: *const c_void,
    data: *mut c_void,
    status: *mut i32,
) -> Program {
    // SAFETY: the call is passed on as it came, and the driver makes a program only from a valid list of inputs.
    unsafe {
        let linked = BELOW.clLinkProgram(context, device_count, devices, options, count, inputs, notify, data, status);
        if linked != Program(0) {
            contained(|| program::linked(linked, context, accepted(device_count, devices), accepted(count, inputs)));
        }
        linked
    }
}

unsafe extern "system" fn retain_program(program: Program) -> i32 {
    // SAFETY: the call is passed on as it came.
    noted(unsafe { BELOW.clRetainProgram(program) }, || BUILDS.retain(program))
}

unsafe extern "system" fn release_program(program: Program) -> i32 {
    contained(|| BUILDS.release(program));
    // SAFETY: the call is passed on as it came.
    unsafe { BELOW.clReleaseProgram(program) }
}
