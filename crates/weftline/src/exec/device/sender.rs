//! Calling a device's driver: sending batches and asking about their markers.
//!
//! Only one thread may use a device's lanes at a time. It takes the [`Sender`] out of the device's state for a *visit*, and
//! lets go of the executor's lock around each call of the driver. A thread that finds the sender gone does nothing, since
//! its holder will look for more work before putting it back.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::poller::{self, Progress};
use super::scheduler::{Batch, MAX_LANES, Outgoing, Probes, Report};
use crate::backend::{Command, Driver, Lane, Mark, Marker};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::exit::drain_at_exit;
use crate::exec::graph::Position;
use crate::exec::shared::{Locked, Shared};
use crate::exec::site::DeviceId;
use crate::exec::task_context::inside_task;
use crate::exec::tuning::{BATCHES_PER_VISIT, BURST_LAUNCHES, BURST_LINGER, POLLS_PER_VISIT, SHORT_ON_DEVICE};

/// What a thread that is leaving the executor's lock will do for the devices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::exec) enum Duty {
    /// Nothing, since it has a sender already or must not get stuck in a driver; unless a device has no poller yet.
    None,
    /// It sends what is ready, and polls if that has been requested.
    Send,
    /// The same for a thread that has just submitted, whose pace shows whether a burst has begun.
    Submit,
    /// The same for a thread that is about to wait, perhaps for something else. It sends only what cannot keep it long.
    SendQuick,
    /// It sends, and polls in any case.
    SendAndPoll,
    /// It is the poller during a burst, which stops at a batch that takes all there is, so that the next can grow.
    Burst { polls: bool },
}

/// A device's lanes, and the scratch space for using them.
#[derive(Default)]
pub(super) struct Sender {
    /// Empty until the device's first use.
    lanes: Vec<Box<dyn Lane>>,
    out: Outgoing,
    /// Batches whose markers are being released.
    retired: Vec<Batch>,
    /// For each of those, whether it was short, if it was timed.
    were_short: Vec<Option<bool>>,
    burst: BurstDetector,
}

/// Notices when short launches are submitted faster than the driver takes them.
#[derive(Default)]
struct BurstDetector {
    /// When the last short launch was sent, and whether nothing else has been since.
    last: Option<(Instant, bool)>,
    /// Launches that came sooner than the driver took over them, since the last long pause. Reads in between do not count
    /// against them, so a loop of a few launches and a read becomes a burst too.
    outrunning: u32,
}

impl BurstDetector {
    /// Notes a batch. `sending` is when the driver was at it, if it was of short launches and sent by their own submitter.
    fn note(&mut self, sending: Option<(Instant, Instant)>) {
        let Some((start, end)) = sending else { return self.last = self.last.map(|(end, _)| (end, false)) };
        self.outrunning = match self.last {
            Some((last, true)) if start - last < end - start => self.outrunning + 1,
            Some((last, _)) if start - last < BURST_LINGER => self.outrunning,
            _ => 0,
        };
        self.last = Some((end, true));
    }

    /// Whether a burst has begun. If so, the count starts afresh.
    fn take_burst(&mut self) -> bool {
        let is_burst = self.outrunning >= BURST_LAUNCHES;
        self.outrunning *= u32::from(!is_burst);
        is_burst
    }
}

/// Takes the device's sender, unless another thread has it, and does what is due.
pub(in crate::exec) fn serve(shared: &Arc<Shared>, device: DeviceId, duty: Duty) -> Progress {
    let mut state = shared.lock();
    let Some(mut sender) = state.device_mut(device).sender.take() else { return Progress::default() };
    // Whatever work there is has a thread now, so a poller that is about to come for it need not.
    shared.ports()[device].signals.work.set(false);
    if matches!(duty, Duty::SendAndPoll | Duty::Burst { polls: true }) {
        state.device_mut(device).request_poll();
    }
    let mut visit = Visit { shared, device, sender: &mut sender, duty, progress: Progress::default() };
    // Native tasks, wakers and destructors run during a visit. If they waited for this device, nothing could send to it.
    let mut state = inside_task(|| visit.run(state));
    let progress = visit.progress;
    state.device_mut(device).sender = Some(sender);
    shared.unlock(state, Duty::None).run();
    progress
}

