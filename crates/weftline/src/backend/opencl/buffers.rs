//! Memory as `cl_mem` objects, for devices without SVM: an allocation is the address of a [`Buffer`].
//!
//! OpenCL leaves it undefined when one queue changes a buffer that another is using, even in another part. The layers
//! above order only overlapping ranges, so each buffer remembers its last users, and later commands wait for them.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl_sys::*;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::api::{Api, ClResult, Failure, Handle, Object, call, create};
use super::context::{Context, Session};
use super::facts::{Facts, PROVEN_FROM};
use super::markers::is_complete;
use crate::backend::{Allocation, Command, Region, Route, Work};

struct Buffer {
    object: Object,
    bytes: usize,
    /// At most one for each queue, since a queue is in order.
    uses: Mutex<SmallVec<[Use; 2]>>,
}

/// The last command of one queue on a buffer.
struct Use {
    queue: Arc<Object>,
    event: Object,
    /// Whether it, or an earlier one of that queue that may be unfinished, writes.
    writes: bool,
}

pub(super) fn allocate(api: &Api, facts: &Facts, session: &Session, bytes: usize) -> ClResult<Allocation> {
    let context = &session.context;
    let object = if facts.is_cpu {
        zeroed(api, context, bytes)?
    } else {
        let object = context.new_buffer(api, CL_MEM_READ_WRITE, bytes)?;
        if bytes >= PROVEN_FROM {
            touch(api, session, &object)?;
        }
        object
    };
    Ok(Allocation(Box::into_raw(Box::new(Buffer { object, bytes, uses: Mutex::default() })) as usize))
}

/// A CPU driver's memory is the process's own heap, and a discarded range can be read before it is written.
fn zeroed(api: &Api, context: &Context, bytes: usize) -> ClResult<Object> {
    // SAFETY: the zeros are as long as the buffer, and the driver has copied them when it returns.
    unsafe {
        let zeros = libc::calloc(bytes, 1);
        if zeros.is_null() {
            return Err(Failure { call: "calloc", status: CL_OUT_OF_HOST_MEMORY });
        }
        let flags = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
        let object = create!(api.clCreateBuffer(context.raw(), flags, bytes, zeros), clReleaseMemObject);
        libc::free(zeros);
        object
    }
}

/// Writes a new buffer's first byte, and waits for that.
pub(super) fn touch(api: &Api, session: &Session, buffer: &Object) -> ClResult {
    let (queue, zero) = (session.queue.raw(), 0u8);
    let from = &raw const zero as usize;
    // SAFETY: no buffer is empty, and the write blocks.
    unsafe {
        call!(api.clEnqueueWriteBuffer(queue, buffer.raw(), CL_TRUE, 0, 1, from, 0, null(), null_mut()))?;
        // A blocking write may return as soon as its source has been read.
        call!(api.clFinish(queue))
    }
}

/// # Safety
/// `allocate` made it, and it is not used again.
pub(super) unsafe fn free(allocation: Allocation) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(allocation.0 as *mut Buffer) });
}

/// # Safety
/// The region is empty or in a live allocation from `allocate`. The same holds for every function below.
unsafe fn buffer(region: &Region) -> Option<&Buffer> {
    // SAFETY: the caller's promise; an empty region's allocation is 0.
    unsafe { (region.allocation.0 as *const Buffer).as_ref() }
}

/// The whole `cl_mem` that holds a region; null for an empty one.
pub(super) unsafe fn handle(region: &Region) -> Handle {
    // SAFETY: the caller's promise.
    unsafe { buffer(region) }.map_or(null_mut(), |buffer| buffer.object.raw())
}

/// The buffers that a command uses, and whether it writes each.
unsafe fn used_by(command: &Command) -> impl Iterator<Item = (&Buffer, bool)> {
    command.regions.iter().enumerate().filter_map(|(index, region)| {
        if matches!((command.work.route(), index), (Some(Route::Up), 0) | (Some(Route::Down), 1)) {
            return None;
        }
        let writes = match command.work {
            Work::Nothing => return None,
            Work::Copy(_) | Work::CopyPitched(..) => index == 1,
            Work::Fill(_) | Work::FillPitched(..) => true,
            Work::Launch(_) | Work::Native(_) => region.written,
        };
        // SAFETY: the caller's promise; the host's side of a transfer was left out.
        Some((unsafe { buffer(region) }?, writes))
    })
}

