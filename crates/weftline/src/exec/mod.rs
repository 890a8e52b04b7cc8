//! The executor: operations with edges in; commands on lanes and host threads out; outcome cells filled.
//!
//! One lock guards the graph of unfinished operations (`state`), and no driver is ever called under it. To call a
//! device's driver a thread takes that device's *seat* (`issue`). Usually that is the submitting thread, so a lone launch
//! goes out at once. The device's own thread (`pump`) watches for ends that something waits for, and takes over when
//! launches come faster than the driver takes them, which lets a backlog form for `lanes` to batch.
//!
//! No wake-up can be lost, because every section under the lock ends in `unlock`, which compares the work there is with
//! the threads that are awake, and a thread goes to sleep only after saying so under the lock.

mod exit;
mod external;
mod host_memory;
mod issue;
mod lanes;
mod memory;
#[cfg(all(test, weftline_shuttle))]
mod model_check;
mod observed;
mod op;
mod outcome;
mod pace;
mod pump;
mod replay;
mod run;
mod scope;
mod state;
mod submit;
mod sync;
mod task_context;
mod wait;
mod watchdog;
mod workers;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

pub(crate) use self::external::{Completion, Start};
use self::issue::Role;
use self::lanes::DeviceState;
use self::memory::Pool;
pub(crate) use self::memory::{Backing, Storage, largest_host_block};
pub(crate) use self::observed::{Observer, Waiting};
use self::op::{Chore, Job};
pub(crate) use self::op::{Label, Site, Tally};
pub(crate) use self::outcome::Ticket;
pub(crate) use self::replay::{Patch, Replay, Replayable};
pub(crate) use self::scope::Scope;
pub(crate) use self::state::Pressure;
pub use self::state::Stats;
use self::state::{Effects, State};
pub(crate) use self::submit::{Session, Submission};
use self::sync::{AtomicBool, Mutex, MutexGuard, thread};
pub(crate) use self::task_context::is_inside_task;
use self::workers::Workers;
use crate::backend::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::MemoryId;

pub(crate) struct Config {
    /// Each device's driver and the bytes that it may hold. Device `i + 1` and memory `i + 1` are `devices[i]`.
    pub devices: Vec<(Arc<dyn Driver>, usize)>,
    /// The driver to take host memory from, if not the operating system.
    pub host_memory: Option<Arc<dyn Driver>>,
    pub host_bytes: usize,
    pub cores: usize,
    pub batching: bool,
    pub pressure: Pressure,
    pub observer: Observer,
}

/// Owns the threads, which end when it is dropped and the work is done.
pub(crate) struct Executor(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// One for each device but the host, which has index 0.
    devices: Vec<Port>,
    /// Indexed by memory.
    pools: Vec<Arc<Pool>>,
    /// What an idle host thread spins on; a hint, confirmed under the lock.
    host_work: Flag,
    /// Ends a host thread's pause for a backlog to form.
    host_hurry: Flag,
    cores: usize,
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
    observer: Observer,
}

/// What may be used of a device without the lock.
struct Port {
    driver: Arc<dyn Driver>,
    /// What its pump spins on; a hint, confirmed under the lock.
    work: Flag,
    /// Ends its pump's pause for a backlog to form.
    hurry: Flag,
}

/// On a cache line of its own, so that spinning on it does not slow the lock's users.
#[derive(Default)]
#[repr(align(128))]
struct Flag(AtomicBool);

impl Flag {
    fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }

    fn set(&self, raised: bool) {
        if self.is_raised() != raised {
            self.0.store(raised, Relaxed);
        }
    }
}

/// What a thread owes the executor after a section under its lock. Must be run with no lock held.
#[must_use]
pub(crate) struct Followup<'a> {
    shared: &'a Arc<Shared>,
    /// Kept apart from the other effects, so that waking a thread allocates nothing.
    thread: Option<thread::Thread>,
    effects: Option<Box<Effects>>,
    drive: SmallVec<[u16; 4]>,
    role: Role,
}

impl Followup<'_> {
    #[inline]
    pub fn run(self) {
        self.thread.iter().for_each(thread::Thread::unpark);
        if let Some(effects) = self.effects {
            self.shared.apply(*effects);
        }
        for device in self.drive {
            self.shared.drive(device.into(), self.role);
        }
    }
}

impl Executor {
    pub fn new(config: Config) -> Result<Self> {
        let states = config.devices.iter().map(|(driver, _)| DeviceState::new(driver.description(), config.batching));
        let states = std::iter::once(DeviceState::default()).chain(states).collect();
        let pools =
            (1..).zip(&config.devices).map(|(index, (driver, limit))| Pool::device(MemoryId(index), driver, *limit));
        let shared = Arc::new(Shared {
            state: Mutex::new(State::new(states, Workers::new(config.cores), config.pressure, config.observer.clone())),
            pools: std::iter::once(Pool::host(config.host_memory, config.host_bytes)).chain(pools).collect(),
            devices: config
                .devices
                .into_iter()
                .map(|(driver, _)| Port { driver, work: Flag::default(), hurry: Flag::default() })
                .collect(),
            host_work: Flag::default(),
            host_hurry: Flag::default(),
            cores: config.cores,
            threads: Mutex::default(),
            observer: config.observer,
        });
        let watchdog = shared.spawn("weftline-watch".into(), Shared::watch_workers)?;
        shared.lock().workers.set_watchdog(watchdog);
        Ok(Self(shared))
    }

