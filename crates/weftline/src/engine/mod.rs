//! Joins the planner to the executor: checked tasks in, tickets out.
//!
//! A request is planned under the planner's lock with the executor's inside it, so the order in which threads get the
//! first is *the* order of submission. Whatever may be slow, such as getting memory from a driver, happens between two
//! attempts with neither held.

mod abandoned;
mod bridge;
mod buffer;
#[cfg(feature = "sim")]
mod dry;
mod foreign;
mod host_access;
mod kernels;
pub(crate) mod lower;
mod modules;
mod program;
mod refusal;
mod setup;
mod storage;
mod task;
mod traced;
mod turns;
mod waits;

use rustc_hash::FxHashSet;

use self::abandoned::AbandonedReads;
use self::bridge::Bridge;
pub(crate) use self::bridge::fill_work;
pub(crate) use self::buffer::BufferCore;
#[cfg(feature = "sim")]
pub use self::dry::DryPlanner;
pub(crate) use self::foreign::LentBytes;
pub(crate) use self::host_access::{Address, HostBytes, HostRead};
pub(crate) use self::kernels::interned;
pub(crate) use self::kernels::{Built, Variants};
pub(crate) use self::program::{Fused, Program};
pub(crate) use self::refusal::Size;
pub(crate) use self::setup::{DeviceInfo, Settings};
pub(crate) use self::task::{Action, ParamCell, Task};
use self::turns::TurnLock;
pub(crate) use self::waits::{Awaited, Polls};
use crate::backend::cache::DiskCache;
use crate::error::{Error, Result};
use crate::exec::{self, Executor, Label, Scope, Start, Ticket};
use crate::ids::MemoryId;
use crate::optimisations::Optimisations;
use crate::plan::{Need, Planner, Probe, Strided};
use crate::sys::Copier;
use crate::trace::Reason;

/// The fewest requests and failures between two sweeps of the failed operations.
const FAILURE_SWEEP: usize = 1024;

pub(crate) struct Engine {
    planning: TurnLock<Planning>,
    exec: Executor,
    /// Locked after the planner, if together with it.
    abandoned: parking_lot::Mutex<AbandonedReads>,
    /// The host first.
    pub devices: Vec<DeviceInfo>,
    cache: DiskCache,
    pub check: bool,
    /// Ends a wait for back-pressure early.
    interrupt: Option<fn() -> bool>,
    pub optimisations: Optimisations,
    pub copier: Copier,
}

struct Planning {
    planner: Planner,
    /// The failed operations at the last request.
    known_failures: usize,
    /// Requests and failures to go before those that nothing refers to are forgotten.
    until_sweep: usize,
}

/// Why an attempt to plan stopped.
enum Stop {
    Error(Error),
    Needs(Vec<Need>),
    Probe(Probe),
}

impl Engine {
    /// Takes the work out of `task`.
    #[inline]
    pub fn submit(&self, scope: &Scope, task: &mut Task) -> Result<Ticket> {
        self.transact(task.label, Some(scope), true, |planner, bridge| {
            bridge.check_device(task.device)?;
            planner.prepare(task.request(), bridge).map_err(|refusal| self.explain(refusal, &task.buffers))?;
            let work = &mut std::mem::take(&mut task.work);
            Ok(bridge.add_task(planner, task, work, &[]))
        })
    }

    /// Submits a host task with no work of its own. If it is refused, `start` is dropped with no lock held.
    pub fn submit_external(&self, scope: &Scope, task: &Task, start: Start) -> Result<Ticket> {
        let mut start = Some(start);
        self.transact(task.label, Some(scope), true, |planner, bridge| {
            planner.prepare(task.request(), bridge).map_err(|refusal| self.explain(refusal, &task.buffers))?;
            Ok(bridge.add_external(planner, task, start.take()))
        })
    }

