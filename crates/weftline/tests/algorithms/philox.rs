use weftline::algorithms::{Philox, philox4x32, philox4x64};
use weftline::prelude::*;

use crate::support::*;

/// The known answers that are published with Random123: counter, key and result.
const NARROW: [([u32; 4], [u32; 2], [u32; 4]); 3] = [
    ([0; 4], [0; 2], [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
    ([!0; 4], [!0; 2], [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]),
    (
        [0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344],
        [0xa4093822, 0x299f31d0],
        [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1],
    ),
];
const WIDE: [([u64; 4], [u64; 2], [u64; 4]); 3] = [
    ([0; 4], [0; 2], [0x16554d9eca36314c, 0xdb20fe9d672d0fdc, 0xd7e772cee186176b, 0x7e68b68aec7ba23b]),
    ([!0; 4], [!0; 2], [0x87b092c3013fe90b, 0x438c3c67be8d0224, 0x9cc7d7c69cd777b6, 0xa09caebf594f0ba0]),
    (
        [0x243f6a8885a308d3, 0x13198a2e03707344, 0xa4093822299f31d0, 0x082efa98ec4e6c89],
        [0x452821e638d01377, 0xbe5466cf34e90c6c],
        [0xa528f45403e61d95, 0x38c72dbd566e9788, 0xa5a1610e72fd18b5, 0x57bd43b5e52b7fe6],
    ),
];

#[test]
fn kernels_give_the_published_answers() -> Result<()> {
    #[kernel]
    fn narrow(key: &[u32; 2], words: &mut [u32; 4]) {
        *words = philox4x32(*words, *key);
    }
    #[kernel]
    fn wide(key: &[u64; 2], words: &mut [u64; 4]) {
        *words = philox4x64(*words, *key);
    }
    let (runtime, queue) = start();
    let words = runtime.buffer_from(&NARROW.map(|known| known.0))?;
    queue.run(narrow(&runtime.buffer_from(&NARROW.map(|known| known.1))?, &words))?;
    assert_eq!(words.to_vec()?, NARROW.map(|known| known.2));
    let words = runtime.buffer_from(&WIDE.map(|known| known.0))?;
    queue.run(wide(&runtime.buffer_from(&WIDE.map(|known| known.1))?, &words))?;
    assert_eq!(words.to_vec()?, WIDE.map(|known| known.2));
    Ok(())
}

#[test]
fn a_stream_is_the_blocks_of_its_counter_in_turn() -> Result<()> {
    #[kernel]
    fn draw(at: At<1>, seed: u64, out: &mut [u64; 4]) {
        let mut random = Philox::new(seed, (7 << 32) + at[0] as u64);
        let (first, second) = (random.next_u32() as u64, random.next_u64());
        *out = [first, second, random.next_f64().to_bits(), random.next_f32().to_bits() as u64];
    }
    let (runtime, queue) = start();
    let out = runtime.zeros(100)?;
    queue.run(draw((5 << 32) + 6, &out))?;
    for (stream, got) in (0..).zip(out.to_vec()?) {
        let [[a, b, c, d], [e, f, ..]] = [0, 1].map(|block| philox4x32([block, 0, stream, 7], [6, 5]).map(u64::from));
        let (double, single) = (((e << 32 | d) >> 11) as f64 / (1u64 << 53) as f64, (f >> 8) as f32 / (1 << 24) as f32);
        assert_eq!(got, [a, c << 32 | b, double.to_bits(), single.to_bits().into()]);
    }
    Ok(())
}

#[test]
fn normal_pairs_have_the_right_moments_and_no_correlation() -> Result<()> {
    #[kernel]
    fn draw(at: At<1>, singles: &mut [f32; 2], doubles: &mut [f64; 2]) {
        let mut random = Philox::new(1, at[0] as u64);
        *singles = random.normal_pair_f32();
        *doubles = random.normal_pair_f64();
    }
    let ((runtime, queue), len) = (start(), 100_000);
    let (singles, doubles) = (runtime.zeros(len)?, runtime.zeros(len)?);
    queue.run(draw(&singles, &doubles))?;
    for pairs in [singles.to_vec()?.into_iter().map(|pair| pair.map(f64::from)).collect(), doubles.to_vec()?] {
        let moment = |[i, j]: [i32; 2]| pairs.iter().map(|[x, y]| x.powi(i) * y.powi(j)).sum::<f64>() / len as f64;
        // Each with its expected value and its variance. Five standard errors are allowed.
        for (powers, mean, variance) in
            [([1, 0], 0.0, 1.0), ([2, 0], 1.0, 2.0), ([4, 0], 3.0, 96.0), ([1, 1], 0.0, 1.0)]
        {
            for got in [moment(powers), moment([powers[1], powers[0]])] {
                assert!((got - mean).abs() < 5.0 * (variance / len as f64).sqrt(), "{powers:?}: {got}");
            }
        }
    }
    Ok(())
}
