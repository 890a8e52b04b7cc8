//! What a device can do, asking only what its OpenCL version defines.

use parking_lot::ReentrantMutex;

use super::{BELOW, Query, Quirks, enumerate};
use crate::refusal::{Result, refusal};
use crate::sys::*;

pub fn platforms() -> Vec<Platform> {
    // SAFETY: `enumerate` passes room for `room` platforms.
    enumerate(|room, platforms, count| unsafe { BELOW.clGetPlatformIDs(room, platforms, count) })
}

pub fn devices(platform: Platform) -> Vec<Device> {
    // SAFETY: `enumerate` passes room for `room` devices.
    enumerate(|room, devices, count| unsafe { device_ids(platform, CL_DEVICE_TYPE_ALL, room, devices, count) })
}

/// `clGetDeviceIDs`, one thread at a time. PoCL tells a second thread that there are no devices while the first is
/// starting them, and the layer's own calls must neither get that answer nor cause it.
///
/// # Safety
/// That of `clGetDeviceIDs`.
pub unsafe extern "system" fn device_ids(
    platform: Platform,
    kind: u64,
    room: u32,
    devices: *mut Device,
    count: *mut u32,
) -> i32 {
    static TURN: ReentrantMutex<()> = ReentrantMutex::new(());
    let _turn = TURN.lock();
    // SAFETY: the call is passed on as it came.
    unsafe { BELOW.clGetDeviceIDs(platform, kind, room, devices, count) }
}

/// The major and minor version, from "OpenCL major.minor vendor's text".
pub fn device_version(device: Device) -> Result<(u32, u32)> {
    let text = device.text(CL_DEVICE_VERSION)?;
    let text = String::from_utf8_lossy(&text);
    let parsed = text.split(' ').nth(1).and_then(|number| number.split_once('.'));
    parsed
        .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
        .ok_or_else(|| refusal!(CL_INVALID_DEVICE, "the device's version {text:?} is malformed"))
}

/// Zero where there is no SVM.
pub fn svm_capabilities(device: Device) -> u64 {
    match device_version(device) {
        Ok((2.., _)) => device.info(CL_DEVICE_SVM_CAPABILITIES).unwrap_or(0),
        _ => 0,
    }
}

/// The facts that the checks of most commands need. A command buffer reads them once.
pub struct DeviceFacts {
    pub device: Device,
    pub version: (u32, u32),
    pub max_dimensions: u32,
    pub max_group: [usize; 3],
    /// The largest value of the device's `size_t`.
    pub max_size: usize,
    pub local_bytes: u64,
    /// In bytes.
    pub sub_buffer_alignment: usize,
    pub non_uniform: bool,
    pub sub_groups: bool,
    pub images: bool,
    pub svm: u64,
    pub queue_properties: u64,
    pub quirks: Quirks,
    extensions: Vec<u8>,
}

impl DeviceFacts {
    pub fn of(device: Device) -> Result<Self> {
        let version = device_version(device)?;
        let group_sizes = device.list::<usize>(CL_DEVICE_MAX_WORK_ITEM_SIZES)?;
        let address_bits = device.info::<u32>(CL_DEVICE_ADDRESS_BITS)?.clamp(1, usize::BITS);
        let optional = |name| device.info::<u32>(name).is_ok_and(|value| value != 0);
        Ok(Self {
            device,
            version,
            max_dimensions: device.info(CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS)?,
            max_group: std::array::from_fn(|d| group_sizes.get(d).copied().unwrap_or(1)),
            max_size: usize::MAX >> (usize::BITS - address_bits),
            local_bytes: device.info(CL_DEVICE_LOCAL_MEM_SIZE)?,
            sub_buffer_alignment: (device.info::<u32>(CL_DEVICE_MEM_BASE_ADDR_ALIGN)? as usize / 8).max(1),
            non_uniform: version.0 == 2 || version.0 > 2 && optional(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT),
            sub_groups: version >= (2, 1) && optional(CL_DEVICE_MAX_NUM_SUB_GROUPS),
            images: optional(CL_DEVICE_IMAGE_SUPPORT),
            svm: svm_capabilities(device),
            queue_properties: device.info::<u64>(CL_DEVICE_QUEUE_PROPERTIES)? | CL_QUEUE_PROFILING_ENABLE,
            quirks: Quirks::of(device)?,
            extensions: device.text(CL_DEVICE_EXTENSIONS)?,
        })
    }

    pub fn has_extension(&self, name: &str) -> bool {
        self.extensions.split(u8::is_ascii_whitespace).any(|word| word == name.as_bytes())
    }

    /// Whether kernels can enqueue kernels.
    pub fn enqueues_kernels(&self) -> bool {
        self.version.0 >= 2 && self.device.info::<u32>(CL_DEVICE_MAX_ON_DEVICE_QUEUES).is_ok_and(|queues| queues > 0)
    }

    /// What an update can change. Exec info came with OpenCL 2.0.
    pub fn updatable_fields(&self) -> u64 {
        if self.version.0 >= 2 { ALL_FIELDS } else { ALL_FIELDS & !CL_MUTABLE_DISPATCH_EXEC_INFO_KHR }
    }
}
