//! Unfinished operations, in slots that are reused so that the steady path allocates nothing.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::external::Start;
use super::memory::Backing;
use super::outcome::{Failure, Outcome};
use super::pace::Shape;
use super::replay::Replay;
use crate::backend::{Command, Driver, NativeCall, Route};
use crate::error::Caller;
use crate::ids::{MemoryId, OpId};
use crate::sys::prefetch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Site {
    /// It does no work, and finishes when what it follows has.
    #[default]
    Nowhere,
    Host,
    Device(u16),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Stage {
    #[default]
    Unsent,
    /// In the `send`th parcel of a lane. Its marker exists once the driver has taken it.
    Sent { lane: u8, send: u64 },
}

/// What an operation adds to the statistics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Tally {
    #[default]
    Nothing,
    Launches(u64),
    ToDevice(u64),
    ToHost(u64),
    BetweenDevices(u64),
}

/// What an operation is called in errors and traces.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Label {
    pub name: &'static str,
    pub caller: Caller,
}

#[derive(Default)]
pub(super) struct Job {
    /// Swapped for a spent one when it is taken, so that it is neither copied nor allocated under the lock.
    pub command: Box<Command>,
    pub extra: Option<Box<Extra>>,
}

/// The parts of a job that most jobs lack.
#[derive(Default)]
pub(super) struct Extra {
    /// Regions whose storage is yet to come, or to be pinned. Until then their offsets are within the block.
    pub late: SmallVec<[(usize, Arc<Backing>); 2]>,
    pub replay: Option<Replay>,
    pub chore: Option<Chore>,
    /// Only kept alive.
    pub _keep: Option<NativeCall>,
}

pub(super) enum Chore {
    Allocate {
        backing: Arc<Backing>,
        memory: MemoryId,
        bytes: usize,
    },
    /// `superseded` bytes count towards back-pressure until then.
    Release {
        backing: Arc<Backing>,
        superseded: u64,
    },
    Trim(MemoryId),
}

impl Job {
    pub fn chore(chore: Chore) -> Self {
        Self { command: Box::default(), extra: Some(Box::new(Extra { chore: Some(chore), ..Extra::default() })) }
    }
}

impl Extra {
    /// Completes the regions of a command that is about to run, and pins their host memory for `driver`.
    pub fn resolve(&self, command: &mut Command, driver: Option<&Arc<dyn Driver>>) {
        let copier = driver.filter(|_| matches!(command.work.route(), Some(Route::Up | Route::Down)));
        for (index, backing) in &self.late {
            let storage = backing.get().expect("an operation is skipped if its block got no storage");
            let region = &mut command.regions[*index];
            (region.allocation, region.offset) = (storage.allocation, storage.offset + region.offset);
            if let Some(driver) = copier {
                storage.pin_for(driver);
            }
        }
    }
}

/// From an operation to one that follows it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub op: OpId,
    pub carries_data: bool,
    pub until: Until,
}

/// A host thread's number, counted from 1 so that its absence takes no room.
pub(super) type WorkerId = std::num::NonZeroU32;

/// How long a link holds its operation back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    /// Both run on one device, whose driver takes over the ordering.
    Sent,
    Done,
    /// No longer; the link only passes on a failure.
    Lifted,
}

/// In this order, so that following an operation touches few cache lines.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Op {
    id: OpId,
    generation: u32,
    /// The host thread whose run it is in, which may be before it is ready.
    pub taken_by: Option<WorkerId>,
    pub sequence: u64,
    pub site: Site,
    pub stage: Stage,
    /// Links that still hold it back.
    pub blockers: u32,
    /// Whether it has work that waits for the executor to notice another operation's end.
    pub held: bool,
    /// Whether it counts as a task for back-pressure.
    pub is_task: bool,
    /// Whether it may be sent behind an input that could still turn out to be poisoned.
    pub tolerates_poison: bool,
    /// An operation by whose end it is known whether a fault has spoilt this one's output; perhaps this one itself.
    pub suspect_until: OpId,
    /// The newest operation that runs user code on the host, among itself and all that it follows.
    pub user_code: u64,
    /// What it follows and was unfinished when it was made.
    pub after: SmallVec<[OpId; 6]>,
    pub links: SmallVec<[Link; 5]>,
    /// The epochs of its queue and of the runtime, which it holds open.
    pub epochs: [OpId; 2],
    pub queue: u64,
    pub label: Option<Label>,
    pub tally: Tally,
    /// Of a kernel launch whose length matters.
    pub shape: Option<Shape>,
    pub failure: Option<Arc<Failure>>,
    pub outcome: Arc<Outcome>,
    pub wakers: Vec<Waker>,
    pub job: Job,
    /// Of an external operation, until it is ready.
    pub start: Option<Start>,
}

