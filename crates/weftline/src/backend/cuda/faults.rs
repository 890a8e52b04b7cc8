//! How fault records get from kernels to the host.
//!
//! The nodes of a graph must name the same records at every launch, or each would have to be rewritten, and several
//! launches of a graph may be in flight. So kernels report into *scratch* records in device memory. A collecting kernel
//! follows each call, moves any fault to pinned host records that belong to that call alone, and clears the scratch.

use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use super::api::{Api, Handle, call, get};
use super::constants::PORTABLE_AND_MAPPED;
use crate::backend::fault_records::{LaneRecords, Lease, PAGE_RECORDS, Page, PagePool, RECORD_BYTES, explainer};
use crate::backend::{Command, FaultReport, Work};
use crate::error::Result;

/// A lone launch of up to so many items reports straight into host memory, which saves launching the collector. Each
/// item that faults then makes an atomic operation across the bus, which would take minutes over a large grid.
const DIRECT_ITEMS: usize = 4096;
const COLLECTOR_GROUP: usize = 128;

/// Item `i < count` moves `scratch[i]` to `host[i]`, if it holds a fault. It is PTX so that it needs no NVRTC.
const COLLECTOR: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry collect(.param .u64 scratch, .param .u64 host, .param .u32 count) {
    .reg .pred %skip;
    .reg .b32 %group, %size, %item, %count, %site;
    .reg .b64 %offset, %from, %to, %word;
    mov.u32 %group, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %item, %tid.x;
    mad.lo.u32 %item, %group, %size, %item;
    ld.param.u32 %count, [count];
    setp.ge.u32 %skip, %item, %count;
    @%skip ret;
    mul.wide.u32 %offset, %item, 24;
    ld.param.u64 %from, [scratch];
    add.u64 %from, %from, %offset;
    ld.u32 %site, [%from];
    setp.eq.u32 %skip, %site, 0;
    @%skip ret;
    ld.param.u64 %to, [host];
    add.u64 %to, %to, %offset;
    ld.u64 %word, [%from];
    st.u64 [%to], %word;
    ld.u64 %word, [%from+8];
    st.u64 [%to+8], %word;
    ld.u64 %word, [%from+16];
    st.u64 [%to+16], %word;
    mov.u64 %word, 0;
    st.u64 [%from], %word;
    ret;
}";
const _: () = assert!(RECORD_BYTES == 24);

/// What the lanes of a context share.
#[derive(Default)]
pub(super) struct ContextFaults {
    pages: PagePool,
    /// Loaded on first use, and never unloaded.
    collector: OnceLock<Handle>,
}

/// A run of scratch records, and the host records that they are to be collected into.
pub(super) struct Collection {
    collector: Handle,
    scratch: usize,
    host: usize,
    count: usize,
}

/// One lane's records. Every method needs the context to be current.
pub(super) struct LaneFaults {
    api: &'static Api,
    stream: Handle,
    shared: &'static ContextFaults,
    records: LaneRecords,
    /// For lone launches and batches; a recorded graph has its own, since it moves from lane to lane.
    scratch: Option<Arc<Lease>>,
}

impl LaneFaults {
    pub fn new(api: &'static Api, stream: Handle, shared: &'static ContextFaults) -> Self {
        Self { api, stream, shared, records: LaneRecords::default(), scratch: None }
    }

    /// At least `len` scratch records, which are zeros for whatever this lane is sent next.
    pub fn new_scratch(&mut self, len: usize) -> Result<Arc<Lease>> {
        let (api, lease) = (self.api, lease(self.api, self.shared, len)?);
        self.records.keep(&lease);
        // SAFETY: the page's device side is this long, and is kept until the call's commands are done.
        unsafe { call!(api.cuMemsetD8Async(lease.page.device, 0, lease.page.len * RECORD_BYTES, self.stream)) }?;
        Ok(lease)
    }

    /// The lane's own scratch, of [`PAGE_RECORDS`] records at least.
    pub fn lane_scratch(&mut self) -> Result<Arc<Lease>> {
        let scratch = self.scratch.take().map_or_else(|| self.new_scratch(PAGE_RECORDS), Ok)?;
        Ok(self.scratch.insert(scratch).clone())
    }

