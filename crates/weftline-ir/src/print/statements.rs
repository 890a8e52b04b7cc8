//! The function that does one item's work. It returns whether it came to its end without a fault.

use std::collections::{HashMap, HashSet};

use super::Unit;
use super::names::Names;
use super::text::Text;
use crate::ir::{Access, Expr, Kernel, Kind, LabelId, Place, Root, Space, Statement, VariableId};
use crate::syntax::Piece;
use crate::types::Scalar;

/// A loop of at most so many rounds, known beforehand, is unrolled, so that the arrays it indexes stay in registers.
const UNROLLED_ROUNDS: u64 = 16;
/// Unless that makes more statements than this, as five such loops in each other would: compiling would take minutes.
const UNROLLED_STATEMENTS: u64 = 1 << 14;

fn is_unrolled(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::For { start: Expr::Literal(..), end: Expr::Literal(..), trips: ..=UNROLLED_ROUNDS, .. }
    )
}

fn unrolled_size(statement: &Statement) -> u64 {
    let inner = statement.blocks().into_iter().flatten().map(unrolled_size).fold(1, u64::saturating_add);
    match statement {
        Statement::For { trips, .. } if is_unrolled(statement) => inner.saturating_mul(*trips),
        _ => inner,
    }
}

pub(super) struct Body<'a> {
    pub unit: &'a mut Unit,
    pub kernel: &'static Kernel,
    pub function: &'a str,
    /// For each parameter that is a `Near`, the number of its layout.
    pub layouts: &'a [Option<usize>],
    pub first_site: usize,
    /// Whether the current loop puts off its checks.
    pub is_deferring: bool,
    names: Names,
    named: HashMap<VariableId, String>,
    /// The statement before which each variable is declared: the first to use it in the innermost block with all its uses.
    declarations: HashMap<*const Statement, Vec<VariableId>>,
    /// The loops around the current statement.
    loops: Vec<LabelId>,
    /// The labels of `break`s (true) and `continue`s that need a `goto`.
    jumps: HashSet<(LabelId, bool)>,
    pub text: Text,
}

/// Whether the function takes the variables of [`Unit::vote`].
pub(super) fn votes(kernel: &Kernel) -> bool {
    let mut votes = false;
    crate::ir::visit(&kernel.body, &mut |statement| votes |= matches!(statement, Statement::Barrier(Some(_))));
    votes
}

impl Unit {
    pub(super) fn item_function(&mut self, kernel: &'static Kernel, function: &str, layouts: &[Option<usize>]) {
        let first_site = self.sites.len() + 1;
        self.sites.extend(kernel.sites.iter().map(|site| (kernel.name, *site)));
        let (names, (named, declarations, loops, jumps, text)) = (self.names.clone(), Default::default());
        let mut body = Body {
            unit: self,
            kernel,
            function,
            layouts,
            first_site,
            is_deferring: false,
            names,
            named,
            declarations,
            loops,
            jumps,
            text,
        };

        let mut parameters = Vec::new();
        for (parameter, layout) in kernel.parameters.iter().zip(layouts) {
            parameters.extend(parameter.variables.iter().map(|id| match (parameter.kind, layout) {
                (Kind::Near { .. }, Some(layout)) => format!("const struct near{layout} {}", body.name(*id)),
                _ => body.declaration(*id),
            }));
        }
        parameters.extend(kernel.group_memory.iter().map(|id| body.declaration(*id)));
        parameters.extend(votes(kernel).then(|| "LOCAL u32* votes, u32* round".into()));
        if !kernel.sites.is_empty() {
            body.unit.report();
            parameters.push("GLOBAL struct fault* fault".into());
        }
        body.place_declarations();
        body.text.open(format!("FUNCTION bool {function}({})", parameters.join(", ")));
        body.block(&kernel.body);
        if kernel.group_items().is_some() && !body.unit.is_cuda() {
            // Without it, PoCL 3.1 has been seen to skip items of a last phase that has a ragged edge.
            body.text.line("BARRIER();");
        }
        body.text.line("return true;");
        body.text.close();
        let text = body.text;
        self.definitions.line("");
        self.definitions.append(&text);
    }
}

/// The statements that lead to each variable's first use, cut short where its uses part ways.
type Paths<'a> = HashMap<VariableId, Vec<(&'a [Statement], usize)>>;

