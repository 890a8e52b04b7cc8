//! The ranges among a command's arguments: declared buffers, and other libraries' arrays, which it borrows.

use std::sync::Arc;

use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;

use crate::borrow::{self, Borrow};
use crate::buffer::{Buffer, Source};
use crate::call::{call, invalid, type_name};
use crate::element::{ElementType, Layout, Typed, dtype_from};
use crate::event::Event;
use crate::process::Instance;
use crate::shape::{self, Shape};
use crate::storage::{Mode, Storage, Units};

/// What a task does with a buffer or with another library's array: `read`, `read_write` or `discard_write`.
#[pyclass(module = "weftline", frozen)]
pub struct Access {
    pub target: Py<PyAny>,
    pub mode: Mode,
}

#[pymethods]
impl Access {
    fn __repr__(&self, py: Python<'_>) -> String {
        let mode = match self.mode {
            Mode::Read => "read",
            Mode::ReadWrite => "read_write",
            Mode::DiscardWrite => "discard_write",
        };
        format!("{mode}({:?})", self.target.bind(py))
    }
}

impl Access {
    fn new(target: Bound<'_, PyAny>, mode: Mode) -> PyResult<Self> {
        if !(target.is_instance_of::<Buffer>() || is_array(&target)?) {
            let message =
                format_args!("a task uses a buffer or an array with `__dlpack__`, not {}", type_name(&target));
            return Err(invalid(target.py(), message));
        }
        Ok(Self { target: target.unbind(), mode })
    }
}

/// Declares that a task reads a buffer, or an array of NumPy, PyTorch, CuPy or another library with DLPack.
#[pyfunction]
pub fn read(array: Bound<'_, PyAny>) -> PyResult<Access> {
    Access::new(array, Mode::Read)
}

/// Declares that a task reads and writes a buffer or an array.
#[pyfunction]
pub fn read_write(array: Bound<'_, PyAny>) -> PyResult<Access> {
    Access::new(array, Mode::ReadWrite)
}

/// Declares that a task overwrites a buffer or an array, so that the old values need not be moved.
#[pyfunction]
pub fn discard_write(array: Bound<'_, PyAny>) -> PyResult<Access> {
    Access::new(array, Mode::DiscardWrite)
}

/// Work-group memory of this shape and dtype: a `local` parameter in OpenCL; in CUDA, dynamic shared memory, which takes
/// no parameter. A Python function gets an array of zeros.
#[pyclass(module = "weftline", frozen)]
pub struct Local {
    pub element: ElementType,
    pub shape: Shape,
}

impl Local {
    pub fn argument(&self) -> Typed {
        let bytes = self.shape.iter().product::<usize>() * self.element.layout.size;
        self.element.layout.typed(weftline::Local::<u8>::new(bytes).into())
    }
}

#[pymethods]
impl Local {
    #[new]
    #[pyo3(signature = (shape, dtype))]
    fn new(shape: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let (element, shape) = element_and_shape(dtype_from(shape.py(), dtype)?, shape::sizes(shape, "a shape")?)?;
        Ok(Self { element, shape })
    }
}

/// As in NumPy, the axes of a dtype that is itself an array join the shape.
pub fn element_and_shape(dtype: Bound<'_, PyArrayDescr>, mut shape: Shape) -> PyResult<(ElementType, Shape)> {
    use numpy::PyArrayDescrMethods;
    if dtype.has_subarray() {
        shape.extend(dtype.shape());
        return element_and_shape(dtype.base(), shape);
    }
    let (py, element) = (dtype.py(), ElementType::new(dtype)?);
    shape::count(py, &shape, element.layout.size)?;
    Ok((element, shape))
}

/// Whether it is another library's array. A NumPy array with no axes counts as a value.
pub fn is_array(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    match value.cast::<PyUntypedArray>() {
        Ok(array) => Ok(array.ndim() > 0),
        Err(_) => Ok(!value.is_instance_of::<Buffer>() && value.hasattr(intern!(value.py(), "__dlpack__"))?),
    }
}

/// A range in a form that can be used with the GIL released.
pub struct Range {
    pub storage: Arc<dyn Storage>,
    pub units: Units,
    pub layout: Layout,
    pub mode: Mode,
    /// A borrow must outlive the handles of its storage.
    _borrow: Option<Arc<Borrow>>,
}

impl Range {
    #[inline]
    pub fn argument(&self) -> Typed {
        self.layout.typed(self.storage.declare(self.units.clone(), self.mode))
    }
}

