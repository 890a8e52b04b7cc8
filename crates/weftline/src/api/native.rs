//! Tasks that call a driver or a vendor's library themselves.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::args::Packer;
use super::outcome::run_task_code;
use super::{Args, Event, Outcome, Queue, label, refusal};
use crate::backend::{Backend, NativeLane, Work};
use crate::error::{ErrorKind, Result};
use crate::exec::Label;

impl Queue {
    /// Has `body` enqueue work of its own, such as a cuBLAS or CLBlast call, on the stream or queue that weftline picks.
    /// The work is ordered like any task, by the ranges in `args`, and can be recorded.
    ///
    /// `body` runs when the task is sent, on any thread, with the device's context current. It should return without
    /// waiting for the device, since nothing else is sent there meanwhile. What it captures lives until its work is done.
    ///
    /// # Safety
    /// `body` enqueues only on the stream or queue that it is given, and that work keeps to the declared ranges and
    /// modes. It does not destroy what it is given, nor use it after it has returned, other than through
    /// [`NativeTask::per_lane`].
    ///
    /// # Errors
    /// `Unsupported` on the host; `InvalidArgument` if an argument is not a range; and as for [`copy`](Self::copy).
    #[track_caller]
    pub unsafe fn native<A: Args, R: Outcome>(
        &self,
        args: A,
        body: impl FnMut(&mut NativeTask<'_>) -> R + Send + 'static,
    ) -> Result<Event> {
        let mut task = self.task(label("native"))?;
        let (label, backend) = (task.label, self.device().backend());
        if self.device().info().driver.is_none() {
            return Err(refusal(label, ErrorKind::Unsupported, "the host has no driver to call; use `host_task`"));
        }
        let mut packer = Packer::new(self.engine(), &mut task);
        packer.pack(args)?;
        packer.check_only_ranges()?;
        drop(packer);
        let (ranges, body) = (task.spans.len(), Mutex::new(body));
        task.work = Work::Native(Arc::new(move |lane| {
            run_task_code(|| body.lock()(&mut NativeTask { lane, backend, ranges, label }))
        }));
        self.submit(&mut task)
    }
}

/// What the body of [`Queue::native`] is given. Ranges are numbered from 0, in the order of the arguments.
pub struct NativeTask<'a> {
    lane: &'a mut dyn NativeLane,
    backend: Backend,
    ranges: usize,
    label: Label,
}

impl NativeTask<'_> {
    /// The `CUstream` to enqueue on.
    ///
    /// # Errors
    /// `Unsupported` on another back end.
    pub fn cuda_stream(&self) -> Result<*mut c_void> {
        self.queue(Backend::Cuda)
    }

    /// The in-order `cl_command_queue` to enqueue on.
    ///
    /// # Errors
    /// `Unsupported` on another back end.
    pub fn opencl_queue(&self) -> Result<*mut c_void> {
        self.queue(Backend::OpenCl)
    }

    /// The device address of a range's first element; 0 if the range is empty.
    ///
    /// # Errors
    /// `OutOfBounds` if there is no such range; `Unsupported` on OpenCL without shared virtual memory.
    pub fn address(&self, range: usize) -> Result<u64> {
        let advice = "this device has no shared virtual memory; use `opencl_buffer`";
        self.lane.address(self.checked(range)?).ok_or_else(|| refusal(self.label, ErrorKind::Unsupported, advice))
    }

    /// A `cl_mem` that holds a range, and the range's offset in it in bytes.
    ///
    /// # Errors
    /// `OutOfBounds` if there is no such range; `Unsupported` on another back end.
    pub fn opencl_buffer(&mut self, range: usize) -> Result<(*mut c_void, usize)> {
        self.lane.opencl_buffer(self.checked(range)?)
    }

    /// This lane's value of type `T`, such as a library handle that is tied to its stream. `make` is called the first
    /// time; the value is dropped with the runtime.
    ///
    /// # Errors
    /// What `make` returns.
    pub fn per_lane<T: Send + 'static, E>(&mut self, make: impl FnOnce() -> Result<T, E>) -> Result<&mut T, E> {
        let locals = self.lane.locals();
        if !locals.iter().any(|local| local.is::<T>()) {
            locals.push(Box::new(make()?));
        }
        Ok(locals.iter_mut().find_map(|local| local.downcast_mut()).expect("it was there, or has just been made"))
    }

    fn queue(&self, of: Backend) -> Result<*mut c_void> {
        let mismatch =
            || refusal(self.label, ErrorKind::Unsupported, format_args!("the device is {}, not {of}", self.backend));
        (self.backend == of).then(|| self.lane.queue()).ok_or_else(mismatch)
    }

    fn checked(&self, range: usize) -> Result<usize> {
        let missing = || {
            refusal(
                self.label,
                ErrorKind::OutOfBounds,
                format_args!("there is no range {range}; the task has {}", self.ranges),
            )
        };
        (range < self.ranges).then_some(range).ok_or_else(missing)
    }
}

impl fmt::Debug for NativeTask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NativeTask")
            .field("backend", &self.backend)
            .field("ranges", &self.ranges)
            .finish_non_exhaustive()
    }
}
