//! Calls of `#[device]` functions, which are inlined.

use std::rc::Rc;

use super::expressions::reached;
use super::values::{Handle, Location, Value};
use super::{Frame, Lowering, Result};
use crate::ir::Kind;
use crate::syntax::{Coercion, Expr as Syntax, Instance, Line, Probe};

/// Calls within calls.
const DEPTH: usize = 32;

impl Lowering {
    pub(super) fn call(
        &mut self,
        callee: usize,
        name: &'static str,
        is_method: bool,
        arguments: &'static [Syntax],
        line: Line,
    ) -> Result<Value> {
        let instance = match self.frame().instance.probes.get(callee) {
            Some(Probe::Callee(describe)) => Some(describe()),
            _ => None,
        };
        let (mut values, mut rest) = (Vec::new(), arguments);
        if let (true, [receiver, others @ ..]) = (is_method, arguments) {
            let wanted = instance.as_ref().and_then(|instance| instance.function.parameters.first()).map(|it| it.1);
            let receiver = self.receiver(receiver, wanted)?;
            if let Value::Handle(Handle::Parameter(parameter)) = receiver
                && let Kind::Group { .. } = self.parameters[parameter].kind
            {
                self.at_line(line);
                return self.group_method(callee, name, others);
            }
            if let Value::Never = receiver {
                return Ok(receiver);
            }
            (values, rest) = (vec![receiver], others);
        }
        let values = reached!(self.operands_after(values, rest)?);
        self.at_line(line);
        match instance {
            Some(instance) => self.inline(instance, values),
            None => self.built_in(callee, name, values),
        }
    }

    /// A built-in method, for which nothing is `wanted`, takes numbers and handles by value, and the rest by reference.
    fn receiver(&mut self, expr: &'static Syntax, wanted: Option<Coercion>) -> Result<Value> {
        let is_place = matches!(
            expr,
            Syntax::Local(_)
                | Syntax::Field(..)
                | Syntax::Index(..)
                | Syntax::Subslice(..)
                | Syntax::Deref(_)
                | Syntax::Constant(_)
        );
        let location = match wanted {
            _ if is_place => self.location(expr)?,
            Some(Coercion::Reference { .. }) => self.location(expr)?,
            _ => match self.value(expr)? {
                Value::Data(array) if array.ty().scalar().is_none() => self.variable("value", Value::Data(array))?,
                value => Location::Fixed(value),
            },
        };
        let location = self.referent(location)?;
        match (wanted, &location) {
            (_, Location::Fixed(Value::Never)) => Ok(Value::Never),
            (Some(Coercion::Reference { mutable }), _) => Ok(Value::reference(location, mutable)),
            (None, Location::Slice(_)) => Ok(Value::reference(location, true)),
            (None, Location::Data(place)) if place.ty.scalar().is_none() || self.is_atomic(place) => {
                Ok(Value::reference(location, true))
            }
            _ => self.read(&location),
        }
    }

    /// Does what Rust does to give a value a declared type.
    pub(super) fn coerce(&mut self, value: Value, coercion: Coercion) -> Result<Value> {
        Ok(match (coercion, value) {
            (Coercion::Value, value) => self.plain(value)?,
            (Coercion::Reference { mutable }, Value::Reference { to, .. }) => {
                Value::reference(self.referent(*to)?, mutable)
            }
            (Coercion::Slice { mutable }, Value::Reference { to, .. }) => {
                Value::reference(Location::Slice(self.slice_behind(*to)?), mutable)
            }
            (_, value) => value,
        })
    }

    pub(super) fn inline(&mut self, instance: Instance, arguments: Vec<Value>) -> Result<Value> {
        let (function, position) = (instance.function, self.position);
        if self.frames.len() > DEPTH {
            return self.reject(format_args!("its calls nest more than {DEPTH} deep"));
        }
        if arguments.len() != function.parameters.len() {
            return self.mismatch("a function");
        }
        let (locals, declared, targets) = Default::default();
        self.frames.push(Frame { instance: Rc::new(instance), locals, declared, targets });
        for ((pattern, coercion), argument) in function.parameters.iter().zip(arguments) {
            self.coerce(argument, *coercion).and_then(|argument| self.bind(pattern, argument))?;
        }
        let result = self.value(&function.body)?;
        self.frames.pop();
        self.position = position;
        Ok(result)
    }
}
