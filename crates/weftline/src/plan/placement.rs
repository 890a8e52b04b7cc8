//! Choosing a block for each of a task's spans.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::budget::require_storage;
use super::{BufferId, Mode, Need, Planner, Purpose, Refusal, Request, Schedule, Span, Strided};
use crate::ids::{BlockId, MemoryId, Place, Status};

/// Up to this size a copy costs next to nothing.
pub(crate) const SMALL_BYTES: usize = 64 << 10;
/// A snapshot keeps a block alive only if it covers at least this fraction of it. A smaller one costs a copy instead.
const SNAPSHOT_FRACTION: usize = 4;
/// Every block's storage starts at a multiple of this.
pub(crate) const MAX_ALIGNMENT: usize = 128;

pub(super) const UNPLACED: BlockId = BlockId(u32::MAX);

/// Whether a snapshot of `len` bytes is too small to keep a block of `block_len` alive.
pub(crate) fn is_sliver(len: usize, block_len: usize) -> bool {
    block_len > SMALL_BYTES && (len <= SMALL_BYTES || len < block_len / SNAPSHOT_FRACTION)
}

/// What the address of the byte at this offset of a buffer must be a multiple of, if a range starts there.
pub(super) fn alignment_of(offset: usize) -> usize {
    1 << (offset | MAX_ALIGNMENT).trailing_zeros()
}

impl Planner {
    /// Fills `places`.
    #[inline]
    pub(super) fn place(&mut self, request: Request<'_>, schedule: &mut impl Schedule) -> Result<(), Refusal> {
        self.check_access(request.spans)?;
        self.gather(request.spans, schedule)?;
        if matches!(request.purpose, Purpose::Snapshot | Purpose::Loan) {
            request
                .for_each_use(|span, bytes, _| self.forget_delayed_copies(request.spans[span].buffer, bytes, schedule));
        }
        if self.place_in_existing(request, schedule) { Ok(()) } else { self.place_in_new(request, schedule) }
    }

    /// What `prepare` would ask for now. Nothing is planned. Unless this refuses the request, a committed `prepare` will
    /// not either, whatever is planned in between.
    pub fn foresee(&mut self, request: Request<'_>, schedule: &impl Schedule) -> Result<Vec<Need>, Refusal> {
        self.check_access(request.spans)?;
        self.check_sizes(request.spans)?;
        if self.place_in_existing(request, schedule) { Ok(Vec::new()) } else { self.needs(request, schedule) }
    }

    /// Refuses spans that a host write or a loan stands in the way of.
    #[inline]
    pub(super) fn check_access(&self, spans: &[Span]) -> Result<(), Refusal> {
        spans.iter().try_for_each(|span @ &Span { buffer, .. }| match self.buffers[buffer].host_write {
            Some(taken) => Err(Refusal::HostWriteAlive { buffer, taken }),
            None if self.buffers[buffer].loans.is_empty() => Ok(()),
            None => self.check_loans(span),
        })
    }

    /// Whether every span found a block.
    #[inline]
    fn place_in_existing(&mut self, request: Request<'_>, schedule: &impl Schedule) -> bool {
        self.places.clear();
        let mut complete = true;
        for span in request.spans {
            let mut place =
                Place { block: UNPLACED, memory: span.memory, offset: 0, len: span.range.len(), has_gaps: false };
            if !span.range.is_empty() {
                match self.choose(span, request.purpose, schedule) {
                    Some(id) => {
                        let block = &mut self.blocks[id];
                        block.last_used = self.clock;
                        let offset = span.range.start - block.interval.start;
                        place = Place { block: id, offset, has_gaps: span.shape.is_some(), ..place };
                    }
                    None => complete = false,
                }
            }
            self.places.push(place);
        }
        complete
    }

    #[inline(never)]
    fn place_in_new(&mut self, request: Request<'_>, schedule: &mut impl Schedule) -> Result<(), Refusal> {
        let needs = self.needs(request, schedule)?;
        let at_once = self.fitting_now(&needs, schedule)?;
        require_storage(&at_once, schedule)?;
        self.make_room(&needs, &at_once, schedule)?;
        // Those that fit go first, so that they are the ones to get the storage at hand.
        let fitting: FxHashSet<_> = at_once.iter().collect();
        let in_order = at_once.iter().chain(needs.iter().filter(|need| !fitting.contains(need)));
        let mut made: Vec<_> = in_order
            .map(|need| ((need.memory, need.buffer, need.interval.start), self.add_block(need, schedule)))
            .collect();
        made.sort_unstable();
        for (index, span) in request.spans.iter().enumerate() {
            if self.is_unplaced(index) {
                // The new blocks of one buffer in one memory hardly overlap, so it is among the last that start no later.
                let after = made.partition_point(|(start, _)| *start <= (span.memory, span.buffer, span.range.start));
                let suits = |id: &BlockId| {
                    let Range { start, end } = self.blocks[*id].interval;
                    end >= span.range.end && start.is_multiple_of(alignment_of(span.range.start))
                };
                let block = made[..after].iter().rev().map(|(_, id)| *id).find(suits);
                self.places[index] = self.place_of(block.expect("a block was made for each span"), &span.bytes());
            }
        }
        Ok(())
    }

