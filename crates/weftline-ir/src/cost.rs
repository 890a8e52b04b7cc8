//! A rough count of the operations that an item takes. It only ever chooses between ways to run a kernel.

use crate::ir::{Expr, Intrinsic, Statement};
use crate::syntax::Operator;

/// What a loop is taken to cost, in rounds, if nothing is known of it.
pub(crate) const UNKNOWN_TRIPS: u64 = 256;
/// The same for a loop over part of a slice, such as a row of a sparse matrix.
pub(crate) const SUBSLICE_TRIPS: u64 = 6;

pub(crate) fn of_block(block: &[Statement]) -> u64 {
    block.iter().map(of_statement).fold(0, u64::saturating_add)
}

fn of_statement(statement: &Statement) -> u64 {
    let mut own = 0;
    statement.expressions().into_iter().for_each(|expr| expr.visit(&mut |expr| own += of_operation(expr)));
    own.saturating_add(match statement {
        Statement::Report(..) => return 0,
        Statement::If(_, yes, no) => of_block(yes).max(of_block(no)),
        Statement::Block(_, body) => of_block(body),
        Statement::Loop(_, body) => of_block(body).saturating_mul(UNKNOWN_TRIPS),
        Statement::For { trips, body, .. } => of_block(body).saturating_add(1).saturating_mul(*trips),
        Statement::Atomic { .. } => 16,
        _ => 0,
    })
}

fn of_operation(expr: &Expr) -> u64 {
    match expr {
        Expr::Intrinsic(_, Intrinsic::Math("fabs" | "fma" | "copysign"), _) => 1,
        Expr::Intrinsic(_, Intrinsic::Math(_), _) | Expr::Binary(_, Operator::Div | Operator::Rem, _) => 8,
        Expr::Load(place) => place.indices().count() as u64,
        Expr::Neighbour(..) => 2,
        Expr::Literal(..) | Expr::Item => 0,
        _ => 1,
    }
}
