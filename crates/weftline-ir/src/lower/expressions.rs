//! Expressions, as values and as places, in Rust's order of evaluation.

use super::values::{Location, Value};
use super::{CONSTANT_BYTES, Lowering, Result};
use crate::ir::{Check, Expr, Place, Root, Statement, Step};
use crate::syntax::{self, Expr as Syntax, Probe};
use crate::types::{Scalar, Type};

/// A deeper expression gets a variable, since C compilers limit how deep parentheses nest.
const EXPRESSION_DEPTH: usize = 24;

fn is_deeper(value: &Expr, than: usize) -> bool {
    than == 0 || value.operands().into_iter().any(|operand| is_deeper(operand, than - 1))
}

/// Gives `Never` from the enclosing function if a value is `Never`, since what would use it is not reached.
macro_rules! reached {
    ($value:expr) => {
        match $value {
            Some(value) => value,
            None => return Ok(Value::Never),
        }
    };
}
pub(super) use reached;

impl Lowering {
    pub(super) fn value(&mut self, expr: &'static Syntax) -> Result<Value> {
        match self.counted(|this| this.whole_value(expr))? {
            Value::Data(value) if is_deeper(&value, EXPRESSION_DEPTH) => self.fixed("part", value).map(Value::Data),
            value => Ok(value),
        }
    }

    fn whole_value(&mut self, expr: &'static Syntax) -> Result<Value> {
        match expr {
            Syntax::Literal(probe, digits) => {
                self.probed_scalar(*probe).and_then(|of| self.literal(of, digits)).map(Value::Data)
            }
            Syntax::Untyped(_) => self.mismatch("a value"),
            Syntax::Bool(value) => Ok(Value::Data(Expr::boolean(*value))),
            Syntax::Constant(probe) => self.constant(*probe).map(Value::Data),
            Syntax::Local(_) | Syntax::Field(..) | Syntax::Index(..) | Syntax::Subslice(..) | Syntax::Deref(_) => {
                let location = self.uncounted_location(expr)?;
                self.read(&location)
            }
            Syntax::Tuple(fields) => Ok(Value::Tuple(reached!(self.operands(*fields)?))),
            Syntax::Array(ty, elements) => self.array(*ty, elements),
            Syntax::Repeat(ty, element) => self.repeat(*ty, element),
            Syntax::Struct { ty, fields, rest } => self.structure(*ty, fields, *rest),
            Syntax::Reference { mutable, of } => Ok(Value::reference(self.location(of)?, *mutable)),
            Syntax::Negate(_) | Syntax::Not(_) | Syntax::Cast(..) => self.unary(expr),
            Syntax::Binary(operator, a, b, line) => {
                let [a, b] = reached!(self.operand_array([a, b])?);
                self.at_line(*line);
                self.binary(*operator, a, b).map(Value::Data)
            }
            Syntax::Contains(range, value) => self.contains(range, value),
            Syntax::And(a, b) => self.short_circuit(a, b, true),
            Syntax::Or(a, b) => self.short_circuit(a, b, false),
            Syntax::Assign(to, value) => self.assignment(to, value, None),
            Syntax::Update(operator, to, value, line) => self.assignment(to, value, Some((*operator, *line))),
            Syntax::Swap(a, b) => self.swap(a, b),
            Syntax::Call { callee, name, is_method, arguments, line } => {
                self.call(*callee, name, *is_method, arguments, *line)
            }
            Syntax::Closure(..) => self.reject("a closure can only be given to a method of `Group`"),
            Syntax::Let(pattern, coercion, value) => self.declare(pattern, *coercion, *value),
            Syntax::Block(label, steps) => self.block(*label, steps),
            Syntax::If(condition, yes, no) => self.conditional(condition, yes, no),
            Syntax::Match(subject, arms) => self.choice(subject, arms),
            Syntax::Loop(label, body) => self.repetition(*label, None, body),
            Syntax::While(label, condition, body) => self.repetition(*label, Some(condition), body),
            Syntax::For(label, pattern, iterator, body) => self.iteration(*label, pattern, iterator, body),
            Syntax::Break(label, value) => self.leave(*label, value),
            Syntax::Continue(label) => self.next_round(*label),
            Syntax::Fail(message, line) => {
                self.at_line(*line);
                self.fault(Check::Message(message), [Expr::size(0), Expr::size(0)]);
                Ok(Value::Never)
            }
            Syntax::Print(pieces, values) => self.print(pieces, values),
        }
    }

    /// The place that an expression names, or a temporary with its value.
    pub(super) fn location(&mut self, expr: &'static Syntax) -> Result<Location> {
        self.counted(|this| this.uncounted_location(expr))
    }

