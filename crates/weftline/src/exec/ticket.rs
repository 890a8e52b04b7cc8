//! How an operation's end reaches those who hold its event, or wait for it.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::graph::Failure;
use super::sync::AtomicBool;
use super::tuning::KEPT_LIST_CAPACITY;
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

/// Names a waker that has been left with an operation, for as long as that is unfinished.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WakerKey(usize);

/// The threads and futures that sleep until an unfinished operation ends.
#[derive(Default)]
pub(super) struct Wakers {
    /// Each with its position in its operation's list.
    all: Slab<(Waker, usize)>,
    of: FxHashMap<OpId, SmallVec<[WakerKey; 1]>>,
}

impl Wakers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Puts the waker in place of the one that `key` names, which it gives back, or else sets `key`.
    pub fn set(&mut self, op: OpId, key: &mut Option<WakerKey>, waker: Waker) -> Option<Waker> {
        if let Some(WakerKey(index)) = *key {
            return Some(std::mem::replace(&mut self.all[index].0, waker));
        }
        let list = self.of.entry(op).or_default();
        list.push(*key.insert(WakerKey(self.all.insert((waker, list.len())))));
        None
    }

    pub fn remove(&mut self, op: OpId, WakerKey(index): WakerKey) -> Waker {
        let ((waker, position), list) = (self.all.remove(index), self.of.entry(op).or_default());
        list.swap_remove(position);
        match list.get(position) {
            Some(WakerKey(moved)) => self.all[*moved].1 = position,
            None if list.is_empty() => drop(self.of.remove(&op)),
            None => {}
        }
        self.give_back_room();
        waker
    }

    /// Moves the wakers of an operation that is finishing to `woken`.
    #[inline]
    pub fn take(&mut self, op: OpId, woken: &mut Vec<Waker>) {
        if !self.is_empty() {
            woken.extend(self.of.remove(&op).into_iter().flatten().map(|WakerKey(index)| self.all.remove(index).0));
            self.give_back_room();
        }
    }

    fn give_back_room(&mut self) {
        if self.is_empty() && self.all.capacity() > KEPT_LIST_CAPACITY {
            *self = Self::default();
        }
    }
}
