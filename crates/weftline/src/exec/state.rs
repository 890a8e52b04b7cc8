//! The graph of unfinished operations: adding to it, and what follows when one is sent, fails or finishes.
//!
//! Everything here runs under the executor's lock, so whatever must not (waking, dropping, driver calls) is noted in
//! [`Effects`] for the thread to do once it has let go.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::external::{Ready, Start};
use super::lanes::DeviceState;
use super::memory::Backing;
use super::observed::Observer;
use super::op::{Chore, Label, Link, Ops, Site, Stage, Tally, Until};
use super::outcome::{Failure, Ticket};
use super::scope::{self, Epochs};
use super::sync::thread::Thread;
use super::workers::Workers;
use crate::error::Error;
use crate::ids::{Edge, MemoryId, OpId, Status};
use crate::sweep::Sweep;

/// So many failures that no wait has returned are kept, to be logged, before any is dropped.
const MIN_UNREPORTED: usize = 256;

/// Totals since the runtime started; exact once `Runtime::wait` has returned.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Kernel launches, however they were sent.
    pub launches: u64,
    /// Bytes copied from host memory to a device's.
    pub bytes_to_device: u64,
    /// Bytes copied from a device's memory to the host's.
    pub bytes_to_host: u64,
    /// Bytes copied directly from one device's memory to another's.
    pub bytes_between_devices: u64,
    /// Blocks of device memory given to buffers, from a pool or from the driver.
    pub device_allocations: u64,
}

/// Where back-pressure starts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pressure {
    pub tasks: usize,
    pub superseded_bytes: u64,
}

#[derive(Default)]
pub(super) struct Effects {
    pub threads: SmallVec<[Thread; 2]>,
    pub wakers: Vec<Waker>,
    pub garbage: Vec<Box<dyn Send>>,
    pub new_workers: Vec<usize>,
    pub externals: Vec<(Start, Ready)>,
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
            && self.wakers.is_empty()
            && self.garbage.is_empty()
            && self.new_workers.is_empty()
            && self.externals.is_empty()
    }
}

/// A failure that no `wait` of its queue or of the runtime has returned yet.
pub(super) struct Unreported {
    pub queue: u64,
    pub failure: Arc<Failure>,
}

pub(super) struct State {
    pub ops: Ops,
    pub sequence: u64,
    /// Indexed by device; the host's is never used.
    pub devices: Vec<DeviceState>,
    pub workers: Workers,
    pub effects: Effects,
    /// Indexed by block.
    pub blocks: Vec<Option<Arc<Backing>>>,
    /// Memories whose pools have had storage back since they were last looked at.
    pub refilled: Vec<MemoryId>,
    pub runtime_epochs: Epochs,
    /// Failed operations that the planner may still ask about.
    pub failed: FxHashMap<OpId, Arc<Failure>>,
    pub unreported: Vec<Unreported>,
    /// Calls of `wait_for_all` in progress.
    pub waits_for_all: usize,
    pub any_device_lost: bool,
    /// Host operations that run user code, oldest first. The first is unfinished.
    pub user_code: VecDeque<OpId>,
    /// Held operations and wakers. While there are any, devices are watched closely.
    pub urgency: usize,
    pub load: Pressure,
    pub limits: Pressure,
    pub throttled: Vec<Waker>,
    pub stats: Stats,
    pub shutting_down: bool,
    pub observer: Observer,
    /// The trace's rows that unfinished external operations are on.
    pub external_rows: slab::Slab<()>,
    finishing: Vec<OpId>,
}

impl State {
    pub fn new(devices: Vec<DeviceState>, workers: Workers, limits: Pressure, observer: Observer) -> Self {
        Self {
            ops: Ops::new(limits.tasks),
            sequence: 0,
            devices,
            workers,
            effects: Effects::default(),
            blocks: Vec::new(),
            refilled: Vec::new(),
            runtime_epochs: Epochs::default(),
            failed: FxHashMap::default(),
            unreported: Vec::new(),
            waits_for_all: 0,
            any_device_lost: false,
            user_code: VecDeque::new(),
            urgency: 0,
            load: Pressure { tasks: 0, superseded_bytes: 0 },
            limits,
            throttled: Vec::new(),
            stats: Stats::default(),
            shutting_down: false,
            observer,
            external_rows: slab::Slab::new(),
            finishing: Vec::new(),
        }
    }

    #[inline]
    pub fn status(&self, op: OpId) -> Status {
        if self.ops.is_pending(op) {
            Status::Pending
        } else if !self.failed.is_empty() && self.failed.contains_key(&op) {
            Status::Failed
        } else {
            Status::Done
        }
    }

    #[inline]
    pub fn ticket(&self, op: OpId) -> Ticket {
        Ticket { op, outcome: self.ops[op].outcome.clone() }
    }

