//! The host's ready operations, and which worker threads are awake for them.
//!
//! Short launches stay on one worker, since sharing them out costs more than it gains. Other work gets up to a worker a
//! core at once. Beyond that, only the watchdog adds workers.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::batch::{Age, HostBatch, Step, Steps};
use crate::exec::durations::Durations;
use crate::exec::op::Graph;
use crate::exec::shared::Deferred;
use crate::exec::site::Site;
use crate::exec::sync::thread::Thread;
use crate::exec::tuning::{MAX_HOST_BATCH, MAX_PREDECESSORS_CHECKED};
use crate::ids::OpId;
use crate::optimisations::Optimisations;
use crate::sys::{CpuClock, prefetch};

/// A worker's index plus one, so that its absence takes no room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::exec) struct WorkerId(NonZeroU32);

impl WorkerId {
    pub(super) fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

pub(super) enum Activity {
    /// It has no thread.
    Absent,
    Asleep(Thread),
    /// It will look at the ready operations before it sleeps.
    Searching,
    RunningShort,
    /// It runs an operation that is not known to be short.
    RunningLong,
    /// It sends device work that it has made ready, and may get stuck in the driver.
    Sending,
}

struct Worker {
    activity: Activity,
    batch: Arc<HostBatch>,
    /// The processor time of its latest thread.
    clock: Option<CpuClock>,
}

/// How many workers have each activity that matters to others. Only `set_activity` changes it.
#[derive(Default)]
struct Counts {
    searching: usize,
    running_short: usize,
    running_long: usize,
}

impl Counts {
    #[inline]
    fn of(&mut self, activity: &Activity) -> Option<&mut usize> {
        match activity {
            Activity::Searching => Some(&mut self.searching),
            Activity::RunningShort => Some(&mut self.running_short),
            Activity::RunningLong => Some(&mut self.running_long),
            Activity::Absent | Activity::Asleep(_) | Activity::Sending => None,
        }
    }
}

/// What `fill_batch` found.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub steps: usize,
    pub is_short: bool,
}

pub(in crate::exec) struct HostPool {
    ready: VecDeque<OpId>,
    workers: Vec<Worker>,
    counts: Counts,
    /// Operations ever finished, by which the watchdog sees progress.
    finished: u64,
    durations: Durations,
    watchdog: Option<Thread>,
    is_watchdog_awake: bool,
    /// Some batch is overdue, and the next worker that searches is to settle it.
    has_overdue_batch: bool,
    /// The last attempt to make a thread failed, so only the watchdog tries again.
    lacks_threads: bool,
    cores: usize,
    max_workers: usize,
    forms_batches: bool,
}

impl HostPool {
    pub fn new(cores: usize, max_workers: usize, optimisations: Optimisations, is_observed: bool) -> Self {
        Self {
            ready: VecDeque::new(),
            workers: Vec::new(),
            counts: Counts::default(),
            finished: 0,
            durations: Durations::default(),
            watchdog: None,
            is_watchdog_awake: false,
            has_overdue_batch: false,
            lacks_threads: false,
            cores,
            max_workers,
            // A trace should show each operation ending before those that follow it start.
            forms_batches: optimisations.host_batches && !is_observed,
        }
    }

    // Workers

    /// Makes sure that ready work gets a worker, and says whether there is any.
    #[inline]
    pub fn assign_thread(&mut self, graph: &Graph, deferred: &mut Deferred) -> bool {
        let Some(&next) = self.ready.front() else { return false };
        if self.counts.searching == 0 {
            let running = self.running();
            let is_wanted =
                running == 0 || running < self.cores && (self.counts.running_long > 0 || !self.is_short(graph, next));
            if is_wanted && (!self.lacks_threads || self.has_sleeper_next()) {
                self.add_searcher(deferred);
            } else {
                self.wake_watchdog(deferred);
            }
        }
        true
    }

    fn first_idle(&self) -> usize {
        let is_idle = |worker: &Worker| matches!(worker.activity, Activity::Absent | Activity::Asleep(_));
        self.workers.iter().position(is_idle).unwrap_or(self.workers.len())
    }

