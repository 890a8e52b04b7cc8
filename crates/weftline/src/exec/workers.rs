//! The threads that run host work.
//!
//! Short launches stay on one thread, since sharing them out costs more than it gains. Other work gets up to a thread a
//! core at once. Beyond that, only the watchdog adds threads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::issue::Role;
use super::op::{Chore, Job};
use super::pace::Paces;
use super::run::{Run, Taken};
use super::state::{Effects, State};
use super::sync::{self, thread};
use super::{Shared, run_user_code};
use crate::backend::host;
use crate::error::Result;
use crate::ids::OpId;
use crate::sys::CpuClock;

/// How long a thread looks for more work before it sleeps.
const SPIN: Duration = Duration::from_micros(60);
/// After this many short launches in a row, a thread that runs out of work lets a backlog form for `GATHER`, unless a
/// thread starts to wait. Taking each launch as it comes would have it fight the submitting thread for the lock.
const BURST: u32 = 4;
const GATHER: Duration = Duration::from_micros(50);
/// A thread beyond the number of cores ends after being idle for this long.
const SPARE_LINGER: Duration = Duration::from_secs(2);

enum Worker {
    Absent,
    Active,
    Asleep(thread::Thread),
}

pub(super) struct Workers {
    pub ready: VecDeque<OpId>,
    slots: Vec<Worker>,
    /// One for each of `slots`.
    pub runs: Vec<Arc<Run>>,
    /// The processor time of each of `slots` that has ever had a thread.
    pub clocks: FxHashMap<usize, CpuClock>,
    cores: usize,
    /// Threads that will look at `ready` before they sleep.
    pub searching: usize,
    pub running: usize,
    /// Those of the running threads whose operations are not known to be short.
    running_long: usize,
    /// Runs ever started, by which the watchdog sees progress.
    pub starts: u64,
    pub paces: Paces,
    watchdog: Option<thread::Thread>,
    pub watchdog_awake: bool,
    /// For the next searcher to settle.
    pub has_overdue_run: bool,
}

impl Workers {
    pub fn new(cores: usize) -> Self {
        let (ready, slots, runs, clocks, paces) = Default::default();
        Self {
            ready,
            slots,
            runs,
            clocks,
            cores,
            searching: 0,
            running: 0,
            running_long: 0,
            starts: 0,
            paces,
            watchdog: None,
            watchdog_awake: false,
            has_overdue_run: false,
        }
    }

    pub fn set_watchdog(&mut self, thread: thread::Thread) {
        self.watchdog = Some(thread);
    }

    /// Wakes or starts the lowest-numbered thread that is not at work, since those have the largest rayon pools.
    pub fn add_searcher(&mut self, effects: &mut Effects) {
        let index = self.slots.iter().position(|slot| !matches!(slot, Worker::Active)).unwrap_or_else(|| {
            self.runs.push(Arc::new(Run::new(self.slots.len())));
            self.slots.push(Worker::Absent);
            self.slots.len() - 1
        });
        match std::mem::replace(&mut self.slots[index], Worker::Active) {
            Worker::Asleep(thread) => effects.threads.push(thread),
            _ => effects.new_workers.push(index),
        }
        self.searching += 1;
    }

    fn rouse_watchdog(&mut self, effects: &mut Effects) {
        if !std::mem::replace(&mut self.watchdog_awake, true) {
            effects.threads.extend(self.watchdog.clone());
        }
    }

    pub fn rouse_all(&mut self, effects: &mut Effects) {
        effects.threads.extend(self.watchdog.take());
        for slot in &mut self.slots {
            if let Worker::Asleep(thread) = slot {
                effects.threads.push(thread.clone());
            }
        }
    }
}

impl State {
    /// Makes sure that ready host work gets a thread, and says whether there is any.
    #[inline]
    pub(super) fn find_worker(&mut self) -> bool {
        let Some(&next) = self.workers.ready.front() else { return false };
        if self.workers.searching == 0 {
            let workers = &self.workers;
            if workers.running == 0
                || workers.running < workers.cores && (workers.running_long > 0 || !self.is_short_on_host(next))
            {
                self.workers.add_searcher(&mut self.effects);
            } else {
                self.workers.rouse_watchdog(&mut self.effects);
            }
        }
        true
    }

    /// Fills a searching thread's run, unless nothing is ready.
    fn take_host_work(&mut self, run: &Run) -> Option<Taken> {
        if std::mem::take(&mut self.workers.has_overdue_run) {
            self.settle_overdue_runs();
        }
        let taken = self.take_run(run)?;
        let workers = &mut self.workers;
        workers.searching -= 1;
        workers.running += 1;
        workers.running_long += usize::from(!taken.short);
        workers.starts += 1;
        if taken.steps > 1 {
            workers.rouse_watchdog(&mut self.effects);
        }
        Some(taken)
    }
}

impl Shared {
    /// Starts a thread that is already counted as searching.
    pub(super) fn start_worker(self: &Arc<Self>, index: usize) {
        if let Err(error) = self.spawn_worker(index) {
            tracing::warn!("host work has to wait for a thread: {error}");
            let mut state = self.lock();
            let state = &mut *state;
            (state.workers.slots[index], state.workers.searching) = (Worker::Absent, state.workers.searching - 1);
            state.workers.watchdog_awake = true;
            state.workers.watchdog.iter().for_each(thread::Thread::unpark);
        }
    }

