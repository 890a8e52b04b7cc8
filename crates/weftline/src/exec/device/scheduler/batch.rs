//! A batch, on its way to the driver and in flight.

use std::ops::Range;

use smallvec::SmallVec;

use crate::backend::{Command, FaultReport, Marker};
use crate::error::Error;
use crate::exec::durations::LaunchKey;
use crate::exec::observer::Observed;
use crate::exec::op::Extra;
use crate::exec::tuning::COMMANDS_PER_QUEUE_PLACE;
use crate::ids::OpId;
use crate::sys::prefetch;

/// One launch of each kernel in a batch, if the batch is timed to learn how long they take.
pub(in crate::exec) type Sampled = SmallVec<[LaunchKey; 6]>;

/// The batch that the scheduler has just formed. One is reused for all of a device's, so that none allocates.
#[derive(Default)]
pub(in crate::exec) struct Outgoing {
    pub lane: usize,
    /// Markers of other lanes that it has to wait for.
    pub waits: SmallVec<[Marker; 4]>,
    pub ops: Vec<OpId>,
    /// The first are the operations' commands, until `unbox`. All others are empty.
    #[expect(clippy::vec_box, reason = "they are swapped with those of the operations")]
    boxes: Vec<Box<Command>>,
    pub commands: Vec<Command>,
    /// Only an operation that goes alone has one.
    pub extra: Option<Box<Extra>>,
    /// It is one poisoned operation, which only needs a marker so that it finishes in its turn.
    pub is_skipped: bool,
    /// It holds short launches, so more could have joined it.
    pub is_short_launches: bool,
    pub sampled: Sampled,
    pub reports: Vec<Report>,
}

/// A batch that the driver has taken.
pub(in crate::exec) struct Batch {
    pub marker: Marker,
    /// How many operations it holds.
    pub ops: usize,
    /// How much of the driver's queue it takes.
    pub weight: usize,
    pub sampled: Sampled,
    pub observed: Option<Observed>,
    pub reports: Vec<Report>,
}

/// The fault report of one call to a lane.
pub(in crate::exec) struct Report {
    pub faults: Box<dyn FaultReport>,
    /// The positions in the batch of the operations that the call sent. All commands of a replay belong to its one.
    pub ops: Range<usize>,
}

impl Outgoing {
    /// Takes an operation's command, and leaves an empty one in its place.
    #[inline]
    pub(super) fn push(&mut self, op: OpId, command: &mut Box<Command>) {
        if self.boxes.len() == self.ops.len() {
            self.boxes.push(Box::default());
        }
        std::mem::swap(&mut self.boxes[self.ops.len()], command);
        self.ops.push(op);
    }

    /// Lays the commands side by side in `commands`, as drivers take them. Done without the lock.
    pub fn unbox(&mut self, prefetches: bool) {
        let taken = &mut self.boxes[..self.ops.len()];
        taken.iter().filter(|_| prefetches).for_each(|command| prefetch(&**command));
        self.commands.extend(taken.iter_mut().map(|command| std::mem::take(&mut **command)));
    }

    /// What is kept of it once the driver has taken its `commands`.
    pub fn in_flight(&mut self, marker: Marker, commands: usize, observed: Option<Observed>) -> Batch {
        Batch {
            marker,
            ops: self.ops.len(),
            weight: 1 + commands / COMMANDS_PER_QUEUE_PLACE,
            sampled: std::mem::take(&mut self.sampled),
            observed,
            reports: std::mem::take(&mut self.reports),
        }
    }

    /// Makes it fit for the next batch. Its commands have been dropped already, since that may run the user's code.
    pub fn clear(&mut self) {
        self.ops.clear();
        self.waits.clear();
        self.sampled.clear();
        self.reports.clear();
    }
}

impl Batch {
    /// Each fault, with the position in the batch of its operation.
    ///
    /// # Safety
    /// Its commands are done.
    pub(super) unsafe fn faults(&self) -> Vec<(usize, Error)> {
        let mut all = Vec::new();
        for Report { faults, ops } in &self.reports {
            // SAFETY: the caller's promise.
            let found = unsafe { faults.faults() };
            all.extend(found.into_iter().map(|(command, error)| ((ops.start + command).min(ops.end - 1), error)));
        }
        all
    }
}
