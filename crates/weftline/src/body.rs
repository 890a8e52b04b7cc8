//! Which body of a `record` or `group` the current thread is running.

use std::cell::Cell;

thread_local!(static CURRENT: Cell<Option<u64>> = const { Cell::new(None) });

/// The id of the innermost one.
#[inline]
pub(crate) fn current() -> Option<u64> {
    CURRENT.get()
}

/// Runs the body with this id.
///
/// A rayon worker that waits inside a body runs other jobs of its pool meanwhile. Their calls cannot be told from the
/// body's own, so on such a thread none counts as being inside it, just as on a thread that the body starts.
pub(crate) fn run<R>(body: u64, code: impl FnOnce() -> R) -> R {
    let may_steal = rayon::current_thread_index().is_some() && rayon::current_num_threads() > 1;
    run_in(Some(body).filter(|_| !may_steal), code)
}

/// Runs `code` as part of the body with this id. A callback that only borrows a body's thread is part of none.
#[inline]
pub(crate) fn run_in<R>(body: Option<u64>, code: impl FnOnce() -> R) -> R {
    struct Restore(Option<u64>);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }

    let _restore = Restore(CURRENT.replace(body));
    code()
}
