//! Memory that is shared with code outside the runtime: imports and loans.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::{BufferCore, Engine, Stop, Task};
use crate::backend::Work;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Label, Scope, Site, Start, Submission, Ticket};
use crate::ids::Edge;
use crate::ids::MemoryId;
use crate::memory::Backing;
use crate::plan::{BufferId, Lent};

/// What keeps some memory allocated.
pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

pub(super) struct Import {
    addresses: Range<usize>,
    memory: MemoryId,
    owner: Owner,
}

impl BufferCore {
    /// Where it starts, if it lies in foreign storage of this memory, which may be aligned for its elements only.
    #[inline]
    pub fn imported_address(&self, memory: MemoryId) -> Option<usize> {
        self.import.get().filter(|import| import.memory == memory).map(|import| import.addresses.start)
    }
}

/// Where a lent range lies. It stays allocated while this lives, even after the loan and the buffer have ended.
#[derive(Clone)]
pub(crate) struct LentBytes {
    backing: Arc<Backing>,
    offset: usize,
    _owner: Option<Owner>,
}

impl LentBytes {
    /// `None` while its block is yet to get storage.
    pub fn start(&self) -> Option<*mut u8> {
        Some(self.backing.get()?.host_address().wrapping_add(self.offset))
    }
}

impl Engine {
    /// Submits `task`, a write of the whole of a new buffer, on the memory at `address`. No later task precedes it.
    pub fn import(&self, task: &Task, address: usize, owner: Owner) -> Result<()> {
        let (span, buffer) = (&task.spans[0], &task.buffers[0]);
        let addresses = address..address + span.range.len();
        self.transact(task.label, None, true, |planner, bridge| {
            bridge.check_device(task.device)?;
            bridge.stock.push(self.exec.pool(span.memory).foreign(addresses.clone()));
            let earlier = planner.import(task.request(), addresses.clone(), task.label.caller, bridge);
            let earlier = earlier.map_err(|rival| {
                let message = format!("the memory overlaps that of the live buffer imported at {rival:?}");
                Stop::Error(Error::new(ErrorKind::Aliased, message))
            })?;
            Ok(bridge.add_task(planner, task, &mut task.work.clone(), &earlier))
        })?;
        buffer.import.get_or_init(|| Import { addresses, memory: span.memory, owner });
        Ok(())
    }

    /// Removes an imported buffer. Its owner is dropped once the memory has its final values, with no lock held.
    pub(super) fn remove_import(&self, buffer: BufferId, Import { addresses, owner, .. }: Import, label: Label) {
        let mut start: Option<Start> = Some(Box::new(move |completion| {
            drop(owner);
            completion.finish(Ok(()));
        }));
        self.plan(label, |planner, bridge| {
            let users = planner.end_import(buffer, addresses.clone(), bridge);
            planner.remove_buffer(buffer, bridge);
            let release = Submission { site: Site::Host, start: start.take(), ..Submission::join(label, false) };
            let op = bridge.session.add(release, None, std::iter::empty(), users.into_iter().map(Edge::order));
            bridge.session.start(op);
        });
    }

    /// Submits `task`, which has one span that is not empty, and lends that span from then on.
    pub fn lend(&self, scope: &Scope, task: &Task) -> Result<(Ticket, Lent, LentBytes)> {
        let import = task.buffers[0].import.get();
        self.transact(task.label, Some(scope), true, |planner, bridge| {
            bridge.check_device(task.device)?;
            let lent = planner.lend(task.request(), task.label.caller, bridge);
            let lent = lent.map_err(|refusal| self.explain(refusal, &task.buffers))?;
            let bytes = LentBytes {
                backing: bridge.session.backing(lent.block).clone(),
                offset: planner.places()[0].offset,
                _owner: import.map(|import| import.owner.clone()),
            };
            Ok((bridge.add_task(planner, task, &mut task.work.clone(), &[]), lent, bytes))
        })
    }

    /// Ends the loan that `task` began. Unless `last` is nothing, it runs as the loan's last use of the range.
    pub fn end_loan(&self, task: &Task, lent: &Lent, last: &Work) {
        self.plan(task.label, |planner, bridge| {
            planner.end_loan(lent);
            if !matches!(last, Work::Nothing) && bridge.check_device(task.device).is_ok() {
                planner.prepare_in(lent.block, task.request(), bridge);
                bridge.add_task(planner, task, &mut last.clone(), &[]);
            }
        });
    }
}

/// The message for a use of `buffer` that conflicts with a loan.
pub(super) fn describe_loan(buffer: &BufferCore, lent: &Lent) -> String {
    let elements = lent.range.start / buffer.element_size..lent.range.end / buffer.element_size;
    let purpose = if lent.writes { "writing" } else { "reading" };
    format!("the range {elements:?} of {buffer} is on loan for {purpose} since {:?}; end that loan first", lent.taken)
}
