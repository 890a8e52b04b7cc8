//! What a worker takes in one visit to the executor's lock: one operation, or many short launches.
//!
//! A short launch costs less than a visit does, so a batch also takes those that wait only for its own members. A launch
//! that was thought short may fail, last or block. So a batch can be *settled* at any time: the steps that are done are
//! finished, and those that have not started are put back. The watchdog has another worker settle one that is overdue.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::pool::WorkerId;
use crate::error::Result;
use crate::exec::durations::LaunchKey;
use crate::exec::op::Job;
use crate::exec::sync::{self, Mutex, MutexGuard};
use crate::exec::tuning::SHORT_ON_HOST;
use crate::ids::OpId;
use crate::sys::prefetch;

/// An operation that a worker has taken.
pub(super) struct Step {
    pub op: OpId,
    pub job: Job,
    /// It is poisoned, so its job is only to be dropped.
    pub is_skipped: bool,
    /// Present if it is timed, to learn how long its kernel takes.
    pub sample: Option<LaunchKey>,
    pub result: Result<()>,
    pub times: Option<Range<Instant>>,
}

impl Step {
    /// `None` unless it was timed.
    pub fn proved_short(&self) -> Option<bool> {
        self.times.as_ref().map(|times| times.end - times.start <= SHORT_ON_HOST)
    }
}

#[derive(Default)]
pub(super) struct Steps {
    /// Each follows only operations that have finished, or are earlier in the batch.
    pub todo: VecDeque<Step>,
    pub done: Vec<Step>,
    /// The last that was started.
    pub latest: OpId,
    /// Empty jobs, to swap for those of the next steps.
    pub spare: Vec<Job>,
    pub age: Age,
}

/// How long the watchdog has known a batch.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Age {
    /// It is settled, or has only one step, so it can hold nothing up.
    #[default]
    Harmless,
    New,
    /// It was there at the last tick.
    Seen,
    /// It was there at the tick before too, and is to be settled.
    Overdue,
}

impl Age {
    /// One tick later.
    pub fn older(self) -> Self {
        match self {
            Self::Harmless => Self::Harmless,
            Self::New => Self::Seen,
            Self::Seen | Self::Overdue => Self::Overdue,
        }
    }
}

/// One worker's steps. Their lock is taken alone or inside the executor's, and is contended only if the batch lasts.
#[repr(align(128))]
pub(super) struct HostBatch {
    worker: WorkerId,
    steps: Mutex<Steps>,
}

impl HostBatch {
    pub fn new(worker: WorkerId) -> Self {
        Self { worker, steps: Mutex::default() }
    }

    pub fn worker(&self) -> WorkerId {
        self.worker
    }

    #[inline]
    pub fn steps(&self) -> MutexGuard<'_, Steps> {
        sync::lock(&self.steps)
    }

    /// Does steps with `body` until none is left, one fails, or one proves long. The caller holds no lock.
    pub fn run(&self, times_all: bool, prefetches: bool, body: impl Fn(&mut Step) -> Result<()>) {
        let mut steps = self.steps();
        while let Some(mut step) = steps.todo.pop_front() {
            steps.todo.front().filter(|_| prefetches).inspect(|next| prefetch(&*next.job.command));
            steps.latest = step.op;
            drop(steps);
            let start = (step.sample.is_some() || times_all).then(Instant::now);
            step.result = body(&mut step);
            step.times = start.map(|start| start..Instant::now());
            let goes_on = step.result.is_ok() && step.proved_short() != Some(false);
            steps = self.steps();
            steps.done.push(step);
            if !goes_on {
                return;
            }
        }
    }
}
