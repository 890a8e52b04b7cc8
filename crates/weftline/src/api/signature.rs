//! Checks a launch's arguments against the parameters of the device code, as far as its compiler has told them.
//!
//! What cannot be right is refused. A program may reinterpret bits on purpose, so other mismatches are only doubted:
//! they are logged, and refused under the checker.

use std::any::{TypeId, type_name};
use std::ops::Range;

use crate::backend::{Dialect, Parameter, ParameterKind, Scalar, Type};
use crate::plan::MAX_ALIGNMENT;
use crate::wording::{Count, article};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Passing {
    Range,
    Local,
    Value,
}

/// Signs are not told apart, since both sides agree on the bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Number {
    is_float: bool,
    bytes: u8,
}

/// What Rust knows of a value or an element.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Shape {
    /// Its type was not stated.
    Unknown,
    Number(Number),
    /// With its number, if it could be a vector of device code.
    Array(Option<Number>),
    Struct,
}

/// What the Rust side passes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ArgType {
    pub passing: Passing,
    shape: Shape,
    /// Of the value or the element.
    size: u32,
}

/// As one word, since every launch hashes its arguments' types.
impl std::hash::Hash for ArgType {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let bits = |number: Number| u64::from(number.bytes) << 1 | u64::from(number.is_float);
        let shape = match self.shape {
            Shape::Unknown => 0,
            Shape::Struct => 1,
            Shape::Number(number) => bits(number) << 2 | 2,
            Shape::Array(number) => number.map_or(0, bits) << 2 | 3,
        };
        state.write_u64(u64::from(self.size) << 32 | shape << 2 | self.passing as u64);
    }
}

/// How well an argument suits its parameter, from the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Right,
    Doubtful,
    Wrong,
}

impl ArgType {
    #[inline]
    pub fn of<T: 'static>(passing: Passing) -> Self {
        let (id, size) = (TypeId::of::<T>(), size_of::<T>() as u32);
        macro_rules! try_numbers {
            ($is_float:literal: $($number:ty)*) => {$(
                let number = Number { is_float: $is_float, bytes: size_of::<$number>() as u8 };
                if id == TypeId::of::<$number>() {
                    return Self { passing, shape: Shape::Number(number), size };
                }
                if is_vector_of::<$number>(id) {
                    return Self { passing, shape: Shape::Array(Some(number)), size };
                }
            )*};
        }
        try_numbers!(true: f32 f64);
        try_numbers!(false: i32 u32 i64 u64 i8 u8 i16 u16);
        Self {
            passing,
            shape: if type_name::<T>().starts_with('[') { Shape::Array(None) } else { Shape::Struct },
            size,
        }
    }

    pub fn untyped(passing: Passing, size: usize) -> Self {
        Self { passing, shape: Shape::Unknown, size: size as u32 }
    }

    pub fn size(self) -> usize {
        self.size as usize
    }

    fn describe(self) -> String {
        let name = |Number { is_float, bytes }| match is_float {
            true => format!("f{}", bytes * 8),
            false => format!("{}-bit integer", bytes * 8),
        };
        let of = match self.shape {
            Shape::Number(number) => format!(" of {}", name(number)),
            Shape::Array(Some(number)) => format!(" of [{}; {}]", name(number), self.size / u32::from(number.bytes)),
            Shape::Array(None) | Shape::Struct if self.passing != Passing::Value => {
                format!(" of {}-byte elements", self.size)
            }
            _ => String::new(),
        };
        match self.passing {
            Passing::Range => format!("a range{of}"),
            Passing::Local => format!("local memory{of}"),
            Passing::Value => format!("{} {}-byte value{of}", article(self.size as usize), self.size),
        }
    }

    fn fit(self, parameter: &Parameter, dialect: &Dialect) -> Fit {
        let passed_size = if self.passing == Passing::Value { self.size as usize } else { size_of::<u64>() };
        let same_kind = match parameter.kind {
            ParameterKind::Range | ParameterKind::ConstRange => self.passing == Passing::Range,
            ParameterKind::Local => self.passing == Passing::Local,
            ParameterKind::Value => self.passing == Passing::Value,
            ParameterKind::Unknown => true,
            ParameterKind::Unsupported => false,
        };
        if parameter.size.is_some_and(|size| size != passed_size) || !same_kind && dialect.is_strict {
            Fit::Wrong
        } else if !same_kind {
            Fit::Doubtful
        } else {
            parameter.data_type.map_or(Fit::Right, |theirs| self.data_fit(theirs, parameter.is_built_in))
        }
    }

    fn data_fit(self, theirs: Type, is_built_in: bool) -> Fit {
        const BYTE: Option<Number> = Some(Number { is_float: false, bytes: 1 });
        let size = self.size as usize;
        let our_number = match self.shape {
            Shape::Unknown => return Fit::Right,
            Shape::Number(number) => Some(number),
            Shape::Array(number) => number,
            Shape::Struct => None,
        };
        // Rust has no 16-bit float, so integers stand for those.
        let is_half = theirs.scalar == Some(Scalar::F16);
        let their_number =
            theirs.scalar.map(|of| Number { is_float: of.is_float() && !is_half, bytes: of.size() as u8 });
        let is_memory = self.passing != Passing::Value;
        // Either side may treat memory as plain bytes, and Rust may give a value as its bytes.
        if our_number == BYTE && (is_memory || size > 1) || their_number == BYTE && is_memory {
            return Fit::Right;
        }
        if our_number.zip(their_number).is_some_and(|(ours, theirs)| ours != theirs) {
            let is_plain = is_built_in && !is_half && matches!(self.shape, Shape::Number(_));
            return if is_plain { Fit::Wrong } else { Fit::Doubtful };
        }
        // Either side may see several of the other's elements as one, unless both have a struct in mind.
        let tiles = match (self.shape, theirs.scalar) {
            (Shape::Struct, None) => size == theirs.size,
            _ => size.is_multiple_of(theirs.size) || theirs.size.is_multiple_of(size),
        };
        if tiles { Fit::Right } else { Fit::Doubtful }
    }
}