const LEAST_RECENT: usize = 1024;
/// How many operations ahead a thread that works through them prefetches.
const LOOKAHEAD: u64 = 3;

/// An id is a slot's index under its generation, which starts at 1.
pub(super) struct Ops {
    slots: Vec<Op>,
    free: Vec<u32>,
    /// The slots of the latest operations, by their sequence numbers modulo its length, a power of two.
    recent: Vec<u32>,
    pub unfinished: usize,
}

impl Ops {
    /// Moving the slots would hold the executor's lock for milliseconds, so there is room from the start for as many as
    /// back-pressure usually allows. It takes no memory until it is used.
    pub fn new(most_tasks: usize) -> Self {
        let slots = Vec::with_capacity(most_tasks.min(1 << 16) / 8 * 9);
        Self { slots, free: Vec::new(), recent: Vec::new(), unfinished: 0 }
    }

    #[inline]
    pub fn get(&self, id: OpId) -> Option<&Op> {
        if id == OpId::NONE { None } else { self.slots.get(id.0 as u32 as usize).filter(|op| op.id == id) }
    }

    #[inline]
    pub fn is_pending(&self, id: OpId) -> bool {
        self.get(id).is_some()
    }

    /// A blank operation, but for its job and label.
    #[inline]
    pub fn insert(&mut self, sequence: u64, site: Site) -> OpId {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Op::default());
            self.slots.len() as u32 - 1
        });
        if self.recent.len() < self.slots.len() {
            self.recent.resize(self.slots.len().next_power_of_two().max(LEAST_RECENT), 0);
        }
        let position = self.position_in_recent(sequence);
        self.recent[position] = slot;
        // What the next operation points to can be asked for only once its slot has come, so that is one further ahead.
        if let [.., later, next] = self.free[..] {
            prefetch(&self.slots[later as usize]);
            prefetch(&*self.slots[next as usize].job.command);
            prefetch(&*self.slots[next as usize].outcome);
        }
        let op = &mut self.slots[slot as usize];
        (op.shape, op.taken_by, op.tolerates_poison, op.suspect_until) = (None, None, true, OpId::NONE);
        op.generation += 1;
        op.id = OpId(u64::from(op.generation) << 32 | u64::from(slot));
        (op.sequence, op.site, op.stage, op.user_code) = (sequence, site, Stage::Unsent, 0);
        (op.is_task, op.tally, op.epochs, op.queue) = (false, Tally::Nothing, [OpId::NONE; 2], 0);
        op.after.clear();
        match Arc::get_mut(&mut op.outcome) {
            Some(unshared) => *unshared = Outcome::default(),
            None => op.outcome = Arc::default(),
        }
        self.unfinished += 1;
        op.id
    }

    /// Prefetches what a thread will want that takes operations in about the order of their submission, and is at `id`.
    #[inline]
    pub fn look_ahead(&self, id: OpId, with_outcomes: bool) {
        prefetch(self.ahead_of(id, LOOKAHEAD));
        if with_outcomes {
            prefetch(&*self.ahead_of(id, 1).outcome);
        }
    }

    /// Prefetches what finishing `id` will want, for an operation that lasts long enough for it to come.
    pub fn look_ahead_to_followers(&self, id: OpId) {
        prefetch(&*self[id].outcome);
        for follower in self[id].links.iter().take(LOOKAHEAD as usize).map(|link| &self[link.op]) {
            prefetch(&*follower.job.command);
            follower.start.as_deref().inspect(|start| prefetch(*start));
        }
        prefetch(self.ahead_of(id, LOOKAHEAD));
        prefetch(self.ahead_of(id, LOOKAHEAD + 1));
    }

    /// Probably the operation that was submitted `steps` after `id`.
    #[inline]
    fn ahead_of(&self, id: OpId, steps: u64) -> &Op {
        &self.slots[self.recent[self.position_in_recent(self[id].sequence + steps)] as usize]
    }

    #[inline]
    fn position_in_recent(&self, sequence: u64) -> usize {
        sequence as usize & (self.recent.len() - 1)
    }

    #[inline]
    pub fn remove(&mut self, id: OpId) {
        let op = &mut self[id];
        op.id = OpId::NONE;
        // A slot that has run out of generations is retired, so that no id ever comes round again.
        if op.generation < u32::MAX {
            self.free.push(id.0 as u32);
        }
        self.unfinished -= 1;
    }
}

impl Index<OpId> for Ops {
    type Output = Op;
    #[inline]
    fn index(&self, id: OpId) -> &Op {
        debug_assert!(self.is_pending(id));
        &self.slots[id.0 as u32 as usize]
    }
}

impl IndexMut<OpId> for Ops {
    #[inline]
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        debug_assert!(self.is_pending(id));
        &mut self.slots[id.0 as u32 as usize]
    }
}
