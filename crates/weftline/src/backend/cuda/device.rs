//! One CUDA device as a [`Driver`].

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weftline_launch::Limits;

use super::api::{Api, call, get};
use super::constants::{
    CAPABILITY_MAJOR, CAPABILITY_MINOR, CLOCK_KHZ, COMPUTE_MODE, HAS_COOPERATIVE_LAUNCH, HAS_MEMORY_POOLS, MAX_BLOCK_X,
    MAX_GRID_X, MAX_SHARED_BYTES, MAX_SHARED_BYTES_ON_REQUEST, MAX_THREADS, MULTIPROCESSORS, REGISTER_PORTABLE,
};
use super::context::{Context, Current};
use super::kernel::Kernel;
use super::lane::CudaLane;
use super::module::Site;
use super::nvrtc::Target;
use super::{markers, module};
use crate::backend::cache::DiskCache;
use crate::backend::symbols::from_c;
use crate::backend::{
    Allocation, Backend, Description, Dialect, Driver, Format, Function, HostMemory, Interop, Lane, Marker, Source,
};
use crate::error::{Error, ErrorKind, Result};

pub(super) const DIALECT: Dialect = Dialect {
    modules: &[Format::CudaBinary, Format::Ptx],
    source: Format::Cuda,
    needs_group: true,
    local_takes_parameter: false,
    has_grid_offset: false,
    is_strict: false,
};

pub(super) struct CudaDriver {
    api: &'static Api,
    device: i32,
    description: Description,
    target: Target,
    has_pools: bool,
    has_cooperative_launch: bool,
    context: OnceLock<&'static Context>,
    making_context: Mutex<()>,
}

impl CudaDriver {
    pub fn new(api: &'static Api, ordinal: i32, driver_version: i32) -> Result<Self> {
        let mut name = [0; 256];
        // SAFETY: the driver checks the ordinal, and the name has the room given.
        let (device, bytes): (i32, usize) = unsafe {
            let device = get!(api.cuDeviceGet(ordinal))?;
            call!(api.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device))?;
            (device, get!(api.cuDeviceTotalMem_v2(device))?)
        };
        // SAFETY: the driver gave this device.
        let attribute = |name| unsafe { get!(api.cuDeviceGetAttribute(name, device)) }.map(|value: i32| value as usize);
        let dimensions = |x| Ok::<_, Error>([attribute(x)?, attribute(x + 1)?, attribute(x + 2)?]);

        let mut limits = Limits::default();
        limits.max_group_items = attribute(MAX_THREADS)?;
        limits.max_group = dimensions(MAX_BLOCK_X)?;
        limits.max_groups = dimensions(MAX_GRID_X)?;
        limits.local_bytes = attribute(MAX_SHARED_BYTES)?.max(attribute(MAX_SHARED_BYTES_ON_REQUEST)?) as u64;
        let (major, minor) = (attribute(CAPABILITY_MAJOR)?, attribute(CAPABILITY_MINOR)?);
        let description = Description {
            backend: Backend::Cuda,
            dialect: &DIALECT,
            name: from_c(&name),
            platform: "CUDA".into(),
            version: format!("CUDA {}.{}, sm_{major}{minor}", driver_version / 1000, driver_version % 1000 / 10),
            is_cpu: false,
            speed: (attribute(MULTIPROCESSORS)? * attribute(CLOCK_KHZ)? / 1000) as u64,
            compute_units: attribute(MULTIPROCESSORS)? as u32,
            has_f64: true,
            has_int64_atomics: true,
            rounds_f32_divide_sqrt: true,
            misfolds_math: false,
            limits,
            interop: Interop::Streams,
            realigns_ranges: false,
            memory_bytes: bytes as u64,
            max_allocation: bytes as u64,
            compute_lanes: 8,
            lane_depth: 512,
            batches: true,
            family: Some(0),
            host_memory: HostMemory::Pinnable,
        };
        Ok(Self {
            api,
            device,
            description,
            has_cooperative_launch: attribute(HAS_COOPERATIVE_LAUNCH)? != 0,
            target: Target { architecture: (major * 10 + minor) as i32, driver_version },
            has_pools: attribute(HAS_MEMORY_POOLS)? != 0,
            context: OnceLock::new(),
            making_context: Mutex::new(()),
        })
    }

    #[inline]
    fn enter(&self) -> Result<(&'static Context, Current)> {
        let context = self.context.get().map_or_else(|| self.make_context(), |context| Ok(*context))?;
        Ok((context, context.primary.enter()?))
    }

    /// The driver writes what kernels have printed in calls that wait, and not in those that only ask. The marker has
    /// been reached, so this one returns at once.
    #[inline]
    fn flush_printed(&self, context: &Context, marker: Marker) -> Result<()> {
        let api = self.api;
        if context.prints.load(Relaxed) {
            // SAFETY: events are never destroyed.
            unsafe { call!(api.cuEventSynchronize(markers::events(marker).1)) }.map_err(markers::lost)?;
        }
        Ok(())
    }

    /// A failure is not remembered: the device may only be full for now.
    #[cold]
    fn make_context(&self) -> Result<&'static Context> {
        let _alone = self.making_context.lock();
        if let Some(context) = self.context.get() {
            return Ok(context);
        }
        let context = Context::new(self.api, self.device, self.has_pools)?;
        Ok(self.context.get_or_init(|| Box::leak(Box::new(context))))
    }
}

