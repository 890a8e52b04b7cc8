//! Which blocks hold a buffer's current values.

use std::ops::Range;

use smallvec::SmallVec;

use super::{BufferId, Planner, Schedule};
use crate::ids::BlockId;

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
        let buffer = &mut self.buffers[block.buffer];
        buffer.holders.update(range, |run, holders| {
            if let (Ok(position), true) = (holders.blocks.binary_search(&id), holders.can_spare_one()) {
                holders.blocks.remove(position);
                block.valid_bytes -= run.len();
            }
        });
        if block.valid_bytes == 0 {
            buffer.blocks.note_stale(id, block.memory, &block.interval);
        }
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
                let block = &mut self.blocks[old];
                block.valid_bytes -= run.len();
                if block.valid_bytes == 0 {
                    buffer.blocks.note_stale(old, block.memory, &block.interval);
                    buffer.untidy = true;
                }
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

    /// The runs whose only sound copy is in `block`.
    pub(super) fn sole_runs(&mut self, block: BlockId, schedule: &impl Schedule) -> Vec<Range<usize>> {
        if schedule.has_failures() {
            self.forget_spoiled_copies(self.blocks[block].buffer, self.blocks[block].interval.clone(), schedule);
        }
        self.runs_held(block, |holders| !holders.can_spare_one())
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
}
