//! What code can name, and what it can change.
//!
//! rustc enforces all of this on syntax that the macros write. Safe code can supply other syntax, so what the safety of
//! the generated code needs is enforced here again.

use super::values::{Location, Value};
use super::{Lowering, Result};
use crate::ir::{Place, VariableId};

/// What the closure of a group's phase may write. Any other store would race, or leave the items with different values
/// after the phase, and so at different barriers.
pub(super) struct Isolation {
    /// It and all later variables are the closure's own.
    first: VariableId,
    /// The elements that it is given.
    elements: Vec<Place>,
}

fn collect_places(values: &[Value], places: &mut Vec<Place>) {
    for value in values {
        match value {
            Value::Tuple(fields) => collect_places(fields, places),
            Value::Reference { to, .. } if let Location::Data(place) = &**to => places.push(place.clone()),
            _ => {}
        }
    }
}

/// Whether it holds something harmless when its variables are zero. A slice is then empty, but a pointer is null.
fn may_be_zero(location: &Location) -> bool {
    match location {
        Location::Tuple(fields) => fields.iter().all(may_be_zero),
        _ => matches!(location, Location::Data(_) | Location::Copy(_) | Location::Span { .. }),
    }
}

impl Lowering {
    pub(super) fn declare_local(&mut self, local: usize, location: Location) {
        let frame = self.frame();
        frame.locals.insert(local, location);
        frame.declared.push(local);
    }

    /// For code that may be skipped or left early. What it declares ends with it, since a name can stand for an element
    /// whose index only that code has checked.
    pub(super) fn scoped<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.frame().declared.len();
        let result = lower(self)?;
        let frame = self.frame();
        for local in frame.declared.drain(outer..) {
            frame.locals.remove(&local);
        }
        Ok(result)
    }

    /// Gives variables to a local that was declared without a value, now that its first is known.
    pub(super) fn settle_local(&mut self, local: usize, name: &'static str, value: &Value) -> Result<()> {
        let first = self.variables.len();
        let location = self.declare_like(name, value)?;
        if !may_be_zero(&location) {
            return self.reject(format_args!("give `{name}` its value in its `let`, as in `let {name} = if ..`"));
        }
        self.variables[first..].iter_mut().for_each(|variable| variable.starts_as_zero = true);
        self.frame().locals.insert(local, location);
        Ok(())
    }

    /// Lowers a phase's closure, which can neither jump out nor change anything but its `arguments`.
    pub(super) fn isolated<T>(
        &mut self,
        arguments: Vec<Value>,
        lower: impl FnOnce(&mut Self, Vec<Value>) -> Result<T>,
    ) -> Result<T> {
        let mut isolation = Isolation { first: self.variables.len(), elements: Vec::new() };
        collect_places(&arguments, &mut isolation.elements);
        let (outer, frame) = (self.isolation.replace(isolation), self.frame());
        let unset: Vec<_> = frame.locals.extract_if(|_, location| matches!(location, Location::Unset(_))).collect();
        let targets = std::mem::take(&mut frame.targets);
        let result = self.scoped(|this| lower(this, arguments))?;
        self.isolation = outer;
        self.frame().locals.extend(unset);
        self.frame().targets = targets;
        Ok(result)
    }

    pub(super) fn is_isolated_from(&self, place: &Place) -> bool {
        self.isolation.as_ref().is_some_and(|Isolation { first, elements }| {
            place.variable().is_some_and(|id| id < *first) && !elements.iter().any(|element| element.holds(place))
        })
    }
}
