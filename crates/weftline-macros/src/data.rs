//! `#[derive(Data)]`

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Member, Result, parse_quote};

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let (support, name) = (crate::support(Span::call_site()), &input.ident);
    let items = match &input.data {
        Data::Struct(data) if !data.fields.is_empty() => of_struct(&name.unraw().to_string(), &data.fields),
        Data::Enum(data) if !data.variants.is_empty() => of_enum(data, &discriminant(input)?)?,
        _ => {
            return Err(Error::new(
                name.span(),
                "`Data` is for structs with fields, and enums whose variants have none",
            ));
        }
    };
    let mut generics = input.generics.clone();
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!(::weftline::kernels::Data)));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let comparable = matches!(input.data, Data::Enum(_)).then(|| discriminant(input)).transpose()?.map(|number| {
        quote! {
            #[automatically_derived]
            impl #parameters #support::Comparable for #name #arguments #bounds {
                type Compared = #number;

                #[inline(always)]
                fn compared(value: &Self) -> #number {
                    *value as #number
                }
            }
        }
    });
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::weftline::kernels::Data for #name #arguments #bounds { #items }
        #comparable
    })
}

fn of_struct(name: &str, fields: &Fields) -> TokenStream {
    let (support, members) = (crate::support(Span::call_site()), fields.members().collect::<Vec<_>>());
    let names = members.iter().map(|member| match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(number) => number.index.to_string(),
    });
    let types = fields.iter().map(|field| &field.ty);
    let data: Vec<_> = types.map(|ty| quote_spanned!(ty.span()=> <#ty as ::weftline::kernels::Data>)).collect();
    quote! {
        const LAYOUT: #support::Layout =
            #support::Layout::of_struct::<Self>(&[#((#data::LAYOUT, ::core::mem::offset_of!(Self, #members))),*]);

        fn ty() -> #support::Type {
            #support::Type::structure(#name, [#((#names, #data::ty())),*])
        }

        fn pack(self, to: &mut #support::Packer) {
            to.align(Self::LAYOUT);
            #(#data::pack(self.#members, to);)*
            to.align(Self::LAYOUT);
        }

        #[inline]
        fn unpack(from: &mut #support::Unpacker<'_>) -> Self {
            from.align(Self::LAYOUT);
            let value = Self { #(#members: #data::unpack(from)),* };
            from.align(Self::LAYOUT);
            value
        }
    }
}

/// The number as which a device sees an enum. It holds every discriminant, so that their order is kept.
fn discriminant(input: &DeriveInput) -> Result<TokenStream> {
    let lists = input.attrs.iter().filter_map(|it| it.meta.require_list().ok().filter(|it| it.path.is_ident("repr")));
    for token in lists.flat_map(|list| list.tokens.clone()) {
        match token.to_string().as_str() {
            "u64" | "usize" => return Ok(quote!(::core::primitive::u64)),
            "u128" | "i128" => return Err(Error::new(token.span(), "a kernel has no numbers of 128 bits; use 64")),
            _ => {}
        }
    }
    Ok(quote!(::core::primitive::i64))
}

fn of_enum(data: &DataEnum, integer: &TokenStream) -> Result<TokenStream> {
    if let Some(variant) = data.variants.iter().find(|variant| !matches!(variant.fields, Fields::Unit)) {
        let advice = "a kernel cannot use an enum with data; use a struct with a field that tells the cases apart";
        return Err(Error::new(variant.ident.span(), advice));
    }
    let (support, variants) = (crate::support(Span::call_site()), data.variants.iter().map(|variant| &variant.ident));
    let number = quote!(<#integer as ::weftline::kernels::Data>);
    Ok(quote! {
        const LAYOUT: #support::Layout = #support::Layout::OF_ENUM;

        fn ty() -> #support::Type {
            #number::ty()
        }

        fn pack(self, to: &mut #support::Packer) {
            #number::pack(self as #integer, to)
        }

        fn unpack(from: &mut #support::Unpacker<'_>) -> Self {
            let number = #number::unpack(from);
            [#(Self::#variants),*].into_iter().find(|variant| *variant as #integer == number).expect("it was packed from one")
        }
    })
}
