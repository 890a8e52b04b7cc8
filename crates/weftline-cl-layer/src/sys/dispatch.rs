//! The loader's dispatch table: an array of function pointers, whose length depends on the loader's age.

#![allow(non_snake_case, non_upper_case_globals, clippy::too_many_arguments)]

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

use super::*;

/// The slots of OpenCL 3.0. The loader fills any later ones itself.
pub const SLOTS: usize = 149;

/// Slots are written while the loader starts, before it makes any call through them.
#[repr(transparent)]
pub struct Dispatch(pub [AtomicPtr<c_void>; SLOTS]);

/// The place of a function of type `F` in the table.
pub struct Slot<F>(pub usize, PhantomData<F>);

impl Dispatch {
    pub const fn empty() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; SLOTS])
    }

    /// Replaces a function, unless the table lacks it.
    pub fn replace<F: Copy>(&self, slot: Slot<F>, function: F) {
        if !self.0[slot.0].load(Relaxed).is_null() {
            // SAFETY: every `Slot` is made below, with a function pointer as its `F`.
            self.0[slot.0].store(unsafe { mem::transmute_copy(&function) }, Relaxed);
        }
    }
}

/// What a call through an empty slot returns.
pub trait Absent {
    const ABSENT: Self;
}

impl Absent for i32 {
    const ABSENT: Self = CL_INVALID_OPERATION;
}

impl Absent for () {
    const ABSENT: Self = ();
}

impl Absent for *mut c_void {
    const ABSENT: Self = ptr::null_mut();
}

pub type EventCallback = unsafe extern "system" fn(Event, i32, *mut c_void);
pub type MemCallback = unsafe extern "system" fn(Mem, *mut c_void);

macro_rules! functions {
    ($($slot:literal $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(dead_code, reason = "only some functions are replaced")]
        pub mod slot {
            use super::*;
            $(pub const $name: Slot<unsafe extern "system" fn($($type),*) -> $result> = Slot($slot, PhantomData);)*
        }

        impl Dispatch {$(
            /// # Safety
            /// That of the OpenCL function of this name.
            #[inline]
            pub unsafe fn $name(&self, $($argument: $type),*) -> $result {
                type Function = Option<unsafe extern "system" fn($($type),*) -> $result>;
                // SAFETY: the slot holds null or a function of this type, whose contract the caller keeps.
                unsafe {
                    match mem::transmute::<*mut c_void, Function>(self.0[$slot].load(Relaxed)) {
                        Some(function) => function($($argument),*),
                        None => Absent::ABSENT,
                    }
                }
            }
        )*}
    };
}

type In = *const c_void;
type Out = *mut c_void;
type Sizes = *const usize;
type Events = *const Event;

