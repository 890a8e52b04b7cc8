//! What a native task is given of its lane.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::null_mut;

use super::api::Handle;
use super::buffers;
use super::context::Context;
use super::device::Device;
use super::facts::Memory;
use crate::backend::{NativeLane, Region};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct NativeTask<'a> {
    pub queue: Handle,
    pub device: &'a Device,
    pub context: &'a Context,
    pub regions: &'a [Region],
    pub locals: &'a mut Vec<Box<dyn Any + Send>>,
}

impl NativeLane for NativeTask<'_> {
    fn queue(&self) -> *mut c_void {
        self.queue
    }

    fn address(&self, index: usize) -> Option<u64> {
        let uses_svm = self.device.facts.memory != Memory::Buffers;
        self.regions.get(index).filter(|_| uses_svm).map(|region| region.address() as u64)
    }

    fn opencl_buffer(&mut self, index: usize) -> Result<(*mut c_void, usize)> {
        let count = self.regions.len();
        let Some(region) = self.regions.get(index) else {
            return Err(Error::new(ErrorKind::InvalidArgument, format!("no range {index}: the task has {count}")));
        };
        let (buffer, start) = match self.device.facts.memory {
            _ if region.len == 0 => (null_mut(), 0),
            // SAFETY: the region is allocated for as long as its command is being sent.
            Memory::Buffers => (unsafe { buffers::handle(region) }, 0),
            _ => self.context.svm.alias(region.allocation).map_err(|failure| self.device.error(failure))?,
        };
        Ok((buffer, start + region.offset))
    }

    fn locals(&mut self) -> &mut Vec<Box<dyn Any + Send>> {
        self.locals
    }
}
