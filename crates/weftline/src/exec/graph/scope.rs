//! "Everything so far", for a queue or the runtime, without keeping a list of it.
//!
//! An *epoch* is a join that each of its members holds back. It ends by itself when they have all finished, and the next
//! operation then starts another. A wait or a barrier closes the epoch, so that later work goes to a new one, which
//! follows it.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::ids::OpId;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::exec) struct QueueId(pub u64);

impl QueueId {
    /// Of an operation that belongs to no queue.
    pub const NONE: Self = Self(0);
}

/// The epoch that new operations join, and the last one that was closed. Either may have finished.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Epochs {
    pub open: OpId,
    pub closed: OpId,
}

/// One queue's epochs and barrier. The fields are used only under the executor's lock; they are atomics so that the
/// queue can own them.
#[derive(Debug)]
pub(crate) struct Scope {
    id: QueueId,
    open: AtomicU64,
    closed: AtomicU64,
    barrier: AtomicU64,
}

/// The scopes that have not been dropped.
static LIVE: Mutex<BTreeSet<QueueId>> = Mutex::new(BTreeSet::new());

pub(super) fn is_live(id: QueueId) -> bool {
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
        let id = QueueId(NEXT.fetch_add(1, Relaxed));
        LIVE.lock().insert(id);
        Self { id, open: 0.into(), closed: 0.into(), barrier: 0.into() }
    }

    pub(in crate::exec) fn id(&self) -> QueueId {
        self.id
    }

    pub(super) fn epochs(&self) -> Epochs {
        Epochs { open: OpId(self.open.load(Relaxed)), closed: OpId(self.closed.load(Relaxed)) }
    }

    pub(super) fn set_epochs(&self, epochs: Epochs) {
        self.open.store(epochs.open.0, Relaxed);
        self.closed.store(epochs.closed.0, Relaxed);
    }

    /// The queue's last barrier, which its tasks follow.
    pub(in crate::exec) fn barrier(&self) -> OpId {
        OpId(self.barrier.load(Relaxed))
    }

    pub(in crate::exec) fn set_barrier(&self, barrier: OpId) {
        self.barrier.store(barrier.0, Relaxed);
    }
}
