//! Follows the lives of kernels, and every function that sets an argument.

use std::ffi::{CStr, c_char, c_void};
use std::slice;

use super::noted;
use crate::driver::BELOW;
use crate::entry::contained;
use crate::sys::*;
use crate::track::kernel::{self, AddressSetter, Argument, InfoSetter};
use crate::track::setters;

pub fn install(table: &Dispatch) {
    table.replace(slot::clCreateKernel, create);
    table.replace(slot::clCreateKernelsInProgram, create_all);
    table.replace(slot::clCloneKernel, clone);
    table.replace(slot::clRetainKernel, retain);
    table.replace(slot::clReleaseKernel, release);
    table.replace(slot::clSetKernelArg, set_argument);
    table.replace(slot::clSetKernelArgSVMPointer, set_svm_pointer);
    table.replace(slot::clSetKernelExecInfo, set_exec_info);
}

unsafe extern "system" fn create(program: Program, name: *const c_char, status: *mut i32) -> Kernel {
    // SAFETY: the call is passed on as it came.
    let kernel = unsafe { BELOW.clCreateKernel(program, name, status) };
    if kernel != Kernel(0) {
        contained(|| kernel::created(kernel, program));
    }
    kernel
}

unsafe extern "system" fn create_all(program: Program, room: u32, kernels: *mut Kernel, count: *mut u32) -> i32 {
    let mut own_count = 0;
    let count = if count.is_null() { &raw mut own_count } else { count };
    // SAFETY: the driver writes the count and, if there is a list, that many kernels.
    unsafe {
        noted(BELOW.clCreateKernelsInProgram(program, room, kernels, count), || {
            let made = if kernels.is_null() { &[] } else { slice::from_raw_parts(kernels, room.min(*count) as usize) };
            made.iter().for_each(|&kernel| kernel::created(kernel, program));
        })
    }
}

unsafe extern "system" fn clone(original: Kernel, status: *mut i32) -> Kernel {
    // SAFETY: the call is passed on as it came.
    let clone = unsafe { BELOW.clCloneKernel(original, status) };
    if clone != Kernel(0) {
        contained(|| kernel::cloned(clone, original));
    }
    clone
}

unsafe extern "system" fn retain(kernel: Kernel) -> i32 {
    // SAFETY: the call is passed on as it came.
    noted(unsafe { BELOW.clRetainKernel(kernel) }, || kernel::retained(kernel))
}

unsafe extern "system" fn release(kernel: Kernel) -> i32 {
    contained(|| kernel::released(kernel));
    // SAFETY: the call is passed on as it came.
    unsafe { BELOW.clReleaseKernel(kernel) }
}

unsafe extern "system" fn set_argument(kernel: Kernel, index: u32, size: usize, value: *const c_void) -> i32 {
    // SAFETY: the call is passed on as it came, and the value is read only once the driver has accepted its size.
    unsafe {
        noted(BELOW.clSetKernelArg(kernel, index, size, value), || {
            kernel::with(kernel, |tracked| match value.is_null() {
                true => tracked.set_null(index, size),
                false => tracked.set_bytes(index, slice::from_raw_parts(value.cast(), size)),
            })
        })
    }
}

unsafe extern "system" fn set_svm_pointer(kernel: Kernel, index: u32, pointer: *const c_void) -> i32 {
    // SAFETY: the call is passed on as it came, by a caller that holds the kernel.
    unsafe {
        noted(BELOW.clSetKernelArgSVMPointer(kernel, index, pointer), || {
            kernel::with(kernel, |tracked| tracked.set_address(index, AddressSetter::Svm, pointer as u64))
        })
    }
}

/// # Safety
/// The driver has accepted this value.
unsafe fn note_exec_info(kernel: Kernel, setter: InfoSetter, Setting { key, size, value }: Setting) {
    // SAFETY: an accepted value has its size.
    let bytes = if value.is_null() { &[] } else { unsafe { slice::from_raw_parts(value.cast(), size) } };
    if let Some(tracked) = kernel::find(kernel) {
        tracked.set_exec_info(setter, key, bytes);
    }
}

unsafe extern "system" fn set_exec_info(kernel: Kernel, key: u32, size: usize, value: *const c_void) -> i32 {
    // SAFETY: the call is passed on as it came, and noted only if it is accepted.
    unsafe {
        noted(BELOW.clSetKernelExecInfo(kernel, key, size, value), || {
            note_exec_info(kernel, InfoSetter::Core, Setting { key, size, value })
        })
    }
}

/// Puts a watcher in the place of a driver's extension function that sets kernel arguments. Others stay as they are.
pub fn wrap_setter(name: &CStr, theirs: *mut c_void) -> *mut c_void {
    extern "system" fn arm_svm(kernel: Kernel, index: u32, pointer: *const c_void) -> i32 {
        set_address(kernel, index, AddressSetter::ArmSvm, pointer as u64)
    }
    extern "system" fn intel_usm(kernel: Kernel, index: u32, pointer: *const c_void) -> i32 {
        set_address(kernel, index, AddressSetter::IntelUsm, pointer as u64)
    }
    extern "system" fn device_address(kernel: Kernel, index: u32, address: u64) -> i32 {
        set_address(kernel, index, AddressSetter::DeviceAddress, address)
    }
    match name {
        _ if theirs.is_null() => theirs,
        _ if name == setters::ARM_SVM => arm_svm as _,
        _ if name == setters::INTEL_USM => intel_usm as _,
        _ if name == setters::DEVICE_ADDRESS => device_address as _,
        _ if name == setters::ARM_EXEC_INFO => set_arm_exec_info as _,
        _ => theirs,
    }
}

fn set_address(kernel: Kernel, index: u32, setter: AddressSetter, address: u64) -> i32 {
    let set = || {
        let Some(tracked) = kernel::find(kernel) else { return CL_INVALID_KERNEL };
        let status = setters::set_argument(&tracked.extensions, kernel, index, &Argument::Address(setter, address));
        noted(status, || tracked.set_address(index, setter, address))
    };
    contained(set).unwrap_or(CL_OUT_OF_HOST_MEMORY)
}

unsafe extern "system" fn set_arm_exec_info(kernel: Kernel, key: u32, size: usize, value: *const c_void) -> i32 {
    let set = || {
        let Some(tracked) = kernel::find(kernel) else { return CL_INVALID_KERNEL };
        let info = Setting { key, size, value };
        // SAFETY: the call is passed on as it came, and noted only if it is accepted.
        unsafe {
            let status = setters::set_exec_info(&tracked.extensions, kernel, InfoSetter::Arm, info);
            noted(status, || note_exec_info(kernel, InfoSetter::Arm, info))
        }
    };
    contained(set).unwrap_or(CL_OUT_OF_HOST_MEMORY)
}
