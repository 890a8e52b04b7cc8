//! Running operations on a device.
//!
//! A *lane* is one of the driver's in-order queues. A *batch* is the operations that go to a lane together, with one
//! *marker* behind them that tells when they are done; most hold a single operation. The `scheduler` forms batches, the
//! `sender` hands them to the driver, and the `poller` asks about their markers. A batch whose marker is reached is
//! *retired*: its operations finish, and its marker is released at the next visit to the driver.

mod poller;
mod replay;
mod scheduler;
mod sender;

use std::sync::Arc;

use self::poller::Poller;
pub(crate) use self::replay::{Patch, Replay, Replayable};
pub(super) use self::scheduler::{Batch, Finished, LaneScheduler, Outgoing};
use self::sender::Sender;
pub(super) use self::sender::{Duty, serve};
use super::graph::Position;
use super::observer::Observer;
use super::op::Graph;
use super::shared::Deferred;
use super::sync::Signals;
use super::sync::thread::Thread;
use crate::backend::{Description, Driver, HostMemory, Marker};
use crate::error::{Error, ErrorKind};
use crate::ids::OpId;
use crate::optimisations::Optimisations;

/// What may be used of a device without the executor's lock.
pub(super) struct Port {
    pub driver: Arc<dyn Driver>,
    /// For its poller.
    pub signals: Signals,
}

impl Port {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self { driver, signals: Signals::default() }
    }
}

/// What the executor's lock guards of a device.
pub(super) struct DeviceState {
    scheduler: LaneScheduler,
    /// `None` while a thread has taken it to call the driver.
    sender: Option<Box<Sender>>,
    poller: Poller,
    /// Retired batches whose markers are yet to be released.
    retired: Vec<Batch>,
    /// Markers that waiters are blocked on, which must not be released meanwhile.
    borrowed: Vec<Marker>,
    loss: Option<Error>,
    pins_host: bool,
}

impl DeviceState {
    pub fn new(description: &Description, optimisations: Optimisations, is_observed: bool) -> Self {
        // A trace gives an upload and the launch behind it times of their own, which takes a marker for each.
        let optimisations =
            Optimisations { shared_markers: optimisations.shared_markers && !is_observed, ..optimisations };
        let Description { compute_lanes, lane_depth, batches, is_cpu, host_memory, .. } = *description;
        Self {
            scheduler: LaneScheduler::new(compute_lanes, lane_depth, batches, optimisations),
            sender: Some(Box::default()),
            poller: Poller::new(is_cpu, optimisations),
            retired: Vec::new(),
            borrowed: Vec::new(),
            loss: None,
            pins_host: host_memory == HostMemory::Pinnable,
        }
    }

    #[inline]
    pub fn scheduler(&self) -> &LaneScheduler {
        &self.scheduler
    }

    /// Whether host memory should be pinned before the device copies it.
    pub fn pins_host(&self) -> bool {
        self.pins_host
    }

    pub fn times_launches(&self) -> bool {
        self.scheduler.times_launches()
    }

    // Operations

    #[inline]
    pub fn push_ready(&mut self, op: OpId) {
        self.scheduler.push_ready(op);
    }

    /// Notes a new operation. Only short launches are worth collecting: anything else had better start at once.
    #[inline]
    pub fn note_added(&mut self, graph: &Graph, op: OpId) {
        if self.poller.is_standing_by() && !self.scheduler.is_short_launch(graph, op) {
            self.poller.stop_collecting();
        }
    }

    /// Something waits for an operation that may well have finished.
    pub fn request_poll(&mut self) {
        self.scheduler.request_poll();
    }

    #[inline]
    pub fn next_batch(&mut self, graph: &mut Graph, out: &mut Outgoing) -> bool {
        self.scheduler.next_batch(graph, out)
    }

    pub fn is_next_quick(&mut self, graph: &Graph) -> bool {
        self.scheduler.is_next_quick(graph)
    }

    /// # Safety
    /// As for [`LaneScheduler::retire`].
    pub unsafe fn retire(&mut self, graph: &Graph, reached: Position, finished: &mut Vec<Finished>) {
        // SAFETY: the caller's promise.
        unsafe { self.scheduler.retire(graph, reached, finished, &mut self.retired) }
    }

    /// Gives up every operation that is ready or in flight.
    pub fn abandon(&mut self) -> Vec<OpId> {
        self.scheduler.abandon(&mut self.retired)
    }