    pub fn stats(&self) -> Stats {
        self.0.lock().stats.clone()
    }

    /// How much of `bytes` a device's driver gives at once, counting what it has given already.
    pub fn probe(&self, memory: MemoryId, bytes: usize) -> Result<usize> {
        self.0.pools[memory.index()].probe(bytes)
    }

    /// Storage from a pool or from the driver. A refusal comes only after the pool has been emptied.
    pub fn allocate(&self, memory: MemoryId, bytes: usize) -> Result<Storage> {
        self.0.allocate(memory, bytes)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.shutting_down = true;
        // Work that is left can only be a device's, which ends by itself, unless the runtime ended inside a task.
        let ends_soon = state.user_code.is_empty() && !is_inside_task();
        self.0.unlock(state, Role::Bystander).run();
        while let Some(thread) = ends_soon.then(|| sync::lock_briefly(&self.0.threads).pop()).flatten() {
            if thread.join().is_err() {
                tracing::error!("a thread of the runtime panicked");
            }
        }
    }
}

impl Shared {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        sync::lock_briefly(&self.state)
    }

    /// Ends a section under the lock by finding a thread for all the work that is ready.
    #[inline]
    fn unlock<'a>(self: &'a Arc<Self>, mut guard: MutexGuard<'_, State>, role: Role) -> Followup<'a> {
        let state = &mut *guard;
        while let Some(memory) = state.refilled.pop() {
            if self.pools[memory.index()].starts_trimming() && !state.shutting_down {
                let trim = state.create(Site::Host, None);
                state.ops[trim].job = Job::chore(Chore::Trim(memory));
                state.unblock(trim);
            }
        }
        let mut drive = SmallVec::new();
        for (index, port) in (1..).zip(&self.devices) {
            if state.devices[usize::from(index)].find_thread(port, role, state.urgency > 0, &mut state.effects) {
                drive.push(index);
            }
        }
        self.host_work.set(state.find_worker());
        if state.is_over() {
            state.wake_everyone();
        }
        let thread = state.effects.threads.pop();
        let effects = (!state.effects.is_empty()).then(|| Box::new(std::mem::take(&mut state.effects)));
        Followup { shared: self, thread, effects, drive, role }
    }

    fn apply(self: &Arc<Self>, effects: Effects) {
        effects.threads.iter().for_each(thread::Thread::unpark);
        effects.new_workers.into_iter().for_each(|worker| self.start_worker(worker));
        self.start_externals(effects.externals);
        effects.wakers.into_iter().for_each(|waker| run_user_code(|| waker.wake()));
        effects.garbage.into_iter().for_each(|job| run_user_code(|| drop(job)));
    }

    /// A thread is about to wait, so no more work is coming from it.
    fn hurry(&self) {
        sync::favour_latency();
        self.host_hurry.set(true);
        self.devices.iter().for_each(|port| port.hurry.set(true));
    }

    fn port(&self, device: usize) -> &Port {
        &self.devices[device - 1]
    }

    fn allocate(&self, memory: MemoryId, bytes: usize) -> Result<Storage> {
        self.pools[memory.index()].take(bytes)
    }

    /// Starts a thread on which nothing may wait.
    fn spawn(self: &Arc<Self>, name: String, body: impl FnOnce(&Arc<Self>) + Send + 'static) -> Result<thread::Thread> {
        // Tasks are ordinary Rust code, so they get the stack that a main thread has.
        let (shared, builder) = (self.clone(), thread::Builder::new().name(name).stack_size(8 << 20));
        let handle = builder.spawn(move || task_context::inside_task(|| body(&shared)));
        let handle =
            handle.map_err(|error| Error::new(ErrorKind::Driver, format!("cannot start a thread: {error}")))?;
        let thread = handle.thread().clone();
        let mut threads = sync::lock_briefly(&self.threads);
        #[cfg(not(weftline_shuttle))]
        threads.retain(|thread| !thread.is_finished());
        threads.push(handle);
        Ok(thread)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        state.unreported.iter().for_each(|entry| entry.failure.log_if_untold());
        for (port, device) in self.devices.iter().zip(&mut state.devices[1..]) {
            let observed = device.spent.iter().filter(|parcel| parcel.observed.is_some());
            observed.for_each(|parcel| self.observer.ran(parcel, &port.driver.times(parcel.marker)));
            // SAFETY: no thread is left to use these markers.
            device.spent.drain(..).for_each(|parcel| unsafe { port.driver.release(parcel.marker) });
        }
    }
}

impl State {
    fn is_over(&self) -> bool {
        self.shutting_down && self.ops.unfinished == 0
    }

    #[cold]
    fn wake_everyone(&mut self) {
        self.effects.threads.extend(self.devices.iter_mut().filter_map(|device| device.pump.rouse()));
        self.workers.rouse_all(&mut self.effects);
    }
}

/// Even a panic's payload may panic when it is dropped.
pub(crate) fn drop_panic(payload: Box<dyn std::any::Any + Send>) {
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
}

/// A waker or a destructor that panics must not take a seat or a thread of the runtime with it.
fn run_user_code(code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| crate::body::run_in(None, code))) {
        drop_panic(payload);
        tracing::error!("a waker, or the destructor of something that a task captured, panicked");
    }
}
