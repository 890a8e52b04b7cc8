use weftline::prelude::*;

use super::{matrix, rough, start};

#[kernel]
fn summarise<T: Number, const N: usize>(group: &mut Group<N>, values: &[T], out: &mut Row<T>) {
    let sum = group.sum(values.len(), |i| values[i]);
    let least = group.min(values.len(), |i| values[i]);
    let greatest = group.max(values.len(), |i| values[i]);
    group.each(out, |i, out| {
        *out = if i == 0 {
            sum
        } else if i == 1 {
            least
        } else {
            greatest
        }
    });
}

fn summary<T: Number, const N: usize>(runtime: &Runtime, queue: &Queue, values: &[T]) -> Result<Vec<T>> {
    let out = runtime.zeros(3)?.shaped([1, 3])?;
    queue.run(summarise::<T, N>(&runtime.buffer_from(values)?, &out))?;
    out.to_vec()
}

#[test]
fn reductions_take_any_number_of_terms() -> Result<()> {
    fn check<const N: usize>() -> Result<()> {
        let (runtime, queue) = start();
        for len in [0, 1, N - 1, N, N + 1, 3 * N + 7] {
            let values: Vec<i16> = rough(len).into_iter().map(|value| (value * 200.0) as i16).collect();
            let start = [0i16, i16::MAX, i16::MIN];
            let expected = values.iter().fold(start, |[a, b, c], it| [a.wrapping_add(*it), b.min(*it), c.max(*it)]);
            assert_eq!(summary::<i16, N>(&runtime, &queue, &values)?, expected, "{len} terms");
        }
        Ok(())
    }
    check::<1>().and(check::<32>()).and(check::<1024>())
}

#[test]
fn reductions_of_floats_have_the_hosts_bits_and_pass_over_nans() -> Result<()> {
    let (runtime, queue) = start();
    let (values, host) = (rough(5000), runtime.device("host")?.new_queue());
    let got = summary::<f32, 128>(&runtime, &queue, &values)?;
    assert_eq!(got, summary::<f32, 128>(&runtime, &host, &values)?);
    assert!((f64::from(got[0]) - values.iter().copied().map(f64::from).sum::<f64>()).abs() < 0.05, "{got:?}");
    assert_eq!(summary::<f32, 128>(&runtime, &queue, &[f32::NAN, 3.0, -2.0])?[1..], [-2.0, 3.0]);
    Ok(())
}

#[kernel]
fn running<T: Number, const M: usize>(group: &mut Group<64>, values: &[T], out: &mut Tile<T, 1, M>) {
    let mut sums = group.shared::<T, M>(T::ZERO);
    group.each(&mut sums, |i, sum| *sum = values[i]);
    group.inclusive_scan(&mut sums);
    group.each(out, |i, out| *out = sums[i]);
}

#[test]
fn a_scan_takes_memory_of_any_length() -> Result<()> {
    fn sums<T: Number, const M: usize>(runtime: &Runtime, queue: &Queue, values: &[T]) -> Result<Vec<T>> {
        let out = runtime.zeros(M)?.shaped([1, M])?;
        queue.run(running::<T, M>(&runtime.buffer_from(values)?, &out))?;
        out.to_vec()
    }
    let (runtime, queue) = start();
    let (values, expected): (Vec<u8>, Vec<u8>) = (0..200usize).map(|i| (i as u8, (i * (i + 1) / 2) as u8)).unzip();
    assert_eq!(sums::<u8, 1>(&runtime, &queue, &[7])?, [7]);
    assert_eq!(sums::<u8, 33>(&runtime, &queue, &values)?, expected[..33]);
    assert_eq!(sums::<u8, 200>(&runtime, &queue, &values)?, expected);
    let on_host = sums::<f32, 128>(&runtime, &runtime.device("host")?.new_queue(), &rough(128))?;
    assert_eq!(sums::<f32, 128>(&runtime, &queue, &rough(128))?, on_host);
    Ok(())
}

