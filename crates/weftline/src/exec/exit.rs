//! Lets device work end before the process does.
//!
//! A runtime in a static is never dropped, and drivers tear themselves down at exit even while their threads still run
//! our commands. Exit handlers run newest first, so ours, registered after a driver is in use, runs before its own.
//!
//! A driver that compiles at a kernel's first launch, as PoCL does, registers more handlers then. So ours is registered
//! again by the destructor of a thread-local, since `exit` runs those of its thread before any handler.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Instant;

use super::device::{self, Duty};
use super::shared::Shared;
use super::tuning::{EXIT_PATIENCE, EXIT_POLL_INTERVAL, MAX_EXTRA_HANDLERS};

static EXECUTORS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// Called when a runtime first uses a device.
pub(super) fn drain_at_exit(shared: &Arc<Shared>) {
    if cfg!(weftline_shuttle) {
        return;
    }
    let mut executors = EXECUTORS.lock().unwrap_or_else(PoisonError::into_inner);
    executors.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(shared));
    executors.push(Arc::downgrade(shared));
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| crate::sys::at_exit(drain));
}

/// Makes the devices' work end before any exit handler runs, should the calling thread exit.
#[inline]
pub(crate) fn drain_first_at_exit() {
    struct Leaving;
    impl Drop for Leaving {
        fn drop(&mut self) {
            static HANDLERS: AtomicUsize = AtomicUsize::new(0);
            let is_main = || std::thread::current().name() == Some("main");
            if any_is_in_a_driver() && (HANDLERS.fetch_add(1, Relaxed) < MAX_EXTRA_HANDLERS || is_main()) {
                crate::sys::at_exit(drain);
            }
        }
    }

    std::thread_local!(static LEAVING: Leaving = const { Leaving });
    if crate::sys::THREAD_LOCALS_END_FIRST {
        // It fails only where the thread is ending already.
        _ = LEAVING.try_with(|_| ());
    }
}

/// The list stays locked while an executor is borrowed, so that `forget` waits for that.
fn any_is_in_a_driver() -> bool {
    let executors = EXECUTORS.lock().unwrap_or_else(PoisonError::into_inner);
    executors.iter().filter_map(Weak::upgrade).any(|shared| !shared.is_inherited() && is_in_a_driver(&shared))
}

/// The executor's work is over. From here on no thread that ends can keep its memory and lanes alive.
pub(super) fn forget(shared: &Arc<Shared>) {
    EXECUTORS.lock().unwrap_or_else(PoisonError::into_inner).retain(|other| other.as_ptr() != Arc::as_ptr(shared));
}

/// Those that have used a device, in this process.
fn executors() -> Vec<Arc<Shared>> {
    let all: Vec<_> =
        EXECUTORS.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect();
    all.into_iter().filter(|shared| !shared.is_inherited()).collect()
}

fn drain() {
    static START: OnceLock<Instant> = OnceLock::new();
    let (executors, start) = (executors(), START.get_or_init(Instant::now));
    for shared in &executors {
        while is_in_a_driver(shared) && start.elapsed() < EXIT_PATIENCE {
            shared.ports().ids().for_each(|device| _ = device::serve(shared, device, Duty::SendAndPoll));
            std::thread::sleep(EXIT_POLL_INTERVAL);
        }
    }
}

/// Whether a driver has work, or is sure to get some. Work behind user code is left alone, since that may never return.
fn is_in_a_driver(shared: &Shared) -> bool {
    let state = shared.lock();
    !state.graph().has_stalling() && !state.graph().is_empty()
        || state.devices().iter().any(|device| device.scheduler().has_work() || !device.is_settled())
}