    /// Wakes or starts the lowest-numbered worker that is idle, since those have the largest rayon pools. At the limit
    /// it does nothing: each worker looks for work again once it is free.
    pub(super) fn add_searcher(&mut self, deferred: &mut Deferred) {
        let id = WorkerId::new(self.first_idle());
        if id.index() >= self.max_workers {
            return;
        }
        if id.index() == self.workers.len() {
            self.workers.push(Worker { activity: Activity::Absent, batch: Arc::new(HostBatch::new(id)), clock: None });
        }
        match self.set_activity(id, Activity::Searching) {
            Activity::Asleep(thread) => deferred.threads.push(thread),
            _ => deferred.new_workers.push(id),
        }
    }

    /// Gives the activity that the worker had.
    #[inline]
    pub(super) fn set_activity(&mut self, worker: WorkerId, activity: Activity) -> Activity {
        self.counts.of(&activity).into_iter().for_each(|count| *count += 1);
        let before = std::mem::replace(&mut self.workers[worker.index()].activity, activity);
        self.counts.of(&before).into_iter().for_each(|count| *count -= 1);
        before
    }

    /// The worker's thread has started. Gives the batch that it is to use.
    pub(super) fn check_in(&mut self, worker: WorkerId, clock: CpuClock) -> Arc<HostBatch> {
        let worker = &mut self.workers[worker.index()];
        worker.clock = Some(clock);
        worker.batch.clone()
    }

    pub(super) fn is_searching(&self, worker: WorkerId) -> bool {
        matches!(self.workers[worker.index()].activity, Activity::Searching)
    }

    pub(super) fn searching(&self) -> usize {
        self.counts.searching
    }

    pub(super) fn running(&self) -> usize {
        self.counts.running_short + self.counts.running_long
    }

    /// For the end of the executor.
    pub fn wake_all(&mut self, deferred: &mut Deferred) {
        deferred.threads.extend(self.watchdog.take());
        for worker in &self.workers {
            if let Activity::Asleep(thread) = &worker.activity {
                deferred.threads.push(thread.clone());
            }
        }
    }

    // Batches