/// One command while its arguments are gathered. The arrays that it borrows are given back once it is submitted.
pub struct Command<'a, 'py> {
    pub py: Python<'py>,
    instance: &'a Arc<Instance>,
    is_recorded: bool,
    borrows: Vec<Arc<Borrow>>,
}

impl<'a, 'py> Command<'a, 'py> {
    pub fn new(py: Python<'py>, instance: &'a Arc<Instance>, is_recorded: bool) -> Self {
        Self { py, instance, is_recorded, borrows: Vec::new() }
    }

    /// The range that `value` declares, if it is one. An array with no declaration is read, and written if it can be.
    #[inline]
    pub fn declared(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Option<(Bound<'py, Buffer>, Range)>> {
        let (buffer, mode) = match value.cast_exact::<Access>() {
            Ok(access) => (self.buffer(access.get().target.bind(self.py))?, access.get().mode),
            Err(_) if value.is_instance_of::<Buffer>() => {
                let advice =
                    "say what the task does with a buffer: `x.read()`, `x.read_write()` or `x.discard_write()`";
                return Err(invalid(self.py, advice));
            }
            Err(_) if is_array(value)? => {
                let buffer = self.buffer(value)?;
                let is_writable = self.borrows.last().is_some_and(|borrow| borrow.is_writable);
                (buffer, if is_writable { Mode::ReadWrite } else { Mode::Read })
            }
            Err(_) => return Ok(None),
        };
        let range = range_of(&buffer, mode)?;
        Ok(Some((buffer, range)))
    }

    /// An operand of a command that knows how it uses it, and so needs no declaration. One that is given must allow
    /// that use. `name` is the parameter's.
    pub fn operand(
        &mut self,
        value: &Bound<'py, PyAny>,
        mode: Mode,
        name: &str,
    ) -> PyResult<(Bound<'py, Buffer>, Range)> {
        let target = match value.cast_exact::<Access>().map(Bound::get) {
            Ok(access) if access.mode == Mode::Read && mode != Mode::Read => {
                return Err(invalid(self.py, format_args!("`{name}` is written, but is declared `read`")));
            }
            Ok(access) if access.mode == Mode::DiscardWrite && mode != Mode::DiscardWrite => {
                return Err(invalid(self.py, format_args!("`{name}` is read, but is declared `discard_write`")));
            }
            Ok(access) => access.target.bind(self.py),
            Err(_) if value.is_instance_of::<Buffer>() || is_array(value)? => value,
            Err(_) => {
                return Err(invalid(
                    self.py,
                    format_args!("`{name}` must be a buffer or an array, not {}", type_name(value)),
                ));
            }
        };
        let buffer = self.buffer(target)?;
        let range = range_of(&buffer, mode)?;
        Ok((buffer, range))
    }

    #[inline]
    fn buffer(&mut self, target: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Buffer>> {
        if let Ok(buffer) = target.cast_exact::<Buffer>() {
            return Ok(buffer.clone());
        }
        if self.is_recorded {
            let advice = "borrow it beforehand, with `Runtime.from_dlpack`";
            let message = format_args!("`record` and `group` cannot take another library's array; {advice}");
            return Err(invalid(self.py, message));
        }
        let buffer = borrow::begin(self.instance, target, None)?;
        if let Source::Borrowed(borrow) = &buffer.source {
            self.borrows.push(borrow.clone());
        }
        Bound::new(self.py, buffer)
    }

    /// Runs `submit` with the GIL released, and gives the borrowed arrays back.
    #[inline]
    pub fn submit(self, submit: impl FnOnce() -> weftline::Result<weftline::Event> + Send) -> PyResult<Event> {
        let mut result = call(self.py, submit).map(Event::from);
        for borrow in &self.borrows {
            let returned = borrow.give_back(self.py);
            result = result.and_then(|event| returned.map(|()| event));
        }
        result
    }
}

#[inline]
pub fn range_of(buffer: &Bound<'_, Buffer>, mode: Mode) -> PyResult<Range> {
    let (py, buffer) = (buffer.py(), buffer.get());
    let _borrow = if let Source::Borrowed(borrow) = &buffer.source { Some(borrow.clone()) } else { None };
    Ok(Range {
        storage: buffer.storage(py, mode)?,
        units: buffer.units(),
        layout: buffer.element.layout,
        mode,
        _borrow,
    })
}
