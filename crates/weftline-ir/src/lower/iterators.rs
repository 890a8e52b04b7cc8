//! `for`. Every iterator of the language knows its length and can give any of its items, so each loop only counts.

use super::expressions::reached;
use super::values::{Location, Slice, Value};
use super::{Lowering, Result};
use crate::ir::{Check, Expr, Intrinsic};
use crate::syntax::{Expr as Syntax, Iterator, Label, Operator, Pattern, Range};
use crate::types::Scalar;

/// How to find an item from its number. All expressions are fixed.
enum Items {
    /// Counts up or down from a number.
    Numbers(Expr, Operator),
    /// With `Some`, references that are mutable or not.
    Elements(Slice, Option<bool>),
    /// Its item `k` is the inner one's `first + k * step`, or `first - k * step`.
    Picked {
        inner: Box<Items>,
        first: Expr,
        direction: Operator,
        step: Expr,
    },
    Pairs(Box<[Items; 2]>),
    Copied(Box<Items>),
}

impl Items {
    fn walks_slice(&self) -> bool {
        match self {
            Self::Numbers(..) => false,
            Self::Elements(..) => true,
            Self::Picked { inner, .. } | Self::Copied(inner) => inner.walks_slice(),
            Self::Pairs(both) => both.iter().any(Self::walks_slice),
        }
    }
}

fn least(a: Expr, b: Expr) -> Expr {
    if a == b { a } else { Expr::intrinsic(Intrinsic::Min, Scalar::U64, [a, b]) }
}

impl Lowering {
    pub(super) fn iteration(
        &mut self,
        name: Label,
        pattern: &'static Pattern,
        iterator: &'static Iterator,
        body: &'static Syntax,
    ) -> Result<Value> {
        let (bounds, items) = match iterator {
            Iterator::Range(range) if !range.inclusive => (reached!(self.bounds(range)?), None),
            _ => {
                let (items, count) = reached!(self.items(iterator)?);
                ([Expr::size(0), count], Some(items))
            }
        };
        let counter = match (pattern, &items) {
            (Pattern::Bind { name, .. }, None) => name,
            _ => "step",
        };
        let is_over_slice = items.as_ref().is_some_and(Items::walks_slice);
        self.loops_over_slices += usize::from(is_over_slice);
        self.count(counter, bounds, |this, number| {
            this.slice_counters.extend(is_over_slice.then(|| this.variables.len() - 1));
            let item = items.map_or(Ok(Value::Data(number.clone())), |items| this.item(&items, number))?;
            this.bind(pattern, item)?;
            Ok(this.with_target(name, |this| this.value(body))?.0)
        })?;
        self.loops_over_slices -= usize::from(is_over_slice);
        Ok(Value::UNIT)
    }

    fn bounds(&mut self, range: &'static Range) -> Result<Option<[Expr; 2]>> {
        let Some((start, end)) = range.start.zip(range.end) else { return self.mismatch("a range") };
        let Some([start, end]) = self.operand_array([start, end])? else { return Ok(None) };
        let start = self.scalar(start)?;
        let end = self.typed(end, start.scalar())?;
        if !start.scalar().is_integer() {
            return self.mismatch("a range");
        }
        Ok(Some([self.fixed("start", start)?, self.fixed("end", end)?]))
    }