    #[cfg(weftline_shuttle)]
    fn spawn_worker(self: &Arc<Self>, index: usize) -> Result<()> {
        self.spawn(String::new(), move |shared| shared.work(index)).map(drop)
    }

    /// The worker is one thread of a rayon pool of its own. Parallel iterators in a task then run on threads that know
    /// that they are inside a task, and that no other task can block. Later workers get smaller pools, so that the
    /// threads do not grow with the square of the cores, but always one to spare for what a task spawns.
    #[cfg(not(weftline_shuttle))]
    fn spawn_worker(self: &Arc<Self>, index: usize) -> Result<()> {
        let threads = (4 * self.cores / (index + 1)).min(self.cores).max(2);
        let pool = rayon_core::ThreadPoolBuilder::new().num_threads(threads).spawn_handler(|thread| {
            self.spawn(format!("weftline-host{index}"), move |_| thread.run()).map(drop).map_err(std::io::Error::other)
        });
        let pool = pool.panic_handler(|_| tracing::error!("a job that a task spawned on rayon panicked"));
        let shared = self.clone();
        pool.build()
            .map_err(|error| crate::Error::new(crate::ErrorKind::Driver, error.to_string()))?
            .spawn(move || shared.work(index));
        Ok(())
    }

    fn work(self: &Arc<Self>, index: usize) {
        let (mut state, mut may_spin, mut streak) = (self.lock(), true, 0u32);
        let run = state.workers.runs[index].clone();
        state.workers.clocks.insert(index, CpuClock::of_this_thread());
        loop {
            if let Some(Taken { steps, short }) = state.take_host_work(&run) {
                // With its tasks still to run, this thread must not get caught up in a driver.
                self.unlock(state, Role::Bystander).run();
                run.perform(self.observer.is_on(), |step| self.run_job(&mut step.job, step.skipped));

                state = self.lock();
                let workers = &mut state.workers;
                workers.searching += 1;
                workers.running -= 1;
                workers.running_long -= usize::from(!short);
                state.settle_run(&run);
                (may_spin, streak) = (true, if short { streak.saturating_add(steps as u32) } else { 0 });
                if state.workers.ready.is_empty() {
                    // Not a searcher meanwhile, as a driver may stall.
                    let drives = state.devices.iter().any(|device| !device.ready.is_empty());
                    state.workers.searching -= usize::from(drives);
                    self.unlock(state, if drives { Role::Helper } else { Role::Bystander }).run();
                    if !drives && self.cores > 1 {
                        streak = if self.let_backlog_form(streak) { streak } else { 0 };
                        may_spin = sync::spin_until(SPIN, || self.host_work.is_raised());
                    }
                    state = self.lock();
                    state.workers.searching += usize::from(drives);
                }
            } else if may_spin && state.workers.searching == 1 && self.cores > 1 && !state.is_over() {
                self.unlock(state, Role::Bystander).run();
                sync::spin_until(SPIN, || self.host_work.is_raised());
                (state, may_spin) = (self.lock(), false);
            } else {
                state.workers.searching -= 1;
                state.workers.slots[index] = Worker::Asleep(thread::current());
                self.unlock(state, Role::Bystander).run();
                if !self.sleep(index) {
                    return;
                }
                (state, may_spin, streak) = (self.lock(), true, 0);
            }
        }
    }

    /// Pauses if a burst is going on. False if a thread has started to wait, which ends the burst.
    fn let_backlog_form(&self, streak: u32) -> bool {
        let pause = if streak >= BURST { GATHER } else { Duration::ZERO };
        let is_hurried =
            self.host_hurry.is_raised() || !pause.is_zero() && sync::spin_until(pause, || self.host_hurry.is_raised());
        if is_hurried {
            self.host_hurry.set(false);
            sync::favour_latency();
        }
        !is_hurried
    }

    /// Sleeps until the worker is called, and counted as searching again. False means that it is to end.
    fn sleep(&self, index: usize) -> bool {
        let (since, is_spare) = (Instant::now(), index >= self.cores && cfg!(not(weftline_shuttle)));
        loop {
            let mut state = self.lock();
            if matches!(state.workers.slots[index], Worker::Active) {
                return true;
            }
            if state.is_over() || is_spare && since.elapsed() >= SPARE_LINGER {
                state.workers.slots[index] = Worker::Absent;
                return false;
            }
            drop(state);
            if is_spare { sync::nap(SPARE_LINGER) } else { thread::park() }
        }
    }

    /// Also empties the job, so that what a task captured is gone by the time its event is done.
    fn run_job(&self, job: &mut Job, skipped: bool) -> Result<()> {
        let result = match job.extra.as_deref() {
            _ if skipped => Ok(()),
            Some(super::op::Extra { chore: Some(chore), .. }) => self.run_chore(chore),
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

    fn run_chore(&self, chore: &Chore) -> Result<()> {
        match chore {
            Chore::Allocate { backing, memory, bytes } => drop(backing.set(self.allocate(*memory, *bytes)?)),
            Chore::Trim(memory) => self.pools[memory.index()].trim(),
            Chore::Release { .. } => {}
        }
        Ok(())
    }
}
