//! Keeping a buffer's blocks few, so that neither renaming nor small reads can make memory grow without end.

use std::cmp::Reverse;

use super::block_set::Blocks;
use super::{BufferId, Need, Planner, Purpose, Refusal, SMALL_BYTES, Schedule, Span};
use crate::ids::{BlockId, MemoryId, Status};

/// More host blocks than this for one buffer are gathered into one.
pub(super) const MAX_HOST_BLOCKS: usize = 64;
/// So are host blocks that together are this many times the buffer's size.
const MAX_HOST_COPIES: usize = 4;

impl Planner {
    /// Releases the stale blocks that another can stand in for. Each memory keeps its best whole block, and a device
    /// that has none keeps its stale parts, since they are room that was asked for.
    pub(super) fn release_superseded(&mut self, id: BufferId, schedule: &mut impl Schedule) {
        let (home, blocks) = (self.buffers[id].home, &mut self.buffers[id].blocks);
        let rank =
            |id: &BlockId| Reverse((home == Some(*id), self.blocks[*id].valid_bytes(), self.blocks[*id].last_used));
        let mut superseded = Blocks::new();
        for &(memory, id) in blocks.wholes() {
            if blocks.wholes_in(memory).any(|other| other != id)
                && blocks.wholes_in(memory).min_by_key(rank) != Some(id)
            {
                superseded.push(id);
            }
        }
        for memory in (0..self.memories.len() as u16).map(MemoryId) {
            if memory == MemoryId::HOST || blocks.wholes_in(memory).next().is_some() {
                while let Some(suspect) = blocks.take_suspect(memory) {
                    superseded.push(suspect);
                }
            }
        }
        superseded.retain(|block| self.blocks[*block].valid_bytes() == 0);
        superseded.into_iter().for_each(|block| self.discard_block(block, false, schedule));

        let buffer = &mut self.buffers[id];
        let (count, bytes) = buffer.blocks.host_load();
        buffer.untidy = false;
        buffer.crowded = count > buffer.host_allowance || buffer.fits_host && bytes / MAX_HOST_COPIES > buffer.len;
    }

    /// Thins out the host blocks of those buffers that have too many. It changes no value, and is part of `prepare`
    /// until the schedule is committed.
    #[inline]
    pub fn gather(&mut self, spans: &[Span], schedule: &mut impl Schedule) -> Result<(), Refusal> {
        for span in spans {
            let buffer = &self.buffers[span.buffer];
            if buffer.crowded && buffer.host_write.is_none() && buffer.loans.is_empty() && !schedule.is_committed() {
                // The copies follow the writers of every range, which the task's queue has no reason to wait for.
                schedule.for_no_queue(|schedule| self.gather_buffer(span.buffer, schedule))?;
            }
        }
        Ok(())
    }

    #[cold]
    fn gather_buffer(&mut self, id: BufferId, schedule: &mut impl Schedule) -> Result<(), Refusal> {
        // Small reads of a large buffer must not earn it a whole host block: their copies are simply given up.
        if self.buffers[id].len > MAX_HOST_BLOCKS * SMALL_BYTES || !self.buffers[id].fits_host {
            for block in self.buffers[id].blocks.on_host() {
                // A copy that is yet to be made of it may be delayed, or be refused its memory.
                let (all, is_pending) = (self.blocks[block].all(), |op| schedule.status(op) == Status::Pending);
                let is_spare = all.len() <= SMALL_BYTES && !self.blocks[block].usage.any_reader(&all, is_pending);
                if is_spare && self.sole_runs(block, schedule).is_empty() {
                    self.discard_block(block, true, schedule);
                }
            }
            self.release_superseded(id, schedule);
        }
        if self.buffers[id].crowded
            && let Some(whole) = self.sure_whole(id, schedule)?
        {
            let kept = [Some(whole), self.buffers[id].home];
            for block in self.buffers[id].blocks.on_host().into_iter().filter(|block| !kept.contains(&Some(*block))) {
                for run in self.runs_held(block, |_, _| true) {
                    self.make_valid(whole, &run, schedule);
                }
                self.discard_block(block, false, schedule);
            }
        }
        // What could not be gathered is looked at again once there is twice as much.
        let buffer = &mut self.buffers[id];
        (buffer.crowded, buffer.host_allowance) = (false, MAX_HOST_BLOCKS.max(2 * buffer.blocks.host_load().0));
        Ok(())
    }

    /// A whole host block that has its storage. One that got it later could be refused, and take all values with it.
    fn sure_whole(&mut self, id: BufferId, schedule: &mut impl Schedule) -> Result<Option<BlockId>, Refusal> {
        let all = (0..self.buffers[id].len).into();
        self.forget_delayed_copies(id, &all, schedule);
        match self.find_host_block(id, &all, Purpose::WriteBack, schedule) {
            Ok(whole) => Ok(Some(whole)),
            Err(_) if !self.buffers[id].fits_host => Ok(None),
            Err(need) if schedule.has_storage(std::slice::from_ref(&need)) => Ok(Some(self.add_block(&need, schedule))),
            Err(need) => Err(Refusal::Needs(vec![Need { generous: true, ..need }])),
        }
    }

    /// Releases a block all of whose values can be had elsewhere, unless other code has its address.
    pub(super) fn discard_block(&mut self, id: BlockId, evicted: bool, schedule: &mut impl Schedule) {
        if self.blocks[id].anchors > 0 {
            return;
        }
        if self.blocks[id].valid_bytes() > 0 {
            self.remove_spare_holder(id, &self.blocks[id].all());
        }
        let block = &self.blocks[id];
        debug_assert_eq!(block.valid_bytes(), 0, "the block held the only copy of something");
        self.buffers[block.buffer].home.take_if(|home| *home == id);
        self.buffers[block.buffer].blocks.remove(id, block.memory, &block.interval);
        self.release(id, evicted, schedule);
    }
}
