//! Dropping tasks that have not started. A cancelled task is skipped in its turn, like one whose input is poisoned.

use super::site::Site;
use super::state::State;
use crate::error::{Caller, Error, ErrorKind};
use crate::ids::OpId;

/// The operation itself, or the tasks of the group or replay that it ends.
pub(super) fn tasks_of(state: &State, op: OpId) -> Vec<OpId> {
    let graph = state.graph();
    // The join that ends a group is no task itself, and follows nothing but the group's tasks.
    let is_group = graph.is_pending(op) && !graph[op].is_task;
    if is_group { graph.predecessors(op).to_vec() } else { vec![op] }
}

/// `tasks` are in the order of submission, so that those which need an earlier one carry its cause.
pub(super) fn cancel(state: &mut State, mut tasks: Vec<OpId>, by: Caller) -> usize {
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
