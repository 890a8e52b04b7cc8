//! From syntax to IR. Every call is inlined, and every reference becomes the place that it refers to.
//!
//! rustc has checked the function already, but the safety of the generated code does not rest on that: every index is
//! checked here, every store is checked against its place's type and access, and what is not understood is rejected.

mod arithmetic;
mod calls;
mod control;
mod expressions;
mod facts;
mod groups;
mod indexing;
mod iterators;
mod methods;
mod parameters;
mod patterns;
mod races;
mod scopes;
mod values;

use std::collections::HashMap;
use std::rc::Rc;

use self::facts::Facts;
use self::values::Location;
use crate::ir::{
    Access, Check, Expr, Kernel, Kind, LabelId, Parameter, Place, Root, Site, Statement, Variable, VariableId,
};
use crate::syntax::{self, Instance, Probe};
use crate::types::{Scalar, Type};
use crate::{cost, discard};

/// The largest variable, and all of an item's together, copies included.
const VARIABLE_BYTES: usize = 16 << 10;
const PRIVATE_BYTES: usize = 64 << 10;
/// A compiler can be expected to keep a variable up to this size in registers.
const REGISTER_BYTES: usize = 64;
/// All of a kernel's constant arrays and structs. OpenCL promises 64 KiB.
pub(crate) const CONSTANT_BYTES: usize = 48 << 10;
/// Expressions, once every call is inlined.
const EXPRESSIONS: usize = 200_000;
/// Branches and loops within each other. C compilers stop at 256 braces, and some of these need two.
const NESTING: usize = 100;
/// Expressions within each other, as the terms of a long sum are.
const RECURSION: usize = 2000;
/// The bytes of stack that [`lower`] may need. Unoptimised, each level of its recursion takes up to about 10 KiB.
pub const LOWERING_STACK: usize = RECURSION * (32 << 10);
/// Any one type, even if it is only used in place.
const TYPE_BYTES: usize = 1 << 30;

/// Why a kernel cannot be compiled.
#[derive(Debug, Clone)]
pub struct Rejection(pub String);

type Result<T, E = Rejection> = std::result::Result<T, E>;

