//! The graph of unfinished operations: which may start, and where a failure goes. It knows no driver, thread or clock.
//!
//! An operation is *added*, made to *follow* others, and *released*. It becomes *ready* once those on its own device have
//! been *sent*, so that the driver orders them, and all others have *finished*. Whoever runs it then finishes it, but
//! never before its predecessors, even if it is skipped.
//!
//! A failure *poisons* every operation that needs the failed one's output, directly or not. A kernel's *fault* is a failure
//! that is found late, when its readers on the same device may have been sent. So the output of an operation that can
//! fault is *suspect* until it finishes, as is all that is derived from it, and only operations that tolerate poison
//! become ready on suspect input.

mod failures;
mod pressure;
mod scope;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use smallvec::SmallVec;

pub(super) use self::failures::{Failure, Failures};
pub(super) use self::pressure::BackPressure;
pub(crate) use self::pressure::Pressure;
use self::scope::Epochs;
pub(super) use self::scope::QueueId;
pub(crate) use self::scope::Scope;
use self::slots::Slots;
use super::site::{DeviceId, Site};
use super::tuning::{KEPT_LIST_CAPACITY, PREFETCH_DISTANCE};
use crate::error::Error;
use crate::ids::{Edge, OpId, Status};
use crate::optimisations::Optimisations;
use crate::sweep::Sweep;
use crate::sys::prefetch;

/// What the graph's user keeps with each operation. Payloads are reused, so that they can keep their allocations.
pub(super) trait Payload: Default {
    /// Makes it fit for a new operation.
    fn reset(&mut self);
    /// Asks for the cache lines that it points to, which a new operation is about to write.
    fn prefetch(&self) {}
}

/// What the graph has to know of an operation's work.
#[derive(Debug, Clone, Copy)]
pub(super) struct Behaviour {
    pub can_fault: bool,
    pub tolerates_poison: bool,
    /// Whether it is the user's code on the host, which may block for any time.
    pub may_stall: bool,
}

impl Behaviour {
    /// That of a copy or a join.
    pub const PLAIN: Self = Self { can_fault: false, tolerates_poison: true, may_stall: false };
}

/// Where on its device an operation was sent. A lane's batches are numbered from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    pub lane: u8,
    pub batch: u64,
}

/// From an operation to one that follows it.
#[derive(Debug, Clone, Copy)]
struct Link {
    follower: OpId,
    carries_data: bool,
    blocks: Blocks,
}

/// How long a link holds its follower back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Blocks {
    UntilSent,
    UntilFinished,
    /// The link only passes on a failure.
    NoLonger,
}

/// The fields are in this order so that following an operation touches few cache lines.
#[derive(Default)]
#[repr(C)]
struct Node {
    /// Its place in the order of submission.
    sequence: u64,
    /// The sequence number of the newest operation that may stall, among itself and all that it follows.
    newest_stall: u64,
    /// The operation by whose end it is known whether a fault has spoilt this one's output; perhaps this one itself.
    suspect_until: OpId,
    failure: Option<Arc<Failure>>,
    /// The batch of its `Position`, or 0 until it is sent.
    batch: u64,
    /// Links that hold it back; an epoch's unfinished members; and one until it is released.
    blockers: u32,
    site: Site,
    lane: u8,
    /// Whether its work waits for someone to notice an end that is not reported by itself.
    is_held: bool,
    tolerates_poison: bool,
    is_epoch: bool,
    /// What it follows and was unfinished when it was added.
    predecessors: SmallVec<[OpId; 6]>,
    links: SmallVec<[Link; 5]>,
    /// The epochs of the runtime and of its queue that it is a member of.
    epochs: [OpId; 2],
    queue: QueueId,
}

/// Indexing gives an unfinished operation's payload. Methods that take an id need an unfinished one, unless they say so.
pub(super) struct OpGraph<P> {
    slots: Slots<P>,
    last_sequence: u64,
    /// Operations that have become ready, until `pop_ready`.
    ready: VecDeque<OpId>,
    /// How many operations are held.
    held: usize,
    runtime_epochs: Epochs,
    /// Operations that may stall, oldest first. The first is unfinished.
    stalling: VecDeque<OpId>,
    failures: Failures,
}

impl<P: Payload> OpGraph<P> {
    /// `most_tasks` is a hint of how large it gets.
    pub fn new(most_tasks: usize, optimisations: Optimisations) -> Self {
        let (last_sequence, ready, held, runtime_epochs, stalling, failures) = Default::default();
        Self {
            slots: Slots::new(most_tasks, optimisations),
            last_sequence,
            ready,
            held,
            runtime_epochs,
            stalling,
            failures,
        }
    }

    // Building

