//! How much each memory holds, and may hold.
//!
//! Nothing here waits. A released block's bytes stay counted, as a credit, until its last user has finished; a new block
//! that needs those bytes gets its storage from an operation that follows the release.

use std::collections::VecDeque;

use super::block::Block;
use super::foreign::Claims;
use super::usage::normalise;
use super::{BufferId, Mode, Need, Planner, Refusal, Schedule};
use crate::ids::{BlockId, Edge, MemoryId, OpId, Status};
use crate::sweep::Sweep;

#[derive(Debug, Clone, Copy)]
pub(crate) struct MemoryLimits {
    /// Bytes of all blocks together. The host's are not counted, as there is nowhere to evict them to.
    pub limit: usize,
    pub max_block: usize,
    /// Memories of one family copy to each other directly.
    pub family: Option<usize>,
}

/// A question for a driver: can it give this much at once, with what it has given already?
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Probe {
    pub memory: MemoryId,
    pub bytes: usize,
    /// A no means that the task cannot run, not just that the budget is smaller.
    pub is_one_task: bool,
}

#[derive(Debug)]
pub(super) struct Memory {
    pub limits: MemoryLimits,
    /// The limit, or less once the driver has refused to give that much.
    pub budget: usize,
    /// What the driver gave at once when it was last probed.
    proven: usize,
    pub live_bytes: usize,
    /// Bytes that become free when an operation finishes, oldest first, and that no new block has claimed.
    credits: VecDeque<(usize, OpId)>,
    credit_bytes: usize,
    pub blocks: Vec<BlockId>,
    /// The next blocks to evict, last first, each with its `last_used` when it was ranked.
    pub victims: Vec<(BlockId, u64)>,
    pub claims: Claims,
}

impl Memory {
    pub fn new(limits: MemoryLimits) -> Self {
        let (credits, blocks, victims, claims) = Default::default();
        Self {
            limits,
            budget: limits.limit,
            proven: 0,
            live_bytes: 0,
            credits,
            credit_bytes: 0,
            blocks,
            victims,
            claims,
        }
    }

    pub fn check_block(&self, memory: MemoryId, bytes: usize) -> Result<(), Refusal> {
        let limit = self.limits.max_block;
        if bytes > limit { Err(Refusal::TooLarge { memory, bytes, limit }) } else { Ok(()) }
    }

    /// Whether one task's blocks fit.
    pub fn check_task(&self, memory: MemoryId, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.limits.limit {
            return Err(Refusal::TooLarge { memory, bytes, limit: self.limits.limit });
        }
        if bytes > self.budget {
            return Err(Refusal::Probe(Probe { memory, bytes, is_one_task: true }));
        }
        Ok(())
    }

    /// Whether blocks of this many bytes in all pass both checks.
    #[inline]
    pub fn surely_fits(&self, bytes: usize) -> bool {
        bytes <= self.budget.min(self.limits.max_block)
    }

    /// Whether this much more fits with no eviction and no wait.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.held_bytes().saturating_add(bytes) <= self.budget
    }

    /// Whether fewer than `blocks` released blocks are still in use, and have at most `bytes` in all.
    pub fn has_few_superseded(&mut self, blocks: usize, bytes: usize, schedule: &impl Schedule) -> bool {
        while let Some((freed, _)) =
            self.credits.pop_front_if(|(_, release)| schedule.status(*release) != Status::Pending)
        {
            self.credit_bytes -= freed;
        }
        self.credits.len() < blocks && self.credit_bytes <= bytes
    }

    pub fn is_proven(&self) -> bool {
        self.proven >= self.budget
    }

    fn held_bytes(&self) -> usize {
        self.live_bytes + self.credit_bytes
    }

    fn collect_credits(&mut self, schedule: &impl Schedule) {
        self.credit_bytes = keep_pending(&mut self.credits, schedule);
    }

    /// How many bytes are missing before `bytes` more fit at once.
    fn shortfall(&mut self, bytes: usize, schedule: &impl Schedule) -> usize {
        if self.held_bytes().saturating_add(bytes) > self.budget {
            self.collect_credits(schedule);
        }
        self.held_bytes().saturating_add(bytes).saturating_sub(self.budget)
    }
}

impl Planner {
    /// Those of `needs` that fit without waiting for anything. The others get their storage later, when a refusal could
    /// only fail the task, so the driver must be known to have the whole budget.
    pub fn fitting_now(&mut self, needs: &[Need], schedule: &impl Schedule) -> Result<Vec<Need>, Refusal> {
        let (mut taken, mut fitting) = (vec![0usize; self.memories.len()], Vec::new());
        for need in needs {
            let (memory, taken) = (&mut self.memories[need.memory.index()], &mut taken[need.memory.index()]);
            if need.memory == MemoryId::HOST || memory.shortfall(*taken + need.interval.len(), schedule) == 0 {
                *taken += need.interval.len();
                fitting.push(need.clone());
            } else if !memory.is_proven() && !schedule.is_committed() {
                return Err(Refusal::Probe(Probe { memory: need.memory, bytes: memory.budget, is_one_task: false }));
            }
        }
        Ok(fitting)
    }

    /// The answer to a probe: the driver gave `granted` bytes at once.
    pub fn settle_budget(&mut self, probe: Probe, granted: usize) {
        let memory = &mut self.memories[probe.memory.index()];
        memory.budget = match granted >= probe.bytes {
            true => memory.budget.max(probe.bytes),
            false => memory.budget.min(with_margin(granted)),
        };
        memory.proven = granted;
    }

