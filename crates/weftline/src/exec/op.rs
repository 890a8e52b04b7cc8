//! What the executor keeps with each node of its graph: the work, and how to report its end.

use std::sync::Arc;

use smallvec::SmallVec;

use super::device::Replay;
use super::durations::LaunchKey;
use super::graph::{OpGraph, Payload};
use super::host::{Start, WorkerId};
use super::ticket::ResultCell;
use crate::backend::{Command, Driver, HostMemory, NativeCall, Route, Work};
use crate::error::Caller;
use crate::ids::MemoryId;
use crate::memory::Backing;
use crate::sys::{Copier, prefetch};

pub(super) type Graph = OpGraph<Op>;

/// Plain data, with no rule between its fields.
#[derive(Default)]
pub(super) struct Op {
    pub job: Job,
    pub result: Arc<ResultCell>,
    /// The host worker whose batch it is in, which may be before it is ready.
    pub taken_by: Option<WorkerId>,
    /// Whether it counts as a task for back-pressure.
    pub is_task: bool,
    pub tally: Tally,
    /// Of a launch whose duration matters.
    pub launch_key: Option<LaunchKey>,
    /// `None` keeps it out of traces.
    pub label: Option<Label>,
    /// Of an external operation, until it is ready.
    pub start: Option<Start>,
    /// It is external, and its owner has it.
    pub is_handed_over: bool,
}

impl Payload for Op {
    #[inline]
    fn reset(&mut self) {
        (self.taken_by, self.is_task, self.tally, self.launch_key, self.label) =
            (None, false, Tally::Nothing, None, None);
        self.is_handed_over = false;
        match Arc::get_mut(&mut self.result) {
            Some(unshared) => *unshared = ResultCell::default(),
            None => self.result = Arc::default(),
        }
    }

    #[inline]
    fn prefetch(&self) {
        prefetch(&*self.job.command);
        prefetch(&*self.result);
    }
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

/// An operation's work, which the thread that does it takes out of the graph.
#[derive(Default)]
pub(super) struct Job {
    /// Swapped for an empty one when it is taken, so that it is neither copied nor allocated under the lock.
    pub command: Box<Command>,
    pub extra: Option<Box<Extra>>,
}

/// The parts of a job that most jobs lack.
#[derive(Default)]
pub(super) struct Extra {
    /// The command's regions whose storage is yet to come, or to be pinned. Until then their offsets are within the block.
    pub unresolved: SmallVec<[(usize, Arc<Backing>); 2]>,
    pub replay: Option<Replay>,
    pub memory_action: Option<MemoryAction>,
    /// A native task's closure, since the device may use what that captured until the operation is done.
    pub _keep_alive: Option<NativeCall>,
}

/// Work on storage itself, which takes the place of a command.
pub(super) enum MemoryAction {
    Allocate {
        backing: Arc<Backing>,
        memory: MemoryId,
        bytes: usize,
    },
    /// Gives the storage back when the operation finishes. `superseded` bytes count towards back-pressure until then.
    Release {
        backing: Arc<Backing>,
        superseded: u64,
    },
    /// Frees some of a pool's spare storage.
    Trim(MemoryId),
}

impl From<MemoryAction> for Job {
    fn from(action: MemoryAction) -> Self {
        Self {
            command: Box::default(),
            extra: Some(Box::new(Extra { memory_action: Some(action), ..Extra::default() })),
        }
    }
}

impl Extra {
    /// Completes the regions of a command that is about to run, and pins their host memory for `driver`.
    pub fn resolve(&self, command: &mut Command, device: Option<(&Arc<dyn Driver>, Copier)>) {
        let is_download = matches!(command.work, Work::Copy(Route::Down));
        let device = device.filter(|_| matches!(command.work.route(), Some(Route::Up | Route::Down)));
        for (index, backing) in &self.unresolved {
            let storage = backing.get().expect("an operation is skipped if its block got no storage");
            let region = &mut command.regions[*index];
            (region.allocation, region.offset) = (storage.allocation, storage.offset + region.offset);
            if let Some((driver, copier)) = device {
                let will_pin = driver.description().host_memory == HostMemory::Pinnable && storage.may_want_pinning();
                if is_download && will_pin && !region.has_gaps {
                    // SAFETY: the download overwrites these bytes. Only this device can still be using them, and it never
                    // has, or they would be pinned.
                    unsafe { copier.fault_in(region.address() as *mut u8, region.len) };
                }
                storage.pin_for(driver);
            }
        }
    }
}
