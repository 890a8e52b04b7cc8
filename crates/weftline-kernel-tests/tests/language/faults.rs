//! Every kind of fault has the same words on every device, and harms nothing but what its task writes.

use weftline::prelude::*;

use crate::support::start;

#[device]
fn element(values: &[i32], index: usize) -> i32 {
    values[index]
}
const ELEMENT_LINE: u32 = line!() - 2;

const FIRST_LINE: u32 = line!() + 5;
#[kernel]
#[rustfmt::skip]
fn faulty(case: u32, n: i32, values: &[i32], table: Table<i32, 2>, near: Near<i32, 1, 2>, out: &mut i32) {
    let (index, mut local) = (n as usize, [1, 2, 3]); *out = match case {
        0 => values[index],
        1 => { local[index] = 1; local[0] }
        2 => values[1..index].len() as i32,
        3 => values[index..].len() as i32,
        4 => values[..=index].len() as i32,
        5 => table[[1, index]],
        6 => table.row(index)[0],
        7 => near[[n as isize]],
        8 => 7 / n,
        9 => (7 % n as u8) as i32,
        10 => i32::MIN / n,
        11 => (i8::MIN % n as i8) as i32,
        12 => { assert!(n < 0); 0 }
        13 => { assert_eq!(n + 1, 0); 0 }
        14 => { debug_assert_ne!(n, 9, "100% \"{n}\""); 0 }
        15 => unreachable!(),
        16 => 5.clamp(n, 0),
        17 => n.ilog2() as i32,
        18 => 5.rem_euclid(n),
        19 => { for i in (0..4).step_by(index) { local[0] += i; } local[0] }
        20 => { local.swap(0, index); local[0] }
        21 => { let _ = values[index]; 0 }
        22 => { local[0] /= n; local[0] }
        23 => local[(n as u8 % 4) as usize],
        24 => element(values, index),
        25 => weftline_kernel_tests::weighted(1, index) as i32,
        _ => 42,
    };
}

#[test]
fn each_fault_tells_its_line_and_its_values() -> Result<()> {
    let cases = [
        (-1, "the index is 18446744073709551615, but the length is 4"),
        (3, "the index is 3, but the length is 3"),
        (5, "the range ends at 5, but the length is 4"),
        (5, "the range starts at 5, but ends at 4"),
        (4, "the index is 4, but the length is 4"),
        (3, "the index is 3, but the length is 3"),
        (2, "the index is 2, but the length is 2"),
        (-3, "the offset is -3, but the radius is 2"),
        (0, "division by zero"),
        (256, "division by zero"),
        (-1, "division of the least integer by -1"),
        (-1, "division of the least integer by -1"),
        (0, "assertion failed: n < 0"),
        (0, "assertion failed: n + 1 == 0"),
        (9, "100% \"{n}\""),
        (0, "it reached `unreachable!`"),
        (1, "the bounds of `clamp` are reversed, or one is NaN"),
        (0, "`ilog2` needs a number above zero"),
        (0, "division by zero"),
        (0, "`step_by` needs a step above zero"),
        (3, "the index is 3, but the length is 3"),
        (4, "the index is 4, but the length is 4"),
        (0, "division by zero"),
        (7, "the index is 3, but the length is 3"),
        (4, "the index is 4, but the length is 4"),
        (3, "the index is 3, but the length is 3"),
    ];
    let (runtime, queue) = start();
    let (values, table) = (runtime.buffer_from(&[1, 2, 3, 4])?, runtime.zeros(6)?.shaped([2, 3])?);
    let out = runtime.zeros(4)?;
    for (case, (n, what)) in (0..).zip(cases) {
        queue.run(faulty(case, n, &values, &table, &values, &out))?;
        let (error, place) = (
            out.to_vec().unwrap_err(),
            match case {
                24 => format!("{}:{ELEMENT_LINE}", file!()),
                25 => format!("crates/weftline-kernel-tests/src/lib.rs:{}", weftline_kernel_tests::WEIGHT_LINE),
                _ => format!("{}:{}", file!(), FIRST_LINE + case),
            },
        );
        assert_eq!(error.kind(), ErrorKind::TaskFailed);
        assert!(error.to_string().contains(&format!("`faulty` faulted at {place}: {what}")), "case {case}: {error}");
        assert_eq!(runtime.wait().unwrap_err().kind(), ErrorKind::TaskFailed);

        queue.run(faulty(99, n, &values, &table, &values, &out))?;
        assert_eq!((out.to_vec()?, values.to_vec()?), (vec![42; 4], vec![1, 2, 3, 4]));
    }
    Ok(())
}

