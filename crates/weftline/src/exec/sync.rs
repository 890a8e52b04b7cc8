//! Every lock, atomic, thread and clock that the executor's synchronisation rests on, so that a model checker can stand
//! in for them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

#[cfg(not(weftline_shuttle))]
use std as model;

#[cfg(weftline_shuttle)]
use shuttle as model;

pub(super) use self::model::sync::atomic::AtomicBool;
pub(super) use self::model::sync::{Mutex, MutexGuard};
pub(super) use self::model::{thread, thread_local};
use super::tuning::{LOCK_BUSY_INTERVAL, LONGEST_LOCK_PAUSE};
use crate::contention::{History, Policy, retry};

/// Whether spinning can help. Under the model checker it would only multiply the schedules.
const SPINS: bool = cfg!(not(weftline_shuttle));

const POLICY: Policy = Policy { busy_interval: LOCK_BUSY_INTERVAL, growth: 2, longest_pause: LONGEST_LOCK_PAUSE };

std::thread_local!(static HISTORY: History = const { History::new(&POLICY) });

/// What the threads that run work spin on. Both are only hints, which are confirmed under the executor's lock.
#[derive(Default)]
pub(super) struct Signals {
    /// There is work to take.
    pub work: Flag,
    /// A thread has started to wait, so a pause for a batch to grow should end.
    pub waiter: Flag,
}

/// On a cache line of its own, so that spinning on it does not slow the lock's users.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Flag(AtomicBool);

impl Flag {
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Writes only on a change, since a write takes the line from every thread that spins on it.
    #[inline]
    pub fn set(&self, raised: bool) {
        if self.is_raised() != raised {
            self.0.store(raised, Relaxed);
        }
    }
}

/// Takes a lock that is held for a few microseconds at most, which is less than going to sleep costs.
#[inline]
pub(super) fn lock_briefly<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    if !SPINS {
        return lock(mutex);
    }
    let attempt = || mutex.try_lock().ok();
    let contend = |pause| retry(pause, LONGEST_LOCK_PAUSE, attempt).unwrap_or_else(|| lock(mutex));
    HISTORY.with(|history| history.acquire(attempt, contend))
}

/// Takes a lock that is hardly ever contended.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // No user code runs under these locks, so poison would mean a bug that has been reported already.
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the calling thread's next contended lock a quick one, since a result is being waited for.
pub(super) fn favour_latency() {
    HISTORY.with(History::forget);
}

/// Spins until `ready` or for `limit`, letting other threads have the core, and says which it was.
pub(super) fn spin_until(limit: Duration, ready: impl Fn() -> bool) -> bool {
    if !SPINS {
        thread::yield_now();
        return ready();
    }
    let start = Instant::now();
    loop {
        // Reading the clock takes about as long as this many looks.
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.elapsed() >= limit {
            return false;
        }
        thread::yield_now();
    }
}

/// Sleeps until unparked or for `limit`, and perhaps less.
pub(super) fn nap(limit: Duration) {
    if SPINS { thread::park_timeout(limit) } else { thread::yield_now() }
}

/// A waker that unparks the calling thread.
pub(super) fn thread_waker() -> Waker {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    Arc::new(Unpark(thread::current())).into()
}
