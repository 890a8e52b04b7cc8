//! A planner over a schedule that only takes notes. Nothing finishes until a test says so.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::ids::{BlockId, Edge, MemoryId, OpId, Place, Status};
use crate::plan::*;

pub const HOST: MemoryId = MemoryId::HOST;
pub const D0: MemoryId = MemoryId(1);
/// Of one family with `D0`.
pub const PEER: MemoryId = MemoryId(2);
/// Of no family.
pub const STRANGER: MemoryId = MemoryId(3);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Task,
    Allocate(MemoryId, usize),
    Release,
    Join,
    Zero(MemoryId, Range<usize>),
    Copy(MemoryId, MemoryId, Range<usize>),
    /// A copy, or zeros, with gaps.
    Pitched(MemoryId, Strided),
}

#[derive(Default)]
pub struct Notes {
    /// Operation `n` is at `n - 1`.
    ops: Vec<(Step, Vec<Edge>, Status)>,
    /// The operations that run user code, and those that follow one.
    pub stalling: BTreeSet<OpId>,
    /// Makes the planner take its quick paths.
    pub never_fails: bool,
    pub lost: Option<MemoryId>,
    /// The size of every block made, and how many are not released.
    pub blocks: Vec<(MemoryId, usize)>,
    pub live_blocks: usize,
}

impl Notes {
    fn add(&mut self, step: Step, after: &[Edge]) -> OpId {
        self.ops.push((step, after.to_vec(), Status::Pending));
        let op = OpId(self.ops.len() as u64);
        if after.iter().any(|edge| self.may_stall(edge.op)) {
            self.stalling.insert(op);
        }
        op
    }

    /// How many operations and edges there have been.
    pub fn size(&self) -> usize {
        self.ops.iter().map(|op| 1 + op.1.len()).sum()
    }
}

impl Schedule for Notes {
    fn status(&self, op: OpId) -> Status {
        op.0.checked_sub(1).map_or(Status::Done, |index| self.ops[index as usize].2)
    }

    fn has_failures(&self) -> bool {
        !self.never_fails
    }

    fn is_doomed(&self, op: OpId) -> bool {
        let has_doomed_input =
            || self.ops[op.0 as usize - 1].1.iter().any(|edge| edge.carries_data && self.is_doomed(edge.op));
        self.status(op) == Status::Failed || self.status(op) == Status::Pending && has_doomed_input()
    }

    fn may_stall(&self, op: OpId) -> bool {
        self.stalling.contains(&op)
    }

    fn is_transfer(&self, op: OpId) -> bool {
        matches!(self.ops[op.0 as usize - 1].0, Step::Copy(..) | Step::Zero(..) | Step::Pitched(..))
    }

    fn is_lost(&self, memory: MemoryId) -> bool {
        self.lost == Some(memory)
    }

    fn is_committed(&self) -> bool {
        false
    }

    fn has_storage(&self, _: &[Need]) -> bool {
        true
    }

    fn allocate(&mut self, _: BlockId, memory: MemoryId, bytes: usize, after: &[Edge]) -> OpId {
        self.blocks.push((memory, bytes));
        self.live_blocks += 1;
        if after.is_empty() { OpId::NONE } else { self.add(Step::Allocate(memory, bytes), after) }
    }

    fn release(&mut self, _: BlockId, _: bool, after: &[Edge]) -> OpId {
        self.live_blocks -= 1;
        if after.is_empty() { OpId::NONE } else { self.add(Step::Release, after) }
    }

    fn join(&mut self, after: &[Edge]) -> OpId {
        self.add(Step::Join, after)
    }

    fn zero(&mut self, (_, bytes): Bytes<'_>, to: Place, after: &[Edge]) -> OpId {
        self.add(
            if to.has_gaps { Step::Pitched(to.memory, *bytes) } else { Step::Zero(to.memory, bytes.hull()) },
            after,
        )
    }

    fn copy(&mut self, (_, bytes): Bytes<'_>, from: Place, to: Place, after: &[Edge]) -> OpId {
        let plain = Step::Copy(from.memory, to.memory, bytes.hull());
        self.add(if to.has_gaps { Step::Pitched(to.memory, *bytes) } else { plain }, after)
    }
}

pub type Ancestors = BTreeSet<OpId>;
pub type Use = (BufferId, Range<usize>, Mode);

pub fn spans(memory: MemoryId, uses: &[Use]) -> Vec<Span> {
    uses.iter().map(|(buffer, range, mode)| Span::new(*buffer, memory, range.clone(), *mode)).collect()
}

pub struct Rig {
    pub planner: Planner,
    pub notes: Notes,
    seen: usize,
}

