//! Every built-in method gives what Rust's gives.

use std::array::from_fn;

use weftline::prelude::*;

use crate::support::map;

/// For each type, compares the expressions in a kernel and in Rust on all pairs of `$values`. One after `=>` is what
/// Rust must compute for the same result, where its own method would panic.
macro_rules! compare {
    ($name:ident: $($ty:ident)*; $($rest:tt)*) => { compare!(@each $name [$($ty)*] { $($rest)* }); };
    (@each $name:ident [$($ty:ident)*] $rest:tt) => {
        mod $name {
            use super::*;
            $(compare!(@one $ty $rest);)*
        }
    };
    (@one $ty:ident { $values:ident, $agree:expr, $wide:ty; |$a:ident, $b:ident| $($kernel:expr $(=> $rust:expr)?),* $(,)? }) => {
        #[test]
        #[allow(clippy::all, reason = "the same text serves every type")]
        fn $ty() {
            type T = $ty;
            const NAMES: &[&str] = &[$(stringify!($kernel)),*];
            #[kernel]
            fn methods(&[$a, $b]: &[T; 2], out: &mut [$wide; NAMES.len()]) {
                *out = [$($kernel as $wide),*];
            }
            let values: Vec<T> = $values();
            let pairs: Vec<_> = values.iter().flat_map(|a| values.iter().map(|b| [*a, *b])).collect();
            for ([$a, $b], found) in pairs.iter().copied().zip(map(&pairs, |from, to| methods(from, to))) {
                let expected = [$(compare!(@last $kernel $(, $rust)?) as $wide),*];
                for ((name, found), expected) in NAMES.iter().zip(found).zip(expected) {
                    assert!($agree(found, expected), "{name} of {:?}: {found:?}, not {expected:?}", [$a, $b]);
                }
            }
        }
    };
    (@last $only:expr) => { $only };
    (@last $first:expr, $last:expr) => { $last };
}

fn integers<T: Integer>() -> Vec<T> {
    let small = [0, 1, 2, 3, 7, 8, 64, 100, -1, -2, -7, 0x1234_5678_9abc_def1i64];
    small.map(Number::cast).into_iter().chain([T::MIN, T::MIN + T::ONE, T::MAX, T::MAX - T::ONE]).collect()
}

fn floats<T: Float>() -> Vec<T> {
    let sizes = [0.0, 1e-41, 0.1, 0.49999997, 0.5, 1.0, 1.5, 2.5, 7.25, 8_388_607.5, 1e30, f64::INFINITY];
    sizes.into_iter().flat_map(|size| [size, -size]).chain([f64::NAN]).map(T::from_f64).collect()
}

fn moderate<T: Float>() -> Vec<T> {
    from_fn::<_, 9, _>(|step| T::from_f64(step as f64 * 0.45 - 1.7)).into()
}

fn same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

/// OpenCL allows its least exact function, `pow`, 16 units in the last place of an `f32`.
fn close(a: f64, b: f64) -> bool {
    same(a, b) || (a - b).abs() <= 16.0 * f64::from(f32::EPSILON) * b.abs()
}

compare! {
    of_integers: u8 i8 u16 i16 u32 i32 u64 i64; integers, |a, b| a == b, u64; |a, b|
    a + b => a.wrapping_add(b), a - b => a.wrapping_sub(b), a * b => a.wrapping_mul(b),
    a << b => a.wrapping_shl(b as u32), a >> b => a.wrapping_shr(b as u32),
    a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a.wrapping_neg(),
    a.wrapping_shl(b as u32), a.wrapping_shr(b as u32), a.saturating_add(b), a.saturating_sub(b),
    a.min(b), a.max(b), a.clamp(b.min(3), b.max(3)), a.abs_diff(b), a.pow(b as u32) => a.wrapping_pow(b as u32),
    a.count_ones(), a.count_zeros(), a.leading_zeros(), a.trailing_zeros(), a.max(1).ilog2(),
    a.rotate_left(b as u32), a.rotate_right(b as u32), a.swap_bytes(), a.reverse_bits(),
    a / (b & !1 | 2), a % (b & !1 | 2), a.div_euclid(b & !1 | 2), a.rem_euclid(b & !1 | 2),
}

