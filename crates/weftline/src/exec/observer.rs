//! What the executor tells the trace, and the times that it keeps for events. With neither wanted, each hook is a branch.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::device::Outgoing;
use super::op::{Graph, Label, Op, Tally};
use super::site::{DeviceId, Site};
use super::ticket::ResultCell;
use super::tuning::SHORTEST_TRACED_STALL;
use crate::backend::{Route, Work};
use crate::ids::OpId;
use crate::trace::{Added, Fate, HostRow, Kind, Lane, Reason, Record, Tracer, Use, Wait};

#[derive(Clone, Default)]
pub(crate) struct Observer {
    pub tracer: Option<Arc<Tracer>>,
    /// Whether result cells are given their operations' times.
    pub profiles: bool,
}

/// Who wants the times of a batch, by its first operation.
#[derive(Debug)]
pub(super) struct Observed {
    sequence: u64,
    cell: Option<Arc<ResultCell>>,
}

impl Observer {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.tracer.is_some() || self.profiles
    }

    #[inline]
    pub(super) fn wait(&self, Label { name, caller }: Label, reason: Reason) -> Option<Waiting> {
        let tracer = self.tracer.clone()?;
        let wait = Wait { name, caller, thread: 0, times: tracer.now()..0, reason, is_async: false };
        Some(Waiting(tracer, wait))
    }

    /// The operation has its work and its edges.
    #[inline(never)]
    pub(super) fn added(&self, graph: &Graph, id: OpId) {
        let (op, sequence, site) = (&graph[id], graph.sequence(id), graph.site(id));
        let (Some(tracer), Some(Label { name, caller })) = (&self.tracer, op.label) else { return };
        let replay = op.job.extra.as_ref().and_then(|extra| extra.replay.as_ref());
        let added = Added {
            id: sequence,
            kind: kind_of(op, site),
            name,
            caller,
            device: site.device().map_or(0, DeviceId::number),
            queue: graph.queue(id).0,
            thread: tracer.thread(),
            at: tracer.now(),
            is_implicit: !op.is_task,
            commands: replay.map_or(1, |replay| replay.commands() as u32),
        };
        // Epochs are not in the trace; an operation's queue says as much.
        let after = graph.predecessors(id).iter().filter(|earlier| !graph.is_epoch(**earlier));
        let after = after.map(|earlier| Record::Follows { id: sequence, earlier: graph.sequence(*earlier) });
        tracer.record([Record::Added(added)].into_iter().chain(after));
    }

    /// What an operation that has not been started uses, or that it is a barrier.
    pub(super) fn uses(&self, graph: &Graph, op: OpId, uses: impl Iterator<Item = Use>, is_barrier: bool) {
        if let Some(tracer) = &self.tracer {
            let id = graph.sequence(op);
            let barrier = is_barrier.then_some(Record::Barrier { id });
            tracer.record(uses.map(|used| Record::Uses { id, used }).chain(barrier));
        }
    }

    /// A host read or write, with its sequence number and that of the operation that it waits for.
    pub(super) fn host_access(&self, id: u64, Label { name, caller }: Label, used: Use, earlier: Option<u64>) {
        let Some(tracer) = &self.tracer else { return };
        let (at, thread) = (tracer.now(), tracer.thread());
        let kind = if used.writes { Kind::HostWrite } else { Kind::HostRead };
        let added = Added { id, kind, name, caller, device: 0, queue: 0, thread, at, is_implicit: false, commands: 1 };
        let records = [
            Some(Record::Added(added)),
            earlier.map(|earlier| Record::Follows { id, earlier }),
            (!used.bytes.is_empty()).then_some(Record::Uses { id, used }),
            Some(Record::Done { id, at, fate: Fate::Done }),
        ];
        tracer.record(records.into_iter().flatten());
    }

    /// The calling thread is about to call the device's driver for this operation.
    #[inline]
    pub(super) fn driver_call(&self, graph: &Graph, device: DeviceId, op: Option<OpId>) -> Option<Waiting> {
        let op = op.filter(|_| self.tracer.is_some())?;
        self.wait(graph[op].label?, Reason::Driver { device: device.number(), id: graph.sequence(op) })
    }

    /// The batch has been formed, and goes next to the driver of a device with so many lanes.
    #[inline(never)]
    pub(super) fn sent(&self, graph: &Graph, out: &Outgoing, lanes: usize) -> Observed {
        if let Some(tracer) = &self.tracer {
            let lane = match lanes - out.lane {
                1 => Lane::Download,
                2 => Lane::Upload,
                _ => Lane::Compute(out.lane as u8),
            };
            let at = tracer.now();
            tracer.record(out.ops.iter().map(|op| Record::Sent { id: graph.sequence(*op), lane, at }));
        }
        let first = out.ops[0];
        Observed { sequence: graph.sequence(first), cell: self.profiles.then(|| graph[first].result.clone()) }
    }

    /// A batch of `count` operations is retired.
    pub(super) fn ran(&self, Observed { sequence, cell }: &Observed, count: usize, times: &Option<Range<Instant>>) {
        cell.iter().for_each(|cell| cell.set_times(times.clone()));
        if let Some(tracer) = &self.tracer {
            let times = times.as_ref().map(|times| tracer.nanos(times.start)..tracer.nanos(times.end));
            tracer.record([Record::Ran { id: *sequence, count, times }]);
        }
    }

    #[inline(never)]
    pub(super) fn ran_on_host(&self, graph: &Graph, id: OpId, row: HostRow, times: Range<Instant>) {
        if let Some(tracer) = &self.tracer {
            let times = tracer.nanos(times.start)..tracer.nanos(times.end);
            tracer.record([Record::RanOnHost { id: graph.sequence(id), row, times }]);
        }
        if self.profiles {
            graph[id].result.set_times(Some(times));
        }
    }

    /// The operation is about to be finished.
    #[inline(never)]
    pub(super) fn finished(&self, graph: &Graph, id: OpId) {
        if self.profiles && graph.position(id).is_none() {
            graph[id].result.set_times(None);
        }
        if let Some(tracer) = self.tracer.as_ref().filter(|_| graph[id].label.is_some()) {
            let sequence = graph.sequence(id);
            let fate = match graph.failure(id) {
                None => Fate::Done,
                Some(failure) if failure.sequence == sequence => Fate::Failed(failure.error.clone()),
                Some(failure) => Fate::Skipped(failure.error.clone()),
            };
            tracer.record([Record::Done { id: sequence, at: tracer.now(), fate }]);
        }
    }
}

