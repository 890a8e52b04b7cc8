//! The host's views of a buffer: snapshots and host writes.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::access::Access;
use super::{Buffer, Element, check_may_poll, check_may_wait, label, recording, refusal};
use crate::engine::{Address, Awaited, BufferCore, Engine, HostBytes, HostRead, Polls};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;
use crate::plan::{Mode, Strided};

/// The elements that `bytes` holds. They are initialised and aligned, since every block starts at a multiple of 128 bytes
/// and at an element.
fn elements<T>(bytes: &HostBytes) -> *mut [T] {
    match bytes.start() {
        Some(start) => std::ptr::slice_from_raw_parts_mut(start.cast(), bytes.len / size_of::<T>()),
        None => std::ptr::slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0),
    }
}

/// The rows of a read, end to end.
///
/// # Safety
/// The read is ready, and did not fail.
unsafe fn copy_out<T: Element>(read: &HostRead) -> Vec<T> {
    let (first, mut values) =
        (elements::<T>(&read.bytes).cast::<T>(), Vec::with_capacity(read.shape.len() / size_of::<T>()));
    for row in read.shape.starting_at(0).rows() {
        // SAFETY: the row's writers are done, and its freeze lives. Only the bytes between rows may be in use.
        values.extend_from_slice(unsafe {
            std::slice::from_raw_parts(first.byte_add(row.start), row.len() / size_of::<T>())
        });
    }
    values
}

/// The values of a range at the moment of the call. It holds no task back and may outlive its buffer.
pub struct Snapshot<T>(Values<T>);

enum Values<T> {
    Frozen(HostRead),
    Copied(Vec<T>),
}

impl<T> Deref for Snapshot<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.0 {
            // SAFETY: the bytes' writers are done, later writes go to other blocks while the freeze lives, and a snapshot is
            // made only for an `Element`, for which any bytes are a value.
            Values::Frozen(read) => unsafe { &*elements(&read.bytes) },
            Values::Copied(values) => values,
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Snapshot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}

/// A [`Snapshot`] on its way, from [`Buffer::host_read_async`]. Await it, or call [`wait`](Self::wait).
#[must_use]
pub struct PendingSnapshot<T> {
    /// Not to be looked into until it is ready. `None` once a poll has taken it.
    snapshot: Option<Result<Snapshot<T>>>,
    engine: Arc<Engine>,
    label: Label,
    polls: Polls,
    /// [`copy_out`], from where `T` is known to be an `Element`.
    copy_out: unsafe fn(&HostRead) -> Vec<T>,
}

impl<T: Element> PendingSnapshot<T> {
    pub(super) fn new(access: Access, label: Label) -> Self {
        Self::start(&access.buffer, access.bytes(label).map(Strided::from), label)
    }

    /// Its snapshot holds the rows of the box, end to end.
    pub(super) fn start(buffer: &Arc<BufferCore>, bytes: Result<Strided>, label: Label) -> Self {
        let engine = buffer.engine.clone();
        let read = recording::check_outside(label).and_then(|()| engine.host_read(buffer, bytes?, label));
        let snapshot = read.map(|read| match read.is_loan && read.ready.is_none() {
            // SAFETY: it has nothing to wait for.
            true => Snapshot(Values::Copied(unsafe { copy_out(&read) })),
            false => Snapshot(Values::Frozen(read)),
        });
        Self { snapshot: Some(snapshot), engine, label, polls: Polls::default(), copy_out: copy_out::<T> }
    }
}

impl<T> PendingSnapshot<T> {
    /// Waits for the values.
    ///
    /// # Errors
    /// As for [`Buffer::host_read`].
    #[track_caller]
    pub fn wait(self) -> Result<Snapshot<T>> {
        let label = label("PendingSnapshot::wait");
        check_may_wait(label)?;
        self.wait_as(label)
    }

    pub(super) fn wait_as(mut self, label: Label) -> Result<Snapshot<T>> {
        self.engine.check_process(label)?;
        if let Some(awaited) = awaited(&self.snapshot, label) {
            self.engine.wait(awaited);
        }
        self.take()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.ticket().is_none_or(|ticket| self.engine.is_done(ticket))
    }

    fn ticket(&self) -> Option<&crate::exec::Ticket> {
        match &self.snapshot {
            Some(Ok(Snapshot(Values::Frozen(read)))) => read.ready.as_ref(),
            _ => None,
        }
    }

