//! Adding operations: the executor as the layers above see it while they hold its lock.

use std::sync::Arc;

use super::issue::Role;
use super::op::{Chore, Job, Label, Site, Tally};
use super::pace::Shape;
use super::state::State;
use super::sync::MutexGuard;
use super::{Backing, Executor, Followup, Replay, Scope, Shared, Start, Storage, Ticket};
use crate::backend::{HostMemory, Region, Route, Work};
use crate::error::Error;
use crate::ids::{BlockId, Edge, MemoryId, OpId, Place, Status};

/// One operation to add.
pub(crate) struct Submission {
    pub site: Site,
    pub work: Work,
    pub replay: Option<Replay>,
    /// Makes it an external operation, on the host and with no work.
    pub start: Option<Start>,
    pub tally: Tally,
    pub label: Label,
    /// It is the user's own command, which waits for its queue's barrier and counts towards back-pressure. The
    /// transfers that serve it do neither, since other queues may come to depend on them.
    pub is_task: bool,
}

impl Submission {
    /// An operation that only waits.
    pub fn join(label: Label, is_task: bool) -> Self {
        Self {
            site: Site::Nowhere,
            work: Work::Nothing,
            replay: None,
            start: None,
            tally: Tally::Nothing,
            label,
            is_task,
        }
    }
}

/// Holds the executor's lock. It must be ended with `close`.
pub(crate) struct Session<'a> {
    shared: &'a Arc<Shared>,
    pub(super) state: MutexGuard<'a, State>,
}

impl Executor {
    #[inline]
    pub fn session(&self) -> Session<'_> {
        Session { shared: &self.0, state: self.0.lock() }
    }
}

