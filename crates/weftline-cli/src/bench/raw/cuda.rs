//! The CUDA driver API, on the device's primary context.

use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Result, bail};

use super::library::{call, library};
use super::{Argument, Cleanup, Driver, Event, Function, Graph, HostCode, Launch, Memory, Node, Pinned};
use super::{MOST_ARGUMENTS, Source, Stream};

const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const COMPUTE_CAPABILITY_MINOR: i32 = 76;
const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

library! {
    Api from super::library::CUDA;
    fn cuInit(u32) -> i32;
    fn cuDeviceGet(*mut i32, i32) -> i32;
    fn cuDeviceGetAttribute(*mut i32, i32, i32) -> i32;
    fn cuDevicePrimaryCtxRetain(*mut usize, i32) -> i32;
    fn cuDevicePrimaryCtxRelease_v2(i32) -> i32;
    fn cuCtxSetCurrent(usize) -> i32;
    fn cuModuleLoadData(*mut usize, *const u8) -> i32;
    fn cuModuleGetFunction(*mut usize, usize, *const c_char) -> i32;
    fn cuModuleUnload(usize) -> i32;
    fn cuMemAlloc_v2(*mut usize, usize) -> i32;
    fn cuMemFree_v2(usize) -> i32;
    fn cuMemHostAlloc(*mut usize, usize, u32) -> i32;
    fn cuMemFreeHost(usize) -> i32;
    fn cuMemcpyHtoDAsync_v2(usize, usize, usize, usize) -> i32;
    fn cuMemcpyDtoHAsync_v2(usize, usize, usize, usize) -> i32;
    fn cuStreamCreate(*mut usize, u32) -> i32;
    fn cuStreamWaitEvent(usize, usize, u32) -> i32;
    fn cuStreamSynchronize(usize) -> i32;
    fn cuStreamDestroy_v2(usize) -> i32;
    fn cuEventCreate(*mut usize, u32) -> i32;
    fn cuEventRecord(usize, usize) -> i32;
    fn cuEventSynchronize(usize) -> i32;
    fn cuEventDestroy_v2(usize) -> i32;
    fn cuLaunchKernel(usize, u32, u32, u32, u32, u32, u32, u32, usize, *const *const c_void, *const c_void) -> i32;
    fn cuGraphCreate(*mut usize, u32) -> i32;
    fn cuGraphAddKernelNode_v2(*mut usize, usize, *const usize, usize, *const KernelNode) -> i32;
    fn cuGraphInstantiateWithFlags(*mut usize, usize, u64) -> i32;
    fn cuGraphLaunch(usize, usize) -> i32;
    fn cuGraphExecDestroy(usize) -> i32;
    fn cuGraphDestroy(usize) -> i32;
}

