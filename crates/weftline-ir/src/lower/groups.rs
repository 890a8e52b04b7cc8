//! Kernels that are written for a work-group.
//!
//! Outside its *phases*, every item of the group runs the same code on the same values, so all reach the same barriers.
//! That holds because such code can use no atomic, writes only private variables, and reads only memory that nothing
//! writes between two barriers. In a phase, an item writes only the elements that it is given, and its own variables,
//! and reads no other element of what is written.

use super::arithmetic::all;
use super::expressions::reached;
use super::races::Footprint;
use super::values::{Handle, Location, Value};
use super::{Lowering, Result};
use crate::discard;
use crate::ir::{Access, Expr, Kind, LabelId, Place, Reduction, Space, Statement, Step, VariableId};
use crate::syntax::{Expr as Syntax, Operator};
use crate::types::{Scalar, Type};

/// OpenCL promises 32 KiB.
const GROUP_BYTES: usize = (32 << 10) - 64;
const GROUP_ITEMS: usize = 1024;
/// All of a group's `Private`s: the registers of a GPU's multiprocessor. The host has them on one thread's stack.
const PRIVATE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct GroupState {
    pub items: Option<usize>,
    pub memory: Vec<VariableId>,
    pub footprints: Vec<Footprint>,
    private_bytes: usize,
    phase: Option<Phase>,
    /// Whether group memory is read outside a phase.
    has_readers: bool,
    /// Where the jumps go that may skip what is lowered next.
    jumps: Vec<LabelId>,
    /// The tiles and rows that a phase has been given.
    visited: Vec<usize>,
}

struct Phase {
    label: LabelId,
    faulted: VariableId,
    can_fault: bool,
    /// The index that an item is at, and its round, if the items take equally many.
    element: Option<(Expr, Expr)>,
}

impl GroupState {
    pub fn is_between_phases(&self) -> bool {
        self.items.is_some() && self.phase.is_none()
    }

    pub fn note_read(&mut self) {
        self.has_readers |= self.phase.is_none();
    }

    pub fn note_jump(&mut self, to: LabelId) {
        self.jumps.push(to);
    }

    pub fn note_landing(&mut self, label: LabelId) {
        self.jumps.retain(|to| *to != label);
    }

    /// `a / b` or `a % b`, where `a` may be a phase's index, `round * items + item`. A constant that divides `items` then
    /// divides the two terms apart, which C compilers do not find: the rounds' addresses differ by constants, and need no
    /// register each.
    pub fn divide(&self, operator: Operator, a: Expr, b: Expr) -> Expr {
        match (self.phase.as_ref().and_then(|phase| phase.element.as_ref()), self.items, &b) {
            (Some((index, round)), Some(items), &Expr::Literal(_, by))
                if a == *index && items.is_multiple_of(by as usize) =>
            {
                let of_item = Expr::binary(operator, Expr::Item, b);
                match operator {
                    Operator::Div => {
                        Expr::binary(Operator::Add, binary(Operator::Mul, round, items / by as usize), of_item)
                    }
                    _ => of_item,
                }
            }
            _ => Expr::binary(operator, a, b),
        }
    }

    /// Keeps the barriers of a kernel's body that something needs.
    pub fn settle_barriers(&self, body: &mut Vec<Statement>) {
        self.settle_readers(body);
        body.pop_if(|last| matches!(last, Statement::Barrier(_)));
    }

    fn settle_readers(&self, block: &mut Vec<Statement>) {
        block.retain(|statement| self.has_readers || !matches!(statement, Statement::BarrierForReaders));
        for statement in block {
            match statement {
                Statement::BarrierForReaders => *statement = Statement::Barrier(None),
                Statement::If(_, yes, no) => [yes, no].into_iter().for_each(|block| self.settle_readers(block)),
                Statement::Block(_, body) | Statement::Loop(_, body) | Statement::For { body, .. } => {
                    self.settle_readers(body)
                }
                _ => {}
            }
        }
    }
}

fn binary(operator: Operator, a: &Expr, b: usize) -> Expr {
    Expr::binary(operator, a.clone(), Expr::size(b))
}

impl Lowering {
    pub(super) fn start_group(&mut self, items: usize) -> Result<()> {
        if !items.is_power_of_two() || items > GROUP_ITEMS || self.group.items.replace(items).is_some() {
            return self
                .reject(format_args!("a kernel has one group, whose items are a power of two up to {GROUP_ITEMS}"));
        }
        Ok(())
    }

    /// An item that faults in a phase must still reach the barrier at its end.
    pub(super) fn leave_after_fault(&mut self) {
        let Some(phase) = &mut self.group.phase else { return self.body.push(Statement::Abandon) };
        phase.can_fault = true;
        let (faulted, label) = (phase.faulted, phase.label);
        self.body.extend([Statement::Assign(self.place_of(faulted), Expr::boolean(true)), Statement::Break(label)]);
    }