#[test]
#[should_panic(expected = "the index is 2, but the length is 1")]
fn outside_a_kernel_a_fault_is_a_panic() {
    element(&[1], 2);
}

#[kernel]
fn gather(table: &[u64], index: &u32, out: &mut u64, total: &mut Sum<u64>) {
    *out = table[*index as usize];
    total.add(*out);
}

#[test]
fn one_item_among_many_fails_a_reduction_and_stores_stay_in_bounds() -> Result<()> {
    #[kernel]
    fn scatter(index: &u32, bins: &[Atomic<u32>]) {
        bins[*index as usize].store(1);
    }
    let (runtime, queue) = start();
    let indices =
        runtime.buffer_from(&Vec::from_iter((0..3000).map(|item| if item == 1234 { 2 } else { item % 2 })))?;
    let (table, out, total) = (runtime.buffer_from(&[5, 6])?, runtime.zeros(3000)?, runtime.zeros(1)?);
    queue.run(gather(&table, &indices, &out, &total))?;
    assert!(total.to_vec().unwrap_err().to_string().contains("the index is 2, but the length is 2"));

    let bins = runtime.buffer_from(&[0, 0, 9])?;
    queue.run(scatter(&indices, bins.slice(..2)))?;
    assert_eq!(bins.slice(..2).to_vec().unwrap_err().kind(), ErrorKind::TaskFailed);
    assert_eq!(bins.slice(2..).to_vec()?, [9]);
    Ok(())
}

/// Each of these ends at once on what `gather` gives, and never on the zero that it leaves when it faults.
#[test]
fn a_poisoned_input_does_not_hang_a_later_kernel() -> Result<()> {
    #[device]
    fn collatz(n: u64) -> u64 {
        if n.is_multiple_of(2) { n / 2 } else { 3 * n + 1 }
    }
    #[kernel]
    fn open(n: &u64, steps: &mut u64) {
        let mut n = *n;
        while n != 1 {
            (n, *steps) = (collatz(n), *steps + 1);
        }
    }
    #[kernel]
    fn capped(cap: u64, n: &u64, steps: &mut u64) {
        let mut n = *n;
        for _ in 0..cap {
            if n == 1 {
                return;
            }
            (n, *steps) = (collatz(n), *steps + 1);
        }
    }
    #[kernel]
    fn counted(n: u64, steps: &mut u64) {
        for step in 0..n - 1 {
            *steps = collatz(*steps + step);
        }
    }
    let (runtime, queue) = start();
    let (table, index) = (runtime.buffer_from(&[6])?, runtime.zeros(1)?);
    for which in 0..3 {
        let [n, total, steps] = [(); 3].map(|()| runtime.zeros::<u64>(1).unwrap());
        let both = |queue: &Queue| {
            queue.run(gather(&table, &index, &n, &total))?;
            queue.run([open(&n, &steps), capped(u64::MAX, &n, &steps), counted(&n, &steps)][which].clone()).map(drop)
        };
        let graph = queue.record(both)?;
        for is_replayed in [false, true] {
            for (at, expected) in [(0, Ok(vec![[8, 8, 22][which]])), (1, Err(ErrorKind::TaskFailed))] {
                queue.fill(index.discard_write(..), at)?;
                queue.fill(steps.discard_write(..), 0)?;
                if is_replayed { graph.replay().map(drop) } else { both(&queue) }?;
                assert_eq!(steps.to_vec().map_err(|error| error.kind()), expected);
            }
        }
    }
    Ok(())
}
