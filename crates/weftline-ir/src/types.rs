//! The types of a kernel's data, laid out as C lays them out.

use std::sync::Arc;

/// `usize` and `isize` are `U64` and `I64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scalar {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl Scalar {
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub(crate) fn bits(self) -> u32 {
        8 * self.size() as u32
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub(crate) fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub(crate) fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// The unsigned integer of the same size.
    pub(crate) fn unsigned(self) -> Self {
        [Self::U8, Self::U16, Self::U32, Self::U64][self.size().ilog2() as usize]
    }

    /// The least and the greatest value of an integer or a `bool`.
    pub(crate) fn limits(self) -> (i128, i128) {
        match self {
            Self::Bool => (0, 1),
            _ if self.is_signed() => (-1 << (self.bits() - 1), (1 << (self.bits() - 1)) - 1),
            _ => (0, (1 << self.bits()) - 1),
        }
    }

    /// The integer that these bits stand for.
    pub(crate) fn integer(self, bits: u64) -> i128 {
        let unused = 64 - self.bits();
        if self.is_signed() { ((bits << unused) as i64 >> unused).into() } else { (bits << unused >> unused).into() }
    }

    /// The float that these bits stand for.
    pub(crate) fn float(self, bits: u64) -> f64 {
        if self == Self::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }

    /// As Rust spells it, and so does the generated code.
    pub(crate) fn name(self) -> &'static str {
        ["boolean", "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Type {
    Scalar(Scalar),
    Array(Arc<Type>, usize),
    /// Tuples too, whose fields are named by their numbers.
    Struct(Arc<Struct>),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Struct {
    pub name: &'static str,
    pub fields: Vec<Field>,
    size: usize,
    alignment: usize,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: &'static str,
    pub ty: Type,
    pub offset: usize,
}

fn aligned(offset: usize, alignment: usize) -> usize {
    offset.checked_next_multiple_of(alignment).unwrap_or(usize::MAX)
}

impl Type {
    pub fn array(element: Type, len: usize) -> Self {
        Self::Array(Arc::new(element), len)
    }

    /// The fields lie in this order, each aligned.
    pub fn structure(name: &'static str, fields: impl IntoIterator<Item = (&'static str, Type)>) -> Self {
        let (mut end, mut alignment) = (0usize, 1);
        let place = |(name, ty): (_, Type)| {
            let offset = aligned(end, ty.alignment());
            (end, alignment) = (offset.saturating_add(ty.size()), alignment.max(ty.alignment()));
            Field { name, ty, offset }
        };
        let fields = fields.into_iter().map(place).collect();
        Self::Struct(Arc::new(Struct { name, fields, size: aligned(end, alignment), alignment }))
    }

    /// It saturates, so that no type can pass for a small one.
    pub fn size(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, len) => element.size().saturating_mul(*len),
            Self::Struct(structure) => structure.size,
        }
    }

    pub fn alignment(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, _) => element.alignment(),
            Self::Struct(structure) => structure.alignment,
        }
    }

    pub(crate) fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    /// Whether these bytes, as many as it has, are one of its values. Range facts rely on a `bool` being 0 or 1.
    pub(crate) fn admits(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Scalar(scalar) => *scalar != Scalar::Bool || bytes[0] <= 1,
            Self::Array(element, _) => bytes.chunks(element.size()).all(|bytes| element.admits(bytes)),
            Self::Struct(of) => of.fields.iter().all(|it| it.ty.admits(&bytes[it.offset..][..it.ty.size()])),
        }
    }

    /// Whether it or a part of it has no bytes, which C cannot express.
    pub(crate) fn has_empty_part(&self) -> bool {
        match self {
            Self::Scalar(_) => false,
            Self::Array(element, len) => *len == 0 || element.has_empty_part(),
            Self::Struct(of) => of.fields.is_empty() || of.fields.iter().any(|field| field.ty.has_empty_part()),
        }
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}
