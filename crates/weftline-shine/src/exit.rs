//! The two ways in which a process ends: by a fault, or by the program's own exit with work still pending.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::context::CONTEXTS;
use crate::fault::{Fault, Result, tell};
use crate::profile;

/// The process whose exit is to finish the work, or 0 after a fault. A forked child inherits the exit handlers, but not
/// the threads that they would wait for.
static FINISHER: AtomicU32 = AtomicU32::new(0);

/// Runs one call from C. A fault or a panic ends the process with status 1, once the call has let go of its locks.
#[inline]
pub fn guard<R>(call: impl FnOnce() -> Result<R>) -> R {
    catch(call).unwrap_or_else(|fault| die(&fault))
}

#[cold]
pub fn die(fault: &Fault) -> ! {
    tell(fault);
    FINISHER.store(0, Relaxed);
    std::process::exit(1)
}

#[inline]
fn catch<R>(call: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err(Fault::new("internal error in libweftline_shine")))
}

/// Called once a driver is loaded, since exit handlers run newest first and this one needs the driver.
pub fn finish_at_exit() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        FINISHER.store(std::process::id(), Relaxed);
        // SAFETY: `finish` takes nothing and does not unwind.
        unsafe { libc::atexit(finish) };
    });
}

extern "C" fn finish() {
    if FINISHER.load(Relaxed) != std::process::id() {
        return;
    }
    let finished = on_new_thread(|| {
        CONTEXTS.all().iter().try_for_each(|context| context.finish())?;
        profile::print()
    });
    if let Err(fault) = finished {
        tell(fault);
        // SAFETY: a null stream means all of them. `exit` may not be called from one of its own handlers.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(1)
        }
    }
}

/// The thread that is exiting has lost its thread-local values, which a wait needs.
fn on_new_thread(work: fn() -> Result) -> Result {
    let thread = std::thread::Builder::new().spawn(move || catch(work));
    let thread = thread.map_err(|error| Fault::new("could not wait for the device").because(error))?;
    thread.join().unwrap_or(Ok(()))
}
