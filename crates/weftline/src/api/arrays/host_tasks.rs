//! Regions as the arguments of host tasks. Other tasks may use the elements between a region's rows meanwhile, so a task
//! gets a view that makes slices of the rows alone.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Index, IndexMut};
use std::ptr::NonNull;

use super::super::args::Packer;
use super::super::unpack::Unpacker;
use super::super::{Args, Element, IntoArgs};
use super::Region;
use crate::error::Result;
use crate::plan::Mode;

/// A region that a host task reads, from [`Region::read`]. The task gets a [`RegionRef`].
#[derive(Debug, Clone)]
pub struct RegionReads<T, const N: usize>(Region<T, N>);

/// A region that a host task writes, from [`Region::read_write`] or [`Region::discard_write`]. The task gets a
/// [`RegionMut`].
#[derive(Debug, Clone)]
pub struct RegionWrites<T, const N: usize>(Region<T, N>, Mode);

impl<T: Element, const N: usize> Region<T, N> {
    /// Declares that a host task reads it.
    pub fn read(&self) -> RegionReads<T, N> {
        RegionReads(self.clone())
    }

    /// Declares that a host task reads and writes it.
    ///
    /// ```
    /// # use weftline::prelude::*;
    /// # let runtime = Runtime::new()?;
    /// # let queue = runtime.default_device().new_queue();
    /// let array = runtime.buffer_from(&[1, 2, 3, 4, 5, 6])?.shaped([2, 3])?;
    /// queue.host_task(array.region([0..2, 1..3]).read_write(), |mut tile| tile.rows_mut().for_each(<[_]>::reverse))?;
    /// assert_eq!(array.to_vec()?, [1, 3, 2, 4, 6, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn read_write(&self) -> RegionWrites<T, N> {
        RegionWrites(self.clone(), Mode::ReadWrite)
    }

    /// Declares that a host task overwrites it, so that the old values need not be moved. What it leaves unwritten is
    /// unspecified.
    pub fn discard_write(&self) -> RegionWrites<T, N> {
        RegionWrites(self.clone(), Mode::Discard)
    }

    fn pack(self, mode: Mode, into: &mut Packer<'_>) -> Result<()> {
        let tile = super::tile(into.engine(), &self.window, "the region", into.label())?;
        let ([planes, rows, columns], [plane_pitch, row_pitch]) = (self.window.extent(), self.window.pitch());
        into.region::<T>(tile, mode, [planes, rows, columns, plane_pitch, row_pitch])
    }
}

impl<T: Element, const N: usize> IntoArgs<Self> for RegionReads<T, N> {
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        self.0.pack(Mode::Read, into)
    }
}

impl<T: Element, const N: usize> Args for RegionReads<T, N> {
    type View<'a> = RegionRef<'a, T, N>;

    fn view<'a>(from: &mut Unpacker<'a>) -> Self::View<'a> {
        let first = from.address().map_or(NonNull::dangling(), NonNull::cast);
        let [planes, rows, columns, plane_pitch, row_pitch] = from.value::<[usize; 5]>();
        RegionRef { first, extent: [planes, rows, columns], pitch: [plane_pitch, row_pitch, 1], data: PhantomData }
    }
}

impl<T: Element, const N: usize> IntoArgs<Self> for RegionWrites<T, N> {
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        self.0.pack(self.1, into)
    }
}

impl<T: Element, const N: usize> Args for RegionWrites<T, N> {
    type View<'a> = RegionMut<'a, T, N>;

    fn view<'a>(from: &mut Unpacker<'a>) -> Self::View<'a> {
        RegionMut(RegionReads::view(from), PhantomData)
    }
}

/// A region's elements, as a host task reads them: `tile[[row, column]]`, or by [`rows`](Self::rows).
pub struct RegionRef<'a, T, const N: usize> {
    first: NonNull<T>,
    extent: [usize; 3],
    /// In elements. Those of planes and rows are 0 if it is empty.
    pitch: [usize; 3],
    data: PhantomData<&'a [T]>,
}

/// A region's elements, as a host task writes them. It dereferences to a [`RegionRef`].
pub struct RegionMut<'a, T, const N: usize>(RegionRef<'a, T, N>, PhantomData<&'a mut [T]>);

// SAFETY: it gives access to its elements only as a slice of them would.
unsafe impl<T: Send + Sync, const N: usize> Send for RegionRef<'_, T, N> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync, const N: usize> Sync for RegionRef<'_, T, N> {}

impl<T, const N: usize> RegionRef<'_, T, N> {
    /// Its length in each dimension.
    pub fn shape(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.extent[3 - N + axis])
    }

    /// Its runs along the last dimension, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[T]> {
        // SAFETY: the task may read each row, and `&self` keeps a `RegionMut` from writing it.
        self.raw_rows().map(|row| unsafe { row.as_ref() })
    }

    fn raw_rows(&self) -> impl ExactSizeIterator<Item = NonNull<[T]>> {
        let [planes, rows, columns] = self.extent;
        (0..planes * rows).map(move |line| {
            // SAFETY: the row starts within the region, or at its start if that is empty.
            let start = unsafe { self.first.add(line / rows * self.pitch[0] + line % rows * self.pitch[1]) };
            NonNull::slice_from_raw_parts(start, columns)
        })
    }

    #[track_caller]
    fn element(&self, position: [usize; N]) -> NonNull<T> {
        let shape = self.shape();
        assert!(position.iter().zip(&shape).all(|(at, len)| at < len), "{position:?} is outside a region of {shape:?}");
        // SAFETY: it is within the region.
        unsafe { self.first.add(position.iter().zip(&self.pitch[3 - N..]).map(|(at, pitch)| at * pitch).sum()) }
    }
}

impl<T, const N: usize> RegionMut<'_, T, N> {
    /// Its runs along the last dimension, in order.
    pub fn rows_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [T]> {
        // SAFETY: only this argument of this task may use the rows, and no two of them overlap.
        self.0.raw_rows().map(|mut row| unsafe { row.as_mut() })
    }
}

impl<'a, T, const N: usize> Deref for RegionMut<'a, T, N> {
    type Target = RegionRef<'a, T, N>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, const N: usize> Index<[usize; N]> for RegionRef<'_, T, N> {
    type Output = T;

    fn index(&self, position: [usize; N]) -> &T {
        // SAFETY: as for `rows`.
        unsafe { self.element(position).as_ref() }
    }
}

impl<T, const N: usize> Index<[usize; N]> for RegionMut<'_, T, N> {
    type Output = T;

    fn index(&self, position: [usize; N]) -> &T {
        &self.0[position]
    }
}

impl<T, const N: usize> IndexMut<[usize; N]> for RegionMut<'_, T, N> {
    fn index_mut(&mut self, position: [usize; N]) -> &mut T {
        // SAFETY: as for `rows_mut`.
        unsafe { self.element(position).as_mut() }
    }
}

impl<T: fmt::Debug, const N: usize> fmt::Debug for RegionRef<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rows()).finish()
    }
}

impl<T: fmt::Debug, const N: usize> fmt::Debug for RegionMut<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
