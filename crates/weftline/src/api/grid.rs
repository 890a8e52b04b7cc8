//! The sizes of a launch.

use weftline_launch::{Limits, Violation};

use super::refusal;
use crate::backend::Geometry;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;

/// Work-items in one to three dimensions, counted as OpenCL counts them, on every back end.
///
/// ```
/// # use weftline::Grid;
/// let image = Grid::new([1920, 1080]).group([16, 16]).round_up();
/// assert_eq!(image.items(), [1920, 1080, 1]);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Grid {
    items: [usize; 3],
    group: Option<[usize; 3]>,
    /// The most that the grid or the group was given with, which may be too many.
    dimensions: usize,
    round_up: bool,
    offset: [usize; 3],
    is_cooperative: bool,
}

fn padded<const N: usize>(sizes: [usize; N]) -> [usize; 3] {
    std::array::from_fn(|dimension| sizes.get(dimension).copied().unwrap_or(1))
}

impl Grid {
    /// A grid whose group the runtime chooses. A launch refuses one with no dimension, or more than three.
    pub fn new<const N: usize>(items: [usize; N]) -> Self {
        Self {
            items: padded(items),
            group: None,
            dimensions: N,
            round_up: false,
            offset: [0; 3],
            is_cooperative: false,
        }
    }

    /// The work-items of one group. It must divide the grid in each dimension, on every back end, unless the grid is
    /// rounded up.
    #[must_use]
    pub fn group<const N: usize>(self, items: [usize; N]) -> Self {
        let dimensions = if self.dimensions == 0 { 0 } else { self.dimensions.max(N) };
        Self { group: Some(padded(items)), dimensions, ..self }
    }

    /// Lets the runtime add items up to a whole number of groups; the kernel then checks its own bounds.
    #[must_use]
    pub fn round_up(self) -> Self {
        Self { round_up: true, ..self }
    }

    /// The index of the first work-item, which `get_global_id` then counts from. Ranges still start at index 0.
    /// CUDA has no such thing, so there a launch with an offset is `Unsupported`.
    #[must_use]
    pub fn offset<const N: usize>(self, first: [usize; N]) -> Self {
        let dimensions = if self.dimensions == 0 { 0 } else { self.dimensions.max(N) };
        Self { offset: std::array::from_fn(|d| first.get(d).copied().unwrap_or(0)), dimensions, ..self }
    }

    /// Has all groups run at once, so that they may wait for each other. CUDA source or PTX that calls
    /// `this_grid().sync()` is launched so without being told. On OpenCL it is `Unsupported`.
    ///
    /// There may be at most [`Kernel::max_cooperative_groups`](crate::Kernel::max_cooperative_groups).
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    /// The index of the first work-item in each dimension.
    pub fn first_item(&self) -> [usize; 3] {
        self.offset
    }

    /// The work-items in each dimension; 1 in those that are unused. A host kernel sees the grid after rounding.
    pub fn items(&self) -> [usize; 3] {
        self.items
    }

    /// The sizes to launch with, or `None` if the grid is empty. `needs_group` says that the driver cannot choose one.
    #[inline]
    pub(super) fn geometry(&self, limits: &Limits, needs_group: bool, label: Label) -> Result<Option<Geometry>> {
        if !(1..=3).contains(&self.dimensions) {
            let message = format_args!("the grid has {} dimensions, but must have 1 to 3", self.dimensions);
            return Err(refusal(label, ErrorKind::InvalidArgument, message));
        }
        let is_empty = self.items.contains(&0);
        let chooses = !is_empty && (needs_group || self.round_up || limits.required_group.is_some());
        let group =
            self.group.or_else(|| chooses.then(|| weftline_launch::choose_group(limits, self.items, !self.round_up)));
        let mut items = self.items;
        for (items, group) in
            items.iter_mut().zip(group.unwrap_or([1; 3])).filter(|(_, group)| self.round_up && *group > 1)
        {
            let too_many = || {
                refusal(label, ErrorKind::InvalidArgument, format_args!("{items} work-items overflow when rounded up"))
            };
            *items = items.checked_next_multiple_of(group).ok_or_else(too_many)?;
        }
        if !is_empty || group.is_some() {
            weftline_launch::check_sizes(limits, items, group).map_err(|violation| refuse_launch(label, &violation))?;
        }
        let Self { offset, is_cooperative, .. } = *self;
        if offset != [0; 3] {
            weftline_launch::check_offsets(limits, items, offset)
                .map_err(|violation| refuse_launch(label, &violation))?;
        }
        // A required group may have more dimensions than the grid was given.
        let used = (0..3).rfind(|dimension| items[*dimension] > 1).map_or(1, |dimension| dimension + 1);
        let (group, dimensions) = (group.map(|group| group.map(|items| items as u32)), self.dimensions.max(used) as u8);
        Ok((!is_empty).then_some(Geometry { items, group, dimensions, offset, is_cooperative }))
    }

    pub(super) fn from_geometry(geometry: &Geometry) -> Self {
        let group = geometry.group.map(|group| group.map(|items| items as usize));
        let Geometry { items, offset, is_cooperative, .. } = *geometry;
        Self { items, group, dimensions: geometry.dimensions.into(), round_up: false, offset, is_cooperative }
    }
}

#[cold]
pub(super) fn refuse_launch(label: Label, violation: &Violation) -> Error {
    refusal(
        label,
        if violation.concerns_group() { ErrorKind::InvalidGroupSize } else { ErrorKind::InvalidArgument },
        violation,
    )
}

impl From<usize> for Grid {
    fn from(items: usize) -> Self {
        Self::new([items])
    }
}

impl<const N: usize> From<[usize; N]> for Grid {
    fn from(items: [usize; N]) -> Self {
        Self::new(items)
    }
}
