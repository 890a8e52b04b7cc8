//! OpenCL 1.2: in-order queues, and no event that nobody waits for.

use std::ffi::{CString, c_char, c_void};
use std::ptr::{self, null, null_mut};

use anyhow::{Context, Result, bail};

use super::library::{call, check, library};
use super::{Argument, Cleanup, Driver, Event, Function, HostCode, Launch, Memory, Pinned, Source, Stream};

const DEVICE_TYPE_ALL: u64 = 0xffff_ffff;
const DEVICE_AVAILABLE: u32 = 0x1027;
const DEVICE_VERSION: u32 = 0x102F;
const CONTEXT_PLATFORM: usize = 0x1084;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const MEM_READ_WRITE: u64 = 1;
const MEM_ALLOC_HOST_PTR: u64 = 1 << 4;
const MAP_READ_WRITE: u64 = 3;

library! {
    Api from super::library::OPENCL;
    fn clGetPlatformIDs(u32, *mut usize, *mut u32) -> i32;
    fn clGetDeviceIDs(usize, u64, u32, *mut usize, *mut u32) -> i32;
    fn clGetDeviceInfo(usize, u32, usize, *mut u8, *mut usize) -> i32;
    fn clCreateContext(*const usize, u32, *const usize, *const c_void, *const c_void, *mut i32) -> usize;
    fn clReleaseContext(usize) -> i32;
    fn clCreateCommandQueue(usize, usize, u64, *mut i32) -> usize;
    fn clReleaseCommandQueue(usize) -> i32;
    fn clCreateBuffer(usize, u64, usize, *mut c_void, *mut i32) -> usize;
    fn clReleaseMemObject(usize) -> i32;
    fn clCreateProgramWithSource(usize, u32, *const *const u8, *const usize, *mut i32) -> usize;
    fn clBuildProgram(usize, u32, *const usize, *const c_char, *const c_void, *const c_void) -> i32;
    fn clGetProgramBuildInfo(usize, usize, u32, usize, *mut u8, *mut usize) -> i32;
    fn clReleaseProgram(usize) -> i32;
    fn clCreateKernel(usize, *const c_char, *mut i32) -> usize;
    fn clSetKernelArg(usize, u32, usize, *const c_void) -> i32;
    fn clReleaseKernel(usize) -> i32;
    fn clEnqueueNDRangeKernel(
        usize, usize, u32, *const usize, *const usize, *const usize, u32, *const usize, *mut usize,
    ) -> i32;
    fn clEnqueueWriteBuffer(usize, usize, u32, usize, usize, usize, u32, *const usize, *mut usize) -> i32;
    fn clEnqueueReadBuffer(usize, usize, u32, usize, usize, usize, u32, *const usize, *mut usize) -> i32;
    fn clEnqueueMapBuffer(usize, usize, u32, u64, usize, usize, u32, *const usize, *mut usize, *mut i32) -> usize;
    fn clEnqueueUnmapMemObject(usize, usize, usize, u32, *const usize, *mut usize) -> i32;
    fn clEnqueueMarkerWithWaitList(usize, u32, *const usize, *mut usize) -> i32;
    fn clEnqueueBarrierWithWaitList(usize, u32, *const usize, *mut usize) -> i32;
    fn clWaitForEvents(u32, *const usize) -> i32;
    fn clReleaseEvent(usize) -> i32;
    fn clFlush(usize) -> i32;
    fn clFinish(usize) -> i32;
}

/// Calls a function that returns an object and reports its status through a last parameter.
macro_rules! create {
    ($api:expr, $name:ident($($argument:expr),*)) => {{
        let mut status = 0;
        let handle = ($api.$name)($($argument,)* &mut status);
        check(status, stringify!($name)).map(|()| handle)
    }};
}

/// Asks for a count and then for the handles. A failure, which is how OpenCL says "none", gives none.
fn list(get: impl Fn(u32, *mut usize, *mut u32) -> i32) -> Vec<usize> {
    let mut count = 0;
    get(0, null_mut(), &mut count);
    let mut handles = vec![0; count as usize];
    if get(count, handles.as_mut_ptr(), null_mut()) == 0 { handles } else { Vec::new() }
}

