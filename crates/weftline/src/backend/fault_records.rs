//! The host's copies of fault records, which the CUDA and OpenCL back ends share out in the same way.
//!
//! Records come in *pages*. A lane cuts its current page from front to back, and the page returns to its device's pool
//! once every report that refers to it has been dropped. So no record is reused before it has been read.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Command, ExplainFault, FaultRecord, FaultReport, Work};
use crate::error::{Error, ErrorKind, Result};

pub(super) const RECORD_BYTES: usize = size_of::<FaultRecord>();
/// Drivers take up to a millisecond to allocate, so a page serves many launches.
pub(super) const PAGE_RECORDS: usize = 1024;

/// Room for `len` records on the host, and as many on the device. It is never freed.
#[derive(Clone, Copy)]
pub(super) struct Page {
    /// An address that is aligned for a record.
    pub host: usize,
    /// The back end's own name for the device's memory.
    pub device: usize,
    pub len: usize,
}

/// One device's unused pages.
#[derive(Clone, Default)]
pub(super) struct PagePool(Arc<Mutex<Vec<Page>>>);

/// A page that is in use, until this is dropped.
pub(super) struct Lease {
    pub page: Page,
    pool: PagePool,
}

impl PagePool {
    /// A page of at least `len` records, whose host side is zeros. Also says whether its device side may hold anything
    /// else, because it is new or has seen a fault.
    pub fn lease(&self, len: usize, allocate: impl FnOnce() -> Result<Page>) -> Result<(Arc<Lease>, bool)> {
        let mut spare = self.0.lock();
        let found = spare.iter().rposition(|page| page.len >= len).map(|position| spare.swap_remove(position));
        drop(spare);
        let page = found.map_or_else(allocate, Ok)?;
        let records = page.host as *mut FaultRecord;
        // SAFETY: nothing else uses a page that is new or was in the pool, and the latter has been initialised.
        let is_dirty = found.is_none() || (0..page.len).any(|index| unsafe { (*records.add(index)).site != 0 });
        if is_dirty {
            // SAFETY: as above.
            unsafe { records.write_bytes(0, page.len) };
        }
        Ok((Arc::new(Lease { page, pool: self.clone() }), is_dirty))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.0.lock().push(self.page);
    }
}

/// Hands out one lane's records, and remembers whose they are.
#[derive(Default)]
pub(super) struct LaneRecords {
    /// The page that is being cut, and how many of its records are taken.
    current: Option<(Arc<Lease>, usize)>,
    report: Option<Box<Report>>,
}

#[derive(Default)]
struct Report {
    /// In the order of their commands.
    watched: SmallVec<[Watched; 1]>,
    leases: SmallVec<[Arc<Lease>; 2]>,
}

struct Watched {
    command: usize,
    /// The host's copy of its record.
    address: usize,
    explain: ExplainFault,
}

impl LaneRecords {
    /// Takes `count` records in a row for the current call. Gives their page, and the offset of the first in bytes.
    pub fn reserve(&mut self, count: usize, lease: impl FnOnce() -> Result<Arc<Lease>>) -> Result<(Page, usize)> {
        let (lease, first) = match self.current.take().filter(|(lease, taken)| taken + count <= lease.page.len) {
            Some(current) => current,
            None => (lease()?, 0),
        };
        let page = lease.page;
        self.keep(&lease);
        self.current = Some((lease, first + count));
        Ok((page, first * RECORD_BYTES))
    }

    /// Keeps a page out of the pool until the current call's commands are done.
    pub fn keep(&mut self, lease: &Arc<Lease>) {
        self.report.get_or_insert_default().leases.push(lease.clone());
    }

    /// Notes where the record of the current call's command `index` will be, if that is a launch that can fault.
    ///
    /// # Safety
    /// `address` is that of the host's side of a record that `reserve` gave for this call.
    pub unsafe fn watch(&mut self, index: usize, command: &Command, address: usize) {
        if let Some(explain) = explainer(command) {
            let watched = Watched { command: index, address, explain: explain.clone() };
            self.report.get_or_insert_default().watched.push(watched);
        }
    }

    /// Ends the current call.
    pub fn take_report(&mut self) -> Option<Box<dyn FaultReport>> {
        self.report.take().map(|report| report as _)
    }
}

/// `None` unless the command is a launch that takes a fault record.
#[inline]
pub(super) fn explainer(command: &Command) -> Option<&ExplainFault> {
    match &command.work {
        Work::Launch(launch) => launch.function.explain_fault.as_ref(),
        _ => None,
    }
}

impl FaultReport for Report {
    unsafe fn faults(&self) -> Vec<(usize, Error)> {
        let fault = |watched: &Watched| {
            // SAFETY: a lease keeps the record, and the caller says that the device has finished with it.
            let record = unsafe { (watched.address as *const FaultRecord).read_volatile() };
            (record.site != 0).then(|| (watched.command, Error::new(ErrorKind::TaskFailed, (watched.explain)(&record))))
        };
        self.watched.iter().filter_map(fault).collect()
    }
}