impl<'a> Session<'a> {
    #[inline]
    pub fn close(self) -> Followup<'a> {
        self.shared.unlock(self.state, Role::Submitter)
    }

    #[inline]
    pub fn status(&self, op: OpId) -> Status {
        self.state.status(op)
    }

    #[inline]
    pub fn has_failures(&self) -> bool {
        !self.state.failed.is_empty() || self.state.any_device_lost
    }

    #[inline]
    pub fn loss(&self, device: usize) -> Option<&Error> {
        self.state.any_device_lost.then(|| self.state.devices[device].lost.as_ref()).flatten()
    }

    #[inline]
    pub fn is_overloaded(&self) -> bool {
        self.state.is_overloaded()
    }

    /// Whether following this edge can neither wait for user code on the host nor bring poison.
    pub fn is_certain(&self, edge: Edge) -> bool {
        !(self.state.may_stall(edge.op) || edge.carries_data && self.is_doomed(edge.op))
    }

    /// Whether the operation has failed, or will be skipped.
    pub fn is_doomed(&self, op: OpId) -> bool {
        self.state.ops.get(op).map_or(self.status(op) == Status::Failed, |op| op.failure.is_some())
    }

    /// Whether the operation is doomed, and that was known before anything could be sent to read its output.
    pub fn readers_are_skipped(&self, op: OpId) -> bool {
        let failure = self.state.ops.get(op).map_or_else(|| self.state.failed.get(&op), |op| op.failure.as_ref());
        failure.is_some_and(|failure| !failure.is_late)
    }

    /// Whether the operation is unfinished work that serves a task, and is not one itself.
    pub fn is_transfer(&self, op: OpId) -> bool {
        self.state.ops.get(op).is_some_and(|op| !op.is_task && op.site != Site::Nowhere)
    }

    pub fn failures(&self) -> usize {
        self.state.failed.len()
    }

    /// Forgets the failed operations that nothing can follow any more.
    pub fn keep_failures(&mut self, keep: impl Fn(OpId) -> bool) {
        self.state.failed.retain(|op, _| keep(*op));
    }

    /// A ticket for an operation that has not finished.
    pub fn ticket(&self, op: OpId) -> Option<Ticket> {
        self.state.ops.is_pending(op).then(|| self.state.ticket(op))
    }

    pub fn backing(&self, block: BlockId) -> &Arc<Backing> {
        self.state.blocks[block.index()].as_ref().expect("the planner names only blocks that it allocated")
    }

    /// Adds an operation on `places`, each with whether it is written. It holds itself back until `start`.
    #[inline]
    pub fn add(
        &mut self,
        submission: Submission,
        scope: Option<&Scope>,
        places: impl Iterator<Item = (Place, bool)>,
        after: impl Iterator<Item = Edge>,
    ) -> OpId {
        let Submission { site, work, replay, start, tally, label, is_task } = submission;
        let pins_host = match (work.route(), site) {
            (Some(Route::Up | Route::Down), Site::Device(device)) => {
                self.shared.port(device.into()).driver.description().host_memory == HostMemory::Pinnable
            }
            _ => false,
        };
        let state = &mut *self.state;
        let id = state.create(site, Some(label));
        let op = &mut state.ops[id];
        let can_fault = replay.as_ref().map_or_else(|| work.can_fault(), |replay| replay.of.can_fault);
        op.tolerates_poison =
            replay.as_ref().map_or_else(|| work.tolerates_poison(), |replay| replay.of.tolerates_poison);
        op.suspect_until = if can_fault { id } else { OpId::NONE };
        (op.tally, op.is_task, op.job.command.work, op.start) = (tally, is_task, work, start);
        if site == Site::Host && (op.start.is_some() || matches!(op.job.command.work, Work::Launch(_))) {
            op.user_code = op.sequence;
            state.note_user_code(id);
        }
        let op = &mut state.ops[id];
        if replay.is_some() {
            op.job.extra.get_or_insert_default().replay = replay;
        }
        for (place, written) in places {
            let mut region =
                Region { offset: place.offset, len: place.len, written, has_gaps: place.has_gaps, ..Region::default() };
            if let Some(backing) = (place.len > 0).then(|| state.blocks[place.block.index()].as_ref()).flatten() {
                match backing.get().filter(|storage| !(pins_host && storage.may_want_pinning())) {
                    Some(storage) => {
                        (region.allocation, region.offset) = (storage.allocation, storage.offset + place.offset)
                    }
                    None => {
                        op.job.extra.get_or_insert_default().late.push((op.job.command.regions.len(), backing.clone()))
                    }
                }
            }
            op.job.command.regions.push(region);
        }

        // Each host task is new code, so there is nothing to learn of it.
        let is_paced = |device: u16| state.devices[usize::from(device)].times_launches;
        if matches!(tally, Tally::Launches(_))
            && (site == Site::Host || matches!(site, Site::Device(device) if is_paced(device)))
        {
            op.shape = Shape::of(&op.job.command);
        }

        after.for_each(|edge| state.follow(id, edge));
        if let Some(scope) = scope.filter(|_| is_task) {
            state.follow(id, Edge::order(scope.barrier()));
        }
        state.load.tasks += usize::from(is_task);
        state.enrol(id, scope);
        if state.observer.is_on() {
            state.observe_added(id);
        }
        id
    }

    #[inline]
    pub fn start(&mut self, op: OpId) {
        self.state.unblock(op);
    }

    #[inline]
    pub fn start_with_ticket(&mut self, op: OpId) -> Ticket {
        let ticket = self.state.ticket(op);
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
        (block, memory, bytes): (BlockId, MemoryId, usize),
        storage: Option<Storage>,
        (label, scope): (Label, Option<&Scope>),
        after: &[Edge],
    ) -> OpId {
        let state = &mut *self.state;
        state.stats.device_allocations += u64::from(memory != MemoryId::HOST);
        if state.blocks.len() <= block.index() {
            state.blocks.resize(block.index() + 1, None);
        }
        let backing = state.blocks[block.index()].insert(Arc::new(storage.map_or_else(Backing::new, Backing::from)));
        if backing.get().is_some() {
            return OpId::NONE;
        }
        let chore = Chore::Allocate { backing: backing.clone(), memory, bytes };
        self.add_chore(Site::Host, chore, label, scope, after)
    }

    /// Takes a block's storage back after `after`. Unless it was evicted, it counts towards back-pressure until then.
    pub fn release(&mut self, block: BlockId, evicted: bool, label: Label, after: &[Edge]) -> OpId {
        let Some(backing) = self.state.blocks[block.index()].take() else { return OpId::NONE };
        if after.iter().all(|edge| self.status(edge.op) != Status::Pending) {
            self.state.give_back(backing);
            return OpId::NONE;
        }
        let superseded = backing.get().filter(|_| !evicted).map_or(0, |storage| storage.len() as u64);
        self.state.load.superseded_bytes += superseded;
        self.add_chore(Site::Nowhere, Chore::Release { backing, superseded }, label, None, after)
    }

    fn add_chore(&mut self, site: Site, chore: Chore, label: Label, scope: Option<&Scope>, after: &[Edge]) -> OpId {
        let id = self.add(
            Submission { site, ..Submission::join(label, false) },
            scope,
            std::iter::empty(),
            after.iter().copied(),
        );
        self.state.ops[id].job = Job::chore(chore);
        self.start(id);
        id
    }
}
