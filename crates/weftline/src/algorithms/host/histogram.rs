//! Histograms: each thread counts a part of the values in bins of its own.

use bytemuck::{Pod, pod_read_unaligned};
use rayon::prelude::*;

use super::{Bits, GRAIN, for_size, typed, typed_mut};
use crate::algorithms::binning::{Doubles, Integers, Singles};
use crate::algorithms::format::Format;

/// The bins, in either width.
enum Counts<'a> {
    Narrow(&'a mut [u32]),
    Wide(&'a mut [u64]),
}

impl Counts<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Narrow(counts) => counts.len(),
            Self::Wide(counts) => counts.len(),
        }
    }

    #[inline]
    fn add(&mut self, bin: usize, more: u64) {
        match self {
            Self::Narrow(counts) => counts[bin] += more as u32,
            Self::Wide(counts) => counts[bin] += more,
        }
    }
}

/// Adds to `counts`, whose elements have `count_bytes`. `binning` is from [`encode`](crate::algorithms::binning::encode).
pub fn histogram<T>(format: Format, from: &[u8], binning: &[u8], counts: &mut [u8], count_bytes: usize) {
    let mut counts = if count_bytes == 4 { Counts::Narrow(typed_mut(counts)) } else { Counts::Wide(typed_mut(counts)) };
    let bins = counts.len();
    match (format.is_float(), format.bytes) {
        (true, 4) => {
            let binning: Singles = pod_read_unaligned(binning);
            count(typed(from), &mut counts, |value| binning.bin_of(value, bins));
        }
        (true, _) => {
            let binning: Doubles = pod_read_unaligned(binning);
            count(typed(from), &mut counts, |value| binning.bin_of(value, bins));
        }
        (false, 1) => count_bytes_by_value(from, pod_read_unaligned(binning), &mut counts),
        (false, _) => for_size!(T, count_integers)(from, pod_read_unaligned(binning), &mut counts),
    }
}

/// Bytes have so few values that each is binned only once.
#[inline]
fn count_bytes_by_value(from: &[u8], binning: Integers, counts: &mut Counts<'_>) {
    let mut by_value = [0; 256];
    count(from, &mut Counts::Wide(&mut by_value), |value| Some(value.into()));
    for (value, more) in (0..).zip(by_value) {
        binning.bin_of(value, u8::MAX.into()).into_iter().for_each(|bin| counts.add(bin, more));
    }
}

fn count_integers<T: Bits>(from: &[u8], binning: Integers, counts: &mut Counts<'_>) {
    let all_bits = Format::unsigned(size_of::<T>()).all_bits();
    count(typed(from), counts, |value: T| binning.bin_of(value.into(), all_bits));
}

fn count<T: Pod + Sync>(from: &[T], counts: &mut Counts<'_>, bin_of: impl Fn(T) -> Option<usize> + Sync) {
    let count_into = |values: &[T], counts: &mut Counts<'_>| {
        values.iter().filter_map(|value| bin_of(*value)).for_each(|bin| counts.add(bin, 1));
    };
    // A thread's bins are never larger than its part of the values.
    let bins = counts.len();
    let part =
        from.len().div_ceil(rayon::current_num_threads()).max(GRAIN).max(bins * size_of::<u64>() / size_of::<T>());
    if from.len() <= part {
        return count_into(from, counts);
    }
    let count_apart = |values: &[T]| {
        let mut own = vec![0; bins];
        count_into(values, &mut Counts::Wide(&mut own));
        own
    };
    for own in from.par_chunks(part).map(count_apart).collect::<Vec<_>>() {
        own.into_iter().enumerate().for_each(|(bin, more)| counts.add(bin, more));
    }
}
