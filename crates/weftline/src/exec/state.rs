//! All that the executor's lock guards, and the steps that involve more than one of its parts.
//!
//! Each part keeps its own rules. What this adds is that no ready operation stays in the graph: every step ends by handing
//! those to a device's scheduler or to the host's pool. Whatever must not happen under the lock is noted in [`Deferred`].

use std::sync::Arc;
use std::task::Waker;

use super::device::{DeviceState, Duty, Finished, Outgoing, Port};
use super::durations::LaunchKey;
use super::graph::{BackPressure, Behaviour, Failures, Position, Pressure, Scope};
use super::host::{Externals, HostPool};
use super::observer::Observer;
use super::op::{Graph, Label, MemoryAction, Tally};
use super::session::Submission;
use super::shared::Deferred;
use super::site::{DeviceId, PerDevice, Site};
use super::stats::Stats;
use super::ticket::{Ticket, Wakers};
use crate::backend::{Region, Route};
use crate::error::{Error, ErrorKind};
use crate::ids::{BlockId, Edge, MemoryId, OpId, Place};
use crate::memory::{Blocks, Pool, Storage};

pub(super) struct State {
    graph: Graph,
    devices: PerDevice<DeviceState>,
    host: HostPool,
    externals: Externals,
    blocks: Blocks,
    pressure: BackPressure,
    wakers: Wakers,
    stats: Stats,
    observer: Observer,
    deferred: Deferred,
    any_device_lost: bool,
    is_shutting_down: bool,
    /// Scratch space for `retire`.
    finished: Vec<Finished>,
}

impl State {
    pub fn new(
        graph: Graph,
        devices: PerDevice<DeviceState>,
        host: HostPool,
        limits: Pressure,
        observer: Observer,
    ) -> Self {
        Self {
            graph,
            devices,
            host,
            externals: Externals::default(),
            blocks: Blocks::default(),
            pressure: BackPressure::new(limits),
            wakers: Wakers::default(),
            stats: Stats::default(),
            observer,
            deferred: Deferred::default(),
            any_device_lost: false,
            is_shutting_down: false,
            finished: Vec::new(),
        }
    }

    // The parts

    #[inline]
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn failures_mut(&mut self) -> &mut Failures {
        self.graph.failures_mut()
    }

    #[inline]
    pub fn devices(&self) -> &PerDevice<DeviceState> {
        &self.devices
    }

    #[inline]
    pub fn device_mut(&mut self, device: DeviceId) -> &mut DeviceState {
        &mut self.devices[device]
    }

    #[inline]
    pub fn host_mut(&mut self) -> &mut HostPool {
        &mut self.host
    }

    /// The host's pool, with what its methods work on.
    #[inline]
    pub fn host_parts(&mut self) -> (&mut HostPool, &mut Graph, &mut Deferred) {
        (&mut self.host, &mut self.graph, &mut self.deferred)
    }

    pub fn externals_mut(&mut self) -> &mut Externals {
        &mut self.externals
    }

    pub fn blocks(&self) -> &Blocks {
        &self.blocks
    }

    #[inline]
    pub fn pressure(&self) -> &BackPressure {
        &self.pressure
    }

    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    #[inline]
    pub fn any_device_lost(&self) -> bool {
        self.any_device_lost
    }

    // Adding operations

