//! Literals, operators and values that are built from parts.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{BinOp, Expr, ExprBinary, ExprRange, Lit, RangeLimits, Result, UnOp};

use super::places::member_name;
use super::{Both, Translator, line, optional, refuse};

pub(super) fn unwrapped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => unwrapped(&inner.expr),
        Expr::Group(inner) => unwrapped(&inner.expr),
        _ => expr,
    }
}

/// A number's digits, with its sign.
pub(super) fn digits(expr: &Expr) -> Option<String> {
    match unwrapped(expr) {
        Expr::Lit(literal) => match &literal.lit {
            Lit::Int(number) => Some(number.base10_digits().into()),
            Lit::Float(number) => Some(number.base10_digits().into()),
            Lit::Byte(byte) => Some(byte.value().to_string()),
            _ => None,
        },
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            digits(&unary.expr).filter(|digits| !digits.starts_with('-')).map(|digits| format!("-{digits}"))
        }
        _ => None,
    }
}

/// The operator's name in the syntax, and whether it assigns.
fn operator(op: &BinOp) -> (&'static str, bool) {
    let symbol = op.to_token_stream().to_string();
    #[rustfmt::skip]
    let names = [
        ("==", "Eq"), ("!=", "Ne"), ("<", "Lt"), ("<=", "Le"), (">", "Gt"), (">=", "Ge"), ("&&", "And"), ("||", "Or"),
        ("+", "Add"), ("-", "Sub"), ("*", "Mul"), ("/", "Div"), ("%", "Rem"),
        ("&", "BitAnd"), ("|", "BitOr"), ("^", "BitXor"), ("<<", "Shl"), (">>", "Shr"),
    ];
    let find = |symbol: &str| names.iter().find(|(known, _)| *known == symbol).map(|(_, name)| *name);
    let assigning = || find(symbol.strip_suffix('=')?).map(|name| (name, true));
    find(&symbol).map(|name| (name, false)).or_else(assigning).expect("Rust has no other operator")
}