    /// The error that submitting the task now would give.
    pub fn rehearse(&self, task: &Task) -> Result<()> {
        self.transact(task.label, None, false, |planner, bridge| {
            bridge.check_device(task.device)?;
            match planner.foresee(task.request(), bridge).map_err(|refusal| self.explain(refusal, &task.buffers)) {
                Err(Stop::Error(error)) => Err(Stop::Error(error)),
                _ => Ok(()),
            }
        })
    }

    /// The device that should gather these bytes of a buffer for `device`, if `device` does not hold them itself.
    pub fn holder(&self, buffer: &BufferCore, bytes: &Strided, device: usize) -> Option<usize> {
        self.planning.lock().planner.held_elsewhere(buffer.id, bytes, self.devices[device].memory).map(MemoryId::index)
    }

    /// Tries `attempt` until it has the storage that it needs. An attempt that stops must have changed no value.
    #[inline]
    fn transact<R>(
        &self,
        label: Label,
        scope: Option<&Scope>,
        throttles: bool,
        mut attempt: impl FnMut(&mut Planner, &mut Bridge<'_>) -> Result<R, Stop>,
    ) -> Result<R> {
        self.exec.check_process(label)?;
        exec::drain_first_at_exit();
        let (mut stock, mut refusals) = (Vec::new(), 0);
        loop {
            let mut planning = self.planning.lock();
            let mut bridge = Bridge {
                session: self.exec.session(),
                engine: self,
                stock,
                committed: false,
                has_transferred: false,
                label,
                scope,
            };
            let result = attempt(&mut planning.planner, &mut bridge);
            if bridge.session.failures() > 0 {
                planning.review_failures(&mut bridge);
            }
            stock = bridge.stock;
            if result.is_ok() {
                stock.clear();
            }
            let overloaded = bridge.session.is_overloaded();
            let followup = bridge.session.close();
            drop(planning);
            followup.run();

            match result {
                Ok(value) => {
                    if overloaded && throttles && !exec::is_inside_task() {
                        let _waiting = self.exec.trace_wait(label, Reason::BackPressure);
                        self.exec.throttle(self.interrupt);
                    }
                    return Ok(value);
                }
                Err(Stop::Error(error)) => Err(error),
                Err(Stop::Needs(needs)) => self.stock_up(&needs, &mut stock, &mut refusals, label),
                Err(Stop::Probe(probe)) => self.probe(probe, &mut stock, label),
            }
            .map_err(|error| error.about(format_args!("`{}`", label.name)).at(label.caller))?;
        }
    }

    /// Plans something that cannot be refused. In a forked child, where drops still call this, it does nothing.
    fn plan(&self, label: Label, mut body: impl FnMut(&mut Planner, &mut Bridge<'_>)) {
        if self.exec.is_inherited() {
            return;
        }
        let planned = self.transact(label, None, false, |planner, bridge| {
            body(planner, bridge);
            Ok(())
        });
        planned.unwrap_or_else(|_| unreachable!("only the attempt itself can stop a transaction"))
    }
}

impl Planning {
    /// Keeps the record of failures from growing with history, or from slowing the planner once they are healed.
    #[cold]
    fn review_failures(&mut self, bridge: &mut Bridge<'_>) {
        let new = bridge.session.failures().saturating_sub(self.known_failures);
        if new > 0 {
            // One of them may be a driver's late refusal of memory.
            self.planner.doubt_budgets();
        }
        self.until_sweep = self.until_sweep.saturating_sub(1 + new);
        if self.until_sweep == 0 {
            let (mut writers, mut runs) = (FxHashSet::default(), 0);
            self.planner.for_each_writer(|op| {
                runs += 1;
                writers.extend(Some(op).filter(|op| bridge.session.is_doomed(*op)));
            });
            bridge.session.keep_failures(|op| writers.contains(&op));
            self.until_sweep = runs.max(FAILURE_SWEEP);
        }
        self.known_failures = bridge.session.failures();
    }
}
