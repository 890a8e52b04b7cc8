//! Commands that only move or place data.

use std::ops::RangeBounds;

use super::access::Access;
use super::{Buffer, Element, Event, Queue, Reads, Writes, label, refusal};
use crate::engine::lower::{Lowered, Lowering, Tile};
use crate::engine::{Action, Task};
use crate::error::{ErrorKind, Result};
use crate::exec::Label;
use crate::plan::{Mode, SMALL_BYTES};
use crate::wording::Count;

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
        let source = format_args!("the source range of {}", task.buffers[0]);
        check_length(&task, task.spans[0].range.len() / size_of::<T>(), source)?;
        self.copy_tile(&tile_of(&task, 0), &tile_of(&task, 1), task.label)
    }

    /// Sets every element of a range to `value`, on this queue's device.
    ///
    /// # Errors
    /// `OutOfBounds`, `OutOfMemory`, `HostWriteAlive`, `InvalidArgument` or `DeviceLost`.
    #[track_caller]
    pub fn fill<T: Element>(&self, to: Writes<T>, value: T) -> Result<Event> {
        let mut task = self.task(label("fill"))?;
        self.add_target(&mut task, to.0)?;
        self.fill_tile(&tile_of(&task, 0), value, task.label)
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
        self.upload_tile(data, &tile_of(&task, 0), task.label)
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

    /// Both have the same extent. Where they overlap, all rows are read first.
    pub(super) fn copy_tile(&self, from: &Tile, to: &Tile, label: Label) -> Result<Event> {
        self.lower(label, |lowering| lowering.copy(from, to))
    }

    /// `T` is the buffer's element.
    pub(super) fn fill_tile<T: Element>(&self, to: &Tile, value: T, label: Label) -> Result<Event> {
        self.lower(label, |lowering| lowering.fill(to, bytemuck::bytes_of(&value)))
    }

    /// `data` is the tile's rows, end to end, and exactly as long.
    pub(super) fn upload_tile<T: Element>(&self, data: &[T], to: &Tile, label: Label) -> Result<Event> {
        let upload =
            |source: &mut _| self.lower(label, |lowering| lowering.upload(bytemuck::cast_slice(data), to, source));
        // A recorded upload is planned later, and so needs its source to itself.
        if size_of_val(data) > SMALL_BYTES || self.is_recording() || !self.engine().optimisations.upload_reuse {
            return upload(&mut None);
        }
        // Dropping the source now would add a release that waits for the upload, and wake the device's poller to see to it.
        let mut source = self.upload_source().lock().take();
        let event = upload(&mut source);
        std::mem::swap(&mut *self.upload_source().lock(), &mut source);
        event
    }

    fn lower(&self, label: Label, command: impl FnOnce(Lowering<'_>) -> Result<Lowered>) -> Result<Event> {
        let (engine, device, is_recorded) = (self.engine(), self.device().index, self.is_recording());
        match command(Lowering { engine, device, label: self.admit(label)?, is_recorded })? {
            Lowered::One(mut task) => self.submit(&mut task),
            Lowered::Group(tasks) => self.submit_all(tasks, label),
        }
    }
}

/// One of the task's ranges.
pub(super) fn tile_of(task: &Task, span: usize) -> Tile {
    Tile::contiguous(&task.buffers[span], task.spans[span].range.clone())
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
