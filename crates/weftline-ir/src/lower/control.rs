//! Blocks, branches and loops.

use super::expressions::reached;
use super::facts::{Facts, Origin};
use super::values::{Location, Value};
use super::{Lowering, Result};
use crate::cost::{SUBSLICE_TRIPS, UNKNOWN_TRIPS};
use crate::ir::{Check, Expr, LabelId, Statement};
use crate::syntax::{Arm, Expr as Syntax, Label, Operator};
use crate::types::Scalar;

/// A block or a loop that is being lowered.
pub(super) struct Target {
    label: LabelId,
    /// Takes the value of each `break`, once there is one.
    result: Option<Location>,
}

/// Whether a loop's body can leave it, other than by a fault. The labels up to `outer` are of what lies around it.
fn leaves_early(body: &[Statement], own: LabelId, outer: LabelId) -> bool {
    body.iter().take_while(|statement| !matches!(statement, Statement::Report(..))).any(|statement| match statement {
        Statement::Break(label) => *label == own || *label <= outer,
        Statement::Continue(label) => *label <= outer,
        _ => statement.blocks().into_iter().any(|block| leaves_early(block, own, outer)),
    })
}

impl Lowering {
    /// Adds a value to those that meet after a branch.
    fn merge(&mut self, result: &mut Option<Location>, value: Value) -> Result<()> {
        if matches!(value, Value::Never) {
            return Ok(());
        }
        let (location, stores) = (result.take().map_or_else(|| self.declare_like("result", &value), Ok)?, self.stores);
        self.store(&location, value)?;
        (*result, self.stores) = (Some(location), stores);
        Ok(())
    }

    fn merged(&mut self, result: Option<Location>) -> Result<Value> {
        result.map_or(Ok(Value::Never), |location| self.read(&location))
    }