    fn uncounted_location(&mut self, expr: &'static Syntax) -> Result<Location> {
        match expr {
            Syntax::Local(local) => {
                self.frame().locals.get(local).cloned().map_or_else(|| self.mismatch("a variable"), Ok)
            }
            Syntax::Field(base, name) => {
                let base = self.location(base).and_then(|base| self.referent(base))?;
                self.unless_unreached(&base, base.field(name), "a struct")
            }
            Syntax::Deref(inner) => {
                let inner = self.location(inner)?;
                let target = self.dereference(&inner)?;
                self.unless_unreached(&inner, target, "a reference")
            }
            Syntax::Index(base, index, line) => self.index(base, index, *line),
            Syntax::Subslice(base, range, line) => self.subslice(base, range, *line),
            _ => match self.value(expr)? {
                Value::Data(Expr::Load(place)) if matches!(expr, Syntax::Constant(_)) => Ok(Location::Data(place)),
                value @ (Value::Data(_) | Value::Tuple(_)) => self.variable("value", value),
                value => Ok(Location::Fixed(value)),
            },
        }
    }

    fn unless_unreached(&self, base: &Location, found: Option<Location>, what: &str) -> Result<Location> {
        match (found, base) {
            (Some(found), _) => Ok(found),
            (None, Location::Fixed(Value::Never)) => Ok(base.clone()),
            (None, _) => self.mismatch(what),
        }
    }

    /// Evaluates from left to right. `None` if one does not come to an end.
    pub(super) fn operands(&mut self, exprs: impl IntoIterator<Item = &'static Syntax>) -> Result<Option<Vec<Value>>> {
        self.operands_after(Vec::new(), exprs)
    }

    pub(super) fn operands_after(
        &mut self,
        mut values: Vec<Value>,
        exprs: impl IntoIterator<Item = &'static Syntax>,
    ) -> Result<Option<Vec<Value>>> {
        let mut frozen = 0;
        for expr in exprs {
            match self.protecting(&mut values, &mut frozen, |this| this.value(expr))? {
                Value::Never => return Ok(None),
                value => values.push(value),
            }
        }
        Ok(Some(values))
    }

