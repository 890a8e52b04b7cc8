//! NumPy's dtypes, and the Rust types that stand for them.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use weftline::device_code::Scalar;
use weftline::{AnyArg, Parameter, ParameterKind};

use crate::call::invalid;

/// The element type of the Rust buffer behind a dtype.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
    /// From 2 to 8 words of four bytes: a complex number or a small struct.
    Words(usize),
}

/// Evaluates `$number` with `$T` as the unit's type if that is a number, and otherwise `$other`.
macro_rules! with_number {
    ($unit:expr, $T:ident => $number:expr, $rest:pat => $other:expr) => {
        $crate::element::with_number!(@arms $unit, $T, $number, $rest, $other; I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F32 f32, F64 f64)
    };
    (@arms $unit:expr, $T:ident, $number:expr, $rest:pat, $other:expr; $($variant:ident $type:ty),*) => {
        match $unit {
            $($crate::element::Unit::$variant => {
                type $T = $type;
                $number
            })*
            $rest => $other,
        }
    };
}

/// Evaluates `$body` with `$T` as the unit's type.
macro_rules! with_unit {
    ($unit:expr, $T:ident => $body:expr) => {
        $crate::element::with_number!($unit, $T => $body, $crate::element::Unit::Words(words) => {
            $crate::element::with_unit!(@words words, $T, $body; 2 3 4 5 6 7 8)
        })
    };
    (@words $words:ident, $T:ident, $body:expr; $($count:literal)*) => {
        match $words {
            $($count => {
                type $T = [u32; $count];
                $body
            })*
            _ => unreachable!("`Layout::of` makes no other"),
        }
    };
}

pub(crate) use {with_number, with_unit};

/// How the elements of a dtype are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub size: usize,
    pub unit: Unit,
    /// In one element. It is 1 unless the element is a struct or string that no unit is as large as.
    pub units: usize,
    /// The dtype is the unit's own number type, not just its size.
    pub is_number: bool,
}

impl Layout {
    /// Refuses a dtype whose values are not plain bytes that a device can use.
    pub fn of(dtype: &Bound<'_, PyArrayDescr>) -> PyResult<Self> {
        let (py, size) = (dtype.py(), dtype.itemsize());
        if dtype.has_object() || size == 0 {
            let fault = if size == 0 { "has a size of 0" } else { "holds Python objects" };
            return Err(invalid(py, format_args!("the dtype {dtype} {fault}")));
        }
        if !is_native(dtype)? {
            return Err(invalid(py, format_args!("the dtype {dtype} is not in this machine's byte order")));
        }
        let number = match (dtype.kind(), size) {
            (b'i', 1) => Some(Unit::I8),
            (b'i', 2) => Some(Unit::I16),
            (b'i', 4) => Some(Unit::I32),
            (b'i', 8) => Some(Unit::I64),
            (b'u', 1) => Some(Unit::U8),
            (b'u', 2) => Some(Unit::U16),
            (b'u', 4) => Some(Unit::U32),
            (b'u', 8) => Some(Unit::U64),
            (b'f', 4) => Some(Unit::F32),
            (b'f', 8) => Some(Unit::F64),
            _ => None,
        };
        let (unit, unit_size) = match number {
            Some(number) => (number, size),
            None if size.is_multiple_of(4) && (8..=32).contains(&size) => (Unit::Words(size / 4), size),
            None if size.is_multiple_of(8) => (Unit::U64, 8),
            None if size.is_multiple_of(4) => (Unit::U32, 4),
            None if size.is_multiple_of(2) => (Unit::U16, 2),
            None => (Unit::U8, 1),
        };
        Ok(Self { size, unit, units: size / unit_size, is_number: number.is_some() })
    }

    /// An argument that is a value or a range of this layout.
    #[inline]
    pub fn typed(&self, argument: AnyArg) -> Typed {
        match self.is_number {
            true => {
                Typed { argument: with_number!(self.unit, T => argument.of::<T>(), _ => argument), number: Some(*self) }
            }
            false => Typed { argument, number: None },
        }
    }
}

/// A kernel's argument, with its layout if it is a number or a range of them.
#[derive(Clone)]
pub struct Typed {
    pub argument: AnyArg,
    pub number: Option<Layout>,
}

impl Typed {
    /// Says why the kernel would take these numbers for others. The Rust library lets some of that pass with a warning,
    /// but here it is the usual slip, since NumPy's default types have 64 bits. Signs may differ, either side may see
    /// memory as bytes, and 16-bit integers may stand for halves.
    #[inline]
    pub fn mismatch(&self, parameter: &Parameter) -> Option<String> {
        let (ours, theirs) = (self.number?, parameter.data_type?.scalar?);
        let is_float = matches!(ours.unit, Unit::F32 | Unit::F64);
        let is_same = ours.size == theirs.size() && (is_float == theirs.is_float() || theirs == Scalar::F16);
        let is_bytes = parameter.kind != ParameterKind::Value && (ours.size == 1 || theirs.size() == 1);
        (!is_same && !is_bytes).then(|| {
            let (ours, name) =
                (format!("{:?}", ours.unit).to_lowercase(), parameter.type_name.as_deref().unwrap_or("?"));
            format!("is of {ours}, but the kernel takes `{name}`, which is of {theirs}")
        })
    }
}

/// As `numpy.dtype` takes it, where `None` is `float64`.
pub fn dtype_from<'py>(py: Python<'py>, given: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyArrayDescr>> {
    given.map_or_else(|| Ok(numpy::dtype::<f64>(py)), |given| PyArrayDescr::new(py, given))
}

pub fn is_native(dtype: &Bound<'_, PyArrayDescr>) -> PyResult<bool> {
    match dtype.has_fields() {
        true => dtype.getattr("isnative")?.extract(),
        false => Ok(dtype.is_native_byteorder() != Some(false)),
    }
}

/// A dtype that a buffer can hold.
pub struct ElementType {
    pub dtype: Py<PyArrayDescr>,
    pub layout: Layout,
}

impl ElementType {
    pub fn new(dtype: Bound<'_, PyArrayDescr>) -> PyResult<Self> {
        Ok(Self { layout: Layout::of(&dtype)?, dtype: dtype.unbind() })
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { dtype: self.dtype.clone_ref(py), layout: self.layout }
    }

    /// Refuses another dtype. `what` has it, and `this` has this one.
    pub fn require_same(&self, other: &Bound<'_, PyArrayDescr>, what: &str, this: &str) -> PyResult<()> {
        let own = self.dtype.bind(other.py());
        match own.is_equiv_to(other) {
            true => Ok(()),
            false => Err(invalid(other.py(), format_args!("{what} has the dtype {other}, but {this} has {own}"))),
        }
    }
}
