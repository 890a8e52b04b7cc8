//! Adding operations: the executor as the layers above see it while they hold its lock.

use std::sync::Arc;

use super::device::{Duty, Replay};
use super::graph::{Behaviour, Scope};
use super::host::Start;
use super::op::{Label, Tally};
use super::shared::{Followup, Locked, Shared};
use super::site::Site;
use super::ticket::Ticket;
use crate::backend::Work;
use crate::error::Error;
use crate::ids::{BlockId, Edge, MemoryId, OpId, Place, Status};
use crate::memory::{Backing, Storage};
use crate::trace::Use;

/// One operation to add.
pub(crate) struct Submission<'a> {
    pub site: Site,
    /// Taken from where it lies, since it is large.
    pub work: Option<&'a mut Work>,
    /// Takes the place of `work`.
    pub replay: Option<Replay>,
    /// Makes it an external operation, on the host and with no work.
    pub start: Option<Start>,
    pub tally: Tally,
    pub label: Label,
    /// It is the user's own command, which waits for its queue's barrier and counts towards back-pressure. The
    /// transfers that serve it do neither, since other queues may come to depend on them.
    pub is_task: bool,
}

impl Submission<'_> {
    /// An operation that only waits.
    pub fn join(label: Label, is_task: bool) -> Self {
        Self { site: Site::Nowhere, work: None, replay: None, start: None, tally: Tally::Nothing, label, is_task }
    }

    #[inline]
    pub(super) fn behaviour(&self) -> Behaviour {
        let work = self.work.as_deref();
        let of_work = || Behaviour {
            can_fault: work.is_some_and(Work::can_fault),
            tolerates_poison: work.is_none_or(Work::tolerates_poison),
            may_stall: self.site == Site::Host
                && (self.start.is_some()
                    || matches!(work, Some(Work::Launch(launch)) if !launch.function.only_computes)),
        };
        self.replay.as_ref().map_or_else(of_work, Replay::behaviour)
    }
}

/// Holds the executor's lock. It must be ended with `close`.
pub(crate) struct Session<'a> {
    shared: &'a Arc<Shared>,
    state: Locked<'a>,
}

impl<'a> Session<'a> {
    #[inline]
    pub(super) fn new(shared: &'a Arc<Shared>) -> Self {
        Self { shared, state: shared.lock() }
    }

    #[inline]
    pub fn close(self) -> Followup<'a> {
        self.shared.unlock(self.state, Duty::Submit)
    }

    // What the planner asks

    #[inline]
    pub fn status(&self, op: OpId) -> Status {
        self.state.graph().status(op)
    }

    #[inline]
    pub fn has_failures(&self) -> bool {
        self.failures() > 0 || self.state.any_device_lost()
    }

    /// Why the device with this number is lost, if it is.
    #[inline]
    pub fn loss(&self, device: usize) -> Option<&Error> {
        let device = self.state.any_device_lost().then(|| Site::numbered(device).device())??;
        self.state.devices()[device].loss()
    }

    #[inline]
    pub fn is_overloaded(&self) -> bool {
        self.state.pressure().is_overloaded()
    }

    /// Whether following this edge can neither wait for user code on the host nor bring poison that is known already.
    pub fn is_certain(&self, edge: Edge) -> bool {
        !(self.state.graph().may_stall(edge.op) || edge.carries_data && self.is_doomed(edge.op))
    }

    /// Whether the operation has failed, or will be skipped.
    pub fn is_doomed(&self, op: OpId) -> bool {
        self.state.graph().failure(op).is_some()
    }

    /// Whether the operation is doomed, and that was known before anything could be sent to read its output.
    pub fn readers_are_skipped(&self, op: OpId) -> bool {
        self.state.graph().failure(op).is_some_and(|failure| !failure.is_late)
    }

    /// Whether the operation is unfinished work that serves a task, and is not one itself.
    pub fn is_transfer(&self, op: OpId) -> bool {
        let graph = self.state.graph();
        graph.is_pending(op) && !graph[op].is_task && graph.site(op) != Site::Nowhere
    }

    /// How many finished operations are remembered as failed.
    #[inline]
    pub fn failures(&self) -> usize {
        self.state.graph().failures().count()
    }

    /// Forgets the failed operations that nothing can follow any more.
    pub fn keep_failures(&mut self, keep: impl Fn(OpId) -> bool) {
        self.state.failures_mut().retain(keep);
    }

    /// A ticket for an operation that has not finished.
    pub fn ticket(&self, op: OpId) -> Option<Ticket> {
        self.state.ticket(op)
    }

    pub fn backing(&self, block: BlockId) -> &Arc<Backing> {
        self.state.blocks().get(block).expect("the planner names only blocks that it allocated")
    }

    // What it adds

    /// Adds an operation on `places`, each with whether it is written. It holds itself back until `start`.
    #[inline]
    pub fn add(
        &mut self,
        submission: Submission<'_>,
        scope: Option<&Scope>,
        places: impl Iterator<Item = (Place, bool)>,
        after: impl Iterator<Item = Edge>,
    ) -> OpId {
        self.state.add(submission, scope, places, after)
    }

    #[inline]
    pub fn start(&mut self, op: OpId) {
        self.state.start(op);
    }

    #[inline]
    pub fn start_with_ticket(&mut self, op: OpId) -> Ticket {
        let ticket = self.ticket(op).expect("an operation cannot finish before it is started");
        self.start(op);
        ticket
    }

    /// Adds a join that follows the queue's earlier work and `events`, and that its later tasks follow.
    pub fn add_barrier(&mut self, scope: &Scope, label: Label, events: impl Iterator<Item = OpId>) -> OpId {
        let after = events.chain([self.state.close_epoch(Some(scope))]).map(Edge::order);
        let barrier = self.add(Submission::join(label, true), Some(scope), std::iter::empty(), after);
        scope.set_barrier(barrier);
        barrier
    }

    /// Gives a block the storage at hand, or else adds an operation that gets some once `after` have made room.
    pub fn allocate(
        &mut self,
        block: (BlockId, MemoryId, usize),
        storage: Option<Storage>,
        caller: (Label, Option<&Scope>),
        after: &[Edge],
    ) -> OpId {
        self.state.allocate(block, storage, caller, after)
    }

    /// Takes a block's storage back after `after`. Unless it was evicted, it counts towards back-pressure until then.
    pub fn release(&mut self, block: BlockId, evicted: bool, label: Label, after: &[Edge]) -> OpId {
        self.state.release(block, evicted, label, after)
    }

    // What it tells the trace

    #[inline]
    pub fn is_traced(&self) -> bool {
        self.shared.observer().tracer.is_some()
    }

    /// Tells what an operation that has not been started uses, or that it is a barrier.
    pub fn trace_uses(&self, op: OpId, uses: impl Iterator<Item = Use>, is_barrier: bool) {
        self.shared.observer().uses(self.state.graph(), op, uses, is_barrier);
    }

    /// Gives a host read or write a place in the trace's order, and returns that.
    pub fn trace_access(&mut self, label: Label, used: Use, ready: Option<&Ticket>) -> Option<u64> {
        let id = self.is_traced().then(|| self.state.take_sequence())?;
        let graph = self.state.graph();
        let earlier = ready.filter(|ready| graph.is_pending(ready.op)).map(|ready| graph.sequence(ready.op));
        self.shared.observer().host_access(id, label, used, earlier);
        Some(id)
    }
}
