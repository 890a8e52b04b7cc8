//! Every call into MPI that moves data.
//!
//! The `mpi` crate's own requests borrow their buffers for a scope, which memory that belongs to a task cannot offer, so
//! these are its raw bindings. No return code is looked at: the communicators abort the job on an error, since MPI
//! promises nothing about its state after one, not even that it has let go of a buffer.

use std::cmp::Reverse;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use mpi::ffi;
use parking_lot::Mutex;
use smallvec::SmallVec;
use weftline::{Error, ErrorKind, Result};

use crate::reduction::{Number, Reduction};

/// MPI counts in C's `int`.
pub(crate) const MAX_BYTES: usize = c_int::MAX as usize;

/// Of more requests than this, a test looks at so many in turn, unless it has not looked at all of them for `SWEEP`.
const WINDOW: usize = 16;
const SWEEP: Duration = Duration::from_micros(200);

/// Makes a call of a progress thread, one at a time in the process. Those threads work on inside `MPI_Finalize`, and MPICH
/// turns its own locks off before it lets anyone know that it is ending.
fn in_turn<R>(call: impl FnOnce() -> R) -> R {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    call()
}

/// Memory that MPI may be given, of at most `MAX_BYTES`. It says nothing of who keeps it alive.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bytes {
    pub start: *mut u8,
    pub len: usize,
}

// SAFETY: it is only an address; using it is unsafe.
unsafe impl Send for Bytes {}

impl Bytes {
    /// Never to be written through.
    pub fn of<T: bytemuck::Pod>(values: &[T]) -> Self {
        Self { start: values.as_ptr().cast_mut().cast(), len: size_of_val(values) }
    }

    pub fn of_mut<T: bytemuck::Pod>(values: &mut [T]) -> Self {
        Self { start: values.as_mut_ptr().cast(), len: size_of_val(values) }
    }

    /// Null if it is empty: an empty slice of bytes has the address 1, which is Open MPI's `MPI_IN_PLACE`.
    fn address(self) -> *mut c_void {
        if self.len == 0 { std::ptr::null_mut() } else { self.start.cast() }
    }

    fn count(self, element_size: usize) -> c_int {
        c_int::try_from(self.len / element_size).expect("longer ranges are refused when they are submitted")
    }
}

/// An operation that MPI has started.
#[must_use]
#[repr(transparent)]
pub(crate) struct Request(ffi::MPI_Request);

impl Request {
    /// `start` must initialise the request.
    unsafe fn of(start: impl FnOnce(*mut ffi::MPI_Request) -> c_int) -> Self {
        let mut request = MaybeUninit::uninit();
        in_turn(|| start(request.as_mut_ptr()));
        // SAFETY: promised by the caller.
        Self(unsafe { request.assume_init() })
    }
}

/// A message that has arrived and that only this handle can receive.
#[must_use]
pub(crate) struct Probed {
    message: ffi::MPI_Message,
    pub from: usize,
    pub tag: c_int,
    pub len: usize,
}

impl Probed {
    /// # Safety
    /// `into` is left to MPI until the request has ended.
    pub unsafe fn receive(mut self, into: Bytes) -> Request {
        assert_eq!(into.len, self.len);
        // SAFETY: the message is as long as `into`, and is received once.
        unsafe {
            Request::of(|out| {
                ffi::MPI_Imrecv(into.address(), into.count(1), ffi::RSMPI_UINT8_T, &mut self.message, out)
            })
        }
    }

    /// Blocks, so it is for short messages.
    pub fn receive_now(mut self, into: &mut Vec<u8>) {
        into.resize(self.len, 0);
        let into = Bytes::of_mut(into);
        // SAFETY: as above, and MPI is done with the bytes when it returns.
        unsafe {
            let (byte, status) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_STATUS_IGNORE);
            in_turn(|| ffi::MPI_Mrecv(into.address(), into.count(1), byte, &mut self.message, status))
        };
    }
}

