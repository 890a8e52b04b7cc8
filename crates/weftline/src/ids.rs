//! The names by which the planner and the executor speak of the same things.

/// One operation. Ids are never reused, so a stale one simply reads as finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OpId(pub u64);

impl OpId {
    /// An operation that has always been done.
    pub const NONE: Self = Self(0);
}

impl Default for OpId {
    fn default() -> Self {
        Self::NONE
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Pending,
    Done,
    /// Finished without its result, by its own fault or because its input was poisoned.
    Failed,
}

/// An operation that must finish first. An operation finishes only after all those it has edges to, even when skipped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Edge {
    pub op: OpId,
    /// Whether its output is needed, so that its failure is passed on.
    pub carries_data: bool,
}

impl Edge {
    pub fn data(op: OpId) -> Self {
        Self { op, carries_data: true }
    }

    pub fn order(op: OpId) -> Self {
        Self { op, carries_data: false }
    }
}

/// Host memory, or the memory of the device with this index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MemoryId(pub u16);

impl MemoryId {
    pub const HOST: Self = Self(0);

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Storage for one interval of one buffer, in one memory. Reused once released.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockId(pub u32);

impl BlockId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Bytes of a block. An empty place belongs to no block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub block: BlockId,
    pub memory: MemoryId,
    pub offset: usize,
    pub len: usize,
    /// Only the rows of a box are used, of which these bytes are the hull.
    pub has_gaps: bool,
}
