//! The planner: a task's declared ranges in; operations on blocks, with edges, out.
//!
//! Two maps carry the design. For each run of a *buffer* it knows which blocks hold the current values (`validity`).
//! For each run of a *block* it knows which unfinished operations use it (`usage`). A task picks a block for each of
//! its spans (`placement`, `needs`), has the stale runs of those filled (`transfer`), and follows the users that it
//! conflicts with. Since any block may hold any run, one mechanism serves for renaming around snapshots and stalled
//! readers (`delay`), for partial allocation and for eviction (`budget`, `eviction`). What that leaves behind is cleared
//! away (`tidy`). A span is a box of up to three dimensions (`strided`), which the maps keep as one thing (`range_map`).
//!
//! Everything here describes the state after all submitted work, whether or not that has run yet.
#![forbid(unsafe_code)]

mod aliasing;
mod block;
mod block_set;
mod box_index;
mod budget;
mod coalesce;
mod delay;
mod eviction;
mod foreign;
mod freezes;
mod needs;
mod placement;
mod range_map;
mod recorded;
mod steps;
mod strided;
#[cfg(test)]
mod tests;
mod tidy;
mod transfer;
mod usage;
mod validity;

use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use slab::Slab;

pub(crate) use self::aliasing::find_clash;
use self::block::Block;
use self::block_set::BlockSet;
use self::budget::Memory;
pub(crate) use self::budget::{MemoryLimits, Probe};
pub(crate) use self::foreign::{ADDRESSES, Lent};
pub(crate) use self::freezes::Freeze;
pub(crate) use self::needs::Need;
pub(crate) use self::placement::{MAX_ALIGNMENT, SMALL_BYTES, is_sliver};
use self::range_map::RangeMap;
pub(crate) use self::range_map::overlap;
pub(crate) use self::recorded::RecordedPlan;
pub(crate) use self::strided::Strided;
use self::validity::Holders;
use crate::error::Caller;
use crate::ids::{BlockId, Edge, MemoryId, OpId, Place, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferId(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Read,
    ReadWrite,
    Discard,
    /// Wants room and nothing else.
    Reserve,
}

// Every hazard follows from these two. They name each mode, so that a new one does not compile until it is placed.
impl Mode {
    pub fn reads(self) -> bool {
        match self {
            Self::Read | Self::ReadWrite => true,
            Self::Discard | Self::Reserve => false,
        }
    }

    pub fn writes(self) -> bool {
        match self {
            Self::ReadWrite | Self::Discard => true,
            Self::Read | Self::Reserve => false,
        }
    }
}

/// Bytes of a buffer that a task needs side by side in one memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Span {
    pub buffer: BufferId,
    pub memory: MemoryId,
    pub range: Range<usize>,
    pub mode: Mode,
    /// The box that is used, if it has gaps. `range` is then its hull, or empty.
    pub shape: Option<Arc<Strided>>,
}

impl Span {
    #[inline]
    pub fn new(buffer: BufferId, memory: MemoryId, range: Range<usize>, mode: Mode) -> Self {
        Self { buffer, memory, range, mode, shape: None }
    }

    pub fn strided(buffer: BufferId, memory: MemoryId, shape: Strided, mode: Mode) -> Self {
        let shape = shape.simplified();
        Self { buffer, memory, range: shape.hull(), mode, shape: (!shape.is_contiguous()).then(|| Arc::new(shape)) }
    }

    /// The bytes that are used. The span is not empty.
    #[inline]
    pub fn bytes(&self) -> Strided {
        self.shape.as_deref().copied().unwrap_or_else(|| self.range.clone().into())
    }

    /// Whether both use some byte of one buffer.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.buffer == other.buffer && overlap(&self.range, &other.range) && self.bytes().overlaps(&other.bytes())
    }
}

