//! `Loan`: a buffer's memory as another library's array.

use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyTuple};
use weftline::interop::{self, CudaStream};

use crate::argument::range_of;
use crate::borrow::{Kept, stream_from};
use crate::buffer::Buffer;
use crate::call::{call, invalid};
use crate::callback;
use crate::dlpack::{self, Memory};
use crate::process::{self, Handle, Native};
use crate::storage::Mode;
use crate::{array, wait};

/// A buffer that another library may use, from `Queue.lend`. Pass it to that library's `from_dlpack`, or on the host to
/// `numpy.asarray`.
///
/// `end`, or leaving a `with` block, makes later tasks follow what the library has done. An array that is kept after
/// that stays allocated, but its values are unspecified and it must not be written. A loan that is never ended lasts
/// until it and its arrays are gone.
#[pyclass(module = "weftline", frozen)]
pub struct Loan {
    /// Keeps a borrowed array from being given back by its destructor.
    buffer: Py<Buffer>,
    is_writable: bool,
    /// As DLPack names it.
    device: (i32, i32),
    /// `None` once it has ended.
    open: Handle<Mutex<Option<Open>>>,
}

struct Open {
    /// Shared with the threads that are waiting for it.
    loan: Arc<interop::Loan>,
    /// Those that it was exported on, each with what keeps it alive.
    streams: Vec<(CudaStream, Py<PyAny>)>,
    /// It was also exported on a stream that may be gone by now.
    has_unknown_stream: bool,
}

impl Loan {
    pub fn begin(queue: &Handle<weftline::Queue>, buffer: &Bound<'_, Buffer>, mode: Mode) -> PyResult<Self> {
        let range = range_of(buffer, mode)?;
        let loan = Arc::new(call(buffer.py(), || queue.lend(range.argument().argument))?);
        let cuda = queue.device().selector().strip_prefix("cuda:").and_then(|index| index.parse().ok());
        Ok(Self {
            buffer: buffer.clone().unbind(),
            is_writable: mode != Mode::Read,
            device: cuda.map_or((dlpack::CPU, 0), |index| (dlpack::CUDA, index)),
            open: queue.instance.hold(Mutex::new(Some(Open { loan, streams: Vec::new(), has_unknown_stream: false }))),
        })
    }

    /// Waits until the stream with this DLPack handle, or else the host, may use the memory. Gives what keeps it too.
    fn export<'py>(this: &Bound<'py, Self>, handle: Option<isize>) -> PyResult<(Memory<'py>, Box<dyn Send>)> {
        let (py, own) = (this.py(), this.get());
        let find =
            |handle| stream_from(callback::function(py, "weftline._streams", "by_handle", (handle, own.device.1))?);
        let known = handle.filter(|handle| *handle != dlpack::NO_STREAM).map(find).transpose()?.flatten();
        // A handle that no library vouches for is never passed to the driver.
        let stream = known.as_ref().map(|(stream, _)| *stream);
        let exported = call(py, || {
            let loan = own.open.lock().as_mut().map(|open| {
                open.has_unknown_stream |= handle.is_some() && known.is_none();
                open.streams.extend(known.filter(|(new, _)| open.streams.iter().all(|(old, _)| old != new)));
                open.loan.clone()
            });
            loan.map(|loan| Ok((hand_over(&loan, stream)?, Native::new(loan.keep_allocated())))).transpose()
        })?;
        let (address, allocation) = exported.ok_or_else(|| invalid(py, "the loan has ended"))?;
        let buffer = own.buffer.get();
        let (dtype, shape) = (buffer.element.dtype.bind(py).clone(), buffer.shape.clone());
        let memory = Memory { device: own.device, address, dtype, shape, is_writable: own.is_writable };
        Ok((memory, Box::new((allocation, Kept::new(this.clone().into_any().unbind())))))
    }
}

#[pymethods]
impl Loan {
    /// Ends the loan. Later tasks follow what has been sent to the streams that it was exported on.
    ///
    /// That takes no wait for the default stream, or for one that was PyTorch's or CuPy's current stream. For any other,
    /// this waits until the device is idle. Ending twice does nothing.
    fn end(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || {
            let Some(Open { loan, streams, has_unknown_stream }) = self.open.lock().take() else { return Ok(()) };
            // If another thread is still waiting for it, the loan ends when that one lets go.
            let Some(loan) = Arc::into_inner(loan) else { return Ok(()) };
            match has_unknown_stream {
                true => loan.end_when_idle(),
                false => loan.end_after(&streams.iter().map(|(stream, _)| *stream).collect::<Vec<_>>()),
            }
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.end(_exception.py())
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        this: &Bound<'py, Self>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let device = this.get().device;
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != device) {
            return Err(PyBufferError::new_err(
                "a loan is never copied, and stays on the device of the queue that lent it",
            ));
        }
        let handle = match (device.0, stream) {
            (dlpack::CPU, None | Some(dlpack::NO_STREAM)) => None,
            (dlpack::CUDA, None) => Some(dlpack::LEGACY_STREAM),
            (dlpack::CUDA, Some(dlpack::NO_STREAM | 1..)) => stream,
            _ => {
                return Err(invalid(
                    this.py(),
                    format_args!("{} is no stream of the loan's device", stream.unwrap_or(0)),
                ));
            }
        };
        let (memory, owner) = Self::export(this, handle)?;
        dlpack::produce(&memory, max_version, owner)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.device
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        if this.get().device.0 != dlpack::CPU {
            return Err(invalid(py, "NumPy cannot use a loan of CUDA memory; lend it on a queue of the host"));
        }
        let (memory, owner) = Self::export(this, None)?;
        let owner = PyCapsule::new_with_value(py, owner, c"weftline.lent")?.into_any();
        // SAFETY: it is the buffer's range in host memory, which the owner keeps allocated.
        let view = unsafe { array::view(&memory.dtype, &memory.shape, memory.address as *mut u8, owner) }?;
        if !memory.is_writable {
            array::make_read_only(&view);
        }
        callback::invoke(
            &py.import("numpy")?.getattr("array")?,
            (view, dtype),
            Some(&[("copy", copy)].into_py_dict(py)?),
        )
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if !process::is_forked() && self.open.lock().is_some() {
            process::in_destructor(|py| self.end(py));
        }
    }
}

/// Waits, inside a [`call`], until the host or else `stream` may use a loan. Gives its address.
fn hand_over(loan: &interop::Loan, stream: Option<CudaStream>) -> weftline::Result<usize> {
    let Some(stream) = stream else {
        return wait::for_end(loan.ready()).and_then(|()| loan.wait()).map(|start| start.addr());
    };
    let mut sent = pin!(loan.sent());
    wait::until(|| loan.is_sent() || loan.ready().is_done(), |context| sent.as_mut().poll(context))?;
    loan.wait_on(stream).map(|start| start.addr())
}