/// A communicator that nobody else has.
pub(crate) struct Wire {
    raw: ffi::MPI_Comm,
    pub rank: usize,
    pub size: usize,
}

// SAFETY: one is made only where MPI lets any thread call it.
unsafe impl Send for Wire {}

impl Wire {
    /// # Safety
    /// `parent` is a live intra-communicator, MPI provides `MPI_THREAD_MULTIPLE`, and the result is dropped before MPI ends.
    #[track_caller]
    pub unsafe fn duplicate(parent: ffi::MPI_Comm) -> Result<Self> {
        let (mut raw, mut rank, mut size) = (parent, 0, 0);
        // SAFETY: promised by the caller; the other calls are on the duplicate.
        unsafe {
            let code = ffi::MPI_Comm_dup(parent, &mut raw);
            if code != ffi::MPI_SUCCESS as c_int {
                return Err(Error::custom(ErrorKind::Driver, format!("`MPI_Comm_dup` failed with error {code}")));
            }
            ffi::MPI_Comm_set_errhandler(raw, ffi::RSMPI_ERRORS_ARE_FATAL);
            ffi::MPI_Comm_rank(raw, &mut rank);
            ffi::MPI_Comm_size(raw, &mut size);
        }
        Ok(Self { raw, rank: rank as usize, size: size as usize })
    }

    /// # Safety
    /// `data` stays alive and unchanged until the request has ended.
    pub unsafe fn send(&self, data: Bytes, to: usize, tag: c_int) -> Request {
        // SAFETY: promised by the caller.
        unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            Request::of(|out| ffi::MPI_Isend(data.address(), data.count(1), byte, to as c_int, tag, self.raw, out))
        }
    }

    /// # Safety
    /// `into` is left to MPI until the request has ended, and the next such message is no longer.
    pub unsafe fn receive(&self, into: Bytes, from: usize, tag: c_int) -> Request {
        // SAFETY: promised by the caller.
        unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            Request::of(|out| ffi::MPI_Irecv(into.address(), into.count(1), byte, from as c_int, tag, self.raw, out))
        }
    }

    /// The next message that no posted receive has taken. Those of one rank come in the order in which it sent them, whatever their tags.
    pub fn probe(&self) -> Option<Probed> {
        let (mut found, mut message, mut status) = (0, MaybeUninit::uninit(), MaybeUninit::zeroed());
        // SAFETY: MPI sets the message and the status if it finds one.
        unsafe {
            let (source, tag) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG);
            in_turn(|| ffi::MPI_Improbe(source, tag, self.raw, &mut found, message.as_mut_ptr(), status.as_mut_ptr()));
            (found != 0).then(|| {
                let (message, status) = (message.assume_init(), status.assume_init());
                Probed { message, from: status.MPI_SOURCE as usize, tag: status.MPI_TAG, len: received_bytes(&status) }
            })
        }
    }

    /// # Safety
    /// `data` is left to MPI until the request has ended; the root's is only read. All ranks give the same length and root.
    pub unsafe fn broadcast(&self, data: Bytes, root: usize) -> Request {
        // SAFETY: promised by the caller.
        unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            Request::of(|out| ffi::MPI_Ibcast(data.address(), data.count(1), byte, root as c_int, self.raw, out))
        }
    }

    /// # Safety
    /// `from` and `to` are equally long, aligned, apart, and left to MPI until the request has ended. All ranks give the
    /// same length, number and reduction.
    pub unsafe fn all_reduce(&self, from: Bytes, to: Bytes, number: Number, reduction: Reduction) -> Request {
        // SAFETY: promised by the caller; the statics are constants.
        unsafe {
            let datatype = match number {
                Number::I32 => ffi::RSMPI_INT32_T,
                Number::U32 => ffi::RSMPI_UINT32_T,
                Number::I64 => ffi::RSMPI_INT64_T,
                Number::U64 => ffi::RSMPI_UINT64_T,
                Number::F32 => ffi::RSMPI_FLOAT,
                Number::F64 => ffi::RSMPI_DOUBLE,
            };
            let op = match reduction {
                Reduction::Sum => ffi::RSMPI_SUM,
                Reduction::Product => ffi::RSMPI_PROD,
                Reduction::Min => ffi::RSMPI_MIN,
                Reduction::Max => ffi::RSMPI_MAX,
            };
            let count = to.count(number.size());
            Request::of(|out| ffi::MPI_Iallreduce(from.address(), to.address(), count, datatype, op, self.raw, out))
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        // SAFETY: it is ours, and MPI has not ended, as `duplicate` was promised.
        in_turn(|| unsafe { ffi::MPI_Comm_free(&mut self.raw) });
    }
}

