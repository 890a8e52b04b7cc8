//! The macros of weftline's Rust kernels. They are documented where `weftline::kernels` exports them.
//!
//! A function's body is emitted once, as Rust that the host runs. In it, every literal, constant and call passes
//! through a zero-sized *probe*, whose type rustc infers. Beside it goes the body's syntax, as static data. From the two,
//! `weftline-ir` compiles the function for a device when it is first used.

mod body;
mod data;
mod device;
mod kernel;
mod probe;

use proc_macro::TokenStream;
use syn::parse_macro_input;

#[allow(missing_docs, reason = "`weftline` has them")]
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(options as syn::parse::Nothing);
    kernel::expand(&parse_macro_input!(item)).into()
}

#[allow(missing_docs, reason = "`weftline` has them")]
#[proc_macro_attribute]
pub fn device(options: TokenStream, item: TokenStream) -> TokenStream {
    syn::custom_keyword!(built_in);
    let is_built_in = parse_macro_input!(options as Option<built_in>).is_some();
    device::expand(parse_macro_input!(item), is_built_in).into()
}

#[allow(missing_docs, reason = "`weftline` has them")]
#[proc_macro_derive(Data)]
pub fn data(item: TokenStream) -> TokenStream {
    data::expand(&parse_macro_input!(item)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// The path of what generated code calls.
fn support(span: proc_macro2::Span) -> proc_macro2::TokenStream {
    quote::quote_spanned!(span=> ::weftline::kernels::__private)
}

/// The name by which a kernel calls a method or an associated function. It shows in the error if there is none.
fn device_name(name: &syn::Ident) -> syn::Ident {
    quote::format_ident!("{}_as_device_fn", name, span = name.span())
}
