//! Random expressions. Each is one term, and none depends on what the language leaves open: the bits of a NaN, the sign
//! of a zero from `min` or `max`, or a transcendental function.

use crate::writer::{Type, Writer, is_float, is_signed};

const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

impl Writer {
    pub fn literal(&mut self, ty: Type) -> String {
        match self.rng.usize(..8) {
            _ if ty == "bool" => self.rng.bool().to_string(),
            0 if is_float(ty) => format!("{ty}::{}", self.pick(&["MAX", "MIN_POSITIVE", "EPSILON", "INFINITY", "NAN"])),
            _ if is_float(ty) => {
                format!("({}{ty})", self.pick(&["0.0", "-0.0", "0.1", "-1.5", "3.0", "1e-40", "255.5", "4e9"]))
            }
            0 => format!("{ty}::{}", self.pick(&["MIN", "MAX"])),
            1 if is_signed(ty) => format!("(-{}{ty})", self.rng.u8(1..4)),
            2 => format!("({:#x}u64 as {ty})", self.rng.u64(..)),
            _ => format!("{}{ty}", self.rng.u8(..10)),
        }
    }

    fn leaf(&mut self, ty: Type) -> String {
        match self.place(|place| place.ty == ty && place.len.is_none()) {
            _ if self.one_in(6) => self.literal(ty),
            Some(place) if !self.one_in(4) => place.text,
            _ if ty == "bool" => format!("(input.u8s[0] & {} != 0)", 1 << self.rng.u8(..8)),
            _ => format!("input.{ty}s[{}]", self.rng.usize(..2)),
        }
    }

