//! What the executor tells the trace, and the times that it keeps for events. With neither wanted, each hook is a branch.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::issue::Role;
use super::lanes::{Outgoing, Parcel};
use super::op::{Label, Op, Site, Stage, Tally};
use super::outcome::Outcome;
use super::state::State;
use super::{Executor, Scope, Session, Shared, Ticket, sync};
use crate::backend::{Route, Work};
use crate::ids::OpId;
use crate::trace::{Added, Fate, HostRow, Kind, Lane, Reason, Record, Tracer, Use, Wait};

/// An allocation, a build or a call of the driver is a wait only if it takes this long. Most are far quicker.
const STALL: Duration = Duration::from_micros(100);

#[derive(Clone, Default)]
pub(crate) struct Observer {
    pub tracer: Option<Arc<Tracer>>,
    /// Whether outcomes are given their operations' times.
    pub profiles: bool,
}

/// Who wants the times of a parcel, by its first operation.
#[derive(Debug)]
pub(super) struct Observed {
    sequence: u64,
    outcome: Option<Arc<Outcome>>,
}

impl Observer {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.tracer.is_some() || self.profiles
    }

    #[inline]
    fn wait(&self, Label { name, caller }: Label, reason: Reason) -> Option<Waiting> {
        let tracer = self.tracer.clone()?;
        let wait = Wait { name, caller, thread: 0, times: tracer.now()..0, reason, is_async: false };
        Some(Waiting(tracer, wait))
    }

    /// The parcel is retired.
    pub(super) fn ran(&self, parcel: &Parcel, times: &Option<Range<Instant>>) {
        let Some(Observed { sequence, outcome }) = &parcel.observed else { return };
        outcome.iter().for_each(|outcome| outcome.set_times(times.clone()));
        if let Some(tracer) = &self.tracer {
            let times = times.as_ref().map(|times| tracer.nanos(times.start)..tracer.nanos(times.end));
            tracer.record([Record::Ran { id: *sequence, count: parcel.ops, times }]);
        }
    }
}

