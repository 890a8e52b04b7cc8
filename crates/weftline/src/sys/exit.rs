//! Running code when the process exits.

use parking_lot::Mutex;

static HANDLERS: Mutex<Vec<fn()>> = Mutex::new(Vec::new());

/// Runs `handler` at exit, before the handlers that anyone registered earlier, while the other threads still run.
///
/// Windows offers no such moment to a DLL, or after `process::exit`: it ends the other threads first. The handler is
/// then left out, since it might wait for one of them.
pub(crate) fn at_exit(handler: fn()) {
    extern "C" fn run_newest() {
        if other_threads_run() {
            let newest = HANDLERS.lock().pop();
            newest.inspect(|handler| handler());
        }
    }

    let mut handlers = HANDLERS.lock();
    // SAFETY: `run_newest` takes nothing, and a panic in it aborts.
    if unsafe { libc::atexit(run_newest) } == 0 {
        handlers.push(handler);
    }
}

#[cfg(unix)]
fn other_threads_run() -> bool {
    true
}

#[cfg(windows)]
fn other_threads_run() -> bool {
    #[link(name = "ntdll", kind = "raw-dylib")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() == 0
}

/// Whether an exiting thread's thread-locals are dropped before the exit handlers run. Windows drops them last, once it has
/// killed all other threads, whatever locks those held.
pub(crate) const THREAD_LOCALS_END_FIRST: bool = cfg!(unix);
