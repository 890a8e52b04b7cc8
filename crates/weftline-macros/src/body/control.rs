//! Blocks, branches and loops.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Expr, ExprMatch, Lifetime, Local, Pat, Result, Stmt};

use super::expressions::unwrapped;
use super::{Both, TargetKind, Translator, coercion, function_label, line, optional, refuse, unit};

impl Translator {
    pub(super) fn block(&mut self, block: &Block) -> Result<Both> {
        self.scoped(|this| {
            let (mut rust, mut syntax, mut has_value) = (Vec::new(), Vec::new(), false);
            for (index, statement) in block.stmts.iter().enumerate() {
                let ((code, step), semicolon) = match statement {
                    Stmt::Item(item) => {
                        rust.push(quote!(#item));
                        continue;
                    }
                    Stmt::Local(local) => (this.declaration(local)?, Some(local.semi_token)),
                    Stmt::Expr(expr, semicolon) => (this.expr(expr)?, *semicolon),
                    Stmt::Macro(invocation) => (this.invocation(&invocation.mac)?, invocation.semi_token),
                };
                has_value = semicolon.is_none() && index + 1 == block.stmts.len();
                let semicolon = (!has_value).then(|| semicolon.unwrap_or_default());
                rust.push(quote!(#code #semicolon));
                syntax.push(step);
            }
            syntax.extend((!has_value).then(unit));
            let rust = quote_spanned!(block.brace_token.span.join()=> { #(#rust)* });
            Ok((rust, quote!(E::Block(::core::option::Option::None, &[#(#syntax),*]))))
        })
    }

    fn declaration(&mut self, local: &Local) -> Result<Both> {
        if let Some((keyword, _)) = local.init.as_ref().and_then(|init| init.diverge.as_ref()) {
            return refuse(keyword, "a kernel cannot use `let .. else`; use `match`");
        }
        let (value, value_syntax) = local.init.as_ref().map(|init| self.expr(&init.expr)).transpose()?.unzip();
        let (pattern, coercion) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, coercion(&typed.ty)),
            pattern => (pattern, quote!(Coercion::None)),
        };
        let (Local { attrs, let_token, pat, .. }, pattern) = (local, self.pattern(pattern)?);
        let (value, value_syntax) =
            (value.map(|value| quote!(= #value)), optional(value_syntax.map(|syntax| quote!(&#syntax))));
        Ok((quote!(#(#attrs)* #let_token #pat #value), quote!(E::Let(#pattern, #coercion, #value_syntax))))
    }

    pub(super) fn control(&mut self, expr: &Expr) -> Result<Both> {
        let (span, rust, syntax) = match expr {
            Expr::Block(block) => {
                let (label, span) = (&block.label, block.block.brace_token.span.join());
                let (number, (rust, syntax)) =
                    self.within(TargetKind::Block, label.as_ref(), |this| this.block(&block.block))?;
                (span, quote!(#label #rust), quote!(E::Block(::core::option::Option::Some(#number), &[#syntax])))
            }
            Expr::If(branch) => {
                let ((condition, test), (yes, then), keyword) =
                    (self.expr(&branch.cond)?, self.block(&branch.then_branch)?, branch.if_token);
                let (no, otherwise) = match &branch.else_branch {
                    Some((keyword, no)) => {
                        self.expr(no).map(|(no, syntax)| (quote_spanned!(keyword.span=> #keyword { #no }), syntax))?
                    }
                    None => (TokenStream::new(), unit()),
                };
                (keyword.span, quote!(#keyword #condition #yes #no), quote!(E::If(&#test, &#then, &#otherwise)))
            }
            Expr::Match(choice) => self.choice(choice).map(|(rust, syntax)| (choice.match_token.span, rust, syntax))?,
            Expr::Loop(repeat) => {
                let (label, keyword) = (&repeat.label, repeat.loop_token);
                let (number, (body, syntax)) =
                    self.within(TargetKind::Loop, label.as_ref(), |this| this.block(&repeat.body))?;
                (keyword.span, quote!(#label #keyword #body), quote!(E::Loop(#number, &#syntax)))
            }
            Expr::While(repeat) => {
                let (label, keyword) = (&repeat.label, repeat.while_token);
                let (number, ((condition, test), (body, syntax))) =
                    self.within(TargetKind::Loop, label.as_ref(), |this| {
                        Ok((this.expr(&repeat.cond)?, this.block(&repeat.body)?))
                    })?;
                (keyword.span, quote!(#label #keyword #condition #body), quote!(E::While(#number, &#test, &#syntax)))
            }
            Expr::ForLoop(repeat) => {
                let ((items, iterator), label, keyword, pat) =
                    (self.iterator(&repeat.expr)?, &repeat.label, repeat.for_token, &repeat.pat);
                let (number, (pattern, (body, syntax))) = self.within(TargetKind::Loop, label.as_ref(), |this| {
                    Ok((this.pattern(pat)?, this.block(&repeat.body)?))
                })?;
                (
                    keyword.span,
                    quote!(#label #keyword #pat in #items #body),
                    quote!(E::For(#number, #pattern, &#iterator, &#syntax)),
                )
            }
            Expr::Break(jump) => {
                let ((value, syntax), keyword, label) =
                    (self.value_of_jump(jump.expr.as_deref())?, jump.break_token, &jump.label);
                let target = self.target(label.as_ref());
                (keyword.span, quote!(#keyword #label #value), quote!(E::Break(#target, &#syntax)))
            }
            Expr::Continue(jump) => {
                let target = self.target(jump.label.as_ref());
                (jump.continue_token.span, quote!(#jump), quote!(E::Continue(#target)))
            }
            Expr::Return(jump) => {
                let ((value, syntax), span, label) =
                    (self.value_of_jump(jump.expr.as_deref())?, jump.return_token.span, function_label());
                let target =
                    self.targets.iter().rfind(|it| matches!(it.kind, TargetKind::Function | TargetKind::Closure));
                let (number, kind) = target.map(|target| (target.number, target.kind)).expect("the function is one");
                let keyword = if kind == TargetKind::Closure {
                    quote_spanned!(span=> return)
                } else {
                    quote_spanned!(span=> break #label)
                };
                (span, quote!(#keyword #value), quote!(E::Break(#number, &#syntax)))
            }
            _ => return refuse(expr, "a kernel cannot use this kind of expression"),
        };
        Ok((quote_spanned!(span=> (#rust)), syntax))
    }

    fn value_of_jump(&mut self, value: Option<&Expr>) -> Result<Both> {
        value.map_or_else(|| Ok((TokenStream::new(), unit())), |value| self.expr(value))
    }

    /// 0 if there is none, which rustc reports.
    fn target(&self, label: Option<&Lifetime>) -> usize {
        let is_meant = |target: &&super::Target| match label {
            Some(label) => target.label.as_ref() == Some(label),
            None => target.kind == TargetKind::Loop,
        };
        self.targets.iter().rfind(is_meant).map_or(0, |target| target.number)
    }

    fn choice(&mut self, choice: &ExprMatch) -> Result<Both> {
        let ((subject, subject_syntax), keyword) = (self.expr(&choice.expr)?, choice.match_token);
        let (mut constants, mut arms, mut syntax) = (Vec::new(), Vec::new(), Vec::new());
        for arm in &choice.arms {
            self.scoped(|this| {
                let (pattern, pattern_syntax) = this.arm_pattern(&arm.pat, &mut constants)?;
                let (guard, test) = arm.guard.as_ref().map(|(_, guard)| this.expr(guard)).transpose()?.unzip();
                let ((body, body_syntax), guard, test) =
                    (this.expr(&arm.body)?, guard.map(|guard| quote!(if #guard)), optional(test));
                arms.push(quote!(#pattern #guard => #body,));
                syntax.push(quote!(Arm { pattern: #pattern_syntax, guard: #test, body: #body_syntax }));
                Ok(())
            })?;
        }
        let rust = quote_spanned!(choice.brace_token.span.join()=> { #(#constants;)* #keyword #subject { #(#arms)* } });
        Ok((rust, quote!(E::Match(&#subject_syntax, &[#(#syntax),*]))))
    }

    /// What follows `for .. in`.
    fn iterator(&mut self, expr: &Expr) -> Result<Both> {
        let expr = unwrapped(expr);
        let call = match expr {
            Expr::Range(range) if range.start.is_none() || range.end.is_none() => {
                return refuse(range, "in a kernel, this range needs both ends; for a count alone, use `enumerate`");
            }
            Expr::Range(range) => return self.range(range).map(|(rust, syntax)| (rust, quote!(I::Range(#syntax)))),
            Expr::MethodCall(call) => call,
            _ => return self.elements(expr),
        };
        let (name, span, arguments) = (&call.method, call.method.span(), call.args.iter().collect::<Vec<_>>());
        let adapt = |variant: &str, (inner, syntax): Both, argument: Option<Both>| {
            let (variant, (argument, more)) = (format_ident!("{variant}"), argument.unzip());
            let more = more.map(|more| quote!(, &#more));
            Ok((quote_spanned!(span=> #inner.#name(#argument)), quote!(I::#variant(&#syntax #more))))
        };
        match (name.to_string().as_str(), &arguments[..]) {
            ("iter" | "iter_mut", []) => self.with_borrowed_place(&call.receiver, |_, (rust, syntax)| {
                let mutable = name == "iter_mut";
                Ok((
                    quote_spanned!(span=> #rust.#name()),
                    quote!(I::Elements(&#syntax, ::core::option::Option::Some(#mutable))),
                ))
            }),
            ("into_iter", []) => {
                self.iterator(&call.receiver).map(|(rust, syntax)| (quote_spanned!(span=> #rust.#name()), syntax))
            }
            ("rev", []) => adapt("Rev", self.iterator(&call.receiver)?, None),
            ("enumerate", []) => adapt("Enumerate", self.iterator(&call.receiver)?, None),
            // A device does not know the type's own `clone`.
            ("copied" | "cloned", []) => self
                .iterator(&call.receiver)
                .map(|(rust, syntax)| (quote_spanned!(span=> #rust.copied()), quote!(I::Copied(&#syntax)))),
            ("zip", [other]) => adapt("Zip", self.iterator(&call.receiver)?, Some(self.iterator(other)?)),
            ("take", [count]) => adapt("Take", self.iterator(&call.receiver)?, Some(self.expr(count)?)),
            ("skip", [count]) => adapt("Skip", self.iterator(&call.receiver)?, Some(self.expr(count)?)),
            ("step_by", [step]) => {
                let (inner, (step, syntax), support, line) =
                    (self.iterator(&call.receiver)?, self.expr(step)?, crate::support(span), line(span));
                adapt("StepBy", inner, Some((quote_spanned!(span=> #support::step(#step)), quote!(#syntax, #line))))
            }
            (
                "map" | "filter" | "filter_map" | "flat_map" | "flatten" | "chain" | "chunks" | "chunks_exact"
                | "windows" | "take_while",
                _,
            ) => refuse(name, &format!("a kernel cannot use `{name}`; do that in the loop's body")),
            _ => self.elements(expr),
        }
    }

    fn elements(&mut self, expr: &Expr) -> Result<Both> {
        let ((rust, syntax), span) = (self.expr(expr)?, expr.span());
        let support = crate::support(span);
        Ok((
            quote_spanned!(span=> #support::elements(#rust)),
            quote!(I::Elements(&#syntax, ::core::option::Option::None)),
        ))
    }
}