/// Bytes of a span that a task really uses. Never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Part {
    pub span: usize,
    pub bytes: Strided,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Task,
    /// A task that the host itself runs, and that so can work in any host memory.
    HostTask,
    /// A host read, which freezes its bytes and so should not tie up a large block for a few.
    Snapshot,
    /// A host read that copies its bytes out once they are ready, and so may use any block.
    Loan,
    /// The planner's own copy of values that will then be nowhere else.
    WriteBack,
    /// A host write that must not wait, and so needs bytes that nothing uses.
    HostDiscard,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Request<'a> {
    pub spans: &'a [Span],
    /// Where there are any, the task uses only these bytes of its spans.
    pub parts: &'a [Part],
    pub purpose: Purpose,
}

impl<'a> Request<'a> {
    pub fn task(spans: &'a [Span]) -> Self {
        Self { spans, parts: &[], purpose: Purpose::Task }
    }

    #[inline]
    pub fn for_each_use(&self, mut visit: impl FnMut(usize, &Strided, Mode)) {
        if self.parts.is_empty() {
            let used = self.spans.iter().enumerate().filter(|(_, span)| !span.range.is_empty());
            for (index, span) in used {
                visit(index, &span.bytes(), span.mode);
            }
        } else {
            for part in self.parts {
                visit(part.span, &part.bytes, part.mode);
            }
        }
    }
}

/// Why a request was not planned. No value has changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Refusal {
    HostWriteAlive {
        buffer: BufferId,
        taken: Caller,
    },
    OnLoan {
        buffer: BufferId,
        lent: Lent,
    },
    TooLarge {
        memory: MemoryId,
        bytes: usize,
        limit: usize,
    },
    /// Get this storage from the drivers, which the planner may not wait for, and ask again.
    Needs(Vec<Need>),
    /// The plan would rely on the driver having this much in all. Find out, `settle_budget`, and ask again.
    Probe(Probe),
}

/// Where the planner's own operations go, and how it learns what has finished.
pub(crate) trait Schedule {
    fn status(&self, op: OpId) -> Status;
    /// False only if no operation is `Failed` and no memory is lost.
    fn has_failures(&self) -> bool;
    /// Whether the operation has failed, or is sure to.
    fn is_doomed(&self, op: OpId) -> bool;
    /// Whether the operation is doomed, and no reader of its output touches memory. After a kernel's fault, some may.
    fn readers_are_skipped(&self, op: OpId) -> bool {
        self.is_doomed(op)
    }
    /// Whether an unfinished operation runs, or follows, the user's code on the host, which can block.
    fn may_stall(&self, op: OpId) -> bool;
    /// Whether an unfinished operation came from `zero` or `copy`.
    fn is_transfer(&self, op: OpId) -> bool;
    fn is_lost(&self, memory: MemoryId) -> bool;
    /// Whether it is too late to stop and ask a driver anything.
    fn is_committed(&self) -> bool;
    /// Whether storage for these blocks is at hand.
    fn has_storage(&self, needs: &[Need]) -> bool;
    /// Runs `plan` so that no queue counts the operations that it adds as its own work.
    fn for_no_queue<R>(&mut self, plan: impl FnOnce(&mut Self) -> R) -> R {
        plan(self)
    }
    /// Gives a block storage once `after` have made room. `OpId::NONE` means that it has it already.
    fn allocate(&mut self, block: BlockId, memory: MemoryId, bytes: usize, after: &[Edge]) -> OpId;
    /// Takes a block's storage back after its users. The id is free at once.
    fn release(&mut self, block: BlockId, evicted: bool, after: &[Edge]) -> OpId;
    /// An operation that only follows `after`, and that no queue counts as its own.
    fn join(&mut self, after: &[Edge]) -> OpId;
    fn zero(&mut self, bytes: Bytes<'_>, to: Place, after: &[Edge]) -> OpId;
    fn copy(&mut self, bytes: Bytes<'_>, from: Place, to: Place, after: &[Edge]) -> OpId;
}

/// Which bytes of which buffer one of the planner's own operations is about.
pub(crate) type Bytes<'a> = (BufferId, &'a Strided);

#[derive(Debug)]
struct Buffer {
    len: usize,
    holders: RangeMap<Holders>,
    blocks: BlockSet,
    /// The whole host block that writes go to, so that the buffer's address lasts. Reads that avoid it for a while do not
    /// displace it; a snapshot in the way of a write does, and so does a discard of bytes in use.
    home: Option<BlockId>,
    /// Whether reads wait for `home` too, since a binding has been promised one address for all its accesses.
    reads_at_home: bool,
    host_write: Option<Caller>,
    /// The block in memory that other code owns, if there is one.
    imported: Option<BlockId>,
    loans: Vec<Lent>,
    /// A block was added or went stale since `release_superseded` last looked.
    untidy: bool,
    /// It has too many host blocks, or too many bytes in them.
    crowded: bool,
    /// How many host blocks are not too many.
    host_allowance: usize,
    /// A whole host block is worth asking for where less would do: the host is large enough, and has not refused one.
    fits_host: bool,
}

#[derive(Debug)]
pub(crate) struct Planner {
    buffers: Table<Buffer>,
    blocks: Table<Block>,
    memories: Vec<Memory>,
    /// The transfers that are delayed, and some that have finished.
    delayed: FxHashSet<OpId>,
    reads_since_sweep: usize,
    /// Counts requests.
    clock: u64,
    places: Vec<Place>,
    edges: Vec<Edge>,
    /// Scratch for the edges of the planner's own operations.
    own_edges: Vec<Edge>,
}

impl Planner {
    /// The host's memory comes first.
    pub fn new(memories: impl IntoIterator<Item = MemoryLimits>) -> Self {
        Self {
            buffers: Table(Slab::new()),
            blocks: Table(Slab::new()),
            memories: memories.into_iter().map(Memory::new).collect(),
            delayed: FxHashSet::default(),
            reads_since_sweep: 0,
            clock: 0,
            places: Vec::new(),
            edges: Vec::new(),
            own_edges: Vec::new(),
        }
    }

