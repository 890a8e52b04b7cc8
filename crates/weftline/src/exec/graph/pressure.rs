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
    /// One for each thread that waits for relief.
    throttled: Vec<Waker>,
}

impl BackPressure {
    pub fn new(limits: Pressure) -> Self {
        Self { load: Pressure::default(), limits, throttled: Vec::new() }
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
        let Pressure { tasks, superseded_bytes } = self.limits;
        self.load.tasks <= tasks - tasks / RELIEF_FRACTION && self.load.superseded_bytes <= superseded_bytes
    }

    /// Keeps the waker until there is relief, which there is not now.
    pub fn throttle(&mut self, waker: Waker) {
        self.throttled.push(waker);
    }

    #[inline]
    pub fn has_throttled(&self) -> bool {
        !self.throttled.is_empty()
    }
}