    /// A new operation, which cannot become ready until `release`.
    #[inline]
    pub fn add(&mut self, site: Site, behaviour: Behaviour) -> OpId {
        let sequence = self.take_sequence();
        let id = self.slots.insert(sequence);
        self.slots[id].payload.reset();
        let node = self.node_mut(id);
        (node.sequence, node.site, node.batch, node.blockers) = (sequence, site, 0, 1);
        (node.tolerates_poison, node.is_epoch) = (behaviour.tolerates_poison, false);
        (node.epochs, node.queue) = ([OpId::NONE; 2], QueueId::NONE);
        node.suspect_until = if behaviour.can_fault { id } else { OpId::NONE };
        node.newest_stall = if behaviour.may_stall { sequence } else { 0 };
        node.predecessors.clear();
        if behaviour.may_stall {
            // One task that lasts would otherwise keep all those behind it in the list.
            self.stalling.sweep_if_full(|ops| ops.retain(|op| self.slots.get(*op).is_some()));
            self.stalling.push_back(id);
        }
        id
    }

    /// The next place in the order of submission.
    #[inline]
    pub fn take_sequence(&mut self) -> u64 {
        self.last_sequence += 1;
        self.last_sequence
    }

    /// Makes the unreleased operation `id` follow another, which may have finished. If `id` now waits for the end of work
    /// on a device, gives that device, which is worth polling.
    #[inline]
    pub fn follow(&mut self, id: OpId, Edge { op: earlier, carries_data }: Edge) -> Option<DeviceId> {
        let Some(before) = self.slots.get(earlier) else {
            if let Some(failure) = self.failures.of(earlier).filter(|_| carries_data) {
                self.poison(id, failure.clone());
            }
            return None;
        };
        let (newest_stall, suspect_until) = (before.newest_stall, before.suspect_until);
        let blocks = match before.site {
            Site::Device(_) if before.site == self.node(id).site && before.batch == 0 => Blocks::UntilSent,
            Site::Device(_) if before.site == self.node(id).site => Blocks::NoLonger,
            _ => Blocks::UntilFinished,
        };
        if let Some(failure) = before.failure.as_ref().filter(|_| carries_data) {
            self.poison(id, failure.clone());
        }
        let node = self.node_mut(id);
        node.predecessors.push(earlier);
        node.newest_stall = node.newest_stall.max(newest_stall);
        if blocks == Blocks::NoLonger && !carries_data {
            return None;
        }
        let awaited = self.link(earlier, Link { follower: id, carries_data, blocks });
        if carries_data && blocks != Blocks::UntilFinished && self.is_pending(suspect_until) {
            return self.inherit_suspicion(id, suspect_until);
        }
        awaited
    }

    /// The operation reads values that are not known to be good until `verdict` has finished.
    fn inherit_suspicion(&mut self, id: OpId, verdict: OpId) -> Option<DeviceId> {
        let node = self.node_mut(id);
        if !node.tolerates_poison {
            return self.link(verdict, Link { follower: id, carries_data: false, blocks: Blocks::UntilFinished });
        }
        // Its own end stands for any number of verdicts, since it finishes after all that it follows.
        node.suspect_until = if [OpId::NONE, verdict].contains(&node.suspect_until) { verdict } else { id };
        None
    }

    #[inline]
    fn link(&mut self, earlier: OpId, link: Link) -> Option<DeviceId> {
        let before = self.node_mut(earlier);
        before.links.push(link);
        let site = before.site;
        let follower = &mut self.slots[link.follower].node;
        follower.blockers += u32::from(link.blocks != Blocks::NoLonger);
        // A host worker reports its own end at once; any other end has to be polled for.
        if link.blocks != Blocks::UntilFinished || follower.site == Site::Nowhere || site == Site::Host {
            return None;
        }
        self.held += usize::from(!std::mem::replace(&mut follower.is_held, true));
        site.device()
    }

    /// Makes the unreleased operation a member of the open epochs of the runtime, and of its queue if it has one. It has
    /// all its edges by now.
    #[inline]
    pub fn enrol(&mut self, id: OpId, scope: Option<&Scope>) {
        self.runtime_epochs = self.join_epoch(self.runtime_epochs, id, 0);
        if let Some(scope) = scope {
            scope.set_epochs(self.join_epoch(scope.epochs(), id, 1));
            self.node_mut(id).queue = scope.id();
        }
    }

    #[inline]
    fn join_epoch(&mut self, mut epochs: Epochs, id: OpId, level: usize) -> Epochs {
        if self.is_pending(epochs.open) {
            self.node_mut(epochs.open).blockers += 1;
        } else {
            // It is never released: its first member's end does that.
            epochs.open = self.add(Site::Nowhere, Behaviour::PLAIN);
            self.node_mut(epochs.open).is_epoch = true;
            self.follow(epochs.open, Edge::order(epochs.closed));
        }
        let newest_stall = self.node(id).newest_stall;
        let epoch = self.node_mut(epochs.open);
        epoch.newest_stall = epoch.newest_stall.max(newest_stall);
        self.node_mut(id).epochs[level] = epochs.open;
        epochs
    }

