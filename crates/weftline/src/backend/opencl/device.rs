//! One OpenCL device as a [`Driver`].

use std::collections::HashMap;
use std::ops::Range;
use std::ptr::{NonNull, null, null_mut};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use opencl_sys::*;
use parking_lot::Mutex;
use weftline_launch::Limits;

use super::api::{Api, CreateWithIl, Failure, Id, NVIDIA_FAULT, Object, Outcome, call, check};
use super::context::{Context, Family};
use super::downloads::Downloads;
use super::faults::{DeviceFaults, Records};
use super::lane::OpenClLane;
use super::markers::{Markers, Waiting};
use super::{buffers, program, svm};
use crate::backend::cache::DiskCache;
use crate::backend::{Allocation, Description, Driver, Function, Lane, Marker, Source};
use crate::error::{Error, ErrorKind, Result};

/// What a device's allocations are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Buffers,
    CoarseSvm,
    FineSvm,
}

/// What only this back end needs to know of a device.
pub(super) struct Facts {
    pub id: Id,
    pub memory: Memory,
    pub fault_records: Records,
    /// Those that hold for every kernel.
    pub limits: Limits,
    pub create_with_il: Option<CreateWithIl>,
    /// `None` where sub-buffers must not be used.
    pub sub_buffer_alignment: Option<usize>,
    pub max_parameter_bytes: usize,
    /// Whether its launches need the care that `widening` describes.
    pub miscounts_launches: bool,
    pub waiting: Waiting,
    /// Whether small allocations come from `slabs`.
    pub svm_is_dear: bool,
    /// Whether launches are given `views` where they can be.
    pub pointers_are_dear: bool,
    /// NVIDIA's driver says 256 for kernels that run in groups of 1024, so only a launch finds the true limit.
    pub understates_group_limit: bool,
    /// Whether a timed lane needs the two queues that `queues` describes.
    pub profiling_is_dear: bool,
    /// Whether its uploads need the care that `downloads` describes.
    pub reads_uploads_early: bool,
    /// Whether the driver is a checker, which logs each call that it refuses as a fault of the program.
    pub reports_refusals: bool,
    /// Everything that a binary depends on, beside its source and options.
    pub compiler: String,
}

impl Facts {
    pub fn has_sub_buffer_at(&self, offset: usize) -> bool {
        self.sub_buffer_alignment.is_some_and(|alignment| offset.is_multiple_of(alignment))
    }
}

pub(super) struct Device {
    pub api: &'static Api,
    pub description: Description,
    pub facts: Facts,
    pub markers: Markers,
    /// Held from ordering a command on buffers until its use of them is noted.
    pub buffer_order: Mutex<()>,
    pub downloads: Downloads,
    pub faults: DeviceFaults,
    pub pitched_copy: OnceLock<Function>,
    /// The buffers behind `OwnPinned` memory, by the address that was handed out, with the address that was mapped.
    pinned: Mutex<HashMap<usize, (Object, usize)>>,
    session: OnceLock<Session>,
    family: Arc<Family>,
}

/// What a device has once it is in use.
pub(super) struct Session {
    /// For the back end's own short commands, which must not wait behind a lane's.
    pub queue: Object,
    pub context: Arc<Context>,
}

/// A driver may find memory only on its first use, when it is too late to evict, so an allocation of this size is used
/// at once. That waits for the device, which is not worth it for the small ones that seldom fill it.
pub(super) const PROVEN_FROM: usize = 64 << 20;

/// The alignment that [`Driver`] promises.
pub(super) const ALIGNMENT: usize = 128;

impl Device {
    pub fn new(api: &'static Api, description: Description, facts: Facts, family: Arc<Family>) -> Self {
        Self {
            api,
            markers: Markers::new(api, facts.waiting),
            description,
            facts,
            buffer_order: Mutex::new(()),
            downloads: Downloads::default(),
            faults: DeviceFaults::default(),
            pitched_copy: OnceLock::new(),
            pinned: Mutex::default(),
            session: OnceLock::new(),
            family,
        }
    }

    pub fn session(&self) -> Result<&Session> {
        if let Some(session) = self.session.get() {
            return Ok(session);
        }
        let refused = |failure: Failure| failure.into_error(ErrorKind::Driver);
        let context = self.family.context(self.api).map_err(refused)?;
        let queue = context.new_queue(self.api, self.facts.id, false).map_err(refused)?;
        Ok(self.session.get_or_init(|| Session { queue, context }))
    }

    #[cold]
    pub fn error(&self, failure: Failure) -> Error {
        failure.into_error(match failure.status {
            // NVIDIA's driver calls every queue invalid after a fault.
            NVIDIA_FAULT | CL_INVALID_COMMAND_QUEUE => ErrorKind::DeviceLost,
            CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST | CL_DEVICE_NOT_AVAILABLE => ErrorKind::DeviceLost,
            CL_OUT_OF_RESOURCES | CL_MEM_OBJECT_ALLOCATION_FAILURE if self.is_lost() => ErrorKind::DeviceLost,
            CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => ErrorKind::OutOfMemory,
            _ => ErrorKind::Driver,
        })
    }

