//! Checks a launch's arguments against the parameters of the device code, as far as the driver can tell.

use std::any::TypeId;

use crate::backend::{Dialect, Parameter, ParameterKind};
use crate::wording::{Count, article};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Passing {
    Range,
    Local,
    Value,
}

/// Signs are not told apart, since both sides agree on the bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Scalar {
    Integer,
    Float,
}

/// What the Rust side passes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ArgType {
    pub passing: Passing,
    /// `None` unless it is, or points to, a primitive number.
    scalar: Option<Scalar>,
    /// Of the value or the element.
    size: u32,
}

impl ArgType {
    #[inline]
    pub fn of<T: 'static>(passing: Passing) -> Self {
        macro_rules! is_any {
            ($($number:ty)*) => { $(TypeId::of::<T>() == TypeId::of::<$number>())||* };
        }
        let scalar = match () {
            () if is_any!(f32 f64) => Some(Scalar::Float),
            () if is_any!(i8 u8 i16 u16 i32 u32 i64 u64) => Some(Scalar::Integer),
            () => None,
        };
        Self { passing, scalar, size: size_of::<T>() as u32 }
    }

    pub fn untyped(passing: Passing, size: usize) -> Self {
        Self { passing, scalar: None, size: size as u32 }
    }

    pub fn size(self) -> usize {
        self.size as usize
    }

    fn describe(self) -> String {
        let of = match (self.scalar, self.size) {
            (Some(Scalar::Float), size) => format!(" of f{}", size * 8),
            (Some(Scalar::Integer), size) => format!(" of {}-bit integer", size * 8),
            (None, _) => String::new(),
        };
        match self.passing {
            Passing::Range => format!("a range{of}"),
            Passing::Local => format!("local memory{of}"),
            Passing::Value => format!("{} {}-byte value{of}", article(self.size as usize), self.size),
        }
    }

    fn fits(self, parameter: &Parameter) -> bool {
        let passed_size = if self.passing == Passing::Value { self.size as usize } else { size_of::<u64>() };
        let same_size = parameter.size.is_none_or(|size| size == passed_size);
        let same_kind = match parameter.kind {
            ParameterKind::Range | ParameterKind::ConstRange => self.passing == Passing::Range,
            ParameterKind::Local => self.passing == Passing::Local,
            ParameterKind::Value => self.passing == Passing::Value && same_size,
            ParameterKind::Unknown => same_size,
            ParameterKind::Unsupported => false,
        };
        let ours = self.scalar.map(|scalar| (scalar, self.size));
        let theirs = parameter.type_name.as_deref().and_then(opencl_scalar);
        // Either side may treat memory as plain bytes.
        let is_bytes = self.passing != Passing::Value && [ours, theirs].contains(&Some((Scalar::Integer, 1)));
        same_kind && (is_bytes || ours.zip(theirs).is_none_or(|(ours, theirs)| ours == theirs))
    }
}

/// The scalar that a built-in OpenCL type is, is a vector of, or points to. `half` is left out, as Rust has none.
fn opencl_scalar(type_name: &str) -> Option<(Scalar, u32)> {
    let base = type_name.trim_end_matches(['*', ' ']).trim_start_matches("unsigned ");
    let base = ["16", "2", "3", "4", "8"].iter().find_map(|lanes| base.strip_suffix(lanes)).unwrap_or(base);
    Some(match base {
        "char" | "uchar" => (Scalar::Integer, 1),
        "short" | "ushort" => (Scalar::Integer, 2),
        "int" | "uint" => (Scalar::Integer, 4),
        "long" | "ulong" => (Scalar::Integer, 8),
        "float" => (Scalar::Float, 4),
        "double" => (Scalar::Float, 8),
        _ => return None,
    })
}

/// Says what does not match, if anything.
pub(super) fn check(arguments: &[ArgType], parameters: &[Parameter], dialect: &Dialect) -> Result<(), String> {
    let is_parameter =
        |(_, argument): &(usize, &ArgType)| dialect.local_takes_parameter || argument.passing != Passing::Local;
    let passed: Vec<_> = arguments.iter().enumerate().filter(is_parameter).collect();
    if passed.len() != parameters.len() {
        return Err(format!(
            "the device code takes {}, but {} {} given",
            Count(parameters.len(), "parameter"),
            Count(passed.len(), "argument"),
            if passed.len() == 1 { "was" } else { "were" }
        ));
    }
    let Some(((index, argument), parameter)) =
        passed.into_iter().zip(parameters).find(|((_, argument), parameter)| !argument.fits(parameter))
    else {
        return Ok(());
    };
    let space = match parameter.kind {
        ParameterKind::Range => "global ",
        ParameterKind::ConstRange => "global const ",
        ParameterKind::Local => "local ",
        _ => "",
    };
    let declared = match (&parameter.type_name, &parameter.name) {
        (Some(type_name), Some(name)) => format!("`{space}{type_name} {name}`"),
        (Some(type_name), None) => format!("`{space}{type_name}`"),
        (None, _) => format!("a {space}parameter"),
    };
    let size = parameter.size.map(|size| format!(" of {}", Count(size, "byte"))).unwrap_or_default();
    Err(format!("argument {index} is {}, but the device code takes {declared}{size}", argument.describe()))
}
