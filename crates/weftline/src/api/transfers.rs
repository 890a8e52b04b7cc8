//! Commands that only move or place data. What a driver cannot do in one command is built here from those that it can.

use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use super::access::Access;
use super::{Buffer, Element, Event, Queue, Reads, Writes, label, refusal};
use crate::backend::{Pattern, Route, Work};
use crate::engine::{Action, BufferCore, Engine, Task};
use crate::error::{ErrorKind, Result};
use crate::exec::{Label, Tally};
use crate::ids::MemoryId;
use crate::plan::{Mode, overlap};
use crate::wording::Count;

/// A fill that no driver can do starts from this much of its pattern, made on the host, and doubles it on the device.
const SEED_BYTES: usize = 16 << 10;

impl Queue {
    /// Copies on this queue's device. Overlapping ranges behave as [`slice::copy_within`] does.
    ///
    /// # Errors
    /// `LengthMismatch`, `OutOfBounds`, `OutOfMemory`, `HostWriteAlive`, `InvalidArgument` or `DeviceLost`.
    #[track_caller]
    pub fn copy<T: Element>(&self, from: Reads<T>, to: Writes<T>) -> Result<Event> {
        let mut task = self.task(label("copy"))?;
        from.0.add_to(&mut task, self.engine())?;
        self.add_target(&mut task, to.0)?;
        let (from, to) = (task.spans[0].clone(), task.spans[1].clone());
        check_length(
            &task,
            from.range.len() / size_of::<T>(),
            format_args!("the source range of {}", task.buffers[0]),
        )?;
        if from.buffer == to.buffer && overlap(&from.range, &to.range) {
            let (buffer, between) = (&task.buffers[0], self.temporary::<T>(from.range.len(), task.label)?);
            let (engine, all) = (self.engine(), 0..from.range.len());
            let out = copy_task(engine, task.device, (buffer, from.range), (&between, all.clone()), task.label);
            return self.submit_all(
                vec![out, copy_task(engine, task.device, (&between, all), (buffer, to.range), task.label)],
                task.label,
            );
        }
        self.submit_work(task, Work::Copy(Route::Within))
    }

    /// Sets every element of a range to `value`, on this queue's device.
    ///
    /// # Errors
    /// `OutOfBounds`, `OutOfMemory`, `HostWriteAlive`, `InvalidArgument` or `DeviceLost`.
    #[track_caller]
    pub fn fill<T: Element>(&self, to: Writes<T>, value: T) -> Result<Event> {
        let mut task = self.task(label("fill"))?;
        self.add_target(&mut task, to.0)?;
        match pattern_of(bytemuck::bytes_of(&value)).or(task.spans[0].range.is_empty().then_some(Pattern::ZERO)) {
            Some(pattern) => self.submit_work(task, Work::Fill(pattern)),
            None => {
                let label = task.label;
                self.submit_all(self.doubling_fill(task, value)?, label)
            }
        }
    }

    /// The tasks that fill a task's one range, which is not empty, with a value that is no driver's pattern.
    pub(super) fn doubling_fill<T: Element>(&self, mut task: Task, value: T) -> Result<Vec<Task>> {
        let (range, label) = (task.spans[0].range.clone(), task.label);
        // The steps are smaller than the whole, but the whole is what must fit, as for any other value.
        self.engine().rehearse(&task)?;
        let seed = vec![value; SEED_BYTES.min(range.len()).div_ceil(size_of::<T>())];
        let (buffer, mut done) = (task.buffers[0].clone(), size_of_val(&seed[..]));
        let mut room = self.task(label)?;
        room.add_span(buffer.clone(), task.spans[0].memory, range.clone(), Mode::Reserve);
        room.action = Action::Bring;
        task.spans[0].range.end = range.start + done;
        let mut tasks = vec![room, self.upload_task(task, &seed)?];
        while done < range.len() {
            let (len, next) = (done.min(range.len() - done), range.start + done);
            tasks.push(copy_task(
                self.engine(),
                self.device().index,
                (&buffer, range.start..range.start + len),
                (&buffer, next..next + len),
                label,
            ));
            done += len;
        }
        tasks[1].tally = Tally::Nothing;
        Ok(tasks)
    }

    /// Sends `data` to a range on this queue's device. It takes its own copy before it returns.
    ///
    /// # Errors
    /// As for [`copy`](Self::copy).
    #[track_caller]
    pub fn upload<T: Element>(&self, data: &[T], to: Writes<T>) -> Result<Event> {
        let mut task = self.task(label("upload"))?;
        self.add_target(&mut task, to.0)?;
        check_length(&task, data.len(), "the data")?;
        if data.is_empty() {
            self.submit_work(task, Work::Nothing)
        } else {
            self.submit(&mut self.upload_task(task, data)?)
        }
    }

