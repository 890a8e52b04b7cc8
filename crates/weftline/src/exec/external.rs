//! Host operations that are finished from outside the executor.
//!
//! Such an operation is a launch on the host, so it counts as user code like any other. But when it is ready it goes to
//! no worker: the thread that made it ready hands it to its owner, and it stays unfinished, with its blocks, until the
//! owner lets go.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Instant;

use super::issue::Role;
use super::op::Job;
use super::state::State;
use super::sync::thread_local;
use super::task_context::inside_task;
use super::{Shared, run_user_code};
use crate::backend::{Command, Function, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::OpId;
use crate::trace::HostRow;

/// Takes over an operation that has become ready. The lock is never contended.
struct Start(parking_lot::Mutex<Option<StartCode>>);

type StartCode = Box<dyn FnOnce(Completion) + Send>;

/// The function of a launch that is given to `start` instead of being run. It serves one launch.
pub(crate) fn external_function(start: impl FnOnce(Completion) + Send + 'static) -> Arc<Function> {
    let start = Start(parking_lot::Mutex::new(Some(Box::new(start))));
    Arc::new(Function { limits: Default::default(), parameters: None, native: Box::new(start) })
}

#[inline]
fn start_of(job: &Job) -> Option<&Start> {
    let Work::Launch(launch) = &job.command.work else { return None };
    launch.function.native.downcast_ref()
}

#[inline]
pub(super) fn is_external(job: &Job) -> bool {
    start_of(job).is_some()
}

/// An operation whose predecessors have all finished.
pub(super) struct Ready {
    op: OpId,
    job: Job,
    poison: Option<Error>,
    /// If it is traced or timed: its row, and when it was handed over.
    observed: Option<(usize, Instant)>,
}

impl State {
    pub(super) fn hand_over(&mut self, id: OpId) {
        let observed = self.observer.is_on().then(|| (self.external_rows.insert(()), Instant::now()));
        let op = &mut self.ops[id];
        let poison = op.failure.as_ref().map(|failure| failure.error.clone());
        self.effects.externals.push(Ready { op: id, job: std::mem::take(&mut op.job), poison, observed });
    }
}

thread_local! {
    /// Whether this thread is starting operations, and those that it has yet to start.
    /// It has no destructor, since the handler that drains work at exit runs after those.
    static STARTING: RefCell<(bool, ManuallyDrop<VecDeque<Completion>>)> = const { RefCell::new((false, ManuallyDrop::new(VecDeque::new()))) };
}

impl Shared {
    /// A start that finishes its operation at once makes the next one ready. That one joins the list of the outermost
    /// call, so that a long chain does not become a deep stack.
    pub(super) fn start_externals(self: &Arc<Self>, ready: Vec<Ready>) {
        if ready.is_empty() {
            return;
        }
        let is_nested = STARTING.with(|starting| {
            let (is_starting, list) = &mut *starting.borrow_mut();
            list.extend(ready.into_iter().map(|ready| Completion::new(self, ready)));
            std::mem::replace(is_starting, true)
        });
        if is_nested {
            return;
        }
        while let Some(completion) = STARTING.with(|starting| starting.borrow_mut().1.pop_front()) {
            let start = start_of(&completion.ready.job).and_then(|start| start.0.lock().take());
            let start = start.expect("an external operation is submitted once, and becomes ready once");
            inside_task(|| run_user_code(|| start(completion)));
        }
        STARTING.with(|starting| drop(ManuallyDrop::into_inner(starting.take().1)));
    }
}

/// An unfinished operation, which dropping finishes. It keeps the executor, and so the operation's blocks, alive.
pub(crate) struct Completion {
    shared: Arc<Shared>,
    ready: Ready,
    result: Option<Result<()>>,
}

impl Completion {
    fn new(shared: &Arc<Shared>, mut ready: Ready) -> Self {
        if let (None, Some(extra)) = (&ready.poison, &ready.job.extra) {
            extra.resolve(&mut ready.job.command, None);
        }
        Self { shared: shared.clone(), ready, result: None }
    }

    /// The command, whose regions are live host memory that nothing conflicts with while `self` lives; or else the first
    /// cause of its being skipped.
    pub fn command(&self) -> Result<&Command> {
        self.ready.poison.clone().map_or(Ok(&self.ready.job.command), Err)
    }

    pub fn finish(mut self, result: Result<()>) {
        self.result = Some(result);
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        let result = self.result.take().unwrap_or_else(|| {
            let why = if std::thread::panicking() { "by a panic" } else { "without being finished" };
            Err(Error::new(ErrorKind::TaskFailed, format!("it was dropped {why}")))
        });
        // The job may share its blocks' storage, which the end of the operation is to give back.
        drop(std::mem::take(&mut self.ready.job));
        let mut state = self.shared.lock();
        if let Some((row, start)) = self.ready.observed {
            state.external_rows.remove(row);
            state.observe_host_run(self.ready.op, HostRow::External(row as u32), start..Instant::now());
        }
        result.unwrap_or_else(|error| state.fail(self.ready.op, error));
        state.finish(self.ready.op);
        self.shared.unlock(state, Role::Helper).run();
    }
}
