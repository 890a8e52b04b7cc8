//! Keeping a read from waiting for earlier *readers*.
//!
//! A stale block can be refilled only once the users of its old values have finished. A read that needs the refill would
//! then wait for them, although it does not conflict with them. Such a read takes another block instead. Where a
//! transfer has to wait all the same, it is *delayed*, and host reads do not rely on it.

use super::{BufferId, Mode, Need, Part, Planner, Purpose, Request, Schedule, Span, Strided};
use crate::ids::{BlockId, MemoryId, OpId, Status};
use crate::sweep::Sweep;

/// A buffer gets no more whole blocks than this on one device, since nothing gathers them there.
const MAX_DEVICE_COPIES: usize = 4;
/// A loop that runs ahead of its host tasks would take a new block at every step. It may do so only while the blocks
/// that it has left behind are fewer and smaller than this.
const RUN_AHEAD_BLOCKS: usize = 64;
const RUN_AHEAD_BYTES: usize = 16 << 20;

impl Planner {
    /// From now on, the buffer's reads on the host take no other block to avoid a wait.
    pub fn keep_reads_at_home(&mut self, buffer: BufferId) {
        self.buffers[buffer].reads_at_home = true;
    }

    /// Whether `op` is unfinished, and may stay so for longer than it takes to move data that is ready.
    pub(super) fn may_last(&self, op: OpId, schedule: &impl Schedule) -> bool {
        schedule.status(op) == Status::Pending
            && (!schedule.is_transfer(op) || schedule.may_stall(op) || self.delayed.contains(&op))
    }

    pub(super) fn is_delayed(&self, op: OpId, schedule: &impl Schedule) -> bool {
        self.delayed.contains(&op) && schedule.status(op) == Status::Pending
    }

    pub(super) fn note_delayed(&mut self, transfer: OpId, schedule: &impl Schedule) {
        self.delayed.sweep_if_full(|delayed| delayed.retain(|op| schedule.status(*op) == Status::Pending));
        self.delayed.insert(transfer);
    }

    /// Forgets the host's copies that are delayed, wherever another copy is not.
    #[inline]
    pub(super) fn forget_delayed_copies(&mut self, buffer: BufferId, bytes: &Strided, schedule: &impl Schedule) {
        if self.delayed.is_empty() {
            return;
        }
        // Reads pay for a sweep too, or they would all go on looking after the last delayed transfer has finished.
        self.reads_since_sweep += 1;
        if self.reads_since_sweep >= self.delayed.len() {
            self.delayed.retain(|op| schedule.status(*op) == Status::Pending);
            self.delayed.shrink_to(4 * self.delayed.len());
            self.reads_since_sweep = 0;
        }
        for (block, piece) in self.worse_copies(buffer, bytes, |_, writer| self.is_delayed(writer, schedule)) {
            if self.blocks[block].memory == MemoryId::HOST {
                self.remove_spare_holder(block, &piece);
            }
        }
    }

    /// Whether a part of the request that was last placed should go to another block than its span's.
    pub(super) fn holds_up_a_part(&mut self, request: Request<'_>, schedule: &impl Schedule) -> bool {
        request.parts.iter().any(|&Part { span, bytes, mode }| {
            let (block, Span { buffer, memory, .. }) = (self.places[span].block, &request.spans[span]);
            mode.reads()
                && !self.is_unplaced(span)
                && !self.blocks[block].holds(&bytes)
                && self.refill_would_wait(
                    block,
                    &Span::strided(*buffer, *memory, bytes, Mode::Read),
                    Purpose::Task,
                    schedule,
                )
        })
    }

    /// Whether a span should go to another block, because refilling this one would hold it up.
    ///
    /// A task whose input is still being computed is promised nothing, since that input's writer conflicts with the old
    /// users. It moves only on the host, where that saves a later host read a second download, and only within bounds.
    /// On a device, only host code counts as holding a task up, so a stream of uploads and launches keeps to one block.
    pub(super) fn refill_would_wait(
        &mut self,
        id: BlockId,
        span: &Span,
        purpose: Purpose,
        schedule: &impl Schedule,
    ) -> bool {
        let buffer = &self.buffers[span.buffer];
        if span.mode != Mode::Read || buffer.reads_at_home && buffer.home == Some(id) {
            return false;
        }
        let may_run_ahead = span.memory == MemoryId::HOST
            && RUN_AHEAD_BYTES.checked_sub(span.range.len()).is_some_and(|bytes| {
                self.memories[MemoryId::HOST.index()].has_few_superseded(RUN_AHEAD_BLOCKS, bytes, schedule)
            });
        let (block, on_host) = (&self.blocks[id], span.memory == MemoryId::HOST);
        let holds_up = |op: OpId| self.may_last(op, schedule) && (on_host || schedule.may_stall(op));
        let waits = |stale: &Strided| {
            block.usage.any(stale, holds_up)
                && (!matches!(purpose, Purpose::Task | Purpose::HostTask)
                    || may_run_ahead
                    || self.has_computed(span.buffer, stale, schedule))
        };
        let has_room = || {
            let whole = Need { interval: 0..self.buffers[span.buffer].len, ..Need::exactly(span) };
            self.memories[span.memory.index()].has_room_for(span.range.len())
                && (self.is_sure_to_get(whole, schedule) || self.is_sure_to_get(Need::exactly(span), schedule))
                && self.buffers[span.buffer].blocks.wholes_in(span.memory).count() < MAX_DEVICE_COPIES
        };
        block.stale(&span.bytes()).iter().any(waits) && (on_host || has_room())
    }

    /// Whether the values of some of these bytes wait for no task.
    fn has_computed(&self, buffer: BufferId, bytes: &Strided, schedule: &impl Schedule) -> bool {
        let is_ready = |writer: OpId| !self.may_last(writer, schedule);
        let mut found = false;
        self.buffers[buffer].holders.visit(bytes, |run, holders| {
            found =
                found || holders.zeros || holders.blocks.iter().any(|id| self.blocks[*id].has_writer(&run, is_ready));
        });
        found
    }
}
