//! The one thread of a communicator that calls MPI, and when it is awake.
//!
//! MPI tells of nothing unless it is asked. So the thread polls without pause while data moves and for a moment after,
//! naps for longer and longer while it only waits, and sleeps when no operation is unfinished.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::cause::Causes;
use crate::collectives::Collectives;
use crate::inbox::{Inbox, Operation, Promised, Ready};
use crate::messages::Messages;
use crate::stream::STEADY_BYTES;
use crate::wire::{self, Wire};

/// How long it polls without pause after something has happened.
const SPIN: Duration = Duration::from_micros(200);
/// For so much of that it keeps its core, if there are more than two. Offering it to others delays a short message.
const KEEP_CORE: Duration = Duration::from_micros(30);
/// After that it naps for a sixteenth of the time that it has waited, up to this.
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// When nothing has happened for this long, messages whose receives are not ready are set aside.
const STALL: Duration = Duration::from_millis(2);

/// How long a lone send waits for the receive that a program often submits next. Polling sooner can start MPI on copying
/// the send, and the peer's message then waits for all of that, where the two could have moved at once.
const RECEIVE_LAG: Duration = Duration::from_micros(8);

pub(crate) struct Progress {
    inbox: Arc<Inbox>,
    wire: Wire,
    messages: Messages,
    collectives: Collectives,
    causes: Causes,
    /// Once the inbox is closed, all that is still to come.
    last: Option<Promised>,
    ready: Vec<Ready>,
}

impl Progress {
    /// Runs until every rank has closed its inbox, and finished what it had submitted.
    pub fn run(inbox: Arc<Inbox>, wire: Wire, polls: Wire) {
        let (messages, collectives, causes) =
            (Messages::new(wire.size), Collectives::new(polls), Causes::new(wire.rank));
        let mut progress = Self { inbox, wire, messages, collectives, causes, last: None, ready: Vec::new() };
        // Dropping the tasks would free memory that MPI still uses, and the other ranks would wait for ever.
        if catch_unwind(AssertUnwindSafe(|| progress.work())).is_err() {
            wire::abort();
        }
    }

    fn work(&mut self) {
        let (mut quiet_since, has_core) = (None, thread::available_parallelism().is_ok_and(|cores| cores.get() > 2));
        while !(self.last.as_ref().is_some_and(|last| last.all == 0) && self.is_over()) {
            if self.poll(has_core) {
                quiet_since = None;
                continue;
            }
            let quiet = quiet_since.get_or_insert_with(Instant::now).elapsed();
            if quiet >= STALL {
                self.messages.set_aside(&self.wire);
            }
            if quiet < KEEP_CORE && has_core {
                std::hint::spin_loop();
            } else if quiet < SPIN || self.messages.is_moving_data() || self.collectives.is_moving_data() {
                thread::yield_now();
            } else if self.messages.is_idle() && self.collectives.is_idle() && self.inbox.lets_reader_sleep() {
                thread::park();
                quiet_since = None;
            } else {
                thread::park_timeout((quiet / 16).min(LONGEST_NAP));
            }
        }
    }

    /// Says whether anything happened.
    fn poll(&mut self, has_core: bool) -> bool {
        let Self { inbox, wire, messages, collectives, causes, last, ready } = self;
        if let Some(promised) = inbox.take(ready) {
            *last = Some(promised);
        }
        let any = !ready.is_empty();
        let opens_exchange = has_core && messages.is_idle() && matches!(&ready[..], [only] if is_steady_send(only));
        for Ready { operation, task, ranges } in ready.drain(..) {
            match operation {
                Operation::Send(key) => messages.send(wire, causes, key, task, ranges.map(|ranges| ranges.data)),
                Operation::Receive(key) => messages.receive(wire, key, task, ranges.map(|ranges| ranges.data)),
                Operation::Collective(collective, place) => collectives.add(place, collective, task, ranges),
            }
        }
        if let Some(last) = last {
            messages.close(wire, last);
            if last.collectives == 0 {
                collectives.close();
            }
        }
        if opens_exchange && inbox.changes_within(RECEIVE_LAG) {
            return true;
        }
        any | messages.poll(wire, causes) | collectives.poll(wire, causes)
    }

    fn is_over(&self) -> bool {
        self.collectives.is_over() && self.messages.is_over()
    }
}

fn is_steady_send(ready: &Ready) -> bool {
    matches!((ready.operation, &ready.ranges), (Operation::Send(_), Ok(ranges)) if STEADY_BYTES.contains(&ranges.data.len))
}
