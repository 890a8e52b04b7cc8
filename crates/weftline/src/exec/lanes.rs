//! Which lane each ready operation of a device goes to, and with which others. No driver is called here.

use std::collections::VecDeque;
use std::ops::Range;

use smallvec::SmallVec;

use super::issue::Seat;
use super::observed::Observed;
use super::op::{Extra, Link, Op, Stage, Until};
use super::pace::{Paces, Shape};
use super::pump::Pump;
use super::state::State;
use crate::backend::{Command, Description, FaultReport, MAX_BATCH, Marker, Route, Work};
use crate::error::Error;
use crate::ids::OpId;
use crate::sys::prefetch;

const MAX_COMPUTE_LANES: usize = 8;
/// The compute lanes, then one for uploads and one for downloads.
pub(super) const MAX_LANES: usize = MAX_COMPUTE_LANES + 2;

/// A transfer up to this size takes no longer than a short kernel, so it may share a compute lane.
const SMALL_TRANSFER: usize = 64 << 10;
/// The same for a fill or a copy within the device.
const SMALL_COMMAND: usize = 1 << 20;
/// The most commands that share a marker without being a batch.
const MAX_UPLOADS: usize = 4;
/// One batch in so many is timed, in case a long kernel has got in.
const BATCH_SAMPLE_GAP: u64 = 15;

/// One launch of each kernel in a parcel.
pub(super) type Sampled = SmallVec<[Shape; 6]>;

/// What was sent to a lane in one go, with one marker at its end.
pub(super) struct Parcel {
    pub marker: Marker,
    pub ops: usize,
    pub weight: usize,
    /// The kernels that its duration says something about, if it is timed for that.
    pub sampled: Sampled,
    pub observed: Option<Observed>,
    pub reports: Vec<Report>,
}

/// The fault report of one call to a lane.
pub(super) struct Report {
    pub faults: Box<dyn FaultReport>,
    /// The positions in the parcel of the operations that the call sent. All commands of a replay belong to its one.
    pub ops: Range<usize>,
}

/// Parcels are numbered from 1 in each lane.
#[derive(Default)]
pub(super) struct LaneState {
    pub parcels: VecDeque<Parcel>,
    pub ops: VecDeque<OpId>,
    /// Ready operations that found the lane full.
    pub parked: VecDeque<OpId>,
    pub sent: u64,
    pub retired: u64,
    /// How much of the driver's queue the parcels take.
    pub weight: usize,
    /// The last parcel that may take long.
    long: u64,
    /// The last parcel that waits for another lane's long work.
    behind_long: u64,
    /// The last parcel of each other lane that this one has waited for.
    seen: [u64; MAX_LANES],
}

impl LaneState {
    fn has_long_work(&self) -> bool {
        self.long > self.retired
    }

    pub fn is_slow(&self) -> bool {
        self.long.max(self.behind_long) > self.retired
    }

    fn backlog(&self) -> usize {
        self.ops.len() + self.parked.len()
    }

    /// `None` once it is retired, and while the driver is still taking it.
    pub fn marker(&self, parcel: u64) -> Option<Marker> {
        self.parcels.get(parcel.checked_sub(self.retired + 1)? as usize).map(|parcel| parcel.marker)
    }
}

#[derive(Default)]
pub(super) struct DeviceState {
    /// Operations whose predecessors have all finished, or been sent to this device.
    pub ready: VecDeque<OpId>,
    pub lanes: Vec<LaneState>,
    /// Parcels and parked operations, over all lanes.
    in_flight: usize,
    parked: usize,
    compute_lanes: usize,
    depth: usize,
    /// Whether launches are timed, and short ones kept together.
    pub times_launches: bool,
    pub batches: bool,
    /// Where short work goes.
    express: usize,
    pub paces: Paces,
    /// Away while a thread is calling the driver.
    pub seat: Option<Box<Seat>>,
    pub pump: Pump,
    /// Something waits for an operation that may well have finished.
    pub poll_due: bool,
    /// Finished parcels whose markers are yet to be released.
    pub spent: Vec<Parcel>,
    /// Markers that threads are blocked on, which must not be released meanwhile.
    pub borrowed: Vec<Marker>,
    pub lost: Option<Error>,
}

