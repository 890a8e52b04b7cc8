use std::fmt::Debug;

use weftline::algorithms::{Count, compact};
use weftline::kernels::Number;
use weftline::{Element, Result};

use crate::support::*;

const TILE: usize = 256 * 27;

fn check<T: Element + Debug, F: Number + PartialEq, C: Count + Exact>(
    sets: impl Iterator<Item = Vec<F>>,
) -> Result<()> {
    let (runtime, queue) = start();
    for flags in sets {
        let (values, mut expected) = (noise::<T>(flags.len()), noise::<T>(flags.len() + 1)[1..].to_vec());
        let (to, count) = (runtime.buffer_from(&expected)?, runtime.buffer_from(&[C::wrapped(-1)])?);
        compact(&queue, &runtime.buffer_from(&values)?, &runtime.buffer_from(&flags)?, &to, &count)?;
        let chosen: Vec<T> =
            values.iter().zip(&flags).filter(|(_, flag)| **flag != F::zeroed()).map(|(value, _)| *value).collect();
        expected[..chosen.len()].copy_from_slice(&chosen);
        assert_eq!(count.to_vec()?[0].wide(), chosen.len() as i128);
        assert_same(&to.to_vec()?, &expected);
    }
    Ok(())
}

#[test]
fn the_chosen_come_first_and_the_rest_is_kept() -> Result<()> {
    let lengths = around(&[2, 27, 64, 256, 32 * 27, 2048, TILE, 1 << 15, 32 * TILE]).chain([65 * TILE + 5]);
    check::<f32, u8, u32>(lengths.map(|len| drawn_from(&[0, 0, 1, 128], len)))
}

#[test]
fn all_none_or_few_may_be_chosen() -> Result<()> {
    let only = |chosen: usize| (0..3 * TILE).map(|at| u8::from(at == chosen)).collect();
    check::<f32, u8, u32>([vec![0; 3 * TILE], vec![1; 3 * TILE], only(0), only(TILE), only(3 * TILE - 1)].into_iter())
}

#[test]
fn elements_flags_and_counts_may_be_of_any_size() -> Result<()> {
    let lengths = || [0, 5, 33 * TILE + 1].into_iter();
    check::<[u8; 3], i64, usize>(lengths().map(|len| drawn_from(&[0, 0, i64::MIN, 1 << 32], len)))?;
    check::<[f64; 2], u16, i32>(lengths().map(|len| drawn_from(&[0, 256], len)))?;
    check::<u16, f32, i64>(lengths().map(|len| drawn_from(&[0.0, -0.0, f32::NAN, -1e-45], len)))
}
