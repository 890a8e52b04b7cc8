//! Patterns: what they test, and what they bind.

use super::arithmetic::all;
use super::facts::{Facts, Origin};
use super::values::{Location, Value};
use super::{Lowering, Result};
use crate::ir::{Expr, Root};
use crate::syntax::{Coercion, Expr as Syntax, Operator, Pattern};

impl Lowering {
    /// `let`
    pub(super) fn declare(
        &mut self,
        pattern: &'static Pattern,
        coercion: Coercion,
        value: Option<&'static Syntax>,
    ) -> Result<Value> {
        let Some(syntax) = value else { return self.leave_unset(pattern).map(|()| Value::UNIT) };
        match self.value(syntax)? {
            Value::Never => Ok(Value::Never),
            // Nothing else refers to a literal's variable, and a copy would double the item's memory.
            Value::Data(Expr::Load(ref place))
                if let (
                    &Pattern::Bind { local, name, mutable, also: None },
                    Syntax::Array(..) | Syntax::Repeat(..) | Syntax::Struct { .. },
                    Root::Variable(id),
                ) = (pattern, syntax, &place.root) =>
            {
                self.variables[*id].name = name;
                if !mutable {
                    self.facts.insert(*id, Facts { range: None, origin: Origin::Data });
                }
                self.declare_local(local, Location::Data(place.clone()));
                Ok(Value::UNIT)
            }
            value => self.coerce(value, coercion).and_then(|value| self.bind(pattern, value)).map(|()| Value::UNIT),
        }
    }

    fn leave_unset(&mut self, pattern: &'static Pattern) -> Result<()> {
        match pattern {
            Pattern::Bind { local, name, .. } => self.declare_local(*local, Location::Unset(name)),
            Pattern::Sequence(head, tail) => head.iter().chain(*tail).try_for_each(|part| self.leave_unset(part))?,
            Pattern::Ignore => {}
            _ => return self.reject("give this `let` a value"),
        }
        Ok(())
    }

    /// A value in a pattern.
    fn compared(&mut self, expr: &'static Syntax, with: &Value) -> Result<Value> {
        let Syntax::Untyped(digits) = expr else { return self.value(expr) };
        let of = self.scalar(with.clone())?.scalar();
        self.literal(of, digits).map(Value::Data)
    }

    /// Binds a pattern that always matches.
    pub(super) fn bind(&mut self, pattern: &'static Pattern, value: Value) -> Result<()> {
        match (pattern, value) {
            (Pattern::Ignore, _) => Ok(()),
            (&Pattern::Bind { local, name, mutable, also: None }, value) => {
                let location = match value {
                    _ if mutable => self.variable(name, value)?,
                    // Built-in functions check their arguments, which costs nothing if those are literals.
                    Value::Data(Expr::Literal(..)) if self.frame().instance.function.is_built_in => {
                        Location::Fixed(value)
                    }
                    _ => self.keep(name, value)?,
                };
                self.declare_local(local, location);
                Ok(())
            }
            (Pattern::Sequence(head, []), Value::Tuple(fields)) if head.len() == fields.len() => {
                head.iter().zip(fields).try_for_each(|(pattern, field)| self.bind(pattern, field))
            }
            (_, value) => {
                let location = self.keep("value", value)?;
                self.destructure(pattern, location, None).map(drop)
            }
        }
    }

    /// Binds the pattern's names, and gives the condition on which it matches. Behind a reference, `borrows` says
    /// whether that is mutable, and names are then bound to references.
    pub(super) fn destructure(
        &mut self,
        pattern: &'static Pattern,
        mut subject: Location,
        mut borrows: Option<bool>,
    ) -> Result<Expr> {
        let always = Expr::boolean(true);
        if matches!(pattern, Pattern::Sequence(..) | Pattern::Struct(_)) {
            while subject.holds_reference() {
                let Value::Reference { to, mutable } = self.read(&subject)? else { unreachable!("it holds one") };
                (subject, borrows) = (*to, Some(mutable && borrows != Some(false)));
            }
        }
        let parts: Vec<(&Pattern, Location)> = match pattern {
            Pattern::Ignore => Vec::new(),
            &Pattern::Bind { local, name, mutable, also } => {
                let value = match borrows {
                    Some(mutable) => Value::reference(subject.clone(), mutable),
                    None => self.read(&subject)?,
                };
                let location = if mutable { self.variable(name, value) } else { self.keep(name, value) }?;
                self.declare_local(local, location);
                also.map(|also| (also, subject)).into_iter().collect()
            }
            Pattern::Reference(inner) => {
                let Some(target) = self.dereference(&subject)? else { return self.mismatch("a reference") };
                return self.destructure(inner, target, None);
            }
            Pattern::Struct(fields) => {
                let fields = fields.iter().map(|(name, pattern)| Some((pattern, subject.field(name)?)));
                fields.collect::<Option<_>>().map_or_else(|| self.mismatch("a struct"), Ok)?
            }
            Pattern::Sequence(head, tail) => {
                let (fields, array) =
                    (subject.fields(), subject.as_slice().filter(|_| matches!(subject, Location::Data(_))));
                let len = match (&fields, &array) {
                    (Some(fields), _) => fields.len(),
                    (_, Some(array)) => self.range_of(&array.len).0 as usize,
                    _ => return self.reject("a kernel cannot match a slice against a pattern; index it"),
                };
                if head.len() + tail.len() > len {
                    return self.mismatch("a tuple or an array");
                }
                let part = |index: usize| match &array {
                    Some(array) => Location::Data(self.element_of(array, Expr::size(index))),
                    None => fields.iter().flatten().nth(index).expect("the length was checked").clone(),
                };
                head.iter().chain(*tail).zip((0..head.len()).chain(len - tail.len()..len).map(part)).collect()
            }
            Pattern::Equal(constant) => {
                let value = self.read(&subject)?;
                let constant = self.compared(constant, &value)?;
                return self.binary(Operator::Eq, value, constant);
            }
            Pattern::Within(range) => {
                let value = self.read(&subject)?;
                let bounds = range.start.into_iter().chain(range.end).map(|bound| self.compared(bound, &value));
                let bounds = bounds.collect::<Result<_>>()?;
                return self.within(range, bounds, value);
            }
            Pattern::Any(choices) => {
                let choices = choices.iter().map(|choice| self.destructure(choice, subject.clone(), borrows));
                let choices: Vec<_> = choices.collect::<Result<_>>()?;
                return Ok(choices.into_iter().reduce(|a, b| Expr::binary(Operator::BitOr, a, b)).unwrap_or(always));
            }
        };
        parts.into_iter().try_fold(always.clone(), |so_far, (pattern, part)| {
            let matches = self.destructure(pattern, part, borrows)?;
            Ok(if matches == always { so_far } else { all(so_far, matches) })
        })
    }
}
