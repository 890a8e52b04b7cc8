//! A thread that runs host work.

use std::sync::Arc;
use std::time::Instant;

use super::batch::{Age, HostBatch, Step, Steps};
use super::pool::{Activity, Taken, WorkerId};
use crate::backend::host;
use crate::error::Result;
use crate::exec::device::Duty;
use crate::exec::op::{Extra, MemoryAction};
use crate::exec::shared::{Deferred, Locked, Shared, run_user_code};
use crate::exec::state::State;
use crate::exec::sync::{self, thread};
use crate::exec::tuning::{HOST_BATCH_DELAY, HOST_BURST_LAUNCHES, SPARE_WORKER_LINGER, STAND_IN_TIME, WORKER_SPIN};
use crate::sys::CpuClock;
use crate::trace::HostRow;

/// Starts the thread of a worker that already counts as searching.
pub(in crate::exec) fn start_worker(shared: &Arc<Shared>, id: WorkerId) {
    if let Err(error) = spawn(shared, id) {
        tracing::warn!("host work has to wait for a thread: {error}");
        // `unlock` would try again at once, and for ever.
        let (mut state, mut deferred) = (shared.lock(), Deferred::default());
        state.host_mut().set_activity(id, Activity::Absent);
        state.host_mut().set_lacks_threads(true);
        state.host_mut().wake_watchdog(&mut deferred);
        drop(state);
        shared.run_deferred(deferred);
    }
}

/// The same for the watchdog. If no thread can be made, it does the worker's job itself for a while.
pub(super) fn start_worker_or_stand_in(shared: &Arc<Shared>, id: WorkerId) {
    let spawned = spawn(shared, id);
    shared.lock().host_mut().set_lacks_threads(spawned.is_err());
    if spawned.is_err() {
        Worker::stand_in(shared, id);
    }
}

#[cfg(weftline_shuttle)]
fn spawn(shared: &Arc<Shared>, id: WorkerId) -> Result<()> {
    shared.spawn(String::new(), move |shared| Worker::run(shared, id)).map(drop)
}

/// The worker is one thread of a rayon pool of its own. Parallel iterators in a task then run on threads that know that
/// they are inside a task, and that no other task can block. The pool always has a thread to spare for what a task spawns.
/// Such a job may last, so nothing waits for the pool's threads, and they do not hold the executor.
#[cfg(not(weftline_shuttle))]
fn spawn(shared: &Arc<Shared>, id: WorkerId) -> Result<()> {
    let (cores, index) = (shared.cores(), id.index());
    let threads = (crate::exec::tuning::RAYON_THREADS_PER_CORE * cores / (index + 1)).min(cores).max(2);
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(threads).spawn_handler(|thread| {
        let builder =
            thread::Builder::new().name(format!("weftline-host{index}")).stack_size(crate::exec::tuning::STACK_BYTES);
        builder.spawn(move || crate::exec::task_context::inside_task(|| thread.run())).map(drop)
    });
    let pool = pool.panic_handler(|_| tracing::error!("a job that a task spawned on rayon panicked"));
    let pool = pool.build().map_err(|error| crate::Error::new(crate::ErrorKind::Driver, error.to_string()))?;
    let (presence, shared) = (shared.enlist_worker(), shared.clone());
    pool.spawn(move || {
        Worker::run(&shared, id);
        drop((shared, presence));
    });
    Ok(())
}

struct Worker<'a> {
    shared: &'a Arc<Shared>,
    id: WorkerId,
    batch: Arc<HostBatch>,
    /// It has not spun in vain since it last had work or slept.
    may_spin: bool,
    /// Short launches that it has run in a row.
    streak: u32,
}

impl<'a> Worker<'a> {
    /// At the top of the loop it holds the lock, and counts as searching.
    fn run(shared: &'a Arc<Shared>, id: WorkerId) {
        let mut state = shared.lock();
        let batch = state.host_mut().check_in(id, CpuClock::of_this_thread());
        let mut worker = Self { shared, id, batch, may_spin: true, streak: 0 };
        loop {
            if let Some(taken) = worker.take_work(&mut state) {
                state = worker.run_batch(state, taken);
                if !state.host_mut().has_ready() {
                    state = worker.run_out_of_work(state);
                }
            } else if worker.may_spin && state.host_mut().searching() == 1 && shared.cores() > 1 && !state.is_over() {
                shared.unlock(state, Duty::None).run();
                worker.spin_for_work();
                (state, worker.may_spin) = (shared.lock(), false);
            } else {
                state.host_mut().set_activity(id, Activity::Asleep(thread::current()));
                shared.unlock(state, Duty::None).run();
                if !worker.sleep() {
                    return;
                }
                (state, worker.may_spin, worker.streak) = (shared.lock(), true, 0);
            }
        }
    }

    fn stand_in(shared: &'a Arc<Shared>, id: WorkerId) {
        let (since, mut state) = (Instant::now(), shared.lock());
        let batch = state.host_mut().check_in(id, CpuClock::of_this_thread());
        let mut worker = Self { shared, id, batch, may_spin: false, streak: 0 };
        while since.elapsed() < STAND_IN_TIME
            && let Some(taken) = worker.take_work(&mut state)
        {
            state = worker.run_batch(state, taken);
        }
        state.host_mut().set_activity(id, Activity::Absent);
        shared.unlock(state, Duty::None).run();
    }

