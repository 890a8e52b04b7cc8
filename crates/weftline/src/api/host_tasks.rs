//! Commands that run a closure on a host thread.

use std::sync::{Arc, OnceLock};

use super::launch::host_task;
use super::{Args, Event, Outcome, Queue, label, refusal};
use crate::error::{ErrorKind, Result};

impl Queue {
    /// Runs `body` on a host thread, whatever this queue's device, once its ranges are ready. It may block, use rayon and
    /// submit more work, but may not wait for any. If it returns an error or panics, the ranges that it writes are
    /// poisoned, and its error is the [`source`](std::error::Error::source) of the task's.
    ///
    /// Later writers of its ranges may have to wait for it; [`snapshot_task`](Self::snapshot_task) spares them that.
    ///
    /// # Errors
    /// `OutOfBounds`, `Aliased`, `InvalidArgument`, `OutOfMemory` or `HostWriteAlive`.
    #[track_caller]
    pub fn host_task<A: Args, R: Outcome>(
        &self,
        args: A,
        body: impl for<'a> FnMut(A::View<'a>) -> R + Send + 'static,
    ) -> Result<Event> {
        self.named_host_task("host_task", args, body)
    }

    /// As [`host_task`](Self::host_task), for a task that is called `name` in errors and traces.
    ///
    /// # Errors
    /// The same.
    #[track_caller]
    pub fn named_host_task<A: Args, R: Outcome>(
        &self,
        name: &'static str,
        args: A,
        body: impl for<'a> FnMut(A::View<'a>) -> R + Send + 'static,
    ) -> Result<Event> {
        let label = self.admit(label(name))?;
        self.submit(&mut host_task(self.engine(), args, body, label)?)
    }

    /// As [`named_host_task`](Self::named_host_task), with a body that may consume what it captures. If the task is
    /// skipped or cancelled, the body is dropped.
    ///
    /// # Errors
    /// The same, and `Unsupported` inside [`record`](Self::record), whose replays would need the body again.
    #[track_caller]
    pub fn host_task_once<A: Args, R: Outcome + 'static>(
        &self,
        name: &'static str,
        args: A,
        body: impl for<'a> FnOnce(A::View<'a>) -> R + Send + 'static,
    ) -> Result<Event> {
        let label = self.admit(label(name))?;
        if self.may_be_replayed() {
            let advice = "a body that runs only once cannot be recorded; use `named_host_task`";
            return Err(refusal(label, ErrorKind::Unsupported, advice));
        }
        self.submit(&mut host_task(self.engine(), args, once::<A, R>(body), label)?)
    }

    /// As [`host_task_once`](Self::host_task_once), on a snapshot of the ranges in `args`: `body` sees their values as
    /// of this call, and no later task waits for it, unless by a barrier. It is the way to save or draw a field while a
    /// simulation goes on.
    ///
    /// A later write of the ranges on the host takes new memory instead. The snapshots that unfinished tasks keep so count
    /// towards [`max_superseded_bytes`](crate::RuntimeBuilder::max_superseded_bytes), which bounds how far a slow body
    /// can fall behind.
    ///
    /// # Errors
    /// As for [`host_task`](Self::host_task); `InvalidArgument` for a range that is written; `Unsupported` inside
    /// `record` or `group`.
    #[track_caller]
    pub fn snapshot_task<A: Args, R: Outcome + 'static>(
        &self,
        name: &'static str,
        args: A,
        body: impl for<'a> FnOnce(A::View<'a>) -> R + Send + 'static,
    ) -> Result<Event> {
        let label = self.admit(label(name))?;
        if self.is_recording() {
            return Err(refusal(label, ErrorKind::Unsupported, "it cannot be part of a `record` or `group`"));
        }
        // The body owns the freezes, so that they last until it has run or been dropped.
        let freezes = Arc::new(OnceLock::new());
        let owned = freezes.clone();
        let body = once::<A, R>(move |view: A::View<'_>| {
            let _pins = owned;
            body(view)
        });
        let mut task = host_task(self.engine(), args, body, label)?;
        if let Some(written) = task.spans.iter().position(|span| span.mode.writes()) {
            let message =
                format_args!("a snapshot can only be read, but {} is declared as written", task.buffers[written]);
            return Err(refusal(label, ErrorKind::InvalidArgument, message));
        }
        self.submit_on_snapshot(&mut task, &freezes)
    }
}

/// For a task that is never replayed.
fn once<A: Args, R>(body: impl for<'a> FnOnce(A::View<'a>) -> R) -> impl for<'a> FnMut(A::View<'a>) -> R {
    let mut body = Some(body);
    move |view| body.take().expect("only a replay runs a task again")(view)
}