    /// A buffer of zeros that has no block.
    pub fn add_buffer(&mut self, len: usize) -> BufferId {
        let buffer = Buffer {
            len,
            holders: RangeMap::new(0..len, Holders::zeros()),
            blocks: BlockSet::new(len),
            home: None,
            reads_at_home: false,
            host_write: None,
            imported: None,
            loans: Vec::new(),
            untidy: false,
            crowded: false,
            host_allowance: tidy::MAX_HOST_BLOCKS,
            fits_host: len <= self.memories[MemoryId::HOST.index()].limits.max_block,
        };
        BufferId(self.buffers.0.insert(buffer) as u32)
    }

    pub fn remove_buffer(&mut self, buffer: BufferId, schedule: &mut impl Schedule) {
        for block in self.buffers.0.remove(buffer.0 as usize).blocks.all() {
            self.release(block, false, schedule);
        }
        self.trust_limits(schedule);
    }

    /// Starts or ends a host write, during which every request for the buffer is refused.
    pub fn set_host_write(&mut self, buffer: BufferId, taken: Option<Caller>) {
        self.buffers[buffer].host_write = taken;
    }

    /// From here on, a block that is chosen counts as in use by a new request, and is not evicted for it.
    #[inline]
    pub fn begin_request(&mut self) {
        self.clock += 1;
    }

    /// Chooses the task's blocks and brings what it reads to them; `places` and `edges` then describe it.
    /// This changes no value, so a task need not go on to `commit`.
    #[inline]
    pub fn prepare(&mut self, request: Request<'_>, schedule: &mut impl Schedule) -> Result<(), Refusal> {
        self.begin_request();
        self.place(request, schedule)?;
        self.bring(request, schedule);
        Ok(())
    }

