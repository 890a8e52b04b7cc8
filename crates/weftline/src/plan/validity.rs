//! Which blocks hold a buffer's current values.

use smallvec::SmallVec;

use super::block::Block;
use super::coalesce::{Pieces, coalesce};
use super::{BufferId, Planner, Schedule, Strided};
use crate::ids::{BlockId, OpId};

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
    pub(super) fn add_holder(&mut self, id: BlockId, bytes: &Strided) {
        let block = &mut self.blocks[id];
        block.set_valid(bytes, true);
        self.buffers[block.buffer].holders.update(bytes, |_, holders| {
            if let Err(position) = holders.blocks.binary_search(&id) {
                holders.blocks.insert(position, id);
            }
        });
    }

    /// Stops counting `id` as a holder of `bytes`, wherever the values can be had without it.
    pub(super) fn remove_spare_holder(&mut self, id: BlockId, bytes: &Strided) {
        let block = &mut self.blocks[id];
        let buffer = &mut self.buffers[block.buffer];
        let is_spare = |holders: &Holders| holders.can_spare_one() && holders.blocks.contains(&id);
        buffer.holders.visit(bytes, |piece, holders| {
            if is_spare(holders) {
                block.set_valid(&piece, false);
            }
        });
        buffer.holders.update(bytes, |_, holders| {
            if is_spare(holders) {
                holders.blocks.retain(|holder| *holder != id);
            }
        });
        if block.valid_bytes() == 0 {
            buffer.blocks.note_stale(id, block.memory, &block.interval);
        }
    }

    #[inline]
    pub(super) fn make_sole_holder(&mut self, id: BlockId, bytes: &Strided) {
        let holders = &self.buffers[self.blocks[id].buffer].holders;
        if !holders.all(bytes, |holders| !holders.zeros && holders.blocks[..] == [id]) {
            self.replace_holders(id, bytes);
        }
    }

    fn replace_holders(&mut self, id: BlockId, bytes: &Strided) {
        let buffer = &mut self.buffers[self.blocks[id].buffer];
        buffer.holders.visit(bytes, |piece, holders| {
            for &old in holders.blocks.iter().filter(|old| **old != id) {
                let block = &mut self.blocks[old];
                block.set_valid(&piece, false);
                if block.valid_bytes() == 0 {
                    buffer.blocks.note_stale(old, block.memory, &block.interval);
                    buffer.untidy = true;
                }
            }
        });
        buffer.holders.update(bytes, |_, holders| {
            holders.blocks.clear();
            holders.blocks.push(id);
            holders.zeros = false;
        });
        self.blocks[id].set_valid(bytes, true);
    }

    /// Forgets copies that a failed transfer or a lost device spoiled, wherever a sound source remains. Where the values
    /// themselves are poisoned, every copy is as good as another, and moving them again would only add false edges.
    pub(super) fn forget_spoiled_copies(&mut self, buffer: BufferId, bytes: &Strided, schedule: &impl Schedule) {
        let is_spoiled = |block: &Block, writer| schedule.is_lost(block.memory) || schedule.is_doomed(writer);
        for (block, piece) in self.worse_copies(buffer, bytes, is_spoiled) {
            self.remove_spare_holder(block, &piece);
        }
    }

    /// The copies of `bytes` that are bad, judged by their block and their writer, where another is not.
    pub(super) fn worse_copies(
        &self,
        buffer: BufferId,
        bytes: &Strided,
        is_bad: impl Fn(&Block, OpId) -> bool,
    ) -> Vec<(BlockId, Strided)> {
        let pieces_where = |id: BlockId, bytes: &Strided, bad: bool| {
            let (block, mut pieces) = (&self.blocks[id], Vec::new());
            let visit = |piece, users: &super::usage::Users| {
                pieces.extend((bad == is_bad(block, users.writer)).then_some(piece))
            };
            block.usage.runs().visit(bytes, visit);
            pieces
        };
        let mut worse = Vec::new();
        self.buffers[buffer].holders.visit(bytes, |run, holders| {
            for &id in holders.blocks.iter().filter(|_| holders.can_spare_one()) {
                for bad in pieces_where(id, &run, true) {
                    let good = holders.blocks.iter().flat_map(|other| pieces_where(*other, &bad, false));
                    worse.extend(good.chain(holders.zeros.then_some(bad)).map(|piece| (id, piece)));
                }
            }
        });
        worse
    }

    /// The runs whose only sound copy is in `block`.
    pub(super) fn sole_runs(&mut self, block: BlockId, schedule: &impl Schedule) -> Vec<Strided> {
        if schedule.has_failures() {
            self.forget_spoiled_copies(self.blocks[block].buffer, &self.blocks[block].all(), schedule);
        }
        self.runs_held(block, |_, holders| !holders.can_spare_one())
    }

    /// The runs that `id` holds and that pass `test`.
    pub(super) fn runs_held(&self, id: BlockId, test: impl Fn(&Strided, &Holders) -> bool) -> Vec<Strided> {
        let (block, mut runs) = (&self.blocks[id], Pieces::new());
        self.buffers[block.buffer].holders.visit(&block.all(), |run, holders| {
            if holders.blocks.contains(&id) && test(&run, holders) {
                runs.push(((), run));
            }
        });
        coalesce(runs, &block.all()).into_iter().map(|((), run)| run).collect()
    }
}
