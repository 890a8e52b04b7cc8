//! How fault records get from kernels to the host.
//!
//! Where a device can write host memory, its kernels report straight into the host's records. Elsewhere the records are
//! *collected*, once for all the launches before a marker. With shared virtual memory, that is one copy. Without it, each
//! record has to be a buffer of its own, so a kernel first gathers and clears them.

use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use opencl_sys::{CL_FALSE, CL_MEM_READ_WRITE};

use super::api::{Api, ClResult, Handle, Object, call};
use super::facts::Records;
use super::kernel::Pointer;
use crate::backend::cache::DiskCache;
use crate::backend::fault_records::{LaneRecords, PAGE_RECORDS, Page, PagePool, RECORD_BYTES, explainer};
use crate::backend::{Argument, Arguments, Code, Command, Driver, FaultReport, Function, Geometry, Launch, Source};
use crate::error::Result;

/// How many buffers one launch of the gathering kernel takes. Every device has room for 128 pointers.
const GATHERED: usize = 32;

/// What the lanes of a device share.
#[derive(Default)]
pub(super) struct DeviceFaults {
    pages: PagePool,
    gatherer: OnceLock<Arc<Function>>,
}

/// Consecutive records of one page, whose launches have been sent.
#[derive(Clone, Copy)]
struct Uncollected {
    page: Page,
    /// In bytes.
    offset: usize,
    count: usize,
}

/// The buffers of a lane without shared virtual memory.
struct Scratch {
    gather: Launch,
    /// The gathering kernel's arguments: the buffer that it fills, and then one for each record.
    buffers: Vec<Object>,
}

/// One lane's records.
pub(super) struct LaneFaults {
    api: &'static Api,
    place: Records,
    records: LaneRecords,
    uncollected: Option<Uncollected>,
    scratch: Option<Scratch>,
}

impl LaneFaults {
    pub fn new(api: &'static Api, place: Records) -> Self {
        Self { api, place, records: LaneRecords::default(), uncollected: None, scratch: None }
    }

    #[inline]
    pub fn has_uncollected(&self) -> bool {
        self.uncollected.is_some()
    }

    /// Whether the command takes a record that has to be collected.
    #[inline]
    pub fn will_collect(&self, command: &Command) -> bool {
        self.place != Records::OnHost && explainer(command).is_some()
    }

    /// Whether the records so far must be collected before another is taken.
    pub fn is_full(&self) -> bool {
        self.uncollected.is_some_and(|Uncollected { page, offset, count }| {
            offset / RECORD_BYTES + count == page.len || self.place == Records::InBuffers && count == GATHERED
        })
    }

    /// Takes a record for the call's command `index`, which is the next to be sent to `queue`. It must not be full.
    ///
    /// # Safety
    /// `queue` is the lane's live queue, and the other arguments are of its device.
    pub unsafe fn watch(
        &mut self,
        (driver, shared): (&dyn Driver, &DeviceFaults),
        new_buffer: impl Fn(u64, usize) -> Result<Object>,
        checked: impl Fn(ClResult) -> Result<()>,
        queue: Handle,
        (index, command): (usize, &Command),
    ) -> Result<Pointer> {
        let (api, place, zero) = (self.api, self.place, [0u8; 4]);
        let zero = zero.as_ptr().cast();
        if place == Records::InBuffers && self.scratch.is_none() {
            let zeroed = |records: usize| {
                let bytes = records * RECORD_BYTES;
                let buffer = new_buffer(CL_MEM_READ_WRITE, bytes)?;
                // SAFETY: the range is the whole buffer, and the driver copies the pattern before it returns.
                checked(unsafe {
                    call!(api.clEnqueueFillBuffer(queue, buffer.raw(), zero, 4, 0, bytes, 0, null(), null_mut()))
                })?;
                Ok(buffer)
            };
            let buffers = [GATHERED].into_iter().chain([1; GATHERED]).map(zeroed).collect::<Result<_>>()?;
            self.scratch = Some(Scratch { gather: shared.gather(driver)?, buffers });
        }
        let (page, offset) = self.records.reserve(1, || {
            let (lease, is_dirty) = shared.pages.lease(1, || new_page(driver, place))?;
            if is_dirty && place == Records::InSvm {
                // A copy, since NVIDIA's driver leaks with each fill.
                let (Page { host, device, .. }, bytes) = (lease.page, lease.page.len * RECORD_BYTES);
                // SAFETY: the page is this long and this lane's alone. Its host side is zeros until a later command of
                // this queue writes it.
                let cleared = unsafe {
                    call!(api.clEnqueueSVMMemcpy(queue, CL_FALSE, device, host, bytes, 0, null(), null_mut()))
                };
                // Back in the pool, the page would pass for a clean one.
                checked(cleared).inspect_err(|_| std::mem::forget(lease.clone()))?;
            }
            Ok(lease)
        })?;
        // SAFETY: this is the record just reserved.
        unsafe { self.records.watch(index, command, page.host + offset) };
        if place == Records::OnHost {
            return Ok(Pointer::Svm(page.host + offset));
        }
        let uncollected = self.uncollected.get_or_insert(Uncollected { page, offset, count: 0 });
        uncollected.count += 1;
        Ok(match &self.scratch {
            Some(scratch) => Pointer::Buffer(scratch.buffers[uncollected.count].raw()),
            None => Pointer::Svm(page.device + offset),
        })
    }

