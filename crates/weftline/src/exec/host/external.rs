//! Host operations that are finished from outside the executor.
//!
//! Such an operation counts as user code on the host, like any host task. But when it is ready it goes to no worker: the
//! thread that made it ready hands it to its owner, and it stays unfinished, with its blocks, until the owner lets go.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use crate::backend::Region;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::device::Duty;
use crate::exec::op::Graph;
use crate::exec::shared::{Shared, run_user_code};
use crate::exec::sync::thread_local;
use crate::exec::task_context::inside_task;
use crate::exec::tuning::PREFETCH_DISTANCE;
use crate::ids::OpId;
use crate::sys::prefetch;
use crate::trace::HostRow;

/// Takes over an operation that has become ready.
pub(crate) type Start = Box<dyn FnOnce(Completion) + Send>;

/// An operation whose predecessors have all finished.
pub(in crate::exec) struct ReadyExternal {
    op: OpId,
    /// Or the first cause of its being skipped.
    regions: Result<SmallVec<[Region; 2]>>,
    /// If it is traced or timed: its row, and when it was handed over.
    observed: Option<(usize, Instant)>,
}

/// The rows of the trace that unfinished external operations are on.
#[derive(Default)]
pub(in crate::exec) struct Externals(slab::Slab<()>);

impl Externals {
    /// Takes out of the graph what the owner of a ready operation needs.
    pub fn hand_over(&mut self, graph: &mut Graph, id: OpId, is_observed: bool) -> ReadyExternal {
        let observed = is_observed.then(|| (self.0.insert(()), Instant::now()));
        let poison = graph.failure(id).map(|failure| failure.error.clone());
        graph[id].is_handed_over = true;
        let job = &mut graph[id].job;
        // `extra` may share its blocks' storage, which the end of the operation is to give back.
        let (command, extra) = (&mut *job.command, job.extra.take());
        let regions = poison.map_or(Ok(()), Err).map(|()| {
            extra.inspect(|extra| extra.resolve(command, None));
            SmallVec::from_slice(&command.regions)
        });
        command.regions.clear();
        if graph.prefetches() {
            prefetch_for_finishing(graph, id);
        }
        ReadyExternal { op: id, regions, observed }
    }
}

/// An external operation lasts long enough for all these lines to come.
fn prefetch_for_finishing(graph: &Graph, id: OpId) {
    prefetch(&*graph[id].result);
    for follower in (0..PREFETCH_DISTANCE as usize).map_while(|index| graph.follower(id, index)) {
        prefetch(&*graph[follower].job.command);
        graph[follower].start.as_deref().inspect(|start| prefetch(*start));
    }
    graph.look_ahead(id);
}

type Unstarted = VecDeque<(Start, Completion)>;

thread_local! {
    /// Whether this thread is starting operations, and those that it has yet to start.
    /// It has no destructor, since the handler that drains work at exit runs after those.
    static STARTING: RefCell<(bool, ManuallyDrop<Unstarted>)> = const { RefCell::new((false, ManuallyDrop::new(VecDeque::new()))) };
}

/// A start that finishes its operation at once makes the next one ready. That one joins the list of the outermost
/// call, so that a long chain does not become a deep stack.
pub(in crate::exec) fn start_externals(shared: &Arc<Shared>, ready: Vec<(Start, ReadyExternal)>) {
    if ready.is_empty() {
        return;
    }
    let is_nested = STARTING.with(|starting| {
        let (is_starting, list) = &mut *starting.borrow_mut();
        list.extend(
            ready.into_iter().map(|(start, ready)| (start, Completion { shared: shared.clone(), ready, result: None })),
        );
        std::mem::replace(is_starting, true)
    });
    if is_nested {
        return;
    }
    while let Some((start, completion)) = STARTING.with(|starting| starting.borrow_mut().1.pop_front()) {
        inside_task(|| run_user_code(|| start(completion)));
    }
    STARTING.with(|starting| drop(ManuallyDrop::into_inner(starting.take().1)));
}

/// An unfinished operation, which dropping finishes. It keeps the executor, and so the operation's blocks, alive.
pub(crate) struct Completion {
    shared: Arc<Shared>,
    ready: ReadyExternal,
    result: Option<Result<()>>,
}

impl Completion {
    /// Live host memory that nothing conflicts with while `self` lives; or else the first cause of its being skipped.
    pub fn regions(&self) -> Result<&[Region]> {
        self.ready.regions.as_deref().map_err(Error::clone)
    }

    pub fn finish(mut self, result: Result<()>) {
        self.result = Some(result);
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if self.shared.is_inherited() {
            return;
        }
        let result = self.result.take().unwrap_or_else(|| {
            let why = if std::thread::panicking() { "by a panic" } else { "without being finished" };
            Err(Error::new(ErrorKind::TaskFailed, format!("it was dropped {why}")))
        });
        let mut state = self.shared.lock();
        if let Some((row, start)) = self.ready.observed {
            state.externals_mut().0.remove(row);
            self.shared.observer().ran_on_host(
                state.graph(),
                self.ready.op,
                HostRow::External(row as u32),
                start..Instant::now(),
            );
        }
        result.unwrap_or_else(|error| state.fail(self.ready.op, error));
        state.finish(self.ready.op);
        self.shared.unlock(state, Duty::Send).run();
    }
}
