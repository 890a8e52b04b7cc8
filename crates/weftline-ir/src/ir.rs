//! A kernel after lowering: one typed function with structured control flow, whose every check is explicit.

use std::fmt;

use crate::syntax::{Operator, Piece};
use crate::types::{Scalar, Type};

/// An item's own element is kept in registers up to this size, and is used in place above it.
const LARGEST_LOADED_ELEMENT: usize = 64;

#[derive(Debug)]
pub struct Kernel {
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    /// Where it can fault.
    pub sites: Vec<Site>,
    /// Roughly how many operations an item takes.
    pub cost: u64,
    /// The by-value parameters that the lengths of its loops depend on. `None` if they may depend on data.
    pub loop_inputs: Option<Vec<usize>>,
    pub has_loops: bool,
    pub prints: bool,
    /// Of an item's arrays and structs that are too large to stay in registers.
    pub stack_bytes: usize,
    pub(crate) variables: Vec<Variable>,
    /// Pointers to the group's memory, which the caller of the function provides.
    pub(crate) group_memory: Vec<VariableId>,
    pub(crate) constants: Vec<Vec<u8>>,
    /// Variables that are checked as an index, and then used for that one access alone.
    pub(crate) indices: Vec<VariableId>,
    /// The counters of loops that take no more rounds than some slice has elements.
    pub(crate) slice_counters: Vec<VariableId>,
    pub(crate) body: Vec<Statement>,
}

impl Kernel {
    /// The items of its work-group, if it is written for one.
    pub fn group_items(&self) -> Option<usize> {
        self.parameters.iter().find_map(|it| if let Kind::Group { items } = it.kind { Some(items) } else { None })
    }
}

#[derive(Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    /// Of its value or its elements.
    pub ty: Type,
    /// Whether the kernel overwrites all of it without reading it.
    pub discards: bool,
    /// What the function takes for it: a value or a pointer, then any lengths, then any pitches.
    pub(crate) variables: Vec<VariableId>,
}

impl Parameter {
    pub(crate) fn is_used_in_place(&self) -> bool {
        self.ty.size() > LARGEST_LOADED_ELEMENT
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Value,
    Own { writes: bool },
    Slice,
    Atomics,
    Table { rank: usize },
    Near { rank: usize, radius: usize },
    At { rank: usize },
    Reduce(Reduction),
    Group { items: usize },
    Tile { rows: usize, columns: usize },
    Row,
}

impl Kind {
    pub fn writes(self) -> bool {
        matches!(self, Self::Own { writes: true } | Self::Atomics | Self::Reduce(_) | Self::Tile { .. } | Self::Row)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Min,
    Max,
}

impl Reduction {
    /// The bits of the value that changes no result.
    pub fn identity(self, of: Scalar) -> u64 {
        let infinity = if self == Self::Min { f64::INFINITY } else { f64::NEG_INFINITY };
        match (self, of) {
            (Self::Sum, _) => 0,
            (_, Scalar::F32) => (infinity as f32).to_bits().into(),
            (_, Scalar::F64) => infinity.to_bits(),
            (Self::Min, _) => of.limits().1 as u64,
            (Self::Max, _) => of.limits().0 as u64,
        }
    }

