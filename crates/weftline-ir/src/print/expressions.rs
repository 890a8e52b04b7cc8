//! Expressions and places.

use super::helpers::symbol;
use super::names;
use super::statements::Body;
use crate::ir::{Expr, Place, Root, Step};
use crate::syntax::Operator;
use crate::types::{Scalar, Type};

impl Body<'_> {
    pub(super) fn place(&mut self, place: &Place) -> String {
        let (mut text, mut ty) = match &place.root {
            Root::Variable(id) => (self.name(*id), &self.kernel.variables[*id].ty),
            Root::Pointee(id) if place.path.is_empty() => return format!("*{}", self.name(*id)),
            Root::Pointee(id) => (self.name(*id), &self.kernel.variables[*id].ty),
            Root::Element(id, index) => {
                (format!("{}[{}]", self.name(*id), self.index(index)), &self.kernel.variables[*id].ty)
            }
            Root::Constant(index, ty) => {
                (format!("(*(CONSTANT {}*){})", self.unit.type_name(ty), self.table(*index)), ty)
            }
        };
        let mut access = if matches!(place.root, Root::Pointee(_)) { "->" } else { "." };
        for step in &place.path {
            let member;
            (member, ty) = match (step, ty) {
                (Step::Field(index), Type::Struct(of)) => {
                    (names::of_fields(of).swap_remove(*index), &of.fields[*index].ty)
                }
                (Step::Index(index), Type::Array(element, _)) => (format!("at[{}]", self.index(index)), &**element),
                _ => unreachable!("lowering follows the types"),
            };
            text += std::mem::replace(&mut access, ".");
            text += &member;
        }
        text
    }

    fn index(&mut self, index: &Expr) -> String {
        if let Expr::Literal(_, small @ ..=0x7fff_ffff) = index { small.to_string() } else { self.expr(index) }
    }

    /// A constant's bytes, in words that are aligned for any type.
    fn table(&mut self, index: usize) -> String {
        let bytes = &self.kernel.constants[index];
        self.unit.define(format!("constant{index}_of_{}", self.function), |_, name| {
            let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
            let words: Vec<_> = bytes.chunks(8).map(|bytes| format!("{:#x}ul", word(bytes))).collect();
            let lines: Vec<_> = words.chunks(5).map(|line| line.join(", ")).collect();
            format!("TABLE u64 {name}[] = {{\n  {}\n}};", lines.join(",\n  "))
        })
    }

    fn operand(&mut self, expr: &Expr) -> String {
        let is_loose = match expr {
            Expr::Binary(_, operator, operands) => self.unit.operator(*operator, operands[0].scalar()).is_none(),
            Expr::Select(..) | Expr::Negate(_) => true,
            _ => false,
        };
        if is_loose { format!("({})", self.expr(expr)) } else { self.expr(expr) }
    }

    pub(super) fn list<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> String {
        exprs.into_iter().map(|expr| self.expr(expr)).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn expr(&mut self, expr: &Expr) -> String {
        match expr {
            Expr::Literal(of, bits) => self.unit.literal(*of, *bits),
            Expr::Load(place) => self.place(place),
            Expr::Address(Place { root: Root::Pointee(id), path, .. }) if path.is_empty() => self.name(*id),
            Expr::Address(place) => format!("&{}", self.place(place)),
            Expr::Negate(inner) if inner.scalar().is_float() => format!("-{}", self.operand(inner)),
            Expr::Negate(inner) => format!("{}({})", self.unit.negation(inner.scalar()), self.expr(inner)),
            Expr::Not(inner) => match inner.scalar() {
                Scalar::Bool => format!("!{}", self.operand(inner)),
                of => format!("({})~{}", of.name(), self.operand(inner)),
            },
            Expr::Binary(of, operator, operands) => match self.unit.operator(*operator, operands[0].scalar()) {
                Some(function) => format!("{function}({})", self.list(&**operands)),
                None => {
                    let sign = match (of, operator) {
                        (Scalar::Bool, Operator::BitAnd) => "&&",
                        (Scalar::Bool, Operator::BitOr) => "||",
                        _ => symbol(*operator),
                    };
                    format!("{} {sign} {}", self.operand(&operands[0]), self.operand(&operands[1]))
                }
            },
            Expr::Select(_, operands) => {
                let [condition, yes, no] = operands.each_ref().map(|operand| self.operand(operand));
                format!("{condition} ? {yes} : {no}")
            }
            Expr::Cast(to, inner) if inner.scalar().is_float() && !to.is_float() => {
                format!("{}({})", self.unit.saturation(inner.scalar(), *to), self.expr(inner))
            }
            Expr::Cast(to, inner) if to.size() == 2 && inner.scalar().size() > 2 => {
                format!("({}){}((u32){})", to.name(), self.unit.kept_wide(), self.operand(inner))
            }
            Expr::Cast(to, inner) => format!("({}){}", self.unit.scalar(*to), self.operand(inner)),
            Expr::Intrinsic(result, which, operands) => {
                let of = operands[0].scalar();
                let operands = match self.unit.operand_hider(*which, of) {
                    Some(hide) => {
                        operands.iter().map(|one| format!("{hide}({})", self.expr(one))).collect::<Vec<_>>().join(", ")
                    }
                    None => self.list(operands),
                };
                format!("{}({operands})", self.unit.intrinsic(*which, of, *result))
            }
            Expr::Neighbour(_, parameter, offsets) => {
                let layout = self.layouts[*parameter].expect("only a `Near` has neighbours");
                let name = self.name(self.kernel.parameters[*parameter].variables[0]);
                format!("neighbour{layout}({name}, {})", self.list(offsets))
            }
            Expr::Item => "(u64)ITEM".into(),
        }
    }
}
