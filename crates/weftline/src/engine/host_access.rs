//! The host's own reads and writes. Neither is an operation, which is why nothing can wait for one.

use std::ops::Range;
use std::sync::Arc;

use super::bridge::Bridge;
use super::{BufferCore, Engine};
use crate::error::Result;
use crate::exec::{Backing, Label, Ticket};
use crate::ids::{MemoryId, OpId, Status};
use crate::plan::{Mode, Pin, Planner, Purpose, Request, SMALL_BYTES, Span};
use crate::trace::Reason;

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

/// Bytes that no later operation will write, and that hold their values once `ready` is done without failure.
pub(crate) struct HostRead {
    pub bytes: HostBytes,
    pub ready: Option<Ticket>,
    /// They are few and ready, and lie in a large block: copy them and let go.
    pub is_loan: bool,
    /// Its name in the trace.
    pub traced: Option<u64>,
    _pin: Option<Pin>,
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
    pub fn host_read(&self, buffer: &Arc<BufferCore>, range: Range<usize>, label: Label) -> Result<HostRead> {
        let spans = [Span::new(buffer.id, MemoryId::HOST, range.clone(), Mode::Read)];
        let request = Request { spans: &spans, parts: &[], purpose: Purpose::Snapshot };
        self.transact(label, None, false, |planner, bridge| {
            planner.prepare(request, bridge).map_err(|refusal| self.explain(refusal, [buffer]))?;
            let (bytes, ready) = (HostBytes::of_prepared(planner, bridge), bridge.ticket_for(planner));
            let traced = bridge.trace_access(&spans[0], ready.as_ref());
            let pinned = (!range.is_empty()).then(|| planner.pin(planner.places()[0].block, range.clone()));
            let is_loan = ready.is_none()
                && range.len() <= SMALL_BYTES
                && pinned.as_ref().is_some_and(|(_, block)| *block > SMALL_BYTES);
            planner.tidy(request, bridge);
            Ok(HostRead { bytes, ready, is_loan, traced, _pin: pinned.map(|(pin, _)| pin) })
        })
    }

    /// Gives the caller the only use of the bytes until `end_host_write`. The caller has the buffer's handle to itself,
    /// so a host write that is still open was leaked. With `Mode::ReadWrite`, the caller is not inside a task.
    pub fn begin_host_write(
        &self,
        buffer: &Arc<BufferCore>,
        range: Range<usize>,
        mode: Mode,
        label: Label,
    ) -> Result<HostBytes> {
        let spans = [Span::new(buffer.id, MemoryId::HOST, range.clone(), mode)];
        let purpose = if mode == Mode::Discard { Purpose::HostDiscard } else { Purpose::Task };
        let request = Request { spans: &spans, parts: &[], purpose };
        let take_over = |planner: &mut Planner, bridge: &mut Bridge<'_>, block| {
            if !range.is_empty() {
                planner.note_write(block, range.clone(), OpId::NONE, bridge);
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
            let _waiting = self.exec.trace_wait_for(label, &ready, |id| Reason::Operation { id, access });
            self.exec.wait(&ready);
            ready.result().inspect_err(|_| self.end_host_write(buffer))?;
            self.plan(label, |planner, bridge| take_over(planner, bridge, block));
        }
        Ok(bytes)
    }

    pub fn end_host_write(&self, buffer: &BufferCore) {
        self.planning.lock().planner.set_host_write(buffer.id, None);
    }
}
