//! A device's own thread, and when it is awake.
//!
//! It asks the driver what has finished: rarely while nothing depends on the answer, closely while something does, and
//! not at all once the device has been idle for a moment. During a *burst*, when short launches come faster than the
//! driver takes them, it does all the sending. The submitting thread then only adds to the graph, so a backlog forms, which
//! goes out in batches.
//!
//! On a CPU device, a second busy thread would take a core from the kernels. There the poller only *stands by* during a
//! burst: the submitting thread collects some batches and sends them itself, and the poller sends what that leaves behind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sender::{Duty, serve};
use crate::error::Result;
use crate::exec::shared::Shared;
use crate::exec::site::DeviceId;
use crate::exec::sync::{self, Signals, thread};
use crate::exec::tuning::{
    BATCH_DELAY, BURST_LINGER, BURST_POLL_INTERVAL, FIRST_BATCH_DELAY, IDLE_TICK, LONGEST_NAP, NAP_FRACTION,
    POLLER_LINGER, POLLER_SPIN_ON_CPU, POLLER_SPIN_ON_GPU, POLLER_SPIN_STEP, STANDBY_LAUNCHES, STANDBY_TICK,
};
use crate::optimisations::Optimisations;

/// How soon the poller will look at its device again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Attention {
    /// Not until it is woken.
    Asleep,
    /// After [`IDLE_TICK`].
    Ticking,
    /// After [`STANDBY_TICK`].
    StandingBy,
    /// After a fraction of the time that it has waited so far.
    Napping,
    /// At once.
    Awake,
}

/// What a visit to the driver got done.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::exec) struct Progress {
    /// Something was sent, or found to be done.
    pub(super) any: bool,
    /// Several short launches went in one batch.
    pub(super) batched: bool,
    /// The last batch was of short launches, and took all that there were.
    pub(super) took_all: bool,
}

/// What the device needs, as the poller finds it after a visit.
#[derive(Debug, Clone, Copy, Default)]
struct Needs {
    can_send: bool,
    /// Something waits for an end on it.
    is_watched: bool,
    /// Something waits for an end on any device, or on the host.
    is_end_awaited: bool,
    /// The batches of a burst are still in flight.
    runs_batches: bool,
    /// It has unfinished operations, or markers to release.
    has_work: bool,
}

pub(super) struct Poller {
    thread: Option<thread::Thread>,
    attention: Attention,
    /// A batch was sent since it last looked.
    has_new_batch: bool,
    /// A submitting thread has seen a burst begin since it last looked.
    is_burst_reported: bool,
    /// During a burst, another thread has sent several launches together since it last looked.
    has_others_batch: bool,
    /// It has taken over, so other threads leave the sending to it.
    is_sending: bool,
    /// While it stands by, the submissions since a batch was last sent.
    collected: usize,
    /// What it does at its next visit.
    duty: Duty,
    /// When it last saw each of these, as times since it started.
    last_progress: Duration,
    last_sent: Duration,
    last_batched: Duration,
    last_poll: Duration,
    is_cpu: bool,
    optimisations: Optimisations,
}

impl Poller {
    pub fn new(is_cpu: bool, optimisations: Optimisations) -> Self {
        Self {
            thread: None,
            attention: Attention::Asleep,
            has_new_batch: false,
            is_burst_reported: false,
            has_others_batch: false,
            is_sending: false,
            collected: 0,
            duty: Duty::SendAndPoll,
            last_progress: Duration::ZERO,
            last_sent: Duration::ZERO,
            last_batched: Duration::ZERO,
            last_poll: Duration::ZERO,
            is_cpu,
            optimisations,
        }
    }

    #[inline]
    pub fn is_started(&self) -> bool {
        self.thread.is_some()
    }

    #[inline]
    pub fn is_sending(&self) -> bool {
        self.is_sending
    }

    pub fn is_sending_to_gpu(&self) -> bool {
        self.is_sending && !self.is_cpu
    }

    #[inline]
    pub fn is_standing_by(&self) -> bool {
        self.is_sending && self.is_cpu && self.optimisations.standby
    }

    /// Whether a thread with this duty may call the driver now, or is to leave that to the poller.
    #[inline]
    pub fn lets_serve(&mut self, duty: Duty, can_send: bool) -> bool {
        match duty {
            _ if !self.is_started() => true,
            Duty::None => false,
            Duty::Submit if self.is_standing_by() => {
                self.collected += usize::from(can_send);
                self.collected >= STANDBY_LAUNCHES
            }
            _ => !self.is_sending || self.is_standing_by(),
        }
    }

