//! `Runtime`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;
use pyo3::types::PyBool;

use crate::argument::element_and_shape;
use crate::buffer::{Buffer, Source};
use crate::call::{call, is_interrupted};
use crate::callback;
use crate::device::Device;
use crate::element::{self, ElementType};
use crate::event::Event;
use crate::process::Instance;
use crate::{array, borrow, event, shape, storage};

/// The devices of this machine, and the order of all work on them.
///
/// Every read sees what it would if all tasks ran one by one in the order submitted, and only tasks that conflict wait
/// for each other. Once the runtime and its devices, queues and graphs are gone, or Python exits, the submitted work is
/// waited for; buffers stay readable.
///
/// Args:
///     default_device: A selector such as "cuda:0", in place of `WEFTLINE_DEVICE` or else the fastest device.
///     device_memory_limit: The bytes of buffer data that each device may hold; by default, all that it can.
///     zero_copy: Whether devices that can work in host memory do so.
///     batching: Whether runs of short launches go to the driver together.
///     max_unfinished_tasks: With more than this, 65,536 by default, submitting waits for some to finish.
///     max_superseded_bytes: Likewise for memory that was overwritten or dropped but is still in use; 1 GiB by default.
///     max_host_workers: The most tasks that may run on the host at once; by default there is no limit.
///     kernel_cache: The folder for compiled kernels; true for the usual one, and false for none.
///     check: Whether each launch is checked for accesses that it did not declare, which is slow. By default
///         `WEFTLINE_CHECK`.
///     trace: A file to write a timeline to, for Perfetto and `weftline explain`. By default `WEFTLINE_TRACE`.
///     profile: Whether each command is timed, for `Event.times`.
#[pyclass(module = "weftline", frozen, weakref)]
pub struct Runtime(Arc<Instance>);

