//! Which lane each ready operation of a device goes to, and with which others. It knows no driver, thread or clock.
//!
//! A device has some *compute* lanes, then one for uploads and one for downloads.
//!
//! - A long operation continues the lane whose last operation it follows, or else takes the emptiest.
//! - Short operations keep to one lane that has no long work, and short launches that are ready together form one batch.
//! - A transfer never waits in a transfer lane, where it would hold up unrelated ones. It is held until its predecessors
//!   have finished, unless it is small and can follow them directly on their lane.
//! - An operation whose lane is full waits in that lane's *overflow*, so that no call of the driver ever blocks.

mod batch;
#[cfg(all(test, not(weftline_shuttle)))]
mod tests;

use std::collections::VecDeque;

use smallvec::SmallVec;

pub(in crate::exec) use self::batch::{Batch, Outgoing, Report};
use crate::backend::{MAX_BATCH, Marker, Route, Work};
use crate::error::Error;
use crate::exec::durations::{Durations, LaunchKey};
use crate::exec::graph::Position;
use crate::exec::op::{Extra, Graph};
use crate::exec::tuning::{
    BATCH_SAMPLE_GAP, BATCHES_PER_POLL, MAX_COMPUTE_LANES, MAX_SHARING_A_MARKER, MIN_BATCHES_IN_LANE,
    SMALL_COMMAND_BYTES, SMALL_TRANSFER_BYTES,
};
use crate::ids::OpId;
use crate::optimisations::Optimisations;

pub(super) const MAX_LANES: usize = MAX_COMPUTE_LANES + 2;

/// An operation whose batch has been retired.
pub(in crate::exec) struct Finished {
    pub op: OpId,
    pub fault: Option<Error>,
}

/// How long an operation is expected to take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    Short,
    Long,
    Transfer { down: bool, small: bool },
}

const SMALL_UPLOAD: Class = Class::Transfer { down: false, small: true };

/// For each lane that holds an unfinished predecessor of some operation, the last batch that holds one.
type Frontier = SmallVec<[(usize, u64); 4]>;

/// A few markers of one lane, oldest first.
pub(super) type Probes = SmallVec<[(Position, Marker); 4]>;

#[derive(Default)]
struct LaneState {
    /// In flight, oldest first. The one that the driver is still taking is missing.
    batches: VecDeque<Batch>,
    /// The operations of all batches that are not retired.
    ops: VecDeque<OpId>,
    overflow: VecDeque<OpId>,
    /// The numbers of the last batch that was formed, and of the last that was retired.
    sent: u64,
    retired: u64,
    /// The sum of the batches' weights.
    weight: usize,
    /// The last batch that may take long.
    last_long: u64,
    /// The last batch that waits for another lane's long work.
    last_behind_long: u64,
    /// The last batch of each other lane that this one has waited for.
    waited_for: [u64; MAX_LANES],
}

impl LaneState {
    fn has_long_work(&self) -> bool {
        self.last_long > self.retired
    }

    /// Whether short work would be held up here.
    fn is_slow(&self) -> bool {
        self.last_long.max(self.last_behind_long) > self.retired
    }

    fn backlog(&self) -> usize {
        self.ops.len() + self.overflow.len()
    }

    fn marker(&self, batch: u64) -> Option<Marker> {
        self.batches.get(batch.checked_sub(self.retired + 1)? as usize).map(|batch| batch.marker)
    }
}

pub(in crate::exec) struct LaneScheduler {
    /// Operations whose predecessors have all finished, or been sent to this device.
    ready: VecDeque<OpId>,
    lanes: Vec<LaneState>,
    /// Batches that are not retired, and operations in overflow, over all lanes.
    in_flight: usize,
    overflowing: usize,
    compute_lanes: usize,
    /// The weight that a lane takes without blocking its caller.
    depth: usize,
    /// Where short work goes.
    short_lane: usize,
    durations: Durations,
    /// Whether a poll would probably let something go on.
    is_poll_due: bool,
    batches_since_poll: u32,
    times_launches: bool,
    optimisations: Optimisations,
}

