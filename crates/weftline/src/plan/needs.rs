//! The blocks to make for the spans that no block can take.

use std::ops::Range;

use super::placement::{SMALL_BYTES, UNPLACED, alignment_of, is_sliver};
use super::range_map::overlap;
use super::{BufferId, Planner, Purpose, Refusal, Request, Schedule, Span};
use crate::ids::{BlockId, MemoryId};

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
    pub(super) fn exactly(span: &Span) -> Self {
        Self { buffer: span.buffer, memory: span.memory, interval: span.range.clone(), generous: false }
    }
}

impl Planner {
    /// Whether the spans would fit if they had no blocks. Those that they have now may exceed a budget that was lowered.
    pub(super) fn check_sizes(&self, spans: &[Span]) -> Result<(), Refusal> {
        let most = spans.iter().fold(0usize, |sum, span| sum.saturating_add(span.range.len()));
        if spans.iter().all(|span| self.memories[span.memory.index()].surely_fits(most)) {
            return Ok(());
        }
        let counted = spans.iter().filter(|span| !span.range.is_empty() && self.imported_in(span).is_none());
        for needs in exact_needs(counted).chunk_by(|a, b| a.memory == b.memory) {
            let (memory, state) = (needs[0].memory, &self.memories[needs[0].memory.index()]);
            needs.iter().try_for_each(|need| state.check_block(memory, need.interval.len()))?;
            state.check_task(memory, total(needs))?;
        }
        Ok(())
    }

    /// The blocks to make for the spans that `place_in_existing` left.
    pub(super) fn needs(&mut self, request: Request<'_>, schedule: &impl Schedule) -> Result<Vec<Need>, Refusal> {
        let mut needs = self.unplaced(request.spans, |memory| memory == MemoryId::HOST);
        for need in &mut needs {
            self.memories[MemoryId::HOST.index()].check_block(MemoryId::HOST, need.interval.len())?;
            let is_read = matches!(request.purpose, Purpose::Snapshot | Purpose::Loan);
            self.widen_on_host(need, is_read && is_sliver(need.interval.len(), self.buffers[need.buffer].len));
        }
        needs.dedup();
        // A task uses the memory of one device at most.
        if let Some(span) = request.spans.iter().find(|span| span.memory != MemoryId::HOST) {
            needs.extend(self.device_needs(request.spans, span.memory, schedule)?);
        }
        Ok(needs)
    }

    /// A buffer's first host block is the whole of it, unless that is large and only a little `is_passing` through.
    pub(super) fn widen_on_host(&self, need: &mut Need, is_passing: bool) {
        let buffer = &self.buffers[need.buffer];
        let has_whole = buffer.blocks.wholes_in(MemoryId::HOST).next().is_some();
        if buffer.fits_host && (buffer.len <= SMALL_BYTES || !has_whole && !is_passing) {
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
        kept.retain(|block| self.blocks[*block].anchors == 0);
        let kept_bytes: usize = kept.iter().map(|block| self.blocks[*block].interval.len()).sum();

        if kept_bytes.saturating_add(total(&needs)) > self.memories[memory.index()].budget {
            // The blocks that the task found are too large to keep beside the rest: give every span just its own bytes.
            kept.iter().for_each(|block| self.blocks[*block].last_used = self.clock.saturating_sub(1));
            let in_kept = self.places.iter_mut().filter(|place| kept.binary_search(&place.block).is_ok());
            in_kept.for_each(|place| place.block = UNPLACED);
            needs = self.unplaced(spans, |other| other == memory);
            self.memories[memory.index()].check_task(memory, total(&needs))?;
        }

        let state = &self.memories[memory.index()];
        needs.iter().try_for_each(|need| state.check_block(memory, need.interval.len()))?;
        let mut room = state.budget.saturating_sub(state.live_bytes.saturating_add(total(&needs)));
        for of_one_buffer in needs.chunk_by_mut(|a, b| a.buffer == b.buffer) {
            let len = self.buffers[of_one_buffer[0].buffer].len;
            let extra = len.saturating_sub(total(&*of_one_buffer));
            let whole = Need { interval: 0..len, ..of_one_buffer[0].clone() };
            if extra <= room && len <= state.limits.max_block && self.is_sure_to_get(whole, schedule) {
                room -= extra;
                of_one_buffer.iter_mut().for_each(|need| (need.interval, need.generous) = (0..len, extra > 0));
            }
        }
        needs.dedup();
        Ok(needs)
    }

    /// Whether a block that a task could do without may be taken. Once a refusal could only fail the task, the driver must
    /// be known to have it.
    pub(super) fn is_sure_to_get(&self, need: Need, schedule: &impl Schedule) -> bool {
        !schedule.is_committed() || self.memories[need.memory.index()].is_proven() || schedule.has_storage(&[need])
    }

    /// The least blocks for the spans that have none.
    fn unplaced(&self, spans: &[Span], in_memory: impl Fn(MemoryId) -> bool) -> Vec<Need> {
        let unplaced =
            spans.iter().enumerate().filter(|(index, span)| in_memory(span.memory) && self.is_unplaced(*index));
        exact_needs(unplaced.map(|(_, span)| span))
    }
}

/// A block for each span, sorted, with overlapping ones joined.
fn exact_needs<'a>(spans: impl Iterator<Item = &'a Span>) -> Vec<Need> {
    join_overlapping(spans.map(|span| (Need::exactly(span), alignment_of(span.range.start))).collect())
}

/// Each need comes with the alignment that its start must keep, and a joined one starts early enough for all its parts.
/// Where that would take more bytes than the two share, they stay apart, so the blocks never exceed the needs' sum.
pub(super) fn join_overlapping(mut needs: Vec<(Need, usize)>) -> Vec<Need> {
    needs.sort_unstable_by_key(|(need, _)| (need.memory, need.buffer, need.interval.start));
    // The one that reaches furthest, and its alignment.
    let (mut joined, mut open) = (Vec::<Need>::with_capacity(needs.len()), (0, 1));
    for (need, alignment) in needs {
        let is_near = |last: &&mut Need| {
            (need.memory, need.buffer) == (last.memory, last.buffer) && overlap(&need.interval, &last.interval)
        };
        let (mut reaches_further, Range { start, end }) = (true, need.interval.clone());
        if let Some(last) = joined.get_mut(open.0).filter(is_near) {
            let padding = last.interval.start % alignment.max(open.1);
            if padding <= end.min(last.interval.end) - start {
                last.interval = last.interval.start - padding..end.max(last.interval.end);
                (last.generous, open.1) = (last.generous || need.generous, alignment.max(open.1));
                continue;
            }
            reaches_further = end > last.interval.end;
        }
        if reaches_further {
            open = (joined.len(), alignment);
        }
        joined.push(need);
    }
    joined
}

pub(super) fn total<'a>(needs: impl IntoIterator<Item = &'a Need>) -> usize {
    needs.into_iter().fold(0, |sum, need| sum.saturating_add(need.interval.len()))
}