    pub(super) fn group_method(&mut self, probe: usize, name: &str, arguments: &'static [Syntax]) -> Result<Value> {
        if !self.group.is_between_phases() {
            return self.reject("a group cannot be used inside one of its own phases");
        }
        let [first] = reached!(self.operand_array([arguments.first().unwrap_or(&Syntax::Tuple(&[]))])?);
        let first = self.freeze(first)?;
        match (name, arguments) {
            ("shared" | "private", [_]) => {
                self.probed_type(probe).and_then(|ty| self.allocate(name == "shared", ty, first))
            }
            ("each", [_, body]) => self.each(first, body),
            ("sum", [_, term]) => self.reduce(Reduction::Sum, probe, first, term),
            ("min", [_, term]) => self.reduce(Reduction::Min, probe, first, term),
            ("max", [_, term]) => self.reduce(Reduction::Max, probe, first, term),
            ("inclusive_scan", [_]) => self.scan(first),
            _ => self.mismatch("a group"),
        }
    }

    fn items_in_group(&self) -> usize {
        self.group.items.expect("the kernel has a group")
    }

    fn group_array(&mut self, name: &'static str, ty: Type) -> Result<VariableId> {
        self.check_type(&ty)?;
        let pointer = self.new_pointer(name, ty, Access { space: Space::Group, writable: true });
        self.group.memory.push(pointer);
        let bytes: usize = self.group.memory.iter().map(|id| self.variables[*id].ty.size().next_multiple_of(8)).sum();
        if bytes > GROUP_BYTES {
            return self
                .reject(format_args!("its group needs {bytes} bytes of memory, but the limit is {GROUP_BYTES}"));
        }
        Ok(pointer)
    }

    fn indexed(array: Place, index: Expr) -> Place {
        let Type::Array(element, _) = array.ty.clone() else { unreachable!("a group's memory is an array") };
        array.then(Step::Index(index), (*element).clone())
    }

    fn allocate(&mut self, is_shared: bool, ty: Type, value: Value) -> Result<Value> {
        let Type::Array(element, len) = ty.clone() else { return self.mismatch("a group's memory") };
        if is_shared {
            let pointer = self.group_array("shared", ty)?;
            self.phase(|this| {
                this.share_out(Expr::size(len), |this, index, _| {
                    this.store(&Location::Data(Self::indexed(this.pointee(pointer), index)), value)
                })
            })?;
            return Ok(Value::Handle(Handle::Shared(pointer)));
        }
        self.group.private_bytes = self.group.private_bytes.saturating_add(ty.size());
        if self.group.private_bytes > PRIVATE_BYTES {
            let bytes = self.group.private_bytes;
            return self.reject(format_args!("its group has {bytes} private bytes, but the limit is {PRIVATE_BYTES}"));
        }
        let rounds = len.div_ceil(self.items_in_group());
        let (array, id) = (self.new_variable("private", Type::Array(element, rounds))?, self.variables.len() - 1);
        self.count_to(Expr::size(rounds), |this, round| {
            this.store(&Location::Data(Self::indexed(array, round)), value)
        })?;
        Ok(Value::Handle(Handle::Private(id, len)))
    }

    /// Code in which items differ, and the barrier that ends it.
    fn phase(&mut self, lower: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (label, flag) = (self.new_label(), self.new_variable("faulted", Scalar::Bool.into())?);
        let faulted = self.variables.len() - 1;
        self.group.phase = Some(Phase { label, faulted, can_fault: false, element: None });
        let (body, ()) = self.nested(lower)?;
        let can_fault = self.group.phase.take().is_some_and(|phase| phase.can_fault);
        self.body.push(Statement::BarrierForReaders);
        self.body.extend(can_fault.then(|| Statement::Assign(flag, Expr::boolean(false))));
        self.body.extend([Statement::Block(label, body), Statement::Barrier(can_fault.then_some(faulted))]);
        self.stores += 1;
        Ok(())
    }

    /// Gives `body` each index below `len` that falls to this item, and the round in which it does.
    fn share_out(&mut self, len: Expr, body: impl FnOnce(&mut Self, Expr, Expr) -> Result<()>) -> Result<()> {
        let items = self.items_in_group();
        let rounds = match &len {
            Expr::Literal(_, len) => Expr::size((*len as usize).div_ceil(items)),
            _ => {
                let has_rest = binary(Operator::Ne, &binary(Operator::Rem, &len, items), 0).cast(Scalar::U64);
                self.fixed("rounds", Expr::binary(Operator::Add, binary(Operator::Div, &len, items), has_rest))?
            }
        };
        self.count_to(rounds, |this, round| {
            let index = Expr::binary(Operator::Add, binary(Operator::Mul, &round, items), Expr::Item);
            let index = this.fixed("element", index)?;
            // With a ragged last round, the two terms would seem to reach further than the index does.
            let is_even = matches!(len, Expr::Literal(_, len) if (len as usize).is_multiple_of(items));
            if let Some(phase) = &mut this.group.phase {
                phase.element = is_even.then(|| (index.clone(), round.clone()));
            }
            this.only_if(Expr::binary(Operator::Lt, index.clone(), len.clone()), |this| {
                let greatest = this.range_of(&len).1 - 1;
                if let Some(range) =
                    this.facts.get_mut(&(this.variables.len() - 1)).and_then(|facts| facts.range.as_mut())
                {
                    range.1 = range.1.min(greatest).max(range.0);
                }
                body(this, index, round)
            })
        })
    }

