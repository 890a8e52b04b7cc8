//! Waiting so that Ctrl-C is answered, and waking Python code when work ends.

use std::pin::pin;
use std::sync::{Arc, LazyLock, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;
use weftline::{Error, ErrorKind, Event, Result};

use crate::call::is_interrupted;
use crate::callback;

/// A round trip to a GPU ends within this. Polling sooner would wake the device's own thread for nothing.
const SPIN_ALONE: Duration = Duration::from_micros(25);
/// A wait this short is not worth being put to sleep and woken, which takes about as long.
const SPIN: Duration = Duration::from_micros(100);
/// Short enough that Ctrl-C seems to be answered at once.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Waits, inside a [`call`](crate::call::call), until `poll` is ready or a signal handler raises. `is_done` asks the
/// drivers on this thread, which hears of a quick end sooner than a waker does.
pub fn until<T>(is_done: impl Fn() -> bool, mut poll: impl FnMut(&mut Context<'_>) -> Poll<Result<T>>) -> Result<T> {
    let start = Instant::now();
    let spin = |limit| {
        while !is_done() {
            if start.elapsed() >= limit {
                return false;
            }
            // A CPU device may need this core.
            thread::yield_now();
        }
        true
    };
    if spin(SPIN_ALONE)
        && let Poll::Ready(result) = poll(&mut Context::from_waker(Waker::noop()))
    {
        return result;
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut next_look = start + SIGNAL_INTERVAL;
    loop {
        if let Poll::Ready(result) = poll(&mut Context::from_waker(&waker)) {
            return result;
        }
        if start.elapsed() < SPIN && spin(SPIN) {
            continue;
        }
        match next_look.checked_duration_since(Instant::now()) {
            Some(pause) => thread::park_timeout(pause),
            None if is_interrupted() => return Err(Error::custom(ErrorKind::TaskFailed, "the wait was interrupted")),
            None => next_look = Instant::now() + SIGNAL_INTERVAL,
        }
    }
}

/// Waits until [`Event::wait`] would return at once, with the command's outcome or with its refusal to wait.
pub fn for_end(event: &Event) -> Result<()> {
    let mut future = pin!(event.clone().into_future());
    until(|| event.is_done(), |context| future.as_mut().poll(context).map(|_outcome| Ok(())))
}

/// A waker that has `callback` called once, on the notifier thread. Whoever wakes it may be driving a device, and so
/// must not wait for the GIL.
pub fn notifier(callback: Py<PyAny>) -> Waker {
    struct Notify(Mutex<Option<Py<PyAny>>>);
    impl Wake for Notify {
        fn wake(self: Arc<Self>) {
            if let Some(callback) = self.0.lock().take() {
                _ = NOTIFIER.send(Some(callback));
            }
        }
    }
    Arc::new(Notify(Mutex::new(Some(callback)))).into()
}

/// Has the references that were dropped without the GIL released soon, even if weftline is not called again.
pub fn release_references() {
    _ = NOTIFIER.send(None);
}

static NOTIFIER: LazyLock<mpsc::Sender<Option<Py<PyAny>>>> = LazyLock::new(|| {
    let (sender, callbacks) = mpsc::channel::<Option<Py<PyAny>>>();
    thread::spawn(move || {
        while let Ok(first) = callbacks.recv() {
            Python::try_attach(|py| {
                for callback in std::iter::once(first).chain(callbacks.try_iter()).flatten() {
                    callback::invoke(callback.bind(py), (), None)
                        .map_or_else(|error| error.write_unraisable(py, Some(callback.bind(py))), drop);
                }
            });
        }
    });
    sender
});
