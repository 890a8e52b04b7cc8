//! Command buffers: their handles, states and commands.
//!
//! Every call checks first and changes the buffer last, in one step under its lock, so a refusal leaves no trace.
//! Handles are serial numbers that are never reused, so a stale one is simply unknown.

mod graph;
mod join;
mod kernel;
mod operation;
mod replay;
mod snapshot;
mod update;

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, ReentrantMutex, RwLock};
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::graph::Graph;
use self::join::Join;
pub use self::kernel::{KernelCommand, KernelOptions, KernelSource};
pub use self::operation::{Operation, Pattern};
use self::replay::{Events, Lane};
use self::snapshot::Snapshots;
pub use self::update::Update;
use crate::driver::{DeviceFacts, Owned, Query};
use crate::refusal::{Refusal, Result, refusal, require};
use crate::rules::Target;
use crate::sys::*;
use crate::track::{Released, Table};

static BUFFERS: Table<CommandBuffer, Buffer> = Table::new();
static COMMANDS: RwLock<FxHashMap<MutableCommand, (Weak<Buffer>, usize)>> =
    RwLock::new(FxHashMap::with_hasher(FxBuildHasher));

/// Far from the small numbers that a confused caller might pass.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(1 << (usize::BITS - 2));
/// Shared by all buffers, so that one buffer's sync-point is none of another's.
static NEXT_SYNC_POINT: AtomicU32 = AtomicU32::new(1);

/// The properties of `clCreateCommandBufferKHR`.
pub struct BufferOptions {
    pub flags: u64,
    pub asserts: u64,
    /// As given, with the terminator.
    pub list: Vec<u64>,
}

pub struct Buffer {
    pub handle: CommandBuffer,
    pub target: Target,
    pub options: BufferOptions,
    pub queue: Owned<Queue>,
    lane: Lane,
    /// Made for the first replay on an out-of-order queue.
    join: OnceLock<Join>,
    /// Empty, and kept for its capacity: a large allocation makes glibc merge the small free blocks that drivers reuse.
    spare_events: Mutex<Events>,
    snapshots: Snapshots,
    /// Held by an update from reading its commands to replacing them. Reentrant, since it calls the driver meanwhile.
    updating: ReentrantMutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    finalized: bool,
    /// A replay takes a reference and lets go of the lock. An update meanwhile changes a copy.
    graph: Arc<Graph>,
    /// How many kernel commands still lack an argument.
    incomplete: usize,
    sync_points: FxHashMap<u32, usize>,
    handles: Vec<MutableCommand>,
}

/// What the application asked to be given for a command.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub sync_point: bool,
    pub handle: bool,
}

fn unknown_buffer() -> Refusal {
    refusal!(CL_INVALID_COMMAND_BUFFER_KHR, "the command buffer is null, released or not one of this layer's")
}

/// The context and device of a queue.
fn place_of(queue: Queue) -> Result<(Context, Device)> {
    let context = (queue != Queue(0)).then(|| queue.info(CL_QUEUE_CONTEXT).ok()).flatten();
    let context = context.ok_or_else(|| refusal!(CL_INVALID_COMMAND_QUEUE, "the queue is not valid"))?;
    Ok((context, queue.info(CL_QUEUE_DEVICE)?))
}

impl Buffer {
    pub fn create(queue: Queue, options: BufferOptions) -> Result<CommandBuffer> {
        let (context, device) = place_of(queue)?;
        let facts = DeviceFacts::of(device)?;
        require!(facts.version >= (1, 2), CL_INCOMPATIBLE_COMMAND_QUEUE_KHR, "the device is older than OpenCL 1.2");
        let handle = CommandBuffer(NEXT_HANDLE.fetch_add(1, Relaxed));
        let buffer = Self {
            handle,
            target: Target { context, facts },
            options,
            queue: Owned::retain(queue)?,
            lane: Lane::of(queue)?,
            join: OnceLock::new(),
            spare_events: Mutex::default(),
            snapshots: Snapshots::default(),
            updating: ReentrantMutex::new(()),
            state: Mutex::default(),
        };
        BUFFERS.insert(handle, Arc::new(buffer));
        Ok(handle)
    }

    pub fn find(handle: CommandBuffer) -> Result<Arc<Self>> {
        BUFFERS.get(handle).ok_or_else(unknown_buffer)
    }

