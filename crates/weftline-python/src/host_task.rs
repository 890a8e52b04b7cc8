//! Python functions as tasks.
//!
//! A function gets arrays that own their memory: its ranges are copied in before the call, and those that it writes are
//! copied out after. Python code can keep any array that it is given, even by raising an exception, and a kept view of
//! the range itself could neither be taken away nor be kept from changing the buffer later.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;

use parking_lot::Mutex;
use pyo3::exceptions::{PyBaseException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use weftline::{AnyArg, AnyView};

use crate::argument::{Command, Local};
use crate::array::{self, Array};
use crate::call::{invalid, type_name};
use crate::callback;
use crate::element::ElementType;
use crate::event::Event;
use crate::shape::Shape;
use crate::storage::Mode;
use crate::value::{Param, Value};

thread_local!(static IS_RUNNING: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is running a Python function as a task.
pub fn is_running() -> bool {
    IS_RUNNING.get()
}

/// The failure of a task. It is worded beforehand, since weftline may display it where the GIL cannot be taken.
#[derive(Debug)]
pub struct Raised {
    exception: Py<PyBaseException>,
    text: String,
}

impl Raised {
    pub fn exception(&self, py: Python<'_>) -> PyErr {
        PyErr::from_value(self.exception.bind(py).clone().into_any())
    }
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it raised {}", self.text)
    }
}

impl std::error::Error for Raised {}

/// One of the function's arguments. All but `Object` and `Scratch` have a view among the task's.
enum Slot {
    Range(ElementType, Shape, Mode),
    Param(ElementType, Shape),
    Scratch(ElementType, Shape),
    Object(Py<PyAny>),
}

/// `given`, or else the function's own name.
pub fn name_of(function: &Bound<'_, PyAny>, given: Option<String>) -> String {
    let own = || function.getattr(pyo3::intern!(function.py(), "__name__")).and_then(|name| name.extract()).ok();
    given.or_else(own).unwrap_or_else(|| "host_task".into())
}

pub fn submit<'py>(
    mut command: Command<'_, 'py>,
    queue: &weftline::Queue,
    function: &Bound<'py, PyAny>,
    given: impl Iterator<Item = Bound<'py, PyAny>>,
    name: &str,
    is_on_snapshot: bool,
) -> PyResult<Event> {
    let py = command.py;
    if !function.is_callable() {
        return Err(invalid(py, format_args!("a host task must be a function, not {}", type_name(function))));
    }
    let (mut slots, mut arguments) = (Vec::new(), Vec::<AnyArg>::new());
    for value in given {
        slots.push(if let Some((buffer, range)) = command.declared(&value)? {
            arguments.push(range.argument().argument);
            Slot::Range(buffer.get().element.clone_ref(py), buffer.get().shape.clone(), range.mode)
        } else if let Ok(param) = value.cast_exact::<Param>().map(Bound::get) {
            arguments.push(param.argument().argument);
            Slot::Param(param.element.clone_ref(py), param.shape.clone())
        } else if let Ok(local) = value.cast_exact::<Local>().map(Bound::get) {
            Slot::Scratch(local.element.clone_ref(py), local.shape.clone())
        } else if let Ok(value) = value.cast_exact::<Value>() {
            Slot::Object(value.get().array.clone_ref(py))
        } else {
            Slot::Object(value.unbind())
        });
    }
    let function = function.clone().unbind();
    let body = move |views: Vec<AnyView<'_>>| -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let attempt = |py: Python<'_>| {
            let was_running = IS_RUNNING.replace(true);
            let result = run(function.bind(py), &slots, views);
            let result = result.map_err(|error| Raised { text: error.to_string(), exception: error.into_value(py) });
            IS_RUNNING.set(was_running);
            result
        };
        Ok(Python::try_attach(attempt).ok_or("Python has exited")??)
    };
    let name = interned(name);
    command.submit(|| match is_on_snapshot {
        true => queue.snapshot_task(name, arguments, body),
        false => queue.named_host_task(name, arguments, body),
    })
}

/// Each distinct name is kept for good, as those of kernels are.
fn interned(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    let name = names.get(name).copied().unwrap_or_else(|| Box::leak(name.into()));
    names.insert(name);
    name
}

fn run(function: &Bound<'_, PyAny>, slots: &[Slot], views: Vec<AnyView<'_>>) -> PyResult<()> {
    let (py, mut views) = (function.py(), views.into_iter());
    let (mut arguments, mut written) = (Vec::with_capacity(slots.len()), Vec::new());
    for slot in slots {
        let (element, shape) = match slot {
            Slot::Range(element, shape, _) | Slot::Param(element, shape) | Slot::Scratch(element, shape) => {
                (element, shape)
            }
            Slot::Object(object) => {
                arguments.push(object.bind(py).clone());
                continue;
            }
        };
        let mut array = array::zeros(element.dtype.bind(py), shape)?;
        match (!matches!(slot, Slot::Scratch(..))).then(|| views.next()).flatten() {
            Some(AnyView::Read(bytes) | AnyView::Value(bytes)) => {
                copy(py, bytes, array::bytes_mut(&mut array));
                array::make_read_only(&array);
            }
            Some(AnyView::Write(bytes)) => {
                if matches!(slot, Slot::Range(.., Mode::ReadWrite)) {
                    copy(py, bytes, array::bytes_mut(&mut array));
                }
                written.push((array.clone(), bytes));
            }
            _ => {}
        }
        arguments.push(if matches!(slot, Slot::Param(..)) { array.get_item(())? } else { array.into_any() });
    }

    let returned = callback::invoke(function, PyTuple::new(py, arguments)?, None)?;
    if returned.hasattr(pyo3::intern!(py, "cr_frame"))? {
        returned.call_method0("close")?;
        return Err(PyValueError::new_err("a host task cannot be an `async` function"));
    }
    written.into_iter().try_for_each(|(array, bytes)| write_back(&array, bytes))
}

fn write_back(array: &Array<'_>, to: &mut [u8]) -> PyResult<()> {
    let from = array::bytes(array);
    if from.len() != to.len() {
        return Err(PyValueError::new_err("the task changed the size or strides of an array that it writes"));
    }
    copy(array.py(), from, to);
    Ok(())
}

fn copy(py: Python<'_>, from: &[u8], to: &mut [u8]) {
    if array::is_large(from) { py.detach(|| array::copy(from, to)) } else { array::copy(from, to) }
}
