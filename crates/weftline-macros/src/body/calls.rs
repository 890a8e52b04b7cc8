//! Calls. Each goes to the callee's probing form, which exists only if a kernel may call it.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprClosure, ExprMethodCall, Pat, PathArguments, Result};

use super::expressions::unwrapped;
use super::{Both, Owner, TargetKind, Translator, line, refuse};

pub(super) const NO_ENUMS: &str =
    "a kernel has no `Option`, `Result` or other enum with data; use a `bool` beside the value";
pub(super) const NO_HEAP: &str =
    "a kernel cannot allocate; use an array, such as `[0.0; 8]`, or pass a buffer as `&[T]`";
const NO_RECURSION: &str = "a kernel cannot recurse; write a loop";
const NUMBERS: [&str; 12] = ["u8", "u16", "u32", "u64", "usize", "i8", "i16", "i32", "i64", "isize", "f32", "f64"];

fn is_capitalised(name: &Ident) -> bool {
    name.unraw().to_string().starts_with(char::is_uppercase)
}

/// Whether it names one of the standard library's methods that give an `Option` or a `Result`.
fn gives_option(method: &Ident) -> bool {
    method.to_string().starts_with("checked_")
        || ["get", "get_mut", "first", "last", "try_into", "partial_cmp"].iter().any(|name| method == name)
}

/// What a call finds in place of the struct that `#[device]` puts beside a function, if there is none.
pub(super) fn fallback(arity: usize) -> TokenStream {
    let (support, name) = (crate::support(Span::call_site()), format_ident!("__callee{arity}"));
    let types: Vec<_> = (0..arity).map(|index| format_ident!("A{index}")).collect();
    quote! {
        struct #name {}
        impl #name {
            fn probe<#(#types,)* R>(#(_: #types),*) -> ((), R) where for<'a> &'a (): #support::DeviceFunction {
                #support::never()
            }
        }
    }
}