    /// Adds an operation on `places`, each with whether it is written. It holds itself back until `start`.
    #[inline]
    pub fn add(
        &mut self,
        submission: Submission<'_>,
        scope: Option<&Scope>,
        places: impl Iterator<Item = (Place, bool)>,
        after: impl Iterator<Item = Edge>,
    ) -> OpId {
        let id = self.graph.add(submission.site, submission.behaviour());
        let Submission { site, work, replay, start, tally, label, is_task } = submission;
        let device = site.device().map(|device| &self.devices[device]);
        let op = &mut self.graph[id];
        (op.label, op.tally, op.is_task, op.start) = (Some(label), tally, is_task, start);
        // A free slot's command is empty.
        work.into_iter().for_each(|work| op.job.command.work = std::mem::take(work));
        let pins_host = matches!(op.job.command.work.route(), Some(Route::Up | Route::Down))
            && device.is_some_and(DeviceState::pins_host);
        if replay.is_some() {
            op.job.extra.get_or_insert_default().replay = replay;
        }
        for (place, written) in places {
            let mut region =
                Region { offset: place.offset, len: place.len, written, has_gaps: place.has_gaps, ..Region::default() };
            if let Some(backing) = (place.len > 0).then(|| self.blocks.get(place.block)).flatten() {
                match backing.get().filter(|storage| !(pins_host && storage.may_want_pinning())) {
                    Some(storage) => {
                        (region.allocation, region.offset) = (storage.allocation, storage.offset + place.offset)
                    }
                    None => {
                        let index = op.job.command.regions.len();
                        op.job.extra.get_or_insert_default().unresolved.push((index, backing.clone()));
                    }
                }
            }
            op.job.command.regions.push(region);
        }
        // Only kernels are timed. Each host task is new code, so there is nothing to learn of it.
        if matches!(tally, Tally::Launches(_)) && device.is_none_or(DeviceState::times_launches) {
            op.launch_key = LaunchKey::of(&op.job.command);
        }

        after.for_each(|edge| self.follow(id, edge));
        if let Some(scope) = scope.filter(|_| is_task) {
            self.follow(id, Edge::order(scope.barrier()));
        }
        self.pressure.add(Pressure { tasks: usize::from(is_task), superseded_bytes: 0 });
        self.graph.enrol(id, scope);
        if let Some(device) = site.device() {
            self.devices[device].note_added(&self.graph, id);
        }
        if self.observer.is_on() {
            self.observer.added(&self.graph, id);
        }
        id
    }

    #[inline]
    fn follow(&mut self, id: OpId, edge: Edge) {
        if let Some(awaited) = self.graph.follow(id, edge) {
            self.devices[awaited].request_poll();
        }
    }

    /// Lets a new operation become ready.
    #[inline]
    pub fn start(&mut self, id: OpId) {
        self.graph.release(id);
        self.dispatch();
    }

    /// Gives a block the storage at hand, or else adds an operation that gets some once `after` have made room.
    pub fn allocate(
        &mut self,
        (block, memory, bytes): (BlockId, MemoryId, usize),
        storage: Option<Storage>,
        (label, scope): (Label, Option<&Scope>),
        after: &[Edge],
    ) -> OpId {
        self.stats.device_allocations +=
            u64::from(memory != MemoryId::HOST && !storage.as_ref().is_some_and(Storage::is_foreign));
        let backing = self.blocks.insert(block, storage);
        if backing.get().is_some() {
            return OpId::NONE;
        }
        let action = MemoryAction::Allocate { backing: backing.clone(), memory, bytes };
        self.add_memory_action(Site::Host, action, label, scope, after)
    }

    /// Takes a block's storage back after `after`. Unless it was evicted, it counts towards back-pressure until then.
    pub fn release(&mut self, block: BlockId, evicted: bool, label: Label, after: &[Edge]) -> OpId {
        let Some(backing) = self.blocks.remove(block) else { return OpId::NONE };
        if !after.iter().any(|edge| self.graph.is_pending(edge.op)) {
            self.blocks.give_back(backing);
            return OpId::NONE;
        }
        let superseded =
            backing.get().filter(|storage| !evicted && !storage.is_foreign()).map_or(0, |storage| storage.len() as u64);
        self.pressure.add(Pressure { tasks: 0, superseded_bytes: superseded });
        self.add_memory_action(Site::Nowhere, MemoryAction::Release { backing, superseded }, label, None, after)
    }

