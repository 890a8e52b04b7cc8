//! Arguments that a kernel takes by value.

use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};
use smallvec::SmallVec;
use weftline::device_code::Scalar;
use weftline::interop::AnyParam;
use weftline::{AnyArg, Parameter, ParameterKind};

use crate::array::{self, Array};
use crate::call::{invalid, refuse, type_name};
use crate::callback;
use crate::element::{ElementType, Layout, Typed};
use crate::shape::Shape;

/// The bytes of a NumPy scalar or array as one argument.
pub fn argument_of(value: &Bound<'_, PyAny>) -> PyResult<Typed> {
    let array = array::contiguous(value, None)?;
    Ok(stated(AnyArg::value(array::bytes(&array)), &Layout::of(&array.dtype())?, array.shape()))
}

/// The same for a NumPy scalar, without making an array of it if it is a plain number.
#[inline]
pub fn scalar_argument(scalar: &Bound<'_, PyAny>) -> PyResult<Typed> {
    match array::number_in(scalar)? {
        Some((layout, bytes)) => Ok(layout.typed(AnyArg::value(&bytes[..layout.size]))),
        None => argument_of(scalar),
    }
}

/// Only a lone number has a type that can be checked.
fn stated(argument: AnyArg, layout: &Layout, shape: &[usize]) -> Typed {
    if shape.is_empty() { layout.typed(argument) } else { Typed { argument, number: None } }
}

/// `value` converted as by assigning it to an array of this dtype and shape.
pub fn converted<'py>(
    value: &Bound<'py, PyAny>,
    dtype: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
) -> PyResult<Array<'py>> {
    let (py, array) = (value.py(), array::zeros(dtype, shape)?);
    // NumPy would turn `None` into NaN.
    let assigned = if value.is_none() {
        Err(invalid(py, "it is None"))
    } else {
        callback::method(&array, "__setitem__", (py.Ellipsis(), value)).map(drop)
    };
    assigned.map(|()| array).map_err(|cause| {
        let error = invalid(py, format_args!("{value:?} cannot be converted to {dtype} of the shape {shape:?}"));
        error.set_cause(py, Some(cause));
        error
    })
}

/// A value whose type the caller has given, by its being NumPy's or by `dtype`.
fn typed<'py>(value: &Bound<'py, PyAny>, dtype: Option<&Bound<'py, PyAny>>) -> PyResult<Array<'py>> {
    let py = value.py();
    match dtype {
        Some(_) => array::contiguous(value, dtype),
        None if array::is_scalar(value) || value.is_instance_of::<PyUntypedArray>() => array::contiguous(value, None),
        None => {
            let advice = "give a NumPy scalar, such as numpy.float32(1), or a dtype";
            Err(invalid(
                py,
                format_args!("a Python {} does not say what type a kernel takes; {advice}", type_name(value)),
            ))
        }
    }
}

/// A small array, such as a `float4` or a struct of arrays, that a kernel takes by value. It is copied now.
#[pyclass(module = "weftline", frozen)]
pub struct Value {
    pub argument: Typed,
    /// What a Python function is given.
    pub array: Py<PyAny>,
}

#[pymethods]
impl Value {
    #[new]
    #[pyo3(signature = (value, dtype = None))]
    fn new(value: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let array: Array<'_> = callback::method(typed(value, dtype)?.as_any(), "copy", ())?.cast_into()?;
        array::make_read_only(&array);
        Ok(Self { argument: argument_of(&array)?, array: array.into_any().unbind() })
    }
}

/// A by-value argument that may change between the replays of a `Graph`. Its first value, or `dtype`, fixes its type.
#[pyclass(module = "weftline", frozen)]
pub struct Param {
    cell: AnyParam,
    pub element: ElementType,
    pub shape: Shape,
}

impl Param {
    pub fn argument(&self) -> Typed {
        stated(self.cell.clone().into(), &self.element.layout, &self.shape)
    }
}

