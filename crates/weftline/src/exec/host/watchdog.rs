//! The thread that keeps host work moving when tasks block.
//!
//! It adds a thread whenever ready work has stopped moving, or a batch has got stuck. So blocked tasks can never starve the
//! task that would unblock them. Tasks that compute may be spinning for one another, so they earn further threads too, but
//! ever more slowly, or a long queue of them would end up running all at once.
//!
//! It finishes no operation itself, since what follows from that can block.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::exec::shared::{Deferred, Shared};
use crate::exec::sync::{self, thread};
use crate::exec::tuning::{WATCHDOG_PATIENCE, WATCHDOG_TICK};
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
    let (mut starts, mut cpu_time, mut meter) = (0, CpuClock::PROCESS.read(), Meter::default());
    loop {
        let cpu_time_before = std::mem::replace(&mut cpu_time, CpuClock::PROCESS.read());
        let mut state = shared.lock();
        if state.is_over() {
            return;
        }
        let (pool, graph, _) = state.host_parts();
        let has_batches = pool.age_batches(graph);
        let has_moved = std::mem::replace(&mut starts, pool.starts()) != starts;
        stuck_ticks = if pool.has_ready() && pool.searching() == 0 && !has_moved { stuck_ticks + 1 } else { 0 };
        idle_ticks = if pool.has_ready() || has_batches { 0 } else { idle_ticks + 1 };
        let sleeps = idle_ticks > WATCHDOG_PATIENCE;
        pool.set_watchdog_awake(!sleeps);

        // More workers help at once only if the present ones leave half the cores' time unused.
        let running = pool.running();
        let is_saturated =
            running >= cores && cpu_time.saturating_sub(cpu_time_before) >= WATCHDOG_TICK * cores as u32 / 2;
        let is_due = stuck_ticks >= if is_saturated { WATCHDOG_PATIENCE * (1 + surplus) } else { 1 };
        let clocks = (is_due && is_saturated).then(|| pool.clocks());
        let mut deferred = Deferred::default();
        if is_due || pool.has_overdue_batch() && pool.searching() == 0 {
            pool.add_searcher(&mut deferred);
            stuck_ticks = 0;
        }
        drop(state);
        shared.run_deferred(deferred);
        if let Some(clocks) = clocks {
            let times = clocks.into_iter().map(|(worker, clock)| (worker, clock.read())).collect();
            surplus = meter.count_computing(cpu_time, times, running).saturating_sub(cores) as u32;
        }

        if sleeps {
            thread::park();
            (idle_ticks, surplus) = (0, 0);
        } else {
            sync::nap(WATCHDOG_TICK);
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
