//! Copies of tiles and columns.

use std::ops::Range;
use std::sync::Arc;

use super::{Element, Event, Queue, Reads, Writes, label, refusal};
use crate::backend::{self, Work};
use crate::engine::{BufferCore, Task};
use crate::error::{ErrorKind, Result};
use crate::exec::Label;
use crate::plan::{Mode, Strided, overlap};

/// Each row is tracked on its own, which takes time and memory.
const MAX_ROWS: usize = 1 << 22;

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

/// One end of a copy, in bytes.
#[derive(Clone)]
struct Side {
    buffer: Arc<BufferCore>,
    /// From the first byte copied to the last.
    hull: Range<usize>,
    pitch: [usize; 2],
}

impl Side {
    /// The task's span `index`, if the shape fits in it.
    fn checked(task: &Task, index: usize, [width, rows, slices]: [usize; 3], pitch: [usize; 2]) -> Result<Self> {
        let (span, buffer) = (&task.spans[index], &task.buffers[index]);
        let (size, side) = (buffer.element_size, ["source", "target"][index]);
        // The pitch of a dimension with one entry is never used, so it takes the least that a driver accepts.
        let row_pitch = if rows == 1 { width } else { pitch[0] };
        let slice_pitch = if slices == 1 { row_pitch.saturating_mul(rows) } else { pitch[1] };
        if row_pitch < width || slice_pitch < row_pitch.saturating_mul(rows) {
            let message = format_args!(
                "the {side}'s pitches, {row_pitch} and {slice_pitch}, are too small for {rows} rows of {width}"
            );
            return Err(refusal(task.label, ErrorKind::InvalidArgument, message));
        }
        let reach = slice_pitch
            .saturating_mul(slices - 1)
            .saturating_add(row_pitch.saturating_mul(rows - 1))
            .saturating_add(width);
        if reach > span.range.len() / size {
            let message = format_args!(
                "the copy spans {reach} elements, but the {side} range of {buffer} has {}",
                span.range.len() / size
            );
            return Err(refusal(task.label, ErrorKind::LengthMismatch, message));
        }
        let hull = span.range.start..span.range.start + reach * size;
        Ok(Self { buffer: buffer.clone(), hull, pitch: [row_pitch * size, slice_pitch.saturating_mul(size)] })
    }

    /// The bytes that are copied, with touching rows joined.
    fn rows(&self, [width, rows, slices]: [usize; 3]) -> Vec<Range<usize>> {
        let mut ranges = Vec::<Range<usize>>::new();
        for (slice, row) in (0..slices).flat_map(|slice| (0..rows).map(move |row| (slice, row))) {
            let start = self.hull.start + slice * self.pitch[1] + row * self.pitch[0];
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end += width,
                _ => ranges.push(start..start + width),
            }
        }
        ranges
    }
}

impl Queue {
    /// Copies rows, or slices of rows, from the start of one range to the start of another. Either range may be longer
    /// than the copy. Only the rows are read and written: what lies between them is neither moved, changed nor waited
    /// for, whatever mode `to` has. Overlapping rows behave as if all were read first.
    ///
    /// # Errors
    /// As for [`copy`](Self::copy). `InvalidArgument` for a pitch that is too small, or more than 2²² rows.
    #[track_caller]
    pub fn copy_pitched<T: Element>(&self, from: Reads<T>, to: Writes<T>, shape: Pitched) -> Result<Event> {
        let mut declared = self.task(label("copy_pitched"))?;
        let ([width, rows, slices], label, device) = (shape.extent, declared.label, declared.device);
        from.0.add_to(&mut declared, self.engine())?;
        self.add_target(&mut declared, to.0)?;
        if shape.extent.contains(&0) {
            declared.spans.iter_mut().for_each(|span| span.range.end = span.range.start);
            return self.submit_work(declared, Work::Nothing);
        }
        if rows.saturating_mul(slices) > MAX_ROWS {
            let message = format_args!("{slices} slices of {rows} rows are more than the limit of {MAX_ROWS} rows");
            return Err(refusal(label, ErrorKind::InvalidArgument, message));
        }
        let (from, to) = (
            Side::checked(&declared, 0, shape.extent, shape.from)?,
            Side::checked(&declared, 1, shape.extent, shape.to)?,
        );
        let extent = [width * size_of::<T>(), rows, slices];

        // Rows that are elsewhere are packed there, and cross in one transfer instead of one each. A recording
        // cannot know where they will be.
        let source_rows = from.rows(extent);
        let holder = (source_rows.len() > 1 && !self.is_recording())
            .then(|| self.engine().holder(&from.buffer, &source_rows, device))
            .flatten();
        let through_packed = |packer: usize| -> Result<Vec<Task>> {
            let bytes = extent.iter().product();
            let packed = Side {
                buffer: self.temporary::<T>(bytes, label)?,
                hull: 0..bytes,
                pitch: [extent[0], extent[0] * rows],
            };
            Ok(vec![
                self.pitched_task(packer, &from, &packed, extent, label),
                self.pitched_task(device, &packed, &to, extent, label),
            ])
        };
        // That is only a saving, so it must not be what makes the copy fail.
        let can_run = |tasks: &Vec<Task>| tasks.iter().all(|task| self.engine().rehearse(task).is_ok());
        match holder.map(through_packed).transpose()?.filter(can_run) {
            Some(tasks) => self.submit_all(tasks, label),
            None if Arc::ptr_eq(&from.buffer, &to.buffer) && overlap(&from.hull, &to.hull) => {
                self.submit_all(through_packed(device)?, label)
            }
            None => self.submit(&mut self.pitched_task(device, &from, &to, extent, label)),
        }
    }

    fn pitched_task(&self, device: usize, from: &Side, to: &Side, extent: [usize; 3], label: Label) -> Task {
        let (mut task, memory) = (Task::new(device, label), self.engine().devices[device].memory);
        for (side, mode) in [(from, Mode::Read), (to, Mode::Discard)] {
            task.add_strided(
                side.buffer.clone(),
                memory,
                Strided { start: side.hull.start, extent, pitch: side.pitch },
                mode,
            );
        }
        task.work = Work::CopyPitched(backend::Pitched { extent, from: from.pitch, to: to.pitch });
        task
    }
}
