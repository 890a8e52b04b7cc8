use weftline::algorithms::*;
use weftline::prelude::*;

use crate::support::*;

/// The least and the greatest value, each with its position, from both kinds of function.
fn extremes<T: Number, C: Count>((runtime, queue): &(Runtime, Queue), values: &[T]) -> Result<[(T, C); 2]> {
    let (from, plain) = (runtime.buffer_from(values)?, runtime.buffer_from(&noise(2))?);
    let (found, positions) = (runtime.buffer_from(&noise(2))?, runtime.buffer_from(&noise(2))?);
    minimum(queue, &from, plain.slice(..1))?;
    maximum(queue, &from, plain.slice(1..))?;
    minimum_with_position(queue, &from, found.slice(..1), positions.slice(..1))?;
    maximum_with_position(queue, &from, found.slice(1..), positions.slice(1..))?;
    let (found, positions) = (found.to_vec()?, positions.to_vec()?);
    assert_eq!(plain.to_vec()?, found);
    Ok([(found[0], positions[0]), (found[1], positions[1])])
}

#[test]
fn integers_give_what_iterators_do() -> Result<()> {
    fn check<T: Exact>(started: &(Runtime, Queue), lengths: impl Iterator<Item = usize>) -> Result<()> {
        for len in lengths {
            // The extremes come several times, and the first must be found.
            let (values, total) = (drawn_from(&noise::<T>(len / 4 + 1), len), started.0.buffer_from(&[T::ONE])?);
            sum(&started.1, &started.0.buffer_from(&values)?, &total)?;
            assert_eq!(total.to_vec()?, [T::wrapped(values.iter().map(|value| value.wide()).sum())]);
            let expected =
                [values.iter().copied().min().unwrap_or(T::MAX), values.iter().copied().max().unwrap_or(T::MIN)];
            let position = |wanted| values.iter().position(|value| *value == wanted).map_or(u32::MAX, |at| at as u32);
            assert_eq!(extremes(started, &values)?, expected.map(|value| (value, position(value))), "{len}");
        }
        Ok(())
    }
    let started = start();
    check::<i32>(&started, around(&[2, 32, 256, 1024, 4096]).chain([300_001]))?;
    for_each_integer!(check(&started, [777].into_iter()))
}

#[test]
fn extremes_of_floats_pass_over_nans() -> Result<()> {
    let (started, nan, infinity) = (start(), f32::NAN, f32::INFINITY);
    assert_eq!(extremes(&started, &[nan, 2.0, -1.0, -nan, 2.0, -1.0])?, [(-1.0, 2i64), (2.0, 1)]);
    assert_eq!(extremes(&started, &[nan, infinity])?, [(infinity, 1i64), (infinity, 1)]);
    assert_eq!(extremes(&started, &[nan, nan])?, [(infinity, i64::MAX), (-infinity, i64::MAX)]);
    assert_eq!(extremes(&started, &[1.5, -1e300, f64::NAN])?, [(-1e300, 1usize), (1.5, 0)]);
    Ok(())
}

#[test]
fn a_sum_of_floats_is_close_to_exact_and_has_the_hosts_bits() -> Result<()> {
    let (runtime, queue) = start();
    let values: Vec<f32> = (0..1_000_003).map(|at| 1.0 / (1 + at % 1013) as f32).collect();
    let (from, sums) = (runtime.buffer_from(&values)?, runtime.zeros(2)?);
    sum(&queue, &from, sums.slice(..1))?;
    sum(&runtime.device("host")?.new_queue(), &from, sums.slice(1..))?;
    let (sums, exact) = (sums.to_vec()?, values.iter().copied().map(f64::from).sum::<f64>());
    assert!(sums[0] == sums[1] && (f64::from(sums[0]) / exact - 1.0).abs() < 1e-6, "{sums:?}");
    Ok(())
}
