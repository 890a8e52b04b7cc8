//! Finding devices and their facts, without making a context.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use opencl_sys::*;
use weftline_launch::Limits;

use super::api::{Api, ClResult, CreateWithIl, Handle, Id, call, info, make_one_call_at_a_time};
use super::context::Family;
use super::device::Device;
use super::driver::OpenClDriver;
use super::facts::{Facts, Memory, Records, Waiting};
use crate::backend::{Backend, Description, Dialect, Driver, Format, HostMemory, Interop};

const DIALECT: Dialect = Dialect {
    modules: &[Format::SpirV],
    source: Format::OpenCl,
    needs_group: false,
    local_takes_parameter: true,
    has_grid_offset: true,
    is_strict: true,
};

/// Its PCI vendor id.
const INTEL: u32 = 0x8086;

/// CUDA's devices are family 0.
static NEXT_FAMILY: AtomicUsize = AtomicUsize::new(1);

/// Lets one driver take the paths that others need.
#[derive(Clone, Copy)]
pub(super) struct Choices {
    pub allow_svm: bool,
    pub costs_like_a_gpu: bool,
}

pub(super) fn devices(choices: Choices) -> Result<Vec<Arc<dyn Driver>>, String> {
    devices_through(Api::get()?, choices)
}

pub(super) fn devices_through(api: &'static Api, choices: Choices) -> Result<Vec<Arc<dyn Driver>>, String> {
    // PoCL crashes, or has no devices, for a second thread that asks while the first is starting them.
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    // SAFETY: `list` gives room for as many handles as it says.
    let platforms = list(|room, handles, count| unsafe { call!(api.clGetPlatformIDs(room, handles, count)) })
        .map_err(|failure| format!("the OpenCL loader found no driver ({failure})"))?;
    let mut drivers: Vec<Arc<dyn Driver>> = Vec::new();
    let mut reasons = vec!["no OpenCL driver has a usable device".to_owned()];
    for platform in platforms {
        // SAFETY: as above, and the loader gave this platform.
        let ids = list(|room, handles, count| unsafe {
            call!(api.clGetDeviceIDs(platform.0, CL_DEVICE_TYPE_ALL, room, handles, count))
        });
        let mut found = Vec::new();
        for id in ids.unwrap_or_default() {
            match describe(api, platform, id, choices) {
                Ok(Ok(device)) => found.push(device),
                Ok(Err(reason)) => reasons.push(reason),
                Err(failure) => reasons.push(failure.to_string()),
            }
        }
        // Only fine-grained memory may be used by two devices at once, a part each. Coarse-grained allocations and
        // buffers move between the devices of a context whole, so such a device has a context to itself.
        let family = |ids| Arc::new(Family::new(NEXT_FAMILY.fetch_add(1, Ordering::Relaxed), platform, ids));
        let shares = |facts: &Facts| facts.memory == Memory::FineSvm;
        let shared = family(found.iter().filter(|(_, facts)| shares(facts)).map(|(_, facts)| facts.id).collect());
        // Any device may be asked to copy host memory, and a driver may not be given one context's SVM in another.
        let has_one_context = found.iter().all(|(_, facts)| shares(facts));
        for (mut description, facts) in found {
            if description.host_memory == HostMemory::Shared && !has_one_context {
                description.host_memory = HostMemory::Plain;
            }
            let family = if shares(&facts) { shared.clone() } else { family(vec![facts.id]) };
            description.family = Some(family.number);
            drivers.push(Arc::new(OpenClDriver(Arc::new(Device::new(api, description, facts, family)))));
        }
    }
    if drivers.is_empty() { Err(reasons.join("; ")) } else { Ok(drivers) }
}

fn list(query: impl Fn(u32, *mut Handle, *mut u32) -> ClResult) -> ClResult<Vec<Id>> {
    let mut count = 0;
    query(0, null_mut(), &mut count)?;
    let mut handles = vec![null_mut(); count as usize];
    if count > 0 {
        query(count, handles.as_mut_ptr(), null_mut())?;
    }
    Ok(handles.into_iter().map(Id).collect())
}

