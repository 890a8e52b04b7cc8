//! What a simulated device is like.

use weftline_launch::Limits;

use crate::backend::{Backend, Description, Dialect, HostMemory, Interop};

/// The traits of one simulated device.
///
/// By default it is like a small GPU: 1 GiB, four lanes of 16 commands for kernels, batches, native graphs,
/// [`HostAccess::Pinnable`], no peers, groups of up to 1,024 items and 48 KiB of work-group memory.
#[derive(Debug, Clone)]
#[must_use]
pub struct Model {
    pub(super) memory: u64,
    pub(super) lane_depth: usize,
    pub(super) native_graphs: bool,
    pub(super) peer: bool,
    pub(super) host_access: HostAccess,
    claimed_memory: Option<u64>,
    compute_lanes: usize,
    batches: bool,
}

/// How a simulated device gets at host memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostAccess {
    /// It copies any memory equally well.
    Plain,
    /// It prefers memory that was pinned, as CUDA does.
    Pinnable,
    /// It prefers host memory that it allocated, as OpenCL on a GPU does.
    OwnPinned,
    /// Its kernels work in host memory that it allocated, as on a CPU or an integrated GPU.
    Shared,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            memory: 1 << 30,
            lane_depth: 16,
            native_graphs: true,
            peer: false,
            host_access: HostAccess::Pinnable,
            claimed_memory: None,
            compute_lanes: 4,
            batches: true,
        }
    }
}

impl Model {
    /// The bytes that it can allocate.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }

    /// The bytes that it says it has, where other programs are to have taken some.
    pub fn claimed_memory(self, bytes: u64) -> Self {
        Self { claimed_memory: Some(bytes), ..self }
    }

    /// How many lanes of kernels it has, and how many commands each lane takes. Both are at least one.
    pub fn lanes(self, count: usize, depth: usize) -> Self {
        Self { compute_lanes: count.max(1), lane_depth: depth.max(1), ..self }
    }

    /// Whether it takes runs of launches as one batch.
    pub fn batches(self, on: bool) -> Self {
        Self { batches: on, ..self }
    }

    /// Whether it keeps recorded graphs, and runs them by their edges alone.
    pub fn native_graphs(self, on: bool) -> Self {
        Self { native_graphs: on, ..self }
    }

    /// Whether it copies directly to and from the simulator's other peers, and shares their host memory.
    pub fn peer(self, on: bool) -> Self {
        Self { peer: on, ..self }
    }

    /// How it gets at host memory.
    pub fn host_access(self, access: HostAccess) -> Self {
        Self { host_access: access, ..self }
    }

    pub(super) fn describe(&self, device: usize, family: usize) -> Description {
        let memory_bytes = self.claimed_memory.unwrap_or(self.memory);
        Description {
            backend: Backend::Sim,
            dialect: &Dialect::RUST,
            name: format!("simulated device {device}"),
            platform: "sim".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            is_cpu: self.host_access == HostAccess::Shared,
            speed: 1,
            compute_units: 1,
            has_f64: true,
            has_int64_atomics: true,
            rounds_f32_divide_sqrt: true,
            misfolds_math: false,
            limits: limits(),
            interop: Interop::Addresses,
            realigns_ranges: false,
            memory_bytes,
            max_allocation: memory_bytes,
            compute_lanes: self.compute_lanes,
            lane_depth: self.lane_depth,
            batches: self.batches,
            family: self.peer.then_some(family),
            host_memory: match self.host_access {
                HostAccess::Plain => HostMemory::Plain,
                HostAccess::Pinnable => HostMemory::Pinnable,
                HostAccess::OwnPinned => HostMemory::OwnPinned,
                HostAccess::Shared => HostMemory::Shared,
            },
        }
    }
}

/// What every kernel may be given.
pub(super) fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.max_group_items = 1024;
    limits.max_group = [1024, 1024, 64];
    limits.local_bytes = 48 << 10;
    limits
}
