//! What the executor's threads share, and how a section under its lock ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::task::Waker;

use smallvec::SmallVec;

use super::Config;
use super::device::{self, DeviceState, Duty, Port};
use super::host::{self, HostPool, ReadyExternal, Start, WorkerId};
use super::observer::Observer;
use super::op::Graph;
use super::site::{DeviceId, PerDevice};
use super::state::State;
use super::sync::{self, Mutex, MutexGuard, Signals, thread};
use super::task_context::{inside_task, inside_waker};
use super::tuning::STACK_BYTES;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::MemoryId;
use crate::memory::Pool;
use crate::optimisations::Optimisations;
use crate::sys::Copier;
use crate::sys::Process;

pub(super) type Locked<'a> = MutexGuard<'a, State>;

pub(super) struct Shared {
    state: Mutex<State>,
    ports: PerDevice<Port>,
    host_signals: Signals,
    /// Indexed by memory.
    pools: Vec<Arc<Pool>>,
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
    /// Each is disconnected once a worker has let go of the executor. Its rayon pool may outlast it.
    workers: Mutex<Vec<mpsc::Receiver<()>>>,
    process: Process,
    cores: usize,
    copier: Copier,
    optimisations: Optimisations,
    observer: Observer,
}

/// What was decided under the lock, and may be done only without it.
#[derive(Default)]
pub(super) struct Deferred {
    /// To be unparked.
    pub threads: SmallVec<[thread::Thread; 2]>,
    pub wakers: Vec<Waker>,
    /// To be dropped, which may run the user's code.
    pub garbage: Vec<Box<dyn Send>>,
    pub new_workers: Vec<WorkerId>,
    pub externals: Vec<(Start, ReadyExternal)>,
}

impl Deferred {
    #[inline]
    fn is_empty(&self) -> bool {
        let Self { threads, wakers, garbage, new_workers, externals } = self;
        threads.is_empty() && wakers.is_empty() && garbage.is_empty() && new_workers.is_empty() && externals.is_empty()
    }
}

/// What a thread owes the executor after a section under its lock. Must be run with no lock held.
#[must_use]
pub(crate) struct Followup<'a> {
    shared: &'a Arc<Shared>,
    /// Kept apart from the rest, so that waking one thread allocates nothing.
    thread: Option<thread::Thread>,
    deferred: Option<Box<Deferred>>,
    to_serve: SmallVec<[DeviceId; 4]>,
    duty: Duty,
}

impl Followup<'_> {
    #[inline]
    pub fn run(self) {
        self.thread.iter().for_each(thread::Thread::unpark);
        if let Some(deferred) = self.deferred {
            self.shared.run_deferred(*deferred);
        }
        for &device in &self.to_serve {
            device::serve(self.shared, device, self.duty);
        }
    }
}

impl Shared {
    pub fn new(config: Config) -> Self {
        let Config { devices, host_memory, host_bytes, cores, copier, max_workers, optimisations, pressure, observer } =
            config;
        let is_observed = observer.is_on();
        let states =
            devices.iter().map(|(driver, _)| DeviceState::new(driver.description(), optimisations, is_observed));
        let (graph, host) =
            (Graph::new(pressure.tasks, optimisations), HostPool::new(cores, max_workers, optimisations, is_observed));
        let keeps_spare = optimisations.pools;
        let pools = (1..)
            .zip(&devices)
            .map(|(index, (driver, limit))| Pool::device(MemoryId(index), driver, *limit, keeps_spare));
        Self {
            state: Mutex::new(State::new(graph, states.collect(), host, pressure, observer.clone())),
            pools: std::iter::once(Pool::host(host_memory, host_bytes, keeps_spare)).chain(pools).collect(),
            ports: devices.into_iter().map(|(driver, _)| Port::new(driver)).collect(),
            host_signals: Signals::default(),
            threads: Mutex::default(),
            workers: Mutex::default(),
            process: Process::current(),
            cores,
            copier,
            optimisations,
            observer,
        }
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        if self.optimisations.lock_backoff { sync::lock_briefly(&self.state) } else { sync::lock(&self.state) }
    }