    /// Makes room for a range on this queue's device, and moves no data. It does nothing where there is room already.
    /// Eviction may undo it.
    ///
    /// # Errors
    /// As for [`fill`](Self::fill).
    #[track_caller]
    pub fn allocate<T: Element>(&self, buffer: &Buffer<T>, range: impl RangeBounds<usize>) -> Result<Event> {
        self.bring(Access::new(&buffer.core, range, Mode::Reserve), label("allocate"))
    }

    /// Brings a range's values to this queue's device, or to the host on a host queue. It does nothing where they are
    /// there already, and holds back no later task.
    ///
    /// # Errors
    /// As for [`fill`](Self::fill).
    #[track_caller]
    pub fn prefetch<T: Element>(&self, buffer: &Buffer<T>, range: impl RangeBounds<usize>) -> Result<Event> {
        self.bring(Access::new(&buffer.core, range, Mode::Read), label("prefetch"))
    }

    fn bring(&self, access: Access, label: Label) -> Result<Event> {
        let mut task = self.task(label)?;
        access.add_to(&mut task, self.engine())?;
        task.action = Action::Bring;
        self.submit(&mut task)
    }

    /// Every element of it is overwritten, so its old values are not needed, whatever was declared.
    pub(super) fn add_target(&self, task: &mut Task, to: Access) -> Result<()> {
        Access { mode: Mode::Discard, ..to }.add_to(task, self.engine())
    }

    /// Does nothing if the task's last range is empty.
    pub(super) fn submit_work(&self, mut task: Task, work: Work) -> Result<Event> {
        match task.spans.last().is_some_and(|span| span.range.is_empty()) {
            true => task.action = Action::Bring,
            false => task.work = work,
        }
        self.submit(&mut task)
    }

    pub(super) fn temporary<T: Element>(&self, bytes: usize, label: Label) -> Result<Arc<BufferCore>> {
        Ok(Buffer::<T>::zeros(self.engine(), bytes / size_of::<T>(), label)?.named("(temporary)").core)
    }

    /// Gives a task that has only its target a source: a buffer of its own, which stays on the host.
    fn upload_task<T: Element>(&self, mut task: Task, data: &[T]) -> Result<Task> {
        let source = Buffer::from_slice(self.engine(), data, task.label)?.named("(uploaded data)").core;
        task.add_span(source, MemoryId::HOST, 0..size_of_val(data), Mode::Read);
        task.spans.swap(0, 1);
        task.buffers.swap(0, 1);
        (task.work, task.tally) = match task.spans[1].memory {
            MemoryId::HOST => (Work::Copy(Route::Within), Tally::Nothing),
            _ => (Work::Copy(Route::Up), Tally::ToDevice(size_of_val(data) as u64)),
        };
        Ok(task)
    }
}

/// Compares a source's length with that of the task's last range.
fn check_length(task: &Task, elements: usize, source: impl std::fmt::Display) -> Result<()> {
    let (span, buffer) = (&task.spans[task.spans.len() - 1], &task.buffers[task.spans.len() - 1]);
    match span.range.len() / buffer.element_size {
        room if room == elements => Ok(()),
        room => {
            let message = format_args!(
                "{source} has {}, but the target range of {buffer} has {room}",
                Count(elements, "element")
            );
            Err(refusal(task.label, ErrorKind::LengthMismatch, message))
        }
    }
}

type BufferBytes<'a> = (&'a Arc<BufferCore>, Range<usize>);

/// A copy between two checked ranges that do not overlap and are not empty.
pub(super) fn copy_task(
    engine: &Engine,
    device: usize,
    from: BufferBytes<'_>,
    to: BufferBytes<'_>,
    label: Label,
) -> Task {
    let (mut task, memory) = (Task::new(device, label), engine.devices[device].memory);
    task.add_span(from.0.clone(), memory, from.1, Mode::Read);
    task.add_span(to.0.clone(), memory, to.1, Mode::Discard);
    task.work = Work::Copy(Route::Within);
    task
}

/// The value as a repetition of 1, 2 or 4 bytes, if it is one.
pub(super) fn pattern_of(value: &[u8]) -> Option<Pattern> {
    let repeats =
        |width: &usize| value.len().is_multiple_of(*width) && value.chunks(*width).all(|part| *part == value[..*width]);
    let width = [4, 2, 1].into_iter().find(repeats)?;
    Some(Pattern { bytes: std::array::from_fn(|index| value[index % width]), width: width as u8 })
}
