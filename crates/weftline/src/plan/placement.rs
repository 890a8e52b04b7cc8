//! Choosing, or making, a block for each of a task's spans.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::budget::require_storage;
use super::range_map::overlap;
use super::{BufferId, Mode, Planner, Purpose, Refusal, Request, Schedule, Span};
use crate::ids::{BlockId, MemoryId, Place, Status};

/// Up to this size a copy costs next to nothing, so a snapshot gets bytes of its own.
pub(crate) const SMALL_BYTES: usize = 64 << 10;

const UNPLACED: BlockId = BlockId(u32::MAX);

/// A block that a task lacks.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Need {
    pub buffer: BufferId,
    pub memory: MemoryId,
    pub interval: Range<usize>,
    /// It is the whole buffer, where less would do.
    pub generous: bool,
}

impl Need {
    fn exactly(span: &Span) -> Self {
        Self { buffer: span.buffer, memory: span.memory, interval: span.range.clone(), generous: false }
    }
}

impl Planner {
    /// Fills `places`.
    #[inline]
    pub(super) fn place(&mut self, request: Request<'_>, schedule: &mut impl Schedule) -> Result<(), Refusal> {
        self.check_host_writes(request.spans)?;
        self.gather(request.spans, schedule)?;
        if self.place_in_existing(request, schedule) { Ok(()) } else { self.place_in_new(request, schedule) }
    }

    /// What `prepare` would ask for now. Nothing is planned. Unless this refuses the request, a committed `prepare` will
    /// not either, whatever is planned in between.
    pub fn foresee(&mut self, request: Request<'_>, schedule: &impl Schedule) -> Result<Vec<Need>, Refusal> {
        self.check_host_writes(request.spans)?;
        self.check_sizes(request.spans)?;
        if self.place_in_existing(request, schedule) { Ok(Vec::new()) } else { self.needs(request, schedule) }
    }

    #[inline]
    fn check_host_writes(&self, spans: &[Span]) -> Result<(), Refusal> {
        spans.iter().try_for_each(|&Span { buffer, .. }| {
            self.buffers[buffer].host_write.map_or(Ok(()), |taken| Err(Refusal::HostWriteAlive { buffer, taken }))
        })
    }

    /// Whether the spans would fit if they had no blocks. Those that they have now may exceed a budget that was lowered.
    fn check_sizes(&self, spans: &[Span]) -> Result<(), Refusal> {
        let most = spans.iter().fold(0usize, |sum, span| sum.saturating_add(span.range.len()));
        if spans.iter().all(|span| self.memories[span.memory.index()].surely_fits(most)) {
            return Ok(());
        }
        for needs in
            exact_needs(spans.iter().filter(|span| !span.range.is_empty())).chunk_by(|a, b| a.memory == b.memory)
        {
            let (memory, state) = (needs[0].memory, &self.memories[needs[0].memory.index()]);
            needs.iter().try_for_each(|need| state.check_block(memory, need.interval.len()))?;
            state.check_task(memory, total(needs))?;
        }
        Ok(())
    }