impl DeviceState {
    pub fn new(description: &Description, batching: bool) -> Self {
        let compute_lanes = description.compute_lanes.clamp(1, MAX_COMPUTE_LANES);
        Self {
            lanes: (0..compute_lanes + 2).map(|_| LaneState::default()).collect(),
            compute_lanes,
            depth: description.lane_depth.max(1),
            times_launches: description.batches,
            batches: description.batches && batching,
            seat: Some(Box::default()),
            ..Self::default()
        }
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight > 0
    }

    pub fn has_parked(&self) -> bool {
        self.parked > 0
    }

    /// Whether the next holder of the seat has operations to deal with.
    pub fn can_send(&self) -> bool {
        !self.ready.is_empty() || self.unparkable().is_some() || self.lost.is_some() && self.is_busy()
    }

    /// Whether some thread is sending to it, or soon will.
    pub fn is_being_fed(&self) -> bool {
        self.pump.in_charge || self.has_parked() || !self.ready.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || self.has_parked() || self.is_busy()
    }

    /// Gives up every operation that is ready or in flight.
    pub fn abandon(&mut self) -> Vec<OpId> {
        let mut ops = Vec::from(std::mem::take(&mut self.ready));
        for lane in &mut self.lanes {
            ops.extend(lane.ops.drain(..).chain(lane.parked.drain(..)));
            self.spent.extend(lane.parcels.drain(..));
            (lane.retired, lane.weight) = (lane.sent, 0);
        }
        (self.in_flight, self.parked) = (0, 0);
        ops
    }

    /// The first parked operation of a lane, or else the first ready one.
    fn take(&mut self, parked_in: Option<usize>) -> Option<OpId> {
        self.parked -= usize::from(parked_in.is_some());
        parked_in.map_or(&mut self.ready, |lane| &mut self.lanes[lane].parked).pop_front()
    }

    fn unparkable(&self) -> Option<usize> {
        let mut lanes = 0..if self.has_parked() { self.lanes.len() } else { 0 };
        lanes.find(|&lane| !self.lanes[lane].parked.is_empty() && self.has_room(lane))
    }

    /// Even the largest graphs get one behind the one that runs, or the device would idle between them.
    fn has_room(&self, lane: usize) -> bool {
        let lane = &self.lanes[lane];
        lane.weight < self.depth || lane.sent - lane.retired < self.depth.min(3) as u64
    }

    fn least_loaded(&self) -> usize {
        (0..self.compute_lanes).min_by_key(|&lane| self.lanes[lane].backlog()).unwrap_or(0)
    }

    /// A compute lane with nothing long in it; the same one for as long as possible.
    fn quick_lane(&mut self) -> Option<usize> {
        if self.lanes[self.express].is_slow() {
            self.express = (0..self.compute_lanes).find(|&lane| !self.lanes[lane].is_slow())?;
        }
        Some(self.express)
    }

