//! What a host thread takes in one visit to the executor's lock: one operation, or a run of short launches.
//!
//! A short launch costs less than a visit does, so a run also takes those that wait only for its own members. A launch
//! that was thought short may fail, last or block. So whatever has not started can be put back at any time, and the
//! watchdog has another thread do that for a run that outlasts a tick.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::op::{Job, Site, WorkerId};
use super::pace::Shape;
use super::state::State;
use super::sync::{self, Mutex};
use crate::error::Result;
use crate::ids::OpId;
use crate::sys::prefetch;
use crate::trace::HostRow;

/// A launch that takes no longer than this is not worth waking a thread for. The model checker has no clock to go by.
const SHORT: Duration = if cfg!(weftline_shuttle) { Duration::MAX } else { Duration::from_micros(5) };
/// So many short launches still end within a tick of the watchdog.
const LONGEST_RUN: usize = 128;
/// A launch that follows more operations than this is taken only once it is ready, which bounds the cost of looking.
const MOST_PREDECESSORS: usize = 12;

/// An operation that a thread has taken.
pub(super) struct Step {
    op: OpId,
    pub job: Job,
    pub skipped: bool,
    sample: Option<Shape>,
    result: Result<()>,
    times: Option<Range<Instant>>,
}

impl Step {
    fn proved_short(&self) -> Option<bool> {
        self.times.as_ref().map(|times| times.end - times.start <= SHORT)
    }
}

/// One thread's steps. Its lock is taken alone or inside the executor's, and is contended only by the watchdog.
#[repr(align(128))]
pub(super) struct Run {
    worker: WorkerId,
    steps: Mutex<Steps>,
}

#[derive(Default)]
struct Steps {
    /// Each follows only operations that have finished, or are earlier in the run.
    todo: VecDeque<Step>,
    done: Vec<Step>,
    /// The last that was started.
    latest: OpId,
    /// Spent jobs, to swap for those of the next steps.
    spare: Vec<Job>,
    age: Age,
}

/// What the watchdog knows of a run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Age {
    /// It is settled, or has only one step.
    #[default]
    Harmless,
    New,
    /// It was there at the last tick.
    Seen,
    /// It was there at the tick before too, and wants settling.
    Overdue,
}

impl Run {
    pub fn new(worker: usize) -> Self {
        Self { worker: WorkerId::MIN.saturating_add(worker as u32), steps: Mutex::default() }
    }

    /// Does steps with `body` until none is left, one fails, or one proves long. The caller holds no lock.
    pub fn perform(&self, times_all: bool, body: impl Fn(&mut Step) -> Result<()>) {
        let mut steps = sync::lock(&self.steps);
        while let Some(mut step) = steps.todo.pop_front() {
            steps.todo.front().inspect(|next| prefetch(&*next.job.command));
            steps.latest = step.op;
            drop(steps);
            let start = (step.sample.is_some() || times_all).then(Instant::now);
            step.result = body(&mut step);
            step.times = start.map(|start| start..Instant::now());
            let goes_on = step.result.is_ok() && step.proved_short() != Some(false);
            steps = sync::lock(&self.steps);
            steps.done.push(step);
            if !goes_on {
                return;
            }
        }
    }
}

/// What `take_run` found.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub steps: usize,
    pub short: bool,
}

impl State {
    /// Fills a settled run, unless nothing is ready.
    pub(super) fn take_run(&mut self, run: &Run) -> Option<Taken> {
        let first = self.workers.ready.pop_front()?;
        let (short, steps) = (self.is_short_on_host(first), &mut *sync::lock(&run.steps));
        self.take_step(first, short, run, steps);
        // A trace should show each operation ending before those that follow it start.
        if short && !self.observer.is_on() {
            self.lengthen(run, steps);
        }
        steps.age = if steps.todo.len() > 1 { Age::New } else { Age::Harmless };
        Some(Taken { steps: steps.todo.len(), short })
    }

