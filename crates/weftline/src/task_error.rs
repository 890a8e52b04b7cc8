//! A task's own error, kept as the source of weftline's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, mpsc};

pub(crate) type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// The last reference to a failure may go under the runtime's locks, where user code must not run: the error may own a
/// buffer, whose destructor takes them. So it is dropped on a thread of its own, which the first such error starts.
pub(crate) struct TaskError(AssertUnwindSafe<Option<AnyError>>);

static DROPPER: LazyLock<mpsc::Sender<AnyError>> = LazyLock::new(|| {
    let (sender, errors) = mpsc::channel::<AnyError>();
    let drop_each = move || errors.into_iter().for_each(|error| drop(catch_unwind(AssertUnwindSafe(|| drop(error)))));
    drop(std::thread::Builder::new().name("weftline-drop".into()).spawn(drop_each));
    sender
});

impl TaskError {
    pub fn new(error: AnyError) -> Self {
        LazyLock::force(&DROPPER);
        Self(AssertUnwindSafe(Some(error)))
    }

    pub fn get(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.as_deref().map(|error| error as _)
    }
}

impl Drop for TaskError {
    fn drop(&mut self) {
        // If the thread could not be started, a leak is better than a deadlock.
        std::mem::forget(self.0.take().map(|error| DROPPER.send(error)));
    }
}
