//! Joins the planner to the executor: checked tasks in, tickets out.
//!
//! A request is planned under the planner's lock with the executor's inside it, so the order in which threads get the
//! first is *the* order of submission. Whatever may be slow, such as getting memory from a driver, happens between two
//! attempts with neither held.

mod bridge;
mod buffer;
#[cfg(feature = "sim")]
mod dry;
mod host_access;
mod program;
mod storage;
mod task;
mod traced;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashSet;

use self::bridge::Bridge;
pub(crate) use self::buffer::BufferCore;
#[cfg(feature = "sim")]
pub use self::dry::DryPlanner;
pub(crate) use self::host_access::{HostBytes, HostRead};
pub(crate) use self::program::Program;
pub(crate) use self::task::{Action, ParamCell, Task};
use crate::backend::cache::DiskCache;
use crate::backend::{Backend, Description, Driver, HostMemory};
use crate::contention::{History, take_turn};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{self, Executor, Label, Observer, Pressure, Scope, Ticket};
use crate::ids::MemoryId;
use crate::plan::{MemoryLimits, Need, Planner, Probe, Refusal};
use crate::trace::{Reason, Tracer};

/// The longest that a thread which submits all the time leaves the planner to others.
const LONGEST_TURN: Duration = Duration::from_millis(1);

/// The fewest requests and failures between two sweeps of the failed operations.
const FAILURE_SWEEP: usize = 1024;

pub(crate) struct Settings {
    pub drivers: Vec<Arc<dyn Driver>>,
    /// The default device, counting the host as 0.
    pub default_device: usize,
    pub device_memory_limit: Option<u64>,
    pub zero_copy: bool,
    pub batching: bool,
    pub pressure: Pressure,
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
}

pub(crate) struct Engine {
    planning: Mutex<Planning>,
    pub exec: Executor,
    /// The host first.
    pub devices: Vec<DeviceInfo>,
    pub cache: DiskCache,
    pub check: bool,
}

struct Planning {
    planner: Planner,
    /// The failed operations at the last request.
    known_failures: usize,
    /// Requests and failures to go before those that nothing refers to are forgotten.
    until_sweep: usize,
}

/// Why an attempt to plan stopped.
enum Stop {
    Error(Error),
    Needs(Vec<Need>),
    Probe(Probe),
}

