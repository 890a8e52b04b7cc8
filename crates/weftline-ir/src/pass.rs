//! What one launch does: one call of a kernel, or several that are fused.
//!
//! A launch's arguments are its memories, then its values, then its words, then a fault record if it can fault. Shapes
//! always have three dimensions here, planes, rows and columns, and those of a lower rank begin with ones.

use crate::ir::Kernel;
use crate::types::Type;

/// A reduction folds each run of this many items of a row, its *leaf*, by halves: item `i` with `i + 128`, then with
/// `i + 64`, and so on. The leaves' results, in order, are then one row that is folded in the same way.
pub const LEAF: usize = 256;
/// The items of a work-group in [`Form::Tiles`].
pub const TILE_ITEMS: usize = 256;

#[derive(Debug)]
pub struct Pass {
    pub form: Form,
    pub memories: Vec<Memory>,
    pub values: Vec<Type>,
    pub words: usize,
    /// Each starts when all items have finished the one before. Only `OneGroup` and `Host` can have several.
    pub stages: Vec<Repeated<Stage>>,
}

/// How items are shared out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    /// Rows are cut into *segments* of `lanes * each` items, and each of a segment's `lanes` threads takes `each` items,
    /// `lanes` apart. A group takes segments that lie one below the other if `stacked`, and else end to end. If there
    /// are reductions, a segment is a leaf.
    Tiles { lanes: usize, each: usize, stacked: bool },
    /// One work-group does everything. No stage that reduces has more than `capacity` items or [`LEAF`] leaves.
    OneGroup { threads: usize, capacity: usize },
    /// The kernel is written for work-groups, and the grid counts those.
    Groups,
    /// Compiled Rust runs it.
    Host,
}

/// A range of a buffer. One that is written overlaps no other.
#[derive(Debug, Clone)]
pub struct Memory {
    pub name: &'static str,
    pub ty: Type,
    pub written: bool,
}

/// A size or an offset, in elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Word {
    Literal(u32),
    /// The launch's word with this number.
    Given(u32),
}

/// Calls on one grid, which an item runs in turn. What one of them writes, the others use only as their own element.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Stage {
    pub grid: Grid,
    pub calls: Vec<Repeated<Call>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Grid {
    pub rank: usize,
    pub shape: [Word; 3],
    /// What `At` adds to the first of the `rank` dimensions.
    pub origin: Word,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub kernel: &'static Kernel,
    /// One for each parameter.
    pub arguments: Vec<Argument>,
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.kernel, other.kernel) && self.arguments == other.arguments
    }
}

impl Eq for Call {}

impl std::hash::Hash for Call {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (std::ptr::from_ref(self.kernel), &self.arguments).hash(state);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Argument {
    Nothing,
    /// The launch's value with this number.
    Value(usize),
    /// Also a by-value parameter's one element, and a reduction's result.
    Data(View),
    /// A reduction's result for each leaf, row by row.
    Leaves(View),
    Near(Box<Neighbourhood>),
}

/// Elements of a memory. The words that a parameter has no use for are 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct View {
    pub memory: u32,
    pub offset: Word,
    pub shape: [Word; 3],
    /// From plane to plane, and from row to row.
    pub pitch: [Word; 2],
}

/// The array around the items of a `Near` parameter.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Neighbourhood {
    pub shape: [Word; 3],
    /// Where in the array the grid's first item lies.
    pub start: [Word; 3],
    pub edge: Edge,
    /// The dimensions in which wrapped neighbours lie in other memories.
    pub apart: [bool; 3],
    /// A memory, and the wrapping number to add to an index of the array to get one of that memory. The piece's
    /// number has one bit for each dimension that is `apart`, the last lowest, which is set if the neighbour wraps there.
    pub pieces: Vec<(u32, Word)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Edge {
    Nearest,
    /// `repeatedly` if the radius is more than a length.
    Wrap {
        repeatedly: bool,
    },
    /// With the launch's value of this number.
    Padded(usize),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Repeated<T> {
    Once(T),
    Times(usize, Vec<Repeated<T>>),
}

impl<T> Repeated<T> {
    /// Each step as it is written, whatever its repetitions.
    pub fn written(list: &[Self]) -> Vec<&T> {
        let steps = list.iter().flat_map(|step| match step {
            Self::Once(step) => vec![step],
            Self::Times(_, body) => Self::written(body),
        });
        steps.collect()
    }

    /// Each step as often as it runs.
    pub fn for_each<'a>(list: &'a [Self], visitor: &mut impl FnMut(&'a T)) {
        for step in list {
            match step {
                Self::Once(step) => visitor(step),
                Self::Times(count, body) => (0..*count).for_each(|_| Self::for_each(body, visitor)),
            }
        }
    }
}

impl Pass {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        Repeated::written(&self.stages).into_iter().flat_map(|stage| Repeated::written(&stage.calls))
    }

    /// Whether it ends soon whatever its memories hold.
    pub fn ends_on_any_data(&self) -> bool {
        self.calls().all(|call| {
            let is_given = |parameter: &usize| matches!(call.arguments[*parameter], Argument::Value(_));
            call.kernel.loop_inputs.as_ref().is_some_and(|inputs| inputs.iter().all(is_given))
        })
    }
}
