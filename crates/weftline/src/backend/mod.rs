//! The thin layer over the drivers. It holds no policy: what to run, where and when is decided above.
//!
//! A [`Driver`] is one device, found once and shared by every runtime in the process. A [`Lane`] is one in-order
//! queue on it. Everything that arrives here has been checked, so errors cover only the unforeseeable, and their kind
//! matters: `OutOfMemory` from `allocate` makes the runtime evict, `DeviceLost` ends the device, and any other kind
//! fails the one command. No method panics, and each may be called from any thread.

pub(crate) mod alone;
mod code;
mod command;
mod dialect;
mod function;
pub(crate) mod host;
mod module;
mod parameter;
pub(crate) mod registry;

#[cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code, reason = "only they compile kernels"))]
pub(crate) mod cache;

#[cfg(any(feature = "cuda", feature = "opencl"))]
mod fault_records;
#[cfg(any(feature = "cuda", feature = "opencl"))]
mod headers;
#[cfg(any(feature = "cuda", feature = "opencl"))]
mod options;
#[cfg(any(feature = "cuda", feature = "opencl"))]
mod probe;
#[cfg(all(test, any(feature = "cuda", feature = "opencl")))]
mod suite;
#[cfg(any(feature = "cuda", feature = "opencl"))]
mod symbols;
#[cfg(feature = "cuda")]
mod unusable;

#[cfg(feature = "cuda")]
pub(crate) mod cuda;

#[cfg(feature = "opencl")]
pub(crate) mod opencl;

#[cfg(feature = "sim")]
pub(crate) mod sim;

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

pub(crate) use code::{Code, Format, Source};
pub(crate) use command::*;
pub(crate) use dialect::Dialect;
#[allow(unused_imports)]
pub(crate) use function::{ExplainFault, FaultRecord, Function};
pub(crate) use module::{Module, Variables, no_variables};
pub use parameter::{Parameter, ParameterKind, Scalar, Type};
use weftline_launch::Limits;

use crate::error::{Error, ErrorKind, Result};

/// The kind of driver behind a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Rust code on this process's own threads.
    Host,
    /// An OpenCL driver.
    OpenCl,
    /// NVIDIA's CUDA driver.
    Cuda,
    /// A simulated device, made by the `sim` module.
    #[cfg(feature = "sim")]
    Sim,
}

/// As selectors spell it.
impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::OpenCl => "opencl",
            Self::Cuda => "cuda",
            #[cfg(feature = "sim")]
            Self::Sim => "sim",
        })
    }
}

/// The facts about a device that the layers above decide by. Known without making a context.
#[derive(Debug, Clone)]
pub(crate) struct Description {
    /// For names and messages only. What a device can do is in the other fields.
    pub backend: Backend,
    pub dialect: &'static Dialect,
    pub name: String,
    /// The OpenCL platform's name, or "CUDA".
    pub platform: String,
    /// The driver's version, for people.
    pub version: String,
    /// Whether kernels run on the host's own cores, so that spinning takes time from them.
    pub is_cpu: bool,
    /// Compute units times MHz: orders devices of one kind.
    pub speed: u64,
    /// Multiprocessors on a GPU, and threads on a CPU.
    pub compute_units: u32,
    pub has_f64: bool,
    /// Whether kernels have every atomic operation on 64-bit integers.
    pub has_int64_atomics: bool,
    /// Whether its compiler can round `f32` division and square root correctly.
    pub rounds_f32_divide_sqrt: bool,
    /// Whether its compiler can go wrong where it knows the operand of a function such as `floor` or `exp`. Those of PoCL 3.1
    /// and 7.1 for CPUs do.
    pub misfolds_math: bool,
    /// Those that hold for every kernel.
    pub limits: Limits,
    /// Whether a kernel gets each range at an address that suits any type, whatever its offset in its buffer.
    pub realigns_ranges: bool,
    pub memory_bytes: u64,
    pub max_allocation: u64,
    /// How many lanes of kernels pay.
    pub compute_lanes: usize,
    /// Commands that a lane takes without blocking its caller.
    pub lane_depth: usize,
    /// Whether runs of short launches are worth sending together. Such a device's lanes are made `timed`.
    pub batches: bool,
    /// Devices with the same family copy to each other directly, and accept each other's host allocations.
    pub family: Option<usize>,
    pub host_memory: HostMemory,
    pub interop: Interop,
}

