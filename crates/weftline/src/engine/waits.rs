//! Waiting for submitted work and asking about it. These are all that the API needs of the executor.
//!
//! Each wait is traced under the label of its call. None may be made inside a task.

use std::ops::Range;
use std::path::Path;
use std::task::{Context, Poll};
use std::time::Instant;

use super::Engine;
use crate::error::{Caller, Result};
use crate::exec::{Label, Scope, Stats, Ticket, Waiting, WakerKey};
use crate::trace::Reason;

/// An operation, and who waits for it.
#[derive(Clone, Copy)]
pub(crate) struct Awaited<'a> {
    pub ticket: &'a Ticket,
    pub label: Label,
    /// The trace's name for the host read or write that needs it, if any.
    pub access: Option<u64>,
}

/// What a future keeps between its polls.
#[derive(Debug, Default)]
pub(crate) struct Polls {
    waiting: Option<Waiting>,
    waker: Option<WakerKey>,
}

impl Engine {
    /// Refuses a call in a forked child. It comes before each call that can fail; the others do nothing there.
    #[inline]
    pub fn check_process(&self, label: Label) -> Result<()> {
        self.exec.check_process(label)
    }

    pub fn wait(&self, awaited: Awaited<'_>) {
        let _waiting = self.trace_wait(awaited);
        self.exec.wait(awaited.ticket);
    }

    /// The same for a future, which calls `stop_polling` when it is dropped.
    pub fn poll(&self, awaited: Awaited<'_>, Polls { waiting, waker }: &mut Polls, context: &Context<'_>) -> Poll<()> {
        if waiting.is_none() {
            *waiting = self.trace_wait(awaited).map(Waiting::in_future);
        }
        if !self.exec.wake_when_done(awaited.ticket, waker, context.waker()) {
            return Poll::Pending;
        }
        *waiting = None;
        Poll::Ready(())
    }

    pub fn stop_polling(&self, ticket: &Ticket, polls: &Polls) {
        self.exec.withdraw_waker(ticket, polls.waker);
    }

    fn trace_wait(&self, Awaited { ticket, label, access }: Awaited<'_>) -> Option<Waiting> {
        self.exec.trace_wait_for(label, ticket, |id| Reason::Operation { id, access })
    }

    /// Asks the drivers first, and never waits.
    pub fn is_done(&self, ticket: &Ticket) -> bool {
        self.exec.look(ticket)
    }

    /// Waits for all earlier work of a queue, or else of the runtime, and returns its earliest unreported failure.
    pub fn wait_for_all(&self, scope: Option<&Scope>, label: Label) -> Result<()> {
        self.check_process(label)?;
        let _waiting = self.exec.trace_wait_for_all(label, scope);
        self.exec.wait_for_all(scope)
    }

    /// What `wait_for_all` would wait for now, if anything.
    pub fn unfinished(&self, scope: Option<&Scope>) -> Option<Ticket> {
        self.exec.unfinished(scope)
    }

    /// Nothing can submit or wait for the runtime any more. Waits for its work, and completes the trace and the log.
    pub fn close(&self, label: Label) {
        if self.exec.is_inherited() {
            return;
        }
        let waiting = self.exec.trace_wait_for_all(label, None);
        self.exec.drain();
        drop(waiting);
        self.exec.settle_trace();
        self.exec.log_unreported();
    }

    /// Cancels a task, or the tasks of a group or replay. Gives how many were dropped.
    pub fn cancel(&self, ticket: &Ticket, by: Caller) -> usize {
        if self.exec.is_inherited() { 0 } else { self.exec.cancel(ticket, by) }
    }

    /// The same for all tasks of a queue.
    pub fn cancel_all(&self, scope: &Scope, by: Caller) -> usize {
        if self.exec.is_inherited() { 0 } else { self.exec.cancel_all(scope, by) }
    }

    pub fn stats(&self) -> Stats {
        self.exec.stats()
    }

    pub fn trace_path(&self) -> Option<&Path> {
        self.exec.observer().tracer.as_ref().map(|tracer| &*tracer.path)
    }

    pub fn profiles(&self) -> bool {
        self.exec.observer().profiles
    }

    /// When an operation that has succeeded ran, in a runtime that profiles.
    pub fn times(&self, ticket: &Ticket) -> Option<Range<Instant>> {
        self.exec.times(ticket)
    }
}
