//! Recorded commands.

mod dot;

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Buffer, Element, Event, Queue, label, recording, refusal};
use crate::engine::Program;
use crate::error::{ErrorKind, Result};
use crate::exec::Tally;
use crate::wording::Count;

/// Commands from [`Queue::record`], checked once and replayed at little cost. It keeps its buffers alive, and may be
/// dropped while it runs.
///
/// ```
/// # use weftline::*;
/// # let runtime = Runtime::new()?;
/// # let queue = runtime.default_device().new_queue();
/// let (x, y) = (runtime.buffer_from(&[1, 2])?, runtime.zeros::<i32>(2)?);
/// let graph = queue.record(|queue| queue.copy(x.read(..), y.discard_write(..)).map(drop))?;
/// graph.replay()?;
/// assert_eq!(y.to_vec()?, [1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub struct Graph {
    program: Program,
    /// What is wrong with the bindings, worked out by the first replay after they change.
    alias: OnceLock<Option<String>>,
    queue: Queue,
}

impl Graph {
    pub(super) fn new(queue: Queue, program: Program) -> Self {
        Self { program, alias: OnceLock::new(), queue }
    }

    /// Does what the recorded calls would if they were made again now, on the queue that recorded them. It reads its
    /// `Param`s now. Replays of one graph run in order.
    ///
    /// # Errors
    /// `HostWriteAlive`, `OutOfMemory`, `DeviceLost`, or `Aliased` if two recorded buffers are bound to one. Nothing
    /// has run then.
    #[track_caller]
    pub fn replay(&self) -> Result<Event> {
        let label = label("replay");
        recording::check_outside(label)?;
        let describe = |[first, second, both]: [&Arc<_>; 3]| format!("{first} and {second} are both bound to {both}");
        match self.alias.get_or_init(|| self.program.alias().map(describe)) {
            Some(alias) => Err(refusal(label, ErrorKind::Aliased, alias)),
            None => self.queue.run_program(&self.program, label),
        }
    }

    /// How many kernels a replay starts. Fusion makes that fewer than were recorded.
    pub fn launches(&self) -> usize {
        self.program.tasks().iter().filter(|task| matches!(task.tally, Tally::Launches(_))).count()
    }

    /// Makes later replays use `new` wherever the recording used `recorded`. Two calls can swap two buffers.
    ///
    /// # Errors
    /// `LengthMismatch`; `InvalidArgument` if the recording did not use `recorded`, or `new` is of another runtime.
    #[track_caller]
    pub fn rebind<T: Element>(&mut self, recorded: &Buffer<T>, new: &Buffer<T>) -> Result<()> {
        let (label, recorded, new) = (label("rebind"), &recorded.core, &new.core);
        if let Some(foreign) =
            [recorded, new].into_iter().find(|buffer| !Arc::ptr_eq(&buffer.engine, self.queue.engine()))
        {
            return Err(refusal(
                label,
                ErrorKind::InvalidArgument,
                format_args!("{foreign} belongs to another runtime"),
            ));
        }
        if recorded.len != new.len {
            let message = format_args!("{recorded} has {}, but {new} has {}", Count(recorded.len, "element"), new.len);
            return Err(refusal(label, ErrorKind::LengthMismatch, message));
        }
        if !self.program.rebind(recorded, new) {
            return Err(refusal(
                label,
                ErrorKind::InvalidArgument,
                format_args!("the recording did not use {recorded}"),
            ));
        }
        self.alias.take();
        Ok(())
    }

    /// Draws the graph in Graphviz's DOT language: a box for each command, with its device and the ranges that it now
    /// uses, and an arrow wherever one must follow another and no other arrows imply it. The transfers that a replay may
    /// need are not part of the graph.
    ///
    /// ```
    /// # use weftline::*;
    /// # let runtime = Runtime::new()?;
    /// # let queue = runtime.default_device().new_queue();
    /// let (x, y) = (runtime.zeros::<i32>(2)?.named("x"), runtime.zeros::<i32>(2)?.named("y"));
    /// let graph = queue.record(|queue| {
    ///     queue.fill(x.discard_write(..), 7)?;
    ///     queue.copy(x.read(..), y.discard_write(..)).map(drop)
    /// })?;
    /// assert!(graph.to_dot().contains("n0 -> n1"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn to_dot(&self) -> String {
        dot::Drawing { program: &self.program, engine: self.queue.engine() }.to_string()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("commands", &self.program.tasks().len()).finish_non_exhaustive()
    }
}