fn kind_of(op: &Op) -> Kind {
    match (&op.job.command.work, op.site) {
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

impl State {
    /// The operation has its work and its edges.
    #[inline(never)]
    pub(super) fn observe_added(&self, id: OpId) {
        let op = &self.ops[id];
        let (Some(tracer), Some(Label { name, caller })) = (&self.observer.tracer, op.label) else { return };
        let replay = op.job.extra.as_ref().and_then(|extra| extra.replay.as_ref());
        let added = Added {
            id: op.sequence,
            kind: kind_of(op),
            name,
            caller,
            device: if let Site::Device(device) = op.site { device } else { 0 },
            queue: op.queue,
            thread: tracer.thread(),
            at: tracer.now(),
            is_implicit: !op.is_task,
            commands: replay.map_or(1, |replay| replay.commands() as u32),
        };
        // Epochs are not in the trace; an operation's queue says as much.
        let after = op.after.iter().map(|earlier| &self.ops[*earlier]).filter(|earlier| earlier.label.is_some());
        let after = after.map(|earlier| Record::Follows { id: op.sequence, earlier: earlier.sequence });
        tracer.record([Record::Added(added)].into_iter().chain(after));
    }

    /// The calling thread is about to call the device's driver for this operation.
    #[inline]
    pub(super) fn trace_driver_call(&self, device: usize, id: Option<&OpId>) -> Option<Waiting> {
        self.observer.tracer.as_ref()?;
        let op = &self.ops[*id?];
        self.observer.wait(op.label?, Reason::Driver { device: device as u16, id: op.sequence })
    }

    /// The parcel has been packed, and goes to the driver next.
    #[inline(never)]
    pub(super) fn observe_sent(&self, device: usize, out: &Outgoing) -> Observed {
        if let Some(tracer) = &self.observer.tracer {
            let lane = match self.devices[device].lanes.len() - out.lane {
                1 => Lane::Download,
                2 => Lane::Upload,
                _ => Lane::Compute(out.lane as u8),
            };
            let at = tracer.now();
            tracer.record(out.ops.iter().map(|op| Record::Sent { id: self.ops[*op].sequence, lane, at }));
        }
        let first = &self.ops[out.ops[0]];
        Observed { sequence: first.sequence, outcome: self.observer.profiles.then(|| first.outcome.clone()) }
    }

    #[inline(never)]
    pub(super) fn observe_host_run(&self, id: OpId, row: HostRow, times: Range<Instant>) {
        let op = &self.ops[id];
        if let Some(tracer) = &self.observer.tracer {
            let times = tracer.nanos(times.start)..tracer.nanos(times.end);
            tracer.record([Record::RanOnHost { id: op.sequence, row, times }]);
        }
        if self.observer.profiles {
            op.outcome.set_times(Some(times));
        }
    }

    /// The operation is about to be finished.
    #[inline(never)]
    pub(super) fn observe_done(&self, id: OpId) {
        let op = &self.ops[id];
        if self.observer.profiles && op.stage == Stage::Unsent {
            op.outcome.set_times(None);
        }
        if let Some(tracer) = self.observer.tracer.as_ref().filter(|_| op.label.is_some()) {
            let fate = match &op.failure {
                None => Fate::Done,
                Some(failure) if failure.sequence == op.sequence => Fate::Failed(failure.error.clone()),
                Some(failure) => Fate::Skipped(failure.error.clone()),
            };
            tracer.record([Record::Done { id: op.sequence, at: tracer.now(), fate }]);
        }
    }
}

impl Session<'_> {
    #[inline]
    pub fn is_traced(&self) -> bool {
        self.state.observer.tracer.is_some()
    }

    /// Tells what an operation that has not been started uses, or that it is a barrier.
    pub fn trace_uses(&self, op: OpId, uses: impl Iterator<Item = Use>, is_barrier: bool) {
        if let Some(tracer) = &self.state.observer.tracer {
            let id = self.state.ops[op].sequence;
            let barrier = is_barrier.then_some(Record::Barrier { id });
            tracer.record(uses.map(|used| Record::Uses { id, used }).chain(barrier));
        }
    }

    /// Gives a host read or write a place in the trace's order, and returns that.
    pub fn trace_access(&mut self, label: Label, used: Use, ready: Option<&Ticket>) -> Option<u64> {
        let state = &mut *self.state;
        let tracer = state.observer.tracer.as_ref()?;
        state.sequence += 1;
        let (id, at, thread, Label { name, caller }) = (state.sequence, tracer.now(), tracer.thread(), label);
        let kind = if used.writes { Kind::HostWrite } else { Kind::HostRead };
        let added = Added { id, kind, name, caller, device: 0, queue: 0, thread, at, is_implicit: false, commands: 1 };
        let ready = ready.and_then(|ready| state.ops.get(ready.op));
        let records = [
            Some(Record::Added(added)),
            ready.map(|ready| Record::Follows { id, earlier: ready.sequence }),
            (!used.bytes.is_empty()).then_some(Record::Uses { id, used }),
            Some(Record::Done { id, at, fate: Fate::Done }),
        ];
        tracer.record(records.into_iter().flatten());
        Some(id)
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
        let is_brief = Duration::from_nanos(wait.times.end.saturating_sub(wait.times.start)) < STALL;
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

impl Executor {
    #[inline]
    pub fn observer(&self) -> &Observer {
        &self.0.observer
    }

    #[inline]
    pub fn trace_wait(&self, label: Label, reason: Reason) -> Option<Waiting> {
        self.observer().wait(label, reason)
    }

    /// `reason` is given the operation's name in the trace. There is no wait for one that is done.
    #[inline]
    pub fn trace_wait_for(&self, label: Label, ticket: &Ticket, reason: impl FnOnce(u64) -> Reason) -> Option<Waiting> {
        self.observer().tracer.as_ref()?;
        let id = self.0.lock().ops.get(ticket.op)?.sequence;
        self.trace_wait(label, reason(id))
    }

    #[inline]
    pub fn trace_wait_for_all(&self, label: Label, scope: Option<&Scope>) -> Option<Waiting> {
        self.observer().tracer.as_ref()?;
        let horizon = self.0.lock().sequence;
        self.trace_wait(label, Reason::Everything { queue: scope.map_or(0, |scope| scope.id), horizon })
    }

    /// When an operation that has succeeded ran. The executor profiles, and the caller is not inside a task.
    pub fn times(&self, ticket: &Ticket) -> Option<Range<Instant>> {
        self.0.read_times_until(|| ticket.outcome.times().is_some());
        ticket.outcome.times().flatten()
    }

    /// Puts all finished work into the trace's file. The caller is not inside a task.
    pub fn settle_trace(&self) {
        if let Some(tracer) = &self.observer().tracer {
            let is_read = |device: &super::DeviceState| device.spent.is_empty() && device.seat.is_some();
            self.0.read_times_until(|| self.0.lock().devices[1..].iter().all(is_read));
            tracer.settle();
        }
    }
}

impl Shared {
    /// Times are read from the seat, some time after their operations have finished. This brings that forward.
    fn read_times_until(self: &Arc<Self>, enough: impl Fn() -> bool) {
        while !enough() {
            for device in 1..=self.devices.len() {
                if !self.lock().devices[device].spent.is_empty() {
                    self.drive(device, Role::Watcher);
                }
            }
            if !enough() {
                sync::nap(Duration::from_micros(20));
            }
        }
    }
}
