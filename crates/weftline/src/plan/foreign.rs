//! Blocks that code outside the runtime knows the address of: imported memory, and blocks with a range on loan.
//!
//! Such a block is *anchored*: it is off its memory's books, so that it is neither counted nor evicted, and it is not
//! released when it goes stale. An imported block is anchored until the buffer is removed. Other
//! blocks may hold newer values meanwhile, as for any buffer; a loan or the buffer's removal brings them back.

use std::ops::Range;

use smallvec::SmallVec;

use super::range_map::{RangeMap, overlap};
use super::{BufferId, Mode, Need, Planner, Refusal, Request, Schedule, Span, usage};
use crate::error::Caller;
use crate::ids::{BlockId, MemoryId, OpId, Status};

/// The fewest runs of imported addresses that are worth sweeping.
const MIN_CLAIMS: usize = 64;

/// Every address that a user's memory can have.
pub(crate) const ADDRESSES: Range<usize> = 0..isize::MAX as usize;

/// A range that other code is using.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Lent {
    pub block: BlockId,
    pub range: Range<usize>,
    pub writes: bool,
    pub taken: Caller,
}

/// Which addresses of one memory are imported.
#[derive(Debug)]
pub(super) struct Claims {
    runs: RangeMap<Claim>,
    /// With more runs than this, those whose users have finished are merged away.
    allowance: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Claim {
    /// Where the live buffer on these addresses was imported.
    live: Option<Caller>,
    /// The last users of a removed buffer on them, which the next import must follow.
    users: SmallVec<[OpId; 2]>,
}

impl Default for Claims {
    fn default() -> Self {
        Self { runs: RangeMap::new(ADDRESSES, Claim::default()), allowance: MIN_CLAIMS }
    }
}

impl Planner {
    /// Gives a new buffer its imported block, whose storage the schedule has at hand, and prepares a write of all of it, which
    /// must be committed. Gives the operations which that must also follow, or else where a live buffer on some of
    /// these addresses was imported.
    pub fn import(
        &mut self,
        request: Request<'_>,
        addresses: Range<usize>,
        caller: Caller,
        schedule: &mut impl Schedule,
    ) -> Result<Vec<OpId>, Caller> {
        let Span { buffer, memory, ref range, .. } = request.spans[0];
        let (claims, mut rival, mut users) = (&mut self.memories[memory.index()].claims, None, Vec::new());
        claims.runs.visit(&addresses.clone().into(), |_, claim| {
            rival = rival.or(claim.live);
            users.extend(&claim.users);
        });
        rival.map_or(Ok(()), Err)?;
        claims.runs.update(&addresses.into(), |_, claim| *claim = Claim { live: Some(caller), users: SmallVec::new() });

        let imported =
            self.insert_block(&Need { buffer, memory, interval: range.clone(), generous: false }, &[], schedule);
        self.anchor(imported);
        self.blocks[imported].is_foreign = true;
        self.buffers[buffer].imported = Some(imported);
        self.prepare_in(imported, request, schedule);
        Ok(users)
    }

    /// Brings an imported buffer's values back, ahead of its removal. Gives the last users of its memory.
    pub fn end_import(&mut self, buffer: BufferId, addresses: Range<usize>, schedule: &mut impl Schedule) -> Vec<OpId> {
        let imported = self.buffers[buffer].imported.take().expect("only an imported buffer ends its import");
        let (whole, mut edges) = (self.blocks[imported].all(), Vec::new());
        self.make_valid(imported, &whole, schedule);
        self.blocks[imported].edges(&whole, Mode::Discard, schedule, &mut edges);
        usage::normalise(&mut edges);
        let users: Vec<_> = edges.iter().map(|edge| edge.op).collect();
        self.unanchor(imported);

        let Claims { runs, allowance } = &mut self.memories[self.blocks[imported].memory.index()].claims;
        runs.update(&addresses.into(), |_, claim| *claim = Claim { live: None, users: users[..].into() });
        if runs.run_count() > *allowance {
            runs.update(&ADDRESSES.into(), |_, claim| claim.users.retain(|op| schedule.status(*op) == Status::Pending));
            *allowance = MIN_CLAIMS.max(2 * runs.run_count());
        }
        users
    }

    /// Prepares a request of one span that is not empty, and refuses conflicting ones until `end_loan`. An imported
    /// buffer lends its imported block, if that is in the span's memory.
    pub fn lend(&mut self, request: Request<'_>, taken: Caller, schedule: &mut impl Schedule) -> Result<Lent, Refusal> {
        let span = &request.spans[0];
        match self.imported_in(span) {
            Some(imported) => self.check_access(request.spans).map(|()| self.prepare_in(imported, request, schedule)),
            None => self.prepare(request, schedule),
        }?;
        let lent = Lent { block: self.places[0].block, range: span.range.clone(), writes: span.mode.writes(), taken };
        self.anchor(lent.block);
        self.buffers[span.buffer].loans.push(lent.clone());
        Ok(lent)
    }

    pub fn end_loan(&mut self, lent: &Lent) {
        let loans = &mut self.buffers[self.blocks[lent.block].buffer].loans;
        loans.swap_remove(loans.iter().rposition(|other| other == lent).expect("a loan ends once"));
        self.unanchor(lent.block);
    }

    /// As `prepare`, for one span in a given block, which cannot be refused.
    pub fn prepare_in(&mut self, block: BlockId, request: Request<'_>, schedule: &mut impl Schedule) {
        self.begin_request();
        self.blocks[block].last_used = self.clock;
        self.places.clear();
        self.places.push(self.place_of(block, &request.spans[0].bytes()));
        self.bring(request, schedule);
    }

    /// The span's imported block, if it has one in its memory.
    pub(super) fn imported_in(&self, span: &Span) -> Option<BlockId> {
        self.buffers[span.buffer].imported.filter(|imported| self.blocks[*imported].memory == span.memory)
    }

    #[cold]
    pub(super) fn check_loans(&self, span: &Span) -> Result<(), Refusal> {
        let conflicts = |lent: &&Lent| {
            (span.mode.writes() || span.mode.reads() && lent.writes)
                && overlap(&span.range, &lent.range)
                && span.bytes().overlaps(&lent.range.clone().into())
        };
        let conflict = self.buffers[span.buffer].loans.iter().find(conflicts);
        conflict.map_or(Ok(()), |lent| Err(Refusal::OnLoan { buffer: span.buffer, lent: lent.clone() }))
    }

    /// Whether only a host task may work in the block. A zero-copy device needs memory from its own driver, and a
    /// snapshot would keep later values from coming back.
    #[inline]
    pub(super) fn is_foreign_on_host(&self, block: BlockId) -> bool {
        self.blocks[block].is_foreign && self.blocks[block].memory == MemoryId::HOST
    }

    fn anchor(&mut self, id: BlockId) {
        self.blocks[id].anchors += 1;
        if self.blocks[id].anchors == 1 {
            self.uncount(id);
        }
    }

    fn unanchor(&mut self, id: BlockId) {
        let block = &mut self.blocks[id];
        block.anchors -= 1;
        if block.anchors == 0 {
            self.count(id);
        }
    }
}
