//! Loops that report a bad index only when they end.
//!
//! A check that leaves the loop keeps the compiler from unrolling it, and makes every load wait for the check before it.
//! So where it is safe, a bad index is noted and replaced by 0, and the loop goes on. It is safe if no length is 0, if the
//! loop has no other check or effect, and if it is no longer than some slice, so that it still ends soon. The fault that
//! is reported is the first, as ever, and what the item has computed since is poisoned with the rest.

use super::statements::Body;
use crate::ir::{self, Expr, Kernel, LabelId, Place, Root, Statement, VariableId};
use crate::syntax::Operator;

/// The site, the index and the length, if the statement checks an index that may be replaced.
fn index_check<'a>(kernel: &Kernel, statement: &'a Statement) -> Option<(usize, &'a Expr, &'a Expr)> {
    let Statement::If(Expr::Binary(_, Operator::Ge, operands), fault, otherwise) = statement else { return None };
    let (
        [index @ Expr::Load(Place { root: Root::Variable(id), .. }), len],
        [Statement::Report(site, _), Statement::Abandon],
        [],
    ) = (&**operands, &fault[..], &otherwise[..])
    else {
        return None;
    };
    kernel.indices.contains(id).then_some((*site, index, len))
}

/// The lengths that the loop's checks compare with, if all of them can wait.
fn deferrable<'a>(kernel: &Kernel, body: &'a [Statement]) -> Option<Vec<&'a Expr>> {
    let (mut lens, mut reports, mut assigned, mut is_plain) = (Vec::new(), 0, Vec::new(), true);
    ir::visit(body, &mut |statement| match statement {
        Statement::If(..) => lens.extend(index_check(kernel, statement).map(|(.., len)| len)),
        Statement::Assign(place, _) => assigned.extend(place.variable()),
        Statement::Report(..) => reports += 1,
        Statement::Abandon => {}
        _ => is_plain = false,
    });
    let mut is_invariant = true;
    for len in &lens {
        len.visit(&mut |expr| {
            is_invariant &=
                !matches!(expr, Expr::Load(place) if place.variable().is_some_and(|id| assigned.contains(&id)))
        });
    }
    (is_plain && is_invariant && reports > 0 && reports == lens.len()).then_some(lens)
}

impl Body<'_> {
    pub(super) fn counted_loop(&mut self, head: String, label: LabelId, counter: VariableId, body: &[Statement]) {
        let may_defer = self.unit.target.defers_checks && self.kernel.slice_counters.contains(&counter);
        let Some(lens) = may_defer.then(|| deferrable(self.kernel, body)).flatten() else {
            return self.repeat(head, label, body);
        };
        let lens: Vec<_> = lens.into_iter().map(|len| format!("{} > 0", self.expr(len))).collect();
        self.text.open(format!("if ({})", lens.join(" && ")));
        self.text.line("u32 failed = 0;");
        self.text.line("u64 bad_index = 0, bad_len = 0;");
        self.text.line("#pragma unroll 4");
        self.is_deferring = true;
        self.repeat(head.clone(), label, body);
        self.is_deferring = false;
        self.text.line("if (failed) { report(fault, failed, bad_index, bad_len); return false; }");
        self.text.otherwise();
        self.text.line("#pragma unroll 1");
        self.repeat(head, label, body);
        self.text.close();
    }

    /// False if the statement is no check.
    pub(super) fn defer(&mut self, statement: &Statement) -> bool {
        let Some((site, index, len)) = index_check(self.kernel, statement) else { return false };
        let (site, index, len) = (self.first_site + site, self.expr(index), self.expr(len));
        self.text
            .line(format!("if ({index} >= {len} && !failed) failed = {site}, bad_index = {index}, bad_len = {len};"));
        self.text.line(format!("{index} = {index} < {len} ? {index} : 0;"));
        true
    }
}
