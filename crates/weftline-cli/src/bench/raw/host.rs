//! Plain Rust: a launch is a function call, and is done when it returns.

use anyhow::Result;
use bytemuck::Pod;

use super::{Argument, Driver, Event, Function, HostCode, Launch, Memory, Pinned, Source, Stream};

/// Allocations are made of these, so that two threads never share a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(128))]
struct Line([u8; 128]);

#[derive(Default)]
pub struct Host {
    allocations: Vec<Vec<Line>>,
}

impl Launch {
    /// Runs a launch of the host's driver on the calling thread, which may be any.
    ///
    /// # Safety
    /// As for [`Driver::launch`].
    pub unsafe fn run_on_host(&self) {
        // SAFETY: `Host::build` made the handle from such a function.
        unsafe { std::mem::transmute::<usize, HostCode>(self.function.0)(self) }
    }

    pub fn word(&self, index: usize) -> u32 {
        let Argument::Word(word) = self.arguments()[index] else { panic!("argument {index} is no number") };
        word
    }

    /// # Safety
    /// The launch is running on the host, and nothing writes this argument meanwhile.
    pub unsafe fn slice<T: Pod>(&self, index: usize) -> &[T] {
        let Memory { handle, bytes } = self.memory(index);
        // SAFETY: on the host a handle is the address of so many initialised bytes.
        bytemuck::cast_slice(unsafe { std::slice::from_raw_parts(handle as *const u8, bytes) })
    }

    /// # Safety
    /// The launch is running on the host, and nothing else uses this argument meanwhile.
    pub unsafe fn slice_mut<'a, T: Pod>(&self, index: usize) -> &'a mut [T] {
        let Memory { handle, bytes } = self.memory(index);
        // SAFETY: on the host a handle is the address of so many initialised bytes.
        unsafe { Pinned { address: handle, bytes }.slice() }
    }

    fn memory(&self, index: usize) -> Memory {
        let Argument::Memory(memory) = self.arguments()[index] else { panic!("argument {index} is no memory") };
        memory
    }
}

impl Driver for Host {
    fn stream(&mut self) -> Result<Stream> {
        Ok(Stream(0))
    }

    fn event(&mut self) -> Result<Event> {
        Ok(Event(0))
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        let lines = self.allocations.push_mut(vec![Line([0; 128]); bytes.div_ceil(size_of::<Line>())]);
        Ok(Memory { handle: lines.as_mut_ptr() as usize, bytes })
    }

    fn allocate_pinned(&mut self, bytes: usize) -> Result<Pinned> {
        Ok(Pinned { address: self.allocate(bytes)?.handle, bytes })
    }

    fn build(&mut self, _: Source, kernels: &[(&str, HostCode)]) -> Result<Vec<Function>> {
        Ok(kernels.iter().map(|&(_, code)| Function(code as usize)).collect())
    }

    unsafe fn launch(&mut self, _: Stream, launch: &Launch) -> Result<()> {
        // SAFETY: the caller keeps the same contract.
        unsafe { launch.run_on_host() };
        Ok(())
    }

    unsafe fn upload(&mut self, _: Stream, from: Pinned, to: Memory) -> Result<()> {
        // SAFETY: these are separate allocations, and the caller vouches for their sizes.
        unsafe { std::ptr::copy_nonoverlapping(from.address as *const u8, to.handle as *mut u8, from.bytes) };
        Ok(())
    }

    unsafe fn download(&mut self, _: Stream, from: Memory, to: Pinned) -> Result<()> {
        // SAFETY: these are separate allocations, and the caller vouches for their sizes.
        unsafe { std::ptr::copy_nonoverlapping(from.handle as *const u8, to.address as *mut u8, to.bytes) };
        Ok(())
    }

    fn record(&mut self, _: Stream, _: Event) -> Result<()> {
        Ok(())
    }

    fn follow(&mut self, _: Stream, _: Event) -> Result<()> {
        Ok(())
    }

    fn wait_for_event(&mut self, _: Event) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self, _: Stream) -> Result<()> {
        Ok(())
    }
}