compare! {
    of_signed_integers: i8 i16 i32 isize; integers, |a, b| a == b, u64; |a, b|
    -a => a.wrapping_neg(), a.abs() => a.wrapping_abs(), a.wrapping_abs(), a.unsigned_abs(), b.signum(),
    a * -1 => a.wrapping_neg(), !a + 1 => a.wrapping_neg(), (0 - a as i64) as T => a.wrapping_neg(),
    a.is_negative(), a.is_positive(), (a as f32).to_bits(),
}

compare! {
    of_unsigned_integers: u8 u32 usize; integers, |a, b| a == b, u64; |a, b|
    a.is_power_of_two(), a.next_power_of_two() => a.checked_next_power_of_two().unwrap_or(0), a.is_multiple_of(b),
    a.div_ceil(b.max(1)), (a as f32).to_bits(), (a as f64).to_bits(), a.cast::<i16>() => a as i16, T::BITS,
}

compare! {
    of_floats: f32 f64; floats, same, f64; |a, b|
    a + b, a - b, a * b, a / b, a % b, -a, a.sqrt(), a.mul_add(b, 0.1), a * b + 0.1, a.abs(), a.recip(),
    a.floor(), a.ceil(), a.trunc(), a.round(), a.round_ties_even(), a.fract(), a.signum(),
    a.min(b) + 0.0, a.max(b) + 0.0, a.clamp(-1.0, 2.0), a.copysign(if b.is_nan() { 1.0 } else { b }),
    a.rem_euclid(b), a.div_euclid(b), a.to_degrees(), a.to_radians(), T::from_bits(a.to_bits()), a.powi(2),
    (a.is_nan() as u8 | (a.is_finite() as u8) << 1 | (a.is_infinite() as u8) << 2),
    (!a.is_nan() && a.is_sign_negative()) as u8, (!a.is_nan() && a.is_sign_positive()) as u8, a as f32,
}

compare! {
    transcendental: f32 f64; moderate, close, f64; |a, b|
    a.exp(), a.exp2(), a.exp_m1(), a.ln(), a.log2(), a.log10(), a.ln_1p(), a.log(b), a.powf(b), a.cbrt(), a.hypot(b),
    a.sin(), a.cos(), a.tan(), a.sin_cos().0, a.sin_cos().1, a.asin(), a.acos(), a.atan(), a.atan2(b),
    a.sinh(), a.cosh(), a.tanh(), a.asinh(), a.acosh(), a.atanh(), a.powi((b * 4.0) as i32),
}

/// A compiler that knows an operand works the call out itself, and PoCL's has dropped the branch that it stood in.
#[test]
fn a_constant_operand_gives_what_a_loaded_one_gives() {
    #[device]
    #[rustfmt::skip]
    fn functions<T: Float>(a: T) -> [T; 17] {
        [
            a.floor(), a.ceil(), a.trunc(), a.round(), a.round_ties_even(), a % T::ONE, a.cbrt(), a.powf(a), a.ln(),
            a.exp(), a.exp2(), a.exp_m1(), a.sinh(), a.cosh(), a.tanh(), a.sin(), a.tan(),
        ]
    }
    #[kernel]
    fn both<T: Float>(&x: &T, out: &mut [[T; 17]; 2]) {
        out[0] = functions(x);
        if x.is_nan() {
            out[1] = functions(T::from_f64(f64::NAN));
        } else if x > T::ZERO {
            out[1] = functions(T::from_f64(f64::INFINITY));
        } else {
            out[1] = functions(T::from_f64(-1e30));
        }
    }
    fn check<T: Float>() {
        let values = [f64::NAN, f64::INFINITY, -1e30].map(T::from_f64);
        for [loaded, constant] in map(&values, |from, to| both::<T>(from, to)) {
            let [loaded, constant] = [loaded, constant].map(|results| results.map(Number::cast::<f64>));
            assert!(loaded.iter().zip(constant).all(|(a, b)| close(*a, b)), "{constant:?}, not {loaded:?}");
        }
    }
    check::<f32>();
    check::<f64>();
}

#[test]
fn a_large_constant_rounds_to_itself() {
    #[kernel]
    fn round<T: Float>(x: &T, out: &mut T) {
        *out = if *x == T::ZERO { T::ONE } else { T::from_f64(-1e30).round_ties_even() };
    }
    assert_eq!(map(&[0.0, 3.0], |from, to| round::<f32>(from, to)), [1.0, -1e30]);
    assert_eq!(map(&[0.0, 3.0], |from, to| round::<f64>(from, to)), [1.0, -1e30]);
}
