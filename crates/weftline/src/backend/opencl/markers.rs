//! Markers. A plain one is a `cl_event`. A timed one is the address of a [`Timing`], with its lowest bit set.

use std::ops::Range;
use std::time::{Duration, Instant};

use opencl_sys::*;
use parking_lot::Mutex;

use super::api::{Api, ClResult, Failure, Handle, Object, call, info};
use super::facts::Waiting;
use crate::backend::Marker;
use crate::contention::spin_for;
use crate::error::{Error, ErrorKind, Result};

const TIMED: usize = 1;

pub(super) struct Timing {
    /// The host's time when the first command was queued. The driver notes the same moment on the device's clock, so
    /// the two clocks need no other calibration.
    pub queued: Instant,
    /// `None` if the last command is also the first.
    pub first: Option<Object>,
    pub last: Object,
    /// What follows the last command to fetch fault records. The marker waits for it, but it is not timed.
    pub collection: Option<Object>,
}

pub(super) struct Markers {
    api: &'static Api,
    waiting: Waiting,
    /// A watcher that offers its core at once draws the driver's thread onto it, which doubles a short round trip. After
    /// this long, that thread may really need the core.
    keeps_core_for: Duration,
    #[expect(clippy::vec_box, reason = "a marker is the address of its box")]
    spare: Mutex<Vec<Box<Option<Timing>>>>,
}

impl Markers {
    pub fn new(api: &'static Api, waiting: Waiting) -> Self {
        let has_other_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        let keeps_core_for = Duration::from_micros(if has_other_core { 40 } else { 0 });
        Self { api, waiting, keeps_core_for, spare: Mutex::default() }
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
        self.timing(marker)
            .map_or(marker.0 as Handle, |timing| timing.collection.as_ref().unwrap_or(&timing.last).raw())
    }

    pub fn is_reached(&self, marker: Marker) -> Result<bool> {
        // SAFETY: a marker holds a reference to its event.
        unsafe { is_complete(self.api, self.event(marker)) }.map_err(lost)
    }

    /// Ends by asking for the event's status, because some drivers' waits report success for one that failed.
    pub fn wait(&self, marker: Marker) -> Result<()> {
        const WATCH_FOR: Duration = Duration::from_micros(100);
        // Each question takes a lock that the driver's own thread needs.
        const WATCH_GAP: Duration = Duration::from_micros(1);
        // A sleep overshoots by 50 µs or more, which is a small share only of a wait this long.
        const SPIN_FOR: Duration = Duration::from_millis(2);
        const LONGEST_SLEEP: Duration = Duration::from_micros(500);
        let (api, started) = (self.api, Instant::now());
        while !self.is_reached(marker)? {
            let waited = started.elapsed();
            match self.waiting {
                Waiting::WatchThenBlock if waited < WATCH_FOR => {
                    spin_for(WATCH_GAP);
                    if waited >= self.keeps_core_for {
                        std::thread::yield_now();
                    }
                }
                Waiting::Poll if waited > SPIN_FOR => std::thread::sleep((waited / 128).min(LONGEST_SLEEP)),
                // Each question takes a lock that other threads' launches need.
                Waiting::Poll => spin_for((waited + waited / 64).saturating_sub(started.elapsed())),
                // SAFETY: a marker holds a reference to its event.
                _ => unsafe { call!(api.clWaitForEvents(1, &self.event(marker))) }.map_err(lost)?,
            }
        }
        Ok(())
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
pub(super) unsafe fn is_complete(api: &Api, event: Handle) -> ClResult<bool> {
    // SAFETY: the caller's promise.
    let status: i32 = unsafe { info!(value, api.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS)) }?;
    match status {
        // Only a wait makes sure that the host sees what the command wrote. This one returns at once.
        // SAFETY: the caller's promise.
        CL_COMPLETE => unsafe { call!(api.clWaitForEvents(1, &event)) }.map(|()| true),
        ..0 => Err(Failure { call: "a command", status }),
        _ => Ok(false),
    }
}

/// After a failed command, the specification leaves the state of its whole context to the driver.
fn lost(failure: Failure) -> Error {
    failure.into_error(ErrorKind::DeviceLost)
}
