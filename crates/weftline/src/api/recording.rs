//! The body of a `record` or `group`: what it has collected, and what may not be done inside or outside it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::refusal;
use crate::body;
use crate::engine::Task;
use crate::error::{ErrorKind, Result};
use crate::exec::Label;

pub(super) struct Recording {
    id: u64,
    outer: Option<Arc<Recording>>,
    /// It is the body of a `record`, or lies inside one.
    pub is_replayed: bool,
    /// `None` once the body has ended.
    tasks: Mutex<Option<Vec<Task>>>,
}

/// Refuses what would happen now, and so out of order with the commands around it.
#[inline]
pub(super) fn check_outside(label: Label) -> Result<()> {
    let advice = "inside the body of `record` or `group`, only commands on the queue that it was given are allowed";
    body::current().map_or(Ok(()), |_| Err(refusal(label, ErrorKind::InvalidArgument, advice)))
}

impl Recording {
    /// The tasks that `code` adds, if it succeeds.
    pub fn run(
        outer: Option<Arc<Self>>,
        is_replayed: bool,
        code: impl FnOnce(Arc<Self>) -> Result<()>,
    ) -> Result<Vec<Task>> {
        /// Ends the body even if it panics.
        struct Open(Arc<Recording>);
        impl Drop for Open {
            fn drop(&mut self) {
                drop(self.0.end());
            }
        }

        static NEXT: AtomicU64 = AtomicU64::new(0);
        let recording =
            Arc::new(Self { id: NEXT.fetch_add(1, Relaxed), outer, is_replayed, tasks: Mutex::new(Some(Vec::new())) });
        let open = Open(recording.clone());
        body::run(recording.id, || code(recording)).map(|()| open.0.end())
    }

    fn end(&self) -> Vec<Task> {
        self.tasks.lock().take().unwrap_or_default()
    }

    /// Its queue may also be used from threads that the body starts.
    pub fn check_usable(&self, label: Label) -> Result<()> {
        if self.tasks.lock().is_none() {
            return Err(ended(label));
        }
        if body::current() == Some(self.id) { Ok(()) } else { check_outside(label) }
    }

    /// Gives the id for the tasks' event.
    pub fn add(&self, tasks: Vec<Task>, label: Label) -> Result<u64> {
        self.tasks.lock().as_mut().ok_or_else(|| ended(label))?.extend(tasks);
        Ok(self.id)
    }

    /// Whether this is the body with that id, or lies inside it.
    pub fn is_within(&self, id: u64) -> bool {
        self.id == id || self.outer.as_ref().is_some_and(|outer| outer.is_within(id))
    }
}

fn ended(label: Label) -> crate::Error {
    refusal(label, ErrorKind::InvalidArgument, "the queue of a `record` or `group` is used after its body has ended")
}
