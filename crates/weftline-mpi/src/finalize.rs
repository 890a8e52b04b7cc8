//! Ends the progress threads before MPI itself ends.
//!
//! `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`, while the rest of MPI still works. The standard
//! offers that as the way for a library to clean up, and it holds whoever initialised MPI, in whatever language.
//! MPICH is no longer thread-safe by then, which is why `wire` makes one call at a time.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Once};
use std::thread::JoinHandle;

use mpi::ffi;
use parking_lot::Mutex;

use crate::inbox::Inbox;

static RUNNING: Mutex<Vec<(Arc<Inbox>, JoinHandle<()>)>> = Mutex::new(Vec::new());

/// Has `MPI_Finalize` close `inbox`, and wait for `thread`.
///
/// # Safety
/// MPI is initialised and not finalised.
pub(crate) unsafe fn join_at_finalize(inbox: Arc<Inbox>, thread: JoinHandle<()>) {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let mut key = 0;
        // SAFETY: the callbacks have MPI's signatures, and ignore their arguments. The attribute keeps the key alive.
        unsafe {
            ffi::MPI_Comm_create_keyval(Some(never_copy), Some(join_all), &mut key, null_mut());
            ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, null_mut());
            ffi::MPI_Comm_free_keyval(&mut key);
        }
    });
    let mut running = RUNNING.lock();
    running.retain(|(_, thread)| !thread.is_finished());
    running.push((inbox, thread));
}

/// Waits for the thread of a closed inbox, unless it has been waited for.
pub(crate) fn join(inbox: &Arc<Inbox>) {
    let own = RUNNING.lock().extract_if(.., |(other, _)| Arc::ptr_eq(other, inbox)).next();
    // A thread that panics aborts the job itself.
    drop(own.map(|(_, thread)| thread.join()));
}

unsafe extern "C" fn never_copy(
    _: ffi::MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI gives this flag to be set.
    unsafe { is_copied.write(0) };
    ffi::MPI_SUCCESS as c_int
}

extern "C" fn join_all(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    let running = std::mem::take(&mut *RUNNING.lock());
    // All at once, since the ranks need not have made their communicators in one order.
    running.iter().for_each(|(inbox, _)| inbox.close());
    // A thread that panics aborts the job itself.
    running.into_iter().for_each(|(_, thread)| drop(thread.join()));
    ffi::MPI_SUCCESS as c_int
}
