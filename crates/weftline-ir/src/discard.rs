//! Whether code assigns all of an element before it reads any of it, on every path that does not fault.

use std::collections::HashMap;
use std::ops::Range;

use crate::ir::{self, Expr, LabelId, Place, Root, Statement, Step, VariableId};
use crate::types::Type;

/// The most rounds of loops that are followed one by one, to see them fill an array.
const ROUNDS: usize = 1 << 14;

/// Which bytes are assigned on every path to a point. `None` where no path leads.
type Assigned = Option<Vec<bool>>;

pub(crate) fn overwrites(body: &[Statement], pointer: VariableId, ty: &Type) -> bool {
    let mut analysis =
        Analysis { pointer, ty, reads_old: false, known: HashMap::new(), jumps: HashMap::new(), rounds: ROUNDS };
    let mut assigned = Some(vec![false; ty.size()]);
    analysis.block(body, &mut assigned);
    !analysis.reads_old && assigned.is_none_or(|bytes| !bytes.contains(&false))
}

struct Analysis<'a> {
    pointer: VariableId,
    ty: &'a Type,
    reads_old: bool,
    /// The counters of the loops that are being followed.
    known: HashMap<VariableId, u64>,
    /// What is assigned at the `break`s (true) and the `continue`s of each label.
    jumps: HashMap<(LabelId, bool), Assigned>,
    rounds: usize,
}

fn meet(into: &mut Assigned, other: Assigned) {
    match (into.as_mut(), other) {
        (Some(ours), Some(theirs)) => ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours &= theirs),
        (None, other) => *into = other,
        (_, None) => {}
    }
}

impl Analysis<'_> {
    fn block(&mut self, block: &[Statement], assigned: &mut Assigned) {
        for statement in block {
            let Some(bytes) = assigned else { return };
            for expr in statement.expressions() {
                expr.visit(&mut |expr| {
                    if let Expr::Load(place) | Expr::Address(place) = expr {
                        self.reads_old |= self.bytes(place).is_some_and(|(range, _)| bytes[range].contains(&false));
                    }
                });
            }
            match statement {
                Statement::Assign(place, _) => {
                    if let Some((range, true)) = self.bytes(place) {
                        bytes[range].fill(true);
                    }
                }
                Statement::If(_, yes, no) => {
                    let mut other = assigned.clone();
                    self.block(yes, assigned);
                    self.block(no, &mut other);
                    meet(assigned, other);
                }
                Statement::Block(label, body) => {
                    self.block(body, assigned);
                    self.arrive(*label, true, assigned);
                }
                // Later rounds start with no less assigned than the first.
                Statement::Loop(label, body) => {
                    self.block(body, assigned);
                    *assigned = None;
                    self.arrive(*label, true, assigned);
                }
                Statement::For { label, counter, start, end, body, .. } => {
                    self.count(*label, *counter, self.value(start).zip(self.value(end)), body, assigned);
                }
                Statement::Break(label) => meet(self.jumps.entry((*label, true)).or_default(), assigned.take()),
                Statement::Continue(label) => meet(self.jumps.entry((*label, false)).or_default(), assigned.take()),
                Statement::Report(..) => *assigned = None,
                _ => {}
            }
        }
    }

    fn arrive(&mut self, label: LabelId, is_break: bool, assigned: &mut Assigned) {
        meet(assigned, self.jumps.remove(&(label, is_break)).flatten());
    }

    fn count(
        &mut self,
        label: LabelId,
        counter: VariableId,
        bounds: Option<(u64, u64)>,
        body: &[Statement],
        assigned: &mut Assigned,
    ) {
        let mut assigns = false;
        ir::visit(body, &mut |statement| {
            assigns |= matches!(statement, Statement::Assign(place, _) if place.root == Root::Pointee(self.pointer));
        });
        match bounds.filter(|(start, end)| assigns && end.saturating_sub(*start) <= self.rounds as u64) {
            Some((start, end)) => {
                self.rounds -= end.saturating_sub(start) as usize;
                for value in start..end {
                    self.known.insert(counter, value);
                    self.block(body, assigned);
                    self.arrive(label, false, assigned);
                }
                self.known.remove(&counter);
            }
            None => self.block(body, &mut assigned.clone()),
        }
        self.arrive(label, true, assigned);
    }

    fn value(&self, expr: &Expr) -> Option<u64> {
        match expr {
            Expr::Literal(of, bits) => u64::try_from(of.integer(*bits)).ok(),
            Expr::Load(Place { root: Root::Variable(id), .. }) => self.known.get(id).copied(),
            _ => None,
        }
    }

    /// The bytes of the element that a place may be, and whether it is all of them.
    fn bytes(&self, place: &Place) -> Option<(Range<usize>, bool)> {
        if place.root != Root::Pointee(self.pointer) {
            return None;
        }
        let (mut start, mut ty) = (0, self.ty);
        for step in &place.path {
            match (step, ty) {
                (Step::Field(index), Type::Struct(of)) => {
                    (start, ty) = (start + of.fields[*index].offset, &of.fields[*index].ty);
                }
                (Step::Index(index), Type::Array(element, len))
                    if let Some(index) = self.value(index).filter(|index| *index < *len as u64) =>
                {
                    (start, ty) = (start + index as usize * element.size(), element);
                }
                _ => return Some((start..start + ty.size(), false)),
            }
        }
        Some((start..start + ty.size(), true))
    }
}