    /// Whether every span found a block.
    #[inline]
    fn place_in_existing(&mut self, request: Request<'_>, schedule: &impl Schedule) -> bool {
        self.places.clear();
        let mut complete = true;
        for span in request.spans {
            let mut place = Place { block: UNPLACED, memory: span.memory, offset: 0, len: span.range.len() };
            if !span.range.is_empty() {
                match self.choose(span, request.purpose, schedule) {
                    Some(block) => {
                        self.blocks[block].last_used = self.clock;
                        place = self.place_of(block, &span.range);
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
                // The new blocks of one buffer in one memory do not overlap, so it is the last that starts no later.
                let after = made.partition_point(|(start, _)| *start <= (span.memory, span.buffer, span.range.start));
                self.places[index] = self.place_of(made[after - 1].1, &span.range);
            }
        }
        Ok(())
    }

    fn is_unplaced(&self, span: usize) -> bool {
        self.places[span].block == UNPLACED && self.places[span].len > 0
    }

    /// The best block that can take the span: one that holds its values, else the largest.
    #[inline]
    fn choose(&mut self, span: &Span, purpose: Purpose, schedule: &impl Schedule) -> Option<BlockId> {
        // Nearly always a buffer has one block in a memory, and nothing stands in the way of using it.
        if purpose == Purpose::Task
            && !schedule.has_failures()
            && let Some(id) = self.buffers[span.buffer].blocks.lone_whole(span.memory)
            && self.blocks[id].pins.is_empty()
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
        candidates.into_iter().max_by_key(|&id| {
            let block = &self.blocks[id];
            (span.mode.reads() && self.holds(id, span.range.clone()), block.interval.len(), block.valid_bytes)
        })
    }

    #[inline]
    fn can_take(&mut self, id: BlockId, span: &Span, purpose: Purpose, schedule: &impl Schedule) -> bool {
        let range = &span.range;
        if schedule.has_failures() {
            if schedule.status(self.blocks[id].allocation) == Status::Failed {
                return false;
            }
            // What the block holds must be settled before a pin is judged by it.
            self.forget_spoiled_copies(span.buffer, range.clone(), schedule);
        }
        if !self.blocks[id].pins.is_empty() {
            let changes = span.mode.writes() || span.mode.reads() && !self.holds(id, range.clone());
            if changes && self.blocks[id].is_pinned(range) {
                return false;
            }
        }
        let block = &self.blocks[id];
        match purpose {
            Purpose::Task => true,
            Purpose::HostDiscard => block.is_idle(range.clone(), schedule),
            // A few bytes of a large block will do only if they can be copied out at once.
            Purpose::Snapshot if range.len() <= SMALL_BYTES && block.interval.len() > SMALL_BYTES => {
                self.holds(id, range.clone())
                    && block.users.all(range.clone(), |users| schedule.status(users.writer) != Status::Pending)
            }
            Purpose::Snapshot => true,
        }
    }

    /// The blocks to make for the spans that `place_in_existing` left.
    fn needs(&mut self, request: Request<'_>, schedule: &impl Schedule) -> Result<Vec<Need>, Refusal> {
        let mut needs = self.unplaced(request.spans, |memory| memory == MemoryId::HOST);
        for need in &mut needs {
            self.memories[MemoryId::HOST.index()].check_block(MemoryId::HOST, need.interval.len())?;
            self.widen_on_host(need, request.purpose == Purpose::Snapshot);
        }
        needs.dedup();
        // A task uses the memory of one device at most.
        if let Some(span) = request.spans.iter().find(|span| span.memory != MemoryId::HOST) {
            needs.extend(self.device_needs(request.spans, span.memory, schedule)?);
        }
        Ok(needs)
    }

    /// A buffer's first host block is the whole of it, unless that is large and only a few bytes are passing through.
    fn widen_on_host(&self, need: &mut Need, passing: bool) {
        let buffer = &self.buffers[need.buffer];
        let has_home = buffer.blocks.wholes_in(MemoryId::HOST).next().is_some();
        let is_brief = passing && need.interval.len() <= SMALL_BYTES;
        if buffer.fits_host && (buffer.len <= SMALL_BYTES || !has_home && !is_brief) {
            (need.generous, need.interval) = (need.interval.len() < buffer.len, 0..buffer.len);
        }
    }

    fn device_needs(
        &mut self,
        spans: &[Span],
        memory: MemoryId,
        schedule: &impl Schedule,
    ) -> Result<Vec<Need>, Refusal> {
        let mut needs = self.unplaced(spans, |other| other == memory);
        let mut kept: Vec<BlockId> = self
            .places
            .iter()
            .filter(|place| place.memory == memory && place.block != UNPLACED)
            .map(|place| place.block)
            .collect();
        kept.sort_unstable();
        kept.dedup();
        let kept_bytes: usize = kept.iter().map(|block| self.blocks[*block].interval.len()).sum();

        if kept_bytes.saturating_add(total(&needs)) > self.memories[memory.index()].budget {
            // The blocks that the task found are too large to keep beside the rest: give every span just its own bytes.
            kept.into_iter().for_each(|block| self.blocks[block].last_used = self.clock.saturating_sub(1));
            self.places.iter_mut().filter(|place| place.memory == memory).for_each(|place| place.block = UNPLACED);
            needs = self.unplaced(spans, |other| other == memory);
            self.memories[memory.index()].check_task(memory, total(&needs))?;
        }

        let state = &self.memories[memory.index()];
        needs.iter().try_for_each(|need| state.check_block(memory, need.interval.len()))?;
        let mut room = state.budget.saturating_sub(state.live_bytes.saturating_add(total(&needs)));
        for of_one_buffer in needs.chunk_by_mut(|a, b| a.buffer == b.buffer) {
            let len = self.buffers[of_one_buffer[0].buffer].len;
            let extra = len - total(of_one_buffer);
            // Once the driver can no longer be asked, a luxury must be sure to be granted.
            let whole = Need { interval: 0..len, ..of_one_buffer[0].clone() };
            let is_sure = || !schedule.is_committed() || state.is_proven() || schedule.has_storage(&[whole]);
            if extra <= room && len <= state.limits.max_block && is_sure() {
                room -= extra;
                of_one_buffer.iter_mut().for_each(|need| (need.interval, need.generous) = (0..len, extra > 0));
            }
        }
        needs.dedup();
        Ok(needs)
    }

    /// The least blocks for the spans that have none.
    fn unplaced(&self, spans: &[Span], in_memory: impl Fn(MemoryId) -> bool) -> Vec<Need> {
        let unplaced =
            spans.iter().enumerate().filter(|(index, span)| in_memory(span.memory) && self.is_unplaced(*index));
        exact_needs(unplaced.map(|(_, span)| span))
    }

    /// A host block that the planner's own copies may write `range` to, or else the one to make.
    pub(super) fn find_host_block(
        &mut self,
        buffer: BufferId,
        range: Range<usize>,
        schedule: &impl Schedule,
    ) -> Result<BlockId, Need> {
        let span = Span::new(buffer, MemoryId::HOST, range, Mode::Discard);
        self.choose(&span, Purpose::Task, schedule).ok_or_else(|| {
            let mut need = Need::exactly(&span);
            self.widen_on_host(&mut need, true);
            need
        })
    }

    /// A memory that holds all these ranges, if `preferred` does not.
    pub fn held_elsewhere(&self, buffer: BufferId, ranges: &[Range<usize>], preferred: MemoryId) -> Option<MemoryId> {
        let held_by = |memory: &MemoryId| {
            let holds = |block: &BlockId| self.blocks[*block].memory == *memory;
            let holders = &self.buffers[buffer].holders;
            ranges.iter().all(|range| holders.all(range.clone(), |run| run.zeros || run.blocks.iter().any(holds)))
        };
        if held_by(&preferred) { None } else { (0..self.memories.len() as u16).map(MemoryId).find(held_by) }
    }
}

/// A block for each span, sorted, with overlapping ones joined.
fn exact_needs<'a>(spans: impl Iterator<Item = &'a Span>) -> Vec<Need> {
    let mut needs: Vec<_> = spans.map(Need::exactly).collect();
    needs.sort_unstable_by_key(|need| (need.memory, need.buffer, need.interval.start));
    needs.dedup_by(|next, last| {
        let joins = (next.memory, next.buffer) == (last.memory, last.buffer) && overlap(&next.interval, &last.interval);
        if joins {
            last.interval.end = last.interval.end.max(next.interval.end);
        }
        joins
    });
    needs
}

fn total(needs: &[Need]) -> usize {
    needs.iter().fold(0, |sum, need| sum.saturating_add(need.interval.len()))
}
