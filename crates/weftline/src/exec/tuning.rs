//! Every threshold of the executor, with its reason. None affects a result.
//!
//! The mechanisms that they steer can be turned off: see [`Optimisations`](crate::optimisations::Optimisations).

use std::time::Duration;

/// How long a thread stays awake in case more work comes. Under the model checker it sleeps at once, so that lingering
/// cannot hide a lost wake-up.
const fn linger(time: Duration) -> Duration {
    if cfg!(weftline_shuttle) { Duration::ZERO } else { time }
}

// Lanes and batches

/// NVIDIA's driver feeds a GPU through eight hardware queues by default, so more lanes would only share those.
pub const MAX_COMPUTE_LANES: usize = 8;
/// A launch that takes no longer than this on a device is *short*. Above it, the driver's 4 µs for a launch hide behind
/// the kernel before, and batching gains nothing.
pub const SHORT_ON_DEVICE: Duration = Duration::from_micros(20);
/// A transfer up to this size takes no longer than a short launch, so it may go on a compute lane.
pub const SMALL_TRANSFER_BYTES: usize = 64 << 10;
/// The same for a fill or a copy within the device, which has over ten times the bandwidth.
pub const SMALL_COMMAND_BYTES: usize = 1 << 20;
/// The most small uploads, with the launch behind them, that share a marker. Each delays the report of the first's end.
pub const MAX_SHARING_A_MARKER: usize = 4;
/// A batch takes one place in the driver's queue, and one more for each so many of its commands, which travel packed.
pub const COMMANDS_PER_QUEUE_PLACE: usize = 4;
/// However large they are, a lane takes this many batches: one that runs, one behind it so that the device never idles,
/// and one whose end has yet to be noticed.
pub const MIN_BATCHES_IN_LANE: usize = 3;

// Timing launches

/// Timing costs a second event, so only one short launch in so many is timed, in case its data has made it long.
pub const SHORT_SAMPLE_GAP: u8 = 128;
/// The same for a long launch. It is smaller, since one that has become short loses more by being misjudged.
pub const LONG_SAMPLE_GAP: u8 = 32;
/// The same for batches of several launches. It is odd, so that it does not always meet the same part of a loop.
pub const BATCH_SAMPLE_GAP: u64 = 15;
/// Samples of one kernel that may be in flight. More would only repeat the answer that is on its way.
pub const MAX_SAMPLES_IN_FLIGHT: u8 = 3;
/// The most short samples that a misjudged kernel must show before it counts as short again. The number grows with each
/// misjudgement, so that a kernel which alternates stays out of batches, and this lets one that has settled back in.
pub const MAX_PENALTY: u8 = 16;

// Sending

/// Batches that a thread sends before it leaves the rest to the poller, which bounds how long a submission can take.
pub const BATCHES_PER_VISIT: usize = 8;
/// Polls in one visit. The second serves what the first made ready; more would be a busy wait.
pub const POLLS_PER_VISIT: usize = 2;
/// So many short launches, each submitted sooner than the driver took over it, with no pause of [`BURST_LINGER`] among them,
/// make a *burst*. Waking the poller costs the submitter as much as several launches, and keeps a second core busy, so
/// fewer are quicker if their own thread sends them.
pub const BURST_LAUNCHES: u32 = 12;
/// Lanes are chosen by whether they hold long work. While one may, the driver is asked once in so many batches.
pub const BATCHES_PER_POLL: u32 = 16;

// The poller