#[pymethods]
impl Param {
    #[new]
    #[pyo3(signature = (value, dtype = None))]
    fn new(value: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let array = typed(value, dtype)?;
        let element = ElementType::new(array.dtype())?;
        Ok(Self { cell: AnyParam::new(array::bytes(&array)), element, shape: array.shape().into() })
    }

    /// Later launches and replays use `value`, converted to this parameter's type; those already submitted do not.
    fn set(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let array = converted(value, self.element.dtype.bind(value.py()), &self.shape)?;
        self.cell.set(array::bytes(&array)).map_err(|error| refuse(value.py(), error.kind(), error))
    }

    /// The type of its value.
    #[getter]
    fn dtype(&self) -> &Py<PyArrayDescr> {
        &self.element.dtype
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("Param(dtype={})", self.element.dtype.bind(py))
    }
}

/// A Python number, which has yet to get a type.
#[derive(Debug, Clone, Copy)]
pub enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        if value.is_instance_of::<PyFloat>() {
            return value.extract().map(|value| Some(Self::Float(value)));
        }
        if !value.is_instance_of::<PyInt>() {
            return Ok(None);
        }
        let narrow = value.extract::<i64>().map(i128::from);
        let wide = narrow.or_else(|_| value.extract()).map(Self::Int);
        wide.or_else(|_| value.extract().map(Self::Float)).map(Some)
    }

    /// The number as `parameter` takes it, which is `None` where the driver cannot tell. `index` is the argument's.
    pub fn for_parameter(self, parameter: Option<&Parameter>, index: usize) -> Result<AnyArg, String> {
        let refusal = |fault: std::fmt::Arguments<'_>| format!("argument {index} is the Python {self}, {fault}");
        let known = parameter.and_then(|parameter| Some((parameter, parameter.type_name.as_deref()?)));
        let Some((parameter, name)) = known else {
            let advice = "give a NumPy scalar, such as numpy.float32(1) or numpy.int32(1)";
            return Err(refusal(format_args!("but the type of its parameter is not known; {advice}")));
        };
        if parameter.kind != ParameterKind::Value {
            return Err(refusal(format_args!("but the kernel takes memory, `{name}`")));
        }
        let bytes = match parameter.data_type.filter(|of| of.lanes == 1).and_then(|of| of.scalar) {
            Some(Scalar::I8) => self.integer::<i8>(),
            Some(Scalar::U8) => self.integer::<u8>(),
            Some(Scalar::I16) => self.integer::<i16>(),
            Some(Scalar::U16) => self.integer::<u16>(),
            Some(Scalar::I32) => self.integer::<i32>(),
            Some(Scalar::U32) => self.integer::<u32>(),
            Some(Scalar::I64) => self.integer::<i64>(),
            Some(Scalar::U64) => self.integer::<u64>(),
            Some(Scalar::Bool) => self.integer::<u8>().filter(|byte| byte[0] <= 1),
            Some(Scalar::F32) => self.single(),
            Some(Scalar::F64) => Some(self.double().to_ne_bytes().into()),
            _ => return Err(refusal(format_args!("but the kernel takes `{name}`; give a NumPy scalar or a Value"))),
        };
        bytes.map(|bytes| AnyArg::value(&bytes)).ok_or_else(|| refusal(format_args!("which does not fit `{name}`")))
    }

    fn integer<T: TryFrom<i128> + bytemuck::Pod>(self) -> Option<SmallVec<[u8; 8]>> {
        let Self::Int(value) = self else { return None };
        T::try_from(value).ok().map(|value| bytemuck::bytes_of(&value).into())
    }

    fn double(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// `None` if it overflows.
    fn single(self) -> Option<SmallVec<[u8; 8]>> {
        let single = self.double() as f32;
        (single.is_finite() == self.double().is_finite()).then(|| single.to_ne_bytes()[..].into())
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int(value) => write!(f, "int {value}"),
            Self::Float(value) => write!(f, "float {value:?}"),
        }
    }
}
