//! Turns what the planner decides into the executor's operations.

use super::{Action, Engine, Stop, Task, storage};
use crate::backend::{Pattern, Pitched, Route, Work};
use crate::exec::{Label, Scope, Session, Site, Start, Submission, Tally, Ticket};
use crate::ids::{BlockId, Edge, MemoryId, OpId, Place, Status};
use crate::memory::Storage;
use crate::plan::{Bytes, Need, Planner, Schedule, Strided};

pub(super) struct Bridge<'a> {
    pub session: Session<'a>,
    pub engine: &'a Engine,
    /// Storage that was fetched for this request.
    pub stock: Vec<Storage>,
    /// Part of the request has been planned, so the planner may no longer stop to ask for storage.
    pub committed: bool,
    /// The planner has added a transfer.
    pub has_transferred: bool,
    /// The call that the planner's own operations serve, and its queue.
    pub label: Label,
    pub scope: Option<&'a Scope>,
}

impl Bridge<'_> {
    #[inline]
    pub fn check_device(&self, device: usize) -> Result<(), Stop> {
        let lost = |cause: &crate::Error| {
            cause.clone().about(format_args!("{} is lost", self.engine.devices[device].selector))
        };
        self.session.loss(device).map_or(Ok(()), |cause| Err(Stop::Error(lost(cause))))
    }

    /// Adds the task that the planner has just prepared, which also follows `after`.
    #[inline]
    pub fn add_task(&mut self, planner: &mut Planner, task: &Task, work: &mut Work, after: &[OpId]) -> Ticket {
        let after = after.iter().copied();
        let op = match (&task.action, self.scope) {
            (Action::Run, _) => self.add_run(planner, task, Some(work), None, after),
            (Action::Barrier(events), Some(scope)) => {
                let op = self.session.add_barrier(scope, task.label, events.iter().copied().chain(after));
                self.session.trace_uses(op, std::iter::empty(), true);
                op
            }
            _ => {
                let edges = planner.edges().iter().copied().chain(after.map(Edge::order));
                let op = self.session.add(Submission::join(task.label, true), self.scope, std::iter::empty(), edges);
                planner.tidy(task.request(), self);
                op
            }
        };
        self.session.start_with_ticket(op)
    }

    /// The same for a task that is handed to `start` when it is ready.
    pub fn add_external(&mut self, planner: &mut Planner, task: &Task, start: Option<Start>) -> Ticket {
        let op = self.add_run(planner, task, None, start, std::iter::empty());
        self.session.start_with_ticket(op)
    }

    #[inline]
    fn add_run(
        &mut self,
        planner: &mut Planner,
        task: &Task,
        work: Option<&mut Work>,
        start: Option<Start>,
        after: impl Iterator<Item = OpId>,
    ) -> OpId {
        let (site, tally, label) = (Site::numbered(task.device), task.tally, task.label);
        let submission = Submission { site, work, replay: None, start, tally, label, is_task: true };
        let inset = |(span, place): (usize, &Place)| match place.len {
            0 => *place,
            len => Place {
                offset: place.offset + task.margin,
                len: len - 2 * task.margin,
                has_gaps: task.has_gaps(span),
                ..*place
            },
        };
        let places =
            planner.places().iter().enumerate().map(inset).zip(task.spans.iter().map(|span| span.mode.writes()));
        let edges = planner.edges().iter().copied().chain(after.map(Edge::order));
        let op = self.session.add(submission, self.scope, places, edges);
        self.trace_task(op, task.request());
        planner.commit(task.request(), op, self);
        op
    }

    /// An operation that ends when `edges` have, and fails if one that carries data does.
    pub fn add_join(&mut self, edges: impl Iterator<Item = Edge>, is_task: bool) -> Ticket {
        let op = self.session.add(Submission::join(self.label, is_task), self.scope, std::iter::empty(), edges);
        self.session.start_with_ticket(op)
    }

    fn add_own(
        &mut self,
        submission: Submission<'_>,
        bytes: Bytes<'_>,
        places: &[(Place, bool)],
        after: &[Edge],
    ) -> OpId {
        let op = self.session.add(submission, self.scope, places.iter().copied(), after.iter().copied());
        self.trace_own(op, bytes, places);
        self.has_transferred = true;
        self.session.start(op);
        op
    }

    fn own<'w>(&self, name: &'static str, site: Site, work: &'w mut Work, tally: Tally) -> Submission<'w> {
        Submission { site, work: Some(work), tally, ..Submission::join(Label { name, ..self.label }, false) }
    }
}

