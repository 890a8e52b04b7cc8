//! What an all-reduce can combine, and how.

use weftline::Element;

/// How [`Communicator::all_reduce`](crate::Communicator::all_reduce) combines the ranks' values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum. MPI chooses the order of the additions.
    Sum,
    /// Their product.
    Product,
    /// The least of them.
    Min,
    /// The greatest of them.
    Max,
}

/// An element type that can be reduced: `i32`, `u32`, `i64`, `u64`, `f32` or `f64`. Sealed.
pub trait Reducible: Element {
    #[doc(hidden)]
    const NUMBER: Number;
}

/// Unnameable outside the crate, which seals [`Reducible`].
#[derive(Debug, Clone, Copy)]
pub enum Number {
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl Number {
    pub(crate) fn size(self) -> usize {
        match self {
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

macro_rules! reducible {
    ($($element:ty = $number:ident),*) => {$(
        impl Reducible for $element {
            const NUMBER: Number = Number::$number;
        }
    )*};
}
reducible!(i32 = I32, u32 = U32, i64 = I64, u64 = U64, f32 = F32, f64 = F64);
