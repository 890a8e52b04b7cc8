//! Buffers.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use super::access::Access;
use super::guard::OpenWrite;
use super::{
    HostWrite, OwnedHostWrite, PendingSnapshot, Reads, Snapshot, Writes, check_may_wait, label, recording, refusal,
};
use crate::engine::lower::copy_task;
use crate::engine::{Address, BufferCore, Engine, Size};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Label, Scope};
use crate::plan::{MAX_ALIGNMENT, Mode, Strided};
use crate::wording::Count;

/// What a buffer may hold. Zero-sized types and alignments above 128 are refused when the buffer is made.
pub trait Element: Pod + Send + Sync {}
impl<T: Pod + Send + Sync> Element for T {}

/// An array that lives wherever tasks need it. Ranges are in elements.
///
/// It is not `Clone`, so that a host write can borrow it exclusively. Dropping it never blocks, and tasks that use it
/// still run.
pub struct Buffer<T> {
    pub(super) core: Arc<BufferCore>,
    element: PhantomData<T>,
}

/// Why `T` cannot be an element, if it cannot.
pub(super) fn unfit_element<T>() -> Option<String> {
    let (name, alignment) = (std::any::type_name::<T>(), align_of::<T>());
    match size_of::<T>() {
        0 => Some(format!("the element type `{name}` has a size of 0")),
        _ if alignment > MAX_ALIGNMENT => {
            Some(format!("`{name}` is aligned to {alignment} bytes, but the limit is {MAX_ALIGNMENT}"))
        }
        _ => None,
    }
}

impl<T: Element> Buffer<T> {
    pub(super) fn zeros(engine: &Arc<Engine>, len: usize, label: Label) -> Result<Self> {
        engine.check_process(label)?;
        let (size, limit) = (size_of::<T>(), isize::MAX as usize);
        let too_long = || len.checked_mul(size).is_none_or(|bytes| bytes > limit);
        let problem = unfit_element::<T>().or_else(|| {
            too_long()
                .then(|| format!("{len} elements of {} are more than the limit of {limit} bytes", Count(size, "byte")))
        });
        match problem {
            Some(problem) => Err(refusal(label, ErrorKind::InvalidArgument, problem)),
            None => Ok(Self { core: BufferCore::new(engine, len, size, label.caller), element: PhantomData }),
        }
    }

    pub(super) fn from_slice(engine: &Arc<Engine>, data: &[T], label: Label) -> Result<Self> {
        let mut buffer = Self::zeros(engine, data.len(), label)?;
        let open = OpenWrite::begin(&buffer.core, 0..buffer.core.bytes(), Mode::Discard, Address::MayMove, label)?;
        engine.copier.copy(data, &mut HostWrite::new(&mut buffer, open));
        Ok(buffer)
    }

    /// Gives the buffer a name for errors and traces.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.core.set_name(name);
        self
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.core.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Declares that a task reads `range`. A bad range is reported by the call that submits it.
    #[inline]
    pub fn read(&self, range: impl RangeBounds<usize>) -> Reads<T> {
        Reads(Access::new(&self.core, range, Mode::Read), PhantomData)
    }

    /// Declares that a task reads and writes `range`.
    #[inline]
    pub fn read_write(&self, range: impl RangeBounds<usize>) -> Writes<T> {
        Writes(Access::new(&self.core, range, Mode::ReadWrite), PhantomData)
    }

    /// Declares that a task overwrites `range`, so that the old values need not be moved. What it leaves unwritten is
    /// unspecified.
    #[inline]
    pub fn discard_write(&self, range: impl RangeBounds<usize>) -> Writes<T> {
        Writes(Access::new(&self.core, range, Mode::Discard), PhantomData)
    }

    /// The values of `range` now. It waits for the tasks that write that range, and for no unrelated ones.
    ///
    /// # Errors
    /// `OutOfBounds`, `HostWriteAlive`, `WaitInsideTask`, or the failure of a task that should have made the values.
    #[track_caller]
    pub fn host_read(&self, range: impl RangeBounds<usize>) -> Result<Snapshot<T>> {
        let label = label("host_read");
        check_may_wait(label)?;
        PendingSnapshot::new(Access::new(&self.core, range, Mode::Read), label).wait_as(label)
    }

    /// As [`host_read`](Self::host_read), without waiting. It takes its place in the order when called, not when first
    /// polled.
    #[track_caller]
    pub fn host_read_async(&self, range: impl RangeBounds<usize>) -> PendingSnapshot<T> {
        PendingSnapshot::new(Access::new(&self.core, range, Mode::Read), label("host_read_async"))
    }

