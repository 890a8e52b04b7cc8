//! How an operation's end reaches those who hold its event, or wait for it.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::graph::Failure;
use super::sync::AtomicBool;
use crate::error::Result;
use crate::ids::OpId;

/// Filled once, when its operation finishes, and read with no lock.
#[derive(Debug, Default)]
pub(super) struct ResultCell {
    done: AtomicBool,
    failure: OnceLock<Arc<Failure>>,
    /// Set only while profiling, and for work on a device some time after `done`.
    times: OnceLock<Option<Box<Range<Instant>>>>,
}

impl ResultCell {
    #[inline]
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

/// An operation and its result cell, which outlives it.
#[derive(Debug, Clone)]
pub(crate) struct Ticket {
    pub op: OpId,
    pub(super) cell: Arc<ResultCell>,
}

impl Ticket {
    /// As far as the executor has noticed.
    pub fn is_done(&self) -> bool {
        self.cell.done.load(Acquire)
    }

    /// Meaningful once it is done.
    pub fn result(&self) -> Result<()> {
        self.cell.failure.get().map_or(Ok(()), |failure| Err(failure.tell()))
    }
}

/// The threads and futures that sleep until an unfinished operation ends.
#[derive(Default)]
pub(super) struct Wakers(FxHashMap<OpId, SmallVec<[Waker; 1]>>);

impl Wakers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the waker back if the operation has one that wakes the same task.
    pub fn add(&mut self, op: OpId, waker: Waker) -> Option<Waker> {
        let known = self.0.entry(op).or_default();
        if known.iter().any(|known| known.will_wake(&waker)) {
            return Some(waker);
        }
        known.push(waker);
        None
    }

    /// Moves the wakers of an operation that is finishing to `woken`.
    #[inline]
    pub fn take(&mut self, op: OpId, woken: &mut Vec<Waker>) {
        if !self.is_empty() {
            woken.extend(self.0.remove(&op).into_iter().flatten());
        }
    }
}