    /// Watches the call's commands, which come in order, each with its index and its place among `len` records of
    /// `scratch`. Sends nothing.
    pub fn watch<'a>(
        &mut self,
        scratch: &Arc<Lease>,
        len: usize,
        commands: impl Iterator<Item = (usize, &'a Command, usize)>,
    ) -> Result<Collection> {
        let collector = self.collector()?;
        let (page, offset) = self.records.reserve(len, || lease(self.api, self.shared, len))?;
        self.records.keep(scratch);
        for (index, command, place) in commands {
            assert!(place < len && len <= scratch.page.len);
            // SAFETY: the place is among the records just reserved.
            unsafe { self.records.watch(index, command, page.host + offset + place * RECORD_BYTES) };
        }
        Ok(Collection { collector, scratch: scratch.page.device, host: page.host + offset, count: len })
    }

    /// The record for a command that is launched on its own, or 0 if it takes none, and what must be collected after it.
    #[inline]
    pub fn watch_alone(&mut self, index: usize, command: &Command) -> Result<(usize, Option<Collection>)> {
        let (Work::Launch(launch), Some(_)) = (&command.work, explainer(command)) else { return Ok((0, None)) };
        if launch.geometry.items.iter().fold(1, |all: usize, items| all.saturating_mul(*items)) > DIRECT_ITEMS {
            let scratch = self.lane_scratch()?;
            return Ok((scratch.page.device, Some(self.watch(&scratch, 1, [(index, command, 0)].into_iter())?)));
        }
        let (page, offset) = self.records.reserve(1, || lease(self.api, self.shared, 1))?;
        // SAFETY: this is the record just reserved.
        unsafe { self.records.watch(index, command, page.host + offset) };
        Ok((page.host + offset, None))
    }

    /// Launches the collector. After an error, faults may go unseen or be blamed on later launches.
    pub fn collect(&self, Collection { collector, scratch, host, count }: Collection) -> Result<()> {
        let (api, groups, items) = (self.api, count.div_ceil(COLLECTOR_GROUP) as u32, COLLECTOR_GROUP as u32);
        let count = count as u32;
        let parameters = [&raw const scratch as usize, &raw const host as usize, &raw const count as usize];
        // SAFETY: these are the collector's parameters, and the call's report keeps both runs of records.
        unsafe {
            call!(api.cuLaunchKernel(collector, groups, 1, 1, items, 1, 1, 0, self.stream, parameters.as_ptr(), null()))
        }
    }

    pub fn take_report(&mut self) -> Option<Box<dyn FaultReport>> {
        self.records.take_report()
    }

    fn collector(&self) -> Result<Handle> {
        if let Some(collector) = self.shared.collector.get() {
            return Ok(*collector);
        }
        let api = self.api;
        // SAFETY: both texts end in a NUL, and there are no options.
        let collector = unsafe {
            let module = get!(api.cuModuleLoadDataEx(COLLECTOR.as_ptr().cast(), 0, null(), null_mut()))?;
            get!(api.cuModuleGetFunction(module, c"collect".as_ptr()))?
        };
        Ok(*self.shared.collector.get_or_init(|| collector))
    }
}

fn lease(api: &Api, shared: &ContextFaults, len: usize) -> Result<Arc<Lease>> {
    let allocate = || {
        let len = len.next_power_of_two().max(PAGE_RECORDS);
        // SAFETY: the driver checks the sizes and the flags, and nothing has used memory that is given back.
        unsafe {
            let device = get!(api.cuMemAlloc_v2(len * RECORD_BYTES))?;
            let host = get!(api.cuMemHostAlloc(len * RECORD_BYTES, PORTABLE_AND_MAPPED));
            Ok(Page { host: host.inspect_err(|_| _ = api.cuMemFree_v2(device))?, device, len })
        }
    };
    shared.pages.lease(len, allocate).map(|(lease, _)| lease)
}
