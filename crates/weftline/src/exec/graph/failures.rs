//! Failures, from when their operations finish until nothing can ask about them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::scope::{self, QueueId};
use crate::error::Error;
use crate::exec::tuning::MIN_UNREPORTED_FAILURES;
use crate::ids::OpId;
use crate::sweep::Sweep;

/// A first cause, shared by the operation that failed and by all that it poisoned.
#[derive(Debug)]
pub(in crate::exec) struct Failure {
    /// The failed operation's place in the order of submission.
    pub sequence: u64,
    pub error: Error,
    /// Whether it is a kernel's fault, found only after operations that need its output may have run.
    pub is_late: bool,
    /// Whether the program has been given the error, by an event, a read or a wait.
    is_told: AtomicBool,
}

impl Failure {
    pub(super) fn new(sequence: u64, error: Error, is_late: bool) -> Arc<Self> {
        Arc::new(Self { sequence, error, is_late, is_told: false.into() })
    }

    /// The error, to be given to the program.
    pub fn tell(&self) -> Error {
        self.is_told.store(true, Relaxed);
        self.error.clone()
    }

    pub fn log_if_untold(&self) {
        if !self.is_told.load(Relaxed) {
            tracing::error!("a failure was never waited for: {}", self.error);
        }
    }
}

#[derive(Default)]
pub(in crate::exec) struct Failures {
    /// Finished operations whose output is poisoned. A later reader of that output inherits the failure.
    finished: FxHashMap<OpId, Arc<Failure>>,
    /// First causes that no `wait` of their queue or of the runtime has returned yet.
    unreported: Vec<(QueueId, Arc<Failure>)>,
    /// The sequence number up to which each such wait that is in progress reaches, in order.
    horizons: Vec<u64>,
}

impl Failures {
    /// The failure of a finished operation.
    #[inline]
    pub fn of(&self, op: OpId) -> Option<&Arc<Failure>> {
        if self.finished.is_empty() { None } else { self.finished.get(&op) }
    }

    /// How many finished operations have one.
    #[inline]
    pub fn count(&self) -> usize {
        self.finished.len()
    }

    pub(super) fn note_finished(&mut self, op: OpId, failure: Arc<Failure>) {
        self.finished.insert(op, failure);
    }

    /// Forgets the finished operations whose output nothing can read any more.
    pub fn retain(&mut self, keep: impl Fn(OpId) -> bool) {
        self.finished.retain(|op, _| keep(*op));
    }

    pub(super) fn note_first_cause(&mut self, queue: QueueId, failure: Arc<Failure>) {
        // A wait covers all those between two horizons or none, and returns only the earliest of each queue. Those of
        // dropped queues can be returned only by a wait for the runtime, so they count as one queue.
        if self.unreported.len() >= MIN_UNREPORTED_FAILURES {
            self.unreported.sweep_if_full(|entries| {
                for (queue, _) in entries.iter_mut().filter(|(queue, _)| !scope::is_live(*queue)) {
                    *queue = QueueId::NONE;
                }
                entries.sort_unstable_by_key(|(queue, failure)| (*queue, failure.sequence));
                let waits_before = |sequence: u64| self.horizons.partition_point(|horizon| *horizon < sequence);
                entries.dedup_by_key(|(queue, failure)| (*queue, waits_before(failure.sequence)));
            });
        }
        self.unreported.push((queue, failure));
    }

    /// A wait for a queue or the runtime starts, and reaches to the latest operation. Until `end_wait`, no failure is dropped that it could return.
    pub fn begin_wait(&mut self, horizon: u64) {
        self.horizons.push(horizon);
    }

    /// Clears the failures of `queue`, or else of all, up to the sequence number `horizon`, and gives the earliest.
    pub fn end_wait(&mut self, queue: Option<QueueId>, horizon: u64) -> Option<Arc<Failure>> {
        self.horizons.remove(self.horizons.partition_point(|other| *other < horizon));
        let is_covered = |(of, failure): &mut (QueueId, Arc<Failure>)| {
            failure.sequence <= horizon && queue.is_none_or(|queue| queue == *of)
        };
        self.unreported.extract_if(.., is_covered).map(|(_, failure)| failure).min_by_key(|failure| failure.sequence)
    }

    pub fn take_unreported(&mut self) -> impl Iterator<Item = Arc<Failure>> + use<> {
        std::mem::take(&mut self.unreported).into_iter().map(|(_, failure)| failure)
    }
}
