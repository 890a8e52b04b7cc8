//! The executor: operations with edges in; commands on devices and host threads out; result cells filled.
//!
//! | Part | Its job |
//! |---|---|
//! | `graph/` | which operations may start, and where a failure goes |
//! | `device/` | choosing lanes and batches, calling the driver, noticing ends |
//! | `host/` | the worker threads, and operations that are finished from outside |
//! | `state`, `shared` | the one lock over all those, and what joins them |
//! | `session`, `wait` | the ways in: adding operations, and waiting for them |
//! | `tuning` | every threshold |
//!
//! # Threads
//!
//! A device's driver is called by whichever thread has taken its *sender*. Usually that is the submitting thread, so a lone
//! launch goes out at once. Each device also has a *poller* thread, which watches for ends, and takes over the sending when
//! launches come faster than the driver takes them. *Workers* run host work, and a *watchdog* adds one when they block.
//!
//! No wake-up can be lost. Every section under the lock that makes work ready ends in `Shared::unlock`, which compares the
//! work there is with the threads that are awake, and a thread goes to sleep only after saying so under the lock.
//!
//! # The order of locks
//!
//! 1. The planner's, in `engine`.
//! 2. The executor's. No driver call, wait, waker or user code runs under it, or under the planner's.
//! 3. A host batch's steps.
//! 4. Those under which no other is taken: a pool's spare storage, pages of fault records, the live scopes, the trace.
//!
//! A sender is not a lock: a thread that finds it gone leaves the work to its holder, and never waits.

mod cancel;
mod device;
mod durations;
mod exit;
mod graph;
mod host;
#[cfg(all(test, weftline_shuttle))]
mod model_check;
mod observer;
mod op;
mod session;
mod shared;
mod site;
mod state;
mod stats;
mod sync;
mod task_context;
mod ticket;
mod tuning;
mod wait;

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use self::device::Duty;
pub(crate) use self::device::{Patch, Replay, Replayable};
pub(crate) use self::exit::drain_first_at_exit;
use self::graph::QueueId;
pub(crate) use self::graph::{Pressure, Scope};
pub(crate) use self::host::{Completion, Start};
pub(crate) use self::observer::{Observer, Waiting};
pub(crate) use self::op::{Label, Tally};
pub(crate) use self::session::{Session, Submission};
use self::shared::Shared;
pub(crate) use self::shared::drop_panic;
pub(crate) use self::site::Site;
pub use self::stats::Stats;
pub(crate) use self::task_context::{is_inside_task, may_poll};
pub(crate) use self::ticket::{Ticket, WakerKey};
use crate::backend::Driver;
use crate::error::{Caller, Error, ErrorKind, Result};
use crate::ids::MemoryId;
use crate::memory::Pool;
use crate::optimisations::Optimisations;
use crate::trace::Reason;

pub(crate) struct Config {
    /// Each device's driver and the bytes that it may hold. The host is not among them, so `devices[i]` has the number,
    /// and the memory, `i + 1`.
    pub devices: Vec<(Arc<dyn Driver>, usize)>,
    /// The driver to take host memory from, if not the operating system.
    pub host_memory: Option<Arc<dyn Driver>>,
    pub host_bytes: usize,
    pub cores: usize,
    pub copier: crate::sys::Copier,
    /// At least 1.
    pub max_workers: usize,
    pub optimisations: Optimisations,
    /// Where back-pressure starts.
    pub pressure: Pressure,
    pub observer: Observer,
}

/// Owns the threads, which end when it is dropped and the work is done.
///
/// No method that waits may be called inside a task. After `fork`, the child must `check_process` before any that can fail.
pub(crate) struct Executor(Arc<Shared>);

impl Executor {
    pub fn new(config: Config) -> Result<Self> {
        // Rayon's first thread would set up this collector, and a `fork` meanwhile would leave the child's waiting for ever.
        crossbeam_epoch::default_collector();
        let shared = Arc::new(Shared::new(config));
        host::start_watchdog(&shared)?;
        Ok(Self(shared))
    }

