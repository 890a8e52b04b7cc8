//! The way into weftline and back: the Python line that called, the GIL, Ctrl-C, and errors as exceptions.

use std::cell::{Cell, RefCell};
use std::error::Error as _;
use std::fmt::Display;
use std::sync::LazyLock;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{ffi, intern};
use rustc_hash::FxHashMap;
use weftline::interop::CallSite;
use weftline::{Error, ErrorKind, Result};

use crate::host_task::Raised;
use crate::{log, process};

/// The cache of sites keeps their code alive, so it starts afresh at this size.
const MOST_CACHED_SITES: usize = 4096;

/// By the address of a code object, which the entry keeps from being reused, and the offset of an instruction in it.
type Sites = FxHashMap<(usize, isize), (CallSite, Py<PyAny>)>;

static SITES: LazyLock<Mutex<Sites>> = LazyLock::new(Mutex::default);

thread_local! {
    /// What a signal handler raised while this thread was waiting, for its call to raise.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static IS_INTERRUPTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` with the GIL released, as a call from the current Python line.
pub fn call<T: Send>(py: Python<'_>, body: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    process::admit(py)?;
    let site = site(py)?;
    let result = py.detach(|| site.enter(body));
    log::flush(py);
    if IS_INTERRUPTED.replace(false)
        && let Some(interruption) = INTERRUPTION.take()
    {
        return Err(interruption);
    }
    result.map_err(|error| exception(py, &error))
}

/// Runs Python's signal handlers from inside [`call`]. If one raises, that call raises the same, whatever it returns.
pub fn is_interrupted() -> bool {
    if !IS_INTERRUPTED.get()
        && let Some(Err(interruption)) = Python::try_attach(|py| py.check_signals())
    {
        INTERRUPTION.set(Some(interruption));
        IS_INTERRUPTED.set(true);
    }
    IS_INTERRUPTED.get()
}

/// The exception for a call that the binding itself refuses, naming the current Python line.
#[cold]
pub fn refuse(py: Python<'_>, kind: ErrorKind, message: impl Display) -> PyErr {
    match site(py) {
        Ok(site) => exception(py, &site.enter(|| Error::custom(kind, message.to_string()))),
        Err(error) => error,
    }
}

#[cold]
pub fn invalid(py: Python<'_>, message: impl Display) -> PyErr {
    refuse(py, ErrorKind::InvalidArgument, message)
}

/// The name of a value's type, for a message.
pub fn type_name(value: &Bound<'_, PyAny>) -> String {
    value.get_type().name().map_or_else(|_| "object".into(), |name| name.to_string())
}

/// An instance of the class that has the name of the error's kind, caused by what a host task raised, if one did.
#[cold]
fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let instance = py.import("weftline._errors").and_then(|errors| {
        let class = errors.getattr(format!("{:?}", error.kind())).or_else(|_| errors.getattr("Error"))?;
        class.call1((error.to_string(),))
    });
    let exception = instance.map_or_else(|failure| failure, PyErr::from_value);
    let mut sources = std::iter::successors(error.source(), |source| (*source).source());
    if let Some(raised) = sources.find_map(|source| source.downcast_ref::<Raised>()) {
        exception.set_cause(py, Some(raised.exception(py)));
    }
    exception
}

/// The line that the innermost Python frame is running. Finding it takes a scan of the function's line table, so it is
/// cached.
fn site(py: Python<'_>) -> PyResult<CallSite> {
    // SAFETY: the thread is attached, and the call gives a borrowed frame or null.
    let Some(frame) = (unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }) else {
        return Ok(CallSite::new("<no Python frame>", 0));
    };
    // SAFETY: it is a frame, and the call gives a new reference that is never null.
    let code = unsafe { Bound::from_owned_ptr(py, ffi::PyFrame_GetCode(frame.as_ptr().cast()).cast()) };
    let key = (code.as_ptr().addr(), frame.getattr(intern!(py, "f_lasti"))?.extract()?);
    if let Some((site, _)) = SITES.lock().get(&key) {
        return Ok(*site);
    }

    let file = code.getattr("co_filename")?.cast_into::<PyString>()?;
    let line = frame.getattr("f_lineno")?.extract::<Option<u32>>()?.unwrap_or(0);
    let site = CallSite::new(&file.to_string_lossy(), line);
    let mut sites = SITES.lock();
    let outgrown = (sites.len() >= MOST_CACHED_SITES).then(|| std::mem::take(&mut *sites));
    sites.insert(key, (site, code.unbind()));
    drop(sites);
    drop(outgrown);
    Ok(site)
}