    pub(crate) fn apply(self, a: Expr, b: Expr) -> Expr {
        match self {
            Self::Sum => Expr::binary(Operator::Add, a, b),
            Self::Min => Expr::intrinsic(Intrinsic::Min, a.scalar(), [a, b]),
            Self::Max => Expr::intrinsic(Intrinsic::Max, a.scalar(), [a, b]),
        }
    }
}

/// A place in the source where a kernel can fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Site {
    pub file: &'static str,
    pub line: u32,
    pub check: Check,
}

/// What failed. A fault comes with two values, which each variant names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// The index and the length.
    Index,
    /// The range's end and the length.
    RangeEnd,
    /// The range's start and end.
    RangeOrder,
    /// The offset and the radius.
    Offset,
    DivisionByZero,
    DivisionOverflow,
    Message(&'static str),
}

impl Site {
    /// The same words on every device.
    pub fn explain(&self, [a, b]: [u64; 2]) -> impl fmt::Display + use<> {
        let what = match self.check {
            Check::Index => format!("the index is {a}, but the length is {b}"),
            Check::RangeEnd => format!("the range ends at {a}, but the length is {b}"),
            Check::RangeOrder => format!("the range starts at {a}, but ends at {b}"),
            Check::Offset => format!("the offset is {}, but the radius is {b}", a as i64),
            Check::DivisionByZero => "division by zero".into(),
            Check::DivisionOverflow => "division of the least integer by -1".into(),
            Check::Message(message) => message.into(),
        };
        format!("{}:{}: {what}", self.file, self.line)
    }
}

pub(crate) type VariableId = usize;
pub(crate) type LabelId = usize;

#[derive(Debug, Clone)]
pub(crate) struct Variable {
    pub name: &'static str,
    /// Of its value, or of what it points to.
    pub ty: Type,
    pub pointer: Option<Access>,
    /// For a `let` without a value, since only rustc knows that it is assigned before it is read.
    pub starts_as_zero: bool,
}

/// Where something lies, and what may be done with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Access {
    pub space: Space,
    pub writable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Private,
    Group,
    Global,
    /// Global memory that only atomic operations may touch.
    Atomic,
    Constant,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Place {
    pub root: Root,
    pub path: Vec<Step>,
    pub ty: Type,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Root {
    Variable(VariableId),
    /// `*pointer`
    Pointee(VariableId),
    /// `pointer[index]`
    Element(VariableId, Box<Expr>),
    /// One of the kernel's constants, seen as this type.
    Constant(usize, Type),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    Field(usize),
    Index(Expr),
}

/// It has no effect, and cannot fault.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Expr {
    Literal(Scalar, u64),
    Load(Place),
    /// Only assigned to pointers.
    Address(Place),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    /// The result's type comes first.
    Binary(Scalar, Operator, Box<[Expr; 2]>),
    Select(Scalar, Box<[Expr; 3]>),
    Cast(Scalar, Box<Expr>),
    Intrinsic(Scalar, Intrinsic, Vec<Expr>),
    /// The element of a `Near` parameter at these offsets.
    Neighbour(Type, usize, Vec<Expr>),
    /// The item's number in its group.
    Item,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intrinsic {
    /// A function of floats, by its name in C.
    Math(&'static str),
    Min,
    Max,
    /// The same bits as another type.
    Reinterpret,
    CountOnes,
    LeadingZeros,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AtomicOperation {
    Load,
    Swap,
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    CompareAndSwap,
}

#[derive(Debug)]
pub(crate) enum Statement {
    Assign(Place, Expr),
    If(Expr, Vec<Statement>, Vec<Statement>),
    Block(LabelId, Vec<Statement>),
    Loop(LabelId, Vec<Statement>),
    /// Counts up to `end`, which the body does not change. `trips` is an estimate.
    For {
        label: LabelId,
        counter: VariableId,
        start: Expr,
        end: Expr,
        trips: u64,
        body: Vec<Statement>,
    },
    Break(LabelId),
    Continue(LabelId),
    /// Notes a fault. What follows leaves the item or its phase.
    Report(usize, [Expr; 2]),
    /// Ends the item after a fault.
    Abandon,
    Atomic {
        old: VariableId,
        operation: AtomicOperation,
        place: Place,
        operands: Vec<Expr>,
    },
    Print(&'static [Piece], Vec<Expr>),
    /// Waits for the group. If the variable is true in any item, all of them abandon their work.
    Barrier(Option<VariableId>),
    /// A barrier that is needed only if the kernel reads group memory outside its phases.
    BarrierForReaders,
}

impl Place {
    pub fn variable(&self) -> Option<VariableId> {
        match self.root {
            Root::Variable(id) | Root::Pointee(id) | Root::Element(id, _) => Some(id),
            Root::Constant(..) => None,
        }
    }

    /// Whether `other` is this place, or is written as a part of it.
    pub fn holds(&self, other: &Self) -> bool {
        self.root == other.root && other.path.starts_with(&self.path)
    }

    pub fn then(mut self, step: Step, ty: Type) -> Self {
        self.path.push(step);
        Self { ty, ..self }
    }

    pub fn indices(&self) -> impl Iterator<Item = &Expr> {
        let first = if let Root::Element(_, index) = &self.root { Some(&**index) } else { None };
        let steps = self.path.iter().filter_map(|step| if let Step::Index(index) = step { Some(index) } else { None });
        first.into_iter().chain(steps)
    }
}

impl Expr {
    pub fn integer(of: Scalar, value: i128) -> Self {
        Self::Literal(of, of.unsigned().integer(value as u64) as u64)
    }

    pub fn size(value: usize) -> Self {
        Self::Literal(Scalar::U64, value as u64)
    }

    pub fn boolean(value: bool) -> Self {
        Self::Literal(Scalar::Bool, value.into())
    }

    pub fn binary(operator: Operator, a: Self, b: Self) -> Self {
        match (operator, &a, &b) {
            (Operator::Add, Self::Literal(of, 0), _) if of.is_integer() => b,
            (Operator::Add | Operator::Sub, _, Self::Literal(of, 0)) if of.is_integer() => a,
            _ => Self::Binary(if operator.compares() { Scalar::Bool } else { a.scalar() }, operator, Box::new([a, b])),
        }
    }

    pub fn select(condition: Self, yes: Self, no: Self) -> Self {
        Self::Select(yes.scalar(), Box::new([condition, yes, no]))
    }

    pub fn intrinsic(which: Intrinsic, result: Scalar, operands: impl Into<Vec<Self>>) -> Self {
        Self::Intrinsic(result, which, operands.into())
    }

    pub fn cast(self, to: Scalar) -> Self {
        match self {
            _ if self.scalar() == to => self,
            Self::Literal(from, bits) if !from.is_float() && to.is_integer() => Self::integer(to, from.integer(bits)),
            // So that `T::from_f64(0.5)` needs no `f64` on the device.
            Self::Literal(Scalar::F64, bits) if to == Scalar::F32 => {
                Self::Literal(to, (f64::from_bits(bits) as f32).to_bits().into())
            }
            _ => Self::Cast(to, Box::new(self)),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Not(inner) => *inner,
            Self::Literal(Scalar::Bool, value) => Self::boolean(value == 0),
            _ => Self::Not(Box::new(self)),
        }
    }

    pub fn ty(&self) -> Type {
        match self {
            Self::Load(place) | Self::Address(place) => place.ty.clone(),
            Self::Neighbour(ty, ..) => ty.clone(),
            Self::Negate(inner) | Self::Not(inner) => inner.ty(),
            Self::Item => Scalar::U64.into(),
            Self::Literal(of, _)
            | Self::Binary(of, ..)
            | Self::Select(of, _)
            | Self::Cast(of, _)
            | Self::Intrinsic(of, ..) => (*of).into(),
        }
    }

    /// Lowering has checked that it is one.
    pub fn scalar(&self) -> Scalar {
        self.ty().scalar().expect("an operand is a scalar")
    }

    pub fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Literal(..) | Self::Item => Vec::new(),
            Self::Load(place) | Self::Address(place) => place.indices().collect(),
            Self::Negate(inner) | Self::Not(inner) | Self::Cast(_, inner) => vec![inner],
            Self::Binary(_, _, operands) => operands.iter().collect(),
            Self::Select(_, operands) => operands.iter().collect(),
            Self::Intrinsic(_, _, operands) | Self::Neighbour(_, _, operands) => operands.iter().collect(),
        }
    }

    /// Itself and all that is in it.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        self.operands().into_iter().for_each(|operand| operand.visit(visitor));
    }
}

impl Statement {
    /// What it evaluates itself, apart from its blocks.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Assign(place, value) => place.indices().chain([value]).collect(),
            Self::If(condition, ..) => vec![condition],
            Self::For { start, end, .. } => vec![start, end],
            Self::Report(_, values) => values.iter().collect(),
            Self::Atomic { place, operands, .. } => place.indices().chain(operands).collect(),
            Self::Print(_, values) => values.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn blocks(&self) -> Vec<&[Statement]> {
        match self {
            Self::If(_, yes, no) => vec![yes, no],
            Self::Block(_, body) | Self::Loop(_, body) | Self::For { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }
}

/// Every statement, at any depth.
pub(crate) fn visit<'a>(block: &'a [Statement], visitor: &mut impl FnMut(&'a Statement)) {
    for statement in block {
        visitor(statement);
        statement.blocks().into_iter().for_each(|block| visit(block, visitor));
    }
}
