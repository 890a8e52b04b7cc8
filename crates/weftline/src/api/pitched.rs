//! Copies of tiles and columns.

use super::transfers::tile_of;
use super::{Element, Event, Queue, Reads, Writes, label, refusal};
use crate::engine::Task;
pub(super) use crate::engine::lower::Tile;
use crate::error::{ErrorKind, Result};
use crate::plan::Strided;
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

/// The task's span `index`, if the shape fits in it.
fn checked_tile(task: &Task, index: usize, [width, rows, slices]: [usize; 3], pitch: [usize; 2]) -> Result<Tile> {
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
    let reach =
        slice_pitch.saturating_mul(slices - 1).saturating_add(row_pitch.saturating_mul(rows - 1)).saturating_add(width);
    if reach > span.range.len() / size {
        let message = format_args!(
            "the copy spans {}, but the {side} range of {buffer} has {}",
            Count(reach, "element"),
            span.range.len() / size
        );
        return Err(refusal(task.label, ErrorKind::LengthMismatch, message));
    }
    let (extent, pitch) = ([width * size, rows, slices], [row_pitch * size, slice_pitch.saturating_mul(size)]);
    Ok(Tile { buffer: buffer.clone(), bytes: Strided { start: span.range.start, extent, pitch } })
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
            return self.copy_tile(&tile_of(&declared, 0), &tile_of(&declared, 1), declared.label);
        }
        if let [_, rows, slices] = shape.extent
            && rows.checked_mul(slices).is_none()
        {
            let message = format_args!("{slices} slices of {rows} rows are more than the limit of {} rows", usize::MAX);
            return Err(refusal(declared.label, ErrorKind::InvalidArgument, message));
        }
        let (from, to) = (
            checked_tile(&declared, 0, shape.extent, shape.from)?,
            checked_tile(&declared, 1, shape.extent, shape.to)?,
        );
        self.copy_tile(&from, &to, declared.label)
    }
}
