//! The built-in functions that cannot be written in the language itself.

use super::values::{Handle, Location, Value};
use super::{Lowering, Result};
use crate::ir::{AtomicOperation, Expr, Intrinsic, Kind, Place, Space, Statement};
use crate::syntax::Operator;
use crate::types::Scalar;

/// Rust's name, C's name, and the number of operands.
#[rustfmt::skip]
const MATH: &[(&str, &str, usize)] = &[
    ("sqrt", "sqrt", 1), ("cbrt", "cbrt", 1), ("hypot", "hypot", 2), ("mul_add", "fma", 3), ("copysign", "copysign", 2),
    ("floor", "floor", 1), ("ceil", "ceil", 1), ("trunc", "trunc", 1), ("round", "round", 1),
    ("round_ties_even", "rint", 1),
    ("exp", "exp", 1), ("exp2", "exp2", 1), ("exp_m1", "expm1", 1), ("powf", "pow", 2),
    ("ln", "log", 1), ("log2", "log2", 1), ("log10", "log10", 1), ("ln_1p", "log1p", 1),
    ("sin", "sin", 1), ("cos", "cos", 1), ("tan", "tan", 1),
    ("asin", "asin", 1), ("acos", "acos", 1), ("atan", "atan", 1), ("atan2", "atan2", 2),
    ("sinh", "sinh", 1), ("cosh", "cosh", 1), ("tanh", "tanh", 1),
    ("asinh", "asinh", 1), ("acosh", "acosh", 1), ("atanh", "atanh", 1),
];

impl Lowering {
    pub(super) fn is_atomic(&self, place: &Place) -> bool {
        self.access_of(place).space == Space::Atomic
    }

    /// The probe has the type of its result.
    pub(super) fn built_in(&mut self, probe: usize, name: &str, mut arguments: Vec<Value>) -> Result<Value> {
        match arguments.first().cloned() {
            Some(Value::Reference { to, .. }) if to.as_slice().is_some() => {
                self.slice_method(name, *to, arguments.split_off(1))
            }
            Some(Value::Reference { ref to, .. })
                if let Location::Data(place) = &**to
                    && self.is_atomic(place) =>
            {
                self.atomic_method(name, place.clone(), arguments.split_off(1))
            }
            Some(Value::Handle(handle)) => self.handle_method(name, handle, arguments.split_off(1)),
            _ => {
                let operands = arguments.into_iter().map(|argument| self.scalar(argument)).collect::<Result<_>>()?;
                let result = self.probed_scalar(probe)?;
                self.number_method(name, result, operands).map(Value::Data)
            }
        }
    }

    fn unknown<T>(&self, name: &str) -> Result<T> {
        self.reject(format_args!("a kernel cannot call `{name}` on a value of this type"))
    }

    fn number_method(&mut self, name: &str, result: Scalar, operands: Vec<Expr>) -> Result<Expr> {
        let is_uniform = operands.iter().all(|operand| operand.scalar() == result);
        let math = MATH.iter().find(|(rust, _, count)| *rust == name && *count == operands.len());
        let which = match (name, &operands[..]) {
            ("cast" | "from" | "into" | "from_f64", [value]) if result != Scalar::Bool || is_uniform => {
                return Ok(value.clone().cast(result));
            }
            ("abs", [value]) if is_uniform && result.is_integer() => {
                let value = self.fixed("value", value.clone())?;
                let is_negative = Expr::binary(Operator::Lt, value.clone(), Expr::integer(result, 0));
                let negated = Expr::Negate(Box::new(value.clone()));
                return Ok(if result.is_signed() { Expr::select(is_negative, negated, value) } else { value });
            }
            ("abs", [_]) if is_uniform && result.is_float() => Intrinsic::Math("fabs"),
            ("min", [_, _]) if is_uniform => Intrinsic::Min,
            ("max", [_, _]) if is_uniform => Intrinsic::Max,
            ("to_bits", [value]) if value.scalar().is_float() && result == value.scalar().unsigned() => {
                Intrinsic::Reinterpret
            }
            ("from_bits", [bits]) if result.is_float() && bits.scalar() == result.unsigned() => Intrinsic::Reinterpret,
            ("count_ones", [value]) if value.scalar().is_integer() && result == Scalar::U32 => Intrinsic::CountOnes,
            ("leading_zeros", [value]) if value.scalar().is_integer() && result == Scalar::U32 => {
                Intrinsic::LeadingZeros
            }
            _ => match math {
                Some((_, in_c, _)) if is_uniform && result.is_float() => Intrinsic::Math(in_c),
                _ => return self.unknown(name),
            },
        };
        Ok(Expr::intrinsic(which, result, operands))
    }

