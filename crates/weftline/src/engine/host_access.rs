//! The host's own reads and writes. Neither is an operation, which is why nothing can wait for one.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::bridge::Bridge;
use super::{Awaited, BufferCore, Engine, Stop, Task};
use crate::error::Result;
use crate::exec::{Label, Scope, Ticket};
use crate::ids::{MemoryId, OpId, Status};
use crate::memory::Backing;
use crate::plan::{Freeze, Mode, Planner, Purpose, Request, Span, Strided, is_sliver};

/// Host memory that stays allocated while this lives.
#[derive(Default)]
pub(crate) struct HostBytes {
    /// `None` for an empty range.
    backing: Option<Arc<Backing>>,
    offset: usize,
    pub len: usize,
}

impl HostBytes {
    /// `None` if the range is empty, or its block is yet to get storage.
    pub fn start(&self) -> Option<*mut u8> {
        Some(self.backing.as_ref()?.get()?.host_address().wrapping_add(self.offset))
    }

    fn of_prepared(planner: &Planner, bridge: &Bridge<'_>) -> Self {
        let place = planner.places()[0];
        Self {
            backing: (place.len > 0).then(|| bridge.session.backing(place.block).clone()),
            offset: place.offset,
            len: place.len,
        }
    }
}

/// What a host write promises of where the buffer lies on the host from then on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Address {
    MayMove,
    Kept,
}

/// While many reads have been abandoned, one that needs a transfer brings the aligned stretch of this size around it, so
/// that its neighbours need none.
const WINDOW_BYTES: usize = 1 << 20;

/// Bytes that no later operation will write, and that hold their values once `ready` is done without failure.
pub(crate) struct HostRead {
    pub bytes: HostBytes,
    pub ready: Option<Ticket>,
    /// They lie in a far larger block, or have gaps: copy them once they are ready, and let go.
    pub is_loan: bool,
    /// The box that was read, in the buffer's bytes. `bytes` is its hull.
    pub shape: Strided,
    /// Whether `ready` is an operation that was added for this read alone.
    pub(super) owns_operation: bool,
    /// Its name in the trace.
    pub traced: Option<u64>,
    _freeze: Option<Freeze>,
}

impl Bridge<'_> {
    /// What the prepared request has to wait for, if anything.
    fn ticket_for(&mut self, planner: &Planner) -> Option<Ticket> {
        match planner.edges() {
            [] => None,
            [only] if only.carries_data && self.session.status(only.op) == Status::Pending => {
                self.session.ticket(only.op)
            }
            edges => Some(self.add_join(edges.iter().copied(), false)),
        }
    }
}

impl Engine {
    pub fn host_read(&self, buffer: &Arc<BufferCore>, bytes: Strided, label: Label) -> Result<HostRead> {
        let spans = [Span::strided(buffer.id, MemoryId::HOST, bytes, Mode::Read)];
        let (shape, len) = (spans[0].bytes(), spans[0].range.len());
        self.transact(label, None, false, |planner, bridge| {
            let mut abandoned = self.abandoned.lock();
            let shares = abandoned.are_too_many() && len > 0;
            if shares && shape.is_contiguous() {
                self.bring_window(buffer, &spans[0], planner, bridge)?;
            }
            let purpose = if shares || !shape.is_contiguous() { Purpose::Loan } else { Purpose::Snapshot };
            let request = Request { spans: &spans, parts: &[], purpose };
            planner.prepare(request, bridge).map_err(|refusal| self.explain(refusal, [buffer]))?;
            let ready = match shares && planner.edges().len() > 1 {
                true => abandoned.shared_join(planner.edges(), || bridge.ticket_for(planner)),
                false => bridge.ticket_for(planner),
            };
            let owns_operation = bridge.has_transferred || !shares && planner.edges().len() > 1;
            let (bytes, traced) =
                (HostBytes::of_prepared(planner, bridge), bridge.trace_access(&spans[0], ready.as_ref()));
            let frozen = (len > 0).then(|| planner.freeze(planner.places()[0].block, &shape));
            let is_loan = !shape.is_contiguous() || frozen.as_ref().is_some_and(|(_, block)| is_sliver(len, *block));
            planner.tidy(request, bridge);
            Ok(HostRead {
                bytes,
                ready,
                is_loan,
                shape,
                owns_operation,
                traced,
                _freeze: frozen.map(|(freeze, _)| freeze),
            })
        })
    }

