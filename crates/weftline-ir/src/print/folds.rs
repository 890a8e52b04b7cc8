//! The steps of a reduction, which all keep the order that [`LEAF`](crate::pass::LEAF) describes.
//!
//! Leaving out a step whose second operand would be the identity changes no bit: a sum starts from +0, and so is never -0.

use super::Unit;
use super::text::Text;
use crate::ir::{Intrinsic, Reduction};
use crate::syntax::Operator;
use crate::types::Scalar;

/// The threads that fold without a barrier on CUDA.
pub(super) const WARP: usize = 32;
/// The threads that take a leaf's first steps on OpenCL. One of them takes the rest.
pub(super) const TEAM: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub reduction: Reduction,
    pub of: Scalar,
}

impl Fold {
    fn name(self, step: &str) -> String {
        format!("{:?}_{step}_{}", self.reduction, self.of.name()).to_lowercase()
    }
}

impl Unit {
    pub(super) fn identity(&mut self, fold: Fold) -> String {
        self.literal(fold.of, fold.of.unsigned().integer(fold.reduction.identity(fold.of)) as u64)
    }

    fn combine(&mut self, fold: Fold, a: &str, b: &str) -> String {
        let function = match fold.reduction {
            Reduction::Sum => self.operator(Operator::Add, fold.of),
            Reduction::Min => Some(self.intrinsic(Intrinsic::Min, fold.of, fold.of)),
            Reduction::Max => Some(self.intrinsic(Intrinsic::Max, fold.of, fold.of)),
        };
        function.map_or_else(|| format!("{a} + {b}"), |function| format!("{function}({a}, {b})"))
    }

    /// Folds a private array into its first element.
    pub(super) fn fold_array(&mut self, text: &mut Text, fold: Fold, array: &str, len: usize) {
        for half in (0..len.ilog2()).rev().map(|level| 1 << level) {
            let combined = self.combine(fold, &format!("{array}[j]"), &format!("{array}[j + {half}]"));
            text.line("#pragma unroll");
            text.line(format!("for (u32 j = 0; j < {half}; j++) {array}[j] = {combined};"));
        }
    }

    /// `f(values, first, stride, end)` folds `len` values of group memory; those from `end` on count as the identity.
    pub(super) fn fold_strided(&mut self, fold: Fold, len: usize) -> String {
        self.define(fold.name(&format!("of_{len}")), |unit, name| {
            let (mut text, ty, identity) = (Text::default(), fold.of.name(), unit.identity(fold));
            text.open(format!("FUNCTION {ty} {name}(const LOCAL {ty}* values, u32 first, u32 stride, u32 end)"));
            text.line(format!("{ty} part[{len}];"));
            text.line("#pragma unroll");
            text.line(format!(
                "for (u32 j = 0; j < {len}; j++) part[j] = first + j * stride < end ? values[first + j * stride] : {identity};"
            ));
            unit.fold_array(&mut text, fold, "part", len);
            text.line("return part[0];");
            text.close();
            text.to_string()
        })
    }

    /// `f(value)`, called by a whole warp, gives the first of every `lanes` threads the fold of their values.
    pub(super) fn fold_warp(&mut self, fold: Fold, lanes: usize) -> String {
        self.define(fold.name(&format!("across_{lanes}")), |unit, name| {
            let ty = fold.of.name();
            let sent = if fold.of.size() < 4 { "(i32)value" } else { "value" };
            let combined = unit.combine(fold, "value", &format!("({ty})__shfl_down_sync(~0u, {sent}, half)"));
            format!(
                "FUNCTION {ty} {name}({ty} value) {{
  #pragma unroll
  for (u32 half = {}; half > 0; half /= 2) value = {combined};
  return value;
}}",
                lanes / 2
            )
        })
    }
}