    fn only_if(&mut self, condition: Expr, lower: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.truth_of(&condition) == Some(true) {
            return lower(self);
        }
        let (body, ()) = self.nested(lower)?;
        self.body.push(Statement::If(condition, body, Vec::new()));
        Ok(())
    }

    fn apply(&mut self, closure: &'static Syntax, arguments: Vec<Value>) -> Result<Value> {
        let Syntax::Closure(label, patterns, body) = closure else {
            return self.reject("write the closure where the group's method is called");
        };
        self.isolated(arguments, |this, arguments| {
            patterns.iter().zip(arguments).try_for_each(|(pattern, argument)| this.bind(pattern, argument))?;
            this.labelled(*label, |this| this.value(body))
        })
    }

    fn handle(&mut self, value: Value) -> Result<Handle> {
        if let Value::Handle(handle) = self.plain(value)? { Ok(handle) } else { self.mismatch("a group's memory") }
    }

    fn len_of(&self, target: Handle) -> Result<Expr> {
        Ok(match target {
            Handle::Shared(id) if let Type::Array(_, len) = self.variables[id].ty => Expr::size(len),
            Handle::Private(_, len) => Expr::size(len),
            Handle::Parameter(index) if let Kind::Tile { rows, columns } = self.parameters[index].kind => {
                Expr::size(rows * columns)
            }
            Handle::Parameter(index) if self.parameters[index].kind == Kind::Row => {
                self.pointer_and_words(index).1.remove(0)
            }
            _ => return self.mismatch("a group's memory"),
        })
    }

    /// A target's element, and whether it exists: a tile may reach beyond its array.
    fn element_in(&mut self, target: Handle, index: &Expr, round: &Expr) -> (Place, Expr) {
        let always = Expr::boolean(true);
        match target {
            Handle::Shared(pointer) => (Self::indexed(self.pointee(pointer), index.clone()), always),
            Handle::Private(array, _) => (Self::indexed(self.place_of(array), round.clone()), always),
            Handle::Parameter(parameter) => {
                let (pointer, words) = self.pointer_and_words(parameter);
                let Kind::Tile { columns, .. } = self.parameters[parameter].kind else {
                    return (self.element(pointer, index.clone()), always);
                };
                let [row, column] =
                    [Operator::Div, Operator::Rem].map(|it| self.group.divide(it, index.clone(), Expr::size(columns)));
                let below = |index: &Expr, word: usize| Expr::binary(Operator::Lt, index.clone(), words[word].clone());
                let exists = all(below(&row, 0), below(&column, 1));
                let offset = Expr::binary(Operator::Add, Expr::binary(Operator::Mul, row, words[2].clone()), column);
                (self.element(pointer, offset), exists)
            }
        }
    }

    fn each(&mut self, targets: Value, body: &'static Syntax) -> Result<Value> {
        let (is_tuple, targets) =
            if let Value::Tuple(targets) = targets { (true, targets) } else { (false, vec![targets]) };
        let targets: Vec<_> = targets.into_iter().map(|target| self.handle(target)).collect::<Result<_>>()?;
        let lens: Vec<_> = targets.iter().map(|target| self.len_of(*target)).collect::<Result<_>>()?;
        if lens.is_empty() || lens.iter().any(|len| *len != lens[0]) {
            return self
                .reject("what `each` visits together must have the same length, and a row must be visited alone");
        }
        let is_certain = self.depth == 0 && self.group.jumps.is_empty();
        let outputs = targets.iter().filter(|target| matches!(target, Handle::Parameter(_))).count();
        self.phase(|this| {
            this.share_out(lens[0].clone(), |this, index, round| {
                let (places, exists): (Vec<_>, Vec<_>) =
                    targets.iter().map(|it| this.element_in(*it, &index, &round)).unzip();
                let exists = exists.into_iter().filter(|it| *it != Expr::boolean(true)).fold(Expr::boolean(true), all);
                this.only_if(exists, |this| {
                    // An output is reached through a pointer of its own, to see whether it is overwritten.
                    let own = |(target, place): (&Handle, Place)| match target {
                        Handle::Parameter(_) => Own::Pointer(this.point_to("own", place)),
                        _ => Own::Place(place),
                    };
                    let own: Vec<Own> = targets.iter().zip(places).map(own).collect();
                    let mut elements: Vec<_> = own.iter().map(|own| own.reference(this)).collect();
                    let (start, first) = (this.body.len(), this.variables.len());
                    this.apply(
                        body,
                        vec![Value::Data(index), if is_tuple { Value::Tuple(elements) } else { elements.remove(0) }],
                    )?;
                    this.note_footprint(start, first, &Vec::from_iter(own.iter().filter_map(Own::place)));
                    for (target, own) in targets.iter().zip(own) {
                        if let (&Handle::Parameter(parameter), Own::Pointer(pointer)) = (target, own)
                            && !this.group.visited.contains(&parameter)
                        {
                            this.group.visited.push(parameter);
                            let overwrites =
                                discard::overwrites(&this.body[start..], pointer, &this.variables[pointer].ty);
                            this.parameters[parameter].discards = is_certain && outputs == 1 && overwrites;
                        }
                    }
                    Ok(())
                })
            })
        })?;
        Ok(Value::UNIT)
    }

