//! The one error type, shared by every layer.

use std::fmt;
use std::sync::Arc;

pub(crate) use crate::caller::Caller;
use crate::task_error::{AnyError, TaskError};

/// A result whose error is weftline's, unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Displays the buffer or kernel by name, the offending value, the limit and the caller's line.
///
/// Where Rust task code returned an error, that is its [`source`](std::error::Error::source).
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    caller: Option<Caller>,
    source: Option<Arc<TaskError>>,
}

/// The class of an [`Error`], for programs to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A selector is malformed, or names no device on this machine.
    DeviceNotFound,
    /// A range is reversed, or ends beyond its buffer.
    OutOfBounds,
    /// Two things that must be equally long are not.
    LengthMismatch,
    /// A group is empty, too large, not the one the kernel requires, or does not divide its grid.
    InvalidGroupSize,
    /// Any other value that the call cannot take.
    InvalidArgument,
    /// A write overlaps another argument of the same task.
    Aliased,
    /// The kernel did not compile; the message holds the compiler's log.
    Build,
    /// For example, the kernel has no variant for this device.
    Unsupported,
    /// One task's ranges do not fit in its device's memory.
    OutOfMemory,
    /// This task failed, or one whose output it needed; the message names the first cause.
    TaskFailed,
    /// The buffer is under a live `HostWrite`; the message says where that was taken.
    HostWriteAlive,
    /// A task called something that waits.
    WaitInsideTask,
    /// A fault took the device, its pending work and the data that only it held.
    DeviceLost,
    /// A driver or the operating system refused a call that should have worked.
    Driver,
    /// This task was cancelled before it started, or one whose output it needed.
    Cancelled,
    /// The range is lent to other code, in a way that conflicts; the message says where the loan began.
    OnLoan,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), caller: None, source: None }))
    }

    /// The failure of a task whose code returned `error`.
    #[cold]
    pub(crate) fn of_task(error: AnyError) -> Self {
        let (message, source) = (error.to_string(), Some(Arc::new(TaskError::new(error))));
        Self(Arc::new(Details { kind: ErrorKind::TaskFailed, message, caller: None, source }))
    }

    /// Names the call that caused this error, unless one is named already.
    #[cold]
    pub(crate) fn at(mut self, caller: Caller) -> Self {
        Arc::make_mut(&mut self.0).caller.get_or_insert(caller);
        self
    }

    #[cold]
    pub(crate) fn without_caller(mut self) -> Self {
        Arc::make_mut(&mut self.0).caller = None;
        self
    }

    /// Puts what the error is about in front of its message.
    #[cold]
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{subject}: {}", details.message);
        self
    }

    /// An error of your own, such as one to [finish](crate::ExternalTask::finish) a task with. It names the caller's line.
    #[track_caller]
    pub fn custom(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::new(kind, message).at(Caller::here())
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(caller) = self.0.caller else { return f.write_str(&self.0.message) };
        // A compiler's log follows on lines of its own, so the place belongs at the end of the first.
        let (first, rest) = self.0.message.split_at(self.0.message.find('\n').unwrap_or(self.0.message.len()));
        write!(f, "{first} (at {}:{}){rest}", caller.file(), caller.line())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref()?.get()
    }
}
