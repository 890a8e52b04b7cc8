//! Taking turns at a lock that several threads want all the time.
//!
//! A task takes well under a microsecond to plan, and handing its cache lines to another core takes longer than that.
//! Threads that alternate at the lock are therefore slower together than one is alone. So a thread that keeps meeting
//! others stays away for longer and longer, and each gets stretches with the lines to itself. A thread that comes only
//! now and then waits no longer than it must.

use std::cell::Cell;
use std::thread::LocalKey;
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_nanos(250);
/// A thread that takes the lock at least this often, on average, wants it all the time.
const BUSY_INTERVAL: Duration = Duration::from_micros(3);
/// Pauses up to this long are spun; a sleep cannot be much shorter.
const LONGEST_SPIN: Duration = Duration::from_micros(30);
/// After this many pauses a thread queues for the lock, so that none starves.
const ATTEMPTS: usize = 8;

/// One thread's recent history at one kind of lock.
pub(crate) struct History {
    /// Since `last_contended`.
    acquisitions: Cell<u32>,
    last_contended: Cell<Option<Instant>>,
    pause: Cell<Duration>,
}

impl History {
    pub const fn new() -> Self {
        Self { acquisitions: Cell::new(0), last_contended: Cell::new(None), pause: Cell::new(SHORTEST_PAUSE) }
    }

    /// For a thread that is about to wait for a result, and so wants latency rather than throughput.
    pub fn forget(&self) {
        self.last_contended.set(None);
    }
}

/// Takes a lock with `attempt`, or in the end with `queue`.
#[inline]
pub(crate) fn take_turn<G>(
    history: &'static LocalKey<History>,
    longest_pause: Duration,
    attempt: impl Fn() -> Option<G>,
    queue: impl FnOnce() -> G,
) -> G {
    history.with(|history| {
        history.acquisitions.set(history.acquisitions.get().saturating_add(1));
        attempt().unwrap_or_else(|| contend(history, longest_pause, attempt, queue))
    })
}

#[cold]
fn contend<G>(history: &History, longest: Duration, attempt: impl Fn() -> Option<G>, queue: impl FnOnce() -> G) -> G {
    let is_busy = |since: Instant| since.elapsed() < BUSY_INTERVAL * history.acquisitions.get();
    let first =
        if history.last_contended.get().is_some_and(is_busy) { history.pause.get() * 2 } else { SHORTEST_PAUSE };
    history.pause.set(first.min(longest));
    let pauses = std::iter::successors(Some(history.pause.get()), |pause| Some((*pause * 2).min(longest)));
    let guard = pauses.take(ATTEMPTS).find_map(|pause| {
        stay_away(pause);
        attempt()
    });
    let guard = guard.unwrap_or_else(queue);
    history.acquisitions.set(0);
    history.last_contended.set(Some(Instant::now()));
    guard
}

fn stay_away(pause: Duration) {
    if pause > LONGEST_SPIN {
        return std::thread::sleep(pause);
    }
    let start = Instant::now();
    while start.elapsed() < pause {
        std::hint::spin_loop();
    }
}
