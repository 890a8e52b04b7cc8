//! Operations whose meaning in C is not Rust's, as functions that are defined where they are used.

use super::Unit;
use crate::ir::{AtomicOperation, Intrinsic};
use crate::syntax::Operator;
use crate::types::Scalar::{self, *};

pub(super) fn symbol(operator: Operator) -> &'static str {
    ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">="][operator as usize]
}

/// The unsigned type in which C computes without promoting.
fn wide(of: Scalar) -> Scalar {
    if of.size() == 8 { U64 } else { U32 }
}

impl Unit {
    /// Defines `name_type(a, b, ..)`, which returns `body`.
    fn helper(&mut self, name: &str, result: Scalar, operands: &[Scalar], body: String) -> String {
        self.define(format!("{name}_{}", operands[0].name()), |unit, name| {
            let parameters = operands.iter().zip(["a", "b"]).map(|(of, name)| format!("{} {name}", unit.scalar(*of)));
            let parameters = parameters.collect::<Vec<_>>().join(", ");
            format!("FUNCTION {} {name}({parameters}) {{ return {body}; }}", unit.scalar(result))
        })
    }

    pub(super) fn scalar(&mut self, of: Scalar) -> &'static str {
        self.needs_f64 |= of == F64;
        of.name()
    }

    pub(super) fn literal(&mut self, of: Scalar, bits: u64) -> String {
        let (name, number) = (self.scalar(of), of.integer(bits));
        let text = match of {
            F32 | F64 if !of.float(bits).is_finite() => {
                let bits = format!("{bits:#x}{}", if of == F32 { "u" } else { "ul" });
                return format!("{}({bits})", self.reinterpret(of.unsigned(), of));
            }
            F32 => format!("{:?}f", f32::from_bits(bits as u32)),
            F64 => format!("{:?}", f64::from_bits(bits)),
            Bool => number.to_string(),
            I32 if number > i32::MIN.into() => number.to_string(),
            U32 => format!("{number}u"),
            _ if i32::try_from(number).is_ok_and(|small| small > i32::MIN) => format!("({name}){number}"),
            _ => format!("({name}){:#x}ul", number as u64),
        };
        if text.starts_with('-') { format!("({text})") } else { text }
    }

    /// `None` where C's operator means the same.
    pub(super) fn operator(&mut self, operator: Operator, of: Scalar) -> Option<String> {
        use Operator::*;
        let (name, sign, ty, wide) =
            (format!("{operator:?}").to_lowercase(), symbol(operator), of.name(), wide(of).name());
        let body = match operator {
            Add | Sub | Mul if of.size() == 2 => format!("({ty}){}((u32)a {sign} (u32)b)", self.kept_wide()),
            Div if of == I16 => format!("(i16){}((u32)(a / b))", self.kept_wide()),
            Div if of == F32 && !self.target.rounds_f32 => format!("(f32)(({0})a / ({0})b)", self.scalar(F64)),
            Shl | Shr => {
                let shifted = if operator == Shl { wide } else { ty };
                let body = format!("({ty})(({shifted})a {sign} (b & {}))", of.bits() - 1);
                return Some(self.helper(&name, of, &[of, U32], body));
            }
            Add | Sub | Mul if of.is_integer() && ty != wide => format!("({ty})(({wide})a {sign} ({wide})b)"),
            Div | Rem | BitAnd | BitOr | BitXor if of.is_integer() && of.size() < 4 => format!("({ty})(a {sign} b)"),
            _ => return None,
        };
        Some(self.helper(&name, of, &[of, of], body))
    }

    pub(super) fn negation(&mut self, of: Scalar) -> String {
        let guard = if of.size() == 2 { self.kept_wide() } else { String::new() };
        self.helper("neg", of, &[of], format!("({}){guard}(0 - ({})a)", of.name(), wide(of).name()))
    }

    /// The identity, for a result that is about to be cut to 16 bits. NVIDIA's compilers would otherwise compute it in 16
    /// bits, and their negation of -32768 then gives +32768 once it is widened again.
    pub(super) fn kept_wide(&mut self) -> String {
        self.define("kept_wide".into(), |_, name| {
            format!(
                "FUNCTION u32 {name}(u32 a) {{
#if defined(__CUDA_ARCH__) || defined(__NV_CL_C_VERSION)
  asm(\"mov.b32 %0, %0;\" : \"+r\"(a));
#endif
  return a;
}}"
            )
        })
    }

    /// The function that keeps an operand of `which` from the compiler, if it needs one. PoCL's library converts floats
    /// to integers unchecked, so if its compiler knows that an operand is a NaN or large, it takes the call as undefined,
    /// and may drop its whole branch.
    pub(super) fn operand_hider(&mut self, which: Intrinsic, of: Scalar) -> Option<String> {
        let is_library_call = match which {
            // These are single instructions.
            Intrinsic::Math(name) => !["fabs", "sqrt", "fma", "copysign", "fmin", "fmax"].contains(&name),
            _ => false,
        };
        (self.target.misfolds_math && is_library_call).then(|| {
            let (bits, from_bits) = (self.reinterpret(of, of.unsigned()), self.reinterpret(of.unsigned(), of));
            // PoCL 7.1 sees through a `volatile` variable of the function's own, and 5.0 crashes on any `asm`.
            let zero = self.define("unknown_zero".into(), |_, name| format!("__constant volatile u32 {name} = 0;"));
            self.helper("hide", of, &[of], format!("{from_bits}({bits}(a) ^ {zero})"))
        })
    }

    /// From a float to an integer, which in Rust saturates and makes 0 of a NaN.
    pub(super) fn saturation(&mut self, from: Scalar, to: Scalar) -> String {
        let ((least, greatest), name) = (to.limits(), to.name());
        // Both are powers of two or zero, and so exact.
        let [low, high] = [least, greatest + 1].map(|limit| format!("{limit}.0{}", if from == F32 { "f" } else { "" }));
        let [least, greatest] =
            [least, greatest].map(|limit| self.literal(to, to.unsigned().integer(limit as u64) as u64));
        let body = format!("a != a ? ({name})0 : a <= {low} ? {least} : a >= {high} ? {greatest} : ({name})a");
        self.helper(&format!("{name}_from"), to, &[from], body)
    }

    fn reinterpret(&mut self, from: Scalar, to: Scalar) -> String {
        let body = match (self.is_cuda(), to) {
            (true, F32) => "__uint_as_float(a)",
            (true, F64) => "__longlong_as_double((i64)a)",
            (true, U32) => "__float_as_uint(a)",
            (true, _) => "(u64)__double_as_longlong(a)",
            (false, F32) => "as_float(a)",
            (false, F64) => "as_double(a)",
            (false, U32) => "as_uint(a)",
            (false, _) => "as_ulong(a)",
        };
        self.helper(if to.is_float() { "from_bits" } else { "to_bits" }, to, &[from], body.into())
    }

    /// The function for operands of type `of`.
    pub(super) fn intrinsic(&mut self, which: Intrinsic, of: Scalar, result: Scalar) -> String {
        let (bits, long) =
            (format!("({})({})a", wide(of).name(), of.unsigned().name()), if of.size() == 8 { "ll" } else { "" });
        match which {
            Intrinsic::Math("sqrt") if of == F32 && !self.target.rounds_f32 => {
                let body = format!("(f32)sqrt(({})a)", self.scalar(F64));
                self.helper("sqrt", of, &[of], body)
            }
            Intrinsic::Math(name) if of == F32 && self.is_cuda() => format!("{name}f"),
            Intrinsic::Math(name) => name.into(),
            Intrinsic::Min if of.is_float() => self.intrinsic(Intrinsic::Math("fmin"), of, result),
            Intrinsic::Max if of.is_float() => self.intrinsic(Intrinsic::Math("fmax"), of, result),
            Intrinsic::Min => self.helper("min", of, &[of, of], "a < b ? a : b".into()),
            Intrinsic::Max => self.helper("max", of, &[of, of], "a > b ? a : b".into()),
            Intrinsic::Reinterpret => self.reinterpret(of, result),
            Intrinsic::CountOnes => {
                let count = if self.is_cuda() { format!("__popc{long}") } else { "popcount".into() };
                self.helper("count_ones", U32, &[of], format!("(u32){count}({bits})"))
            }
            Intrinsic::LeadingZeros => {
                let count = if self.is_cuda() { format!("__clz{long}") } else { "clz".into() };
                self.helper(
                    "leading_zeros",
                    U32,
                    &[of],
                    format!("(u32){count}({bits}) - {}", wide(of).bits() - of.bits()),
                )
            }
        }
    }

    /// A function of a pointer and the operands, which gives the old value.
    pub(super) fn atomic(&mut self, operation: AtomicOperation, of: Scalar) -> String {
        use AtomicOperation::*;
        self.needs_int64_atomics |= of.size() == 8;
        self.define(format!("atomic_{operation:?}_{}", of.name()).to_lowercase(), |unit, name| {
            let (ty, bits) = (unit.scalar(of), of.unsigned());
            let operands = match operation {
                Load => String::new(),
                CompareAndSwap => format!(", {ty} a, {ty} b"),
                _ => format!(", {ty} a"),
            };
            let body = match operation {
                Load => format!("return *(volatile GLOBAL {ty}*)place;"),
                _ if of.is_float() => unit.float_atomic(operation, of),
                _ => {
                    let [cuda, opencl] = match operation {
                        Swap => ["Exch", "xchg"],
                        Add => ["Add", "add"],
                        Min => ["Min", "min"],
                        Max => ["Max", "max"],
                        And => ["And", "and"],
                        Or => ["Or", "or"],
                        Xor => ["Xor", "xor"],
                        Load | CompareAndSwap => ["CAS", "cmpxchg"],
                    };
                    let function = match (unit.is_cuda(), of.size()) {
                        (true, _) => format!("atomic{cuda}"),
                        (false, 4) => format!("atomic_{opencl}"),
                        (false, _) => format!("atom_{opencl}"),
                    };
                    let used = if matches!(operation, Min | Max) { ty } else { bits.name() };
                    let second = if operation == CompareAndSwap { format!(", ({used})b") } else { String::new() };
                    format!("return ({ty}){function}((GLOBAL {used}*)place, ({used})a{second});")
                }
            };
            format!("FUNCTION {ty} {name}(GLOBAL {ty}* place{operands}) {{ {body} }}")
        })
    }

    fn float_atomic(&mut self, operation: AtomicOperation, of: Scalar) -> String {
        let (bits, ty) = (of.unsigned(), of.unsigned().name());
        let (to_bits, from_bits) = (self.reinterpret(of, bits), self.reinterpret(bits, of));
        let new = match operation {
            AtomicOperation::Add => format!("{from_bits}(old) + a"),
            AtomicOperation::Min => format!("{}({from_bits}(old), a)", self.intrinsic(Intrinsic::Min, of, of)),
            AtomicOperation::Max => format!("{}({from_bits}(old), a)", self.intrinsic(Intrinsic::Max, of, of)),
            _ => {
                return format!(
                    "return {from_bits}({}((GLOBAL {ty}*)place, {to_bits}(a)));",
                    self.atomic(operation, bits)
                );
            }
        };
        let native = match (self.is_cuda() && operation == AtomicOperation::Add, of) {
            // The instruction flushes denormals, which makes no difference beside an operand this large.
            (true, F32) => "\n  if (fabsf(a) >= 7.9e-31f) return atomicAdd(place, a);",
            (true, _) => "\n#if __CUDA_ARCH__ >= 600\n  return atomicAdd(place, a);\n#endif",
            (false, _) => "",
        };
        let exchange = self.atomic(AtomicOperation::CompareAndSwap, bits);
        format!(
            "{native}
  {ty} old, seen = *(volatile GLOBAL {ty}*)place;
  do {{
    old = seen;
    const {ty} next = {to_bits}({new});
    if (next != old) seen = {exchange}((GLOBAL {ty}*)place, old, next);
  }} while (seen != old);
  return {from_bits}(old);\n"
        )
    }

    /// The function that notes a fault, unless one is noted already.
    pub(super) fn report(&mut self) -> String {
        let exchange = self.atomic(AtomicOperation::CompareAndSwap, U32);
        self.define("report".into(), |_, _| {
            format!(
                "struct fault {{ u32 site, spare; u64 values[2]; }};
FUNCTION void report(GLOBAL struct fault* fault, u32 site, u64 a, u64 b) {{
  if ({exchange}(&fault->site, 0, site) == 0) {{ fault->values[0] = a; fault->values[1] = b; }}
}}"
            )
        })
    }

    /// A barrier that tells whether its argument is true in any item.
    pub(super) fn vote(&mut self) -> String {
        self.define("vote".into(), |unit, _| {
            if unit.is_cuda() {
                return "#define vote(mine, votes, round) __syncthreads_or(mine)".into();
            }
            let swap = "atomic_xchg(&votes[*round], 1u)";
            format!(
                "// Two flags take turns, so that no item sets one while another still reads it. None is cleared: a true ends the group.
FUNCTION bool vote(bool mine, LOCAL u32* votes, u32* round) {{
  *round ^= 1;
  if (mine) {swap};
  BARRIER();
  return votes[*round];
}}"
            )
        })
    }
}
