//! The standard macros that a kernel may use.

use proc_macro2::Span;
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Expr, ExprLit, Ident, Lit, LitStr, Macro, Pat, Result, Token, parse_quote_spanned};

use super::{Both, Translator, line, refuse, unit};

fn text(expr: &Expr) -> Result<&LitStr> {
    match super::expressions::unwrapped(expr) {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Ok(text),
        _ => refuse(expr, "in a kernel, this must be a string literal"),
    }
}

impl Translator {
    pub(super) fn invocation(&mut self, invocation: &Macro) -> Result<Both> {
        let name = &invocation.path.segments.last().expect("a path has one").ident;
        let (span, parse) =
            (name.span(), || invocation.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated));
        // `debug_assert!` is checked in every profile, so that a kernel has one meaning.
        match name.to_string().trim_start_matches("debug_") {
            kind @ ("assert" | "assert_eq" | "assert_ne") => {
                let arguments: Vec<_> = parse()?.into_iter().collect();
                let (condition, message): (Expr, _) = match (kind, &arguments[..]) {
                    ("assert", [condition, message @ ..]) => (condition.clone(), message),
                    ("assert_eq", [a, b, message @ ..]) => (parse_quote_spanned!(span=> (#a) == (#b)), message),
                    ("assert_ne", [a, b, message @ ..]) => (parse_quote_spanned!(span=> (#a) != (#b)), message),
                    _ => return refuse(invocation, "this assertion lacks an argument"),
                };
                let (holds, test) = self.expr(&condition)?;
                let operands =
                    arguments[..arguments.len() - message.len()].iter().map(|it| it.to_token_stream().to_string());
                let written = operands.collect::<Vec<_>>().join(if kind == "assert_eq" { " == " } else { " != " });
                let (fail, failure) = fail(span, message, format!("assertion failed: {written}"))?;
                let unit = unit();
                Ok((
                    quote_spanned!(span=> (if #holds {} else { #fail })),
                    quote!(E::If(&E::Not(&#test), &#failure, &#unit)),
                ))
            }
            kind @ ("panic" | "unreachable" | "todo" | "unimplemented") => {
                fail(span, &parse()?.into_iter().collect::<Vec<_>>(), format!("it reached `{kind}!`"))
            }
            "matches" => {
                let (subject, pattern, guard) = invocation.parse_body_with(|input: ParseStream<'_>| {
                    let (subject, _): (Expr, Token![,]) = (input.parse()?, input.parse()?);
                    let pattern = Pat::parse_multi_with_leading_vert(input)?;
                    let guard = input.parse::<Option<Token![if]>>()?.map(|_| input.parse::<Expr>()).transpose()?;
                    input.parse::<Option<Token![,]>>().map(|_| (subject, pattern, guard.map(|guard| quote!(if #guard))))
                })?;
                self.expr(&parse_quote_spanned!(span=> match #subject { #pattern #guard => true, _ => false }))
            }
            kind @ ("println" | "print") => {
                self.print(name, &parse()?.into_iter().collect::<Vec<_>>(), kind == "println")
            }
            "vec" | "format" => refuse(name, super::calls::NO_HEAP),
            _ => refuse(
                name,
                &format!(
                    "a kernel cannot use `{name}!`, only assertions, `panic!`, `matches!` and `println!`; write a `#[device]` function"
                ),
            ),
        }
    }

    fn print(&mut self, name: &Ident, arguments: &[Expr], ends_line: bool) -> Result<Both> {
        let empty = LitStr::new("", name.span());
        let format = arguments.first().map_or(Ok(&empty), text)?;
        let mut values: Vec<Expr> = arguments.iter().skip(1).cloned().collect();
        if let Some(named) = values.iter().find(|value| matches!(value, Expr::Assign(_))) {
            return refuse(named, "in a kernel, pass this argument without a name");
        }
        let (source, mut pieces, mut rewritten, mut next) = (format.value(), Vec::new(), String::new(), 0);
        let mut rest = source.as_str();
        while let Some(brace) = rest.find(['{', '}']) {
            if rest[brace + 1..].starts_with(&rest[brace..=brace]) {
                let text = &rest[..=brace];
                pieces.push(quote!(Piece::Text(#text)));
                rewritten += &rest[..brace + 2];
                rest = &rest[brace + 2..];
                continue;
            }
            let (text, field) =
                (&rest[..brace], rest[brace..].strip_prefix('{').and_then(|field| field.split_once('}')));
            let Some((field, after)) = field else { return refuse(format, "this format has an unmatched brace") };
            let (which, options) = field.split_once(':').unwrap_or((field, ""));
            let argument = match which.parse() {
                Ok(argument) => argument,
                Err(_) if which.is_empty() => (next, next += 1).0,
                Err(_) => {
                    values.push(LitStr::new(which, format.span()).parse()?);
                    values.len() - 1
                }
            };
            let (digits, style) = options
                .strip_suffix(['x', 'e', '?'])
                .map_or((options, " "), |digits| (digits, &options[digits.len()..]));
            let precision = match digits.strip_prefix('.').map(str::parse::<u8>) {
                None if digits.is_empty() => None,
                Some(Ok(precision)) => Some(quote!(#precision)),
                _ => return refuse(format, "a kernel can print numbers as `{}`, `{:?}`, `{:.3}`, `{:e}` or `{:x}`"),
            };
            let (precision, style) = (super::optional(precision), style.chars().next());
            pieces.push(
                quote!(Piece::Text(#text), Piece::Value { argument: #argument, precision: #precision, style: #style }),
            );
            // After a bare colon, rustc would take `}>` for a fill and an alignment.
            rewritten += &format!("{text}{{{argument}{}{options}}}", if options.is_empty() { "" } else { ":" });
            rest = after;
        }
        let (last, rewritten) =
            (format!("{rest}{}", if ends_line { "\n" } else { "" }), LitStr::new(&(rewritten + rest), format.span()));
        let ((rust, syntax), support) = (self.list(&values)?, crate::support(name.span()));
        let rust = quote_spanned!(name.span()=> ::std::#name!(#rewritten #(, #support::printed(#rust))*));
        Ok((rust, quote!(E::Print(&[#(#pieces,)* Piece::Text(#last)], &[#(#syntax),*]))))
    }
}

/// A device can report only fixed text, so the message is shown as it is written. Its arguments are only checked.
fn fail(span: Span, message: &[Expr], otherwise: String) -> Result<Both> {
    let (support, line) = (crate::support(span), line(span));
    let text = message.first().map(text).transpose()?.map_or(otherwise, LitStr::value);
    let check =
        (!message.is_empty()).then(|| quote_spanned!(span=> if false { let _ = ::core::format_args!(#(#message),*); }));
    Ok((quote_spanned!(span=> ({ #check #support::fail(#text) })), quote!(E::Fail(#text, #line))))
}
