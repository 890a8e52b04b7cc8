//! A buffer's entry in the planner, for as long as any handle, access or graph refers to it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Engine;
use super::foreign::Import;
use crate::error::Caller;
use crate::exec::Label;
use crate::plan::BufferId;
use crate::trace::Record;

/// Dropping the last reference takes the planner's lock, so that must never happen under it.
pub(crate) struct BufferCore {
    pub engine: Arc<Engine>,
    pub id: BufferId,
    /// In elements.
    pub len: usize,
    pub element_size: usize,
    made_at: Caller,
    name: Mutex<Option<Box<str>>>,
    pub(super) import: OnceLock<Import>,
}

impl BufferCore {
    /// Its size in bytes does not overflow.
    pub fn new(engine: &Arc<Engine>, len: usize, element_size: usize, made_at: Caller) -> Arc<Self> {
        let id = engine.planning.lock().planner.add_buffer(len * element_size);
        let core = Self {
            engine: engine.clone(),
            id,
            len,
            element_size,
            made_at,
            name: Mutex::new(None),
            import: OnceLock::new(),
        };
        core.trace(|slot| Record::Buffer { slot, element_size, made_at });
        Arc::new(core)
    }

    pub fn bytes(&self) -> usize {
        self.len * self.element_size
    }

    pub fn set_name(&self, name: &str) {
        *self.name.lock() = Some(name.into());
        self.trace(|slot| Record::Named { slot, name: name.into() });
    }
}

impl fmt::Display for BufferCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name.lock() {
            Some(name) => write!(f, "buffer `{name}`"),
            None => write!(f, "the buffer made at {}:{}", self.made_at.file(), self.made_at.line()),
        }
    }
}

impl Drop for BufferCore {
    fn drop(&mut self) {
        let label = Label { name: "drop", caller: self.made_at };
        match self.import.take() {
            Some(import) => self.engine.remove_import(self.id, import, label),
            None => self.engine.plan(label, |planner, bridge| planner.remove_buffer(self.id, bridge)),
        }
    }
}