/// Whether weftline counts a device that gives these answers. Both sides must mean the same one by an ordinal.
fn is_counted(info: impl Fn(u32) -> Vec<u8>) -> bool {
    let version = info(DEVICE_VERSION);
    let is_too_old = [b"OpenCL 1.0", b"OpenCL 1.1"].iter().any(|old| version.starts_with(*old));
    !is_too_old && info(DEVICE_AVAILABLE).iter().any(|byte| *byte != 0)
}

pub struct OpenCl {
    api: Api,
    device: usize,
    context: usize,
    streams: Vec<Stream>,
    /// The marker that each [`Event`] now stands for.
    markers: Vec<Option<usize>>,
    cleanup: Cleanup,
}

impl OpenCl {
    pub fn open(ordinal: usize) -> Result<Self> {
        let (api, mut cleanup) = (Api::load()?, Cleanup::default());
        // SAFETY: each query is given the room that it is told of, and the context is released last.
        unsafe {
            let info = |device, name| {
                let mut answer = vec![0; 1024];
                (api.clGetDeviceInfo)(device, name, answer.len(), answer.as_mut_ptr(), null_mut());
                answer
            };
            let devices_of = |platform| {
                let devices =
                    list(|room, out, count| (api.clGetDeviceIDs)(platform, DEVICE_TYPE_ALL, room, out, count));
                let counted = devices.into_iter().filter(|device| is_counted(|name| info(*device, name)));
                counted.map(move |device| (platform, device))
            };
            let platforms = list(|room, out, count| (api.clGetPlatformIDs)(room, out, count));
            let (platform, device) =
                platforms.into_iter().flat_map(devices_of).nth(ordinal).context("no such device")?;
            let properties = [CONTEXT_PLATFORM, platform, 0];
            let context = create!(api, clCreateContext(properties.as_ptr(), 1, &device, null(), null()))?;
            cleanup.push(move || (api.clReleaseContext)(context));
            Ok(Self { api, device, context, streams: Vec::new(), markers: Vec::new(), cleanup })
        }
    }

    /// # Safety
    /// `release` takes this handle, and nothing else releases it.
    unsafe fn own(&mut self, handle: usize, release: unsafe extern "C" fn(usize) -> i32) -> usize {
        // SAFETY: this runs once, after the queues have drained.
        self.cleanup.push(move || unsafe { release(handle) });
        handle
    }

    fn buffer(&mut self, flags: u64, bytes: usize) -> Result<usize> {
        // SAFETY: the two calls are a pair.
        unsafe {
            let buffer = create!(self.api, clCreateBuffer(self.context, flags, bytes, null_mut()))?;
            Ok(self.own(buffer, self.api.clReleaseMemObject))
        }
    }

    fn marker(&self, event: Event) -> Result<usize> {
        self.markers[event.0].context("the event was never recorded")
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        std::mem::take(&mut self.streams).into_iter().for_each(|stream| drop(self.wait(stream)));
        for &marker in self.markers.iter().flatten() {
            // SAFETY: this is the marker's only owner.
            unsafe { (self.api.clReleaseEvent)(marker) };
        }
    }
}

impl Driver for OpenCl {
    fn stream(&mut self) -> Result<Stream> {
        // SAFETY: the two calls are a pair.
        let stream = Stream(unsafe {
            let queue = create!(self.api, clCreateCommandQueue(self.context, self.device, 0))?;
            self.own(queue, self.api.clReleaseCommandQueue)
        });
        self.streams.push(stream);
        Ok(stream)
    }

    fn event(&mut self) -> Result<Event> {
        self.markers.push(None);
        Ok(Event(self.markers.len() - 1))
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        Ok(Memory { handle: self.buffer(MEM_READ_WRITE, bytes)?, bytes })
    }

    /// A mapped buffer that the driver allocated on the host is as near as OpenCL comes to pinned memory.
    fn allocate_pinned(&mut self, bytes: usize) -> Result<Pinned> {
        let Stream(queue) = self.streams.first().copied().map_or_else(|| self.stream(), Ok)?;
        let (api, buffer) = (self.api, self.buffer(MEM_READ_WRITE | MEM_ALLOC_HOST_PTR, bytes)?);
        // SAFETY: the map blocks, and is undone before its buffer and its queue are released.
        unsafe {
            let address =
                create!(api, clEnqueueMapBuffer(queue, buffer, 1, MAP_READ_WRITE, 0, bytes, 0, null(), null_mut()))?;
            self.cleanup.push(move || {
                (api.clEnqueueUnmapMemObject)(queue, buffer, address, 0, null(), null_mut());
                (api.clFinish)(queue)
            });
            Ok(Pinned::zeroed(address, bytes))
        }
    }

