//! Sorting by rank: a key's bits, changed so that their order as an unsigned integer is the key's.

use rayon::prelude::*;

use super::{Bits, GRAIN, copy_element, for_size, typed_mut};
use crate::algorithms::format::Format;

/// A key's rank above its position. No two are equal, so any sort of them is stable.
pub type Pair = u128;

#[inline]
fn rank_of(format: Format, bits: u64) -> u64 {
    let is_reversed = format.is_float() && bits & format.sign_bit() != 0;
    bits ^ if is_reversed { format.all_bits() } else { format.sign_bit() }
}

#[inline]
fn key_of(format: Format, rank: u64) -> u64 {
    let is_reversed = format.is_float() && rank & format.sign_bit() == 0;
    rank ^ if is_reversed { format.all_bits() } else { format.sign_bit() }
}

pub fn sort<K>(format: Format, keys: &mut [u8]) {
    for_size!(K, sort_as)(format, keys);
}

/// Equal keys have the same bits, so nothing can tell that this sort is unstable.
fn sort_as<K: Bits>(format: Format, keys: &mut [u8]) {
    let keys = typed_mut::<K>(keys);
    change_all(keys, |bits| rank_of(format, bits));
    keys.par_sort_unstable();
    change_all(keys, |rank| key_of(format, rank));
}

fn change_all<K: Bits>(keys: &mut [K], change: impl Fn(u64) -> u64 + Sync) {
    let change_each = |keys: &mut [K]| keys.iter_mut().for_each(|key| *key = K::truncating(change((*key).into())));
    keys.par_chunks_mut(GRAIN).for_each(change_each);
}

/// `pairs` has room for a [`Pair`] for each key, and `spare` for the values.
pub fn sort_by_key<K>(format: Format, keys: &mut [u8], values: &mut [u8], pairs: &mut [u8], spare: &mut [u8]) {
    let pairs = typed_mut::<Pair>(pairs);
    let Some(size) = values.len().checked_div(pairs.len()) else { return };
    for_size!(K, sort_pairs)(format, keys, pairs);
    spare
        .par_chunks_mut(GRAIN * size)
        .zip(values.par_chunks(GRAIN * size))
        .for_each(|(to, from)| to.copy_from_slice(from));
    values.par_chunks_mut(GRAIN * size).zip(pairs.par_chunks(GRAIN)).for_each(|(values, pairs)| {
        for (value, pair) in values.chunks_exact_mut(size).zip(pairs) {
            copy_element(&spare[*pair as u64 as usize * size..], value);
        }
    });
}

fn sort_pairs<K: Bits>(format: Format, keys: &mut [u8], pairs: &mut [Pair]) {
    let keys = typed_mut::<K>(keys);
    pairs.par_iter_mut().zip(&*keys).enumerate().with_min_len(GRAIN).for_each(|(position, (pair, key))| {
        *pair = Pair::from(rank_of(format, (*key).into())) << 64 | position as Pair;
    });
    pairs.par_sort_unstable();
    let write_key = |(key, pair): (&mut K, &Pair)| *key = K::truncating(key_of(format, (pair >> 64) as u64));
    keys.par_iter_mut().zip(&*pairs).with_min_len(GRAIN).for_each(write_key);
}
