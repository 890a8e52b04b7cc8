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
    /// Whether every neighbour exists. The host's loop makes it a constant.
    is_inside: bool,
    /// In the array.
    position: [usize; 3],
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
        Self { centre: operand.neighbour(0, position), pitch, is_inside: false, position, operand, padding }
    }

    /// # Safety
    /// The column is in the grid, and `keep_inside` keeps it if `is_inside`.
    #[inline(always)]
    pub(super) unsafe fn moved(mut self, column: usize, is_inside: bool) -> Self {
        self.position[2] += column;
        // SAFETY: an item's own element is in the first piece.
        Self { centre: unsafe { self.centre.add(column) }, is_inside, ..self }
    }

    #[inline(always)]
    pub(super) fn keep_inside(self, columns: &mut Range<usize>) {
        let (shape, position) = (self.operand.shape, self.position);
        let is_inner_row =
            (3 - N..2).all(|dimension| position[dimension] >= R && position[dimension] + R < shape[dimension]);
        columns.start = columns.start.max(R.saturating_sub(position[2]));
        columns.end = if is_inner_row { columns.end.min(shape[2].saturating_sub(position[2] + R)) } else { 0 };
    }
}

/// The address of a neighbour that may lie beyond an edge, or `None` for the padding.
#[inline(never)]
fn beyond<T>(operand: &Operand<'_>, mut position: [usize; 3], offsets: [isize; 3]) -> Option<*const T> {
    let (around, mut piece) = (operand.around(), 0);
    for dimension in 0..3 {
        let (wanted, len) = (position[dimension] as isize + offsets[dimension], operand.shape[dimension] as isize);
        let is_outside = !(0..len).contains(&wanted);
        position[dimension] = match around.edge {
            _ if !is_outside => wanted,
            Edge::Nearest => wanted.clamp(0, len - 1),
            Edge::Wrap { .. } => wanted.rem_euclid(len),
            Edge::Padded(_) => return None,
        } as usize;
        if around.apart[dimension] {
            piece = 2 * piece + usize::from(is_outside);
        }
    }
    Some(operand.neighbour(piece, position))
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
        // SAFETY: every neighbour within the radius is part of the operand; one that exists is part of the first piece.
        unsafe {
            let exists = |dimension: usize| {
                self.position[dimension].wrapping_add_signed(offsets[dimension]) < self.operand.shape[dimension]
            };
            if self.is_inside || exists(0) && exists(1) && exists(2) {
                return &*self.centre.offset(offsets[0] * self.pitch[0] + offsets[1] * self.pitch[1] + offsets[2]);
            }
            match beyond::<T>(self.operand, self.position, offsets) {
                Some(neighbour) => &*neighbour,
                None => self.padding.as_ref().expect("a padded edge has its value"),
            }
        }
    }
}
