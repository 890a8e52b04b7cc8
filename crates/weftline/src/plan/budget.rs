//! How much each memory holds, and eviction when it is full.
//!
//! Nothing here waits. A released block's bytes stay counted, as a credit, until its last user has finished; a new block
//! that needs those bytes gets its storage from an operation that follows the release.

use std::collections::VecDeque;

use super::block::{self, Block};
use super::range_map::RangeMap;
use super::{Need, Planner, Refusal, Schedule};
use crate::ids::{BlockId, Edge, MemoryId, OpId, Status};

#[derive(Debug, Clone, Copy)]
pub(crate) struct MemoryLimits {
    /// Bytes of all blocks together. The host's are not counted, as there is nowhere to evict them to.
    pub limit: usize,
    pub max_block: usize,
    /// Memories of one family copy to each other directly.
    pub family: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Memory {
    pub limits: MemoryLimits,
    /// The limit, or less once the driver has refused to give that much.
    pub budget: usize,
    /// Whether the driver has been asked for all of the budget at once.
    is_proven: bool,
    pub live_bytes: usize,
    /// Bytes that become free when an operation finishes, oldest first, and that no new block has claimed.
    credits: VecDeque<(usize, OpId)>,
    credit_bytes: usize,
    blocks: Vec<BlockId>,
    /// The next blocks to evict, last first, each with its `last_used` when it was ranked.
    victims: Vec<(BlockId, u64)>,
}

impl Memory {
    pub fn new(limits: MemoryLimits) -> Self {
        let (credits, blocks, victims) = Default::default();
        Self {
            limits,
            budget: limits.limit,
            is_proven: false,
            live_bytes: 0,
            credits,
            credit_bytes: 0,
            blocks,
            victims,
        }
    }

    pub fn check_block(&self, memory: MemoryId, bytes: usize) -> Result<(), Refusal> {
        let limit = self.limits.max_block;
        if bytes > limit { Err(Refusal::TooLarge { memory, bytes, limit }) } else { Ok(()) }
    }

    /// Whether one task's blocks fit. `committed` says that it is too late to try the driver first.
    pub fn check_task(&mut self, memory: MemoryId, bytes: usize, committed: bool) -> Result<(), Refusal> {
        if bytes > self.limits.limit {
            return Err(Refusal::TooLarge { memory, bytes, limit: self.limits.limit });
        }
        if bytes > self.budget && !committed {
            return Err(Refusal::Unproven { memory, bytes });
        }
        self.budget = self.budget.max(bytes);
        Ok(())
    }

    /// Whatever made the driver refuse may be gone by now.
    pub fn trust_limit_if_empty(&mut self) {
        if self.live_bytes == 0 && self.budget < self.limits.limit {
            (self.budget, self.is_proven) = (self.limits.limit, false);
        }
    }

    fn held_bytes(&self) -> usize {
        self.live_bytes + self.credit_bytes
    }

    /// What is known to fit. The margin is for the driver's rounding, which differs with the sizes of the blocks.
    fn safe_budget(&self) -> usize {
        self.held_bytes() - self.held_bytes() / 16
    }

