//! The CUDA back end, on the driver API and NVRTC of CUDA 12 and later.
//!
//! Each device works in its primary context, which it shares with the CUDA runtime and so with libraries such as
//! cuBLAS. An allocation is a device address.

mod api;
mod batch;
mod clock;
mod context;
mod copy;
mod device;
mod faults;
mod graph;
mod lane;
mod launch;
mod markers;
mod memory;
mod module;
mod nvrtc;
mod peers;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::api::{Api, call};
use self::device::CudaDriver;
use super::Driver;

const OLDEST_DRIVER: i32 = 12_000;

/// The devices of this machine, or a sentence that says why there are none.
pub(crate) fn discover() -> Result<Vec<Arc<dyn Driver>>, String> {
    let api = Api::get()?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: each call is given a place for its answer.
    unsafe {
        call!(api.cuInit(0))
            .and_then(|()| call!(api.cuDriverGetVersion(&mut version)))
            .and_then(|()| call!(api.cuDeviceGetCount(&mut count)))
            .map_err(|error| format!("the CUDA driver found no device ({error})"))?;
    }
    if version < OLDEST_DRIVER {
        return Err(format!("the driver is for CUDA {}, and 12 is needed", version / 1000));
    }
    let drivers = (0..count).map(|ordinal| Ok(Arc::new(CudaDriver::new(api, ordinal, version)?) as Arc<dyn Driver>));
    match drivers.collect::<crate::Result<Vec<_>>>() {
        Ok(drivers) if drivers.is_empty() => Err("the CUDA driver found no device".into()),
        Ok(drivers) => Ok(drivers),
        Err(error) => Err(format!("the CUDA driver could not describe its devices ({error})")),
    }
}
