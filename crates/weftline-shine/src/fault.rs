//! What goes to stderr. A fault's first line is the one that Shine's own runtime prints; the reason follows it.

use std::fmt::{self, Display};
use std::io::Write;

use opencl_sys::{CL_INVALID_OPERATION, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES};
use weftline::ErrorKind;

use crate::status;

pub type Result<T = ()> = std::result::Result<T, Fault>;

/// The whole text of an error.
pub struct Fault(String);

impl Fault {
    #[cold]
    pub fn new(headline: impl Display) -> Self {
        Self(headline.to_string())
    }

    #[cold]
    pub fn with_status(action: &str, status: i32) -> Self {
        Self(format!("{action}: {}", status::name(status).to_string_lossy()))
    }

    /// For the library's errors that mean the same in every call.
    #[cold]
    pub fn of(action: &str, error: &weftline::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::OutOfMemory => CL_MEM_OBJECT_ALLOCATION_FAILURE,
            ErrorKind::DeviceLost | ErrorKind::TaskFailed | ErrorKind::Driver => CL_OUT_OF_RESOURCES,
            _ => CL_INVALID_OPERATION,
        };
        Self::with_status(action, status).caused_by(error)
    }

    #[cold]
    pub fn because(self, reason: impl Display) -> Self {
        Self(format!("{}\n{reason}", self.0))
    }

    /// Leaves out the place of the call, which is a line of this crate and none of the user's.
    #[cold]
    pub fn caused_by(self, error: &weftline::Error) -> Self {
        let text = error.to_string();
        let (first, log) = text.split_at(text.find('\n').unwrap_or(text.len()));
        self.because(format_args!("{}{}", first.rsplit_once(" (at ").map_or(first, |(what, _)| what), log.trim_end()))
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Writes a line to stderr in one piece. A closed stderr is no reason to stop.
pub fn tell(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