#[inline]
fn is_vector_of<N: 'static>(id: TypeId) -> bool {
    id == TypeId::of::<[N; 2]>()
        || id == TypeId::of::<[N; 3]>()
        || id == TypeId::of::<[N; 4]>()
        || id == TypeId::of::<[N; 8]>()
        || id == TypeId::of::<[N; 16]>()
}

/// The arguments that take a parameter, each with its index among all.
fn passed<'a>(arguments: &'a [ArgType], dialect: &Dialect) -> impl Iterator<Item = (usize, &'a ArgType)> {
    let takes_local = dialect.local_takes_parameter;
    arguments.iter().enumerate().filter(move |(_, argument)| takes_local || argument.passing != Passing::Local)
}

/// The worst mismatch, if there is any, in words.
pub(super) fn mismatch(arguments: &[ArgType], parameters: &[Parameter], dialect: &Dialect) -> Option<(Fit, String)> {
    let (wanted, given) = (parameters.len(), passed(arguments, dialect).count());
    if wanted != given {
        return Some((
            Fit::Wrong,
            format!(
                "the device code takes {}, but {} {} given",
                Count(wanted, "parameter"),
                Count(given, "argument"),
                if given == 1 { "was" } else { "were" }
            ),
        ));
    }
    let fits = passed(arguments, dialect)
        .zip(parameters)
        .map(|((index, argument), parameter)| (argument.fit(parameter, dialect), index, argument, parameter));
    let (fit, index, argument, parameter) =
        fits.filter(|(fit, ..)| *fit != Fit::Right).min_by_key(|(fit, ..)| std::cmp::Reverse(*fit))?;
    Some((
        fit,
        format!(
            "argument {index} is {}, but the device code takes {}",
            argument.describe(),
            describe(parameter, dialect)
        ),
    ))
}

/// Says which range starts where its parameter's type cannot, or is longer than its parameter may be. The arguments have
/// no wrong [`mismatch`]. Each range is `given` as its bytes, with the address of its buffer if that is imported.
/// `is_realigned` says that a range's offset does not show in its address.
pub(super) fn unfit_range<'a>(
    arguments: &[ArgType],
    given: impl Iterator<Item = (&'a Range<usize>, usize)>,
    parameters: &[Parameter],
    dialect: &Dialect,
    is_realigned: bool,
) -> Option<String> {
    let ranges =
        passed(arguments, dialect).zip(parameters).filter(|((_, argument), _)| argument.passing == Passing::Range);
    ranges.zip(given).filter(|(_, (bytes, _))| !bytes.is_empty()).find_map(
        |(((index, _), parameter), (bytes, base))| {
            let (start, len) = (bytes.start, bytes.len());
            let alignment = parameter.range_alignment().min(MAX_ALIGNMENT);
            let problem = if !is_realigned && !start.is_multiple_of(alignment) {
                format!("starts {} into its buffer, but must be aligned to {alignment} bytes", Count(start, "byte"))
            } else if !is_realigned && !base.is_multiple_of(alignment) {
                format!("is in memory that was imported at {base:#x}, but must be aligned to {alignment} bytes")
            } else {
                let limit = parameter.max_bytes.filter(|limit| len as u64 > *limit)?;
                format!("has {len} bytes, but this device's limit on `constant` memory is {limit}")
            };
            Some(format!("argument {index} {problem}, for {}", describe(parameter, dialect)))
        },
    )
}

fn describe(parameter: &Parameter, dialect: &Dialect) -> String {
    let space = match (parameter.kind, dialect.is_strict) {
        _ if parameter.max_bytes.is_some() => "constant ",
        (ParameterKind::Range, true) => "global ",
        (ParameterKind::ConstRange, true) => "global const ",
        (ParameterKind::ConstRange, false) => "const ",
        (ParameterKind::Local, _) => "local ",
        _ => "",
    };
    let declared = match (&parameter.type_name, &parameter.name) {
        (Some(type_name), Some(name)) => format!("`{space}{type_name} {name}`"),
        (Some(type_name), None) => format!("`{space}{type_name}`"),
        (None, _) => format!("a {space}parameter"),
    };
    let number = match parameter.data_type {
        Some(Type { scalar: Some(scalar), lanes: 1, .. }) => format!(" ({scalar})"),
        Some(Type { scalar: Some(scalar), lanes, .. }) => format!(" ([{scalar}; {lanes}])"),
        _ => String::new(),
    };
    match (parameter.kind, parameter.size, parameter.data_type) {
        (ParameterKind::Value | ParameterKind::Unknown, Some(size), _) => {
            format!("{declared} of {}{number}", Count(size, "byte"))
        }
        (_, _, Some(Type { size, .. })) => format!("{declared}, with elements of {}{number}", Count(size, "byte")),
        _ => declared,
    }
}
