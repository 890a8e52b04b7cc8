//! What the trace is told of buffers and ranges, which the executor knows nothing of.

use smallvec::SmallVec;

use super::BufferCore;
use super::bridge::Bridge;
use crate::exec::Ticket;
use crate::ids::{MemoryId, OpId, Place};
use crate::plan::{BufferId, Bytes, Mode, Request, Span, Strided};
use crate::trace::{Record, Use};

fn use_of(BufferId(slot): BufferId, memory: MemoryId, bytes: &Strided, mode: Mode) -> Use {
    Use {
        slot,
        memory,
        bytes: bytes.hull(),
        has_gaps: !bytes.is_contiguous(),
        reads: mode.reads(),
        writes: mode.writes(),
    }
}

impl Bridge<'_> {
    #[inline]
    pub(super) fn trace_task(&self, op: OpId, request: Request<'_>) {
        if self.session.is_traced() {
            let mut uses = SmallVec::<[Use; 8]>::new();
            request.for_each_use(|span, bytes, mode| {
                let Span { buffer, memory, .. } = request.spans[span];
                uses.extend((mode != Mode::Reserve).then(|| use_of(buffer, memory, bytes, mode)));
            });
            self.session.trace_uses(op, uses.into_iter(), false);
        }
    }

    /// One of the planner's own operations, on places that each come with whether they are written.
    #[inline]
    pub(super) fn trace_own(&self, op: OpId, (buffer, bytes): Bytes<'_>, places: &[(Place, bool)]) {
        let use_of = |&(Place { memory, .. }, writes): &(Place, bool)| {
            use_of(buffer, memory, bytes, if writes { Mode::Discard } else { Mode::Read })
        };
        self.session.trace_uses(op, places.iter().map(use_of), false);
    }

    #[inline]
    pub(super) fn trace_access(&mut self, span: &Span, ready: Option<&Ticket>) -> Option<u64> {
        self.session.trace_access(self.label, use_of(span.buffer, span.memory, &span.bytes(), span.mode), ready)
    }
}

impl BufferCore {
    /// `record` is given the buffer's slot.
    #[inline]
    pub(super) fn trace(&self, record: impl FnOnce(u32) -> Record) {
        if let Some(tracer) = &self.engine.exec.observer().tracer {
            tracer.record([record(self.id.0)]);
        }
    }
}
