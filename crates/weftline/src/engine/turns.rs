//! A lock at which busy threads take long turns, in the order in which they came.
//!
//! They wait in a line, asleep. The first wakes now and then to look at the lock, and takes over when the turn is up or the
//! lock has fallen quiet. A thread that is not busy goes past the line.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{FairMutex, Mutex, MutexGuard};

use crate::contention::{History, Policy, SHORTEST_PAUSE, retry, spin_for};

/// A thread that submits at least this often, which is a few times the cost of planning a task, does little else.
const BUSY_INTERVAL: Duration = Duration::from_micros(4);
/// A change of turn wastes up to one `NAP`, which is under 3% of this.
const LONGEST_TURN: Duration = Duration::from_millis(2);
const POLICY: Policy = Policy { busy_interval: BUSY_INTERVAL, growth: 8, longest_pause: LONGEST_TURN };
/// A thread that should stay away for longer than this starts a line.
const LONGEST_SPIN: Duration = Duration::from_micros(4);
/// The longest pause between two attempts of a thread that is not in line.
const LONGEST_RETRY: Duration = Duration::from_micros(16);
/// The shortest sleep there is, which Linux's timer slack stretches to about 55 µs. Spinning would shorten the gap between turns, but
/// slows the holder by more.
const NAP: Duration = Duration::from_micros(1);
/// So many looks in a row that find the lock free mean that its users leave room for another.
const FREE_LOOKS: u32 = 8;

thread_local!(static HISTORY: History = const { History::new(&POLICY) });

/// Only `mutex` excludes. All else decides who tries it when, so a stale value costs only time.
pub(super) struct TurnLock<T> {
    mutex: Mutex<T>,
    /// Changed only under `mutex`. It wraps.
    acquisitions: AtomicU32,
    /// Whose turn it is, by the address of its history.
    turn: AtomicUsize,
    in_line: AtomicU32,
    /// Held by the first thread in line.
    line: FairMutex<()>,
    /// If not, it is a plain mutex.
    takes_turns: bool,
}

pub(super) struct Turn<'a, T>(MutexGuard<'a, T>);

impl<T> TurnLock<T> {
    pub fn new(value: T, takes_turns: bool) -> Self {
        let (acquisitions, turn, in_line, line) = Default::default();
        Self { mutex: Mutex::new(value), acquisitions, turn, in_line, line, takes_turns }
    }

    #[inline]
    pub fn lock(&self) -> Turn<'_, T> {
        if !self.takes_turns {
            return Turn(self.mutex.lock());
        }
        let guard = HISTORY.with(|history| {
            history.acquire(|| self.mutex.try_lock(), |pause| self.contend(std::ptr::from_ref(history).addr(), pause))
        });
        self.acquisitions.store(self.acquisitions.load(Relaxed).wrapping_add(1), Relaxed);
        Turn(guard)
    }

    fn contend(&self, thread: usize, pause: Duration) -> MutexGuard<'_, T> {
        if self.turn.load(Relaxed) == thread {
            return self.lock_after(SHORTEST_PAUSE);
        }
        if pause <= if self.in_line.load(Relaxed) > 0 { SHORTEST_PAUSE } else { LONGEST_SPIN } {
            return self.lock_after(pause);
        }
        self.in_line.fetch_add(1, Relaxed);
        let first_in_line = self.line.lock();
        self.watch(pause);
        self.in_line.fetch_sub(1, Relaxed);
        self.turn.store(thread, Relaxed);
        drop(first_in_line);
        self.lock_after(SHORTEST_PAUSE)
    }

    fn lock_after(&self, pause: Duration) -> MutexGuard<'_, T> {
        retry(pause, LONGEST_RETRY, || self.mutex.try_lock()).unwrap_or_else(|| self.mutex.lock())
    }

    /// Returns once nobody keeps the lock busy, or the turn is up: after `pause`, if no other thread is in line.
    fn watch(&self, pause: Duration) {
        let (start, mut free_looks) = (Instant::now(), 0);
        while start.elapsed() < if self.in_line.load(Relaxed) > 1 { LONGEST_TURN } else { pause } {
            free_looks = if self.mutex.is_locked() { 0 } else { free_looks + 1 };
            if free_looks == FREE_LOOKS || free_looks > 0 && self.stays_free() {
                return;
            }
            std::thread::sleep(NAP);
        }
    }

    fn stays_free(&self) -> bool {
        let before = self.acquisitions.load(Relaxed);
        spin_for(BUSY_INTERVAL);
        self.acquisitions.load(Relaxed) == before && !self.mutex.is_locked()
    }
}

impl<T> Deref for Turn<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Turn<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for Turn<'_, T> {
    #[inline]
    fn drop(&mut self) {
        HISTORY.with(History::note_release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_never_tire_of_the_lock_let_those_in_line_have_it() {
        const THREADS: usize = 6;
        // Each thread joins the line while the lock is held, and then keeps it busy until all have had it.
        let lock = TurnLock::new([false; THREADS], true);
        std::thread::scope(|scope| {
            let held = lock.lock();
            for thread in 0..THREADS {
                let lock = &lock;
                scope.spawn(move || {
                    lock.contend(1 + thread, LONGEST_TURN)[thread] = true;
                    loop {
                        let had = lock.lock();
                        if *had == [true; THREADS] {
                            break;
                        }
                        spin_for(LONGEST_TURN / 8);
                    }
                });
            }
            while lock.in_line.load(Relaxed) == 0 && lock.turn.load(Relaxed) == 0 {
                std::thread::yield_now();
            }
            drop(held);
        });
        assert_eq!((*lock.lock(), lock.in_line.load(Relaxed)), ([true; THREADS], 0));
    }
}
