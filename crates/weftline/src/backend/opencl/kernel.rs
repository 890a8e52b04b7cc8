//! Setting a kernel's arguments and launching it.

use std::ptr::null;
use std::sync::Arc;

use opencl_sys::*;
use parking_lot::Mutex;

use super::api::{Api, ClResult, Failure, Handle, Object, call, create, info};
use super::widening::History;
use crate::backend::{Argument, Arguments, Function, Geometry};
use crate::error::{Error, ErrorKind, Result};

/// What a [`Function`](crate::backend::Function) of this back end holds.
pub(super) struct Kernel {
    /// Arguments belong to the kernel object, so setting them and launching is one step under this lock.
    set: Mutex<Objects>,
    /// For making more objects. Intel's CPU driver refuses a program's handle once only its kernels hold it.
    program: Arc<Object>,
    history: Option<Arc<Mutex<History>>>,
    pub traits: Traits,
}

/// What decides how a kernel's launches are sent.
pub(super) struct Traits {
    /// Whether the driver is sure to take the arguments of every launch that gets this far.
    pub has_checked_arguments: bool,
    /// The largest group that the driver says this kernel can have.
    pub vouched_group_items: usize,
    /// It is known to have no `constant` parameter, for which a view may be too large where the range is not.
    pub takes_views: bool,
}

/// NVIDIA's driver takes no buffer for a parameter that has ever held a pointer, so views go to an object of their own.
struct Objects {
    usual: SetArguments,
    for_views: Option<SetArguments>,
}

/// What the kernel object already holds, so that a launch sets only what differs.
struct SetArguments {
    object: Object,
    slots: Vec<Slot>,
    /// Which parameters this object has ever been given an SVM pointer for.
    had_address: Vec<bool>,
    /// A driver may have looked an address up when it was set, so one from before a free must be set again.
    epoch: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    /// Equal to nothing that a launch could ask for.
    Unknown,
    Address(usize),
    View(usize),
    Local(u32),
    Value(u8, [u8; 16]),
}

/// What a kernel is given for a range, or after those for its fault record.
#[derive(Clone, Copy)]
pub(super) enum Pointer {
    Svm(usize),
    /// Null for an empty range.
    Buffer(Handle),
    /// The same, for a buffer that lasts as long as an SVM allocation.
    View(Handle),
}

impl Kernel {
    pub fn of(function: &Function) -> Result<&Self> {
        function.native.downcast_ref().ok_or_else(|| Error::new(ErrorKind::Unsupported, "this is not an OpenCL kernel"))
    }

    pub fn new(
        program: Arc<Object>,
        object: Object,
        parameters: usize,
        traits: Traits,
        history: Option<Arc<Mutex<History>>>,
    ) -> Self {
        let set = Mutex::new(Objects { usual: SetArguments::new(object, parameters), for_views: None });
        Self { set, program, history, traits }
    }

    #[cfg(test)]
    pub fn has_had_views(&self) -> bool {
        self.set.lock().for_views.is_some()
    }

    pub fn vouches_for(&self, geometry: &Geometry) -> bool {
        geometry.group.is_none_or(|group| {
            group.iter().map(|size| *size as usize).product::<usize>() <= self.traits.vouched_group_items
        })
    }

    /// # Safety
    /// The queue is of the kernel's device, the pointers stay valid until the launch is done, and `event` is null or
    /// can be written.
    #[expect(clippy::too_many_arguments, reason = "they are a launch's")]
    pub unsafe fn launch(
        &self,
        api: &Api,
        queue: Handle,
        epoch: u64,
        geometry: &Geometry,
        arguments: &Arguments,
        mut pointers: impl Iterator<Item = Pointer> + Clone,
        event: *mut Handle,
    ) -> ClResult {
        let mismatch = Failure { call: "clSetKernelArg", status: CL_INVALID_KERNEL_ARGS };
        let Objects { usual, for_views } = &mut *self.set.lock();
        let set = match (pointers.clone().next(), for_views) {
            (Some(Pointer::View(_)), Some(set)) => set,
            (Some(Pointer::View(_)), missing) => missing.insert(usual.blank_copy(api, &self.program)?),
            _ => usual,
        };
        if pointers.clone().any(Pointer::is_null) {
            set.allow_nulls(api, &self.program, arguments, pointers.clone())?;
        }
        let kernel = set.object.raw();
        if std::mem::replace(&mut set.epoch, epoch) != epoch {
            set.slots.fill(Slot::Unknown);
        }
        let mut values = &arguments.values[..];
        let mut slots = (0u32..).zip(&mut set.slots);
        for argument in arguments.list.iter().filter(|argument| !matches!(argument, Argument::Count(_))) {
            let (index, slot) = slots.next().ok_or(mismatch)?;
            // SAFETY: the lock is held, and each value is as long as the size given with it.
            unsafe {
                match *argument {
                    Argument::Range | Argument::Fault => match pointers.next().ok_or(mismatch)? {
                        Pointer::Svm(address) => slot.change(Slot::Address(address), || {
                            set.had_address[index as usize] = true;
                            call!(api.clSetKernelArgSVMPointer(kernel, index, address))
                        }),
                        Pointer::Buffer(buffer) => {
                            slot.change(Slot::Unknown, || set_buffer(api, kernel, index, buffer))
                        }
                        Pointer::View(view) => {
                            slot.change(Slot::View(view.addr()), || set_buffer(api, kernel, index, view))
                        }
                    },
                    Argument::Value(size) => {
                        let value = values.split_off(..size as usize).ok_or(mismatch)?;
                        slot.change(Slot::of_value(value), || set_value(api, kernel, index, value))
                    }
                    // OpenCL refuses a size of 0.
                    Argument::Local(bytes) => slot.change(Slot::Local(bytes), || {
                        call!(api.clSetKernelArg(kernel, index, bytes.max(1) as usize, null()))
                    }),
                    Argument::Count(_) => Ok(()),
                }?;
            }
        }
        // Otherwise an earlier launch's argument would stand in for a missing one.
        if slots.next().is_some() {
            return Err(mismatch);
        }
        let group = geometry.group.map(|group| group.map(|size| size as usize));
        let group = group.as_ref().map_or(null(), |group| group.as_ptr());
        let (dimensions, items) = (u32::from(geometry.dimensions), geometry.items.as_ptr());
        let offset = if geometry.offset == [0; 3] { null() } else { geometry.offset.as_ptr() };
        let enqueue = |waits: &[Handle], event| {
            let (count, list) = (waits.len() as u32, if waits.is_empty() { null() } else { waits.as_ptr() });
            // SAFETY: the caller's promise; every argument is set, and the lock is still held.
            unsafe {
                call!(api.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, items, group, count, list, event))
            }
        };
        match &self.history {
            // SAFETY: the caller's promise, and a launch leaves its event.
            Some(history) => unsafe { history.lock().launch(api, queue, geometry, event, enqueue) },
            None => enqueue(&[], event),
        }
    }
}

