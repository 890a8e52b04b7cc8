//! The ends of a runtime's life: its last handle, the interpreter's exit, and `fork`.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use weftline::ErrorKind;

use crate::call::{call, refuse};
use crate::{host_task, wait};

static INSTANCES: Mutex<Vec<Weak<Instance>>> = Mutex::new(Vec::new());
static HAS_USED_DRIVERS: AtomicBool = AtomicBool::new(false);
/// This process is a fork of one that had used the drivers. Their threads, and ours, were left behind.
static IS_FORKED: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// Calls that host tasks have made, any of which may have submitted work.
static CALLS_BY_TASKS: AtomicU64 = AtomicU64::new(0);

pub fn install(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(finish_work, module)?,))?;
    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        register.call((), Some(&[("after_in_child", wrap_pyfunction!(note_fork, module)?)].into_py_dict(py)?))?;
    }
    Ok(())
}

/// Refuses a call that would hang or crash in this process.
#[inline]
pub fn admit(py: Python<'_>) -> PyResult<()> {
    if IS_FORKED.load(Relaxed) {
        let message = "this process was forked after a runtime had started, and drivers do not survive that; \
                       use multiprocessing's \"spawn\" or \"forkserver\" method";
        return Err(refuse(py, ErrorKind::Unsupported, message));
    }
    HAS_USED_DRIVERS.store(true, Relaxed);
    if host_task::is_running() {
        CALLS_BY_TASKS.fetch_add(1, Relaxed);
    }
    Ok(())
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

/// Whether a destructor may wait for work. It may not once nothing is sure to finish that work.
pub fn may_wait_in_drop() -> bool {
    !is_forked() && !IS_EXITING.load(Relaxed) && !host_task::is_running()
}

#[pyfunction]
fn note_fork() {
    IS_FORKED.store(HAS_USED_DRIVERS.load(Relaxed), Relaxed);
}

/// Lets submitted work end while host tasks can still run, unless the program is being stopped with Ctrl-C.
#[pyfunction]
fn finish_work(py: Python<'_>) -> PyResult<()> {
    IS_EXITING.store(true, Relaxed);
    let uncaught = py.import("sys")?.getattr_opt("last_value")?;
    if is_forked() || uncaught.is_some_and(|error| error.is_instance_of::<PyKeyboardInterrupt>()) {
        return Ok(());
    }
    loop {
        let calls = CALLS_BY_TASKS.load(Relaxed);
        let instances: Vec<_> = INSTANCES.lock().iter().filter_map(Weak::upgrade).collect();
        instances.iter().try_for_each(|instance| call(py, || instance.finish()))?;
        if calls == CALLS_BY_TASKS.load(Relaxed) {
            return Ok(());
        }
    }
}

/// A value of weftline's, which a forked process leaks: dropping it could wait for a thread that is not there.
pub struct Native<T>(ManuallyDrop<T>);

impl<T> Native<T> {
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Deref for Native<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Native<T> {
    fn drop(&mut self) {
        if !is_forked() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

/// A runtime's last handle. Dropping that waits for the work, which must happen with the GIL released, so whatever has
/// another handle keeps this alive for longer.
pub struct Instance(Option<weftline::Runtime>);

impl Instance {
    pub fn new(runtime: weftline::Runtime) -> Arc<Self> {
        let (instance, mut instances) = (Arc::new(Self(Some(runtime))), INSTANCES.lock());
        instances.retain(|instance| instance.strong_count() > 0);
        instances.push(Arc::downgrade(&instance));
        instance
    }

    /// Another handle of this runtime.
    pub fn hold<T>(self: &Arc<Self>, handle: T) -> Handle<T> {
        Handle { handle: Native::new(handle), instance: self.clone() }
    }

    /// Waits for the work submitted so far, and leaves its failures unreported.
    pub fn finish(&self) -> weftline::Result<()> {
        self.unfinished().map_or(Ok(()), |event| wait::for_end(&event))
    }
}

impl Deref for Instance {
    type Target = weftline::Runtime;

    fn deref(&self) -> &weftline::Runtime {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if is_forked() || IS_EXITING.load(Relaxed) && self.unfinished().is_some() {
            return std::mem::forget(self.0.take());
        }
        in_destructor(|py| {
            let ended = call(py, || self.finish().map(|()| drop(self.0.take())));
            // After Ctrl-C the work goes on by itself.
            self.0.take().map(|runtime| std::thread::spawn(move || drop(runtime)));
            ended
        });
    }
}

/// Runs the part of a destructor that calls Python. What it raises is reported as for `__del__`, except that Ctrl-C is
/// raised again outside.
pub fn in_destructor(body: impl FnOnce(Python<'_>) -> PyResult<()>) {
    Python::try_attach(|py| {
        let propagating = PyErr::take(py);
        match body(py) {
            // SAFETY: it may be called at any time.
            Err(error) if error.is_instance_of::<PyKeyboardInterrupt>(py) => unsafe { pyo3::ffi::PyErr_SetInterrupt() },
            Err(error) => error.write_unraisable(py, None),
            Ok(()) => {}
        }
        propagating.into_iter().for_each(|error| error.restore(py));
    });
}

/// A `Device`, `Queue`, `Graph` or `Loan` of weftline's. The order of the fields is the order of their drops.
pub struct Handle<T> {
    handle: Native<T>,
    pub instance: Arc<Instance>,
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handle
    }
}