/// What other libraries in the process can share with a device's own memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interop {
    None,
    /// They can be lent its addresses.
    Addresses,
    /// It also takes their memory, and orders its work with their streams through [`Driver::mark_stream`].
    Streams,
}

/// How a device gets at host memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostMemory {
    /// Any host memory copies equally well.
    Plain,
    /// Copies are fast and asynchronous once the memory was given to [`Driver::pin`].
    Pinnable,
    /// Copies are fast and asynchronous only in memory from [`Driver::allocate_host`].
    OwnPinned,
    /// Kernels work directly in memory from [`Driver::allocate_host`].
    Shared,
}

/// A driver's note of the point in a lane just after some command. Valid until it is released.
///
/// It may be a pointer. So every method that takes one is `unsafe`, with this contract: the marker came from a lane of that
/// same device, and is not released before the method returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Marker(pub usize);

/// What kind of marker a command leaves behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    /// One that tells when the command is done.
    Done,
    /// One that also knows when it started and ended. Only on a `timed` lane.
    Timed,
}

/// One device.
pub(crate) trait Driver: Send + Sync {
    fn description(&self) -> &Description;

    /// Whether this process may use it now. It may make a context to find out, so only a likely default is asked.
    fn is_usable(&self) -> bool {
        true
    }

    /// Device memory, aligned to 128 bytes and usable on every lane at once. `bytes` is not zero.
    fn allocate(&self, bytes: usize) -> Result<Allocation>;

    /// # Safety
    /// `allocation` came from this device's `allocate`, and no unfinished command uses it.
    unsafe fn free(&self, allocation: Allocation);

    /// Host memory for an `OwnPinned` or `Shared` device, aligned to 128 bytes. It need not be initialised.
    fn allocate_host(&self, _bytes: usize) -> Result<NonNull<u8>> {
        Err(Error::new(ErrorKind::Unsupported, "this device has no host memory of its own"))
    }

    /// # Safety
    /// `memory` came from this device's `allocate_host`, and nothing uses it.
    unsafe fn free_host(&self, _memory: NonNull<u8>) {}

    /// Makes whole pages fast to copy for every `Pinnable` device of this family. Copies work without it.
    ///
    /// # Safety
    /// The memory stays allocated until `unpin`.
    unsafe fn pin(&self, _memory: NonNull<u8>, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// # Safety
    /// `pin` succeeded on `memory`, and no unfinished command uses it.
    unsafe fn unpin(&self, _memory: NonNull<u8>) {}

    /// Compiles and loads one kernel, so that its first launch has nothing slow left to do.
    /// A compiler's refusal is `Build`, with its log after a line break.
    fn build(&self, source: &Source, cache: &cache::DiskCache) -> Result<Function>;

    /// Equal for sources that are one module, whichever kernel they name: the same code and options, with the same
    /// headers as they now are. `None` if that cannot be told.
    fn fingerprint(&self, _source: &Source) -> Option<u128> {
        None
    }

    /// How many groups of a kernel can run at once, each with so many items and bytes of dynamic work-group memory.
    fn resident_groups(&self, _function: &Function, _items: usize, _local_bytes: u64) -> Result<usize> {
        Err(Error::new(ErrorKind::Unsupported, "this device has no cooperative launches"))
    }

    fn new_lane(&self, timed: bool) -> Result<Box<dyn Lane>>;

    /// Whether the marker has been reached. Never blocks. An error means that the device is lost.
    unsafe fn is_reached(&self, marker: Marker) -> Result<bool>;

    /// Blocks until the marker is reached, without holding up other threads. An error means that the device is lost.
    unsafe fn wait(&self, marker: Marker) -> Result<()>;

    /// When the command behind a reached [`Mark::Timed`] marker ran, on the host's clock.
    unsafe fn times(&self, marker: Marker) -> Option<Range<Instant>>;

    /// How long it ran, which some drivers can tell for much less.
    ///
    /// # Safety
    /// As for [`times`](Self::times).
    unsafe fn duration(&self, marker: Marker) -> Option<Duration> {
        // SAFETY: the caller's promise.
        unsafe { self.times(marker) }.map(|times| times.end - times.start)
    }

    /// # Safety
    /// The marker is not used again.
    unsafe fn release(&self, marker: Marker);

    /// A marker after all that has been sent to a stream, which need not be a lane's. Only CUDA has streams.
    ///
    /// # Safety
    /// `stream` is a live stream of this device.
    unsafe fn mark_stream(&self, _stream: usize) -> Result<Marker> {
        Err(no_streams())
    }

    /// Makes what is sent to a stream from now on wait for a marker, which may be released at once.
    ///
    /// # Safety
    /// As for `mark_stream`.
    unsafe fn hold_stream(&self, _stream: usize, _marker: Marker) -> Result<()> {
        Err(no_streams())
    }

    /// Blocks until all that has been sent to any stream of the device, by any code, is done.
    fn wait_for_all_streams(&self) -> Result<()> {
        Err(no_streams())
    }
}

fn no_streams() -> Error {
    Error::new(ErrorKind::Unsupported, "this device has no streams")
}

/// A driver's own form of a graph, kept by the caller between replays. It may be dropped while it runs.
pub(crate) type NativeGraph = Option<Box<dyn Any + Send>>;

/// An in-order queue. Dropped only when idle, or when its device is lost.
///
/// For every `unsafe` method: the regions stay allocated until the commands are done, and nothing that conflicts with
/// them runs meanwhile. The commands themselves may be dropped as soon as the method returns.
pub(crate) trait Lane: Send {
    /// Makes later commands wait for a flushed marker of another lane of this device.
    unsafe fn wait_for(&mut self, marker: Marker) -> Result<()>;

