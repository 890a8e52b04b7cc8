//! The thread that keeps host work moving when tasks block.
//!
//! It adds a worker whenever work is ready and tasks have stopped finishing, or a batch has got stuck. So blocked tasks can
//! never starve the task that would unblock them. Tasks that compute may be spinning for one another, so they earn further
//! threads too, but ever more slowly, or a long queue of them would end up running all at once.
//!
//! It finishes no operation itself, since what follows from that can block; unless no thread can be made to do it.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::worker::start_worker_or_stand_in;
use crate::error::Result;
use crate::exec::shared::{Deferred, Shared};
use crate::exec::sync::{self, thread};
use crate::exec::tuning::{DEADLOCK_TICKS, MAX_TICKS_PER_WORKER, WATCHDOG_PATIENCE, WATCHDOG_TICK};
use crate::sys::CpuClock;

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

/// Tells tasks that are slow from tasks that are stuck, by the pauses between their ends. All its times are in ticks.
#[derive(Default)]
struct Pace {
    /// Since a task last finished, counting only ticks in which some ran.
    pause: u32,
    /// The longest pause that has ended.
    longest: u32,
    added_workers: u32,
}

impl Pace {
    fn tick(&mut self, has_finished: bool, is_running: bool) {
        if has_finished {
            self.longest = self.longest.max(std::mem::take(&mut self.pause));
        } else {
            self.pause += u32::from(is_running);
        }
    }

    /// Whether ready work that has been stuck for this long is worth a new thread.
    fn wants_thread(&self, stuck: u32) -> bool {
        self.pause >= DEADLOCK_TICKS
            || self.pause > self.longest.saturating_mul(2) && stuck > self.added_workers.min(MAX_TICKS_PER_WORKER)
    }
}

pub(in crate::exec) fn start_watchdog(shared: &Arc<Shared>) -> Result<()> {
    let thread = shared.spawn("weftline-watch".into(), watch)?;
    shared.lock().host_mut().set_watchdog(thread);
    Ok(())
}

fn watch(shared: &Arc<Shared>) {
    let cores = shared.cores();
    // Ticks in a row in which ready work did not move, and in which there was nothing to watch.
    let (mut stuck_ticks, mut idle_ticks) = (0, WATCHDOG_PATIENCE);
    // Workers that compute, beyond the number of cores.
    let mut surplus = 0;
    let (mut finished, mut pace) = (0, Pace::default());
    let (mut cpu_time, mut meter) = (CpuClock::PROCESS.read(), Meter::default());
    loop {
        let cpu_time_before = std::mem::replace(&mut cpu_time, CpuClock::PROCESS.read());
        let mut state = shared.lock();
        if state.is_over() {
            return;
        }
        let (pool, graph, _) = state.host_parts();
        let has_batches = pool.age_batches(graph);
        let has_moved = std::mem::replace(&mut finished, pool.finished()) != finished;
        pace.tick(has_moved, pool.running() > 0);
        stuck_ticks = if pool.has_ready() && pool.searching() == 0 && !has_moved { stuck_ticks + 1 } else { 0 };
        idle_ticks = if pool.has_ready() || has_batches { 0 } else { idle_ticks + 1 };
        let sleeps = idle_ticks > WATCHDOG_PATIENCE;
        pool.set_watchdog_awake(!sleeps);

        // More workers help at once only if the present ones leave half the cores' time unused.
        let running = pool.running();
        let is_saturated =
            running >= cores && cpu_time.saturating_sub(cpu_time_before) >= WATCHDOG_TICK * cores as u32 / 2;
        let is_free = running < cores || pool.has_sleeper_next();
        let is_due = stuck_ticks >= if is_saturated { WATCHDOG_PATIENCE * (1 + surplus) } else { 1 }
            && (is_free || pace.wants_thread(stuck_ticks));
        let clocks = (is_due && is_saturated).then(|| pool.clocks());
        let mut deferred = Deferred::default();
        if is_due || pool.has_overdue_batch() && pool.searching() == 0 {
            pool.add_searcher(&mut deferred);
            stuck_ticks = 0;
        }
        drop(state);
        for worker in std::mem::take(&mut deferred.new_workers) {
            pace.added_workers += 1;
            start_worker_or_stand_in(shared, worker);
        }
        shared.run_deferred(deferred);
        if let Some(clocks) = clocks {
            let times = clocks.into_iter().map(|(worker, clock)| (worker, clock.read())).collect();
            surplus = meter.count_computing(cpu_time, times, running).saturating_sub(cores) as u32;
        }

        if sleeps {
            thread::park();
            (idle_ticks, surplus, pace) = (0, 0, Pace::default());
        } else {
            sync::nap(WATCHDOG_TICK);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The workers that are added in 5,000 ticks, if a task finishes after every `gap` of them.
    fn added_workers(gap: u32) -> u32 {
        let (mut pace, mut stuck) = (Pace::default(), 0);
        for tick in 1..=5000 {
            pace.tick(tick % gap == 0, true);
            stuck = if tick % gap == 0 { 0 } else { stuck + 1 };
            if stuck > 0 && pace.wants_thread(stuck) {
                (pace.added_workers, stuck) = (pace.added_workers + 1, 0);
            }
        }
        pace.added_workers
    }

    #[test]
    fn few_workers_are_added_while_tasks_keep_finishing_and_many_once_none_does() {
        assert_eq!([5, 50, 200].map(added_workers), [2, 9, 19]);
        assert!(added_workers(u32::MAX) > 4700);
    }

    #[test]
    fn threads_that_are_blocked_only_poll_are_new_or_have_ended_do_not_count_as_computing() {
        let times = |millis: &[u64]| millis.iter().copied().map(Duration::from_millis).enumerate().collect();
        let mut meter = Meter::default();
        assert_eq!(meter.count_computing(Duration::from_millis(500), times(&[100; 5]), 5), 0);
        assert_eq!(meter.count_computing(Duration::from_millis(600), times(&[140, 120, 101, 100, 0, 39]), 5), 2);
    }
}
