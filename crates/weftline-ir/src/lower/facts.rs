//! What is known of a value before the kernel runs: its range, which spares checks, and where it comes from.

use super::Lowering;
use crate::ir::{Expr, Intrinsic, Place, Root, Step};
use crate::syntax::Operator;

/// The least and the greatest value.
pub(super) type Interval = (i128, i128);

#[derive(Debug, Clone)]
pub(super) struct Facts {
    /// Only for an integer or a `bool`.
    pub range: Option<Interval>,
    pub origin: Origin,
}

/// Whether a loop of this length ends soon, even on data that a fault has left behind.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Origin {
    /// It follows from the call's shapes, and from these by-value parameters.
    Call(Vec<usize>),
    /// It is at most the length of a slice.
    Length,
    Data,
}

impl Lowering {
    fn facts_about(&self, place: &Place) -> Option<&Facts> {
        if let Root::Variable(id) = place.root { self.facts.get(&id) } else { None }
    }

    pub(super) fn is_fixed(&self, value: &Expr) -> bool {
        let is_constant = |step: &Step| matches!(step, Step::Field(_) | Step::Index(Expr::Literal(..)));
        match value {
            Expr::Literal(..) | Expr::Item => true,
            Expr::Load(place) => {
                let never_changes = self.facts_about(place).is_some() || matches!(place.root, Root::Constant(..));
                never_changes && place.path.iter().all(is_constant)
            }
            _ => false,
        }
    }

    pub(super) fn facts_of(&self, value: &Expr) -> Facts {
        let is_counted = value.ty().scalar().is_some_and(|scalar| !scalar.is_float());
        Facts { range: is_counted.then(|| self.range_of(value)), origin: self.origin_of(value) }
    }

    pub(super) fn origin_of(&self, value: &Expr) -> Origin {
        let mut inputs = match value {
            Expr::Load(place) if !matches!(place.root, Root::Constant(..)) => {
                match self.facts_about(place).map(|facts| &facts.origin) {
                    Some(Origin::Call(inputs)) => inputs.clone(),
                    Some(Origin::Length) => return Origin::Length,
                    _ => return Origin::Data,
                }
            }
            Expr::Neighbour(..) => return Origin::Data,
            Expr::Intrinsic(of, Intrinsic::Min, operands) if !of.is_signed() && !of.is_float() => {
                let mut origins = operands.iter().map(|operand| self.origin_of(operand));
                if origins.any(|origin| origin == Origin::Length) {
                    return Origin::Length;
                }
                Vec::new()
            }
            _ => Vec::new(),
        };
        for operand in value.operands() {
            let Origin::Call(more) = self.origin_of(operand) else { return Origin::Data };
            inputs.extend(more);
        }
        inputs.sort_unstable();
        inputs.dedup();
        Origin::Call(inputs)
    }

    pub(super) fn truth_of(&self, condition: &Expr) -> Option<bool> {
        let (least, greatest) = self.range_of(condition);
        (least == greatest).then_some(least == 1)
    }

    /// `value` is an integer or a `bool`.
    pub(super) fn range_of(&self, value: &Expr) -> Interval {
        let whole = value.scalar().limits();
        // A range that does not fit has wrapped.
        self.narrower_range(value).filter(|range| whole.0 <= range.0 && range.1 <= whole.1).unwrap_or(whole)
    }

    fn narrower_range(&self, value: &Expr) -> Option<Interval> {
        Some(match value {
            Expr::Literal(of, bits) => (of.integer(*bits), of.integer(*bits)),
            Expr::Load(place) if place.path.is_empty() => self.facts_about(place)?.range?,
            Expr::Item => (0, self.group.items? as i128 - 1),
            Expr::Cast(_, inner) if !inner.scalar().is_float() => self.range_of(inner),
            Expr::Negate(inner) => {
                let (least, greatest) = self.range_of(inner);
                (-greatest, -least)
            }
            Expr::Not(inner) => {
                let ((least, greatest), (low, high)) = (self.range_of(inner), inner.scalar().limits());
                (low + high - greatest, low + high - least)
            }
            Expr::Select(_, operands) => {
                let (a, b) = (self.range_of(&operands[1]), self.range_of(&operands[2]));
                (a.0.min(b.0), a.1.max(b.1))
            }
            Expr::Intrinsic(_, which @ (Intrinsic::Min | Intrinsic::Max), operands) => {
                let (a, b) = (self.range_of(&operands[0]), self.range_of(&operands[1]));
                let choose = if *which == Intrinsic::Min { i128::min } else { i128::max };
                (choose(a.0, b.0), choose(a.1, b.1))
            }
            Expr::Binary(_, operator, operands) if operands[0].scalar().is_float() => {
                let [Expr::Literal(of, a), Expr::Literal(_, b)] = **operands else { return None };
                let (a, b) = (of.float(a), of.float(b));
                let order = a.partial_cmp(&b)? as i128;
                return compare(*operator, (order, order), (0, 0));
            }
            Expr::Binary(_, operator, operands) => {
                let (a, b) = (self.range_of(&operands[0]), self.range_of(&operands[1]));
                let (unsigned, shift) = (a.0 >= 0 && b.0 >= 0, 0..operands[0].scalar().bits().into());
                let is_known_shift = b.0 == b.1 && shift.contains(&b.0);
                match operator {
                    Operator::Add => (a.0 + b.0, a.1 + b.1),
                    Operator::Sub => (a.0 - b.1, a.1 - b.0),
                    Operator::Mul if unsigned => (a.0.checked_mul(b.0)?, a.1.checked_mul(b.1)?),
                    // The divisor has been checked by now.
                    Operator::Div if unsigned => (a.0 / b.1.max(1), a.1 / b.0.max(1)),
                    Operator::Rem if unsigned => (0, a.1.min(b.1.max(1) - 1)),
                    Operator::BitAnd if unsigned && a.1.max(b.1) <= 1 => (a.0.min(b.0), a.1.min(b.1)),
                    Operator::BitAnd if unsigned => (0, a.1.min(b.1)),
                    Operator::BitOr if unsigned => {
                        (a.0.max(b.0), ((a.1.max(b.1) + 1) as u128).next_power_of_two() as i128 - 1)
                    }
                    Operator::Shr if is_known_shift => (a.0 >> b.0, a.1 >> b.0),
                    Operator::Shl if is_known_shift => (a.0.checked_mul(1 << b.0)?, a.1.checked_mul(1 << b.0)?),
                    _ => return compare(*operator, a, b),
                }
            }
            _ => return None,
        })
    }
}

fn compare(operator: Operator, a: Interval, b: Interval) -> Option<Interval> {
    let (same, apart) = (a.0 == a.1 && a == b, a.1 < b.0 || b.1 < a.0);
    let (always, never) = match operator {
        Operator::Eq => (same, apart),
        Operator::Ne => (apart, same),
        Operator::Lt => (a.1 < b.0, a.0 >= b.1),
        Operator::Le => (a.1 <= b.0, a.0 > b.1),
        Operator::Gt => (a.0 > b.1, a.1 <= b.0),
        Operator::Ge => (a.0 >= b.1, a.1 < b.0),
        _ => return None,
    };
    Some((always.into(), (!never).into()))
}
