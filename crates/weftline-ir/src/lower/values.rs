//! Values and where they are kept, while lowering. Only data reaches the IR: tuples are taken apart, and a reference is
//! the place that it refers to. It becomes a pointer only where it may refer to one of several.

use super::facts::{Facts, Origin};
use super::{Lowering, Result};
use crate::ir::{Access, Expr, Place, Root, Space, Statement, Step, VariableId};
use crate::types::{Scalar, Type};

#[derive(Debug, Clone)]
pub(super) enum Value {
    /// An array or a struct is always a `Load` or a `Neighbour`.
    Data(Expr),
    Tuple(Vec<Value>),
    /// Every index in it is fixed.
    Reference {
        to: Box<Location>,
        mutable: bool,
    },
    Handle(Handle),
    /// Of code that does not come to an end.
    Never,
}

/// One of the language's own types.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Handle {
    Parameter(usize),
    /// A pointer to an array in group memory.
    Shared(VariableId),
    /// An item's share of this many elements.
    Private(VariableId, usize),
}

#[derive(Debug, Clone)]
pub(super) enum Location {
    Data(Place),
    Slice(Slice),
    Tuple(Vec<Location>),
    /// Holds a reference or a handle that never changes.
    Fixed(Value),
    /// Holds a reference to data.
    Pointer {
        pointer: VariableId,
        mutable: bool,
    },
    /// Holds a reference to a slice.
    Span {
        pointer: VariableId,
        len: Place,
        mutable: bool,
    },
    /// Holds a shared reference to a scalar, as a copy of it, so that it may refer to any kind of memory.
    Copy(Place),
    /// Declared, and not yet assigned.
    Unset(&'static str),
}

#[derive(Debug, Clone)]
pub(super) struct Slice {
    pub base: Base,
    pub start: Expr,
    pub len: Expr,
}

#[derive(Debug, Clone)]
pub(super) enum Base {
    Pointer(VariableId),
    Array(Place, Type),
}

impl Value {
    pub const UNIT: Self = Self::Tuple(Vec::new());

    pub fn reference(to: Location, mutable: bool) -> Self {
        Self::Reference { to: Box::new(to), mutable }
    }
}

impl Location {
    pub fn as_slice(&self) -> Option<Slice> {
        match self {
            Self::Slice(slice) => Some(slice.clone()),
            Self::Data(place @ Place { ty: Type::Array(element, len), .. }) => {
                let base = Base::Array(place.clone(), (**element).clone());
                Some(Slice { base, start: Expr::size(0), len: Expr::size(*len) })
            }
            _ => None,
        }
    }

    /// The fields of a tuple or a struct.
    pub fn fields(&self) -> Option<Vec<Self>> {
        match self {
            Self::Tuple(fields) => Some(fields.clone()),
            Self::Data(place @ Place { ty: Type::Struct(of), .. }) => {
                let field = |index: usize| place.clone().then(Step::Field(index), of.fields[index].ty.clone());
                Some((0..of.fields.len()).map(field).map(Self::Data).collect())
            }
            _ => None,
        }
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        let index = match self {
            Self::Data(Place { ty: Type::Struct(of), .. }) => of.fields.iter().position(|field| field.name == name)?,
            _ => name.parse().ok()?,
        };
        self.fields()?.into_iter().nth(index)
    }

    pub fn holds_reference(&self) -> bool {
        matches!(self, Self::Fixed(Value::Reference { .. }) | Self::Pointer { .. } | Self::Span { .. } | Self::Copy(_))
    }
}

impl Lowering {
    pub(super) fn access_of(&self, place: &Place) -> Access {
        let access = match place.root {
            Root::Variable(id) => Access { space: Space::Private, writable: !self.facts.contains_key(&id) },
            Root::Pointee(id) | Root::Element(id, _) => self.variables[id].pointer.expect("only pointers are followed"),
            Root::Constant(..) => Access { space: Space::Constant, writable: false },
        };
        Access { writable: access.writable && !self.is_isolated_from(place), ..access }
    }

    /// `index` is fixed, and has been checked.
    pub(super) fn element_of(&self, slice: &Slice, index: Expr) -> Place {
        let index = Expr::binary(crate::syntax::Operator::Add, slice.start.clone(), index);
        match &slice.base {
            Base::Pointer(pointer) => self.element(*pointer, index),
            Base::Array(array, element) => array.clone().then(Step::Index(index), element.clone()),
        }
    }

