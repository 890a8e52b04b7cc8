//! Back-pressure: making submission wait while too much is unfinished.

use std::task::Waker;

use crate::exec::tuning::RELIEF_FRACTION;

/// An amount of unfinished work.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Pressure {
    pub tasks: usize,
    /// Of blocks that were dropped or overwritten, and that unfinished operations still use.
    pub superseded_bytes: u64,
}

pub(in crate::exec) struct BackPressure {
    load: Pressure,
    limits: Pressure,
    /// The number of tasks at which throttled threads go on. It is below the limit, so that they are not woken for each
    /// task, unless the load has been found not to fall that far.
    relief: usize,
    /// One for each thread that waits for relief.
    throttled: Vec<Waker>,
}

fn usual_relief(limits: Pressure) -> usize {
    limits.tasks - limits.tasks / RELIEF_FRACTION
}

impl BackPressure {
    pub fn new(limits: Pressure) -> Self {
        Self { load: Pressure::default(), limits, relief: usual_relief(limits), throttled: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, work: Pressure) {
        self.load.tasks += work.tasks;
        self.load.superseded_bytes += work.superseded_bytes;
    }

    /// Takes finished work off the load. If that brings relief, the throttled threads' wakers move to `woken`.
    #[inline]
    pub fn remove(&mut self, work: Pressure, woken: &mut Vec<Waker>) {
        self.load.tasks -= work.tasks;
        self.load.superseded_bytes -= work.superseded_bytes;
        if self.has_throttled() && self.is_relieved() {
            woken.append(&mut self.throttled);
        }
    }

    /// Whether a thread that has just submitted should wait.
    #[inline]
    pub fn is_overloaded(&self) -> bool {
        self.load.tasks > self.limits.tasks || self.load.superseded_bytes > self.limits.superseded_bytes
    }

    /// Whether such a thread may go on.
    pub fn is_relieved(&self) -> bool {
        self.load.tasks <= self.relief && self.load.superseded_bytes <= self.limits.superseded_bytes
    }

    /// A thread has waited for a while. If the load is within its limits, the rest of it may be stalled, and must not
    /// hold that thread up. So this much counts as relief, now and while it lasts.
    pub fn settle_for_load(&mut self, woken: &mut Vec<Waker>) {
        if !self.is_overloaded() {
            self.relief = self.load.tasks.max(usual_relief(self.limits));
            woken.append(&mut self.throttled);
        }
    }

    /// Keeps the waker until there is relief, which there is not now.
    pub fn throttle(&mut self, waker: Waker) {
        if !self.throttled.iter().any(|known| known.will_wake(&waker)) {
            self.throttled.push(waker);
        }
    }

    #[inline]
    pub fn has_throttled(&self) -> bool {
        !self.throttled.is_empty()
    }
}
