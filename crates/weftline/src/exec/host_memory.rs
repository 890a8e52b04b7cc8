//! Whole pages of initialised host memory, pinned when a device first copies them.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::backend::{Allocation, Driver, HostMemory};
use crate::error::{Error, ErrorKind, Result};

pub(super) const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

pub(super) struct HostChunk {
    /// What the allocator returned; the pages start `offset` bytes in.
    base: NonNull<u8>,
    offset: usize,
    len: usize,
    /// The driver that it came from, if not the operating system.
    owner: Option<Arc<dyn Driver>>,
    /// Set once pinning has been tried: the driver that holds the pin, if it worked.
    pinner: OnceLock<Option<Arc<dyn Driver>>>,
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
        let owned = from_driver.map(|driver| (driver.description().host_memory, driver.allocate_host(len + PAGE)));
        let (base, owner) = match owned {
            Some((_, Ok(base))) => (base, from_driver.cloned()),
            // A lost device needs none of its memory, and the host must go on.
            Some((HostMemory::Shared, Err(error))) if error.kind() != ErrorKind::DeviceLost => return Err(error),
            _ => (map_pages(len)?, None),
        };
        let chunk = Self { base, offset: base.align_offset(PAGE), len, owner, pinner: OnceLock::new() };
        if len >= HUGE_PAGE {
            // SAFETY: the pages are ours, and this advice changes no contents. It may be refused, at no cost but speed.
            let _ = unsafe { mm::madvise(chunk.pages().as_ptr().cast(), len, Advice::LinuxHugepage) };
        }
        if chunk.owner.is_some() {
            // SAFETY: the pages lie inside the allocation, which has one to spare for the alignment.
            unsafe { chunk.pages().write_bytes(0, len) };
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

fn map_pages(len: usize) -> Result<NonNull<u8>> {
    // SAFETY: a new private mapping, at an address that the kernel picks, disturbs nothing.
    let mapped =
        unsafe { mm::mmap_anonymous(std::ptr::null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) };
    let refused =
        || Error::new(ErrorKind::OutOfMemory, format!("the operating system refused {len} bytes of host memory"));
    mapped.ok().and_then(|start| NonNull::new(start.cast())).ok_or_else(refused)
}

impl Drop for HostChunk {
    fn drop(&mut self) {
        // SAFETY: each call undoes one that made this chunk, and no storage, and so no operation, refers to it any more.
        unsafe {
            if let Some(Some(driver)) = self.pinner.get() {
                driver.unpin(self.pages());
            }
            match &self.owner {
                Some(driver) => driver.free_host(self.base),
                None => _ = mm::munmap(self.base.as_ptr().cast(), self.len),
            }
        }
    }
}
