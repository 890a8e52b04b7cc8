//! One OpenCL device: what its lanes and programs share, its memory, and what its errors mean.

use std::collections::HashMap;
use std::ptr::{NonNull, null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use opencl_sys::*;
use parking_lot::Mutex;

use super::api::{Api, ClResult, Failure, Handle, NVIDIA_FAULT, Object, call, check};
use super::buffers;
use super::context::{Family, Session};
use super::downloads::Downloads;
use super::facts::{ALIGNMENT, Facts, Memory};
use super::faults::DeviceFaults;
use super::markers::Markers;
use crate::backend::{Allocation, Description, Function, Region};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Device {
    pub api: &'static Api,
    pub description: Description,
    pub facts: Facts,
    pub markers: Markers,
    /// Held from ordering a command on buffers until its use of them is noted.
    pub buffer_order: Mutex<()>,
    pub downloads: Downloads,
    pub faults: DeviceFaults,
    pub pitched_kernel: OnceLock<Function>,
    pub fill_kernel: OnceLock<Function>,
    /// Whether a program that may call `printf` has ever been built.
    pub prints: AtomicBool,
    /// The buffers behind `OwnPinned` memory, by the address that was handed out, with the address that was mapped.
    pinned: Mutex<HashMap<usize, (Object, usize)>>,
    session: OnceLock<Session>,
    family: Arc<Family>,
}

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
            pitched_kernel: OnceLock::new(),
            fill_kernel: OnceLock::new(),
            prints: AtomicBool::new(false),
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

    /// Intel's CPU driver leaves what kernels print in the C library's buffer.
    #[inline]
    pub fn flush_printed(&self) {
        if self.prints.load(Relaxed) {
            crate::sys::flush_c_output();
        }
    }

    /// A `cl_mem` that holds a region, and where the region starts in it.
    ///
    /// # Safety
    /// The region lies in a live allocation of this device.
    pub unsafe fn buffer_of(&self, region: &Region) -> Result<(Handle, usize)> {
        let (buffer, start) = match self.facts.uses_svm() {
            true => self.session()?.context.svm.alias(region.allocation).map_err(|failure| self.error(failure))?,
            // SAFETY: the caller's promise.
            false => (unsafe { buffers::handle(region) }, 0),
        };
        Ok((buffer, start + region.offset))
    }

    pub fn has_pinned(&self, allocation: Allocation) -> bool {
        self.pinned.lock().contains_key(&allocation.0)
    }

    /// A mapped buffer is the only pinned memory that OpenCL offers.
    fn map_pinned(&self, session: &Session, bytes: usize) -> ClResult<*mut u8> {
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

// As the methods of `Driver` that have these names.
impl Device {
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let session = self.session_to_allocate(bytes)?;
        match self.facts.memory {
            Memory::Buffers => buffers::allocate(self.api, &self.facts, session, bytes),
            Memory::CoarseSvm | Memory::FineSvm => {
                session.context.svm.allocate_on_device(&self.facts, &session.queue, bytes)
            }
        }
        .map_err(|failure| self.allocation_error(failure, bytes))
    }

    pub unsafe fn free(&self, allocation: Allocation) {
        let Some(session) = self.session.get() else { return };
        // SAFETY: `allocate` made it in the same way, and the caller says that nothing uses it.
        unsafe {
            match self.facts.memory {
                Memory::Buffers => buffers::free(allocation),
                Memory::CoarseSvm | Memory::FineSvm => session.context.svm.free(&self.facts, allocation.0),
            }
        }
    }

    pub fn allocate_host(&self, bytes: usize) -> Result<NonNull<u8>> {
        let session = self.session_to_allocate(bytes)?;
        let memory = match self.facts.memory {
            Memory::FineSvm => session.context.svm.allocate(&self.facts, bytes),
            Memory::Buffers | Memory::CoarseSvm => self.map_pinned(session, bytes),
        };
        let memory = memory.map_err(|failure| self.allocation_error(failure, bytes))?;
        NonNull::new(memory).ok_or_else(|| Error::new(ErrorKind::Driver, "the driver mapped a buffer at address 0"))
    }

    pub unsafe fn free_host(&self, memory: NonNull<u8>) {
        let (api, address, Some(session)) = (self.api, memory.as_ptr() as usize, self.session.get()) else {
            return;
        };
        let pinned = self.pinned.lock().remove(&address);
        // SAFETY: `allocate_host` either mapped it or took it from SVM, and the caller says that nothing uses it.
        unsafe {
            let Some((buffer, mapped)) = pinned else { return session.context.svm.free(&self.facts, address) };
            // Only a lost device fails these, and the buffer is released all the same.
            let _ =
                call!(api.clEnqueueUnmapMemObject(session.queue.raw(), buffer.raw(), mapped, 0, null(), null_mut()))
                    .and_then(|()| call!(api.clFinish(session.queue.raw())));
        }
    }
}
