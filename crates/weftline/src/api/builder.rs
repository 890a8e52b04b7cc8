//! A runtime's settings.

use std::path::PathBuf;
use std::sync::Arc;

use super::runtime::Owner;
use super::{Device, Runtime, label};
use crate::backend::cache::DiskCache;
use crate::backend::registry::{Inventory, select};
use crate::engine::{Engine, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Label, Pressure};

/// The settings of a [`Runtime`], from [`Runtime::builder`].
#[derive(Debug, Clone)]
#[must_use]
pub struct RuntimeBuilder {
    default_device: Option<String>,
    device_memory_limit: Option<u64>,
    zero_copy: bool,
    batching: bool,
    fusion: bool,
    copy_threads: Option<usize>,
    pressure: Pressure,
    interrupt: Option<fn() -> bool>,
    max_host_workers: usize,
    kernel_cache: Option<PathBuf>,
    check: bool,
    trace: Option<PathBuf>,
    profile: bool,
    #[cfg(feature = "sim")]
    simulator: Option<crate::sim::Simulator>,
}

impl Default for RuntimeBuilder {
    fn default() -> Self {
        let kernel_cache = match std::env::var_os("WEFTLINE_CACHE") {
            Some(folder) => Some(PathBuf::from(folder)).filter(|folder| !folder.as_os_str().is_empty()),
            None => dirs::cache_dir().map(|folder| folder.join("weftline")),
        };
        Self {
            default_device: None,
            device_memory_limit: None,
            zero_copy: true,
            batching: true,
            fusion: true,
            copy_threads: None,
            pressure: Pressure { tasks: 65_536, superseded_bytes: 1 << 30 },
            interrupt: None,
            max_host_workers: usize::MAX,
            kernel_cache,
            check: weftline_launch::switch::read("WEFTLINE_CHECK").unwrap_or(false),
            trace: std::env::var_os("WEFTLINE_TRACE").filter(|path| !path.is_empty()).map(PathBuf::from),
            profile: false,
            #[cfg(feature = "sim")]
            simulator: None,
        }
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

impl RuntimeBuilder {
    /// The default device, in place of the one that `WEFTLINE_DEVICE` names. Host memory is taken in the form that suits
    /// it best.
    pub fn default_device(self, selector: &str) -> Self {
        Self { default_device: Some(selector.into()), ..self }
    }

    /// Bytes of buffer data that each device other than the host may hold; by default, all that it can.
    /// Zero-copy memory is not counted.
    pub fn device_memory_limit(self, bytes: u64) -> Self {
        Self { device_memory_limit: Some(bytes), ..self }
    }

    /// Whether devices that can work in host memory do so. On by default.
    pub fn zero_copy(self, on: bool) -> Self {
        Self { zero_copy: on, ..self }
    }

    /// Whether runs of short launches go to the driver together. On by default.
    pub fn batching(self, on: bool) -> Self {
        Self { batching: on, ..self }
    }

    /// Whether [`Queue::record`](crate::Queue::record) fuses calls of Rust kernels. On by default.
    pub fn fusion(self, on: bool) -> Self {
        Self { fusion: on, ..self }
    }

    /// The most threads that share one large copy between a buffer and the program's own memory. By default one for each
    /// core, up to 16. With 1, the calling thread does it all.
    pub fn copy_threads(self, threads: usize) -> Self {
        Self { copy_threads: Some(threads), ..self }
    }

    /// With more unfinished tasks than this, submitting waits for some to finish. 65,536 by default.
    pub fn max_unfinished_tasks(mut self, tasks: usize) -> Self {
        self.pressure.tasks = tasks;
        self
    }

    /// With more bytes than this in dropped or overwritten blocks that unfinished tasks still use, submitting waits
    /// likewise. 1 GiB by default.
    pub fn max_superseded_bytes(mut self, bytes: u64) -> Self {
        self.pressure.superseded_bytes = bytes;
        self
    }

    /// Has a thread that waits for either limit call `is_interrupted` every 50 ms, and stop waiting if that gives true,
    /// so that a language binding can answer Ctrl-C. Its task has been submitted either way.
    pub fn interrupt_back_pressure(self, is_interrupted: fn() -> bool) -> Self {
        Self { interrupt: Some(is_interrupted), ..self }
    }

    /// The most tasks that may run on the host at once. Each has a thread, and others for its parallel iterators. By
    /// default there is no limit, and workers beyond the cores are added only when no task finishes. With a limit, so
    /// many blocked tasks hold up all other host work. [`build`](Self::build) refuses 0.
    pub fn max_host_workers(self, workers: usize) -> Self {
        Self { max_host_workers: workers, ..self }
    }

    /// The folder for compiled kernels, or none. By default `WEFTLINE_CACHE`, else `weftline` in the user's cache.
    pub fn kernel_cache(self, folder: Option<PathBuf>) -> Self {
        Self { kernel_cache: folder, ..self }
    }

    /// Whether every launch is checked for writes that it did not declare, for discarded elements that it leaves
    /// unwritten, for reads that it has no right to and that change its result, and for arguments of doubtful types.
    /// This is slow, and most launches then run twice. Off by default, unless `WEFTLINE_CHECK=1`.
    pub fn check(self, on: bool) -> Self {
        Self { check: on, ..self }
    }

    /// Writes a timeline of the run to a file, for Perfetto and `weftline explain`. By default `WEFTLINE_TRACE`, if set.
    ///
    /// The file is whole JSON while the program runs, and complete once the last `Runtime`, `Device`, `Queue` and
    /// `Graph` are dropped. An old file is replaced, but another runtime's trace never is: `run.json` becomes
    /// `run.rank3.json` under MPI, and `run.1.json` if this process has used the name before or another is using it.
    /// [`Runtime::trace_path`] tells which it was.
    pub fn trace(self, path: impl Into<PathBuf>) -> Self {
        Self { trace: Some(path.into()), ..self }
    }

    /// Whether each command is timed on its own, for [`Event::times`](crate::Event::times). That costs the driver's
    /// timing events, and turns [`batching`](Self::batching) off. Off by default.
    pub fn profile(self, on: bool) -> Self {
        Self { profile: on, ..self }
    }

    /// Gives the runtime the host and the simulator's devices, `sim:0` and so on, and no others.
    #[cfg(feature = "sim")]
    pub fn simulate(self, simulator: &crate::sim::Simulator) -> Self {
        Self { simulator: Some(simulator.clone()), ..self }
    }

    /// Finds the devices and starts the runtime.
    ///
    /// # Errors
    /// `DeviceNotFound` if the default device does not exist; `InvalidArgument` if the trace's file cannot be written.
    #[track_caller]
    pub fn build(self) -> Result<Runtime> {
        let at_drop = label("drop of the runtime");
        self.start(at_drop).map_err(|error| error.at(at_drop.caller))
    }

    fn simulated_devices(&self) -> Option<Inventory> {
        #[cfg(feature = "sim")]
        {
            use crate::sim::{Model, Simulator};
            let is_named =
                self.default_device.is_none() && variable("WEFTLINE_DEVICE").is_some_and(|name| name == "sim");
            let named = || is_named.then(|| Simulator::with_devices(0, [Model::default(), Model::default()]));
            let simulator = self.simulator.clone().or_else(named)?;
            Some(Inventory { drivers: simulator.drivers(), ..Inventory::default() })
        }
        #[cfg(not(feature = "sim"))]
        None
    }

    fn start(self, at_drop: Label) -> Result<Runtime> {
        if self.max_host_workers == 0 {
            return Err(Error::new(ErrorKind::InvalidArgument, "`max_host_workers` is 0, but must be at least 1"));
        }
        let (inventory, from_environment) = match self.simulated_devices() {
            Some(simulated) => {
                let first = simulated.drivers.first().map_or("host", |_| "sim:0");
                (simulated, Some(first.into()))
            }
            None => (Inventory::of_this_machine(), variable("WEFTLINE_DEVICE")),
        };
        self.start_on(inventory, from_environment, at_drop)
    }

    /// A runtime on the host and these devices, whatever the environment says.
    #[cfg(all(test, any(feature = "cuda", feature = "opencl")))]
    pub(crate) fn build_on(self, drivers: Vec<Arc<dyn crate::backend::Driver>>) -> Result<Runtime> {
        self.start_on(Inventory { drivers, ..Inventory::default() }, None, label("drop of the runtime"))
    }

    fn start_on(self, inventory: Inventory, from_environment: Option<String>, at_drop: Label) -> Result<Runtime> {
        let backends = inventory.backends();
        let candidates = match (&self.default_device, from_environment) {
            (Some(selector), _) => vec![select(selector, &backends, &inventory.missing)?],
            (None, Some(selector)) => {
                vec![select(&selector, &backends, &inventory.missing).map_err(|error| error.about("WEFTLINE_DEVICE"))?]
            }
            (None, None) => inventory.ranking(),
        };

        let Inventory { drivers, missing } = inventory;
        let engine = Engine::new(Settings {
            drivers,
            default_device: candidates[0],
            device_memory_limit: self.device_memory_limit,
            zero_copy: self.zero_copy,
            batching: self.batching && !self.profile,
            fusion: self.fusion,
            copy_threads: self.copy_threads,
            pressure: self.pressure,
            interrupt: self.interrupt,
            max_host_workers: self.max_host_workers,
            cache: DiskCache { folder: self.kernel_cache },
            check: self.check,
            trace: self.trace,
            profile: self.profile,
        })?;
        let owner = Arc::new(Owner(Arc::new(engine), at_drop, Default::default()));
        let devices: Arc<[_]> = (0..backends.len()).map(|index| Device { owner: owner.clone(), index }).collect();
        tracing::debug!(?devices, ?missing, ?candidates, "the runtime has started");
        Ok(Runtime { devices, candidates: candidates.into(), default_device: Arc::default(), missing })
    }
}
