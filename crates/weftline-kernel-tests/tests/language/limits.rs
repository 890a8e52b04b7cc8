//! Up to each limit a kernel runs, and past it every device refuses it.

use weftline::prelude::*;

use crate::support::{map, start};

#[track_caller]
fn assert_refused(queue: &Queue, call: KernelCall, kind: ErrorKind, words: &str) {
    let error = queue.run(call).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
}

#[test]
fn private_memory_works_up_to_its_limit() -> Result<()> {
    #[kernel]
    fn one<const N: usize>(seed: &u32, total: &mut Sum<u32>) {
        let mut a = [1; N];
        a[*seed as usize % N] = 5;
        total.add(a[*seed as usize / 2]);
    }
    #[kernel]
    fn several<const N: usize>(out: &mut u32) {
        let (mut a, index) = ([1; N], *out as usize);
        a[index] = 5;
        let (mut b, mut c, mut d) = (a, [2; N], a);
        (b[index / 2], c[index], d[index / 3]) = (3, 4, 6);
        *out = a[1] + b[1] + c[1] + d[1];
    }
    let (runtime, queue) = start();
    let (seeds, total) = (runtime.buffer_from(&Vec::from_iter(0..600))?, runtime.zeros(1)?);
    queue.run(one::<4096>(&seeds, &total))?;
    assert_eq!(total.to_vec()?, [5 + 599]);
    assert_refused(&queue, one::<4097>(&seeds, &total), ErrorKind::Unsupported, "16388 bytes, but an item's limit");
    assert_refused(&queue, several::<4000>(&seeds), ErrorKind::Unsupported, "over 65536 bytes in all");
    // OpenCL on a CPU has less, and must say so.
    match queue.run(several::<2400>(&seeds)) {
        Ok(_) => assert_eq!(seeds.to_vec()?[..3], [5, 19, 7]),
        Err(error) => assert!(
            runtime.default_device().backend() == Backend::OpenCl && error.to_string().contains("limit is 16384"),
            "{error}"
        ),
    }
    Ok(())
}

#[test]
fn constants_and_arguments_work_up_to_their_limits() -> Result<()> {
    struct Ones<const N: usize>;
    impl<const N: usize> Ones<N> {
        const TABLE: [u64; N] = [1; N];
    }
    #[kernel]
    fn look_up<const N: usize, const M: usize>(given: [u64; M], index: &u32, out: &mut u64) {
        *out = Ones::<N>::TABLE[*index as usize] + given[*index as usize % M];
    }
    assert_eq!(map(&[6143], |from, to| look_up::<6144, 120>([2; 120], from, to)), [3]);
    let (runtime, queue) = start();
    let (index, out) = (runtime.zeros(1)?, runtime.zeros(1)?);
    assert_refused(&queue, look_up::<6145, 1>([0], &index, &out), ErrorKind::Unsupported, "pass the table in a buffer");
    assert_refused(
        &queue,
        look_up::<1, 512>([0; 512], &index, &out),
        ErrorKind::Unsupported,
        "pass large values in buffers",
    );
    assert_refused(&queue, look_up::<1, 0>([], &index, &out), ErrorKind::Unsupported, "with nothing in it");
    Ok(())
}

#[test]
fn a_formula_may_be_longer_than_c_compilers_can_nest() {
    macro_rules! sum_of {
        ([] $($terms:tt)*) => {
            #[kernel]
            fn long(x: &f32, out: &mut f32) {
                *out = *x $(+ $terms)*;
            }
        };
        ([$doubling:tt $($more:tt)*] $($terms:tt)*) => { sum_of!([$($more)*] $($terms)* $($terms)*); };
    }
    sum_of!([_ _ _ _ _] 1.0 1.0 1.0 1.0 1.0 1.0 1.0 1.0 1.0);
    assert_eq!(map(&[0.5], |from, to| long(from, to)), [288.5]);
}

#[test]
fn grids_are_checked_whatever_their_size() -> Result<()> {
    #[kernel]
    fn count(total: &mut Sum<u32>, least: &mut Min<f32>, greatest: &mut Max<i8>) {
        total.add(1);
        least.offer(f32::NAN);
        greatest.offer(-3);
    }
    let (runtime, queue) = start();
    let (total, least, greatest) = (runtime.zeros(1)?, runtime.zeros(1)?, runtime.zeros(1)?);
    let (call, results) = (count(&total, &least, &greatest), || {
        Ok::<_, Error>((total.to_vec()?[0], least.to_vec()?[0], greatest.to_vec()?[0]))
    });
    for empty in [[usize::MAX, usize::MAX, 0], [0, usize::MAX, usize::MAX]] {
        queue.run(call.clone().over([3, 5, 7]))?;
        assert_eq!(results()?, (105, f32::INFINITY, -3));
        queue.run(call.clone().over(empty))?;
        assert_eq!(results()?, (0, f32::INFINITY, i8::MIN));
    }
    assert_refused(&queue, call.clone().over([usize::MAX; 3]), ErrorKind::InvalidArgument, "but the limit is");
    assert_refused(&queue, call.clone().over([(1 << 37) + 1]), ErrorKind::InvalidArgument, "but the limit is");
    assert_refused(&queue, call.clone().over([]), ErrorKind::InvalidArgument, "1 to 3 dimensions");
    assert_refused(&queue, call.over([1; 4]), ErrorKind::InvalidArgument, "1 to 3 dimensions");
    let foreign = start().0.zeros(1)?;
    assert_refused(&queue, count(&foreign, &least, &greatest).over([1]), ErrorKind::InvalidArgument, "another runtime");
    Ok(())
}

#[test]
fn what_a_device_cannot_express_is_refused_with_advice() -> Result<()> {
    #[kernel]
    fn mixed(values: &[u32], out: &mut u32) {
        let own = [*out; 2];
        let chosen = if *out > 0 { values } else { &own[..] };
        *out = chosen[0];
    }
    #[kernel]
    fn late(out: &mut [u32; 2]) {
        let chosen;
        if out[0] > 0 {
            chosen = &mut out[0]
        } else {
            chosen = &mut out[1]
        }
        *chosen = 1;
    }
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, Data)]
    #[repr(C, packed)]
    struct Packed(u8, u32);
    #[kernel]
    fn unpack(from: &Packed, out: &mut u32) {
        *out = from.0 as u32 + from.1;
    }
    let (runtime, queue) = start();
    let out = runtime.zeros(1)?;
    assert_refused(&queue, mixed(&runtime.zeros(1)?, &out), ErrorKind::Unsupported, "copy the value");
    assert_refused(&queue, late(&runtime.zeros(1)?), ErrorKind::Unsupported, "as in `let chosen = if ..`");
    assert_refused(&queue, unpack(&runtime.zeros(1)?, &out), ErrorKind::Unsupported, "without `packed`");
    Ok(())
}
