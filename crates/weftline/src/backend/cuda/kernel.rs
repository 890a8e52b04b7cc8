//! One kernel of a loaded module.

use std::sync::Arc;

use weftline_launch::Limits;

use super::api::{Api, Handle, call, get};
use super::constants::{
    INVALID_VALUE, KERNEL_MAX_THREADS, MAX_DYNAMIC_SHARED_BYTES, REQUIRED_CLUSTER_WIDTH, STATIC_SHARED_BYTES, SUCCESS,
};
use crate::backend::{Function, Module};
use crate::error::{Error, ErrorKind, Result};

/// A [`Function`] holds it in an `Arc`, and so does each graph that names it.
pub(super) struct Kernel {
    pub function: Handle,
    /// The sizes of its parameters, if the driver or the PTX tells.
    pub sizes: Option<Vec<usize>>,
    /// A graph's node keeps its cluster shape when it is given another function.
    pub has_clusters: bool,
    _module: Arc<dyn Module>,
}

impl Kernel {
    /// Makes a function of `module` ready to launch, and narrows the device's `limits` to its own.
    ///
    /// # Safety
    /// The function is that module's, and its context is current.
    pub unsafe fn load(api: &Api, function: Handle, module: Arc<dyn Module>, limits: &mut Limits) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(api.cuFuncLoad(function))?;
            let attribute = |name| get!(api.cuFuncGetAttribute(name, function)).map(|value: i32| value as usize);
            limits.max_group_items = attribute(KERNEL_MAX_THREADS)?;
            limits.static_local_bytes = attribute(STATIC_SHARED_BYTES)? as u64;
            let has_clusters = attribute(REQUIRED_CLUSTER_WIDTH).is_ok_and(|width| width > 0);
            // Without this, a launch may have only 48 KiB. It is a bound, and costs a launch that uses less nothing.
            let dynamic = limits.local_bytes.saturating_sub(limits.static_local_bytes);
            call!(api.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, dynamic as i32))?;
            Ok(Self { function, sizes: parameter_sizes(api, function), has_clusters, _module: module })
        }
    }

    #[inline]
    pub fn of(function: &Function) -> Result<&Arc<Self>> {
        function.native.downcast_ref().ok_or_else(|| Error::new(ErrorKind::Unsupported, "this is not a CUDA kernel"))
    }
}

/// The driver gives no count, only a refusal past the last.
///
/// # Safety
/// The function is loaded.
unsafe fn parameter_sizes(api: &Api, function: Handle) -> Option<Vec<usize>> {
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the caller's promise.
        match unsafe { api.cuFuncGetParamInfo(function, sizes.len(), &mut offset, &mut size) } {
            SUCCESS => sizes.push(size),
            INVALID_VALUE => return Some(sizes),
            _ => return None,
        }
    }
}
