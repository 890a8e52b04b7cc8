//! The thread that keeps host work moving when tasks block.
//!
//! It adds a thread whenever ready work has stopped moving, or a run has got stuck. So blocked tasks can never starve the
//! task that would unblock them. Tasks that compute may be spinning for one another, so they earn further threads too, but
//! ever more slowly, or a long queue of them would end up running all at once.
//!
//! It finishes no operation itself, since what follows from that can block.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Shared;
use super::run::Age;
use super::state::{Effects, State};
use super::sync::{self, thread};
use crate::sys::CpuClock;

const TICK: Duration = Duration::from_millis(1);
/// Ticks that it lingers for, and that it allows tasks while every core is busy.
const PATIENCE: u32 = 1 + (sync::linger(50_000).as_micros() / TICK.as_micros()) as u32;

/// Tells the host threads that compute from those that are blocked, or only poll.
#[derive(Default)]
struct Meter {
    process: Duration,
    workers: FxHashMap<usize, Duration>,
}

impl Meter {
    /// How many of the workers have had at least half an even share of the process's time since the last call.
    fn count_computing(&mut self, process: Duration, workers: FxHashMap<usize, Duration>, running: usize) -> usize {
        let last = std::mem::replace(self, Self { process, workers });
        let least = process.saturating_sub(last.process) / (2 * running.max(1) as u32);
        self.workers
            .iter()
            .filter(|(worker, now)| last.workers.get(worker).is_some_and(|last| **now > *last + least))
            .count()
    }
}

impl State {
    /// Says whether any thread is in a run that may yet have to be put back.
    fn age_runs(&mut self) -> bool {
        let mut any = false;
        for index in 0..self.workers.runs.len() {
            let age = self.age_run(&self.workers.runs[index].clone());
            self.workers.has_overdue_run |= age == Age::Overdue;
            any |= age != Age::Harmless;
        }
        any
    }
}

impl Shared {
    pub(super) fn watch_workers(self: &Arc<Self>) {
        let (mut starts, mut stuck, mut calm, mut cpu_time) = (0, 0, PATIENCE, CpuClock::PROCESS.read());
        let (mut meter, mut surplus) = (Meter::default(), 0);
        loop {
            let before = std::mem::replace(&mut cpu_time, CpuClock::PROCESS.read());
            let mut state = self.lock();
            if state.is_over() {
                return;
            }
            let has_runs = state.age_runs();
            let workers = &mut state.workers;
            let is_starved = !workers.ready.is_empty() && workers.searching == 0;
            stuck = if is_starved && workers.starts == starts { stuck + 1 } else { 0 };
            (starts, calm) = (workers.starts, if workers.ready.is_empty() && !has_runs { calm + 1 } else { 0 });
            let sleeps = calm > PATIENCE;
            workers.watchdog_awake = !sleeps;

            // More threads help at once only if the present ones leave cores unused.
            let running = workers.running;
            let is_saturated = running >= self.cores && cpu_time.saturating_sub(before) >= TICK * self.cores as u32 / 2;
            let is_due = stuck >= if is_saturated { PATIENCE * (1 + surplus) } else { 1 };
            let clocks = (is_due && is_saturated).then(|| workers.clocks.clone());
            let mut effects = Effects::default();
            if is_due || workers.has_overdue_run && workers.searching == 0 {
                workers.add_searcher(&mut effects);
                stuck = 0;
            }
            drop(state);
            self.apply(effects);
            if let Some(clocks) = clocks {
                let times = clocks.into_iter().map(|(worker, clock)| (worker, clock.read())).collect();
                surplus = meter.count_computing(cpu_time, times, running).saturating_sub(self.cores) as u32;
            }

            if sleeps {
                thread::park();
                (calm, surplus) = (0, 0);
            } else {
                sync::nap(TICK);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_are_blocked_only_poll_are_new_or_have_ended_do_not_count_as_computing() {
        let times = |millis: &[u64]| millis.iter().copied().map(Duration::from_millis).enumerate().collect();
        let mut meter = Meter::default();
        assert_eq!(meter.count_computing(Duration::from_millis(500), times(&[100; 5]), 5), 0);
        assert_eq!(meter.count_computing(Duration::from_millis(600), times(&[140, 120, 101, 100, 0, 39]), 5), 2);
    }
}
