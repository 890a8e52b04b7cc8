//! Lets device work end before the process does.
//!
//! A runtime in a static is never dropped, and drivers tear themselves down at exit even while their threads still run
//! our commands. Exit handlers run newest first, so ours, registered after a driver is in use, runs before its own.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;

use super::device::{self, Duty};
use super::shared::Shared;
use super::tuning::{EXIT_PATIENCE, EXIT_POLL_INTERVAL};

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

fn drain() {
    let executors: Vec<_> =
        EXECUTORS.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect();
    let start = Instant::now();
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
