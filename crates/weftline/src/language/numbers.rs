//! The traits of numbers, and their arithmetic as every device does it.

use std::fmt::{Debug, Display};
use std::ops::*;

use weftline_ir::Check;

use super::Data;
use super::checks::{Bitwise, Comparable, compared_as_itself, fault};
use super::methods::{FloatMethods, IntegerMethods, NumberMethods};

/// An integer or a float, for generic kernels. Sealed.
///
/// In a kernel it also has `min`, `max`, `clamp` and `abs`.
#[diagnostic::on_unimplemented(message = "a kernel cannot do arithmetic on `{Self}`", label = "not a number")]
pub trait Number:
    Data
    + bytemuck::Pod
    + Default
    + Debug
    + Display
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + Arithmetic
    + Comparable
    + NumberMethods
{
    /// 0
    const ZERO: Self;
    /// 1
    const ONE: Self;
    /// The least finite value.
    const MIN: Self;
    /// The greatest finite value.
    const MAX: Self;

    /// `value as Self`
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        Self::of_f64(value)
    }

    /// `self as U`, which Rust does not allow between generic types.
    #[inline(always)]
    fn cast<U: Number>(self) -> U {
        Self::convert(self)
    }
}

/// `f32` or `f64`, for generic kernels. In a kernel it has the usual methods of floats. Sealed.
pub trait Float: Number + Neg<Output = Self> + FloatMethods {
    /// ∞
    const INFINITY: Self;
    /// −∞
    const NEG_INFINITY: Self;
    /// Not a number.
    const NAN: Self;
    /// The distance from 1 to the next number.
    const EPSILON: Self;
}

/// An integer, for generic kernels. In a kernel it has the usual methods of integers. Sealed.
#[diagnostic::on_unimplemented(message = "this needs an integer, not `{Self}`")]
pub trait Integer:
    Number
    + Eq
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Bitwise
    + IntegerMethods
{
    /// The unsigned integer of the same size.
    type Unsigned: Integer;
    /// Its size in bits.
    const BITS: u32;
}

/// None of these takes `self`, so that none competes with a method of the same name.
#[doc(hidden)]
pub trait Arithmetic: Copy {
    /// What `Min` and `Max` start from.
    const IDENTITIES: [Self; 2];

    fn plus(a: Self, b: Self) -> Self;
    fn minus(a: Self, b: Self) -> Self;
    fn times(a: Self, b: Self) -> Self;
    #[track_caller]
    fn quotient(a: Self, b: Self) -> Self;
    #[track_caller]
    fn remainder(a: Self, b: Self) -> Self;
    fn negative(a: Self) -> Self;
    fn magnitude(a: Self) -> Self;
    fn least(a: Self, b: Self) -> Self;
    fn greatest(a: Self, b: Self) -> Self;
    fn convert<U: Number>(a: Self) -> U;
    fn of_i64(a: i64) -> Self;
    fn of_u64(a: u64) -> Self;
    fn of_f32(a: f32) -> Self;
    fn of_f64(a: f64) -> Self;
}

macro_rules! always_inlined {
    ($($function:item)*) => { $(#[inline(always)] $function)* };
}
pub(super) use always_inlined;

macro_rules! number {
    ($number:ty, $widen:ident, $identities:expr, $($function:item)*) => {
        impl Number for $number {
            const ZERO: Self = 0 as Self;
            const ONE: Self = 1 as Self;
            const MIN: Self = Self::MIN;
            const MAX: Self = Self::MAX;
        }

        compared_as_itself!($number);

        impl Arithmetic for $number {
            const IDENTITIES: [Self; 2] = $identities;

            always_inlined! {
                $($function)*
                fn least(a: Self, b: Self) -> Self { a.min(b) }
                fn greatest(a: Self, b: Self) -> Self { a.max(b) }
                fn convert<U: Number>(a: Self) -> U { U::$widen(a as _) }
                fn of_i64(a: i64) -> Self { a as Self }
                fn of_u64(a: u64) -> Self { a as Self }
                fn of_f32(a: f32) -> Self { a as Self }
                fn of_f64(a: f64) -> Self { a as Self }
            }
        }
    };
}

#[cold]
#[track_caller]
fn bad_division(is_by_zero: bool) -> ! {
    fault(if is_by_zero { Check::DivisionByZero } else { Check::DivisionOverflow }, [0; 2])
}

macro_rules! integers {
    ($($number:ty, $unsigned:ty, $widen:ident;)*) => {$(
        number! {
            $number, $widen, [Self::MAX, Self::MIN],
            fn plus(a: Self, b: Self) -> Self { a.wrapping_add(b) }
            fn minus(a: Self, b: Self) -> Self { a.wrapping_sub(b) }
            fn times(a: Self, b: Self) -> Self { a.wrapping_mul(b) }
            fn quotient(a: Self, b: Self) -> Self { if let Some(result) = a.checked_div(b) { result } else { bad_division(b == 0) } }
            fn remainder(a: Self, b: Self) -> Self { if let Some(result) = a.checked_rem(b) { result } else { bad_division(b == 0) } }
            fn negative(a: Self) -> Self { a.wrapping_neg() }
            fn magnitude(a: Self) -> Self { a.abs_diff(0) as Self }
        }

        impl Bitwise for $number {}

        impl Integer for $number {
            type Unsigned = $unsigned;
            const BITS: u32 = Self::BITS;
        }
    )*};
}

integers! {
    u8, u8, of_u64; u16, u16, of_u64; u32, u32, of_u64; u64, u64, of_u64; usize, usize, of_u64;
    i8, u8, of_i64; i16, u16, of_i64; i32, u32, of_i64; i64, u64, of_i64; isize, usize, of_i64;
}

macro_rules! floats {
    ($($number:ty, $widen:ident;)*) => {$(
        number! {
            $number, $widen, [Self::INFINITY, Self::NEG_INFINITY],
            fn plus(a: Self, b: Self) -> Self { a + b }
            fn minus(a: Self, b: Self) -> Self { a - b }
            fn times(a: Self, b: Self) -> Self { a * b }
            fn quotient(a: Self, b: Self) -> Self { a / b }
            fn remainder(a: Self, b: Self) -> Self { a % b }
            fn negative(a: Self) -> Self { -a }
            fn magnitude(a: Self) -> Self { a.abs() }
        }

        impl Float for $number {
            const INFINITY: Self = Self::INFINITY;
            const NEG_INFINITY: Self = Self::NEG_INFINITY;
            const NAN: Self = Self::NAN;
            const EPSILON: Self = Self::EPSILON;
        }
    )*};
}

floats! { f32, of_f32; f64, of_f64; }
