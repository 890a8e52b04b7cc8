//! The runtime's handle.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::event::Source;
use super::variables::Tokens;
use super::{Buffer, Device, Element, Event, RuntimeBuilder, check_may_wait, label};
use crate::backend::registry::select;
use crate::engine::Engine;
use crate::error::Result;
use crate::exec::Label;
use crate::{Backend, Stats};

/// The devices of this machine, and the order of all work on them.
///
/// Clones share one runtime. Dropping the last `Runtime`, [`Device`], [`Queue`](crate::Queue) or
/// [`Graph`](crate::Graph) waits for the submitted work, unless that happens inside a task; buffers stay readable.
#[derive(Clone)]
pub struct Runtime {
    pub(super) devices: Arc<[Device]>,
    /// The devices that may be the default, the best first, and the one that is.
    pub(super) candidates: Arc<[usize]>,
    pub(super) default_device: Arc<OnceLock<usize>>,
    pub(super) missing: Arc<[(Backend, String)]>,
}

/// Shared by the handles that can submit work. Buffers and events hold only the engine. The label names its drop.
pub(super) struct Owner(pub Arc<Engine>, pub Label, pub Tokens);

impl Drop for Owner {
    fn drop(&mut self) {
        if !crate::exec::is_inside_task() {
            self.0.close(self.1);
        }
    }
}

impl Runtime {
    /// A runtime with the default settings. It starts with no driver installed.
    ///
    /// # Errors
    /// `DeviceNotFound` if `WEFTLINE_DEVICE` names no device.
    #[track_caller]
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// A runtime with other settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// The host, then the CUDA devices, then the OpenCL devices.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Each back end that has no device here, with the reason.
    pub fn missing_backends(&self) -> &[(Backend, String)] {
        &self.missing
    }

    /// The device that a selector names: `host`, `cuda`, `cuda:0`, `opencl`, `opencl:1`.
    ///
    /// # Errors
    /// `DeviceNotFound`, with the devices that there are.
    #[track_caller]
    pub fn device(&self, selector: &str) -> Result<Device> {
        let backends: Vec<_> = self.devices.iter().map(Device::backend).collect();
        let caller = label("").caller;
        let index = select(selector, &backends, &self.missing).map_err(|error| error.at(caller))?;
        Ok(self.devices[index].clone())
    }

    /// The device that `WEFTLINE_DEVICE` names, else the fastest that this process may use.
    ///
    /// Finding that out claims a CUDA device that is in exclusive mode. A process that picks its own device, as the ranks
    /// of an MPI job do, should not call this.
    pub fn default_device(&self) -> Device {
        let is_usable =
            |index: &usize| self.devices[*index].info().driver.as_ref().is_none_or(|driver| driver.is_usable());
        let choose = || match &self.candidates[..] {
            [only] => *only,
            candidates => candidates.iter().copied().find(is_usable).unwrap_or(0),
        };
        self.devices[*self.default_device.get_or_init(choose)].clone()
    }

    /// A buffer of `len` zeros. It takes no memory anywhere until it is used.
    ///
    /// # Errors
    /// `InvalidArgument` if the size overflows, or `T` has no size or an alignment above 128.
    #[track_caller]
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeros(self.engine(), len, label("zeros"))
    }

    /// A buffer with a copy of `data`, which is on the host until a task needs it elsewhere.
    ///
    /// # Errors
    /// As for [`zeros`](Self::zeros), and `OutOfMemory`.
    #[track_caller]
    pub fn buffer_from<T: Element>(&self, data: &[T]) -> Result<Buffer<T>> {
        Buffer::from_slice(self.engine(), data, label("buffer_from"))
    }

    /// Waits for all work submitted so far.
    ///
    /// # Errors
    /// The earliest failure of that work that no `wait` of a queue or of the runtime has returned. The others are
    /// cleared.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        let label = label("Runtime::wait");
        check_may_wait(label)?;
        self.engine().wait_for_all(None, label)
    }

    /// As [`Queue::unfinished`](crate::Queue::unfinished), for all work submitted so far.
    pub fn unfinished(&self) -> Option<Event> {
        let ticket = self.engine().unfinished(None)?;
        Some(Event(Source::Submitted(self.engine().clone(), ticket)))
    }

    /// Totals since the start; exact once [`wait`](Self::wait) has returned.
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// The file that this runtime's [trace](RuntimeBuilder::trace) goes to, if it has one.
    pub fn trace_path(&self) -> Option<&Path> {
        self.engine().trace_path()
    }

    fn engine(&self) -> &Arc<Engine> {
        self.devices[0].engine()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("devices", &self.devices).finish_non_exhaustive()
    }
}
