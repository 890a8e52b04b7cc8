//! A block: storage for one interval of a buffer, and who has a claim on its bytes.

use std::ops::Range;

use super::freezes::Freezes;
use super::range_map::RangeMap;
use super::usage::{Usage, add_edge};
use super::{BufferId, Mode, Need, Schedule, Strided};
use crate::ids::{Edge, MemoryId, OpId, Status};

/// All boxes are in the buffer's bytes, not the block's.
#[derive(Debug)]
pub(super) struct Block {
    pub buffer: BufferId,
    pub memory: MemoryId,
    pub interval: Range<usize>,
    /// Gives the block its storage, where that could not be done at once.
    pub allocation: OpId,
    /// The planner's clock when a task last chose it.
    pub last_used: u64,
    /// Its position in its memory's list of blocks.
    pub position: usize,
    /// Its loans, and one more if it is foreign. While there are any, it is not in that list.
    pub anchors: u32,
    /// Its storage is imported.
    pub is_foreign: bool,
    pub usage: Usage,
    pub freezes: Freezes,
    /// Where it holds the buffer's current values, and how many bytes that is. The buffer's map of holders says the same,
    /// but is also cut wherever another block's validity changes.
    valid: RangeMap<bool>,
    valid_bytes: usize,
}

impl Block {
    pub fn new(need: &Need, allocation: OpId, last_used: u64) -> Self {
        let Need { buffer, memory, ref interval, .. } = *need;
        let (usage, valid) = (Usage::new(interval.clone()), RangeMap::new(interval.clone(), false));
        let (interval, freezes) = (interval.clone(), Freezes::default());
        let (position, anchors, is_foreign, valid_bytes) = Default::default();
        Self {
            buffer,
            memory,
            interval,
            allocation,
            last_used,
            position,
            anchors,
            is_foreign,
            usage,
            valid,
            valid_bytes,
            freezes,
        }
    }

    pub fn all(&self) -> Strided {
        self.interval.clone().into()
    }

    #[inline]
    pub fn valid_bytes(&self) -> usize {
        self.valid_bytes
    }

    #[inline]
    pub fn is_all_valid(&self) -> bool {
        self.valid_bytes == self.interval.len()
    }

    #[inline]
    pub fn holds(&self, bytes: &Strided) -> bool {
        self.is_all_valid() || self.valid.all(bytes, |valid| *valid)
    }

    /// The pieces of `bytes` that it does not hold.
    pub fn stale(&self, bytes: &Strided) -> smallvec::SmallVec<[Strided; 2]> {
        let mut stale = smallvec::SmallVec::new();
        self.valid.visit(bytes, |piece, valid| {
            if !valid {
                stale.push(piece);
            }
        });
        stale
    }

    /// Only `validity` calls this, which keeps the buffer's holders in step.
    pub fn set_valid(&mut self, bytes: &Strided, now: bool) {
        self.valid.update(bytes, |len, valid| match (std::mem::replace(valid, now), now) {
            (false, true) => self.valid_bytes += len,
            (true, false) => self.valid_bytes -= len,
            _ => {}
        });
    }

    /// Whether no unfinished operation uses `bytes`.
    pub fn is_idle(&self, bytes: &Strided, schedule: &impl Schedule) -> bool {
        let is_pending = |op: OpId| schedule.status(op) == Status::Pending;
        !is_pending(self.allocation) && !self.usage.any(bytes, is_pending)
    }

    /// Whether some writer of `bytes` passes `test`. It may have finished.
    pub fn has_writer(&self, bytes: &Strided, mut test: impl FnMut(OpId) -> bool) -> bool {
        !self.usage.runs().all(bytes, |users| !test(users.writer))
    }

    /// Adds what an operation must follow to use `bytes`.
    #[inline]
    pub fn edges(&mut self, bytes: &Strided, mode: Mode, schedule: &mut impl Schedule, edges: &mut Vec<Edge>) {
        if self.allocation != OpId::NONE {
            add_edge(Edge::data(self.allocation), schedule, edges);
        }
        match mode {
            Mode::Read => self.usage.read_edges(bytes, schedule, edges),
            Mode::ReadWrite | Mode::Discard => self.usage.write_edges(bytes, mode.reads(), schedule, edges),
            Mode::Reserve => {}
        }
    }
}
