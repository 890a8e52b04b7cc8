//! The rules for a kernel's sizes. `weftline-launch` has the arithmetic; this reads the limits and picks the codes.

use weftline_launch::{Limits, Violation};

use super::Target;
use crate::driver::{Query, SubGroups};
use crate::refusal::{Refusal, Result, refusal, require};
use crate::sys::*;
use crate::track::program::{self, Build};

/// The sizes of a launch. Unused dimensions have offset 0 and size 1.
#[derive(Clone, Copy)]
pub struct Range {
    pub dimensions: usize,
    pub offset: [usize; 3],
    /// Zeros if the application gave none.
    pub global: [usize; 3],
    pub local: Option<[usize; 3]>,
}

impl Range {
    pub fn is_empty(&self) -> bool {
        self.global.contains(&0)
    }
}

/// What a kernel may be given on the target.
pub struct KernelLimits {
    /// The target's device, or the ancestor of it that the program was built for.
    built_for: Device,
    limits: Limits,
    /// Zero if the kernel requires no particular count.
    required_sub_groups: usize,
}

/// The arrays may be read once this holds.
pub fn check_dimensions(target: &Target, dimensions: u32) -> Result<usize> {
    let most = target.facts.max_dimensions.min(3);
    require!(
        (1..=most).contains(&dimensions),
        CL_INVALID_WORK_DIMENSION,
        "the launch has {dimensions} dimensions, and the device allows 1 to {most}"
    );
    Ok(dimensions as usize)
}

impl KernelLimits {
    pub fn of(target: &Target, kernel: Kernel, program: Program, build: Option<&Build>) -> Result<Self> {
        let facts = &target.facts;
        let built_for = built_for(facts.device, kernel, program, build.filter(|_| facts.quirks.one_build_status))
            .ok_or_else(|| {
                refusal!(CL_INVALID_PROGRAM_EXECUTABLE, "the program is not built for the queue's device")
            })?;
        let required = (kernel, built_for).info::<[usize; 3]>(CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?;
        let mut limits = Limits::default();
        limits.max_group_items = match (kernel, built_for).info(CL_KERNEL_WORK_GROUP_SIZE)? {
            256 if facts.quirks.understates_group_limit => built_for.info(CL_DEVICE_MAX_WORK_GROUP_SIZE)?,
            limit => limit,
        };
        limits.max_group = facts.max_group;
        limits.max_items = facts.max_size;
        limits.required_group = (required[0] != 0).then(|| required.map(|size| size.max(1)));
        limits.non_uniform = (facts.non_uniform || facts.has_extension("cl_arm_non_uniform_work_group_size"))
            && !program::demands_uniform(program, build, built_for);
        limits.local_bytes = facts.local_bytes;
        let required_sub_groups = match facts.sub_groups {
            true => SubGroups(kernel, built_for, &[]).info(CL_KERNEL_COMPILE_NUM_SUB_GROUPS).unwrap_or(0),
            false => 0,
        };
        Ok(Self { built_for, limits, required_sub_groups })
    }

    /// The group to enqueue with: the application's, or else the required one, which some drivers fail to assume.
    pub fn group(&self, range: &Range) -> Option<[usize; 3]> {
        let used = |required: [usize; 3]| std::array::from_fn(|d| if d < range.dimensions { required[d] } else { 1 });
        range.local.or(self.limits.required_group.map(used))
    }

    pub fn check_range(&self, target: &Target, kernel: Kernel, range: &Range) -> Result {
        require!(
            !range.is_empty() || target.facts.version >= (2, 1),
            CL_INVALID_GLOBAL_WORK_SIZE,
            "the global size is null or has a zero, which needs OpenCL 2.1"
        );
        require!(
            !target.facts.quirks.narrow_global_size || range.global.iter().all(|size| u32::try_from(*size).is_ok()),
            CL_INVALID_GLOBAL_WORK_SIZE,
            "the global size exceeds this driver's limit of {} in a dimension",
            u32::MAX
        );
        let group = self.group(range);
        weftline_launch::check_sizes(&self.limits, range.global, group)?;
        weftline_launch::check_offsets(&self.limits, range.global, range.offset)?;
        if let Some(group) = group.filter(|_| self.required_sub_groups != 0) {
            let query = SubGroups(kernel, self.built_for, &group[..range.dimensions]);
            let (count, required) =
                (query.info::<usize>(CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE)?, self.required_sub_groups);
            require!(
                count == required,
                CL_INVALID_WORK_GROUP_SIZE,
                "the group has {count} sub-groups, and the kernel requires {required}"
            );
        }
        Ok(())
    }

    /// Checks the local memory of a kernel whose arguments are set, and ask for `argument_bytes` of it.
    pub fn check_local_memory(&self, kernel: Kernel, argument_bytes: u64) -> Result {
        // The driver's total includes the arguments, but may have wrapped around.
        let total = (kernel, self.built_for).info::<u64>(CL_KERNEL_LOCAL_MEM_SIZE)?;
        let mut limits = self.limits.clone();
        limits.static_local_bytes = total.saturating_sub(argument_bytes);
        Ok(weftline_launch::check_local_memory(&limits, argument_bytes)?)
    }

    /// An update may not turn whole groups into partial ones, or back. A group that the driver picks may be either.
    pub fn check_same_uniformity(&self, old: &Range, new: &Range) -> Result {
        let uniform = |range: &Range| {
            self.group(range)
                .filter(|_| !range.is_empty())
                .map(|group| weftline_launch::is_uniform(range.global, group))
        };
        require!(
            uniform(old).zip(uniform(new)).is_none_or(|(old, new)| old == new),
            CL_INVALID_OPERATION,
            "the update changes whether the groups are uniform"
        );
        Ok(())
    }
}

/// A program built for a device also serves its sub-devices. Built-in kernels need no build.
fn built_for(device: Device, kernel: Kernel, program: Program, only: Option<&Build>) -> Option<Device> {
    let parent = |device: &Device| device.info(CL_DEVICE_PARENT_DEVICE).ok().filter(|&parent| parent != Device(0));
    let built_in = |device: Device| {
        let (names, name) = (device.text(CL_DEVICE_BUILT_IN_KERNELS).ok()?, kernel.text(CL_KERNEL_FUNCTION_NAME).ok()?);
        Some(names.split(|&byte| byte == b';').any(|built_in| built_in.trim_ascii() == name))
    };
    std::iter::successors(Some(device), parent).find(|&device| {
        let status = (program, device).info::<i32>(CL_PROGRAM_BUILD_STATUS);
        status.is_ok_and(|status| status == CL_BUILD_SUCCESS || built_in(device) == Some(true))
            && only.is_none_or(|build| build.was_for(device))
            && (kernel, device).info::<usize>(CL_KERNEL_WORK_GROUP_SIZE).is_ok()
    })
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        let code = match violation {
            Violation::GroupDimensionTooLarge { .. } => CL_INVALID_WORK_ITEM_SIZE,
            Violation::OffsetTooLarge { .. } => CL_INVALID_GLOBAL_OFFSET,
            Violation::TooMuchLocalMemory { .. } => CL_OUT_OF_RESOURCES,
            _ if violation.concerns_group() => CL_INVALID_WORK_GROUP_SIZE,
            _ => CL_INVALID_GLOBAL_WORK_SIZE,
        };
        refusal!(code, "{violation}")
    }
}
