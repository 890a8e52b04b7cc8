//! Random statements. Every loop ends after a few rounds, and every variable is noted in the output as its block ends.

use crate::writer::{Place, Type, Writer, is_float};

/// Of an expression. Programs are small, since rustc's time grows with their size.
const DEPTH: usize = 2;
const STATEMENTS: usize = 5;

impl Writer {
    pub fn program(&mut self) -> String {
        self.scoped(|this| {
            let first = [this.variable(), this.array()].join("\n");
            this.rest_of_block(0, first, STATEMENTS, 2)
        })
    }

    fn block(&mut self, nesting: usize) -> String {
        let (outer, count) = (self.places.len(), self.rng.usize(1..=2));
        self.scoped(|this| this.rest_of_block(outer, String::new(), count, nesting))
    }

    /// The places from `first` on are the block's own.
    fn rest_of_block(&mut self, first: usize, mut text: String, count: usize, nesting: usize) -> String {
        (0..count).for_each(|_| text += &format!("\n{}", self.statement(nesting)));
        for Place { text: place, ty, len, .. } in self.places.split_off(first) {
            text += &match len {
                Some(_) => format!("\nfor element in {place} {{ {} }}", self.note("element", ty)),
                None => format!("\n{}", self.note(&place, ty)),
            };
        }
        format!("{{ {text}\n}}")
    }

    fn note(&mut self, value: &str, ty: Type) -> String {
        let bits = if is_float(ty) { format!("bits({value} as f64)") } else { format!("{value} as u64") };
        format!("note(&mut out[{}], {bits});", self.rng.usize(..4))
    }

    fn statement(&mut self, nesting: usize) -> String {
        match self.rng.usize(..if nesting == 0 { 12 } else { 20 }) {
            0 | 1 => self.variable(),
            2 => self.compound(),
            3 if let Some(label) = self.rng.choice(self.loops.clone()) => {
                format!("if {} {{ {} {label}; }}", self.expression("bool", 1), self.pick(&["break", "continue"]))
            }
            3 if self.risks_a_fault() => format!("assert!({} || input.u8s[1] > 9);", self.expression("bool", 1)),
            3 => format!("if {} && input.u8s[1] < 40 {{ return; }}", self.expression("bool", 1)),
            4 => self.through_reference(),
            5..12 => self.assignment(),
            12 | 13 => {
                let (condition, yes) = (self.expression("bool", DEPTH), self.block(nesting - 1));
                let no = if self.rng.bool() { format!("else {}", self.block(nesting - 1)) } else { String::new() };
                format!("if {condition} {yes} {no}")
            }
            14 => self.open_loop(nesting - 1),
            _ => self.for_loop(nesting - 1),
        }
    }

    fn variable(&mut self) -> String {
        let (ty, name, mutable) = (self.any_type(), self.name("v"), self.places.is_empty() || self.rng.bool());
        let (value, keyword) = (self.expression(ty, DEPTH), if mutable { "let mut" } else { "let" });
        let text = match self.rng.usize(..8) {
            0 => {
                let (condition, other) = (self.expression("bool", 1), self.literal(ty));
                format!("{keyword} {name}; if {condition} {{ {name} = {value}; }} else {{ {name} = {other}; }}")
            }
            1 => {
                let (condition, early) = (self.expression("bool", 1), self.expression(ty, 0));
                format!("{keyword} {name} = '{name}: {{ if {condition} {{ break '{name} {early}; }} {value} }};")
            }
            2 => format!("let {name} = {value}; {keyword} {name} = {name};"),
            _ => format!("{keyword} {name} = {value};"),
        };
        self.declare(&name, ty, mutable);
        text
    }

    fn array(&mut self) -> String {
        let (ty, name, len) = (self.number_type(), self.name("array"), self.rng.usize(2..=5));
        let elements = match self.rng.bool() {
            true => format!("{}; {len}", self.expression(ty, 1)),
            false => (0..len).map(|_| self.expression(ty, 0)).collect::<Vec<_>>().join(", "),
        };
        self.places.push(Place { text: name.clone(), ty, len: Some(len), mutable: true });
        format!("let mut {name} = [{elements}];")
    }

    /// A tuple or a struct.
    fn compound(&mut self) -> String {
        let (types, name) = ([self.any_type(), self.any_type()], self.name("pair"));
        let [a, b] = types.map(|ty| self.expression(ty, 1));
        let (value, fields) = match self.rng.usize(..3) {
            0 => (format!("({a}, {b})"), ["0", "1"]),
            1 => (format!("Pair {{ second: {b}, first: {a} }}"), ["first", "second"]),
            _ => (format!("Pair::new({b}, {a}).flipped()"), ["first", "second"]),
        };
        fields.iter().zip(types).for_each(|(field, ty)| self.declare(&format!("{name}.{field}"), ty, true));
        format!("let mut {name} = {value};")
    }

