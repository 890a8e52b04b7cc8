//! Translates a function's body twice over: to the Rust that the host runs, and to an expression that builds its syntax.
//!
//! What is outside the language is refused here, with advice. All that concerns types is left to rustc, so every token
//! that comes from the user's code keeps its span.

mod calls;
mod control;
mod expressions;
mod macros;
mod patterns;
mod places;

use std::collections::BTreeSet;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Block, Error, FnArg, Lifetime, Result, ReturnType, Type};

/// The Rust, and the syntax.
type Both = (TokenStream, TokenStream);

#[derive(PartialEq)]
pub enum Owner {
    Module,
    Type,
}

pub struct Translator {
    name: Ident,
    owner: Owner,
    /// The names in scope, each with its number, the innermost last.
    locals: Vec<(Ident, usize)>,
    /// The loops, labelled blocks and closures around the current expression, and first the function.
    targets: Vec<Target>,
    /// Counts locals, labels and temporaries.
    numbers: usize,
    probes: usize,
    /// How many arguments the calls of free functions have.
    arities: BTreeSet<usize>,
}

struct Target {
    number: usize,
    kind: TargetKind,
    label: Option<Lifetime>,
}

#[derive(PartialEq, Clone, Copy)]
enum TargetKind {
    Function,
    Closure,
    Loop,
    Block,
}

fn refuse<T>(tokens: impl quote::ToTokens, advice: &str) -> Result<T> {
    Err(Error::new_spanned(tokens, advice))
}

fn line(span: Span) -> TokenStream {
    quote_spanned!(span=> ::core::line!())
}

fn unit() -> TokenStream {
    quote!(E::Tuple(&[]))
}

fn optional(syntax: Option<TokenStream>) -> TokenStream {
    syntax.map_or_else(|| quote!(::core::option::Option::None), |syntax| quote!(::core::option::Option::Some(#syntax)))
}

fn coercion(ty: &Type) -> TokenStream {
    let Type::Reference(reference) = ty else { return quote!(Coercion::None) };
    let mutable = reference.mutability.is_some();
    match &*reference.elem {
        Type::Slice(_) => quote!(Coercion::Slice { mutable: #mutable }),
        Type::Reference(_) => quote!(Coercion::None),
        _ => quote!(Coercion::Reference { mutable: #mutable }),
    }
}

impl Translator {
    pub fn new(name: &Ident, owner: Owner) -> Self {
        let (locals, targets, arities) = Default::default();
        Self { name: name.clone(), owner, locals, targets, numbers: 0, probes: 0, arities }
    }

    /// Binds it, and gives its syntax.
    pub fn parameter(&mut self, input: &FnArg) -> Result<TokenStream> {
        let (pattern, coercion) = match input {
            FnArg::Typed(input) => (self.pattern(&input.pat)?, coercion(&input.ty)),
            FnArg::Receiver(receiver) => {
                let by_value = !matches!(*receiver.ty, Type::Reference(_));
                let pattern = self.bind(&receiver.self_token.into(), by_value && receiver.mutability.is_some(), None);
                (pattern, if by_value { quote!(Coercion::Value) } else { coercion(&receiver.ty) })
            }
        };
        Ok(quote!((#pattern, #coercion)))
    }

    /// `return` becomes a `break`, since the probing form has more to do afterwards.
    pub fn function_body(&mut self, body: &Block, output: &ReturnType) -> Result<Both> {
        let (number, (rust, syntax)) = self.within(TargetKind::Function, None, |this| this.block(body))?;
        let (label, mut syntax) =
            (function_label(), quote!(E::Block(::core::option::Option::Some(#number), &[#syntax])));
        if let ReturnType::Type(_, ty) = output
            && let Type::Reference(_) = **ty
        {
            let (result, coercion) = (self.number(), coercion(ty));
            let pattern =
                quote!(P::Bind { local: #result, name: "result", mutable: false, also: ::core::option::Option::None });
            syntax = quote!(E::Block(::core::option::Option::None, &[
                E::Let(#pattern, #coercion, ::core::option::Option::Some(&#syntax)),
                E::Local(#result),
            ]));
        }
        Ok((quote!(#label: #rust), syntax))
    }

    /// What the body needs declared, and a value with all its probes.
    pub fn declarations(&self) -> Both {
        let (support, probes) =
            (crate::support(Span::call_site()), (0..self.probes).map(probe_name).collect::<Vec<_>>());
        let fallbacks = self.arities.iter().map(|arity| calls::fallback(*arity));
        (quote!(#(#fallbacks)* #(let #probes = #support::Slot::new();)*), balanced(&probes))
    }

    fn number(&mut self) -> usize {
        self.numbers += 1;
        self.numbers
    }

    fn temporary(&mut self) -> Ident {
        format_ident!("__value{}", self.number())
    }

    /// Passes a description and a value through a new probe, which leaves the value. Gives the probe's number too.
    fn probe(&mut self, span: Span, described: TokenStream) -> (TokenStream, usize) {
        let mut name = probe_name(self.probes);
        name.set_span(name.span().located_at(span));
        self.probes += 1;
        (quote_spanned!(span=> #name.take(#described)), self.probes - 1)
    }

    fn typed(&mut self, span: Span, value: TokenStream) -> (TokenStream, usize) {
        let support = crate::support(span);
        self.probe(span, quote_spanned!(span=> #support::typed(#value)))
    }

    fn local(&self, name: &Ident) -> Option<usize> {
        self.locals.iter().rfind(|(known, _)| known == name).map(|(_, number)| *number)
    }

    fn scoped<T>(&mut self, translate: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.locals.len();
        let result = translate(self);
        self.locals.truncate(outer);
        result
    }

    fn within<T>(
        &mut self,
        kind: TargetKind,
        label: Option<&syn::Label>,
        translate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(usize, T)> {
        let number = self.number();
        self.targets.push(Target { number, kind, label: label.map(|label| label.name.clone()) });
        let result = self.scoped(translate);
        self.targets.pop();
        Ok((number, result?))
    }
}

fn function_label() -> Lifetime {
    Lifetime::new("'__function", Span::mixed_site())
}

fn probe_name(number: usize) -> Ident {
    format_ident!("__probe{number}", span = Span::mixed_site())
}

/// Nested pairs, as shallow as they can be, since rustc limits the depth of a type.
fn balanced(probes: &[Ident]) -> TokenStream {
    match probes {
        [] => quote!(()),
        [only] => quote!(#only),
        _ => {
            let (first, second) = probes.split_at(probes.len() / 2);
            let (first, second) = (balanced(first), balanced(second));
            quote!((#first, #second))
        }
    }
}
