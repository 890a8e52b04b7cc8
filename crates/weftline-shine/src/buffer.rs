//! A Shine buffer, as a weftline buffer of bytes.
//!
//! The host writes *after* its sync returns, so a host sync for writing opens a host write, and the device's next use
//! ends it. A host sync for reading opens none, which leaves the device's copy valid.
//!
//! Programs keep host pointers across launches, so a buffer has one host address for life. weftline moves a buffer's
//! host bytes only around a live snapshot or for a discard of bytes in use, and keeps a whole host block until the
//! buffer goes. So the first host access here is whole, no snapshot outlives its call, and only a buffer that was never
//! used is discarded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opencl_sys::{CL_INVALID_BUFFER_SIZE, CL_INVALID_VALUE};
use parking_lot::Mutex;
use weftline::{AnyArg, OwnedHostWrite};

use crate::context::Context;
use crate::fault::{Fault, Result, tell};
use crate::handles::{Handle, Table};
use crate::settings::Mode;

pub static BUFFERS: Table<Mutex<Buffer>> = Table::new();

pub const UPLOAD: &str = "could not upload buffer data to device";
pub const DOWNLOAD: &str = "could not download buffer data to host";

/// An upload up to this size costs less than telling the driver of it, so it is sent together with its launch.
const SMALL_UPLOAD_BYTES: usize = 64 << 10;

/// C's `AccessFlags`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Access(u32);

impl Access {
    const HOST_WRITE: u32 = 2;
    const DEVICE_READ: u32 = 4;
    const DEVICE_WRITE: u32 = 8;
    const ALL: u32 = 15;

    fn has_any(self, flags: u32) -> bool {
        self.0 & flags != 0
    }

    fn check(self, action: &str) -> Result {
        let refusal = || Fault::with_status(action, CL_INVALID_VALUE);
        match self.has_any(!Self::ALL) {
            true => Err(refusal().because(format_args!("{} is not a combination of access flags", self.0))),
            false => Ok(()),
        }
    }
}

pub struct Buffer {
    /// Exactly one of these two holds the buffer.
    closed: Option<weftline::Buffer<u8>>,
    open: Option<OwnedHostWrite<u8>>,
    len: usize,
    /// Counts from 1, for messages.
    number: u64,
    host_address: Option<HostAddress>,
    /// Nothing has used it yet, so its first writer has no contents to keep.
    is_fresh: bool,
    /// Its creation or one of its syncs said that kernels write it.
    device_writes: bool,
    /// A device sync has ended a host write, and nothing has yet asked for the upload.
    upload_is_due: bool,
    has_warned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct HostAddress(*mut u8);

// SAFETY: it is only compared and handed to C, never followed.
unsafe impl Send for HostAddress {}

impl Buffer {
    pub fn new(context: &Context, len: usize, access: Access) -> Result<Self> {
        const ACTION: &str = "could not create buffer";
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
        access.check(ACTION)?;
        let on_device = access.has_any(Access::DEVICE_READ | Access::DEVICE_WRITE);
        let bad_size = || Fault::with_status(ACTION, CL_INVALID_BUFFER_SIZE);
        // Shine's one-copy runtime asks OpenCL for nothing if no kernel uses the buffer.
        if len == 0 && (on_device || context.mode == Mode::ZeroCopy) {
            return Err(bad_size().because("a buffer cannot have 0 bytes"));
        }
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        let buffer = context.runtime.zeros(len).map_err(|error| bad_size().caused_by(&error))?;
        let buffer = buffer.named(&number.to_string());
        // Taking the memory now puts a lack of it in this call, and its cost outside the program's timed section.
        let home = if on_device { &context.queue } else { &context.host_queue };
        home.allocate(&buffer, ..).map_err(|error| match len as u64 > home.device().memory_bytes() {
            true => bad_size().caused_by(&error),
            false => Fault::of(ACTION, &error),
        })?;
        Ok(Self {
            closed: Some(buffer),
            open: None,
            len,
            number,
            host_address: None,
            is_fresh: true,
            device_writes: access.has_any(Access::DEVICE_WRITE),
            upload_is_due: false,
            has_warned: false,
        })
    }

