//! The planner on its own, to measure it.

use crate::ids::{BlockId, Edge, MemoryId, OpId, Place, Status};
use crate::plan::{BufferId, Bytes, MemoryLimits, Mode, Need, Planner, Request, Schedule, Span};

/// Planning costs the same at any size.
const BUFFER_BYTES: usize = 256;
/// How many operations behind the newest one finishes.
const LAG: u64 = 256;

/// Plans tasks on whole buffers of one imaginary device, with no executor and no driver.
#[derive(Debug)]
pub struct DryPlanner {
    planner: Planner,
    buffers: Vec<BufferId>,
    spans: Vec<Span>,
    clock: Clock,
    edges: u64,
}

impl DryPlanner {
    /// A planner with this many buffers, numbered from 0.
    pub fn new(buffers: usize) -> Self {
        let mut planner = Planner::new([MemoryLimits { limit: usize::MAX, max_block: usize::MAX, family: None }; 2]);
        let buffers = (0..buffers).map(|_| planner.add_buffer(BUFFER_BYTES)).collect();
        Self { planner, buffers, spans: Vec::new(), clock: Clock(0), edges: 0 }
    }

    /// Plans a task that reads the first buffers, and reads and writes the second.
    ///
    /// # Panics
    /// If there is no such buffer.
    pub fn task(&mut self, reads: &[usize], writes: &[usize]) {
        let span = |buffer: &usize, mode| Span {
            buffer: self.buffers[*buffer],
            memory: MemoryId(1),
            range: 0..BUFFER_BYTES,
            mode,
            shape: None,
        };
        self.spans.clear();
        self.spans.extend(reads.iter().map(|buffer| span(buffer, Mode::Read)));
        self.spans.extend(writes.iter().map(|buffer| span(buffer, Mode::ReadWrite)));
        let request = Request::task(&self.spans);
        self.planner.prepare(request, &mut self.clock).expect("memory is unlimited");
        self.edges += self.planner.edges().len() as u64;
        self.planner.commit(request, self.clock.tick(), &mut self.clock);
    }

    /// The edges of all tasks so far.
    pub fn edges(&self) -> u64 {
        self.edges
    }
}

#[derive(Debug)]
struct Clock(u64);

impl Clock {
    fn tick(&mut self) -> OpId {
        self.0 += 1;
        OpId(self.0)
    }
}

impl Schedule for Clock {
    fn status(&self, op: OpId) -> Status {
        if op != OpId::NONE && op.0 + LAG > self.0 { Status::Pending } else { Status::Done }
    }

    fn has_failures(&self) -> bool {
        false
    }

    fn is_doomed(&self, _: OpId) -> bool {
        false
    }

    fn may_stall(&self, _: OpId) -> bool {
        false
    }

    fn is_transfer(&self, _: OpId) -> bool {
        false
    }

    fn is_lost(&self, _: MemoryId) -> bool {
        false
    }

    fn is_committed(&self) -> bool {
        true
    }

    fn has_storage(&self, _: &[Need]) -> bool {
        true
    }

    fn allocate(&mut self, _: BlockId, _: MemoryId, _: usize, _: &[Edge]) -> OpId {
        OpId::NONE
    }

    fn release(&mut self, _: BlockId, _: bool, _: &[Edge]) -> OpId {
        self.tick()
    }

    fn join(&mut self, _: &[Edge]) -> OpId {
        self.tick()
    }

    fn zero(&mut self, _: Bytes<'_>, _: Place, _: &[Edge]) -> OpId {
        self.tick()
    }

    fn copy(&mut self, _: Bytes<'_>, _: Place, _: Place, _: &[Edge]) -> OpId {
        self.tick()
    }
}
