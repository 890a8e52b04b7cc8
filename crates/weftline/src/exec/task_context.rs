//! Whether the current thread is running a task, where waiting could deadlock.

use std::cell::Cell;

use super::sync::thread_local;

thread_local!(static INSIDE_TASK: Cell<bool> = Cell::default());

#[inline]
pub(crate) fn is_inside_task() -> bool {
    INSIDE_TASK.with(Cell::get)
}

/// `body` must not unwind, unless that ends the thread.
#[inline]
pub(super) fn inside_task<R>(body: impl FnOnce() -> R) -> R {
    let before = INSIDE_TASK.with(|inside| inside.replace(true));
    let result = crate::body::run_in(None, body);
    INSIDE_TASK.with(|inside| inside.set(before));
    result
}
