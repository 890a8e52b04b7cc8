//! A call's arguments in the terms of a pass, and as the bytes and ranges of a task.

use std::sync::Arc;

use smallvec::SmallVec;
use weftline_ir::pass::{Argument, Edge, Grid, Neighbourhood, View, Word};
use weftline_ir::{Kind, Parameter};

use super::build::Built;
use super::{Boundary, Call, Given, Window, refusal};
use crate::backend::{self, Geometry, Launch, Work};
use crate::engine::{Engine, ParamCell, Size, Task};
use crate::error::{ErrorKind, Result};
use crate::exec::Tally;
use crate::plan::{Mode, Strided};

const UNUSED: Word = Word::Literal(0);

/// Gives each of a launch's arguments its place.
pub(super) trait Slots {
    /// The memory that holds a window, and the offset in it of the window's first element.
    fn memory(&mut self, parameter: &'static Parameter, window: &Window) -> (u32, usize);
    fn value(&mut self, parameter: &'static Parameter, bytes: &[u8], cell: Option<&Arc<ParamCell>>) -> usize;
    fn offset(&mut self, offset: usize) -> Word;
    /// A length or a pitch.
    fn size(&mut self, size: usize) -> Word;
    /// Where a grid starts in an array or in a larger grid.
    #[inline]
    fn position(&mut self, position: usize) -> Word {
        self.size(position)
    }
}

/// The last `rank` of `values`, and `filler` before them.
#[inline]
fn sizes<const N: usize>(slots: &mut impl Slots, values: [usize; N], rank: usize, filler: Word) -> [Word; N] {
    let mut words = [filler; N];
    (N.saturating_sub(rank)..N).for_each(|index| words[index] = slots.size(values[index]));
    words
}

/// `has_position` says whether any of the grid's calls takes an `At`.
#[inline]
pub(super) fn grid(slots: &mut impl Slots, call: &Call, has_position: bool) -> Grid {
    let shape = sizes(slots, call.grid, call.rank, Word::Literal(1));
    Grid { rank: call.rank, shape, origin: if has_position { slots.position(call.origin) } else { UNUSED } }
}

#[inline]
pub(super) fn has_position(call: &Call) -> bool {
    call.kernel.parameters.iter().any(|parameter| matches!(parameter.kind, Kind::At { .. }))
}

#[inline]
pub(super) fn argument(slots: &mut impl Slots, parameter: &'static Parameter, given: &Given) -> Argument {
    let window = match given {
        Given::Nothing => return Argument::Nothing,
        Given::Value(bytes, cell) => return Argument::Value(slots.value(parameter, bytes, cell.as_ref())),
        Given::Data(window) | Given::Bounded(window, _) | Given::Leaves(window) => window,
    };
    let (shape, pitches) = match parameter.kind {
        Kind::Near { radius, .. } => {
            return Argument::Near(Box::new(neighbourhood(slots, parameter, given, window, radius)));
        }
        Kind::Own { .. } => ([UNUSED; 3], window.rank - 1),
        Kind::Slice | Kind::Atomics => ([UNUSED, UNUSED, slots.size(window.len())], 0),
        Kind::Table { .. } | Kind::Tile { .. } | Kind::Row => {
            (sizes(slots, window.extent(), window.rank, UNUSED), window.rank - 1)
        }
        _ => ([UNUSED; 3], 0),
    };
    let (memory, offset) = slots.memory(parameter, window);
    let offset = if offset == 0 { UNUSED } else { slots.offset(offset) };
    let view = View { memory, offset, shape, pitch: sizes(slots, window.pitch(), pitches, UNUSED) };
    if let Given::Leaves(_) = given { Argument::Leaves(view) } else { Argument::Data(view) }
}

fn neighbourhood(
    slots: &mut impl Slots,
    parameter: &'static Parameter,
    given: &Given,
    window: &Window,
    radius: usize,
) -> Neighbourhood {
    let halo = given.halo(window, radius);
    let pieces = halo.pieces.iter().map(|piece| {
        let (memory, offset) = slots.memory(parameter, piece);
        (memory, slots.offset(offset.wrapping_sub(piece.first())))
    });
    Neighbourhood {
        pieces: pieces.collect(),
        apart: halo.apart,
        shape: sizes(slots, window.shape, window.rank, Word::Literal(1)),
        start: std::array::from_fn(
            |axis| if axis + window.rank < 3 { UNUSED } else { slots.position(window.start[axis]) },
        ),
        edge: match given.boundary() {
            None => Edge::Nearest,
            Some(Boundary::Wrapping) => {
                Edge::Wrap { repeatedly: window.shape[3 - window.rank..].iter().any(|len| *len < radius) }
            }
            Some(Boundary::Padded(bytes)) => Edge::Padded(slots.value(parameter, bytes, None)),
        },
    }
}

/// A task whose arguments are being added.
pub(super) struct Draft<'a> {
    pub task: &'a mut Task,
    values: SmallVec<[u8; 32]>,
    value_sizes: SmallVec<[u32; 8]>,
    pub words: SmallVec<[u64; 12]>,
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn new(task: &'a mut Task) -> Self {
        Self { task, values: SmallVec::new(), value_sizes: SmallVec::new(), words: SmallVec::new() }
    }

    #[inline]
    pub fn add_memory(&mut self, window: &Window, bytes: Strided, mode: Mode) -> u32 {
        let (buffer, memory) = (window.buffer.clone(), window.buffer.engine.devices[self.task.device].memory);
        match bytes.extent {
            [len, 1, 1] => self.task.add_span(buffer, memory, bytes.start..bytes.start + len, mode),
            _ => self.task.add_strided(buffer, memory, bytes, mode),
        }
        self.task.spans.len() as u32 - 1
    }

    #[inline]
    pub fn add_value(&mut self, bytes: &[u8], cell: Option<&Arc<ParamCell>>) -> usize {
        self.task.params.extend(cell.map(|cell| (self.values.len()..self.values.len() + bytes.len(), cell.clone())));
        self.values.extend_from_slice(bytes);
        self.value_sizes.push(bytes.len() as u32);
        self.value_sizes.len() - 1
    }

    #[inline]
    pub fn add_word(&mut self, word: usize) -> Word {
        self.words.push(word as u64);
        Word::Given(self.words.len() as u32 - 1)
    }

    /// Makes the task a launch of so many work-groups.
    #[inline]
    pub fn finish(mut self, engine: &Engine, built: Built, groups: usize) -> Result<()> {
        let (device, label, Built { function, threads }) = (&engine.devices[self.task.device], self.task.label, built);
        if let Some(buffer) = self.task.buffers.iter().find(|buffer| buffer.bytes() > device.max_buffer) {
            let (size, selector, limit) = (Size(buffer.bytes()), &device.selector, Size(device.max_buffer));
            let message = format_args!(
                "{buffer} has {size}, but {selector} shares only buffers of up to {limit}; turn `zero_copy` off"
            );
            return Err(refusal(label, ErrorKind::OutOfMemory, message));
        }
        let items = [groups * threads.unwrap_or(1), 1, 1];
        weftline_launch::check_sizes(&function.limits, items, threads.map(|threads| [threads, 1, 1]))
            .map_err(|violation| refusal(label, ErrorKind::Unsupported, violation))?;

        // Pushing takes a third of the instructions that `extend` does for so few.
        let mut list = SmallVec::new();
        self.task.spans.iter().for_each(|_| list.push(backend::Argument::Range));
        self.value_sizes.iter().for_each(|size| list.push(backend::Argument::Value(*size)));
        self.words.iter().for_each(|_| list.push(backend::Argument::Value(8)));
        function.explain_fault.iter().for_each(|_| list.push(backend::Argument::Fault));
        self.values.extend_from_slice(bytemuck::cast_slice(&self.words));
        let geometry = Geometry::new(items, threads.map(|threads| [threads as u32, 1, 1]), 1);
        self.task.work =
            Work::Launch(Launch { function, geometry, arguments: backend::Arguments { list, values: self.values } });
        self.task.tally = Tally::Launches(1);
        Ok(())
    }
}