/// The shape of a command on a simplified box, if that has gaps.
fn pitched(bytes: &Strided) -> Option<Pitched> {
    (!bytes.is_contiguous()).then_some(Pitched { extent: bytes.extent, from: bytes.pitch, to: bytes.pitch })
}

/// The work that fills a simplified box.
pub(crate) fn fill_work(pattern: Pattern, bytes: &Strided) -> Work {
    pitched(bytes).map_or(Work::Fill(pattern), |shape| Work::FillPitched(pattern, shape))
}

/// A memory has the index of the device that owns it.
fn owner(memory: MemoryId) -> Site {
    Site::numbered(memory.index())
}

impl Schedule for Bridge<'_> {
    #[inline]
    fn status(&self, op: OpId) -> Status {
        self.session.status(op)
    }

    #[inline]
    fn has_failures(&self) -> bool {
        self.session.has_failures()
    }

    fn is_doomed(&self, op: OpId) -> bool {
        self.session.is_doomed(op)
    }

    fn readers_are_skipped(&self, op: OpId) -> bool {
        self.session.readers_are_skipped(op)
    }

    fn may_stall(&self, op: OpId) -> bool {
        !self.session.is_certain(Edge::order(op))
    }

    fn is_transfer(&self, op: OpId) -> bool {
        self.session.is_transfer(op)
    }

    fn is_lost(&self, memory: MemoryId) -> bool {
        self.session.loss(memory.index()).is_some()
    }

    fn is_committed(&self) -> bool {
        self.committed
    }

    fn has_storage(&self, needs: &[Need]) -> bool {
        storage::is_enough(&self.stock, needs)
    }

    fn for_no_queue<R>(&mut self, plan: impl FnOnce(&mut Self) -> R) -> R {
        let scope = self.scope.take();
        let result = plan(self);
        self.scope = scope;
        result
    }

    fn allocate(&mut self, block: BlockId, memory: MemoryId, bytes: usize, after: &[Edge]) -> OpId {
        let storage = after.is_empty().then(|| storage::take_from(&mut self.stock, memory, bytes)).flatten();
        let label = Label { name: "allocate", ..self.label };
        self.session.allocate((block, memory, bytes), storage, (label, self.scope), after)
    }

    fn release(&mut self, block: BlockId, evicted: bool, after: &[Edge]) -> OpId {
        self.session.release(
            block,
            evicted,
            Label { name: if evicted { "evict" } else { "release" }, ..self.label },
            after,
        )
    }

    fn join(&mut self, after: &[Edge]) -> OpId {
        let join = Submission::join(Label { name: "join", ..self.label }, false);
        let op = self.session.add(join, None, std::iter::empty(), after.iter().copied());
        self.session.start(op);
        op
    }

    fn zero(&mut self, bytes: Bytes<'_>, to: Place, after: &[Edge]) -> OpId {
        let work = &mut fill_work(Pattern::ZERO, bytes.1);
        let zero = self.own("zero", owner(to.memory), work, Tally::Nothing);
        self.add_own(zero, bytes, &[(to, true)], after)
    }

    fn copy(&mut self, bytes: Bytes<'_>, from: Place, to: Place, after: &[Edge]) -> OpId {
        let len = bytes.1.len() as u64;
        let (name, memory, route, tally) = match (from.memory, to.memory) {
            (from, to) if from == to => ("move", to, Route::Within, Tally::Nothing),
            (MemoryId::HOST, to) => ("upload", to, Route::Up, Tally::ToDevice(len)),
            (from, MemoryId::HOST) => ("download", from, Route::Down, Tally::ToHost(len)),
            (_, to) => ("peer copy", to, Route::Peer, Tally::BetweenDevices(len)),
        };
        let work = &mut pitched(bytes.1).map_or(Work::Copy(route), |shape| Work::CopyPitched(route, shape));
        let copy = self.own(name, owner(memory), work, tally);
        self.add_own(copy, bytes, &[(from, false), (to, true)], after)
    }
}
