//! What an item sees of an array: its position, its neighbours, or a whole table.

use std::marker::PhantomData;
use std::ops::{Deref, Index, Range};

use weftline_ir::Check;
use weftline_ir::pass::Edge;

use super::Data;
use super::checks::{Checked, below, fault};
use super::data::Unpacker;
use super::probes::{BuiltIn, built_in};
use crate::dispatch::Operand;

/// An item's position in its grid of `N` dimensions, from 0: `at[0]`, or `let [row, column] = *at`. The caller passes
/// nothing for it.
#[derive(Debug, Clone, Copy)]
pub struct At<const N: usize>([usize; N]);

impl<const N: usize> At<N> {
    #[inline(always)]
    pub(super) fn new(position: [usize; N]) -> Self {
        Self(position)
    }
}

impl<const N: usize> Deref for At<N> {
    type Target = [usize; N];

    #[inline(always)]
    fn deref(&self) -> &[usize; N] {
        &self.0
    }
}

/// All of an array or a region of `N` dimensions, to read anywhere: `table[[row, column]]`.
#[derive(Clone, Copy)]
pub struct Table<'a, T, const N: usize> {
    first: *const T,
    shape: [usize; 3],
    pitch: [usize; 2],
    data: PhantomData<&'a [T]>,
}

impl<T, const N: usize> Table<'_, T, N> {
    /// # Safety
    /// The operand is a view of `T`s, which nothing writes while the table lives.
    #[inline(always)]
    pub(super) unsafe fn new(operand: &Operand<'_>) -> Self {
        Self { first: operand.address.cast(), shape: operand.shape, pitch: operand.pitch, data: PhantomData }
    }

    /// Its length in each dimension.
    #[inline(always)]
    pub fn shape(self) -> [usize; N] {
        std::array::from_fn(|axis| self.shape[3 - N + axis])
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn shape_as_device_fn(self) -> BuiltIn<[usize; N]> {
        built_in(self.shape())
    }
}

impl<'a, T> Table<'a, T, 2> {
    /// One of its rows.
    #[inline(always)]
    #[track_caller]
    pub fn row(self, row: usize) -> &'a [T] {
        let start = below(row, self.shape[1]) * self.pitch[1];
        // SAFETY: the row is in the view, whose pitches are 0 if it is empty.
        unsafe { std::slice::from_raw_parts(self.first.add(start), self.shape[2]) }
    }

    #[doc(hidden)]
    #[inline(always)]
    #[track_caller]
    pub fn row_as_device_fn(self, row: usize) -> BuiltIn<&'a [T]> {
        built_in(self.row(row))
    }
}

impl<T, const N: usize> Index<Checked<[usize; N]>> for Table<'_, T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, Checked(position): Checked<[usize; N]>) -> &T {
        let mut offset = 0;
        for (index, dimension) in position.into_iter().zip(3 - N..) {
            offset += below(index, self.shape[dimension]) * [self.pitch[0], self.pitch[1], 1][dimension];
        }
        // SAFETY: each index is within the view.
        unsafe { &*self.first.add(offset) }
    }
}

/// An item's neighbours in `N` dimensions, up to `R` away in each: `near[[-1, 0]]` is the element above its own.
///
/// Beyond the array's edge lies the nearest element, unless the caller passes `data.wrapping()` or `data.padded(value)`.
#[derive(Clone, Copy)]
pub struct Near<'a, T, const N: usize, const R: usize = 1> {
    centre: *const T,
    pitch: [isize; 3],
    /// Whether `keep_inside` keeps its column. The host's loop makes it a constant.
    is_inside: bool,
    /// Whether what lies beyond each edge is an element of the same memory, which `step` finds.
    is_folded: bool,
    wraps: bool,
    /// In the array.
    position: [usize; 3],
    shape: [usize; 3],
    operand: &'a Operand<'a>,
    padding: Option<T>,
}

