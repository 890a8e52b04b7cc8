//! The unfinished operations that use each byte of a block.
//!
//! Each run has its last writer and its readers since. That alone is quadratic where many tasks each read what many
//! others wrote, so a read of many runs is noted on *cells* instead. The block is one cell, and each cell has eight
//! smaller ones. A cell keeps its own readers, and a join of its writers that lasts until one of its bytes is written.
//! A read takes the largest cells that lie inside it, so it follows exactly the writers of its own bytes.

use std::ops::Range;

use smallvec::SmallVec;

use super::box_index::BoxIndex;
use super::range_map::RangeMap;
use super::{Schedule, Strided};
use crate::ids::{Edge, OpId, Status};
use crate::sweep::Sweep;

/// The users may be split into this many runs before the finished ones are swept away. A program with fewer tiles finds
/// its cuts in place, and does not pay to make them again.
const MIN_RUN_ALLOWANCE: usize = 4096;
/// Up to this many operations are followed directly, which a device can order by itself. A join ends on the host, so it
/// costs a round trip.
const MAX_DIRECT: usize = 32;
const CELL_PARTS: usize = 8;

/// Some that are finished, or that a later reader follows, have been left out. Many may have been replaced by their join.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Readers(SmallVec<[OpId; 4]>);

impl Readers {
    /// Adds a reader, which has the sorted `edges`.
    #[inline]
    fn add(&mut self, op: OpId, edges: &[Edge], schedule: &impl Schedule) {
        self.0.sweep_if_full(|readers| readers.retain(|reader| schedule.status(*reader) == Status::Pending));
        let implied = |last: OpId| {
            last == op
                || edges.binary_search_by_key(&last, |edge| edge.op).is_ok()
                || schedule.status(last) != Status::Pending
        };
        while self.0.last().is_some_and(|last| implied(*last)) {
            self.0.pop();
        }
        self.0.push(op);
    }

    fn forget_finished(&mut self, schedule: &impl Schedule) {
        self.0.retain(|reader| schedule.status(*reader) == Status::Pending);
    }

    /// Keeps the list short, where it may be copied or followed many times. The last reader may not have started yet.
    #[inline]
    fn shorten(&mut self, schedule: &mut impl Schedule) {
        if self.0.len() > 2 * MAX_DIRECT {
            self.join(MAX_DIRECT, schedule);
        }
    }

    /// Replaces all but the last by their join, if more than `few` of them are unfinished.
    #[cold]
    fn join(&mut self, few: usize, schedule: &mut impl Schedule) {
        self.forget_finished(schedule);
        if let [earlier @ .., last] = &self.0[..]
            && earlier.len() > few
        {
            let edges: Vec<_> = earlier.iter().copied().map(Edge::order).collect();
            self.0 = SmallVec::from_slice(&[schedule.join(&edges), *last]);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The newest is the likeliest to be unfinished.
    fn any(&self, test: impl FnMut(OpId) -> bool) -> bool {
        self.0.iter().rev().copied().any(test)
    }
}

/// Who used some bytes last. A failed writer stays, since it is the bytes' poison.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Users {
    pub writer: OpId,
    readers: Readers,
}

impl Users {
    /// Forgets what is finished, so that runs with different histories can merge.
    fn forget_finished(&mut self, schedule: &impl Schedule) {
        if schedule.status(self.writer) == Status::Done {
            self.writer = OpId::NONE;
        }
        self.readers.forget_finished(schedule);
    }
}

#[derive(Debug, Default)]
struct Cell {
    writers: Writers,
    /// Each reads all of the cell.
    readers: Readers,
}

#[derive(Debug, Clone, Copy, Default)]
enum Writers {
    #[default]
    Unread,
    /// One read has followed them directly. A join pays only from the second on.
    ReadOnce,
    Joined(OpId),
}

impl Cell {
    fn is_live(&mut self, schedule: &impl Schedule) -> bool {
        self.readers.forget_finished(schedule);
        let is_joining = matches!(self.writers, Writers::Joined(join) if schedule.status(join) != Status::Done);
        is_joining || !self.readers.is_empty() || matches!(self.writers, Writers::ReadOnce)
    }
}

/// All boxes are in the buffer's bytes, not the block's.
#[derive(Debug)]
pub(super) struct Usage {
    runs: RangeMap<Users>,
    cells: BoxIndex<Cell>,
    /// Uses since the last sweep that may have cut the row of a band, which `run_count` does not see.
    strided_uses: usize,
    /// With more runs than this, they are swept.
    run_allowance: usize,
}

impl Usage {
    pub fn new(interval: Range<usize>) -> Self {
        let runs = RangeMap::new(interval, Users::default());
        Self { runs, cells: BoxIndex::default(), strided_uses: 0, run_allowance: MIN_RUN_ALLOWANCE }
    }