/// Operators are functions, which wrap, fault and compare as a device does, and never reach an `impl` of the user's.
fn apply(name: &str, span: Span, a: TokenStream, b: TokenStream) -> TokenStream {
    let support = crate::support(span);
    let symbol = match name {
        "BitAnd" => quote_spanned!(span=> &),
        "BitOr" => quote_spanned!(span=> |),
        "BitXor" => quote_spanned!(span=> ^),
        _ => {
            let function = format_ident!("{}", name.to_lowercase(), span = span);
            return quote_spanned!(span=> #support::#function(#a, #b));
        }
    };
    quote_spanned!(span=> (#support::bitwise(#a) #symbol #support::bitwise(#b)))
}

impl Translator {
    /// The Rust is one term, which can stand anywhere without parentheses.
    pub(super) fn expr(&mut self, expr: &Expr) -> Result<Both> {
        let expr = unwrapped(expr);
        if let Some(digits) = digits(expr) {
            let (rust, probe) = self.typed(expr.span(), expr.to_token_stream());
            return Ok((rust, quote!(E::Literal(#probe, #digits))));
        }
        match expr {
            Expr::Lit(literal) => match &literal.lit {
                Lit::Bool(value) => Ok((quote!(#value), quote!(E::Bool(#value)))),
                _ => refuse(literal, "a kernel has no text or characters; use numbers, such as `b'a'`"),
            },
            Expr::Path(path) if path.path.is_ident("None") => refuse(path, super::calls::NO_ENUMS),
            Expr::Path(_) | Expr::Const(_) if self.is_constant(expr) => Ok(self.constant(expr)),
            Expr::Path(_) | Expr::Field(_) | Expr::Index(_) => self.with_place(expr, |_, place| Ok(place)),
            Expr::Unary(unary) => {
                let span = unary.op.span();
                if let UnOp::Deref(_) = unary.op {
                    return self.with_place(expr, |_, place| Ok(place));
                }
                let ((rust, syntax), support) = (self.expr(&unary.expr)?, crate::support(span));
                Ok(match unary.op {
                    UnOp::Neg(_) => (quote_spanned!(span=> #support::neg(#rust)), quote!(E::Negate(&#syntax))),
                    _ => (quote_spanned!(span=> (!#support::bitwise(#rust))), quote!(E::Not(&#syntax))),
                })
            }
            Expr::Reference(reference) => {
                let (ampersand, mutability) = (&reference.and_token, &reference.mutability);
                let (mutable, span) = (mutability.is_some(), ampersand.span);
                self.with_borrowed_place(&reference.expr, |_, (rust, syntax)| {
                    Ok((
                        quote_spanned!(span=> (#ampersand #mutability #rust)),
                        quote!(E::Reference { mutable: #mutable, of: &#syntax }),
                    ))
                })
            }
            Expr::Binary(binary) => self.binary(binary),
            Expr::Assign(assign) => self.assign(assign),
            // The literal takes its type from the cast, which a probe between them would prevent.
            Expr::Cast(cast) if digits(&cast.expr).is_some() || self.is_constant(unwrapped(&cast.expr)) => {
                Ok(self.constant(expr))
            }
            Expr::Cast(cast) => {
                let ((rust, syntax), keyword, ty) = (self.expr(&cast.expr)?, &cast.as_token, &cast.ty);
                let (rust, probe) = self.typed(keyword.span, quote!(#rust #keyword #ty));
                Ok((rust, quote!(E::Cast(#probe, &#syntax))))
            }
            Expr::Tuple(tuple) => {
                let (rust, syntax) = self.list(&tuple.elems)?;
                Ok((quote_spanned!(tuple.paren_token.span.join()=> (#(#rust,)*)), quote!(E::Tuple(&[#(#syntax),*]))))
            }
            Expr::Array(array) => {
                let ((rust, syntax), span) = (self.list(&array.elems)?, array.bracket_token.span.join());
                let (rust, probe) = self.typed(span, quote_spanned!(span=> [#(#rust),*]));
                Ok((rust, quote!(E::Array(#probe, &[#(#syntax),*]))))
            }
            Expr::Repeat(repeat) => {
                let ((rust, syntax), len, span) =
                    (self.expr(&repeat.expr)?, &repeat.len, repeat.bracket_token.span.join());
                let (rust, probe) = self.typed(span, quote_spanned!(span=> [#rust; #len]));
                Ok((rust, quote!(E::Repeat(#probe, &#syntax))))
            }
            Expr::Struct(literal) => self.structure(literal),
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Macro(invocation) => self.invocation(&invocation.mac),
            Expr::Closure(closure) => refuse(
                closure.or1_token,
                "a kernel cannot have a closure; write a `#[device]` function, or a `for` loop",
            ),
            Expr::Range(range) => {
                refuse(range.limits, "a range can only follow `for .. in`, index a slice or call `contains`")
            }
            Expr::Unsafe(block) => {
                refuse(block.unsafe_token, "a kernel is safe Rust; use `Kernel` and `launch` for native code")
            }
            Expr::Try(expr) => {
                refuse(expr.question_token, "a kernel has no `Result` or `Option`; `assert!` fails its task")
            }
            Expr::Let(expr) => refuse(expr.let_token, "a kernel cannot use `if let` or `while let`; use `match`"),
            _ => self.control(expr),
        }
    }

    pub(super) fn list<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<(Vec<TokenStream>, Vec<TokenStream>)> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn is_constant(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Path(path) => {
                path.qself.is_some() || path.path.get_ident().is_none_or(|name| self.local(name).is_none())
            }
            _ => matches!(expr, Expr::Const(_)),
        }
    }

    /// The closure has no size, so its type alone can tell the value.
    pub(super) fn constant(&mut self, expr: &Expr) -> Both {
        let (span, support) = (expr.span(), crate::support(expr.span()));
        let (rust, probe) = self.probe(span, quote_spanned!(span=> #support::constant(|| #expr)));
        (rust, quote!(E::Constant(#probe)))
    }

    fn binary(&mut self, binary: &ExprBinary) -> Result<Both> {
        let ((name, assigns), span, op) = (operator(&binary.op), binary.op.span(), &binary.op);
        let (variant, line) = (format_ident!("{name}"), line(span));
        if assigns {
            let ((value, value_syntax), [new, target]) =
                (self.expr(&binary.right)?, [self.temporary(span), self.temporary(span)]);
            let (update, syntax) = self.with_borrowed_place(&binary.left, |_, (place, syntax)| {
                let result = apply(name, span, quote_spanned!(span=> *#target), quote!(#new));
                Ok((quote_spanned!(span=> { let #target = &mut #place; *#target = #result; }), syntax))
            })?;
            let rust = quote_spanned!(span=> (match #value { #new => #update }));
            return Ok((rust, quote!(E::Update(O::#variant, &#syntax, &#value_syntax, #line))));
        }
        let ((a, left), (b, right)) = (self.expr(&binary.left)?, self.expr(&binary.right)?);
        Ok(match name {
            "And" | "Or" => (quote_spanned!(span=> (#a #op #b)), quote!(E::#variant(&#left, &#right))),
            _ => (apply(name, span, a, b), quote!(E::Binary(O::#variant, &#left, &#right, #line))),
        })
    }

    fn structure(&mut self, literal: &syn::ExprStruct) -> Result<Both> {
        let (values, syntax) = self.list(literal.fields.iter().map(|field| &field.expr))?;
        let (members, path) = (literal.fields.iter().map(|field| &field.member), &literal.path);
        let names = members.clone().map(member_name);
        let (rest, rest_syntax) = literal.rest.as_ref().map(|rest| self.expr(rest)).transpose()?.unzip();
        let (rest, rest_syntax) =
            (rest.map(|rest| quote!(..#rest)), optional(rest_syntax.map(|syntax| quote!(&#syntax))));
        let fields = quote_spanned!(literal.brace_token.span.join()=> { #(#members: #values,)* #rest });
        let (rust, probe) = self.typed(path.span(), quote!(#path #fields));
        Ok((rust, quote!(E::Struct { ty: #probe, fields: &[#((#names, #syntax)),*], rest: #rest_syntax })))
    }

    pub(super) fn range(&mut self, range: &ExprRange) -> Result<Both> {
        let (start, from) = range.start.as_ref().map(|start| self.expr(start)).transpose()?.unzip();
        let (end, to) = range.end.as_ref().map(|end| self.expr(end)).transpose()?.unzip();
        let limits = &range.limits;
        Ok((quote_spanned!(limits.span()=> (#start #limits #end)), range_syntax(from, to, limits)))
    }
}

pub(super) fn range_syntax(start: Option<TokenStream>, end: Option<TokenStream>, limits: &RangeLimits) -> TokenStream {
    let [start, end] = [start, end].map(|bound| optional(bound.map(|bound| quote!(&#bound))));
    let inclusive = matches!(limits, RangeLimits::Closed(_));
    quote!(Range { start: #start, end: #end, inclusive: #inclusive })
}