fn trace_uses<'a>(block: &'a [Statement], path: &mut Vec<(&'a [Statement], usize)>, paths: &mut Paths<'a>) {
    for (index, statement) in block.iter().enumerate() {
        path.push((block, index));
        let mut note = |id: Option<VariableId>, depth: usize| {
            let Some(id) = id else { return };
            let known = paths.entry(id).or_insert_with(|| path[..depth].to_vec());
            let shared = known.iter().zip(&path[..depth]).take_while(|(a, b)| std::ptr::eq(a.0, b.0)).count();
            known.truncate(shared);
        };
        match statement {
            Statement::Assign(place, _) => note(place.variable(), path.len()),
            Statement::Atomic { old, place, .. } => {
                [Some(*old), place.variable()].into_iter().for_each(|id| note(id, path.len()))
            }
            Statement::Barrier(flag) => note(*flag, path.len()),
            _ => {}
        }
        for expr in statement.expressions() {
            expr.visit(&mut |expr| match expr {
                // A pointer to it may be used in any block.
                Expr::Address(Place { root: Root::Variable(id), .. }) => note(Some(*id), 1),
                Expr::Load(place) | Expr::Address(place) => note(place.variable(), path.len()),
                _ => {}
            });
        }
        statement.blocks().into_iter().for_each(|block| trace_uses(block, path, paths));
        path.pop();
    }
}