    /// What has been collected is to go out with the submission that is being added.
    pub fn stop_collecting(&mut self) {
        self.collected = STANDBY_LAUNCHES;
    }

    /// Some thread has sent a batch, perhaps as part of a burst.
    pub fn note_sent(&mut self, is_burst: bool) {
        (self.has_new_batch, self.collected) = (true, 0);
        if is_burst && !self.is_sending && self.optimisations.offload {
            // Launches collect while it wakes, which takes as long as submitting a hundred.
            (self.is_burst_reported, self.is_sending) = (true, true);
        }
    }

    /// Another thread has sent several launches together, which keeps a burst going.
    pub fn note_batched(&mut self) {
        self.has_others_batch |= self.is_sending;
    }

    /// Whether it has to be woken, for a device that has work and these needs.
    #[inline]
    pub fn is_too_idle(&self, can_send: bool, is_watched: bool) -> bool {
        let needed = match () {
            () if can_send || self.is_burst_reported || is_watched && self.has_new_batch => Attention::Awake,
            () if is_watched => Attention::Napping,
            () => Attention::Ticking,
        };
        needed > self.attention
    }

    /// The thread to unpark, unless it is awake.
    pub fn wake(&mut self) -> Option<thread::Thread> {
        let thread = self.thread.as_ref()?;
        (std::mem::replace(&mut self.attention, Attention::Awake) != Attention::Awake).then(|| thread.clone())
    }

    /// Decides, after a visit, how soon the next is and what it does.
    fn plan_next_visit(&mut self, now: Duration, progress: Progress, needs: Needs) {
        let Needs { can_send, is_watched, is_end_awaited, runs_batches, has_work } = needs;
        if self.duty != (Duty::Burst { polls: false }) {
            self.last_poll = now;
        }
        if std::mem::take(&mut self.has_new_batch) {
            (self.last_progress, self.last_sent) = (now, now);
        } else if progress.any {
            self.last_progress = now;
        }
        // A burst lasts while batches form or run. Round trips form none, and are quicker if their own thread sends them.
        let batched = std::mem::take(&mut self.has_others_batch)
            || progress.batched
            || self.is_sending && runs_batches && !self.is_cpu;
        if std::mem::take(&mut self.is_burst_reported) || batched && self.optimisations.offload {
            (self.is_sending, self.last_batched) = (true, now);
        }
        self.is_sending &= can_send || now - self.last_batched < BURST_LINGER;

        let idle = now - self.last_progress;
        let may_spin = if self.is_cpu { now - self.last_sent < POLLER_SPIN_ON_CPU } else { idle < POLLER_SPIN_ON_GPU };
        let has_backlog = can_send && (is_end_awaited || progress.any && !progress.took_all);
        self.attention = match () {
            () if self.is_standing_by() && !is_watched && !has_backlog => Attention::StandingBy,
            () if (can_send || is_watched) && may_spin && self.optimisations.poller_spin => Attention::Awake,
            () if self.is_sending && idle < POLLER_SPIN_ON_GPU => Attention::Awake,
            () if can_send || is_watched => Attention::Napping,
            () if has_work || idle < POLLER_LINGER && self.optimisations.poller_linger => Attention::Ticking,
            () => Attention::Asleep,
        };
        self.is_sending &= matches!(self.attention, Attention::Awake | Attention::StandingBy);
        let polls = is_watched && !can_send || now - self.last_poll >= BURST_POLL_INTERVAL;
        self.duty = if self.is_sending { Duty::Burst { polls } } else { Duty::SendAndPoll };
    }
}

pub(super) fn start(shared: &Arc<Shared>, device: DeviceId) -> Result<()> {
    let thread = shared.spawn(format!("weftline-poll{}", device.number()), move |shared| run(shared, device))?;
    shared.lock().device_mut(device).poller.thread = Some(thread);
    Ok(())
}

/// Spins, away from the lock, until work has lain for [`FIRST_BATCH_DELAY`], a thread needs the poller, or a poll is due.
fn await_work_that_nobody_takes(signals: &Signals) {
    let (start, is_wanted) = (Instant::now(), || signals.waiter.is_raised());
    while sync::spin_until(BURST_POLL_INTERVAL, || signals.work.is_raised() || is_wanted())
        && sync::spin_until(FIRST_BATCH_DELAY, || !signals.work.is_raised() || is_wanted())
        && !is_wanted()
        && start.elapsed() < BURST_LINGER / 2
    {}
}