/// `signature` has the name, kind and type of each of the function's parameters.
pub fn lower(instance: Instance, signature: Vec<(&'static str, Kind, Type)>) -> Result<Kernel> {
    let function = instance.function;
    let mut lowering = Lowering { position: (function.file, 0), ..Lowering::default() };
    let arguments = signature.into_iter().map(|parameter| lowering.parameter(parameter)).collect::<Result<_>>()?;
    lowering.check_parameters_together()?;
    lowering.inline(instance, arguments)?;
    lowering.check_footprints()?;

    let Lowering { mut parameters, mut body, variables, .. } = lowering;
    for parameter in &mut parameters {
        if parameter.kind == (Kind::Own { writes: true }) {
            parameter.discards = discard::overwrites(&body, parameter.variables[0], &parameter.ty);
        }
    }
    lowering.group.settle_barriers(&mut body);
    let (mut has_loops, mut prints) = (false, false);
    crate::ir::visit(&body, &mut |statement| match statement {
        Statement::Loop(..) => has_loops = true,
        Statement::For { start, end, .. } => {
            has_loops |= !matches!([start, end], [Expr::Literal(..), Expr::Literal(..)])
        }
        Statement::Print(..) => prints = true,
        _ => {}
    });
    let sizes = variables.iter().filter(|variable| variable.pointer.is_none()).map(|variable| variable.ty.size());
    let stack_bytes = sizes.filter(|size| *size > REGISTER_BYTES).sum();
    Ok(Kernel {
        name: function.name,
        parameters,
        sites: lowering.sites,
        // A kernel with a stack is never light, so no thread takes several of its items at once.
        cost: cost::of_block(&body).max(1).max(stack_bytes as u64),
        stack_bytes,
        loop_inputs: (!lowering.loops_on_data).then_some(lowering.loop_inputs),
        has_loops,
        prints,
        variables,
        group_memory: lowering.group.memory,
        constants: lowering.constants,
        indices: lowering.indices,
        slice_counters: lowering.slice_counters,
        body,
    })
}

#[derive(Default)]
struct Lowering {
    parameters: Vec<Parameter>,
    variables: Vec<Variable>,
    /// What is known of each variable that is assigned only once.
    facts: HashMap<VariableId, Facts>,
    constants: Vec<Vec<u8>>,
    indices: Vec<VariableId>,
    slice_counters: Vec<VariableId>,
    sites: Vec<Site>,
    /// The innermost block so far.
    body: Vec<Statement>,
    /// How many blocks are around it.
    depth: usize,
    labels: LabelId,
    /// The functions that are being inlined, the innermost last.
    frames: Vec<Frame>,
    /// The user's last file and line that is known.
    position: (&'static str, u32),
    /// Counts the stores that could change an expression which is lowered but not yet used.
    stores: usize,
    expressions: usize,
    recursion: usize,
    private_bytes: usize,
    loop_inputs: Vec<usize>,
    loops_on_data: bool,
    /// How many loops over slices are around the current statement.
    loops_over_slices: usize,
    group: groups::GroupState,
    /// Set while a phase's closure is lowered.
    isolation: Option<scopes::Isolation>,
}

struct Frame {
    instance: Rc<Instance>,
    locals: HashMap<usize, Location>,
    /// The keys of `locals`, in the order of their declarations.
    declared: Vec<usize>,
    targets: HashMap<syntax::Label, control::Target>,
}

impl Lowering {
    fn reject<T>(&self, why: impl std::fmt::Display) -> Result<T> {
        Err(Rejection(match self.position {
            (file, 0) => format!("{why} (in {file})"),
            (file, line) => format!("{why} (near {file}:{line})"),
        }))
    }

    /// For what rustc accepts only where the program brings operators or types of its own.
    fn mismatch<T>(&self, what: &str) -> Result<T> {
        self.reject(format_args!("a kernel cannot use a value of this type as {what}"))
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a function is being lowered")
    }

    fn at_line(&mut self, line: u32) {
        let function = self.frame().instance.function;
        if !function.is_built_in {
            self.position = (function.file, line);
        }
    }

    fn probed_type(&mut self, probe: usize) -> Result<Type> {
        match self.frame().instance.probes.get(probe) {
            Some(Probe::Type(ty)) => Ok(ty.clone()),
            _ => self.mismatch("data"),
        }
    }

    fn probed_scalar(&mut self, probe: usize) -> Result<Scalar> {
        self.probed_type(probe)?.scalar().map_or_else(|| self.mismatch("a number"), Ok)
    }

    /// Lowers one expression, within the limits of time and stack.
    fn counted<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expressions += 1;
        if self.expressions > EXPRESSIONS {
            return self.reject(format_args!("with its calls inlined it has over {EXPRESSIONS} expressions"));
        }
        if self.recursion == RECURSION {
            return self.reject(format_args!("its expressions nest over {RECURSION} deep; give parts of them a `let`"));
        }
        self.recursion += 1;
        let result = lower(self);
        self.recursion -= 1;
        result
    }

    fn new_label(&mut self) -> LabelId {
        self.labels += 1;
        self.labels
    }

    fn check_type(&self, ty: &Type) -> Result<()> {
        if ty.has_empty_part() {
            self.reject("a kernel cannot use an array or a struct with nothing in it")
        } else if ty.size() > TYPE_BYTES {
            self.reject(format_args!("a type has over {TYPE_BYTES} bytes"))
        } else {
            Ok(())
        }
    }

    fn new_variable(&mut self, name: &'static str, ty: Type) -> Result<Place> {
        self.check_type(&ty)?;
        let size = ty.size();
        // Scalars live in registers, and only briefly.
        self.private_bytes += if ty.scalar().is_some() { 0 } else { size };
        if size > VARIABLE_BYTES {
            return self.reject(format_args!("a value has {size} bytes, but an item's limit is {VARIABLE_BYTES}"));
        }
        if self.private_bytes > PRIVATE_BYTES {
            return self.reject(format_args!("an item's values have over {PRIVATE_BYTES} bytes in all"));
        }
        self.variables.push(Variable { name, ty: ty.clone(), pointer: None, starts_as_zero: false });
        Ok(Place { root: Root::Variable(self.variables.len() - 1), path: Vec::new(), ty })
    }

    fn new_pointer(&mut self, name: &'static str, ty: Type, access: Access) -> VariableId {
        self.variables.push(Variable { name, ty, pointer: Some(access), starts_as_zero: false });
        self.variables.len() - 1
    }

    /// The variable itself, even if it is a pointer.
    fn place_of(&self, id: VariableId) -> Place {
        Place { root: Root::Variable(id), path: Vec::new(), ty: self.variables[id].ty.clone() }
    }

    fn pointee(&self, id: VariableId) -> Place {
        Place { root: Root::Pointee(id), ..self.place_of(id) }
    }

    fn element(&self, id: VariableId, index: Expr) -> Place {
        Place { root: Root::Element(id, Box::new(index)), ..self.place_of(id) }
    }

    /// Gives a value a variable that is never assigned again.
    fn define(&mut self, name: &'static str, value: Expr) -> Result<Place> {
        let place = self.new_variable(name, value.ty())?;
        self.facts.insert(self.variables.len() - 1, self.facts_of(&value));
        self.body.push(Statement::Assign(place.clone(), value));
        Ok(place)
    }

    /// An expression that is cheap to repeat, and that keeps the value which this one has now.
    fn fixed(&mut self, name: &'static str, value: Expr) -> Result<Expr> {
        if self.is_fixed(&value) { Ok(value) } else { self.define(name, value).map(Expr::Load) }
    }

    /// Lowers into a block of its own.
    fn nested<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Vec<Statement>, T)> {
        if self.depth == NESTING {
            return self
                .reject(format_args!("its branches and loops nest over {NESTING} deep; use `match` for many cases"));
        }
        let outer = std::mem::take(&mut self.body);
        self.depth += 1;
        let result = self.scoped(lower)?;
        self.depth -= 1;
        Ok((std::mem::replace(&mut self.body, outer), result))
    }

    fn fault(&mut self, check: Check, values: [Expr; 2]) {
        let site = Site { file: self.position.0, line: self.position.1, check };
        if self.sites.last() != Some(&site) {
            self.sites.push(site);
        }
        self.body.push(Statement::Report(self.sites.len() - 1, values.map(|value| value.cast(Scalar::U64))));
        self.leave_after_fault();
    }

    fn fault_if(&mut self, condition: Expr, check: Check, values: [Expr; 2]) -> Result<()> {
        if self.truth_of(&condition) != Some(false) {
            let (fault, ()) = self.nested(|this| {
                this.fault(check, values);
                Ok(())
            })?;
            self.body.push(Statement::If(condition, fault, Vec::new()));
        }
        Ok(())
    }
}
