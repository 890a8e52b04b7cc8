//! A function's *probing* form: it takes the same arguments, and returns its own description beside its result.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Block, Error, FnArg, GenericParam, Generics, Result, ReturnType, Signature, Type};

use crate::body::{Owner, Translator};

pub struct Probing<'a> {
    pub signature: &'a Signature,
    pub body: &'a Block,
    /// Of the `impl` block around it.
    pub outer: Option<&'a Generics>,
    pub is_built_in: bool,
}

/// The type and const parameters, as arguments.
pub fn generic_arguments(generics: &Generics) -> impl Iterator<Item = &Ident> {
    generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(&parameter.ident),
        GenericParam::Const(parameter) => Some(&parameter.ident),
        GenericParam::Lifetime(_) => None,
    })
}

/// rustc applies it only after this macro, so it could remove code from the Rust and leave it in the syntax.
fn conditional_attribute(tokens: TokenStream) -> Option<Span> {
    let mut follows_hash = false;
    tokens.into_iter().find_map(|token| {
        let is_attribute =
            std::mem::replace(&mut follows_hash, matches!(&token, TokenTree::Punct(it) if it.as_char() == '#'));
        let TokenTree::Group(group) = token else { return None };
        match group.stream().into_iter().next() {
            Some(TokenTree::Ident(name)) if is_attribute && (name == "cfg" || name == "cfg_attr") => Some(name.span()),
            _ => conditional_attribute(group.stream()),
        }
    })
}

impl Probing<'_> {
    /// The function, without a visibility. If its body is refused, the error takes the body's place, so that its callers
    /// report nothing more.
    pub fn function(&self, name: &Ident) -> TokenStream {
        let (support, Signature { generics, inputs, output, .. }) = (crate::support(Span::call_site()), self.signature);
        let result = if let ReturnType::Type(_, ty) = output { quote!(#ty) } else { quote!(()) };
        let captured = self.outer.into_iter().chain([generics]).flat_map(generic_arguments);
        let body = self.translate(&result).unwrap_or_else(|error| {
            let error = error.into_compile_error();
            quote!(#![allow(unused)] #error ((), #support::never()))
        });
        let bounds = &generics.where_clause;
        quote! {
            fn #name #generics (#inputs) -> (impl #support::Describe + use<#(#captured),*>, #result) #bounds { #body }
        }
    }

    fn translate(&self, result: &TokenStream) -> Result<TokenStream> {
        let signature = self.signature;
        let qualifier = signature.asyncness.map(|it| it.span).or(signature.unsafety.map(|it| it.span));
        if let Some(span) = qualifier.or(signature.constness.map(|it| it.span)) {
            return Err(Error::new(
                span,
                "a kernel and what it calls are plain functions: not `async`, `unsafe` or `const`",
            ));
        }
        if let Some(ty) = signature.inputs.iter().find_map(|input| match input {
            FnArg::Typed(input) if matches!(*input.ty, Type::ImplTrait(_)) => Some(&input.ty),
            _ => None,
        }) {
            return Err(Error::new_spanned(ty, "a kernel cannot take `impl Trait`; name the type, as in `<T: Float>`"));
        }

        let (inputs, body) = (&signature.inputs, self.body);
        if let Some(span) = conditional_attribute(quote!(#inputs #body)) {
            return Err(Error::new(span, "`#[cfg]` cannot stand inside a kernel; test a `const` with `if`"));
        }

        let owner = if self.outer.is_some() { Owner::Type } else { Owner::Module };
        let mut translator = Translator::new(&signature.ident, owner);
        let parameters =
            signature.inputs.iter().map(|input| translator.parameter(input)).collect::<Result<Vec<_>>>()?;
        let (rust, syntax) = translator.function_body(self.body, &signature.output)?;
        let (support, name) = (crate::support(Span::call_site()), signature.ident.unraw().to_string());
        let (file, is_built_in) = (quote_spanned!(signature.ident.span()=> ::core::file!()), self.is_built_in);
        let (declarations, probes) = translator.declarations();
        Ok(quote! {
            #[allow(unused_variables, non_snake_case)]
            static __FUNCTION: #support::syntax::Function = {
                use #support::syntax::{Arm, Coercion, Expr as E, Function, Iterator as I, Operator as O, Pattern as P, Piece, Range};
                Function { name: #name, file: #file, is_built_in: #is_built_in, parameters: &[#(#parameters),*], body: #syntax }
            };
            use #support::methods::*;
            #declarations
            let __result: #result = #rust;
            (#support::function(|| &__FUNCTION, #probes), __result)
        })
    }

    /// What goes before its visibility. The lints are those that the rewriting itself would set off.
    pub fn attributes(&self) -> TokenStream {
        let track = self.is_built_in.then(|| quote!(#[track_caller]));
        quote! {
            #[doc(hidden)]
            #[inline(always)]
            #[allow(unused_parens, unused_braces, unused_labels, unused_imports, unreachable_code, non_camel_case_types)]
            #[allow(dead_code, clippy::all, clippy::pedantic, clippy::nursery)]
            #track
        }
    }
}
