//! How Rust task code ends: well, with an error or with a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, ErrorKind, Result};

/// What Rust task code returns: `()` or a `Result<(), E>`. An error fails the task as a panic does. Sealed.
pub trait Outcome {
    #[doc(hidden)]
    fn failure(self) -> Option<Reason>;
}

/// Unnameable outside the crate, which seals [`Outcome`].
pub struct Reason(Error);

impl Outcome for () {
    fn failure(self) -> Option<Reason> {
        None
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> Outcome for Result<(), E> {
    fn failure(self) -> Option<Reason> {
        self.err().map(|error| Reason(Error::of_task(error.into())))
    }
}

/// Runs task code, and turns its error or panic into the task's failure.
#[inline]
pub(super) fn run_task_code<R: Outcome>(code: impl FnOnce() -> R) -> Result<()> {
    let reason = catch_unwind(AssertUnwindSafe(|| code().failure())).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let reason =
            Reason(Error::new(ErrorKind::TaskFailed, format!("it panicked: {}", text.unwrap_or("with no message"))));
        crate::exec::drop_panic(payload);
        Some(reason)
    });
    reason.map_or(Ok(()), |Reason(reason)| Err(reason))
}
