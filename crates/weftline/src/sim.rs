//! Simulated devices, for testing programs and the runtime itself without a driver.
//!
//! A simulated device has its own memory, full of garbage, and runs the `host` variant of each kernel there. It ends
//! commands in any order that a real driver might, chosen by a seed, and only while the runtime talks to it. It can
//! hold work at a [`Gate`], fail any [`Call`], and it notes each use that a real driver would punish.
//!
//! With this feature, `WEFTLINE_DEVICE=sim` gives an unchanged program two such devices in place of the machine's.
//!
//! A kernel must not block on a simulated device: hold it with [`Simulator::hold`] instead. One that panics or returns
//! an error loses the device, as on a GPU. Kernels written in Rust fail only their own task, as they do everywhere.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::ErrorKind;
use crate::backend::Driver;
pub use crate::backend::sim::{Call, HostAccess, Model, Operation, Sent};
use crate::backend::sim::{Hold, SimDriver, World};
#[doc(hidden)]
pub use crate::engine::DryPlanner;

/// A set of simulated devices, named `sim:0`, `sim:1` and so on. Clones control the same devices.
#[derive(Clone)]
pub struct Simulator(Arc<World>);

impl Simulator {
    /// One device of the default [`Model`].
    pub fn new(seed: u64) -> Self {
        Self::with_devices(seed, [Model::default()])
    }

    /// One device for each model.
    pub fn with_devices(seed: u64, models: impl IntoIterator<Item = Model>) -> Self {
        Self(Arc::new(World::new(seed, models.into_iter().collect())))
    }

    pub(crate) fn drivers(&self) -> Vec<Arc<dyn Driver>> {
        (0..self.0.models.len()).map(|device| Arc::new(SimDriver::new(self.0.clone(), device)) as _).collect()
    }

    /// Sets how long launches of a kernel are said to take, in place of 1 µs. They take no longer in real time.
    pub fn set_duration(&self, kernel: &str, duration: Duration) {
        self.0.lock().durations.insert(kernel.into(), duration);
    }

    /// Keeps launches of a kernel unfinished, and with them what follows on their lanes.
    pub fn hold(&self, kernel: &str) -> Gate {
        self.gate(Hold::Kernel(kernel.into()))
    }

    /// Stalls the driver for every thread but the calling one, so that a backlog forms.
    pub fn hold_enqueues(&self) -> Gate {
        self.gate(Hold::Enqueues { except: std::thread::current().id() })
    }

    fn gate(&self, hold: Hold) -> Gate {
        Gate { id: self.0.lock().gates.close(hold), world: self.0.clone() }
    }

    /// Lets `after` more calls of this kind succeed, on any device, and fails the next one with `kind`.
    /// [`ErrorKind::DeviceLost`] also loses the device that was called.
    pub fn fail(&self, call: Call, after: u64, kind: ErrorKind) {
        self.0.lock().faults.plan(call, after, kind);
    }

    /// Withdraws the failures that have not happened yet, and tells how many those were.
    pub fn cancel_failures(&self) -> usize {
        self.0.lock().faults.cancel()
    }

    /// Loses a device now: its unfinished commands never run, and each later call fails.
    ///
    /// # Panics
    /// If there is no such device.
    pub fn lose(&self, device: usize) {
        self.0.lose(&mut self.0.lock(), device);
    }

    /// How many calls of this kind the devices have had.
    pub fn calls(&self, call: Call) -> u64 {
        self.0.lock().faults.count(call)
    }

    /// The commands sent since the last call, in order. The first call starts the log.
    pub fn take_log(&self) -> Vec<Sent> {
        self.0.lock().log.replace(Vec::new()).unwrap_or_default()
    }

    /// Each breach of a driver's rules so far: a use of freed memory, conflicting commands that nothing orders, an
    /// overfull lane and the like.
    pub fn violations(&self) -> Vec<String> {
        self.0.lock().violations.clone()
    }

    /// The memory, lanes and markers that are held now. None should be once a runtime and its buffers are dropped.
    pub fn leaks(&self) -> Vec<String> {
        self.0.lock().leaks()
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Simulator").field(&self.0.models).finish()
    }
}

/// Holds work back until it is dropped.
#[must_use = "a gate opens when it is dropped"]
pub struct Gate {
    world: Arc<World>,
    id: u64,
}

impl Gate {
    /// Waits until the held kernel has been sent, or a thread has stalled in the driver. False if time ran out.
    pub fn wait_for_arrival(&self, limit: Duration) -> bool {
        let mut state = self.world.lock();
        self.world.changed.wait_while_for(&mut state, |state| !state.gates.has_arrival(self.id), limit);
        state.gates.has_arrival(self.id)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.world.lock().gates.open(self.id);
        self.world.changed.notify_all();
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}
