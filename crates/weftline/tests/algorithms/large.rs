//! More than 2³² elements, so that neither an index nor a count fits in 32 bits.

use rayon::prelude::*;
use weftline::algorithms::*;
use weftline::kernels::Number;
use weftline::{Buffer, Result, Runtime};

use crate::support::*;

const LEN: usize = (1 << 32) + (1 << 27) + 5;

/// Bytes that are zero except at every `GAP`th position, so that even the count of one value passes 2³².
const GAP: usize = 101;

fn value_at(at: usize) -> u8 {
    if at.is_multiple_of(GAP) { 1 + (at / GAP % 255) as u8 } else { 0 }
}

/// How many of the values are `value`.
fn count_of(value: usize) -> usize {
    let marks = LEN.div_ceil(GAP);
    if value == 0 { LEN - marks } else { (marks + 255 - value) / 255 }
}

fn made<T: Number>(runtime: &Runtime, len: usize, value: impl Fn(usize) -> T + Sync) -> Result<Buffer<T>> {
    let mut buffer = runtime.zeros(len)?;
    buffer.host_discard_write(..)?.par_iter_mut().enumerate().for_each(|(at, slot)| *slot = value(at));
    Ok(buffer)
}

fn first_wrong<T: Number>(values: &[T], is_right: impl Fn(usize, T) -> bool + Sync) -> Option<usize> {
    values.par_iter().enumerate().position_first(|(at, value)| !is_right(at, *value))
}

#[test]
#[ignore = "needs 32 GiB"]
fn bytes_are_counted_scanned_compacted_and_sorted() -> Result<()> {
    let (runtime, queue) = start();
    let (values, out) = (made(&runtime, LEN, value_at)?, runtime.zeros::<u8>(LEN)?);
    let (bins, count) = (runtime.zeros::<usize>(256)?, runtime.zeros::<usize>(1)?);
    histogram(&queue, &values, .., &bins)?;
    assert!(count_of(0) > 1 << 32);
    assert_eq!(bins.to_vec()?, (0..256).map(count_of).collect::<Vec<_>>());

    inclusive_scan(&queue, &values, &out)?;
    let sums = out.host_read(..)?;
    let is_sum = |at: usize, sum| sum == at.checked_sub(1).map_or(0, |at| sums[at]).wrapping_add(value_at(at));
    assert_eq!(first_wrong(&sums, is_sum), None);
    drop(sums);

    let extreme = runtime.zeros(1)?;
    queue.fill(out.discard_write(..), 1)?;
    queue.fill(out.discard_write(LEN - 2..), 2)?;
    maximum_with_position(&queue, &out, &extreme, &count)?;
    assert_eq!((extreme.to_vec()?, count.to_vec()?), (vec![2], vec![LEN - 2]));
    sum(&queue, &out, &extreme)?;
    assert_eq!(extreme.to_vec()?, [(LEN + 2) as u8]);

    let flags = runtime.zeros::<u8>(LEN)?;
    queue.fill(flags.discard_write(3..), 1)?;
    compact(&queue, &values, &flags, &out, &count)?;
    assert_eq!(count.to_vec()?, [LEN - 3]);
    assert_eq!(first_wrong(&out.host_read(..LEN - 3)?, |at, value| value == value_at(at + 3)), None);

    sort(&queue, &values)?;
    let (sorted, mut start) = (values.host_read(..)?, 0);
    for value in 0..256 {
        assert_eq!(first_wrong(&sorted[start..][..count_of(value)], |_, got| usize::from(got) == value), None);
        start += count_of(value);
    }
    Ok(())
}

#[test]
#[ignore = "needs 32 GiB"]
fn pairs_of_over_4_gib_are_sorted() -> Result<()> {
    let (runtime, queue) = start();
    let (len, key_at) = ((1 << 29) + 12_345, |at: usize| (at as u32 / 2).wrapping_mul(0x9e37_79b9));
    let (keys, positions) = (made(&runtime, len, key_at)?, made(&runtime, len, |at| at)?);
    sort_by_key(&queue, &keys, &positions)?;
    let (keys, positions) = (keys.host_read(..)?, positions.host_read(..)?);
    // Distinct pairs, in order, each of which was given: so they are all of them.
    let follows = |at: usize| at == 0 || (keys[at - 1], positions[at - 1]) < (keys[at], positions[at]);
    assert_eq!(first_wrong(&keys, |at, key| positions[at] < len && key == key_at(positions[at]) && follows(at)), None);
    Ok(())
}
