//! NumPy arrays of any dtype, as bytes.

use std::ffi::c_int;
use std::ptr;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use rayon::prelude::*;

use crate::callback;
use crate::element::Layout;

/// A copy is split among threads in pieces of this size, one huge page, if there are several. One thread alone gets a
/// fraction of the memory's bandwidth, and less still where it takes the page faults of a new array.
const PIECE_BYTES: usize = 2 << 20;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// `value` as a C-contiguous array, which is `value` itself if it is one.
pub fn contiguous<'py>(value: &Bound<'py, PyAny>, dtype: Option<&Bound<'py, PyAny>>) -> PyResult<Array<'py>> {
    let is_of_dtype =
        |array: &Array<'_>| dtype.is_none_or(|dtype| dtype.cast().is_ok_and(|dtype| array.dtype().is_equiv_to(dtype)));
    match value.cast_exact::<PyUntypedArray>() {
        Ok(array) if array.is_c_contiguous() && is_of_dtype(array) => Ok(array.clone()),
        _ => Ok(callback::function(value.py(), "numpy", "asarray", (value, dtype, "C"))?.cast_into()?),
    }
}

/// An array of zeros. A large one takes no memory until it is written.
pub fn zeros<'py>(dtype: &Bound<'py, PyArrayDescr>, shape: &[usize]) -> PyResult<Array<'py>> {
    static ZEROS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = dtype.py();
    Ok(callback::invoke(ZEROS.import(py, "numpy", "zeros")?, (PyTuple::new(py, shape)?, dtype), None)?.cast_into()?)
}

/// An array of the memory at `start`, which keeps `owner` alive.
///
/// # Safety
/// That memory holds an array of this dtype and shape for as long as `owner` lives.
pub unsafe fn view<'py>(
    dtype: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
    start: *mut u8,
    owner: Bound<'py, PyAny>,
) -> PyResult<Array<'py>> {
    let (py, sizes, dtype) = (dtype.py(), shape.as_ptr().cast_mut().cast(), dtype.clone().into_dtype_ptr());
    // SAFETY: the caller's promise. The calls take the references to the dtype and the owner.
    unsafe {
        let (class, ndim) = (npyffi::get_type_object(py, NpyTypes::PyArray_Type), shape.len() as c_int);
        let (strides, parent, flags) = (ptr::null_mut(), ptr::null_mut(), NPY_ARRAY_WRITEABLE);
        let array =
            PY_ARRAY_API.PyArray_NewFromDescr(py, class, dtype, ndim, sizes, strides, start.cast(), flags, parent);
        let array: Array<'_> = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

pub fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
    // SAFETY: both are live objects, and the second is a type.
    unsafe {
        pyo3::ffi::PyObject_TypeCheck(
            value.as_ptr(),
            npyffi::get_type_object(value.py(), NpyTypes::PyGenericArrType_Type),
        ) != 0
    }
}

/// The layout and the bytes of a NumPy scalar, if it is an integer or a float of one of Rust's types.
#[inline]
pub fn number_in(scalar: &Bound<'_, PyAny>) -> PyResult<Option<(Layout, [u8; 8])>> {
    let py = scalar.py();
    // SAFETY: the call gives a new reference to a dtype, or null.
    let dtype =
        unsafe { Bound::from_owned_ptr_or_err(py, PY_ARRAY_API.PyArray_DescrFromScalar(py, scalar.as_ptr()).cast()) };
    let (layout, mut value) = (Layout::of(dtype?.cast()?)?, 0u64);
    if !layout.is_number {
        return Ok(None);
    }
    // SAFETY: such a number has at most eight bytes, which the call copies.
    unsafe { PY_ARRAY_API.PyArray_ScalarAsCtype(py, scalar.as_ptr(), (&raw mut value).cast()) };
    Ok(Some((layout, value.to_ne_bytes())))
}

pub fn start(array: &Array<'_>) -> *mut u8 {
    // SAFETY: it is a live array.
    unsafe { (*array.as_array_ptr()).fields.data.cast() }
}

pub fn is_writable(array: &Array<'_>) -> bool {
    // SAFETY: it is a live array.
    unsafe { (*array.as_array_ptr()).fields.flags & NPY_ARRAY_WRITEABLE != 0 }
}

pub fn make_read_only(array: &Array<'_>) {
    // SAFETY: it is a live array, and this is what NumPy's own `PyArray_CLEARFLAGS` does.
    unsafe { (*array.as_array_ptr()).fields.flags &= !NPY_ARRAY_WRITEABLE }
}

/// The memory of a C-contiguous array; nothing for another.
fn memory(array: &Array<'_>) -> *mut [u8] {
    match array.len() * array.dtype().itemsize() {
        len if len > 0 && array.is_c_contiguous() => ptr::slice_from_raw_parts_mut(start(array), len),
        _ => &mut [],
    }
}

/// The bytes of a C-contiguous array, only to be copied. As in NumPy itself, another thread's writes may or may not show.
pub fn bytes<'a>(array: &'a Array<'_>) -> &'a [u8] {
    // SAFETY: the reference keeps the array from being freed or resized.
    unsafe { &*memory(array) }
}

/// The bytes of a writable C-contiguous array, only to be copied into.
pub fn bytes_mut<'a>(array: &'a mut Array<'_>) -> &'a mut [u8] {
    // SAFETY: as above.
    unsafe { &mut *memory(array) }
}

pub fn is_large(bytes: &[u8]) -> bool {
    bytes.len() >= 2 * PIECE_BYTES
}

/// The two are equally long.
pub fn copy(from: &[u8], to: &mut [u8]) {
    if is_large(from) {
        to.par_chunks_mut(PIECE_BYTES)
            .zip(from.par_chunks(PIECE_BYTES))
            .for_each(|(to, from)| to.copy_from_slice(from));
    } else {
        to.copy_from_slice(from);
    }
}
