//! Calling Python code, or C code that may release the GIL.
//!
//! Once Python is exiting, versions before 3.14 end any other thread that takes the GIL with `pthread_exit`. That unwinds
//! the thread's stack, and the process aborts if it meets a Rust frame that has called an `extern "C"` function. So the
//! calls here may unwind, and stop the thread for good when they do, as Python 3.14 and PyO3's own calls for the GIL do.

use std::hint::black_box;
use std::ptr;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;
type UnwindingCall = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;

struct StopThread;

impl Drop for StopThread {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

pub trait Arguments<'py>: IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>> {}
impl<'py, A: IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>> Arguments<'py> for A {}

pub fn invoke<'py>(
    callable: &Bound<'py, PyAny>,
    arguments: impl Arguments<'py>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let arguments = arguments.into_pyobject(callable.py()).map_err(Into::into)?;
    let (guard, keywords) = (StopThread, keywords.map_or(ptr::null_mut(), Bound::as_ptr));
    // SAFETY: the two types are called alike, and the arguments are a live tuple and dictionary. `black_box` keeps the
    // compiler from seeing that the function was declared never to unwind.
    let result = unsafe {
        let call = black_box(std::mem::transmute::<Call, UnwindingCall>(ffi::PyObject_Call));
        call(callable.as_ptr(), arguments.as_ptr(), keywords)
    };
    std::mem::forget(guard);
    // SAFETY: it is a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(callable.py(), result) }
}

pub fn method<'py>(
    object: &Bound<'py, PyAny>,
    name: &str,
    arguments: impl Arguments<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    invoke(&object.getattr(name)?, arguments, None)
}

/// Calls a function or class of a module.
pub fn function<'py>(
    py: Python<'py>,
    module: &str,
    name: &str,
    arguments: impl Arguments<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    method(py.import(module)?.as_any(), name, arguments)
}
