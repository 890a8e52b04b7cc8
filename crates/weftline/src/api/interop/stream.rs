//! Order between the runtime's lanes and another library's streams.

use std::ffi::c_void;
use std::sync::Arc;

use crate::api::{Device, refusal};
use crate::backend::{Driver, Interop, Marker, Work};
use crate::error::{ErrorKind, Result};
use crate::exec::Label;

/// A `CUstream` that belongs to other code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CudaStream(usize);

impl CudaStream {
    /// # Safety
    /// Whenever the result is passed to weftline, `stream` is a live stream of that device's primary context, or one of
    /// the handles for a default stream (null, `CU_STREAM_LEGACY`, `CU_STREAM_PER_THREAD`).
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream as usize)
    }
}

/// The driver of a device that has streams.
pub(super) fn cuda_driver(device: &Device, label: Label) -> Result<&Arc<dyn Driver>> {
    device.info().driver.as_ref().filter(|_| device.info().description.interop == Interop::Streams).ok_or_else(|| {
        refusal(label, ErrorKind::Unsupported, format_args!("{} has no CUDA streams", device.selector()))
    })
}

/// The point in a stream after all that had been sent to it.
pub(super) struct StreamPoint {
    driver: Arc<dyn Driver>,
    marker: Marker,
}

impl StreamPoint {
    pub fn now(driver: &Arc<dyn Driver>, stream: CudaStream) -> Result<Self> {
        // SAFETY: the maker of a `CudaStream` vouches for it.
        Ok(Self { marker: unsafe { driver.mark_stream(stream.0) }?, driver: driver.clone() })
    }

    /// Makes what is sent to `stream` from now on wait for this point.
    pub fn hold(&self, stream: CudaStream) -> Result<()> {
        // SAFETY: as above, and the marker is released only with `self`.
        unsafe { self.driver.hold_stream(stream.0, self.marker) }
    }
}

impl Drop for StreamPoint {
    fn drop(&mut self) {
        // SAFETY: nothing else has the marker. A stream that waits for it keeps the point that it was given.
        unsafe { self.driver.release(self.marker) }
    }
}

/// Work that calls `body` with the stream of its lane.
pub(super) fn on_lane(body: impl Fn(CudaStream) -> Result<()> + Send + Sync + 'static) -> Work {
    Work::Native(Arc::new(move |lane| body(CudaStream(lane.queue() as usize))))
}

/// Work that ends after all that has been sent to `streams` so far.
pub(super) fn following(streams: &[CudaStream], device: &Device, label: Label) -> Result<Work> {
    if streams.is_empty() {
        return Ok(Work::Nothing);
    }
    let driver = cuda_driver(device, label)?;
    let points: Result<Vec<_>> = streams.iter().map(|stream| StreamPoint::now(driver, *stream)).collect();
    let points = points.map_err(|error| refusal(label, error.kind(), error))?;
    Ok(on_lane(move |lane| points.iter().try_for_each(|point| point.hold(lane))))
}