    fn bring_window(
        &self,
        buffer: &Arc<BufferCore>,
        read: &Span,
        planner: &mut Planner,
        bridge: &mut Bridge<'_>,
    ) -> Result<(), Stop> {
        let Range { start, end } = read.range;
        let window = start - start % WINDOW_BYTES..end.next_multiple_of(WINDOW_BYTES).min(buffer.bytes());
        let spans = [Span { range: window, ..read.clone() }];
        let request = Request { spans: &spans, parts: &[], purpose: Purpose::Loan };
        planner.prepare(request, bridge).map_err(|refusal| self.explain(refusal, [buffer]))
    }

    /// Nobody will take the values of this read.
    pub fn abandon(&self, read: &HostRead) {
        if let Some(ticket) =
            read.ready.as_ref().filter(|ticket| read.owns_operation && !ticket.is_done() && !self.exec.is_inherited())
        {
            self.abandoned.lock().add(ticket.clone(), read.bytes.len);
        }
    }

    /// Submits a host task that only reads, and freezes what it reads, so that later writers go to other blocks and do not
    /// follow it. It is still a user of its blocks, so those that are superseded count towards back-pressure.
    pub fn submit_on_snapshot(
        &self,
        scope: &Scope,
        task: &mut Task,
        freezes: &OnceLock<Vec<Freeze>>,
    ) -> Result<Ticket> {
        self.transact(task.label, Some(scope), true, |planner, bridge| {
            let request = Request { purpose: Purpose::Snapshot, ..task.request() };
            planner.prepare(request, bridge).map_err(|refusal| self.explain(refusal, &task.buffers))?;
            let spans = task.spans.iter().enumerate().filter(|(_, span)| !span.range.is_empty());
            freezes.get_or_init(|| {
                spans.map(|(index, span)| planner.freeze(planner.places()[index].block, &span.bytes()).0).collect()
            });
            let work = &mut std::mem::take(&mut task.work);
            Ok(bridge.add_task(planner, task, work, &[]))
        })
    }

    /// Gives the caller the only use of the bytes until `end_host_write`. The caller has the buffer's handle to itself,
    /// so a host write that is still open was leaked. With `Mode::ReadWrite`, the caller is not inside a task.
    pub fn begin_host_write(
        &self,
        buffer: &Arc<BufferCore>,
        range: Range<usize>,
        mode: Mode,
        address: Address,
        label: Label,
    ) -> Result<HostBytes> {
        let spans = [Span::new(buffer.id, MemoryId::HOST, range.clone(), mode)];
        let purpose = if mode == Mode::Discard { Purpose::HostDiscard } else { Purpose::Task };
        let request = Request { spans: &spans, parts: &[], purpose };
        let take_over = |planner: &mut Planner, bridge: &mut Bridge<'_>, block| {
            if !range.is_empty() {
                planner.note_write(block, &range.clone().into(), OpId::NONE, bridge);
            }
            if address == Address::Kept {
                planner.keep_reads_at_home(buffer.id);
            }
            planner.tidy(request, bridge);
        };

        let (bytes, block, ready, access) = self.transact(label, None, true, |planner, bridge| {
            planner.set_host_write(buffer.id, None);
            planner.prepare(request, bridge).map_err(|refusal| self.explain(refusal, [buffer]))?;
            planner.set_host_write(buffer.id, Some(label.caller));
            let (bytes, block, ready) =
                (HostBytes::of_prepared(planner, bridge), planner.places()[0].block, bridge.ticket_for(planner));
            let access = bridge.trace_access(&spans[0], ready.as_ref());
            if ready.is_none() {
                take_over(planner, bridge, block);
            }
            Ok((bytes, block, ready, access))
        })?;

        // The other copies stay valid until the values are known to have arrived, so that a failure changes nothing.
        if let Some(ready) = ready {
            self.wait(Awaited { ticket: &ready, label, access });
            ready.result().inspect_err(|_| self.end_host_write(buffer))?;
            self.plan(label, |planner, bridge| take_over(planner, bridge, block));
        }
        Ok(bytes)
    }

    pub fn end_host_write(&self, buffer: &BufferCore) {
        if !self.exec.is_inherited() {
            self.planning.lock().planner.set_host_write(buffer.id, None);
        }
    }
}
