//! Buffers with a shape, and boxes of their elements.

#[cfg(feature = "ndarray")]
mod conversions;
mod host_tasks;
mod transfers;

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range, RangeBounds};

pub use self::host_tasks::{RegionMut, RegionReads, RegionRef, RegionWrites};
use super::access::Access;
use super::pitched::Tile;
use super::{Buffer, Element, HostWrite, PendingSnapshot, Snapshot, check_may_wait, label, refusal};
use crate::dispatch::{Boundary, Window, aligned, check_window};
use crate::engine::Engine;
use crate::error::{ErrorKind, Result};
use crate::exec::Label;
use crate::plan::Mode;

/// A [`Buffer`] with a shape of 1 to 3 dimensions, row by row. It dereferences to the buffer, so everything that takes a
/// buffer takes it. From [`Buffer::shaped`].
///
/// ```
/// # use weftline::prelude::*;
/// # let runtime = Runtime::new()?;
/// let array = runtime.buffer_from(&[1, 2, 3, 4, 5, 6])?.shaped([2, 3])?;
/// assert_eq!(array.region([0..2, 1..2]).to_vec()?, [2, 5]);
/// # Ok::<(), Error>(())
/// ```
pub struct Array<T, const N: usize> {
    buffer: Buffer<T>,
    shape: [usize; N],
}

/// A box of an array's elements, from [`Array::region`] or [`Buffer::slice`]. It keeps its buffer alive. If its ranges are
/// reversed or too large, whatever uses it gives `OutOfBounds`.
///
/// Only its own elements are moved and ordered: regions side by side never wait for each other.
pub struct Region<T, const N: usize> {
    pub(super) window: Window,
    element: PhantomData<T>,
}

/// Data for a [`Near`](crate::arrays::Near) parameter, with what lies beyond the edge of its array.
#[derive(Clone)]
pub struct Bounded<T> {
    pub(super) window: Window,
    pub(super) boundary: Boundary,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// Gives it a shape, whose last dimension is the one that lies side by side.
    ///
    /// # Errors
    /// `LengthMismatch` if the shape has another number of elements; `InvalidArgument` unless it has 1 to 3 dimensions.
    #[track_caller]
    pub fn shaped<const N: usize>(self, shape: [usize; N]) -> Result<Array<T, N>> {
        let label = label("shaped");
        if !(1..=3).contains(&N) {
            return Err(refusal(
                label,
                ErrorKind::InvalidArgument,
                format_args!("an array has 1 to 3 dimensions, not {N}"),
            ));
        }
        // Even in an empty array, no product of lengths may overflow.
        let room = shape.iter().try_fold(size_of::<T>(), |bytes, len| bytes.checked_mul((*len).max(1)));
        if room.is_none_or(|bytes| bytes > isize::MAX as usize) || shape.iter().product::<usize>() != self.len() {
            let message =
                format_args!("{} has {} elements, which do not make an array of {shape:?}", self.core, self.len());
            return Err(refusal(label, ErrorKind::LengthMismatch, message));
        }
        Ok(Array { buffer: self, shape })
    }

    /// A range of its elements, as a region.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Region<T, 1> {
        let Range { start, end } = Access::new(&self.core, range, Mode::Read).elements;
        Region::new(Window { start: [0, 0, start], end: [1, 1, end], ..Window::flat(&self.core) })
    }
}

impl<T: Element, const N: usize> Array<T, N> {
    /// Its length in each dimension.
    pub fn shape(&self) -> [usize; N] {
        self.shape
    }

    /// The elements in these ranges, one for each dimension.
    pub fn region(&self, ranges: [Range<usize>; N]) -> Region<T, N> {
        let (start, end) = (ranges.each_ref().map(|range| range.start), ranges.map(|range| range.end));
        Region::new(Window { start: aligned(start, 0), end: aligned(end, 1), ..self.window() })
    }

