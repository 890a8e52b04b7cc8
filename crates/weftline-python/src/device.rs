//! `Device`.

use std::sync::Arc;

use pyo3::prelude::*;
use weftline::device_code::Limits;

use crate::callback;
use crate::process::Handle;
use crate::queue::Queue;

/// Something that runs kernels: the host, a CUDA device or an OpenCL device.
#[pyclass(module = "weftline", frozen, eq, hash)]
pub struct Device(pub Handle<weftline::Device>);

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.instance, &other.0.instance) && self.selector() == other.selector()
    }
}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.selector().hash(state);
    }
}

#[pymethods]
impl Device {
    /// What its driver calls it.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The kind of driver behind it: "host", "cuda" or "opencl".
    #[getter]
    fn backend(&self) -> String {
        self.0.backend().to_string()
    }

    /// What `Runtime.device` takes to find it, such as "cuda:0".
    #[getter]
    fn selector(&self) -> &str {
        self.0.selector()
    }

    /// The name of its OpenCL platform, or of its back end.
    #[getter]
    fn platform(&self) -> &str {
        self.0.platform()
    }

    /// Its driver's version, as the driver writes it.
    #[getter]
    fn driver_version(&self) -> &str {
        self.0.driver_version()
    }

    /// The size of its memory.
    #[getter]
    fn memory_bytes(&self) -> u64 {
        self.0.memory_bytes()
    }

    /// A GPU's multiprocessors, or a CPU's threads.
    #[getter]
    fn compute_units(&self) -> u32 {
        self.0.compute_units()
    }

    /// What any launch on it must keep to.
    #[getter]
    fn limits<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        describe_limits(py, self.0.limits())
    }

    /// Whether its kernels can compute with `double`.
    #[getter]
    fn has_f64(&self) -> bool {
        self.0.has_f64()
    }

    /// Whether its kernels have atomic operations on 64-bit integers.
    #[getter]
    fn has_int64_atomics(&self) -> bool {
        self.0.has_int64_atomics()
    }

    /// Whether its kernels run on the host's processor.
    #[getter]
    fn is_cpu(&self) -> bool {
        self.0.is_cpu()
    }

    /// Whether it works in host memory, so that nothing is copied to or from it.
    #[getter]
    fn shares_host_memory(&self) -> bool {
        self.0.shares_host_memory()
    }

    /// A new queue that places its tasks on this device. Queues are cheap.
    fn new_queue(&self) -> Queue {
        Queue { queue: self.0.instance.hold(self.0.new_queue()), is_recording: false }
    }

    fn __repr__(&self) -> String {
        format!("Device({:?}, name={:?})", self.selector(), self.name())
    }
}

pub fn describe_limits<'py>(py: Python<'py>, limits: &Limits) -> PyResult<Bound<'py, PyAny>> {
    let sizes = <(usize, usize, usize)>::from;
    let groups =
        (limits.max_group_items, sizes(limits.max_group), sizes(limits.max_groups), limits.required_group.map(sizes));
    let fields = (groups.0, groups.1, groups.2, groups.3, limits.local_bytes, limits.static_local_bytes);
    callback::function(py, "weftline._records", "Limits", fields)
}