impl Driver for CudaDriver {
    fn description(&self) -> &Description {
        &self.description
    }

    /// In the default compute mode any process may have a context. In the others only trying tells.
    fn is_usable(&self) -> bool {
        let api = self.api;
        // SAFETY: the driver gave this device.
        let mode: Result<i32> = unsafe { get!(api.cuDeviceGetAttribute(COMPUTE_MODE, self.device)) };
        matches!(mode, Ok(0)) || self.enter().is_ok()
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        // The pool would map all that the device has before it gave up.
        if bytes as u64 > self.description.memory_bytes {
            let limit = self.description.memory_bytes;
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("allocating {bytes} bytes: the device has {limit}"),
            ));
        }
        let (context, _current) = self.enter()?;
        context
            .memory
            .allocate(bytes)
            .map(Allocation)
            .map_err(|error| error.about(format_args!("allocating {bytes} bytes")))
    }

    unsafe fn free(&self, allocation: Allocation) {
        if let Ok((context, _current)) = self.enter() {
            // SAFETY: the caller's promise.
            unsafe { context.memory.free(allocation.0) };
        }
    }

    unsafe fn pin(&self, memory: NonNull<u8>, bytes: usize) -> Result<()> {
        let (api, _current) = (self.api, self.enter()?);
        // SAFETY: the caller keeps the memory until `unpin`.
        unsafe { call!(api.cuMemHostRegister_v2(memory.as_ptr(), bytes, REGISTER_PORTABLE)) }
    }

    unsafe fn unpin(&self, memory: NonNull<u8>) {
        if let Ok(_current) = self.enter() {
            // SAFETY: the caller's promise. Only a lost device refuses.
            unsafe { self.api.cuMemHostUnregister(memory.as_ptr()) };
        }
    }

    fn build(&self, source: &Source, cache: &DiskCache) -> Result<Function> {
        let (context, _current) = self.enter()?;
        module::build(&Site { context, target: self.target, limits: self.description.limits.clone() }, source, cache)
    }

    fn fingerprint(&self, source: &Source) -> Option<u128> {
        module::fingerprint(self.target, source)
    }

    fn resident_groups(&self, function: &Function, items: usize, local_bytes: u64) -> Result<usize> {
        if !self.has_cooperative_launch {
            return Err(Error::new(ErrorKind::Unsupported, "this device has no cooperative launches"));
        }
        let (api, function, _current) = (self.api, Kernel::of(function)?.function, self.enter()?);
        // SAFETY: the function is loaded.
        let each: i32 = unsafe {
            get!(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, items as i32, local_bytes as usize))
        }?;
        Ok(each as usize * self.description.compute_units as usize)
    }

    fn new_lane(&self, _timed: bool) -> Result<Box<dyn Lane>> {
        let (context, _current) = self.enter()?;
        Ok(Box::new(CudaLane::new(context)?))
    }

    unsafe fn is_reached(&self, marker: Marker) -> Result<bool> {
        let (context, _current) = self.enter()?;
        let is_reached = markers::is_reached(self.api, markers::events(marker).1)?;
        if is_reached {
            self.flush_printed(context, marker)?;
        }
        Ok(is_reached)
    }

    unsafe fn wait(&self, marker: Marker) -> Result<()> {
        let (context, _current) = self.enter()?;
        markers::wait(self.api, markers::events(marker).1)?;
        self.flush_printed(context, marker)
    }

    unsafe fn times(&self, marker: Marker) -> Option<Range<Instant>> {
        let ((context, _current), (start, end)) = (self.enter().ok()?, markers::events(marker));
        context.clock.between(start?, end)
    }

    unsafe fn duration(&self, marker: Marker) -> Option<Duration> {
        let ((context, _current), (start, end)) = (self.enter().ok()?, markers::events(marker));
        context.clock.duration(start?, end)
    }

    unsafe fn mark_stream(&self, stream: usize) -> Result<Marker> {
        let (api, (context, _current)) = (self.api, self.enter()?);
        let marker = context.events.take(api, crate::backend::Mark::Done)?;
        // SAFETY: the caller vouches for the stream, and events are never destroyed.
        let recorded = unsafe { call!(api.cuEventRecord(markers::events(marker).1, super::api::Handle(stream))) };
        recorded.map(|()| marker).inspect_err(|_| context.events.give_back(marker))
    }

    unsafe fn hold_stream(&self, stream: usize, marker: Marker) -> Result<()> {
        let (api, _current) = (self.api, self.enter()?);
        // SAFETY: as above.
        unsafe { call!(api.cuStreamWaitEvent(super::api::Handle(stream), markers::events(marker).1, 0)) }
    }

    fn wait_for_all_streams(&self) -> Result<()> {
        let (api, _current) = (self.api, self.enter()?);
        // SAFETY: the context is current.
        unsafe { call!(api.cuCtxSynchronize()) }
    }

    unsafe fn release(&self, marker: Marker) {
        if let Some(context) = self.context.get() {
            context.events.give_back(marker);
        }
    }
}
