//! Whole pages of initialised host memory, pinned when a device first copies them.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use crate::backend::{Allocation, Driver, HostMemory};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Pages};

/// What chunks are aligned and rounded to. The system's own pages may be larger, but two chunks never share one that is
/// pinned, since only mappings of our own are.
pub(super) const PAGE: usize = 4096;

pub(super) struct HostChunk {
    /// What the allocator returned; the pages start `offset` bytes in.
    base: NonNull<u8>,
    offset: usize,
    len: usize,
    owner: Owner,
    /// Set once pinning has been tried: the driver that holds the pin, if it worked.
    pinner: OnceLock<Option<Arc<dyn Driver>>>,
}

enum Owner {
    Driver(Arc<dyn Driver>),
    System { _pages: Pages },
}

// SAFETY: a chunk only owns its memory. Who may touch which bytes is the planner's business, on any thread.
unsafe impl Send for HostChunk {}
// SAFETY: as above.
unsafe impl Sync for HostChunk {}

impl HostChunk {
    /// The driver's memory where it can give that much. A zero-copy device refuses larger buffers, so it never gets the
    /// ordinary memory that they fall back to.
    pub fn new(driver: Option<&Arc<dyn Driver>>, len: usize) -> Result<Self> {
        let from_driver = driver.filter(|driver| len as u64 + PAGE as u64 <= driver.description().max_allocation);
        let (base, owner) = match from_driver.map(|driver| (driver, driver.allocate_host(len + PAGE))) {
            Some((driver, Ok(base))) => (base, Owner::Driver(driver.clone())),
            // A lost device needs none of its memory, and the host must go on.
            Some((driver, Err(error)))
                if driver.description().host_memory == HostMemory::Shared && error.kind() != ErrorKind::DeviceLost =>
            {
                return Err(error);
            }
            _ => map_pages(len).map(|pages| (pages.start(), Owner::System { _pages: pages }))?,
        };
        let chunk = Self { base, offset: base.align_offset(PAGE), len, owner, pinner: OnceLock::new() };
        sys::ask_for_huge_pages(chunk.pages().as_ptr(), len);
        // SAFETY: the pages lie inside the allocation, which has one to spare for the alignment. What a CPU's driver
        // gives is the process's own heap.
        unsafe {
            match &chunk.owner {
                Owner::Driver(driver) if driver.description().is_cpu => sys::initialise_heap(chunk.pages(), len),
                Owner::Driver(_) => chunk.pages().write_bytes(0, len),
                Owner::System { .. } => {}
            }
        }
        Ok(chunk)
    }

    pub fn allocation(&self) -> Allocation {
        Allocation(self.base.as_ptr() as usize)
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    fn pages(&self) -> NonNull<u8> {
        // SAFETY: `offset` is less than a page, and is zero unless the allocation has one to spare.
        unsafe { self.base.add(self.offset) }
    }

    pub fn may_want_pinning(&self) -> bool {
        self.pinner.get().is_none()
    }

    pub fn pin_for(&self, driver: &Arc<dyn Driver>) {
        if driver.description().host_memory == HostMemory::Pinnable {
            self.pinner.get_or_init(|| {
                // SAFETY: `drop` unpins the pages before it frees them.
                let pinned = unsafe { driver.pin(self.pages(), self.len) };
                pinned
                    .inspect_err(|error| tracing::debug!("copying from unpinned memory: {error}"))
                    .ok()
                    .map(|()| driver.clone())
            });
        }
    }
}

fn map_pages(len: usize) -> Result<Pages> {
    Pages::new(len).map_err(|_| {
        Error::new(ErrorKind::OutOfMemory, format!("the operating system refused {len} bytes of host memory"))
    })
}

impl Drop for HostChunk {
    fn drop(&mut self) {
        // SAFETY: each call undoes one that made this chunk, and no storage, and so no operation, refers to it any more.
        unsafe {
            if let Some(Some(driver)) = self.pinner.get() {
                driver.unpin(self.pages());
            }
            if let Owner::Driver(driver) = &self.owner {
                driver.free_host(self.base);
            }
        }
    }
}
