//! The `clGet...Info` calls, typed.

use std::ffi::c_void;
use std::{mem, ptr};

use super::BELOW;
use crate::refusal::{Result, driver_status};
use crate::sys::*;

/// # Safety
/// The type has no padding, and every bit pattern is a value of it.
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: the type is made of integers of one size, or of bytes that follow an integer and fill its alignment.
        unsafe impl Plain for $type {}
    )*};
}

plain!(u8, i32, u32, u64, usize, [u32; 2], [usize; 3], NameVersion);
plain!(Platform, Device, Context, Queue, Mem, Program, Kernel, CommandBuffer);

fn zero<T: Plain>() -> T {
    // SAFETY: zeros are a value of any `Plain` type.
    unsafe { mem::zeroed() }
}

/// Something that answers queries by name.
pub trait Query: Copy {
    const WHAT: &str;

    /// # Safety
    /// `value` is null or has `room` bytes, and `size` is null or writable.
    unsafe fn raw(self, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32;

    fn info<T: Plain>(self, name: u32) -> Result<T> {
        let mut value = zero::<T>();
        // SAFETY: the room is that of `value`, which any bytes leave valid.
        answered::<Self>(name, unsafe { self.raw(name, size_of::<T>(), (&raw mut value).cast(), ptr::null_mut()) })?;
        Ok(value)
    }

    /// The size of an answer, in bytes.
    fn info_size(self, name: u32) -> Result<usize> {
        let mut size = 0;
        // SAFETY: only the size is asked for.
        answered::<Self>(name, unsafe { self.raw(name, 0, ptr::null_mut(), &mut size) })?;
        Ok(size)
    }

    fn list<T: Plain>(self, name: u32) -> Result<Vec<T>> {
        let mut values = vec![zero::<T>(); self.info_size(name)?.div_ceil(size_of::<T>())];
        if !values.is_empty() {
            let room = size_of_val(values.as_slice());
            // SAFETY: the room is that of `values`, which any bytes leave valid.
            answered::<Self>(name, unsafe { self.raw(name, room, values.as_mut_ptr().cast(), ptr::null_mut()) })?;
        }
        Ok(values)
    }

    /// A string without its terminator.
    fn text(self, name: u32) -> Result<Vec<u8>> {
        let mut bytes = self.list::<u8>(name)?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        Ok(bytes)
    }
}

fn answered<Q: Query>(name: u32, status: i32) -> Result {
    driver_status(status, format_args!("query {name:#x} of the {}", Q::WHAT))
}

/// The queries of a memory object as an image.
#[derive(Clone, Copy)]
pub struct AsImage(pub Mem);

/// The time stamps of an event.
#[derive(Clone, Copy)]
pub struct Stamps(pub Event);

/// The sub-groups of a kernel on a device, for a local size where the query takes one.
#[derive(Clone, Copy)]
pub struct SubGroups<'a>(pub Kernel, pub Device, pub &'a [usize]);

macro_rules! queries {
    ($($type:ty, $what:literal: $this:pat => $function:ident($($argument:expr),*);)*) => {$(
        impl Query for $type {
            const WHAT: &str = $what;

            unsafe fn raw(self, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32 {
                let $this = self;
                // SAFETY: the caller vouches for the pointers.
                unsafe { BELOW.$function($($argument,)* name, room, value, size) }
            }
        }
    )*};
}

queries! {
    Platform, "platform": platform => clGetPlatformInfo(platform);
    Device, "device": device => clGetDeviceInfo(device);
    Context, "context": context => clGetContextInfo(context);
    Queue, "queue": queue => clGetCommandQueueInfo(queue);
    Mem, "memory object": mem => clGetMemObjectInfo(mem);
    AsImage, "image": AsImage(mem) => clGetImageInfo(mem);
    Sampler, "sampler": sampler => clGetSamplerInfo(sampler);
    Program, "program": program => clGetProgramInfo(program);
    (Program, Device), "program's build": (program, device) => clGetProgramBuildInfo(program, device);
    Kernel, "kernel": kernel => clGetKernelInfo(kernel);
    (Kernel, Device), "kernel's groups": (kernel, device) => clGetKernelWorkGroupInfo(kernel, device);
    (Kernel, u32), "kernel's parameter": (kernel, index) => clGetKernelArgInfo(kernel, index);
    Event, "event": event => clGetEventInfo(event);
    Stamps, "event": Stamps(event) => clGetEventProfilingInfo(event);
}

impl Query for SubGroups<'_> {
    const WHAT: &'static str = "kernel's sub-groups";

    unsafe fn raw(self, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32 {
        let Self(kernel, device, local) = self;
        let input = if local.is_empty() { ptr::null() } else { local.as_ptr().cast() };
        // SAFETY: the input's size is that of the slice, and the caller vouches for the other pointers.
        unsafe { BELOW.clGetKernelSubGroupInfo(kernel, device, name, size_of_val(local), input, room, value, size) }
    }
}
