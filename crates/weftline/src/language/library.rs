//! The built-in methods that are written in the kernel language, and so mean the same on every device.

#![allow(missing_docs, clippy::wrong_self_convention, reason = "each is Rust's method of the same name")]

use weftline_macros::device;

use super::probes::Describe;
use super::{Float, Integer, Number};

/// Defines each function in a module, and a trait that offers it as a method of every `T: $bound`.
macro_rules! library {
    ($methods:ident, $module:ident: $t:ident: $bound:ident;
     $($hidden:ident = fn $name:ident($this:ident $(, $operand:ident: $ty:ty)*) -> $result:ty $body:block)*) => {
        mod $module {
            use super::*;
            $(#[device(built_in)] pub fn $name<$t: $bound>($this: $t $(, $operand: $ty)*) -> $result $body)*
        }

        pub trait $methods<$t: $bound> {
            $(#[track_caller] fn $hidden(self $(, $operand: $ty)*) -> (impl Describe + use<Self, $t>, $result);)*
        }

        impl<$t: $bound> $methods<$t> for $t {
            $(#[inline(always)] fn $hidden(self $(, $operand: $ty)*) -> (impl Describe + use<$t>, $result) {
                $module::$name::probe::<$t>(self $(, $operand)*)
            })*
        }
    };
}

library! {
    NumberLibrary, numbers: T: Number;
    clamp_as_device_fn = fn clamp(x, least: T, greatest: T) -> T {
        assert!(least <= greatest, "the bounds of `clamp` are reversed, or one is NaN");
        if x < least { least } else if x > greatest { greatest } else { x }
    }
}

library! {
    FloatLibrary, floats: T: Float;
    fract_as_device_fn = fn fract(x) -> T { x - x.trunc() }
    recip_as_device_fn = fn recip(x) -> T { T::ONE / x }
    signum_as_device_fn = fn signum(x) -> T { if x != x { x } else { T::ONE.copysign(x) } }
    log_as_device_fn = fn log(x, base: T) -> T { x.ln() / base.ln() }
    sin_cos_as_device_fn = fn sin_cos(x) -> (T, T) { (x.sin(), x.cos()) }
    to_degrees_as_device_fn = fn to_degrees(x) -> T { x * T::from_f64(const { 180.0 / std::f64::consts::PI }) }
    to_radians_as_device_fn = fn to_radians(x) -> T { x * T::from_f64(const { std::f64::consts::PI / 180.0 }) }
    is_nan_as_device_fn = fn is_nan(x) -> bool { x != x }
    is_infinite_as_device_fn = fn is_infinite(x) -> bool { x.abs() == T::INFINITY }
    is_finite_as_device_fn = fn is_finite(x) -> bool { x.abs() < T::INFINITY }
    is_sign_negative_as_device_fn = fn is_sign_negative(x) -> bool { T::ONE.copysign(x) < T::ZERO }
    is_sign_positive_as_device_fn = fn is_sign_positive(x) -> bool { T::ONE.copysign(x) > T::ZERO }
    rem_euclid_as_device_fn = fn rem_euclid(x, by: T) -> T {
        let rest = x % by;
        if rest < T::ZERO { rest + by.abs() } else { rest }
    }
    div_euclid_as_device_fn = fn div_euclid(x, by: T) -> T {
        let quotient = (x / by).trunc();
        if x % by < T::ZERO { quotient - T::ONE.copysign(by) } else { quotient }
    }
    powi_as_device_fn = fn powi(x, exponent: i32) -> T {
        if exponent == 2 {
            return x * x;
        }
        let (mut power, mut square, mut bits) = (T::ONE, x, exponent.abs() as u32);
        for _ in 0..32 {
            if bits & 1 == 1 {
                power *= square;
            }
            bits >>= 1;
            if bits == 0 {
                break;
            }
            square *= square;
        }
        if exponent < 0 { T::ONE / power } else { power }
    }
}

library! {
    IntegerLibrary, integers: T: Integer;
    wrapping_add_as_device_fn = fn wrapping_add(x, other: T) -> T { x + other }
    wrapping_sub_as_device_fn = fn wrapping_sub(x, other: T) -> T { x - other }
    wrapping_mul_as_device_fn = fn wrapping_mul(x, other: T) -> T { x * other }
    wrapping_neg_as_device_fn = fn wrapping_neg(x) -> T { T::ZERO - x }
    wrapping_abs_as_device_fn = fn wrapping_abs(x) -> T { x.abs() }
    wrapping_shl_as_device_fn = fn wrapping_shl(x, by: u32) -> T { x << by }
    wrapping_shr_as_device_fn = fn wrapping_shr(x, by: u32) -> T { x >> by }
    saturating_add_as_device_fn = fn saturating_add(x, other: T) -> T {
        let sum = x + other;
        if (other < T::ZERO) == (sum < x) { sum } else if other < T::ZERO { T::MIN } else { T::MAX }
    }
    saturating_sub_as_device_fn = fn saturating_sub(x, other: T) -> T {
        let difference = x - other;
        if (other < T::ZERO) == (difference > x) { difference } else if other < T::ZERO { T::MAX } else { T::MIN }
    }
    signum_as_device_fn = fn signum(x) -> T { if x < T::ZERO { T::ZERO - T::ONE } else { x.min(T::ONE) } }
    is_negative_as_device_fn = fn is_negative(x) -> bool { x < T::ZERO }
    is_positive_as_device_fn = fn is_positive(x) -> bool { x > T::ZERO }
    unsigned_abs_as_device_fn = fn unsigned_abs(x) -> T::Unsigned { x.abs().cast() }
    abs_diff_as_device_fn = fn abs_diff(x, other: T) -> T::Unsigned { (x.max(other) - x.min(other)).cast() }
    count_zeros_as_device_fn = fn count_zeros(x) -> u32 { (!x).count_ones() }
    trailing_zeros_as_device_fn = fn trailing_zeros(x) -> u32 { (!x & (x - T::ONE)).count_ones() }
    rotate_left_as_device_fn = fn rotate_left(x, by: u32) -> T {
        let bits = x.cast::<T::Unsigned>();
        ((bits << by) | (bits >> (T::BITS - by))).cast()
    }
    rotate_right_as_device_fn = fn rotate_right(x, by: u32) -> T {
        let bits = x.cast::<T::Unsigned>();
        ((bits >> by) | (bits << (T::BITS - by))).cast()
    }
    swap_bytes_as_device_fn = fn swap_bytes(x) -> T {
        let mut swapped = 0u64;
        for byte in 0..const { T::BITS / 8 } {
            swapped = swapped << 8 | x.cast::<u64>() >> (8 * byte) & 0xff;
        }
        swapped.cast()
    }
    reverse_bits_as_device_fn = fn reverse_bits(x) -> T {
        let mut bits = swap_bytes(x).cast::<u64>();
        for (mask, width) in [(0x0f0f_0f0f_0f0f_0f0f_u64, 4), (0x3333_3333_3333_3333, 2), (0x5555_5555_5555_5555, 1)] {
            bits = (bits & mask) << width | bits >> width & mask;
        }
        bits.cast()
    }
    is_power_of_two_as_device_fn = fn is_power_of_two(x) -> bool { x > T::ZERO && x.count_ones() == 1 }
    next_power_of_two_as_device_fn = fn next_power_of_two(x) -> T {
        if x <= T::ONE { T::ONE } else { T::ONE << (T::BITS - 1 - (x - T::ONE).leading_zeros()) << 1 }
    }
    ilog2_as_device_fn = fn ilog2(x) -> u32 {
        assert!(x > T::ZERO, "`ilog2` needs a number above zero");
        T::BITS - 1 - x.leading_zeros()
    }
    is_multiple_of_as_device_fn = fn is_multiple_of(x, of: T) -> bool { if of == T::ZERO { x == T::ZERO } else { x % of == T::ZERO } }
    div_ceil_as_device_fn = fn div_ceil(x, by: T) -> T {
        let (quotient, rest) = (x / by, x % by);
        if rest != T::ZERO && (rest < T::ZERO) == (by < T::ZERO) { quotient + T::ONE } else { quotient }
    }
    rem_euclid_as_device_fn = fn rem_euclid(x, by: T) -> T {
        let rest = x % by;
        if rest < T::ZERO { rest + by.abs() } else { rest }
    }
    div_euclid_as_device_fn = fn div_euclid(x, by: T) -> T {
        let quotient = x / by;
        if x % by < T::ZERO { quotient - signum(by) } else { quotient }
    }
    pow_as_device_fn = fn pow(x, exponent: u32) -> T {
        if exponent == 2 {
            return x * x;
        }
        let (mut power, mut square) = (T::ONE, x);
        for bit in 0..32 {
            if exponent >> bit == 0 {
                break;
            }
            if exponent >> bit & 1 == 1 {
                power *= square;
            }
            square *= square;
        }
        power
    }
}
