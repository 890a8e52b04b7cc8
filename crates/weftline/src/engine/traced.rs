//! What the trace is told of buffers and ranges, which the executor knows nothing of.

use super::BufferCore;
use super::bridge::Bridge;
use crate::exec::Ticket;
use crate::ids::{OpId, Place};
use crate::plan::{BufferId, Bytes, Mode, Request, Span};
use crate::trace::{Record, Use};

fn use_of(span: &Span, bytes: &std::ops::Range<usize>, mode: Mode) -> Use {
    Use { slot: span.buffer.0, memory: span.memory, bytes: bytes.clone(), reads: mode.reads(), writes: mode.writes() }
}

impl Bridge<'_> {
    #[inline]
    pub(super) fn trace_task(&self, op: OpId, Request { spans, parts, .. }: Request<'_>) {
        if self.session.is_traced() {
            let whole = spans.iter().filter(|_| parts.is_empty()).map(|span| use_of(span, &span.range, span.mode));
            let uses = whole.chain(parts.iter().map(|part| use_of(&spans[part.span], &part.range, part.mode)));
            self.session.trace_uses(
                op,
                uses.filter(|used| !used.bytes.is_empty() && (used.reads || used.writes)),
                false,
            );
        }
    }

    /// One of the planner's own operations, on places that each come with whether they are written.
    #[inline]
    pub(super) fn trace_own(&self, op: OpId, (BufferId(slot), bytes): Bytes<'_>, places: &[(Place, bool)]) {
        let use_of = |&(Place { memory, .. }, writes): &(Place, bool)| Use {
            slot,
            memory,
            bytes: bytes.clone(),
            reads: !writes,
            writes,
        };
        self.session.trace_uses(op, places.iter().map(use_of), false);
    }

    #[inline]
    pub(super) fn trace_access(&mut self, span: &Span, ready: Option<&Ticket>) -> Option<u64> {
        self.session.trace_access(self.label, use_of(span, &span.range, span.mode), ready)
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
