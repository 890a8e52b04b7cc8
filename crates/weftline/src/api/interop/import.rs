//! Buffers in memory that other code owns.

use std::sync::Arc;

use super::stream::{CudaStream, following};
use crate::api::{Buffer, Element, Queue, label, recording, refusal};
use crate::backend::Interop;
use crate::engine::Task;
use crate::error::{ErrorKind, Result};
use crate::ids::MemoryId;
use crate::plan::{ADDRESSES, Mode};

impl Queue {
    /// A buffer in memory that other code owns: this queue's CUDA device's, or else the host's. Tasks on that device
    /// work in it directly. It is never evicted, and is outside the device's budget. Its tasks follow the work that has
    /// been sent to the streams in `after` so far.
    ///
    /// A task elsewhere works on a copy, so the memory is sure to hold the current values only during a
    /// [loan](Self::lend) on this device, and when `owner` is dropped. That happens, on any thread, once the buffer is
    /// gone, its work is done and its values are back; the drop must not wait for weftline's work. If the call is
    /// refused, `owner` is dropped at once.
    ///
    /// A zero-copy OpenCL device, too, works on a copy of imported host memory, since its driver takes only its own.
    ///
    /// ```
    /// # let runtime = weftline::Runtime::new()?;
    /// let (host, mut values) = (runtime.device("host")?.new_queue(), vec![1, 2, 3]);
    /// // SAFETY: the vector's elements stay where they are, and nothing else has them until it is dropped.
    /// let x = unsafe { host.import(&raw mut values[..], &[], values)? };
    /// host.host_task(x.read_write(..), |x| x.reverse())?;
    /// assert_eq!(x.to_vec()?, [3, 2, 1]);
    /// # Ok::<(), weftline::Error>(())
    /// ```
    ///
    /// # Safety
    /// Until `owner` is dropped, `memory` is initialised memory of that device, writable unless no task or loan writes
    /// the buffer, and no other code uses it except during a loan.
    ///
    /// # Errors
    /// `Aliased` if it overlaps a live import of this runtime; work on a dropped one is simply followed.
    /// `InvalidArgument` if it is null or misaligned, or inside `record` or `group`. `Unsupported` on an OpenCL device
    /// with memory of its own, and for streams off CUDA. `DeviceLost`.
    #[track_caller]
    pub unsafe fn import<T: Element>(
        &self,
        memory: *mut [T],
        after: &[CudaStream],
        owner: impl Send + Sync + 'static,
    ) -> Result<Buffer<T>> {
        let (label, device) = (self.admit(label("import"))?, self.device());
        recording::check_outside(label)?;
        let place = device.info().memory;
        if place != MemoryId::HOST && device.info().description.interop != Interop::Streams {
            let message = format_args!("{} takes no memory but its own; import host memory", device.selector());
            return Err(refusal(label, ErrorKind::Unsupported, message));
        }
        let (buffer, work) = (Buffer::zeros(self.engine(), memory.len(), label)?, following(after, device, label)?);
        let (start, bytes) = (memory.cast::<T>(), buffer.core.bytes());
        if bytes == 0 {
            return Ok(buffer);
        }
        if start.is_null() || !start.is_aligned() || start.addr().saturating_add(bytes) > ADDRESSES.end {
            let message = format_args!("{bytes} bytes aligned to {} cannot lie at {start:p}", align_of::<T>());
            return Err(refusal(label, ErrorKind::InvalidArgument, message));
        }
        let mut task = Task { work, ..Task::new(place.index(), label) };
        task.add_span(buffer.core.clone(), place, 0..bytes, Mode::Discard);
        self.engine().import(&task, start as usize, Arc::new(owner))?;
        Ok(buffer)
    }
}
