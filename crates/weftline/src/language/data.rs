//! The types that a kernel can hold, and their bytes as a device sees them.

use weftline_ir::{Scalar, Type};

use super::checks::Comparable;
use crate::dispatch::Bytes;

/// A type that a kernel can use: numbers, `bool`, and arrays, tuples and structs of them. Derive it for your own structs,
/// and for enums whose variants have no fields.
///
/// To lie in a buffer or a [`Param`](crate::Param), a type must also be [`Pod`](bytemuck::Pod), and not `packed`.
///
/// # Safety
/// Only the derive can implement it. A device trusts what it says of the type's layout and values.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot use `{Self}`",
    label = "not a number, a `bool`, or an array, tuple or struct of them",
    note = "for a struct of your own, add `#[derive(Clone, Copy, Data)]`"
)]
pub unsafe trait Data: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const LAYOUT: Layout;
    #[doc(hidden)]
    fn ty() -> Type;
    /// Field by field, so that no padding is read.
    #[doc(hidden)]
    fn pack(self, to: &mut Packer);
    #[doc(hidden)]
    fn unpack(from: &mut Unpacker<'_>) -> Self;
}

/// How C lays a type out.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    size: usize,
    alignment: usize,
    /// Whether Rust lays it out in the same way, so that a device can use it in place.
    pub(super) is_shared: bool,
}

impl Layout {
    /// That of the discriminant, as 64 bits.
    pub const OF_ENUM: Self = Self { size: 8, alignment: 8, is_shared: false };

    /// Each field comes with its offset in Rust.
    pub const fn of_struct<T>(mut fields: &[(Self, usize)]) -> Self {
        let (mut end, mut alignment, mut is_shared) = (0usize, 1, true);
        while let [(field, offset), rest @ ..] = fields {
            let start = end.next_multiple_of(field.alignment);
            is_shared &= field.is_shared && start == *offset;
            alignment = if field.alignment > alignment { field.alignment } else { alignment };
            (end, fields) = (start + field.size, rest);
        }
        let size = end.next_multiple_of(alignment);
        Self { size, alignment, is_shared: is_shared && size == size_of::<T>() }
    }
}

/// Takes a value's bytes.
pub struct Packer(Bytes);

impl Packer {
    /// Pads with zeros.
    #[inline]
    pub fn align(&mut self, to: Layout) {
        self.0.resize(self.0.len().next_multiple_of(to.alignment), 0);
    }
}

#[inline]
pub(crate) fn packed<T: Data>(value: T) -> Bytes {
    let mut packer = Packer(Bytes::new());
    value.pack(&mut packer);
    packer.0
}

/// Gives a value's bytes back.
pub struct Unpacker<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Unpacker<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// Skips padding.
    #[inline]
    pub fn align(&mut self, to: Layout) {
        self.position = self.position.next_multiple_of(to.alignment);
    }
}

macro_rules! scalars {
    ($($number:ty: $scalar:ident as $wide:ty,)*) => {$(
        // SAFETY: it is packed as the scalar that it is described as.
        unsafe impl Data for $number {
            const LAYOUT: Layout =
                Layout { size: size_of::<$wide>(), alignment: size_of::<$wide>(), is_shared: size_of::<$wide>() == size_of::<Self>() };

            fn ty() -> Type {
                Scalar::$scalar.into()
            }

            #[inline]
            fn pack(self, to: &mut Packer) {
                to.align(Self::LAYOUT);
                to.0.extend_from_slice(&(self as $wide).to_le_bytes());
            }

            #[inline]
            fn unpack(from: &mut Unpacker<'_>) -> Self {
                from.align(Self::LAYOUT);
                let bytes = from.bytes[from.position..].first_chunk().expect("a value is unpacked as it was packed");
                from.position += size_of::<$wide>();
                <$wide>::from_le_bytes(*bytes) as Self
            }
        }
    )*};
}

scalars! {
    u8: U8 as u8, u16: U16 as u16, u32: U32 as u32, u64: U64 as u64, usize: U64 as u64,
    i8: I8 as i8, i16: I16 as i16, i32: I32 as i32, i64: I64 as i64, isize: I64 as i64,
    f32: F32 as f32, f64: F64 as f64,
}

// SAFETY: it is packed as 0 or 1, and not being `Pod`, it reaches a device in no other way.
unsafe impl Data for bool {
    const LAYOUT: Layout = u8::LAYOUT;

    fn ty() -> Type {
        Scalar::Bool.into()
    }

    #[inline]
    fn pack(self, to: &mut Packer) {
        u8::from(self).pack(to);
    }

    #[inline]
    fn unpack(from: &mut Unpacker<'_>) -> Self {
        u8::unpack(from) != 0
    }
}

// SAFETY: its elements follow one another, in Rust as in C.
unsafe impl<T: Data, const N: usize> Data for [T; N] {
    const LAYOUT: Layout = Layout { size: T::LAYOUT.size * N, ..T::LAYOUT };

    fn ty() -> Type {
        Type::array(T::ty(), N)
    }

    #[inline]
    fn pack(self, to: &mut Packer) {
        self.into_iter().for_each(|element| element.pack(to));
    }

    #[inline]
    fn unpack(from: &mut Unpacker<'_>) -> Self {
        std::array::from_fn(|_| T::unpack(from))
    }
}

macro_rules! tuples {
    ($(($($field:ident $index:tt)*))*) => {$(
        // SAFETY: its fields are described and packed in one order, each aligned.
        unsafe impl<$($field: Data),*> Data for ($($field,)*) {
            const LAYOUT: Layout = Layout::of_struct::<Self>(&[$(($field::LAYOUT, std::mem::offset_of!(Self, $index))),*]);

            fn ty() -> Type {
                Type::structure("tuple", [$((stringify!($index), $field::ty())),*])
            }

            #[inline]
            fn pack(self, to: &mut Packer) {
                to.align(Self::LAYOUT);
                $(self.$index.pack(to);)*
                to.align(Self::LAYOUT);
            }

            #[inline]
            fn unpack(from: &mut Unpacker<'_>) -> Self {
                from.align(Self::LAYOUT);
                let value = ($($field::unpack(from),)*);
                from.align(Self::LAYOUT);
                value
            }
        }

        impl<$($field: Comparable),*> Comparable for ($($field,)*) {
            type Compared = ($($field::Compared,)*);

            #[inline(always)]
            fn compared(value: &Self) -> Self::Compared {
                ($($field::compared(&value.$index),)*)
            }
        }
    )*};
}

tuples! {
    (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6) (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
}
