//! Fills, copies and uploads of regions.

use super::super::access::Access;
use super::super::pitched::Tile;
use super::super::run::{DataArg, window_of};
use super::super::{Element, Event, Queue, label, refusal};
use crate::dispatch::Window;
use crate::error::{ErrorKind, Result};
use crate::exec::Label;
use crate::plan::Mode;
use crate::wording::Count;

impl Queue {
    /// Sets every element of a region or an array to `value`, on this queue's device.
    ///
    /// # Errors
    /// As for [`fill`](Self::fill).
    #[track_caller]
    pub fn fill_region<T: Element>(&self, to: impl DataArg<T>, value: T) -> Result<Event> {
        let label = label("fill_region");
        self.fill_tile(&self.tile(&window_of(to), "the target", label)?, value, label)
    }

    /// Sends `data`, row by row, to a region or an array on this queue's device. It takes its own copy before it returns.
    ///
    /// # Errors
    /// As for [`upload`](Self::upload).
    #[track_caller]
    pub fn upload_region<T: Element>(&self, data: &[T], to: impl DataArg<T>) -> Result<Event> {
        let (label, to) = (label("upload_region"), window_of(to));
        let tile = self.tile(&to, "the target", label)?;
        if data.len() != to.len() {
            let message = format_args!("the data has {}, but {to} has {}", Count(data.len(), "element"), to.len());
            return Err(refusal(self.admit(label)?, ErrorKind::LengthMismatch, message));
        }
        self.upload_tile(data, &tile, label)
    }

    /// Copies between regions or arrays of one shape, on this queue's device. Either may instead have one dimension and as
    /// many elements, which packs or unpacks the other's rows. Overlapping regions behave as if all were read first.
    ///
    /// ```
    /// # use weftline::prelude::*;
    /// # let runtime = Runtime::new()?;
    /// # let queue = runtime.default_device().new_queue();
    /// let (array, packed) = (runtime.buffer_from(&[1, 2, 3, 4, 5, 6])?.shaped([2, 3])?, runtime.zeros(4)?);
    /// queue.copy_region(array.region([0..2, 1..3]), &packed)?;
    /// assert_eq!(packed.to_vec()?, [2, 3, 5, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`copy`](Self::copy).
    #[track_caller]
    pub fn copy_region<T: Element>(&self, from: impl DataArg<T>, to: impl DataArg<T>) -> Result<Event> {
        let (label, from, to) = (label("copy_region"), window_of(from), window_of(to));
        let (mut source, mut target) = (self.tile(&from, "the source", label)?, self.tile(&to, "the target", label)?);
        match (from.rank, to.rank) {
            (ours, theirs) if ours == theirs && from.extent() == to.extent() => {}
            (1, _) if from.len() == to.len() => unpack_like(&mut source, &target),
            (_, 1) if from.len() == to.len() => unpack_like(&mut target, &source),
            _ => {
                let message = format_args!("{from} and {to} have different shapes");
                return Err(refusal(self.admit(label)?, ErrorKind::LengthMismatch, message));
            }
        }
        self.copy_tile(&source, &target, label)
    }

    fn tile(&self, window: &Window, role: &str, label: Label) -> Result<Tile> {
        let mut task = self.task(label)?;
        let tile = super::tile(self.engine(), window, role, task.label)?;
        // What is checked of a range's buffer and this device holds for a region's too.
        Access::new(&window.buffer, .., Mode::Read).add_to(&mut task, self.engine())?;
        Ok(tile)
    }
}

/// Sees a contiguous tile as the other's rows, end to end.
fn unpack_like(packed: &mut Tile, other: &Tile) {
    let extent @ [width, rows, _] = other.bytes.extent;
    (packed.bytes.extent, packed.bytes.pitch) = (extent, [width, width * rows]);
}