    /// The ticket, if any, is done.
    fn take(&mut self) -> Result<Snapshot<T>> {
        self.polls = Polls::default();
        self.ticket().map_or(Ok(()), |ticket| ticket.result())?;
        match self.snapshot.take() {
            Some(Ok(Snapshot(Values::Frozen(read)))) if read.is_loan => {
                // SAFETY: its ticket is done, without failure.
                Ok(Snapshot(Values::Copied(unsafe { (self.copy_out)(&read) })))
            }
            Some(snapshot) => snapshot,
            None => Err(refusal(self.label, ErrorKind::InvalidArgument, "the snapshot was taken already")),
        }
    }
}

impl<T> Drop for PendingSnapshot<T> {
    fn drop(&mut self) {
        if let Some(Ok(Snapshot(Values::Frozen(read)))) = &self.snapshot {
            read.ready.iter().for_each(|ticket| self.engine.stop_polling(ticket, &self.polls));
            self.engine.abandon(read);
        }
    }
}

impl<T> Unpin for PendingSnapshot<T> {}

impl<T> Future for PendingSnapshot<T> {
    type Output = Result<Snapshot<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        check_may_poll(self.label)?;
        self.engine.check_process(self.label)?;
        let Self { snapshot, engine, label, polls, .. } = &mut *self;
        if let Some(awaited) = awaited(snapshot, *label) {
            std::task::ready!(engine.poll(awaited, polls, context));
        }
        Poll::Ready(self.take())
    }
}

/// What a snapshot still needs, if anything.
fn awaited<T>(snapshot: &Option<Result<Snapshot<T>>>, label: Label) -> Option<Awaited<'_>> {
    let Some(Ok(Snapshot(Values::Frozen(read)))) = snapshot else { return None };
    Some(Awaited { ticket: read.ready.as_ref()?, label, access: read.traced })
}

impl<T> fmt::Debug for PendingSnapshot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingSnapshot").field("done", &self.ticket().is_none_or(|ticket| ticket.is_done())).finish()
    }
}

/// A host write that ends when this is dropped.
pub(super) struct OpenWrite {
    bytes: HostBytes,
    buffer: Arc<BufferCore>,
}

impl OpenWrite {
    /// The buffer's handle must not be usable by anything else while the result is.
    pub fn begin(
        buffer: &Arc<BufferCore>,
        bytes: Range<usize>,
        mode: Mode,
        address: Address,
        label: Label,
    ) -> Result<Self> {
        Ok(Self { bytes: buffer.engine.begin_host_write(buffer, bytes, mode, address, label)?, buffer: buffer.clone() })
    }
}

impl Drop for OpenWrite {
    fn drop(&mut self) {
        self.buffer.engine.end_host_write(&self.buffer);
    }
}

/// A range of a buffer, to write on the host. Tasks see the new values once it is dropped.
pub struct HostWrite<'a, T>(OpenWrite, PhantomData<&'a mut T>);

impl<'a, T> HostWrite<'a, T> {
    pub(super) fn new(_exclusive: &'a mut Buffer<T>, open: OpenWrite) -> Self {
        Self(open, PhantomData)
    }
}

impl<T> Drop for HostWrite<'_, T> {
    /// Being here keeps the buffer borrowed until the write has ended, not just until the guard's last use.
    fn drop(&mut self) {}
}

/// A [`HostWrite`] that owns its buffer's handle, and so can be stored anywhere.
pub struct OwnedHostWrite<T>(OpenWrite, Buffer<T>);

impl<T> OwnedHostWrite<T> {
    pub(super) fn new(buffer: Buffer<T>, open: Result<OpenWrite>) -> Result<Self, (Buffer<T>, Error)> {
        match open {
            Ok(open) => Ok(Self(open, buffer)),
            Err(error) => Err((buffer, error)),
        }
    }

    /// Ends the write and gives the buffer back.
    pub fn finish(self) -> Buffer<T> {
        self.1
    }
}

macro_rules! writable_slice {
    ($guard:ty) => {
        impl<T> Deref for $guard {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: no unfinished operation or snapshot uses these bytes, and the planner refuses new ones until the
                // write ends. Only another host write could end it early, and this guard has the buffer's one handle.
                unsafe { &*elements(&self.0.bytes) }
            }
        }

        impl<T> DerefMut for $guard {
            fn deref_mut(&mut self) -> &mut [T] {
                // SAFETY: as for `deref`.
                unsafe { &mut *elements(&self.0.bytes) }
            }
        }

        impl<T: fmt::Debug> fmt::Debug for $guard {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self[..].fmt(f)
            }
        }
    };
}
writable_slice!(HostWrite<'_, T>);
writable_slice!(OwnedHostWrite<T>);
