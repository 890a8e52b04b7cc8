//! What can be waited for or awaited: `Event` and `PendingRead`.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use weftline::{ErrorKind, Result};

use crate::array::{self, Array};
use crate::call::{call, invalid, refuse};
use crate::callback;
use crate::element::ElementType;
use crate::process::Native;
use crate::shape::Shape;
use crate::storage::Download;
use crate::wait;

/// The end of one command. Wait for it, await it, or give it to `Queue.barrier`. Dropping it changes nothing.
#[pyclass(module = "weftline", frozen)]
pub struct Event(pub Native<weftline::Event>);

impl From<weftline::Event> for Event {
    fn from(event: weftline::Event) -> Self {
        Self(Native::new(event))
    }
}

#[pymethods]
impl Event {
    /// Waits for the command, and raises its failure, or the first cause of its being skipped.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || wait::for_end(&self.0).and_then(|()| self.0.wait()))
    }

    /// Whether the command has ended, well or not.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        call(py, || Ok(self.0.is_done()))
    }

    /// Drops the command if it has not started, and says whether it did.
    ///
    /// It then ends with `Cancelled`, which poisons what it would have written.
    fn cancel(&self, py: Python<'_>) -> PyResult<bool> {
        call(py, || Ok(self.0.cancel()))
    }

    /// Waits for the command, and gives its start and end on the clock of `time.perf_counter`.
    ///
    /// They come from the device's own timer, and need `Runtime(profile=True)`. The result is `None` where the event
    /// stands for no single run, such as a barrier.
    fn times(&self, py: Python<'_>) -> PyResult<Option<(f64, f64)>> {
        let times = call(py, || wait::for_end(&self.0).and_then(|()| self.0.times()))?;
        let (seconds, now) = (py.import("time")?.call_method0("perf_counter")?.extract::<f64>()?, Instant::now());
        let on_clock = |time: Instant| seconds - (now - time).as_secs_f64() + (time - now).as_secs_f64();
        Ok(times.map(|times| (on_clock(times.start), on_clock(times.end))))
    }

    fn _when_done<'py>(&self, py: Python<'py>, callback: Py<PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
        let mut future = call(py, || Ok(self.0.clone().into_future()))?;
        when_done(py, callback, |context| Pin::new(&mut future).poll(context))?;
        // Dropping the future withdraws its waker.
        PyCapsule::new_with_value(py, Native::new(future), c"weftline.watch")
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        awaiting(this)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", *self.0)
    }
}

/// Values on their way to the host, from `Buffer.to_numpy_async`. Await it, or call `wait`.
#[pyclass(module = "weftline", frozen)]
pub struct PendingRead {
    download: Native<Box<dyn Download>>,
    element: ElementType,
    shape: Shape,
}

impl PendingRead {
    pub fn new(download: Box<dyn Download>, element: ElementType, shape: Shape) -> Self {
        Self { download: Native::new(download), element, shape }
    }
}

#[pymethods]
impl PendingRead {
    /// Waits for the values, and gives a copy of them, in a new array or in `out`.
    #[pyo3(signature = (*, out = None))]
    fn wait<'py>(&self, py: Python<'py>, out: Option<Array<'py>>) -> PyResult<Array<'py>> {
        let mut array = target_for(py, &self.element, &self.shape, out)?;
        let bytes = array::bytes_mut(&mut array);
        call(py, || receive(&**self.download, bytes))?;
        Ok(array)
    }

    /// Whether the values have arrived, or failed to.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        call(py, || Ok(self.download.is_done()))
    }

    fn _when_done(&self, py: Python<'_>, callback: Py<PyAny>) -> PyResult<()> {
        when_done(py, callback, |context| self.download.poll(context))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        awaiting(this)
    }
}

/// `out` if it can take such values, or else a new array.
pub fn target_for<'py>(
    py: Python<'py>,
    element: &ElementType,
    shape: &[usize],
    out: Option<Array<'py>>,
) -> PyResult<Array<'py>> {
    let Some(out) = out else { return array::zeros(element.dtype.bind(py), shape) };
    element.require_same(&out.dtype(), "`out`", "the buffer")?;
    if out.shape() != shape {
        let message = format_args!("`out` has the shape {:?}, but the buffer has {shape:?}", out.shape());
        return Err(refuse(py, ErrorKind::LengthMismatch, message));
    }
    if !(out.is_c_contiguous() && array::is_writable(&out)) {
        return Err(invalid(py, "`out` must be C-contiguous and writable"));
    }
    Ok(out)
}

pub fn receive(download: &dyn Download, to: &mut [u8]) -> Result<()> {
    wait::until(|| download.is_done(), |context| download.poll(context)).map(|()| download.copy_to(to))
}

/// Has `callback` called, on another thread, once `poll` is ready.
fn when_done<T>(
    py: Python<'_>,
    callback: Py<PyAny>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T> + Send,
) -> PyResult<()> {
    call(py, || {
        let waker = wait::notifier(callback);
        if poll(&mut Context::from_waker(&waker)).is_ready() {
            waker.wake();
        }
        Ok(())
    })
}

/// What `await` iterates, for an object with `is_done`, `_when_done` and `wait`.
fn awaiting<'py>(pending: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    callback::function(pending.py(), "weftline._asyncio", "outcome", (pending,))?.call_method0("__await__")
}

/// The coroutine of `wait_async`, for an object with `_unfinished` and `wait`.
pub fn wait_async<'py>(scope: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    callback::function(scope.py(), "weftline._asyncio", "wait_for_all", (scope.getattr("_unfinished")?, scope))
}
