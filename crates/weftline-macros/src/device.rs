//! `#[device]`: the function stays as it is for Rust, and gains a probing form for kernels.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Attribute, Error, FnArg, ImplItem, Item, ItemFn, ItemImpl, Pat, Signature, parse_quote};

use crate::probe::{Probing, generic_arguments};

pub fn expand(item: Item, is_built_in: bool) -> TokenStream {
    match item {
        Item::Fn(function) if function.sig.receiver().is_some() => refuse(
            Error::new(function.sig.ident.span(), "put `#[device]` on the `impl` block, not on its methods"),
            &function,
        ),
        Item::Fn(function) => free_function(&function, is_built_in),
        Item::Impl(block) => match &block.trait_ {
            None => methods(block),
            Some((_, path, _)) => refuse(
                Error::new_spanned(path, "a kernel cannot use your own traits or operators; write a method"),
                &block,
            ),
        },
        _ => refuse(Error::new(Span::call_site(), "`#[device]` goes on a function or an `impl` block"), &item),
    }
}

fn refuse(error: Error, item: &impl quote::ToTokens) -> TokenStream {
    let error = error.into_compile_error();
    quote!(#error #item)
}

/// Those that the probing form needs too.
pub fn shared_attributes(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| ["cfg", "allow"].iter().any(|name| attribute.path().is_ident(name)))
}

/// The function as Rust calls it, by way of its probing form.
fn forwarding(signature: &Signature, probing: TokenStream) -> TokenStream {
    let (mut signature, mut arguments) = (signature.clone(), Vec::new());
    for (index, input) in signature.inputs.iter_mut().enumerate() {
        match input {
            FnArg::Receiver(receiver) => {
                receiver.mutability = receiver.mutability.filter(|_| receiver.reference.is_some());
                arguments.push(Ident::from(receiver.self_token));
            }
            FnArg::Typed(input) => {
                let name = if let Pat::Ident(name) = &*input.pat {
                    name.ident.clone()
                } else {
                    format_ident!("argument{index}")
                };
                *input.pat = parse_quote!(#name);
                arguments.push(name);
            }
        }
    }
    signature.constness = None;
    let generics = generic_arguments(&signature.generics);
    quote!(#signature { #probing::<#(#generics),*>(#(#arguments),*).1 })
}

/// A struct of the function's own name holds the probing form, so that `use` and `as` carry it along.
fn free_function(ItemFn { attrs, vis, sig, block }: &ItemFn, is_built_in: bool) -> TokenStream {
    let (probing, name) = (Probing { signature: sig, body: block, outer: None, is_built_in }, &sig.ident);
    let (attributes, function) = (probing.attributes(), probing.function(&format_ident!("probe")));
    let (forwarding, shared) = (forwarding(sig, quote!(#name::probe)), shared_attributes(attrs));
    quote! {
        #(#attrs)*
        #[allow(dead_code, reason = "kernels call the probing form")]
        #vis #forwarding

        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #vis struct #name {}

        impl #name {
            #(#shared)*
            #attributes
            #vis #function
        }
    }
}

fn methods(mut block: ItemImpl) -> TokenStream {
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let probing =
            Probing { signature: &method.sig, body: &method.block, outer: Some(&block.generics), is_built_in: false };
        let (name, attrs, vis) = (crate::device_name(&method.sig.ident), &method.attrs, &method.vis);
        let (attributes, function) = (probing.attributes(), probing.function(&name));
        let (forwarding, shared) = (forwarding(&method.sig, quote!(Self::#name)), shared_attributes(attrs));
        *item = ImplItem::Verbatim(quote! {
            #(#attrs)*
            #[allow(dead_code, reason = "kernels call the probing form")]
            #vis #forwarding

            #(#shared)*
            #attributes
            #vis #function
        });
    }
    quote!(#block)
}
