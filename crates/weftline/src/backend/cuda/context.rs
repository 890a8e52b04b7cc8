//! A device's primary context, and everything that lives as long as it does.

use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::api::{Api, Handle, call, get};
use super::clock::Clock;
use super::constants::{CAPTURE_MODE_RELAXED, NON_BLOCKING, SUCCESS};
use super::faults::ContextFaults;
use super::markers::Events;
use super::memory::Memory;
use super::peers::Peers;
use super::retired::Retired;
use crate::error::Result;

/// Never released: a device is found once, and the driver ends the context with the process.
pub(super) struct Context {
    pub primary: Primary,
    pub memory: Memory,
    pub peers: Peers,
    pub events: Events,
    pub faults: ContextFaults,
    pub clock: Clock,
    pub retired: Retired,
    /// Whether a module that calls `printf` has ever been loaded.
    pub prints: AtomicBool,
    /// Those of the live lanes.
    pub streams: Mutex<Vec<Handle>>,
}

impl Context {
    pub fn new(api: &'static Api, device: i32, has_pools: bool) -> Result<Self> {
        // SAFETY: the driver gave this device.
        let handle = unsafe { get!(api.cuDevicePrimaryCtxRetain(device)) }?;
        let primary = Primary { api, handle, device };
        let _current = primary.enter()?;
        Ok(Self {
            memory: Memory::new(primary, has_pools)?,
            peers: Peers::default(),
            events: Events::default(),
            faults: ContextFaults::default(),
            clock: Clock::new(primary)?,
            retired: Retired::default(),
            prints: AtomicBool::new(false),
            streams: Mutex::default(),
            primary,
        })
    }

    /// It must be current.
    pub fn unload_retired(&self) {
        self.retired.unload(self.primary.api, &self.streams);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Primary {
    pub api: &'static Api,
    pub handle: Handle,
    pub device: i32,
}

/// While this lives, the context is current on this thread. Afterwards the user's own is again.
///
/// Its capture mode is relaxed meanwhile. By default, while any thread captures a stream of its own, a call such as
/// `cuEventQuery` fails and spoils that capture.
pub(super) struct Current {
    api: &'static Api,
    is_pushed: bool,
    users_capture_mode: Option<u32>,
    on_this_thread: PhantomData<*const ()>,
}

impl Primary {
    /// The driver is asked every time, because the user's code may change the current context between calls.
    #[inline]
    pub fn enter(&self) -> Result<Current> {
        let api = self.api;
        // SAFETY: the context is retained for good.
        let is_pushed = unsafe {
            match get!(api.cuCtxGetCurrent())? {
                current if current == self.handle => false,
                // The CUDA runtime would give such a thread this very context, so it may as well stay.
                Handle::NULL if self.device == 0 => call!(api.cuCtxSetCurrent(self.handle)).map(|()| false)?,
                _ => call!(api.cuCtxPushCurrent_v2(self.handle)).map(|()| true)?,
            }
        };
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: the driver swaps the value with the thread's own.
        let is_relaxed = unsafe { api.cuThreadExchangeStreamCaptureMode(&mut mode) } == SUCCESS;
        Ok(Current { api, is_pushed, users_capture_mode: is_relaxed.then_some(mode), on_this_thread: PhantomData })
    }

    /// A stream that does not wait for the default stream. The context must be current.
    pub fn new_stream(&self, purpose: Purpose) -> Result<Handle> {
        // Lower is more urgent, and the driver clamps it to what the device has.
        let priority = if purpose == Purpose::Lane { 0 } else { -100 };
        let api = self.api;
        // SAFETY: the driver checks its arguments.
        unsafe { get!(api.cuStreamCreateWithPriority(NON_BLOCKING, priority)) }
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Purpose {
    Lane,
    /// The back end's own short requests, which must not wait behind a lane's work.
    Service,
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if let Some(mode) = &mut self.users_capture_mode {
            // SAFETY: the driver gave this mode, on this thread.
            unsafe { self.api.cuThreadExchangeStreamCaptureMode(mode) };
        }
        if self.is_pushed {
            let mut popped = Handle::NULL;
            // SAFETY: this thread pushed the context.
            unsafe { self.api.cuCtxPopCurrent_v2(&mut popped) };
        }
    }
}
