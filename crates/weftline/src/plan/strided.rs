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

    /// How many bytes it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.extent[0] * self.extent[1] * self.extent[2]
    }

    /// From its first byte to its last.
    #[inline]
    pub fn hull(&self) -> Range<usize> {
        let [width, rows, slices] = self.extent;
        self.start..self.start + (slices - 1) * self.pitch[1] + (rows - 1) * self.pitch[0] + width
    }

    pub fn starting_at(self, start: usize) -> Self {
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
        match (self.layers(), other.layers()) {
            (None, _) => !other.clipped(&self.hull()).is_empty(),
            (_, None) => other.overlaps(self),
            (Some((_, _, pitch)), Some((_, _, wider))) if pitch < wider => other.overlaps(self),
            (Some((first, count, pitch)), Some((_, _, other_pitch))) => {
                // After the first layer that reaches the other box, which may do so in part, they meet it in a cycle.
                let skipped = (other.start + 1).saturating_sub(first.hull().end).div_ceil(pitch);
                let layers = (skipped..count).map(|layer| first.starting_at(self.start + layer * pitch));
                let inside = layers.take_while(|layer| layer.start < other.hull().end);
                inside.take(1 + copies_to_realign(pitch, other_pitch)).any(|layer| layer.overlaps(other))
            }
        }
    }

    pub fn rows(self) -> impl Iterator<Item = Range<usize>> {
        let [width, rows, slices] = self.extent;
        let start = move |row: usize| self.start + row % rows * self.pitch[0] + row / rows * self.pitch[1];
        (0..rows * slices).map(move |row| start(row)..start(row) + width)
    }

    /// Cuts it, in order, into boxes of at most `limit` bytes.
    pub(super) fn chunks(&self, limit: usize) -> Vec<Self> {
        let Some((first, count, pitch)) = self.layers() else {
            let hull = self.hull();
            return hull.clone().step_by(limit).map(|start| (start..hull.end.min(start + limit)).into()).collect();
        };
        let layer = |index: usize| first.starting_at(self.start + index * pitch);
        match limit / first.len() {
            0 => (0..count).flat_map(|index| layer(index).chunks(limit)).collect(),
            most => (0..count).step_by(most).flat_map(|at| layer(at).repeated(most.min(count - at), pitch)).collect(),
        }
    }
}

/// How many steps of `step` bytes make the least multiple of `pitch`.
pub(super) fn copies_to_realign(step: usize, pitch: usize) -> usize {
    let (mut divisor, mut rest) = (pitch, step % pitch);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    pitch / divisor
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A simplified box inside `interval`. Its pitches are often those of others, or multiples of them.
    pub fn random_box(random: &mut fastrand::Rng, interval: &Range<usize>) -> Strided {
        loop {
            let pitch = [[4, 8, 8, 8, 12, 16, 7][random.usize(..7)], [48, 48, 64, 96, 53][random.usize(..5)]];
            let (width, slices) = (random.usize(1..=pitch[0]), random.usize(..8).saturating_sub(3).max(1));
            let extent = match (random.u8(..5), slices) {
                (0, _) => [random.usize(1..interval.len()), 1, 1],
                (_, 1) => [width, random.usize(1..40), 1],
                _ => [width, random.usize(1..=pitch[1] / pitch[0]), slices],
            };
            let bytes = Strided { start: random.usize(interval.clone()), extent, pitch }.simplified();
            if bytes.hull().end <= interval.end {
                return bytes;
            }
        }
    }

    #[test]
    fn clipping_cutting_and_overlap_agree_with_sets_of_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let listed = |boxes: &[Strided]| boxes.iter().flat_map(|bytes| bytes.rows().flatten()).collect::<Vec<_>>();
        for _ in 0..10_000 {
            let [a, b] = [(); 2].map(|()| random_box(&mut random, &(0..300)));
            let (in_a, in_b) = (listed(&[a]), BTreeSet::from_iter(listed(&[b])));
            assert_eq!(a.overlaps(&b), in_a.iter().any(|byte| in_b.contains(byte)), "{a:?} {b:?}");
            let clipped: Vec<_> = in_a.iter().copied().filter(|byte| b.hull().contains(byte)).collect();
            assert_eq!(listed(&a.clipped(&b.hull())), clipped);
            let limit = random.usize(1..50);
            assert!(listed(&a.chunks(limit)) == in_a && a.chunks(limit).iter().all(|chunk| chunk.len() <= limit));
        }
    }
}