/// It goes on sending for this long after the last batch of several launches, which bridges a submitter's short pauses.
pub const BURST_LINGER: Duration = linger(Duration::from_micros(500));
/// Its pause after a batch that took all there was, unless a thread starts to wait. Small batches cost the driver more,
/// and taking the lock for them slows the submitting thread.
pub const BATCH_DELAY: Duration = Duration::from_micros(30);
/// Its pause when launches come again after it has run out of them. A thread that submits a dozen and then waits does so
/// within this time, and sends them itself, with nothing passed between cores.
pub const FIRST_BATCH_DELAY: Duration = Duration::from_micros(10);
/// During a burst it polls no more often than this, since a poll takes as long as sending several launches.
pub const BURST_POLL_INTERVAL: Duration = Duration::from_micros(100);
/// During a burst on a CPU device, the submitting thread sends once it has collected so many launches. With fewer, it and
/// the driver's threads keep waking each other and contending for the driver's locks.
pub const STANDBY_LAUNCHES: usize = 256;
/// Meanwhile the poller looks this often whether that thread has stopped. It is about as long as so many launches take,
/// and the last of a burst that nothing waits for start at most twice this late.
pub const STANDBY_TICK: Duration = Duration::from_micros(600);
/// How long it spins for an end that something waits for. A sleep overshoots by about 50 µs, which is 5% of this.
pub const POLLER_SPIN_ON_GPU: Duration = Duration::from_millis(1);
/// On a CPU device, spinning takes a core from the kernels. So it is brief, and counts from the last send.
pub const POLLER_SPIN_ON_CPU: Duration = Duration::from_micros(30);
/// Between two polls while it spins. Each takes the executor's lock and the driver's, which senders need too.
pub const POLLER_SPIN_STEP: Duration = Duration::from_micros(2);
/// After spinning, it naps for this fraction of the time that it has waited, which bounds the delay that it adds.
pub const NAP_FRACTION: u32 = 16;
/// The longest such nap. A thousand polls a second cost next to nothing.
pub const LONGEST_NAP: Duration = Duration::from_millis(1);
/// Between polls while nothing waits for an end. These only release markers and storage.
pub const IDLE_TICK: Duration = Duration::from_millis(4);
/// It ticks on for this long once the device is idle, since waking it would add a system call to each round trip.
pub const POLLER_LINGER: Duration = linger(Duration::from_millis(40));

// Host workers

/// A launch that takes no longer than this on the host is *short*: waking a thread for it would take longer. The model
/// checker has no clock to go by.
pub const SHORT_ON_HOST: Duration = if cfg!(weftline_shuttle) { Duration::MAX } else { Duration::from_micros(5) };
/// So many short launches still end within one [`WATCHDOG_TICK`].
pub const MAX_HOST_BATCH: usize = 128;
/// A launch with more predecessors than this joins a host batch only once it is ready, which bounds the cost of looking.
pub const MAX_PREDECESSORS_CHECKED: usize = 12;
/// How long a worker looks for more work before it sleeps: about what being woken would cost.
pub const WORKER_SPIN: Duration = Duration::from_micros(60);
/// So many short launches in a row make a burst on the host. Fewer occur in round trips, which must not be delayed.
pub const HOST_BURST_LAUNCHES: u32 = 4;
/// A worker's pause when it runs out of work in a burst, unless a thread starts to wait. Taking each launch as it comes
/// would have it contend with the submitting thread for the lock.
pub const HOST_BATCH_DELAY: Duration = Duration::from_micros(50);
/// A worker beyond the number of cores ends after being idle for this long. Until then, blocking tasks that come in waves
/// can use it again.
pub const SPARE_WORKER_LINGER: Duration = Duration::from_secs(2);
/// Workers' rayon pools have this many threads for each core, divided by the worker's number. The first four workers can
/// then each use every core, and yet the threads do not grow with the square of the cores.
#[cfg(not(weftline_shuttle))]
pub const RAYON_THREADS_PER_CORE: usize = 4;
/// Tasks are ordinary Rust code, so they get the stack that a main thread has on Linux.
pub const STACK_BYTES: usize = 8 << 20;

// The watchdog