    #[inline]
    pub fn push_ready(&mut self, graph: &Graph, id: OpId) {
        // It may have joined a batch while it still waited for that batch's earlier steps.
        if graph[id].taken_by.is_none() {
            self.ready.push_back(id);
        }
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Fills a searching worker's batch, which is empty, unless nothing is ready. The worker then counts as running.
    pub(super) fn fill_batch(
        &mut self,
        graph: &mut Graph,
        batch: &HostBatch,
        deferred: &mut Deferred,
    ) -> Option<Taken> {
        let first = self.ready.pop_front()?;
        let (is_short, worker, steps) = (self.is_short(graph, first), batch.worker(), &mut *batch.steps());
        self.add_step(graph, first, is_short, worker, steps);
        if is_short && self.forms_batches {
            self.add_short_launches(graph, worker, steps);
        }
        self.set_activity(worker, if is_short { Activity::RunningShort } else { Activity::RunningLong });
        // A step that blocks would hold up those behind it.
        if steps.todo.len() > 1 {
            steps.age = Age::New;
            self.wake_watchdog(deferred);
        }
        Some(Taken { steps: steps.todo.len(), is_short })
    }

    /// Adds the short launches that are next in line, and then those that the batch itself would make ready.
    fn add_short_launches(&mut self, graph: &mut Graph, worker: WorkerId, steps: &mut Steps) {
        while let Some(&next) = self.ready.front()
            && steps.todo.len() < MAX_HOST_BATCH
            && self.may_join_batch(graph, next)
        {
            self.ready.pop_front();
            self.add_step(graph, next, true, worker, steps);
        }
        for member in 0..MAX_HOST_BATCH {
            let Some(&Step { op, .. }) = steps.todo.get(member) else { return };
            for index in 0.. {
                let Some(next) = graph.follower(op, index).filter(|_| steps.todo.len() < MAX_HOST_BATCH) else { break };
                if waits_only_for(graph, next, worker) && self.may_join_batch(graph, next) {
                    self.add_step(graph, next, true, worker, steps);
                }
            }
        }
    }

    fn may_join_batch(&mut self, graph: &Graph, id: OpId) -> bool {
        graph[id].job.extra.is_none() && self.is_short(graph, id)
    }

    fn is_short(&mut self, graph: &Graph, id: OpId) -> bool {
        let op = &graph[id];
        graph.site(id) == Site::Host && op.launch_key.is_some_and(|key| self.durations.is_short(key, &op.job.command))
    }

    fn add_step(&mut self, graph: &mut Graph, id: OpId, is_short: bool, worker: WorkerId, steps: &mut Steps) {
        graph.look_ahead(id).inspect(|next| prefetch(&*next.result));
        let (is_skipped, op) = (graph.failure(id).is_some(), &mut graph[id]);
        op.taken_by = Some(worker);
        let job = std::mem::replace(&mut op.job, steps.spare.pop().unwrap_or_default());
        let sample = op.launch_key.filter(|key| !is_skipped && self.durations.wants_sample(*key, is_short));
        steps.todo.push_back(Step { op: id, job, is_skipped, sample, result: Ok(()), times: None });
    }

    /// Undoes the taking of the steps that have not started, and learns from those that are done.
    pub(super) fn put_back(&mut self, graph: &mut Graph, steps: &mut Steps) {
        steps.age = Age::Harmless;
        self.finished += steps.done.len() as u64;
        for Step { op: id, job, sample, .. } in steps.todo.drain(..).rev() {
            graph[id].taken_by = None;
            steps.spare.push(std::mem::replace(&mut graph[id].job, job));
            if graph.is_ready(id) {
                self.ready.push_front(id);
            }
            sample.inspect(|key| self.durations.record(*key, None));
        }
        for step in &steps.done {
            step.sample.inspect(|key| self.durations.record(*key, step.proved_short()));
        }
    }

    /// Every worker's batch, if one of them has become overdue since the last call.
    #[inline]
    pub(super) fn batches_if_overdue(&mut self) -> Option<Vec<Arc<HostBatch>>> {
        std::mem::take(&mut self.has_overdue_batch)
            .then(|| self.workers.iter().map(|worker| worker.batch.clone()).collect())
    }

    // The watchdog

    pub(super) fn set_watchdog(&mut self, thread: Thread) {
        self.watchdog = Some(thread);
    }

    pub(super) fn wake_watchdog(&mut self, deferred: &mut Deferred) {
        if !std::mem::replace(&mut self.is_watchdog_awake, true) {
            deferred.threads.extend(self.watchdog.clone());
        }
    }

    pub(super) fn set_watchdog_awake(&mut self, is_awake: bool) {
        self.is_watchdog_awake = is_awake;
    }

    /// Makes each batch one tick older. Says whether any may yet have to be put back.
    pub(super) fn age_batches(&mut self, graph: &Graph) -> bool {
        let mut any = false;
        for worker in &self.workers {
            let steps = &mut *worker.batch.steps();
            if steps.age == Age::Seen && graph.is_pending(steps.latest) {
                graph[steps.latest].launch_key.inspect(|key| self.durations.distrust(*key));
            }
            steps.age = steps.age.older();
            self.has_overdue_batch |= steps.age == Age::Overdue;
            any |= steps.age != Age::Harmless;
        }
        any
    }

    pub(super) fn has_overdue_batch(&self) -> bool {
        self.has_overdue_batch
    }

    pub(super) fn finished(&self) -> u64 {
        self.finished
    }

    /// Whether `add_searcher` would need no new thread.
    pub(super) fn has_sleeper_next(&self) -> bool {
        self.workers.get(self.first_idle()).is_some_and(|worker| matches!(worker.activity, Activity::Asleep(_)))
    }

    pub(super) fn set_lacks_threads(&mut self, lacks: bool) {
        self.lacks_threads = lacks;
    }

    /// By the workers' indices.
    pub(super) fn clocks(&self) -> FxHashMap<usize, CpuClock> {
        self.workers.iter().enumerate().filter_map(|(index, worker)| Some((index, worker.clock?))).collect()
    }
}

/// Whether the operation is in no batch, and all its unfinished predecessors are in this worker's.
fn waits_only_for(graph: &Graph, id: OpId, worker: WorkerId) -> bool {
    let is_no_obstacle = |id: &OpId| !graph.is_pending(*id) || graph[*id].taken_by == Some(worker);
    let predecessors = graph.predecessors(id);
    graph[id].taken_by.is_none()
        && predecessors.len() <= MAX_PREDECESSORS_CHECKED
        && predecessors.iter().all(is_no_obstacle)
}
