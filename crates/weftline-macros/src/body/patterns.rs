//! Patterns. Each name that one binds comes into scope.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Expr, Lit, Pat, Result, parse_quote};

use super::expressions::{digits, range_syntax};
use super::places::member_name;
use super::{Both, Translator, optional, refuse};

/// What a `match` arm's pattern needs beyond a `let`'s.
struct Refutable<'a> {
    /// Statements that probe the constants in it.
    constants: &'a mut Vec<TokenStream>,
}

impl Translator {
    pub(super) fn bind(&mut self, name: &Ident, mutable: bool, also: Option<TokenStream>) -> TokenStream {
        let (local, text, also) = (self.number(), name.unraw().to_string(), optional(also.map(|also| quote!(&#also))));
        self.locals.push((name.clone(), local));
        quote!(P::Bind { local: #local, name: #text, mutable: #mutable, also: #also })
    }

    /// One that always matches.
    pub(super) fn pattern(&mut self, pattern: &Pat) -> Result<TokenStream> {
        self.rewrite(&mut pattern.clone(), &mut None)
    }

    pub(super) fn arm_pattern(&mut self, pattern: &Pat, constants: &mut Vec<TokenStream>) -> Result<Both> {
        let mut pattern = pattern.clone();
        let syntax = self.rewrite(&mut pattern, &mut Some(Refutable { constants }))?;
        Ok((pattern.to_token_stream(), syntax))
    }

    fn rewrite(&mut self, pattern: &mut Pat, arm: &mut Option<Refutable<'_>>) -> Result<TokenStream> {
        Ok(match pattern {
            Pat::Wild(_) => quote!(P::Ignore),
            Pat::Paren(inner) => self.rewrite(&mut inner.pat, arm)?,
            Pat::Ident(binding) if binding.by_ref.is_some() => {
                return refuse(binding, "a kernel cannot bind with `ref`; match on `&value`");
            }
            Pat::Ident(binding)
                if arm.is_some()
                    && binding.subpat.is_none()
                    && binding.ident.to_string().starts_with(char::is_uppercase) =>
            {
                let name = &binding.ident;
                self.compared(&parse_quote!(#name), arm).map(|value| quote!(P::Equal(&#value)))?
            }
            Pat::Ident(binding) => {
                let also = binding.subpat.as_mut().map(|(_, also)| self.rewrite(also, arm)).transpose()?;
                // rustc refuses `name @ _` for a constant, which would otherwise pass for a binding.
                binding.subpat.get_or_insert_with(|| (Default::default(), Box::new(parse_quote!(_))));
                self.bind(&binding.ident, binding.mutability.is_some(), also)
            }
            Pat::Reference(reference) => {
                self.rewrite(&mut reference.pat, arm).map(|inner| quote!(P::Reference(&#inner)))?
            }
            Pat::Tuple(tuple) => self.sequence(tuple.elems.iter_mut(), arm)?,
            Pat::Slice(array) => self.sequence(array.elems.iter_mut(), arm)?,
            Pat::TupleStruct(fields) if ["Some", "Ok", "Err"].iter().any(|name| fields.path.is_ident(name)) => {
                return refuse(&fields.path, super::calls::NO_ENUMS);
            }
            Pat::TupleStruct(fields) => self.sequence(fields.elems.iter_mut(), arm)?,
            Pat::Struct(structure) => {
                let fields = structure.fields.iter_mut().map(|field| {
                    field.colon_token.get_or_insert_default();
                    let (name, pattern) = (member_name(&field.member), self.rewrite(&mut field.pat, arm)?);
                    Ok(quote!((#name, #pattern)))
                });
                let fields = fields.collect::<Result<Vec<_>>>()?;
                quote!(P::Struct(&[#(#fields),*]))
            }
            Pat::Lit(literal) => {
                self.compared(&Expr::Lit(literal.clone()), arm).map(|value| quote!(P::Equal(&#value)))?
            }
            Pat::Path(path) => self.compared(&Expr::Path(path.clone()), arm).map(|value| quote!(P::Equal(&#value)))?,
            Pat::Range(range) => {
                let start = range.start.as_ref().map(|start| self.compared(start, arm)).transpose()?;
                let end = range.end.as_ref().map(|end| self.compared(end, arm)).transpose()?;
                let range = range_syntax(start, end, &range.limits);
                quote!(P::Within(#range))
            }
            Pat::Or(choices) => {
                let locals = self.locals.len();
                let cases = choices.cases.iter_mut().map(|case| self.rewrite(case, arm)).collect::<Result<Vec<_>>>()?;
                if let Some((name, _)) = self.locals.get(locals) {
                    return refuse(
                        name,
                        "in a kernel, the choices of a `|` pattern cannot bind names; write an arm for each",
                    );
                }
                quote!(P::Any(&[#(#cases),*]))
            }
            _ => return refuse(pattern, "a kernel cannot use this kind of pattern"),
        })
    }

    fn sequence<'p>(
        &mut self,
        parts: impl Iterator<Item = &'p mut Pat>,
        arm: &mut Option<Refutable<'_>>,
    ) -> Result<TokenStream> {
        let (mut ends, mut is_past_rest) = ([Vec::new(), Vec::new()], false);
        for part in parts {
            match part {
                Pat::Rest(_) => is_past_rest = true,
                _ => ends[usize::from(is_past_rest)].push(self.rewrite(part, arm)?),
            }
        }
        let [head, tail] = ends;
        Ok(quote!(P::Sequence(&[#(#head),*], &[#(#tail),*])))
    }

    /// The syntax of a value that a pattern compares with.
    fn compared(&mut self, value: &Expr, arm: &mut Option<Refutable<'_>>) -> Result<TokenStream> {
        match (digits(value), value, arm) {
            (Some(digits), ..) => Ok(quote!(E::Untyped(#digits))),
            (_, Expr::Lit(literal), _) if let Lit::Bool(value) = &literal.lit => Ok(quote!(E::Bool(#value))),
            (_, Expr::Path(_), Some(arm)) => {
                let (rust, syntax) = self.constant(value);
                arm.constants.push(rust);
                Ok(syntax)
            }
            _ => refuse(value, "a kernel can match numbers, `bool`s and constants"),
        }
    }
}
