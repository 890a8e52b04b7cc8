use std::ops::Bound::{Excluded, Included};
use std::ops::RangeBounds;

use weftline::algorithms::{Count, histogram};
use weftline::kernels::Number;
use weftline::{Queue, Result, Runtime};

use crate::support::*;

fn counted<T: Number, C: Count + Exact>(
    (runtime, queue): &(Runtime, Queue),
    values: &[T],
    range: impl RangeBounds<T>,
    bins: usize,
) -> Result<Vec<C>> {
    let counts = runtime.buffer_from(&noise(bins))?;
    histogram(queue, &runtime.buffer_from(values)?, range, &counts)?;
    counts.to_vec()
}

fn by_division<T: Exact>(values: &[T], [first, last]: [T; 2], bins: usize) -> Vec<u32> {
    let mut counts = vec![0; bins];
    for value in values.iter().filter(|value| (first..=last).contains(*value)) {
        counts[((value.wide() - first.wide()) * bins as i128 / (last.wide() - first.wide() + 1)) as usize] += 1;
    }
    counts
}

#[test]
fn every_value_is_counted_once_at_any_length() -> Result<()> {
    fn check<T: Exact>(started: &(Runtime, Queue)) -> Result<()> {
        let borders = [16, 32, 4096, 16_384, 1 << 18].map(|bytes| bytes / size_of::<T>());
        for values in around(&borders).map(noise::<T>).chain([vec![T::RANGE[1]; 70_000]]) {
            assert_same(&counted::<T, u32>(started, &values, .., 256)?, &by_division(&values, T::RANGE, 256));
        }
        Ok(())
    }
    let started = start();
    for_each_integer!(check(&started): u8 i16 u32 i64)
}

#[test]
fn integers_on_both_sides_of_every_edge_fall_as_division_says() -> Result<()> {
    fn check<T: Exact>(started: &(Runtime, Queue)) -> Result<()> {
        let [min, max] = T::RANGE.map(T::wide);
        for [first, last] in [[min, max], [min + 1, max - 2], [min / 3, max / 7], [5, 104], [max, max]] {
            // Past 256 bins a group keeps fewer counters for each, and past 8,192 none.
            for bins in [1, 7, 257, 8192, 8193] {
                let edges = (0..=bins).step_by(bins / 100 + 1).chain([bins]);
                let edges = edges.map(|bin| first + bin as i128 * (last - first + 1) / bins as i128);
                let values: Vec<T> = edges.flat_map(|edge| [edge - 1, edge, edge + 1]).map(T::wrapped).collect();
                let range = [first, last].map(T::wrapped);
                let counts = counted::<T, u32>(started, &values, range[0]..=range[1], bins)?;
                assert_same(&counts, &by_division(&values, range, bins));
            }
        }
        Ok(())
    }
    let started = start();
    for_each_integer!(check(&started))
}

#[test]
fn each_end_of_a_range_may_be_open_or_closed() -> Result<()> {
    let (started, values) = (start(), [-2, -1, 0, 1, 1, 2, i32::MIN, i32::MAX]);
    assert_eq!(counted::<_, u64>(&started, &values, -2..2, 2)?, [2, 3]);
    assert_eq!(counted::<_, i64>(&started, &values, (Excluded(-2), Included(2)), 2)?, [2, 3]);
    assert_eq!(counted::<_, i32>(&started, &values, 0.., 2)?, [4, 1]);
    assert_eq!(counted::<_, usize>(&started, &values, ..0, 2)?, [1, 2]);
    let values = [-0.0, 0.0, 0.5, 1.0, 1.0, f32::NAN, f32::INFINITY, -1e-30];
    assert_eq!(counted::<_, u32>(&started, &values, 0.0..1.0, 2)?, [2, 1]);
    assert_eq!(counted::<_, u32>(&started, &values, 0.0..=1.0, 2)?, [2, 3]);
    assert_eq!(counted::<_, u32>(&started, &values, (Excluded(0.5), Included(1.0)), 1)?, [2]);
    Ok(())
}

#[test]
fn floats_fall_between_their_edges() -> Result<()> {
    let started = start();
    macro_rules! check {
        ($float:ident) => {
            for (start, end, bins) in [(0.0, 490.0, 10), (-0.3, 0.7, 1000), (1e3, 1.01e3, 9000), (-1e30, 3e29, 77)] {
                let edges: Vec<$float> =
                    (0..bins).map(|bin| start + bin as $float * ((end - start) / bins as $float)).collect();
                let beside = edges.iter().chain([&end]).flat_map(|edge| [edge.next_down(), *edge, edge.next_up()]);
                let (values, mut expected) = (beside.chain(noise(5000)).collect::<Vec<_>>(), vec![0; bins]);
                for value in values.iter().filter(|value| (start..end).contains(*value)) {
                    expected[edges.partition_point(|edge| edge <= value) - 1] += 1;
                }
                assert_same(&counted::<_, u64>(&started, &values, start..end, bins)?, &expected);
            }
        };
    }
    check!(f32);
    check!(f64);
    Ok(())
}