    pub(super) fn is_unplaced(&self, span: usize) -> bool {
        self.places[span].block == UNPLACED && self.places[span].len > 0
    }

    /// The best block that can take the span: one that holds its values, else the largest.
    #[inline]
    fn choose(&mut self, span: &Span, purpose: Purpose, schedule: &impl Schedule) -> Option<BlockId> {
        // Nearly always a buffer has one block in a memory, and nothing stands in the way of using it.
        if matches!(purpose, Purpose::Task | Purpose::HostTask)
            && !schedule.has_failures()
            && let Some(id) = self.buffers[span.buffer].blocks.lone_whole(span.memory)
            && let block = &self.blocks[id]
            && !block.freezes.may_have_any()
            && !self.is_foreign_on_host(id)
            && (span.mode != Mode::Read || block.is_all_valid() || block.holds(&span.bytes()))
        {
            return Some(id);
        }
        self.choose_among_several(span, purpose, schedule)
    }

    #[inline(never)]
    fn choose_among_several(&mut self, span: &Span, purpose: Purpose, schedule: &impl Schedule) -> Option<BlockId> {
        let mut candidates = self.buffers[span.buffer].blocks.covering(span.memory, &span.range);
        if let [only] = candidates[..] {
            return self.can_take(only, span, purpose, schedule).then_some(only);
        }
        candidates.retain(|block| self.can_take(*block, span, purpose, schedule));
        let (home, bytes) = (self.buffers[span.buffer].home, span.bytes());
        candidates.into_iter().max_by_key(|&id| {
            let (block, holds) = (&self.blocks[id], span.mode.reads() && self.blocks[id].holds(&bytes));
            (holds && !span.mode.writes(), home == Some(id), holds, block.interval.len(), block.valid_bytes())
        })
    }

    fn can_take(&mut self, id: BlockId, span: &Span, purpose: Purpose, schedule: &impl Schedule) -> bool {
        let bytes = span.bytes();
        if schedule.has_failures() {
            // What the block holds must be settled before a freeze is judged by it.
            self.forget_spoiled_copies(span.buffer, &bytes, schedule);
        }
        let block = &mut self.blocks[id];
        let holds = block.holds(&bytes);
        let changes = span.mode.writes() || span.mode.reads() && !holds;
        if schedule.status(block.allocation) == Status::Failed
            || changes && block.freezes.overlap(&bytes)
            || purpose == Purpose::HostDiscard && !block.is_idle(&bytes, schedule)
        {
            self.buffers[span.buffer].home.take_if(|home| *home == id);
            return false;
        }
        let block = &self.blocks[id];
        let is_aligned = block.interval.start.is_multiple_of(alignment_of(bytes.start));
        let suits = match purpose {
            _ if purpose != Purpose::HostTask && self.is_foreign_on_host(id) => false,
            Purpose::WriteBack => self.has_sure_storage(id, schedule),
            // A few bytes of a large block will do only if they can be copied out at once.
            Purpose::Snapshot if is_sliver(span.range.len(), block.interval.len()) => {
                let is_pending = |writer| schedule.status(writer) == Status::Pending;
                holds && span.range.len() <= SMALL_BYTES && !block.has_writer(&bytes, is_pending)
            }
            _ => is_aligned,
        };
        suits && (holds || !self.refill_would_wait(id, span, purpose, schedule))
    }

    /// A host block that the planner's own copies may bring `bytes` to, or else the one to make.
    pub(super) fn find_host_block(
        &mut self,
        buffer: BufferId,
        bytes: &Strided,
        purpose: Purpose,
        schedule: &impl Schedule,
    ) -> Result<BlockId, Need> {
        let span = Span::strided(buffer, MemoryId::HOST, *bytes, Mode::Read);
        self.choose(&span, purpose, schedule).ok_or_else(|| {
            let mut need = Need::exactly(&span);
            self.widen_on_host(&mut need, span.range.len() <= SMALL_BYTES);
            need
        })
    }

    /// A memory that holds all these bytes, if `preferred` does not.
    pub fn held_elsewhere(&self, buffer: BufferId, bytes: &Strided, preferred: MemoryId) -> Option<MemoryId> {
        let held_by = |memory: &MemoryId| {
            let holds = |block: &BlockId| self.blocks[*block].memory == *memory;
            self.buffers[buffer].holders.all(bytes, |run| run.zeros || run.blocks.iter().any(holds))
        };
        if held_by(&preferred) { None } else { (0..self.memories.len() as u16).map(MemoryId).find(held_by) }
    }
}