    /// Lowers code in which `break` may name `label`. Gives the IR's label, and where the `break`s put their value.
    pub(super) fn with_target<T>(
        &mut self,
        name: Label,
        lower: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(LabelId, Option<Location>, T)> {
        let label = self.new_label();
        self.frame().targets.insert(name, Target { label, result: None });
        let inner = self.scoped(lower)?;
        self.group.note_landing(label);
        Ok((label, self.frame().targets.remove(&name).and_then(|target| target.result), inner))
    }

    pub(super) fn block(&mut self, label: Option<Label>, steps: &'static [Syntax]) -> Result<Value> {
        let lower = |this: &mut Self| {
            steps
                .iter()
                .try_fold(Value::UNIT, |last, step| if let Value::Never = last { Ok(last) } else { this.value(step) })
        };
        match label {
            Some(label) => self.labelled(label, lower),
            None => lower(self),
        }
    }

    pub(super) fn labelled(&mut self, name: Label, lower: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        let start = self.body.len();
        let (label, mut result, value) = self.with_target(name, lower)?;
        if result.is_none() {
            return Ok(value);
        }
        self.merge(&mut result, value)?;
        let body = self.body.split_off(start);
        self.body.push(Statement::Block(label, body));
        self.merged(result)
    }

    pub(super) fn leave(&mut self, name: Label, value: &'static Syntax) -> Result<Value> {
        let [value] = reached!(self.operand_array([value])?);
        let Some(mut target) = self.frame().targets.remove(&name) else { return self.mismatch("a label") };
        self.merge(&mut target.result, value)?;
        self.group.note_jump(target.label);
        self.body.push(Statement::Break(target.label));
        self.frame().targets.insert(name, target);
        Ok(Value::Never)
    }

    pub(super) fn next_round(&mut self, name: Label) -> Result<Value> {
        let Some(&Target { label, .. }) = self.frame().targets.get(&name) else { return self.mismatch("a label") };
        self.body.push(Statement::Continue(label));
        Ok(Value::Never)
    }

    /// `None` if it does not come to an end.
    fn condition(&mut self, expr: &'static Syntax) -> Result<Option<Expr>> {
        self.operand_array([expr])?.map(|[value]| self.typed(value, Scalar::Bool)).transpose()
    }

    fn branch(
        &mut self,
        condition: Expr,
        yes: impl FnOnce(&mut Self) -> Result<Value>,
        no: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        match self.truth_of(&condition) {
            Some(true) => return yes(self),
            Some(false) => return no(self),
            None => {}
        }
        let mut result = None;
        let (yes, ()) = self.nested(|this| yes(this).and_then(|value| this.merge(&mut result, value)))?;
        let (no, ()) = self.nested(|this| no(this).and_then(|value| this.merge(&mut result, value)))?;
        self.body.push(Statement::If(condition, yes, no));
        self.merged(result)
    }

    pub(super) fn conditional(
        &mut self,
        condition: &'static Syntax,
        yes: &'static Syntax,
        no: &'static Syntax,
    ) -> Result<Value> {
        let condition = reached!(self.condition(condition)?);
        self.branch(condition, |this| this.value(yes), |this| this.value(no))
    }

    /// `a && b` if `goes_on` is true, and else `a || b`.
    pub(super) fn short_circuit(&mut self, a: &'static Syntax, b: &'static Syntax, goes_on: bool) -> Result<Value> {
        let a = reached!(self.condition(a)?);
        match self.truth_of(&a) {
            Some(known) if known == goes_on => return self.value(b),
            Some(known) => return Ok(Value::Data(Expr::boolean(known))),
            None => {}
        }
        let (mut steps, b) = self.nested(|this| this.condition(b))?;
        if let (true, Some(b)) = (steps.is_empty(), &b) {
            // With no check in `b`, it is safe to evaluate anywhere.
            let operator = if goes_on { Operator::BitAnd } else { Operator::BitOr };
            return Ok(Value::Data(Expr::binary(operator, a, b.clone())));
        }
        let result = self.new_variable("holds", Scalar::Bool.into())?;
        let so_far = Expr::Load(result.clone());
        self.body.push(Statement::Assign(result.clone(), a));
        steps.extend(b.map(|b| Statement::Assign(result, b)));
        self.body.push(Statement::If(
            if goes_on { so_far.clone() } else { so_far.clone().negated() },
            steps,
            Vec::new(),
        ));
        Ok(Value::Data(so_far))
    }

    /// `match`. The arms follow one another, so that their number does not deepen the code.
    pub(super) fn choice(&mut self, subject: &'static Syntax, arms: &'static [Arm]) -> Result<Value> {
        let [subject] = reached!(self.operand_array([subject])?);
        let (subject, label, mut result) = (self.keep("subject", subject)?, self.new_label(), None);
        let (body, ()) = self.nested(|this| {
            for (index, arm) in arms.iter().enumerate() {
                let matches = this.destructure(&arm.pattern, subject.clone(), None)?;
                let mut body = |this: &mut Self| this.value(&arm.body).and_then(|value| this.merge(&mut result, value));
                // rustc has shown that the arms leave no case out.
                if index + 1 == arms.len() && arm.guard.is_none() {
                    return body(this);
                }
                let mut taken = |this: &mut Self| {
                    body(this)?;
                    this.body.push(Statement::Break(label));
                    Ok(Value::Never)
                };
                let guarded = |this: &mut Self| match &arm.guard {
                    Some(guard) => {
                        let holds = reached!(this.condition(guard)?);
                        this.branch(holds, taken, |_| Ok(Value::UNIT))
                    }
                    None => taken(this),
                };
                if let Value::Never = this.branch(matches, guarded, |_| Ok(Value::UNIT))? {
                    return Ok(());
                }
            }
            // The last arm has a guard. Without this, the result would have no value here.
            this.fault(Check::Message("no arm matches"), [Expr::size(0), Expr::size(0)]);
            Ok(())
        })?;
        self.body.push(Statement::Block(label, body));
        self.merged(result)
    }

    /// `loop` or `while`.
    pub(super) fn repetition(
        &mut self,
        name: Label,
        condition: Option<&'static Syntax>,
        body: &'static Syntax,
    ) -> Result<Value> {
        self.loops_on_data = true;
        let (label, result, (body, _)) = self.with_target(name, |this| {
            this.nested(|this| {
                if let Some(condition) = condition {
                    const UNIT: &Syntax = &Syntax::Tuple(&[]);
                    let ends = reached!(this.condition(condition)?).negated();
                    if let Value::Never = this.branch(ends, |this| this.leave(name, UNIT), |_| Ok(Value::UNIT))? {
                        return Ok(Value::Never);
                    }
                }
                this.value(body)
            })
        })?;
        self.body.push(Statement::Loop(label, body));
        self.merged(result)
    }

    /// A loop from `start` up to `end`, which are fixed. `body` is given the counter, and gives the loop's label.
    pub(super) fn count(
        &mut self,
        name: &'static str,
        [start, end]: [Expr; 2],
        body: impl FnOnce(&mut Self, Expr) -> Result<LabelId>,
    ) -> Result<()> {
        let (first, last) = (self.range_of(&start).0, self.range_of(&end).1 - 1);
        let most = u64::try_from(last + 1 - first).unwrap_or(0);
        let origin = self.origin_of(&Expr::binary(Operator::Sub, end.clone(), start.clone()));
        let is_within_slice = self.origin_of(&end) == Origin::Length;
        match &origin {
            _ if most <= 1 << 16 || is_within_slice => {}
            Origin::Call(inputs) => self.loop_inputs.extend(inputs),
            _ => self.loops_on_data = true,
        }
        let trips = match origin {
            _ if most <= 1 << 16 => most,
            Origin::Call(_) => UNKNOWN_TRIPS,
            _ => SUBSLICE_TRIPS,
        };

        let place = self.new_variable(name, start.ty())?;
        let counter = self.variables.len() - 1;
        let origin = if let Origin::Call(_) = origin { origin } else { Origin::Data };
        self.facts.insert(counter, Facts { range: Some((first, last.max(first))), origin });
        let outermost = self.labels;
        let (body, label) = self.nested(|this| body(this, Expr::Load(place)))?;
        // As in `for _ in 0..u64::MAX`, the count may be only a formality, and the data what ends the loop.
        self.loops_on_data |= most > 1 << 16 && !is_within_slice && leaves_early(&body, label, outermost);
        self.body.push(Statement::For { label, counter, start, end, trips, body });
        Ok(())
    }

    /// A loop that the user did not write.
    pub(super) fn count_to(&mut self, end: Expr, body: impl FnOnce(&mut Self, Expr) -> Result<()>) -> Result<()> {
        self.count("index", [Expr::size(0), end], |this, index| body(this, index).map(|()| this.new_label()))
    }
}
