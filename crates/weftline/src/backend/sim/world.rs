//! The state of all of a simulator's devices, and how their commands come to run.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use smallvec::SmallVec;

use super::controls::{Call, Faults, Gates};
use super::memory::Memory;
use super::order::{Clock, Touch};
use super::{HostAccess, Model, Sent};
use crate::backend::{Command, FaultReport, Marker, host};
use crate::error::{Error, ErrorKind, Result};

/// One broken rule tends to repeat; the first few tell the story.
const MAX_VIOLATIONS: usize = 32;

pub(crate) struct World {
    pub models: Vec<Model>,
    /// Signalled when a command ends or may start, a gate opens or is reached, or a device is lost.
    pub changed: Condvar,
    state: Mutex<State>,
}

pub(super) type Guard<'a> = MutexGuard<'a, State>;

pub(crate) struct State {
    pub durations: BTreeMap<Arc<str>, Duration>,
    pub faults: Faults,
    pub gates: Gates,
    pub log: Option<Vec<Sent>>,
    pub violations: Vec<String>,
    pub(super) devices: Vec<DeviceState>,
    pub(super) memory: Memory,
    pub(super) markers: BTreeMap<usize, Place>,
    pub(super) markers_made: usize,
    pub(super) random: fastrand::Rng,
}

#[derive(Default)]
pub(super) struct DeviceState {
    /// A closed lane's slot is used again and keeps counting, so that old clocks stay true.
    pub lanes: Vec<LaneState>,
    /// The entries that the caller has been told are finished.
    pub known: Clock,
    pub allocated: u64,
    pub lost: Option<Error>,
    running: usize,
}

#[derive(Default)]
pub(super) struct LaneState {
    pub is_open: bool,
    /// The entries from number `finished` on.
    pub pending: VecDeque<Entry>,
    pub finished: u64,
    /// Entries before this number may start.
    pub flushed: u64,
    /// What the next entry follows.
    pub clock: Clock,
    /// What the entries that are not known to be finished touch, by their number.
    pub touched: VecDeque<(u64, Touch)>,
}

/// What one call sent: a command, a batch or a graph.
pub(super) struct Entry {
    pub follows: Clock,
    pub steps: SmallVec<[Step; 1]>,
    pub marker: Option<Marker>,
}

pub(super) struct Step {
    /// Taken when it starts.
    pub command: Option<Command>,
    /// Its place among the commands of its call.
    pub index: usize,
    pub kernel: Option<Arc<str>>,
    /// The steps of the same entry that it follows.
    pub after: SmallVec<[u32; 4]>,
    pub is_done: bool,
    /// Where its error goes, if it is a launch that can fault. Any other command's error loses the device.
    pub report: Option<SimReport>,
}

/// The faults of one call's commands, by their indices.
#[derive(Clone, Default)]
pub(super) struct SimReport(Arc<Mutex<BTreeMap<usize, Error>>>);

impl FaultReport for SimReport {
    unsafe fn faults(&self) -> Vec<(usize, Error)> {
        self.0.lock().clone().into_iter().collect()
    }
}

/// Where a marker stands.
pub(super) struct Place {
    pub device: usize,
    pub lane: usize,
    /// Its own entry, and all that this follows.
    pub clock: Clock,
    /// How long its entry is said to take, if it is timed.
    pub duration: Option<Duration>,
    pub ended: Option<Instant>,
}

impl World {
    pub fn new(seed: u64, models: Vec<Model>) -> Self {
        let state = State {
            durations: BTreeMap::new(),
            faults: Faults::default(),
            gates: Gates::default(),
            log: None,
            violations: Vec::new(),
            devices: models.iter().map(|_| DeviceState::default()).collect(),
            memory: Memory::default(),
            markers: BTreeMap::new(),
            markers_made: 0,
            random: fastrand::Rng::with_seed(seed),
        };
        Self { models, changed: Condvar::new(), state: Mutex::new(state) }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Starts a driver call, which fails if the device is lost or a fault is due.
    pub(super) fn enter(&self, device: usize, call: Call) -> Result<Guard<'_>> {
        let mut state = self.lock();
        while call == Call::Enqueue && state.gates.thread_arrives() {
            self.changed.notify_all();
            // Not woken by other stalled threads, which would wake each other for ever.
            self.changed.wait_while(&mut state, |state| state.gates.thread_arrives());
        }
        match state.faults.note(call) {
            Some(ErrorKind::DeviceLost) => self.lose(&mut state, device),
            Some(kind) if state.devices[device].lost.is_none() => {
                return Err(Error::new(kind, format!("sim:{device}: injected failure of {call:?}")));
            }
            _ => {}
        }
        self.check_alive(&mut state, device)?;
        Ok(state)
    }

    /// Reports a loss only once nothing runs there, because the caller will then free the device's memory.
    pub(super) fn check_alive(&self, state: &mut Guard<'_>, device: usize) -> Result<()> {
        let Some(error) = state.devices[device].lost.clone() else { return Ok(()) };
        self.changed.wait_while(state, |state| state.devices[device].running > 0);
        Err(error)
    }

    pub fn lose(&self, state: &mut State, device: usize) {
        self.lose_to(state, device, "an injected fault");
    }

    fn lose_to(&self, state: &mut State, device: usize, cause: impl Display) {
        let error = Error::new(ErrorKind::DeviceLost, format!("sim:{device} was lost to {cause}"));
        // Peers that work in the same host memory have one context, as in OpenCL.
        let shares = |index: usize| self.models[index].peer && self.models[index].host_access == HostAccess::Shared;
        for index in (0..self.models.len()).filter(|&index| index == device || shares(index) && shares(device)) {
            state.devices[index].lost.get_or_insert(error.clone());
        }
        self.changed.notify_all();
    }

