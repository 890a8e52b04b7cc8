//! Backing off from a lock that several threads want all the time.
//!
//! A task takes well under a microsecond to plan, and handing its cache lines to another core takes longer than that.
//! Threads that alternate at the lock are therefore slower together than one is alone. So a thread that keeps meeting
//! others stays away for longer and longer, and each gets stretches with the lines to itself. A thread that comes only
//! now and then waits no longer than it must.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// About as long as a lock is held to plan or add one task.
pub(crate) const SHORTEST_PAUSE: Duration = Duration::from_nanos(250);
/// After this many pauses a thread queues for the lock, so that none starves.
const ATTEMPTS: usize = 8;

/// How threads back off from one kind of lock.
pub(crate) struct Policy {
    /// A thread that takes the lock at least this often, on average, is busy.
    pub busy_interval: Duration,
    /// A busy thread stays away so many times as long as it did the last time.
    pub growth: u32,
    pub longest_pause: Duration,
}

/// One thread's recent history at one kind of lock.
pub(crate) struct History {
    policy: &'static Policy,
    /// Since `last_contended`.
    acquisitions: Cell<u32>,
    last_contended: Cell<Option<Instant>>,
    pause: Cell<Duration>,
}

impl History {
    pub const fn new(policy: &'static Policy) -> Self {
        Self { policy, acquisitions: Cell::new(0), last_contended: Cell::new(None), pause: Cell::new(SHORTEST_PAUSE) }
    }

    /// For a thread that is about to wait for a result, and so wants latency rather than throughput.
    pub fn forget(&self) {
        self.last_contended.set(None);
    }

    /// Takes a lock with `attempt`, or else with `contend`, which is told how long to stay away.
    #[inline]
    pub fn acquire<G>(&self, attempt: impl FnOnce() -> Option<G>, contend: impl FnOnce(Duration) -> G) -> G {
        self.acquisitions.set(self.acquisitions.get().saturating_add(1));
        attempt().unwrap_or_else(|| self.contended(contend))
    }

    /// Keeps the time that a thread spends inside a contended lock from making it seem idle. That time is longest just
    /// when most threads want the lock.
    #[inline]
    pub fn note_release(&self) {
        if self.acquisitions.get() == 0 {
            self.last_contended.set(Some(Instant::now()));
        }
    }

    #[cold]
    fn contended<G>(&self, contend: impl FnOnce(Duration) -> G) -> G {
        let Policy { busy_interval, growth, longest_pause } = *self.policy;
        let is_busy =
            self.last_contended.get().is_some_and(|since| since.elapsed() < busy_interval * self.acquisitions.get());
        self.pause.set(if is_busy { (self.pause.get() * growth).min(longest_pause) } else { SHORTEST_PAUSE });
        let guard = contend(self.pause.get());
        self.acquisitions.set(0);
        self.last_contended.set(Some(Instant::now()));
        guard
    }
}

/// Spins for `first`, and then twice as long each time up to `longest`, with an attempt after each pause. `None` means that
/// the caller should queue for the lock.
pub(crate) fn retry<G>(first: Duration, longest: Duration, attempt: impl Fn() -> Option<G>) -> Option<G> {
    std::iter::successors(Some(first), |pause| Some((*pause * 2).min(longest))).take(ATTEMPTS).find_map(|pause| {
        spin_for(pause);
        attempt()
    })
}

pub(crate) fn spin_for(pause: Duration) {
    let start = Instant::now();
    while start.elapsed() < pause {
        std::hint::spin_loop();
    }
}
