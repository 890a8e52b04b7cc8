//! Boxes of bytes: tiles, columns and plain ranges, each described in constant space.

use std::ops::Range;

use smallvec::SmallVec;

/// A box of bytes. Rows do not overlap, nor do slices: a pitch that is used is at least as long as what it repeats.
///
/// The planner keeps boxes in the form that [`simplified`](Self::simplified) gives, and its methods expect that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Strided {
    pub start: usize,
    /// Bytes in a row, rows, and slices.
    pub extent: [usize; 3],
    /// Bytes from row to row, and from slice to slice.
    pub pitch: [usize; 2],
}

pub(super) type Boxes = SmallVec<[Strided; 3]>;

impl From<Range<usize>> for Strided {
    #[inline]
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, extent: [range.len(), 1, 1], pitch: [0; 2] }
    }
}

impl Strided {
    /// The same bytes in as few dimensions as possible, with 0 for each pitch that is not used.
    pub fn simplified(self) -> Self {
        let [width, rows, slices] = self.extent;
        if self.extent.contains(&0) {
            return (self.start..self.start).into();
        }
        let row = Self::from(self.start..self.start + width);
        let repeated = row.repeated(rows, self.pitch[0]).and_then(|slice| slice.repeated(slices, self.pitch[1]));
        repeated.expect("two repetitions of a row have three dimensions at most")
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.extent[1] == 1
    }

    /// From its first byte to its last.
    #[inline]
    pub fn hull(&self) -> Range<usize> {
        let [width, rows, slices] = self.extent;
        self.start..self.start + (slices - 1) * self.pitch[1] + (rows - 1) * self.pitch[0] + width
    }

    pub(super) fn starting_at(self, start: usize) -> Self {
        Self { start, ..self }
    }

    /// `count` copies, each `pitch` after the last. `None` if that would take a fourth dimension.
    pub(super) fn repeated(mut self, count: usize, pitch: usize) -> Option<Self> {
        if count == 1 {
            return Some(self);
        }
        debug_assert!(pitch >= self.hull().len(), "copies of {self:?} overlap at a pitch of {pitch}");
        let axis = self.outer_axis();
        let step = if axis == 0 { 1 } else { self.pitch[axis - 1] };
        if self.extent[axis].checked_mul(step) == Some(pitch) {
            self.extent[axis] *= count;
        } else {
            (*self.extent.get_mut(axis + 1)?, self.pitch[axis]) = (count, pitch);
        }
        Some(self)
    }

    fn outer_axis(&self) -> usize {
        usize::from(self.extent[1] > 1) + usize::from(self.extent[2] > 1)
    }

    /// The box as copies of its first row or slice: that one, how many there are, and their pitch.
    pub(super) fn layers(&self) -> Option<(Self, usize, usize)> {
        let (axis, mut first) = (self.outer_axis(), *self);
        let pitch = std::mem::take(&mut first.pitch[axis.checked_sub(1)?]);
        first.extent[axis] = 1;
        Some((first, self.extent[axis], pitch))
    }

    /// Its bytes that lie in `range`, in order, as five boxes at most.
    pub(super) fn clipped(&self, range: &Range<usize>) -> Boxes {
        let (hull, mut boxes) = (self.hull(), Boxes::new());
        let (start, end) = (hull.start.max(range.start), hull.end.min(range.end));
        match self.layers() {
            _ if start >= end => {}
            _ if (start..end) == hull => boxes.push(*self),
            None => boxes.push((start..end).into()),
            Some((first, _, pitch)) => {
                let layer = |index: usize| first.starting_at(self.start + index * pitch);
                let (head, tail) = ((start - self.start) / pitch, (end - 1 - self.start) / pitch);
                let whole =
                    head + usize::from(layer(head).start < start)..tail + usize::from(layer(tail).hull().end <= end);
                if !whole.contains(&head) {
                    boxes.extend(layer(head).clipped(range));
                }
                if !whole.is_empty() {
                    boxes.extend(layer(whole.start).repeated(whole.len(), pitch));
                }
                if !whole.contains(&tail) && tail != head {
                    boxes.extend(layer(tail).clipped(range));
                }
            }
        }
        boxes
    }

    /// Whether some byte is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let Some((first, count, pitch)) = other.layers() else { return !self.clipped(&other.hull()).is_empty() };
        (0..count).any(|index| self.overlaps(&first.starting_at(other.start + index * pitch)))
    }

    pub(super) fn rows(self) -> impl Iterator<Item = Range<usize>> {
        let [width, rows, slices] = self.extent;
        let start = move |row: usize| self.start + row % rows * self.pitch[0] + row / rows * self.pitch[1];
        (0..rows * slices).map(move |row| start(row)..start(row) + width)
    }
}