    /// The current values of `range`, to change. It waits for the tasks that use that range on the host, and for those
    /// that write it anywhere. While the guard lives, any other use of the buffer is `HostWriteAlive`.
    ///
    /// # Errors
    /// As for [`host_read`](Self::host_read).
    #[track_caller]
    pub fn host_read_write(&mut self, range: impl RangeBounds<usize>) -> Result<HostWrite<'_, T>> {
        let open = self.open(range, Mode::ReadWrite, Address::MayMove)?;
        Ok(HostWrite::new(self, open))
    }

    /// Room for new values of `range`, which holds unspecified ones until they are written. Back-pressure aside, it
    /// never waits for a task: those that still use the old values keep them.
    ///
    /// # Errors
    /// `OutOfBounds` or `OutOfMemory`.
    #[track_caller]
    pub fn host_discard_write(&mut self, range: impl RangeBounds<usize>) -> Result<HostWrite<'_, T>> {
        let open = self.open(range, Mode::Discard, Address::MayMove)?;
        Ok(HostWrite::new(self, open))
    }

    /// As [`host_read_write`](Self::host_read_write), with a guard that owns the buffer, for language bindings.
    ///
    /// A buffer whose first host access is whole keeps that host address until it is dropped, provided that no
    /// [`Snapshot`] of it is alive when it is next written or fetched, and that bytes in use are not discarded on the
    /// host. For that, once such a guard has been taken, a host read may also wait for earlier readers.
    ///
    /// # Errors
    /// The same, with the buffer.
    #[track_caller]
    pub fn into_host_read_write(self, range: impl RangeBounds<usize>) -> Result<OwnedHostWrite<T>, (Self, Error)> {
        let open = self.open(range, Mode::ReadWrite, Address::Kept);
        OwnedHostWrite::new(self, open)
    }

    /// As [`host_discard_write`](Self::host_discard_write), with a guard that owns the buffer, for language bindings.
    ///
    /// # Errors
    /// The same, with the buffer.
    #[track_caller]
    pub fn into_host_discard_write(self, range: impl RangeBounds<usize>) -> Result<OwnedHostWrite<T>, (Self, Error)> {
        let open = self.open(range, Mode::Discard, Address::Kept);
        OwnedHostWrite::new(self, open)
    }

    /// A copy of all the values.
    ///
    /// # Errors
    /// As for [`host_read`](Self::host_read), and `OutOfMemory`.
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let (values, label) = (self.host_read(..)?, label("to_vec"));
        self.core.engine.copier.to_vec(&values).map_err(|_| {
            let message =
                format_args!("there is no memory for a copy of {}, which has {}", self.core, Size(self.core.bytes()));
            refusal(label, ErrorKind::OutOfMemory, message)
        })
    }

    /// Copies the values of `range` into memory of the caller's. It waits as [`host_read`](Self::host_read) does.
    ///
    /// # Errors
    /// `LengthMismatch`, and as for [`host_read`](Self::host_read). `into` is then unchanged.
    #[track_caller]
    pub fn read_into(&self, range: impl RangeBounds<usize>, into: &mut [T]) -> Result<()> {
        let (label, access) = (label("read_into"), Access::new(&self.core, range, Mode::Read));
        check_may_wait(label)?;
        let len = access.bytes(label)?.len() / size_of::<T>();
        if len != into.len() {
            let message = format_args!(
                "the range of {} has {}, but the slice has {}",
                self.core,
                Count(len, "element"),
                into.len()
            );
            return Err(refusal(label, ErrorKind::LengthMismatch, message));
        }
        self.core.engine.copier.copy(&PendingSnapshot::new(access, label).wait_as(label)?, into);
        Ok(())
    }

    /// A new buffer of `len` elements, which starts with this one's values as of this call and goes on with zeros. It
    /// does not wait: the values are copied by a task, on a device that holds them, and a failure that spoils them is
    /// passed on. This buffer stays as it is, and may be dropped at once.
    ///
    /// # Errors
    /// As for [`Runtime::zeros`](crate::Runtime::zeros); `HostWriteAlive` or `OutOfMemory`; `InvalidArgument` inside
    /// `record` or `group`.
    #[track_caller]
    pub fn resized(&self, len: usize) -> Result<Self> {
        let (label, engine) = (label("resized"), &self.core.engine);
        recording::check_outside(label)?;
        let new = Self::zeros(engine, len, label)?;
        let kept = 0..self.core.bytes().min(new.core.bytes());
        let copy_on = |device| {
            let mut task = copy_task(engine, device, (&self.core, kept.clone()), (&new.core, kept.clone()), label);
            engine.submit(&Scope::new(), &mut task).map(drop)
        };
        if !kept.is_empty() {
            // The host can do it where the device that holds the values has no room for two copies, or is lost.
            let holder = engine.holder(&self.core, &Strided::from(kept.clone()), 0);
            holder.and_then(|device| copy_on(device).ok()).map_or_else(|| copy_on(0), Ok)?;
        }
        Ok(new)
    }

    /// The caller has the buffer to itself.
    #[track_caller]
    fn open(&self, range: impl RangeBounds<usize>, mode: Mode, address: Address) -> Result<OpenWrite> {
        let label = label(if mode.reads() { "host_read_write" } else { "host_discard_write" });
        if mode.reads() { check_may_wait(label) } else { recording::check_outside(label) }?;
        OpenWrite::begin(&self.core, Access::new(&self.core, range, mode).bytes(label)?, mode, address, label)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>({}, {})", std::any::type_name::<T>(), self.core, Count(self.core.len, "element"))
    }
}
