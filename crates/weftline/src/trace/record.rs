//! What the layers above tell the trace. Operations are named by their place in the order of submission.

use std::ops::Range;

use crate::error::{Caller, Error};
use crate::ids::MemoryId;

/// Since the trace began.
pub(crate) type Nanos = u64;

/// For one operation they come in the order listed, from `Added` to `Ran`, and all but `Added` and `Done` may be missing.
pub(crate) enum Record {
    Thread {
        thread: u32,
        name: String,
    },
    /// `slot` now stands for a new buffer.
    Buffer {
        slot: u32,
        element_size: usize,
        made_at: Caller,
    },
    Named {
        slot: u32,
        name: String,
    },
    Added(Added),
    Follows {
        id: u64,
        earlier: u64,
    },
    Uses {
        id: u64,
        used: Use,
    },
    /// The join is a barrier.
    Barrier {
        id: u64,
    },
    /// In the order of each lane.
    Sent {
        id: u64,
        lane: Lane,
        at: Nanos,
    },
    RanOnHost {
        id: u64,
        row: HostRow,
        times: Range<Nanos>,
    },
    /// The executor has noticed its end.
    Done {
        id: u64,
        at: Nanos,
        fate: Fate,
    },
    /// The device's times for `count` neighbours in a lane together, from `id` on.
    Ran {
        id: u64,
        count: usize,
        times: Option<Range<Nanos>>,
    },
    Waited(Box<Wait>),
    /// The program has given up the runtime, and its work is over.
    Settled,
    /// What is unfinished now will stay so.
    Closed,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Added {
    pub id: u64,
    pub kind: Kind,
    pub name: &'static str,
    pub caller: Caller,
    /// The host is 0.
    pub device: u16,
    /// 0 for none.
    pub queue: u64,
    pub thread: u32,
    pub at: Nanos,
    /// The runtime added it to serve the call.
    pub is_implicit: bool,
    /// How many a replay holds.
    pub commands: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Kernel,
    HostTask,
    External,
    Native,
    Replay,
    Fill,
    Copy,
    Upload,
    Download,
    Peer,
    Allocate,
    Join,
    Barrier,
    HostRead,
    HostWrite,
}

#[derive(Debug, Clone)]
pub(crate) struct Use {
    pub slot: u32,
    pub memory: MemoryId,
    pub bytes: Range<usize>,
    /// Only some rows of `bytes` are used.
    pub has_gaps: bool,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Compute(u8),
    Upload,
    Download,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum HostRow {
    Worker(u32),
    /// Each unfinished external task has one to itself, and no thread.
    External(u32),
}

#[derive(Debug, Clone)]
pub(crate) enum Fate {
    Unfinished,
    Done,
    Failed(Error),
    Skipped(Error),
}

/// A stretch in which a call kept the program waiting.
#[derive(Debug, Clone)]
pub(crate) struct Wait {
    pub name: &'static str,
    pub caller: Caller,
    pub thread: u32,
    pub times: Range<Nanos>,
    pub reason: Reason,
    /// It was a future that waited, and its thread was free.
    pub is_async: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Reason {
    /// For one operation, perhaps on behalf of the host read or write `access`.
    Operation {
        id: u64,
        access: Option<u64>,
    },
    /// For the operations up to `horizon`: those of a queue, or all if it is 0.
    Everything {
        queue: u64,
        horizon: u64,
    },
    BackPressure,
    Allocation {
        memory: MemoryId,
        bytes: usize,
    },
    Build {
        device: u16,
    },
    /// For the driver to take the operation `id`, or to make the device's lanes first.
    Driver {
        device: u16,
        id: u64,
    },
}
