//! What the program that is being written has in scope, and random choices from it.

use fastrand::Rng;

/// A number's type or `bool`, by its name.
pub type Type = &'static str;

pub const INTEGERS: [Type; 10] = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "usize", "isize"];
pub const FLOATS: [Type; 2] = ["f32", "f64"];

pub fn is_float(ty: Type) -> bool {
    FLOATS.contains(&ty)
}

pub fn is_signed(ty: Type) -> bool {
    ty.starts_with('i')
}

/// A variable, a field, or what a reference refers to.
#[derive(Clone)]
pub struct Place {
    pub text: String,
    pub ty: Type,
    /// If it is an array of `ty`.
    pub len: Option<usize>,
    pub mutable: bool,
}

pub struct Writer {
    pub rng: Rng,
    pub places: Vec<Place>,
    /// The labels of the loops around the current statement that `break` and `continue` may name.
    pub loops: Vec<String>,
    /// A program keeps mostly to a few types, so that its variables meet.
    favourites: [Type; 3],
    /// Whether it leaves out some of the guards that keep an index or a divisor valid.
    is_careless: bool,
    names: usize,
}

impl Writer {
    pub fn new(seed: u64) -> Self {
        let (mut rng, turn) = (Rng::with_seed(seed), seed as usize);
        let favourites =
            [INTEGERS[turn % INTEGERS.len()], INTEGERS[rng.usize(..INTEGERS.len())], FLOATS[rng.usize(..2)]];
        Self { rng, places: Vec::new(), loops: Vec::new(), favourites, is_careless: seed % 3 == 2, names: 0 }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.rng.usize(..count) == 0
    }

    pub fn risks_a_fault(&mut self) -> bool {
        self.is_careless && self.one_in(2)
    }

    pub fn integer_type(&mut self) -> Type {
        if self.one_in(5) { self.pick(&INTEGERS) } else { self.favourites[self.rng.usize(..2)] }
    }

    pub fn number_type(&mut self) -> Type {
        match self.rng.usize(..12) {
            0 => self.pick(&FLOATS),
            1..4 => self.favourites[2],
            _ => self.integer_type(),
        }
    }

    pub fn any_type(&mut self) -> Type {
        if self.one_in(10) { "bool" } else { self.number_type() }
    }

    pub fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    pub fn declare(&mut self, text: &str, ty: Type, mutable: bool) {
        self.places.push(Place { text: text.into(), ty, len: None, mutable });
    }

    pub fn place(&mut self, is_fit: impl Fn(&Place) -> bool) -> Option<Place> {
        let fit: Vec<_> = self.places.iter().filter(|place| is_fit(place)).cloned().collect();
        (!fit.is_empty()).then(|| self.pick(&fit))
    }

    /// Whatever `write` declares, hides or borrows is as before afterwards.
    pub fn scoped(&mut self, write: impl FnOnce(&mut Self) -> String) -> String {
        let outer = (self.places.clone(), self.loops.clone());
        let text = write(self);
        (self.places, self.loops) = outer;
        text
    }
}
