//! Events.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{check_may_wait, label, refusal};
use crate::engine::Engine;
use crate::error::{ErrorKind, Result};
use crate::exec::{Label, Ticket};

/// The end of one command. Wait for it, await it, or give it to [`Queue::barrier`](crate::Queue::barrier). Dropping it
/// changes nothing.
#[derive(Clone)]
pub struct Event(pub(super) Source);

#[derive(Clone)]
pub(super) enum Source {
    Submitted(Arc<Engine>, Ticket),
    /// Made inside the body of the `record` or `group` with this id. It stands for no run.
    Recorded(u64),
}

impl Event {
    /// Waits for the command.
    ///
    /// # Errors
    /// The command's failure, or the first cause of its being skipped; `WaitInsideTask`; `InvalidArgument` for the event
    /// of a recorded command.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        let (engine, ticket) = self.waitable(label("Event::wait"))?;
        engine.exec.wait(ticket);
        ticket.result()
    }

    /// Whether the command has ended, well or not. The event of a recorded command never has.
    pub fn is_done(&self) -> bool {
        matches!(&self.0, Source::Submitted(engine, ticket) if engine.exec.look(ticket))
    }

    fn waitable(&self, label: Label) -> Result<(&Engine, &Ticket)> {
        check_may_wait(label)?;
        match &self.0 {
            Source::Submitted(engine, ticket) => Ok((engine, ticket)),
            Source::Recorded(_) => {
                let advice = "this is the event of a recorded command; wait for that of the group or the replay";
                Err(refusal(label, ErrorKind::InvalidArgument, advice))
            }
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.0 {
            Source::Submitted(_, ticket) if ticket.is_done() => "Event(done)",
            Source::Submitted(..) => "Event(pending)",
            Source::Recorded(_) => "Event(recorded)",
        })
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    #[track_caller]
    fn into_future(self) -> EventFuture {
        EventFuture(self, label("await"))
    }
}

/// Gives what [`Event::wait`] would, on any executor.
#[derive(Debug)]
#[must_use]
pub struct EventFuture(Event, Label);

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (engine, ticket) = self.0.waitable(self.1)?;
        if engine.exec.wake_when_done(ticket, context.waker()) { Poll::Ready(ticket.result()) } else { Poll::Pending }
    }
}
