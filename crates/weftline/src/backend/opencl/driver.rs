//! One OpenCL device as a [`Driver`].

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use super::device::Device;
use super::lane::OpenClLane;
use super::program;
use crate::backend::cache::DiskCache;
use crate::backend::{Allocation, Description, Driver, Function, Lane, Marker, Source};
use crate::error::Result;

pub(super) struct OpenClDriver(pub Arc<Device>);

impl Driver for OpenClDriver {
    fn description(&self) -> &Description {
        &self.0.description
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        self.0.allocate(bytes)
    }

    unsafe fn free(&self, allocation: Allocation) {
        // SAFETY: the caller's promise.
        unsafe { self.0.free(allocation) }
    }

    fn allocate_host(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.0.allocate_host(bytes)
    }

    unsafe fn free_host(&self, memory: NonNull<u8>) {
        // SAFETY: the caller's promise.
        unsafe { self.0.free_host(memory) }
    }

    fn fingerprint(&self, source: &Source) -> Option<u128> {
        program::fingerprint(&self.0, source)
    }

    fn build(&self, source: &Source, cache: &DiskCache) -> Result<Function> {
        program::build(&self.0, source, cache)
    }

    fn new_lane(&self, timed: bool) -> Result<Box<dyn Lane>> {
        Ok(Box::new(OpenClLane::new(self.0.clone(), Box::new(Self(self.0.clone())), timed)?))
    }

    unsafe fn is_reached(&self, marker: Marker) -> Result<bool> {
        self.0.markers.is_reached(marker).inspect(|is_reached| {
            if *is_reached {
                self.0.flush_printed()
            }
        })
    }

    unsafe fn wait(&self, marker: Marker) -> Result<()> {
        self.0.markers.wait(marker).inspect(|()| self.0.flush_printed())
    }

    unsafe fn times(&self, marker: Marker) -> Option<Range<Instant>> {
        self.0.markers.times(marker)
    }

    unsafe fn release(&self, marker: Marker) {
        // SAFETY: the caller's promise.
        unsafe { self.0.markers.release(marker) }
    }
}
