//! Follows the creation of images, sub-buffers and SVM allocations.

use std::ffi::c_void;

use crate::driver::BELOW;
use crate::entry::contained;
use crate::sys::*;
use crate::track::memory;

type In = *const c_void;
type Host = *mut c_void;

macro_rules! views {
    ($($function:ident($($parameter:ident: $type:ty),*);)*) => {
        fn install_views(table: &Dispatch) {$({
            unsafe extern "system" fn create($($parameter: $type,)* status: *mut i32) -> Mem {
                // SAFETY: the call is passed on as it came.
                let mem = unsafe { BELOW.$function($($parameter,)* status) };
                if mem != Mem(0) {
                    contained(|| memory::view_created(mem));
                }
                mem
            }
            table.replace(slot::$function, create);
        })*}
    };
}

views! {
    clCreateSubBuffer(parent: Mem, flags: u64, kind: u32, region: In);
    clCreateImage(context: Context, flags: u64, format: In, description: In, host: Host);
    clCreateImageWithProperties(context: Context, list: *const u64, flags: u64, format: In, description: In, host: Host);
    clCreateImage2D(context: Context, flags: u64, format: In, width: usize, height: usize, pitch: usize, host: Host);
    clCreateImage3D(context: Context, flags: u64, format: In, width: usize, height: usize, depth: usize,
        row_pitch: usize, slice_pitch: usize, host: Host);
}

pub fn install(table: &Dispatch) {
    install_views(table);
    table.replace(slot::clSVMAlloc, svm_allocate);
    table.replace(slot::clSVMFree, svm_free);
}

unsafe extern "system" fn svm_allocate(context: Context, flags: u64, size: usize, alignment: u32) -> *mut c_void {
    // SAFETY: the call is passed on as it came.
    let pointer = unsafe { BELOW.clSVMAlloc(context, flags, size, alignment) };
    if !pointer.is_null() {
        contained(|| memory::svm_allocated(pointer as usize, size));
    }
    pointer
}

unsafe extern "system" fn svm_free(context: Context, pointer: *mut c_void) {
    contained(|| memory::svm_freed(pointer as usize));
    // SAFETY: the call is passed on as it came.
    unsafe { BELOW.clSVMFree(context, pointer) }
}