    /// As [`Buffer::named`].
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { buffer: self.buffer.named(name), ..self }
    }

    /// The buffer, without the shape.
    pub fn into_buffer(self) -> Buffer<T> {
        self.buffer
    }

    /// As [`Buffer::host_read_write`]; `range` counts the elements row by row.
    ///
    /// # Errors
    /// The same.
    #[track_caller]
    pub fn host_read_write(&mut self, range: impl RangeBounds<usize>) -> Result<HostWrite<'_, T>> {
        self.buffer.host_read_write(range)
    }

    /// As [`Buffer::host_discard_write`]; `range` counts the elements row by row.
    ///
    /// # Errors
    /// The same.
    #[track_caller]
    pub fn host_discard_write(&mut self, range: impl RangeBounds<usize>) -> Result<HostWrite<'_, T>> {
        self.buffer.host_discard_write(range)
    }

    #[inline]
    pub(super) fn window(&self) -> Window {
        Window::whole(&self.buffer.core, N, aligned(self.shape, 1))
    }
}

/// There is no `DerefMut`, which would let safe code swap in a buffer of another length.
impl<T, const N: usize> Deref for Array<T, N> {
    type Target = Buffer<T>;

    fn deref(&self) -> &Buffer<T> {
        &self.buffer
    }
}

impl<T: Element, const N: usize> Region<T, N> {
    pub(super) fn new(window: Window) -> Self {
        Self { window, element: PhantomData }
    }

    /// Its length in each dimension; 0 where a range is reversed.
    pub fn shape(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.window.extent()[3 - N + axis])
    }

    /// Its values now, row by row. It waits only for the tasks that write its own elements.
    ///
    /// # Errors
    /// As for [`Buffer::host_read`].
    #[track_caller]
    pub fn host_read(&self) -> Result<Snapshot<T>> {
        let label = label("host_read");
        check_may_wait(label)?;
        self.pending(label).wait_as(label)
    }

    /// As [`host_read`](Self::host_read), without waiting. It takes its place in the order when called.
    #[track_caller]
    pub fn host_read_async(&self) -> PendingSnapshot<T> {
        self.pending(label("host_read_async"))
    }

    /// A copy of its values, row by row.
    ///
    /// # Errors
    /// As for [`Buffer::host_read`].
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        Ok(self.host_read()?.to_vec())
    }

    fn pending(&self, label: Label) -> PendingSnapshot<T> {
        let tile = tile(&self.window.buffer.engine, &self.window, "the region", label);
        PendingSnapshot::start(&self.window.buffer, tile.map(|tile| tile.bytes), label)
    }
}

/// Checks a window, which errors call `role`.
fn tile(engine: &Engine, window: &Window, role: &str, label: Label) -> Result<Tile> {
    check_window(engine, window).map_err(|(kind, why)| refusal(label, kind, format_args!("{role} {why}")))?;
    Ok(Tile { buffer: window.buffer.clone(), bytes: window.bytes() })
}

macro_rules! boundaries {
    ($([$($generics:tt)*] $data:ty: |$this:ident| $window:expr;)*) => {$(
        impl<T: Element, $($generics)*> $data {
            /// As data for a `Near`, where the opposite edge lies beyond each edge of the whole array.
            pub fn wrapping(&$this) -> Bounded<T> {
                Bounded { window: $window, boundary: Boundary::Wrapping, element: PhantomData }
            }

            /// As data for a `Near`, where `value` lies beyond the edges of the whole array.
            pub fn padded(&$this, value: T) -> Bounded<T> {
                Bounded { window: $window, boundary: Boundary::Padded(bytemuck::bytes_of(&value).into()), element: PhantomData }
            }
        }
    )*};
}

boundaries! {
    [] Buffer<T>: |self| Window::flat(&self.core);
    [const N: usize] Array<T, N>: |self| self.window();
    [const N: usize] Region<T, N>: |self| self.window.clone();
}

impl<T, const N: usize> Clone for Region<T, N> {
    fn clone(&self) -> Self {
        Self { window: self.window.clone(), element: PhantomData }
    }
}

impl<T, const N: usize> fmt::Debug for Array<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array<{}>({}, {:?})", std::any::type_name::<T>(), self.buffer.core, self.shape)
    }
}

impl<T, const N: usize> fmt::Debug for Region<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region<{}>({})", std::any::type_name::<T>(), self.window)
    }
}

impl<T> fmt::Debug for Bounded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bounded<{}>({})", std::any::type_name::<T>(), self.window)
    }
}