    fn collect_credits(&mut self, schedule: &impl Schedule) {
        self.credits.retain(|(_, release)| schedule.status(*release) == Status::Pending);
        self.credit_bytes = self.credits.iter().map(|(bytes, _)| bytes).sum();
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
            } else if !memory.is_proven && !schedule.is_committed() {
                return Err(Refusal::Probe {
                    memory: need.memory,
                    bytes: memory.budget.saturating_sub(memory.held_bytes()),
                });
            }
        }
        Ok(fitting)
    }

    /// The answer to a `Probe`.
    pub fn settle_budget(&mut self, memory: MemoryId, is_there: bool) {
        let memory = &mut self.memories[memory.index()];
        if !is_there {
            memory.budget = memory.budget.min(memory.safe_budget());
        }
        memory.is_proven = true;
    }

    pub(super) fn add_block(&mut self, need: &Need, schedule: &mut impl Schedule) -> BlockId {
        let (index, bytes) = (need.memory.index(), need.interval.len());
        let mut after = Vec::new();
        if need.memory != MemoryId::HOST {
            while self.memories[index].live_bytes + bytes > self.memories[index].budget {
                let Some(victim) = self.next_victim(need.memory, schedule) else { break };
                self.evict(victim, schedule);
            }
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

        let memory = &mut self.memories[index];
        let id = BlockId(self.blocks.0.vacant_key() as u32);
        self.blocks.0.insert(Block {
            buffer: need.buffer,
            memory: need.memory,
            interval: need.interval.clone(),
            allocation: schedule.allocate(id, need.memory, bytes, &after),
            valid_bytes: 0,
            last_used: self.clock,
            position: memory.blocks.len(),
            users: RangeMap::new(need.interval.clone(), Default::default()),
            pins: Vec::new(),
        });
        memory.blocks.push(id);
        memory.live_bytes += bytes;
        let buffer = &mut self.buffers[need.buffer];
        buffer.blocks.push(id);
        buffer.untidy = true;
        id
    }

    /// Gives up a block that its buffer no longer lists.
    pub(super) fn release(&mut self, id: BlockId, evicted: bool, schedule: &mut impl Schedule) {
        let block = self.blocks.0.remove(id.index());
        self.own_edges.clear();
        block.edges(block.interval.clone(), false, true, schedule, &mut self.own_edges);
        self.own_edges.iter_mut().for_each(|edge| edge.carries_data = false);
        block::normalise(&mut self.own_edges);
        let release = schedule.release(id, evicted, &self.own_edges);

        let memory = &mut self.memories[block.memory.index()];
        memory.blocks.swap_remove(block.position);
        if let Some(moved) = memory.blocks.get(block.position) {
            self.blocks[*moved].position = block.position;
        }
        memory.live_bytes -= block.interval.len();
        if block.memory != MemoryId::HOST && schedule.status(release) == Status::Pending {
            if memory.credits.len() == memory.credits.capacity() {
                memory.collect_credits(schedule);
                memory.credits.reserve(memory.credits.len());
            }
            memory.credits.push_back((block.interval.len(), release));
            memory.credit_bytes += block.interval.len();
        }
    }

    /// Among idle blocks: stale ones, then those with a copy elsewhere, then the oldest. Busy blocks come last and by
    /// age alone, because the refill has to wait for the victim's users and the oldest finish first.
    fn next_victim(&mut self, memory: MemoryId, schedule: &impl Schedule) -> Option<BlockId> {
        while let Some((id, ranked_at)) = self.memories[memory.index()].victims.pop() {
            let unchanged = |block: &Block| block.memory == memory && block.last_used == ranked_at;
            if self.blocks.0.get(id.index()).is_some_and(unchanged) && ranked_at != self.clock {
                return Some(id);
            }
        }
        let rank = |id: BlockId| {
            let block = &self.blocks[id];
            let is_shared = || self.runs_held(id, |holders| !holders.can_spare_one()).is_empty();
            let class = match block.is_idle(block.interval.clone(), schedule) {
                true if block.valid_bytes == 0 => 0,
                true if is_shared() => 1,
                true => 2,
                false => 3,
            };
            (class, block.last_used, id)
        };
        let evictable =
            self.memories[memory.index()].blocks.iter().filter(|id| self.blocks[**id].last_used != self.clock);
        let mut ranked: Vec<_> = evictable.map(|id| rank(*id)).collect();
        ranked.sort_unstable();
        // One ranking serves for an eighth of the blocks, so that eviction stays cheap however many there are.
        ranked.truncate(ranked.len() / 8 + 1);
        let victims = &mut self.memories[memory.index()].victims;
        victims.extend(ranked.into_iter().rev().map(|(_, last_used, id)| (id, last_used)));
        victims.pop().map(|(id, _)| id)
    }

    fn evict(&mut self, block: BlockId, schedule: &mut impl Schedule) {
        let buffer = self.blocks[block].buffer;
        if schedule.has_failures() {
            self.forget_spoiled_copies(buffer, self.blocks[block].interval.clone(), schedule);
        }
        for run in self.runs_held(block, |holders| !holders.can_spare_one()) {
            let host = self.writable_host_block(buffer, run.clone(), schedule);
            self.make_valid(host, run, schedule);
        }
        self.discard_block(block, true, schedule);
    }

    /// Forgets a refusal that no eviction could have cured.
    pub fn trust_limits(&mut self) {
        self.memories.iter_mut().for_each(Memory::trust_limit_if_empty);
    }

    /// The driver refused a whole buffer of `bytes`: from now on, ask for less.
    pub fn expect_less_than(&mut self, memory: MemoryId, bytes: usize) {
        let memory = &mut self.memories[memory.index()];
        memory.budget = memory.budget.min(memory.held_bytes() + bytes - 1);
    }

    /// The driver refused, or may refuse, a task's `bytes`: evicts that much and lowers the budget to what is known to
    /// fit. Gives the releases that will make the room, or `None` if the memory was empty already.
    pub fn make_room(&mut self, id: MemoryId, bytes: usize, schedule: &mut impl Schedule) -> Option<Vec<OpId>> {
        self.clock += 1;
        let memory = &mut self.memories[id.index()];
        memory.collect_credits(schedule);
        let (held, live) = (memory.held_bytes(), memory.live_bytes);
        (memory.budget, memory.is_proven) = (memory.safe_budget().max(bytes).min(memory.limits.limit), true);
        while self.memories[id.index()].live_bytes > live.saturating_sub(bytes) {
            let Some(victim) = self.next_victim(id, schedule) else { break };
            self.evict(victim, schedule);
        }
        let releases = self.memories[id.index()].credits.iter().map(|(_, release)| *release);
        (held > 0).then(|| releases.collect())
    }
}
