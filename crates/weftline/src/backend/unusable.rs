//! A stand-in for a device that its driver lists but cannot describe, so that the devices after it keep their numbers.

use std::ops::Range;
use std::time::Instant;

use super::cache::DiskCache;
use super::{Allocation, Backend, Description, Dialect, Driver, Function, Lane, Marker, Source, host};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Unusable {
    description: Description,
    cause: Error,
}

impl Unusable {
    pub fn new(backend: Backend, dialect: &'static Dialect, cause: &Error) -> Self {
        let description = Description {
            backend,
            dialect,
            name: format!("unusable device ({cause})"),
            platform: backend.to_string(),
            version: String::new(),
            is_cpu: false,
            compute_lanes: 1,
            lane_depth: 1,
            // It has no cores and no memory.
            ..host::description(0, 0)
        };
        Self { description, cause: Error::new(ErrorKind::DeviceLost, cause.to_string()) }
    }
}

impl Driver for Unusable {
    fn description(&self) -> &Description {
        &self.description
    }

    fn is_usable(&self) -> bool {
        false
    }

    fn allocate(&self, _: usize) -> Result<Allocation> {
        Err(self.cause.clone())
    }

    unsafe fn free(&self, _: Allocation) {}

    fn build(&self, _: &Source, _: &DiskCache) -> Result<Function> {
        Err(self.cause.clone())
    }

    fn new_lane(&self, _: bool) -> Result<Box<dyn Lane>> {
        Err(self.cause.clone())
    }

    unsafe fn is_reached(&self, _: Marker) -> Result<bool> {
        Err(self.cause.clone())
    }

    unsafe fn wait(&self, _: Marker) -> Result<()> {
        Err(self.cause.clone())
    }

    unsafe fn times(&self, _: Marker) -> Option<Range<Instant>> {
        None
    }

    unsafe fn release(&self, _: Marker) {}
}
