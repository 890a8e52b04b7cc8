//! Lets device work end before the process does.
//!
//! A runtime in a static is never dropped, and drivers tear themselves down at exit even while their threads still run
//! our commands. Exit handlers run newest first, so ours, registered after a driver is in use, runs before its own.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::Shared;
use super::issue::Role;

/// A kernel that never ends must not keep the process alive.
const PATIENCE: Duration = Duration::from_secs(10);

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
        while shared.is_in_a_driver() && start.elapsed() < PATIENCE {
            (1..=shared.devices.len()).for_each(|device| _ = shared.drive(device, Role::Watcher));
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

impl Shared {
    /// Work behind user code is left alone, since that code may never return.
    fn is_in_a_driver(&self) -> bool {
        let state = self.lock();
        let is_active =
            |device: &super::DeviceState| device.has_work() || device.seat.is_none() || !device.spent.is_empty();
        state.user_code.is_empty() && state.ops.unfinished > 0 || state.devices[1..].iter().any(is_active)
    }
}