/// The longest that ready host work waits behind a blocked task. It is far above the time of any short launch.
pub const WATCHDOG_TICK: Duration = Duration::from_millis(1);
/// Ticks that it stays awake for after the last host work, and that it allows tasks while every core is busy. Tasks that
/// compute usually end sooner, and another thread would only slow them.
pub const WATCHDOG_PATIENCE: u32 = 1 + linger(Duration::from_millis(50)).as_millis() as u32;
/// While no task finishes, each new worker takes a tick longer than the last, up to this many. Tasks that take turns at a
/// lock then get few threads, however long each turn is.
pub const MAX_TICKS_PER_WORKER: u32 = 16;
/// With no task finished for so many ticks, they are taken to wait for one that has not started, and each tick adds a worker.
pub const DEADLOCK_TICKS: u32 = 250;
/// While no thread can be made, the watchdog runs host work itself for this long between attempts.
pub const STAND_IN_TIME: Duration = Duration::from_millis(100);

// Waiting

/// How long a waiter spins before it sleeps, if it has a core to itself: about what being woken would cost.
pub const WAITER_SPIN: Duration = Duration::from_micros(100);
/// The same behind a burst on a GPU, whose end is near. A core that has slept takes 100 µs to wake and is slow for as long
/// again, which is 5% of this.
pub const WAITER_SPIN_IN_BURST: Duration = Duration::from_millis(4);
/// How many edges back, and how many operations back in a lane, a waiter looks for a marker. It holds the lock meanwhile.
pub const MARKER_SEARCH_LIMIT: usize = 16;
/// Between looks for the times of finished work, which another thread is about to read from the driver.
pub const TIMES_POLL_INTERVAL: Duration = Duration::from_micros(20);
/// How long the process waits at exit for its devices. A kernel that never ends must not keep it alive.
pub const EXIT_PATIENCE: Duration = Duration::from_secs(10);
/// Between polls at exit: too short for anyone to notice, and long enough not to spin.
pub const EXIT_POLL_INTERVAL: Duration = Duration::from_micros(200);
/// A thread that merely ends cannot be told from one that exits, and its exit handler is never removed. So this many at
/// most leave one, beside the main thread.
pub const MAX_EXTRA_HANDLERS: usize = 4096;
/// An allocation, a build or a call of the driver is traced as a wait only if it takes this long. Most are far quicker.
pub const SHORTEST_TRACED_STALL: Duration = Duration::from_micros(100);

// The lock and the graph

/// A thread that takes the lock at least this often counts as busy, and backs off for longer at each collision.
pub const LOCK_BUSY_INTERVAL: Duration = Duration::from_micros(3);
/// The longest that it stays away. The lock's other user has work that depends on this thread's, so this is short.
pub const LONGEST_LOCK_PAUSE: Duration = Duration::from_micros(8);
/// Moving the graph's slots would hold the lock for milliseconds, so up to this many tasks, which is the default limit of
/// back-pressure, have room from the start. It takes no memory until it is used.
pub const RESERVED_TASKS: usize = 1 << 16;
/// How many operations ahead the executor prefetches: one miss takes about as long as dealing with that many.
pub const PREFETCH_DISTANCE: u64 = 3;
/// The least number of recent operations whose slots are remembered for prefetching. It spans several batches.
pub const MIN_RECENT_SLOTS: usize = 1024;
/// Throttled threads go on once the tasks are this fraction below their limit, so that they are not woken for each one.
pub const RELIEF_FRACTION: usize = 64;
/// A throttled thread looks this often whether the load has at least come within its limits. The tasks that would bring
/// it lower may be stalled. Quick ones bring it all the way sooner than this.
pub const RELIEF_PATIENCE: Duration = Duration::from_millis(4);
/// A list that is reused keeps room for this many entries at most. Slots are used in turn, so each would otherwise come
/// to keep room for the widest operation there has been.
pub const KEPT_LIST_CAPACITY: usize = 32;
/// So many failures that no wait has returned are kept for the log before any is dropped. Nobody reads more.
pub const MIN_UNREPORTED_FAILURES: usize = 256;

/// How often a wait for back-pressure asks whether it is interrupted: so that Ctrl-C seems to be answered at once.
pub(super) const INTERRUPT_INTERVAL: Duration = Duration::from_millis(50);
