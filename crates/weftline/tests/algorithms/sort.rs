use std::cmp::Ordering;
use std::fmt::Debug;

use weftline::algorithms::{sort, sort_by_key};
use weftline::kernels::Number;
use weftline::{Element, Result};

use crate::support::*;

/// A warp, a group, and every size of tile.
const BORDERS: [usize; 9] = [2, 32, 256, 1536, 3072, 4096, 6144, 8192, 16_384];

fn check_keys<K: Number + Debug>(sets: impl Iterator<Item = Vec<K>>, order: fn(&K, &K) -> Ordering) -> Result<()> {
    let (runtime, queue) = start();
    for mut keys in sets {
        let buffer = runtime.buffer_from(&keys)?;
        sort(&queue, &buffer)?;
        keys.sort_by(order);
        assert_same(&buffer.to_vec()?, &keys);
    }
    Ok(())
}

#[test]
fn integers_are_sorted_at_every_border() -> Result<()> {
    fn check<K: Exact>() -> Result<()> {
        // The largest key is also what pads a tile.
        let extremes = [K::RANGE[0], K::RANGE[1], K::wrapped(0), K::wrapped(1), K::wrapped(-1)];
        let lengths = around(&BORDERS).filter(|len| K::RANGE[0].wide() == 0 || len % 3 == 1);
        check_keys(lengths.map(noise).chain([drawn_from(&extremes, 9001)]), K::cmp)
    }
    for_each_integer!(check())
}

#[test]
fn floats_are_in_the_order_of_total_cmp() -> Result<()> {
    macro_rules! check {
        ($float:ident) => {{
            let last = $float::from_bits(!0 >> 1);
            let special = [0.0, $float::from_bits(1), 1.0, $float::MAX, $float::INFINITY, $float::NAN, last];
            let special = [special, special.map(|value| -value)].concat();
            check_keys([noise(1), noise(20_001), drawn_from(&special, 9001)].into_iter(), $float::total_cmp)
        }};
    }
    check!(f32)?;
    check!(f64)
}

#[test]
fn keys_that_are_equal_or_in_order_already_are_sorted() -> Result<()> {
    let rising = || (0..30_000u32).map(|key| key * 70_001);
    check_keys(
        [vec![7; 30_000], vec![u32::MAX; 30_000], rising().collect(), rising().rev().collect()].into_iter(),
        u32::cmp,
    )
}

fn check_pairs<K: Number + Debug, V: Element + Debug>(lengths: &[usize], order: fn(&K, &K) -> Ordering) -> Result<()> {
    let (runtime, queue) = start();
    for &len in lengths {
        // Each key comes many times, so only a stable sort gives these values.
        let (keys, values) = (drawn_from(&noise::<K>(len / 20 + 1), len), noise::<V>(len));
        let buffers = (runtime.buffer_from(&keys)?, runtime.buffer_from(&values)?);
        sort_by_key(&queue, &buffers.0, &buffers.1)?;
        let mut pairs: Vec<(K, V)> = keys.into_iter().zip(values).collect();
        pairs.sort_by(|a, b| order(&a.0, &b.0));
        let (keys, values): (Vec<K>, Vec<V>) = pairs.into_iter().unzip();
        assert_same(&buffers.0.to_vec()?, &keys);
        assert_same(&buffers.1.to_vec()?, &values);
    }
    Ok(())
}

#[test]
fn values_follow_their_keys_stably() -> Result<()> {
    check_pairs::<i32, u32>(&around(&BORDERS).chain([70_001]).collect::<Vec<_>>(), i32::cmp)
}

#[test]
fn values_may_be_of_any_size() -> Result<()> {
    let lengths = [0, 1, 1537, 9001];
    check_pairs::<u8, f64>(&lengths, u8::cmp)?;
    check_pairs::<f64, [u8; 3]>(&lengths, f64::total_cmp)?;
    check_pairs::<i16, [u128; 2]>(&lengths, i16::cmp)?;
    check_pairs::<f32, [u16; 5]>(&lengths, f32::total_cmp)
}

#[test]
fn chunks_of_several_tiles_are_sorted() -> Result<()> {
    let (runtime, queue) = start();
    // Only device code has chunks, and one of a CPU is slow: it has the fewest keys that need two tiles to a chunk.
    let len = match queue.device() {
        device if matches!(device.selector(), "host" | "sim:0") => 300_000,
        device if device.is_cpu() => 4098 * 1536 + 1,
        _ => 40_000_001,
    };
    let keys = noise::<u8>(len);
    let buffers = (runtime.buffer_from(&keys)?, runtime.buffer_from(&(0..len).collect::<Vec<_>>())?);
    sort_by_key(&queue, &buffers.0, &buffers.1)?;
    let mut by_key = vec![Vec::new(); 256];
    keys.iter().enumerate().for_each(|(at, key)| by_key[usize::from(*key)].push(at));
    assert_same(&buffers.1.to_vec()?, &by_key.concat());
    assert!(buffers.0.to_vec()?.is_sorted());
    Ok(())
}