    /// On a device, `make_room` has been called for it.
    pub(super) fn add_block(&mut self, need: &Need, schedule: &mut impl Schedule) -> BlockId {
        let (index, bytes) = (need.memory.index(), need.interval.len());
        let mut after = Vec::new();
        if need.memory != MemoryId::HOST {
            let memory = &mut self.memories[index];
            let mut missing = memory.shortfall(bytes, schedule).min(bytes);
            while let Some((credit, release)) = memory.credits.front_mut().filter(|_| missing > 0) {
                let claimed = missing.min(*credit);
                after.push(Edge::order(*release));
                (*credit, memory.credit_bytes, missing) =
                    (*credit - claimed, memory.credit_bytes - claimed, missing - claimed);
                if *credit == 0 {
                    memory.credits.pop_front();
                }
            }
        }
        self.insert_block(need, &after, schedule)
    }

    /// A block whose storage follows `after`.
    pub(super) fn insert_block(&mut self, need: &Need, after: &[Edge], schedule: &mut impl Schedule) -> BlockId {
        let (id, bytes) = (BlockId(self.blocks.0.vacant_key() as u32), need.interval.len());
        let allocation = schedule.allocate(id, need.memory, bytes, after);
        self.blocks.0.insert(Block::new(need, allocation, self.clock));
        self.count(id);
        let buffer = &mut self.buffers[need.buffer];
        buffer.blocks.insert(id, need.memory, &need.interval);
        buffer.untidy = true;
        if need.memory == MemoryId::HOST && bytes == buffer.len {
            buffer.home.get_or_insert(id);
        }
        id
    }

    /// Counts a block against its memory's budget, and among those that can be evicted.
    pub(super) fn count(&mut self, id: BlockId) {
        let block = &mut self.blocks[id];
        let memory = &mut self.memories[block.memory.index()];
        block.position = memory.blocks.len();
        memory.blocks.push(id);
        memory.live_bytes += block.interval.len();
    }

    pub(super) fn uncount(&mut self, id: BlockId) {
        let Block { memory, position, ref interval, .. } = self.blocks[id];
        let memory = &mut self.memories[memory.index()];
        memory.live_bytes -= interval.len();
        memory.blocks.swap_remove(position);
        if let Some(moved) = memory.blocks.get(position) {
            self.blocks[*moved].position = position;
        }
    }

    /// Gives up a block that its buffer no longer lists.
    pub(super) fn release(&mut self, id: BlockId, evicted: bool, schedule: &mut impl Schedule) {
        self.uncount(id);
        let mut block = self.blocks.0.remove(id.index());
        self.own_edges.clear();
        block.edges(&block.all(), Mode::Discard, schedule, &mut self.own_edges);
        self.own_edges.iter_mut().for_each(|edge| edge.carries_data = false);
        normalise(&mut self.own_edges);
        let release = schedule.release(id, evicted, &self.own_edges);

        let memory = &mut self.memories[block.memory.index()];
        if !block.is_foreign && schedule.status(release) == Status::Pending {
            memory.credits.sweep_if_full(|credits| memory.credit_bytes = keep_pending(credits, schedule));
            memory.credits.push_back((block.interval.len(), release));
            memory.credit_bytes += block.interval.len();
        }
    }

    /// Gives each empty memory its whole limit again, since whatever made its driver refuse may be gone by now.
    pub fn trust_limits(&mut self, schedule: &impl Schedule) {
        for memory in
            self.memories.iter_mut().filter(|memory| memory.live_bytes == 0 && memory.budget < memory.limits.limit)
        {
            memory.collect_credits(schedule);
            if memory.credit_bytes == 0 {
                memory.budget = memory.limits.limit;
            }
        }
    }

    /// Has each driver probed again before the next eviction.
    pub fn doubt_budgets(&mut self) {
        self.memories.iter_mut().for_each(|memory| memory.proven = 0);
    }

    /// The host refused a block for the whole of this buffer, which from now on gets only the ranges that it uses.
    pub fn note_host_refusal(&mut self, buffer: BufferId) {
        // It may have been dropped since, if it was only being evicted. If another buffer has its id by now, that one gets
        // blocks for its ranges instead of a whole one, which is slower and still right.
        if let Some(buffer) = self.buffers.0.get_mut(buffer.0 as usize) {
            buffer.fits_host = false;
        }
    }

    /// The driver refused new blocks of `asked` bytes in all, after granting the first `granted`. If some were whole
    /// buffers, where ranges would do, it is enough to ask for less; otherwise only eviction can make room.
    pub fn note_refusal(&mut self, memory: MemoryId, granted: usize, asked: usize, were_generous: bool) {
        let memory = &mut self.memories[memory.index()];
        let held = memory.held_bytes();
        memory.budget = memory.budget.min(if were_generous { held + asked - 1 } else { with_margin(held + granted) });
        memory.proven = 0;
    }
}

/// Stops the request to fetch storage that is not at hand, unless it is too late for that.
pub(super) fn require_storage(needs: &[Need], schedule: &impl Schedule) -> Result<(), Refusal> {
    if schedule.is_committed() || schedule.has_storage(needs) { Ok(()) } else { Err(Refusal::Needs(needs.to_vec())) }
}

/// Drops the credits whose bytes are free by now, and gives the bytes of the rest.
fn keep_pending(credits: &mut VecDeque<(usize, OpId)>, schedule: &impl Schedule) -> usize {
    credits.retain(|(_, release)| schedule.status(*release) == Status::Pending);
    credits.iter().map(|(bytes, _)| bytes).sum()
}

/// Leaves room for the driver's rounding, which differs with the sizes of the blocks.
fn with_margin(bytes: usize) -> usize {
    bytes - bytes / 16
}