    /// The launch that has to come before `download`, if any, and its buffers.
    pub fn gathering(&self) -> Option<(&Launch, impl Iterator<Item = Pointer> + Clone)> {
        let Scratch { gather, buffers } = self.scratch.as_ref()?;
        Some((gather, buffers.iter().map(|buffer| Pointer::Buffer(buffer.raw()))))
    }

    /// Copies the uncollected records to the host.
    ///
    /// # Safety
    /// `queue` is the lane's live queue, and `event` is null or can be written.
    pub unsafe fn download(&mut self, queue: Handle, event: *mut Handle) -> ClResult {
        let (api, Some(Uncollected { page, offset, count })) = (self.api, self.uncollected.take()) else {
            return Ok(());
        };
        let (host, bytes) = (page.host + offset, count * RECORD_BYTES);
        // SAFETY: the records' reports keep the page until a marker behind this copy has been reached.
        unsafe {
            match self.scratch.as_ref().map(|scratch| scratch.buffers[0].raw()) {
                Some(from) => call!(api.clEnqueueReadBuffer(queue, from, CL_FALSE, 0, bytes, host, 0, null(), event)),
                None => {
                    call!(api.clEnqueueSVMMemcpy(queue, CL_FALSE, host, page.device + offset, bytes, 0, null(), event))
                }
            }
        }
    }

    pub fn take_report(&mut self) -> Option<Box<dyn FaultReport>> {
        self.records.take_report()
    }
}

fn new_page(driver: &dyn Driver, place: Records) -> Result<Page> {
    let bytes = PAGE_RECORDS * RECORD_BYTES;
    let host = driver.allocate_host(bytes)?;
    let device = (place == Records::InSvm).then(|| driver.allocate(bytes)).transpose();
    // SAFETY: nothing has used it.
    let device = device.inspect_err(|_| unsafe { driver.free_host(host) })?;
    Ok(Page { host: host.as_ptr() as usize, device: device.unwrap_or_default().0, len: PAGE_RECORDS })
}

impl DeviceFaults {
    /// One item moves each record to its place in the first buffer, and clears it. Built on first use.
    fn gather(&self, driver: &dyn Driver) -> Result<Launch> {
        let function = match self.gatherer.get() {
            Some(function) => function,
            None => {
                let parameters: String = (0..GATHERED).map(|index| format!(", global uint* record{index}")).collect();
                let moves: String = (0..GATHERED).map(|index| format!("move(record{index}, all, {index});")).collect();
                let words = RECORD_BYTES / 4;
                let text = format!(
                    "void move(global uint* record, global uint* all, int place) {{
                        for (int word = 0; word < {words}; word++) all[place * {words} + word] = record[word];
                        record[0] = 0;
                    }}
                    kernel void gather_faults(global uint* all{parameters}) {{ {moves} }}"
                );
                let source = Source::new("gather_faults", Code::OpenCl(text.into()), []);
                let function = Arc::new(driver.build(&source, &DiskCache::default())?);
                self.gatherer.get_or_init(|| function)
            }
        };
        Ok(Launch {
            function: function.clone(),
            geometry: Geometry::new([1; 3], Some([1; 3]), 1),
            arguments: Arguments {
                list: [Argument::Range; 1 + GATHERED].into_iter().collect(),
                ..Arguments::default()
            },
        })
    }
}