fn received_bytes(status: &ffi::MPI_Status) -> usize {
    let mut len = 0;
    // SAFETY: it only reads the status.
    unsafe { ffi::MPI_Get_count(status, ffi::RSMPI_UINT8_T, &mut len) };
    len as usize
}

/// Ends every rank of the job.
pub(crate) fn abort() -> ! {
    // SAFETY: any thread may call it at any time.
    unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, 101) };
    std::process::abort()
}

/// Unfinished requests, each with what keeps its memory alive.
pub(crate) struct Requests<T> {
    requests: Vec<Request>,
    owners: Vec<T>,
    indices: Vec<c_int>,
    statuses: Vec<ffi::MPI_Status>,
    /// Where the next test starts.
    next: usize,
    last_sweep: Instant,
}

impl<T> Default for Requests<T> {
    fn default() -> Self {
        Self {
            requests: Vec::new(),
            owners: Vec::new(),
            indices: Vec::new(),
            statuses: Vec::new(),
            next: 0,
            last_sweep: Instant::now(),
        }
    }
}

impl<T> Requests<T> {
    pub fn push(&mut self, request: Request, owner: T) {
        self.requests.push(request);
        self.owners.push(owner);
    }

    pub fn owners(&mut self) -> &mut [T] {
        &mut self.owners
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Gives the owner of each request that it finds to have ended to `ended`, and says whether there was any.
    pub fn test(&mut self, mut ended: impl FnMut(T)) -> bool {
        self.test_some(|owner, _| ended(owner))
    }

    /// The same for requests that are all receives, each with the bytes that it got.
    pub fn test_receives(&mut self, mut ended: impl FnMut(T, usize)) -> bool {
        self.test_some(|owner, status| ended(owner, received_bytes(status)))
    }

    fn test_some(&mut self, mut ended: impl FnMut(T, &ffi::MPI_Status)) -> bool {
        if self.is_empty() {
            return false;
        }
        let (mut start, mut len, mut count) = (0, self.requests.len(), 0);
        if len > WINDOW && self.last_sweep.elapsed() < SWEEP {
            start = if self.next < len { self.next } else { 0 };
            (len, self.next) = (WINDOW.min(len - start), start + WINDOW);
        } else if len > WINDOW {
            self.last_sweep = Instant::now();
        }
        self.indices.resize(len, 0);
        // SAFETY: a status is plain integers. The arrays have `len` entries each, and every request is active, so that `count`
        // is never undefined.
        unsafe {
            self.statuses.resize(len, std::mem::zeroed());
            let (requests, indices) = (self.requests[start..].as_mut_ptr().cast(), self.indices.as_mut_ptr());
            in_turn(|| ffi::MPI_Testsome(len as c_int, requests, &mut count, indices, self.statuses.as_mut_ptr()))
        };
        let mut found: SmallVec<[_; 4]> = self.indices.iter().zip(&self.statuses).take(count as usize).collect();
        found.sort_unstable_by_key(|(index, _)| Reverse(**index));
        for (index, status) in found {
            let index = start + *index as usize;
            let _ended = self.requests.swap_remove(index);
            ended(self.owners.swap_remove(index), status);
        }
        count > 0
    }
}
