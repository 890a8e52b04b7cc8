//! Which blocks leave a full device, and how their values are kept.
//!
//! A write-back whose host block were refused would lose finished data. So that storage is asked for first, when a
//! refusal can still fail the call that needs the room.

use super::block::Block;
use super::budget::require_storage;
use super::needs::{join_overlapping, total};
use super::validity::Holders;
use super::{Need, Planner, Purpose, Refusal, Schedule, Strided};
use crate::ids::{BlockId, MemoryId, Status};

/// Where each run of a victim goes, if to a block that exists, and the blocks to make for the others.
struct WriteBack {
    runs: Vec<(Strided, Option<BlockId>)>,
    needs: Vec<Need>,
}

impl Planner {
    /// Evicts until a task's `needs` are within the budget. `at_once` are those whose storage is at hand.
    pub(super) fn make_room(
        &mut self,
        needs: &[Need],
        at_once: &[Need],
        schedule: &mut impl Schedule,
    ) -> Result<(), Refusal> {
        let on_device = || needs.iter().filter(|need| need.memory != MemoryId::HOST);
        let Some(memory) = on_device().next().map(|need| need.memory) else { return Ok(()) };
        let bytes = total(on_device());
        while self.memories[memory.index()].live_bytes + bytes > self.memories[memory.index()].budget
            && let Some(&victim) = self.next_victims(memory, 1, schedule).first()
        {
            self.evict(victim, at_once, schedule)?;
        }
        Ok(())
    }

    /// The host storage for the write-backs that giving a list of tasks all of `needs` may cause. Once its first task is
    /// planned, nothing more can be asked for. Every task has been foreseen since `begin_request`.
    pub fn foresee_write_backs(&mut self, needs: &[Need], schedule: &impl Schedule) -> Vec<Need> {
        let mut for_host = Vec::new();
        for memory in (1..self.memories.len() as u16).map(MemoryId) {
            let (state, bytes) =
                (&self.memories[memory.index()], total(needs.iter().filter(|need| need.memory == memory)));
            let excess = state.live_bytes.saturating_add(bytes).saturating_sub(state.budget).min(state.live_bytes);
            if bytes == 0 || excess == 0 {
                continue;
            }
            let mut victims = self.next_victims(memory, excess, schedule);
            if victims.iter().map(|id| self.blocks[*id].interval.len()).sum::<usize>() < excess {
                // The tasks will evict each other's blocks too.
                victims.clone_from(&self.memories[memory.index()].blocks);
            }
            victims.into_iter().for_each(|victim| for_host.extend(self.plan_write_back(victim, schedule).needs));
        }
        // Whole blocks are shared by a buffer's victims, and with the tasks.
        for_host.sort_unstable_by_key(|need| (need.buffer, need.interval.start, need.interval.end));
        for_host.dedup();
        for_host
    }

    /// The blocks that will go next, in order: enough to free `bytes`, or all that the request does not use.
    fn next_victims(&mut self, memory: MemoryId, bytes: usize, schedule: &impl Schedule) -> Vec<BlockId> {
        let (blocks, clock) = (&self.blocks, self.clock);
        let is_current = |&(id, ranked_at): &(BlockId, u64)| {
            let unchanged =
                |block: &Block| block.memory == memory && block.last_used == ranked_at && block.anchors == 0;
            blocks.0.get(id.index()).is_some_and(unchanged) && ranked_at != clock
        };
        let victims = &mut self.memories[memory.index()].victims;
        while victims.pop_if(|victim| !is_current(victim)).is_some() {}
        let (mut next, mut missing) = (Vec::new(), bytes);
        for &(id, _) in victims.iter().rev().filter(|victim| is_current(victim)) {
            next.push(id);
            missing = missing.saturating_sub(blocks[id].interval.len());
            if missing == 0 {
                return next;
            }
        }
        self.rank_victims(memory, bytes, schedule)
    }

    /// Among idle blocks: stale ones, then those with a copy elsewhere, then the oldest. Busy blocks come last and by
    /// age alone, because the refill has to wait for the victim's users and the oldest finish first.
    fn rank_victims(&mut self, memory: MemoryId, bytes: usize, schedule: &impl Schedule) -> Vec<BlockId> {
        let rank = |id: BlockId| {
            let block = &self.blocks[id];
            let is_shared = || self.runs_held(id, |_, holders| !holders.can_spare_one()).is_empty();
            let class = match block.is_idle(&block.all(), schedule) {
                true if block.valid_bytes() == 0 => 0,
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
        let mut freed = 0;
        let is_needed = |id: &BlockId| {
            let is_needed = freed < bytes;
            freed += self.blocks[*id].interval.len();
            is_needed
        };
        let next: Vec<_> = ranked.iter().map(|(.., id)| *id).take_while(is_needed).collect();
        // One ranking serves for an eighth of the blocks, so that eviction stays cheap however many there are.
        ranked.truncate(ranked.len() / 8 + next.len());
        self.memories[memory.index()].victims =
            ranked.into_iter().rev().map(|(_, last_used, id)| (id, last_used)).collect();
        next
    }

    fn evict(&mut self, block: BlockId, at_once: &[Need], schedule: &mut impl Schedule) -> Result<(), Refusal> {
        let WriteBack { runs, needs } = self.plan_write_back(block, schedule);
        if !needs.is_empty() {
            require_storage(&[at_once, &needs].concat(), schedule)?;
        }
        let made: Vec<_> = needs.iter().map(|need| self.add_block(need, schedule)).collect();
        for (run, host) in runs {
            let host = host.unwrap_or_else(|| made[needs.partition_point(|need| need.interval.start <= run.start) - 1]);
            self.make_valid(host, &run, schedule);
        }
        self.discard_block(block, true, schedule);
        Ok(())
    }

    fn plan_write_back(&mut self, victim: BlockId, schedule: &impl Schedule) -> WriteBack {
        let (buffer, all) = (self.blocks[victim].buffer, self.blocks[victim].all());
        if schedule.has_failures() {
            self.forget_spoiled_copies(buffer, &all, schedule);
        }
        self.forget_delayed_copies(buffer, &all, schedule);
        // A copy that is yet to get its memory, or to pass through memory that is, may never arrive.
        let is_sure = |id: BlockId, run: &Strided| {
            let (block, is_arriving) =
                (&self.blocks[id], |op| schedule.status(op) == Status::Pending && schedule.is_transfer(op));
            self.has_sure_storage(id, schedule)
                && (block.memory == MemoryId::HOST || schedule.is_committed() || !block.has_writer(run, is_arriving))
        };
        let is_at_stake = |run: &Strided, holders: &Holders| {
            !holders.zeros && !holders.blocks.iter().any(|other| *other != victim && is_sure(*other, run))
        };
        let (mut runs, mut needs) = (Vec::new(), Vec::new());
        for run in self.runs_held(victim, is_at_stake) {
            let host = self.find_host_block(buffer, &run, Purpose::WriteBack, schedule);
            runs.push((run, host.map_err(|need| needs.push((need, 1))).ok()));
        }
        WriteBack { runs, needs: join_overlapping(needs) }
    }

    /// Whether the block has its storage, or no other could be had with more certainty.
    pub(super) fn has_sure_storage(&self, id: BlockId, schedule: &impl Schedule) -> bool {
        schedule.is_committed() || schedule.status(self.blocks[id].allocation) == Status::Done
    }
}
