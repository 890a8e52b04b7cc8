//! The drivers with nothing on top, for the hand-written side of each comparison.
//!
//! A method is one driver call, or the few that a person would write in its place. Nothing is tracked, checked or
//! reordered, and none of weftline's code is used. A driver owns what it makes until it is dropped.

mod cuda;
mod host;
mod opencl;

use anyhow::{Result, anyhow, bail};
use bytemuck::Pod;
use weftline::Backend;

/// The most arguments that a launch may have.
const MOST_ARGUMENTS: usize = 12;

pub fn open(backend: Backend, ordinal: usize) -> Result<Box<dyn Driver>> {
    Ok(match backend {
        Backend::Host => Box::new(host::Host::default()),
        Backend::OpenCl => Box::new(opencl::OpenCl::open(ordinal)?),
        Backend::Cuda => Box::new(cuda::Cuda::open(ordinal)?),
        other => bail!("there is no hand-written code for {other:?}"),
    })
}

/// An in-order queue.
#[derive(Clone, Copy)]
pub struct Stream(usize);

#[derive(Clone, Copy)]
pub struct Event(usize);

#[derive(Clone, Copy)]
pub struct Function(usize);

#[derive(Clone, Copy)]
pub struct Graph(usize);

/// A whole allocation on the device.
#[derive(Clone, Copy)]
pub struct Memory {
    handle: usize,
    bytes: usize,
}

/// Host memory that the device can copy to and from: at full speed, unless it was made by [`Pinned::pageable`].
#[derive(Clone, Copy)]
pub struct Pinned {
    address: usize,
    bytes: usize,
}

impl Pinned {
    /// Ordinary memory, which the driver copies as best it can. The caller keeps it until its copies have finished.
    pub fn pageable<T: Pod>(values: *const [T]) -> Self {
        Self { address: values.cast::<T>() as usize, bytes: values.len() * size_of::<T>() }
    }

    pub fn first(self, bytes: usize) -> Self {
        assert!(bytes <= self.bytes);
        Self { bytes, ..self }
    }

    pub fn range(self, bytes: std::ops::Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.bytes);
        Self { address: self.address + bytes.start, bytes: bytes.len() }
    }

    /// One of its equal parts.
    pub fn part(self, index: usize, parts: usize) -> Self {
        assert!(index < parts);
        Self { address: self.address + index * (self.bytes / parts), bytes: self.bytes / parts }
    }

    /// # Safety
    /// While the slice is in use, its driver lives, no copy of this memory is unfinished, and there is no other slice.
    pub unsafe fn slice<'a, T: Pod>(self) -> &'a mut [T] {
        // SAFETY: drivers zero these bytes when they allocate them, and the caller has them to itself.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.bytes) })
    }

    /// # Safety
    /// The bytes are newly allocated.
    unsafe fn zeroed(address: usize, bytes: usize) -> Self {
        // SAFETY: the caller owns them.
        unsafe { (address as *mut u8).write_bytes(0, bytes) };
        Self { address, bytes }
    }
}

#[derive(Clone, Copy)]
pub enum Argument {
    Memory(Memory),
    /// A `u32`, or the bits of an `i32` or an `f32`.
    Word(u32),
    /// The same for 64 bits.
    #[allow(dead_code, reason = "for kernels that take one")]
    Long(u64),
    /// So many bytes of work-group memory. It comes last.
    Local(usize),
}

/// A launch of `items` work-items in groups of `group`, which has one dimension unless it is given `rows`.
#[derive(Clone, Copy)]
pub struct Launch {
    function: Function,
    pub items: usize,
    pub group: usize,
    /// The work-items of the grid, and of a group, in the second dimension.
    rows: Option<(usize, usize)>,
    arguments: [Argument; MOST_ARGUMENTS],
    count: usize,
}

impl Launch {
    pub fn new<const N: usize>(function: Function, items: usize, group: usize, given: [Argument; N]) -> Self {
        let mut arguments = [Argument::Word(0); MOST_ARGUMENTS];
        arguments[..N].copy_from_slice(&given);
        Self { function, items, group, rows: None, arguments, count: N }
    }

    pub fn rows(self, items: usize, group: usize) -> Self {
        Self { rows: Some((items, group)), ..self }
    }

    fn arguments(&self) -> &[Argument] {
        &self.arguments[..self.count]
    }
}

/// A kernel on the host, which takes its arguments from the launch.
pub type HostCode = unsafe fn(&Launch);

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub opencl: &'a str,
    pub cuda: &'a str,
}

/// A launch in a graph, and the earlier nodes that it waits for.
pub struct Node {
    pub launch: Launch,
    pub after: Vec<usize>,
}

/// Every handle given to a driver must be one of its own.
pub trait Driver {
    fn stream(&mut self) -> Result<Stream>;
    fn event(&mut self) -> Result<Event>;
    fn allocate(&mut self, bytes: usize) -> Result<Memory>;
    fn allocate_pinned(&mut self, bytes: usize) -> Result<Pinned>;
    /// Makes later builds round `f32` division and square root correctly, where that is not the default.
    fn round_correctly(&mut self) {}
    /// Compiles the source, and returns the kernels of these names.
    fn build(&mut self, source: Source, kernels: &[(&str, HostCode)]) -> Result<Vec<Function>>;

    /// # Safety
    /// The arguments suit the kernel, and nothing that conflicts with it runs meanwhile.
    unsafe fn launch(&mut self, stream: Stream, launch: &Launch) -> Result<()>;
    /// # Safety
    /// `to` is at least as large as `from`, and nothing that conflicts with the copy runs meanwhile.
    unsafe fn upload(&mut self, stream: Stream, from: Pinned, to: Memory) -> Result<()>;
    /// # Safety
    /// `from` is at least as large as `to`, and nothing that conflicts with the copy runs meanwhile.
    unsafe fn download(&mut self, stream: Stream, from: Memory, to: Pinned) -> Result<()>;

    /// Makes the event stand for the work now in the stream.
    fn record(&mut self, stream: Stream, event: Event) -> Result<()>;
    /// Holds the stream's later work until what the event now stands for is done.
    fn follow(&mut self, stream: Stream, event: Event) -> Result<()>;
    fn wait_for_event(&mut self, event: Event) -> Result<()>;
    fn wait(&mut self, stream: Stream) -> Result<()>;

    /// A graph that is ready to replay, or `None` where the driver has no such thing.
    fn graph(&mut self, _nodes: &[Node]) -> Result<Option<Graph>> {
        Ok(None)
    }

    /// # Safety
    /// As for launching each of its nodes.
    unsafe fn replay(&mut self, _stream: Stream, _graph: Graph) -> Result<()> {
        bail!("this driver has no graphs")
    }
}

impl dyn Driver + '_ {
    pub fn functions<const N: usize>(
        &mut self,
        source: Source,
        kernels: [(&str, HostCode); N],
    ) -> Result<[Function; N]> {
        self.build(source, &kernels)?.try_into().map_err(|_| anyhow!("a kernel is missing"))
    }
}

/// What to release, last first, when a driver is dropped.
#[derive(Default)]
struct Cleanup(Vec<Box<dyn FnOnce()>>);

impl Cleanup {
    /// The status of a release is ignored, as nothing could be done about it.
    fn push<Status>(&mut self, release: impl FnOnce() -> Status + 'static) {
        self.0.push(Box::new(|| _ = release()));
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(|release| release());
    }
}
