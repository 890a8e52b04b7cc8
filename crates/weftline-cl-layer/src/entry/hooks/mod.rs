//! Core calls that the layer watches, to keep `track` true. Each is passed on as it came, and keeps the driver's answer.

mod event;
mod kernel;
mod memory;
mod program;

pub use kernel::wrap_setter;

use super::contained;
use crate::sys::{CL_SUCCESS, Dispatch};

pub fn install(table: &Dispatch) {
    event::install(table);
    kernel::install(table);
    memory::install(table);
    program::install(table);
}

/// Notes something if the driver has accepted the call, and passes its status on.
#[inline]
fn noted<T>(status: i32, note: impl FnOnce() -> T) -> i32 {
    if status == CL_SUCCESS {
        contained(note);
    }
    status
}
