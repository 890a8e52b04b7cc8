//! Which blocks hold a buffer's current values.

use std::ops::Range;

use smallvec::SmallVec;

use super::block::Block;
use super::{BufferId, Planner, SMALL_BYTES, Schedule};
use crate::ids::{BlockId, MemoryId};

/// More host blocks than this for one buffer are gathered into one.
const MAX_HOST_BLOCKS: usize = 64;
/// So are host blocks that together are this many times the buffer's size.
const MAX_HOST_COPIES: usize = 4;

/// Where a run's values can be had. There is always a block, unless they are zeros.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Holders {
    /// Sorted, so that equal sets compare equal.
    pub blocks: SmallVec<[BlockId; 4]>,
    /// Never written, so that any memory can make them.
    pub zeros: bool,
}

impl Holders {
    pub fn zeros() -> Self {
        Self { blocks: SmallVec::new(), zeros: true }
    }

    pub fn can_spare_one(&self) -> bool {
        self.zeros || self.blocks.len() > 1
    }
}

impl Planner {
    pub(super) fn holds(&self, block: BlockId, range: Range<usize>) -> bool {
        self.buffers[self.blocks[block].buffer].holders.all(range, |holders| holders.blocks.contains(&block))
    }

    pub(super) fn add_holder(&mut self, id: BlockId, range: Range<usize>) {
        let block = &mut self.blocks[id];
        self.buffers[block.buffer].holders.update(range, |run, holders| {
            if let Err(position) = holders.blocks.binary_search(&id) {
                holders.blocks.insert(position, id);
                block.valid_bytes += run.len();
            }
        });
    }

    /// Stops counting `id` as a holder of `range`, wherever the values can be had without it.
    pub(super) fn remove_spare_holder(&mut self, id: BlockId, range: Range<usize>) {
        let block = &mut self.blocks[id];
        self.buffers[block.buffer].holders.update(range, |run, holders| {
            if let (Ok(position), true) = (holders.blocks.binary_search(&id), holders.can_spare_one()) {
                holders.blocks.remove(position);
                block.valid_bytes -= run.len();
            }
        });
    }

    #[inline]
    pub(super) fn make_sole_holder(&mut self, id: BlockId, range: Range<usize>) {
        let buffer = &mut self.buffers[self.blocks[id].buffer];
        if buffer.holders.all(range.clone(), |holders| !holders.zeros && holders.blocks[..] == [id]) {
            return;
        }
        buffer.holders.update(range, |run, holders| {
            self.blocks[id].valid_bytes += run.len();
            for old in holders.blocks.drain(..) {
                self.blocks[old].valid_bytes -= run.len();
                buffer.untidy |= self.blocks[old].valid_bytes == 0;
            }
            holders.blocks.push(id);
            holders.zeros = false;
        });
    }

    /// Forgets copies that a failed transfer or a lost device spoiled, wherever a sound source remains. Where the values
    /// themselves are poisoned, every copy is as good as another, and moving them again would only add false edges.
    pub(super) fn forget_spoiled_copies(&mut self, buffer: BufferId, range: Range<usize>, schedule: &impl Schedule) {
        let runs_where = |id: BlockId, range: Range<usize>, spoiled: bool| {
            let (block, mut runs) = (&self.blocks[id], Vec::new());
            block.users.visit(range, |run, users| {
                if spoiled == (schedule.is_lost(block.memory) || schedule.is_doomed(users.writer)) {
                    runs.push(run);
                }
            });
            runs
        };
        let mut spoiled = Vec::new();
        self.buffers[buffer].holders.visit(range, |run, holders| {
            for &id in holders.blocks.iter().filter(|_| holders.can_spare_one()) {
                for bad in runs_where(id, run.clone(), true) {
                    let sound = holders.blocks.iter().flat_map(|other| runs_where(*other, bad.clone(), false));
                    spoiled.extend(sound.chain(holders.zeros.then(|| bad.clone())).map(|piece| (id, piece)));
                }
            }
        });
        spoiled.into_iter().for_each(|(block, piece)| self.remove_spare_holder(block, piece));
    }