    pub(super) fn operand_array<const N: usize>(&mut self, exprs: [&'static Syntax; N]) -> Result<Option<[Value; N]>> {
        Ok(self.operands(exprs)?.map(|values| values.try_into().expect("each operand has a value")))
    }

    /// Lowers more code. If that stores anything, the `earlier` values are first copied, but for the `frozen` ones.
    fn protecting<T>(
        &mut self,
        earlier: &mut [Value],
        frozen: &mut usize,
        lower: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (position, stores) = (self.body.len(), self.stores);
        let result = lower(self)?;
        if self.stores != stores {
            let later = self.body.split_off(position);
            for value in &mut earlier[*frozen..] {
                *value = self.freeze(value.clone())?;
            }
            *frozen = earlier.len();
            self.body.extend(later);
        }
        Ok(result)
    }

    pub(super) fn literal(&mut self, of: Scalar, digits: &str) -> Result<Expr> {
        let literal = match of {
            Scalar::F32 => digits.parse().ok().map(|value: f32| Expr::Literal(of, value.to_bits().into())),
            Scalar::F64 => digits.parse().ok().map(|value: f64| Expr::Literal(of, value.to_bits())),
            Scalar::Bool => None,
            _ => digits.parse().ok().map(|value| Expr::integer(of, value)),
        };
        literal.map_or_else(|| self.mismatch("a number"), Ok)
    }

    fn constant(&mut self, probe: usize) -> Result<Expr> {
        let instance = self.frame().instance.clone();
        let Some(Probe::Constant(ty, bytes)) = instance.probes.get(probe) else { return self.mismatch("a constant") };
        self.check_type(ty)?;
        if bytes.len() != ty.size() || !ty.admits(bytes) {
            return self.mismatch("a constant");
        }
        if let Type::Scalar(of) = ty {
            return Ok(Expr::Literal(*of, bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))));
        }
        let index = self.constants.iter().position(|known| known == bytes).unwrap_or_else(|| {
            self.constants.push(bytes.clone());
            self.constants.len() - 1
        });
        if self.constants.iter().map(Vec::len).sum::<usize>() > CONSTANT_BYTES {
            return self
                .reject(format_args!("its constants have over {CONSTANT_BYTES} bytes; pass the table in a buffer"));
        }
        Ok(Expr::Load(Place { root: Root::Constant(index, ty.clone()), path: Vec::new(), ty: ty.clone() }))
    }

    /// Fills a new variable, which changes no earlier value.
    fn build(&mut self, ty: Type, fill: impl FnOnce(&mut Self, &Place) -> Result<()>) -> Result<Value> {
        let (place, stores) = (self.new_variable("value", ty)?, self.stores);
        fill(self, &place)?;
        self.stores = stores;
        Ok(Value::Data(Expr::Load(place)))
    }

    pub(super) fn array_of(&mut self, element: Type, values: Vec<Value>) -> Result<Value> {
        self.build(Type::array(element.clone(), values.len()), |this, array| {
            values.into_iter().enumerate().try_for_each(|(index, value)| {
                this.store(&Location::Data(array.clone().then(Step::Index(Expr::size(index)), element.clone())), value)
            })
        })
    }

    fn array(&mut self, ty: usize, elements: &'static [Syntax]) -> Result<Value> {
        let (values, Type::Array(element, _)) = (reached!(self.operands(elements)?), self.probed_type(ty)?) else {
            return self.mismatch("an array");
        };
        self.array_of((*element).clone(), values)
    }

    fn repeat(&mut self, ty: usize, element: &'static Syntax) -> Result<Value> {
        let [value] = reached!(self.operand_array([element])?);
        let (value, ty) = (self.freeze(value)?, self.probed_type(ty)?);
        let Type::Array(element, len) = ty.clone() else { return self.mismatch("an array") };
        self.build(ty, |this, array| {
            this.count_to(Expr::size(len), |this, index| {
                this.store(&Location::Data(array.clone().then(Step::Index(index), (*element).clone())), value)
            })
        })
    }

    fn structure(
        &mut self,
        ty: usize,
        fields: &'static [(&'static str, Syntax)],
        rest: Option<&'static Syntax>,
    ) -> Result<Value> {
        let mut values = reached!(self.operands(fields.iter().map(|(_, value)| value).chain(rest))?);
        let ty = self.probed_type(ty)?;
        self.build(ty, |this, place| {
            let whole = Location::Data(place.clone());
            values.split_off(fields.len()).into_iter().try_for_each(|rest| this.store(&whole, rest))?;
            fields.iter().zip(values).try_for_each(|((name, _), value)| match whole.field(name) {
                Some(field) => this.store(&field, value),
                None => this.mismatch("a struct"),
            })
        })
    }

    fn assignment(
        &mut self,
        to: &'static Syntax,
        value: &'static Syntax,
        update: Option<(syntax::Operator, syntax::Line)>,
    ) -> Result<Value> {
        let mut value = reached!(self.operand_array([value])?);
        if let Syntax::Local(local) = to
            && let Some(&Location::Unset(name)) = self.frame().locals.get(local)
        {
            self.settle_local(*local, name, &value[0])?;
        }
        let to = self.protecting(&mut value, &mut 0, |this| this.location(to))?;
        let [mut value] = value;
        if let Some((operator, line)) = update {
            let old = self.read(&to)?;
            self.at_line(line);
            value = Value::Data(self.binary(operator, old, value)?);
        }
        self.store(&to, value).map(|()| Value::UNIT)
    }

    fn swap(&mut self, a: &'static Syntax, b: &'static Syntax) -> Result<Value> {
        let [Value::Reference { to: a, .. }, Value::Reference { to: b, .. }] = reached!(self.operand_array([a, b])?)
        else {
            return self.mismatch("a reference");
        };
        self.exchange(&a, &b)
    }

    pub(super) fn exchange(&mut self, a: &Location, b: &Location) -> Result<Value> {
        let (first, second) = (self.read(a).and_then(|value| self.freeze(value))?, self.read(b)?);
        self.store(a, second)?;
        self.store(b, first).map(|()| Value::UNIT)
    }

    fn print(&mut self, pieces: &'static [syntax::Piece], values: &'static [Syntax]) -> Result<Value> {
        let values = reached!(self.operands(values)?);
        let values: Vec<_> = values.into_iter().map(|value| self.scalar(value)).collect::<Result<_>>()?;
        if pieces
            .iter()
            .any(|piece| matches!(piece, syntax::Piece::Value { argument, .. } if *argument >= values.len()))
        {
            return self.mismatch("a format");
        }
        let print = Statement::Print(pieces, values);
        self.body.push(match self.group.is_between_phases() {
            true => {
                Statement::If(Expr::binary(syntax::Operator::Eq, Expr::Item, Expr::size(0)), vec![print], Vec::new())
            }
            false => print,
        });
        Ok(Value::UNIT)
    }
}