    /// Each item takes its terms in order, and the items' results are folded by halves.
    fn reduce(&mut self, reduction: Reduction, probe: usize, count: Value, term: &'static Syntax) -> Result<Value> {
        let (of, count, items) = (self.probed_scalar(probe)?, self.fixed_size("count", count)?, self.items_in_group());
        let ty = Type::array(of.into(), items);
        let known =
            self.group.memory.iter().find(|id| self.variables[**id].name == "folded" && self.variables[**id].ty == ty);
        let scratch = known.copied().map_or_else(|| self.group_array("folded", ty), Ok)?;
        let (scratch, total) = (self.pointee(scratch), self.new_variable("total", of.into())?);
        let at = |distance| Self::indexed(scratch.clone(), binary(Operator::Add, &Expr::Item, distance));
        self.phase(|this| {
            this.assign(&total, Expr::Literal(of, reduction.identity(of)))?;
            this.share_out(count, |this, index, _| match this.apply(term, vec![Value::Data(index)])? {
                Value::Never => Ok(()),
                term => this
                    .typed(term, of)
                    .and_then(|term| this.assign(&total, reduction.apply(Expr::Load(total.clone()), term))),
            })?;
            this.assign(&at(0), Expr::Load(total.clone()))
        })?;
        for half in (0..items.ilog2()).rev().map(|level| 1 << level) {
            let fold = Statement::Assign(at(0), reduction.apply(Expr::Load(at(0)), Expr::Load(at(half))));
            let is_active = binary(Operator::Lt, &Expr::Item, half);
            self.body.extend([Statement::If(is_active, vec![fold], Vec::new()), Statement::Barrier(None)]);
        }
        let result = self.define("total", Expr::Load(Self::indexed(scratch, Expr::size(0))))?;
        self.body.push(Statement::Barrier(None));
        Ok(Value::Data(Expr::Load(result)))
    }

    /// Sklansky's scan: at each width, the upper half of every block takes in the last element of its lower half.
    fn scan(&mut self, target: Value) -> Result<Value> {
        let Handle::Shared(pointer) = self.handle(target)? else { return self.mismatch("a group's memory") };
        let array = self.pointee(pointer);
        let len = match &array.ty {
            Type::Array(element, len) if element.scalar().is_some_and(|of| of != Scalar::Bool) => *len,
            _ => return self.mismatch("an array of numbers"),
        };
        for half in (0..len.next_power_of_two().ilog2()).map(|level| 1 << level) {
            self.phase(|this| {
                this.share_out(Expr::size(len), |this, index, _| {
                    this.only_if(binary(Operator::Ne, &binary(Operator::BitAnd, &index, half), 0), |this| {
                        let lower = binary(Operator::Sub, &binary(Operator::BitAnd, &index, !(half - 1)), 1);
                        let [lower, own] = [lower, index.clone()].map(|index| Self::indexed(array.clone(), index));
                        this.assign(&own, Reduction::Sum.apply(Expr::Load(lower), Expr::Load(own.clone())))
                    })
                })
            })?;
        }
        Ok(Value::UNIT)
    }
}

/// An element that `each` gives to its closure.
enum Own {
    Place(Place),
    Pointer(VariableId),
}

impl Own {
    fn place(&self) -> Option<&Place> {
        if let Self::Place(place) = self { Some(place) } else { None }
    }

    fn reference(&self, lowering: &Lowering) -> Value {
        let place = match self {
            Self::Place(place) => place.clone(),
            Self::Pointer(pointer) => lowering.pointee(*pointer),
        };
        Value::reference(Location::Data(place), true)
    }
}