    /// Releases the stale blocks that another can stand in for. A device keeps stale ones that no whole block covers,
    /// since they are room that was asked for.
    pub(super) fn release_superseded(&mut self, id: BufferId, schedule: &mut impl Schedule) {
        let buffer = &self.buffers[id];
        let mut homes = SmallVec::<[BlockId; 4]>::new();
        for &whole in buffer.blocks.iter().filter(|&&block| self.blocks[block].interval.len() == buffer.len) {
            let merit = |block: BlockId| (self.blocks[block].valid_bytes, self.blocks[block].last_used);
            match homes.iter_mut().find(|home| self.blocks[**home].memory == self.blocks[whole].memory) {
                Some(home) if merit(whole) > merit(*home) => *home = whole,
                Some(_) => {}
                None => homes.push(whole),
            }
        }

        let (mut superseded, mut host_blocks, mut host_bytes) = (SmallVec::<[BlockId; 4]>::new(), 0, 0usize);
        for &candidate in &buffer.blocks {
            let block = &self.blocks[candidate];
            let on_host = block.memory == MemoryId::HOST;
            let replaced = on_host || homes.iter().any(|home| self.blocks[*home].memory == block.memory);
            if block.valid_bytes == 0 && replaced && !homes.contains(&candidate) {
                superseded.push(candidate);
            } else if on_host {
                (host_blocks, host_bytes) = (host_blocks + 1, host_bytes.saturating_add(block.interval.len()));
            }
        }

        let buffer = &mut self.buffers[id];
        buffer.untidy = false;
        buffer.crowded = (host_blocks > MAX_HOST_BLOCKS || host_bytes / MAX_HOST_COPIES > buffer.len)
            && buffer.len <= self.memories[MemoryId::HOST.index()].limits.max_block;
        buffer.blocks.retain(|block| !superseded.contains(block));
        superseded.into_iter().for_each(|block| self.release(block, false, schedule));
    }

    /// Moves what the buffer's host blocks hold into one, so that renaming cannot make memory or search time grow.
    pub(super) fn gather_host_blocks(&mut self, id: BufferId, schedule: &mut impl Schedule) {
        // Small reads of a large buffer must not earn it a whole host block: their copies are simply given up.
        let is_small = |block: &BlockId| {
            self.blocks[*block].memory == MemoryId::HOST && self.blocks[*block].interval.len() <= SMALL_BYTES
        };
        if self.buffers[id].len > MAX_HOST_BLOCKS * SMALL_BYTES {
            for block in self.buffers[id].blocks.iter().copied().filter(is_small).collect::<Vec<_>>() {
                self.evict_if_spare(block, schedule);
            }
            self.release_superseded(id, schedule);
            if !self.buffers[id].crowded {
                return;
            }
        }
        let whole = 0..self.buffers[id].len;
        let home = self.writable_host_block(id, whole, schedule);
        let others = self.buffers[id].blocks.clone();
        for block in others.into_iter().filter(|&block| block != home) {
            if self.blocks[block].memory == MemoryId::HOST {
                for run in self.runs_held(block, |_| true) {
                    self.make_valid(home, run, schedule);
                }
                self.discard_block(block, false, schedule);
            }
        }
        self.buffers[id].crowded = false;
    }

    fn evict_if_spare(&mut self, block: BlockId, schedule: &mut impl Schedule) {
        let Block { buffer, ref interval, .. } = self.blocks[block];
        self.forget_spoiled_copies(buffer, interval.clone(), schedule);
        if self.runs_held(block, |holders| !holders.can_spare_one()).is_empty() {
            self.discard_block(block, true, schedule);
        }
    }

    /// The runs that `block` holds and whose holders pass `test`.
    pub(super) fn runs_held(&self, block: BlockId, test: impl Fn(&Holders) -> bool) -> Vec<Range<usize>> {
        let mut runs = Vec::new();
        let buffer = &self.buffers[self.blocks[block].buffer];
        buffer.holders.visit(self.blocks[block].interval.clone(), |run, holders| {
            if holders.blocks.contains(&block) && test(holders) {
                runs.push(run);
            }
        });
        runs
    }

    /// Releases a block all of whose values can be had elsewhere.
    pub(super) fn discard_block(&mut self, block: BlockId, evicted: bool, schedule: &mut impl Schedule) {
        self.remove_spare_holder(block, self.blocks[block].interval.clone());
        debug_assert_eq!(self.blocks[block].valid_bytes, 0, "the block held the only copy of something");
        self.buffers[self.blocks[block].buffer].blocks.retain(|other| *other != block);
        self.release(block, evicted, schedule);
    }
}