impl Rig {
    pub fn new() -> Self {
        Self::with_budget(usize::MAX)
    }

    pub fn with_budget(limit: usize) -> Self {
        Self::with_limits(limit, usize::MAX)
    }

    pub fn with_limits(limit: usize, max_block: usize) -> Self {
        let memory = |limit, family| MemoryLimits { limit, max_block, family };
        let memories = [memory(usize::MAX, None), memory(limit, Some(0)), memory(limit, Some(0)), memory(limit, None)];
        Self { planner: Planner::new(memories), notes: Notes::default(), seen: 0 }
    }

    /// A buffer whose values are on the host.
    pub fn host_buffer(&mut self, len: usize) -> BufferId {
        let buffer = self.planner.add_buffer(len);
        let fill = self.task(HOST, &[(buffer, 0..len, Mode::Discard)]);
        self.set(fill, Status::Done);
        buffer
    }

    pub fn try_as(&mut self, purpose: Purpose, memory: MemoryId, uses: &[Use]) -> Result<OpId, Refusal> {
        self.try_spans(purpose, &spans(memory, uses))
    }

    pub fn tile(&mut self, memory: MemoryId, buffer: BufferId, bytes: Strided, mode: Mode) -> OpId {
        self.try_spans(Purpose::Task, &[Span::strided(buffer, memory, bytes, mode)]).unwrap()
    }

    fn try_spans(&mut self, purpose: Purpose, spans: &[Span]) -> Result<OpId, Refusal> {
        let request = Request { spans, parts: &[], purpose };
        while let Err(refusal) = self.planner.prepare(request, &mut self.notes) {
            let Refusal::Probe(probe) = refusal else { return Err(refusal) };
            self.planner.settle_budget(probe, probe.bytes);
        }
        let op = self.notes.add(Step::Task, self.planner.edges());
        self.planner.commit(request, op, &mut self.notes);
        Ok(op)
    }

    pub fn task(&mut self, memory: MemoryId, uses: &[Use]) -> OpId {
        self.try_as(Purpose::Task, memory, uses).unwrap()
    }

    pub fn snapshot(&mut self, buffer: BufferId, range: Range<usize>) -> Freeze {
        let spans = spans(HOST, &[(buffer, range.clone(), Mode::Read)]);
        let request = Request { spans: &spans, parts: &[], purpose: Purpose::Snapshot };
        self.planner.prepare(request, &mut self.notes).unwrap();
        let (freeze, _) = self.planner.freeze(self.planner.places()[0].block, &range.into());
        self.planner.tidy(request, &mut self.notes);
        freeze
    }

    pub fn set(&mut self, op: OpId, status: Status) {
        self.notes.ops[op.0 as usize - 1].2 = status;
    }

    pub fn finish_all(&mut self) {
        self.notes.ops.iter_mut().filter(|op| op.2 == Status::Pending).for_each(|op| op.2 = Status::Done);
    }

    pub fn edges(&self, op: OpId) -> &[Edge] {
        &self.notes.ops[op.0 as usize - 1].1
    }

    /// Whether `later` cannot start before `earlier` has ended.
    pub fn follows(&self, later: OpId, earlier: OpId) -> bool {
        self.edges(later).iter().any(|edge| edge.op == earlier || self.follows(edge.op, earlier))
    }

    /// The tasks that `op` follows, or only those whose data reaches it.
    pub fn tasks_before(&self, op: OpId, by_data: bool) -> Ancestors {
        let (mut seen, mut open) = (Ancestors::new(), vec![op]);
        while let Some(op) = open.pop() {
            let edges = self.edges(op).iter().filter(|edge| edge.carries_data || !by_data);
            open.extend(edges.map(|edge| edge.op).filter(|op| seen.insert(*op)));
        }
        seen.retain(|op| self.notes.ops[op.0 as usize - 1].0 == Step::Task);
        seen
    }

    /// Whether a failure of `earlier` would reach `later`.
    pub fn needs(&self, later: OpId, earlier: OpId) -> bool {
        self.edges(later).iter().any(|edge| edge.carries_data && (edge.op == earlier || self.needs(edge.op, earlier)))
    }

    /// The copies and zero fills since this was last asked.
    pub fn moves(&mut self) -> Vec<Step> {
        let new = &self.notes.ops[std::mem::replace(&mut self.seen, self.notes.ops.len())..];
        new.iter()
            .map(|op| op.0.clone())
            .filter(|step| matches!(step, Step::Copy(..) | Step::Zero(..) | Step::Pitched(..)))
            .collect()
    }
}
