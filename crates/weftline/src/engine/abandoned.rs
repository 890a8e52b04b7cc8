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

#[derive(Default)]
pub(super) struct AbandonedReads {
    /// Some may have finished.
    operations: VecDeque<Ticket>,
    joins: FxHashMap<Vec<OpId>, Ticket>,
}

impl AbandonedReads {
    pub fn add(&mut self, operation: Ticket) {
        if self.operations.len() < MAX_ABANDONED {
            self.operations.push_back(operation);
        }
    }

    /// Looks at them in turn, so that a call takes constant time on average.
    #[inline]
    pub fn are_too_many(&mut self) -> bool {
        if self.operations.len() < MAX_ABANDONED {
            return false;
        }
        while self.operations.front().is_some_and(Ticket::is_done) {
            self.operations.pop_front();
        }
        if self.operations.len() < MAX_ABANDONED {
            self.joins = FxHashMap::default();
            return false;
        }
        self.operations.rotate_left(1);
        true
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