impl Engine {
    pub fn new(settings: Settings) -> Result<Self> {
        let (cores, host_bytes) = (std::thread::available_parallelism().map_or(1, usize::from), host_bytes());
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
                    .map_or(usize::MAX, |shared| exec::largest_host_block(shared.max_allocation as usize)),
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
            batching: settings.batching,
            pressure: settings.pressure,
            observer: Observer { tracer, profiles: settings.profile },
        })?;
        let planning =
            Mutex::new(Planning { planner: Planner::new(limits), known_failures: 0, until_sweep: FAILURE_SWEEP });
        Ok(Self { planning, exec, devices, cache: settings.cache, check: settings.check })
    }

    /// Takes the work out of `task`.
    #[inline]
    pub fn submit(&self, scope: &Scope, task: &mut Task) -> Result<Ticket> {
        self.transact(task.label, Some(scope), true, |planner, bridge| {
            bridge.check_device(task.device)?;
            planner.prepare(task.request(), bridge).map_err(|refusal| self.explain(refusal, &task.buffers))?;
            let work = std::mem::take(&mut task.work);
            Ok(bridge.add_task(planner, task, work, &[]))
        })
    }

    /// The error that submitting the task now would give.
    pub fn rehearse(&self, task: &Task) -> Result<()> {
        self.transact(task.label, None, false, |planner, bridge| {
            bridge.check_device(task.device)?;
            match planner.foresee(task.request(), bridge).map_err(|refusal| self.explain(refusal, &task.buffers)) {
                Err(Stop::Error(error)) => Err(Stop::Error(error)),
                _ => Ok(()),
            }
        })
    }

    /// The device that should gather these ranges of a buffer for `device`, if `device` does not hold them itself.
    pub fn holder(&self, buffer: &BufferCore, ranges: &[std::ops::Range<usize>], device: usize) -> Option<usize> {
        self.planning.lock().planner.held_elsewhere(buffer.id, ranges, self.devices[device].memory).map(MemoryId::index)
    }

    /// Tries `attempt` until it has the storage that it needs. An attempt that stops must have changed no value.
    #[inline]
    fn transact<R>(
        &self,
        label: Label,
        scope: Option<&Scope>,
        throttles: bool,
        mut attempt: impl FnMut(&mut Planner, &mut Bridge<'_>) -> Result<R, Stop>,
    ) -> Result<R> {
        let (mut stock, mut refusals) = (Vec::new(), 0);
        loop {
            let mut planning = self.lock_planning();
            let mut bridge =
                Bridge { session: self.exec.session(), engine: self, stock, committed: false, label, scope };
            let result = attempt(&mut planning.planner, &mut bridge);
            if bridge.session.failures() > 0 {
                planning.review_failures(&mut bridge);
            }
            stock = bridge.stock;
            if result.is_ok() {
                stock.clear();
            }
            let overloaded = bridge.session.is_overloaded();
            let followup = bridge.session.close();
            drop(planning);
            followup.run();

            match result {
                Ok(value) => {
                    if overloaded && throttles && !exec::is_inside_task() {
                        let _waiting = self.exec.trace_wait(label, Reason::BackPressure);
                        self.exec.throttle();
                    }
                    return Ok(value);
                }
                Err(Stop::Error(error)) => Err(error),
                Err(Stop::Needs(needs)) => self.stock_up(&needs, &mut stock, &mut refusals, label),
                Err(Stop::Probe(probe)) => self.probe(probe, &mut stock, label),
            }
            .map_err(|error| error.about(format_args!("`{}`", label.name)).at(label.caller))?;
        }
    }

    #[inline]
    fn lock_planning(&self) -> MutexGuard<'_, Planning> {
        thread_local!(static HISTORY: History = const { History::new() });
        take_turn(&HISTORY, LONGEST_TURN, || self.planning.try_lock(), || self.planning.lock())
    }

    /// Plans something that cannot be refused.
    fn plan<R>(&self, label: Label, mut body: impl FnMut(&mut Planner, &mut Bridge<'_>) -> R) -> R {
        let planned = self.transact(label, None, false, |planner, bridge| Ok(body(planner, bridge)));
        planned.unwrap_or_else(|_| unreachable!("only the attempt itself can stop a transaction"))
    }

    #[cold]
    fn explain<'a>(&self, refusal: Refusal, buffers: impl IntoIterator<Item = &'a Arc<BufferCore>>) -> Stop {
        match refusal {
            Refusal::Needs(needs) => Stop::Needs(needs),
            Refusal::Probe(probe) => Stop::Probe(probe),
            Refusal::HostWriteAlive { buffer, taken } => {
                let name = buffers.into_iter().find(|core| core.id == buffer).map(|core| core.to_string());
                let (name, file, line) = (name.unwrap_or_default(), taken.file(), taken.line());
                Stop::Error(Error::new(
                    ErrorKind::HostWriteAlive,
                    format!("{name} is under the host write taken at {file}:{line}"),
                ))
            }
            Refusal::TooLarge { memory, bytes, limit } => {
                let mut seen = FxHashSet::default();
                let names: Vec<_> = buffers
                    .into_iter()
                    .filter(|core| seen.insert(core.id))
                    .take(8)
                    .map(|core| core.to_string())
                    .collect();
                let (needed, device) = (Size(bytes), &self.devices[memory.index()].selector);
                let message = format!(
                    "needs {needed} of {} at once, but the limit on {device} is {}",
                    names.join(", "),
                    Size(limit)
                );
                Stop::Error(Error::new(ErrorKind::OutOfMemory, message))
            }
        }
    }
}

impl Planning {
    /// Keeps the record of failures from growing with history, or from slowing the planner once they are healed.
    #[cold]
    fn review_failures(&mut self, bridge: &mut Bridge<'_>) {
        let new = bridge.session.failures().saturating_sub(self.known_failures);
        if new > 0 {
            // One of them may be a driver's late refusal of memory.
            self.planner.doubt_budgets();
        }
        self.until_sweep = self.until_sweep.saturating_sub(1 + new);
        if self.until_sweep == 0 {
            let (mut writers, mut runs) = (FxHashSet::default(), 0);
            self.planner.for_each_writer(|op| {
                runs += 1;
                writers.extend(Some(op).filter(|op| bridge.session.is_doomed(*op)));
            });
            bridge.session.keep_failures(|op| writers.contains(&op));
            self.until_sweep = runs.max(FAILURE_SWEEP);
        }
        self.known_failures = bridge.session.failures();
    }
}

/// A number of bytes, both rounded and exact.
pub(crate) struct Size(pub usize);

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => {
                write!(
                    f,
                    "{} {unit} ({} bytes)",
                    (self.0 as f64 / (1u64 << shift) as f64 * 10.0).round() / 10.0,
                    self.0
                )
            }
            None => write!(f, "{} bytes", self.0),
        }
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

fn host_bytes() -> usize {
    let system = rustix::system::sysinfo();
    (system.totalram as usize).saturating_add(system.totalswap as usize).saturating_mul(system.mem_unit as usize)
}

fn host_device(cores: usize, bytes: usize) -> DeviceInfo {
    let description = Description {
        backend: Backend::Host,
        name: format!("host, {cores} {}", if cores == 1 { "core" } else { "cores" }),
        platform: "Rust".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        is_cpu: true,
        speed: 0,
        memory_bytes: bytes as u64,
        max_allocation: bytes as u64,
        compute_lanes: 0,
        lane_depth: 0,
        batches: false,
        family: None,
        host_memory: HostMemory::Plain,
    };
    DeviceInfo { selector: "host".into(), description, driver: None, memory: MemoryId::HOST, max_buffer: usize::MAX }
}