    fn target(&mut self, is_fit: impl Fn(&Place) -> bool) -> Option<(String, Type)> {
        let Place { text, ty, len, .. } = self.place(|place| place.mutable && is_fit(place))?;
        Some((if let Some(len) = len { format!("{text}[{}]", self.index(len, 0)) } else { text }, ty))
    }

    fn assignment(&mut self) -> String {
        let Some((target, ty)) = self.target(|_| true) else { return self.variable() };
        let operator = match ty {
            "bool" => self.pick(&["", "&", "|", "^"]),
            _ if is_float(ty) => self.pick(&["", "+", "-", "*", "/", "%"]),
            _ => self.pick(&["", "", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"]),
        };
        let divides = !is_float(ty) && matches!(operator, "/" | "%");
        format!("{target} {operator}= {};", if divides { self.divisor(ty, 1) } else { self.expression(ty, DEPTH) })
    }

    /// A store through a reference that is chosen as the program runs.
    fn through_reference(&mut self) -> String {
        let Some((a, ty)) = self.target(|_| true) else { return self.variable() };
        let (b, _) = self.target(|place| place.ty == ty).expect("there is the first");
        let (value, condition) = (self.expression(ty, 1), self.expression("bool", 1));
        format!("{{ let new = {value}; let to = if {condition} {{ &mut {a} }} else {{ &mut {b} }}; *to = new; }}")
    }

    fn open_loop(&mut self, nesting: usize) -> String {
        let (label, rounds) = (self.name("'loop"), self.name("rounds"));
        let condition = format!("{rounds} < 4 && {}", self.expression("bool", 1));
        let body = self.scoped(|this| {
            this.loops.push(label.clone());
            this.declare(&rounds, "u8", false);
            this.block(nesting)
        });
        let head = if self.rng.bool() {
            format!("while {condition} {{")
        } else {
            format!("loop {{ if !({condition}) {{ break; }}")
        };
        format!("let mut {rounds} = 0u8; {label}: {head} {rounds} += 1; {body} }}")
    }

    fn for_loop(&mut self, nesting: usize) -> String {
        self.scoped(|this| {
            let (label, outer) = (this.name("'loop"), this.places.len());
            let (mut pattern, mut iterator, mut declared) = this.source(true);
            for _ in 0..this.rng.usize(..3) {
                // Wider ranges do not know their length, which most adapters need before `rev`.
                let adapter = match this.rng.usize(..6) {
                    0 | 1 if !iterator.contains(").") || iterator.contains(".iter") && !iterator.contains("zip") => {
                        "rev()".into()
                    }
                    2 => format!("step_by({} + {})", this.index(3, 0), usize::from(!this.risks_a_fault())),
                    3 => format!("{}({})", this.pick(&["take", "skip"]), this.index(4, 0)),
                    4 => {
                        let (other, source, more) = this.source(false);
                        pattern = format!("({pattern}, {other})");
                        declared.extend(more);
                        format!("zip({source})")
                    }
                    _ => {
                        let count = this.name("count");
                        pattern = format!("({count}, {pattern})");
                        declared.push(Place { text: count, ty: "usize", len: None, mutable: false });
                        "enumerate()".into()
                    }
                };
                iterator += &format!(".{adapter}");
            }
            let first = outer.min(this.places.len());
            this.places.extend(declared);
            this.loops.push(label.clone());
            format!("{label}: for {pattern} in {iterator} {}", this.rest_of_block(first, String::new(), 1, nesting))
        })
    }

    /// A pattern, an iterator, and what the pattern declares. An array that it borrows goes out of scope.
    fn source(&mut self, may_borrow: bool) -> (String, String, Vec<Place>) {
        let (name, dots) = (self.name("item"), self.pick(&["..", "..="]));
        let item = |text: String, ty, mutable| vec![Place { text, ty, len: None, mutable }];
        let array = self.place(|place| may_borrow && place.mutable && place.len.is_some());
        match (self.rng.usize(..5), array) {
            (0 | 1, Some(Place { text, ty, len: Some(len), .. })) => {
                self.places.retain(|place| place.text != text);
                let part = if self.rng.bool() { format!("[{}..]", self.index(len + 1, 0)) } else { String::new() };
                (name.clone(), format!("{text}{part}.iter_mut()"), item(format!("(*{name})"), ty, true))
            }
            (2, _) => {
                let part = format!("{}{dots}3 + {}", self.index(4, 0), self.index(4, 0));
                (format!("&{name}"), format!("table[{part}].iter()"), item(name, "u32", false))
            }
            _ => {
                // Often at an end of the type's range, and sometimes reversed.
                let ty = self.integer_type();
                let [start, end] = [(); 2].map(|()| format!("({} & 3)", self.expression(ty, 0)));
                let range = match self.rng.usize(..3) {
                    0 => format!("({ty}::MAX - {start}{dots}{ty}::MAX - {end} / 2)"),
                    1 => format!("({ty}::MIN + {start} / 2{dots}{ty}::MIN + {end})"),
                    _ => format!("({start}{dots}4)"),
                };
                (name.clone(), range, item(name, ty, false))
            }
        }
    }
}