fn kind_of(op: &Op, site: Site) -> Kind {
    match (&op.job.command.work, site) {
        (_, Site::Nowhere) => Kind::Join,
        _ if op.start.is_some() => Kind::HostTask,
        (Work::Launch(_), Site::Host) if op.tally == Tally::Nothing => Kind::HostTask,
        (Work::Launch(_), _) => Kind::Kernel,
        (Work::Native(_), _) => Kind::Native,
        (Work::Fill(_) | Work::FillPitched(..), _) => Kind::Fill,
        (Work::Copy(route) | Work::CopyPitched(route, _), _) => match route {
            Route::Up => Kind::Upload,
            Route::Down => Kind::Download,
            Route::Peer => Kind::Peer,
            Route::Within => Kind::Copy,
        },
        (Work::Nothing, Site::Host) => Kind::Allocate,
        (Work::Nothing, Site::Device(_)) => Kind::Replay,
    }
}

/// Puts the time until it is dropped into the trace, as a wait.
pub(crate) struct Waiting(Arc<Tracer>, Wait);

impl Waiting {
    /// For a future, which leaves its thread free.
    pub fn in_future(mut self) -> Self {
        self.1.is_async = true;
        self
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let Self(tracer, wait) = self;
        wait.times.end = tracer.now();
        let is_brief = Duration::from_nanos(wait.times.end.saturating_sub(wait.times.start)) < SHORTEST_TRACED_STALL;
        if !(is_brief
            && matches!(wait.reason, Reason::Allocation { .. } | Reason::Build { .. } | Reason::Driver { .. }))
        {
            tracer.record([Record::Waited(Box::new(Wait { thread: tracer.thread(), ..wait.clone() }))]);
        }
    }
}

impl std::fmt::Debug for Waiting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.fmt(f)
    }
}