    pub fn retain(handle: CommandBuffer) -> Result {
        BUFFERS.retain(handle).then_some(()).ok_or_else(unknown_buffer)
    }

    /// Unfinished replays need no waiting for: the driver keeps what its enqueued commands use.
    pub fn release(handle: CommandBuffer) -> Result {
        if matches!(BUFFERS.release(handle), Released::Unknown) { Err(unknown_buffer()) } else { Ok(()) }
    }

    pub fn references(&self) -> u32 {
        BUFFERS.references(self.handle)
    }

    pub fn is_mutable(&self) -> bool {
        self.options.flags & CL_COMMAND_BUFFER_MUTABLE_KHR != 0
    }

    /// The `cl_command_buffer_state_khr`.
    pub fn state(&self) -> u32 {
        match *self.state.lock() {
            State { finalized: false, .. } => CL_COMMAND_BUFFER_STATE_RECORDING_KHR,
            State { incomplete: 0, .. } => CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR,
            _ => CL_COMMAND_BUFFER_STATE_FINALIZED_KHR,
        }
    }

    pub fn check_recording(&self) -> Result {
        self.state.lock().check_recording()
    }

    pub fn finalize(&self) -> Result {
        let mut state = self.state.lock();
        state.check_recording()?;
        state.finalized = true;
        Ok(())
    }

    /// The commands that sync-points name. Commands are never removed, so the answer stays true.
    pub fn resolve(&self, sync_points: &[u32]) -> Result<Vec<usize>> {
        let state = self.state.lock();
        let unknown = |point| refusal!(CL_INVALID_SYNC_POINT_WAIT_LIST_KHR, "{point} is no sync-point of this buffer");
        sync_points.iter().map(|point| state.sync_points.get(point).copied().ok_or_else(|| unknown(point))).collect()
    }

    /// Appends a checked command. The results that were not wanted are zero.
    pub fn record(
        self: &Arc<Self>,
        operation: Operation,
        after: Vec<usize>,
        wanted: Wanted,
    ) -> Result<(u32, MutableCommand)> {
        let mut state = self.state.lock();
        state.check_recording()?;
        let index = state.graph.nodes().len();
        require!(index < u32::MAX as usize, CL_OUT_OF_RESOURCES, "the buffer is full");
        state.incomplete += usize::from(operation.as_kernel().is_some_and(|command| !command.is_complete()));
        Arc::make_mut(&mut state.graph).push(operation, after, self.lane.in_order());

        let (mut sync_point, mut handle) = (0, MutableCommand(0));
        if wanted.sync_point {
            // The counter may have wrapped around.
            while sync_point == 0 || state.sync_points.contains_key(&sync_point) {
                sync_point = NEXT_SYNC_POINT.fetch_add(1, Relaxed);
            }
            state.sync_points.insert(sync_point, index);
        }
        if wanted.handle {
            handle = MutableCommand(NEXT_HANDLE.fetch_add(1, Relaxed));
            state.handles.push(handle);
            COMMANDS.write().insert(handle, (Arc::downgrade(self), index));
        }
        Ok((sync_point, handle))
    }

    /// The buffer of a kernel command, the command's place in it, and its present value.
    pub fn find_command(handle: MutableCommand) -> Result<(Arc<Self>, usize, Arc<KernelCommand>)> {
        let entry = COMMANDS.read().get(&handle).cloned();
        let found = entry.and_then(|(buffer, index)| {
            let buffer = buffer.upgrade()?;
            let command = buffer.state.lock().graph.nodes()[index].operation.as_kernel()?.clone();
            Some((buffer, index, command))
        });
        found.ok_or_else(|| refusal!(CL_INVALID_MUTABLE_COMMAND_KHR, "the command is null, or its buffer is released"))
    }
}

impl State {
    fn check_recording(&self) -> Result {
        require!(!self.finalized, CL_INVALID_OPERATION, "the command buffer is already finalized");
        Ok(())
    }

    fn check_finalized(&self) -> Result {
        require!(self.finalized, CL_INVALID_OPERATION, "the command buffer is not finalized");
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut commands = COMMANDS.write();
        for handle in &self.state.get_mut().handles {
            commands.remove(handle);
        }
    }
}