    /// A join, perhaps finished, that ends when all earlier work of the queue, or else of the runtime, has.
    pub fn close_epoch(&mut self, scope: Option<&Scope>) -> OpId {
        let epochs = scope.map_or(self.runtime_epochs, Scope::epochs);
        let closed = if self.is_pending(epochs.open) { epochs.open } else { epochs.closed };
        let epochs = Epochs { open: OpId::NONE, closed };
        match scope {
            Some(scope) => scope.set_epochs(epochs),
            None => self.runtime_epochs = epochs,
        }
        closed
    }

    // Running

    /// The operation has all its edges, and may become ready.
    #[inline]
    pub fn release(&mut self, id: OpId) {
        if self.unblock(id) {
            self.ready.push_back(id);
        }
    }

    /// Takes one blocker away, and says whether that was the last.
    #[inline]
    fn unblock(&mut self, id: OpId) -> bool {
        let node = &mut self.slots[id].node;
        node.blockers -= 1;
        if node.blockers == 0 {
            self.held -= usize::from(std::mem::take(&mut node.is_held));
        }
        node.blockers == 0
    }

    /// The next operation that `release` or `finish` has made ready.
    #[inline]
    pub fn pop_ready(&mut self) -> Option<OpId> {
        self.ready.pop_front()
    }

    /// Takes a ready operation back. It becomes ready again once its predecessors, of which some are unfinished, have
    /// finished and not just been sent.
    pub fn hold(&mut self, id: OpId) {
        for index in 0..self.node(id).predecessors.len() {
            let earlier = self.node(id).predecessors[index];
            if self.is_pending(earlier) {
                self.link(earlier, Link { follower: id, carries_data: false, blocks: Blocks::UntilFinished });
            }
        }
    }

    /// From here on the driver orders what follows the operation on its device. What that makes ready goes to `ready`.
    #[inline]
    pub fn mark_sent(&mut self, id: OpId, Position { lane, batch }: Position, ready: &mut VecDeque<OpId>) {
        let node = self.node_mut(id);
        (node.lane, node.batch) = (lane, batch);
        for index in 0..node.links.len() {
            let link = &mut self.node_mut(id).links[index];
            if link.blocks == Blocks::UntilSent {
                link.blocks = Blocks::NoLonger;
                let follower = link.follower;
                if self.unblock(follower) {
                    ready.push_back(follower);
                }
            }
        }
    }

    /// The operation has failed, and still has to be finished. If it was poisoned already, this is no failure of its own.
    #[cold]
    pub fn fail(&mut self, id: OpId, error: Error, is_late: bool) {
        let node = self.node(id);
        if node.failure.is_none() {
            let (queue, failure) = (node.queue, Failure::new(node.sequence, error, is_late));
            self.failures.note_first_cause(queue, failure.clone());
            self.poison(id, failure);
        }
    }

    /// Has an operation skipped as if it had failed, though no wait for its queue or the runtime will say so.
    pub fn cancel(&mut self, id: OpId, error: Error) {
        self.poison(id, Failure::new(self.sequence(id), error, false));
    }

    /// Marks all that needs the operation's output at once, so that a node's `failure` is always up to date. Of two causes,
    /// the earlier in the order of submission wins, whichever is found first.
    #[cold]
    fn poison(&mut self, id: OpId, failure: Arc<Failure>) {
        let mut reached = vec![id];
        while let Some(id) = reached.pop() {
            let is_earlier = |known: &Arc<Failure>| known.sequence <= failure.sequence;
            if self.slots.get(id).is_some_and(|node| !node.failure.as_ref().is_some_and(is_earlier)) {
                let node = self.node_mut(id);
                node.failure = Some(failure.clone());
                reached.extend(node.links.iter().filter(|link| link.carries_data).map(|link| link.follower));
            }
        }
    }

    /// Removes the operation. What that makes ready is left for `pop_ready`.
    #[inline]
    pub fn finish(&mut self, id: OpId) {
        if let Some(failure) = self.node_mut(id).failure.take() {
            self.failures.note_finished(id, failure);
        }
        for index in 0..self.node(id).links.len() {
            let link = self.node(id).links[index];
            if link.blocks != Blocks::NoLonger {
                self.release(link.follower);
            }
        }
        let node = self.node_mut(id);
        node.links.clear();
        if node.links.capacity() > KEPT_LIST_CAPACITY || node.predecessors.capacity() > KEPT_LIST_CAPACITY {
            (node.links, node.predecessors) = Default::default();
        }
        node.epochs.into_iter().filter(|epoch| *epoch != OpId::NONE).for_each(|epoch| self.release(epoch));
        self.slots.remove(id);
        while self.stalling.front().is_some_and(|op| !self.is_pending(*op)) {
            self.stalling.pop_front();
        }
    }