    pub(super) fn read(&mut self, from: &Location) -> Result<Value> {
        Ok(match from {
            Location::Data(place) if self.access_of(place).space != Space::Atomic => {
                Value::Data(Expr::Load(place.clone()))
            }
            Location::Tuple(fields) => {
                Value::Tuple(fields.iter().map(|field| self.read(field)).collect::<Result<_>>()?)
            }
            Location::Fixed(value) => value.clone(),
            // Each is copied, since the variable may change while the value is in use.
            Location::Pointer { pointer, mutable } => {
                let copy = self.point_to(self.variables[*pointer].name, self.pointee(*pointer));
                Value::reference(Location::Data(self.pointee(copy)), *mutable)
            }
            Location::Span { pointer, len, mutable } => {
                let base = Base::Pointer(self.point_to(self.variables[*pointer].name, self.pointee(*pointer)));
                let len = self.length(Expr::Load(len.clone()))?;
                Value::reference(Location::Slice(Slice { base, start: Expr::size(0), len }), *mutable)
            }
            Location::Copy(place) => {
                Value::reference(Location::Data(self.define("copy", Expr::Load(place.clone()))?), false)
            }
            Location::Data(_) | Location::Slice(_) | Location::Unset(_) => return self.mismatch("data"),
        })
    }

    pub(super) fn point_to(&mut self, name: &'static str, place: Place) -> VariableId {
        let pointer = self.new_pointer(name, place.ty.clone(), self.access_of(&place));
        self.body.push(Statement::Assign(self.place_of(pointer), Expr::Address(place)));
        pointer
    }

    /// Fixes a number that is at most the length of some slice.
    pub(super) fn length(&mut self, len: Expr) -> Result<Expr> {
        let facts = self.facts_of(&len);
        if let Some((least, _)) = facts.range.filter(|(least, greatest)| least == greatest) {
            return Ok(Expr::integer(Scalar::U64, least));
        }
        let place = self.define("len", len)?;
        if facts.origin == Origin::Data {
            self.facts.insert(self.variables.len() - 1, Facts { origin: Origin::Length, ..facts });
        }
        Ok(Expr::Load(place))
    }

    pub(super) fn assign(&mut self, place: &Place, value: Expr) -> Result<()> {
        let access = self.access_of(place);
        if place.ty != value.ty() || !access.writable || access.space == Space::Atomic {
            return self.mismatch("the target of this assignment");
        }
        if self.group.is_between_phases() && access.space != Space::Private {
            return self.reject("a group's memory can be written only inside `each`");
        }
        self.stores += 1;
        self.body.push(Statement::Assign(place.clone(), value));
        Ok(())
    }

    pub(super) fn store(&mut self, to: &Location, value: Value) -> Result<()> {
        match (to, value) {
            (_, Value::Never) => Ok(()),
            (Location::Data(place), Value::Data(value)) => self.assign(place, value),
            (Location::Data(_) | Location::Tuple(_), value @ (Value::Tuple(_) | Value::Data(_))) => {
                // All is read before any is written, as in `pair = (pair.1, pair.0)`.
                let copy = self.keep("field", value)?;
                let fields = to.fields().zip(copy.fields()).filter(|(to, from)| to.len() == from.len());
                let Some((to, from)) = fields else { return self.mismatch("a tuple") };
                to.iter().zip(&from).try_for_each(|(to, from)| self.read(from).and_then(|value| self.store(to, value)))
            }
            (Location::Copy(place), value @ Value::Reference { .. }) => {
                self.scalar(value).and_then(|value| self.assign(place, value))
            }
            (Location::Pointer { pointer, .. }, Value::Reference { ref to, .. })
                if let Location::Data(place) = &**to =>
            {
                self.repoint(*pointer, place.clone())
            }
            (Location::Span { pointer, len, .. }, Value::Reference { to, .. }) if let Some(slice) = to.as_slice() => {
                self.repoint(*pointer, self.element_of(&slice, Expr::size(0)))?;
                self.assign(len, slice.len)
            }
            (Location::Fixed(kept), value) if is_same_handle(kept, &value) => Ok(()),
            _ => self.reject(
                "a kernel cannot choose between values of this type while it runs; choose between their elements",
            ),
        }
    }

    fn repoint(&mut self, pointer: VariableId, place: Place) -> Result<()> {
        if self.is_isolated_from(&self.place_of(pointer)) {
            return self.mismatch("the target of this assignment");
        }
        let (access, variable) = (self.access_of(&place), &mut self.variables[pointer]);
        let ours = variable.pointer.as_mut().expect("it is a pointer");
        if variable.ty != place.ty || ours.space != access.space {
            return self.reject(
                "one reference cannot refer now to an argument and now to a local value or a constant, nor to arrays of \
                 different lengths; copy the value, or take slices of the same kind of memory",
            );
        }
        if ours.writable && !access.writable {
            return self.reject("one reference cannot be now `&mut` and now `&`; borrow both with `&`");
        }
        self.stores += 1;
        self.body.push(Statement::Assign(self.place_of(pointer), Expr::Address(place)));
        Ok(())
    }