    /// `None` holds the operation back until its predecessors have finished.
    fn choose_lane(&mut self, class: Class, after: &Frontier) -> Option<usize> {
        let is_compute = |lane: usize| lane < self.compute_lanes;
        let is_tail = |&&(lane, parcel): &&(usize, u64)| is_compute(lane) && self.lanes[lane].sent == parcel;
        match class {
            Class::Short => {
                let slow_tail = after.iter().filter(is_tail).find(|(lane, _)| self.lanes[*lane].is_slow());
                slow_tail.map(|(lane, _)| *lane).or_else(|| self.quick_lane()).or_else(|| Some(self.least_loaded()))
            }
            Class::Long => {
                let emptiest = self.least_loaded();
                let is_near_empty = |&&(lane, _): &&(usize, u64)| {
                    is_compute(lane) && self.lanes[lane].backlog() <= self.lanes[emptiest].backlog() + 1
                };
                let continued = after.iter().find(is_tail).or_else(|| after.iter().find(is_near_empty));
                Some(continued.map_or(emptiest, |(lane, _)| *lane))
            }
            // A transfer lane never waits for a kernel, or unrelated transfers behind it would.
            Class::Transfer { down, small } => match after[..] {
                [] if down => Some(self.compute_lanes + 1),
                [] if small => self.quick_lane().or(Some(self.compute_lanes)),
                [] => Some(self.compute_lanes),
                [(lane, parcel)] if small && self.lanes[lane].sent == parcel => Some(lane),
                [(lane, _)] if lane == self.compute_lanes + usize::from(down) => Some(lane),
                _ => None,
            },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    Short,
    Long,
    Transfer { down: bool, small: bool },
}

const SMALL_UPLOAD: Class = Class::Transfer { down: false, small: true };

/// For each lane with an unfinished predecessor, the last parcel that holds one.
type Frontier = SmallVec<[(usize, u64); 4]>;

/// The next parcel, on its way to the driver.
#[derive(Default)]
pub(super) struct Outgoing {
    pub lane: usize,
    pub waits: SmallVec<[Marker; 4]>,
    pub ops: Vec<OpId>,
    /// The first are the operations' commands, until `unbox`; all others are spent.
    #[expect(clippy::vec_box, reason = "they are swapped with those of the operations")]
    boxes: Vec<Box<Command>>,
    pub commands: Vec<Command>,
    /// Only an operation that goes alone has one.
    pub extra: Option<Box<Extra>>,
    /// It is one operation that has failed, and only needs to finish in its turn.
    pub skipped: bool,
    /// It holds short launches, so more could have joined it.
    pub batchable: bool,
    pub sampled: Sampled,
    pub reports: Vec<Report>,
}

impl Outgoing {
    /// Lays the commands side by side, as drivers take them. Done without the lock.
    pub fn unbox(&mut self) {
        let taken = &mut self.boxes[..self.ops.len()];
        taken.iter().for_each(|command| prefetch(&**command));
        self.commands.extend(taken.iter_mut().map(|command| std::mem::take(&mut **command)));
    }
}

impl State {
    /// Takes the next parcel out of the ready operations, if there is one. The caller holds the seat.
    pub(super) fn pack(&mut self, device: usize, out: &mut Outgoing) -> bool {
        let (id, class, shape, after) = loop {
            let state = &mut self.devices[device];
            let parked = state.unparkable();
            let Some(id) = state.take(parked) else { return false };
            let (class, shape) = self.classify(device, id);
            let after = self.frontier(id);
            let state = &mut self.devices[device];
            match parked.or_else(|| state.choose_lane(class, &after)) {
                None => self.hold(id),
                Some(lane) if parked.is_none() && !state.has_room(lane) => {
                    state.lanes[lane].parked.push_back(id);
                    state.parked += 1;
                    state.poll_due |= state.parked == 1;
                }
                Some(lane) => {
                    out.lane = lane;
                    break (id, class, shape, after);
                }
            }
        };

        let (op, state) = (&mut self.ops[id], &mut self.devices[device]);
        state.in_flight += 1;
        let lane = &mut state.lanes[out.lane];
        lane.sent += 1;
        if !matches!(class, Class::Short | Class::Transfer { small: true, .. }) {
            lane.long = lane.sent;
        }
        out.skipped = op.failure.is_some();
        out.extra = op.job.extra.take();
        out.batchable = state.batches && class == Class::Short && shape.is_some() && out.extra.is_none();
        if let Work::Native(call) = &op.job.command.work {
            // What it captured may be in use on the device until the operation is done.
            op.job.extra = Some(Box::new(Extra { _keep: Some(call.clone()), ..Extra::default() }));
        }
        out.sampled.extend(shape);
        self.add_to_parcel(device, id, &after, out);
        if out.batchable {
            self.fill_batch(device, out);
        } else if class == SMALL_UPLOAD && out.extra.is_none() && !out.skipped && !self.observer.is_on() {
            self.add_consumer(device, out);
        }

        let state = &mut self.devices[device];
        let timed = match (shape, out.ops.len()) {
            (Some(shape), 1) => state.paces.wants_sample(shape, class == Class::Short),
            _ => state.lanes[out.lane].sent.is_multiple_of(BATCH_SAMPLE_GAP),
        };
        if !timed {
            out.sampled.clear();
        }
        true
    }

    /// Adds the short launches that are next in line for the same lane.
    fn fill_batch(&mut self, device: usize, out: &mut Outgoing) {
        while out.ops.len() < MAX_BATCH {
            let state = &self.devices[device];
            let parked = state.lanes[out.lane].parked.front();
            let Some(&id) = parked.or(state.ready.front()) else { break };
            let was_parked = parked.is_some();
            let (Class::Short, Some(shape)) = self.classify(device, id) else { break };
            let after = self.frontier(id);
            let state = &mut self.devices[device];
            // Its waits move to the front of the batch, which must not hold the others up for long.
            let waits_long = after.iter().any(|&(lane, _)| lane != out.lane && state.lanes[lane].is_slow());
            let elsewhere = !was_parked && state.choose_lane(Class::Short, &after) != Some(out.lane);
            if waits_long || elsewhere || self.ops[id].job.extra.is_some() {
                break;
            }
            state.take(was_parked.then_some(out.lane));
            if !out.sampled.iter().any(|other| other.same_kernel(&shape)) {
                out.sampled.push(shape);
            }
            self.add_to_parcel(device, id, &after, out);
        }
    }

    /// Lets small uploads share the marker of the short launch that follows them, which spares a round trip the cost of
    /// an event.
    fn add_consumer(&mut self, device: usize, out: &mut Outgoing) {
        while let Some(&id) = self.devices[device].ready.front().filter(|_| self.devices[device].batches) {
            let ((class, shape), after, op) = (self.classify(device, id), self.frontier(id), &self.ops[id]);
            let state = &mut self.devices[device];
            let is_plain = op.failure.is_none() && op.job.extra.is_none() && out.ops.len() < MAX_UPLOADS;
            let fits = is_plain
                && after.iter().all(|(lane, _)| *lane == out.lane)
                && state.choose_lane(class, &after) == Some(out.lane);
            let is_launch =
                |paces: &mut Paces| class == Class::Short && shape.is_some_and(|shape| paces.may_go_untimed(shape));
            if !(fits && (class == SMALL_UPLOAD || is_launch(&mut state.paces))) {
                return;
            }
            state.take(None);
            self.add_to_parcel(device, id, &after, out);
            if class != SMALL_UPLOAD {
                return;
            }
        }
    }

    fn add_to_parcel(&mut self, device: usize, id: OpId, after: &Frontier, out: &mut Outgoing) {
        let lanes = &mut self.devices[device].lanes;
        for &(other, parcel) in after.iter().filter(|(other, _)| *other != out.lane) {
            if lanes[out.lane].seen[other] < parcel {
                lanes[out.lane].seen[other] = parcel;
                out.waits.extend(lanes[other].marker(parcel));
                if lanes[other].has_long_work() {
                    lanes[out.lane].behind_long = lanes[out.lane].sent;
                }
            }
        }
        lanes[out.lane].ops.push_back(id);
        let parcel = lanes[out.lane].sent;
        if out.boxes.len() == out.ops.len() {
            out.boxes.push(Box::default());
        }
        std::mem::swap(&mut out.boxes[out.ops.len()], &mut self.ops[id].job.command);
        out.ops.push(id);
        if out.ops.len() > 1 {
            self.ops.look_ahead(id, false);
        }
        self.mark_sent(id, out.lane as u8, parcel);
    }

    /// The shape is given only where launches are timed.
    #[inline]
    fn classify(&mut self, device: usize, id: OpId) -> (Class, Option<Shape>) {
        let Op { job, failure, shape, .. } = &self.ops[id];
        if let (Some(shape), None) = (shape, failure) {
            let is_short = self.devices[device].paces.is_short(*shape, &job.command);
            return (if is_short { Class::Short } else { Class::Long }, Some(*shape));
        }
        let bytes = job.command.regions.first().map_or(0, |region| region.len);
        let class = match job.command.work {
            Work::Copy(route) | Work::CopyPitched(route, _) if route != Route::Within => {
                Class::Transfer { down: route == Route::Down, small: bytes <= SMALL_TRANSFER }
            }
            _ if failure.is_some() => Class::Short,
            Work::Fill(_) | Work::FillPitched(..) | Work::Copy(_) | Work::CopyPitched(..) if bytes <= SMALL_COMMAND => {
                Class::Short
            }
            _ => Class::Long,
        };
        (class, None)
    }

    #[inline]
    fn frontier(&self, id: OpId) -> Frontier {
        let mut frontier = Frontier::new();
        for earlier in self.ops[id].after.iter().filter_map(|earlier| self.ops.get(*earlier)) {
            if let Stage::Sent { lane, send } = earlier.stage {
                match frontier.iter_mut().find(|(known, _)| *known == usize::from(lane)) {
                    Some((_, last)) => *last = send.max(*last),
                    None => frontier.push((lane.into(), send)),
                }
            }
        }
        frontier
    }

    /// Keeps a ready operation back until its predecessors have finished, not just been sent.
    fn hold(&mut self, id: OpId) {
        for index in 0..self.ops[id].after.len() {
            let earlier = self.ops[id].after[index];
            if self.ops.is_pending(earlier) {
                self.link(earlier, Link { op: id, carries_data: false, until: Until::Done });
            }
        }
    }

    /// Finishes a lane's parcels up to and including this one.
    pub(super) fn retire(&mut self, device: usize, lane: usize, parcel: u64) {
        while self.devices[device].lanes[lane].retired < parcel {
            let state = &mut self.devices[device].lanes[lane];
            let Some(done) = state.parcels.pop_front() else { break };
            (state.retired, state.weight) = (state.retired + 1, state.weight - done.weight);
            let mut faults = Vec::new();
            for Report { faults: report, ops } in &done.reports {
                // SAFETY: the parcel's marker, or one that follows it, has been reached.
                let found = unsafe { report.faults() };
                faults.extend(found.into_iter().map(|(index, error)| ((ops.start + index).min(ops.end - 1), error)));
            }
            for position in 0..done.ops {
                if let Some(op) = self.devices[device].lanes[lane].ops.pop_front() {
                    let fault = faults.iter().find(|(at, _)| *at == position).map(|(_, error)| error.clone());
                    self.finish_sent(device, op, fault);
                }
            }
            self.devices[device].in_flight -= 1;
            self.devices[device].spent.push(done);
        }
    }

    /// An operation's marker also proves that what it waited for on other lanes is done. Those finish first, so that
    /// nothing is ever seen to finish before its predecessors.
    #[inline]
    fn finish_sent(&mut self, device: usize, id: OpId, fault: Option<Error>) {
        for (lane, parcel) in self.frontier(id) {
            if self.devices[device].lanes[lane].retired < parcel {
                self.retire(device, lane, parcel);
            }
        }
        // Only now, since a fault on poisoned input is no failure of its own.
        fault.into_iter().for_each(|error| self.fault(id, error));
        self.finish(id);
    }
}
