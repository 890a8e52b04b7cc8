//! OpenCL 1.2 through `opencl-sys`'s declarations: in-order queues, and no event that nobody waits for.

use std::ffi::{CString, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{self, null, null_mut};

use anyhow::{Context, Result, bail, ensure};
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::{
    CL_CONTEXT_PLATFORM, CL_DEVICE_AVAILABLE, CL_DEVICE_TYPE_ALL, CL_DEVICE_VERSION, CL_MAP_READ, CL_MAP_WRITE,
    CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, CL_PROGRAM_BUILD_LOG, CL_SUCCESS,
};

use super::{Argument, Cleanup, Driver, Event, Function, HostCode, Launch, Memory, Pinned, Source, Stream};

/// Any of the driver's objects.
type Handle = *mut c_void;

const LOADER: &str = cfg_select! {
    windows => { "OpenCL.dll" }
    target_os = "macos" => { "/System/Library/Frameworks/OpenCL.framework/OpenCL" }
    _ => { "libOpenCL.so.1" }
};

/// The loader's functions that are called here. It is opened now, so that the command starts without one, and never
/// closed, since a driver's threads may outlive its last user.
fn load() -> Result<&'static cl_icd_dispatch> {
    // SAFETY: the loader is made to be opened so. The table holds only optional functions, so zeros are a value, and each
    // field has the type of the function that it is named after.
    unsafe {
        let (library, mut api) =
            (ManuallyDrop::new(libloading::Library::new(LOADER)?), std::mem::zeroed::<cl_icd_dispatch>());
        macro_rules! find {
            ($($name:ident)*) => { $(api.$name = Some(*library.get(stringify!($name))?);)* };
        }
        find! {
            clGetPlatformIDs clGetDeviceIDs clGetDeviceInfo clCreateContext
            clReleaseContext clCreateCommandQueue clReleaseCommandQueue clCreateBuffer
            clReleaseMemObject clCreateProgramWithSource clBuildProgram clGetProgramBuildInfo
            clReleaseProgram clCreateKernel clSetKernelArg clReleaseKernel
            clEnqueueNDRangeKernel clEnqueueWriteBuffer clEnqueueReadBuffer clEnqueueMapBuffer
            clEnqueueUnmapMemObject clEnqueueMarkerWithWaitList clEnqueueBarrierWithWaitList clWaitForEvents
            clReleaseEvent clFlush clFinish
        }
        Ok(Box::leak(Box::new(api)))
    }
}

fn check(status: i32, function: &str) -> Result<()> {
    ensure!(status == CL_SUCCESS, "{function} failed with status {status}");
    Ok(())
}

/// Calls a function, and gives what it returns.
macro_rules! raw {
    ($api:expr, $name:ident($($argument:expr),*)) => { $api.$name.expect("`load` finds it")($($argument),*) };
}

/// Calls a function, and turns its status into an error.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => { check(raw!($api, $name($($argument),*)), stringify!($name)) };
}

/// Calls a function that returns an object and reports its status through a last parameter.
macro_rules! create {
    ($api:expr, $name:ident($($argument:expr),*)) => {{
        let mut status = 0;
        let handle = raw!($api, $name($($argument,)* &mut status));
        check(status, stringify!($name)).map(|()| handle)
    }};
}

/// Asks for a count and then for the handles. A failure, which is how OpenCL says "none", gives none.
fn list(get: impl Fn(u32, *mut Handle, *mut u32) -> i32) -> Vec<Handle> {
    let mut count = 0;
    get(0, null_mut(), &mut count);
    let mut handles = vec![null_mut(); count as usize];
    if get(count, handles.as_mut_ptr(), null_mut()) == 0 { handles } else { Vec::new() }
}

/// Whether weftline counts a device that gives these answers. Both sides must mean the same one by an ordinal.
fn is_counted(info: impl Fn(u32) -> Vec<u8>) -> bool {
    let version = info(CL_DEVICE_VERSION);
    let is_too_old = [b"OpenCL 1.0", b"OpenCL 1.1"].iter().any(|old| version.starts_with(*old));
    !is_too_old && info(CL_DEVICE_AVAILABLE).iter().any(|byte| *byte != 0)
}

pub struct OpenCl {
    api: &'static cl_icd_dispatch,
    device: Handle,
    context: Handle,
    streams: Vec<Stream>,
    /// The marker that each [`Event`] now stands for.
    markers: Vec<Option<Handle>>,
    options: &'static std::ffi::CStr,
    cleanup: Cleanup,
}

