//! Events.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use super::{check_may_poll, check_may_wait, label, refusal};
use crate::engine::{Awaited, Engine, Polls};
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
        self.wait_as(label("Event::wait"))
    }

    /// Waits for the command, and tells when it started and ended: by the device's own timer, put on the host's clock.
    /// The transfers that served it are not part of that.
    ///
    /// It is `None` where the event stands for no single run: a barrier, a prefetch, an empty grid, a checked launch, or
    /// a group or replay that ran in several pieces. So it is if the driver gave no times.
    ///
    /// ```
    /// # use weftline::*;
    /// let runtime = Runtime::builder().profile(true).build()?;
    /// let x = runtime.zeros::<u32>(1024)?;
    /// let filled = runtime.default_device().new_queue().fill(x.discard_write(..), 7)?;
    /// if let Some(times) = filled.times()? {
    ///     println!("the fill took {:?}", times.end - times.start);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`wait`](Self::wait), and `InvalidArgument` without
    /// [`RuntimeBuilder::profile`](crate::RuntimeBuilder::profile).
    #[track_caller]
    pub fn times(&self) -> Result<Option<Range<Instant>>> {
        let label = label("Event::times");
        let (engine, ticket) = self.waitable(label)?;
        if !engine.profiles() {
            let advice = "times are kept only by a runtime that was built with `profile(true)`";
            return Err(refusal(label, ErrorKind::InvalidArgument, advice));
        }
        self.wait_as(label).map(|()| engine.times(ticket))
    }

    /// Whether the command has ended, well or not. The event of a recorded command never has.
    pub fn is_done(&self) -> bool {
        matches!(&self.0, Source::Submitted(engine, ticket) if engine.is_done(ticket))
    }

    /// Drops the command if it has not started, and says whether it did. Of a group or a replay, it drops the commands
    /// that have not. It never waits.
    ///
    /// A dropped command ends once those that it follows have, with `Cancelled`. That poisons what it would have
    /// written, so its readers are skipped too, but no `wait` of a queue or of the runtime returns it. A command has
    /// started once a host thread or a driver has been given it. A driver is given work as soon as only that device's own
    /// work holds it back, up to some hundreds of commands ahead.
    #[track_caller]
    pub fn cancel(&self) -> bool {
        let by = label("Event::cancel").caller;
        matches!(&self.0, Source::Submitted(engine, ticket) if engine.cancel(ticket, by) > 0)
    }

    fn wait_as(&self, label: Label) -> Result<()> {
        let (engine, ticket) = self.waitable(label)?;
        engine.wait(Awaited { ticket, label, access: None });
        ticket.result()
    }

    fn waitable(&self, label: Label) -> Result<(&Engine, &Ticket)> {
        check_may_wait(label)?;
        self.submitted(label)
    }

    fn submitted(&self, label: Label) -> Result<(&Engine, &Ticket)> {
        match &self.0 {
            Source::Submitted(engine, ticket) => engine.check_process(label).map(|()| (&**engine, ticket)),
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
        EventFuture { event: self, label: label("await"), polls: Polls::default() }
    }
}

/// Gives what [`Event::wait`] would, on any executor.
#[derive(Debug)]
#[must_use]
pub struct EventFuture {
    event: Event,
    label: Label,
    polls: Polls,
}

impl Drop for EventFuture {
    fn drop(&mut self) {
        if let Source::Submitted(engine, ticket) = &self.event.0 {
            engine.stop_polling(ticket, &self.polls);
        }
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { event, label, polls } = self.get_mut();
        check_may_poll(*label)?;
        let (engine, ticket) = event.submitted(*label)?;
        engine.poll(Awaited { ticket, label: *label, access: None }, polls, context).map(|()| ticket.result())
    }
}
