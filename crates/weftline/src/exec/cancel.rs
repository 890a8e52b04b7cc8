//! Dropping tasks that have not started. A cancelled task is skipped in its turn, like one whose input is poisoned.

use super::state::State;
use super::{Executor, Scope, Site, Ticket};
use crate::error::{Caller, Error, ErrorKind};
use crate::ids::OpId;

impl Executor {
    /// Cancels a task, or the tasks of a group or replay. Gives how many were dropped.
    pub fn cancel(&self, ticket: &Ticket, by: Caller) -> usize {
        let mut state = self.0.lock();
        let (graph, op) = (state.graph(), ticket.op);
        // The join that ends a group is no task itself, and follows nothing but the group's tasks.
        let is_group = graph.is_pending(op) && !graph[op].is_task;
        let tasks = if is_group { graph.predecessors(op).to_vec() } else { vec![op] };
        cancel(&mut state, tasks, by)
    }

    /// The same for all tasks of a queue.
    pub fn cancel_all(&self, scope: &Scope, by: Caller) -> usize {
        let mut state = self.0.lock();
        let tasks = state.graph().of_queue(scope.id());
        cancel(&mut state, tasks, by)
    }
}

/// `tasks` are in the order of submission, so that those which need an earlier one carry its cause.
fn cancel(state: &mut State, mut tasks: Vec<OpId>, by: Caller) -> usize {
    tasks.retain(|id| is_cancellable(state, *id));
    for &id in &tasks {
        let (Some(label), None) = (state.graph()[id].label, state.graph().failure(id)) else { continue };
        let message = format!("`{}` was cancelled by the call at {}:{}", label.name, by.file(), by.line());
        state.cancel(id, Error::new(ErrorKind::Cancelled, message).at(label.caller));
    }
    tasks.len()
}

/// Whether it is a task with work, which is not yet doomed, and which no driver, thread or owner has been given.
fn is_cancellable(state: &State, id: OpId) -> bool {
    let graph = state.graph();
    let is_unstarted = || match graph.site(id) {
        Site::Nowhere => false,
        Site::Device(_) => graph.position(id).is_none(),
        Site::Host => graph[id].taken_by.is_none() && !graph[id].is_handed_over,
    };
    graph.is_pending(id) && graph[id].is_task && graph.failure(id).is_none() && is_unstarted()
}