    /// The first cause counts.
    pub fn lose(&mut self, cause: Error) {
        self.loss.get_or_insert_with(|| match cause.kind() {
            ErrorKind::DeviceLost => cause,
            _ => Error::new(ErrorKind::DeviceLost, format!("the device can no longer be used: {cause}")),
        });
    }

    pub fn loss(&self) -> Option<&Error> {
        self.loss.as_ref()
    }

    // Markers

    /// Lends a batch's marker to a thread that will wait for it in the driver, until `return_marker`.
    pub fn borrow_marker(&mut self, position: Position) -> Option<Marker> {
        // While a backlog is being sent, a second thread in the driver would only slow it.
        let is_free = self.loss.is_none() && !self.scheduler.has_unsent();
        let marker = self.scheduler.marker(position).filter(|_| is_free)?;
        self.borrowed.push(marker);
        Some(marker)
    }

    pub fn return_marker(&mut self, marker: Marker) {
        if let Some(index) = self.borrowed.iter().position(|other| *other == marker) {
            self.borrowed.swap_remove(index);
        }
    }

    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Moves the retired batches whose markers no waiter is using.
    fn take_retired(&mut self, into: &mut Vec<Batch>) {
        into.extend(self.retired.extract_if(.., |batch| !self.borrowed.contains(&batch.marker)));
    }

    /// Releases the last markers, once no thread is left to do so.
    pub fn release_retired(&mut self, driver: &dyn Driver, observer: &Observer) {
        for batch in self.retired.drain(..) {
            if let Some(observed) = &batch.observed {
                // SAFETY: the marker is released only below.
                observer.ran(observed, batch.ops, &unsafe { driver.times(batch.marker) });
            }
            // SAFETY: the batch is retired, and no thread is left that could have borrowed its marker.
            unsafe { driver.release(batch.marker) };
        }
    }

    // Threads

    /// Whether the next holder of the sender has operations to send, or to fail.
    #[inline]
    fn can_send(&self) -> bool {
        self.scheduler.can_send() || self.loss.is_some() && self.scheduler.is_busy()
    }

    /// Whether an end on this device would let something go on, given whether anything at all waits for an end.
    #[inline]
    fn is_watched(&self, is_end_awaited: bool) -> bool {
        self.scheduler.is_busy() && (is_end_awaited || self.scheduler.has_overflow())
    }

    /// Whether operations that could be sent now have been left to the poller.
    pub fn has_delayed_work(&self) -> bool {
        self.poller.is_sending() && self.sender.is_some() && self.can_send()
    }

    /// Whether it is in a burst that takes none of the host's cores to run.
    pub fn is_in_gpu_burst(&self) -> bool {
        self.poller.is_sending_to_gpu()
    }

    pub fn is_worth_polling(&self) -> bool {
        self.scheduler.is_busy() && !self.poller.is_sending() || self.poller.is_standing_by()
    }

    /// Whether the times of all finished work have been read from the driver.
    pub fn is_settled(&self) -> bool {
        self.retired.is_empty() && self.sender.is_some()
    }

    /// Makes sure that some thread will see to the device's work. True means that the calling thread is to.
    #[inline]
    pub fn assign_thread(&mut self, port: &Port, duty: Duty, is_end_awaited: bool, deferred: &mut Deferred) -> bool {
        // The holder of the sender comes through here again when it puts that back.
        if self.sender.is_none() || !self.scheduler.has_work() && self.retired.is_empty() {
            return false;
        }
        let can_send = self.can_send();
        let may_serve = self.poller.lets_serve(duty, can_send);
        if may_serve && (can_send || self.scheduler.wants_poll()) {
            if self.poller.is_standing_by() {
                // The poller is not asking what has finished, and the graph's slots are best reused while they are cached.
                self.scheduler.request_poll();
            }
            return true;
        }
        port.signals.work.set(can_send);
        if self
            .poller
            .is_too_idle(can_send && (is_end_awaited || !self.poller.is_standing_by()), self.is_watched(is_end_awaited))
        {
            deferred.threads.extend(self.poller.wake());
        }
        false
    }

    /// The thread to unpark, unless it is awake.
    pub fn wake_poller(&mut self) -> Option<Thread> {
        self.poller.wake()
    }
}
