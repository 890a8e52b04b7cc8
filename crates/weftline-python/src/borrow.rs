//! Another library's array as a buffer, from when it is borrowed until it is given back.

use std::sync::Arc;

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use parking_lot::Mutex;
use pyo3::prelude::*;
use weftline::ErrorKind;
use weftline::interop::CudaStream;

use crate::argument::element_and_shape;
use crate::buffer::{Buffer, Source};
use crate::call::{call, invalid, refuse, type_name};
use crate::callback;
use crate::dlpack::{self, Memory};
use crate::imports::{self, Kind, Share, Wanted};
use crate::process::{self, Handle, Instance, Native};
use crate::storage::{Mode, Storage};
use crate::{array, host_task, wait};

pub struct Borrow {
    /// `None` once it is given back.
    storage: Mutex<Option<Arc<dyn Storage>>>,
    pub is_writable: bool,
    /// With the index of its device, if it is CUDA's.
    array: (Py<PyAny>, Option<i32>),
    import: Handle<Share>,
}

/// A Python object that may be dropped on any thread, with or without the GIL, and is released soon after.
pub struct Kept(Option<Py<PyAny>>);

impl Kept {
    pub fn new(object: Py<PyAny>) -> Native<Self> {
        Native::new(Self(Some(object)))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.0 = None;
        wait::release_references();
    }
}

/// A stream that `weftline._streams` has found, and the object that keeps it alive.
pub fn stream_from(found: Bound<'_, PyAny>) -> PyResult<Option<(CudaStream, Py<PyAny>)>> {
    let found: Option<(usize, Py<PyAny>)> = found.extract()?;
    // SAFETY: it is a library's stream on the device in question, and the two are kept together.
    Ok(found.map(|(handle, keeper)| (unsafe { CudaStream::from_raw(handle as _) }, keeper)))
}

/// The current stream of the array's library, if that is one that we know.
fn current_stream(array: &Bound<'_, PyAny>, device: Option<i32>) -> PyResult<Option<(CudaStream, Py<PyAny>)>> {
    let Some(device) = device else { return Ok(None) };
    stream_from(callback::function(array.py(), "weftline._streams", "of_array", (array, device))?)
}

/// The memory of a NumPy array, whose dtype may be one that DLPack lacks.
fn numpy_memory<'py>(array: &array::Array<'py>) -> PyResult<Memory<'py>> {
    if !array.is_c_contiguous() {
        let (shape, strides) = (array.shape(), array.strides());
        let message =
            format_args!("the array must be C-contiguous, but its shape {shape:?} has the strides {strides:?}");
        return Err(invalid(array.py(), message));
    }
    let (address, is_writable) = (array::start(array).addr(), array::is_writable(array));
    Ok(Memory { device: (dlpack::CPU, 0), address, dtype: array.dtype(), shape: array.shape().into(), is_writable })
}

/// The index of the CUDA device that has memory of this kind, or `None` for the host.
fn cuda_index(py: Python<'_>, device: (i32, i32)) -> PyResult<Option<i32>> {
    match device {
        (dlpack::CPU | dlpack::CUDA_HOST, _) => Ok(None),
        (dlpack::CUDA | dlpack::CUDA_MANAGED, index) => Ok(Some(index)),
        (kind, _) => {
            let message = format_args!("the array is on a device of DLPack's type {kind}, not in host or CUDA memory");
            Err(refuse(py, ErrorKind::Unsupported, message))
        }
    }
}

pub fn begin(instance: &Arc<Instance>, array: &Bound<'_, PyAny>, name: Option<&str>) -> PyResult<Buffer> {
    let py = array.py();
    if host_task::is_running() {
        return Err(refuse(
            py,
            ErrorKind::WaitInsideTask,
            "a task cannot borrow an array, since giving it back may wait",
        ));
    }
    let (memory, owner, stream) = match array.cast::<PyUntypedArray>() {
        Ok(numpy) => (numpy_memory(numpy)?, array.clone().unbind(), None),
        Err(_) if array.hasattr("__dlpack__")? => {
            let device = cuda_index(py, callback::method(array, "__dlpack_device__", ())?.extract()?)?;
            let known = current_stream(array, device)?;
            // A library that we do not know orders the legacy stream after its own work, and we follow that.
            let request = device.map(|_| if known.is_some() { dlpack::NO_STREAM } else { dlpack::LEGACY_STREAM });
            let (memory, owner) = dlpack::consume(array, request)?;
            if cuda_index(py, memory.device)? != device {
                return Err(invalid(py, "the array's `__dlpack__` and `__dlpack_device__` disagree on its device"));
            }
            // SAFETY: it is the handle of a default stream.
            let legacy = device.map(|_| (unsafe { CudaStream::from_raw(dlpack::LEGACY_STREAM as _) }, py.None()));
            (memory, owner, known.or(legacy))
        }
        Err(_) => return Err(invalid(py, format_args!("a {} has no `__dlpack__`", type_name(array)))),
    };
    let cuda = cuda_index(py, memory.device)?;
    let device = cuda.map_or_else(|| "host".into(), |index| format!("cuda:{index}"));
    let (element, shape) = element_and_shape(memory.dtype, memory.shape)?;
    let (layout, len) = (element.layout, shape.iter().product::<usize>());
    let addresses = memory.address..memory.address.saturating_add(len * layout.size);
    let (stream, _keeper) = stream.unzip();
    let (import, storage, start) = call(py, || {
        let queue = instance.device(&device)?.new_queue();
        let kind = Kind { runtime: Arc::as_ptr(instance).addr(), device, layout };
        // SAFETY: the owner keeps the memory allocated, and `Borrow::storage` refuses to write what is read-only. Python
        // code that uses the array meanwhile can only race on plain values, as it can with NumPy's own threads.
        unsafe { imports::borrow(Wanted { kind, addresses, queue, stream, owner: Kept::new(owner), name }) }
    })?;
    let borrow = Borrow {
        storage: Mutex::new(Some(storage)),
        is_writable: memory.is_writable,
        array: (array.clone().unbind(), cuda),
        import: instance.hold(import),
    };
    Ok(Buffer { source: Source::Borrowed(Arc::new(borrow)), element, start, shape })
}

impl Borrow {
    pub fn storage(&self, py: Python<'_>, mode: Mode) -> PyResult<Arc<dyn Storage>> {
        if mode != Mode::Read && !self.is_writable {
            return Err(invalid(py, "the array is read-only, so a task cannot write it"));
        }
        let storage = self.storage.lock().clone();
        storage.ok_or_else(|| invalid(py, "the array has been given back; borrow it again with `Runtime.from_dlpack`"))
    }

    pub fn give_back(&self, py: Python<'_>) -> PyResult<()> {
        if host_task::is_running() {
            return Err(refuse(py, ErrorKind::WaitInsideTask, "a task cannot give an array back, since that may wait"));
        }
        let (stream, _keeper) = current_stream(self.array.0.bind(py), self.array.1)?.unzip();
        call(py, || {
            let Some(storage) = self.storage.lock().take() else { return Ok(()) };
            // A refusal changes nothing, so the array stays borrowed.
            self.import.release().inspect_err(|_| *self.storage.lock() = Some(storage))?;
            // The array keeps whatever it holds, and the poison must not outlive this borrow.
            self.import.hand_over(stream).inspect_err(|_| self.import.retire())
        })
    }
}

impl Drop for Borrow {
    fn drop(&mut self) {
        if self.storage.get_mut().is_some() && process::may_wait_in_drop() {
            process::in_destructor(|py| self.give_back(py));
        }
    }
}
