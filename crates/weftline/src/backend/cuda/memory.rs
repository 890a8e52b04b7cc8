//! Device memory. It comes from a stream-ordered pool where the device has them, because `cuMemFree` waits for every
//! running kernel.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::api::{Handle, Location, PoolProperties, call, get};
use super::constants::{ALLOCATION_TYPE_PINNED, POOL_RELEASE_THRESHOLD};
use super::context::{Primary, Purpose};
use crate::error::{ErrorKind, Result};

/// Every method needs the context to be current.
pub(super) struct Memory {
    primary: Primary,
    /// Our own, so that the settings of the device's default pool stay the user's.
    pool: Option<Handle>,
    /// Only allocations and frees are sent here, so waiting for it is short.
    stream: Handle,
    /// Live allocations and lanes. When the last goes, the pool's memory goes back to other processes.
    users: AtomicUsize,
}

impl Memory {
    pub fn new(primary: Primary, has_pools: bool) -> Result<Self> {
        let (api, location) = (primary.api, Location::device(primary.device));
        let properties =
            PoolProperties { allocation_type: ALLOCATION_TYPE_PINNED, handle_types: 0, location, unused: [0; 9] };
        // SAFETY: the properties and the threshold have the types that the driver reads.
        let pool = has_pools.then(|| unsafe {
            let pool = get!(api.cuMemPoolCreate(&properties))?;
            // Otherwise each wait for the stream would hand the free memory back.
            call!(api.cuMemPoolSetAttribute(pool, POOL_RELEASE_THRESHOLD, &u64::MAX)).map(|()| pool)
        });
        let (pool, stream) = (pool.transpose()?, primary.new_stream(Purpose::Service)?);
        Ok(Self { primary, pool, stream, users: AtomicUsize::new(0) })
    }

    pub fn allocate(&self, bytes: usize) -> Result<usize> {
        let address = self.try_allocate(bytes).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            self.trim();
            self.try_allocate(bytes)
        })?;
        self.add_user();
        Ok(address)
    }

    fn try_allocate(&self, bytes: usize) -> Result<usize> {
        let api = self.primary.api;
        // SAFETY: the pool and the stream are never destroyed.
        unsafe {
            let Some(pool) = self.pool else { return get!(api.cuMemAlloc_v2(bytes)) };
            let address = get!(api.cuMemAllocFromPoolAsync(bytes, pool, self.stream))?;
            // Other streams may use it only once this one has reached the allocation.
            call!(api.cuStreamSynchronize(self.stream)).map(|()| address)
        }
    }

    /// # Safety
    /// `allocate` gave this address, and no unfinished command uses the memory.
    pub unsafe fn free(&self, address: usize) {
        let api = self.primary.api;
        // SAFETY: the caller's promise. Only a lost device refuses.
        unsafe {
            if self.pool.is_some() { api.cuMemFreeAsync(address, self.stream) } else { api.cuMemFree_v2(address) }
        };
        self.remove_user();
    }

    pub fn add_user(&self) {
        self.users.fetch_add(1, Ordering::Relaxed);
    }

    pub fn remove_user(&self) {
        // The last user's trim must follow the frees that the others have sent.
        if self.users.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.trim();
        }
    }

    fn trim(&self) {
        let (api, Some(pool)) = (self.primary.api, self.pool) else { return };
        // SAFETY: the pool and the stream are never destroyed, and memory in use is left alone.
        unsafe {
            // A free counts only once the host has seen it finish.
            api.cuStreamSynchronize(self.stream);
            api.cuMemPoolTrimTo(pool, 0);
        }
    }
}
