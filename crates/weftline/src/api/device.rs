//! A device's handle.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::runtime::Owner;
use super::{Queue, refusal};
use crate::Backend;
use crate::backend::{Format, Function};
use crate::device_code::Limits;
use crate::engine::{DeviceInfo, Engine};
use crate::error::Result;
use crate::exec::Label;
use crate::ids::MemoryId;

/// Something that runs kernels: the host, a CUDA device or an OpenCL device.
#[derive(Clone)]
pub struct Device {
    pub(super) owner: Arc<Owner>,
    pub(super) index: usize,
}

impl Device {
    /// What its driver calls it.
    pub fn name(&self) -> &str {
        &self.info().description.name
    }

    /// The kind of driver behind it.
    pub fn backend(&self) -> Backend {
        self.info().description.backend
    }

    /// What [`Runtime::device`](crate::Runtime::device) takes to find it, such as `cuda:0`.
    pub fn selector(&self) -> &str {
        &self.info().selector
    }

    /// The name of its OpenCL platform, or of its back end.
    pub fn platform(&self) -> &str {
        &self.info().description.platform
    }

    /// Its driver's version, as the driver writes it.
    pub fn driver_version(&self) -> &str {
        &self.info().description.version
    }

    /// The size of its memory.
    pub fn memory_bytes(&self) -> u64 {
        self.info().description.memory_bytes
    }

    /// How many work-groups run side by side at the least: a GPU's multiprocessors, or a CPU's threads.
    pub fn compute_units(&self) -> u32 {
        self.info().description.compute_units
    }

    /// What holds for every kernel on it: the largest group and grid, and the bytes of work-group memory. A kernel's own
    /// [limits](crate::Kernel::limits) are those that a launch must keep.
    pub fn limits(&self) -> &Limits {
        &self.info().description.limits
    }

    /// Whether its kernels can compute with `f64`.
    pub fn has_f64(&self) -> bool {
        self.info().description.has_f64
    }

    /// Whether its kernels have atomic operations on 64-bit integers.
    pub fn has_int64_atomics(&self) -> bool {
        self.info().description.has_int64_atomics
    }

    /// Whether its kernels run on the host's processor.
    pub fn is_cpu(&self) -> bool {
        self.info().description.is_cpu
    }

    /// Whether it works in host memory, so that nothing is copied to or from it.
    pub fn shares_host_memory(&self) -> bool {
        self.info().memory == MemoryId::HOST
    }

    /// A new queue that places its tasks on this device. Queues are cheap.
    pub fn new_queue(&self) -> Queue {
        Queue::new(self.clone())
    }

    /// The language of the source that it builds.
    pub(crate) fn source_format(&self) -> Format {
        self.info().description.dialect.source
    }

    /// How many groups of a kernel can run at once.
    pub(super) fn resident_groups(
        &self,
        function: &Function,
        items: usize,
        local_bytes: u64,
        label: Label,
    ) -> Result<usize> {
        let Some(driver) = &self.info().driver else { return Ok(usize::MAX) };
        driver.resident_groups(function, items, local_bytes).map_err(|error| refusal(label, error.kind(), error))
    }

    #[inline]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.owner.0
    }

    #[inline]
    pub(super) fn info(&self) -> &DeviceInfo {
        &self.engine().devices[self.index]
    }
}

/// Two handles are equal if they are of the same device of the same runtime.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner, &other.owner) && self.index == other.index
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.owner), self.index).hash(state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}, {:?})", self.selector(), self.name())
    }
}