    fn slice_method(&mut self, name: &str, receiver: Location, arguments: Vec<Value>) -> Result<Value> {
        let slice = self.slice_behind(receiver)?;
        match (name, &arguments[..]) {
            ("len", []) => Ok(Value::Data(slice.len)),
            ("is_empty", []) => Ok(Value::Data(Expr::binary(Operator::Eq, slice.len, Expr::size(0)))),
            ("swap", [a, b]) => {
                let (a, b) = (self.checked_index(a.clone(), &slice.len)?, self.checked_index(b.clone(), &slice.len)?);
                let [a, b] = [a, b].map(|index| Location::Data(self.element_of(&slice, index)));
                self.exchange(&a, &b)
            }
            ("fill", [value]) => {
                let value = self.freeze(value.clone())?;
                self.count_to(slice.len.clone(), |this, index| {
                    this.store(&Location::Data(this.element_of(&slice, index)), value)
                })?;
                Ok(Value::UNIT)
            }
            _ => self.unknown(name),
        }
    }

    fn handle_method(&mut self, name: &str, handle: Handle, arguments: Vec<Value>) -> Result<Value> {
        if let Some(array) = self.array_behind(handle) {
            return self.slice_method(name, Location::Data(array), arguments);
        }
        let Handle::Parameter(parameter) = handle else { return self.unknown(name) };
        let (pointer, words) = self.pointer_and_words(parameter);
        match (self.parameters[parameter].kind, name, &arguments[..]) {
            (Kind::Reduce(reduction), "add" | "offer", [value]) => {
                let total = self.pointee(pointer);
                let Some(of) = total.ty.scalar() else { return self.unknown(name) };
                let value = self.typed(value.clone(), of)?;
                self.assign(&total, reduction.apply(Expr::Load(total.clone()), value)).map(|()| Value::UNIT)
            }
            (Kind::Table { rank }, "shape", []) => {
                self.array_of(Scalar::U64.into(), words.into_iter().take(rank).map(Value::Data).collect())
            }
            (Kind::Table { rank: 2 }, "row", [row]) => self.table_row(parameter, row.clone()),
            (Kind::Row, "len", []) => Ok(Value::Data(words[0].clone())),
            _ => self.unknown(name),
        }
    }

    fn atomic_method(&mut self, name: &str, place: Place, arguments: Vec<Value>) -> Result<Value> {
        let Some(of) = place.ty.scalar().filter(|of| of.size() >= 4 && self.group.items.is_none()) else {
            return self.unknown(name);
        };
        let mut operands: Vec<_> = arguments.into_iter().map(|value| self.typed(value, of)).collect::<Result<_>>()?;
        let operation = match (name, operands.len()) {
            ("load", 0) => AtomicOperation::Load,
            ("store" | "swap", 1) => AtomicOperation::Swap,
            ("fetch_add", 1) => AtomicOperation::Add,
            ("fetch_sub", 1) => {
                operands = operands.into_iter().map(|value| Expr::Negate(Box::new(value))).collect();
                AtomicOperation::Add
            }
            ("fetch_min", 1) => AtomicOperation::Min,
            ("fetch_max", 1) => AtomicOperation::Max,
            ("fetch_and", 1) if of.is_integer() => AtomicOperation::And,
            ("fetch_or", 1) if of.is_integer() => AtomicOperation::Or,
            ("fetch_xor", 1) if of.is_integer() => AtomicOperation::Xor,
            ("compare_and_swap", 2) if of.is_integer() => AtomicOperation::CompareAndSwap,
            _ => return self.unknown(name),
        };
        let result = self.new_variable("old", of.into())?;
        self.body.push(Statement::Atomic { old: self.variables.len() - 1, operation, place, operands });
        Ok(if name == "store" { Value::UNIT } else { Value::Data(Expr::Load(result)) })
    }
}
