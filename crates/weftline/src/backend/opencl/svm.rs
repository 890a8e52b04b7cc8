//! Memory as shared virtual memory: an allocation is its address.

use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};

use opencl_sys::*;
use parking_lot::Mutex;

use super::api::{Api, Failure, Handle, Object, Outcome, call, create};
use super::context::Context;
use super::device::{ALIGNMENT, Device, Memory, PROVEN_FROM, Session};
use super::slabs::{LARGEST_PIECE, SLAB_BYTES, Slabs};
use super::views::Views;
use crate::backend::Allocation;

/// The live allocations of a context.
#[derive(Default)]
pub(super) struct Allocations {
    live: Mutex<HashMap<usize, Entry>>,
    pub slabs: Mutex<Slabs>,
    /// Locked before the others, if together with them.
    pub views: Mutex<Views>,
    frees: AtomicU64,
}

struct Entry {
    bytes: usize,
    alias: Option<Object>,
}

impl Allocations {
    /// While this stays the same, an address keeps its meaning.
    pub fn epoch(&self) -> u64 {
        self.frees.load(Ordering::Acquire)
    }
}

pub(super) fn allocate(device: &Device, context: &Context, bytes: usize) -> Outcome<*mut u8> {
    let grain = if device.facts.memory == Memory::FineSvm { CL_MEM_SVM_FINE_GRAIN_BUFFER } else { 0 };
    // SAFETY: the context is live, and the driver checks the rest.
    let attempt =
        |_| unsafe { device.api.clSVMAlloc(context.raw(), CL_MEM_READ_WRITE | grain, bytes, ALIGNMENT as u32) };
    // NVIDIA's driver now and then refuses even four bytes while other threads are busy.
    let memory = (0..4).map(attempt).find(|memory| !memory.is_null()).or_else(|| {
        let unused = context.svm.slabs.lock().take_unused();
        // SAFETY: each came from here, and no piece of it is in use.
        unused.iter().for_each(|slab| unsafe { free(device.api, context, *slab) });
        Some(attempt(0)).filter(|memory| !memory.is_null())
    });
    let memory = memory.ok_or(Failure { call: "clSVMAlloc", status: CL_MEM_OBJECT_ALLOCATION_FAILURE })?;
    context.svm.live.lock().insert(memory as usize, Entry { bytes, alias: None });
    Ok(memory)
}

fn allocate_piece(device: &Device, context: &Context, bytes: usize) -> Outcome<usize> {
    let piece = context.svm.slabs.lock().take(bytes);
    if let Some(piece) = piece {
        return Ok(piece);
    }
    let slab = allocate(device, context, SLAB_BYTES)? as usize;
    Ok(context.svm.slabs.lock().take_from(slab, bytes))
}

pub(super) fn allocate_on_device(device: &Device, session: &Session, bytes: usize) -> Outcome<Allocation> {
    let (api, queue) = (device.api, session.queue.raw());
    let address = if device.facts.svm_is_dear && bytes <= LARGEST_PIECE {
        allocate_piece(device, &session.context, bytes)?
    } else {
        allocate(device, &session.context, bytes)? as usize
    };
    let (memory, zero) = (address as *mut u8, 0u8);
    // SAFETY: the memory is new and `bytes` long, the host writes it only if it is fine-grained, and each command ends
    // before this does.
    unsafe {
        match (device.description.is_cpu, device.facts.memory) {
            // This is the process's own heap, and a discarded range can be read before it is written.
            (true, Memory::FineSvm) => {
                memory.write_bytes(0, bytes);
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
        .inspect_err(|_| free(api, &session.context, address))?;
    }
    Ok(Allocation(address))
}

/// # Safety
/// `allocate` or `allocate_on_device` gave this address for this context, and nothing uses the memory.
pub(super) unsafe fn free(api: &Api, context: &Context, address: usize) {
    if context.svm.slabs.lock().give_back(address) {
        return;
    }
    // Before its address, or the handle of its alias, can be given out again.
    context.svm.frees.fetch_add(1, Ordering::AcqRel);
    // The alias must go before the memory under it.
    let entry = context.svm.live.lock().remove(&address);
    entry.inspect(|entry| context.svm.views.lock().forget(address..address + entry.bytes));
    // SAFETY: the caller's promise.
    unsafe { api.clSVMFree(context.raw(), address) };
}

/// A buffer over the memory that holds an allocation, for libraries that take no pointers, and where the allocation
/// starts in it. It lasts until the driver gets that memory back.
pub(super) fn alias(api: &Api, context: &Context, allocation: Allocation) -> Outcome<(Handle, usize)> {
    let whole = context.svm.slabs.lock().slab_of(allocation.0).unwrap_or(allocation.0);
    let (mut live, start) = (context.svm.live.lock(), allocation.0 - whole);
    let entry = live.get_mut(&whole).ok_or(Failure { call: "clCreateBuffer", status: CL_INVALID_HOST_PTR })?;
    if let Some(alias) = &entry.alias {
        return Ok((alias.raw(), start));
    }
    let (flags, memory) = (CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, whole as Handle);
    // SAFETY: given the start and size of an SVM allocation, the driver uses that very memory.
    let alias = unsafe { create!(api.clCreateBuffer(context.raw(), flags, entry.bytes, memory), clReleaseMemObject) }?;
    Ok((entry.alias.insert(alias).raw(), start))
}
