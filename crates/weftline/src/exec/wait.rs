//! Waiting for operations.
//!
//! A waiter that can name a marker which its operation needs asks the driver itself, which is the quickest way to hear
//! of an end. Otherwise it leaves a waker, and the pollers and workers do the watching.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::device::{self, Duty};
use super::graph::Position;
use super::shared::Shared;
use super::site::DeviceId;
use super::state::State;
use super::sync::{self, thread};
use super::ticket::{Ticket, WakerKey};
use super::tuning::{
    INTERRUPT_INTERVAL, MARKER_SEARCH_LIMIT, RELIEF_PATIENCE, TIMES_POLL_INTERVAL, WAITER_SPIN, WAITER_SPIN_IN_BURST,
};
use crate::ids::OpId;

pub(super) fn until_done(shared: &Arc<Shared>, ticket: &Ticket) {
    sync::favour_latency();
    let mut may_send = shared.optimisations().waiter_sends;
    while !ticket.is_done() {
        let mut state = shared.lock();
        if let Some(device) = device_with_delayed_work(shared, &state).filter(|_| std::mem::take(&mut may_send)) {
            drop(state);
            device::serve(shared, device, Duty::SendQuick);
            continue;
        }
        let needed = shared.optimisations().direct_wait.then(|| needed_batch(&state, ticket.op)).flatten();
        let borrow = |(device, position)| Some((device, position, state.device_mut(device).borrow_marker(position)?));
        let Some((device, position, marker)) = needed.and_then(borrow) else {
            let is_burst = state.devices().iter().any(|device| device.is_in_gpu_burst());
            drop(state);
            return sleep_until_done(shared, ticket, if is_burst { WAITER_SPIN_IN_BURST } else { WAITER_SPIN });
        };
        drop(state);
        // SAFETY: a marker is not released while it is borrowed.
        let reached = unsafe { shared.ports()[device].driver.wait(marker) };

        let mut state = shared.lock();
        state.device_mut(device).return_marker(marker);
        match reached {
            // SAFETY: the driver has just said so.
            Ok(()) => unsafe { state.retire(device, position) },
            Err(error) => state.lose(device, error),
        }
        shared.unlock(state, Duty::Send).run();
    }
}

/// During a burst, launches are left to collect for the poller. A thread that starts to wait will add no more, and sends
/// them sooner than it could tell the poller to.
fn device_with_delayed_work(shared: &Shared, state: &State) -> Option<DeviceId> {
    shared.ports().ids().find(|device| state.devices()[*device].has_delayed_work())
}

fn sleep_until_done(shared: &Arc<Shared>, ticket: &Ticket, spin: Duration) {
    // With two cores, the thread that does the work and the one that watches for its end need both.
    let spins = shared.optimisations().waiter_spin && shared.cores() > 2;
    if !leave_waker(shared, ticket.op, &mut None, sync::thread_waker()) && spins {
        sync::spin_until(spin, || ticket.is_done());
    }
    while !ticket.is_done() {
        thread::park();
    }
}

/// True if the operation is done already.
pub(super) fn leave_waker(shared: &Arc<Shared>, op: OpId, key: &mut Option<WakerKey>, waker: Waker) -> bool {
    shared.end_batch_delays();
    let mut state = shared.lock();
    let is_done = !state.graph().is_pending(op);
    let unused = if is_done { Some(waker) } else { state.wakers_mut().set(op, key, waker) };
    shared.unlock(state, Duty::None).run();
    // Dropping a waker runs the user's code, so it has to wait until the lock is free.
    drop(unused);
    is_done
}

pub(super) fn withdraw_waker(shared: &Shared, op: OpId, key: WakerKey) {
    let mut state = shared.lock();
    let waker = state.graph().is_pending(op).then(|| state.wakers_mut().remove(op, key));
    drop(state);
    drop(waker);
}

/// Waits for back-pressure to end.
pub(super) fn until_relieved(shared: &Arc<Shared>, is_interrupted: Option<fn() -> bool>) {
    let (waker, mut has_waited, mut last_asked) = (sync::thread_waker(), false, Instant::now());
    loop {
        let mut state = shared.lock();
        if has_waited {
            state.settle_for_load();
        }
        if state.pressure().is_relieved() {
            return shared.unlock(state, Duty::None).run();
        }
        state.throttle(waker.clone());
        shared.unlock(state, Duty::Send).run();
        if cfg!(weftline_shuttle) {
            thread::park()
        } else {
            sync::nap(RELIEF_PATIENCE)
        }
        has_waited = true;
        if let Some(is_interrupted) = is_interrupted.filter(|_| last_asked.elapsed() >= INTERRUPT_INTERVAL) {
            if is_interrupted() {
                return;
            }
            last_asked = Instant::now();
        }
    }
}

/// Asks each busy device how far it has got, unless its poller is at that anyway.
pub(super) fn poll_devices(shared: &Arc<Shared>) {
    for device in shared.ports().ids() {
        if shared.lock().devices()[device].is_worth_polling() {
            device::serve(shared, device, Duty::SendAndPoll);
        }
    }
}

/// A batch's times are read from the driver some time after it has finished. This brings that forward.
pub(super) fn read_times_until(shared: &Arc<Shared>, enough: impl Fn() -> bool) {
    while !enough() {
        for device in shared.ports().ids() {
            if shared.lock().devices()[device].has_retired() {
                device::serve(shared, device, Duty::SendAndPoll);
            }
        }
        if !enough() {
            sync::nap(TIMES_POLL_INTERVAL);
        }
    }
}

/// A batch that must end before `id` can finish. Only such a one may be waited for, or the wait could outlast the
/// operation.
fn needed_batch(state: &State, mut id: OpId) -> Option<(DeviceId, Position)> {
    let graph = state.graph();
    for _ in 0..MARKER_SEARCH_LIMIT {
        if !graph.is_pending(id) {
            return None;
        }
        if let Some(position) = graph.position(id) {
            return Some((graph.site(id).device()?, position));
        }
        id = match graph.predecessors(id).iter().rev().find(|earlier| graph.is_pending(**earlier)) {
            Some(earlier) => *earlier,
            None if graph.is_epoch(id) => newest_sent_member(state, id)?,
            None => return None,
        };
    }
    None
}

/// An epoch keeps no list of its members, so this looks for them near the ends of the lanes.
fn newest_sent_member(state: &State, epoch: OpId) -> Option<OpId> {
    let (graph, schedulers) = (state.graph(), state.devices().iter().map(|device| device.scheduler()));
    let lanes = schedulers.filter(|scheduler| scheduler.is_busy()).flat_map(|scheduler| scheduler.sent_ops());
    let members = lanes.filter_map(|ops| ops.rev().take(MARKER_SEARCH_LIMIT).find(|op| graph.is_member(*op, epoch)));
    members.max_by_key(|op| graph.sequence(*op))
}
