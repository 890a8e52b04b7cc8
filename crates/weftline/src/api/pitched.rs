//! Copies of tiles and columns.

use std::sync::Arc;

use super::transfers::pattern_of;
use super::{Buffer, Element, Event, Queue, Reads, Writes, label, refusal};
use crate::backend::{self, Route, Work};
use crate::engine::{BufferCore, Task, fill_work};
use crate::error::{ErrorKind, Result};
use crate::exec::{Label, Tally};
use crate::ids::MemoryId;
use crate::plan::{Mode, Strided};
use crate::wording::Count;

/// The shape of a [`Queue::copy_pitched`], in elements. A pitch is the distance from the start of one row or slice to
/// the start of the next.
///
/// ```
/// # use weftline::*;
/// # let runtime = Runtime::new()?;
/// # let queue = runtime.default_device().new_queue();
/// let matrix = runtime.buffer_from(&[1, 2, 3, 4, 5, 6])?; // two rows of three
/// let column = runtime.zeros::<i32>(2)?;
/// queue.copy_pitched(matrix.read(2..), column.discard_write(..), Pitched::rows(1, 2, 3, 1))?;
/// assert_eq!(column.to_vec()?, [3, 6]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pitched {
    extent: [usize; 3],
    from: [usize; 2],
    to: [usize; 2],
}

impl Pitched {
    /// `rows` rows of `width` elements, with these row pitches in the source and in the target.
    pub fn rows(width: usize, rows: usize, from_pitch: usize, to_pitch: usize) -> Self {
        Self { extent: [width, rows, 1], from: [from_pitch, 0], to: [to_pitch, 0] }
    }

    /// `slices` such sets of rows, with these slice pitches in the source and in the target.
    #[must_use]
    pub fn slices(mut self, slices: usize, from_pitch: usize, to_pitch: usize) -> Self {
        (self.extent[2], self.from[1], self.to[1]) = (slices, from_pitch, to_pitch);
        self
    }
}

/// A box of whole elements that lies inside its buffer. It may be empty.
#[derive(Clone)]
pub(super) struct Tile {
    pub buffer: Arc<BufferCore>,
    pub bytes: Strided,
}

impl Tile {
    /// Rows end to end, from the start of the buffer.
    fn packed(buffer: Arc<BufferCore>, extent: [usize; 3]) -> Self {
        Self { buffer, bytes: Strided { start: 0, extent, pitch: [extent[0], extent[0] * extent[1]] } }
    }

    /// Drivers check even a pitch that is not used.
    fn driver_pitch(&self) -> [usize; 2] {
        let Strided { extent: [width, rows, slices], pitch, .. } = self.bytes;
        let row_pitch = if rows == 1 { width } else { pitch[0] };
        [row_pitch, if slices == 1 { 0 } else { pitch[1] }]
    }

    /// The task's span `index`, if the shape fits in it.
    fn checked(task: &Task, index: usize, [width, rows, slices]: [usize; 3], pitch: [usize; 2]) -> Result<Self> {
        let (span, buffer) = (&task.spans[index], &task.buffers[index]);
        let (size, side) = (buffer.element_size, ["source", "target"][index]);
        // The pitch of a dimension with one entry is never used, so it takes the least that a driver accepts.
        let row_pitch = if rows == 1 { width } else { pitch[0] };
        let slice_pitch = if slices == 1 { row_pitch.saturating_mul(rows) } else { pitch[1] };
        if row_pitch < width || slice_pitch < row_pitch.saturating_mul(rows) {
            let message = format_args!(
                "the {side}'s pitches, {row_pitch} and {slice_pitch}, are too small for {} of {width}",
                Count(rows, "row")
            );
            return Err(refusal(task.label, ErrorKind::InvalidArgument, message));
        }
        let reach = slice_pitch
            .saturating_mul(slices - 1)
            .saturating_add(row_pitch.saturating_mul(rows - 1))
            .saturating_add(width);
        if reach > span.range.len() / size {
            let message = format_args!(
                "the copy spans {}, but the {side} range of {buffer} has {}",
                Count(reach, "element"),
                span.range.len() / size
            );
            return Err(refusal(task.label, ErrorKind::LengthMismatch, message));
        }
        let (extent, pitch) = ([width * size, rows, slices], [row_pitch * size, slice_pitch.saturating_mul(size)]);
        Ok(Self { buffer: buffer.clone(), bytes: Strided { start: span.range.start, extent, pitch } })
    }
}

