//! Boxes of an array's elements. Every shape here has three dimensions, and one of a lower rank begins with ones.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::engine::BufferCore;
use crate::plan::Strided;

/// The last three of `values`, with `filler` before them if there are fewer.
pub(crate) fn aligned<const N: usize>(values: [usize; N], filler: usize) -> [usize; 3] {
    std::array::from_fn(|dimension| (dimension + N).checked_sub(3).map_or(filler, |axis| values[axis]))
}

/// The elements from `start` to `end` of a buffer that is seen as an array of `shape`. The shape has exactly the
/// buffer's elements; the bounds are as the user gave them, until the call is checked.
#[derive(Clone)]
pub(crate) struct Window {
    pub buffer: Arc<BufferCore>,
    pub rank: usize,
    pub shape: [usize; 3],
    pub start: [usize; 3],
    pub end: [usize; 3],
}

/// The elements around a window, and how they lie.
pub(super) struct Halo {
    /// As in [`Neighbourhood`](weftline_ir::pass::Neighbourhood).
    pub apart: [bool; 3],
    pub pieces: SmallVec<[Window; 1]>,
}

impl Window {
    #[inline]
    pub fn whole(buffer: &Arc<BufferCore>, rank: usize, shape: [usize; 3]) -> Self {
        Self { buffer: buffer.clone(), rank, shape, start: [0; 3], end: shape }
    }

    #[inline]
    pub fn flat(buffer: &Arc<BufferCore>) -> Self {
        Self::whole(buffer, 1, [1, 1, buffer.len])
    }

    #[inline]
    pub fn is_in_bounds(&self) -> bool {
        (0..3).all(|dimension| {
            self.start[dimension] <= self.end[dimension] && self.end[dimension] <= self.shape[dimension]
        })
    }

    /// 0 where a range is reversed.
    #[inline]
    pub fn extent(&self) -> [usize; 3] {
        std::array::from_fn(|dimension| self.end[dimension].saturating_sub(self.start[dimension]))
    }

    #[inline]
    pub fn len(&self) -> usize {
        let extent = self.extent();
        if extent.contains(&0) { 0 } else { extent.iter().product() }
    }

    /// In elements, from plane to plane and from row to row. Those of an empty window are 0.
    #[inline]
    pub fn pitch(&self) -> [usize; 2] {
        if self.len() == 0 { [0; 2] } else { [self.shape[1] * self.shape[2], self.shape[2]] }
    }

    /// The index in the buffer of its first element.
    #[inline]
    pub fn first(&self) -> usize {
        let pitch = self.pitch();
        if pitch == [0; 2] { 0 } else { self.start[0] * pitch[0] + self.start[1] * pitch[1] + self.start[2] }
    }

    #[inline]
    pub fn bytes(&self) -> Strided {
        let ([planes, rows, columns], [plane_pitch, row_pitch], size) =
            (self.extent(), self.pitch(), self.buffer.element_size);
        let start = self.first() * size;
        if self.rank == 1 || row_pitch == 0 {
            return (start..start + self.len() * size).into();
        }
        Strided { start, extent: [columns * size, rows, planes], pitch: [row_pitch * size, plane_pitch * size] }
    }

    /// Part of its first dimension, counted from its own start. The part may reach beyond its end.
    pub fn narrowed(&self, range: &Range<usize>) -> Self {
        let (mut part, dimension) = (self.clone(), 3 - self.rank);
        part.start[dimension] = self.start[dimension] + range.start;
        part.end[dimension] = self.end[dimension].min(self.start[dimension] + range.end);
        part
    }

    /// Itself and its neighbours. The first piece has those that do not wrap.
    pub(super) fn halo(&self, radius: usize, wraps: bool) -> Halo {
        let mut halo = Halo { apart: [false; 3], pieces: smallvec::smallvec![self.clone()] };
        for dimension in (3 - self.rank..3).rev().filter(|_| self.len() > 0) {
            let (start, end, len) = (self.start[dimension], self.end[dimension], self.shape[dimension]);
            let mut near = start.saturating_sub(radius)..len.min(end + radius);
            let (under, over) = (radius.saturating_sub(start), (end + radius).saturating_sub(len));
            let wrapped = match (under, over) {
                _ if !wraps => None,
                (0, 0) => None,
                (_, 0) if near.end + under < len => Some(len - under..len),
                (0, _) if over < near.start => Some(0..over),
                _ => {
                    near = 0..len;
                    None
                }
            };
            let set = |piece: &mut Self, range: &Range<usize>| {
                (piece.start[dimension], piece.end[dimension]) = (range.start, range.end)
            };
            halo.pieces.iter_mut().for_each(|piece| set(piece, &near));
            if let Some(wrapped) = wrapped {
                let mut others = halo.pieces.clone();
                others.iter_mut().for_each(|piece| set(piece, &wrapped));
                halo.pieces.extend(others);
                halo.apart[dimension] = true;
            }
        }
        halo
    }
}

impl PartialEq for Window {
    fn eq(&self, other: &Self) -> bool {
        self.buffer.id == other.buffer.id && (self.shape, self.start, self.end) == (other.shape, other.start, other.end)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = (3 - self.rank..3).map(|dimension| self.start[dimension]..self.end[dimension]).collect();
        write!(f, "{ranges:?} of {}", self.buffer)
    }
}