    fn take_work(&self, state: &mut State) -> Option<Taken> {
        for batch in state.host_mut().batches_if_overdue().into_iter().flatten() {
            let steps = &mut *batch.steps();
            if steps.age == Age::Overdue {
                self.settle(state, batch.worker(), steps);
            }
        }
        let (pool, graph, deferred) = state.host_parts();
        pool.fill_batch(graph, &self.batch, deferred)
    }

    fn run_batch(&mut self, state: Locked<'a>, Taken { steps, is_short }: Taken) -> Locked<'a> {
        let shared = self.shared;
        // With its tasks still to run, this thread must not get stuck in a driver.
        shared.unlock(state, Duty::None).run();
        self.batch.run(shared.observer().is_on(), shared.optimisations().prefetch, |step| self.run_step(step));

        let mut state = shared.lock();
        state.host_mut().set_activity(self.id, Activity::Searching);
        self.settle(&mut state, self.id, &mut self.batch.steps());
        (self.may_spin, self.streak) = (true, if is_short { self.streak.saturating_add(steps as u32) } else { 0 });
        state
    }

    /// Also empties the job, so that what a task captured is gone by the time its event is done.
    fn run_step(&self, Step { job, is_skipped, .. }: &mut Step) -> Result<()> {
        let result = match job.extra.as_deref() {
            _ if *is_skipped => Ok(()),
            Some(Extra { memory_action: Some(action), .. }) => self.run_memory_action(action),
            extra => {
                extra.into_iter().for_each(|extra| extra.resolve(&mut job.command, None));
                // SAFETY: the operation's predecessors have finished, so nothing that conflicts with it runs, and its
                // blocks are host memory that is released only after it.
                unsafe { host::run(&job.command) }
            }
        };
        job.command.regions.clear();
        run_user_code(|| drop((std::mem::take(&mut job.command.work), job.extra.take())));
        result
    }

    fn run_memory_action(&self, action: &MemoryAction) -> Result<()> {
        match action {
            MemoryAction::Allocate { backing, memory, bytes } => {
                drop(backing.set(self.shared.pool(*memory).take(*bytes)?))
            }
            MemoryAction::Trim(memory) => self.shared.pool(*memory).trim(),
            MemoryAction::Release { .. } => {}
        }
        Ok(())
    }

    /// Puts back the steps of `owner`'s batch that have not started, and finishes those that are done.
    fn settle(&self, state: &mut State, owner: WorkerId, steps: &mut Steps) {
        let ((pool, graph, _), observer) = (state.host_parts(), self.shared.observer());
        pool.put_back(graph, steps);
        for step in steps.done.drain(..) {
            if let Some(times) = step.times.filter(|_| observer.is_on()) {
                observer.ran_on_host(state.graph(), step.op, HostRow::Worker(owner.index() as u32), times);
            }
            step.result.unwrap_or_else(|error| state.fail(step.op, error));
            state.finish(step.op);
            steps.spare.push(step.job);
        }
    }

    /// Sends the device work that its last batch has made ready, or else waits a moment for more host work.
    fn run_out_of_work(&mut self, mut state: Locked<'a>) -> Locked<'a> {
        let shared = self.shared;
        if state.devices().iter().any(|device| device.scheduler().first_ready().is_some()) {
            state.host_mut().set_activity(self.id, Activity::Sending);
            shared.unlock(state, Duty::Send).run();
            state = shared.lock();
            state.host_mut().set_activity(self.id, Activity::Searching);
            return state;
        }
        shared.unlock(state, Duty::None).run();
        if shared.cores() > 1 {
            self.let_backlog_form();
            self.may_spin = self.spin_for_work();
        }
        shared.lock()
    }

    /// Pauses during a burst, so that the next batch is larger. A thread that starts to wait ends the burst.
    fn let_backlog_form(&mut self) {
        let waiter = &self.shared.host_signals().waiter;
        let pauses = self.streak >= HOST_BURST_LAUNCHES && self.shared.optimisations().host_batch_delay;
        if waiter.is_raised() || pauses && sync::spin_until(HOST_BATCH_DELAY, || waiter.is_raised()) {
            waiter.set(false);
            sync::favour_latency();
            self.streak = 0;
        }
    }

    /// Says whether work seems to have come.
    fn spin_for_work(&self) -> bool {
        self.shared.optimisations().worker_spin
            && sync::spin_until(WORKER_SPIN, || self.shared.host_signals().work.is_raised())
    }

    /// Sleeps until the worker counts as searching again. False means that its thread is to end.
    fn sleep(&self) -> bool {
        let (since, is_spare) = (Instant::now(), self.id.index() >= self.shared.cores() && cfg!(not(weftline_shuttle)));
        loop {
            let mut state = self.shared.lock();
            if state.host_mut().is_searching(self.id) {
                return true;
            }
            if state.is_over() || is_spare && since.elapsed() >= SPARE_WORKER_LINGER {
                state.host_mut().set_activity(self.id, Activity::Absent);
                return false;
            }
            drop(state);
            if is_spare { sync::nap(SPARE_WORKER_LINGER) } else { thread::park() }
        }
    }
}
