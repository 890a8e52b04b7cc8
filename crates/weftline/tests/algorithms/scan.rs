use weftline::algorithms::{exclusive_scan, inclusive_scan};
use weftline::kernels::Number;
use weftline::{Queue, Result, Runtime};

use crate::support::*;

/// A run, a warp's runs, a tile, and one and two nodes above the tiles.
fn lengths<T>() -> impl Iterator<Item = usize> {
    let run = if size_of::<T>() <= 4 { 27 } else { 13 };
    let borders = [2, run, 256, 32 * run, 256 * run, 2 * 256 * run, 32 * 256 * run];
    around(&borders).chain([65 * 256 * run + 5]).collect::<Vec<_>>().into_iter()
}

fn scans<T: Number>(runtime: &Runtime, queue: &Queue, values: &[T]) -> Result<[Vec<T>; 2]> {
    let (from, to) = (runtime.buffer_from(values)?, runtime.buffer_from(&noise(values.len()))?);
    inclusive_scan(queue, &from, &to)?;
    let inclusive = to.to_vec()?;
    exclusive_scan(queue, &from, &to)?;
    Ok([inclusive, to.to_vec()?])
}

#[test]
fn integers_wrap_as_a_loop_does() -> Result<()> {
    fn check<T: Exact>(runtime: &Runtime, queue: &Queue) -> Result<()> {
        // Both signs share their code, so one has all the lengths.
        for len in lengths::<T>().filter(|len| T::RANGE[0].wide() == 0 || *len < 8000) {
            let (values, mut sums) = (noise::<T>(len), vec![T::zeroed(); len + 1]);
            (0..len).for_each(|at| sums[at + 1] = T::wrapped(sums[at].wide() + values[at].wide()));
            let [inclusive, exclusive] = scans(runtime, queue, &values)?;
            assert_same(&inclusive, &sums[1..]);
            assert_same(&exclusive, &sums[..len]);
        }
        Ok(())
    }
    let (runtime, queue) = start();
    for_each_integer!(check(&runtime, &queue))
}

/// Both signs and many magnitudes, so that any other order of additions gives other bits.
fn rough(len: usize) -> Vec<f64> {
    noise::<i32>(len).into_iter().map(|bits| f64::from(bits) / f64::from(3 << (bits & 15)).powi(2)).collect()
}

#[test]
fn floats_are_close_to_exact_and_have_the_hosts_bits() -> Result<()> {
    fn check<T: Number + Into<f64> + std::fmt::Debug>(narrow: fn(f64) -> T, epsilon: f64) -> Result<()> {
        let (runtime, queue) = start();
        let host = runtime.device("host")?.new_queue();
        let values: Vec<T> = rough(lengths::<T>().max().unwrap()).into_iter().map(narrow).collect();
        let whole = scans(&runtime, &host, &values)?;
        // Kahan's sum is exact enough to judge even `f64` by.
        let (mut sum, mut lost, mut magnitude) = (0.0, 0.0, 0.0);
        for (at, value) in values.iter().map(|value| (*value).into()).enumerate() {
            assert!((whole[1][at].into() - sum).abs() <= 8.0 * epsilon * magnitude, "before {at}");
            let next: f64 = sum + (value - lost);
            (sum, lost, magnitude) = (next, (next - sum) - (value - lost), magnitude + f64::abs(value));
            assert!((whole[0][at].into() - sum).abs() <= 8.0 * epsilon * magnitude, "through {at}");
        }
        for len in lengths::<T>() {
            let part = scans(&runtime, &queue, &values[..len])?;
            part.iter().zip(&whole).for_each(|(part, whole)| assert_same(part, &whole[..len]));
        }
        Ok(())
    }
    check(|value| value as f32, f32::EPSILON.into())?;
    check(|value| value, f64::EPSILON)
}

#[test]
fn a_tree_of_three_levels_has_the_hosts_bits() -> Result<()> {
    let (runtime, queue) = start();
    let values = rough(100_003).repeat(36);
    assert!(values.len() > (32 * 32 + 33) * 256 * 13);
    let (from, to) = (runtime.buffer_from(&values)?, runtime.zeros(values.len())?);
    inclusive_scan(&runtime.device("host")?.new_queue(), &from, &to)?;
    let on_host = to.to_vec()?;
    let magnitude: f64 = values.iter().map(|value| value.abs()).sum();
    assert!((on_host[values.len() - 1] - values.iter().sum::<f64>()).abs() < 1e-12 * magnitude);
    inclusive_scan(&queue, &from, &to)?;
    assert_same(&to.to_vec()?, &on_host);
    Ok(())
}

#[test]
fn an_infinity_or_a_nan_touches_nothing_before_it() -> Result<()> {
    let (runtime, queue) = start();
    let mut values = vec![1.0f32; 20_000];
    (values[0], values[7000], values[15_000]) = (-0.0, f32::INFINITY, f32::NAN);
    let [inclusive, exclusive] = scans(&runtime, &queue, &values)?;
    assert_same(&inclusive[..7000], &(0..7000).map(|at| at as f32).collect::<Vec<_>>());
    assert_same(&exclusive[1..7001], &inclusive[..7000]);
    assert!(inclusive[7000..15_000].iter().chain(&exclusive[7001..15_001]).all(|sum| *sum == f32::INFINITY));
    assert!(inclusive[15_000..].iter().chain(&exclusive[15_001..]).all(|sum| sum.is_nan()));
    Ok(())
}