    /// A new operation, which holds itself back until `unblock` is called on it once.
    #[inline]
    pub fn create(&mut self, site: Site, label: Option<Label>) -> OpId {
        self.sequence += 1;
        let id = self.ops.insert(self.sequence, site);
        let op = &mut self.ops[id];
        (op.blockers, op.label) = (1, label);
        id
    }

    /// Makes the new operation `id` follow another.
    #[inline]
    pub fn follow(&mut self, id: OpId, Edge { op: earlier, carries_data }: Edge) {
        let Some(before) = self.ops.get(earlier) else {
            if let Some(failure) = self.failed.get(&earlier).filter(|_| carries_data) {
                self.poison(id, failure.clone());
            }
            return;
        };
        let (site, user_code, suspect_until) = (before.site, before.user_code, before.suspect_until);
        let until = match (site, before.stage) {
            (Site::Device(_), Stage::Unsent) if site == self.ops[id].site => Until::Sent,
            (Site::Device(_), Stage::Sent { .. }) if site == self.ops[id].site => Until::Lifted,
            _ => Until::Done,
        };
        if let Some(failure) = before.failure.as_ref().filter(|_| carries_data) {
            self.poison(id, failure.clone());
        }
        let op = &mut self.ops[id];
        op.after.push(earlier);
        op.user_code = op.user_code.max(user_code);
        if until != Until::Lifted || carries_data {
            self.link(earlier, Link { op: id, carries_data, until });
        }
        if carries_data && until != Until::Done && self.ops.is_pending(suspect_until) {
            self.inherit_suspicion(id, suspect_until);
        }
    }

    /// The operation reads values that are not known to be good until `verdict` has finished.
    fn inherit_suspicion(&mut self, id: OpId, verdict: OpId) {
        let op = &mut self.ops[id];
        if !op.tolerates_poison {
            return self.link(verdict, Link { op: id, carries_data: false, until: Until::Done });
        }
        // Its own end stands for any number of verdicts, since it finishes after all that it follows.
        op.suspect_until = if [OpId::NONE, verdict].contains(&op.suspect_until) { verdict } else { id };
    }

    #[inline]
    pub fn link(&mut self, earlier: OpId, link: Link) {
        let before = &mut self.ops[earlier];
        before.links.push(link);
        let site = before.site;
        let op = &mut self.ops[link.op];
        op.blockers += u32::from(link.until != Until::Lifted);
        // A host thread reports its own end at once; any other has to be watched for.
        if link.until == Until::Done && op.site != Site::Nowhere && site != Site::Host {
            self.urgency += usize::from(!std::mem::replace(&mut op.held, true));
            if let Site::Device(device) = site {
                self.devices[usize::from(device)].poll_due = true;
            }
        }
    }

    /// Lifts one blocker, and starts the operation if that was the last.
    #[inline]
    pub fn unblock(&mut self, id: OpId) {
        self.lift(id);
        self.finish_pending();
    }

    #[inline]
    fn lift(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        op.blockers -= 1;
        if op.blockers == 0 {
            self.urgency -= usize::from(std::mem::take(&mut op.held));
            match op.site {
                Site::Nowhere => self.finishing.push(id),

                Site::Host if op.taken_by.is_some() => {}
                Site::Host => match op.start.take() {
                    Some(start) => self.hand_over(id, start),
                    None => self.workers.ready.push_back(id),
                },
                Site::Device(device) => self.devices[usize::from(device)].ready.push_back(id),
            }
        }
    }

    /// From here on the driver orders what follows it on the same device.
    #[inline]
    pub fn mark_sent(&mut self, id: OpId, lane: u8, send: u64) {
        self.ops[id].stage = Stage::Sent { lane, send };
        for index in 0..self.ops[id].links.len() {
            let link = &mut self.ops[id].links[index];
            if link.until == Until::Sent {
                link.until = Until::Lifted;
                let next = link.op;
                self.lift(next);
            }
        }
    }

    /// The operation itself has failed. It still has to be finished, after those that it follows.
    #[cold]
    pub fn fail(&mut self, id: OpId, error: Error) {
        self.record_failure(id, error, false);
    }

    /// The same for a kernel's fault. What follows the operation on its device may have run already.
    #[cold]
    pub fn fault(&mut self, id: OpId, error: Error) {
        self.record_failure(id, error, true);
    }

    fn record_failure(&mut self, id: OpId, error: Error, is_late: bool) {
        let op = &self.ops[id];
        if op.failure.is_some() {
            return;
        }
        let error = match op.label {
            Some(label) => error.about(format_args!("`{}` failed", label.name)).at(label.caller),
            None => error,
        };
        let failure = Arc::new(Failure { sequence: op.sequence, error, is_late, told: false.into() });
        let new = Unreported { queue: op.queue, failure: failure.clone() };
        // A wait that starts later covers all of these, and returns only the earliest of each queue. Those of dropped
        // queues can be returned only by a wait for the runtime.
        if self.unreported.len() >= MIN_UNREPORTED && self.waits_for_all == 0 {
            self.unreported.sweep_if_full(|entries| {
                entries.iter_mut().filter(|entry| !scope::is_live(entry.queue)).for_each(|entry| entry.queue = 0);
                entries.sort_unstable_by_key(|entry| (entry.queue, entry.failure.sequence));
                entries.dedup_by_key(|entry| entry.queue);
            });
        }
        self.unreported.push(new);
        self.poison(id, failure);
    }