/// Makes `queue` wait for the commands of other queues that this one may not run beside.
pub(super) unsafe fn order(api: &Api, queue: &Arc<Object>, command: &Command) -> ClResult {
    // SAFETY: the caller's promise, and each use holds a reference to its queue and its event.
    unsafe {
        for (buffer, writes) in used_by(command) {
            let mut uses = buffer.uses.lock();
            let conflicts = |other: &Use| !Arc::ptr_eq(&other.queue, queue) && (writes || other.writes);
            uses.retain(|other| !(conflicts(other) && matches!(is_complete(api, other.event.raw()), Ok(true))));
            for other in uses.iter().filter(|other| conflicts(other)) {
                call!(api.clFlush(other.queue.raw()))?;
                call!(api.clEnqueueBarrierWithWaitList(queue.raw(), 1, &other.event.raw(), null_mut()))?;
            }
        }
    }
    Ok(())
}

/// Notes that a command, which [`order`] has placed, ends with `event`.
pub(super) unsafe fn note(api: &Api, queue: &Arc<Object>, command: &Command, event: &Object) {
    // SAFETY: the caller's promise, and each new reference to the event gets an owner.
    unsafe {
        for (buffer, mut writes) in used_by(command) {
            let mut uses = buffer.uses.lock();
            if writes {
                // A writer has waited for all of them.
                uses.clear();
            } else if let Some(own) = uses.iter().position(|other| Arc::ptr_eq(&other.queue, queue)) {
                let earlier = uses.swap_remove(own);
                writes = earlier.writes && !matches!(is_complete(api, earlier.event.raw()), Ok(true));
            }
            api.clRetainEvent(event.raw());
            uses.push(Use { queue: queue.clone(), event: Object::new(event.raw(), api.clReleaseEvent), writes });
        }
    }
}

/// A `cl_mem` that starts where a launch's region does.
pub(super) enum View {
    /// The allocation itself, or null.
    Whole(Handle),
    Part(Object),
    /// A copy, for an offset that the device's sub-buffers cannot have.
    Bounce(Object),
}

impl View {
    /// Enqueues the copy into a bounce buffer. It is made for written regions too, as a kernel may write only part.
    /// `max_bytes` is the longest `cl_mem` that the parameter takes.
    pub unsafe fn of(
        (api, facts): (&Api, &Facts),
        context: &Context,
        queue: Handle,
        region: &Region,
        all: &[Region],
        max_bytes: u64,
    ) -> ClResult<Self> {
        let Region { offset, len, .. } = *region;
        // A buffer may not be used beside a sub-buffer of it, if either is written.
        let is_alone = all.iter().filter(|other| other.allocation == region.allocation).count() == 1;
        // SAFETY: the caller's promise, and the region lies inside its buffer.
        unsafe {
            let whole = handle(region);
            if len == 0
                || (offset == 0 && is_alone && buffer(region).is_some_and(|buffer| buffer.bytes as u64 <= max_bytes))
            {
                Ok(Self::Whole(whole))
            } else if facts.has_sub_buffer_at(offset) {
                create!(
                    api.clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &[offset, len]),
                    clReleaseMemObject
                )
                .map(Self::Part)
            } else {
                let bounce = context.new_buffer(api, CL_MEM_READ_WRITE, len)?;
                call!(api.clEnqueueCopyBuffer(queue, whole, bounce.raw(), offset, 0, len, 0, null(), null_mut()))?;
                Ok(Self::Bounce(bounce))
            }
        }
    }

    pub fn raw(&self) -> Handle {
        match self {
            Self::Whole(handle) => *handle,
            Self::Part(object) | Self::Bounce(object) => object.raw(),
        }
    }

    pub fn needs_copying_back(&self, region: &Region) -> bool {
        region.written && matches!(self, Self::Bounce(_))
    }

    pub unsafe fn copy_back(&self, api: &Api, queue: Handle, region: &Region) -> ClResult {
        let Region { offset, len, .. } = *region;
        // SAFETY: the caller's promise, and the bounce buffer is as long as the region.
        unsafe {
            call!(api.clEnqueueCopyBuffer(queue, self.raw(), handle(region), 0, offset, len, 0, null(), null_mut()))
        }
    }
}