    // Questions about any operation, finished or not

    #[inline]
    pub fn is_pending(&self, id: OpId) -> bool {
        self.slots.get(id).is_some()
    }

    #[inline]
    pub fn status(&self, id: OpId) -> Status {
        match self.is_pending(id) {
            true => Status::Pending,
            false => self.failures.of(id).map_or(Status::Done, |_| Status::Failed),
        }
    }

    /// Why the operation has failed, or is poisoned.
    #[inline]
    pub fn failure(&self, id: OpId) -> Option<&Arc<Failure>> {
        self.slots.get(id).map_or_else(|| self.failures.of(id), |node| node.failure.as_ref())
    }

    /// `None` until it is sent, and once it has finished.
    #[inline]
    pub fn position(&self, id: OpId) -> Option<Position> {
        self.slots.get(id).filter(|node| node.batch != 0).map(|node| Position { lane: node.lane, batch: node.batch })
    }

    /// Whether the operation is, or follows, one that may stall and may be unfinished.
    pub fn may_stall(&self, id: OpId) -> bool {
        let oldest = self.stalling.front().map_or(u64::MAX, |oldest| self.node(*oldest).sequence);
        self.slots.get(id).is_some_and(|node| node.newest_stall >= oldest)
    }

    // Questions about an unfinished operation

    #[inline]
    pub fn site(&self, id: OpId) -> Site {
        self.node(id).site
    }

    #[inline]
    pub fn sequence(&self, id: OpId) -> u64 {
        self.node(id).sequence
    }

    pub fn queue(&self, id: OpId) -> QueueId {
        self.node(id).queue
    }

    #[inline]
    pub fn is_ready(&self, id: OpId) -> bool {
        self.node(id).blockers == 0
    }

    pub fn is_epoch(&self, id: OpId) -> bool {
        self.node(id).is_epoch
    }

    pub fn is_member(&self, id: OpId, epoch: OpId) -> bool {
        self.node(id).epochs.contains(&epoch)
    }

    /// What it follows directly. Some may have finished.
    #[inline]
    pub fn predecessors(&self, id: OpId) -> &[OpId] {
        &self.node(id).predecessors
    }

    /// The `index`th of the operations that it holds back or could poison.
    #[inline]
    pub fn follower(&self, id: OpId, index: usize) -> Option<OpId> {
        self.node(id).links.get(index).map(|link| link.follower)
    }

    // Questions about the whole

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The unfinished operations of a queue, in the order of submission.
    pub fn of_queue(&self, queue: QueueId) -> Vec<OpId> {
        let mut ops: Vec<_> = self.slots.ids().filter(|id| self.queue(*id) == queue).collect();
        ops.sort_unstable_by_key(|id| self.sequence(*id));
        ops
    }

    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    /// Whether any work waits for an end that has to be polled for.
    #[inline]
    pub fn has_held(&self) -> bool {
        self.held > 0
    }

    /// Whether any unfinished operation may stall.
    pub fn has_stalling(&self) -> bool {
        !self.stalling.is_empty()
    }

    #[inline]
    pub fn failures(&self) -> &Failures {
        &self.failures
    }

    pub fn failures_mut(&mut self) -> &mut Failures {
        &mut self.failures
    }

    // Prefetching

    pub fn prefetches(&self) -> bool {
        self.slots.prefetches()
    }

    /// For a thread that is at `id`, and takes operations in about the order of their submission: prefetches a later one,
    /// and gives the payload that probably comes next, whose own lines have been asked for by now.
    #[inline]
    pub fn look_ahead(&self, id: OpId) -> Option<&P> {
        self.prefetches().then(|| {
            prefetch(self.slots.ahead_of(id, PREFETCH_DISTANCE));
            &self.slots.ahead_of(id, 1).payload
        })
    }

    #[inline]
    fn node(&self, id: OpId) -> &Node {
        &self.slots[id].node
    }

    #[inline]
    fn node_mut(&mut self, id: OpId) -> &mut Node {
        &mut self.slots[id].node
    }
}

impl<P> Index<OpId> for OpGraph<P> {
    type Output = P;
    #[inline]
    fn index(&self, id: OpId) -> &P {
        &self.slots[id].payload
    }
}

impl<P> IndexMut<OpId> for OpGraph<P> {
    #[inline]
    fn index_mut(&mut self, id: OpId) -> &mut P {
        &mut self.slots[id].payload
    }
}