impl Pointer {
    fn is_null(self) -> bool {
        matches!(self, Self::Buffer(buffer) if buffer.is_null())
    }
}

impl SetArguments {
    fn new(object: Object, parameters: usize) -> Self {
        Self { object, slots: vec![Slot::Unknown; parameters], had_address: vec![false; parameters], epoch: 0 }
    }

    /// NVIDIA's driver has no way to make null a parameter that has held an SVM pointer, so that takes a new object.
    #[cold]
    fn allow_nulls(
        &mut self,
        api: &Api,
        program: &Object,
        arguments: &Arguments,
        pointers: impl Iterator<Item = Pointer>,
    ) -> ClResult {
        let parameters = arguments.list.iter().filter(|argument| !matches!(argument, Argument::Count(_)));
        let ranges = parameters.zip(&self.had_address).filter(|(argument, _)| **argument == Argument::Range);
        if ranges.zip(pointers).any(|((_, had_address), pointer)| *had_address && pointer.is_null()) {
            *self = self.blank_copy(api, program)?;
        }
        Ok(())
    }

    /// A new object of the same kernel.
    #[cold]
    fn blank_copy(&self, api: &Api, program: &Object) -> ClResult<Self> {
        let old = self.object.raw();
        // SAFETY: both objects are live, and the driver ends the name with a NUL.
        let object = unsafe {
            let name: Vec<u8> = info!(values, api.clGetKernelInfo(old, CL_KERNEL_FUNCTION_NAME))?;
            create!(api.clCreateKernel(program.raw(), name.as_ptr().cast()), clReleaseKernel)
        };
        Ok(Self::new(object?, self.slots.len()))
    }
}

impl Slot {
    fn of_value(value: &[u8]) -> Self {
        let mut bytes = [0; 16];
        let Some(start) = bytes.get_mut(..value.len()) else { return Self::Unknown };
        start.copy_from_slice(value);
        Self::Value(value.len() as u8, bytes)
    }

    #[inline]
    fn change(&mut self, wanted: Self, set: impl FnOnce() -> ClResult) -> ClResult {
        if *self != wanted || wanted == Self::Unknown {
            *self = Self::Unknown;
            set()?;
            *self = wanted;
        }
        Ok(())
    }
}

/// # Safety
/// No other thread uses the kernel, and the buffer is live or null.
unsafe fn set_buffer(api: &Api, kernel: Handle, index: u32, buffer: Handle) -> ClResult {
    // SAFETY: the caller's promise.
    unsafe { call!(api.clSetKernelArg(kernel, index, size_of::<Handle>(), (&raw const buffer).cast())) }
}

/// A C caller would point at a variable of the parameter's type, so a driver may read it with aligned loads.
///
/// # Safety
/// No other thread uses the kernel.
unsafe fn set_value(api: &Api, kernel: Handle, index: u32, value: &[u8]) -> ClResult {
    /// The largest built-in type, `long16`.
    #[repr(align(128))]
    struct Aligned([u8; 128]);
    let mut aligned = Aligned([0; 128]);
    let value = aligned.0.get_mut(..value.len()).map_or(value, |copy| {
        copy.copy_from_slice(value);
        copy
    });
    // SAFETY: the caller's promise; the driver copies the value before it returns.
    unsafe { call!(api.clSetKernelArg(kernel, index, value.len(), value.as_ptr().cast())) }
}
