//! Core calls that the layer watches, to keep `track` true. Each is passed on as it came, and keeps the driver's answer.

mod event;
mod kernel;
mod memory;

pub use kernel::wrap_setter;

use crate::sys::Dispatch;

pub fn install(table: &Dispatch) {
    event::install(table);
    kernel::install(table);
    memory::install(table);
}
