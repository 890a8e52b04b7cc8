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
use syn::ext::IdentExt;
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
    /// Each has the span of the code that it probes, where rustc then reports any error in that code.
    probes: Vec<Ident>,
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
        let (locals, targets, probes, arities) = Default::default();
        Self { name: name.clone(), owner, locals, targets, numbers: 0, probes, arities }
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
        let (support, probes) = (crate::support(Span::call_site()), &self.probes);
        let fallbacks = self.arities.iter().map(|arity| calls::fallback(*arity));
        (quote!(#(#fallbacks)* #(let #probes = #support::Slot::new();)*), balanced(probes))
    }

    fn number(&mut self) -> usize {
        self.numbers += 1;
        self.numbers
    }

    fn temporary(&mut self, span: Span) -> Ident {
        format_ident!("__value{}", self.number(), span = span)
    }

    /// Passes a description and a value through a new probe, which leaves the value. Gives the probe's number too.
    fn probe(&mut self, span: Span, described: TokenStream) -> (TokenStream, usize) {
        let number = self.probes.len();
        let name = format_ident!("__probe{number}", span = span);
        self.probes.push(name.clone());
        (quote_spanned!(span=> #name.take(#described)), number)
    }

    fn typed(&mut self, span: Span, value: TokenStream) -> (TokenStream, usize) {
        let support = crate::support(span);
        self.probe(span, quote_spanned!(span=> #support::typed(#value)))
    }

    /// An expression for the number of the local with this name. If there are several, rustc chooses, because in a
    /// kernel that a `macro_rules!` writes, hygiene may hide the innermost.
    fn local(&self, name: &Ident) -> Option<TokenStream> {
        let same = self.locals.iter().filter(|(known, _)| known.unraw() == name.unraw());
        let (names, numbers): (Vec<_>, Vec<_>) = same.cloned().unzip();
        match numbers[..] {
            [] => None,
            [only] => Some(quote!(#only)),
            _ => Some(quote!(const { #(let #names = #numbers;)* #name })),
        }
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
        if let Some(label) = label.filter(|new| self.targets.iter().any(|it| it.label.as_ref() == Some(&new.name))) {
            return refuse(&label.name, "in a kernel, a label cannot hide another; give it a name of its own");
        }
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
