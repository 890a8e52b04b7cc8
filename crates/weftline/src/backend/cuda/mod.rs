//! The CUDA back end, on the driver API and NVRTC of CUDA 12 and later.
//!
//! Each device works in its primary context, which it shares with the CUDA runtime and so with libraries such as
//! cuBLAS. An allocation is a device address.

mod api;
mod batch;
mod binary;
mod clock;
mod compile;
mod constants;
mod context;
mod copy;
mod device;
mod faults;
mod graph;
mod kernel;
mod lane;
mod launch;
mod markers;
mod memory;
mod module;
mod names;
mod nvrtc;
mod peers;
mod ptx;
mod retired;
mod signature;
mod standard;

#[cfg(test)]
mod compile_tests;
#[cfg(test)]
mod disguised_tests;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::api::{Api, call};
use self::device::{CudaDriver, DIALECT};
use super::unusable::Unusable;
use super::{Backend, Driver};

const OLDEST_DRIVER: i32 = 12_000;

/// The devices of this machine, or a sentence that says why there are none.
pub(crate) fn discover() -> Result<Vec<Arc<dyn Driver>>, String> {
    devices(Api::get()?)
}

fn devices(api: &'static Api) -> Result<Vec<Arc<dyn Driver>>, String> {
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
    if count == 0 {
        return Err("the CUDA driver found no device".into());
    }
    let described: Vec<_> = (0..count).map(|ordinal| CudaDriver::new(api, ordinal, version)).collect();
    if let [Err(error), ..] = &described[..]
        && described.iter().all(Result::is_err)
    {
        return Err(format!("the CUDA driver could not describe its devices ({error})"));
    }
    let driver = |described| -> Arc<dyn Driver> {
        match described {
            Ok(driver) => Arc::new(driver),
            Err(error) => Arc::new(Unusable::new(Backend::Cuda, &DIALECT, &error)),
        }
    };
    Ok(described.into_iter().map(driver).collect())
}
