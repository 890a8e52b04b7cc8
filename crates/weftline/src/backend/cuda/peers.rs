//! Copies from another device's memory.

use parking_lot::Mutex;

use super::api::{Handle, Location, PoolAccess, call, get};
use super::constants::{ACCESS_READ_WRITE, POINTER_DEVICE_ORDINAL, POINTER_POOL};
use super::context::Primary;
use crate::error::Result;

/// The ordinal and the primary context of each device that this one has copied from.
#[derive(Default)]
pub(super) struct Peers(Mutex<Vec<(i32, Handle)>>);

impl Peers {
    /// The contexts are named, because a pool's memory has none for `cuMemcpyAsync` to infer. That call refuses the copy
    /// between devices that cannot reach each other; this one goes through the host.
    ///
    /// # Safety
    /// As for [`Lane::enqueue`](crate::backend::Lane::enqueue), and the stream's context is `own`, which is current.
    pub unsafe fn copy(&self, own: Primary, stream: Handle, from: usize, to: usize, len: usize) -> Result<()> {
        let (api, source) = (own.api, self.context_of(own, from)?);
        // SAFETY: the caller's promise, and each address goes with the context of its device.
        unsafe { call!(api.cuMemcpyPeerAsync(to, own.handle, from, source, len, stream)) }
    }

    pub fn context_of(&self, own: Primary, address: usize) -> Result<Handle> {
        let (api, mut ordinal) = (own.api, 0i32);
        // SAFETY: the attribute is an `int`, and the driver checks the address.
        unsafe { call!(api.cuPointerGetAttribute((&raw mut ordinal).cast(), POINTER_DEVICE_ORDINAL, address)) }?;
        let mut peers = self.0.lock();
        if let Some((_, context)) = peers.iter().find(|(known, _)| *known == ordinal) {
            return Ok(*context);
        }
        // SAFETY: the driver checks the ordinal.
        let device = unsafe { get!(api.cuDeviceGet(ordinal)) }?;
        // SAFETY: the driver gave this device.
        let context = unsafe { get!(api.cuDevicePrimaryCtxRetain(device)) }?;
        if device != own.device {
            open_pool(own, device, address);
        }
        peers.push((ordinal, context));
        Ok(context)
    }
}

/// Lets `own` read directly from the pool that holds `address`, if the hardware can. A refusal costs only speed.
fn open_pool(own: Primary, peer: i32, address: usize) {
    let (api, mut pool) = (own.api, Handle::NULL);
    // SAFETY: the attribute is a handle, which a query that fails leaves null, and the list has its one element.
    unsafe {
        api.cuPointerGetAttribute((&raw mut pool).cast(), POINTER_POOL, address);
        if pool != Handle::NULL && matches!(get!(api.cuDeviceCanAccessPeer(own.device, peer)), Ok(1)) {
            let access = PoolAccess { location: Location::device(own.device), flags: ACCESS_READ_WRITE };
            api.cuMemPoolSetAccess(pool, &access, 1);
        }
    }
}
