//! Keeping dropped host reads from piling up behind a stall.
//!
//! A read may add a transfer or a join, which stays in the graph if its future is dropped. Reads are not tasks, so
//! back-pressure does not limit them. Instead, once many such operations are unfinished, later reads share theirs.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::exec::Ticket;
use crate::ids::{Edge, OpId};
use crate::sweep::Sweep;

/// So many take about a megabyte.
const MAX_ABANDONED: usize = 1024;
/// A read may have been given a block of its own too.
const MAX_ABANDONED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct AbandonedReads {
    /// Each with the bytes that were read, and the sum of those. Some may have finished.
    operations: VecDeque<(Ticket, usize)>,
    bytes: usize,
    joins: FxHashMap<Vec<OpId>, Ticket>,
}

impl AbandonedReads {
    pub fn add(&mut self, operation: Ticket, bytes: usize) {
        if !self.is_full() {
            self.operations.push_back((operation, bytes));
            self.bytes += bytes;
        }
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.operations.len() >= MAX_ABANDONED || self.bytes >= MAX_ABANDONED_BYTES
    }

    /// Looks at them in turn, so that a call takes constant time on average.
    #[inline]
    pub fn are_too_many(&mut self) -> bool {
        if !self.is_full() {
            return false;
        }
        while let Some((_, bytes)) = self.operations.pop_front_if(|(operation, _)| operation.is_done()) {
            self.bytes -= bytes;
        }
        if self.is_full() {
            self.operations.rotate_left(1);
        } else {
            self.joins = FxHashMap::default();
        }
        self.is_full()
    }

    /// The join that an earlier read of the same writers made, or else a new one.
    pub fn shared_join(&mut self, writers: &[Edge], join: impl FnOnce() -> Option<Ticket>) -> Option<Ticket> {
        let writers: Vec<_> = writers.iter().map(|edge| edge.op).collect();
        if let Some(known) = self.joins.get(&writers) {
            return Some(known.clone());
        }
        self.joins.sweep_if_full(|joins| joins.retain(|_, join| !join.is_done()));
        join().inspect(|join| drop(self.joins.insert(writers, join.clone())))
    }
}