fn run(shared: &Arc<Shared>, id: DeviceId) {
    let (signals, started, mut duty) = (&shared.ports()[id].signals, Instant::now(), Duty::SendAndPoll);
    let mut attention = Attention::Awake;
    loop {
        // While the submitting thread goes on sending, the launches that it has collected are left to it.
        let is_needed = attention != Attention::StandingBy || !shared.lock().devices()[id].poller.has_others_batch;
        let progress = if is_needed { serve(shared, id, duty) } else { Progress::default() };
        if progress.took_all
            && attention == Attention::Awake
            && matches!(duty, Duty::Burst { .. })
            && shared.optimisations().batch_delay
        {
            sync::spin_until(BATCH_DELAY, || signals.waiter.is_raised());
        }
        signals.waiter.set(false);

        let (now, mut state) = (started.elapsed(), shared.lock());
        if state.is_over() {
            return;
        }
        let is_end_awaited = state.is_end_awaited() || state.is_shutting_down();
        let device = state.device_mut(id);
        let needs = Needs {
            can_send: device.can_send(),
            is_watched: device.is_watched(is_end_awaited),
            is_end_awaited,
            runs_batches: device.scheduler.runs_batches(),
            has_work: device.scheduler.has_work() || device.has_retired(),
        };
        device.poller.plan_next_visit(now, progress, needs);
        // If another thread has the sender, it will send this work too.
        signals.work.set(needs.can_send && device.sender.is_some());
        let idle = now - device.poller.last_progress;
        (attention, duty) = (device.poller.attention, device.poller.duty);
        drop(state);

        let is_between_bursts = matches!(duty, Duty::Burst { .. }) && !needs.can_send && !needs.is_watched;
        match attention {
            Attention::Awake if is_between_bursts && shared.optimisations().waiter_sends => {
                await_work_that_nobody_takes(signals);
            }
            Attention::Awake => _ = sync::spin_until(POLLER_SPIN_STEP, || signals.work.is_raised()),
            Attention::Napping => sync::nap((idle / NAP_FRACTION).min(LONGEST_NAP)),
            Attention::StandingBy => sync::nap(STANDBY_TICK),
            Attention::Ticking => sync::nap(IDLE_TICK),
            Attention::Asleep => thread::park(),
        }
    }
}

#[cfg(all(test, not(weftline_shuttle)))]
mod tests {
    use super::*;

    const NOTHING: Progress = Progress { any: false, batched: false, took_all: false };
    const BATCHED: Progress = Progress { any: true, batched: true, took_all: true };
    const IDLE: Needs =
        Needs { can_send: false, is_watched: false, is_end_awaited: false, runs_batches: false, has_work: false };
    const BUSY: Needs = Needs { has_work: true, ..IDLE };
    const WATCHED: Needs = Needs { is_watched: true, is_end_awaited: true, ..BUSY };

    /// A poller just after a batch was sent.
    fn poller(is_cpu: bool, is_burst: bool, optimisations: Optimisations) -> Poller {
        let mut poller = Poller::new(is_cpu, optimisations);
        poller.note_sent(is_burst);
        poller.plan_next_visit(Duration::ZERO, NOTHING, BUSY);
        poller
    }

    fn attention(poller: &mut Poller, now: Duration, progress: Progress, needs: Needs) -> Attention {
        poller.plan_next_visit(now, progress, needs);
        poller.attention
    }

    #[test]
    fn it_ticks_while_nothing_waits_and_sleeps_only_once_the_device_has_long_been_idle() {
        let poller = &mut poller(false, false, Optimisations::ALL);
        assert_eq!(attention(poller, POLLER_LINGER / 2, NOTHING, IDLE), Attention::Ticking);
        assert_eq!(attention(poller, POLLER_LINGER, NOTHING, BUSY), Attention::Ticking);
        assert!(
            !poller.is_too_idle(false, false) && poller.is_too_idle(false, true) && poller.is_too_idle(true, false)
        );
        assert_eq!(attention(poller, POLLER_LINGER, NOTHING, IDLE), Attention::Asleep);
        assert!(poller.is_too_idle(false, false));
    }

