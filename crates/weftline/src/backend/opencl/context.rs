//! Contexts, made when a device is first used.

use std::ptr::null_mut;
use std::sync::Arc;

use opencl_sys::*;
use parking_lot::Mutex;

use super::api::{Api, ClResult, Handle, Id, Object, create};
use super::svm::Allocations;
use super::widening::Histories;

/// Devices of one platform that share a context.
pub(super) struct Family {
    pub number: usize,
    platform: Id,
    devices: Vec<Id>,
    context: Mutex<Option<Arc<Context>>>,
}

pub(super) struct Context {
    pub svm: Allocations,
    pub histories: Histories,
    object: Object,
}

/// What a device has once it is in use.
pub(super) struct Session {
    /// For the back end's own short commands, which must not wait behind a lane's.
    pub queue: Object,
    pub context: Arc<Context>,
}

impl Family {
    pub fn new(number: usize, platform: Id, devices: Vec<Id>) -> Self {
        Self { number, platform, devices, context: Mutex::new(None) }
    }

    /// A failure is not remembered: the device may only be full for now.
    pub fn context(&self, api: &'static Api) -> ClResult<Arc<Context>> {
        let mut slot = self.context.lock();
        if let Some(context) = &*slot {
            return Ok(context.clone());
        }
        let properties = [CL_CONTEXT_PLATFORM, self.platform.0 as isize, 0];
        let devices: Vec<Handle> = self.devices.iter().map(|id| id.0).collect();
        // SAFETY: the properties end in 0, and the devices are that platform's.
        let object = unsafe {
            create!(
                api.clCreateContext(
                    properties.as_ptr(),
                    devices.len() as u32,
                    devices.as_ptr(),
                    null_mut(),
                    null_mut()
                ),
                clReleaseContext
            )
        }?;
        Ok(slot
            .insert(Arc::new(Context {
                svm: Allocations::new(api, Id(object.raw())),
                histories: Histories::default(),
                object,
            }))
            .clone())
    }
}

impl Context {
    pub fn raw(&self) -> Handle {
        self.object.raw()
    }

    pub fn new_queue(&self, api: &Api, device: Id, timed: bool) -> ClResult<Object> {
        let properties = if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        // SAFETY: the device is one of this context's.
        unsafe { create!(api.clCreateCommandQueue(self.raw(), device.0, properties), clReleaseCommandQueue) }
    }

    pub fn new_buffer(&self, api: &Api, flags: u64, bytes: usize) -> ClResult<Object> {
        // SAFETY: no host memory is given, and the driver refuses flags that need some.
        unsafe { create!(api.clCreateBuffer(self.raw(), flags, bytes, null_mut()), clReleaseMemObject) }
    }
}
