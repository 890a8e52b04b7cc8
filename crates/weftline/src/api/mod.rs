//! The public types. Each call is checked here, once, and turned into a task.

mod access;
mod args;
pub(crate) mod arrays;
mod buffer;
mod builder;
pub(crate) mod composite;
mod device;
mod dynamic;
mod event;
mod external;
#[cfg(all(test, feature = "sim"))]
mod fault_tests;
mod graph;
mod grid;
mod guard;
mod host_tasks;
pub mod interop;
mod kernel;
mod launch;
mod native;
mod outcome;
mod pitched;
mod queue;
mod recording;
pub(crate) mod run;
mod runtime;
mod signature;
#[cfg(all(test, feature = "sim", not(weftline_shuttle)))]
mod tile_tests;
mod transfers;
mod unpack;
mod variables;

/// What a compiler and a driver say of device code: the types of its parameters, and the limits of its launches.
pub mod device_code {
    pub use weftline_launch::Limits;

    pub use crate::backend::{Scalar, Type};
}

pub use self::access::{Reads, Writes};
pub use self::args::{Args, IntoArgs, Local, Param, Value};
pub use self::buffer::{Buffer, Element};
pub use self::builder::RuntimeBuilder;
pub use self::device::Device;
pub use self::dynamic::{AnyArg, AnyView};
pub use self::event::{Event, EventFuture};
pub use self::external::ExternalTask;
pub use self::graph::Graph;
pub use self::grid::Grid;
pub use self::guard::{HostWrite, OwnedHostWrite, PendingSnapshot, Snapshot};
pub use self::kernel::Kernel;
pub use self::native::NativeTask;
pub use self::outcome::Outcome;
pub use self::pitched::Pitched;
pub use self::queue::Queue;
pub use self::runtime::Runtime;
use crate::error::{Error, ErrorKind};
use crate::exec::Label;

#[track_caller]
#[inline]
fn label(name: &'static str) -> Label {
    Label { name, caller: crate::error::Caller::here() }
}

/// An error of the call that `label` names.
#[cold]
fn refusal(label: Label, kind: ErrorKind, message: impl std::fmt::Display) -> Error {
    Error::new(kind, format!("`{}`: {message}", label.name)).at(label.caller)
}

/// Refuses a call that could wait, where waiting could deadlock or means nothing.
#[inline]
fn check_may_wait(label: Label) -> crate::Result<()> {
    check_context(label, !crate::exec::is_inside_task())
}

/// The same for polling a future, which a waker may do too.
fn check_may_poll(label: Label) -> crate::Result<()> {
    check_context(label, crate::exec::may_poll())
}

fn check_context(label: Label, is_allowed: bool) -> crate::Result<()> {
    if !is_allowed {
        let advice = "a task may not wait; declare the data as an argument of the task instead";
        return Err(refusal(label, ErrorKind::WaitInsideTask, advice));
    }
    recording::check_outside(label)
}