functions! {
    0 clGetPlatformIDs(room: u32, platforms: *mut Platform, count: *mut u32) -> i32;
    1 clGetPlatformInfo(platform: Platform, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    2 clGetDeviceIDs(platform: Platform, kind: u64, room: u32, devices: *mut Device, count: *mut u32) -> i32;
    3 clGetDeviceInfo(device: Device, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    4 clCreateContext(properties: Sizes, count: u32, devices: *const Device, notify: In, data: Out,
        status: *mut i32) -> Context;
    7 clReleaseContext(context: Context) -> i32;
    8 clGetContextInfo(context: Context, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    10 clRetainCommandQueue(queue: Queue) -> i32;
    11 clReleaseCommandQueue(queue: Queue) -> i32;
    12 clGetCommandQueueInfo(queue: Queue, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    14 clCreateBuffer(context: Context, flags: u64, size: usize, host: Out, status: *mut i32) -> Mem;
    15 clCreateImage2D(context: Context, flags: u64, format: In, width: usize, height: usize, pitch: usize, host: Out,
        status: *mut i32) -> Mem;
    16 clCreateImage3D(context: Context, flags: u64, format: In, width: usize, height: usize, depth: usize,
        row_pitch: usize, slice_pitch: usize, host: Out, status: *mut i32) -> Mem;
    17 clRetainMemObject(mem: Mem) -> i32;
    18 clReleaseMemObject(mem: Mem) -> i32;
    19 clGetSupportedImageFormats(context: Context, flags: u64, kind: u32, room: u32, formats: *mut [u32; 2],
        count: *mut u32) -> i32;
    20 clGetMemObjectInfo(mem: Mem, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    21 clGetImageInfo(image: Mem, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    25 clGetSamplerInfo(sampler: Sampler, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    28 clRetainProgram(program: Program) -> i32;
    29 clReleaseProgram(program: Program) -> i32;
    30 clBuildProgram(program: Program, count: u32, devices: *const Device, options: *const c_char, notify: In,
        data: Out) -> i32;
    32 clGetProgramInfo(program: Program, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    33 clGetProgramBuildInfo(program: Program, device: Device, name: u32, room: usize, value: Out,
        size: *mut usize) -> i32;
    34 clCreateKernel(program: Program, name: *const c_char, status: *mut i32) -> Kernel;
    35 clCreateKernelsInProgram(program: Program, room: u32, kernels: *mut Kernel, count: *mut u32) -> i32;
    36 clRetainKernel(kernel: Kernel) -> i32;
    37 clReleaseKernel(kernel: Kernel) -> i32;
    38 clSetKernelArg(kernel: Kernel, index: u32, size: usize, value: In) -> i32;
    39 clGetKernelInfo(kernel: Kernel, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    40 clGetKernelWorkGroupInfo(kernel: Kernel, device: Device, name: u32, room: usize, value: Out,
        size: *mut usize) -> i32;
    42 clGetEventInfo(event: Event, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    43 clRetainEvent(event: Event) -> i32;
    44 clReleaseEvent(event: Event) -> i32;
    45 clGetEventProfilingInfo(event: Event, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    50 clEnqueueCopyBuffer(queue: Queue, from: Mem, to: Mem, from_offset: usize, to_offset: usize, size: usize,
        count: u32, waits: Events, event: *mut Event) -> i32;
    53 clEnqueueCopyImage(queue: Queue, from: Mem, to: Mem, from_origin: Sizes, to_origin: Sizes, region: Sizes,
        count: u32, waits: Events, event: *mut Event) -> i32;
    54 clEnqueueCopyImageToBuffer(queue: Queue, image: Mem, buffer: Mem, origin: Sizes, region: Sizes, offset: usize,
        count: u32, waits: Events, event: *mut Event) -> i32;
    55 clEnqueueCopyBufferToImage(queue: Queue, buffer: Mem, image: Mem, offset: usize, origin: Sizes, region: Sizes,
        count: u32, waits: Events, event: *mut Event) -> i32;
    59 clEnqueueNDRangeKernel(queue: Queue, kernel: Kernel, dimensions: u32, offset: Sizes, global: Sizes, local: Sizes,
        count: u32, waits: Events, event: *mut Event) -> i32;
    65 clGetExtensionFunctionAddress(name: *const c_char) -> Out;
    81 clSetEventCallback(event: Event, status: i32, callback: Option<EventCallback>, data: Out) -> i32;
    82 clCreateSubBuffer(parent: Mem, flags: u64, kind: u32, region: In, status: *mut i32) -> Mem;
    83 clSetMemObjectDestructorCallback(mem: Mem, callback: Option<MemCallback>, data: Out) -> i32;
    84 clCreateUserEvent(context: Context, status: *mut i32) -> Event;
    85 clSetUserEventStatus(event: Event, status: i32) -> i32;
    88 clEnqueueCopyBufferRect(queue: Queue, from: Mem, to: Mem, from_origin: Sizes, to_origin: Sizes, region: Sizes,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize,
        count: u32, waits: Events, event: *mut Event) -> i32;
    96 clCreateImage(context: Context, flags: u64, format: In, description: In, host: Out, status: *mut i32) -> Mem;
    99 clLinkProgram(context: Context, device_count: u32, devices: *const Device, options: *const c_char,
        input_count: u32, inputs: *const Program, notify: In, data: Out, status: *mut i32) -> Program;
    101 clGetKernelArgInfo(kernel: Kernel, index: u32, name: u32, room: usize, value: Out, size: *mut usize) -> i32;
    102 clEnqueueFillBuffer(queue: Queue, buffer: Mem, pattern: In, pattern_size: usize, offset: usize, size: usize,
        count: u32, waits: Events, event: *mut Event) -> i32;
    103 clEnqueueFillImage(queue: Queue, image: Mem, color: In, origin: Sizes, region: Sizes,
        count: u32, waits: Events, event: *mut Event) -> i32;
    105 clEnqueueMarkerWithWaitList(queue: Queue, count: u32, waits: Events, event: *mut Event) -> i32;
    107 clGetExtensionFunctionAddressForPlatform(platform: Platform, name: *const c_char) -> Out;
    126 clSVMAlloc(context: Context, flags: u64, size: usize, alignment: u32) -> Out;
    127 clSVMFree(context: Context, pointer: Out) -> ();
    129 clEnqueueSVMMemcpy(queue: Queue, blocking: u32, to: Out, from: In, size: usize,
        count: u32, waits: Events, event: *mut Event) -> i32;
    130 clEnqueueSVMMemFill(queue: Queue, to: Out, pattern: In, pattern_size: usize, size: usize,
        count: u32, waits: Events, event: *mut Event) -> i32;
    134 clSetKernelArgSVMPointer(kernel: Kernel, index: u32, pointer: In) -> i32;
    135 clSetKernelExecInfo(kernel: Kernel, name: u32, size: usize, value: In) -> i32;
    137 clCloneKernel(kernel: Kernel, status: *mut i32) -> Kernel;
    142 clGetKernelSubGroupInfo(kernel: Kernel, device: Device, name: u32, input_size: usize, input: In, room: usize,
        value: Out, size: *mut usize) -> i32;
    147 clCreateImageWithProperties(context: Context, properties: *const u64, flags: u64, format: In, description: In,
        host: Out, status: *mut i32) -> Mem;
}
