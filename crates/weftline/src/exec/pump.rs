//! A device's own thread, and when it is awake.
//!
//! It asks the driver what has finished: rarely while nothing depends on the answer, closely while something does, and
//! not at all once the device has been idle for a moment. During a burst of launches it does all the sending.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::issue::Role;
use super::lanes::DeviceState;
use super::state::Effects;
use super::sync::{self, thread};
use super::{Port, Shared};

/// How long it stays in charge of sending after the last batch.
const BURST_LINGER: Duration = sync::linger(500);
/// How long it lets a backlog form after a batch that took all there was, unless a thread starts to wait. Small batches
/// cost the driver more, and taking the lock for them slows the submitting thread.
const GATHER: Duration = Duration::from_micros(30);
/// While it has launches to send, it asks what has finished no more often than this.
const BURST_POLL: Duration = Duration::from_micros(100);
/// How long it spins for an end that something waits for.
const GPU_SPIN: Duration = Duration::from_millis(1);
/// On a CPU device that takes time from the kernels, so it counts from the last send, not from each end of a backlog.
const CPU_SPIN: Duration = Duration::from_micros(30);
/// Between two looks while it spins.
const SPIN_STEP: Duration = Duration::from_micros(2);
/// After spinning it naps for a sixteenth of the time that it has waited, up to this.
const LONGEST_NAP: Duration = Duration::from_millis(1);
const LAZY_TICK: Duration = Duration::from_millis(4);
/// It keeps ticking for this long, because waking it would cost a short round trip more than the ticks do.
const LAZY_LINGER: Duration = sync::linger(40_000);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
enum Attention {
    #[default]
    Asleep,
    Ticking,
    Napping,
    /// It looks again before it sleeps.
    Awake,
}

#[derive(Default)]
pub(super) struct Pump {
    thread: Option<thread::Thread>,
    attention: Attention,
    /// A parcel was sent since it last looked.
    stirred: bool,
    /// A submitting thread has seen a burst begin, and goes on sending until the pump is in charge.
    invited: bool,
    /// Other threads leave the sending to it.
    pub in_charge: bool,
}

impl Pump {
    pub fn is_started(&self) -> bool {
        self.thread.is_some()
    }

    pub fn start(&mut self, thread: thread::Thread) {
        self.thread = Some(thread);
    }

    pub fn stir(&mut self, burst: bool) {
        self.stirred = true;
        self.invited |= burst && !self.in_charge;
    }

    /// The thread to unpark, unless it is awake.
    pub fn rouse(&mut self) -> Option<thread::Thread> {
        self.thread
            .as_ref()
            .filter(|_| std::mem::replace(&mut self.attention, Attention::Awake) != Attention::Awake)
            .cloned()
    }
}

impl DeviceState {
    /// Makes sure that some thread will see to the device's work. True means that the calling thread is to.
    #[inline]
    pub(super) fn find_thread(&mut self, port: &Port, role: Role, urgent: bool, effects: &mut Effects) -> bool {
        // Whoever has the seat comes back through here.
        if self.seat.is_none() || !self.has_work() && self.spent.is_empty() {
            return false;
        }
        let can_send = self.can_send();
        let may_drive = role != Role::Bystander && !self.pump.in_charge || !self.pump.is_started();
        if may_drive && (can_send || self.poll_due && self.is_busy()) {
            return true;
        }
        port.work.set(can_send);
        let watched = self.is_busy() && (urgent || self.has_parked());
        let needed = match () {
            () if can_send || self.pump.invited || watched && self.pump.stirred => Attention::Awake,
            () if watched => Attention::Napping,
            () => Attention::Ticking,
        };
        if needed > self.pump.attention {
            effects.threads.extend(self.pump.rouse());
        }
        false
    }
}

impl Shared {
    pub(super) fn pump(self: &Arc<Self>, index: usize) {
        let port = self.port(index);
        let is_cpu = port.driver.description().is_cpu;
        let [mut last_progress, mut last_sent, mut last_batch] = [Instant::now(); 3];
        let (mut role, mut last_poll) = (Role::Watcher, Instant::now());
        loop {
            let progress = self.drive(index, role);
            if progress.drained && role != Role::Watcher {
                sync::spin_until(GATHER, || port.hurry.is_raised());
            }
            port.hurry.set(false);
            let now = Instant::now();
            if role != (Role::Batcher { polls: false }) {
                last_poll = now;
            }
            let mut state = self.lock();
            if state.is_over() {
                return;
            }
            let (urgent, device) = (state.urgency > 0 || state.shutting_down, &mut state.devices[index]);
            let (can_send, watched) = (device.can_send(), device.is_busy() && (urgent || device.has_parked()));
            let (has_work, pump) = (device.has_work() || !device.spent.is_empty(), &mut device.pump);
            if std::mem::take(&mut pump.stirred) {
                (last_progress, last_sent) = (now, now);
            } else if progress.any {
                last_progress = now;
            }
            // Round trips never batch, and are quicker sent by their own thread.
            if std::mem::take(&mut pump.invited) || progress.batched {
                (pump.in_charge, last_batch) = (true, now);
            }
            pump.in_charge &= can_send || now - last_batch < BURST_LINGER;

            let idle = now - last_progress;
            let spins = if is_cpu { now - last_sent < CPU_SPIN } else { idle < GPU_SPIN };
            let attention = match () {
                () if (can_send || watched) && spins || pump.in_charge && idle < GPU_SPIN => Attention::Awake,
                () if can_send || watched => Attention::Napping,
                () if has_work || idle < LAZY_LINGER => Attention::Ticking,
                () => Attention::Asleep,
            };
            pump.attention = attention;
            pump.in_charge &= attention == Attention::Awake;
            let polls = watched && !can_send || now - last_poll >= BURST_POLL;
            role = if pump.in_charge { Role::Batcher { polls } } else { Role::Watcher };
            // While another thread has the seat there is nothing to spin for.
            port.work.set(can_send && device.seat.is_some());
            drop(state);
            match attention {
                Attention::Awake => _ = sync::spin_until(SPIN_STEP, || port.work.is_raised()),
                Attention::Napping => sync::nap((idle / 16).min(LONGEST_NAP)),
                Attention::Ticking => sync::nap(LAZY_TICK),
                Attention::Asleep => thread::park(),
            }
        }
    }
}
