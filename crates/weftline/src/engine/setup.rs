//! From a runtime's settings to its devices, memories, planner and executor.

use std::path::PathBuf;
use std::sync::Arc;

use super::turns::TurnLock;
use super::{Engine, FAILURE_SWEEP, Planning};
use crate::backend::cache::DiskCache;
use crate::backend::{Description, Driver, HostMemory, host};
use crate::error::Result;
use crate::exec::{self, Executor, Observer, Pressure};
use crate::ids::MemoryId;
use crate::optimisations::Optimisations;
use crate::plan::{MemoryLimits, Planner};
use crate::sys::Copier;
use crate::trace::Tracer;

/// More threads than this only compete for the bandwidth of memory.
const MOST_COPY_THREADS: usize = 16;

pub(crate) struct Settings {
    pub drivers: Vec<Arc<dyn Driver>>,
    /// The default device, counting the host as 0.
    pub default_device: usize,
    pub device_memory_limit: Option<u64>,
    pub zero_copy: bool,
    pub batching: bool,
    pub fusion: bool,
    pub copy_threads: Option<usize>,
    pub pressure: Pressure,
    pub interrupt: Option<fn() -> bool>,
    pub max_host_workers: usize,
    pub cache: DiskCache,
    pub check: bool,
    pub trace: Option<PathBuf>,
    pub profile: bool,
}

pub(crate) struct DeviceInfo {
    pub selector: String,
    pub description: Description,
    /// `None` for the host.
    pub driver: Option<Arc<dyn Driver>>,
    /// Where its kernels work.
    pub memory: MemoryId,
    /// The largest buffer that it can work on.
    pub max_buffer: usize,
    /// The most of its own memory that may be used.
    pub memory_limit: usize,
}

impl Engine {
    pub fn new(settings: Settings) -> Result<Self> {
        let (cores, host_bytes) =
            (std::thread::available_parallelism().map_or(1, usize::from), crate::sys::memory_bytes());
        exec::drain_first_at_exit();
        let mut optimisations = Optimisations::from_environment()?;
        optimisations.batching &= settings.batching;
        optimisations.fusion &= settings.fusion;
        let threads = settings.copy_threads.unwrap_or(cores.min(MOST_COPY_THREADS));
        let copier = Copier { threads: if optimisations.copy_threads { threads } else { 1 } };
        let host_memory = host_allocator(&settings);
        let shared_family =
            host_memory.as_ref().map(|driver| driver.description()).filter(|d| d.host_memory == HostMemory::Shared);

        let mut devices = vec![host_device(cores, host_bytes)];
        let mut limits = vec![MemoryLimits { limit: usize::MAX, max_block: host_bytes, family: None }];
        for (index, driver) in (1..).zip(&settings.drivers) {
            let description = driver.description().clone();
            let is_host_allocator = host_memory.as_ref().is_some_and(|allocator| Arc::ptr_eq(allocator, driver));
            let shared = shared_family.filter(|shared| {
                let related = is_host_allocator || shared.family.is_some() && shared.family == description.family;
                related && description.host_memory == HostMemory::Shared
            });
            let limit = settings.device_memory_limit.unwrap_or(u64::MAX).min(description.memory_bytes) as usize;
            limits.push(MemoryLimits {
                limit,
                max_block: description.max_allocation as usize,
                family: description.family,
            });
            let number = devices.iter().filter(|other| other.description.backend == description.backend).count();
            devices.push(DeviceInfo {
                selector: format!("{}:{number}", description.backend),
                driver: Some(driver.clone()),
                memory: if shared.is_some() { MemoryId::HOST } else { MemoryId(index) },
                max_buffer: shared
                    .map_or(usize::MAX, |shared| crate::memory::largest_host_block(shared.max_allocation as usize)),
                memory_limit: limit,
                description,
            });
        }

        let names = || devices.iter().map(|info| (info.selector.clone(), info.description.name.clone())).collect();
        let tracer = settings.trace.map(|path| Tracer::start(&path, names()).map(Arc::new)).transpose()?;
        let exec = Executor::new(exec::Config {
            devices: settings.drivers.iter().cloned().zip(limits[1..].iter().map(|memory| memory.limit)).collect(),
            host_memory,
            host_bytes,
            cores,
            copier,
            max_workers: settings.max_host_workers,
            optimisations,
            pressure: settings.pressure,
            observer: Observer { tracer, profiles: settings.profile },
        })?;
        let planning = TurnLock::new(
            Planning { planner: Planner::new(limits), known_failures: 0, until_sweep: FAILURE_SWEEP },
            optimisations.turns,
        );
        Ok(Self {
            optimisations,
            planning,
            exec,
            devices,
            copier,
            abandoned: Default::default(),
            cache: settings.cache,
            check: settings.check,
            interrupt: settings.interrupt,
        })
    }
}

/// Host memory can come from one driver only. The default device has the first claim, since it is the likeliest to be
/// used; CUDA needs none, as it can pin any memory.
fn host_allocator(settings: &Settings) -> Option<Arc<dyn Driver>> {
    let is = |driver: &Arc<dyn Driver>, kind| driver.description().host_memory == kind;
    let shares = |driver: &&Arc<dyn Driver>| settings.zero_copy && is(driver, HostMemory::Shared);
    let default = settings.default_device.checked_sub(1).map(|index| &settings.drivers[index]);
    default
        .filter(|driver| shares(driver) || is(driver, HostMemory::OwnPinned))
        .or(settings.drivers.iter().find(shares))
        .cloned()
}

fn host_device(cores: usize, bytes: usize) -> DeviceInfo {
    let description = host::description(cores, bytes);
    DeviceInfo {
        selector: "host".into(),
        description,
        driver: None,
        memory: MemoryId::HOST,
        max_buffer: usize::MAX,
        memory_limit: usize::MAX,
    }
}