    /// As `prepare`, for a request with parts. False if its commands should be prepared one by one instead: they do not
    /// fit together, or one that only reads would do better in another block.
    pub fn prepare_together(&mut self, request: Request<'_>, schedule: &mut impl Schedule) -> bool {
        self.begin_request();
        let goes_together = self.place(request, schedule).is_ok() && !self.holds_up_a_part(request, schedule);
        if goes_together {
            self.bring(request, schedule);
        }
        goes_together
    }

    /// What `prepare_together` would ask for now, or `None` if it would be false. Nothing is planned.
    pub fn foresee_together(&mut self, request: Request<'_>, schedule: &impl Schedule) -> Option<Vec<Need>> {
        self.foresee(request, schedule).ok().filter(|_| !self.holds_up_a_part(request, schedule))
    }

    #[inline]
    fn bring(&mut self, request: Request<'_>, schedule: &mut impl Schedule) {
        self.edges.clear();
        request.for_each_use(|span, bytes, mode| {
            let block = self.places[span].block;
            if mode.reads() {
                self.make_valid(block, bytes, schedule);
            }
            self.blocks[block].edges(bytes, mode, schedule, &mut self.edges);
        });
        usage::normalise(&mut self.edges);
    }

    /// Where each span of the last prepared request lies.
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// What the last prepared request must follow.
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    /// Makes `op` the user of the request that was just prepared.
    #[inline]
    pub fn commit(&mut self, request: Request<'_>, op: OpId, schedule: &mut impl Schedule) {
        request.for_each_use(|span, bytes, mode| {
            let block = self.places[span].block;
            if mode.writes() {
                self.note_write(block, bytes, op, schedule);
            } else if mode.reads() {
                self.blocks[block].usage.note_read(bytes, op, &self.edges, schedule);
            }
        });
        self.tidy(request, schedule);
    }

    /// Ends a prepared request that is not committed. Its places may be gone afterwards, unless they hold its values.
    #[inline]
    pub fn tidy(&mut self, request: Request<'_>, schedule: &mut impl Schedule) {
        for span in request.spans {
            if self.buffers[span.buffer].untidy {
                self.release_superseded(span.buffer, schedule);
            }
        }
    }

    /// Makes `block` the only holder of `bytes`, with `op` as their writer.
    #[inline]
    pub fn note_write(&mut self, block: BlockId, bytes: &Strided, op: OpId, schedule: &impl Schedule) {
        self.blocks[block].usage.note_write(bytes, op, schedule);
        self.make_sole_holder(block, bytes);
    }

    /// Sends later writes of `bytes` to another block while the freeze lives. Also gives the block's size.
    pub fn freeze(&mut self, block: BlockId, bytes: &Strided) -> (Freeze, usize) {
        let block = &mut self.blocks[block];
        (block.freezes.add(bytes), block.interval.len())
    }

    /// Visits every operation whose failure could still be passed on.
    pub fn for_each_writer(&self, mut visit: impl FnMut(OpId)) {
        for (_, block) in &self.blocks.0 {
            visit(block.allocation);
            block.usage.for_each_writer(&mut visit);
        }
    }

    #[inline]
    fn place_of(&self, block: BlockId, bytes: &Strided) -> Place {
        let (Block { memory, interval, .. }, has_gaps) = (&self.blocks[block], !bytes.is_contiguous());
        Place { block, memory: *memory, offset: bytes.start - interval.start, len: bytes.hull().len(), has_gaps }
    }
}

/// A slab that is indexed by a typed id.
#[derive(Debug)]
struct Table<T>(Slab<T>);

macro_rules! indexed_by {
    ($id:ty, $item:ty) => {
        impl Index<$id> for Table<$item> {
            type Output = $item;
            #[inline]
            fn index(&self, id: $id) -> &$item {
                &self.0[id.0 as usize]
            }
        }
        impl IndexMut<$id> for Table<$item> {
            #[inline]
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.0[id.0 as usize]
            }
        }
    };
}
indexed_by!(BufferId, Buffer);
indexed_by!(BlockId, Block);