    /// It does not show the readers of cells.
    #[inline]
    pub fn runs(&self) -> &RangeMap<Users> {
        &self.runs
    }

    /// Whether some operation that used `bytes` last passes `test`. It may have finished.
    pub fn any(&self, bytes: &Strided, mut test: impl FnMut(OpId) -> bool) -> bool {
        !self.runs.all(bytes, |users| !test(users.writer)) || self.any_reader(bytes, test)
    }

    /// The same for readers alone.
    pub fn any_reader(&self, bytes: &Strided, mut test: impl FnMut(OpId) -> bool) -> bool {
        !self.runs.all(bytes, |users| !users.readers.any(&mut test))
            || !self.cells.is_empty() && self.cells.overlapping(bytes).any(|(_, cell)| cell.readers.any(&mut test))
    }

    /// Visits every operation whose failure could still be passed on.
    pub fn for_each_writer(&self, mut visit: impl FnMut(OpId)) {
        self.runs.visit(&self.runs.interval().into(), |_, users| visit(users.writer));
        for cell in self.cells.values() {
            if let Writers::Joined(join) = cell.writers {
                visit(join);
            }
        }
    }

    /// Adds what an operation must follow to read `bytes`.
    #[inline]
    pub fn read_edges(&mut self, bytes: &Strided, schedule: &mut impl Schedule, edges: &mut Vec<Edge>) {
        self.prepare_to_cut(bytes, schedule);
        let (others, mut runs) = (edges.len(), 0);
        let is_narrow = self.runs.all(bytes, |users| {
            add_edge(Edge::data(users.writer), schedule, edges);
            runs += 1;
            runs <= MAX_DIRECT
        });
        if !is_narrow {
            edges.truncate(others);
            self.wide_read_edges(bytes, schedule, edges);
        }
    }

    /// Adds what an operation must follow to write `bytes`, and to read them first if it `reads`.
    #[inline]
    pub fn write_edges(&mut self, bytes: &Strided, reads: bool, schedule: &mut impl Schedule, edges: &mut Vec<Edge>) {
        self.prepare_to_cut(bytes, schedule);
        if !self.cells.is_empty() {
            self.join_readers_of_cells(bytes, schedule);
        }
        let schedule = &*schedule;
        let follow = |readers: &Readers, edges: &mut Vec<Edge>| {
            readers.0.iter().for_each(|reader| add_edge(Edge::order(*reader), schedule, edges));
        };
        self.runs.visit(bytes, |_, users| {
            add_edge(Edge { op: users.writer, carries_data: reads }, schedule, edges);
            follow(&users.readers, edges);
        });
        if !self.cells.is_empty() {
            self.cells.overlapping(bytes).for_each(|(_, cell)| follow(&cell.readers, edges));
        }
    }

    /// Notes a reader, which has the sorted `edges`.
    #[inline]
    pub fn note_read(&mut self, bytes: &Strided, op: OpId, edges: &[Edge], schedule: &mut impl Schedule) {
        // Finding its edges has made the cells that it needs.
        if !self.cells.is_empty() && self.is_wide(bytes) {
            return self.note_wide_read(bytes, op, edges, schedule);
        }
        // While a block is used only whole, its one list is followed once, and so may be of any length.
        let is_cut = self.runs.uniform_mut().is_none() || !self.runs.is_all(bytes);
        self.runs.update(bytes, |_, users| {
            if schedule.status(users.writer) == Status::Done {
                users.writer = OpId::NONE;
            }
            users.readers.add(op, edges, schedule);
            if is_cut {
                users.readers.shorten(schedule);
            }
        });
        if is_cut {
            self.limit_runs(bytes, schedule);
        }
    }