    /// Marks everything that needs the operation's output at once, so that `failure` is always up to date.
    #[cold]
    fn poison(&mut self, id: OpId, failure: Arc<Failure>) {
        let mut reached = vec![id];
        while let Some(id) = reached.pop() {
            let earlier = |known: &Arc<Failure>| known.sequence <= failure.sequence;
            if self.ops.get(id).is_some_and(|op| !op.failure.as_ref().is_some_and(earlier)) {
                let op = &mut self.ops[id];
                op.failure = Some(failure.clone());
                reached.extend(op.links.iter().filter(|link| link.carries_data).map(|link| link.op));
            }
        }
    }

    #[inline]
    pub fn finish(&mut self, id: OpId) {
        self.finishing.push(id);
        self.finish_pending();
    }

    /// A list, not recursion, since one end can finish any number of joins in a row.
    #[inline]
    fn finish_pending(&mut self) {
        while let Some(id) = self.finishing.pop() {
            self.finish_one(id);
        }
    }

    fn finish_one(&mut self, id: OpId) {
        if self.observer.is_on() {
            self.observe_done(id);
        }
        let op = &mut self.ops[id];
        let (failure, epochs) = (op.failure.take(), op.epochs);
        let ran = failure
            .as_ref()
            .is_none_or(|failure| (op.site == Site::Host || failure.is_late) && failure.sequence == op.sequence);
        match op.tally {
            Tally::Launches(count) if ran => self.stats.launches += count,
            Tally::ToDevice(bytes) if ran => self.stats.bytes_to_device += bytes,
            Tally::ToHost(bytes) if ran => self.stats.bytes_to_host += bytes,
            Tally::BetweenDevices(bytes) if ran => self.stats.bytes_between_devices += bytes,
            _ => {}
        }
        if let Some(failure) = &failure {
            self.failed.insert(id, failure.clone());
        }
        op.outcome.fill(failure);
        if !op.wakers.is_empty() {
            self.urgency -= op.wakers.len();
            self.effects.wakers.append(&mut op.wakers);
        }
        self.load.tasks -= usize::from(op.is_task);
        if let Some(mut extra) = op.job.extra.take() {
            // One that was never started still shares its blocks' storage, which a release behind it is to give back.
            extra.late.clear();
            match extra.chore {
                Some(Chore::Release { backing, superseded }) => {
                    self.load.superseded_bytes -= superseded;
                    self.give_back(backing);
                }
                _ => self.effects.garbage.push(extra),
            }
        }

        for index in 0..self.ops[id].links.len() {
            let link = self.ops[id].links[index];
            if link.until != Until::Lifted {
                self.lift(link.op);
            }
        }
        self.ops[id].links.clear();
        epochs.into_iter().filter(|epoch| *epoch != OpId::NONE).for_each(|epoch| self.lift(epoch));
        self.ops.remove(id);

        while self.user_code.front().is_some_and(|op| !self.ops.is_pending(*op)) {
            self.user_code.pop_front();
        }
        if !self.throttled.is_empty() && self.is_relieved() {
            self.urgency -= self.throttled.len();
            self.effects.wakers.append(&mut self.throttled);
        }
    }

    /// Returns a block's storage to its pool now, under the lock, so that an allocation that waited for it finds it.
    pub fn give_back(&mut self, backing: Arc<Backing>) {
        self.refilled.extend(backing.get().map(|storage| storage.memory()));
    }

    pub fn note_user_code(&mut self, op: OpId) {
        // One task that lasts would otherwise keep all those behind it in the list.
        self.user_code.sweep_if_full(|ops| ops.retain(|op| self.ops.is_pending(*op)));
        self.user_code.push_back(op);
    }

    /// Whether the operation runs, or follows, user code that may be unfinished. Such code can block or fail.
    pub fn may_stall(&self, op: OpId) -> bool {
        let oldest = self.user_code.front().map_or(u64::MAX, |oldest| self.ops[*oldest].sequence);
        self.ops.get(op).is_some_and(|op| op.user_code >= oldest)
    }

    pub fn is_overloaded(&self) -> bool {
        self.load.tasks > self.limits.tasks || self.load.superseded_bytes > self.limits.superseded_bytes
    }

    /// Somewhat below the limits, so that a throttled producer is not woken for every task.
    pub fn is_relieved(&self) -> bool {
        let Pressure { tasks, superseded_bytes } = self.limits;
        self.load.tasks <= tasks - tasks / 64 && self.load.superseded_bytes <= superseded_bytes
    }
}
