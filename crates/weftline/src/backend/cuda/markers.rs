//! Markers. A plain one is a `CUevent`. A timed one is the address of a pair of them, with its lowest bit set.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::api::{Api, Handle, get};
use super::constants::{NOT_READY, SUCCESS, WITH_TIMING, WITHOUT_TIMING};
use crate::backend::{Mark, Marker};
use crate::error::{Error, ErrorKind, Result};

const TIMED: usize = 1;

/// Markers that are free for use. None is ever destroyed, and an event may be recorded again while it is pending.
#[derive(Default)]
pub(super) struct Events {
    plain: Mutex<Vec<Marker>>,
    /// Without their bit, so that leak checkers see the pairs as reachable.
    timed: Mutex<Vec<usize>>,
}

impl Events {
    /// The context must be current.
    #[inline]
    pub fn take(&self, api: &Api, mark: Mark) -> Result<Marker> {
        let spare = match mark {
            Mark::Done => self.plain.lock().pop(),
            Mark::Timed => self.timed.lock().pop().map(|pair| Marker(pair | TIMED)),
        };
        // SAFETY: the driver checks the flags.
        let create = |flags| -> Result<Handle> { unsafe { get!(api.cuEventCreate(flags)) } };
        Ok(match (spare, mark) {
            (Some(marker), _) => marker,
            (None, Mark::Done) => Marker(create(WITHOUT_TIMING)?.0),
            (None, Mark::Timed) => {
                Marker(Box::into_raw(Box::new([create(WITH_TIMING)?, create(WITH_TIMING)?])) as usize | TIMED)
            }
        })
    }

    #[inline]
    pub fn give_back(&self, marker: Marker) {
        if marker.0 & TIMED == 0 { self.plain.lock().push(marker) } else { self.timed.lock().push(marker.0 & !TIMED) }
    }
}

/// The event before the command, if the marker is timed, and the one after it.
#[inline]
pub(super) fn events(marker: Marker) -> (Option<Handle>, Handle) {
    if marker.0 & TIMED == 0 {
        return (None, Handle(marker.0));
    }
    // SAFETY: `take` made this address, and a pair is never changed or freed.
    let [start, end] = unsafe { *((marker.0 & !TIMED) as *const [Handle; 2]) };
    (Some(start), end)
}

#[inline]
pub(super) fn is_reached(api: &Api, event: Handle) -> Result<bool> {
    // SAFETY: events are never destroyed.
    match unsafe { api.cuEventQuery(event) } {
        SUCCESS => Ok(true),
        NOT_READY => Ok(false),
        status => Err(lost(api.error("cuEventQuery", status))),
    }
}

/// For an error after which nobody can know what the device has done.
#[cold]
pub(super) fn lost(error: Error) -> Error {
    Error::new(ErrorKind::DeviceLost, error.to_string())
}

/// Polls, because `cuEventSynchronize` either spins for ever or always pays for an interrupt. The pause between two
/// questions grows with the wait, so the answer is late by a small share of it, and the driver is mostly left to others.
pub(super) fn wait(api: &Api, event: Handle) -> Result<()> {
    /// A sleep overshoots by 50 µs or more, which is a small share only of a wait this long.
    const SPIN_FOR: Duration = Duration::from_millis(2);
    const LONGEST_SLEEP: Duration = Duration::from_micros(500);
    let mut started = None;
    while !is_reached(api, event)? {
        let now = Instant::now();
        let waited = now - *started.get_or_insert(now);
        let pause = waited / 128;
        if waited > SPIN_FOR {
            std::thread::sleep(pause.min(LONGEST_SLEEP));
        } else {
            while now.elapsed() < pause {
                std::hint::spin_loop();
            }
        }
    }
    Ok(())
}
