//! The CUDA driver API through `cudarc`'s raw bindings, on the device's primary context.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, null, null_mut};

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::sys::{self, CUevent_flags, CUresult, CUstream_flags};
use cudarc::nvrtc;

use super::{Argument, Cleanup, Driver, Event, Function, Graph, HostCode, Launch, Memory, Node, Pinned};
use super::{MOST_ARGUMENTS, Source, Stream};

/// Calls the driver, and turns its status into an error.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        sys::$name($($argument),*).result().context(stringify!($name))
    };
}

/// Calls a function that gives its result through a first parameter.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut out = MaybeUninit::uninit();
        call!($name(out.as_mut_ptr() $(, $argument)*)).map(|()| out.assume_init())
    }};
}

/// A launch as the driver takes it. The pointers lead into the launch.
struct Packed {
    grid: [u32; 2],
    block: [u32; 2],
    shared_bytes: u32,
    parameters: [*mut c_void; MOST_ARGUMENTS],
}

fn pack(launch: &Launch) -> Packed {
    let (mut parameters, mut shared_bytes) = ([null_mut(); MOST_ARGUMENTS], 0);
    for (parameter, argument) in parameters.iter_mut().zip(launch.arguments()) {
        match argument {
            Argument::Memory(memory) => *parameter = (&raw const memory.handle).cast_mut().cast(),
            Argument::Word(word) => *parameter = ptr::from_ref(word).cast_mut().cast(),
            Argument::Long(long) => *parameter = ptr::from_ref(long).cast_mut().cast(),
            Argument::Local(bytes) => shared_bytes = *bytes as u32,
        }
    }
    let (rows, group_rows) = launch.rows.unwrap_or((1, 1));
    let grid = [launch.items / launch.group, rows / group_rows].map(|blocks| blocks as u32);
    Packed { grid, block: [launch.group as u32, group_rows as u32], shared_bytes, parameters }
}

fn compile(source: &str, [major, minor]: [i32; 2]) -> Result<Vec<u8>> {
    let (source, mut size, mut cleanup) = (CString::new(source)?, 0, Cleanup::default());
    // SAFETY: the source outlives the program, a log ends in a zero, and the binary has the size that NVRTC asked for.
    unsafe {
        ensure!(nvrtc::sys::is_culib_present(), "cannot load NVRTC");
        let program = nvrtc::result::create_program(&source, None)?;
        cleanup.push(move || nvrtc::result::destroy_program(program));
        if let Err(error) = nvrtc::result::compile_program(program, &[format!("--gpu-architecture=sm_{major}{minor}")])
        {
            let log = nvrtc::result::get_program_log(program)?;
            bail!("{error}: {}", CStr::from_ptr(log.as_ptr()).to_string_lossy());
        }
        nvrtc::sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut binary = vec![0u8; size];
        nvrtc::sys::nvrtcGetCUBIN(program, binary.as_mut_ptr().cast()).result()?;
        Ok(binary)
    }
}

/// Its context is current on the thread that opened it, which it cannot leave.
pub struct Cuda {
    capability: [i32; 2],
    streams: Vec<Stream>,
    cleanup: Cleanup,
}

impl Cuda {
    pub fn open(ordinal: usize) -> Result<Self> {
        let mut cleanup = Cleanup::default();
        // SAFETY: the driver checks the ordinal, and the context is released after all that is made in it.
        let capability = unsafe {
            ensure!(sys::is_culib_present(), "cannot load the CUDA driver");
            call!(cuInit(0))?;
            let device = get!(cuDeviceGet(ordinal as i32))?;
            let context = get!(cuDevicePrimaryCtxRetain(device))?;
            cleanup.push(move || sys::cuDevicePrimaryCtxRelease_v2(device));
            call!(cuCtxSetCurrent(context))?;
            [
                get!(cuDeviceGetAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))?,
                get!(cuDeviceGetAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))?,
            ]
        };
        Ok(Self { capability, streams: Vec::new(), cleanup })
    }

    /// # Safety
    /// `release` takes this handle, and nothing else releases it.
    unsafe fn own<H: Copy + 'static>(&mut self, handle: H, release: unsafe fn(H) -> CUresult) -> H {
        // SAFETY: this runs once, after the streams have drained.
        self.cleanup.push(move || unsafe { release(handle) });
        handle
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        std::mem::take(&mut self.streams).into_iter().for_each(|stream| drop(self.wait(stream)));
    }
}