    #[test]
    fn it_spins_for_an_awaited_end_and_then_naps_and_only_on_a_gpu_does_each_end_renew_that() {
        for (is_cpu, spin, after_an_end) in
            [(false, POLLER_SPIN_ON_GPU, Attention::Awake), (true, POLLER_SPIN_ON_CPU, Attention::Napping)]
        {
            let poller = &mut poller(is_cpu, false, Optimisations::ALL);
            assert_eq!(attention(poller, spin / 2, NOTHING, WATCHED), Attention::Awake);
            assert_eq!(attention(poller, spin, NOTHING, WATCHED), Attention::Napping);
            assert_eq!(attention(poller, spin, Progress { any: true, ..NOTHING }, WATCHED), after_an_end);
        }
    }

    #[test]
    fn it_sends_during_a_burst_and_hands_back_when_batches_stop_forming() {
        let poller = &mut poller(false, true, Optimisations::ALL);
        assert_eq!((poller.attention, poller.duty), (Attention::Awake, Duty::Burst { polls: false }));
        poller.plan_next_visit(BURST_LINGER, BATCHED, BUSY);
        assert_eq!(poller.duty, Duty::Burst { polls: true });
        poller.plan_next_visit(BURST_LINGER * 2, Progress { batched: false, ..BATCHED }, BUSY);
        assert!(!poller.is_sending() && poller.duty == Duty::SendAndPoll);
    }

    #[test]
    fn a_burst_begins_before_the_poller_is_there_and_outlasts_its_backlog() {
        let poller = &mut Poller::new(false, Optimisations::ALL);
        poller.thread = Some(thread::current());
        poller.note_sent(true);
        assert!(!poller.lets_serve(Duty::Submit, true) && poller.is_too_idle(false, false));
        poller.plan_next_visit(Duration::ZERO, BATCHED, BUSY);
        let retired = Progress { any: true, ..NOTHING };
        poller.plan_next_visit(BURST_LINGER * 4, retired, Needs { runs_batches: true, ..BUSY });
        poller.plan_next_visit(BURST_LINGER * 9 / 2, retired, IDLE);
        assert!(poller.is_sending());
        poller.plan_next_visit(BURST_LINGER * 5, NOTHING, IDLE);
        assert!(!poller.is_sending());
    }

    #[test]
    fn the_batches_that_a_waiter_sends_keep_a_burst_going() {
        let poller = &mut poller(false, true, Optimisations::ALL);
        poller.note_batched();
        poller.plan_next_visit(BURST_LINGER, NOTHING, IDLE);
        assert!(poller.is_sending());
        poller.plan_next_visit(BURST_LINGER * 2, NOTHING, IDLE);
        assert!(!poller.is_sending());
    }

    #[test]
    fn on_a_cpu_it_stands_by_while_the_submitter_collects_and_sends() {
        let poller = &mut poller(true, true, Optimisations::ALL);
        poller.thread = Some(thread::current());
        assert_eq!(poller.attention, Attention::StandingBy);
        assert_eq!((1..).find(|_| poller.lets_serve(Duty::Submit, true)), Some(STANDBY_LAUNCHES));
        poller.note_sent(false);
        assert!(!poller.lets_serve(Duty::Submit, true) && poller.lets_serve(Duty::Send, true));
        poller.stop_collecting();
        assert!(poller.lets_serve(Duty::Submit, true));
        let awaited = Needs { can_send: true, is_end_awaited: true, ..BUSY };
        assert_eq!(attention(poller, Duration::ZERO, NOTHING, awaited), Attention::Awake);
    }

    #[test]
    fn on_a_cpu_it_does_not_nap_over_a_backlog_that_nobody_waits_for() {
        let (poller, unsent) = (&mut poller(true, true, Optimisations::ALL), Needs { can_send: true, ..BUSY });
        let some = Progress { took_all: false, ..BATCHED };
        assert_eq!(attention(poller, Duration::ZERO, some, unsent), Attention::Awake);
        assert_eq!(attention(poller, Duration::ZERO, BATCHED, unsent), Attention::StandingBy);
    }

    #[test]
    fn without_optimisations_it_never_spins_lingers_or_takes_over() {
        let poller = &mut poller(false, true, Optimisations::NONE);
        assert_eq!(attention(poller, Duration::ZERO, BATCHED, WATCHED), Attention::Napping);
        assert!(!poller.is_sending());
        assert_eq!(attention(poller, Duration::ZERO, NOTHING, IDLE), Attention::Asleep);
    }
}
