//! What an item does in a stage: it loads its own elements, runs the calls, and stores what they wrote.

use super::Unit;
use super::entry::{COORDINATES, word};
use super::folds::Fold;
use super::statements::votes;
use super::text::Text;
use crate::ir::{Kernel, Kind, Parameter};
use crate::pass::{Argument, Call, Repeated, Stage, View, Word};
use crate::types::Type;

/// A kernel as it is printed for some layouts of its `Near` parameters.
pub(super) struct ItemFunction {
    kernel: &'static Kernel,
    layouts: Vec<Option<usize>>,
    name: String,
}

/// An own element that is kept in a variable while the calls run.
struct Register {
    view: View,
    ty: String,
    is_loaded: bool,
    is_stored: bool,
}

/// The result of a reduction.
pub(super) struct Total {
    pub fold: Fold,
    pub view: View,
}

/// The variables of a stage. Each is an array with an element for each of the items that a thread takes at once, `k`.
pub(super) struct Items<'a> {
    stage: &'a Stage,
    memories: &'a [String],
    registers: Vec<Register>,
    /// The items' contributions to total `n` are `terms{n}`.
    pub totals: Vec<Total>,
    /// By-value parameters that are read from memory.
    loaded: Vec<(View, String)>,
}

fn sum(terms: impl IntoIterator<Item = String>) -> String {
    let terms: Vec<_> = terms.into_iter().filter(|term| !term.is_empty()).collect();
    if terms.is_empty() { "0".into() } else { terms.join(" + ") }
}

fn unless_zero(value: Word, term: impl FnOnce(String) -> String) -> String {
    if value == Word::Literal(0) { String::new() } else { term(word(value)) }
}

impl<'a> Items<'a> {
    pub fn new(unit: &mut Unit, stage: &'a Stage, memories: &'a [String]) -> Self {
        let mut items = Self { stage, memories, registers: Vec::new(), totals: Vec::new(), loaded: Vec::new() };
        for call in Repeated::written(&stage.calls) {
            for (parameter, argument) in call.kernel.parameters.iter().zip(&call.arguments) {
                let (&Argument::Data(view) | &Argument::Leaves(view)) = argument else { continue };
                let ty = unit.type_name(&parameter.ty);
                match parameter.kind {
                    Kind::Own { writes } if !parameter.is_used_in_place() => {
                        match items.registers.iter_mut().find(|register| register.view == view) {
                            Some(register) => register.is_stored |= writes,
                            None => items.registers.push(Register {
                                view,
                                ty,
                                is_loaded: !parameter.discards,
                                is_stored: writes,
                            }),
                        }
                    }
                    Kind::Reduce(reduction) => {
                        let of = parameter.ty.scalar().expect("only numbers are reduced");
                        items.totals.push(Total { fold: Fold { reduction, of }, view });
                    }
                    Kind::Value if !items.loaded.iter().any(|(known, _)| *known == view) => {
                        items.loaded.push((view, ty))
                    }
                    _ => {}
                }
            }
        }
        items
    }

    /// An element of a view, `more` beyond its start.
    pub fn element(&self, view: &View, more: &str) -> String {
        format!(
            "{}[{}]",
            self.memories[view.memory as usize],
            sum([unless_zero(view.offset, |offset| offset), more.into()])
        )
    }

    fn own(&self, view: &View) -> String {
        let steps = view
            .pitch
            .iter()
            .zip(COORDINATES)
            .map(|(pitch, at)| unless_zero(*pitch, |pitch| format!("{at} * {pitch}")));
        self.element(view, &sum(steps.chain(["column".into()])))
    }

    /// What all items share.
    pub fn load_values(&self, text: &mut Text) {
        for (index, (view, ty)) in self.loaded.iter().enumerate() {
            text.line(format!("const {ty} loaded{index} = {};", self.element(view, "")));
        }
    }

    pub fn declare(&self, unit: &mut Unit, text: &mut Text, each: usize) {
        for (index, Register { ty, is_loaded, .. }) in self.registers.iter().enumerate() {
            // An item that faults stores it too, and should not store what happens to be in a register.
            text.line(format!("{ty} own{index}[{each}]{};", if *is_loaded { "" } else { " = {0}" }));
        }
        for (index, Total { fold, .. }) in self.totals.iter().enumerate() {
            let identities = vec![unit.identity(*fold); each].join(", ");
            text.line(format!("{} terms{index}[{each}] = {{{identities}}};", fold.of.name()));
        }
    }

    pub fn load(&self, text: &mut Text) {
        for (index, register) in self.registers.iter().enumerate().filter(|(_, register)| register.is_loaded) {
            text.line(format!("own{index}[k] = {};", self.own(&register.view)));
        }
    }