fn call_syntax(probe: usize, name: &Ident, is_method: bool, arguments: &[TokenStream]) -> TokenStream {
    let (line, name) = (line(name.span()), name.unraw().to_string());
    quote!(E::Call { callee: #probe, name: #name, is_method: #is_method, arguments: &[#(#arguments),*], line: #line })
}

impl Translator {
    pub(super) fn call(&mut self, call: &ExprCall) -> Result<Both> {
        let Expr::Path(callee) = unwrapped(&call.func) else {
            return refuse(&call.func, "a kernel can call a function only by its name");
        };
        let (mut callee, names) =
            (callee.clone(), callee.path.segments.iter().map(|it| it.ident.to_string()).collect::<Vec<_>>());
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let (name, parentheses) =
            (callee.path.segments.last().expect("a path has one").ident.clone(), call.paren_token.span.join());
        match names[..] {
            [.., "Some" | "Ok" | "Err"] => return refuse(callee, NO_ENUMS),
            [.., "Vec" | "Box" | "String" | "HashMap" | "VecDeque", _] => return refuse(callee, NO_HEAP),
            [_] if self.owner == Owner::Module && name == self.name => return refuse(callee, NO_RECURSION),
            ["Self", _] if name == self.name => return refuse(callee, NO_RECURSION),
            _ => {}
        }

        let ((rust, syntax), span) = (self.list(&call.args)?, name.span());
        let (arguments, support) = (quote_spanned!(parentheses=> (#(#rust),*)), crate::support(span));
        if let ([.., "mem", "swap"], [a, b]) = (&names[..], &syntax[..]) {
            return Ok((quote_spanned!(span=> ::core::mem::swap #arguments), quote!(E::Swap(&#a, &#b))));
        }
        if is_capitalised(&name) {
            let numbers = (0..syntax.len()).map(|number| number.to_string());
            let (rust, probe) = {
                // As a literal, which a function with a capital letter cannot pass for.
                let members = (0..rust.len()).map(syn::Index::from);
                self.typed(span, quote_spanned!(span=> #callee { #(#members: #rust),* }))
            };
            let rest = quote!(::core::option::Option::None);
            return Ok((rust, quote!(E::Struct { ty: #probe, fields: &[#((#numbers, #syntax)),*], rest: #rest })));
        }

        let owner = callee.path.segments.iter().rev().nth(1).map(|segment| &segment.ident);
        let is_associated = callee.qself.is_some()
            || owner.is_some_and(|it| is_capitalised(it) || NUMBERS.iter().any(|name| it == name));
        let last = callee.path.segments.last_mut().expect("a path has one");
        let function = if let [.., "cmp", "min" | "max"] = names[..] {
            let name = crate::device_name(&name);
            quote_spanned!(span=> #support::NumberMethods::#name)
        } else if is_associated {
            last.ident = crate::device_name(&name);
            quote!(#callee)
        } else {
            // The alias is out of scope again for the arguments, where it would hide an unmarked function.
            let (generics, alias) = (
                std::mem::replace(&mut last.arguments, PathArguments::None),
                format_ident!("__callee{}", rust.len(), span = span),
            );
            self.arities.insert(rust.len());
            quote_spanned!(span=> ({ use #callee as #alias; #alias::probe #generics }))
        };
        let (rust, probe) = self.probe(span, quote!(#function #arguments));
        Ok((rust, call_syntax(probe, &name, false, &syntax)))
    }

    pub(super) fn method_call(&mut self, call: &ExprMethodCall) -> Result<Both> {
        let (name, span, parentheses) = (&call.method, call.method.span(), call.paren_token.span.join());
        match (name.to_string().as_str(), unwrapped(&call.receiver)) {
            ("contains", Expr::Range(range)) if call.args.len() == 1 => {
                let ((range, bounds), (value, syntax)) = (self.range(range)?, self.expr(&call.args[0])?);
                let support = crate::support(span);
                let rust = quote_spanned!(span=> #support::contains(#range, #value));
                return Ok((rust, quote!(E::Contains(#bounds, &#syntax))));
            }
            ("iter" | "iter_mut" | "into_iter", _) | (_, Expr::Range(_)) => {
                return refuse(name, "in a kernel, an iterator can only follow `for .. in`; write the loop");
            }
            ("unwrap" | "unwrap_or" | "expect" | "is_some" | "is_none", Expr::MethodCall(inner))
                if gives_option(&inner.method) =>
            {
                return refuse(&inner.method, NO_ENUMS);
            }
            (_, Expr::Path(path)) if path.path.is_ident("self") && *name == self.name => {
                return refuse(name, NO_RECURSION);
            }
            _ => {}
        }
        let takes_phase = call.args.len() == 2 && ["each", "sum", "min", "max"].iter().any(|phase| name == phase);
        self.with_borrowed_place(&call.receiver, |this, (receiver, receiver_syntax)| {
            let arguments = call.args.iter().map(|argument| match unwrapped(argument) {
                Expr::Closure(closure) if takes_phase => this.closure(closure),
                _ => this.expr(argument),
            });
            let (rust, mut syntax): (Vec<_>, Vec<_>) = arguments.collect::<Result<_>>()?;
            syntax.insert(0, receiver_syntax);
            let (dot, method, generics) = (&call.dot_token, crate::device_name(name), &call.turbofish);
            let (rust, probe) =
                this.probe(span, quote_spanned!(parentheses=> #receiver #dot #method #generics (#(#rust),*)));
            Ok((rust, call_syntax(probe, name, true, &syntax)))
        })
    }

    fn closure(&mut self, closure: &ExprClosure) -> Result<Both> {
        if self.targets.iter().any(|target| target.kind == TargetKind::Closure) {
            let advice =
                "a phase cannot use its group, since only some items might get there; do this before the phase";
            return refuse(closure.or1_token, advice);
        }
        if let Some(keyword) = closure.capture {
            return refuse(keyword, "a phase borrows what it uses; leave `move` out");
        }
        let (label, (patterns, (body, syntax))) = self.within(TargetKind::Closure, None, |this| {
            let untyped =
                closure.inputs.iter().map(|input| if let Pat::Type(typed) = input { &*typed.pat } else { input });
            let patterns = untyped.map(|input| this.pattern(input)).collect::<Result<Vec<_>>>()?;
            Ok((patterns, this.expr(&closure.body)?))
        })?;
        let ExprClosure { or1_token, inputs, or2_token, output, .. } = closure;
        let rust = quote_spanned!(or1_token.span()=> #[inline(always)] #or1_token #inputs #or2_token #output { #body });
        Ok((rust, quote!(E::Closure(#label, &[#(#patterns),*], &#syntax))))
    }
}
