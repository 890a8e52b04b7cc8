//! A function as the macro saw it. Names are resolved to numbers, and nothing has a type yet.
//!
//! Where a type, a constant's value or a callee is needed, the syntax has the number of a *probe*: a marker in the
//! function's Rust code, whose type rustc has inferred.

use crate::types::Type;

/// One instance of a function: its syntax, and what its probes found.
pub struct Instance {
    pub function: &'static Function,
    pub probes: Vec<Probe>,
}

pub enum Probe {
    /// Also the result of a built-in function.
    Type(Type),
    /// With its bytes.
    Constant(Type, Vec<u8>),
    Callee(fn() -> Instance),
}

pub struct Function {
    pub name: &'static str,
    pub file: &'static str,
    /// Whether its faults are reported at the line that calls it.
    pub is_built_in: bool,
    pub parameters: &'static [(Pattern, Coercion)],
    /// A block whose label is the target of `return`.
    pub body: Expr,
}

/// What a declared type says of the references that Rust adds or removes to reach it.
#[derive(Clone, Copy)]
pub enum Coercion {
    None,
    /// A method's `self`.
    Value,
    Reference {
        mutable: bool,
    },
    Slice {
        mutable: bool,
    },
}

pub type Line = u32;
pub type ProbeIndex = usize;
pub type Label = usize;
type Child = &'static Expr;

pub enum Expr {
    /// A number's digits, in decimal.
    Literal(ProbeIndex, &'static str),
    /// The same in a pattern, where it has the type of what it is compared with.
    Untyped(&'static str),
    Bool(bool),
    Constant(ProbeIndex),
    Local(usize),
    Tuple(&'static [Expr]),
    Array(ProbeIndex, &'static [Expr]),
    Repeat(ProbeIndex, Child),
    Struct {
        ty: ProbeIndex,
        fields: &'static [(&'static str, Expr)],
        rest: Option<Child>,
    },
    Field(Child, &'static str),
    Index(Child, Child, Line),
    Subslice(Child, Range, Line),
    Contains(Range, Child),
    Deref(Child),
    Reference {
        mutable: bool,
        of: Child,
    },
    Negate(Child),
    Not(Child),
    Binary(Operator, Child, Child, Line),
    And(Child, Child),
    Or(Child, Child),
    Cast(ProbeIndex, Child),
    Assign(Child, Child),
    Update(Operator, Child, Child, Line),
    Swap(Child, Child),
    /// A method's receiver is its first argument.
    Call {
        callee: ProbeIndex,
        name: &'static str,
        is_method: bool,
        arguments: &'static [Expr],
        line: Line,
    },
    /// Only as the argument of a group's method. Its label is the target of `return`.
    Closure(Label, &'static [Pattern], Child),
    Let(Pattern, Coercion, Option<Child>),
    /// Its value is that of the last expression.
    Block(Option<Label>, &'static [Expr]),
    If(Child, Child, Child),
    Match(Child, &'static [Arm]),
    Loop(Label, Child),
    While(Label, Child, Child),
    For(Label, Pattern, &'static Iterator, Child),
    Break(Label, Child),
    Continue(Label),
    Fail(&'static str, Line),
    Print(&'static [Piece], &'static [Expr]),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    BitAnd,
    BitOr,
    BitXor,
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Operator {
    pub(crate) fn compares(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}

pub struct Range {
    pub start: Option<Child>,
    pub end: Option<Child>,
    pub inclusive: bool,
}

pub struct Arm {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub body: Expr,
}

pub enum Pattern {
    Ignore,
    /// `local` is the number by which expressions refer to it.
    Bind {
        local: usize,
        name: &'static str,
        mutable: bool,
        also: Option<&'static Pattern>,
    },
    /// A tuple's or an array's: those before a `..`, and those after it.
    Sequence(&'static [Pattern], &'static [Pattern]),
    Struct(&'static [(&'static str, Pattern)]),
    Reference(&'static Pattern),
    Equal(Child),
    Within(Range),
    /// None of them binds a name.
    Any(&'static [Pattern]),
}

pub enum Iterator {
    Range(Range),
    /// `iter`, `iter_mut`, or with `None` whatever `for` makes of the value.
    Elements(Child, Option<bool>),
    Rev(&'static Iterator),
    StepBy(&'static Iterator, Child, Line),
    Take(&'static Iterator, Child),
    Skip(&'static Iterator, Child),
    Zip(&'static Iterator, &'static Iterator),
    Enumerate(&'static Iterator),
    Copied(&'static Iterator),
}

/// Part of what `println!` writes.
#[derive(Debug, Clone, Copy)]
pub enum Piece {
    Text(&'static str),
    /// `style` is `x`, `e` or a space.
    Value {
        argument: usize,
        precision: Option<u8>,
        style: char,
    },
}
