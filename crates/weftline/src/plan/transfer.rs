//! Bringing a block's stale runs up to date.

use smallvec::smallvec;

use super::coalesce::{Pieces, coalesce};
use super::usage::normalise;
use super::validity::Holders;
use super::{Mode, Planner, Purpose, Schedule, Strided};
use crate::ids::{BlockId, Edge, MemoryId, OpId, Status};

/// Data that goes from device to device through the host goes in pieces of this size, so that the two hops overlap.
const STAGING_BYTES: usize = 8 << 20;

impl Planner {
    /// Makes `block` a holder of `bytes`, moving only the runs that it lacks.
    #[inline]
    pub(super) fn make_valid(&mut self, block: BlockId, bytes: &Strided, schedule: &mut impl Schedule) {
        if schedule.has_failures() {
            self.forget_spoiled_copies(self.blocks[block].buffer, bytes, schedule);
        }
        if !self.blocks[block].holds(bytes) {
            self.fill_stale_runs(block, bytes, schedule);
        }
    }

    #[inline(never)]
    fn fill_stale_runs(&mut self, block: BlockId, bytes: &Strided, schedule: &mut impl Schedule) {
        let (buffer, memory, mut stale) = (self.blocks[block].buffer, self.blocks[block].memory, Pieces::new());
        for piece in self.blocks[block].stale(bytes) {
            let find_sources = |run, holders: &Holders| self.find_sources(holders, run, memory, schedule, &mut stale);
            self.buffers[buffer].holders.visit(&piece, find_sources);
        }
        for (source, run) in coalesce(stale, bytes) {
            match source {
                Some(source) if !self.is_direct(self.blocks[source].memory, memory) => {
                    let staging = self.find_host_block(buffer, &run, Purpose::Task, schedule);
                    let staging = staging.unwrap_or_else(|need| self.add_block(&need, schedule));
                    for piece in run.chunks(STAGING_BYTES) {
                        self.transfer(Some(source), staging, &piece, schedule);
                        self.transfer(Some(staging), block, &piece, schedule);
                    }
                }
                _ => self.transfer(source, block, &run, schedule),
            }
        }
    }

    /// Adds the holder to copy each part of `run` from, or `None` to make zeros. One that needs no staging wins, so a run
    /// that is staged has no host copy yet.
    fn find_sources(
        &self,
        holders: &Holders,
        run: Strided,
        to: MemoryId,
        schedule: &impl Schedule,
        found: &mut Pieces<Option<BlockId>>,
    ) {
        let is_delayed = |id: BlockId| {
            !self.delayed.is_empty() && self.blocks[id].has_writer(&run, |writer| self.is_delayed(writer, schedule))
        };
        let cost = |id: &BlockId| {
            let (block, memory) = (&self.blocks[*id], self.blocks[*id].memory);
            let unfinished = block.has_writer(&run, |writer| schedule.status(writer) == Status::Pending);
            // Host memory comes before a peer, whose own work the copy would disturb. No memory asks another
            // for what one of its own blocks will have; a host read has forgotten the delayed copies beforehand.
            (!self.is_direct(memory, to), memory != to, is_delayed(*id), unfinished, memory != MemoryId::HOST)
        };
        let best = holders.blocks.iter().copied().filter(|_| !holders.zeros).min_by_key(cost);
        match best.filter(|best| is_delayed(*best)).map(|best| self.blocks[best].usage.runs()) {
            // Another may do better for the parts in which this one is delayed.
            Some(runs) => runs.visit(&run, |piece, _| match piece.len() < run.len() {
                true => self.find_sources(holders, piece, to, schedule, found),
                false => found.push((best, piece)),
            }),
            None => found.push((best, run)),
        }
    }

    fn is_direct(&self, from: MemoryId, to: MemoryId) -> bool {
        let family = |memory: MemoryId| self.memories[memory.index()].limits.family;
        from == to
            || from == MemoryId::HOST
            || to == MemoryId::HOST
            || family(from).is_some_and(|f| family(to) == Some(f))
    }

    /// One operation for each box that has its own dependencies. A single one for the whole run would make a reader of
    /// one part wait for, and inherit the failure of, the writer of another.
    fn transfer(&mut self, from: Option<BlockId>, to: BlockId, run: &Strided, schedule: &mut impl Schedule) {
        self.blocks[to].usage.forget_finished(run, schedule);
        let mut pieces = Pieces::new();
        let sources = from.map_or_else(|| smallvec![(OpId::NONE, *run)], |from| self.by_writer(from, run, schedule));
        for (writer, run) in &sources {
            self.blocks[to].usage.runs().visit(run, |piece, users| pieces.push(((*writer, users.clone()), piece)));
        }

        let (buffer, mut edges) = (self.blocks[to].buffer, std::mem::take(&mut self.own_edges));
        for ((writer, _), piece) in coalesce(pieces, run) {
            // They touch nothing, and may be held for long. They stay readers, so that the block outlives them.
            let skipped = self.blocks[to].usage.take_skipped_readers(&piece, schedule);
            edges.clear();
            self.blocks[to].edges(&piece, Mode::Discard, schedule, &mut edges);
            let holds_up = |edge: &Edge| !edge.carries_data && self.may_last(edge.op, schedule);
            let is_delayed = edges.iter().any(holds_up) || self.is_delayed(writer, schedule);
            if let Some(from) = from {
                self.blocks[from].edges(&piece, Mode::Read, schedule, &mut edges);
            }
            normalise(&mut edges);
            let target = self.place_of(to, &piece);
            let op = match from {
                None => schedule.zero((buffer, &piece), target, &edges),
                Some(from) => {
                    let op = schedule.copy((buffer, &piece), self.place_of(from, &piece), target, &edges);
                    self.blocks[from].usage.note_read(&piece, op, &edges, schedule);
                    op
                }
            };
            self.blocks[to].usage.note_write(&piece, op, schedule);
            if !skipped.is_empty() {
                self.blocks[to].usage.restore_readers(&piece, &skipped);
            }
            if is_delayed {
                self.note_delayed(op, schedule);
            }
        }
        self.own_edges = edges;
        self.add_holder(to, run);
    }

    /// Cuts `run` wherever the unfinished or failed writer changes.
    fn by_writer(&self, block: BlockId, run: &Strided, schedule: &impl Schedule) -> Pieces<OpId> {
        let mut pieces = Pieces::new();
        self.blocks[block].usage.runs().visit(run, |piece, users| {
            pieces.push((if schedule.status(users.writer) == Status::Done { OpId::NONE } else { users.writer }, piece));
        });
        coalesce(pieces, run)
    }
}