impl OpenCl {
    pub fn open(ordinal: usize) -> Result<Self> {
        let (api, mut cleanup) = (load()?, Cleanup::default());
        // SAFETY: each query is given the room that it is told of, and the context is released last.
        unsafe {
            let info = |device, name| {
                let mut answer = vec![0u8; 1024];
                raw!(api, clGetDeviceInfo(device, name, answer.len(), answer.as_mut_ptr().cast(), null_mut()));
                answer
            };
            let devices_of = |platform| {
                let devices =
                    list(|room, out, count| raw!(api, clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, room, out, count)));
                let counted = devices.into_iter().filter(|device| is_counted(|name| info(*device, name)));
                counted.map(move |device| (platform, device))
            };
            let platforms = list(|room, out, count| raw!(api, clGetPlatformIDs(room, out, count)));
            let (platform, device) =
                platforms.into_iter().flat_map(devices_of).nth(ordinal).context("no such device")?;
            let properties = [CL_CONTEXT_PLATFORM as _, platform as _, 0];
            let context = create!(api, clCreateContext(properties.as_ptr(), 1, &device, None, null_mut()))?;
            cleanup.push(move || raw!(api, clReleaseContext(context)));
            Ok(Self { api, device, context, streams: Vec::new(), markers: Vec::new(), options: c"", cleanup })
        }
    }

    /// # Safety
    /// `release` takes this handle, and nothing else releases it.
    unsafe fn own(&mut self, handle: Handle, release: Option<unsafe extern "C" fn(Handle) -> i32>) -> Handle {
        // SAFETY: this runs once, after the queues have drained.
        self.cleanup.push(move || release.map(|release| unsafe { release(handle) }));
        handle
    }

    fn buffer(&mut self, flags: u64, bytes: usize) -> Result<Handle> {
        // SAFETY: the two calls are a pair.
        unsafe {
            let buffer = create!(self.api, clCreateBuffer(self.context, flags, bytes, null_mut()))?;
            Ok(self.own(buffer, self.api.clReleaseMemObject))
        }
    }

    fn marker(&self, event: Event) -> Result<Handle> {
        self.markers[event.0].context("the event was never recorded")
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        std::mem::take(&mut self.streams).into_iter().for_each(|stream| drop(self.wait(stream)));
        for &marker in self.markers.iter().flatten() {
            // SAFETY: this is the marker's only owner.
            unsafe { raw!(self.api, clReleaseEvent(marker)) };
        }
    }
}

impl Driver for OpenCl {
    fn stream(&mut self) -> Result<Stream> {
        // SAFETY: the two calls are a pair.
        let stream = Stream(unsafe {
            let queue = create!(self.api, clCreateCommandQueue(self.context, self.device, 0))?;
            self.own(queue, self.api.clReleaseCommandQueue) as usize
        });
        self.streams.push(stream);
        Ok(stream)
    }

    fn event(&mut self) -> Result<Event> {
        self.markers.push(None);
        Ok(Event(self.markers.len() - 1))
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        Ok(Memory { handle: self.buffer(CL_MEM_READ_WRITE, bytes)? as usize, bytes })
    }

