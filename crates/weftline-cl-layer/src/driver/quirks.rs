//! Where a driver departs from the specification in a way that the layer must allow for.

use super::Query;
use crate::refusal::Result;
use crate::sys::*;

#[derive(Clone, Copy)]
pub struct Quirks {
    /// On an out-of-order queue, a marker waits for every earlier command, whatever its wait list says.
    pub markers_wait_for_all: bool,
    /// Some time stamps of a marker are zero.
    pub markers_lack_stamps: bool,
    /// A program has one build status for all its devices, and a launch on a device left out of the last build aborts.
    pub one_build_status: bool,
    /// A rectangle whose rows or slices spill into the next is tested for overlap more coarsely than specified.
    pub coarse_overlap: bool,
    /// `clSetKernelExecInfo` accepts any name.
    pub accepts_any_exec_info: bool,
    /// `CL_KERNEL_WORK_GROUP_SIZE` is 256 for kernels that run with more, even for one that requires more.
    pub understates_group_limit: bool,
    /// No dimension of a grid may exceed 32 bits, whatever the address bits. Its offset may.
    pub narrow_global_size: bool,
}

impl Quirks {
    pub fn of(device: Device) -> Result<Self> {
        let platform = device.info::<Platform>(CL_DEVICE_PLATFORM)?.text(CL_PLATFORM_NAME)?;
        let pocl = platform == b"Portable Computing Language";
        Ok(Self {
            markers_wait_for_all: pocl,
            markers_lack_stamps: platform == b"NVIDIA CUDA",
            one_build_status: pocl,
            coarse_overlap: pocl,
            accepts_any_exec_info: pocl,
            understates_group_limit: platform == b"NVIDIA CUDA",
            narrow_global_size: platform == b"AMD Accelerated Parallel Processing",
        })
    }
}