    /// The session, unless the size is one that the device can never give.
    fn session_to_allocate(&self, bytes: usize) -> Result<&Session> {
        let limit = self.description.max_allocation;
        if bytes as u64 > limit {
            let message = format!("allocating {bytes} bytes: the device's largest allocation is {limit}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        self.session()
    }

    /// Drivers refuse memory with several codes.
    #[cold]
    fn allocation_error(&self, failure: Failure, bytes: usize) -> Error {
        let is_lost = self.error(failure).kind() == ErrorKind::DeviceLost;
        let kind = if is_lost { ErrorKind::DeviceLost } else { ErrorKind::OutOfMemory };
        failure.into_error(kind).about(format_args!("allocating {bytes} bytes"))
    }

    /// `CL_OUT_OF_RESOURCES` means either a command that asks too much or an earlier fault. After a fault, even the
    /// least of commands fails.
    fn is_lost(&self) -> bool {
        let Some(session) = self.session.get() else { return false };
        let probe = session.context.new_buffer(self.api, CL_MEM_READ_WRITE, 1);
        let outcome = probe.and_then(|buffer| buffers::touch(self.api, session, &buffer));
        matches!(outcome, Err(Failure { status: CL_OUT_OF_RESOURCES | NVIDIA_FAULT | CL_INVALID_COMMAND_QUEUE, .. }))
    }

    pub fn has_pinned(&self, allocation: Allocation) -> bool {
        self.pinned.lock().contains_key(&allocation.0)
    }

    /// A mapped buffer is the only pinned memory that OpenCL offers.
    fn map_pinned(&self, session: &Session, bytes: usize) -> Outcome<*mut u8> {
        // No alignment is promised for a mapping, so there is room to align it.
        let (api, bytes) = (self.api, bytes.saturating_add(ALIGNMENT));
        let buffer = session.context.new_buffer(api, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes)?;
        let (queue, access, mut status) = (session.queue.raw(), CL_MAP_WRITE_INVALIDATE_REGION, 0);
        // SAFETY: the range is the whole buffer, which nothing else knows.
        let mapped = unsafe {
            api.clEnqueueMapBuffer(queue, buffer.raw(), CL_TRUE, access, 0, bytes, 0, null(), null_mut(), &mut status)
        };
        check("clEnqueueMapBuffer", status)?;
        let memory = mapped.map_addr(|address| address.next_multiple_of(ALIGNMENT));
        self.pinned.lock().insert(memory as usize, (buffer, mapped as usize));
        Ok(memory)
    }
}

pub(super) struct OpenClDriver(pub Arc<Device>);

impl Driver for OpenClDriver {
    fn description(&self) -> &Description {
        &self.0.description
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let (device, session) = (&*self.0, self.0.session_to_allocate(bytes)?);
        match device.facts.memory {
            Memory::Buffers => buffers::allocate(device, session, bytes),
            Memory::CoarseSvm | Memory::FineSvm => svm::allocate_on_device(device, session, bytes),
        }
        .map_err(|failure| device.allocation_error(failure, bytes))
    }

    unsafe fn free(&self, allocation: Allocation) {
        let (device, Some(session)) = (&*self.0, self.0.session.get()) else { return };
        // SAFETY: `allocate` made it in the same way, and the caller says that nothing uses it.
        unsafe {
            match device.facts.memory {
                Memory::Buffers => buffers::free(allocation),
                Memory::CoarseSvm | Memory::FineSvm => svm::free(device.api, &session.context, allocation.0),
            }
        }
    }

    fn allocate_host(&self, bytes: usize) -> Result<NonNull<u8>> {
        let (device, session) = (&*self.0, self.0.session_to_allocate(bytes)?);
        let memory = match device.facts.memory {
            Memory::FineSvm => svm::allocate(device, &session.context, bytes),
            Memory::Buffers | Memory::CoarseSvm => device.map_pinned(session, bytes),
        };
        let memory = memory.map_err(|failure| device.allocation_error(failure, bytes))?;
        NonNull::new(memory).ok_or_else(|| Error::new(ErrorKind::Driver, "the driver mapped a buffer at address 0"))
    }

    unsafe fn free_host(&self, memory: NonNull<u8>) {
        let (api, address, Some(session)) = (self.0.api, memory.as_ptr() as usize, self.0.session.get()) else {
            return;
        };
        let pinned = self.0.pinned.lock().remove(&address);
        // SAFETY: `allocate_host` either mapped it or took it from SVM, and the caller says that nothing uses it.
        unsafe {
            let Some((buffer, mapped)) = pinned else { return svm::free(api, &session.context, address) };
            // Only a lost device fails these, and the buffer is released all the same.
            let _ =
                call!(api.clEnqueueUnmapMemObject(session.queue.raw(), buffer.raw(), mapped, 0, null(), null_mut()))
                    .and_then(|()| call!(api.clFinish(session.queue.raw())));
        }
    }

    fn build(&self, source: &Source, cache: &DiskCache) -> Result<Function> {
        program::build(&self.0, source, cache)
    }

    fn new_lane(&self, timed: bool) -> Result<Box<dyn Lane>> {
        Ok(Box::new(OpenClLane::new(self.0.clone(), timed)?))
    }

    fn is_reached(&self, marker: Marker) -> Result<bool> {
        self.0.markers.is_reached(marker)
    }

    fn wait(&self, marker: Marker) -> Result<()> {
        self.0.markers.wait(marker)
    }

    fn times(&self, marker: Marker) -> Option<Range<Instant>> {
        self.0.markers.times(marker)
    }

    unsafe fn release(&self, marker: Marker) {
        // SAFETY: the caller's promise.
        unsafe { self.0.markers.release(marker) }
    }
}