impl Driver for Cuda {
    fn stream(&mut self) -> Result<Stream> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the two calls are a pair.
        let stream = Stream(unsafe { self.own(get!(cuStreamCreate(flags))?, sys::cuStreamDestroy_v2) } as usize);
        self.streams.push(stream);
        Ok(stream)
    }

    fn event(&mut self) -> Result<Event> {
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the two calls are a pair.
        Ok(Event(unsafe { self.own(get!(cuEventCreate(flags))?, sys::cuEventDestroy_v2) } as usize))
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        // SAFETY: the two calls are a pair.
        let handle = unsafe { self.own(get!(cuMemAlloc_v2(bytes))?, sys::cuMemFree_v2) } as usize;
        Ok(Memory { handle, bytes })
    }

    fn allocate_pinned(&mut self, bytes: usize) -> Result<Pinned> {
        // SAFETY: the two calls are a pair, and the memory is new.
        unsafe { Ok(Pinned::zeroed(self.own(get!(cuMemHostAlloc(bytes, 0))?, sys::cuMemFreeHost) as usize, bytes)) }
    }

    fn build(&mut self, source: Source, kernels: &[(&str, HostCode)]) -> Result<Vec<Function>> {
        let binary = compile(source.cuda, self.capability)?;
        // SAFETY: the two calls are a pair, and the binary is a whole cubin.
        let module = unsafe { self.own(get!(cuModuleLoadData(binary.as_ptr().cast()))?, sys::cuModuleUnload) };
        let find = |&(name, _): &(&str, HostCode)| {
            let name = CString::new(name)?;
            // SAFETY: the module is loaded, and the name outlives the call.
            Ok(Function(unsafe { get!(cuModuleGetFunction(module, name.as_ptr())) }? as usize))
        };
        kernels.iter().map(find).collect()
    }

    unsafe fn launch(&mut self, stream: Stream, launch: &Launch) -> Result<()> {
        let Packed { grid: [gx, gy], block: [bx, by], shared_bytes, mut parameters } = pack(launch);
        let (function, stream, parameters) = (launch.function.0 as _, stream.0 as _, parameters.as_mut_ptr());
        // SAFETY: the driver copies the parameters before it returns, and the caller vouches for them.
        unsafe { call!(cuLaunchKernel(function, gx, gy, 1, bx, by, 1, shared_bytes, stream, parameters, null_mut())) }
    }

    unsafe fn upload(&mut self, stream: Stream, from: Pinned, to: Memory) -> Result<()> {
        // SAFETY: both last until the streams have drained, and the caller vouches for their sizes.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to.handle as _, from.address as _, from.bytes, stream.0 as _)) }
    }

    unsafe fn download(&mut self, stream: Stream, from: Memory, to: Pinned) -> Result<()> {
        // SAFETY: both last until the streams have drained, and the caller vouches for their sizes.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to.address as _, from.handle as _, to.bytes, stream.0 as _)) }
    }

    fn record(&mut self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(cuEventRecord(event.0 as _, stream.0 as _)) }
    }

    fn follow(&mut self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(cuStreamWaitEvent(stream.0 as _, event.0 as _, 0)) }
    }

    fn wait_for_event(&mut self, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(cuEventSynchronize(event.0 as _)) }
    }

    fn wait(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(cuStreamSynchronize(stream.0 as _)) }
    }

    fn graph(&mut self, nodes: &[Node]) -> Result<Option<Graph>> {
        // SAFETY: the two calls are a pair.
        let graph = unsafe { self.own(get!(cuGraphCreate(0))?, sys::cuGraphDestroy) };
        let mut handles = Vec::new();
        for Node { launch, after } in nodes {
            let mut packed = pack(launch);
            let node = sys::CUDA_KERNEL_NODE_PARAMS {
                func: launch.function.0 as _,
                gridDimX: packed.grid[0],
                gridDimY: packed.grid[1],
                gridDimZ: 1,
                blockDimX: packed.block[0],
                blockDimY: packed.block[1],
                blockDimZ: 1,
                sharedMemBytes: packed.shared_bytes,
                kernelParams: packed.parameters.as_mut_ptr(),
                extra: null_mut(),
                kern: null_mut(),
                ctx: null_mut(),
            };
            let after: Vec<sys::CUgraphNode> = after.iter().map(|&index| handles[index]).collect();
            let first = if after.is_empty() { null() } else { after.as_ptr() };
            // SAFETY: the driver copies the node, its parameters and its edges before it returns.
            handles.push(unsafe { get!(cuGraphAddKernelNode_v2(graph, first, after.len(), &node)) }?);
        }
        // SAFETY: the two calls are a pair.
        let ready = unsafe { self.own(get!(cuGraphInstantiateWithFlags(graph, 0))?, sys::cuGraphExecDestroy) };
        Ok(Some(Graph(ready as usize)))
    }

    unsafe fn replay(&mut self, stream: Stream, graph: Graph) -> Result<()> {
        // SAFETY: handles last as long as their driver, and the caller vouches for the nodes.
        unsafe { call!(cuGraphLaunch(graph.0 as _, stream.0 as _)) }
    }
}
