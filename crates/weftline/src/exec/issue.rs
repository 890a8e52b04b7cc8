//! Calling a device's driver: sending parcels and noticing their ends. One thread at a time does so, from the seat.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Shared;
use super::lanes::{MAX_LANES, Outgoing, Parcel, Report};
use super::state::State;
use super::sync::MutexGuard;
use super::task_context::inside_task;
use crate::backend::{Command, Driver, Lane, Mark, Marker};
use crate::error::{Error, ErrorKind, Result};

/// Parcels that a thread sends before it gives the seat up. What is left falls to the pump.
const PARCELS_PER_VISIT: usize = 8;
/// So many launches in a row, each asked for sooner than the driver took over the last, make a burst.
const BURST: u32 = 3;
/// While some lane may have long work, its state is refreshed once in so many parcels, since lanes are chosen by it.
const POLL_GAP: u32 = 16;
/// A launch that takes no longer than this on the device is short.
const SHORT: Duration = Duration::from_micros(20);

/// Why a thread is in the executor, which decides what it may be asked to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Submitter,
    /// A host worker or a waiter, which sends the work that it has made ready.
    Helper,
    /// Looks for finished work as well.
    Watcher,
    /// The pump during a burst, which leaves a thin backlog to grow.
    Batcher {
        polls: bool,
    },
    /// Has a device's seat or is leaving it, and so takes no other, unless that device has no pump yet.
    Bystander,
}

/// The right to call a device's lanes, and the scratch space for it.
#[derive(Default)]
pub(super) struct Seat {
    lanes: Vec<Box<dyn Lane>>,
    out: Outgoing,
    spent: Vec<Parcel>,
    /// For each of `spent`, whether it was short, if it was sampled and the driver knows.
    verdicts: Vec<Option<bool>>,
    last_launch: Option<Instant>,
    streak: u32,
    since_poll: u32,
}

/// What a visit to the seat got done.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Progress {
    pub any: bool,
    pub batched: bool,
    /// The last parcel was of short launches, and took all that there were.
    pub drained: bool,
}

type Locked<'a> = MutexGuard<'a, State>;

impl Shared {
    /// Takes the device's seat, if it is free, and does what is due.
    pub(super) fn drive(self: &Arc<Self>, device: usize, role: Role) -> Progress {
        let mut state = self.lock();
        let Some(mut seat) = state.devices[device].seat.take() else { return Progress::default() };
        state.devices[device].poll_due |= matches!(role, Role::Watcher | Role::Batcher { polls: true });
        let mut visit = Visit { shared: self, device, seat: &mut seat, role, progress: Progress::default() };
        // Native tasks, wakers and destructors run from the seat, where a wait would never end.
        let mut state = inside_task(|| visit.run(state));
        let progress = visit.progress;
        state.devices[device].seat = Some(seat);
        self.unlock(state, Role::Bystander).run();
        progress
    }
}

struct Visit<'a, 's> {
    shared: &'a Arc<Shared>,
    device: usize,
    seat: &'s mut Seat,
    role: Role,
    progress: Progress,
}

