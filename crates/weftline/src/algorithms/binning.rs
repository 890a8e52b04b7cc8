//! Which of a histogram's bins a value falls in. `device/histogram.h` has the same arithmetic, and the same structs.

use std::ops::Bound;

use bytemuck::{Pod, Zeroable};

use super::format::Format;

/// Floats count bins in a `u32`, with room for rounding. Integers keep to the same limit.
pub(super) const MOST_BINS: usize = 1 << 31;

/// Exact bins of integers, with no division: the value `first + offset` is in bin `offset * bins / (span + 1)`, rounded
/// down.
///
/// That ratio is `whole`, and a fraction of 128 bits in `high` and `low`, rounded up. The excess is then below 2⁻¹²⁸, and
/// times an offset below 2⁻⁶⁴, while a product that is no integer lies at least `1 / (span + 1)` below the next.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(super) struct Integers {
    /// Its bits, so that signed and unsigned values are treated alike.
    first: u64,
    /// From the first value in the range to the last.
    span: u64,
    whole: u64,
    high: u64,
    low: u64,
}

impl Integers {
    /// The bounds are a number's bits.
    pub fn new(format: Format, [start, end]: [Bound<u64>; 2], bins: usize) -> Result<Self, &'static str> {
        // With the sign bit flipped, the order is that of unsigned numbers.
        let rank = |bits: u64| bits ^ format.sign_bit();
        let first = match start {
            Bound::Included(bits) => Some(rank(bits)),
            Bound::Excluded(bits) => rank(bits).checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let last = match end {
            Bound::Included(bits) => Some(rank(bits)),
            Bound::Excluded(bits) => rank(bits).checked_sub(1),
            Bound::Unbounded => Some(format.all_bits()),
        };
        let (first, last) = first.zip(last).filter(|(first, last)| first <= last).ok_or("is empty")?;
        let (bins, width) = (bins as u128, u128::from(last - first) + 1);
        let rest = (bins % width) << 64;
        Ok(Self {
            first: rank(first),
            span: last - first,
            whole: (bins / width) as u64,
            high: (rest / width) as u64,
            low: ((rest % width) << 64).div_ceil(width) as u64,
        })
    }

    /// `all_bits` are those of the value's type.
    #[inline]
    pub fn bin_of(&self, bits: u64, all_bits: u64) -> Option<usize> {
        let offset = bits.wrapping_sub(self.first) & all_bits;
        (offset <= self.span).then(|| {
            let times = |factor: u64| u128::from(offset) * u128::from(factor);
            let fraction = (times(self.high) + (times(self.low) >> 64)) >> 64;
            (offset * self.whole + fraction as u64) as usize
        })
    }
}

/// Bins of floats, whose edges are `lower + bin * step` as the type computes that. Multiplying by `scale` can be one bin
/// out next to an edge, so the value is then compared with the edges themselves.
macro_rules! floats {
    ($name:ident, $float:ty) => {
        #[derive(Debug, Clone, Copy)]
        #[repr(C)]
        pub(super) struct $name {
            /// The least and the greatest value in the range.
            first: $float,
            last: $float,
            lower: $float,
            scale: $float,
            step: $float,
        }

        impl $name {
            /// The bounds are a number's bits.
            pub fn new(bounds: [Bound<u64>; 2], bins: usize) -> Result<Self, &'static str> {
                let [start, end] = bounds.map(|bound| bound.map(|bits| <$float>::from_bits(bits as _)));
                let with_innermost = |bound, inward: fn($float) -> $float| match bound {
                    Bound::Included(value) if <$float>::is_finite(value) => Ok((value, value)),
                    Bound::Excluded(value) if <$float>::is_finite(value) => Ok((value, inward(value))),
                    _ => Err("needs two finite ends"),
                };
                let (lower, first) = with_innermost(start, <$float>::next_up)?;
                let (upper, last) = with_innermost(end, <$float>::next_down)?;
                let (scale, step) = (bins as $float / (upper - lower), (upper - lower) / bins as $float);
                match () {
                    () if first > last => Err("is empty"),
                    () if !step.is_finite() => Err("is wider than its type can hold"),
                    // Otherwise some edges would be equal, or so roughly placed that one comparison might not settle it.
                    () if !scale.is_finite() || step < 4.0 * <$float>::EPSILON * lower.abs().max(upper.abs()) => {
                        Err("is too narrow for its type to tell that many bins apart")
                    }
                    () => Ok(Self { first, last, lower, scale, step }),
                }
            }

            #[inline]
            pub fn bin_of(&self, value: $float, bins: usize) -> Option<usize> {
                (self.first..=self.last).contains(&value).then(|| {
                    let edge = |bin: u32| self.lower + bin as $float * self.step;
                    let bin = (((value - self.lower) * self.scale) as u32).min(bins as u32 - 1);
                    match bin > 0 && value < edge(bin) {
                        true => bin as usize - 1,
                        false => bin as usize + usize::from(bin + 1 < bins as u32 && value >= edge(bin + 1)),
                    }
                })
            }
        }
    };
}
floats!(Singles, f32);
floats!(Doubles, f64);

/// By hand, since bytemuck's derive would have every user build a second parser of Rust.
macro_rules! plain_data {
    ($($name:ident)*) => {$(
        // SAFETY: it holds only numbers.
        unsafe impl Zeroable for $name {}
        // SAFETY: they are of one type and laid out as in C, so there is no padding.
        unsafe impl Pod for $name {}
    )*};
}
plain_data!(Integers Singles Doubles);

/// The bytes of the struct for this format, or what is wrong with the range.
pub(super) fn encode(format: Format, bounds: [Bound<u64>; 2], bins: usize) -> Result<Vec<u8>, &'static str> {
    Ok(match (format.is_float(), format.bytes) {
        (false, _) => bytemuck::bytes_of(&Integers::new(format, bounds, bins)?).into(),
        (true, 4) => bytemuck::bytes_of(&Singles::new(bounds, bins)?).into(),
        (true, _) => bytemuck::bytes_of(&Doubles::new(bounds, bins)?).into(),
    })
}