library! {
    Nvrtc from super::library::NVRTC;
    fn nvrtcCreateProgram(*mut usize, *const c_char, *const c_char, i32, *const c_void, *const c_void) -> i32;
    fn nvrtcCompileProgram(usize, i32, *const *const c_char) -> i32;
    fn nvrtcGetProgramLogSize(usize, *mut usize) -> i32;
    fn nvrtcGetProgramLog(usize, *mut u8) -> i32;
    fn nvrtcGetCUBINSize(usize, *mut usize) -> i32;
    fn nvrtcGetCUBIN(usize, *mut u8) -> i32;
    fn nvrtcDestroyProgram(*mut usize) -> i32;
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
struct KernelNode {
    function: usize,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    parameters: *const *const c_void,
    extra: *const c_void,
    kernel: usize,
    context: usize,
}

/// A launch as the driver takes it. The pointers lead into the launch.
struct Packed {
    blocks: u32,
    threads: u32,
    shared_bytes: u32,
    parameters: [*const c_void; MOST_ARGUMENTS],
}

fn pack(launch: &Launch) -> Packed {
    let (mut parameters, mut shared_bytes) = ([null(); MOST_ARGUMENTS], 0);
    for (parameter, argument) in parameters.iter_mut().zip(launch.arguments()) {
        match argument {
            Argument::Memory(memory) => *parameter = (&raw const memory.handle).cast(),
            Argument::Word(word) => *parameter = std::ptr::from_ref(word).cast(),
            Argument::Local(bytes) => shared_bytes = *bytes as u32,
        }
    }
    Packed { blocks: (launch.items / launch.group) as u32, threads: launch.group as u32, shared_bytes, parameters }
}

fn compile(source: &str, [major, minor]: [i32; 2]) -> Result<Vec<u8>> {
    let nvrtc = Nvrtc::load()?;
    let (source, option) = (CString::new(source)?, CString::new(format!("--gpu-architecture=sm_{major}{minor}"))?);
    let (mut program, mut size, mut cleanup) = (0, 0, Cleanup::default());
    // SAFETY: the strings outlive the calls, and each output has the size that NVRTC asked for.
    unsafe {
        call!(nvrtc, nvrtcCreateProgram(&mut program, source.as_ptr(), null(), 0, null(), null()))?;
        cleanup.push(move || (nvrtc.nvrtcDestroyProgram)(&mut program));
        if let Err(error) = call!(nvrtc, nvrtcCompileProgram(program, 1, &option.as_ptr())) {
            call!(nvrtc, nvrtcGetProgramLogSize(program, &mut size))?;
            let mut log = vec![0; size];
            call!(nvrtc, nvrtcGetProgramLog(program, log.as_mut_ptr()))?;
            bail!("{error}: {}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
        }
        call!(nvrtc, nvrtcGetCUBINSize(program, &mut size))?;
        let mut binary = vec![0; size];
        call!(nvrtc, nvrtcGetCUBIN(program, binary.as_mut_ptr()))?;
        Ok(binary)
    }
}

/// Its context is current on the thread that opened it, which it cannot leave.
pub struct Cuda {
    api: Api,
    capability: [i32; 2],
    streams: Vec<Stream>,
    cleanup: Cleanup,
}

impl Cuda {
    pub fn open(ordinal: usize) -> Result<Self> {
        let api = Api::load()?;
        let (mut device, mut context, mut capability, mut cleanup) = (0, 0, [0; 2], Cleanup::default());
        // SAFETY: the outputs are live variables, and the context is released after all that is made in it.
        unsafe {
            call!(api, cuInit(0))?;
            call!(api, cuDeviceGet(&mut device, ordinal as i32))?;
            call!(api, cuDeviceGetAttribute(&mut capability[0], COMPUTE_CAPABILITY_MAJOR, device))?;
            call!(api, cuDeviceGetAttribute(&mut capability[1], COMPUTE_CAPABILITY_MINOR, device))?;
            call!(api, cuDevicePrimaryCtxRetain(&mut context, device))?;
            cleanup.push(move || (api.cuDevicePrimaryCtxRelease_v2)(device));
            call!(api, cuCtxSetCurrent(context))?;
        }
        Ok(Self { api, capability, streams: Vec::new(), cleanup })
    }

    /// Makes an object, and arranges for its release.
    ///
    /// # Safety
    /// `release` takes what `create` makes.
    unsafe fn own(
        &mut self,
        release: unsafe extern "C" fn(usize) -> i32,
        create: impl FnOnce(&Api, &mut usize) -> Result<()>,
    ) -> Result<usize> {
        let mut handle = 0;
        create(&self.api, &mut handle)?;
        // SAFETY: this runs once, after the streams have drained.
        self.cleanup.push(move || unsafe { release(handle) });
        Ok(handle)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        std::mem::take(&mut self.streams).into_iter().for_each(|stream| drop(self.wait(stream)));
    }
}

impl Driver for Cuda {
    fn stream(&mut self) -> Result<Stream> {
        // SAFETY: the two calls are a pair.
        let handle = unsafe {
            self.own(self.api.cuStreamDestroy_v2, |api, out| call!(api, cuStreamCreate(out, STREAM_NON_BLOCKING)))
        }?;
        self.streams.push(Stream(handle));
        Ok(Stream(handle))
    }

    fn event(&mut self) -> Result<Event> {
        // SAFETY: the two calls are a pair.
        unsafe { self.own(self.api.cuEventDestroy_v2, |api, out| call!(api, cuEventCreate(out, EVENT_DISABLE_TIMING))) }
            .map(Event)
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        // SAFETY: the two calls are a pair.
        let handle = unsafe { self.own(self.api.cuMemFree_v2, |api, out| call!(api, cuMemAlloc_v2(out, bytes))) }?;
        Ok(Memory { handle, bytes })
    }

    fn allocate_pinned(&mut self, bytes: usize) -> Result<Pinned> {
        // SAFETY: the two calls are a pair, and the memory is new.
        unsafe {
            let address = self.own(self.api.cuMemFreeHost, |api, out| call!(api, cuMemHostAlloc(out, bytes, 0)))?;
            Ok(Pinned::zeroed(address, bytes))
        }
    }

    fn build(&mut self, source: Source, kernels: &[(&str, HostCode)]) -> Result<Vec<Function>> {
        let binary = compile(source.cuda, self.capability)?;
        // SAFETY: the two calls are a pair, and the binary is a whole cubin.
        let module = unsafe {
            self.own(self.api.cuModuleUnload, |api, out| call!(api, cuModuleLoadData(out, binary.as_ptr())))
        }?;
        let find = |&(name, _): &(&str, HostCode)| {
            let (name, mut function) = (CString::new(name)?, 0);
            // SAFETY: the module is loaded, and the name outlives the call.
            unsafe { call!(self.api, cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
            Ok(Function(function))
        };
        kernels.iter().map(find).collect()
    }

    unsafe fn launch(&mut self, stream: Stream, launch: &Launch) -> Result<()> {
        let Packed { blocks, threads, shared_bytes, parameters } = pack(launch);
        let (function, parameters) = (launch.function.0, parameters.as_ptr());
        // SAFETY: the driver copies the parameters before it returns, and the caller vouches for them.
        unsafe {
            call!(
                self.api,
                cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream.0, parameters, null_mut())
            )
        }
    }

    unsafe fn upload(&mut self, stream: Stream, from: Pinned, to: Memory) -> Result<()> {
        // SAFETY: both last until the streams have drained, and the caller vouches for their sizes.
        unsafe { call!(self.api, cuMemcpyHtoDAsync_v2(to.handle, from.address, from.bytes, stream.0)) }
    }

    unsafe fn download(&mut self, stream: Stream, from: Memory, to: Pinned) -> Result<()> {
        // SAFETY: both last until the streams have drained, and the caller vouches for their sizes.
        unsafe { call!(self.api, cuMemcpyDtoHAsync_v2(to.address, from.handle, to.bytes, stream.0)) }
    }

    fn record(&mut self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, cuEventRecord(event.0, stream.0)) }
    }

    fn follow(&mut self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, cuStreamWaitEvent(stream.0, event.0, 0)) }
    }

    fn wait_for_event(&mut self, event: Event) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, cuEventSynchronize(event.0)) }
    }

    fn wait(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: handles last as long as their driver.
        unsafe { call!(self.api, cuStreamSynchronize(stream.0)) }
    }

    fn graph(&mut self, nodes: &[Node]) -> Result<Option<Graph>> {
        // SAFETY: the two calls are a pair.
        let graph = unsafe { self.own(self.api.cuGraphDestroy, |api, out| call!(api, cuGraphCreate(out, 0))) }?;
        let mut handles = Vec::new();
        for Node { launch, after } in nodes {
            let packed = pack(launch);
            let node = KernelNode {
                function: launch.function.0,
                grid: [packed.blocks, 1, 1],
                block: [packed.threads, 1, 1],
                shared_bytes: packed.shared_bytes,
                parameters: packed.parameters.as_ptr(),
                extra: null(),
                kernel: 0,
                context: 0,
            };
            let after: Vec<usize> = after.iter().map(|&index| handles[index]).collect();
            let (first, mut handle) = (if after.is_empty() { null() } else { after.as_ptr() }, 0);
            // SAFETY: the driver copies the node, its parameters and its edges before it returns.
            unsafe { call!(self.api, cuGraphAddKernelNode_v2(&mut handle, graph, first, after.len(), &node)) }?;
            handles.push(handle);
        }
        // SAFETY: the two calls are a pair.
        let ready = unsafe {
            self.own(self.api.cuGraphExecDestroy, |api, out| call!(api, cuGraphInstantiateWithFlags(out, graph, 0)))
        }?;
        Ok(Some(Graph(ready)))
    }

    unsafe fn replay(&mut self, stream: Stream, graph: Graph) -> Result<()> {
        // SAFETY: handles last as long as their driver, and the caller vouches for the nodes.
        unsafe { call!(self.api, cuGraphLaunch(graph.0, stream.0)) }
    }
}