    /// Memory that holds the results of all earlier launches, at least in its first `len` bytes.
    pub fn sync_host(&mut self, context: &Context, len: usize, access: Access) -> Result<*mut u8> {
        access.check(DOWNLOAD)?;
        self.warn_of_overrun("hostBufferSync", len);
        let address = match (&self.open, self.host_address) {
            (Some(_), Some(address)) => Ok(address),
            _ if access.has_any(Access::HOST_WRITE) => self.open_for_host(),
            (_, Some(address)) if len < self.len => self.download_start(context, len).map(|()| address),
            _ => self.close().host_read(..).map(|bytes| HostAddress(bytes.as_ptr().cast_mut())),
        };
        let address = address.map_err(|error| Fault::of(DOWNLOAD, &error))?;
        assert!(*self.host_address.get_or_insert(address) == address, "buffer {} has moved on the host", self.number);
        self.is_fresh = false;
        Ok(address.0)
    }

    /// Starts the upload of what the host wrote. A sync that only writes needs it too, since its kernel may not write
    /// everything.
    pub fn sync_device(&mut self, context: &Context, handle: Handle, len: usize, access: Access) -> Result {
        access.check(UPLOAD)?;
        self.warn_of_overrun("deviceBufferSync", len);
        self.device_writes |= access.has_any(Access::DEVICE_WRITE);
        if self.open.is_none() {
            return Ok(());
        }
        self.close();
        if context.queue.device().shares_host_memory() {
            return Ok(());
        }
        self.upload_is_due = true;
        let mut deferred = context.deferred.lock();
        if self.len <= SMALL_UPLOAD_BYTES && deferred.len() < deferred.inline_size() {
            deferred.push(handle);
            return Ok(());
        }
        drop(deferred);
        self.upload_if_due(context)
    }

    fn upload_if_due(&mut self, context: &Context) -> Result {
        if let (true, Some(buffer)) = (std::mem::take(&mut self.upload_is_due), &self.closed) {
            context.queue.prefetch(buffer, ..).map_err(|error| Fault::of(UPLOAD, &error))?;
        }
        Ok(())
    }

    /// The whole buffer, since a kernel can reach all of it whatever its syncs said.
    pub fn argument(&mut self, parameter_is_writable: bool) -> AnyArg {
        let (writes, is_fresh) = (parameter_is_writable && self.device_writes, std::mem::take(&mut self.is_fresh));
        self.upload_is_due = false;
        let buffer = self.close();
        match (writes, is_fresh) {
            (false, _) => buffer.read(..).into(),
            (true, false) => buffer.read_write(..).into(),
            (true, true) => buffer.discard_write(..).into(),
        }
    }

    /// Ends the host write, if there is one.
    fn close(&mut self) -> &weftline::Buffer<u8> {
        self.closed.get_or_insert_with(|| self.open.take().expect("a buffer is open or closed").finish())
    }

    /// The write is whole, since Shine's runtime uploads by the size of the device's sync and not by that of the
    /// host's. It waits for an upload or a kernel that still reads the host's bytes.
    fn open_for_host(&mut self) -> weftline::Result<HostAddress> {
        let buffer = self.closed.take().expect("a buffer is open or closed");
        let opened = if self.is_fresh { buffer.into_host_discard_write(..) } else { buffer.into_host_read_write(..) };
        let write = opened.map_err(|(buffer, error)| {
            self.closed = Some(buffer);
            error
        })?;
        Ok(HostAddress(self.open.insert(write).as_mut_ptr()))
    }

    /// A snapshot alone would send a few bytes to a block of their own, where the program's pointer does not see them.
    fn download_start(&mut self, context: &Context, len: usize) -> weftline::Result<()> {
        let buffer = self.close();
        context.host_queue.prefetch(buffer, ..len)?.wait()?;
        buffer.host_read(..len).map(drop)
    }

    fn warn_of_overrun(&mut self, call: &str, len: usize) {
        if len > self.len && !std::mem::replace(&mut self.has_warned, true) {
            tell(format_args!(
                "warning: {call} asks for {len} bytes of buffer {}, which has {}",
                self.number, self.len
            ));
        }
    }
}

/// Starts the deferred uploads that no launch has taken along.
pub fn start_deferred_uploads(context: &Context) -> Result {
    let deferred = std::mem::take(&mut *context.deferred.lock());
    deferred.into_iter().filter_map(|it| BUFFERS.get(it)).try_for_each(|buffer| buffer.lock().upload_if_due(context))
}