    #[inline]
    pub fn note_write(&mut self, bytes: &Strided, op: OpId, schedule: &impl Schedule) {
        self.runs.update(bytes, |_, users| {
            users.writer = op;
            users.readers.0.clear();
        });
        if !self.cells.is_empty() {
            self.note_write_in_cells(bytes, schedule);
        }
        self.limit_runs(bytes, schedule);
    }

    /// Merges the runs of `bytes` that differ only in what has finished.
    pub fn forget_finished(&mut self, bytes: &Strided, schedule: &mut impl Schedule) {
        self.prepare_to_cut(bytes, schedule);
        self.runs.update(bytes, |_, users| users.forget_finished(schedule));
    }

    /// Takes out the readers of bytes that all have the same users, if they will be skipped because their writer fails.
    pub fn take_skipped_readers(&mut self, bytes: &Strided, schedule: &impl Schedule) -> Readers {
        let mut skipped = Readers::default();
        if schedule.has_failures() && self.runs.all(bytes, |users| schedule.readers_are_skipped(users.writer)) {
            self.runs.update(bytes, |_, users| skipped.0.append(&mut users.readers.0));
            skipped.0.sort_unstable();
            skipped.0.dedup();
        }
        skipped
    }

    pub fn restore_readers(&mut self, bytes: &Strided, readers: &Readers) {
        self.runs.update(bytes, |_, users| users.readers.clone_from(readers));
    }

    /// Each cut copies a list of readers.
    #[inline]
    fn prepare_to_cut(&mut self, bytes: &Strided, schedule: &mut impl Schedule) {
        if !self.runs.is_all(bytes)
            && let Some(users) = self.runs.uniform_mut()
        {
            users.readers.shorten(schedule);
        }
    }

    /// Runs merge only where they are used, so each range that is used just once would otherwise stay for good.
    #[inline]
    fn limit_runs(&mut self, used: &Strided, schedule: &impl Schedule) {
        self.strided_uses += usize::from(!used.is_contiguous());
        if self.runs.run_count() + self.strided_uses > self.run_allowance {
            let (all, mut left) = (self.runs.interval().into(), 0);
            self.runs.update(&all, |_, users| users.forget_finished(schedule));
            self.runs.visit(&all, |_, _| left += 1);
            (self.strided_uses, self.run_allowance) = (0, MIN_RUN_ALLOWANCE.max(2 * left));
        }
    }

    #[inline]
    fn is_wide(&self, bytes: &Strided) -> bool {
        let mut runs = 0;
        !self.runs.all(bytes, |_| {
            runs += 1;
            runs <= MAX_DIRECT
        })
    }

    /// Whether a part of a cover is noted on a cell, and not on its runs.
    fn is_cell(&mut self, bytes: &Strided) -> bool {
        self.cells.get_mut(bytes).is_some() || self.is_wide(bytes)
    }

    /// The cells that make up a wide read, and the narrow rests. A box with gaps is a cell of its own.
    fn cover(&self, bytes: &Strided) -> Vec<Strided> {
        if !bytes.is_contiguous() {
            return vec![*bytes];
        }
        let (range, mut cover, mut open) = (bytes.hull(), Vec::new(), vec![self.runs.interval()]);
        while let Some(cell) = open.pop() {
            let shared = cell.start.max(range.start)..cell.end.min(range.end);
            match shared.is_empty() {
                true => {}
                false if shared == cell || !self.is_wide(&shared.clone().into()) => cover.push(shared.into()),
                false => open.extend(parts_of(cell)),
            }
        }
        cover
    }

    #[inline(never)]
    fn wide_read_edges(&mut self, bytes: &Strided, schedule: &mut impl Schedule, edges: &mut Vec<Edge>) {
        self.cover(bytes).iter().for_each(|cell| self.cell_edges(cell, schedule, edges));
    }