    pub fn expression(&mut self, ty: Type, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(ty) };
        match self.rng.usize(..24) {
            0 => self.leaf(ty),
            1 => {
                let [yes, no] = self.several(ty, depth);
                format!("(if {} {{ {yes} }} else {{ {no} }})", self.expression("bool", depth))
            }
            2 => self.choice(ty, depth),
            // A store in the middle of an expression, which earlier operands must not see.
            3 | 4 if let Some(place) = self.place(|place| place.mutable && place.ty == ty && place.len.is_none()) => {
                let (place, new) = (place.text, self.expression(ty, depth));
                match self.rng.bool() {
                    true => format!("({{ let new = {new}; exchange(&mut {place}, new) }})"),
                    false => format!("({{ {place} = {new}; {place} }})"),
                }
            }
            5..8 if let Some(array) = self.place(|place| place.ty == ty && place.len.is_some()) => {
                format!("{}[{}]", array.text, self.index(array.len.unwrap(), depth))
            }
            8 if ty != "bool" => format!("(table[{}] as {ty})", self.index(7, depth)),
            9..12 if ty != "bool" => {
                let from = if is_float(ty) { self.number_type() } else { self.any_type() };
                format!("({} as {ty})", self.expression(from, depth))
            }
            _ if ty == "bool" => self.condition(depth),
            _ if is_float(ty) => self.float(ty, depth),
            _ => self.integer(ty, depth),
        }
    }

    fn several<const N: usize>(&mut self, ty: Type, depth: usize) -> [String; N] {
        std::array::from_fn(|_| self.expression(ty, depth))
    }

    /// Below `len`, unless the program risks a fault. Its range is then narrow, to tempt the compiler to drop the check.
    pub fn index(&mut self, len: usize, depth: usize) -> String {
        let ty = self.integer_type();
        let (value, near) = (self.expression(ty, depth), len - 1 + self.rng.usize(..2));
        if !self.risks_a_fault() {
            return format!("({value} as usize % {len})");
        }
        let narrow = match self.rng.usize(..9) {
            0 => format!("{value} & {near}"),
            1 => format!("{value} % {}", near + 1),
            2 => format!("{value}.min({near})"),
            3 => format!("{value}.clamp(0, {near})"),
            4 => format!("{value} as u8 >> {}", self.rng.u8(5..8)),
            5 => format!("{near} - ({value} as u8 & 3)"),
            6 => format!("({value} as u8 & 1) * {near} | 1"),
            7 => format!("{value} as u8 / {}", 255 / near.max(1)),
            _ => format!("!({value} as u8).max({}) << 1", 255 - near / 2),
        };
        format!("(({narrow}) as usize)")
    }

    pub fn divisor(&mut self, ty: Type, depth: usize) -> String {
        let value = self.expression(ty, depth);
        if self.risks_a_fault() { value } else { format!("({value} & !1 | 2)") }
    }

    fn integer(&mut self, ty: Type, depth: usize) -> String {
        let a = self.expression(ty, depth);
        match self.rng.usize(..16) {
            0 | 1 => format!("({a} {} {})", self.pick(&["/", "%"]), self.divisor(ty, depth)),
            2 | 3 => {
                let amount = self.integer_type();
                format!("({a} {} {})", self.pick(&["<<", ">>"]), self.expression(amount, depth))
            }
            4 => format!("({}{a})", if is_signed(ty) && self.rng.bool() { "-" } else { "!" }),
            5 => {
                let method = self.pick(&["abs", "signum", "wrapping_neg", "swap_bytes", "next_power_of_two"]);
                format!("{a}.{method}()")
            }
            6 => format!("({a}.{}() as {ty})", self.pick(&["count_ones", "leading_zeros", "trailing_zeros"])),
            7 => {
                let method = self.pick(&["min", "max", "saturating_add", "saturating_sub"]);
                format!("{a}.{method}({})", self.expression(ty, depth))
            }
            8 if self.rng.bool() => {
                format!("{a}.{}({})", self.pick(&["rem_euclid", "div_euclid"]), self.divisor(ty, depth))
            }
            8 => format!("{a}.{}({})", self.pick(&["rotate_left", "rotate_right", "pow"]), self.leaf("u32")),
            _ => format!("({a} {} {})", self.pick(&["+", "-", "*", "&", "|", "^"]), self.expression(ty, depth)),
        }
    }

    fn float(&mut self, ty: Type, depth: usize) -> String {
        let [a, b] = self.several(ty, depth);
        match self.rng.usize(..14) {
            0 => format!("(-{a})"),
            1 | 2 => {
                let methods = ["sqrt", "abs", "floor", "ceil", "trunc", "round", "round_ties_even", "fract", "recip"];
                format!("{a}.{}()", self.pick(&methods))
            }
            3 => format!("({a}.{}({b}) + 0.0)", self.pick(&["min", "max"])),
            4 => format!("{a}.mul_add({b}, {})", self.leaf(ty)),
            5 => format!("{a}.copysign(unless_nan({b}))"),
            // What a compiler would like to contract.
            6 | 7 => format!("({a} * {b} {} {})", self.pick(&["+", "-"]), self.leaf(ty)),
            _ => format!("({a} {} {b})", self.pick(&["+", "-", "*", "/", "/", "%"])),
        }
    }

    fn condition(&mut self, depth: usize) -> String {
        let (ty, comparison) = (self.number_type(), self.pick(&COMPARISONS));
        match self.rng.usize(..12) {
            0..3 => {
                let [a, b] = self.several("bool", depth);
                format!("({a} {} {b})", self.pick(&["&&", "||", "&&", "||", "&", "|", "^", "<"]))
            }
            3 => format!("(!{})", self.expression("bool", depth)),
            4 => {
                let [a, b, c] = self.several(ty, depth);
                format!("({a}{}{b}).contains(&{{ {c} }})", self.pick(&["..", "..="]))
            }
            5 => {
                let other = self.any_type();
                let ([a, b], [c, d]) = (self.several(other, 0), self.several(ty, depth));
                format!("(({a}, {c}) {comparison} ({b}, {d}))")
            }
            _ => {
                let [a, b] = self.several(ty, depth);
                format!("({a} {comparison} {b})")
            }
        }
    }

    fn choice(&mut self, ty: Type, depth: usize) -> String {
        let (of, name) = (self.integer_type(), self.name("rest"));
        let (subject, guard, [one, some]) = (self.expression(of, depth), self.leaf("bool"), self.several(ty, 0));
        let range = if is_signed(of) { "-4..=-1" } else { "5..7" };
        let rest = self.scoped(|this| {
            this.declare(&name, of, false);
            this.expression(ty, depth)
        });
        format!("(match {subject} % 8 {{ 0 | 3 => {one}, {range} if {guard} => {some}, {name} => {rest} }})")
    }
}