    /// Adds the short launches that are next in line, and then those that the run itself would make ready.
    fn lengthen(&mut self, run: &Run, steps: &mut Steps) {
        while let Some(&next) = self.workers.ready.front()
            && steps.todo.len() < LONGEST_RUN
            && self.may_join_run(next)
        {
            self.workers.ready.pop_front();
            self.take_step(next, true, run, steps);
        }
        for member in 0..LONGEST_RUN {
            let Some(&Step { op, .. }) = steps.todo.get(member) else { return };
            for link in 0..self.ops[op].links.len() {
                let next = self.ops[op].links[link].op;
                if steps.todo.len() < LONGEST_RUN && self.waits_only_for(run, next) && self.may_join_run(next) {
                    self.take_step(next, true, run, steps);
                }
            }
        }
    }

    fn may_join_run(&mut self, id: OpId) -> bool {
        self.ops[id].job.extra.is_none() && self.is_short_on_host(id)
    }

    fn waits_only_for(&self, run: &Run, id: OpId) -> bool {
        let op = &self.ops[id];
        let is_no_obstacle = |id: &OpId| self.ops.get(*id).is_none_or(|op| op.taken_by == Some(run.worker));
        op.taken_by.is_none() && op.after.len() <= MOST_PREDECESSORS && op.after.iter().all(is_no_obstacle)
    }

    pub(super) fn is_short_on_host(&mut self, id: OpId) -> bool {
        let op = &self.ops[id];
        op.site == Site::Host && op.shape.is_some_and(|shape| self.workers.paces.is_short(shape, &op.job.command))
    }

    fn take_step(&mut self, id: OpId, short: bool, run: &Run, steps: &mut Steps) {
        self.ops.look_ahead(id, true);
        let op = &mut self.ops[id];
        op.taken_by = Some(run.worker);
        let (job, skipped) =
            (std::mem::replace(&mut op.job, steps.spare.pop().unwrap_or_default()), op.failure.is_some());
        let sample = op.shape.filter(|shape| !skipped && self.workers.paces.wants_sample(*shape, short));
        steps.todo.push_back(Step { op: id, job, skipped, sample, result: Ok(()), times: None });
    }

    /// Puts back the steps that have not started, and finishes those that are done.
    pub(super) fn settle_run(&mut self, run: &Run) {
        self.settle(run, &mut sync::lock(&run.steps));
    }

    /// One tick of the watchdog.
    pub(super) fn age_run(&mut self, run: &Run) -> Age {
        let steps = &mut *sync::lock(&run.steps);
        steps.age = match steps.age {
            Age::New => Age::Seen,
            Age::Seen => {
                self.ops.get(steps.latest).and_then(|op| op.shape).inspect(|shape| self.workers.paces.distrust(*shape));
                Age::Overdue
            }
            age => age,
        };
        steps.age
    }

    /// Settles other threads' runs that the watchdog has found overdue.
    #[cold]
    pub(super) fn settle_overdue_runs(&mut self) {
        for run in self.workers.runs.clone() {
            let steps = &mut *sync::lock(&run.steps);
            if steps.age == Age::Overdue {
                self.settle(&run, steps);
            }
        }
    }

    fn settle(&mut self, run: &Run, steps: &mut Steps) {
        steps.age = Age::Harmless;
        for Step { op: id, job, sample, .. } in steps.todo.drain(..).rev() {
            let op = &mut self.ops[id];
            op.taken_by = None;
            steps.spare.push(std::mem::replace(&mut op.job, job));
            if op.blockers == 0 {
                self.workers.ready.push_front(id);
            }
            sample.inspect(|shape| self.workers.paces.record(*shape, None));
        }
        for step in steps.done.drain(..) {
            step.sample.inspect(|shape| self.workers.paces.record(*shape, step.proved_short()));
            if let Some(times) = step.times.filter(|_| self.observer.is_on()) {
                self.observe_host_run(step.op, HostRow::Worker(run.worker.get() - 1), times);
            }
            step.result.unwrap_or_else(|error| self.fail(step.op, error));
            self.finish(step.op);
            steps.spare.push(step.job);
        }
    }
}