impl LaneScheduler {
    /// Without `times_launches`, every launch counts as long.
    pub fn new(compute_lanes: usize, depth: usize, times_launches: bool, mut optimisations: Optimisations) -> Self {
        let compute_lanes = if optimisations.lanes { compute_lanes.clamp(1, MAX_COMPUTE_LANES) } else { 1 };
        optimisations.batching &= times_launches;
        optimisations.shared_markers &= optimisations.batching;
        Self {
            ready: VecDeque::new(),
            lanes: (0..compute_lanes + 2).map(|_| LaneState::default()).collect(),
            in_flight: 0,
            overflowing: 0,
            compute_lanes,
            depth: depth.max(1),
            short_lane: 0,
            durations: Durations::default(),
            is_poll_due: false,
            batches_since_poll: 0,
            times_launches,
            optimisations,
        }
    }

    // What there is to do

    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    pub fn times_launches(&self) -> bool {
        self.times_launches
    }

    /// Whether any batch is in flight.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.in_flight > 0
    }

    /// Whether batches of many launches are in flight.
    pub fn runs_batches(&self) -> bool {
        self.lanes.iter().any(|lane| lane.ops.len() > MAX_SHARING_A_MARKER * lane.batches.len())
    }

    #[inline]
    pub fn has_overflow(&self) -> bool {
        self.overflowing > 0
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.ready.is_empty() || self.has_overflow()
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.has_unsent() || self.is_busy()
    }

    /// Whether `next_batch` has operations to look at.
    #[inline]
    pub fn can_send(&self) -> bool {
        !self.ready.is_empty() || self.lane_to_refill().is_some()
    }

    pub fn first_ready(&self) -> Option<OpId> {
        self.ready.front().copied()
    }

    /// Each lane's operations that are sent and unfinished, oldest first.
    pub fn sent_ops(&self) -> impl Iterator<Item = impl DoubleEndedIterator<Item = OpId>> {
        self.lanes.iter().map(|lane| lane.ops.iter().copied())
    }

    /// `None` once the batch is retired, and while the driver is still taking it.
    pub fn marker(&self, Position { lane, batch }: Position) -> Option<Marker> {
        self.lanes[usize::from(lane)].marker(batch)
    }

    /// The marker of each busy lane's last batch.
    pub fn last_markers(&self) -> Vec<Marker> {
        self.lanes.iter().filter_map(|lane| Some(lane.batches.back()?.marker)).collect()
    }

    // Forming batches

    #[inline]
    pub fn push_ready(&mut self, op: OpId) {
        self.ready.push_back(op);
    }

    /// Forms the next batch in `out`, which is empty, unless nothing can be sent. If it does, `note_sent` or `abandon` must
    /// be called before it is called again.
    pub fn next_batch(&mut self, graph: &mut Graph, out: &mut Outgoing) -> bool {
        let (id, class, key, after) = loop {
            let refilled = self.lane_to_refill();
            let Some(id) = self.take(refilled) else { return false };
            let ((class, key), after) = (self.classify(graph, id), frontier(graph, id));
            match refilled.or_else(|| self.choose_lane(class, &after)) {
                None => {
                    graph.hold(id);
                    self.request_poll();
                }
                Some(lane) if refilled.is_none() && !self.has_room(lane) => {
                    self.lanes[lane].overflow.push_back(id);
                    self.overflowing += 1;
                    self.is_poll_due |= self.overflowing == 1;
                }
                Some(lane) => {
                    out.lane = lane;
                    break (id, class, key, after);
                }
            }
        };

        self.in_flight += 1;
        let lane = &mut self.lanes[out.lane];
        lane.sent += 1;
        if !matches!(class, Class::Short | Class::Transfer { small: true, .. }) {
            lane.last_long = lane.sent;
        }
        out.is_skipped = graph.failure(id).is_some();
        let job = &mut graph[id].job;
        out.extra = job.extra.take();
        out.is_short_launches =
            self.optimisations.batching && class == Class::Short && key.is_some() && out.extra.is_none();
        if let Work::Native(call) = &job.command.work {
            job.extra = Some(Box::new(Extra { _keep_alive: Some(call.clone()), ..Extra::default() }));
        }
        out.sampled.extend(key);
        self.add_to_batch(graph, id, &after, out);
        if out.is_short_launches {
            self.add_short_launches(graph, out);
        } else if class == SMALL_UPLOAD && out.extra.is_none() && !out.is_skipped && self.optimisations.shared_markers {
            self.add_reader_of_uploads(graph, out);
        }

        let is_timed = match (key, out.ops.len()) {
            (Some(key), 1) => self.durations.wants_sample(key, class == Class::Short),
            _ => self.lanes[out.lane].sent.is_multiple_of(BATCH_SAMPLE_GAP),
        };
        if !is_timed {
            out.sampled.clear();
        }
        true
    }

    /// Adds the short launches that are next in line for the same lane. Adding one makes its followers ready, so a whole
    /// chain joins.
    fn add_short_launches(&mut self, graph: &mut Graph, out: &mut Outgoing) {
        while out.ops.len() < MAX_BATCH {
            let overflowed = self.lanes[out.lane].overflow.front();
            let Some(&id) = overflowed.or(self.ready.front()) else { break };
            let refilled = overflowed.map(|_| out.lane);
            let (Class::Short, Some(key)) = self.classify(graph, id) else { break };
            let after = frontier(graph, id);
            // Its waits move to the front of the batch, which must not hold the others up for long.
            let waits_long = after.iter().any(|&(lane, _)| lane != out.lane && self.lanes[lane].is_slow());
            let goes_elsewhere = refilled.is_none() && self.choose_lane(Class::Short, &after) != Some(out.lane);
            if waits_long || goes_elsewhere || graph[id].job.extra.is_some() {
                break;
            }
            self.take(refilled);
            if !out.sampled.iter().any(|other| other.same_kernel(&key)) {
                out.sampled.push(key);
            }
            self.add_to_batch(graph, id, &after, out);
        }
    }

    /// Adds more small uploads, and the short launch that follows them, which spares a round trip the cost of a marker.
    fn add_reader_of_uploads(&mut self, graph: &mut Graph, out: &mut Outgoing) {
        while let Some(&id) = self.ready.front().filter(|_| out.ops.len() < MAX_SHARING_A_MARKER) {
            let ((class, key), after) = (self.classify(graph, id), frontier(graph, id));
            let fits = graph.failure(id).is_none()
                && graph[id].job.extra.is_none()
                && after.iter().all(|(lane, _)| *lane == out.lane)
                && self.choose_lane(class, &after) == Some(out.lane);
            let mut is_untimed_launch =
                || class == Class::Short && key.is_some_and(|key| self.durations.may_go_untimed(key));
            if !(fits && (class == SMALL_UPLOAD || is_untimed_launch())) {
                return;
            }
            self.take(None);
            self.add_to_batch(graph, id, &after, out);
            if class != SMALL_UPLOAD {
                return;
            }
        }
    }

    fn add_to_batch(&mut self, graph: &mut Graph, id: OpId, after: &Frontier, out: &mut Outgoing) {
        let lanes = &mut self.lanes;
        for &(other, batch) in after.iter().filter(|(other, _)| *other != out.lane) {
            if lanes[out.lane].waited_for[other] < batch {
                lanes[out.lane].waited_for[other] = batch;
                out.waits.extend(lanes[other].marker(batch));
                if lanes[other].has_long_work() {
                    lanes[out.lane].last_behind_long = lanes[out.lane].sent;
                }
            }
        }
        lanes[out.lane].ops.push_back(id);
        out.push(id, &mut graph[id].job.command);
        if out.ops.len() > 1 {
            graph.look_ahead(id);
        }
        graph.mark_sent(id, Position { lane: out.lane as u8, batch: lanes[out.lane].sent }, &mut self.ready);
    }

    /// The driver has taken the batch that was last formed.
    pub fn note_sent(&mut self, lane: usize, batch: Batch) {
        self.lanes[lane].weight += batch.weight;
        self.lanes[lane].batches.push_back(batch);
        self.batches_since_poll += 1;
        if self.times_launches && self.batches_since_poll >= BATCHES_PER_POLL {
            self.is_poll_due |= self.lanes.iter().any(LaneState::is_slow);
        }
    }

    /// The first operation in a lane's overflow, or else the first ready one.
    fn take(&mut self, overflow_of: Option<usize>) -> Option<OpId> {
        self.overflowing -= usize::from(overflow_of.is_some());
        overflow_of.map_or(&mut self.ready, |lane| &mut self.lanes[lane].overflow).pop_front()
    }

    pub fn is_short_launch(&mut self, graph: &Graph, id: OpId) -> bool {
        matches!(self.classify(graph, id), (Class::Short, Some(_)))
    }

    /// Whether what would be sent next is short or small, and so runs no code of the user's and pins little memory.
    pub fn is_next_quick(&mut self, graph: &Graph) -> bool {
        let Some(id) = self.ready.front().copied().filter(|_| !self.has_overflow()) else { return false };
        let (class, _) = self.classify(graph, id);
        // One that cannot go now would be passed over for whatever is behind it.
        matches!(class, Class::Short | Class::Transfer { small: true, .. })
            && self.choose_lane(class, &frontier(graph, id)).is_some_and(|lane| self.has_room(lane))
    }

    /// Also gives the key of a launch that is to run, where launches are timed.
    #[inline]
    fn classify(&mut self, graph: &Graph, id: OpId) -> (Class, Option<LaunchKey>) {
        let (command, is_skipped) = (&graph[id].job.command, graph.failure(id).is_some());
        if let Some(key) = graph[id].launch_key.filter(|_| !is_skipped) {
            return (if self.durations.is_short(key, command) { Class::Short } else { Class::Long }, Some(key));
        }
        let bytes = command.regions.first().map_or(0, |region| region.len);
        let class = match command.work {
            Work::Copy(route) | Work::CopyPitched(route, _) if route != Route::Within => {
                let small = bytes <= SMALL_TRANSFER_BYTES && self.optimisations.inline_transfers;
                Class::Transfer { down: route == Route::Down, small }
            }
            _ if is_skipped => Class::Short,
            Work::Fill(_) | Work::FillPitched(..) | Work::Copy(_) | Work::CopyPitched(..)
                if bytes <= SMALL_COMMAND_BYTES =>
            {
                Class::Short
            }
            _ => Class::Long,
        };
        (class, None)
    }

    // Choosing lanes

    /// `None` holds the operation back until its predecessors have finished.
    fn choose_lane(&mut self, class: Class, after: &Frontier) -> Option<usize> {
        let (uploads, downloads) = (self.compute_lanes, self.compute_lanes + 1);
        let is_compute = |lane: usize| lane < self.compute_lanes;
        let is_tail = |&&(lane, batch): &&(usize, u64)| is_compute(lane) && self.lanes[lane].sent == batch;
        match class {
            Class::Short => {
                // Behind long work it has to wait anyway, and on another lane it would make that one slow too.
                let slow_tail = after.iter().filter(is_tail).find(|(lane, _)| self.lanes[*lane].is_slow());
                slow_tail.map(|(lane, _)| *lane).or_else(|| self.quick_lane()).or_else(|| Some(self.emptiest_lane()))
            }
            Class::Long => {
                let emptiest = self.emptiest_lane();
                let is_near_empty = |&&(lane, _): &&(usize, u64)| {
                    is_compute(lane) && self.lanes[lane].backlog() <= self.lanes[emptiest].backlog() + 1
                };
                let continued = after.iter().find(is_tail).or_else(|| after.iter().find(is_near_empty));
                Some(continued.map_or(emptiest, |(lane, _)| *lane))
            }
            Class::Transfer { down, small } => {
                let own = if down { downloads } else { uploads };
                match after[..] {
                    [] if small && !down => self.quick_lane().or(Some(own)),
                    [] => Some(own),
                    [(lane, batch)] if lane == own || small && self.lanes[lane].sent == batch => Some(lane),
                    _ => None,
                }
            }
        }
    }

    /// A compute lane that is not slow; the same one for as long as possible.
    fn quick_lane(&mut self) -> Option<usize> {
        if self.lanes[self.short_lane].is_slow() {
            self.short_lane = (0..self.compute_lanes).find(|&lane| !self.lanes[lane].is_slow())?;
        }
        Some(self.short_lane)
    }

    fn emptiest_lane(&self) -> usize {
        (0..self.compute_lanes).min_by_key(|&lane| self.lanes[lane].backlog()).unwrap_or(0)
    }

    /// A lane that has overflow, and room again.
    #[inline]
    fn lane_to_refill(&self) -> Option<usize> {
        let mut lanes = 0..if self.has_overflow() { self.lanes.len() } else { 0 };
        lanes.find(|&lane| !self.lanes[lane].overflow.is_empty() && self.has_room(lane))
    }

    fn has_room(&self, lane: usize) -> bool {
        let lane = &self.lanes[lane];
        lane.weight < self.depth || lane.sent - lane.retired < self.depth.min(MIN_BATCHES_IN_LANE) as u64
    }

    // Noticing ends

    pub fn request_poll(&mut self) {
        self.is_poll_due = true;
    }

    #[inline]
    pub fn wants_poll(&self) -> bool {
        self.is_poll_due && self.is_busy()
    }

    /// Clears the request for a poll, and says whether there is reason to poll.
    pub fn take_poll_request(&mut self) -> bool {
        std::mem::take(&mut self.is_poll_due) && self.is_busy()
    }

    /// The markers for a poll to ask about. A lane runs in order, so a few of each tell nearly all.
    pub fn probes(&mut self) -> SmallVec<[Probes; MAX_LANES]> {
        self.batches_since_poll = 0;
        let of_lane = |(index, lane): (u8, &LaneState)| {
            let last = lane.batches.len().checked_sub(1)?;
            let probe =
                |at: usize| (Position { lane: index, batch: lane.retired + 1 + at as u64 }, lane.batches[at].marker);
            let mut probes: Probes = [0, last / 2, last - last / 8, last].map(probe).into();
            probes.dedup();
            Some(probes)
        };
        (0..).zip(&self.lanes).filter_map(of_lane).collect()
    }

    /// Moves a lane's batches up to this one to `retired`, and their operations to `finished`. A marker also proves that
    /// what its batch waited for on other lanes is done. That is retired too, so that in `finished` each operation comes
    /// after its predecessors.
    ///
    /// # Safety
    /// The batch's marker has been reached.
    pub unsafe fn retire(
        &mut self,
        graph: &Graph,
        reached: Position,
        finished: &mut Vec<Finished>,
        retired: &mut Vec<Batch>,
    ) {
        let index = usize::from(reached.lane);
        while self.lanes[index].retired < reached.batch {
            let lane = &mut self.lanes[index];
            let Some(batch) = lane.batches.pop_front() else { break };
            (lane.retired, lane.weight) = (lane.retired + 1, lane.weight - batch.weight);
            // SAFETY: a lane runs in order, so this batch is done if the one that the caller names is.
            let faults = unsafe { batch.faults() };
            for position in 0..batch.ops {
                let Some(op) = self.lanes[index].ops.pop_front() else { break };
                for earlier in graph.predecessors(op).iter().filter_map(|earlier| graph.position(*earlier)) {
                    if self.lanes[usize::from(earlier.lane)].retired < earlier.batch {
                        // SAFETY: `op` is done, and its lane waited for that batch's marker, or a later one.
                        unsafe { self.retire(graph, earlier, finished, retired) };
                    }
                }
                let fault = faults.iter().find(|(at, _)| *at == position).map(|(_, error)| error.clone());
                finished.push(Finished { op, fault });
            }
            self.in_flight -= 1;
            retired.push(batch);
        }
    }

    /// Learns from a retired batch whether its launches were short, if it was sampled. `None` if the driver gave no time.
    pub fn learn(&mut self, batch: &Batch, was_short: Option<bool>) {
        match (batch.ops, was_short) {
            (1, _) => batch.sampled.iter().for_each(|key| self.durations.record(*key, was_short)),
            // Which of its kernels was long is unknown.
            (_, Some(false)) => batch.sampled.iter().for_each(|key| self.durations.distrust(*key)),
            _ => {}
        }
    }

    /// Gives up every operation that is ready or in flight, and moves all batches to `retired`.
    pub fn abandon(&mut self, retired: &mut Vec<Batch>) -> Vec<OpId> {
        let mut ops = Vec::from(std::mem::take(&mut self.ready));
        for lane in &mut self.lanes {
            ops.extend(lane.ops.drain(..).chain(lane.overflow.drain(..)));
            retired.extend(lane.batches.drain(..));
            (lane.retired, lane.weight) = (lane.sent, 0);
        }
        (self.in_flight, self.overflowing) = (0, 0);
        ops
    }
}

#[inline]
fn frontier(graph: &Graph, id: OpId) -> Frontier {
    let mut frontier = Frontier::new();
    for Position { lane, batch } in graph.predecessors(id).iter().filter_map(|earlier| graph.position(*earlier)) {
        match frontier.iter_mut().find(|(known, _)| *known == usize::from(lane)) {
            Some((_, last)) => *last = batch.max(*last),
            None => frontier.push((lane.into(), batch)),
        }
    }
    frontier
}
