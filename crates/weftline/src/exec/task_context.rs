//! Whether the current thread is running a task, where waiting could deadlock.

use std::cell::Cell;

use super::sync::thread_local;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Context {
    #[default]
    Outside,
    Task,
    /// A waker, on a thread that may not wait. Polling a future does not wait, and some executors do it there.
    Waker,
}

thread_local!(static CONTEXT: Cell<Context> = Cell::default());

#[inline]
pub(crate) fn is_inside_task() -> bool {
    CONTEXT.with(Cell::get) != Context::Outside
}

/// Inside a task, whatever polls a future is blocking on it.
#[inline]
pub(crate) fn may_poll() -> bool {
    CONTEXT.with(Cell::get) != Context::Task
}

/// `body` must not unwind, unless that ends the thread.
#[inline]
pub(super) fn inside_task<R>(body: impl FnOnce() -> R) -> R {
    within(Context::Task, body)
}

/// `body` must not unwind.
pub(super) fn inside_waker(body: impl FnOnce()) {
    within(if is_inside_task() { Context::Waker } else { Context::Outside }, body);
}

#[inline]
fn within<R>(context: Context, body: impl FnOnce() -> R) -> R {
    let before = CONTEXT.with(|current| current.replace(context));
    let result = crate::body::run_in(None, body);
    CONTEXT.with(|current| current.set(before));
    result
}
