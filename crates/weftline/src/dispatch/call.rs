//! A checked call of a kernel, or a part of one.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use weftline_ir::pass::LEAF;
use weftline_ir::{Kernel, Kind, Parameter};

use super::window::Halo;
use super::{Instance, Window};
use crate::engine::ParamCell;
use crate::exec::Label;
use crate::plan::Mode;

/// A value, as a device sees it.
pub(crate) type Bytes = SmallVec<[u8; 16]>;
pub(crate) type Arguments = SmallVec<[Given; 5]>;

#[derive(Clone)]
pub(crate) enum Given {
    Nothing,
    /// With the `Param` that it was read from, if any.
    Value(Bytes, Option<Arc<ParamCell>>),
    Data(Window),
    /// Data for a `Near`, with something else than the nearest element beyond its edge.
    Bounded(Window, Box<Boundary>),
    /// In place of a reduction's result, room for that of each leaf.
    Leaves(Window),
}

#[derive(Clone)]
pub(crate) enum Boundary {
    Wrapping,
    Padded(Bytes),
}

impl Given {
    #[inline]
    pub(super) fn window(&self) -> Option<&Window> {
        match self {
            Self::Data(window) | Self::Bounded(window, _) | Self::Leaves(window) => Some(window),
            Self::Nothing | Self::Value(..) => None,
        }
    }

    pub(super) fn boundary(&self) -> Option<&Boundary> {
        if let Self::Bounded(_, boundary) = self { Some(boundary) } else { None }
    }

    pub(super) fn halo(&self, window: &Window, radius: usize) -> Halo {
        window.halo(radius, matches!(self.boundary(), Some(Boundary::Wrapping)))
    }
}

#[derive(Clone)]
pub(crate) struct Call {
    pub(super) instance: &'static Instance,
    pub(super) kernel: &'static Kernel,
    pub(super) arguments: Arguments,
    pub(super) rank: usize,
    pub(super) grid: [usize; 3],
    /// Where its first dimension starts, in the grid of the call that it was cut from.
    pub(super) origin: usize,
    pub(super) device: usize,
    pub(super) label: Label,
}

#[inline]
pub(super) fn mode(parameter: &Parameter) -> Mode {
    match (parameter.kind.writes(), parameter.discards) {
        (false, _) => Mode::Read,
        (true, false) => Mode::ReadWrite,
        (true, true) => Mode::Discard,
    }
}

impl Call {
    #[inline]
    pub fn device(&self) -> usize {
        self.device
    }

    #[inline]
    pub fn label(&self) -> Label {
        self.label
    }

    #[inline]
    pub(super) fn parameters(&self) -> impl Iterator<Item = (&'static Parameter, &Given)> + Clone {
        self.kernel.parameters.iter().zip(&self.arguments)
    }

    #[inline]
    pub(super) fn items(&self) -> usize {
        if self.grid.contains(&0) { 0 } else { self.grid.iter().product() }
    }

    #[inline]
    pub(super) fn leaves(&self) -> usize {
        self.grid[0] * self.grid[1] * self.grid[2].div_ceil(LEAF)
    }

    /// The length of the dimension along which it is cut.
    pub(super) fn height(&self) -> usize {
        self.grid[3 - self.rank]
    }

    /// Every box that it touches. A `Near` may have several.
    #[inline]
    pub(super) fn for_each_use(&self, mut visit: impl FnMut(&'static Parameter, &Window)) {
        for (parameter, given) in self.parameters() {
            match (parameter.kind, given.window()) {
                (Kind::Near { radius, .. }, Some(window)) => {
                    given.halo(window, radius).pieces.iter().for_each(|piece| visit(parameter, piece));
                }
                (_, Some(window)) => visit(parameter, window),
                (_, None) => {}
            }
        }
    }

    /// The bytes that its device must hold at once. Those that several arguments share count once.
    pub(super) fn footprint(&self) -> usize {
        let mut hulls = SmallVec::<[_; 8]>::new();
        self.for_each_use(|_, window| hulls.push((window.buffer.id, window.bytes().hull())));
        hulls.sort_unstable_by_key(|(buffer, hull)| (*buffer, hull.start));
        let (mut bytes, mut reached) = (0usize, None);
        for (buffer, hull) in hulls {
            let counted = reached.filter(|(last, _)| *last == buffer).map_or(0, |(_, end)| end);
            bytes = bytes.saturating_add((hull.start.max(counted)..hull.end).len());
            reached = Some((buffer, hull.end.max(counted)));
        }
        bytes
    }

    /// The items with these indices in its first dimension. Its reductions give leaves, and it is cut between two.
    pub(super) fn part(&self, range: Range<usize>, device: usize) -> Self {
        let mut part = Self { origin: self.origin + range.start, device, ..self.clone() };
        part.grid[3 - self.rank] = range.len();
        let scaled = |factor: usize| range.start * factor..range.end * factor;
        for (parameter, given) in self.kernel.parameters.iter().zip(&mut part.arguments) {
            let (Given::Data(window) | Given::Bounded(window, _) | Given::Leaves(window)) = given else { continue };
            *window = window.narrowed(&match parameter.kind {
                Kind::Own { .. } | Kind::Near { .. } | Kind::Row => range.clone(),
                Kind::Tile { rows, .. } => scaled(rows),
                Kind::Reduce(_) if self.rank == 1 => range.start / LEAF..range.end.div_ceil(LEAF),
                Kind::Reduce(_) => scaled(self.leaves() / self.height()),
                _ => continue,
            });
        }
        part
    }
}
