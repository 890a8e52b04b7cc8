//! Waiting for operations.
//!
//! A waiter that can name a marker which its operation needs asks the driver itself, which is the quickest way to hear
//! of an end. Otherwise it leaves a waker, and the pumps and workers do the watching.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::issue::Role;
use super::op::{Site, Stage};
use super::state::State;
use super::sync::{self, thread};
use super::{Executor, Scope, Shared, Ticket};
use crate::backend::Marker;
use crate::error::Result;
use crate::ids::OpId;

/// How long a waiter spins before it sleeps, if it has a core to itself; about what waking it would cost.
const SPIN: Duration = Duration::from_micros(100);
/// How many edges back, and how many operations back in a lane, a waiter looks for a marker.
const SEARCH_LIMIT: usize = 16;

#[derive(Debug, Clone, Copy)]
struct Stop {
    device: usize,
    lane: usize,
    parcel: u64,
    marker: Marker,
}

impl Executor {
    /// The caller is not inside a task.
    pub fn wait(&self, ticket: &Ticket) {
        self.0.wait(ticket);
    }

    /// Whether the operation is done, after asking the drivers.
    pub fn look(&self, ticket: &Ticket) -> bool {
        if !ticket.is_done() {
            let busy = |device: &usize| {
                let state = &self.0.lock().devices[*device];
                state.is_busy() && !state.pump.in_charge
            };
            (1..=self.0.devices.len()).filter(busy).for_each(|device| _ = self.0.drive(device, Role::Watcher));
        }
        ticket.is_done()
    }

    /// Has `waker` woken when the operation is done, unless it is already, which gives true.
    pub fn wake_when_done(&self, ticket: &Ticket, waker: &Waker) -> bool {
        ticket.is_done() || self.0.leave_waker(ticket.op, waker.clone())
    }

    /// Waits for all earlier work of a queue, or else of the runtime, and returns its earliest unreported failure.
    pub fn wait_for_all(&self, scope: Option<&Scope>) -> Result<()> {
        self.0.lock().waits_for_all += 1;
        let horizon = self.drain(scope);
        let mut state = self.0.lock();
        state.waits_for_all -= 1;
        let covered = state.unreported.extract_if(.., |entry| {
            entry.failure.sequence <= horizon && scope.is_none_or(|scope| scope.id == entry.queue)
        });
        covered.min_by_key(|entry| entry.failure.sequence).map_or(Ok(()), |entry| Err(entry.failure.tell()))
    }

    /// Waits likewise, but leaves failures unreported. Gives the sequence number that it waited up to.
    pub fn drain(&self, scope: Option<&Scope>) -> u64 {
        let mut state = self.0.lock();
        let (epoch, horizon) = (state.close_epoch(scope), state.sequence);
        let ticket = state.ops.is_pending(epoch).then(|| state.ticket(epoch));
        drop(state);
        ticket.inspect(|ticket| self.wait(ticket));
        horizon
    }

    /// Logs the failures that no wait can return any more. Buffers may keep the executor itself for ever.
    pub fn log_unreported(&self) {
        let unreported = std::mem::take(&mut self.0.lock().unreported);
        unreported.iter().for_each(|entry| entry.failure.log_if_untold());
    }

    /// Waits until the load is back below its limits.
    #[cold]
    pub fn throttle(&self) {
        loop {
            let (waker, mut state) = (sync::thread_waker(), self.0.lock());
            if state.is_relieved() {
                return;
            }
            state.throttled.push(waker);
            state.urgency += 1;
            self.0.unlock(state, Role::Helper).run();
            thread::park();
        }
    }
}

impl Shared {
    fn wait(self: &Arc<Self>, ticket: &Ticket) {
        sync::favour_latency();
        while !ticket.is_done() {
            let mut state = self.lock();
            let Some(Stop { device, lane, parcel, marker }) = state.next_stop(ticket.op) else {
                drop(state);
                return self.sleep_until_done(ticket);
            };
            state.devices[device].borrowed.push(marker);
            drop(state);
            let reached = self.port(device).driver.wait(marker);

            let mut state = self.lock();
            let borrowed = &mut state.devices[device].borrowed;
            borrowed.iter().position(|other| *other == marker).inspect(|position| _ = borrowed.swap_remove(*position));
            match reached {
                Ok(()) => state.retire(device, lane, parcel),
                Err(error) => state.lose(device, error),
            }
            self.unlock(state, Role::Helper).run();
        }
    }

    fn sleep_until_done(self: &Arc<Self>, ticket: &Ticket) {
        if !self.leave_waker(ticket.op, sync::thread_waker()) && self.cores > 2 {
            sync::spin_until(SPIN, || ticket.is_done());
        }
        while !ticket.is_done() {
            thread::park();
        }
    }

    /// True if the operation is done already.
    fn leave_waker(self: &Arc<Self>, op: OpId, waker: Waker) -> bool {
        self.hurry();
        let (mut waker, mut state) = (Some(waker), self.lock());
        let done = !state.ops.is_pending(op);
        if !done && !state.ops[op].wakers.iter().any(|known| waker.as_ref().is_some_and(|waker| known.will_wake(waker)))
        {
            state.ops[op].wakers.extend(waker.take());
            state.urgency += 1;
        }
        // An unused waker is user code, so it is dropped only after this.
        self.unlock(state, Role::Bystander).run();
        done
    }
}

impl State {
    /// A marker that must be reached before `id` can finish. Only such a one may be waited for, or the wait could
    /// outlast the operation.
    fn next_stop(&self, mut id: OpId) -> Option<Stop> {
        for _ in 0..SEARCH_LIMIT {
            let op = self.ops.get(id)?;
            if let Stage::Sent { .. } = op.stage {
                return self.stop_at(id);
            }
            id = match op.after.iter().rev().find(|earlier| self.ops.is_pending(**earlier)) {
                Some(earlier) => *earlier,
                None if op.label.is_none() => self.sent_member(id)?,
                None => return None,
            };
        }
        None
    }

    /// The newest of an epoch's members that is near the end of a lane.
    fn sent_member(&self, epoch: OpId) -> Option<OpId> {
        let lanes = self.devices.iter().filter(|device| device.is_busy()).flat_map(|device| &device.lanes);
        let members = lanes.filter_map(|lane| {
            lane.ops.iter().rev().take(SEARCH_LIMIT).find(|op| self.ops[**op].epochs.contains(&epoch))
        });
        members.max_by_key(|op| self.ops[**op].sequence).copied()
    }

    fn stop_at(&self, id: OpId) -> Option<Stop> {
        let (Site::Device(device), Stage::Sent { lane, send }) = (self.ops[id].site, self.ops[id].stage) else {
            return None;
        };
        let (device, lane) = (usize::from(device), usize::from(lane));
        // While a backlog is being sent, a second thread in the driver would only slow it.
        let state = Some(&self.devices[device]).filter(|state| state.lost.is_none() && !state.is_being_fed())?;
        Some(Stop { device, lane, parcel: send, marker: state.lanes[lane].marker(send)? })
    }
}
