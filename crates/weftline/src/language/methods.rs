//! The built-in methods that the compiler knows by name. A kernel's `x.sqrt()` calls `x.sqrt_as_device_fn()`.

#![allow(missing_docs, reason = "each is Rust's method of the same name")]

use super::checks::below;
use super::numbers::{Arithmetic, always_inlined};
use super::probes::{BuiltIn, Typed, built_in};
use super::{Data, Integer, Number};

type Described<T> = (Typed<T>, T);

#[inline(always)]
fn described<T>(result: T) -> Described<T> {
    (Typed::NEW, result)
}

pub trait NumberMethods: Arithmetic {
    always_inlined! {
        fn min_as_device_fn(self, other: Self) -> Described<Self> { described(Self::least(self, other)) }
        fn max_as_device_fn(self, other: Self) -> Described<Self> { described(Self::greatest(self, other)) }
        fn abs_as_device_fn(self) -> Described<Self> { described(Self::magnitude(self)) }
        fn cast_as_device_fn<U: Number>(self) -> Described<U> { described(Self::convert(self)) }
        fn from_f64_as_device_fn(value: f64) -> Described<Self> { described(Self::of_f64(value)) }
    }
}

impl<T: Arithmetic> NumberMethods for T {}

/// Only between numbers and from `bool`, where Rust's conversions are casts.
pub trait Conversions: Sized {
    always_inlined! {
        fn from_as_device_fn<S: Conversions>(value: S) -> Described<Self> where Self: From<S> { described(value.into()) }
        fn into_as_device_fn<U: Conversions + From<Self>>(self) -> Described<U> { described(self.into()) }
    }
}

impl<T: Number> Conversions for T {}
impl Conversions for bool {}

macro_rules! float_methods {
    ($($hidden:ident $name:ident($($operand:ident)*))*) => {
        pub trait FloatMethods: Sized {
            type Bits: Integer;

            fn to_bits_as_device_fn(self) -> Described<Self::Bits>;
            fn from_bits_as_device_fn(bits: Self::Bits) -> Described<Self>;
            $(fn $hidden(self $(, $operand: Self)*) -> Described<Self>;)*
        }

        float_methods!(@for f32 u32 $($hidden $name($($operand)*))*);
        float_methods!(@for f64 u64 $($hidden $name($($operand)*))*);
    };
    (@for $float:ident $bits:ident $($hidden:ident $name:ident($($operand:ident)*))*) => {
        impl FloatMethods for $float {
            type Bits = $bits;

            always_inlined! {
                fn to_bits_as_device_fn(self) -> Described<$bits> { described(self.to_bits()) }
                fn from_bits_as_device_fn(bits: $bits) -> Described<Self> { described(Self::from_bits(bits)) }
                $(fn $hidden(self $(, $operand: Self)*) -> Described<Self> { described(self.$name($($operand),*)) })*
            }
        }
    };
}

float_methods! {
    sqrt_as_device_fn sqrt() cbrt_as_device_fn cbrt() hypot_as_device_fn hypot(other)
    mul_add_as_device_fn mul_add(factor term) copysign_as_device_fn copysign(sign)
    floor_as_device_fn floor() ceil_as_device_fn ceil() trunc_as_device_fn trunc()
    round_as_device_fn round() round_ties_even_as_device_fn round_ties_even()
    exp_as_device_fn exp() exp2_as_device_fn exp2() exp_m1_as_device_fn exp_m1() powf_as_device_fn powf(exponent)
    ln_as_device_fn ln() log2_as_device_fn log2() log10_as_device_fn log10() ln_1p_as_device_fn ln_1p()
    sin_as_device_fn sin() cos_as_device_fn cos() tan_as_device_fn tan()
    asin_as_device_fn asin() acos_as_device_fn acos() atan_as_device_fn atan() atan2_as_device_fn atan2(other)
    sinh_as_device_fn sinh() cosh_as_device_fn cosh() tanh_as_device_fn tanh()
    asinh_as_device_fn asinh() acosh_as_device_fn acosh() atanh_as_device_fn atanh()
}

pub trait IntegerMethods: Sized {
    fn shifted_left(a: Self, by: u32) -> Self;
    fn shifted_right(a: Self, by: u32) -> Self;
    fn count_ones_as_device_fn(self) -> Described<u32>;
    fn leading_zeros_as_device_fn(self) -> Described<u32>;
}

macro_rules! integer_methods {
    ($($integer:ty)*) => {$(
        impl IntegerMethods for $integer {
            always_inlined! {
                fn shifted_left(a: Self, by: u32) -> Self { a.wrapping_shl(by) }
                fn shifted_right(a: Self, by: u32) -> Self { a.wrapping_shr(by) }
                fn count_ones_as_device_fn(self) -> Described<u32> { described(self.count_ones()) }
                fn leading_zeros_as_device_fn(self) -> Described<u32> { described(self.leading_zeros()) }
            }
        }
    )*};
}
integer_methods!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize);

pub trait SliceMethods<T> {
    fn len_as_device_fn(&self) -> BuiltIn<usize>;
    fn is_empty_as_device_fn(&self) -> BuiltIn<bool>;
    #[track_caller]
    fn swap_as_device_fn(&mut self, a: usize, b: usize) -> BuiltIn<()>;
    fn fill_as_device_fn(&mut self, value: T) -> BuiltIn<()>
    where
        T: Data;
}

#[allow(clippy::unit_arg, reason = "each is a method's result")]
impl<T> SliceMethods<T> for [T] {
    always_inlined! {
        fn len_as_device_fn(&self) -> BuiltIn<usize> { built_in(self.len()) }
        fn is_empty_as_device_fn(&self) -> BuiltIn<bool> { built_in(self.is_empty()) }
        fn swap_as_device_fn(&mut self, a: usize, b: usize) -> BuiltIn<()> { built_in(self.swap(below(a, self.len()), below(b, self.len()))) }
        fn fill_as_device_fn(&mut self, value: T) -> BuiltIn<()> where T: Data {
            // Rust's own calls `clone`, which a device does not know.
            built_in(self.iter_mut().for_each(|element| *element = value))
        }
    }
}
