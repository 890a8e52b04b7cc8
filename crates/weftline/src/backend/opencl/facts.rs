//! What this back end knows of a device, and of the ways of its driver.

use super::api::{CreateWithIl, Id};

/// A driver may find memory only on its first use, when it is too late to evict, so an allocation of this size is used
/// at once. That waits for the device, which is not worth it for the small ones that seldom fill it.
pub(super) const PROVEN_FROM: usize = 64 << 20;

/// The alignment that [`Driver`] promises.
pub(super) const ALIGNMENT: usize = 128;

/// What a device's allocations are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Buffers,
    CoarseSvm,
    FineSvm,
}

/// What only this back end needs to know of a device.
pub(super) struct Facts {
    pub id: Id,
    pub memory: Memory,
    pub fault_records: Records,
    /// Of OpenCL.
    pub version: (u32, u32),
    pub is_cpu: bool,
    pub create_with_il: Option<CreateWithIl>,
    /// `None` where sub-buffers must not be used.
    pub sub_buffer_alignment: Option<usize>,
    /// The longest range that a `constant` parameter takes. `u64::MAX` where the driver does not hold to its limit.
    pub max_constant_bytes: u64,
    /// Whether its launches need the care that `widening` describes.
    pub miscounts_launches: bool,
    /// Whether its threads sleep between tiny launches, and have to be woken for each.
    pub wakes_for_each_launch: bool,
    /// NVIDIA's driver, and PoCL before 4.0, compile variables at program scope and report none.
    pub hides_variables: bool,
    pub waiting: Waiting,
    /// Whether small allocations come from `slabs`.
    pub svm_is_dear: bool,
    /// Whether launches are given `views` where they can be.
    pub pointers_are_dear: bool,
    /// NVIDIA's driver says 256 for kernels that run in groups of 1024, so only a launch finds the true limit.
    pub understates_group_limit: bool,
    /// Whether a timed lane needs the two queues that `queues` describes.
    pub profiling_is_dear: bool,
    /// Whether its uploads need the care that `downloads` describes.
    pub reads_uploads_early: bool,
    /// NVIDIA's driver leaks 720 bytes of the host's memory with each fill of SVM. Given a gigabyte or more at an odd
    /// offset or length, any of its fills may stop short, fault or never end. So a kernel does them all.
    pub has_faulty_fills: bool,
    /// To free a large SVM allocation, NVIDIA's driver unmaps its addresses and then maps over them again. That destroys
    /// what another thread was given there in between, such as a stack or a `Vec`.
    pub remaps_freed_svm: bool,
    /// Everything that a binary depends on, beside its source and options.
    pub compiler: String,
}

impl Facts {
    #[inline]
    pub fn uses_svm(&self) -> bool {
        self.memory != Memory::Buffers
    }

    pub fn has_sub_buffer_at(&self, offset: usize) -> bool {
        self.sub_buffer_alignment.is_some_and(|alignment| offset.is_multiple_of(alignment))
    }
}

/// How to wait for an event.
#[derive(Clone, Copy)]
pub(super) enum Waiting {
    Block,
    /// On a CPU, a short command ends sooner than a sleeping thread wakes.
    WatchThenBlock,
    /// NVIDIA's `clWaitForEvents` spins for as long as it takes.
    Poll,
}

/// Where a device's kernels write their records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Records {
    OnHost,
    InSvm,
    InBuffers,
}