    fn add_memory_action(
        &mut self,
        site: Site,
        action: MemoryAction,
        label: Label,
        scope: Option<&Scope>,
        after: &[Edge],
    ) -> OpId {
        let submission = Submission { site, ..Submission::join(label, false) };
        let id = self.add(submission, scope, std::iter::empty(), after.iter().copied());
        self.graph[id].job = action.into();
        self.start(id);
        id
    }

    /// A place in the order of submission for something that is traced and is no operation.
    pub fn take_sequence(&mut self) -> u64 {
        self.graph.take_sequence()
    }

    // Running and finishing them

    /// Hands each ready operation to what will run it. It loops, since finishing a join makes more ready.
    #[inline]
    fn dispatch(&mut self) {
        while let Some(id) = self.graph.pop_ready() {
            match self.graph.site(id) {
                Site::Device(device) => self.devices[device].push_ready(id),
                Site::Host => match self.graph[id].start.take() {
                    Some(start) => {
                        let ready = self.externals.hand_over(&mut self.graph, id, self.observer.is_on());
                        self.deferred.externals.push((start, ready));
                    }
                    None => self.host.push_ready(&self.graph, id),
                },
                Site::Nowhere => self.finish_one(id),
            }
        }
    }

    /// Takes the device's next batch out of its ready operations, if there is one. The caller has its sender.
    #[inline]
    pub fn next_batch(&mut self, device: DeviceId, out: &mut Outgoing) -> bool {
        self.devices[device].next_batch(&mut self.graph, out)
    }

    pub fn is_next_quick(&mut self, device: DeviceId) -> bool {
        self.devices[device].is_next_quick(&self.graph)
    }

    /// Finishes the operations of a lane's batches up to this one, and all that those waited for on other lanes.
    ///
    /// # Safety
    /// The batch's marker has been reached.
    pub unsafe fn retire(&mut self, device: DeviceId, reached: Position) {
        let mut finished = std::mem::take(&mut self.finished);
        // SAFETY: the caller's promise.
        unsafe { self.devices[device].retire(&self.graph, reached, &mut finished) };
        for Finished { op, fault } in finished.drain(..) {
            // Only now that its predecessors have finished, since a fault on poisoned input is no failure of its own.
            if let Some(error) = fault {
                self.graph.fail(op, self.blame(op, error), true);
            }
            self.finish(op);
        }
        self.finished = finished;
    }

    /// The operation has failed before anything could read its output. It still has to be finished.
    #[cold]
    pub fn fail(&mut self, id: OpId, error: Error) {
        self.graph.fail(id, self.blame(id, error), false);
    }

    /// See [`Graph::cancel`].
    pub fn cancel(&mut self, id: OpId, error: Error) {
        self.graph.cancel(id, error);
    }

    fn blame(&self, id: OpId, error: Error) -> Error {
        match self.graph[id].label {
            Some(label) => error.about(format_args!("`{}` failed", label.name)).at(label.caller),
            None => error,
        }
    }

    /// Notes the loss. The holder of the device's sender then fails its work, since it may be in the middle of sending some.
    #[cold]
    pub fn lose(&mut self, device: DeviceId, cause: Error) {
        self.any_device_lost = true;
        self.devices[device].lose(cause);
    }

    /// Fails and finishes the device's operations, and those that this makes ready.
    #[cold]
    pub fn fail_all(&mut self, device: DeviceId, error: &Error) {
        while self.devices[device].scheduler().has_work() {
            let mut ops = self.devices[device].abandon();
            ops.sort_unstable_by_key(|op| self.graph.sequence(*op));
            for op in ops {
                self.fail(op, error.clone());
                let command = std::mem::take(&mut self.graph[op].job.command);
                self.deferred.garbage.push(command);
                self.finish(op);
            }
        }
    }

    #[inline]
    pub fn finish(&mut self, id: OpId) {
        self.finish_one(id);
        self.dispatch();
    }