    /// Variables that can be assigned values like this one.
    pub(super) fn declare_like(&mut self, name: &'static str, value: &Value) -> Result<Location> {
        let pointer_to = |this: &mut Self, place: Place, mutable: bool| {
            let access = this.access_of(&place);
            this.new_pointer(name, place.ty, Access { writable: access.writable && mutable, ..access })
        };
        Ok(match value {
            Value::Data(value) => Location::Data(self.new_variable(name, value.ty())?),
            Value::Tuple(fields) => {
                Location::Tuple(fields.iter().map(|field| self.declare_like(name, field)).collect::<Result<_>>()?)
            }
            &Value::Reference { ref to, mutable } => match &**to {
                Location::Data(place)
                    if !mutable && place.ty.scalar().is_some() && self.access_of(place).space != Space::Atomic =>
                {
                    Location::Copy(self.new_variable(name, place.ty.clone())?)
                }
                Location::Data(place) => {
                    Location::Pointer { pointer: pointer_to(self, place.clone(), mutable), mutable }
                }
                Location::Slice(slice) => {
                    let pointer = pointer_to(self, self.element_of(slice, Expr::size(0)), mutable);
                    Location::Span { pointer, len: self.new_variable("len", Scalar::U64.into())?, mutable }
                }
                _ => Location::Fixed(value.clone()),
            },
            Value::Handle(_) | Value::Never => Location::Fixed(value.clone()),
        })
    }

    /// Puts a value where it may be changed.
    pub(super) fn variable(&mut self, name: &'static str, value: Value) -> Result<Location> {
        let (location, stores) = (self.declare_like(name, &value)?, self.stores);
        match (&location, value) {
            (Location::Fixed(_), _) => {}
            (Location::Tuple(_), Value::Tuple(fields)) => {
                return fields
                    .into_iter()
                    .map(|field| self.variable(name, field))
                    .collect::<Result<_>>()
                    .map(Location::Tuple);
            }
            (_, value) => self.store(&location, value)?,
        }
        // No expression can depend on a new variable yet.
        self.stores = stores;
        Ok(location)
    }

    /// Puts a value where it stays as it is now.
    pub(super) fn keep(&mut self, name: &'static str, value: Value) -> Result<Location> {
        Ok(match value {
            Value::Data(Expr::Load(place)) if self.is_fixed(&Expr::Load(place.clone())) => Location::Data(place),
            Value::Data(value) => Location::Data(self.define(name, value)?),
            Value::Tuple(fields) => {
                Location::Tuple(fields.into_iter().map(|field| self.keep(name, field)).collect::<Result<_>>()?)
            }
            _ => Location::Fixed(value),
        })
    }

    /// The same value, whatever is stored later.
    pub(super) fn freeze(&mut self, value: Value) -> Result<Value> {
        match value {
            Value::Data(value) => self.fixed("operand", value).map(Value::Data),
            Value::Tuple(fields) => {
                fields.into_iter().map(|field| self.freeze(field)).collect::<Result<_>>().map(Value::Tuple)
            }
            _ => Ok(value),
        }
    }

    /// What `*` gives. `None` if it does not apply.
    pub(super) fn dereference(&mut self, location: &Location) -> Result<Option<Location>> {
        if let Location::Fixed(Value::Handle(handle)) = location {
            return Ok(self.array_behind(*handle).map(Location::Data));
        }
        if !location.holds_reference() {
            return Ok(None);
        }
        Ok(if let Value::Reference { to, .. } = self.read(location)? { Some(*to) } else { None })
    }

    /// What lies behind all the references, as for a method's receiver.
    pub(super) fn referent(&mut self, mut location: Location) -> Result<Location> {
        while location.holds_reference() {
            location = self.dereference(&location)?.expect("it holds a reference");
        }
        Ok(location)
    }

    /// The value behind all the references.
    pub(super) fn plain(&mut self, value: Value) -> Result<Value> {
        let Value::Reference { to, .. } = value else { return Ok(value) };
        let location = self.referent(*to)?;
        self.read(&location)
    }

    pub(super) fn scalar(&mut self, value: Value) -> Result<Expr> {
        match self.plain(value)? {
            Value::Data(value) if value.ty().scalar().is_some() => Ok(value),
            _ => self.mismatch("a number"),
        }
    }

    pub(super) fn typed(&mut self, value: Value, of: Scalar) -> Result<Expr> {
        let value = self.scalar(value)?;
        if value.scalar() == of { Ok(value) } else { self.mismatch(of.name()) }
    }
}

fn is_same_handle(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Handle(a), Value::Handle(b)) => a == b,
        (Value::Reference { to: a, .. }, Value::Reference { to: b, .. }) => {
            matches!((&**a, &**b), (Location::Fixed(a), Location::Fixed(b)) if is_same_handle(a, b))
        }
        _ => false,
    }
}