#[test]
fn code_between_phases_reads_group_memory_and_steers_the_group() -> Result<()> {
    /// Moves every element one place down at a time, until the first is `wanted`.
    #[kernel]
    fn rotate_to(group: &mut Group<32>, at: At<1>, wanted: &[u32], out: &mut Row<u32>) {
        if wanted[at[0]] >= 50 {
            return;
        }
        let (mut ring, mut next) = (group.shared::<u32, 50>(0), group.private::<u32, 50>(0));
        group.each(&mut ring, |i, own| *own = i as u32);
        let mut steps = 0;
        while ring[0] != wanted[at[0]] {
            let first = ring[0];
            group.each(&mut next, |i, next| *next = if i == 49 { first } else { ring[i + 1] });
            group.each((&mut ring, &mut next), |_, (own, next)| *own = *next);
            steps += 100;
        }
        group.each(out, |i, out| *out = steps + ring[i * 7 % 50]);
    }
    let (runtime, queue) = start();
    let out = runtime.buffer_from(&[9; 12])?.shaped([4, 3])?;
    queue.run(rotate_to(&runtime.buffer_from(&[0, 45, 50, 2])?, &out))?;
    assert_eq!(out.to_vec()?, [0, 7, 14, 4545, 4502, 4509, 9, 9, 9, 202, 209, 216]);
    Ok(())
}

#[test]
fn an_index_divides_as_in_rust() -> Result<()> {
    #[kernel]
    fn divide(group: &mut Group<32>, even: &mut Tile<[usize; 6], 6, 16>, ragged: &mut Tile<[usize; 2], 5, 8>) {
        group.each(even, |i, own| *own = [i / 8, i % 8, i / 32, i % 64, i / 3, i / 64]);
        group.each(ragged, |i, own| *own = [i / 8, i % 8]);
    }
    let (runtime, queue) = start();
    let (even, ragged) = (runtime.zeros(96)?.shaped([6, 16])?, runtime.zeros(40)?.shaped([5, 8])?);
    queue.run(divide(&even, &ragged))?;
    assert_eq!(even.to_vec()?, (0..96).map(|i| [i / 8, i % 8, i / 32, i % 64, i / 3, i / 64]).collect::<Vec<_>>());
    assert_eq!(ragged.to_vec()?, (0..40).map(|i| [i / 8, i % 8]).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn only_an_output_that_is_surely_overwritten_is_discarded() -> Result<()> {
    #[kernel]
    fn overwrite(group: &mut Group<64>, out: &mut Tile<f32, 8, 8>) {
        group.each(out, |_, own| *own = 1.0);
    }
    #[kernel]
    fn change_some(group: &mut Group<64>, at: At<2>, a: &mut Tile<f32, 8, 8>, b: &mut Tile<f32, 8, 8>) {
        group.each(a, |_, own| *own += 1.0);
        if at[0] == 0 {
            group.each(b, |_, own| *own = 0.0);
        }
    }
    let (runtime, queue) = start();
    let (_, out) = matrix(&runtime, [100, 100])?;
    queue.run(overwrite(&out))?.wait()?;
    assert_eq!((runtime.stats().bytes_to_device, out.to_vec()?), (0, vec![1.0; 10_000]));
    let ((mut expected, a), (_, b)) = (matrix(&runtime, [100, 100])?, matrix(&runtime, [100, 100])?);
    queue.run(change_some(&a, &b))?;
    assert!(a.to_vec()?.iter().zip(&expected).all(|(new, old)| *new == old + 1.0));
    expected[..800].fill(0.0);
    assert!(b.to_vec()? == expected);
    Ok(())
}

#[test]
fn a_phase_reads_its_own_element_and_other_memory_through_references() -> Result<()> {
    #[kernel]
    fn mix(group: &mut Group<4>, is_odd: bool, out: &mut Tile<u32, 1, 4>) {
        let (mut odd, even, mut pairs) =
            (group.shared::<u32, 4>(0), group.shared::<u32, 4>(8), group.shared::<[u32; 2], 4>([10, 20]));
        group.each(&mut odd, |i, own| *own = 2 * i as u32 + 1);
        let from = if is_odd { &odd[..] } else { &even[..] };
        group.each(&mut pairs, |i, own| {
            let half = if i < 2 { &mut own[0] } else { &mut own[1] };
            *half += from[3 - i];
        });
        group.each(out, |i, out| *out = pairs[i][0] * pairs[i][1]);
    }
    let (runtime, queue) = start();
    let out = runtime.zeros(4)?.shaped([1, 4])?;
    queue.run(mix(true, &out))?;
    assert_eq!(out.to_vec()?, [17 * 20, 15 * 20, 10 * 23, 10 * 21]);
    Ok(())
}
