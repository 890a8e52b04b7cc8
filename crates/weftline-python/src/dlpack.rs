//! DLPack's structs and capsules, as its header `dlpack.h` and the array API standard define them.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::call::invalid;
use crate::callback;
use crate::shape::Shape;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
/// Host memory that CUDA has pinned.
pub const CUDA_HOST: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;

/// As `__dlpack__` takes them: CUDA's legacy default stream, and a request to order nothing.
pub const LEGACY_STREAM: isize = 1;
pub const NO_STREAM: isize = -1;

const VERSION: [u32; 2] = [1, 0];
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// NumPy's kinds, with DLPack's codes for them.
const TYPE_CODES: [(u8, u8); 5] = [(b'i', 0), (b'u', 1), (b'f', 2), (b'c', 5), (b'b', 6)];

/// `DLTensor`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    /// Its type and index.
    device: [i32; 2],
    ndim: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means C-contiguous.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`, from before version 1.0.
#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// What the two kinds of managed tensor have in common.
trait Managed: Sized + 'static {
    /// The name of its capsule, and the name that a consumer changes that to.
    const NAME: &CStr;
    const USED_NAME: &CStr;

    fn new(tensor: Tensor, flags: u64) -> Self;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
    /// The tensor and its flags, or `None` if its layout is of a later version.
    fn contents(&self) -> Option<(Tensor, u64)>;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn new(tensor: Tensor, _: u64) -> Self {
        Self { tensor, context: ptr::null_mut(), deleter: Some(delete_exported::<Self>) }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn contents(&self) -> Option<(Tensor, u64)> {
        Some((self.tensor, 0))
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn new(tensor: Tensor, flags: u64) -> Self {
        Self { version: VERSION, context: ptr::null_mut(), deleter: Some(delete_exported::<Self>), flags, tensor }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn contents(&self) -> Option<(Tensor, u64)> {
        (self.version[0] == VERSION[0]).then_some((self.tensor, self.flags))
    }
}

/// A C-contiguous array in some device's memory.
pub struct Memory<'py> {
    /// DLPack's type and index.
    pub device: (i32, i32),
    pub address: usize,
    pub dtype: Bound<'py, PyArrayDescr>,
    pub shape: Shape,
    pub is_writable: bool,
}

/// A managed tensor that we have consumed. It is dropped as a Python object, since its deleter may want the GIL.
struct Consumed<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call the deleter.
unsafe impl<M: Managed> Send for Consumed<M> {}

impl<M: Managed> Drop for Consumed<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and lives until this call.
        unsafe { self.0.as_ref().deleter().into_iter().for_each(|delete| delete(self.0.as_ptr())) }
    }
}

/// Asks `array` for its memory, which stays allocated while the second result lives. `stream` is `__dlpack__`'s.
pub fn consume<'py>(array: &Bound<'py, PyAny>, stream: Option<isize>) -> PyResult<(Memory<'py>, Py<PyAny>)> {
    let (py, options) = (array.py(), PyDict::new(array.py()));
    options.set_item("stream", stream)?;
    options.set_item("max_version", (VERSION[0], VERSION[1]))?;
    let capsule = callback::invoke(&array.getattr("__dlpack__")?, (), Some(&options)).or_else(|error| {
        // A producer from before version 1.0 knows only `stream`.
        if !error.is_instance_of::<PyTypeError>(py) {
            return Err(error);
        }
        options.del_item("max_version")?;
        callback::invoke(&array.getattr("__dlpack__")?, (), Some(&options))
    })?;
    let taken = take::<Versioned>(&capsule).or_else(|| take::<Legacy>(&capsule));
    taken.unwrap_or_else(|| {
        Err(invalid(py, format_args!("`__dlpack__` gave {capsule:?}, not an unused DLPack capsule")))
    })
}

fn take<'py, M: Managed>(capsule: &Bound<'py, PyAny>) -> Option<PyResult<(Memory<'py>, Py<PyAny>)>> {
    let py = capsule.py();
    let managed = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(M::NAME)).ok()?.cast::<M>();
    // SAFETY: it is a valid capsule, and the name is static. Renaming it makes the tensor ours.
    let contents = unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr());
        managed.as_ref().contents()
    };
    Some(PyCapsule::new_with_value(py, Consumed(managed), c"weftline.borrowed").and_then(|owner| {
        let (tensor, flags) = contents.ok_or_else(|| invalid(py, "the array's version of DLPack is later than 1"))?;
        // SAFETY: `owner` keeps what the tensor points to.
        Ok((unsafe { describe(py, &tensor, flags) }?, owner.into_any().unbind()))
    }))
}

/// # Safety
/// The tensor's shape and strides are live.
unsafe fn describe<'py>(py: Python<'py>, tensor: &Tensor, flags: u64) -> PyResult<Memory<'py>> {
    let list = |start: *const i64| match usize::try_from(tensor.ndim) {
        // SAFETY: the caller's promise.
        Ok(ndim @ 1..) if !start.is_null() => unsafe { std::slice::from_raw_parts(start, ndim) },
        _ => &[],
    };
    let (sizes, strides) = (list(tensor.shape), list(tensor.strides));
    let shape: Option<Shape> = sizes.iter().map(|size| usize::try_from(*size).ok()).collect();
    let mut shape = shape.ok_or_else(|| invalid(py, format_args!("the array has the shape {sizes:?}")))?;
    let mut expected = 1i64;
    let is_packed = |(size, stride): (&i64, &i64)| {
        let is_packed = *size == 1 || *stride == expected;
        expected = expected.saturating_mul(*size);
        is_packed
    };
    if !shape.contains(&0) && !sizes.iter().zip(strides).rev().all(is_packed) {
        let message =
            format_args!("the array must be C-contiguous, but its shape {sizes:?} has the strides {strides:?}");
        return Err(invalid(py, message));
    }
    if !tensor.bits.is_multiple_of(8) {
        return Err(invalid(py, format_args!("the array's elements have {} bits, not whole bytes", tensor.bits)));
    }
    shape.extend((tensor.lanes != 1).then_some(usize::from(tensor.lanes)));
    // What NumPy has no type for, such as bfloat16, is plain bytes.
    let (kind, size) = (TYPE_CODES.iter().find(|(_, code)| *code == tensor.type_code), tensor.bits / 8);
    let known = kind.and_then(|(kind, _)| PyArrayDescr::new(py, format!("{}{size}", char::from(*kind))).ok());
    Ok(Memory {
        device: tensor.device.into(),
        address: tensor.data.addr().wrapping_add(tensor.byte_offset as usize),
        dtype: known.map_or_else(|| PyArrayDescr::new(py, format!("V{size}")), Ok)?,
        shape,
        // Writing to a copy would change nothing that the caller can see.
        is_writable: flags & (READ_ONLY | IS_COPIED) == 0,
    })
}

/// A managed tensor that we produce, with what it points to. The consumer's pointer to the first field is one to this.
#[repr(C)]
struct Exported<M> {
    managed: M,
    _axes: [Box<[i64]>; 2],
    _owner: Box<dyn Send>,
}

/// A capsule for `memory`, which `owner` keeps allocated. `max_version` is `__dlpack__`'s.
pub fn produce<'py>(
    memory: &Memory<'py>,
    max_version: Option<(u32, u32)>,
    owner: Box<dyn Send>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, dtype) = (memory.dtype.py(), &memory.dtype);
    // A `long double` has the size of a type that it is not.
    let code = TYPE_CODES.iter().find(|(kind, _)| *kind == dtype.kind() && !b"gG".contains(&dtype.char()));
    let &(_, type_code) = code.ok_or_else(|| PyBufferError::new_err(format!("DLPack has no type for {dtype}")))?;
    let shape: Box<[i64]> = memory.shape.iter().map(|size| *size as i64).collect();
    let strides: Box<[i64]> = (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect();
    let tensor = Tensor {
        data: memory.address as *mut c_void,
        device: memory.device.into(),
        ndim: shape.len() as i32,
        type_code,
        bits: 8 * dtype.itemsize() as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let (flags, axes) = (if memory.is_writable { 0 } else { READ_ONLY }, [shape, strides]);
    match max_version {
        Some((major, _)) if major >= VERSION[0] => capsule(py, Versioned::new(tensor, flags), axes, owner),
        _ if memory.is_writable => capsule(py, Legacy::new(tensor, flags), axes, owner),
        _ => {
            Err(PyBufferError::new_err("this consumer cannot be told that a loan is read-only; lend `x.read_write()`"))
        }
    }
}

fn capsule<M: Managed>(
    py: Python<'_>,
    managed: M,
    axes: [Box<[i64]>; 2],
    owner: Box<dyn Send>,
) -> PyResult<Bound<'_, PyAny>> {
    let exported = NonNull::from(Box::leak(Box::new(Exported { managed, _axes: axes, _owner: owner })));
    // SAFETY: the tensor lives until its deleter is called, by the consumer or by the capsule's destructor.
    let capsule =
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, exported.cast(), M::NAME, Some(drop_unused::<M>)) };
    capsule.map(Bound::into_any)
}

/// # Safety
/// `managed` came from `capsule`, and is not used again.
unsafe extern "C" fn delete_exported<M>(managed: *mut M) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

/// # Safety
/// `capsule` is one of ours for `M`, which is being destroyed.
unsafe extern "C" fn drop_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: while the capsule has its first name, no consumer has taken the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete_exported::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
