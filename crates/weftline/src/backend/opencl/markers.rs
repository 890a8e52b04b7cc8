//! Markers. A plain one is a `cl_event`. A timed one is the address of a [`Timing`], with its lowest bit set.

use std::ops::Range;
use std::time::{Duration, Instant};

use opencl_sys::*;
use parking_lot::Mutex;

use super::api::{Api, Failure, Handle, Object, Outcome, call, info};
use crate::backend::Marker;
use crate::error::{Error, ErrorKind, Result};

const TIMED: usize = 1;

pub(super) struct Timing {
    /// The host's time when the first command was queued. The driver notes the same moment on the device's clock, so
    /// the two clocks need no other calibration.
    pub queued: Instant,
    /// `None` if the last command is also the first.
    pub first: Option<Object>,
    pub last: Object,
}

pub(super) struct Markers {
    api: &'static Api,
    /// Whether a wait polls for a moment before it blocks, which pays on CPU drivers.
    watches_first: bool,
    #[expect(clippy::vec_box, reason = "a marker is the address of its box")]
    spare: Mutex<Vec<Box<Option<Timing>>>>,
}

impl Markers {
    pub fn new(api: &'static Api, watches_first: bool) -> Self {
        Self { api, watches_first, spare: Mutex::default() }
    }

    pub fn plain(event: Object) -> Marker {
        Marker(event.into_raw() as usize)
    }

    pub fn timed(&self, timing: Timing) -> Marker {
        let mut slot = self.spare.lock().pop().unwrap_or_default();
        *slot = Some(timing);
        Marker(Box::into_raw(slot) as usize | TIMED)
    }

    fn timing(&self, marker: Marker) -> Option<&Timing> {
        if marker.0 & TIMED == 0 {
            return None;
        }
        // SAFETY: `timed` made this address, and the box is left alone until the marker is released.
        unsafe { &*((marker.0 & !TIMED) as *const Option<Timing>) }.as_ref()
    }

    pub fn event(&self, marker: Marker) -> Handle {
        self.timing(marker).map_or(marker.0 as Handle, |timing| timing.last.raw())
    }

    pub fn is_reached(&self, marker: Marker) -> Result<bool> {
        // SAFETY: a marker holds a reference to its event.
        unsafe { is_complete(self.api, self.event(marker)) }.map_err(lost)
    }

    pub fn wait(&self, marker: Marker) -> Result<()> {
        /// Sleeping in the driver and being woken costs about this much, so a short command is watched instead.
        const WATCH_FOR: Duration = Duration::from_micros(30);
        let (api, started) = (self.api, Instant::now());
        while self.watches_first && started.elapsed() < WATCH_FOR {
            if self.is_reached(marker)? {
                return Ok(());
            }
            // The driver's own thread may need this core.
            std::thread::yield_now();
        }
        // SAFETY: a marker holds a reference to its event.
        unsafe { call!(api.clWaitForEvents(1, &self.event(marker))) }.map_err(lost)?;
        // Some drivers report success for an event that failed.
        self.is_reached(marker).map(drop)
    }

    pub fn times(&self, marker: Marker) -> Option<Range<Instant>> {
        let (api, timing) = (self.api, self.timing(marker)?);
        let nanoseconds = |event: &Object, name| -> Option<u64> {
            // SAFETY: the timing holds a reference to the event.
            unsafe { info!(value, api.clGetEventProfilingInfo(event.raw(), name)) }.ok()
        };
        let first = timing.first.as_ref().unwrap_or(&timing.last);
        let queued = nanoseconds(first, CL_PROFILING_COMMAND_QUEUED)?;
        let start = nanoseconds(first, CL_PROFILING_COMMAND_START)?;
        let end = nanoseconds(&timing.last, CL_PROFILING_COMMAND_END)?;
        // Intel's CPU driver leaves 0 as the time when some commands were queued.
        let delay = if queued == 0 { 0 } else { start.saturating_sub(queued) };
        let started = timing.queued.checked_add(Duration::from_nanos(delay))?;
        Some(started..started.checked_add(Duration::from_nanos(end.saturating_sub(start)))?)
    }

    /// # Safety
    /// The marker is not used again.
    pub unsafe fn release(&self, marker: Marker) {
        if marker.0 & TIMED == 0 {
            // SAFETY: the marker held this reference.
            unsafe { self.api.clReleaseEvent(marker.0 as Handle) };
        } else {
            // SAFETY: `timed` made this box, and its one owner gives it up.
            let mut slot = unsafe { Box::from_raw((marker.0 & !TIMED) as *mut Option<Timing>) };
            *slot = None;
            self.spare.lock().push(slot);
        }
    }
}

/// # Safety
/// The caller holds a reference to the event.
pub(super) unsafe fn is_complete(api: &Api, event: Handle) -> Outcome<bool> {
    // SAFETY: the caller's promise.
    let status: i32 = unsafe { info!(value, api.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS)) }?;
    if status < 0 { Err(Failure { call: "a command", status }) } else { Ok(status == CL_COMPLETE) }
}

/// After a failed command, the specification leaves the state of its whole context to the driver.
fn lost(failure: Failure) -> Error {
    failure.into_error(ErrorKind::DeviceLost)
}