    /// Runs up to two commands, whichever they are.
    pub(super) fn drift(&self, state: &mut Guard<'_>) {
        for _ in 0..state.random.u8(..3) {
            self.step(state, None);
        }
    }

    /// Runs one command that may start, if there is one. With a goal, only one that the goal follows.
    pub(super) fn step(&self, state: &mut Guard<'_>, goal: Option<(usize, &Clock)>) -> bool {
        let Some((device, lane, step)) = state.choose(goal) else { return false };
        if state.faults.note(Call::Run).is_some() {
            self.lose(state, device);
            return true;
        }
        let chosen = &mut state.devices[device].lanes[lane].pending[0].steps[step];
        let (command, report, index) = (chosen.command.take(), chosen.report.take(), chosen.index);
        state.devices[device].running += 1;
        // SAFETY: whoever sent the command keeps its regions alive, and free of conflicts, until it is done.
        let outcome = MutexGuard::unlocked(state, || command.map_or(Ok(()), |command| unsafe { host::run(&command) }));
        state.devices[device].running -= 1;
        match (outcome, report) {
            (Ok(()), _) => state.finish(device, lane, step),
            (Err(error), Some(report)) => {
                report.0.lock().insert(index, error);
                state.finish(device, lane, step);
            }
            (Err(error), None) => self.lose_to(state, device, format_args!("a faulting kernel: {error}")),
        }
        self.changed.notify_all();
        true
    }
}

impl State {
    pub(super) fn violate(&mut self, device: usize, what: impl Display) {
        if self.violations.len() < MAX_VIOLATIONS {
            self.violations.push(format!("sim:{device}: {what}"));
        }
    }

    pub fn leaks(&self) -> Vec<String> {
        let pieces = self.memory.pieces.values();
        let pieces =
            pieces.map(|piece| format!("sim:{}: {} bytes of {:?} memory", piece.device, piece.len, piece.kind));
        let markers = self.markers.values().map(|place| format!("sim:{}: a marker", place.device));
        let lanes = self.devices.iter().enumerate().flat_map(|(index, device)| {
            device.lanes.iter().filter(|lane| lane.is_open).map(move |_| format!("sim:{index}: a lane"))
        });
        pieces.chain(markers).chain(lanes).collect()
    }

    /// A device and lane with an entry that conflicts with `touch`, may be unfinished, and is not among `follows`.
    pub(super) fn unordered(&self, touch: &Touch, follows: Option<(usize, &Clock)>) -> Option<(usize, usize)> {
        let mut live = self.devices.iter().enumerate().filter(|(_, device)| device.lost.is_none());
        live.find_map(|(index, device)| {
            let clock = follows.filter(|&(own, _)| own == index).map(|(_, clock)| clock);
            let conflicts = |(number, lane): (usize, &LaneState)| {
                let before = clock.map_or(0, |clock| clock.get(number));
                let mut later = lane.touched.iter().rev().take_while(|(entry, _)| *entry >= before);
                later.any(|(_, other)| other.conflicts_with(touch))
            };
            Some((index, device.lanes.iter().enumerate().position(conflicts)?))
        })
    }

    /// Notes that the caller has been told that these entries are finished.
    pub(super) fn reveal(&mut self, device: usize, clock: &Clock) {
        let DeviceState { known, lanes, .. } = &mut self.devices[device];
        known.join(clock);
        for (number, lane) in lanes.iter_mut().enumerate() {
            while lane.touched.pop_front_if(|(entry, _)| *entry < known.get(number)).is_some() {}
        }
    }

    /// The device, lane and step of a command that may start, each as likely as any other.
    fn choose(&mut self, goal: Option<(usize, &Clock)>) -> Option<(usize, usize, usize)> {
        let (mut chosen, mut seen) = (None, 0);
        for (index, device) in self.devices.iter().enumerate().filter(|(_, device)| device.lost.is_none()) {
            for (number, lane) in device.lanes.iter().enumerate() {
                let Some(entry) = lane.pending.front().filter(|_| lane.finished < lane.flushed) else { continue };
                let is_wanted = goal.is_none_or(|(own, clock)| own == index && lane.finished < clock.get(number));
                if !is_wanted || !device.has_finished(&entry.follows) {
                    continue;
                }
                for (position, step) in entry.steps.iter().enumerate() {
                    if step.command.is_some()
                        && step.after.iter().all(|&earlier| entry.steps[earlier as usize].is_done)
                        && !step.kernel.as_ref().is_some_and(|name| self.gates.holds_kernel(name))
                    {
                        seen += 1;
                        if self.random.u32(..seen) == 0 {
                            chosen = Some((index, number, position));
                        }
                    }
                }
            }
        }
        chosen
    }

    fn finish(&mut self, device: usize, lane: usize, step: usize) {
        let lane = &mut self.devices[device].lanes[lane];
        let Some(entry) = lane.pending.front_mut() else { return };
        entry.steps[step].is_done = true;
        if entry.steps.iter().all(|step| step.is_done) {
            if let Some(place) = entry.marker.and_then(|marker| self.markers.get_mut(&marker.0)) {
                place.ended = place.duration.map(|_| Instant::now());
            }
            lane.pending.pop_front();
            lane.finished += 1;
        }
    }
}

impl DeviceState {
    pub fn has_finished(&self, clock: &Clock) -> bool {
        self.lanes.iter().enumerate().all(|(number, lane)| lane.finished >= clock.get(number))
    }
}

impl LaneState {
    pub fn sent(&self) -> u64 {
        self.finished + self.pending.len() as u64
    }
}
