//! A block, and the unfinished operations that use each of its bytes.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::range_map::{RangeMap, overlap};
use super::{BufferId, Schedule};
use crate::ids::{Edge, MemoryId, OpId, Status};
use crate::sweep::Sweep;

/// A block's users may be split into this many runs before the finished ones are swept away. A program with fewer tiles
/// finds its cuts in place, and does not pay to make them again.
pub(super) const MIN_RUN_ALLOWANCE: usize = 4096;

/// Keeps a range of a host block from being written for as long as a clone lives. Nothing ever waits for one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pin(Arc<()>);

impl Pin {
    /// `get_mut` orders the holder's reads before whatever the planner does next; a plain count would not.
    fn is_held(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_none()
    }
}

type Readers = SmallVec<[OpId; 4]>;

/// Who used some bytes last. A failed writer stays, since it is the bytes' poison.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Users {
    pub writer: OpId,
    /// Those since the writer, less some that are finished or that a later reader follows.
    pub readers: Readers,
}

impl Users {
    /// Forgets what is finished, so that runs with different histories can merge.
    pub fn forget_finished(&mut self, schedule: &impl Schedule) {
        if schedule.status(self.writer) == Status::Done {
            self.writer = OpId::NONE;
        }
        self.readers.retain(|reader| schedule.status(*reader) == Status::Pending);
    }
}

/// All ranges are in the buffer's bytes, not the block's.
#[derive(Debug)]
pub(super) struct Block {
    pub buffer: BufferId,
    pub memory: MemoryId,
    pub interval: Range<usize>,
    /// Gives the block its storage, where that could not be done at once.
    pub allocation: OpId,
    /// How much of it holds the buffer's current values.
    pub valid_bytes: usize,
    /// The planner's clock when a task last chose it.
    pub last_used: u64,
    /// Its position in its memory's list of blocks.
    pub position: usize,
    pub users: RangeMap<Users>,
    /// With more runs than this, `users` is swept.
    pub run_allowance: usize,
    pub pins: Vec<(Range<usize>, Pin)>,
}

impl Block {
    pub fn is_pinned(&mut self, range: &Range<usize>) -> bool {
        self.pins.retain_mut(|(_, pin)| pin.is_held());
        self.pins.iter().any(|(pinned, _)| overlap(pinned, range))
    }

    pub fn pin(&mut self, range: Range<usize>) -> Pin {
        self.pins.sweep_if_full(|pins| pins.retain_mut(|(_, pin)| pin.is_held()));
        let pin = Pin::default();
        self.pins.push((range, pin.clone()));
        pin
    }

    /// Whether no unfinished operation uses `range`.
    pub fn is_idle(&self, range: Range<usize>, schedule: &impl Schedule) -> bool {
        let finished = |op: &OpId| schedule.status(*op) != Status::Pending;
        finished(&self.allocation)
            && self.users.all(range, |users| finished(&users.writer) && users.readers.iter().rev().all(finished))
    }

    /// Adds what an operation must follow to use `range`.
    #[inline]
    pub fn edges(
        &self,
        range: Range<usize>,
        reads: bool,
        writes: bool,
        schedule: &impl Schedule,
        edges: &mut Vec<Edge>,
    ) {
        let mut add = |edge: Edge| match schedule.status(edge.op) {
            Status::Pending => edges.push(edge),
            Status::Failed if edge.carries_data => edges.push(edge),
            _ => {}
        };
        if self.allocation != OpId::NONE {
            add(Edge::data(self.allocation));
        }
        if reads || writes {
            self.users.visit(range, |_, users| {
                add(Edge { op: users.writer, carries_data: reads });
                if writes {
                    users.readers.iter().for_each(|reader| add(Edge::order(*reader)));
                }
            });
        }
    }

    /// Notes a reader, which has the sorted `edges`.
    #[inline]
    pub fn note_read(&mut self, range: Range<usize>, op: OpId, edges: &[Edge], schedule: &impl Schedule) {
        self.users.update(range, |_, users| {
            if schedule.status(users.writer) == Status::Done {
                users.writer = OpId::NONE;
            }
            users.readers.sweep_if_full(|readers| readers.retain(|reader| schedule.status(*reader) == Status::Pending));
            let implied = |last: OpId| {
                last == op
                    || edges.binary_search_by_key(&last, |edge| edge.op).is_ok()
                    || schedule.status(last) != Status::Pending
            };
            while users.readers.last().is_some_and(|last| implied(*last)) {
                users.readers.pop();
            }
            users.readers.push(op);
        });
        self.limit_runs(schedule);
    }

    #[inline]
    pub fn note_write(&mut self, range: Range<usize>, op: OpId, schedule: &impl Schedule) {
        self.users.update(range, |_, users| {
            users.writer = op;
            users.readers.clear();
        });
        self.limit_runs(schedule);
    }

    /// Takes out the readers of one run, if they will all be skipped because its writer fails.
    pub fn take_skipped_readers(&mut self, run: Range<usize>, schedule: &impl Schedule) -> Readers {
        let mut skipped = Readers::new();
        if schedule.has_failures() && self.users.all(run.clone(), |users| schedule.readers_are_skipped(users.writer)) {
            self.users.update(run, |_, users| skipped.append(&mut users.readers));
        }
        skipped
    }

    /// Runs merge only where they are used, so each range that is used just once would otherwise stay for good.
    #[inline]
    fn limit_runs(&mut self, schedule: &impl Schedule) {
        if self.users.run_count() > self.run_allowance {
            self.users.update(self.interval.clone(), |_, users| users.forget_finished(schedule));
            self.run_allowance = MIN_RUN_ALLOWANCE.max(2 * self.users.run_count());
        }
    }
}

/// Sorts edges and leaves one for each operation, which carries data if any did.
#[inline]
pub(super) fn normalise(edges: &mut Vec<Edge>) {
    if edges.len() > 1 {
        edges.sort_unstable_by_key(|edge| (edge.op, !edge.carries_data));
        edges.dedup_by_key(|edge| edge.op);
    }
}