struct Visit<'a, 's> {
    shared: &'a Arc<Shared>,
    device: DeviceId,
    sender: &'s mut Sender,
    duty: Duty,
    progress: Progress,
}

impl<'a> Visit<'a, '_> {
    fn driver(&self) -> &'a Arc<dyn Driver> {
        &self.shared.ports()[self.device].driver
    }

    /// Runs `calls` without the lock.
    #[inline]
    fn unlocked<R>(&mut self, state: Locked<'a>, calls: impl FnOnce(&mut Self) -> R) -> (Locked<'a>, R) {
        self.shared.unlock(state, Duty::None).run();
        let result = calls(self);
        (self.shared.lock(), result)
    }

    fn run(&mut self, mut state: Locked<'a>) -> Locked<'a> {
        if self.sender.lanes.is_empty() && state.devices()[self.device].can_send() {
            state = self.open(state);
        }
        let (mut batches, mut polls) = (0, 0);
        loop {
            if let Some(error) = state.devices()[self.device].loss().cloned() {
                return self.abandon(state, &error);
            }
            let may_send =
                batches < BATCHES_PER_VISIT && (self.duty != Duty::SendQuick || state.is_next_quick(self.device));
            if may_send && state.next_batch(self.device, &mut self.sender.out) {
                state = self.send(state);
                let stops = self.progress.took_all && matches!(self.duty, Duty::Burst { .. });
                batches = if stops { BATCHES_PER_VISIT } else { batches + 1 };
            } else if polls < POLLS_PER_VISIT && state.device_mut(self.device).scheduler.take_poll_request() {
                state = self.poll(state);
                polls += 1;
            } else if polls > 0 || self.duty == Duty::SendAndPoll {
                return self.release_retired(state);
            } else {
                return state;
            }
        }
    }

    /// Makes the lanes and the poller, on the device's first use. If that fails, so does the work that is ready.
    #[cold]
    fn open(&mut self, state: Locked<'a>) -> Locked<'a> {
        let (shared, id, device) = (self.shared, self.device, &state.devices()[self.device]);
        let (count, has_poller) = (device.scheduler.lane_count(), device.poller.is_started());
        let timed = device.times_launches() || shared.observer().is_on();
        let _waiting = shared.observer().driver_call(state.graph(), id, device.scheduler.first_ready());
        let (mut state, opened) = self.unlocked(state, |visit| {
            let lanes = (0..count).map(|_| visit.driver().new_lane(timed)).collect::<Result<Vec<_>>>()?;
            if !has_poller {
                poller::start(shared, id)?;
            }
            drain_at_exit(shared);
            Ok(lanes)
        });
        match opened {
            Ok(lanes) => self.sender.lanes = lanes,
            Err::<_, Error>(error) if error.kind() == ErrorKind::DeviceLost => state.lose(id, error),
            Err(error) => state.fail_all(id, &error),
        }
        state
    }

    /// Sends the batch that was just formed.
    fn send(&mut self, mut state: Locked<'a>) -> Locked<'a> {
        let (observer, out, device) = (self.shared.observer(), &self.sender.out, &state.devices()[self.device]);
        let observed = observer.is_on().then(|| observer.sent(state.graph(), out, device.scheduler.lane_count()));
        let _waiting = observer.driver_call(state.graph(), self.device, out.ops.first().copied());
        let took_all = out.is_short_launches && !device.can_send();
        state.device_mut(self.device).take_retired(&mut self.sender.retired);
        let (mut state, sent) = self.unlocked(state, |visit| {
            let start = (visit.duty == Duty::Submit && visit.sender.out.is_short_launches).then(Instant::now);
            visit.sender.out.unbox(visit.shared.optimisations().prefetch);
            let sent = visit.enqueue().inspect_err(|_| visit.wait_for_unmarked());
            visit.sender.out.commands.clear();
            visit.sender.out.extra = None;
            visit.release_markers();
            visit.sender.burst.note(start.map(|start| (start, Instant::now())));
            sent
        });

        let (out, device) = (&mut self.sender.out, state.device_mut(self.device));
        match sent {
            Ok((marker, commands)) => {
                device.scheduler.note_sent(out.lane, out.in_flight(marker, commands, observed));
                // With one core, the poller could send only by taking it from the submitting thread.
                device.poller.note_sent(self.sender.burst.take_burst() && self.shared.cores() > 1);
            }
            Err(error) => state.lose(self.device, error),
        }
        let is_batch = out.is_short_launches && out.ops.len() > 1;
        if is_batch && matches!(self.duty, Duty::Send | Duty::SendQuick | Duty::Submit) {
            state.device_mut(self.device).poller.note_batched();
        }
        let batched = self.progress.batched || is_batch;
        self.progress = Progress { any: true, batched, took_all };
        out.clear();
        self.learn_durations(&mut state);
        state
    }

    /// Gives the batch's marker and its number of commands. An error means that the device can no longer be used.
    fn enqueue(&mut self) -> Result<(Marker, usize)> {
        let (shared, driver) = (self.shared, self.driver());
        let Sender { lanes, out, .. } = &mut *self.sender;
        let lane = &mut *lanes[out.lane];
        let mark = if out.sampled.is_empty() && !shared.observer().is_on() { Mark::Done } else { Mark::Timed };
        // Fails the one operation, unless the device is lost.
        let refuse = |index: usize, error: Error| {
            if error.kind() == ErrorKind::DeviceLost {
                return Err(error);
            }
            shared.lock().fail(out.ops[index], error);
            Ok(())
        };
        let mut keep_report = |lane: &mut dyn Lane, ops| {
            out.reports.extend(lane.take_fault_report().map(|faults| Report { faults, ops }));
        };
        // SAFETY: only the sender's holder releases markers, and these were in flight when it formed the batch.
        out.waits.iter().try_for_each(|marker| unsafe { lane.wait_for(*marker) })?;

        let mut replay = None;
        if let Some(extra) = out.extra.as_mut().filter(|_| !out.is_skipped) {
            extra.resolve(&mut out.commands[0], Some((driver, shared.copier())));
            replay = extra.replay.as_ref();
        }
        let (mut marker, mut commands) = (None, out.commands.len());
        // SAFETY (all four): the planner's edges keep conflicting operations apart, the waits above and the lane's own
        // order enforce those edges, and a block is released only after every operation on it has finished.
        if let Some(replay) = replay {
            commands = replay.commands();
            // SAFETY: see above.
            let sent = unsafe { replay.enqueue(lane, &out.commands[0].regions, mark) };
            keep_report(lane, 0..1);
            marker = sent.map(Some).or_else(|error| refuse(0, error).map(|()| None))?;
        } else if commands > 1 && out.is_short_launches {
            // SAFETY: see above.
            let sent = unsafe { lane.enqueue_batch(&out.commands, mark) };
            keep_report(lane, 0..commands);
            marker = sent?;
        }
        if marker.is_none() && replay.is_none() && !out.is_skipped {
            let mut any_refused = false;
            // Sent one by one, only the last of several commands would be timed.
            let mark = if commands > 1 { Mark::Done } else { mark };
            for (index, command) in out.commands.iter().enumerate() {
                // A refusal may have poisoned later operations of this same batch.
                if !(any_refused && shared.lock().graph().failure(out.ops[index]).is_some()) {
                    // SAFETY: see above.
                    let sent = unsafe { lane.enqueue(command, (index + 1 == commands).then_some(mark)) };
                    keep_report(lane, index..index + 1);
                    match sent {
                        Ok(last) => marker = last,
                        Err(error) => any_refused = refuse(index, error).map(|()| true)?,
                    }
                }
            }
            if commands > 1 {
                out.sampled.clear();
            }
        }

        // Without a marker the device counts as lost, so a refusal of one is worth a second try.
        let marker = marker.map_or_else(|| bare_marker(lane).or_else(|_| bare_marker(lane)), Ok)?;
        // SAFETY: the marker was given to nobody.
        lane.flush().inspect_err(|_| unsafe { wait_and_release(&**driver, marker) })?;
        Ok((marker, commands))
    }

    /// Part of a batch that could not be sent may run all the same, and must end before its memory is handed on.
    #[cold]
    fn wait_for_unmarked(&mut self) {
        let (driver, lane) = (self.driver(), &mut *self.sender.lanes[self.sender.out.lane]);
        if let Ok(marker) = bare_marker(lane) {
            drop(lane.flush());
            // SAFETY: the marker was given to nobody.
            unsafe { wait_and_release(&**driver, marker) };
        }
    }

    /// Asks the driver how far each lane has got, and retires what is done.
    fn poll(&mut self, mut state: Locked<'a>) -> Locked<'a> {
        let probes = state.device_mut(self.device).scheduler.probes();
        let (mut state, answers) = self.unlocked(state, |visit| {
            let furthest = |probes: &Probes| -> Result<Option<Position>> {
                // Newest first: on CUDA a yes costs six times what a no does, and this way there is one at most.
                for (position, marker) in probes.iter().rev() {
                    // SAFETY: only the sender's holder releases markers, and these were in flight when the poll began.
                    if unsafe { visit.driver().is_reached(*marker) }? {
                        return Ok(Some(*position));
                    }
                }
                Ok(None)
            };
            probes.iter().filter_map(|probes| furthest(probes).transpose()).collect::<SmallVec<[_; MAX_LANES]>>()
        });
        self.progress.any |= !answers.is_empty();
        for answer in answers {
            match answer {
                // SAFETY: the driver has just said so.
                Ok(reached) => unsafe { state.retire(self.device, reached) },
                Err(error) => state.lose(self.device, error),
            }
        }
        state
    }

    fn release_retired(&mut self, mut state: Locked<'a>) -> Locked<'a> {
        state.device_mut(self.device).take_retired(&mut self.sender.retired);
        if !self.sender.retired.is_empty() {
            (state, ()) = self.unlocked(state, Self::release_markers);
            self.learn_durations(&mut state);
        }
        state
    }

    /// Reads the times of the retired batches that were timed, and releases all their markers.
    fn release_markers(&mut self) {
        let driver = self.driver();
        for batch in &self.sender.retired {
            if let Some(observed) = &batch.observed {
                // SAFETY: the marker is released only below.
                self.shared.observer().ran(observed, batch.ops, &unsafe { driver.times(batch.marker) });
            }
            // SAFETY: the same.
            let duration = (!batch.sampled.is_empty()).then(|| unsafe { driver.duration(batch.marker) }).flatten();
            // Each launch after the first is allowed twice the time, so that the gaps between them raise no false alarm.
            let allowed = SHORT_ON_DEVICE * (2 * batch.ops as u32 - 1);
            self.sender.were_short.push(duration.map(|duration| duration <= allowed));
            // SAFETY: the batch is retired and its marker is not borrowed. Otherwise only the sender's holder uses markers.
            unsafe { driver.release(batch.marker) };
        }
    }

    fn learn_durations(&mut self, state: &mut Locked<'a>) {
        if self.sender.retired.is_empty() {
            return;
        }
        let scheduler = &mut state.device_mut(self.device).scheduler;
        for (batch, was_short) in self.sender.retired.drain(..).zip(self.sender.were_short.drain(..)) {
            scheduler.learn(&batch, was_short);
        }
    }

    /// Fails all the work of a lost device.
    #[cold]
    fn abandon(&mut self, state: Locked<'a>, error: &Error) -> Locked<'a> {
        let last = state.devices()[self.device].scheduler.last_markers();
        // If the device still runs after all, its work must end before the memory is handed on.
        let (mut state, ()) =
// SAFETY: only the sender's holder releases markers.
            self.unlocked(state, |visit| last.into_iter().for_each(|marker| drop(unsafe { visit.driver().wait(marker) })));
        state.fail_all(self.device, error);
        self.progress.any = true;
        self.release_retired(state)
    }
}

fn bare_marker(lane: &mut dyn Lane) -> Result<Marker> {
    // SAFETY: the command has no regions.
    unsafe { crate::backend::enqueue_in_order(lane, &[Command::default()], Mark::Done) }
}

/// # Safety
/// The marker is the driver's, and is not used again.
unsafe fn wait_and_release(driver: &dyn Driver, marker: Marker) {
    // SAFETY: the caller's promise.
    drop(unsafe { driver.wait(marker) });
    // SAFETY: the caller's promise.
    unsafe { driver.release(marker) }
}
