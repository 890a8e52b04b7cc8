//! What a native task is given of its lane.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::null_mut;

use super::api::Handle;
use super::device::Device;
use crate::backend::{NativeLane, Region};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct NativeTask<'a> {
    pub queue: Handle,
    pub device: &'a Device,
    pub regions: &'a [Region],
    pub locals: &'a mut Vec<Box<dyn Any + Send>>,
}

impl NativeLane for NativeTask<'_> {
    fn queue(&self) -> *mut c_void {
        self.queue
    }

    fn address(&self, index: usize) -> Option<u64> {
        self.regions.get(index).filter(|_| self.device.facts.uses_svm()).map(|region| region.address() as u64)
    }

    fn opencl_buffer(&mut self, index: usize) -> Result<(*mut c_void, usize)> {
        let count = self.regions.len();
        let Some(region) = self.regions.get(index) else {
            return Err(Error::new(ErrorKind::InvalidArgument, format!("no range {index}: the task has {count}")));
        };
        match region.len {
            0 => Ok((null_mut(), region.offset)),
            // SAFETY: the region is allocated for as long as its command is being sent.
            _ => unsafe { self.device.buffer_of(region) },
        }
    }

    fn locals(&mut self) -> &mut Vec<Box<dyn Any + Send>> {
        self.locals
    }
}
