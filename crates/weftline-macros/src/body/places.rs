//! Variables, fields and indices, and assignments to them.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprAssign, Member, Result, UnOp, parse_quote_spanned};

use super::expressions::unwrapped;
use super::{Both, Translator, line};

pub(super) fn member_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(number) => number.index.to_string(),
    }
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(found) => found == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

/// The variable that a place is part of, and whether one of its indices mentions that variable.
fn root(expr: &Expr) -> Option<(&Ident, bool)> {
    match unwrapped(expr) {
        Expr::Path(path) => Some((path.path.get_ident()?, false)),
        Expr::Field(field) => root(&field.base),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => root(&unary.expr),
        Expr::Index(index) => {
            root(&index.expr).map(|(name, found)| (name, found || mentions(index.index.to_token_stream(), name)))
        }
        _ => None,
    }
}

impl Translator {
    pub(super) fn with_place(
        &mut self,
        expr: &Expr,
        user: impl FnOnce(&mut Self, Both) -> Result<Both>,
    ) -> Result<Both> {
        let place = self.place(expr, &mut None)?;
        user(self, place)
    }

    /// For a place that may be borrowed mutably. A checked index is a call of `index_mut`, which would borrow `a`
    /// before the index in `a[a.len() - 1]` is evaluated, so such indices are evaluated first.
    pub(super) fn with_borrowed_place(
        &mut self,
        expr: &Expr,
        user: impl FnOnce(&mut Self, Both) -> Result<Both>,
    ) -> Result<Both> {
        let mut hoisted = root(expr).is_some_and(|(_, is_mentioned)| is_mentioned).then(Vec::new);
        let place = self.place(expr, &mut hoisted)?;
        let (rust, syntax) = user(self, place)?;
        let bind = |rust, (name, index): (Ident, TokenStream)| quote!((match #index { #name => #rust }));
        Ok((hoisted.into_iter().flatten().rfold(rust, bind), syntax))
    }

    fn place(&mut self, expr: &Expr, hoisted: &mut Option<Vec<(Ident, TokenStream)>>) -> Result<Both> {
        let expr = unwrapped(expr);
        Ok(match expr {
            // By reference, so that the host does not copy a whole table to read one element.
            Expr::Path(path) if self.is_constant(expr) => {
                let (span, support) = (path.span(), crate::support(path.span()));
                let (rust, probe) = self.probe(span, quote_spanned!(span=> #support::constant_place(|| #path, &#path)));
                (quote_spanned!(span=> (*#rust)), quote!(E::Constant(#probe)))
            }
            Expr::Path(path) => {
                let local = path.path.get_ident().and_then(|name| self.local(name));
                (quote!(#path), quote!(E::Local(#local)))
            }
            Expr::Field(field) => {
                let ((base, syntax), dot, member) =
                    (self.place(&field.base, hoisted)?, &field.dot_token, &field.member);
                let name = member_name(member);
                (quote!(#base #dot #member), quote!(E::Field(&#syntax, #name)))
            }
            Expr::Unary(unary) if let UnOp::Deref(star) = &unary.op => {
                let (inner, syntax) = self.place(&unary.expr, hoisted)?;
                (quote_spanned!(star.span=> (#star #inner)), quote!(E::Deref(&#syntax)))
            }
            Expr::Index(indexing) => {
                let ((base, base_syntax), span) =
                    (self.place(&indexing.expr, hoisted)?, indexing.bracket_token.span.join());
                let (variant, (mut index, syntax)) = match unwrapped(&indexing.index) {
                    Expr::Range(range) => (quote!(Subslice), self.range(range)?),
                    index => (quote!(Index), self.expr(index).map(|(rust, syntax)| (rust, quote!(&#syntax)))?),
                };
                if let Some(hoisted) = hoisted {
                    let name = self.temporary(span);
                    hoisted.push((name.clone(), std::mem::replace(&mut index, quote!(#name))));
                }
                // The host learns the line from `#[track_caller]`, which gives the start of the whole expression.
                let (support, line) = (crate::support(span), line(indexing.expr.span()));
                (
                    quote_spanned!(span=> #base[#support::checked(#index)]),
                    quote!(E::#variant(&#base_syntax, #syntax, #line)),
                )
            }
            _ => self.expr(expr)?,
        })
    }

    pub(super) fn assign(&mut self, assign: &ExprAssign) -> Result<Both> {
        let (span, right) = (assign.eq_token.span, &assign.right);
        let parts = match unwrapped(&assign.left) {
            Expr::Tuple(tuple) => Some((&tuple.elems, true)),
            Expr::Array(array) => Some((&array.elems, false)),
            Expr::Infer(_) => return self.expr(&parse_quote_spanned!(span=> { let _ = #right; })),
            Expr::Struct(_) | Expr::Call(_) | Expr::Range(_) => {
                return super::refuse(&assign.left, "a kernel cannot assign to this pattern; use `let`");
            }
            _ => None,
        };
        if let Some((parts, is_tuple)) = parts {
            let (names, parts): (Vec<_>, _) = (parts.iter().map(|_| self.temporary(span)).collect(), parts.iter());
            let pattern = if is_tuple { quote!((#(#names,)*)) } else { quote!([#(#names),*]) };
            return self.expr(&parse_quote_spanned!(span=> { let #pattern = #right; #(#parts = #names;)* }));
        }

        let (value, value_syntax) = self.expr(right)?;
        let first = root(&assign.left).is_some_and(|(_, is_hoisted)| is_hoisted).then(|| self.temporary(span));
        let assigned = first.as_ref().map_or_else(|| value.clone(), ToTokens::to_token_stream);
        let (rust, syntax) = self.with_borrowed_place(&assign.left, |_, (place, syntax)| {
            Ok((quote_spanned!(span=> (#place = #assigned)), quote!(E::Assign(&#syntax, &#value_syntax))))
        })?;
        Ok((
            first.map_or_else(|| rust.clone(), |name| quote_spanned!(span=> (match #value { #name => #rust }))),
            syntax,
        ))
    }
}
