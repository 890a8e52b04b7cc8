//! What a compiler says of a kernel's parameters.

use std::fmt;

/// One parameter of a kernel's device code, as far as its compiler and driver can tell.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the source. Only OpenCL tells it.
    pub name: Option<String>,
    /// Its type without qualifiers, as its compiler spells it: `uint`, `float4*`, `real*`.
    pub type_name: Option<String>,
    /// What kind of argument it takes.
    pub kind: ParameterKind,
    /// The bytes of a by-value argument or, on CUDA, of the parameter itself.
    pub size: Option<usize>,
    /// The type of its value, or of what it points to, with typedefs resolved. `None` for `void*`, for a type that is
    /// only declared, and where there is no source to learn it from.
    pub data_type: Option<Type>,
    /// The longest range that the driver takes for it, in bytes, if it has a limit.
    pub(crate) max_bytes: Option<u64>,
    /// Whether it is declared with one of OpenCL's own names for a number or a vector, which leave no room for doubt.
    pub(crate) is_built_in: bool,
}

impl Parameter {
    /// What the address of a range that it is given must be a multiple of.
    pub(crate) fn range_alignment(&self) -> usize {
        let is_pointer = matches!(self.kind, ParameterKind::Range | ParameterKind::ConstRange);
        self.data_type.filter(|_| is_pointer).map_or(1, |of| of.alignment)
    }

    /// One of which nothing else is known.
    #[cfg(any(feature = "cuda", feature = "opencl"))]
    pub(crate) fn new(kind: ParameterKind, size: Option<usize>) -> Self {
        Self { name: None, type_name: None, kind, size, data_type: None, max_bytes: None, is_built_in: false }
    }
}

/// What kind of argument a [`Parameter`] takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A range that the kernel may write: a `global` pointer.
    Range,
    /// A range that the kernel only reads: a `global const` or `constant` pointer.
    ConstRange,
    /// Work-group memory: a `local` pointer.
    Local,
    /// A scalar, vector or struct.
    Value,
    /// Something that weftline cannot pass, such as an image.
    Unsupported,
    /// A range or a value: PTX and CUDA binaries tell only the size.
    Unknown,
}

/// A type of device code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Type {
    /// In bytes, with any padding: OpenCL's `float3` has 16, and CUDA's has 12.
    pub size: usize,
    /// In bytes.
    pub alignment: usize,
    /// The number that it is, or is a vector of. `None` for a struct, a union or a pointer.
    pub scalar: Option<Scalar>,
    /// The numbers in a vector; otherwise 1.
    pub lanes: usize,
}

/// A number type of device code, by its Rust name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are Rust's own names")]
pub enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    Bool,
}

impl Scalar {
    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point number.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }
}

#[cfg(any(feature = "cuda", feature = "opencl"))]
impl Scalar {
    /// Its number in generated code and in the kernel cache. None has 0.
    pub(crate) fn code(self) -> usize {
        self as usize + 1
    }

    pub(crate) fn from_code(code: usize) -> Option<Self> {
        use Scalar::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64, Bool].into_iter().find(|scalar| scalar.code() == code)
    }
}

/// As Rust spells it: `f32`.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