    fn finish_one(&mut self, id: OpId) {
        if self.observer.is_on() {
            self.observer.finished(&self.graph, id);
        }
        let failure = self.graph.failure(id).cloned();
        // A command that a driver refused has not run, and nor, for the statistics, has a poisoned one.
        let has_run = failure.as_ref().is_none_or(|failure| {
            failure.sequence == self.graph.sequence(id)
                && (failure.is_late || self.graph.site(id) == Site::Host)
                && failure.error.kind() != ErrorKind::Cancelled
        });
        let op = &mut self.graph[id];
        if has_run {
            self.stats.count(op.tally);
        }
        op.result.fill(failure);
        self.wakers.take(id, &mut self.deferred.wakers);
        let mut load = Pressure { tasks: usize::from(op.is_task), superseded_bytes: 0 };
        if let Some(mut extra) = op.job.extra.take() {
            // One that was never started still shares its blocks' storage, which a release behind it is to give back.
            extra.unresolved.clear();
            match extra.memory_action {
                Some(MemoryAction::Release { backing, superseded }) => {
                    load.superseded_bytes = superseded;
                    self.blocks.give_back(backing);
                }
                _ => self.deferred.garbage.push(extra),
            }
        }
        self.pressure.remove(load, &mut self.deferred.wakers);
        self.graph.finish(id);
    }

    // Waiting

    /// `None` if the operation has finished.
    #[inline]
    pub fn ticket(&self, op: OpId) -> Option<Ticket> {
        self.graph.is_pending(op).then(|| Ticket { op, cell: self.graph[op].result.clone() })
    }

    /// See [`Graph::close_epoch`].
    pub fn close_epoch(&mut self, scope: Option<&Scope>) -> OpId {
        self.graph.close_epoch(scope)
    }

    /// Only for operations that are unfinished.
    pub fn wakers_mut(&mut self) -> &mut Wakers {
        &mut self.wakers
    }

    /// See [`BackPressure::throttle`].
    pub fn throttle(&mut self, waker: Waker) {
        self.pressure.throttle(waker);
    }

    /// See [`BackPressure::settle_for_load`].
    pub fn settle_for_load(&mut self) {
        self.pressure.settle_for_load(&mut self.deferred.wakers);
    }

    /// Whether any operation, thread or future waits for an end. While one does, devices are polled closely.
    #[inline]
    pub fn is_end_awaited(&self) -> bool {
        self.graph.has_held() || !self.wakers.is_empty() || self.pressure.has_throttled()
    }

    // Threads

    /// Finds a thread for all the work that is ready, and adds the devices that the calling thread is to serve itself to
    /// `to_serve`. Also says whether any host work is ready.
    #[inline]
    pub fn assign_threads(
        &mut self,
        (ports, pools): (&PerDevice<Port>, &[Arc<Pool>]),
        duty: Duty,
        to_serve: &mut impl Extend<DeviceId>,
    ) -> bool {
        while let Some(memory) = self.blocks.pop_refilled() {
            if pools[memory.index()].starts_trimming() && !self.is_shutting_down {
                let trim = self.graph.add(Site::Host, Behaviour::PLAIN);
                self.graph[trim].job = MemoryAction::Trim(memory).into();
                self.start(trim);
            }
        }
        let is_end_awaited = self.is_end_awaited();
        for device in ports.ids() {
            if self.devices[device].assign_thread(&ports[device], duty, is_end_awaited, &mut self.deferred) {
                to_serve.extend([device]);
            }
        }
        let has_host_work = self.host.assign_thread(&self.graph, &mut self.deferred);
        if self.is_over() {
            self.deferred.threads.extend(self.devices.iter_mut().filter_map(DeviceState::wake_poller));
            self.host.wake_all(&mut self.deferred);
        }
        has_host_work
    }

    #[inline]
    pub fn deferred_mut(&mut self) -> &mut Deferred {
        &mut self.deferred
    }

    /// The executor has been dropped, so its threads are to end once the work is done.
    pub fn shut_down(&mut self) {
        self.is_shutting_down = true;
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    /// Whether the executor's threads are to end now.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_shutting_down && self.graph.is_empty()
    }
}
