//! Bringing a block's stale runs up to date.

use std::ops::Range;

use smallvec::SmallVec;

use super::validity::Holders;
use super::{Planner, Schedule, block};
use crate::ids::{BlockId, MemoryId, OpId, Status};

/// Data that goes from device to device through the host goes in pieces of this size, so that the two hops overlap.
const STAGING_BYTES: usize = 8 << 20;

type Runs = SmallVec<[Range<usize>; 4]>;

impl Planner {
    /// Makes `block` a holder of `range`, moving only the runs that it lacks.
    #[inline]
    pub(super) fn make_valid(&mut self, block: BlockId, range: Range<usize>, schedule: &mut impl Schedule) {
        if schedule.has_failures() {
            self.forget_spoiled_copies(self.blocks[block].buffer, range.clone(), schedule);
        }
        if !self.holds(block, range.clone()) {
            self.fill_stale_runs(block, range, schedule);
        }
    }

    #[inline(never)]
    fn fill_stale_runs(&mut self, block: BlockId, range: Range<usize>, schedule: &mut impl Schedule) {
        let (buffer, memory) = (self.blocks[block].buffer, self.blocks[block].memory);
        let mut stale = SmallVec::<[(Range<usize>, Option<BlockId>); 4]>::new();
        self.buffers[buffer].holders.visit(range, |run, holders| {
            if !holders.blocks.contains(&block) {
                let source = self.best_source(holders, &run, memory, schedule);
                match stale.last_mut() {
                    Some((last, same)) if last.end == run.start && *same == source => last.end = run.end,
                    _ => stale.push((run, source)),
                }
            }
        });

        for (run, source) in stale {
            match source {
                Some(source) if !self.is_direct(self.blocks[source].memory, memory) => {
                    let staging = self.find_host_block(buffer, run.clone(), schedule);
                    let staging = staging.unwrap_or_else(|need| self.add_block(&need, schedule));
                    for start in run.clone().step_by(STAGING_BYTES) {
                        let piece = start..run.end.min(start + STAGING_BYTES);
                        self.transfer(Some(source), staging, piece.clone(), schedule);
                        self.transfer(Some(staging), block, piece, schedule);
                    }
                }
                _ => self.transfer(source, block, run, schedule),
            }
        }
    }

    /// The holder to copy from, or `None` to make zeros. One that needs no staging wins, so a run that is staged has
    /// no host copy yet.
    fn best_source(
        &self,
        holders: &Holders,
        run: &Range<usize>,
        to: MemoryId,
        schedule: &impl Schedule,
    ) -> Option<BlockId> {
        let cost = |id: &BlockId| {
            let block = &self.blocks[*id];
            let unfinished = !block.users.all(run.clone(), |users| schedule.status(users.writer) != Status::Pending);
            // Host memory comes before a peer, whose own work the copy would disturb. The host itself never asks a
            // device for what another of its blocks will have.
            (!self.is_direct(block.memory, to), block.memory != to, unfinished, block.memory != MemoryId::HOST)
        };
        holders.blocks.iter().copied().filter(|_| !holders.zeros).min_by_key(cost)
    }

    fn is_direct(&self, from: MemoryId, to: MemoryId) -> bool {
        let family = |memory: MemoryId| self.memories[memory.index()].limits.family;
        from == to
            || from == MemoryId::HOST
            || to == MemoryId::HOST
            || family(from).is_some_and(|f| family(to) == Some(f))
    }

    /// One operation for each stretch that has its own dependencies. A single one for the whole run would make a
    /// reader of one part wait for, and inherit the failure of, the writer of another.
    fn transfer(&mut self, from: Option<BlockId>, to: BlockId, run: Range<usize>, schedule: &mut impl Schedule) {
        let mut pieces = Runs::new();
        let source_runs =
            from.map_or_else(|| Runs::from_elem(run.clone(), 1), |from| self.by_writer(from, run.clone(), schedule));
        let users = &mut self.blocks[to].users;
        users.update(run.clone(), |_, users| users.forget_finished(schedule));
        source_runs.into_iter().for_each(|run| users.visit(run, |piece, _| pieces.push(piece)));

        let (buffer, mut edges) = (self.blocks[to].buffer, std::mem::take(&mut self.own_edges));
        for piece in pieces {
            // They touch nothing, and may be held for long. They stay readers, so that the block outlives them.
            let skipped = self.blocks[to].take_skipped_readers(piece.clone(), schedule);
            edges.clear();
            self.blocks[to].edges(piece.clone(), false, true, schedule, &mut edges);
            if let Some(from) = from {
                self.blocks[from].edges(piece.clone(), true, false, schedule, &mut edges);
            }
            block::normalise(&mut edges);
            let target = self.place_of(to, &piece);
            let op = match from {
                None => schedule.zero((buffer, &piece), target, &edges),
                Some(from) => {
                    let op = schedule.copy((buffer, &piece), self.place_of(from, &piece), target, &edges);
                    self.blocks[from].note_read(piece.clone(), op, &edges, schedule);
                    op
                }
            };
            self.blocks[to].note_write(piece.clone(), op, schedule);
            if !skipped.is_empty() {
                self.blocks[to].users.update(piece, |_, users| users.readers.clone_from(&skipped));
            }
        }
        self.own_edges = edges;
        self.add_holder(to, run);
    }

    /// Cuts `run` wherever the unfinished or failed writer changes.
    fn by_writer(&self, block: BlockId, run: Range<usize>, schedule: &impl Schedule) -> Runs {
        let (mut runs, mut last) = (Runs::new(), OpId::NONE);
        self.blocks[block].users.visit(run, |piece, users| {
            let writer = if schedule.status(users.writer) == Status::Done { OpId::NONE } else { users.writer };
            match runs.last_mut() {
                Some(run) if writer == last => run.end = piece.end,
                _ => runs.push(piece),
            }
            last = writer;
        });
        runs
    }
}
