//! `#[kernel]`: the function becomes one that takes the caller's side of its parameters, and returns a call.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, GenericArgument, ItemFn, Pat, PathArguments, Result, ReturnType, Type};

use crate::probe::{Probing, generic_arguments};

/// Whether a parameter suits a kernel for single items, or one for a work-group.
#[derive(Clone, Copy, PartialEq)]
enum Suits {
    Both,
    Items,
    Groups,
}

struct Parameter {
    name: Ident,
    /// The type that stands for its kind.
    marker: TokenStream,
    /// The trait of what the caller passes, if anything.
    given: Option<TokenStream>,
    /// The type of its value or its elements.
    element: Option<TokenStream>,
    suits: Suits,
    is_group: bool,
    span: Span,
}

pub fn expand(function: &ItemFn) -> TokenStream {
    let ItemFn { attrs, vis, sig, block } = function;
    let (name, generics, bounds) = (&sig.ident, &sig.generics, &sig.generics.where_clause);
    let parameters: Vec<_> = sig.inputs.iter().enumerate().map(|(index, input)| parameter(index, input)).collect();
    let inputs = parameters.iter().enumerate().filter_map(|(index, parameter)| match parameter {
        Ok(Parameter { name, given, .. }) => given.as_ref().map(|given| quote!(#name: impl #given)),
        Err(_) => Some(format_ident!("argument{index}")).map(|name| quote!(#name: impl ::core::marker::Sized)),
    });
    let head = quote!(#(#attrs)* #vis fn #name #generics (#(#inputs),*) -> ::weftline::kernels::KernelCall #bounds);

    let support = crate::support(Span::call_site());
    let parameters = match parameters.into_iter().collect::<Result<Vec<_>>>().and_then(|all| check(&sig.output, all)) {
        Ok(parameters) => parameters,
        Err(error) => {
            let error = error.into_compile_error();
            return quote!(#[allow(unused)] #head { #error #support::never() });
        }
    };

    let nested = |parts: Vec<TokenStream>| parts.into_iter().rfold(quote!(()), |rest, part| quote!((#part, #rest)));
    let markers = nested(parameters.iter().map(|parameter| parameter.marker.clone()).collect());
    let given = nested(
        parameters
            .iter()
            .map(|Parameter { name, given, .. }| match given {
                Some(given) => quote!(<_ as #given>::into_argument(#name)),
                None => quote!(()),
            })
            .collect(),
    );
    let items: Vec<_> = (0..parameters.len()).map(|index| format_ident!("item{index}")).collect();
    let (pattern, names) = (
        nested(items.iter().map(|item| quote!(#item)).collect()),
        parameters.iter().map(|it| it.name.unraw().to_string()),
    );
    let probing = Probing { signature: sig, body: block, outer: None, is_built_in: false };
    let (attributes, item) = (probing.attributes(), probing.function(&format_ident!("__item")));
    let arguments: Vec<_> = generic_arguments(generics).collect();
    // Under `for`, a bound is assumed in the function and checked at its call, so a type that is not `Data` gives one error.
    let (elements, users) = (parameters.iter().flat_map(|it| &it.element), bounds.iter().flat_map(|it| &it.predicates));
    let all_bounds = quote!(where #(#users,)* #(for<'__any> #elements: ::weftline::kernels::Data,)*);
    let call = quote_spanned!(sig.paren_token.span.join()=> __call::<#(#arguments),*>(#given));
    quote! {
        #[allow(clippy::too_many_arguments)]
        #[inline]
        #head {
            #attributes
            #item

            // Apart from the function around it, so that there is one instance whatever the caller passes.
            #[inline]
            #[allow(clippy::all)]
            fn __call #generics (given: <#markers as #support::Parameters>::Given) -> ::weftline::kernels::KernelCall #all_bounds {
                static INSTANCES: #support::Instances = #support::Instances::new(&[#(#names),*]);
                INSTANCES.call::<#markers, _, _>(#[inline(always)] |#pattern| __item::<#(#arguments),*>(#(#items),*), given)
            }
            #call
        }
    }
}

fn check(output: &ReturnType, parameters: Vec<Parameter>) -> Result<Vec<Parameter>> {
    if let ReturnType::Type(_, ty) = output {
        return Err(Error::new_spanned(
            ty,
            "a kernel returns nothing; give it a `&mut T` or a `&mut Sum<T>` for its result",
        ));
    }
    let has_group = parameters.iter().any(|parameter| parameter.is_group);
    let (unfit, advice) = match has_group {
        true => (
            Suits::Items,
            "a kernel for a `Group` takes values, slices, tables and `At`, and writes a `Tile` or a `Row`",
        ),
        false => (Suits::Groups, "only a kernel with a `&mut Group<N>` parameter can write a `Tile` or a `Row`"),
    };
    match parameters.iter().find(|parameter| parameter.suits == unfit) {
        Some(parameter) => Err(Error::new(parameter.span, advice)),
        None => Ok(parameters),
    }
}

fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(inner) => ungrouped(&inner.elem),
        Type::Paren(inner) => ungrouped(&inner.elem),
        _ => ty,
    }
}

/// A path's last name, and its generic arguments, if it has any.
fn generic(ty: &Type) -> Option<(String, Vec<&GenericArgument>)> {
    let Type::Path(path) = ungrouped(ty) else { return None };
    let last = path.path.segments.last()?;
    let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
    let arguments: Vec<_> =
        list.args.iter().filter(|argument| !matches!(argument, GenericArgument::Lifetime(_))).collect();
    (!arguments.is_empty()).then(|| (last.ident.to_string(), arguments))
}

fn parameter(index: usize, input: &FnArg) -> Result<Parameter> {
    let FnArg::Typed(input) = input else {
        return Err(Error::new_spanned(input, "a kernel is a free function; take the value as a parameter"));
    };
    let name = if let Pat::Ident(name) = &*input.pat { name.ident.clone() } else { format_ident!("argument{index}") };
    let (span, ty) = (input.ty.span(), ungrouped(&input.ty));
    let (markers, refuse) = (crate::support(span), |advice: &str| Err(Error::new_spanned(ty, advice)));
    let data = |element: &dyn quote::ToTokens| Some(quote_spanned!(span=> ::weftline::kernels::DataArg<#element>));
    let (inner, mutable) = match ty {
        Type::Reference(reference) => (ungrouped(&reference.elem), Some(reference.mutability.is_some())),
        _ => (ty, None),
    };
    let (kind, arguments) = generic(inner).unwrap_or_default();
    let first = arguments.first().map(|first| quote!(#first));
    let (marker, given, suits) = match (inner, kind.as_str(), mutable) {
        (Type::Slice(_), _, Some(true)) => {
            return refuse(
                "items cannot share a `&mut [T]`, since two could write one place; take `&mut T` for the item's own \
                 element, or `&[Atomic<T>]` to write anywhere",
            );
        }
        (Type::Slice(slice), _, Some(false)) => match generic(&slice.elem) {
            Some((name, element)) if name == "Atomic" => {
                (quote!(Atomics<#(#element),*>), data(element[0]), Suits::Items)
            }
            _ => {
                let element = &slice.elem;
                (quote!(Slice<#element>), data(element), Suits::Both)
            }
        },
        (_, "Vec" | "Buffer" | "Array" | "Region", _) => {
            return refuse("a kernel's parameter says what one item sees: `&T` for its own element, or `&[T]` for all");
        }
        (_, "Sum" | "Min" | "Max", Some(true)) => (quote!(Reduced<#inner>), data(&first), Suits::Items),
        (_, "Group", Some(true)) => (quote!(GroupOf<#first>), None, Suits::Groups),
        (_, "Tile", Some(true)) => (quote!(TileOf<#(#arguments),*>), data(&first), Suits::Groups),
        (_, "Row", Some(true)) => (quote!(RowOf<#first>), data(&first), Suits::Groups),
        (_, "Sum" | "Min" | "Max" | "Group" | "Tile" | "Row", _) => {
            return refuse(&format!("take a `{kind}` as `&mut {kind}<..>`"));
        }
        (_, "Table", None) => (quote!(TableOf<#(#arguments),*>), data(&first), Suits::Both),
        (_, "Near", None) => (
            quote!(NearOf<#(#arguments),*>),
            Some(quote_spanned!(span=> ::weftline::arrays::NearArg<#first>)),
            Suits::Items,
        ),
        (_, "At", None) => (quote!(AtOf<#first>), None, Suits::Both),
        (_, "Table" | "Near" | "At", _) => return refuse(&format!("take a `{kind}` by value, without `&`")),
        (_, _, Some(true)) => (quote!(OwnMut<#inner>), data(inner), Suits::Items),
        (_, _, Some(false)) => (quote!(Own<#inner>), data(inner), Suits::Items),
        (_, _, None) => {
            (quote!(ByValue<#ty>), Some(quote_spanned!(span=> ::weftline::kernels::ValueArg<#ty>)), Suits::Both)
        }
    };
    let element = given.as_ref().and_then(|given| {
        let path: syn::Path = syn::parse2(given.clone()).ok()?;
        let PathArguments::AngleBracketed(list) = &path.segments.last()?.arguments else { return None };
        Some(quote::ToTokens::to_token_stream(&list.args))
    });
    Ok(Parameter { name, marker: quote!(#markers::#marker), given, element, suits, is_group: kind == "Group", span })
}
