//! Queries and references through the table below the layer.
//!
//! These functions take handles and are safe on one condition, which `entry` passes on from the application: a handle
//! is null, or is one that the application could have given to the driver itself.

mod device;
mod query;
mod quirks;

use std::ptr;

pub use device::{DeviceFacts, device_ids, device_version, devices, platforms, svm_capabilities};
pub use query::{AsImage, Plain, Query, Stamps, SubGroups};

pub use quirks::Quirks;

use crate::refusal::{Result, driver_status};
use crate::sys::*;

/// The next layer, or the loader's calls into the driver.
pub static BELOW: Dispatch = Dispatch::empty();

/// A handle with a reference count.
pub trait Object: Copy {
    fn retain(self) -> i32;

    /// # Safety
    /// The caller gives up a reference that it owns.
    unsafe fn release(self);
}

macro_rules! objects {
    ($($type:ty: $retain:ident, $release:ident;)*) => {$(
        impl Object for $type {
            fn retain(self) -> i32 {
                // SAFETY: the call takes only a handle.
                unsafe { BELOW.$retain(self) }
            }

            unsafe fn release(self) {
                // SAFETY: the caller owns the reference.
                unsafe { BELOW.$release(self) };
            }
        }
    )*};
}

objects! {
    Queue: clRetainCommandQueue, clReleaseCommandQueue;
    Mem: clRetainMemObject, clReleaseMemObject;
    Program: clRetainProgram, clReleaseProgram;
    Kernel: clRetainKernel, clReleaseKernel;
    Event: clRetainEvent, clReleaseEvent;
}

/// One reference to an object of the driver's.
pub struct Owned<T: Object>(T);

impl<T: Object> Owned<T> {
    pub fn retain(object: T) -> Result<Self> {
        driver_status(object.retain(), "to retain an object")?;
        Ok(Self(object))
    }

    pub fn get(&self) -> T {
        self.0
    }

    /// Hands the reference on to the caller.
    pub fn into_raw(self) -> T {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `self` owns one reference.
        unsafe { self.0.release() }
    }
}

/// A kernel with no argument set.
pub fn create_kernel(program: Program, name: &[u8]) -> Result<Owned<Kernel>> {
    let name = [name, b"\0"].concat();
    let mut status = CL_SUCCESS;
    // SAFETY: the name is terminated.
    let kernel = unsafe { BELOW.clCreateKernel(program, name.as_ptr().cast(), &mut status) };
    driver_status(status, "to copy the kernel")?;
    Ok(Owned(kernel))
}

pub fn create_buffer(context: Context, size: usize) -> Result<Owned<Mem>> {
    let mut status = CL_SUCCESS;
    // SAFETY: there is no host memory.
    let buffer = unsafe { BELOW.clCreateBuffer(context, CL_MEM_READ_WRITE, size, ptr::null_mut(), &mut status) };
    driver_status(status, "to create a buffer")?;
    Ok(Owned(buffer))
}

/// Gives an enqueue its last three parameters, and takes over the event that it makes.
#[inline]
pub fn enqueue(
    waits: &[Event],
    with_event: bool,
    call: impl FnOnce(u32, *const Event, *mut Event) -> i32,
) -> Result<Option<Owned<Event>>> {
    let mut event = Event(0);
    let list = if waits.is_empty() { ptr::null() } else { waits.as_ptr() };
    let status = call(waits.len() as u32, list, if with_event { &raw mut event } else { ptr::null_mut() });
    driver_status(status, "a recorded command, and those before it are enqueued")?;
    Ok(with_event.then(|| Owned(event)))
}

/// An event that is already complete.
pub fn complete_event(context: Context) -> Result<Owned<Event>> {
    let mut status = CL_SUCCESS;
    // SAFETY: `status` outlives the call.
    let event = unsafe { BELOW.clCreateUserEvent(context, &mut status) };
    driver_status(status, "to create an event")?;
    let event = Owned(event);
    // SAFETY: the call takes only a handle and a number.
    driver_status(unsafe { BELOW.clSetUserEventStatus(event.0, CL_COMPLETE) }, "to complete an event")?;
    Ok(event)
}

/// The formats that some device of the context supports, for images of this kind and access.
pub fn image_formats(context: Context, access: u64, kind: u32) -> Vec<[u32; 2]> {
    // SAFETY: `enumerate` passes room for `room` formats.
    enumerate(|room, formats, count| unsafe {
        BELOW.clGetSupportedImageFormats(context, access, kind, room, formats, count)
    })
}

/// The formats of one device. Only contexts can be asked, so this makes one for the purpose.
pub fn device_image_formats(device: Device, access: u64, kind: u32) -> Result<Vec<[u32; 2]>> {
    let mut status = CL_SUCCESS;
    // SAFETY: the list holds one device, and there are no properties and no callback.
    let context = unsafe { BELOW.clCreateContext(ptr::null(), 1, &device, ptr::null(), ptr::null_mut(), &mut status) };
    driver_status(status, "to create a context")?;
    let formats = image_formats(context, access, kind);
    // SAFETY: the context was made above.
    unsafe { BELOW.clReleaseContext(context) };
    Ok(formats)
}

/// Runs a call that lists things twice: for the count, then for the things. A failure gives none.
fn enumerate<T: Copy + Default>(list: impl Fn(u32, *mut T, *mut u32) -> i32) -> Vec<T> {
    let mut count = 0;
    if list(0, ptr::null_mut(), &mut count) != CL_SUCCESS || count == 0 {
        return Vec::new();
    }
    let mut items = vec![T::default(); count as usize];
    if list(count, items.as_mut_ptr(), ptr::null_mut()) == CL_SUCCESS { items } else { Vec::new() }
}