impl Body<'_> {
    pub(super) fn name(&mut self, id: VariableId) -> String {
        self.named.entry(id).or_insert_with(|| self.names.fresh(self.kernel.variables[id].name)).clone()
    }

    fn declaration(&mut self, id: VariableId) -> String {
        let variable = &self.kernel.variables[id];
        let (ty, name) = (self.unit.type_name(&variable.ty), self.name(id));
        let Some(Access { space, writable }) = variable.pointer else { return format!("{ty} {name}") };
        let qualifiers = match (space, writable) {
            (Space::Constant, _) => "CONSTANT ",
            (Space::Private, true) => "",
            (Space::Private, false) => "const ",
            (Space::Group, _) => "LOCAL ",
            (Space::Global, false) => "const GLOBAL ",
            (Space::Global | Space::Atomic, _) => "GLOBAL ",
        };
        format!("{qualifiers}{ty}* {name}")
    }

    fn place_declarations(&mut self) {
        let mut paths = Paths::new();
        trace_uses(&self.kernel.body, &mut Vec::new(), &mut paths);
        crate::ir::visit(&self.kernel.body, &mut |statement| {
            if let Statement::For { counter, .. } = statement {
                paths.remove(counter);
            }
        });
        let mut paths: Vec<_> = paths.into_iter().filter(|(id, _)| !self.named.contains_key(id)).collect();
        paths.sort_unstable_by_key(|(id, _)| *id);
        for (id, path) in paths {
            let (block, index) = path[path.len() - 1];
            self.declarations.entry(&raw const block[index]).or_default().push(id);
        }
    }

    fn block(&mut self, block: &[Statement]) {
        for statement in block {
            let mut declared = self.declarations.get(&std::ptr::from_ref(statement)).cloned().unwrap_or_default();
            let initialised = match statement {
                Statement::Assign(Place { root: Root::Variable(id), path, .. }, _) if path.is_empty() => Some(*id),
                Statement::Atomic { old, .. } => Some(*old),
                _ => None,
            };
            let initialised = declared.extract_if(.., |id| Some(*id) == initialised).next();
            for id in declared {
                let declaration = self.declaration(id);
                let zero = if self.kernel.variables[id].starts_as_zero { " = {0}" } else { "" };
                self.text.line(format!("{declaration}{zero};"));
            }
            let declaration = initialised.map(|id| self.declaration(id));
            self.statement(statement, declaration);
        }
    }

    fn braced(&mut self, head: String, block: &[Statement]) {
        self.text.open(head);
        self.block(block);
        self.text.close();
    }

    /// `declaration` stands for the variable that the statement assigns.
    fn statement(&mut self, statement: &Statement, declaration: Option<String>) {
        let line = match statement {
            Statement::Assign(place, value) => {
                format!("{} = {};", declaration.unwrap_or_else(|| self.place(place)), self.expr(value))
            }
            Statement::If(..) if self.is_deferring && self.defer(statement) => return,
            Statement::If(condition, yes, no) => {
                let head = format!("if ({})", self.expr(condition));
                self.text.open(head);
                self.block(yes);
                if !no.is_empty() {
                    self.text.otherwise();
                    self.block(no);
                }
                return self.text.close();
            }
            Statement::Block(label, body) => {
                self.braced(String::new(), body);
                return self.label(*label, true);
            }
            Statement::Loop(label, body) => return self.repeat("for (;;)".into(), *label, body),
            Statement::For { label, counter, start, end, body, .. } => {
                let (declaration, name) = (self.declaration(*counter), self.name(*counter));
                let head = format!("for ({declaration} = {}; {name} < {}; {name}++)", self.expr(start), self.expr(end));
                if is_unrolled(statement) && unrolled_size(statement) <= UNROLLED_STATEMENTS {
                    self.text.line("#pragma unroll");
                    return self.repeat(head, *label, body);
                }
                return self.counted_loop(head, *label, *counter, body);
            }
            Statement::Break(label) | Statement::Continue(label) => {
                let is_break = matches!(statement, Statement::Break(_));
                if self.loops.last() == Some(label) {
                    if is_break { "break;" } else { "continue;" }.into()
                } else {
                    self.jumps.insert((*label, is_break));
                    format!("goto {}{label};", if is_break { "done" } else { "next" })
                }
            }
            Statement::Report(site, values) => {
                format!(
                    "report(fault, {}, {}); // line {}",
                    self.first_site + site,
                    self.list(values),
                    self.kernel.sites[*site].line
                )
            }
            Statement::Abandon => "return false;".into(),
            Statement::Atomic { old, operation, place, operands } => {
                let (function, address) = (
                    self.unit.atomic(*operation, self.kernel.variables[*old].ty.scalar().expect("it is a number")),
                    Expr::Address(place.clone()),
                );
                let old = declaration.unwrap_or_else(|| self.name(*old));
                format!("{old} = {function}({});", self.list([&address].into_iter().chain(operands)))
            }
            Statement::Print(pieces, values) => self.print(pieces, values),
            Statement::Barrier(Some(flag)) => {
                format!("if ({}({}, votes, round)) return false;", self.unit.vote(), self.name(*flag))
            }
            Statement::Barrier(None) | Statement::BarrierForReaders => "BARRIER();".into(),
        };
        self.text.line(line);
    }

    /// A `goto` only ever leaves blocks, so it passes no declaration that is still in scope.
    fn label(&mut self, label: LabelId, is_break: bool) {
        if self.jumps.contains(&(label, is_break)) {
            self.text.line(format!("{}{label}:;", if is_break { "done" } else { "next" }));
        }
    }

    pub(super) fn repeat(&mut self, head: String, label: LabelId, body: &[Statement]) {
        let mut is_continued_from_within = false;
        crate::ir::visit(body, &mut |statement| {
            if let Statement::Loop(_, inner) | Statement::For { body: inner, .. } = statement {
                crate::ir::visit(inner, &mut |it| {
                    is_continued_from_within |= matches!(it, Statement::Continue(to) if *to == label)
                });
            }
        });
        self.loops.push(label);
        self.text.open(head);
        if is_continued_from_within {
            self.braced(String::new(), body);
            self.label(label, false);
        } else {
            self.block(body);
        }
        self.text.close();
        self.loops.pop();
        self.label(label, true);
    }

    fn print(&mut self, pieces: &[Piece], values: &[Expr]) -> String {
        let (mut format, mut arguments) = (String::new(), String::new());
        let long = if self.unit.is_cuda() { "ll" } else { "l" };
        for piece in pieces {
            match *piece {
                Piece::Text(text) => format.extend(text.bytes().filter(|byte| *byte != 0).map(|byte| match byte {
                    b'%' => "%%".into(),
                    b'"' | b'\\' | b'?' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
                    _ => char::from(byte).to_string(),
                })),
                Piece::Value { argument, precision, style } => {
                    let (of, value) = (values[argument].scalar(), &values[argument]);
                    let (conversion, value) = match (of, precision, style) {
                        (Scalar::F32 | Scalar::F64, _, 'e') => (format!(".{}e", precision.unwrap_or(6)), value.clone()),
                        (Scalar::F32 | Scalar::F64, Some(digits), _) => (format!(".{digits}f"), value.clone()),
                        (Scalar::F32, ..) => (".9g".into(), value.clone()),
                        (Scalar::F64, ..) => (".17g".into(), value.clone()),
                        (_, _, 'x') => (format!("{long}x"), value.clone().cast(of.unsigned()).cast(Scalar::U64)),
                        _ if of.is_signed() => (format!("{long}d"), value.clone().cast(Scalar::I64)),
                        _ => (format!("{long}u"), value.clone().cast(Scalar::U64)),
                    };
                    format += &format!("%{conversion}");
                    arguments += &format!(", {}", self.expr(&value));
                }
            }
        }
        format!("printf(\"{format}\"{arguments});")
    }
}