    /// Sends one command, and gives a marker if `mark` asks for one. It never waits for the device.
    unsafe fn enqueue(&mut self, command: &Command, mark: Option<Mark>) -> Result<Option<Marker>>;

    /// Sends a run of up to [`MAX_BATCH`] launches, in order, for less than they cost one by one.
    /// `None` means that nothing was sent, and the caller sends them singly. An error means that the device is lost.
    unsafe fn enqueue_batch(&mut self, _launches: &[Command], _mark: Mark) -> Result<Option<Marker>> {
        Ok(None)
    }

    /// Sends a recorded run of launches, fills and `Route::Within` copies. `edges[i]` lists the earlier commands that
    /// command `i` must follow; running them in order is always right. Since the last call with this `native`, which
    /// may have been on another lane, only the regions and values of the commands in `changed` differ.
    unsafe fn enqueue_graph(&mut self, graph: GraphView<'_>, _native: &mut NativeGraph, mark: Mark) -> Result<Marker> {
        // SAFETY: the caller's promise covers each command.
        unsafe { enqueue_in_order(self, graph.commands, mark) }
    }

    /// The report for the last call that sent commands, if any of them can fault. The caller takes it after each such
    /// call, even one that failed or sent nothing, and keeps it until a later marker of this lane has been reached.
    fn take_fault_report(&mut self) -> Option<Box<dyn FaultReport>> {
        None
    }

    /// Makes sure that everything sent so far starts with no further call.
    fn flush(&mut self) -> Result<()>;
}

/// Tells which of the launches that one call sent have faulted.
pub(crate) trait FaultReport: Send {
    /// The index of each among the call's commands, with its error, in order. It calls no driver.
    ///
    /// # Safety
    /// The call's commands are done.
    unsafe fn faults(&self) -> Vec<(usize, Error)>;
}

/// The most launches in one batch.
pub(crate) const MAX_BATCH: usize = 64;

/// A recorded run of commands, as [`Lane::enqueue_graph`] describes it.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(any(feature = "cuda", feature = "sim")),
    expect(dead_code, reason = "only they have graphs of their own")
)]
pub(crate) struct GraphView<'a> {
    pub commands: &'a [Command],
    pub edges: &'a [Vec<u32>],
    pub changed: &'a [u32],
}

/// Sends commands one by one, with a marker on the last only.
///
/// # Safety
/// As for [`Lane::enqueue`].
pub(crate) unsafe fn enqueue_in_order(
    lane: &mut (impl Lane + ?Sized),
    commands: &[Command],
    mark: Mark,
) -> Result<Marker> {
    let mut marker = None;
    for (index, command) in commands.iter().enumerate() {
        // SAFETY: the caller's promise covers each command.
        marker = unsafe { lane.enqueue(command, (index + 1 == commands.len()).then_some(mark)) }?;
    }
    marker.ok_or_else(|| Error::new(ErrorKind::Driver, "the driver gave no event for the last command"))
}
