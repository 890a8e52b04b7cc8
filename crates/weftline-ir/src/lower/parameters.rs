//! What the body sees of each kind of parameter.

use super::facts::{Facts, Origin};
use super::values::{Base, Handle, Location, Slice, Value};
use super::{Lowering, Result};
use crate::ir::{Access, Expr, Kind, Parameter, Place, Space, VariableId};
use crate::types::{Scalar, Type};

/// The furthest that a `Near` may reach.
const RADIUS: usize = 1 << 20;

impl Lowering {
    pub(super) fn parameter(&mut self, (name, kind, ty): (&'static str, Kind, Type)) -> Result<Value> {
        let index = self.parameters.len();
        let mut parameter = Parameter { name, kind, ty: ty.clone(), discards: false, variables: Vec::new() };
        self.check_type(&ty)?;
        if let Kind::Table { rank } | Kind::Near { rank, .. } | Kind::At { rank } = kind
            && !(1..=3).contains(&rank)
        {
            return self.reject(format_args!("`{name}` has {rank} dimensions, but must have 1 to 3"));
        }

        let (handle, first) = (Value::Handle(Handle::Parameter(index)), self.variables.len());
        let borrowed = Value::reference(Location::Fixed(handle.clone()), true);
        let mut pointer = |space, words: &[&'static str]| {
            let pointer = self.new_pointer(name, ty.clone(), Access { space, writable: kind.writes() });
            words
                .iter()
                .try_for_each(|name| self.given(name, Scalar::U64.into(), Vec::new()).map(drop))
                .map(|()| pointer)
        };
        let value = match kind {
            Kind::Value => Value::Data(Expr::Load(self.given(name, ty, vec![index])?)),
            Kind::Own { writes } => {
                let pointer = pointer(if parameter.is_used_in_place() { Space::Global } else { Space::Private }, &[])?;
                Value::reference(Location::Data(self.pointee(pointer)), writes)
            }
            Kind::Slice | Kind::Atomics => {
                let pointer = pointer(if kind == Kind::Slice { Space::Global } else { Space::Atomic }, &["len"])?;
                let (start, len) = (Expr::size(0), Expr::Load(self.place_of(pointer + 1)));
                Value::reference(Location::Slice(Slice { base: Base::Pointer(pointer), start, len }), false)
            }
            Kind::Table { rank } => {
                let words = [&["planes", "rows", "columns"][3 - rank..], &["plane_pitch", "row_pitch"][3 - rank..]];
                pointer(Space::Global, &words.concat()).map(|_| handle)?
            }
            Kind::Near { radius, .. } if radius > RADIUS => {
                return self.reject(format_args!("`{name}` has a radius of {radius}, but the limit is {RADIUS}"));
            }
            Kind::Near { .. } => pointer(Space::Global, &[]).map(|_| handle)?,
            Kind::At { rank } => self.given(name, Type::array(Scalar::U64.into(), rank), Vec::new()).map(|_| handle)?,
            Kind::Reduce(_) => {
                parameter.discards = true;
                pointer(Space::Private, &[]).map(|_| borrowed)?
            }
            Kind::Group { items } => self.start_group(items).map(|()| borrowed)?,
            Kind::Tile { rows, columns } if rows == 0 || columns == 0 || rows.saturating_mul(columns) > 1 << 30 => {
                return self.reject(format_args!("`{name}` must have 1 to 2^30 elements"));
            }
            Kind::Tile { .. } => pointer(Space::Global, &["rows", "columns", "row_pitch"]).map(|_| borrowed)?,
            Kind::Row => pointer(Space::Global, &["len"]).map(|_| borrowed)?,
        };
        parameter.variables = (first..self.variables.len()).collect();
        self.parameters.push(parameter);
        Ok(value)
    }

    /// All items of a group run its body, so none of them has an element of its own there.
    pub(super) fn check_parameters_together(&self) -> Result<()> {
        let is_unfit = |parameter: &&Parameter| match parameter.kind {
            Kind::Own { .. } | Kind::Near { .. } | Kind::Atomics | Kind::Reduce(_) => self.group.items.is_some(),
            Kind::Tile { .. } | Kind::Row => self.group.items.is_none(),
            _ => false,
        };
        match self.parameters.iter().find(is_unfit) {
            Some(unfit) => self.reject(format_args!("`{}` does not suit this kind of kernel", unfit.name)),
            None => Ok(()),
        }
    }

    /// A variable that the caller sets.
    fn given(&mut self, name: &'static str, ty: Type, inputs: Vec<usize>) -> Result<Place> {
        let place = self.new_variable(name, ty)?;
        self.facts.insert(self.variables.len() - 1, Facts { range: None, origin: Origin::Call(inputs) });
        Ok(place)
    }

    /// A parameter's pointer, and its lengths and pitches.
    pub(super) fn pointer_and_words(&self, parameter: usize) -> (VariableId, Vec<Expr>) {
        let variables = &self.parameters[parameter].variables;
        (variables[0], variables[1..].iter().map(|id| Expr::Load(self.place_of(*id))).collect())
    }

    /// The array that a handle dereferences to.
    pub(super) fn array_behind(&mut self, handle: Handle) -> Option<Place> {
        match handle {
            Handle::Parameter(index) if matches!(self.parameters[index].kind, Kind::At { .. }) => {
                Some(self.place_of(self.parameters[index].variables[0]))
            }
            Handle::Shared(pointer) => {
                self.group.note_read();
                Some(self.pointee(pointer))
            }
            _ => None,
        }
    }
}