/// The inner error says why a device that answers cannot be used.
fn describe(api: &Api, platform: Id, id: Id, choices: Choices) -> ClResult<Result<(Description, Facts), String>> {
    macro_rules! device {
        ($read:ident, $name:expr) => {
            // SAFETY: the driver gave this device, and the reader gives as much room as it says.
            unsafe { info!($read, api.clGetDeviceInfo(id.0, $name)) }
        };
    }
    let text = |name| device!(text, name);
    let uint = |name| -> ClResult<u32> { device!(value, name) };
    let ulong = |name| -> ClResult<u64> { device!(value, name) };
    let sizes = |name| -> ClResult<Vec<usize>> { device!(values, name) };
    let size = |name| -> ClResult<usize> { device!(value, name) };
    // SAFETY: as for the device.
    let platform_text = |name| unsafe { info!(text, api.clGetPlatformInfo(platform.0, name)) };

    let (name, standard) = (text(CL_DEVICE_NAME)?, text(CL_DEVICE_VERSION)?);
    let version = parse_version(&standard).unwrap_or_default();
    if version < (1, 2) {
        return Ok(Err(format!("{name} has {standard}, and 1.2 is needed")));
    }
    if uint(CL_DEVICE_AVAILABLE)? == CL_FALSE {
        return Ok(Err(format!("{name} is not available")));
    }
    let is_cpu = ulong(CL_DEVICE_TYPE)? & CL_DEVICE_TYPE_CPU != 0;
    // Deprecated since 2.0, so a driver may refuse the question.
    let is_integrated = is_cpu || uint(CL_DEVICE_HOST_UNIFIED_MEMORY).is_ok_and(|unified| unified != CL_FALSE);
    let svm = if choices.allow_svm && api.has_svm() && version >= (2, 0) {
        ulong(CL_DEVICE_SVM_CAPABILITIES).unwrap_or(0)
    } else {
        0
    };
    let memory = if is_integrated && svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0 {
        Memory::FineSvm
    } else if svm & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0 {
        Memory::CoarseSvm
    } else {
        Memory::Buffers
    };

    let mut limits = Limits::default();
    limits.max_group_items = size(CL_DEVICE_MAX_WORK_GROUP_SIZE)?;
    let max_group = sizes(CL_DEVICE_MAX_WORK_ITEM_SIZES)?;
    limits.max_group = std::array::from_fn(|dimension| max_group.get(dimension).copied().unwrap_or(1));
    limits.max_items = usize::MAX >> usize::BITS.saturating_sub(uint(CL_DEVICE_ADDRESS_BITS)?.max(32));
    limits.local_bytes = ulong(CL_DEVICE_LOCAL_MEM_SIZE)?;

    let extensions = text(CL_DEVICE_EXTENSIONS)?;
    let has_extension = |wanted: &str| extensions.split(' ').any(|name| name == wanted);
    let has_il_extension = has_extension("cl_khr_il_program");
    let takes_il = (version >= (2, 1) || has_il_extension) && text(CL_DEVICE_IL_VERSION).is_ok_and(|il| !il.is_empty());
    let create_with_il: Option<CreateWithIl> = match api.clCreateProgramWithIL {
        _ if !takes_il => None,
        Some(core) if version >= (2, 1) => Some(core),
        // SAFETY: the extension gives this function the core one's signature.
        _ => unsafe { api.clGetExtensionFunctionAddressForPlatform(platform.0, c"clCreateProgramWithILKHR".as_ptr()) },
    };

    let (platform_name, driver) = (platform_text(CL_PLATFORM_NAME)?, text(CL_DRIVER_VERSION)?);
    let is_oclgrind = platform_name == "Oclgrind";
    if is_oclgrind {
        // It runs kernels on the thread that flushes or waits, and aborts if two threads do.
        make_one_call_at_a_time();
    }
    let pocl: Option<u32> = driver
        .split('.')
        .next()
        .filter(|_| platform_name == "Portable Computing Language")
        .and_then(|major| major.parse().ok());
    // PoCL reworked its sub-buffers in mid-2024, and 7.1 can abort when one is released while its parent is in use.
    // NVIDIA's driver can crash in releasing one, even if it is idle and no longer a kernel's argument.
    let is_nvidia = platform_name == "NVIDIA CUDA";
    let has_fragile_sub_buffers = is_nvidia || pocl.is_some_and(|major| major >= 6);
    // Its driver copies unpinned memory into a staging buffer as an upload is sent, and blocks in a download to it.
    let is_intel_gpu = !is_cpu && uint(CL_DEVICE_VENDOR_ID)? == INTEL;
    if platform_name == "AMD Accelerated Parallel Processing" {
        // Whatever its address bits.
        limits.max_items = limits.max_items.min(u32::MAX as usize);
    }
    let facts = Facts {
        profiling_is_dear: !is_cpu || choices.costs_like_a_gpu,
        svm_is_dear: memory == Memory::CoarseSvm || choices.costs_like_a_gpu,
        pointers_are_dear: is_nvidia || choices.costs_like_a_gpu,
        understates_group_limit: is_nvidia,
        reads_uploads_early: is_nvidia || is_intel_gpu || choices.costs_like_a_gpu,
        has_faulty_fills: is_nvidia || choices.costs_like_a_gpu,
        remaps_freed_svm: is_nvidia,
        miscounts_launches: is_cpu && pocl.is_some_and(|major| major < 7),
        wakes_for_each_launch: is_cpu && pocl.is_some() && memory == Memory::FineSvm && !choices.costs_like_a_gpu,
        hides_variables: is_nvidia || pocl.is_some_and(|major| major < 4),
        waiting: match &*platform_name {
            "NVIDIA CUDA" => Waiting::Poll,
            _ if is_cpu => Waiting::WatchThenBlock,
            _ => Waiting::Block,
        },
        fault_records: match memory {
            Memory::FineSvm if !choices.costs_like_a_gpu => Records::OnHost,
            Memory::FineSvm | Memory::CoarseSvm => Records::InSvm,
            Memory::Buffers => Records::InBuffers,
        },
        id,
        memory,
        version,
        is_cpu,
        create_with_il,
        sub_buffer_alignment: (!has_fragile_sub_buffers).then_some(uint(CL_DEVICE_MEM_BASE_ADDR_ALIGN)? as usize / 8),
        // To CPUs and to NVIDIA's driver it is memory like any other, whatever limit they report.
        max_constant_bytes: if is_cpu && !is_oclgrind || is_nvidia {
            u64::MAX
        } else {
            ulong(CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE)?
        },
        compiler: [&*platform_name, &platform_text(CL_PLATFORM_VERSION)?, &name, &standard, &driver].join("\n"),
    };
    let description = Description {
        backend: Backend::OpenCl,
        dialect: &DIALECT,
        name,
        platform: platform_name,
        version: format!("OpenCL {}.{}, driver {driver}", version.0, version.1),
        is_cpu,
        speed: u64::from(uint(CL_DEVICE_MAX_COMPUTE_UNITS)?) * u64::from(uint(CL_DEVICE_MAX_CLOCK_FREQUENCY)?),
        compute_units: uint(CL_DEVICE_MAX_COMPUTE_UNITS)?,
        has_f64: ulong(CL_DEVICE_DOUBLE_FP_CONFIG).is_ok_and(|config| config != 0),
        has_int64_atomics: has_extension("cl_khr_int64_base_atomics") && has_extension("cl_khr_int64_extended_atomics"),
        rounds_f32_divide_sqrt: ulong(CL_DEVICE_SINGLE_FP_CONFIG)? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
        misfolds_math: is_cpu && pocl.is_some(),
        limits,
        interop: Interop::None,
        realigns_ranges: memory == Memory::Buffers,
        memory_bytes: ulong(CL_DEVICE_GLOBAL_MEM_SIZE)?,
        max_allocation: ulong(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
        compute_lanes: if is_cpu { 1 } else { 4 },
        lane_depth: if is_cpu { 1 << 20 } else { 512 },
        batches: true,
        family: None,
        host_memory: match memory {
            Memory::FineSvm => HostMemory::Shared,
            _ if is_cpu => HostMemory::Plain,
            _ => HostMemory::OwnPinned,
        },
    };
    Ok(Ok((description, facts)))
}

/// Reads `OpenCL <major>.<minor> <anything>`.
fn parse_version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.strip_prefix("OpenCL ")?.split(' ').next()?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}