    /// With their count. `None` if an operand does not come to an end.
    fn items(&mut self, iterator: &'static Iterator) -> Result<Option<(Items, Expr)>> {
        macro_rules! reached {
            ($value:expr) => {{
                let Some(value) = $value else { return Ok(None) };
                value
            }};
        }
        let (add, subtract) = (|a, b| Expr::binary(Operator::Add, a, b), |a, b| Expr::binary(Operator::Sub, a, b));
        let picked = |inner, first, direction, step| Items::Picked { inner: Box::new(inner), first, direction, step };
        let (zero, one) = (Expr::size(0), Expr::size(1));
        let (items, count) = match iterator {
            Iterator::Range(range) | Iterator::Rev(Iterator::Range(range @ Range { inclusive: true, .. })) => {
                let [start, end] = reached!(self.bounds(range)?);
                let count = self.count_between(&start, &end, range.inclusive);
                match iterator {
                    Iterator::Range(_) => (Items::Numbers(start, Operator::Add), count),
                    _ => (Items::Numbers(end, Operator::Sub), count),
                }
            }
            Iterator::Elements(source, borrows) => {
                let (location, borrows) = match borrows {
                    Some(mutable) => (self.location(source)?, Some(*mutable)),
                    None => match reached!(self.operand_array([source])?) {
                        [Value::Reference { to, mutable }] => (*to, Some(mutable)),
                        [array] => (self.keep("array", array)?, None),
                    },
                };
                let slice = self.slice_behind(location)?;
                let len = slice.len.clone();
                (Items::Elements(slice, borrows), len)
            }
            Iterator::Rev(inner) => {
                let (inner, count) = reached!(self.items(inner)?);
                (picked(inner, subtract(count.clone(), one.clone()), Operator::Sub, one), count)
            }
            Iterator::StepBy(inner, number, _) | Iterator::Take(inner, number) | Iterator::Skip(inner, number) => {
                let (inner, count) = reached!(self.items(inner)?);
                let [number] = reached!(self.operand_array([number])?);
                let number = self.fixed_size("count", number)?;
                let is_zero = |value: &Expr| Expr::binary(Operator::Eq, value.clone(), Expr::size(0));
                match iterator {
                    Iterator::StepBy(.., line) => {
                        self.at_line(*line);
                        let check = Check::Message("`step_by` needs a step above zero");
                        self.fault_if(is_zero(&number), check, [zero.clone(), zero.clone()])?;
                        let later = Expr::binary(Operator::Div, subtract(count.clone(), one.clone()), number.clone());
                        let steps = Expr::select(is_zero(&count), zero.clone(), add(later, one));
                        (picked(inner, zero, Operator::Add, number), least(steps, count))
                    }
                    Iterator::Take(..) => (inner, least(count, number)),
                    _ => {
                        let rest = subtract(count.clone(), least(count.clone(), number.clone()));
                        (picked(inner, number, Operator::Add, one), least(rest, count))
                    }
                }
            }
            Iterator::Zip(a, b) => {
                let ((a, first), (b, second)) = (reached!(self.items(a)?), reached!(self.items(b)?));
                (Items::Pairs(Box::new([a, b])), least(first, second))
            }
            Iterator::Enumerate(inner) => {
                let (inner, count) = reached!(self.items(inner)?);
                (Items::Pairs(Box::new([Items::Numbers(zero, Operator::Add), inner])), count)
            }
            Iterator::Copied(inner) => {
                let (inner, count) = reached!(self.items(inner)?);
                (Items::Copied(Box::new(inner)), count)
            }
        };
        let (fewest, most) = self.range_of(&count);
        Ok(Some((items, if fewest == most { Expr::integer(Scalar::U64, most) } else { self.fixed("count", count)? })))
    }

    /// A range of all 2^64 numbers counts as one less, which no loop lives to see.
    fn count_between(&self, start: &Expr, end: &Expr, inclusive: bool) -> Expr {
        if let (Expr::Literal(of, start), Expr::Literal(_, end)) = (start, end) {
            let count = of.integer(*end) - of.integer(*start) + i128::from(inclusive);
            return Expr::integer(Scalar::U64, count.clamp(0, u64::MAX.into()));
        }
        let [first, last] = [start, end].map(|bound| bound.clone().cast(Scalar::U64));
        let mut count = Expr::binary(Operator::Sub, last, first);
        if inclusive {
            count = Expr::binary(Operator::Add, least(count, Expr::Literal(Scalar::U64, u64::MAX - 1)), Expr::size(1));
        }
        Expr::select(Expr::binary(Operator::Le, start.clone(), end.clone()), count, Expr::size(0))
    }

    fn item(&mut self, items: &Items, number: Expr) -> Result<Value> {
        Ok(match items {
            Items::Numbers(first, direction) => {
                Value::Data(Expr::binary(*direction, first.clone(), number.cast(first.scalar())))
            }
            Items::Elements(slice, borrows) => {
                let element = Location::Data(self.element_of(slice, number));
                borrows.map_or_else(|| self.read(&element), |mutable| Ok(Value::reference(element.clone(), mutable)))?
            }
            Items::Picked { inner, first, direction, step } => {
                let distance =
                    if *step == Expr::size(1) { number } else { Expr::binary(Operator::Mul, number, step.clone()) };
                self.item(inner, Expr::binary(*direction, first.clone(), distance))?
            }
            Items::Pairs(both) => {
                Value::Tuple(vec![self.item(&both[0], number.clone())?, self.item(&both[1], number)?])
            }
            Items::Copied(inner) => self.item(inner, number).and_then(|item| self.plain(item))?,
        })
    }
}