impl Queue {
    /// Copies rows, or slices of rows, from the start of one range to the start of another. Either range may be longer
    /// than the copy. Only the rows are read and written: what lies between them is neither moved, changed nor waited
    /// for, whatever mode `to` has. Overlapping rows behave as if all were read first.
    ///
    /// # Errors
    /// As for [`copy`](Self::copy). `InvalidArgument` for a pitch that is too small.
    #[track_caller]
    pub fn copy_pitched<T: Element>(&self, from: Reads<T>, to: Writes<T>, shape: Pitched) -> Result<Event> {
        let mut declared = self.task(label("copy_pitched"))?;
        from.0.add_to(&mut declared, self.engine())?;
        self.add_target(&mut declared, to.0)?;
        if shape.extent.contains(&0) {
            declared.spans.iter_mut().for_each(|span| span.range.end = span.range.start);
            return self.submit_work(declared, Work::Nothing);
        }
        if let [_, rows, slices] = shape.extent
            && rows.checked_mul(slices).is_none()
        {
            let message = format_args!("{slices} slices of {rows} rows are more than the limit of {} rows", usize::MAX);
            return Err(refusal(declared.label, ErrorKind::InvalidArgument, message));
        }
        let (from, to) = (
            Tile::checked(&declared, 0, shape.extent, shape.from)?,
            Tile::checked(&declared, 1, shape.extent, shape.to)?,
        );
        self.copy_tile(&from, &to, declared.label)
    }

    /// Both have the same extent. Where they overlap, all rows are read first.
    pub(super) fn copy_tile(&self, from: &Tile, to: &Tile, label: Label) -> Result<Event> {
        let (device, source) = (self.task(label)?.device, from.bytes.simplified());
        let mut direct = self.tile_copy(device, from, to, label);
        if source.len() == 0 {
            return self.submit_work(direct, Work::Nothing);
        }
        let through_packed = |packer: usize| -> Result<Vec<Task>> {
            let packed = Tile::packed(self.temporary::<u8>(source.len(), label)?, from.bytes.extent);
            Ok(vec![self.tile_copy(packer, from, &packed, label), self.tile_copy(device, &packed, to, label)])
        };
        // Rows that are elsewhere are packed there, so that this device needs no room for what lies between them. A
        // recording cannot know where they will be.
        let holder = (!source.is_contiguous() && !self.is_recording())
            .then(|| self.engine().holder(&from.buffer, &source, device))
            .flatten();
        // That is only a saving, so it must not be what makes the copy fail.
        let can_run = |tasks: &Vec<Task>| tasks.iter().all(|task| self.engine().rehearse(task).is_ok());
        match holder.map(through_packed).transpose()?.filter(can_run) {
            Some(tasks) => self.submit_all(tasks, label),
            None if direct.spans[0].overlaps(&direct.spans[1]) => self.submit_all(through_packed(device)?, label),
            None => self.submit(&mut direct),
        }
    }

    /// `T` is the buffer's element.
    #[allow(dead_code)]
    pub(super) fn fill_tile<T: Element>(&self, to: &Tile, value: T, label: Label) -> Result<Event> {
        let (mut task, bytes) = (self.task(label)?, to.bytes.simplified());
        let (device, memory) = (task.device, self.engine().devices[task.device].memory);
        task.add_strided(to.buffer.clone(), memory, bytes, Mode::Discard);
        match pattern_of(bytemuck::bytes_of(&value)) {
            _ if bytes.len() == 0 => self.submit_work(task, Work::Nothing),
            Some(pattern) => self.submit_work(task, fill_work(pattern, &bytes)),
            None if bytes.is_contiguous() => self.submit_all(self.doubling_fill(task, value)?, label),
            None => {
                let (packed, mut fill) = (self.temporary::<T>(bytes.len(), label)?, self.task(label)?);
                fill.add_span(packed.clone(), memory, 0..bytes.len(), Mode::Discard);
                let mut tasks = self.doubling_fill(fill, value)?;
                tasks.push(self.tile_copy(device, &Tile::packed(packed, to.bytes.extent), to, label));
                self.submit_all(tasks, label)
            }
        }
    }

    /// `data` is the tile's rows, end to end, and exactly as long.
    #[allow(dead_code)]
    pub(super) fn upload_tile<T: Element>(&self, data: &[T], to: &Tile, label: Label) -> Result<Event> {
        assert_eq!(size_of_val(data), to.bytes.len(), "the caller checks the length");
        let source = Buffer::from_slice(self.engine(), data, label)?.named("(uploaded data)").core;
        let mut task = self.tile_copy(self.task(label)?.device, &Tile::packed(source, to.bytes.extent), to, label);
        let mut work = std::mem::take(&mut task.work);
        if let Work::Copy(route) | Work::CopyPitched(route, _) = &mut work
            && task.spans[1].memory != MemoryId::HOST
        {
            (*route, task.spans[0].memory, task.tally) =
                (Route::Up, MemoryId::HOST, Tally::ToDevice(to.bytes.len() as u64));
        }
        self.submit_work(task, work)
    }

    fn tile_copy(&self, device: usize, from: &Tile, to: &Tile, label: Label) -> Task {
        let (mut task, memory) = (Task::new(device, label), self.engine().devices[device].memory);
        task.add_strided(from.buffer.clone(), memory, from.bytes, Mode::Read);
        task.add_strided(to.buffer.clone(), memory, to.bytes, Mode::Discard);
        let shape = backend::Pitched { extent: to.bytes.extent, from: from.driver_pitch(), to: to.driver_pitch() };
        task.work = match task.spans.iter().any(|span| span.shape.is_some()) {
            true => Work::CopyPitched(Route::Within, shape),
            false => Work::Copy(Route::Within),
        };
        task
    }
}
