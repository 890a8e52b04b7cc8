//! Memory as shared virtual memory: an allocation is its address.

use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};

use opencl_sys::*;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::api::{Api, ClResult, Failure, Handle, Id, Object, call, create};
use super::facts::{ALIGNMENT, Facts, Memory, PROVEN_FROM};
use super::slabs::{LARGEST_PIECE, SLAB_BYTES, Slabs};
use super::views::Views;
use crate::backend::{Allocation, Region};
use crate::optimisations::Optimisations;

/// The live allocations of a context.
pub(super) struct Allocations {
    api: &'static Api,
    /// It owns these, and so outlives them.
    context: Id,
    live: Mutex<HashMap<usize, Entry>>,
    slabs: Mutex<Slabs>,
    /// Locked before the others, if together with them.
    views: Mutex<Views>,
    frees: AtomicU64,
}

struct Entry {
    bytes: usize,
    alias: Option<Object>,
}

impl Allocations {
    pub fn new(api: &'static Api, context: Id) -> Self {
        let (live, slabs, views, frees) = Default::default();
        Self { api, context, live, slabs, views, frees }
    }

    /// While this stays the same, an address keeps its meaning.
    pub fn epoch(&self) -> u64 {
        self.frees.load(Ordering::Acquire)
    }

    pub fn allocate(&self, facts: &Facts, bytes: usize) -> ClResult<*mut u8> {
        let grain = if facts.memory == Memory::FineSvm { CL_MEM_SVM_FINE_GRAIN_BUFFER } else { 0 };
        // SAFETY: the context is live, and the driver checks the rest.
        let ask = || unsafe { self.api.clSVMAlloc(self.context.0, CL_MEM_READ_WRITE | grain, bytes, ALIGNMENT as u32) };
        let attempt = |_| if facts.remaps_freed_svm { crate::sys::mapping_far_away(bytes, ask) } else { ask() };
        // NVIDIA's driver now and then refuses even four bytes while other threads are busy.
        let memory = (0..4).map(attempt).find(|memory| !memory.is_null()).or_else(|| {
            let unused = self.slabs.lock().take_unused();
            // SAFETY: each came from here, and no piece of it is in use.
            unused.iter().for_each(|slab| unsafe { self.free(facts, *slab) });
            Some(attempt(0)).filter(|memory| !memory.is_null())
        });
        let memory = memory.ok_or(Failure { call: "clSVMAlloc", status: CL_MEM_OBJECT_ALLOCATION_FAILURE })?;
        self.live.lock().insert(memory as usize, Entry { bytes, alias: None });
        Ok(memory)
    }

    fn allocate_piece(&self, facts: &Facts, bytes: usize) -> ClResult<usize> {
        let piece = self.slabs.lock().take(bytes);
        if let Some(piece) = piece {
            return Ok(piece);
        }
        let slab = self.allocate(facts, SLAB_BYTES)? as usize;
        Ok(self.slabs.lock().take_from(slab, bytes))
    }

    pub fn allocate_on_device(&self, facts: &Facts, queue: &Object, bytes: usize) -> ClResult<Allocation> {
        let (api, queue) = (self.api, queue.raw());
        let address = if facts.svm_is_dear && bytes <= LARGEST_PIECE && Optimisations::for_backend().opencl_slabs {
            self.allocate_piece(facts, bytes)?
        } else {
            self.allocate(facts, bytes)? as usize
        };
        let (memory, zero) = (address as *mut u8, 0u8);
        // SAFETY: the memory is new, not null and `bytes` long, the host writes it only if it is fine-grained, and each
        // command ends before this does.
        unsafe {
            match (facts.is_cpu, facts.memory) {
                // This is the process's own heap, and a discarded range can be read before it is written.
                (true, Memory::FineSvm) => {
                    crate::sys::initialise_heap(std::ptr::NonNull::new_unchecked(memory), bytes);
                    Ok(())
                }
                (true, _) => call!(api.clEnqueueSVMMemFill(queue, address, &zero, 1, bytes, 0, null(), null_mut()))
                    .and_then(|()| call!(api.clFinish(queue))),
                (false, _) if bytes < PROVEN_FROM => Ok(()),
                (false, _) => {
                    let from = &raw const zero as usize;
                    call!(api.clEnqueueSVMMemcpy(queue, CL_TRUE, address, from, 1, 0, null(), null_mut()))
                }
            }
            .inspect_err(|_| self.free(facts, address))?;
        }
        Ok(Allocation(address))
    }

    /// # Safety
    /// `allocate` or `allocate_on_device` gave this address, and nothing uses the memory.
    pub unsafe fn free(&self, facts: &Facts, address: usize) {
        if self.slabs.lock().give_back(address) {
            return;
        }
        // Before its address, or the handle of its alias, can be given out again.
        self.frees.fetch_add(1, Ordering::AcqRel);
        // The alias must go before the memory under it.
        let entry = self.live.lock().remove(&address);
        entry.inspect(|entry| self.views.lock().forget(address..address + entry.bytes));
        // SAFETY: the caller's promise.
        let free = || unsafe { self.api.clSVMFree(self.context.0, address) };
        if facts.remaps_freed_svm { crate::sys::unmapping_far_away(free) } else { free() }
    }

    /// A buffer over the memory that holds an allocation, for libraries that take no pointers, and where the allocation
    /// starts in it. It lasts until the driver gets that memory back.
    pub fn alias(&self, allocation: Allocation) -> ClResult<(Handle, usize)> {
        let api = self.api;
        let whole = self.slabs.lock().slab_of(allocation.0).unwrap_or(allocation.0);
        let (mut live, start) = (self.live.lock(), allocation.0 - whole);
        let entry = live.get_mut(&whole).ok_or(Failure { call: "clCreateBuffer", status: CL_INVALID_HOST_PTR })?;
        if let Some(alias) = &entry.alias {
            return Ok((alias.raw(), start));
        }
        let (flags, memory) = (CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, whole as Handle);
        // SAFETY: given the start and size of an SVM allocation, the driver uses that very memory.
        let alias =
            unsafe { create!(api.clCreateBuffer(self.context.0, flags, entry.bytes, memory), clReleaseMemObject) }?;
        Ok((entry.alias.insert(alias).raw(), start))
    }

    /// A view for each region of a launch, if all have one. Each lasts as long as its allocation.
    pub fn views_of(&self, regions: &[Region]) -> Option<SmallVec<[Handle; 8]>> {
        let mut views = self.views.lock();
        // Every region is looked up, so that each counts this launch.
        let look_up = |region: &Region| views.of(region, || self.make_view(region.allocation));
        regions.iter().map(look_up).collect::<SmallVec<[_; 8]>>().into_iter().collect()
    }

    #[cold]
    fn make_view(&self, allocation: Allocation) -> Option<Handle> {
        let (api, (whole, start)) = (self.api, self.alias(allocation).ok()?);
        let mut slabs = self.slabs.lock();
        let Some((slab, bytes)) = slabs.piece_at(allocation.0) else { return Some(whole) };
        // A piece's view is a sub-buffer, which that driver can crash in releasing.
        if !slabs.keep(slab) {
            return None;
        }
        // SAFETY: the piece lies inside the slab's buffer, which now lasts for ever, and the driver checks its alignment.
        let view = unsafe {
            create!(api.clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &[start, bytes]), clReleaseMemObject)
        };
        view.ok().map(|view| view.into_raw())
    }
}
