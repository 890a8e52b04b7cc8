//! How an operation's end reaches those who hold its event.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::sync::AtomicBool;
use crate::error::{Error, Result};
use crate::ids::OpId;

/// The first cause, shared by the operation that failed and by all that were skipped for it.
#[derive(Debug)]
pub(super) struct Failure {
    /// The failed operation's place in the order of submission.
    pub sequence: u64,
    pub error: Error,
    /// Whether it is a kernel's fault, found only after operations that need its output may have run.
    pub is_late: bool,
    /// Whether the program has been told.
    pub told: std::sync::atomic::AtomicBool,
}

impl Failure {
    pub fn tell(&self) -> Error {
        self.told.store(true, Relaxed);
        self.error.clone()
    }

    pub(super) fn log_if_untold(&self) {
        if !self.told.load(Relaxed) {
            tracing::error!("a failure was never waited for: {}", self.error);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Outcome {
    done: AtomicBool,
    failure: OnceLock<Arc<Failure>>,
    /// Set only while profiling, and for work on a device some time after `done`.
    times: OnceLock<Option<Box<Range<Instant>>>>,
}

impl Outcome {
    pub fn fill(&self, failure: Option<Arc<Failure>>) {
        if let Some(failure) = failure {
            self.failure.get_or_init(|| failure);
        }
        self.done.store(true, Release);
    }

    /// The first call counts.
    pub fn set_times(&self, times: Option<Range<Instant>>) {
        self.times.get_or_init(|| times.map(Box::new));
    }

    /// `None` until they are set.
    pub fn times(&self) -> Option<Option<Range<Instant>>> {
        self.times.get().map(|times| times.as_deref().cloned())
    }
}

/// An operation and its outcome cell, which outlives it.
#[derive(Debug, Clone)]
pub(crate) struct Ticket {
    pub op: OpId,
    pub(super) outcome: Arc<Outcome>,
}

impl Ticket {
    /// As far as the executor has noticed.
    pub fn is_done(&self) -> bool {
        self.outcome.done.load(Acquire)
    }

    /// Meaningful once it is done.
    pub fn result(&self) -> Result<()> {
        self.outcome.failure.get().map_or(Ok(()), |failure| Err(failure.tell()))
    }
}
