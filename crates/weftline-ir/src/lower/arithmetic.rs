//! Operators, and the checks of division.

use super::expressions::reached;
use super::values::{Location, Value};
use super::{Lowering, Result};
use crate::ir::{Check, Expr, Intrinsic, Statement};
use crate::syntax::{Expr as Syntax, Operator, Range};
use crate::types::Scalar;

pub(super) fn all(a: Expr, b: Expr) -> Expr {
    if a == Expr::boolean(true) { b } else { Expr::binary(Operator::BitAnd, a, b) }
}

impl Lowering {
    pub(super) fn unary(&mut self, expr: &'static Syntax) -> Result<Value> {
        let (Syntax::Negate(operand) | Syntax::Not(operand) | Syntax::Cast(_, operand)) = expr else {
            unreachable!("the caller has matched it")
        };
        let [operand] = reached!(self.operand_array([operand])?);
        let operand = self.scalar(operand)?;
        Ok(Value::Data(match expr {
            Syntax::Negate(_) if operand.scalar() != Scalar::Bool => Expr::Negate(Box::new(operand)),
            Syntax::Not(_) if !operand.scalar().is_float() => operand.negated(),
            Syntax::Cast(to, _) => match self.probed_scalar(*to)? {
                Scalar::Bool if operand.scalar() != Scalar::Bool => return self.mismatch("a `bool`"),
                to => operand.cast(to),
            },
            _ => return self.mismatch("a number"),
        }))
    }

    pub(super) fn binary(&mut self, operator: Operator, a: Value, b: Value) -> Result<Expr> {
        if !operator.compares() {
            return self.scalar_binary(operator, a, b);
        }
        let (a, b) = (self.plain(a)?, self.plain(b)?);
        if matches!(&a, Value::Data(a) if a.ty().scalar().is_some()) {
            return self.scalar_binary(operator, a, b);
        }
        let (a, b) = (self.keep("left", a)?, self.keep("right", b)?);
        match operator {
            Operator::Eq => self.equal(&a, &b),
            Operator::Ne => self.equal(&a, &b).map(Expr::negated),
            _ => self.ordered(operator, &a, &b),
        }
    }

    /// Of two tuples, whose first fields that are not equal decide.
    fn ordered(&mut self, operator: Operator, a: &Location, b: &Location) -> Result<Expr> {
        let Some((a, b)) = a.fields().zip(b.fields()).filter(|(a, b)| a.len() == b.len()) else {
            return self.reject("a kernel can order numbers and tuples; compare the elements of arrays in a loop");
        };
        let if_all_equal = Expr::boolean(matches!(operator, Operator::Le | Operator::Ge));
        a.iter().zip(&b).try_rfold(if_all_equal, |rest, (a, b)| {
            let (left, right) = (self.read(a)?, self.read(b)?);
            let decision = self.binary(operator, left, right)?;
            Ok(Expr::select(self.equal(a, b)?, rest, decision))
        })
    }

    fn scalar_binary(&mut self, operator: Operator, a: Value, b: Value) -> Result<Expr> {
        use Operator::*;
        let (a, b) = (self.scalar(a)?, self.scalar(b)?);
        let (of, same) = (a.scalar(), a.scalar() == b.scalar());
        match operator {
            Shl | Shr if of.is_integer() && b.scalar().is_integer() => {
                Ok(Expr::binary(operator, a, b.cast(Scalar::U32)))
            }
            Div | Rem if same && of.is_integer() => self.divide(operator, a, b),
            Rem if same && of.is_float() => Ok(Expr::intrinsic(Intrinsic::Math("fmod"), of, [a, b])),
            Add | Sub | Mul | Div if same && of != Scalar::Bool => Ok(Expr::binary(operator, a, b)),
            BitAnd | BitOr | BitXor if same && !of.is_float() => Ok(Expr::binary(operator, a, b)),
            Eq | Ne | Lt | Le | Gt | Ge if same => Ok(Expr::binary(operator, a, b)),
            _ => self.mismatch("an operand"),
        }
    }

    fn divide(&mut self, operator: Operator, mut a: Expr, b: Expr) -> Result<Expr> {
        let (of, b) = (a.scalar(), self.fixed("divisor", b)?);
        let is = |value: &Expr, number| Expr::binary(Operator::Eq, value.clone(), Expr::integer(of, number));
        let nothing = || [Expr::size(0), Expr::size(0)];
        self.fault_if(is(&b, 0), Check::DivisionByZero, nothing())?;
        if of.is_signed() && self.truth_of(&is(&b, -1)) != Some(false) {
            a = self.fixed("dividend", a)?;
            self.fault_if(all(is(&a, of.limits().0), is(&b, -1)), Check::DivisionOverflow, nothing())?;
        }
        Ok(self.group.divide(operator, a, b))
    }

    /// Of two arrays or tuples, or of parts of them.
    fn equal(&mut self, a: &Location, b: &Location) -> Result<Expr> {
        if let Some((a, b)) = a.fields().zip(b.fields()).filter(|(a, b)| a.len() == b.len()) {
            return a.iter().zip(&b).try_fold(Expr::boolean(true), |so_far, (a, b)| Ok(all(so_far, self.equal(a, b)?)));
        }
        if let Some((a, b)) = a.as_slice().zip(b.as_slice()).filter(|(a, b)| a.len == b.len) {
            let result = self.new_variable("equal", Scalar::Bool.into())?;
            self.body.push(Statement::Assign(result.clone(), Expr::boolean(true)));
            self.count_to(a.len.clone(), |this, index| {
                let [a, b] = [&a, &b].map(|slice| Location::Data(this.element_of(slice, index.clone())));
                let equal = this.equal(&a, &b)?;
                this.assign(&result, all(Expr::Load(result.clone()), equal))
            })?;
            return Ok(Expr::Load(result));
        }
        if a.holds_reference() {
            let (a, b) = (self.referent(a.clone())?, self.referent(b.clone())?);
            return self.equal(&a, &b);
        }
        let (a, b) = (self.read(a)?, self.read(b)?);
        self.scalar_binary(Operator::Eq, a, b)
    }

    pub(super) fn contains(&mut self, range: &'static Range, value: &'static Syntax) -> Result<Value> {
        let mut values = reached!(self.operands(range.start.into_iter().chain(range.end).chain([value]))?);
        let value = values.pop().expect("it is the last operand");
        self.within(range, values, value).map(Value::Data)
    }

    /// `bounds` are the values of those that `range` has.
    pub(super) fn within(&mut self, range: &Range, bounds: Vec<Value>, value: Value) -> Result<Expr> {
        let value = self.plain(value).and_then(|value| self.freeze(value))?;
        let below = if range.inclusive { Operator::Le } else { Operator::Lt };
        let operators = range.start.map(|_| Operator::Ge).into_iter().chain(range.end.map(|_| below));
        operators.zip(bounds).try_fold(Expr::boolean(true), |so_far, (operator, bound)| {
            Ok(all(so_far, self.scalar_binary(operator, value.clone(), bound)?))
        })
    }
}
