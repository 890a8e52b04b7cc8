//! Queues: where a checked task goes, and the commands that only order others.

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::event::Source;
use super::recording::{self, Recording};
use super::{Device, Event, Graph, check_may_wait, label, refusal};
use crate::dispatch::{self, Share, Shares};
use crate::engine::{Action, BufferCore, Engine, Program, Task};
use crate::error::{Caller, ErrorKind, Result};
use crate::exec::{Label, Scope, Start};
use crate::plan::Freeze;

/// Where tasks run, and the scope of [`barrier`](Self::barrier) and [`wait`](Self::wait). Only data and barriers order
/// tasks: two on one queue may run at once, and two on different queues never race.
#[derive(Clone)]
pub struct Queue {
    device: Device,
    scope: Arc<Scope>,
    /// Takes the tasks, on the queue that a body of `record` or `group` is given.
    recording: Option<Arc<Recording>>,
    /// `on` was given a device of another runtime, which the next command reports.
    misplaced: bool,
    /// The devices that share each call of a Rust kernel, if `across` has named any.
    shares: Option<Shares>,
    /// The user's line, where the library itself gives the commands.
    caller: Option<Caller>,
    /// The host buffer that the last small upload came from, unless a thread is using it.
    upload_source: Arc<Mutex<Option<Arc<BufferCore>>>>,
}

impl Queue {
    pub(super) fn new(device: Device) -> Self {
        let (scope, upload_source) = (Arc::new(Scope::new()), Arc::default());
        Self { device, scope, recording: None, misplaced: false, shares: None, caller: None, upload_source }
    }

