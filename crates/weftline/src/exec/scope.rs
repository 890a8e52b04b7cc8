//! "Everything so far", for a queue or the runtime, without keeping a list of it.
//!
//! An epoch is a join that each of its members holds back. It ends by itself when they have all finished, and the next
//! operation then starts another. A wait or a barrier closes the epoch, so that later work goes to a new one, which
//! follows it.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::op::Site;
use super::state::State;
use crate::ids::{Edge, OpId};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Epochs {
    open: OpId,
    closed: OpId,
}

/// One queue's epochs and barrier. The fields are used only under the executor's lock; they are atomics so that the
/// queue can own them.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(super) id: u64,
    open: AtomicU64,
    closed: AtomicU64,
    barrier: AtomicU64,
}

/// The ids of the scopes that have not been dropped. No scope has the id 0.
static LIVE: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

pub(super) fn is_live(id: u64) -> bool {
    LIVE.lock().contains(&id)
}

impl Drop for Scope {
    fn drop(&mut self) {
        LIVE.lock().remove(&self.id);
    }
}

impl Scope {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Relaxed);
        LIVE.lock().insert(id);
        Self { id, open: 0.into(), closed: 0.into(), barrier: 0.into() }
    }

    fn epochs(&self) -> Epochs {
        Epochs { open: OpId(self.open.load(Relaxed)), closed: OpId(self.closed.load(Relaxed)) }
    }

    fn set_epochs(&self, epochs: Epochs) {
        self.open.store(epochs.open.0, Relaxed);
        self.closed.store(epochs.closed.0, Relaxed);
    }

    pub(super) fn barrier(&self) -> OpId {
        OpId(self.barrier.load(Relaxed))
    }

    pub(super) fn set_barrier(&self, barrier: OpId) {
        self.barrier.store(barrier.0, Relaxed);
    }
}

impl State {
    /// Counts a new operation towards the runtime, and towards its queue if it has one.
    #[inline]
    pub(super) fn enrol(&mut self, op: OpId, scope: Option<&Scope>) {
        self.runtime_epochs = self.join_epoch(self.runtime_epochs, op, 0);
        if let Some(scope) = scope {
            scope.set_epochs(self.join_epoch(scope.epochs(), op, 1));
            self.ops[op].queue = scope.id;
        }
    }

    #[inline]
    fn join_epoch(&mut self, mut epochs: Epochs, op: OpId, level: usize) -> Epochs {
        if self.ops.is_pending(epochs.open) {
            self.ops[epochs.open].blockers += 1;
        } else {
            // The hold that a new operation has on itself passes to this first member.
            epochs.open = self.create(Site::Nowhere, None);
            self.follow(epochs.open, Edge::order(epochs.closed));
        }
        let user_code = self.ops[op].user_code;
        let epoch = &mut self.ops[epochs.open];
        epoch.user_code = epoch.user_code.max(user_code);
        self.ops[op].epochs[level] = epochs.open;
        epochs
    }

    /// An operation, perhaps finished, that ends when all earlier work of the queue, or else of the runtime, has.
    pub(super) fn close_epoch(&mut self, scope: Option<&Scope>) -> OpId {
        let epochs = scope.map_or(self.runtime_epochs, Scope::epochs);
        let closed = if self.ops.is_pending(epochs.open) { epochs.open } else { epochs.closed };
        let epochs = Epochs { open: OpId::NONE, closed };
        match scope {
            Some(scope) => scope.set_epochs(epochs),
            None => self.runtime_epochs = epochs,
        }
        closed
    }
}
