//! The thread that keeps host work moving when tasks block.
//!
//! It puts back the rest of a run that has got stuck, and adds a thread whenever ready work has stopped moving. So blocked
//! tasks can never starve the task that would unblock them. Tasks that compute may be spinning for one another, so they
//! earn further threads too, but ever more slowly, or a long queue of them would end up running all at once.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Shared;
use super::cpu_clock::CpuClock;
use super::issue::Role;
use super::state::State;
use super::sync::{self, thread};

const TICK: Duration = Duration::from_millis(1);
/// Ticks that it lingers for, and that it allows tasks while every core is busy.
const PATIENCE: u32 = 1 + (sync::linger(50_000).as_micros() / TICK.as_micros()) as u32;

/// Tells the host threads that compute from those that are blocked.
#[derive(Default)]
struct Meter(FxHashMap<usize, Duration>);

impl Meter {
    /// How many have run since the last call.
    fn count_computing(&mut self, clocks: FxHashMap<usize, CpuClock>) -> usize {
        let times = clocks.into_iter().map(|(worker, clock)| (worker, clock.read()));
        times.filter(|&(worker, now)| self.0.insert(worker, now).is_some_and(|last| now > last)).count()
    }
}

impl State {
    /// Says whether any thread is in a run that may yet have to be put back.
    fn watch_runs(&mut self) -> bool {
        (0..self.workers.runs.len()).fold(false, |any, index| any | self.watch_run(&self.workers.runs[index].clone()))
    }
}

impl Shared {
    pub(super) fn watch_workers(self: &Arc<Self>) {
        let (mut starts, mut stuck, mut calm, mut cpu_time) = (0, 0, PATIENCE, CpuClock::PROCESS.read());
        let (mut meter, mut computing) = (Meter::default(), 0usize);
        loop {
            let before = std::mem::replace(&mut cpu_time, CpuClock::PROCESS.read());
            let mut state = self.lock();
            if state.is_over() {
                return;
            }
            let has_runs = state.watch_runs();
            let State { workers, effects, .. } = &mut *state;
            let is_starved = !workers.ready.is_empty() && workers.searching == 0;
            stuck = if is_starved && workers.starts == starts { stuck + 1 } else { 0 };
            (starts, calm) = (workers.starts, if workers.ready.is_empty() && !has_runs { calm + 1 } else { 0 });
            let sleeps = calm > PATIENCE;
            workers.watchdog_awake = !sleeps;

            // More threads help at once only if the present ones leave cores unused.
            let is_saturated =
                workers.running >= self.cores && cpu_time.saturating_sub(before) >= TICK * self.cores as u32 / 2;
            let surplus = computing.saturating_sub(self.cores) as u32;
            let clocks = (is_saturated && stuck % PATIENCE == PATIENCE - 1).then(|| workers.clocks.clone());
            if stuck >= if is_saturated { PATIENCE * (1 + surplus) } else { 1 } {
                workers.add_searcher(effects);
                stuck = 0;
            }
            self.unlock(state, Role::Bystander).run();
            computing = clocks.map_or(computing, |clocks| meter.count_computing(clocks));

            if sleeps {
                thread::park();
                calm = 0;
            } else {
                sync::nap(TICK);
            }
        }
    }
}

#[cfg(all(test, not(weftline_shuttle)))]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_thread_that_has_ended_does_not_count_as_computing_but_this_one_does() {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(CpuClock::of_this_thread())).join().unwrap().unwrap();
        let clocks = FxHashMap::from_iter([(0, CpuClock::of_this_thread()), (1, receiver.recv().unwrap())]);
        // A thread is joined a moment before its clock goes.
        while !clocks[&1].read().is_zero() {
            std::thread::yield_now();
        }
        let mut meter = Meter::default();
        assert_eq!(meter.count_computing(clocks.clone()), 0);
        while clocks[&0].read() == meter.0[&0] {}
        assert_eq!(meter.count_computing(clocks), 1);
    }
}