    fn build(&mut self, source: Source, kernels: &[(&str, HostCode)]) -> Result<Vec<Function>> {
        let (api, device, text) = (self.api, self.device, source.opencl);
        // SAFETY: the strings outlive the calls, the log has the size that the driver asked for, and each object is
        // given the function that releases it.
        unsafe {
            let program = create!(api, clCreateProgramWithSource(self.context, 1, &text.as_ptr(), &text.len()))?;
            self.own(program, api.clReleaseProgram);
            if let Err(error) = call!(api, clBuildProgram(program, 1, &device, c"".as_ptr(), null(), null())) {
                let mut size = 0;
                call!(api, clGetProgramBuildInfo(program, device, PROGRAM_BUILD_LOG, 0, null_mut(), &mut size))?;
                let mut log = vec![0; size];
                call!(
                    api,
                    clGetProgramBuildInfo(program, device, PROGRAM_BUILD_LOG, size, log.as_mut_ptr(), null_mut())
                )?;
                bail!("{error}: {}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
            }
            let find = |&(name, _): &(&str, HostCode)| {
                let name = CString::new(name)?;
                let kernel = create!(api, clCreateKernel(program, name.as_ptr()))?;
                Ok(Function(self.own(kernel, api.clReleaseKernel)))
            };
            kernels.iter().map(find).collect()
        }
    }

    unsafe fn launch(&mut self, stream: Stream, launch: &Launch) -> Result<()> {
        let Launch { function: Function(kernel), items, group, .. } = *launch;
        for (index, argument) in (0..).zip(launch.arguments()) {
            let (size, value) = match argument {
                Argument::Memory(memory) => (size_of::<usize>(), (&raw const memory.handle).cast()),
                Argument::Word(word) => (size_of::<u32>(), ptr::from_ref(word).cast()),
                Argument::Local(bytes) => (*bytes, null()),
            };
            // SAFETY: the driver copies the value before it returns.
            unsafe { call!(self.api, clSetKernelArg(kernel, index, size, value)) }?;
        }
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            call!(self.api, clEnqueueNDRangeKernel(stream.0, kernel, 1, null(), &items, &group, 0, null(), null_mut()))
        }
    }

    unsafe fn upload(&mut self, stream: Stream, from: Pinned, to: Memory) -> Result<()> {
        let Pinned { address, bytes } = from;
        // SAFETY: both last until the queues have drained, and the caller vouches for their sizes.
        unsafe {
            call!(self.api, clEnqueueWriteBuffer(stream.0, to.handle, 0, 0, bytes, address, 0, null(), null_mut()))
        }
    }

    unsafe fn download(&mut self, stream: Stream, from: Memory, to: Pinned) -> Result<()> {
        let Pinned { address, bytes } = to;
        // SAFETY: both last until the queues have drained, and the caller vouches for their sizes.
        unsafe {
            call!(self.api, clEnqueueReadBuffer(stream.0, from.handle, 0, 0, bytes, address, 0, null(), null_mut()))
        }
    }

    fn record(&mut self, stream: Stream, event: Event) -> Result<()> {
        let mut marker = 0;
        // SAFETY: handles last as long as their driver, and commands that wait for the old marker hold it themselves.
        unsafe {
            call!(self.api, clEnqueueMarkerWithWaitList(stream.0, 0, null(), &mut marker))?;
            if let Some(old) = self.markers[event.0].replace(marker) {
                call!(self.api, clReleaseEvent(old))?;
            }
            // Another queue may wait only for what has been flushed.
            call!(self.api, clFlush(stream.0))
        }
    }

    fn follow(&mut self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, clEnqueueBarrierWithWaitList(stream.0, 1, &self.marker(event)?, null_mut())) }
    }

    fn wait_for_event(&mut self, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, clWaitForEvents(1, &self.marker(event)?)) }
    }

    fn wait(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, clFinish(stream.0)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_unavailable_devices_take_no_ordinal() {
        let counted =
            [("OpenCL 1.1 Mesa", 1u32), ("OpenCL 3.0 PoCL", 0), ("OpenCL 1.2 PoCL", 1)].map(|(version, is_on)| {
                is_counted(|name| if name == DEVICE_VERSION { version.into() } else { is_on.to_ne_bytes().into() })
            });
        assert_eq!(counted, [false, false, true]);
    }
}