    fn cell_edges(&mut self, bytes: &Strided, schedule: &mut impl Schedule, edges: &mut Vec<Edge>) {
        let writers = self.is_cell(bytes).then(|| self.cells.entry(bytes, |cell| cell.is_live(schedule)).writers);
        if let Some(Writers::Joined(join)) = writers {
            return add_edge(Edge::data(join), schedule, edges);
        }
        let mut own = Vec::new();
        if writers.is_some() && bytes.is_contiguous() {
            parts_of(bytes.hull()).for_each(|part| self.cell_edges(&part.into(), schedule, &mut own));
        } else {
            let mut has_finished = false;
            self.runs.visit(bytes, |_, users| {
                has_finished |= users.writer != OpId::NONE && schedule.status(users.writer) == Status::Done;
                add_edge(Edge::data(users.writer), schedule, &mut own);
            });
            if has_finished {
                self.forget_finished(bytes, schedule);
            }
        }
        normalise(&mut own);
        let writers = match (writers, &own[..]) {
            (None, _) => return edges.append(&mut own),
            (_, []) => Writers::Joined(OpId::NONE),
            (_, [only]) => Writers::Joined(only.op),
            (Some(Writers::Unread), _) => Writers::ReadOnce,
            _ => Writers::Joined(schedule.join(&own)),
        };
        self.cells.entry(bytes, |cell| cell.is_live(schedule)).writers = writers;
        match writers {
            Writers::Joined(join) => add_edge(Edge::data(join), schedule, edges),
            _ => edges.append(&mut own),
        }
    }

    #[inline(never)]
    fn note_wide_read(&mut self, bytes: &Strided, op: OpId, edges: &[Edge], schedule: &mut impl Schedule) {
        for part in self.cover(bytes) {
            if self.is_cell(&part) {
                let cell = self.cells.entry(&part, |cell| cell.is_live(schedule));
                cell.readers.add(op, edges, schedule);
                cell.readers.shorten(schedule);
            } else {
                self.note_read(&part, op, edges, schedule);
            }
        }
    }

    /// The writers of a cell's other parts will follow the same readers.
    #[inline(never)]
    fn join_readers_of_cells(&mut self, bytes: &Strided, schedule: &mut impl Schedule) {
        let crowded = self.cells.overlapping(bytes).filter(|(_, cell)| cell.readers.0.len() > CELL_PARTS);
        for key in crowded.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.cells.get_mut(&key).expect("it was just found").readers.join(CELL_PARTS / 2, schedule);
        }
    }

    /// A cell keeps its readers unless all of it is written, since a write of another part must follow them too.
    #[inline(never)]
    fn note_write_in_cells(&mut self, bytes: &Strided, schedule: &impl Schedule) {
        let touched: SmallVec<[Strided; 8]> = self.cells.overlapping(bytes).map(|(cell, _)| *cell).collect();
        for key in touched {
            let cell = self.cells.get_mut(&key).expect("it was just found");
            cell.writers = Writers::Unread;
            let is_covered = key == *bytes || bytes.is_contiguous() && key.clipped(&bytes.hull())[..] == [key];
            if is_covered || !cell.is_live(schedule) {
                self.cells.remove(&key);
            }
        }
    }
}

fn parts_of(cell: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let len = cell.len().div_ceil(CELL_PARTS);
    cell.clone().step_by(len).map(move |start| start..cell.end.min(start + len))
}

/// Adds the edge unless following it could make no difference.
#[inline(always)]
pub(super) fn add_edge(edge: Edge, schedule: &impl Schedule, edges: &mut Vec<Edge>) {
    match schedule.status(edge.op) {
        Status::Pending => edges.push(edge),
        Status::Failed if edge.carries_data => edges.push(edge),
        _ => {}
    }
}

/// Sorts edges and leaves one for each operation, which carries data if any did.
#[inline]
pub(super) fn normalise(edges: &mut Vec<Edge>) {
    if edges.len() > 1 {
        edges.sort_unstable_by_key(|edge| edge.op);
        edges.dedup_by(|next, kept| {
            let is_repeat = next.op == kept.op;
            kept.carries_data |= is_repeat & next.carries_data;
            is_repeat
        });
    }
}