    /// The device that it places its tasks on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn is_recording(&self) -> bool {
        self.recording.is_some()
    }

    pub(super) fn may_be_replayed(&self) -> bool {
        self.recording.as_ref().is_some_and(|recording| recording.is_replayed)
    }

    #[inline]
    pub(super) fn shares(&self) -> &[Share] {
        self.shares.as_deref().unwrap_or_default()
    }

    pub(super) fn sharing(self, shares: Shares) -> Self {
        Self { shares: Some(shares), ..self }
    }

    /// This same queue, or recording, placing its tasks on another device.
    #[must_use]
    pub fn on(&self, device: &Device) -> Queue {
        let misplaced = !Arc::ptr_eq(device.engine(), self.engine());
        Self { device: if misplaced { &self.device } else { device }.clone(), misplaced, shares: None, ..self.clone() }
    }

    /// This same queue, whose commands name `caller` in errors and traces.
    pub(super) fn called_from(&self, caller: Caller) -> Queue {
        Self { caller: Some(caller), ..self.clone() }
    }

    /// Makes later tasks of this queue wait for its earlier ones and for `events`. Nothing else waits. It orders, and
    /// passes on no failure.
    ///
    /// # Errors
    /// `InvalidArgument` for an event of another runtime, or of a recording that has ended.
    #[track_caller]
    pub fn barrier(&self, events: &[&Event]) -> Result<Event> {
        let mut task = self.task(label("barrier"))?;
        let mut ops = Vec::new();
        for (index, event) in events.iter().enumerate() {
            let fault = match &event.0 {
                Source::Submitted(engine, ticket) if Arc::ptr_eq(engine, self.engine()) => {
                    ops.push(ticket.op);
                    continue;
                }
                // It is an earlier task of this queue, which the barrier follows anyway.
                Source::Recorded(id) if self.recording.as_ref().is_some_and(|recording| recording.is_within(*id)) => {
                    continue;
                }
                Source::Submitted(..) => "belongs to another runtime",
                Source::Recorded(_) => "is used outside the body of the `record` or `group` that made it",
            };
            return Err(refusal(task.label, ErrorKind::InvalidArgument, format_args!("event {index} {fault}")));
        }
        (task.action, task.device) = (Action::Barrier(ops), 0);
        self.submit(&mut task)
    }

    /// Several commands under one event, placed in the order when `body` returns. If `body` fails, none of them runs.
    /// The rules of [`record`](Self::record) hold inside it, and groups may nest.
    ///
    /// # Errors
    /// What `body` returns, or what one of its commands would give by now.
    #[track_caller]
    pub fn group(&self, body: impl FnOnce(&Queue) -> Result<()>) -> Result<Event> {
        let label = self.admit(label("group"))?;
        self.submit_all(self.collect(self.may_be_replayed(), body)?, label)
    }

    /// Records commands, to be replayed any number of times. `body` gets a queue on which each call is checked as if it
    /// ran; one that is refused leaves the recording usable. Nothing runs until a replay. Calls of Rust
    /// kernels are fused into fewer launches where they can be, which changes no result.
    ///
    /// These are `InvalidArgument`: a wait, a host access, a replay or another queue inside `body`; its queue or its
    /// events used outside it.
    ///
    /// # Errors
    /// What `body` returns.
    #[track_caller]
    pub fn record(&self, body: impl FnOnce(&Queue) -> Result<()>) -> Result<Graph> {
        let label = self.admit(label("record"))?;
        if self.recording.is_some() {
            return Err(refusal(label, ErrorKind::InvalidArgument, "recordings do not nest; use `group`"));
        }
        let (engine, tasks) = (self.engine(), self.collect(true, body)?);
        let fused = engine.optimisations.fusion.then(|| dispatch::fuse(engine, &tasks));
        Ok(Graph::new(self.clone(), Program::graph(engine, tasks, fused)))
    }

    /// Waits for the work submitted to this queue so far.
    ///
    /// # Errors
    /// The earliest failure of that work that no `wait` of a queue or of the runtime has returned. The others are
    /// cleared. A task that was only skipped is no failure of its own.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        let label = label("Queue::wait");
        check_may_wait(label)?;
        if self.recording.is_some() {
            return Err(refusal(
                label,
                ErrorKind::InvalidArgument,
                "the queue of a `record` or `group` cannot be waited for",
            ));
        }
        self.engine().wait_for_all(Some(&self.scope), label)
    }

    /// Drops this queue's tasks that have not started, as [`Event::cancel`] does, and gives their number. The queue stays
    /// usable. It never waits.
    #[track_caller]
    pub fn cancel(&self) -> usize {
        self.engine().cancel_all(&self.scope, label("Queue::cancel").caller)
    }

    /// An event that ends with the work submitted to this queue so far, or `None` if that has ended. It orders nothing
    /// and reports no failure: await it, and [`wait`](Self::wait) then returns at once.
    pub fn unfinished(&self) -> Option<Event> {
        let ticket = self.engine().unfinished(Some(&self.scope))?;
        Some(Event(Source::Submitted(self.engine().clone(), ticket)))
    }

    pub(super) fn upload_source(&self) -> &Mutex<Option<Arc<BufferCore>>> {
        &self.upload_source
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scope
    }

    #[inline]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.device.engine()
    }

    /// Starts a task on this queue's device, if the queue may be used here.
    #[inline]
    pub(super) fn task(&self, label: Label) -> Result<Task> {
        self.admit(label).map(|label| Task::new(self.device.index, label))
    }

    /// Whether the queue may be used here.
    #[inline]
    pub(super) fn admit(&self, label: Label) -> Result<Label> {
        let label = Label { caller: self.caller.unwrap_or(label.caller), ..label };
        self.engine().check_process(label)?;
        if self.misplaced {
            return Err(refusal(
                label,
                ErrorKind::InvalidArgument,
                "the queue was placed on a device of another runtime",
            ));
        }
        match &self.recording {
            None => recording::check_outside(label),
            Some(recording) => recording.check_usable(label),
        }?;
        Ok(label)
    }

    /// Takes the task by reference only to spare copying it; what is left of it is good only for dropping.
    #[inline]
    pub(super) fn submit(&self, task: &mut Task) -> Result<Event> {
        if self.recording.is_some() {
            let label = task.label;
            return self.submit_all(vec![std::mem::replace(task, Task::new(0, label))], label);
        }
        Ok(Event(Source::Submitted(self.engine().clone(), self.engine().submit(&self.scope, task)?)))
    }

    /// The queue is not recording.
    pub(super) fn submit_external(&self, task: &Task, start: Start) -> Result<Event> {
        Ok(Event(Source::Submitted(self.engine().clone(), self.engine().submit_external(&self.scope, task, start)?)))
    }

    /// The queue is not recording.
    pub(super) fn submit_on_snapshot(&self, task: &mut Task, freezes: &OnceLock<Vec<Freeze>>) -> Result<Event> {
        Ok(Event(Source::Submitted(
            self.engine().clone(),
            self.engine().submit_on_snapshot(&self.scope, task, freezes)?,
        )))
    }

    /// Submits or records all the tasks, or none.
    pub(super) fn submit_all(&self, tasks: Vec<Task>, label: Label) -> Result<Event> {
        let Some(recording) = &self.recording else { return self.run_program(&Program::group(tasks), label) };
        tasks.iter().try_for_each(|task| self.engine().rehearse(task))?;
        Ok(Event(Source::Recorded(recording.add(tasks, label)?)))
    }

    pub(super) fn run_program(&self, program: &Program, label: Label) -> Result<Event> {
        Ok(Event(Source::Submitted(self.engine().clone(), self.engine().run(&self.scope, program, label)?)))
    }

    fn collect(&self, is_replayed: bool, body: impl FnOnce(&Queue) -> Result<()>) -> Result<Vec<Task>> {
        Recording::run(self.recording.clone(), is_replayed, |recording| {
            body(&Self { recording: Some(recording), ..self.clone() })
        })
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("device", &self.device).field("recording", &self.recording.is_some()).finish()
    }
}
