//! Updates of kernel commands: all are built and checked aside, then swapped in together.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::ReentrantMutexGuard;

use super::{Buffer, KernelCommand, Operation};
use crate::refusal::{Result, require};
use crate::sys::*;

/// One config of `clUpdateMutableCommandsKHR`.
pub struct Update<'a> {
    /// The command's place in the buffer, and its value before the call.
    pub index: usize,
    pub command: Arc<KernelCommand>,
    pub offset: Option<[usize; 3]>,
    pub global: Option<[usize; 3]>,
    pub local: Option<[usize; 3]>,
    pub arguments: &'a [Setting],
    pub svm_arguments: &'a [Setting],
    pub exec_info: &'a [Setting],
}

impl Update<'_> {
    pub(super) fn has_settings(&self) -> bool {
        !(self.arguments.is_empty() && self.svm_arguments.is_empty() && self.exec_info.is_empty())
    }
}

impl Buffer {
    /// Updates take turns, or one would undo another that changed the same command meanwhile. Replays go on.
    pub fn begin_update(&self) -> Result<ReentrantMutexGuard<'_, ()>> {
        self.state.lock().check_finalized()?;
        require!(self.is_mutable(), CL_INVALID_OPERATION, "the command buffer was not created as mutable");
        Ok(self.updating.lock())
    }

    /// # Safety
    /// Each setting is as its setter demands.
    pub unsafe fn update(&self, updates: &[Update<'_>]) -> Result {
        let mut by_command = BTreeMap::<usize, Vec<&Update<'_>>>::new();
        for update in updates {
            by_command.entry(update.index).or_default().push(update);
        }
        let mut changed = Vec::with_capacity(by_command.len());
        for (index, updates) in by_command {
            // SAFETY: the caller vouches for the settings.
            let command = unsafe { updates[0].command.updated(&self.target, &updates) }?;
            changed.push((index, Operation::Kernel(Arc::new(command))));
        }

        let incomplete = |operation: &Operation| usize::from(operation.as_kernel().is_some_and(|c| !c.is_complete()));
        // `updates` holds the old commands, so no kernel is released under the lock.
        let mut state = self.state.lock();
        for (index, new) in changed {
            state.incomplete += incomplete(&new);
            let old = Arc::make_mut(&mut state.graph).replace(index, new);
            state.incomplete -= incomplete(&old);
        }
        Ok(())
    }
}