    /// A mapped buffer that the driver allocated on the host is as near as OpenCL comes to pinned memory.
    fn allocate_pinned(&mut self, bytes: usize) -> Result<Pinned> {
        let queue = self.streams.first().copied().map_or_else(|| self.stream(), Ok)?.0 as Handle;
        let (api, buffer) = (self.api, self.buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes)?);
        // SAFETY: the map blocks, and is undone before its buffer and its queue are released.
        unsafe {
            let address = create!(
                api,
                clEnqueueMapBuffer(queue, buffer, 1, CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, null(), null_mut())
            )?;
            self.cleanup.push(move || {
                raw!(api, clEnqueueUnmapMemObject(queue, buffer, address, 0, null(), null_mut()));
                raw!(api, clFinish(queue))
            });
            Ok(Pinned::zeroed(address as usize, bytes))
        }
    }

    fn round_correctly(&mut self) {
        self.options = c"-cl-fp32-correctly-rounded-divide-sqrt";
    }

    fn build(&mut self, source: Source, kernels: &[(&str, HostCode)]) -> Result<Vec<Function>> {
        let (api, device, text) = (self.api, self.device, source.opencl);
        // SAFETY: the strings outlive the calls, the log has the size that the driver asked for, and each object is
        // given the function that releases it.
        unsafe {
            let program =
                create!(api, clCreateProgramWithSource(self.context, 1, &mut text.as_ptr().cast(), &text.len()))?;
            self.own(program, api.clReleaseProgram);
            if let Err(error) = call!(api, clBuildProgram(program, 1, &device, self.options.as_ptr(), None, null_mut()))
            {
                let mut size = 0;
                call!(api, clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, null_mut(), &mut size))?;
                let mut log = vec![0u8; size];
                call!(
                    api,
                    clGetProgramBuildInfo(
                        program,
                        device,
                        CL_PROGRAM_BUILD_LOG,
                        size,
                        log.as_mut_ptr().cast(),
                        null_mut()
                    )
                )?;
                bail!("{error}: {}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
            }
            let find = |&(name, _): &(&str, HostCode)| {
                let name = CString::new(name)?;
                let kernel = create!(api, clCreateKernel(program, name.as_ptr()))?;
                Ok(Function(self.own(kernel, api.clReleaseKernel) as usize))
            };
            kernels.iter().map(find).collect()
        }
    }

    unsafe fn launch(&mut self, stream: Stream, launch: &Launch) -> Result<()> {
        let (kernel, (rows, group_rows)) = (launch.function.0 as Handle, launch.rows.unwrap_or((1, 1)));
        let (dimensions, items, group) =
            (1 + u32::from(launch.rows.is_some()), [launch.items, rows], [launch.group, group_rows]);
        for (index, argument) in (0..).zip(launch.arguments()) {
            let (size, value) = match argument {
                Argument::Memory(memory) => (size_of::<usize>(), (&raw const memory.handle).cast()),
                Argument::Word(word) => (size_of::<u32>(), ptr::from_ref(word).cast()),
                Argument::Long(long) => (size_of::<u64>(), ptr::from_ref(long).cast()),
                Argument::Local(bytes) => (*bytes, null()),
            };
            // SAFETY: the driver copies the value before it returns.
            unsafe { call!(self.api, clSetKernelArg(kernel, index, size, value)) }?;
        }
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            call!(
                self.api,
                clEnqueueNDRangeKernel(
                    stream.0 as _,
                    kernel,
                    dimensions,
                    null(),
                    items.as_ptr(),
                    group.as_ptr(),
                    0,
                    null(),
                    null_mut()
                )
            )
        }
    }

    unsafe fn upload(&mut self, stream: Stream, from: Pinned, to: Memory) -> Result<()> {
        let Pinned { address, bytes } = from;
        // SAFETY: both last until the queues have drained, and the caller vouches for their sizes.
        unsafe {
            call!(
                self.api,
                clEnqueueWriteBuffer(stream.0 as _, to.handle as _, 0, 0, bytes, address as _, 0, null(), null_mut())
            )
        }
    }

    unsafe fn download(&mut self, stream: Stream, from: Memory, to: Pinned) -> Result<()> {
        let Pinned { address, bytes } = to;
        // SAFETY: both last until the queues have drained, and the caller vouches for their sizes.
        unsafe {
            call!(
                self.api,
                clEnqueueReadBuffer(stream.0 as _, from.handle as _, 0, 0, bytes, address as _, 0, null(), null_mut())
            )
        }
    }

    fn record(&mut self, stream: Stream, event: Event) -> Result<()> {
        let mut marker = null_mut();
        // SAFETY: handles last as long as their driver, and commands that wait for the old marker hold it themselves.
        unsafe {
            call!(self.api, clEnqueueMarkerWithWaitList(stream.0 as _, 0, null(), &mut marker))?;
            if let Some(old) = self.markers[event.0].replace(marker) {
                call!(self.api, clReleaseEvent(old))?;
            }
            // Another queue may wait only for what has been flushed.
            call!(self.api, clFlush(stream.0 as _))
        }
    }

    fn follow(&mut self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, clEnqueueBarrierWithWaitList(stream.0 as _, 1, &self.marker(event)?, null_mut())) }
    }

    fn wait_for_event(&mut self, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, clWaitForEvents(1, &self.marker(event)?)) }
    }

    fn wait(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, clFinish(stream.0 as _)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_unavailable_devices_take_no_ordinal() {
        let counted =
            [("OpenCL 1.1 Mesa", 1u32), ("OpenCL 3.0 PoCL", 0), ("OpenCL 1.2 PoCL", 1)].map(|(version, is_on)| {
                is_counted(|name| if name == CL_DEVICE_VERSION { version.into() } else { is_on.to_ne_bytes().into() })
            });
        assert_eq!(counted, [false, false, true]);
    }
}
