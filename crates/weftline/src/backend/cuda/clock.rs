//! The device's time on the host's clock.
//!
//! CUDA tells only the time between two events, in an `f32`. So one event, the anchor, is recorded on an idle stream
//! while the host watches. It is renewed as it ages, because the two clocks drift apart by tens of µs a second.

use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::api::{Handle, call, get};
use super::constants::WITH_TIMING;
use super::context::{Primary, Purpose};
use super::markers::is_reached;
use crate::error::Result;

const RENEW_AFTER: Duration = Duration::from_millis(100);

/// Every method needs the context to be current.
pub(super) struct Clock {
    primary: Primary,
    stream: Handle,
    state: Mutex<State>,
}

struct State {
    anchor: Handle,
    anchored_at: Instant,
    spare: Handle,
    renew_at: Instant,
}

impl Clock {
    pub fn new(primary: Primary) -> Result<Self> {
        let (api, stream) = (primary.api, primary.new_stream(Purpose::Service)?);
        // SAFETY: the driver checks the flags, and the stream is live.
        let (anchor, spare) = unsafe {
            let anchor = get!(api.cuEventCreate(WITH_TIMING))?;
            call!(api.cuEventRecord(anchor, stream))?;
            call!(api.cuStreamSynchronize(stream))?;
            // The driver's first answer takes 15 µs, which would otherwise fall on a program's second launch.
            get!(api.cuEventElapsedTime(anchor, anchor))?;
            (anchor, get!(api.cuEventCreate(WITH_TIMING))?)
        };
        let now = Instant::now();
        Ok(Self { primary, stream, state: Mutex::new(State { anchor, anchored_at: now, spare, renew_at: now }) })
    }

    /// When two reached events were reached.
    pub fn between(&self, start: Handle, end: Handle) -> Option<Range<Instant>> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if now >= state.renew_at {
            // If the device is too busy to answer promptly, the old anchor is better than a vague new one.
            if let Some(at) = (0..3).find_map(|_| self.watch(state.spare)) {
                *state = State { anchor: state.spare, anchored_at: at, spare: state.anchor, renew_at: now };
            }
            state.renew_at = now + RENEW_AFTER;
        }
        let since_anchor = self.seconds(state.anchor, start)?;
        let distance = Duration::try_from_secs_f64(since_anchor.abs()).ok()?;
        let started = if since_anchor < 0.0 {
            state.anchored_at.checked_sub(distance)
        } else {
            state.anchored_at.checked_add(distance)
        }?;
        drop(state);
        Some(started..started.checked_add(self.duration(start, end)?)?)
    }

    /// The time between two reached events, which needs no anchor.
    pub fn duration(&self, start: Handle, end: Handle) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds(start, end)?.max(0.0)).ok()
    }

    /// Records an event and tells when it was reached, unless the host did not see that closely.
    fn watch(&self, event: Handle) -> Option<Instant> {
        const PATIENCE: Duration = Duration::from_micros(50);
        const PRECISION: Duration = Duration::from_micros(8);
        let (api, started) = (self.primary.api, Instant::now());
        // SAFETY: neither is ever destroyed.
        unsafe { call!(api.cuEventRecord(event, self.stream)) }.ok()?;
        let mut not_yet = started;
        while not_yet - started < PATIENCE {
            let asked = Instant::now();
            if is_reached(api, event).ok()? {
                let window = not_yet.elapsed();
                return (window < PRECISION).then(|| not_yet + window / 2);
            }
            not_yet = asked;
        }
        None
    }

    fn seconds(&self, from: Handle, to: Handle) -> Option<f64> {
        let api = self.primary.api;
        // SAFETY: events are never destroyed.
        let milliseconds: f32 = unsafe { get!(api.cuEventElapsedTime(from, to)) }.ok()?;
        Some(f64::from(milliseconds) / 1000.0)
    }
}