#[pymethods]
impl Runtime {
    #[new]
    #[pyo3(signature = (
        *, default_device = None, device_memory_limit = None, zero_copy = true, batching = true,
        max_unfinished_tasks = None, max_superseded_bytes = None, max_host_workers = None,
        kernel_cache = None, check = None, trace = None, profile = false,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        default_device: Option<&str>,
        device_memory_limit: Option<u64>,
        zero_copy: bool,
        batching: bool,
        max_unfinished_tasks: Option<usize>,
        max_superseded_bytes: Option<u64>,
        max_host_workers: Option<usize>,
        kernel_cache: Option<&Bound<'_, PyAny>>,
        check: Option<bool>,
        trace: Option<PathBuf>,
        profile: bool,
    ) -> PyResult<Self> {
        let mut builder = weftline::Runtime::builder().interrupt_back_pressure(is_interrupted);
        builder = builder.zero_copy(zero_copy).batching(batching).profile(profile);
        let kernel_cache = match kernel_cache {
            Some(switch) if switch.is_instance_of::<PyBool>() => (!switch.is_truthy()?).then_some(None),
            folder => folder.map(|folder| folder.extract().map(Some)).transpose()?,
        };
        macro_rules! set {
            ($($setting:ident)*) => {$(
                if let Some(value) = $setting {
                    builder = builder.$setting(value);
                }
            )*};
        }
        set!(default_device device_memory_limit max_unfinished_tasks max_superseded_bytes max_host_workers);
        set!(kernel_cache check trace);
        call(py, || builder.build()).map(|runtime| Self(Instance::new(runtime)))
    }

    /// The host, then the CUDA devices, then the OpenCL devices.
    #[getter]
    fn devices(&self) -> Vec<Device> {
        self.0.devices().iter().map(|device| Device(self.0.hold(device.clone()))).collect()
    }

    /// The device that was asked for, else the fastest found.
    #[getter]
    fn default_device(&self) -> Device {
        Device(self.0.hold(self.0.default_device()))
    }

    /// Each back end that has no device here, with the reason.
    #[getter]
    fn missing_backends(&self) -> BTreeMap<String, &str> {
        self.0.missing_backends().iter().map(|(backend, reason)| (backend.to_string(), &**reason)).collect()
    }

    /// The file that the trace goes to, if there is one.
    #[getter]
    fn trace_path(&self) -> Option<&Path> {
        self.0.trace_path()
    }

    /// The device that a selector names: "host", "cuda", "cuda:0", "opencl", "opencl:1".
    fn device(&self, py: Python<'_>, selector: &str) -> PyResult<Device> {
        call(py, || self.0.device(selector)).map(|device| Device(self.0.hold(device)))
    }

    /// A buffer of zeros, which takes no memory anywhere until it is used. `name` is for errors and traces.
    #[pyo3(signature = (shape, dtype = None, *, name = None))]
    fn zeros(
        &self,
        shape: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        name: Option<&str>,
    ) -> PyResult<Buffer> {
        let py = shape.py();
        let dtype = element::dtype_from(py, dtype)?;
        let (element, shape) = element_and_shape(dtype, shape::sizes(shape, "a shape")?)?;
        let (unit, len) = (element.layout.unit, shape.iter().product::<usize>() * element.layout.units);
        let storage = call(py, || storage::zeros(&self.0, unit, len, name))?;
        Ok(Buffer { source: Source::Own(storage), element, start: 0, shape })
    }

    /// A buffer with a copy of `numpy.asarray(data, dtype)`, which is on the host until a task needs it elsewhere.
    #[pyo3(signature = (data, dtype = None, *, name = None))]
    fn buffer_from(
        &self,
        data: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        name: Option<&str>,
    ) -> PyResult<Buffer> {
        let py = data.py();
        let mut array = array::contiguous(data, dtype)?;
        if !element::is_native(&array.dtype())? {
            array = array::contiguous(&array, Some(&array.dtype().call_method1("newbyteorder", ("=",))?))?;
        }
        let element = ElementType::new(array.dtype())?;
        // Another thread may reshape the array once the GIL is released.
        let (unit, shape, bytes) = (element.layout.unit, array.shape().into(), array::bytes(&array));
        let storage = call(py, || storage::from_bytes(&self.0, unit, bytes, name))?;
        Ok(Buffer { source: Source::Own(storage), element, start: 0, shape })
    }

    /// Borrows another library's array as a buffer, with no copy, until `give_back` or the end of a `with` block.
    ///
    /// The array is C-contiguous, in host or CUDA memory. Tasks follow what its library has done so far, and the library
    /// must leave it alone until it is given back. A part of an array that is borrowed already is a part of the same
    /// buffer; any other overlap is `Aliased`.
    #[pyo3(signature = (array, *, name = None))]
    #[expect(clippy::wrong_self_convention, reason = "the name is that of the array API standard")]
    fn from_dlpack(&self, array: &Bound<'_, PyAny>, name: Option<&str>) -> PyResult<Buffer> {
        borrow::begin(&self.0, array, name)
    }

    /// Waits for all work submitted so far, and raises its earliest failure that no `wait` has raised yet.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.finish().and_then(|()| self.0.wait()))
    }

    /// As `wait`, for asyncio. It also waits for work that is submitted meanwhile.
    fn wait_async<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        event::wait_async(this)
    }

    fn _unfinished(&self, py: Python<'_>) -> PyResult<Option<Event>> {
        call(py, || Ok(self.0.unfinished().map(Event::from)))
    }

    /// Totals since the start; exact once `wait` has returned.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let stats = call(py, || Ok(self.0.stats()))?;
        let weftline::Stats {
            launches, bytes_to_device, bytes_to_host, bytes_between_devices, device_allocations, ..
        } = stats;
        let totals = (launches, bytes_to_device, bytes_to_host, bytes_between_devices, device_allocations);
        callback::function(py, "weftline._records", "Stats", totals)
    }

    fn __repr__(&self) -> String {
        format!("Runtime(default_device={:?})", self.0.default_device().selector())
    }
}