    /// Takes the executor's lock, to add operations.
    #[inline]
    pub fn session(&self) -> Session<'_> {
        Session::new(&self.0)
    }

    pub fn stats(&self) -> Stats {
        if self.is_inherited() { Stats::default() } else { self.0.lock().stats().clone() }
    }

    /// See [`Shared::is_inherited`].
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    #[inline]
    pub fn check_process(&self, Label { name, caller }: Label) -> Result<()> {
        let message = "the runtime was made before `fork`, and works only in the parent; make a new one in the child";
        match self.is_inherited() {
            true => Err(Error::new(ErrorKind::Unsupported, message).about(format_args!("`{name}`")).at(caller)),
            false => Ok(()),
        }
    }

    pub fn pool(&self, memory: MemoryId) -> &Arc<Pool> {
        self.0.pool(memory)
    }

    /// Cancels a task, or the tasks of a group or replay. Gives how many were dropped.
    pub fn cancel(&self, ticket: &Ticket, by: Caller) -> usize {
        let mut state = self.0.lock();
        let tasks = cancel::tasks_of(&state, ticket.op);
        cancel::cancel(&mut state, tasks, by)
    }

    /// The same for all tasks of a queue.
    pub fn cancel_all(&self, scope: &Scope, by: Caller) -> usize {
        let mut state = self.0.lock();
        let tasks = state.graph().of_queue(scope.id());
        cancel::cancel(&mut state, tasks, by)
    }

    // Waiting

    pub fn wait(&self, ticket: &Ticket) {
        wait::until_done(&self.0, ticket);
    }

    /// Whether the operation is done, after asking the drivers; or, in a forked child, will never be.
    pub fn look(&self, ticket: &Ticket) -> bool {
        if self.is_inherited() {
            return true;
        }
        if !ticket.is_done() {
            wait::poll_devices(&self.0);
        }
        ticket.is_done()
    }

    /// Has `waker` woken when the operation is done, unless it is already, which gives true. `key` is one future's own,
    /// and `None` at first. A future that is dropped with one calls `withdraw_waker`.
    pub fn wake_when_done(&self, ticket: &Ticket, key: &mut Option<WakerKey>, waker: &Waker) -> bool {
        ticket.is_done() || wait::leave_waker(&self.0, ticket.op, key, waker.clone())
    }

    pub fn withdraw_waker(&self, ticket: &Ticket, key: Option<WakerKey>) {
        if let Some(key) = key.filter(|_| !ticket.is_done() && !self.is_inherited()) {
            wait::withdraw_waker(&self.0, ticket.op, key);
        }
    }

    /// Waits for all earlier work of a queue, or else of the runtime, and returns its earliest unreported failure.
    pub fn wait_for_all(&self, scope: Option<&Scope>) -> Result<()> {
        let mut state = self.0.lock();
        let (epoch, horizon) = (state.close_epoch(scope), state.graph().last_sequence());
        state.failures_mut().begin_wait(horizon);
        let ticket = state.ticket(epoch);
        drop(state);
        ticket.inspect(|ticket| self.wait(ticket));
        let earliest = self.0.lock().failures_mut().end_wait(scope.map(Scope::id), horizon);
        earliest.map_or(Ok(()), |failure| Err(failure.tell()))
    }

    /// Waits for all earlier work, and leaves failures unreported.
    pub fn drain(&self) {
        self.unfinished(None).inspect(|ticket| self.wait(ticket));
    }

    /// What `drain` would wait for now, if anything.
    pub fn unfinished(&self, scope: Option<&Scope>) -> Option<Ticket> {
        let mut state = (!self.is_inherited()).then(|| self.0.lock())?;
        let epoch = state.close_epoch(scope);
        state.ticket(epoch)
    }

    /// Waits until the load is back below its limits, or `is_interrupted`.
    #[cold]
    pub fn throttle(&self, is_interrupted: Option<fn() -> bool>) {
        wait::until_relieved(&self.0, is_interrupted);
    }

    /// Logs the failures that no wait can return any more. Buffers may keep the executor itself for ever.
    pub fn log_unreported(&self) {
        let unreported = self.0.lock().failures_mut().take_unreported();
        unreported.for_each(|failure| failure.log_if_untold());
    }

    // Tracing and profiling

    #[inline]
    pub fn observer(&self) -> &Observer {
        self.0.observer()
    }

    #[inline]
    pub fn trace_wait(&self, label: Label, reason: Reason) -> Option<Waiting> {
        self.observer().wait(label, reason)
    }

    /// `reason` is given the operation's name in the trace. There is no wait for one that is done.
    #[inline]
    pub fn trace_wait_for(&self, label: Label, ticket: &Ticket, reason: impl FnOnce(u64) -> Reason) -> Option<Waiting> {
        self.observer().tracer.as_ref()?;
        let state = self.0.lock();
        let id = state.graph().is_pending(ticket.op).then(|| state.graph().sequence(ticket.op))?;
        drop(state);
        self.trace_wait(label, reason(id))
    }

    #[inline]
    pub fn trace_wait_for_all(&self, label: Label, scope: Option<&Scope>) -> Option<Waiting> {
        self.observer().tracer.as_ref()?;
        let (QueueId(queue), horizon) = (scope.map_or(QueueId::NONE, Scope::id), self.0.lock().graph().last_sequence());
        self.trace_wait(label, Reason::Everything { queue, horizon })
    }

    /// Waits for the times of an operation that has succeeded, in an executor that profiles.
    pub fn times(&self, ticket: &Ticket) -> Option<Range<Instant>> {
        wait::read_times_until(&self.0, || ticket.cell.times().is_some());
        ticket.cell.times().flatten()
    }

    /// Waits until all finished work is in the trace's file.
    pub fn settle_trace(&self) {
        if let Some(tracer) = &self.observer().tracer {
            wait::read_times_until(&self.0, || self.0.lock().devices().iter().all(|device| device.is_settled()));
            tracer.settle();
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        if self.is_inherited() {
            return std::mem::forget(self.0.clone());
        }
        let mut state = self.0.lock();
        state.shut_down();
        // Work that is left can only be a device's, which ends by itself, unless the runtime ended inside a task.
        let ends_soon = !state.graph().has_stalling() && !is_inside_task();
        self.0.unlock(state, Duty::None).run();
        if ends_soon {
            self.0.join_threads();
            exit::forget(&self.0);
        }
    }
}