impl<'a, T: Data, const N: usize, const R: usize> Near<'a, T, N, R> {
    /// That of a row's first item.
    ///
    /// # Safety
    /// The operand is the neighbourhood of a `Near<T, N, R>`, and the row is in its grid.
    #[inline(always)]
    pub(super) unsafe fn new(operand: &'a Operand<'a>, plane: usize, row: usize) -> Self {
        let (around, [_, rows, columns]) = (operand.around(), operand.shape);
        let position = [around.start[0] + plane, around.start[1] + row, around.start[2]];
        let padding = matches!(around.edge, Edge::Padded(_)).then(|| T::unpack(&mut Unpacker::new(operand.value)));
        let pitch = [(rows * columns) as isize, columns as isize, 1];
        let wraps = around.edge == Edge::Wrap { repeatedly: false };
        let is_folded = around.edge == Edge::Nearest || wraps && around.apart == [false; 3];
        let (centre, shape) = (operand.neighbour(0, position), operand.shape);
        Self { centre, pitch, is_inside: false, is_folded, wraps, position, shape, operand, padding }
    }

    /// # Safety
    /// The column is in the grid, and `keep_inside` keeps it if `is_inside`.
    #[inline(always)]
    pub(super) unsafe fn moved(mut self, column: usize, is_inside: bool) -> Self {
        self.position[2] += column;
        // SAFETY: an item's own element is in the first piece.
        Self { centre: unsafe { self.centre.add(column) }, is_inside, ..self }
    }

    /// Keeps the columns whose neighbours all lie at the same distances from them.
    #[inline(always)]
    pub(super) fn keep_inside(self, columns: &mut Range<usize>) {
        let Self { shape, position, .. } = self;
        let is_inner_row =
            (3 - N..2).all(|dimension| position[dimension] >= R && position[dimension] + R < shape[dimension]);
        columns.start = columns.start.max(R.saturating_sub(position[2]));
        columns.end = match self.is_folded || is_inner_row {
            true => columns.end.min(shape[2].saturating_sub(position[2] + R)),
            false => 0,
        };
    }
}

impl<T, const N: usize, const R: usize> Near<'_, T, N, R> {
    #[inline(always)]
    fn exists(&self, dimension: usize, offset: isize) -> bool {
        offset == 0 || self.position[dimension].wrapping_add_signed(offset) < self.shape[dimension]
    }

    /// The elements from the centre to a neighbour along one dimension, if that exists or `is_folded`. It is only
    /// arithmetic, so that the compiler works out a plane's and a row's once for a whole row, and vectorises the edge's
    /// rows like all others.
    #[inline(always)]
    fn step(&self, dimension: usize, offset: isize) -> isize {
        let (position, len) = (self.position[dimension] as isize, self.shape[dimension] as isize);
        let folded = match (self.wraps, offset < 0) {
            (true, true) => offset + len,
            (true, false) => offset - len,
            (false, true) => -position,
            (false, false) => len - 1 - position,
        };
        (if self.exists(dimension, offset) { offset } else { folded }) * self.pitch[dimension]
    }
}

/// The address of a neighbour that wraps into another piece, or more than once.
#[cold]
#[inline(never)]
fn wrapped<T>(operand: &Operand<'_>, mut position: [usize; 3], offsets: [isize; 3]) -> *const T {
    let mut piece = 0;
    for dimension in 0..3 {
        let (wanted, len) = (position[dimension] as isize + offsets[dimension], operand.shape[dimension] as isize);
        position[dimension] = wanted.rem_euclid(len) as usize;
        if operand.around().apart[dimension] {
            piece = 2 * piece + usize::from(!(0..len).contains(&wanted));
        }
    }
    operand.neighbour(piece, position)
}

impl<T, const N: usize, const R: usize> Index<Checked<[isize; N]>> for Near<'_, T, N, R> {
    type Output = T;

    #[inline(always)]
    fn index(&self, Checked(given): Checked<[isize; N]>) -> &T {
        let mut offsets = [0; 3];
        for (offset, dimension) in given.into_iter().zip(3 - N..) {
            if offset.unsigned_abs() > R {
                fault(Check::Offset, [offset as u64, R as u64]);
            }
            offsets[dimension] = offset;
        }
        let [plane, row, column] = offsets;
        // SAFETY: every neighbour within the radius is part of the operand, and those that `step` finds of its first piece.
        unsafe {
            if self.is_inside
                || self.is_folded
                || self.exists(0, plane) && self.exists(1, row) && self.exists(2, column)
            {
                let along = if self.is_inside { column } else { self.step(2, column) };
                return &*self.centre.offset(self.step(0, plane) + self.step(1, row) + along);
            }
            match &self.padding {
                Some(padding) => padding,
                None => &*wrapped::<T>(self.operand, self.position, offsets),
            }
        }
    }
}