impl<'a> Visit<'a, '_> {
    fn driver(&self) -> &'a dyn Driver {
        &*self.shared.port(self.device).driver
    }

    /// Runs `calls` without the lock.
    #[inline]
    fn unlocked<R>(&mut self, state: Locked<'a>, calls: impl FnOnce(&mut Self) -> R) -> (Locked<'a>, R) {
        self.shared.unlock(state, Role::Bystander).run();
        let result = calls(self);
        (self.shared.lock(), result)
    }

    fn run(&mut self, mut state: Locked<'a>) -> Locked<'a> {
        if self.seat.lanes.is_empty() && state.devices[self.device].can_send() {
            state = self.open(state);
        }
        let (mut parcels, mut polls) = (0, 0);
        loop {
            let device = &mut state.devices[self.device];
            if let Some(error) = device.lost.clone() {
                return self.abandon(state, &error);
            }
            if parcels < PARCELS_PER_VISIT && state.pack(self.device, &mut self.seat.out) {
                state = self.send(state);
                let is_drained = self.progress.drained && matches!(self.role, Role::Batcher { .. });
                parcels = if is_drained { PARCELS_PER_VISIT } else { parcels + 1 };
                continue;
            }
            let device = &mut state.devices[self.device];
            if polls < 2 && std::mem::take(&mut device.poll_due) && device.is_busy() {
                state = self.poll(state);
                polls += 1;
            } else if polls > 0 || self.role == Role::Watcher {
                return self.release_spent(state);
            } else {
                return state;
            }
        }
    }

    /// Makes the lanes and the pump, on the device's first use. If that fails, so does the work that is ready.
    #[cold]
    fn open(&mut self, state: Locked<'a>) -> Locked<'a> {
        let (device, index) = (&state.devices[self.device], self.device);
        let (count, timed, has_pump) = (device.lanes.len(), device.times_launches, device.pump.is_started());
        let timed = timed || state.observer.is_on();
        let _waiting = state.trace_driver_call(index, device.ready.front());
        let (mut state, opened) = self.unlocked(state, |visit| {
            let lanes = (0..count).map(|_| visit.driver().new_lane(timed)).collect::<Result<Vec<_>>>()?;
            if !has_pump {
                let pump = visit.shared.spawn(format!("weftline-pump{index}"), move |shared| shared.pump(index))?;
                visit.shared.lock().devices[index].pump.start(pump);
            }
            super::exit::drain_at_exit(visit.shared);
            Ok(lanes)
        });
        match opened {
            Ok(lanes) => self.seat.lanes = lanes,
            Err::<_, Error>(error) if error.kind() == ErrorKind::DeviceLost => state.lose(index, error),
            Err(error) => state.fail_all(index, &error),
        }
        state
    }

    /// Sends the parcel that was just packed.
    fn send(&mut self, mut state: Locked<'a>) -> Locked<'a> {
        let observed = state.observer.is_on().then(|| state.observe_sent(self.device, &self.seat.out));
        let _waiting = state.trace_driver_call(self.device, self.seat.out.ops.first());
        state.take_spent(self.device, &mut self.seat.spent);
        let drained = self.seat.out.batchable && !state.devices[self.device].can_send();
        let (mut state, sent) = self.unlocked(state, |visit| {
            let lone = visit.role == Role::Submitter && visit.seat.out.batchable;
            let start = lone.then(Instant::now);
            visit.seat.out.unbox();
            let sent = visit.enqueue().inspect_err(|_| visit.wait_for_unmarked());
            visit.seat.out.commands.clear();
            visit.seat.out.extra = None;
            visit.judge_spent();
            visit.seat.count_streak(start);
            sent
        });

        let (out, device) = (&mut self.seat.out, &mut state.devices[self.device]);
        let commands = sent.as_ref().map_or(0, |(_, commands)| *commands);
        let parcel = |marker| Parcel {
            marker,
            ops: out.ops.len(),
            weight: 1 + commands / 4,
            sampled: std::mem::take(&mut out.sampled),
            observed,
            reports: std::mem::take(&mut out.reports),
        };
        match sent.map(|(marker, _)| marker).map(parcel) {
            Ok(parcel) => {
                device.lanes[out.lane].weight += parcel.weight;
                device.lanes[out.lane].parcels.push_back(parcel);
                self.seat.since_poll += 1;
                if device.times_launches && self.seat.since_poll >= POLL_GAP {
                    device.poll_due |= device.lanes.iter().any(|lane| lane.is_slow());
                }
                device.pump.stir(self.seat.streak >= BURST && self.shared.cores > 1);
            }
            Err(error) => state.lose(self.device, error),
        }
        let batched = self.progress.batched || out.batchable && out.ops.len() > 1;
        self.progress = Progress { any: true, batched, drained };
        out.ops.clear();
        out.waits.clear();
        out.sampled.clear();
        out.reports.clear();
        self.learn_from_spent(&mut state);
        state
    }

    /// Gives the parcel's marker and its number of commands. An error means that the device can no longer be used.
    fn enqueue(&mut self) -> Result<(Marker, usize)> {
        let (shared, driver) = (self.shared, &self.shared.port(self.device).driver);
        let Seat { lanes, out, .. } = &mut *self.seat;
        let lane = &mut *lanes[out.lane];
        let mark = if out.sampled.is_empty() && !shared.observer.is_on() { Mark::Done } else { Mark::Timed };
        // Fails the command alone, unless the device is lost.
        let absorb = |index: usize, error: Error| {
            if error.kind() == ErrorKind::DeviceLost {
                return Err(error);
            }
            shared.lock().fail(out.ops[index], error);
            Ok(())
        };
        out.waits.iter().try_for_each(|marker| lane.wait_for(*marker))?;

        let mut replay = None;
        if let Some(extra) = out.extra.as_mut().filter(|_| !out.skipped) {
            extra.resolve(&mut out.commands[0], Some(driver));
            replay = extra.replay.as_ref();
        }
        let (mut marker, mut commands) = (None, out.commands.len());
        // SAFETY (all three): the planner's edges keep conflicting operations apart, the waits above and the lane's own
        // order enforce those edges, and a block is released only after every operation on it has finished.
        if let Some(replay) = replay {
            commands = replay.commands();
            // SAFETY: see above.
            let sent = unsafe { replay.enqueue(lane, &out.commands[0].regions, mark) };
            out.reports.extend(lane.take_fault_report().map(|faults| Report { faults, ops: 0..1 }));
            marker = sent.map(Some).or_else(|e| absorb(0, e).map(|()| None))?;
        } else if commands > 1 && out.batchable {
            // SAFETY: see above.
            let sent = unsafe { lane.enqueue_batch(&out.commands, mark) };
            out.reports.extend(lane.take_fault_report().map(|faults| Report { faults, ops: 0..commands }));
            marker = sent?;
        }
        if marker.is_none() && replay.is_none() && !out.skipped {
            let mut troubled = false;
            // Sent singly, only the last launch of a batch would be timed.
            let mark = if commands > 1 { Mark::Done } else { mark };
            for (index, command) in out.commands.iter().enumerate() {
                if !(troubled && shared.lock().ops[out.ops[index]].failure.is_some()) {
                    // SAFETY: see above.
                    let sent = unsafe { lane.enqueue(command, (index + 1 == commands).then_some(mark)) };
                    out.reports.extend(lane.take_fault_report().map(|faults| Report { faults, ops: index..index + 1 }));
                    match sent {
                        Ok(last) => marker = last,
                        Err(error) => troubled = absorb(index, error).map(|()| true)?,
                    }
                }
            }
            if commands > 1 {
                out.sampled.clear();
            }
        }

        let marker = marker.map_or_else(|| bare_marker(lane).or_else(|_| bare_marker(lane)), Ok)?;
        // SAFETY: the marker was given to nobody.
        lane.flush().inspect_err(|_| unsafe { wait_and_release(&**driver, marker) })?;
        Ok((marker, commands))
    }

    /// Part of a parcel that could not be sent may run all the same, and must end before its memory is handed on.
    #[cold]
    fn wait_for_unmarked(&mut self) {
        let (driver, lane) = (self.driver(), &mut *self.seat.lanes[self.seat.out.lane]);
        if let Ok(marker) = bare_marker(lane) {
            drop(lane.flush());
            // SAFETY: the marker was given to nobody.
            unsafe { wait_and_release(driver, marker) };
        }
    }

    /// Asks the driver how far each lane has got. Lanes run in order, so a few markers of each tell nearly all.
    fn poll(&mut self, state: Locked<'a>) -> Locked<'a> {
        self.seat.since_poll = 0;
        let mut probes = SmallVec::<[(usize, SmallVec<[(u64, Marker); 4]>); MAX_LANES]>::new();
        for (index, lane) in
            state.devices[self.device].lanes.iter().enumerate().filter(|(_, lane)| !lane.parcels.is_empty())
        {
            let last = lane.parcels.len() - 1;
            let probe = |position: usize| (lane.retired + 1 + position as u64, lane.parcels[position].marker);
            let mut markers: SmallVec<_> = [0, last / 2, last - last / 8, last].map(probe).into();
            markers.dedup();
            probes.push((index, markers));
        }
        let (mut state, reached) = self.unlocked(state, |visit| {
            let furthest = |markers: &[(u64, Marker)]| -> Result<u64> {
                // Newest first: on CUDA a yes costs six times what a no does, and this way there is one at most.
                for (parcel, marker) in markers.iter().rev() {
                    if visit.driver().is_reached(*marker)? {
                        return Ok(*parcel);
                    }
                }
                Ok(0)
            };
            probes.iter().map(|(lane, markers)| (*lane, furthest(markers))).collect::<SmallVec<[_; MAX_LANES]>>()
        });
        for (lane, reached) in reached {
            self.progress.any |= !matches!(reached, Ok(0));
            match reached {
                Ok(parcel) => state.retire(self.device, lane, parcel),
                Err(error) => state.lose(self.device, error),
            }
        }
        state
    }

    fn release_spent(&mut self, mut state: Locked<'a>) -> Locked<'a> {
        state.take_spent(self.device, &mut self.seat.spent);
        if !self.seat.spent.is_empty() {
            (state, ()) = self.unlocked(state, Self::judge_spent);
            self.learn_from_spent(&mut state);
        }
        state
    }

    /// Reads the times of the sampled parcels, and releases all the markers.
    fn judge_spent(&mut self) {
        let driver = self.driver();
        for parcel in &self.seat.spent {
            let is_timed = !parcel.sampled.is_empty() || parcel.observed.is_some();
            let times = is_timed.then(|| driver.times(parcel.marker)).flatten();
            self.shared.observer.ran(parcel, &times);
            // A batch of honest launches stays far below its allowance, which leaves room for the cost of starting it.
            self.seat.verdicts.push(times.map(|times| times.end - times.start <= SHORT * (2 * parcel.ops as u32 - 1)));
            // SAFETY: the parcel is retired and its marker is not borrowed, and only the seat's holder polls or waits
            // for markers otherwise.
            unsafe { driver.release(parcel.marker) };
        }
    }

    fn learn_from_spent(&mut self, state: &mut State) {
        let paces = &mut state.devices[self.device].paces;
        for (parcel, short) in self.seat.spent.drain(..).zip(self.seat.verdicts.drain(..)) {
            match (parcel.ops, short) {
                (1, _) => parcel.sampled.iter().for_each(|shape| paces.record(*shape, short)),
                (_, Some(false)) => parcel.sampled.iter().for_each(|shape| paces.distrust(*shape)),
                _ => {}
            }
        }
    }

    /// Fails all the work of a lost device.
    #[cold]
    fn abandon(&mut self, state: Locked<'a>, error: &Error) -> Locked<'a> {
        let last = state.devices[self.device].lanes.iter().filter_map(|lane| Some(lane.parcels.back()?.marker));
        let last: Vec<Marker> = last.collect();
        // If the device still runs after all, its work must end before the memory is handed on.
        let (mut state, ()) =
            self.unlocked(state, |visit| last.into_iter().for_each(|marker| drop(visit.driver().wait(marker))));
        state.fail_all(self.device, error);
        self.progress.any = true;
        self.release_spent(state)
    }
}

fn bare_marker(lane: &mut dyn Lane) -> Result<Marker> {
    // SAFETY: the command has no regions.
    unsafe { crate::backend::enqueue_in_order(lane, &[Command::default()], Mark::Done) }
}

/// # Safety
/// The marker is not used again.
unsafe fn wait_and_release(driver: &dyn Driver, marker: Marker) {
    drop(driver.wait(marker));
    // SAFETY: the caller's promise.
    unsafe { driver.release(marker) }
}

impl Seat {
    /// `start` is when the submitting thread began to send a short launch, if that is what just happened.
    fn count_streak(&mut self, start: Option<Instant>) {
        let end = start.map(|_| Instant::now());
        let outruns =
            start.zip(end).zip(self.last_launch).is_some_and(|((start, end), last)| start - last < end - start);
        (self.streak, self.last_launch) = (if outruns { self.streak + 1 } else { 0 }, end);
    }
}

impl State {
    /// Notes the loss. The holder of the seat then fails the device's work, since it may be in the middle of sending some.
    #[cold]
    pub(super) fn lose(&mut self, device: usize, cause: Error) {
        self.any_device_lost = true;
        self.devices[device].lost.get_or_insert_with(|| match cause.kind() {
            ErrorKind::DeviceLost => cause,
            _ => Error::new(ErrorKind::DeviceLost, format!("the device can no longer be used: {cause}")),
        });
    }

    /// Fails and finishes the device's operations, and those that this makes ready.
    #[cold]
    fn fail_all(&mut self, device: usize, error: &Error) {
        while self.devices[device].has_work() {
            let mut ops = self.devices[device].abandon();
            ops.sort_unstable_by_key(|op| self.ops[*op].sequence);
            for op in ops {
                self.fail(op, error.clone());
                let command = std::mem::take(&mut self.ops[op].job.command);
                self.effects.garbage.push(command);
                self.finish(op);
            }
        }
    }

    fn take_spent(&mut self, device: usize, into: &mut Vec<Parcel>) {
        let device = &mut self.devices[device];
        into.extend(device.spent.extract_if(.., |parcel| !device.borrowed.contains(&parcel.marker)));
    }
}