    pub fn store(&self, text: &mut Text) {
        for (index, register) in self.registers.iter().enumerate().filter(|(_, register)| register.is_stored) {
            text.line(format!("{} = own{index}[k];", self.own(&register.view)));
        }
    }

    /// Declares `ok`, which is false after a fault.
    pub fn run(&self, unit: &mut Unit, text: &mut Text) {
        text.line("bool ok = true;");
        self.run_all(unit, text, &self.stage.calls, &mut 0);
    }

    fn run_all(&self, unit: &mut Unit, text: &mut Text, calls: &[Repeated<Call>], totals: &mut usize) {
        for call in calls {
            match call {
                Repeated::Once(call) => self.call(unit, text, call, totals),
                Repeated::Times(count, calls) => {
                    text.open(format!("for (u64 again = 0; again < {count}; again++)"));
                    self.run_all(unit, text, calls, totals);
                    text.close();
                }
            }
        }
    }

    fn call(&self, unit: &mut Unit, text: &mut Text, call: &Call, totals: &mut usize) {
        let (kernel, mut setup, mut arguments, mut layouts) = (call.kernel, Text::default(), Vec::new(), Vec::new());
        for (index, (parameter, argument)) in kernel.parameters.iter().zip(&call.arguments).enumerate() {
            layouts.push(None);
            match (parameter.kind, argument) {
                (Kind::Near { rank, radius }, Argument::Near(near)) => {
                    let (layout, name) = (unit.layout(&parameter.ty, rank, near), format!("around{index}"));
                    super::near::declare(&mut setup, &name, layout, [rank, radius], near, self.memories);
                    layouts[index] = Some(layout);
                    arguments.push(name);
                }
                (Kind::At { rank }, _) => {
                    let mut position: Vec<String> = COORDINATES[3 - rank..].iter().map(|at| at.to_string()).collect();
                    position[0] = sum([unless_zero(self.stage.grid.origin, |origin| origin), position[0].clone()]);
                    let ty = unit.type_name(&Type::array(crate::Scalar::U64.into(), rank));
                    setup.line(format!("const {ty} at{index} = {{{{{}}}}};", position.join(", ")));
                    arguments.push(format!("at{index}"));
                }
                (Kind::Reduce(_), _) => {
                    arguments.push(format!("&terms{totals}[k]"));
                    *totals += 1;
                }
                (_, Argument::Value(slot)) => arguments.push(format!("value{slot}")),
                (_, Argument::Data(view)) => arguments.extend(self.data(parameter, view)),
                _ => {}
            }
        }
        arguments.extend((0..kernel.group_memory.len()).map(|index| format!("&shared{index}")));
        arguments.extend(votes(kernel).then(|| "votes, &round".into()));
        arguments.extend((!kernel.sites.is_empty()).then(|| "fault".into()));

        let call = format!("ok = {}({});", unit.function_for(kernel, layouts), arguments.join(", "));
        text.open("if (ok)");
        text.append(&setup);
        text.line(call);
        text.close();
    }

    fn data(&self, parameter: &Parameter, view: &View) -> Vec<String> {
        let (start, shape, pitch) =
            (format!("&{}", self.element(view, "")), view.shape.map(word), view.pitch.map(word));
        match parameter.kind {
            Kind::Value => vec![format!(
                "loaded{}",
                self.loaded.iter().position(|(known, _)| known == view).expect("it was noted")
            )],
            Kind::Own { .. } => match self.registers.iter().position(|register| register.view == *view) {
                Some(register) => vec![format!("&own{register}[k]")],
                None => vec![format!("&{}", self.own(view))],
            },
            Kind::Table { rank } => [&[start], &shape[3 - rank..], &pitch[3 - rank..]].concat(),
            Kind::Tile { rows, columns } => {
                let left =
                    |len: &str, at, size| format!("{len} - {at} * {size} < {size} ? {len} - {at} * {size} : {size}");
                let corner = self.element(view, &format!("row * {rows} * {} + column * {columns}", pitch[1]));
                vec![
                    format!("&{corner}"),
                    left(&shape[1], "row", rows),
                    left(&shape[2], "column", columns),
                    pitch[1].clone(),
                ]
            }
            // The grid has one dimension, whose coordinate is `column`.
            Kind::Row => vec![format!("&{}", self.element(view, &format!("column * {}", pitch[1]))), shape[2].clone()],
            _ => vec![start, shape[2].clone()],
        }
    }
}

impl Unit {
    fn function_for(&mut self, kernel: &'static Kernel, layouts: Vec<Option<usize>>) -> String {
        if let Some(known) = self.functions.iter().find(|it| std::ptr::eq(it.kernel, kernel) && it.layouts == layouts) {
            return known.name.clone();
        }
        let name = self.names.fresh(kernel.name);
        self.item_function(kernel, &name, &layouts);
        self.functions.push(ItemFunction { kernel, layouts, name: name.clone() });
        name
    }
}
