//! Prefix sums, in the order of additions of `device/scan.h`, `group.h` and `tree.h`.

use rayon::prelude::*;

use super::{GRAIN, typed, typed_mut};
use crate::algorithms::sources::GROUP_ITEMS;
use crate::algorithms::tree::FAN_OUT;
use crate::kernels::Number;

const LANES: usize = 32;

pub fn scan<T: Number>(run: usize, from: &[u8], to: &mut [u8], is_inclusive: bool) {
    let (from, to, tile) = (typed::<T>(from), typed_mut::<T>(to), GROUP_ITEMS * run);
    let tiles = || from.par_chunks(tile).with_min_len(GRAIN / tile);
    let tree = tree_of(tiles().map(|tile| scan_runs(tile, run).1).collect());
    tiles().zip(to.par_chunks_mut(tile)).enumerate().for_each(|(index, (from, to))| {
        let before_tile = sum_before(&tree, index);
        for ((from, to), before_run) in from.chunks(run).zip(to.chunks_mut(run)).zip(scan_runs(from, run).0) {
            let (base, mut before) = (T::plus(before_tile, before_run), T::ZERO);
            for (from, to) in from.iter().zip(to) {
                let through = T::plus(before, *from);
                *to = T::plus(base, if is_inclusive { through } else { before });
                before = through;
            }
        }
    });
}

/// The sum before each run of a tile, and the tile's total.
fn scan_runs<T: Number>(tile: &[T], run: usize) -> ([T; GROUP_ITEMS], T) {
    let (mut sums, mut total) = ([T::ZERO; GROUP_ITEMS], T::ZERO);
    for (sum, run) in sums.iter_mut().zip(tile.chunks(run)) {
        *sum = run.iter().fold(T::ZERO, |sum, value| T::plus(sum, *value));
    }
    for warp in sums.chunks_mut(LANES).take(tile.len().div_ceil(run * LANES)) {
        let through = scan_warp(warp);
        warp[0] = total;
        warp[1..].iter_mut().zip(through).for_each(|(before, in_warp)| *before = T::plus(total, in_warp));
        total = T::plus(total, through[LANES - 1]);
    }
    (sums, total)
}

/// The inclusive sums of up to 32 values, padded with zeros.
fn scan_warp<T: Number>(values: &[T]) -> [T; LANES] {
    let mut sums = [T::ZERO; LANES];
    sums[..values.len()].copy_from_slice(values);
    for distance in [1, 2, 4, 8, 16] {
        let lower = sums;
        sums[distance..].iter_mut().zip(lower).for_each(|(sum, lower)| *sum = T::plus(*sum, lower));
    }
    sums
}

/// The levels, the lowest first.
fn tree_of<T: Number>(totals: Vec<T>) -> Vec<Vec<T>> {
    let above = |level: &Vec<T>| Some(level.chunks_exact(FAN_OUT).map(|nodes| scan_warp(nodes)[LANES - 1]).collect());
    std::iter::successors(Some(totals), above).take_while(|level| !level.is_empty()).collect()
}

fn sum_before<T: Number>(tree: &[Vec<T>], tile: usize) -> T {
    tree.iter().enumerate().rev().fold(T::ZERO, |sum, (height, level)| {
        let index = tile / FAN_OUT.pow(height as u32);
        T::plus(sum, scan_warp(&level[index - index % FAN_OUT..index])[LANES - 1])
    })
}