    /// Ends a section under the lock by finding a thread for all the work that is ready. Every section that may have made
    /// some ready ends here. `duty` says what the calling thread is willing to do itself.
    #[inline]
    pub fn unlock<'a>(self: &'a Arc<Self>, mut state: Locked<'_>, duty: Duty) -> Followup<'a> {
        let mut to_serve = SmallVec::new();
        self.host_signals.work.set(state.assign_threads((&self.ports, &self.pools), duty, &mut to_serve));
        let deferred = state.deferred_mut();
        let thread = deferred.threads.pop();
        let deferred = (!deferred.is_empty()).then(|| Box::new(std::mem::take(deferred)));
        Followup { shared: self, thread, deferred, to_serve, duty }
    }

    /// No lock is held.
    pub fn run_deferred(self: &Arc<Self>, deferred: Deferred) {
        deferred.threads.iter().for_each(thread::Thread::unpark);
        deferred.new_workers.into_iter().for_each(|worker| host::start_worker(self, worker));
        host::start_externals(self, deferred.externals);
        deferred.wakers.into_iter().for_each(|waker| inside_waker(|| run_user_code(|| waker.wake())));
        deferred.garbage.into_iter().for_each(|garbage| run_user_code(|| drop(garbage)));
    }

    /// A thread is about to wait, so no more work is coming from it, and pausing for batches to grow would only delay it.
    pub fn end_batch_delays(&self) {
        sync::favour_latency();
        self.host_signals.waiter.set(true);
        self.ports.iter().for_each(|port| port.signals.waiter.set(true));
    }

    /// Starts a thread on which nothing may wait.
    pub fn spawn(
        self: &Arc<Self>,
        name: String,
        body: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<thread::Thread> {
        let (shared, builder) = (self.clone(), thread::Builder::new().name(name).stack_size(STACK_BYTES));
        let handle = builder.spawn(move || inside_task(|| body(&shared)));
        let handle =
            handle.map_err(|error| Error::new(ErrorKind::Driver, format!("cannot start a thread: {error}")))?;
        let thread = handle.thread().clone();
        let mut threads = sync::lock(&self.threads);
        #[cfg(not(weftline_shuttle))]
        threads.retain(|thread| !thread.is_finished());
        threads.push(handle);
        Ok(thread)
    }

    /// Makes `join_threads` wait until the result is dropped.
    #[cfg(not(weftline_shuttle))]
    pub fn enlist_worker(&self) -> mpsc::Sender<()> {
        let ((presence, absence), mut workers) = (mpsc::channel(), sync::lock(&self.workers));
        workers.retain(|worker| worker.try_recv() != Err(mpsc::TryRecvError::Disconnected));
        workers.push(absence);
        presence
    }

    /// Waits for every thread and worker, including those that are started meanwhile.
    pub fn join_threads(&self) {
        let next = || sync::lock(&self.threads).pop();
        while let Some(thread) = next() {
            if thread.join().is_err() {
                tracing::error!("a thread of the runtime panicked");
            }
        }
        let next = || sync::lock(&self.workers).pop();
        std::iter::from_fn(next).for_each(|worker| _ = worker.recv());
    }

    /// Whether this is a copy that `fork` made. Its threads are gone and its locks may be taken, so nothing may touch it.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    #[inline]
    pub fn ports(&self) -> &PerDevice<Port> {
        &self.ports
    }

    pub fn host_signals(&self) -> &Signals {
        &self.host_signals
    }

    pub fn pool(&self, memory: MemoryId) -> &Arc<Pool> {
        &self.pools[memory.index()]
    }

    pub fn copier(&self) -> Copier {
        self.copier
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    #[inline]
    pub fn optimisations(&self) -> &Optimisations {
        &self.optimisations
    }

    #[inline]
    pub fn observer(&self) -> &Observer {
        &self.observer
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        state.failures_mut().take_unreported().for_each(|failure| failure.log_if_untold());
        for device in self.ports.ids() {
            state.device_mut(device).release_retired(&*self.ports[device].driver, &self.observer);
        }
    }
}

/// Even a panic's payload may panic when it is dropped.
pub(crate) fn drop_panic(payload: Box<dyn std::any::Any + Send>) {
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
}

/// A waker or a destructor that panics must not take a device's sender, or a thread of the runtime, with it.
pub(super) fn run_user_code(code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| crate::body::run_in(None, code))) {
        drop_panic(payload);
        tracing::error!("a waker, or the destructor of something that a task captured, panicked");
    }
}
