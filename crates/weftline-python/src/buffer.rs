//! `Buffer`: a contiguous part of some storage, with a dtype and a shape.

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::argument::Access;
use crate::array::Array;
use crate::borrow::Borrow;
use crate::call::{call, invalid};
use crate::callback;
use crate::dlpack;
use crate::element::ElementType;
use crate::event::{PendingRead, receive, target_for};
use crate::shape::{self, Shape};
use crate::storage::{Mode, Storage, Units};

#[derive(Clone)]
pub enum Source {
    Own(Arc<dyn Storage>),
    Borrowed(Arc<Borrow>),
}

/// An array that lives wherever tasks need it, from `Runtime.zeros`, `buffer_from` or `from_dlpack`.
///
/// Indexing gives a part of the same buffer, as in NumPy; the part must be contiguous. To pass a buffer to a task, say
/// what the task does with it: `read()`, `read_write()` or `discard_write()`.
#[pyclass(module = "weftline", frozen, weakref)]
pub struct Buffer {
    pub source: Source,
    pub element: ElementType,
    /// The first element, among those of the storage.
    pub start: usize,
    pub shape: Shape,
}

impl Buffer {
    pub fn units(&self) -> Units {
        self.start * self.element.layout.units..(self.start + self.size()) * self.element.layout.units
    }

    /// The storage, if it may be used in this way.
    #[inline]
    pub fn storage(&self, py: Python<'_>, mode: Mode) -> PyResult<Arc<dyn Storage>> {
        match &self.source {
            Source::Own(storage) => Ok(storage.clone()),
            Source::Borrowed(borrow) => borrow.storage(py, mode),
        }
    }

    fn part(&self, py: Python<'_>, offset: usize, shape: Shape) -> Self {
        Self { source: self.source.clone(), element: self.element.clone_ref(py), start: self.start + offset, shape }
    }

    fn borrow(&self, py: Python<'_>) -> PyResult<&Borrow> {
        match &self.source {
            Source::Borrowed(borrow) => Ok(borrow),
            Source::Own(_) => Err(invalid(py, "only a buffer from `Runtime.from_dlpack` can be given back")),
        }
    }
}

#[pymethods]
impl Buffer {
    /// The size of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// The type of its elements.
    #[getter]
    fn dtype(&self) -> &Py<PyArrayDescr> {
        &self.element.dtype
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[getter]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes of all its elements.
    #[getter]
    fn nbytes(&self) -> usize {
        self.size() * self.element.layout.size
    }

    /// Declares that a task reads this.
    fn read(this: Py<Self>) -> Access {
        Access { target: this.into_any(), mode: Mode::Read }
    }

    /// Declares that a task reads and writes this.
    fn read_write(this: Py<Self>) -> Access {
        Access { target: this.into_any(), mode: Mode::ReadWrite }
    }

    /// Declares that a task overwrites this, so that the old values need not be moved.
    ///
    /// What the task leaves unwritten is unspecified.
    fn discard_write(this: Py<Self>) -> Access {
        Access { target: this.into_any(), mode: Mode::DiscardWrite }
    }

    /// The same elements in another shape, in which one size may be -1.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let given = if shape.len() == 1 { shape.get_item(0)? } else { shape.clone().into_any() };
        let new = shape::reshaped(&given, self.size())?;
        shape::count(shape.py(), &new, self.element.layout.size)?;
        Ok(self.part(shape.py(), 0, new))
    }

    /// A new buffer of another shape, whose leading elements are this whole buffer's and the rest zeros. It does not wait.
    fn resized(&self, shape: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, shape, layout) = (shape.py(), shape::sizes(shape, "a shape")?, self.element.layout);
        let (storage, len) = (self.storage(py, Mode::Read)?, shape::count(py, &shape, layout.size)?);
        if self.units().len() != storage.len() {
            return Err(invalid(py, "`resized` takes a whole buffer, not a part of one"));
        }
        let source = Source::Own(call(py, || storage.resized(len * layout.units))?);
        Ok(Self { source, element: self.element.clone_ref(py), start: 0, shape })
    }

    /// A copy of the values, in a new array or in `out`.
    ///
    /// It waits for the tasks that write these elements, and for no others, and raises the failure of one that should
    /// have made them.
    #[pyo3(signature = (*, out = None))]
    fn to_numpy<'py>(&self, py: Python<'py>, out: Option<Array<'py>>) -> PyResult<Array<'py>> {
        let (storage, units) = (self.storage(py, Mode::Read)?, self.units());
        let mut array = target_for(py, &self.element, &self.shape, out)?;
        let bytes = crate::array::bytes_mut(&mut array);
        call(py, || receive(&*storage.download(units), bytes))?;
        Ok(array)
    }

    /// Starts to fetch the values as they are now. Await the result, or call its `wait`.
    fn to_numpy_async(&self, py: Python<'_>) -> PyResult<PendingRead> {
        let (storage, units) = (self.storage(py, Mode::Read)?, self.units());
        let download = call(py, || Ok(storage.download(units)))?;
        Ok(PendingRead::new(download, self.element.clone_ref(py), self.shape.clone()))
    }

    /// Ends the use of an array from `Runtime.from_dlpack`, as leaving a `with` block does.
    ///
    /// What the array's library does next sees the results of all tasks so far. On the host this waits for them; on
    /// CUDA the library's current stream does. Giving back twice does nothing.
    fn give_back(&self, py: Python<'_>) -> PyResult<()> {
        self.borrow(py)?.give_back(py)
    }

    fn __enter__<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        this.get().borrow(this.py())?.storage(this.py(), Mode::Read)?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.give_back(_exception.py())
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        shape::select(&self.shape, key).map(|(offset, shape)| self.part(key.py(), offset, shape))
    }

    fn __len__(&self) -> PyResult<usize> {
        self.shape.first().copied().ok_or_else(|| PyTypeError::new_err("a buffer with no axes has no length"))
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err(
                "a buffer's values are copied to NumPy; to share them, use `Queue.lend`",
            ));
        }
        callback::function(py, "numpy", "asarray", (self.to_numpy(py, None)?, dtype))
    }

    /// Gives only a copy, on the host, and only if `copy` is true. Memory is shared through `Queue.lend`.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy != Some(true) {
            return Err(PyBufferError::new_err(
                "a buffer is shared for as long as a loan lasts: `with queue.lend(x.read_write()) as loan:`, and pass `loan`",
            ));
        }
        let options = PyDict::new(py);
        options.set_item("stream", stream)?;
        options.set_item("max_version", max_version)?;
        options.set_item("dl_device", dl_device)?;
        self.to_numpy(py, None)?.call_method("__dlpack__", (), Some(&options))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (dlpack::CPU, 0)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Buffer(shape={}, dtype={})", self.shape(py)?, self.element.dtype.bind(py)))
    }
}
