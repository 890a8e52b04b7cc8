//! What the tests' kernels use from another crate.

// What the macros write must not count as the user's own `unsafe`.
#![forbid(unsafe_code)]

use weftline::prelude::*;

#[cfg(doctest)]
mod manual;

const WEIGHTS: [u32; 3] = [1, 10, 100];

#[device]
fn weight(digit: usize) -> u32 {
    WEIGHTS[digit]
}

/// The line on which [`weighted`] can fault.
pub const WEIGHT_LINE: u32 = line!() - 4;

/// `value` times a power of ten, up to the second. It uses a private function and a private constant.
#[device]
pub fn weighted(value: u32, digit: usize) -> u32 {
    value * weight(digit)
}

/// A number with private parts.
#[derive(Debug, Clone, Copy, PartialEq, Data)]
pub struct Complex<T> {
    real: T,
    imaginary: T,
}

#[device]
impl<T: Float> Complex<T> {
    /// From its parts.
    pub fn new(real: T, imaginary: T) -> Self {
        Self { real, imaginary }
    }

    /// Squares it in place.
    pub fn square(&mut self) {
        let (a, b) = (self.real, self.imaginary);
        *self = Self::new(a * a - b * b, T::from_f64(2.0) * a * b);
    }

    /// Its real and imaginary parts.
    pub fn parts(self) -> [T; 2] {
        [self.real, self.imaginary]
    }
}

/// Multiplies each element.
#[kernel]
pub fn scale<T: Number>(by: T, x: &mut T) {
    *x *= by;
}
